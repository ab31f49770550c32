//! What the filesystem that holds a pool can do.

use std::{io, os::fd::AsFd};

use croft_sys::{
    dir::Dir,
    kernel::{self, Quotas},
    mount::table,
};
use linux_raw_sys::general::{EXT4_SUPER_MAGIC, XFS_SUPER_MAGIC};
use rustix::fs::{self, StatVfs, StatVfsMountFlags};

use crate::error::{Fault, failed};

/// A pool's filesystem, as it was mounted when an operation began.
#[derive(Clone, Copy)]
pub struct Filesystem {
    /// The device number, as the mount table has it.
    pub device: u64,
    fs_type: FsType,
    /// The state of project quotas.
    pub quotas: Quotas,
    pub read_only: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum FsType {
    Xfs,
    Ext4,
    Other,
}

impl Filesystem {
    /// Inspects the filesystem that holds a directory.
    pub fn of(directory: &Dir) -> Result<Self, Fault> {
        Self::inspect(directory).map_err(failed("inspect the filesystem"))
    }

    fn inspect(directory: &Dir) -> io::Result<Self> {
        let fs_type = match u32::try_from(fs::fstatfs(directory)?.f_type) {
            Ok(XFS_SUPER_MAGIC) => FsType::Xfs,
            Ok(EXT4_SUPER_MAGIC) => FsType::Ext4,
            _ => FsType::Other,
        };
        let quotas = match fs_type {
            FsType::Xfs | FsType::Ext4 => kernel::quotas(directory.as_fd())?,
            FsType::Other => Quotas::Off,
        };
        let mount_flags = fs::fstatvfs(directory)?.f_flag;
        // Reading the mount table is slow, and these two agree with it.
        let listed_device = match fs_type {
            FsType::Xfs | FsType::Ext4 => None,
            FsType::Other => table::device_of(directory)?,
        };

        Ok(Self {
            device: listed_device.unwrap_or(fs::fstat(directory)?.st_dev),
            fs_type,
            quotas,
            read_only: mount_flags.contains(StatVfsMountFlags::RDONLY),
        })
    }

    /// Returns the name of the filesystem's type, if that type supports project quotas.
    pub fn type_name(self) -> Option<&'static str> {
        match self.fs_type {
            FsType::Xfs => Some("xfs"),
            FsType::Ext4 => Some("ext4"),
            FsType::Other => None,
        }
    }

    /// Returns true for XFS, the only type on which the pool uses reflinks.
    pub fn is_xfs(self) -> bool {
        self.fs_type == FsType::Xfs
    }

    /// Returns true if syncing one change to names, attributes or quotas makes all earlier ones
    /// durable too. XFS commits them to one log, in order.
    pub fn orders_metadata(self) -> bool {
        self.is_xfs()
    }

    /// Returns true if the kernel counts each project's usage, whether or not it enforces limits.
    pub fn counts_usage(self) -> bool {
        self.quotas != Quotas::Off
    }

    /// Returns true if files have project IDs. XFS keeps them even with quotas off, but ext4 may
    /// lack the feature altogether.
    pub fn has_project_ids(self) -> bool {
        self.is_xfs() || self.counts_usage()
    }

    /// Fails unless the kernel enforces project quotas.
    pub fn require_enforcement(self) -> Result<(), Fault> {
        let problem = match (self.quotas, self.fs_type) {
            (Quotas::Enforced, _) => return Ok(()),
            (Quotas::Counted, _) => "they are only counted",
            (Quotas::Off, FsType::Xfs) => "they are off",
            (Quotas::Off, FsType::Ext4) => {
                "the filesystem is ext4 without them, so the disk may not be mounted"
            }
            (Quotas::Off, FsType::Other) => {
                "the filesystem is neither XFS nor ext4, so the disk may not be mounted"
            }
        };
        Err(Fault::NotEnforced(problem))
    }
}

/// A filesystem's size and free space, in bytes.
#[derive(Clone, Copy)]
pub struct Space {
    pub total: u64,
    /// The free space that an unprivileged user can write to.
    pub available: u64,
}

impl From<&StatVfs> for Space {
    fn from(stats: &StatVfs) -> Self {
        Self {
            total: stats.f_blocks.saturating_mul(stats.f_frsize),
            available: stats.f_bavail.saturating_mul(stats.f_frsize),
        }
    }
}
