//! An isolated volume: a backing file that holds an XFS of its own, which is mounted into pods.

use std::{io, os::fd::AsFd};

use croft_model::{
    quantity::Bytes,
    volume::{Amount, Ownership, Record},
};
use croft_sys::{
    crash::Point,
    dir::Dir,
    kernel,
    mount::{self, table::Mount},
};
use rustix::fs::{self, Mode, OFlags};

use super::{BackingFile, backing_file::RESIZE_ACTION};
use crate::{Fault, copy_source::CopySource, xfs};

/// The filesystem inside the backing file.
pub const FS_TYPE: &str = "xfs";

/// Creates a backing file that holds an empty XFS.
pub fn create(record: &Record, directory: &Dir) -> Result<(), Fault> {
    let size = record.limit.bytes;
    let file = BackingFile::create_empty(record, directory)?;
    Point::CreateFileMade.reach();

    file.require_space(size)?;
    format(&file, size).map_err(file.failed("format"))?;
    Point::CreateFileFormatted.reach();

    file.allocate_new(size)?;
    Point::CreateFileAllocated.reach();

    set_root_owner(&file, record.ownership).map_err(file.failed("set the owner of"))?;
    Point::CreateRootOwned.reach();

    directory.sync().map_err(file.failed("sync"))
}

/// Creates a backing file that holds the source's XFS, grown to the record's size.
pub fn copy(source: &CopySource, record: &Record, directory: &Dir) -> Result<(), Fault> {
    let file = BackingFile::create_copy(source, record, directory)?;
    resize_to_file(&file)?;
    directory.sync().map_err(file.failed("sync"))
}

/// Writes the XFS's cached data to the backing file.
pub fn flush(file: &BackingFile) -> io::Result<()> {
    let root = open_root(file)?;
    Ok(fs::syncfs(root)?)
}

/// Grows the backing file, its loop devices and then the XFS.
pub fn grow(file: &BackingFile, size: Bytes) -> Result<(), Fault> {
    file.grow(size)?;
    resize_to_file(file)
}

/// Calls `publish` with the loop device that holds the XFS, attaching one if need be.
pub fn with_mount_source<T>(
    record: &Record,
    directory: &Dir,
    publish: impl FnOnce(mount::Source) -> T,
) -> Result<T, Fault> {
    let device = BackingFile::open(record, directory)?.into_device()?;
    Ok(publish(mount::Source::Filesystem(&device)))
}

/// Returns the volume's usage, if it is mounted. That is all of its size that pods can no longer
/// write to, so it includes the XFS's own overhead.
pub fn usage(record: &Record, mounts: &[Mount]) -> Option<Amount> {
    let available = mounts
        .iter()
        .filter(|mount| mount.is_filesystem_of(&record.handle))
        .find_map(available_bytes)?;

    Some(Amount {
        bytes: Bytes(record.limit.bytes.0.saturating_sub(available)),
        inodes: 0,
    })
}

/// Returns the free space of a mount, or `None` if its path no longer leads to it.
fn available_bytes(mount: &Mount) -> Option<u64> {
    let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let mount_point = fs::open(&mount.point, flags, Mode::empty()).ok()?;

    let stats = fs::fstatvfs(&mount_point).ok()?;
    if fs::fstat(&mount_point).ok()?.st_dev != mount.device {
        return None;
    }
    Some(stats.f_bavail * stats.f_frsize)
}

fn format(file: &BackingFile, size: Bytes) -> io::Result<()> {
    let sector_size = file.sector_size;
    let file = file.as_file();
    file.set_len(size.0)?;
    xfs::format(&xfs::path_of(file), file, sector_size)
}

fn set_root_owner(file: &BackingFile, ownership: Ownership) -> io::Result<()> {
    let root = open_root(file)?;
    root.set_ownership(ownership)?;
    root.sync()
}

/// Brings the loop devices and then the XFS up to the length of the backing file.
fn resize_to_file(file: &BackingFile) -> Result<(), Fault> {
    let size = file.resize_devices()?;
    grow_filesystem(file, size).map_err(file.failed(RESIZE_ACTION))
}

fn grow_filesystem(file: &BackingFile, size: Bytes) -> io::Result<()> {
    let root = open_root(file)?;
    if xfs::needs_growth(&root, size)? {
        kernel::grow_xfs(root.as_fd(), size)?;
        Point::ExpandFilesystemGrown.reach();
    }
    // An earlier attempt may have been killed between the two steps.
    xfs::persist_size(&root, file.as_file())
}

/// Opens the root directory of the XFS, whether or not a pod has it mounted.
pub fn open_root(file: &BackingFile) -> io::Result<Dir> {
    let device = file.attach()?;
    let mount = Dir::from(device.mount_xfs()?);
    mount.child(".")
}
