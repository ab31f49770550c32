//! Writes and removes records.
//!
//! A record is normally replaced by a rename, which takes two syncs. On XFS, the changes of every
//! bind and deletion are instead written over the record's first sector, which a disk writes whole
//! or not at all. That takes one sync or none, and no free space.

use std::{fs::File, io, os::unix::fs::FileExt};

use croft_model::volume::{Record, State, VolumeId};
use croft_sys::{crash::Point, dir::UNFINISHED};
use rustix::fs::OFlags;

use super::{Disk, RECORDS, record_file_name, record_text};
use crate::error::{Fault, failed};

impl Disk {
    /// Writes a record atomically and durably.
    pub fn save(&self, record: &Record) -> Result<(), Fault> {
        self.replace(record, None)?;
        self.records.sync().map_err(write_failed(&record.handle))
    }

    /// Like [`save`](Self::save), and reaches the crash point `staged` when the new record is on
    /// disk but has not yet replaced the old one.
    pub fn save_via(&self, record: &Record, staged: Point) -> Result<(), Fault> {
        self.replace(record, Some(staged))?;
        self.records.sync().map_err(write_failed(&record.handle))
    }

    /// Writes a new volume's first record. It is durable once the volume's directory is.
    pub fn save_new(&self, record: &Record) -> Result<(), Fault> {
        if self.can_defer_syncs(record) {
            self.replace(record, Some(Point::CreateRecordStaged))
        } else {
            self.save_via(record, Point::CreateRecordStaged)
        }
    }

    /// Records that a new volume is complete, or has its first PV.
    ///
    /// For a volume that starts empty, a power cut may undo this until
    /// [`sync_record`](Self::sync_record). The directory and the PV then show what was lost.
    pub fn save_progress(&self, record: &Record, staged: Point) -> Result<(), Fault> {
        if self.can_defer_syncs(record) && self.overwrite(record, Some(staged))?.is_some() {
            return Ok(());
        }
        self.save_via(record, staged)
    }

    /// Makes durable what [`save_progress`](Self::save_progress) has written.
    pub fn sync_record(&self, record: &Record) -> Result<(), Fault> {
        if !self.can_defer_syncs(record) {
            return Ok(());
        }
        let file = self
            .records
            .file(record_file_name(&record.handle), OFlags::RDONLY);
        file.and_then(|file| file.sync_data())
            .map_err(write_failed(&record.handle))
    }

    fn can_defer_syncs(&self, record: &Record) -> bool {
        self.filesystem.orders_metadata() && record.starts_empty()
    }

    /// Durably changes a record's state to `deleting`, even on a full disk.
    pub fn mark_deleting(&self, record: &Record) -> Result<(), Fault> {
        let deleting = Record {
            state: State::Deleting,
            ..record.clone()
        };
        let staged = Point::DeleteMarkStaged;
        let sync = |file: File| file.sync_data().map_err(write_failed(&record.handle));

        if self.filesystem.is_xfs()
            && let Some(file) = self.overwrite(&deleting, Some(staged))?
        {
            return sync(file);
        }
        let saved = self.save_via(&deleting, staged);
        // Freeing space must not need any.
        if let Err(Fault::Io { cause, .. }) = &saved
            && cause.kind() == io::ErrorKind::StorageFull
            && let Some(file) = self.overwrite(&deleting, None)?
        {
            return sync(file);
        }
        saved
    }

    fn replace(&self, record: &Record, staged: Option<Point>) -> Result<(), Fault> {
        let name = record_file_name(&record.handle);
        let text = record_text::encode(record);
        self.records
            .replace(&name, &text, staged)
            .map_err(write_failed(&record.handle))
    }

    /// Changes a record in place, and returns its unsynced file. Returns `None`, and changes
    /// nothing, unless the whole change lies in the first sector.
    fn overwrite(&self, record: &Record, staged: Option<Point>) -> Result<Option<File>, Fault> {
        let name = record_file_name(&record.handle);
        let overwrite = || -> io::Result<_> {
            let old = self.records.read(&name)?.unwrap_or_default();
            let Some(sector) = record_text::first_sector_for(record, &old) else {
                return Ok(None);
            };
            if let Some(point) = staged {
                point.reach();
            }
            let file = self.records.file(&name, OFlags::WRONLY)?;
            file.write_all_at(&sector, 0)?;
            Ok(Some(file))
        };
        overwrite().map_err(write_failed(&record.handle))
    }

    /// Removes the temporary file that a crash while saving a record leaves.
    pub fn remove_unfinished_record(&self, id: &VolumeId) -> Result<(), Fault> {
        let name = record_file_name(id) + UNFINISHED;
        self.records
            .remove(&name)
            .map_err(failed(format!("remove {RECORDS}/{name}")))
    }

    /// Removes a volume's record durably.
    pub fn remove_record(&self, id: &VolumeId) -> Result<(), Fault> {
        self.remove_unfinished_record(id)?;
        self.records
            .remove(&record_file_name(id))
            .and_then(|()| self.records.sync())
            .map_err(failed(format!("remove the record of {id}")))
    }
}

fn write_failed(id: &VolumeId) -> impl FnOnce(io::Error) -> Fault {
    failed(format!("write {RECORDS}/{}", record_file_name(id)))
}
