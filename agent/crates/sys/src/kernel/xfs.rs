//! Reads the geometry of a mounted XFS, grows it, and sets its label.
//!
//! Each function takes a descriptor of any file or directory on the filesystem.

use std::{
    io,
    os::fd::{AsRawFd, BorrowedFd},
};

use croft_model::quantity::Bytes;
use uuid::Uuid;

const XFS_FSOP_GEOM_FLAGS_REFLINK: u32 = 1 << 20;

/// The kernel's `struct xfs_fsop_geom_v1`. The fields that croft does not use are merged.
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

/// The kernel's `struct xfs_growfs_data`.
#[repr(C)]
pub struct Growth {
    blocks: u64,
    inode_percent: u32,
}

/// A label as the kernel exchanges it: `FSLABEL_MAX` bytes, padded with zeros.
type Label = [u8; 256];

const _: () = assert!(size_of::<Geometry>() == 112 && size_of::<Growth>() == 16);

nix::ioctl_read!(xfs_ioc_fsgeometry_v1, b'X', 100, Geometry);
nix::ioctl_write_ptr!(xfs_ioc_fsgrowfsdata, b'X', 110, Growth);
nix::ioctl_read!(fs_ioc_getfslabel, 0x94, 49, Label);
nix::ioctl_write_ptr!(fs_ioc_setfslabel, 0x94, 50, Label);

/// Returns how much of its device the filesystem covers.
pub fn xfs_size(fd: BorrowedFd) -> io::Result<Bytes> {
    let geometry = read_geometry(fd)?;
    Ok(Bytes(geometry.blocks * u64::from(geometry.block_size)))
}

/// Returns the filesystem's UUID.
pub fn xfs_uuid(fd: BorrowedFd) -> io::Result<Uuid> {
    let geometry = read_geometry(fd)?;
    Ok(Uuid::from_bytes(geometry.uuid))
}

/// Returns true if files on the filesystem can share blocks.
pub fn xfs_has_reflinks(fd: BorrowedFd) -> io::Result<bool> {
    let geometry = read_geometry(fd)?;
    Ok(geometry.flags & XFS_FSOP_GEOM_FLAGS_REFLINK != 0)
}

/// Grows the filesystem to cover `size` of its device. Never shrinks it.
pub fn grow_xfs(fd: BorrowedFd, size: Bytes) -> io::Result<()> {
    let geometry = read_geometry(fd)?;
    let wanted_blocks = size.0 / u64::from(geometry.block_size);
    let growth = Growth {
        blocks: geometry.blocks.max(wanted_blocks),
        inode_percent: geometry.inode_percent,
    };
    // SAFETY: the request number encodes the size of `Growth`, so the kernel reads only `growth`,
    // which outlives the call.
    unsafe { xfs_ioc_fsgrowfsdata(fd.as_raw_fd(), &raw const growth) }?;
    Ok(())
}

/// Writes the superblock to the device, which XFS otherwise leaves until its log needs the space.
///
/// Setting the label does that (`xfs_ioc_setlabel`), so this sets the label that the filesystem
/// has. Unlike a freeze, it stops no writer, and leaves nothing to undo if the agent is killed.
pub fn write_xfs_superblock(fd: BorrowedFd) -> io::Result<()> {
    let mut label: Label = [0; _];
    // SAFETY: the request number encodes the size of `Label`, so the kernel writes only into
    // `label`, which holds only integers.
    unsafe { fs_ioc_getfslabel(fd.as_raw_fd(), &raw mut label) }?;
    write_label(fd, &label)
}

/// Gives the filesystem a label of up to twelve bytes, and writes the superblock to the device.
pub fn set_xfs_label(fd: BorrowedFd, text: &str) -> io::Result<()> {
    let mut label: Label = [0; _];
    label[..text.len()].copy_from_slice(text.as_bytes());
    write_label(fd, &label)
}

fn write_label(fd: BorrowedFd, label: &Label) -> io::Result<()> {
    // SAFETY: the request number encodes the size of `Label`, so the kernel reads only `label`,
    // which outlives the call.
    unsafe { fs_ioc_setfslabel(fd.as_raw_fd(), label) }?;
    Ok(())
}

fn read_geometry(fd: BorrowedFd) -> io::Result<Geometry> {
    let mut geometry = Geometry::default();
    // SAFETY: the request number encodes the size of `Geometry`, so the kernel writes only into
    // `geometry`, which holds only integers.
    unsafe { xfs_ioc_fsgeometry_v1(fd.as_raw_fd(), &raw mut geometry) }?;
    Ok(geometry)
}
