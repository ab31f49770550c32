//! Brings a volume's quota and backing file back in line with its record.

use croft_model::{
    quantity::Bytes,
    sync::lock,
    volume::{Record, State, VolumeId},
};

use crate::{
    Error, Fault, Pool,
    create::restore_completion,
    disk::Disk,
    kind::{BackingFile, Kind},
};

impl Pool {
    /// Reapplies a volume's limit, and repairs what a crash can leave: an unfinished or lost write
    /// of its record, an unfinished change of its handle, a loop device that nothing uses, and a backing
    /// file that is too short.
    pub fn repair(&self, id: &VolumeId) -> Result<(), Error> {
        self.with_volume(id, |disk| {
            disk.remove_unfinished_record(id)?;
            restore_completion(disk, id)?;

            match disk.find_record(id)? {
                Some(record) if record.state == State::Complete => {
                    self.finish_interrupted_rename(disk, &record)?;
                    self.reapply_limit(disk, &record)?;
                    Kind::of(&record).repair(disk)
                }
                _ => Ok(()),
            }
        })
    }

    /// Reapplies a volume's limit. Returns the volume's size if the kernel's limit differed.
    pub fn restore_limit(&self, id: &VolumeId) -> Result<Option<Bytes>, Error> {
        self.with_volume(id, |disk| {
            let record = disk.complete_record(id)?;
            let differed = self.reapply_limit(disk, &record)?;
            lock(&self.index).invalidate(id);
            Ok(differed.then_some(record.limit.bytes))
        })
    }

    /// Allocates any holes in a volume's backing file. This may take long. It changes no content,
    /// so it does not take the volume's lock.
    pub fn fill_holes(&self, id: &VolumeId) -> Result<(), Error> {
        self.with_disk(|disk| {
            let (record, directory) = disk.open_volume(id)?;
            BackingFile::open(&record, &directory)?.fill_holes()
        })
    }

    /// Sets the project quota to the record's limit. Returns true if it differed.
    fn reapply_limit(&self, disk: &Disk, record: &Record) -> Result<bool, Fault> {
        if !disk.filesystem.counts_usage() || disk.quota(record.project_id)?.limit == record.quota()
        {
            return Ok(false);
        }

        self.require_own_project(disk, record)?;
        disk.apply_limit(record.project_id, record.quota())?;
        Ok(true)
    }
}
