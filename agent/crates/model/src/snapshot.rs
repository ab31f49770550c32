//! What a snapshot is: its handle, the parameters of its class, and the record that its pool keeps.

mod handle;
mod parameters;
mod record;

pub use self::{
    handle::{Handle, PREFIX, STANDALONE_PREFIX, is_snapshot_name},
    parameters::{DEFAULT_MAX_PAUSE, InvalidParameter, max_pause},
    record::{Details, Snapshot, SnapshotRef},
};
