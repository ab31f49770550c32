//! Reads and sets project quotas, with `quotactl_fd(2)`.
//!
//! Each function takes a descriptor of any file or directory on the filesystem.

use std::{
    io,
    os::fd::{AsRawFd, BorrowedFd},
};

use croft_model::{
    quantity::Bytes,
    volume::{Amount, ProjectId},
};
use linux_raw_sys::general::__NR_quotactl_fd;
use nix::libc::{self, c_long};

use super::syscall_result;

/// The unit of space in quota calls, whatever the filesystem's block size.
const SECTOR: u64 = 512;

// From <linux/dqblk_xfs.h> and <linux/quota.h>.
const Q_XGETQUOTA: u32 = 0x5803;
const Q_XSETQLIM: u32 = 0x5804;
const Q_XGETQSTATV: u32 = 0x5808;
const Q_XGETNEXTQUOTA: u32 = 0x5809;
const PRJQUOTA: u32 = 2;
const FS_PROJ_QUOTA: i8 = 2;
const FS_QUOTA_PDQ_ACCT: u16 = 1 << 4;
const FS_QUOTA_PDQ_ENFD: u16 = 1 << 5;
/// The field mask that selects the soft and hard limits on both inodes and blocks.
const ALL_LIMITS: u16 = 0b1111;

/// The kernel's `struct fs_disk_quota`. The fields that croft does not use are merged.
#[repr(C)]
#[derive(Default)]
struct DiskQuota {
    version: i8,
    flags: i8,
    field_mask: u16,
    id: u32,
    sectors_hard: u64,
    sectors_soft: u64,
    inodes_hard: u64,
    inodes_soft: u64,
    sectors: u64,
    inodes: u64,
    timers_and_realtime: [u64; 7],
}

/// The kernel's `struct fs_quota_statv`. The fields that croft does not use are merged.
#[repr(C)]
#[derive(Default)]
struct QuotaState {
    version: i8,
    padding: u8,
    flags: u16,
    cached: u32,
    files_and_timers: [u64; 19],
}

const _: () = assert!(size_of::<DiskQuota>() == 112 && size_of::<QuotaState>() == 160);

/// What a filesystem does about project quotas.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Quotas {
    /// Usage is not counted.
    Off,
    /// Usage is counted, but limits are not enforced.
    Counted,
    /// Usage is counted and limits are enforced.
    Enforced,
}

/// The quota of one project.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Quota {
    /// The hard limits. Zero means no limit.
    pub limit: Amount,
    /// What the project's files use.
    pub used: Amount,
}

/// Runs a quota command on the project with this `id`.
///
/// # Safety
/// `T` must have the layout of the structure that `command` reads or writes, and be valid with
/// any bits in it.
unsafe fn quotactl<T>(fd: BorrowedFd, command: u32, id: u32, data: &mut T) -> io::Result<()> {
    let number = c_long::from(__NR_quotactl_fd);
    let command = (command << 8) | PRJQUOTA;
    let data = std::ptr::from_mut(data);
    // SAFETY: the caller guarantees that the kernel accesses exactly one `T`, and `data` is
    // borrowed exclusively until the call returns.
    let returned = unsafe { libc::syscall(number, fd.as_raw_fd(), command, id, data) };
    syscall_result(returned)
}

/// Returns whether the filesystem counts and enforces project quotas.
pub fn quotas(fd: BorrowedFd) -> io::Result<Quotas> {
    let mut state = QuotaState {
        version: 1,
        ..QuotaState::default()
    };
    // SAFETY: this command fills in an `fs_quota_statv`. `QuotaState` has that layout and holds
    // only integers.
    let result = unsafe { quotactl(fd, Q_XGETQSTATV, 0, &mut state) };
    match result {
        // ENOSYS stands both for a kernel without quotas and for a mount without them.
        Err(error) if matches!(error.raw_os_error(), Some(libc::ENOSYS | libc::ESRCH)) => {
            Ok(Quotas::Off)
        }
        Err(error) => Err(error),
        Ok(()) if state.flags & FS_QUOTA_PDQ_ACCT == 0 => Ok(Quotas::Off),
        Ok(()) if state.flags & FS_QUOTA_PDQ_ENFD == 0 => Ok(Quotas::Counted),
        Ok(()) => Ok(Quotas::Enforced),
    }
}

/// Returns a project's hard limits and usage, which are all zero if it has neither.
pub fn quota(fd: BorrowedFd, project: ProjectId) -> io::Result<Quota> {
    let mut raw = DiskQuota::default();
    // SAFETY: this command fills in an `fs_disk_quota`. `DiskQuota` has that layout and holds only
    // integers.
    let result = unsafe { quotactl(fd, Q_XGETQUOTA, project.0, &mut raw) };
    match result {
        Ok(()) => Ok(Quota {
            limit: Amount {
                bytes: sectors_to_bytes(raw.sectors_hard),
                inodes: raw.inodes_hard,
            },
            used: Amount {
                bytes: sectors_to_bytes(raw.sectors),
                inodes: raw.inodes,
            },
        }),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Quota::default()),
        Err(error) => Err(error),
    }
}

/// Returns the ID of the first project from `start` on that the kernel knows, and the space that
/// its files take.
pub fn next_project(fd: BorrowedFd, start: u32) -> io::Result<Option<(u32, Bytes)>> {
    let mut raw = DiskQuota::default();
    // SAFETY: this command fills in an `fs_disk_quota`. `DiskQuota` has that layout and holds only
    // integers.
    let result = unsafe { quotactl(fd, Q_XGETNEXTQUOTA, start, &mut raw) };
    match result {
        Ok(()) => Ok(Some((raw.id, sectors_to_bytes(raw.sectors)))),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(error) => Err(error),
    }
}

/// Sets a project's hard limits, where zero means no limit. Clears the soft limits, because the
/// kernel silently ignores a hard limit that is below a soft one.
pub fn set_limit(fd: BorrowedFd, project: ProjectId, limit: Amount) -> io::Result<()> {
    let mut raw = DiskQuota {
        version: 1,
        flags: FS_PROJ_QUOTA,
        field_mask: ALL_LIMITS,
        id: project.0,
        sectors_hard: limit.bytes.0.div_ceil(SECTOR),
        inodes_hard: limit.inodes,
        ..DiskQuota::default()
    };
    // SAFETY: this command only reads an `fs_disk_quota`, and `DiskQuota` has that layout.
    unsafe { quotactl(fd, Q_XSETQLIM, project.0, &mut raw) }
}

fn sectors_to_bytes(sectors: u64) -> Bytes {
    Bytes(sectors.saturating_mul(SECTOR))
}
