//! Creates a volume from a directory of the host.
//!
//! The volume stays in the state `creating`, in which it can be neither mounted nor recovered,
//! until its copy has been compared with a source that no pod can write to any more.

mod live;
mod source;

use std::io;

use croft_model::{
    location::LocatedVolume,
    volume::{Amount, Imported, Record, Request, State},
};
use croft_sys::{
    copy::{self, Measure},
    dir::Dir,
};

pub use self::source::Source;
use crate::{
    Pool, Progress,
    admission::Admission,
    create::create_directory,
    delete::remove_data,
    disk::Disk,
    error::{Error, Fault, failed},
};

impl Pool {
    /// Brings a volume up to date with `source`. With `seal`, also marks the volume complete, after
    /// which no import writes to it again. A crash leaves an unsealed volume, which a repeat copies
    /// from the start.
    pub fn import(
        &self,
        request: &Request,
        source: &Source,
        seal: bool,
        progress: &Progress,
    ) -> Result<LocatedVolume, Error> {
        let id = &request.handle;
        self.with_volume(id, |disk| {
            let existing = disk.find_record(id)?;
            if let Some(record) = &existing {
                require_import_of(record, source)?;
                if record.state != State::Creating {
                    return Ok(self.located(disk, disk.complete_record(id)?));
                }
            }

            self.require_can_allocate(disk.filesystem)?;
            let mut record = self.allocate_import(disk, request, source, existing)?;
            self.update_copy(disk, &mut record, source, progress)?;
            if !seal {
                return Ok(self.located(disk, record));
            }

            record.state = State::Complete;
            disk.save(&record)?;
            tracing::info!(
                audit = true,
                volume = %id,
                source = %source.path.display(),
                "imported volume"
            );
            Ok(self.located(disk, disk.complete_record(id)?))
        })
    }

    /// Allocates the space for an import, or more of it if a repeat asks for more, and saves the
    /// record.
    fn allocate_import(
        &self,
        disk: &Disk,
        request: &Request,
        source: &Source,
        existing: Option<Record>,
    ) -> Result<Record, Fault> {
        let admission = Admission::lock(self, disk)?;
        let record = match existing {
            Some(record) => {
                let size = request.size.max(record.limit.bytes);
                let limit = admission.admit(record.limit, size, request.bytes_per_inode)?;
                Record { limit, ..record }
            }
            None => Record {
                // No pending PVC accounts for an import, so it would otherwise be rolled back.
                exposed: true,
                imported: Some(imported_from(source, None)),
                ..admission.admit_new(request, request.size)?
            },
        };
        disk.save(&record)?;
        Ok(record)
    }
}

/// Fails unless the record is of an import from the source's path.
fn require_import_of(record: &Record, source: &Source) -> Result<(), Fault> {
    match &record.imported {
        Some(imported) if imported.source == source.path => Ok(()),
        _ => Err(Fault::Kept(
            record.handle.clone(),
            "it is not an import of this folder",
        )),
    }
}

/// Returns a record's note of its source. `verified` is the source's fingerprint at the time when
/// the copy was found to equal it.
fn imported_from(source: &Source, verified: Option<String>) -> Imported {
    Imported {
        source: source.path.clone(),
        inode: source.inode,
        verified,
    }
}

impl Pool {
    /// Copies the source and verifies the copy, unless the source is unchanged since that was last
    /// done.
    fn update_copy(
        &self,
        disk: &Disk,
        record: &mut Record,
        source: &Source,
        progress: &Progress,
    ) -> Result<(), Fault> {
        require_same_directory(record, source)?;

        let before = source.measure()?;
        let verified = Some(imported_from(source, Some(before.fingerprint.clone())));
        disk.apply_limit(record.project_id, record.limit)?;
        if record.imported == verified && disk.has_directory(&record.handle)? {
            return Ok(());
        }

        // The record must stop calling the old copy verified before that copy is touched.
        record.imported = Some(imported_from(source, None));
        disk.save(record)?;
        if live::was_begun(record) {
            self.finish_live_import(disk, record, source, &before, progress)?;
        } else {
            copy_afresh(disk, record, source, &before, progress)?;
        }

        record.imported = verified;
        disk.save(record)
    }
}

fn require_same_directory(record: &Record, source: &Source) -> Result<(), Fault> {
    match &record.imported {
        Some(imported) if imported.inode != source.inode => Err(Fault::Kept(
            record.handle.clone(),
            "its source is not the folder that it was; mount the original disk",
        )),
        _ => Ok(()),
    }
}

fn copy_afresh(
    disk: &Disk,
    record: &Record,
    source: &Source,
    before: &Measure,
    progress: &Progress,
) -> Result<(), Fault> {
    if disk.has_directory(&record.handle)? {
        remove_data(disk, record)?;
    }
    let target = create_directory(disk, record)?;

    let bytes_done = progress.start_stage("copying", before.used.bytes);
    disk.apply_limit(record.project_id, limit_during_copy(record.limit))?;
    let copied = copy::copy(&source.directory, &target, false, bytes_done);
    disk.apply_limit(record.project_id, record.limit)?;
    copied.map_err(copy_failed(record, source))?;

    verify_copy(source, before, &target, progress)
}

fn copy_failed(record: &Record, source: &Source) -> impl FnOnce(io::Error) -> Fault {
    failed(format!(
        "copy {} into a volume of {}",
        source.path.display(),
        record.limit.bytes
    ))
}

/// Adds the inode of the temporary directory in which a copy keeps its hard links.
fn limit_during_copy(limit: Amount) -> Amount {
    let inodes = limit.inodes + 1;
    Amount { inodes, ..limit }
}

/// Fails unless `target` equals the source, and the source is as it was `before` the copy.
fn verify_copy(
    source: &Source,
    before: &Measure,
    target: &Dir,
    progress: &Progress,
) -> Result<(), Fault> {
    let bytes_done = progress.start_stage("verifying", before.used.bytes);
    let mut verified = copy::compare(&source.directory, target, bytes_done);

    // A change to the source explains any difference, so it is the error to report.
    if source.measure()?.fingerprint != before.fingerprint {
        verified = Err(io::Error::other("something is writing to it; stop that"));
    }
    let action = format!("verify the copy of {}", source.path.display());
    verified.map_err(failed(action))
}
