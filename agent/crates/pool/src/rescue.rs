//! What only an administrator asks of a pool: looking inside, taking a volume back, shrinking one, and
//! accepting another disk.

use uuid::Uuid;

use super::{
    Pool,
    disk::{Disk, Filesystem},
    error::{Error, Fault, failed},
    identity,
};
use croft_model::{capacity::MIN_UNIT, location::LocatedVolume};
use croft_model::{
    quantity::Bytes,
    sync::lock,
    volume::{Amount, Record, VolumeId, VolumeKind},
};
use croft_sys::copy;
use croft_sys::{
    dir::{self, Dir, optional},
    kernel::Quotas,
};

impl Pool {
    /// The pool that this node remembers, and the one on the disk, whether or not they agree.
    pub fn identities(&self) -> Result<(Option<Uuid>, Option<Uuid>), Error> {
        let read = || {
            self.require_answers()?;
            let root = optional(Dir::open(&self.root)).map_err(failed("open the directory"))?;
            let found = root.map_or(Ok(None), |root| {
                identity::read(&root, identity::FILE, identity::FILE)
            })?;
            Ok((self.remembered()?, found))
        };
        read().map_err(|fault| self.error(fault))
    }

    /// Takes a volume back from deletion: it no longer expires, and no release deletes it until a PV has been
    /// seen Bound to it again. A deletion that was decided a moment ago fails on that.
    pub fn cancel_deletion(&self, id: &VolumeId) -> Result<LocatedVolume, Error> {
        self.with_volume(id, |disk| {
            let record = Record {
                pv_uid: None,
                deleted_at: None,
                exposed: true,
                ..disk.complete(id)?.0
            };
            disk.save(&record)?;
            Ok(self.stored(disk, record))
        })
    }

    /// Lowers the limits of a volume that is mounted nowhere. A crash leaves the old record or the new, and
    /// the limit follows the record before the next mount.
    pub fn shrink(&self, id: &VolumeId, size: Bytes) -> Result<LocatedVolume, Error> {
        self.with_volume(id, |disk| {
            let (mut record, directory) = disk.complete(id)?;
            if record.mode != VolumeKind::Directory {
                return Err(Fault::Kept(id.clone(), "only a directory volume can shrink"));
            }
            self.require_own_project(disk, &record)?;
            let size = size.max(Bytes(1)).round_up(disk.space()?.f_frsize.max(MIN_UNIT));
            if size < record.limit.bytes {
                disk.require_unmounted(&record)?;
                let smallest = used(disk, &record, &directory)?.smallest_size(record.bytes_per_inode);
                if size < smallest {
                    return Err(Fault::TooSmall(id.clone(), smallest));
                }
                record.limit = Amount::for_size(size, record.bytes_per_inode);
                disk.save(&record)?;
                tracing::info!(audit = true, pool = self.name(), volume = %id, %size, "shrank volume");
            }
            disk.apply_limit(record.project_id, record.limit)?;
            Ok(self.stored(disk, record))
        })
    }

    /// Makes the disk that is there now the pool's own, provided it is still the one that the caller saw:
    /// the pool `seen`, or a blank one. A crash leaves a pool that a repeat accepts.
    pub fn accept(&self, seen: Option<Uuid>) -> Result<Uuid, Error> {
        let accept = || {
            if let Some(image) = &self.image {
                image.mount(|| seen.map_or(Ok(()), |seen| Err(Fault::Missing(seen))))?;
            }
            // Anything else is the folder underneath a disk that is not mounted.
            let point = self.mount_point.as_ref().unwrap_or(&self.root);
            if !dir::is_mount_point(point).map_err(failed("inspect the mount point"))? {
                return Err(Fault::NotMounted(
                    self.config
                        .mount_point
                        .as_ref()
                        .unwrap_or(&self.config.path)
                        .clone(),
                ));
            }
            let root = optional(Dir::open(&self.root)).map_err(failed("open the directory"))?;
            let root = root.ok_or(Fault::NoDirectory)?;
            let _alone = lock(&self.identifying);
            let uuid = match (seen, identity::read(&root, identity::FILE, identity::FILE)?) {
                (None, None) => self.initialise(&root, Filesystem::of(&root)?)?,
                (seen, Some(found)) if seen == Some(found) => found,
                _ => {
                    return Err(failed("accept the disk")(std::io::Error::other(
                        "it has changed; look again",
                    )));
                }
            };
            self.remember(uuid)?;
            tracing::info!(audit = true, pool = self.name(), %uuid, "accepted a disk");
            Ok(uuid)
        };
        accept().map_err(|fault| self.error(fault))
    }
}

fn used(disk: &Disk, record: &Record, directory: &Dir) -> Result<Amount, Fault> {
    match disk.filesystem.quotas {
        Quotas::Off => Ok(copy::measure(directory)
            .map_err(failed(format!("measure {}", record.handle)))?
            .used),
        _ => Ok(disk.quota(record.project_id)?.used),
    }
}
