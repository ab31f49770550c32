//! The operations that only an administrator asks for: showing a pool's identity, accepting another
//! disk, cancelling a deletion and shrinking a volume.

use std::io;

use croft_model::{
    capacity::MIN_UNIT,
    location::LocatedVolume,
    quantity::Bytes,
    sync::lock,
    volume::{Amount, Record, VolumeId},
};
use croft_sys::{
    copy,
    dir::{Dir, is_mount_point},
};
use uuid::Uuid;

use crate::{
    Pool,
    disk::Disk,
    error::{Error, Fault, failed},
    filesystem::Filesystem,
    identity,
    kind::Kind,
};

impl Pool {
    /// Returns the UUID in the node's state file and the UUID on the disk, in that order, whether
    /// or not they agree.
    pub fn identities(&self) -> Result<(Option<Uuid>, Option<Uuid>), Error> {
        self.read_identities().map_err(|fault| self.error(fault))
    }

    fn read_identities(&self) -> Result<(Option<Uuid>, Option<Uuid>), Fault> {
        self.require_responsive()?;
        let on_disk = match self.open_root()? {
            Some(root) => identity::read_pool_file(&root)?,
            None => None,
        };
        Ok((self.state_file.read()?, on_disk))
    }

    /// Makes the disk at the pool's path the pool's own, provided that it is still the disk that
    /// the caller saw: the pool `seen`, or a blank disk for `None`. Returns the pool's UUID. A
    /// crash leaves a pool that a repeat accepts.
    pub fn accept(&self, seen: Option<Uuid>) -> Result<Uuid, Error> {
        self.accept_disk(seen).map_err(|fault| self.error(fault))
    }

    fn accept_disk(&self, seen: Option<Uuid>) -> Result<Uuid, Fault> {
        self.backend.mount(|| match seen {
            Some(uuid) => Err(Fault::Missing(uuid)),
            None => Ok(()),
        })?;
        self.require_mounted_disk()?;
        let root = self.open_root()?.ok_or(Fault::NoDirectory)?;

        let _identity_lock = lock(&self.identity_lock);
        let on_disk = identity::read_pool_file(&root)?;
        if on_disk != seen {
            let cause = io::Error::other("it has changed; look again");
            return Err(failed("accept the disk")(cause));
        }

        let uuid = match on_disk {
            Some(uuid) => uuid,
            None => self.initialise(&root, Filesystem::of(&root)?)?,
        };
        self.state_file.write(uuid)?;
        tracing::info!(audit = true, pool = self.name(), %uuid, "accepted a disk");
        Ok(uuid)
    }

    /// Fails unless something is mounted at the pool's `mountPoint`, or at its path if it has none.
    /// Otherwise the path leads to the directory underneath a disk that is not mounted.
    fn require_mounted_disk(&self) -> Result<(), Fault> {
        let path = self.mount_point.as_ref().unwrap_or(&self.root);
        if is_mount_point(path).map_err(failed("inspect the mount point"))? {
            return Ok(());
        }

        let config = &self.config;
        let host_path = config.mount_point.as_ref().unwrap_or(&config.path);
        Err(Fault::NotMounted(host_path.clone()))
    }

    /// Stops a volume from expiring. No release deletes it until a PV has been seen Bound to it
    /// again, so a deletion that was decided a moment ago fails too.
    pub fn cancel_deletion(&self, id: &VolumeId) -> Result<LocatedVolume, Error> {
        self.with_volume(id, |disk| {
            let mut record = disk.complete_record(id)?;
            record.pv_uid = None;
            record.deleted_at = None;
            record.exposed = true;
            disk.save(&record)?;
            Ok(self.located(disk, record))
        })
    }

    /// Lowers the limits of a directory volume that is mounted nowhere. A crash leaves the old
    /// record or the new one, and the quota is set from the record before the next mount.
    pub fn shrink(&self, id: &VolumeId, size: Bytes) -> Result<LocatedVolume, Error> {
        self.with_volume(id, |disk| {
            let (mut record, directory) = disk.open_volume(id)?;
            if record.mode.is_file_backed() {
                let problem = "only a directory volume can shrink";
                return Err(Fault::Kept(id.clone(), problem));
            }
            self.require_own_project(disk, &record)?;

            // A limit of zero would mean no limit.
            let size_unit = disk.statvfs()?.f_frsize.max(MIN_UNIT);
            let size = size.max(Bytes(1)).round_up(size_unit);
            if size < record.limit.bytes {
                Kind::of(&record).require_unmounted(disk)?;
                require_data_fits(disk, &record, &directory, size)?;

                record.limit = Amount::for_size(size, record.bytes_per_inode);
                disk.save(&record)?;
                tracing::info!(
                    audit = true,
                    pool = self.name(),
                    volume = %id,
                    %size,
                    "shrank volume"
                );
            }

            disk.apply_limit(record.project_id, record.limit)?;
            Ok(self.located(disk, record))
        })
    }
}

/// Fails unless the limits for `size` cover what a volume holds.
fn require_data_fits(
    disk: &Disk,
    record: &Record,
    directory: &Dir,
    size: Bytes,
) -> Result<(), Fault> {
    let id = &record.handle;
    let used = if disk.filesystem.counts_usage() {
        disk.quota(record.project_id)?.used
    } else {
        let measured = copy::measure(directory).map_err(failed(format!("measure {id}")))?;
        measured.used
    };

    let smallest = used.smallest_size(record.bytes_per_inode);
    if size < smallest {
        return Err(Fault::TooSmall(id.clone(), smallest));
    }
    Ok(())
}
