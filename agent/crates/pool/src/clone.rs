//! Creates a volume as a copy of another at one instant.
//!
//! The source's lock is held throughout, so the source can be neither published nor deleted. The
//! clone stays in the state `creating` until it is whole, and after a crash the copy starts over.

use croft_model::{
    location::LocatedVolume,
    volume::{Request, State, VolumeId},
};
use croft_sys::crash::Point;

use crate::{
    Error, Fault, Pool,
    create::complete_volume,
    disk::Disk,
    kind::{CloneSource, Kind},
};

impl Pool {
    /// Like [`create`](Self::create), with the content of the volume `source_id` in `source_pool`.
    pub fn create_from(
        &self,
        request: &Request,
        source_pool: &Self,
        source_id: &VolumeId,
    ) -> Result<LocatedVolume, Error> {
        // The results nest, so that only a failure to lock or open the source names its pool.
        source_pool.with_volume(source_id, |source_disk| {
            let cloned = self.with_volume(&request.handle, |disk| {
                self.clone_volume(disk, request, source_disk, source_id)
            });
            Ok(cloned)
        })?
    }

    fn clone_volume(
        &self,
        disk: &Disk,
        request: &Request,
        source_disk: &Disk,
        source_id: &VolumeId,
    ) -> Result<LocatedVolume, Fault> {
        self.require_can_allocate(disk.filesystem)?;

        let existing = disk.find_record(&request.handle)?;
        if existing.is_none_or(|record| record.state == State::Creating) {
            let source = open_source(source_disk, source_id, disk, request)?;
            let record = self.find_or_allocate(disk, request, Some(source_id))?;
            Point::CloneRecordWritten.reach();

            complete_volume(disk, record, |record, directory| {
                Kind::of(record).copy_from(&source, disk, directory)?;
                Point::CloneCopied.reach();
                Ok(())
            })?;
            Point::CloneCompleted.reach();
        }

        let record = disk.complete_record(&request.handle)?;
        Ok(self.located(disk, record))
    }
}

/// Opens a clone's source. Fails if pods could change the source during the copy.
fn open_source(
    source_disk: &Disk,
    source_id: &VolumeId,
    target_disk: &Disk,
    request: &Request,
) -> Result<CloneSource, Fault> {
    let (record, directory) = source_disk.open_volume(source_id)?;
    if record.mode != request.mode {
        let problem = "it is of another kind than its clone";
        return Err(Fault::Kept(source_id.clone(), problem));
    }

    let is_same_filesystem = source_disk.filesystem.device == target_disk.filesystem.device;
    let can_reflink = is_same_filesystem && source_disk.has_reflinks()?;

    let kind = Kind::of(&record);
    if !kind.can_copy_while_mounted(can_reflink) {
        kind.require_unmounted(source_disk)
            .map_err(|fault| match fault {
                Fault::Mounted(id, path) => Fault::SourceInUse(id, path),
                other => other,
            })?;
    }

    Ok(CloneSource {
        record,
        directory,
        can_reflink,
    })
}
