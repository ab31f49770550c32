//! What a volume is: its handle, its kind, its limits, and the record of it that its pool keeps.

mod amount;
mod handle;
mod kind;
mod record;
mod request;

pub use self::{
    amount::{Amount, ProjectId},
    handle::{InvalidId, STANDALONE_PREFIX, VolumeId},
    kind::{FILE, MIN_XFS, VolumeKind},
    record::{Cloned, Imported, Record, State},
    request::{ClaimRef, Origin, Ownership, Request},
};
