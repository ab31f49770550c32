//! Holds one instant of a volume or a snapshot, for as long as that is being sent.
//!
//! A volume in use gets a snapshot that never becomes `complete`. So after a crash, the pool's
//! monitor removes that as it does any unfinished one.

use std::time::Duration;

use croft_model::{
    clock::now,
    quantity::Bytes,
    snapshot::PREFIX,
    volume::{Record, VolumeId},
};
use croft_sys::dir::Dir;
use uuid::Uuid;

use super::{
    SnapshotRequest, open_data, require_ready,
    take::{explain_growth, fill},
};
use crate::{
    Error, Fault, Pool,
    copy_source::{Access, CopySource, Purpose},
    delete::destroy_volume,
    kind::Kind,
    transfer::being_moved,
};

/// Gets a record that describes the data, its directory, and about how much that holds.
pub type Reader<'a> = &'a mut dyn FnMut(&Record, &Dir, Bytes) -> Result<(), Fault>;

impl Pool {
    /// Calls `read` with a volume's data, which stands still until that returns. A volume that is
    /// not mounted is read in place, and cannot be mounted meanwhile.
    pub(crate) fn with_instant(
        &self,
        id: &VolumeId,
        purpose: Purpose,
        max_pause: Duration,
        read: Reader,
    ) -> Result<(), Error> {
        let temporary = VolumeId::new(&format!("{PREFIX}{}", Uuid::new_v4()))
            .expect("a UUID makes a valid handle");
        self.with_volume(&temporary, |disk| {
            let source_lock = self.lock_volume(id)?;
            // A move's final pass reads the volume without its lock, and its pods wait for that.
            let record = disk.require_record(id)?;
            if record.is_held(now()) {
                return Err(being_moved(&record, "copy"));
            }
            let source = CopySource::open(disk, id, disk, purpose, max_pause)?;
            let used = Kind::of(&source.record).snapshot_size(&source)?;
            if let Access::Unmounted = source.access {
                return read(&source.record, &source.directory, used.bytes);
            }

            self.require_can_allocate(disk.filesystem)?;
            let request = SnapshotRequest::new(temporary.clone(), id.clone(), max_pause);
            let (store, snapshot) = self.reserve(disk, &request, &source, used)?;
            let filled = source
                .mark_as_sharing(disk)
                .and_then(|()| fill(&store, &snapshot.record, &source, used))
                .map_err(|fault| explain_growth(fault, &source));
            drop((source, source_lock));

            let outcome = filled.and_then(|_| {
                let directory = store.require_directory(&temporary)?;
                read(&snapshot.as_volume(), &directory, used.bytes)
            });
            // If this fails, the record stays, and the pool's monitor removes it.
            destroy_volume(&store, &snapshot.to_record()).ok();
            outcome
        })
    }

    /// Calls `read` with a snapshot's data, which cannot be deleted until that returns.
    pub(crate) fn with_snapshot_data(&self, id: &VolumeId, read: Reader) -> Result<(), Error> {
        self.with_volume(id, |disk| {
            let (store, snapshot) = require_ready(disk, id)?;
            let directory = open_data(&store, &snapshot)?;
            read(
                &snapshot.as_volume(),
                &directory,
                snapshot.record.limit.bytes,
            )
        })
    }
}
