//! Creates a volume as a copy of another at one instant, or of a snapshot.
//!
//! The source's lock is held throughout, so the source can be neither published nor deleted. The
//! new volume stays in the state `creating` until it is whole, and after a crash the copy starts
//! over.

use std::time::Duration;

use croft_model::{
    location::LocatedVolume,
    volume::{Request, State, VolumeId},
};
use croft_sys::crash::{LaterPoint, Point};

use crate::{
    Error, Fault, Pool,
    copy_source::{CopySource, Purpose},
    create::complete_volume,
    disk::Disk,
    kind::Kind,
};

impl Pool {
    /// Like [`create`](Self::create), with the content of the volume `source_id` in `source_pool`.
    pub fn create_from(
        &self,
        request: &Request,
        source_pool: &Self,
        source_id: &VolumeId,
    ) -> Result<LocatedVolume, Error> {
        self.create_from_live(request, source_pool, source_id, Duration::ZERO)
    }

    /// Like [`create_from`](Self::create_from), and may pause the source's pods for `max_pause`.
    pub fn create_from_live(
        &self,
        request: &Request,
        source_pool: &Self,
        source_id: &VolumeId,
        max_pause: Duration,
    ) -> Result<LocatedVolume, Error> {
        self.create_copy(request, source_pool, source_id, |source_disk, disk| {
            if source_disk.complete_record(source_id)?.mode != request.mode {
                let problem = "it is of another kind than its clone";
                return Err(Fault::Kept(source_id.clone(), problem));
            }
            CopySource::open(source_disk, source_id, disk, Purpose::Clone, max_pause)
        })
    }

    /// Creates a volume from the source that `open` finds, given the source's disk and this pool's.
    pub(crate) fn create_copy(
        &self,
        request: &Request,
        source_pool: &Self,
        source_id: &VolumeId,
        open: impl FnOnce(&Disk, &Disk) -> Result<CopySource, Fault>,
    ) -> Result<LocatedVolume, Error> {
        // The results nest, so that each fault names the pool that it is about.
        source_pool.with_volume(source_id, |source_disk| {
            let cloned = self.with_volume(&request.handle, |disk| {
                self.require_can_allocate(disk.filesystem)?;
                let existing = disk.find_record(&request.handle)?;
                if existing.is_none_or(|record| record.state == State::Creating) {
                    match open(source_disk, disk) {
                        Ok(source) => self.copy_volume(disk, request, &source)?,
                        Err(fault) => return Ok(Err(source_pool.error(fault))),
                    }
                }

                let record = disk.complete_record(&request.handle)?;
                Ok(Ok(self.located(disk, record)))
            });
            Ok(cloned.flatten())
        })?
    }

    fn copy_volume(
        &self,
        disk: &Disk,
        request: &Request,
        source: &CopySource,
    ) -> Result<(), Fault> {
        let reach = |of_clone: Point, of_restore: LaterPoint| match source.purpose {
            Purpose::Restore => of_restore.reach(),
            _ => of_clone.reach(),
        };

        // The data was laid out for the source's sectors, whatever the new StorageClass says.
        let sector_size = source.record.sector_size();
        let record =
            self.find_or_allocate(disk, request, sector_size, Some(&source.record.handle))?;
        // A source that can share its blocks is on this disk.
        source.mark_as_sharing(disk)?;
        reach(Point::CloneRecordWritten, LaterPoint::RestoreRecordWritten);

        complete_volume(disk, record, |record, directory| {
            Kind::of(record).copy_from(source, disk, directory)?;
            reach(Point::CloneCopied, LaterPoint::RestoreCopied);
            Ok(())
        })?;
        reach(Point::CloneCompleted, LaterPoint::RestoreCompleted);
        Ok(())
    }
}
