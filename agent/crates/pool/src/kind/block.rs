//! A block volume: a backing file that pods get as a raw loop device.

use std::io;

use croft_model::{quantity::Bytes, volume::Record};
use croft_sys::{crash::Point, dir::Dir, loop_device::Loop, mount};

use super::BackingFile;
use crate::{Fault, copy_source::CopySource};

/// Creates a backing file that reads as zeros.
pub fn create(record: &Record, directory: &Dir) -> Result<(), Fault> {
    let file = BackingFile::create_empty(record, directory)?;
    Point::CreateFileMade.reach();

    file.allocate_new(record.limit.bytes)?;
    Point::CreateFileAllocated.reach();

    directory.sync().map_err(file.failed("sync"))
}

/// Creates a backing file that holds the source's data, followed by zeros up to the record's size.
pub fn copy(source: &CopySource, record: &Record, directory: &Dir) -> Result<(), Fault> {
    let file = BackingFile::create_copy(source, record, directory)?;
    file.resize_devices()?;
    directory.sync().map_err(file.failed("sync"))
}

/// Writes the device's cached data to the backing file.
pub fn flush(device: &Loop) -> io::Result<()> {
    device.flush()
}

/// Grows the backing file and then its loop devices.
pub fn grow(file: &BackingFile, size: Bytes) -> Result<(), Fault> {
    file.grow(size)?;
    file.resize_devices()?;
    Ok(())
}

/// Calls `publish` with the volume's loop device, attaching one if need be.
pub fn with_mount_source<T>(
    record: &Record,
    directory: &Dir,
    publish: impl FnOnce(mount::Source) -> T,
) -> Result<T, Fault> {
    let device = BackingFile::open(record, directory)?.into_device()?;
    Ok(publish(mount::Source::Device(&device, record.ownership)))
}
