//! Deletes snapshots. As with a volume, the record is marked `deleting` first and removed last.

use croft_model::{
    snapshot::Snapshot,
    volume::{Amount, State, VolumeId},
};
use croft_sys::{crash::LaterPoint, tree};

use super::find;
use crate::{
    Pool,
    delete::destroy_volume,
    disk::Disk,
    error::{Error, Fault, FaultClass, failed},
    index::project_of_directory,
};

impl Pool {
    /// Removes a snapshot's data, its quota and then its record. Succeeds if it does not exist, and
    /// fails if its record is unusable.
    pub fn delete_snapshot(&self, id: &VolumeId) -> Result<(), Error> {
        self.with_snapshots(id, |store| match find(store, id)? {
            Some(snapshot) => self.discard(store, &snapshot),
            None => Ok(()),
        })
    }

    /// Like [`delete_snapshot`](Self::delete_snapshot), even if the record is unusable.
    pub fn purge_snapshot(&self, id: &VolumeId) -> Result<(), Error> {
        self.with_snapshots(id, |store| match find(store, id) {
            Ok(Some(snapshot)) => self.discard(store, &snapshot),
            Ok(None) => Ok(()),
            Err(fault) if fault.class() == FaultClass::Damaged => self.discard_damaged(store, id),
            Err(fault) => Err(fault),
        })
    }

    /// Removes a snapshot whose creation or deletion was interrupted. Leaves any other alone.
    pub fn delete_unfinished_snapshot(&self, id: &VolumeId) -> Result<(), Error> {
        if self.volume_locks.is_held(id) {
            return Ok(());
        }
        self.with_snapshots(id, |store| match find(store, id)? {
            Some(snapshot) if !snapshot.is_ready() => self.discard(store, &snapshot),
            _ => Ok(()),
        })
    }

    /// Runs `work` under a snapshot's lock, if the pool has ever had a snapshot.
    fn with_snapshots(
        &self,
        id: &VolumeId,
        work: impl FnOnce(&Disk) -> Result<(), Fault>,
    ) -> Result<(), Error> {
        self.with_volume(id, |disk| match disk.snapshots()? {
            Some(store) => work(&store),
            None => Ok(()),
        })
    }

    fn discard(&self, store: &Disk, snapshot: &Snapshot) -> Result<(), Fault> {
        let mut record = snapshot.to_record();
        store.mark_deleting(&record)?;
        record.state = State::Deleting;
        LaterPoint::DiscardMarked.reach();

        destroy_volume(store, &record)?;
        LaterPoint::DiscardRemoved.reach();
        self.log_deletion(snapshot.id());
        Ok(())
    }

    /// An interruption leaves the snapshot as damaged as it was.
    fn discard_damaged(&self, store: &Disk, id: &VolumeId) -> Result<(), Fault> {
        let project = project_of_directory(store, id);
        if let Some(project) = project.filter(|project| store.project_ids.contains(&project.0)) {
            store.apply_limit(project, Amount::default())?;
        }

        tree::remove(&store.volumes, id.as_str()).map_err(failed(format!("remove {id}")))?;
        store.remove_record(id)?;
        self.log_deletion(id);
        Ok(())
    }

    fn log_deletion(&self, id: &VolumeId) {
        tracing::info!(audit = true, pool = self.name(), snapshot = %id, "deleted snapshot");
    }
}
