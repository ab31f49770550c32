//! What differs between the kinds of volume. Each kind has its effects in one file under `kind/`,
//! and [`Kind`] chooses among them.

mod backing_file;
mod block;
mod directory;
mod isolated;

use std::io;

use croft_model::volume::{Amount, Record, VolumeKind};
use croft_sys::{
    dir::Dir,
    loop_device::Loop,
    mount::{self, table::Mount},
};

pub use self::{
    backing_file::{BackingFile, allocated_file_bytes, should_have_file},
    directory::{can_share, has_spare_quota},
};
use crate::{
    copy_source::{Copied, CopySource},
    disk::Disk,
    error::{Fault, failed},
    filesystem::Filesystem,
};

/// A volume's record, sorted by the kind of volume that it describes.
#[derive(Clone, Copy)]
pub enum Kind<'a> {
    /// A directory with a project quota.
    Directory(&'a Record),
    /// A backing file that holds an XFS of its own.
    Isolated(&'a Record),
    /// A backing file that is served as a raw device.
    Block(&'a Record),
}

impl<'a> Kind<'a> {
    /// Returns the kind of volume that a record describes.
    pub fn of(record: &'a Record) -> Self {
        match record.mode {
            VolumeKind::Directory => Self::Directory(record),
            VolumeKind::Image => Self::Isolated(record),
            VolumeKind::Block => Self::Block(record),
        }
    }

    /// Returns the `fsType` of the volume's PV.
    pub fn fs_type(self, pool_filesystem: Filesystem) -> Option<&'static str> {
        match self {
            Self::Directory(_) => pool_filesystem.type_name(),
            Self::Isolated(_) => Some(isolated::FS_TYPE),
            Self::Block(_) => None,
        }
    }

    /// Sets the owner and permissions of the volume's new directory in the pool.
    pub fn set_directory_owner(self, directory: &Dir) -> io::Result<()> {
        match self {
            Self::Directory(record) => directory::set_owner(record, directory),
            // No pod sees the directory of a backing file, so it stays private to root.
            Self::Isolated(_) | Self::Block(_) => Ok(()),
        }
    }

    /// Durably fills the volume's empty directory with what a new volume holds.
    pub fn create(self, directory: &Dir) -> Result<(), Fault> {
        match self {
            Self::Directory(_) => Ok(()),
            Self::Isolated(record) => isolated::create(record, directory),
            Self::Block(record) => block::create(record, directory),
        }
    }

    /// Durably fills the volume's empty directory with a copy of `source`.
    pub fn copy_from(self, source: &CopySource, disk: &Disk, directory: &Dir) -> Result<(), Fault> {
        match self {
            Self::Directory(record) => directory::copy(source, disk, record, directory),
            Self::Isolated(record) => isolated::copy(source, record, directory),
            Self::Block(record) => block::copy(source, record, directory),
        }
    }

    /// Returns what a snapshot of the volume would take up now.
    pub fn snapshot_size(self, source: &CopySource) -> Result<Amount, Fault> {
        match self {
            Self::Directory(_) => directory::usage(source),
            Self::Isolated(_) | Self::Block(_) => backing_file::written(source),
        }
    }

    /// Durably fills the empty `directory` with a snapshot of the volume, which holds about `used`.
    pub fn snapshot(
        self,
        source: &CopySource,
        used: Amount,
        directory: &Dir,
    ) -> Result<Copied, Fault> {
        match self {
            Self::Directory(record) => {
                let share = directory::can_share(source, used, record.limit)?;
                source.copy_tree(directory, share)
            }
            Self::Isolated(_) | Self::Block(_) => backing_file::snapshot(source, directory),
        }
    }

    /// Writes to the volume's backing file whatever pods have written through `device`.
    fn flush(self, file: &BackingFile, device: &Loop) -> io::Result<()> {
        match self {
            Self::Directory(_) => Ok(()),
            Self::Isolated(_) => isolated::flush(file),
            Self::Block(_) => block::flush(device),
        }
    }

    /// Opens the volume's backing file. Returns `None` for a kind that has none.
    pub fn open_file(self, directory: &Dir) -> Result<Option<BackingFile>, Fault> {
        match self {
            Self::Directory(_) => Ok(None),
            Self::Isolated(record) | Self::Block(record) => {
                BackingFile::open(record, directory).map(Some)
            }
        }
    }

    /// Opens what an archive of the volume holds: the files that pods see, or a block volume's
    /// backing file. The caller holds the volume's lock.
    pub fn open_files(self, directory: &Dir) -> Result<Dir, Fault> {
        match self {
            Self::Isolated(record) => {
                let file = BackingFile::open(record, directory)?;
                isolated::open_root(&file).map_err(file.failed("mount"))
            }
            Self::Directory(_) | Self::Block(_) => {
                directory.child(".").map_err(failed("open the volume"))
            }
        }
    }

    /// Makes a volume of the tree that has arrived in its directory.
    pub fn complete_arrival(self, directory: &Dir) -> Result<(), Fault> {
        let (Self::Isolated(record) | Self::Block(record)) = self else {
            return Ok(());
        };
        let file = BackingFile::open_arrived(record, directory)?;
        file.fill_holes()?;
        if file.length()? < record.limit.bytes {
            self.grow_file(&file)?;
        }
        file.as_file().sync_all().map_err(file.failed("sync"))
    }

    /// Grows the volume's backing file, and all that is on top of it, to the record's size. A
    /// repeat finishes whatever a crash left undone.
    pub fn grow_file(self, file: &BackingFile) -> Result<(), Fault> {
        match self {
            Self::Directory(_) => Ok(()),
            Self::Isolated(record) => isolated::grow(file, record.limit.bytes),
            Self::Block(record) => block::grow(file, record.limit.bytes),
        }
    }

    /// Calls `publish` with what is to be mounted for the volume.
    pub fn with_mount_source<T>(
        self,
        directory: &Dir,
        publish: impl FnOnce(mount::Source) -> T,
    ) -> Result<T, Fault> {
        match self {
            Self::Directory(_) => Ok(directory::with_mount_source(directory, publish)),
            Self::Isolated(record) => isolated::with_mount_source(record, directory, publish),
            Self::Block(record) => block::with_mount_source(record, directory, publish),
        }
    }

    /// Repairs what a crash can leave of a complete volume, other than its record and quota.
    pub fn repair(self, disk: &Disk) -> Result<(), Fault> {
        match self {
            Self::Directory(_) => Ok(()),
            Self::Isolated(record) => backing_file::repair(disk, record, isolated::grow),
            Self::Block(record) => backing_file::repair(disk, record, block::grow),
        }
    }

    /// Returns true if what the volume's project is charged equals what pods have stored. A backing
    /// file is charged in full however little it holds.
    pub fn has_usage_in_quota(self) -> bool {
        matches!(self, Self::Directory(_))
    }

    /// Returns the volume's usage, if it has a filesystem of its own among `mounts`.
    pub fn usage_from_mounts(self, mounts: &[Mount]) -> Option<Amount> {
        match self {
            Self::Isolated(record) => isolated::usage(record, mounts),
            Self::Directory(_) | Self::Block(_) => None,
        }
    }

    /// Fails if the volume is mounted anywhere. A file-backed volume also counts as mounted for as
    /// long as it has a loop device, so its unused devices are detached first.
    pub fn require_unmounted(self, disk: &Disk) -> Result<(), Fault> {
        let (id, busy_device) = match self {
            Self::Directory(record) => (&record.handle, None),
            Self::Isolated(record) | Self::Block(record) => {
                let device = backing_file::detach_and_find_busy_device(&record.handle)?;
                (&record.handle, device)
            }
        };

        // Without a loop device, only a mount of the pool's own filesystem can lead to the volume.
        let may_hold_volume =
            |mount: &&Mount| busy_device.is_some() || mount.device == disk.filesystem.device;
        // Each mount also shows under the host prefix. The shorter path is the one on the host.
        let mount_point = disk
            .mounts()?
            .of(id)
            .filter(may_hold_volume)
            .map(|mount| mount.point.clone())
            .min_by_key(|path| path.as_os_str().len());

        match mount_point.or(busy_device) {
            Some(path) => Err(Fault::Mounted(id.clone(), path)),
            None => Ok(()),
        }
    }
}
