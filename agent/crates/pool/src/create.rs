//! Creates volumes. Cloning and importing use the same steps.
//!
//! The record is written first, in the state `creating`, which allocates the space. The quota, the
//! directory and its content follow, and then the record becomes `complete`.
//!
//! On XFS, an empty directory volume takes two syncs: of the record's content, and of the directory.

use std::{io, os::fd::AsFd};

use croft_model::{
    location::LocatedVolume,
    volume::{Cloned, Record, Request, SectorSize, State, VolumeId},
};
use croft_sys::{crash::Point, dir::Dir, kernel};

use crate::{
    Pool,
    admission::Admission,
    delete::{destroy_volume, remove_data},
    disk::{Disk, VOLUMES},
    error::{Error, Fault, failed},
    index::project_of_directory,
    kind::Kind,
};

impl Pool {
    /// Creates an empty volume, which is durable on return. A crash leaves a record that a repeat
    /// completes, or that [`DeleteReason::Abandoned`](crate::DeleteReason::Abandoned) removes.
    pub fn create(&self, request: &Request) -> Result<LocatedVolume, Error> {
        self.create_with(request, SectorSize::default())
    }

    /// Like [`create`](Self::create), with this sector size if the volume is file-backed.
    pub fn create_with(
        &self,
        request: &Request,
        sector_size: SectorSize,
    ) -> Result<LocatedVolume, Error> {
        self.with_volume(&request.handle, |disk| {
            self.require_can_allocate(disk.filesystem)?;

            let record = self.find_or_allocate(disk, request, sector_size, None)?;
            if record.state == State::Creating {
                complete_volume(disk, record, |record, directory| {
                    Kind::of(record).create(directory)
                })?;
                Point::CreateRecordCompleted.reach();
            }

            let record = disk.complete_record(&request.handle)?;
            Ok(self.located(disk, record))
        })
    }

    /// Returns the volume's record. If there is none yet, allocates the space and writes one.
    pub(crate) fn find_or_allocate(
        &self,
        disk: &Disk,
        request: &Request,
        sector_size: SectorSize,
        clone_source: Option<&VolumeId>,
    ) -> Result<Record, Fault> {
        if let Some(record) = disk.find_record(&request.handle)? {
            return Ok(record);
        }

        let admission = Admission::lock(self, disk)?;
        let size = request.size.max(request.mode.smallest());
        let mut record = admission.admit_new(request, size)?;
        record.set_sector_size(sector_size);
        if let Some(source) = clone_source {
            record.cloned = Some(Cloned {
                source: source.clone(),
                overhead: admission.ledger()?.measure_overhead(),
            });
            if !record.mode.is_file_backed() {
                record.set_sharing_mark();
            }
        }
        Point::CreateAdmitted.reach();

        disk.save_new(&record)?;
        Point::CreateRecordWritten.reach();
        Ok(record)
    }
}

/// Takes a volume from the state `creating` to `complete`, calling `fill` to put the content in its
/// directory. What an earlier call of `fill` left is removed first. If `fill` fails, the volume is
/// destroyed, which gives back all its space.
pub fn complete_volume(
    disk: &Disk,
    mut record: Record,
    fill: impl FnOnce(&Record, &Dir) -> Result<(), Fault>,
) -> Result<(), Fault> {
    if record.has_content_from_croft() && disk.has_directory(&record.handle)? {
        remove_data(disk, &record)?;
    }
    let directory = create_directory(disk, &record)?;
    Point::CreateDirectorySynced.reach();

    let filled = fill(&record, &directory);
    // An open directory stays charged to the project, and destroying waits for the charge to end.
    drop(directory);
    if let Err(fault) = filled {
        // If this fails too, the record stays, and the next attempt or the rollback removes it.
        destroy_volume(disk, &record).ok();
        return Err(fault);
    }

    record.state = State::Complete;
    record.note_file_is_whole();
    disk.save_progress(&record, Point::CreateCompletionStaged)
}

/// Marks an empty volume complete if it lacks only that mark, which a power cut can undo even after
/// the volume has got its PV.
pub fn restore_completion(disk: &Disk, id: &VolumeId) -> Result<(), Fault> {
    if let Some(record) = disk.find_record(id)?
        && record.state == State::Creating
        && record.starts_empty()
        && project_of_directory(disk, id) == Some(record.project_id)
    {
        create_directory(disk, &record)?;
        disk.save(&Record {
            state: State::Complete,
            ..record
        })?;
    }
    Ok(())
}

/// Sets the quota that a record describes, and creates the volume's directory under it. A crash
/// leaves the directory absent or empty.
pub fn create_directory(disk: &Disk, record: &Record) -> Result<Dir, Fault> {
    disk.apply_limit(record.project_id, record.quota())?;
    Point::CreateLimitSet.reach();

    make_project_directory(disk, record)
        .map_err(failed(format!("create {VOLUMES}/{}", record.handle)))
}

fn make_project_directory(disk: &Disk, record: &Record) -> io::Result<Dir> {
    let directory = disk.volumes.make_child(record.handle.as_str())?;
    Point::CreateDirectoryMade.reach();

    // The project ID is set even with quotas off, so that turning them on later charges the right
    // project.
    if disk.filesystem.has_project_ids() {
        kernel::set_project(directory.as_fd(), record.project_id, true)?;
        if kernel::project(directory.as_fd())? != Some(record.project_id) {
            return Err(io::Error::other("the project id did not stick"));
        }
    }
    Point::CreateDirectoryTagged.reach();

    Kind::of(record).set_directory_owner(&directory)?;
    directory.sync()?;
    // On XFS, that sync has also made the record's name, the quota and the directory's name durable.
    if !disk.filesystem.orders_metadata() {
        disk.volumes.sync()?;
    }
    Ok(directory)
}
