//! What a volume is: its handle, its kind, its limits, and the record of it that its pool keeps.

mod amount;
mod handle;
mod io_limits;
mod kind;
mod pvc_metadata;
mod record;
mod request;
pub mod retention;
mod sector_size;
mod transfer;

pub use self::{
    amount::{Amount, ProjectId},
    handle::{InvalidId, STANDALONE_PREFIX, VolumeId},
    io_limits::IoLimits,
    kind::{FILE, MIN_XFS, VolumeKind},
    pvc_metadata::PvcMetadata,
    record::{Cloned, Imported, Record, State},
    request::{ClaimRef, Origin, Ownership, Request},
    sector_size::SectorSize,
    transfer::{Arrival, Hold, INCOMING_PREFIX, Incoming, incoming_handle, original_handle},
};
