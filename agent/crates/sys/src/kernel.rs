//! The system calls that neither nix nor rustix wraps. All of the agent's `unsafe` is here.
#![allow(unsafe_code)]

use std::{
    io,
    os::fd::{AsRawFd, BorrowedFd},
};

use linux_raw_sys::general::{
    __NR_mount_setattr, __NR_quotactl_fd, AT_EMPTY_PATH, FS_XFLAG_COWEXTSIZE, FS_XFLAG_PROJINHERIT,
    MS_PRIVATE, fsxattr, mount_attr,
};
use linux_raw_sys::loop_device::{self, loop_config, loop_info64};
use nix::libc::{self, c_long};

use croft_model::{
    quantity::Bytes,
    volume::{Amount, ProjectId},
};

/// Quota calls count in these, whatever the filesystem's block size.
const SECTOR: u64 = 512;
const Q_XGETQUOTA: u32 = 0x5803;
const Q_XSETQLIM: u32 = 0x5804;
const Q_XGETQSTATV: u32 = 0x5808;
const Q_XGETNEXTQUOTA: u32 = 0x5809;
const PRJQUOTA: u32 = 2;
const FS_PROJ_QUOTA: i8 = 2;
const FS_QUOTA_PDQ_ACCT: u16 = 1 << 4;
const FS_QUOTA_PDQ_ENFD: u16 = 1 << 5;
/// The soft and hard limits on both inodes and blocks.
const ALL_LIMITS: u16 = 0b1111;

/// `struct fs_disk_quota`.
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

/// `struct fs_quota_statv`.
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
    Off,
    Counted,
    Enforced,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Quota {
    pub limit: Amount,
    pub used: Amount,
}

/// # Safety
/// `T` must be the structure that `command` reads or writes.
unsafe fn quotactl<T>(fd: BorrowedFd, command: u32, id: u32, data: &mut T) -> io::Result<()> {
    let (command, data) = (command << 8 | PRJQUOTA, std::ptr::from_mut(data));
    // SAFETY: the kernel touches one `T`, which is borrowed exclusively until the call returns.
    check(unsafe {
        libc::syscall(
            c_long::from(__NR_quotactl_fd),
            fd.as_raw_fd(),
            command,
            id,
            data,
        )
    })
}

fn check(result: c_long) -> io::Result<()> {
    if result < 0 {
        Err(io::Error::last_os_error())
    } else {
        Ok(())
    }
}

pub fn quotas(fd: BorrowedFd) -> io::Result<Quotas> {
    let mut state = QuotaState {
        version: 1,
        ..QuotaState::default()
    };
    // SAFETY: this command fills in an `fs_quota_statv`, and any bits are a valid `QuotaState`.
    match unsafe { quotactl(fd, Q_XGETQSTATV, 0, &mut state) } {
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

/// All zeros for a project that has neither limits nor usage.
pub fn quota(fd: BorrowedFd, project: ProjectId) -> io::Result<Quota> {
    let mut raw = DiskQuota::default();
    // SAFETY: this command fills in an `fs_disk_quota`, and any bits are a valid `DiskQuota`.
    match unsafe { quotactl(fd, Q_XGETQUOTA, project.0, &mut raw) } {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Quota::default()),
        other => other?,
    }
    let amount = |sectors: u64, inodes| Amount {
        bytes: Bytes(sectors.saturating_mul(SECTOR)),
        inodes,
    };
    Ok(Quota {
        limit: amount(raw.sectors_hard, raw.inodes_hard),
        used: amount(raw.sectors, raw.inodes),
    })
}

/// The first project from `start` on that the kernel knows, and the space that its files take.
pub fn next_project(fd: BorrowedFd, start: u32) -> io::Result<Option<(u32, Bytes)>> {
    let mut raw = DiskQuota::default();
    // SAFETY: this command fills in an `fs_disk_quota`, and any bits are a valid `DiskQuota`.
    match unsafe { quotactl(fd, Q_XGETNEXTQUOTA, start, &mut raw) } {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(|()| Some((raw.id, Bytes(raw.sectors.saturating_mul(SECTOR))))),
    }
}

/// Sets the hard limits; zero lifts them. Soft limits are cleared, because the kernel silently
/// ignores a hard limit below one.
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
    // SAFETY: this command reads an `fs_disk_quota`.
    unsafe { quotactl(fd, Q_XSETQLIM, project.0, &mut raw) }
}

nix::ioctl_read!(get_attributes, b'X', 31, fsxattr);
nix::ioctl_write_ptr!(set_attributes, b'X', 32, fsxattr);

fn attributes(fd: BorrowedFd) -> io::Result<fsxattr> {
    let mut raw = fsxattr {
        fsx_xflags: 0,
        fsx_extsize: 0,
        fsx_nextents: 0,
        fsx_projid: 0,
        fsx_cowextsize: 0,
        fsx_pad: [0; 8],
    };
    // SAFETY: the request number encodes the size of `fsxattr`, so the kernel writes only into `raw`.
    unsafe { get_attributes(fd.as_raw_fd(), &raw mut raw) }?;
    Ok(raw)
}

/// A file's project, and whether it is a directory whose new files join that.
pub fn membership(file: BorrowedFd) -> io::Result<(ProjectId, bool)> {
    attributes(file).map(|raw| {
        (
            ProjectId(raw.fsx_projid),
            raw.fsx_xflags & FS_XFLAG_PROJINHERIT != 0,
        )
    })
}

/// The project that new files in a directory join, if any.
pub fn project(directory: BorrowedFd) -> io::Result<Option<ProjectId>> {
    membership(directory).map(|(project, inherits)| inherits.then_some(project))
}

/// Puts a file into a project, or a directory and whatever is created in it from now on.
pub fn set_project(file: BorrowedFd, project: ProjectId, is_directory: bool) -> io::Result<()> {
    let (old, inherit) = (
        attributes(file)?,
        if is_directory {
            FS_XFLAG_PROJINHERIT
        } else {
            0
        },
    );
    replace_attributes(
        file,
        fsxattr {
            fsx_projid: project.0,
            fsx_xflags: old.fsx_xflags | inherit,
            ..old
        },
    )
}

/// Sets how much XFS reserves when a shared block of the file is overwritten.
pub fn set_cow_size(file: BorrowedFd, bytes: u32) -> io::Result<()> {
    let old = attributes(file)?;
    replace_attributes(
        file,
        fsxattr {
            fsx_cowextsize: bytes,
            fsx_xflags: old.fsx_xflags | FS_XFLAG_COWEXTSIZE,
            ..old
        },
    )
}

fn replace_attributes(file: BorrowedFd, raw: fsxattr) -> io::Result<()> {
    // SAFETY: the request number encodes the size of `fsxattr`, so the kernel reads only `raw`.
    unsafe { set_attributes(file.as_raw_fd(), &raw const raw) }?;
    Ok(())
}

/// Changes the `MOUNT_ATTR_*` flags of a detached mount, and stops it sharing mounts with its source.
pub fn configure_mount(tree: BorrowedFd, set: u32, clear: u32) -> io::Result<()> {
    let raw = mount_attr {
        attr_set: set.into(),
        attr_clr: clear.into(),
        propagation: MS_PRIVATE.into(),
        userns_fd: 0,
    };
    let (call, size) = (c_long::from(__NR_mount_setattr), size_of::<mount_attr>());
    // SAFETY: the kernel only reads the empty string and `size` bytes of `raw`, which outlive the call.
    check(unsafe {
        libc::syscall(
            call,
            tree.as_raw_fd(),
            c"".as_ptr(),
            AT_EMPTY_PATH,
            &raw const raw,
            size,
        )
    })
}

nix::ioctl_none_bad!(loop_get_free, loop_device::LOOP_CTL_GET_FREE);
nix::ioctl_none_bad!(loop_set_capacity, loop_device::LOOP_SET_CAPACITY);
nix::ioctl_read_bad!(loop_get_status, loop_device::LOOP_GET_STATUS64, loop_info64);
nix::ioctl_write_ptr_bad!(loop_set_status, loop_device::LOOP_SET_STATUS64, loop_info64);
nix::ioctl_write_ptr_bad!(loop_configure, loop_device::LOOP_CONFIGURE, loop_config);

fn blank_loop() -> loop_config {
    // SAFETY: the structure holds only integers, so zeros are valid.
    unsafe { std::mem::zeroed() }
}

/// The number of a loop device that was free a moment ago.
pub fn free_loop(control: BorrowedFd) -> io::Result<i32> {
    // SAFETY: this request takes no argument.
    Ok(unsafe { loop_get_free(control.as_raw_fd()) }?)
}

/// The device detaches itself once it is neither open nor mounted. It bypasses the page cache where it can.
pub fn attach_loop(device: BorrowedFd, file: BorrowedFd, block_size: u32) -> io::Result<()> {
    let mut raw = loop_config {
        fd: file.as_raw_fd().cast_unsigned(),
        block_size,
        ..blank_loop()
    };
    raw.info.lo_flags =
        loop_device::LO_FLAGS_AUTOCLEAR as u32 | loop_device::LO_FLAGS_DIRECT_IO as u32;
    // SAFETY: this request only reads a `loop_config`.
    unsafe { loop_configure(device.as_raw_fd(), &raw const raw) }?;
    Ok(())
}

/// Whether the device detaches itself. The kernel keeps its other flags.
pub fn set_loop_autoclear(device: BorrowedFd, on: bool) -> io::Result<()> {
    let raw = loop_info64 {
        lo_flags: if on {
            loop_device::LO_FLAGS_AUTOCLEAR as u32
        } else {
            0
        },
        ..blank_loop().info
    };
    // SAFETY: this request only reads a `loop_info64`.
    unsafe { loop_set_status(device.as_raw_fd(), &raw const raw) }?;
    Ok(())
}

/// The device and inode numbers of the file behind a loop device.
pub fn loop_backing(device: BorrowedFd) -> io::Result<(u64, u64)> {
    let mut raw = blank_loop().info;
    // SAFETY: this request fills in a `loop_info64`.
    unsafe { loop_get_status(device.as_raw_fd(), &raw mut raw) }?;
    Ok((raw.lo_device, raw.lo_inode))
}

/// Makes a loop device as large as its file now is.
pub fn refresh_loop(device: BorrowedFd) -> io::Result<()> {
    // SAFETY: this request takes no argument.
    unsafe { loop_set_capacity(device.as_raw_fd()) }?;
    Ok(())
}

/// `struct xfs_fsop_geom_v1`.
#[repr(C)]
#[derive(Default)]
pub struct Geometry {
    block_size: u32,
    groups_and_sizes: [u32; 6],
    inode_percent: u32,
    blocks: u64,
    realtime_and_log: [u64; 3],
    uuid: [u8; 16],
    stripes_and_version: [u32; 3],
    flags: u32,
    more_sizes: [u32; 3],
}

/// `struct xfs_growfs_data`.
#[repr(C)]
pub struct Growth {
    blocks: u64,
    inode_percent: u32,
}

const _: () = assert!(size_of::<Geometry>() == 112 && size_of::<Growth>() == 16);
nix::ioctl_read!(get_geometry, b'X', 100, Geometry);
nix::ioctl_write_ptr!(grow_data, b'X', 110, Growth);

fn geometry(fd: BorrowedFd) -> io::Result<Geometry> {
    let mut raw = Geometry::default();
    // SAFETY: the request number encodes the size of `Geometry`, so the kernel writes only into `raw`.
    unsafe { get_geometry(fd.as_raw_fd(), &raw mut raw) }?;
    Ok(raw)
}

/// How much of its device a mounted XFS covers.
pub fn xfs_size(fd: BorrowedFd) -> io::Result<Bytes> {
    geometry(fd).map(|raw| Bytes(raw.blocks * u64::from(raw.block_size)))
}

pub fn grow_xfs(fd: BorrowedFd, size: Bytes) -> io::Result<()> {
    let Geometry {
        block_size,
        inode_percent,
        blocks,
        ..
    } = geometry(fd)?;
    let raw = Growth {
        blocks: blocks.max(size.0 / u64::from(block_size)),
        inode_percent,
    };
    // SAFETY: the request number encodes the size of `Growth`, so the kernel reads only `raw`.
    unsafe { grow_data(fd.as_raw_fd(), &raw const raw) }?;
    Ok(())
}

pub fn xfs_uuid(fd: BorrowedFd) -> io::Result<uuid::Uuid> {
    geometry(fd).map(|raw| uuid::Uuid::from_bytes(raw.uuid))
}

pub fn xfs_has_reflinks(fd: BorrowedFd) -> io::Result<bool> {
    const XFS_FSOP_GEOM_FLAGS_REFLINK: u32 = 1 << 20;
    geometry(fd).map(|raw| raw.flags & XFS_FSOP_GEOM_FLAGS_REFLINK != 0)
}

/// Has all threads share one heap, and hands large buffers back at once. By default glibc keeps a heap for each
/// thread, and each stays as large as it ever was.
pub fn share_heap() {
    #[cfg(target_env = "gnu")]
    for (setting, value) in [(libc::M_ARENA_MAX, 1), (libc::M_MMAP_THRESHOLD, 128 << 10)] {
        // SAFETY: this takes two integers, and locks the heap itself.
        unsafe { libc::mallopt(setting, value) };
    }
}

nix::ioctl_write_ptr_bad!(discard_range, linux_raw_sys::ioctl::BLKDISCARD, [u64; 2]);

pub fn discard(device: BorrowedFd, start: u64, length: u64) -> io::Result<()> {
    // SAFETY: this request only reads two 64-bit integers.
    unsafe { discard_range(device.as_raw_fd(), &[start, length]) }?;
    Ok(())
}
