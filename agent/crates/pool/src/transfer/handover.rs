//! Ends a move: its copy takes the volume's handle, and its original becomes a deleted volume.
//!
//! Both get another handle, which changes a record and a directory. The new record is written first,
//! and names the old handle. So whatever a crash leaves can be finished from that record.

use croft_model::{
    clock::now,
    sync::lock,
    volume::{Record, State, VolumeId, incoming_handle, original_handle},
};
use croft_sys::crash::LaterPoint;
use rustix::fs::{RenameFlags, renameat_with};
use uuid::Uuid;

use crate::{Error, Fault, Pool, delete::destroy_volume, disk::Disk, error::failed};

impl Pool {
    /// Makes the sealed copy of the move `transfer` the volume `id`, of the PV with this UID. Pods
    /// can write to it from here on.
    pub fn activate(&self, id: &VolumeId, transfer: Uuid, pv_uid: &str) -> Result<(), Error> {
        let incoming_id = incoming_handle(transfer);
        self.with_volume(&incoming_id, |disk| {
            let _volume_lock = self.lock_volume(id)?;
            if let Some(record) = disk.find_record(id)? {
                if record.renamed_from().as_ref() != Some(&incoming_id) {
                    return Err(Fault::Kept(id.clone(), "this pool has another copy of it"));
                }
                return finish_rename(disk, &record, None);
            }

            let mut record = disk.require_record(&incoming_id)?;
            let incoming = record.incoming();
            if !incoming.is_some_and(|incoming| incoming.sealed_at.is_some() && incoming.becomes == *id) {
                return Err(Fault::Incomplete(incoming_id.clone()));
            }
            disk.require_directory(&incoming_id)?;
            LaterPoint::ActivateBegun.reach();

            record.rename(id.clone());
            record.state = State::Complete;
            record.pv_uid = Some(pv_uid.into());
            record.set_incoming(None);
            self.rename(disk, &record, [LaterPoint::ActivateRecordWritten, LaterPoint::ActivateRenamed])?;
            LaterPoint::ActivateFinished.reach();
            tracing::info!(audit = true, pool = self.name(), volume = %id, "took over a moved volume");
            Ok(())
        })
    }

    /// Turns the original of the move `transfer` into a deleted volume, which is erased after
    /// `keep_seconds`. Leaves alone a volume that this move has not fenced.
    pub fn retire(&self, id: &VolumeId, transfer: Uuid, keep_seconds: u64) -> Result<(), Error> {
        let kept_id = original_handle(transfer);
        self.with_volume(&kept_id, |disk| {
            let _volume_lock = self.lock_volume(id)?;
            if let Some(kept) = disk.find_record(&kept_id)? {
                return finish_rename(disk, &kept, None);
            }
            let fenced = disk.find_record(id)?.filter(|record| record.fenced_by() == Some(transfer));
            let Some(mut record) = fenced.filter(|record| record.state == State::Complete) else {
                return Ok(());
            };

            record.rename(kept_id.clone());
            record.set_hold(None);
            record.pv_uid = None;
            record.deleted_at = Some(now());
            record.keep_deleted_seconds = Some(keep_seconds);
            self.rename(disk, &record, [LaterPoint::RetireRecordWritten, LaterPoint::RetireRenamed])?;
            LaterPoint::RetireFinished.reach();
            tracing::info!(audit = true, pool = self.name(), volume = %id, kept_as = %kept_id, "gave up a moved volume");
            Ok(())
        })
    }

    /// Erases the copy that the move `transfer` has made of the volume `id`. Success means that the
    /// copy was never writable, and never will be.
    pub fn discard_incoming(&self, id: &VolumeId, transfer: Uuid) -> Result<(), Error> {
        let incoming_id = incoming_handle(transfer);
        self.with_volume(&incoming_id, |disk| {
            let existing = disk.find_record(id)?;
            if existing.is_some_and(|record| record.renamed_from().as_ref() == Some(&incoming_id)) {
                return Err(Fault::Kept(
                    id.clone(),
                    "it has taken over, and pods may have written to it",
                ));
            }
            match disk.find_record(&incoming_id)? {
                Some(record) => destroy_volume(disk, &record),
                None => Ok(()),
            }
        })
    }

    /// Finishes a change of handle that a crash has interrupted. The caller holds the lock of the
    /// new handle.
    pub(crate) fn finish_interrupted_rename(
        &self,
        disk: &Disk,
        record: &Record,
    ) -> Result<(), Fault> {
        let Some(old) = unfinished_rename(disk, record)? else {
            return Ok(());
        };
        let _old_lock = self.lock_volume(&old)?;
        finish_rename(disk, record, None)
    }

    fn rename(
        &self,
        disk: &Disk,
        renamed: &Record,
        [written, moved]: [LaterPoint; 2],
    ) -> Result<(), Fault> {
        // In between, the two records would look like damage to whoever reads the index.
        let _index = lock(&self.index);
        disk.save(renamed)?;
        written.reach();
        finish_rename(disk, renamed, Some(moved))
    }
}

/// Returns the volume's old handle, if that still has its record. A later volume of that handle has
/// another project.
fn unfinished_rename(disk: &Disk, renamed: &Record) -> Result<Option<VolumeId>, Fault> {
    let Some(old_id) = renamed.renamed_from() else {
        return Ok(None);
    };
    let old = disk.find_record(&old_id)?;
    Ok(old
        .filter(|old| old.project_id == renamed.project_id)
        .map(|old| old.handle))
}

fn finish_rename(disk: &Disk, renamed: &Record, moved: Option<LaterPoint>) -> Result<(), Fault> {
    let Some(old) = unfinished_rename(disk, renamed)? else {
        return Ok(());
    };
    if disk.has_directory(&old)? {
        let volumes = &disk.volumes;
        renameat_with(
            volumes,
            old.as_str(),
            volumes,
            renamed.handle.as_str(),
            RenameFlags::NOREPLACE,
        )
        .map_err(failed(format!("rename {old}")))?;
    }
    disk.volumes
        .sync()
        .map_err(failed(format!("rename {old}")))?;
    if let Some(point) = moved {
        point.reach();
    }
    disk.remove_record(&old)
}
