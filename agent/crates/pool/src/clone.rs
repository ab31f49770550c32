//! Making a volume from another, as that is at one moment.
//!
//! The source's lock is held throughout, so it can be neither published nor deleted. The copy stays in the
//! state `creating` until it is whole, and after a crash it is begun afresh.

use super::{
    Pool,
    backing::Backing,
    disk::Disk,
    error::{Error, Fault, failed},
};
use croft_model::location::LocatedVolume;
use croft_model::{
    quantity::Bytes,
    volume::{Amount, Record, Request, State, VolumeId, VolumeKind},
};
use croft_sys::copy;
use croft_sys::{crash::Point, dir::Dir};

/// A volume that holds still for as long as copying it needs.
struct Original {
    record: Record,
    directory: Dir,
    /// Whether a copy can share its blocks.
    shareable: bool,
}

/// Overwriting a shared block needs spare quota, which a directory that is nearly full does not have.
fn may_share(used: Amount, limit: Amount) -> bool {
    limit.bytes.0.saturating_sub(used.bytes.0) >= (limit.bytes.0 / 8).min(256 << 20)
}

impl Pool {
    /// As [`create`](Self::create), with the content of the volume `source` in the pool `from`.
    pub fn create_from(
        &self,
        request: &Request,
        from: &Self,
        source: &VolumeId,
    ) -> Result<LocatedVolume, Error> {
        from.with_volume(source, |source_disk| {
            Ok(self.with_volume(&request.handle, |disk| {
                self.require_fit_for_promises(disk.filesystem)?;
                if disk
                    .find(&request.handle)?
                    .is_none_or(|record| record.state == State::Creating)
                {
                    let original = Original::hold(source_disk, source, disk, request.mode)?;
                    let record = self.begin(disk, request, Some(source))?;
                    Point::CloneRecordWritten.reach();
                    disk.finish(record, |record, directory| {
                        original.copy_to(disk, record, directory)?;
                        Point::CloneCopied.reach();
                        Ok(())
                    })?;
                    Point::CloneCompleted.reach();
                }
                Ok(self.stored(disk, disk.complete(&request.handle)?.0))
            }))
        })?
    }
}

impl Original {
    fn hold(disk: &Disk, id: &VolumeId, target: &Disk, mode: VolumeKind) -> Result<Self, Fault> {
        let (record, directory) = disk.complete(id)?;
        if record.mode != mode {
            return Err(Fault::Kept(
                id.clone(),
                "it is of another kind than its clone",
            ));
        }
        let shareable =
            disk.filesystem.device == target.filesystem.device && disk.has_reflinks()?;
        // Reflinking a tree is atomic for one file at a time.
        if mode == VolumeKind::Directory || !shareable {
            disk.require_unmounted(&record)
                .map_err(|fault| match fault {
                    Fault::Mounted(id, place) => Fault::SourceInUse(id, place),
                    other => other,
                })?;
        }
        Ok(Self {
            record,
            directory,
            shareable,
        })
    }

    fn copy_to(&self, disk: &Disk, record: &Record, directory: &Dir) -> Result<(), Fault> {
        let (id, limit) = (&self.record.handle, record.limit);
        if record.mode != VolumeKind::Directory {
            return Backing::open(&self.record, &self.directory)?.copy_to(
                record,
                directory,
                self.shareable,
            );
        }
        let used = copy::measure(&self.directory)
            .map_err(failed(format!("read volume {id}")))?
            .used;
        // The same files can take a few blocks more, and a write reserves more than it ends up using.
        let slack = limit.bytes.0 / 16 + (4 << 20);
        if used.bytes.0 > limit.bytes.0 + slack / 2 || used.inodes > limit.inodes {
            return Err(Fault::TooSmall(
                id.clone(),
                used.smallest_size(record.bytes_per_inode),
            ));
        }
        disk.apply_limit(
            record.project_id,
            Amount {
                bytes: Bytes(limit.bytes.0 + slack),
                ..limit
            },
        )?;
        let share = self.shareable && may_share(used, self.record.limit);
        copy::copy(&self.directory, directory, share, &0.into())
            .map_err(failed(format!("copy volume {id}")))?;
        disk.apply_limit(record.project_id, limit)
    }
}
