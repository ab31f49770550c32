//! Expands volumes.

use croft_model::{
    quantity::Bytes,
    volume::{Amount, Record, VolumeId},
};
use croft_sys::crash::Point;

use crate::{
    Error, Fault, Pool, admission::Admission, disk::Disk, kind::Kind, transfer::being_moved,
};

impl Pool {
    /// Raises a volume's limits to cover `size`, and returns the size that is then in force. Limits
    /// are never lowered. A crash leaves the space allocated, and the new limit is applied at the
    /// next start.
    pub fn grow(&self, id: &VolumeId, size: Bytes) -> Result<Bytes, Error> {
        self.with_volume(id, |disk| {
            let (mut record, directory) = disk.open_volume(id)?;
            if record.fenced_by().is_some() {
                return Err(being_moved(&record, "grow"));
            }
            self.require_own_project(disk, &record)?;
            // The file is opened first, so that no space is allocated to a volume that has lost it.
            let file = Kind::of(&record).open_file(&directory)?;

            if size > record.limit.bytes {
                self.allocate_more(disk, &mut record, size)?;
            }
            disk.apply_limit(record.project_id, record.quota())?;
            Point::ExpandLimitSet.reach();

            if let Some(file) = file
                && let Err(fault) = Kind::of(&record).grow_file(&file)
            {
                // The filesystem lacks the space that the record was given, so give that back.
                if matches!(fault, Fault::NotAllocated(_)) {
                    record.limit = Amount::for_size(file.length()?, record.bytes_per_inode);
                    disk.save(&record)?;
                    disk.apply_limit(record.project_id, record.quota())?;
                }
                return Err(fault);
            }
            if record.note_file_is_whole() {
                disk.save(&record)?;
            }
            Ok(record.limit.bytes)
        })
    }

    /// Raises the limit in a record and saves it, if the pool has the space.
    fn allocate_more(&self, disk: &Disk, record: &mut Record, size: Bytes) -> Result<(), Fault> {
        self.require_can_allocate(disk.filesystem)?;

        let admission = Admission::lock(self, disk)?;
        record.limit = admission.admit(record.limit, size, record.bytes_per_inode)?;
        disk.save_via(record, Point::ExpandRecordStaged)?;
        Point::ExpandRecordWritten.reach();
        Ok(())
    }
}
