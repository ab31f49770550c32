//! Prepares a volume to be mounted into a pod.

use croft_model::{
    clock::now,
    sync::lock,
    volume::{Record, VolumeId},
};
use croft_sys::{dir::Dir, mount};

use crate::{Error, Fault, Pool, disk::Disk, kind::Kind, transfer::being_moved};

impl Pool {
    /// Checks that a volume's quota is in force, records that the volume has been used, and calls
    /// `publish` with what is to be mounted. No deletion or copy can start until `publish` returns.
    pub fn with_mount_source<T>(
        &self,
        id: &VolumeId,
        publish: impl FnOnce(mount::Source) -> T,
    ) -> Result<T, Error> {
        self.with_volume(id, |disk| {
            let (mut record, directory) = disk.open_volume(id)?;
            if record.is_held(now()) {
                return Err(being_moved(&record, "mount"));
            }
            self.require_own_project(disk, &record)?;
            self.require_in_project(disk, &record, &directory)?;
            disk.apply_limit(record.project_id, record.quota())?;

            // A volume that a pod may write to must be neither rolled back nor left to expire.
            if !record.exposed || record.deleted_at.is_some() {
                record.exposed = true;
                record.deleted_at = None;
                disk.save(&record)?;
            } else {
                disk.sync_record(&record)?;
            }

            Kind::of(&record).with_mount_source(&directory, publish)
        })
    }

    /// Fails unless the volume's directory has its project ID. A failure also invalidates the
    /// volume's entry in the index, because inotify does not report a change of project.
    pub(crate) fn require_in_project(
        &self,
        disk: &Disk,
        record: &Record,
        directory: &Dir,
    ) -> Result<(), Fault> {
        let checked = disk.require_project_id(record, directory);
        if checked.is_err() {
            lock(&self.index).invalidate(&record.handle);
        }
        checked
    }
}
