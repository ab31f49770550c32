//! Zeroes, discards and overwrites a block device, for the built-in cleaners.

use std::{
    fs::File,
    io::{self, Read},
    os::{fd::AsFd, unix::fs::FileExt},
    sync::atomic::AtomicBool,
};

use anyhow::Result;
use croft_sys::{crash::Point, kernel};
use nix::libc;
use rustix::fs::{FallocateFlags, fallocate};

use super::check_not_stopped;
use crate::disk::{Access, CHUNK_SIZE, Disk};

/// The number of bytes that are erased between two checks of the stop flag.
const SEGMENT_SIZE: u64 = 1 << 30;
/// The number of bytes at each end of a device that covers every label kept there.
const END_SIZE: u64 = 8 << 20;

/// A device that is open exclusively, so that nobody can mount it while it is erased.
pub(super) struct OpenDevice<'a> {
    file: File,
    disk: &'a Disk,
    stop: &'a AtomicBool,
}

impl<'a> OpenDevice<'a> {
    /// Opens the device for writing. Fails if it is in use, or was swapped.
    pub fn open(disk: &'a Disk, stop: &'a AtomicBool) -> Result<Self> {
        let file = disk.open_device(Access::WriteExclusive)?;
        Ok(Self { file, disk, stop })
    }

    /// Makes the whole device read as zeros.
    pub fn zero(&self) -> Result<()> {
        self.for_each_segment(|start, length| self.zero_range(start, length))
    }

    /// Discards the whole device, or zeroes it if it does not support that.
    pub fn discard(&self) -> Result<()> {
        self.for_each_segment(|start, length| {
            let discarded = kernel::discard(self.file.as_fd(), start, length);
            match discarded {
                Err(error) if error.raw_os_error() == Some(libc::EOPNOTSUPP) => {
                    self.zero_range(start, length)
                }
                _ => discarded,
            }
        })
    }

    /// Writes over the whole device once, with bytes from the file at `source_path`.
    pub fn overwrite_from(&self, source_path: &str) -> Result<()> {
        let source = File::open(source_path)?;
        self.for_each_segment(|start, length| {
            let mut buffer = vec![0; CHUNK_SIZE];
            for offset in (start..start + length).step_by(CHUNK_SIZE) {
                let chunk = &mut buffer[..self.disk.chunk_length_at(offset)];
                (&source).read_exact(chunk)?;
                self.file.write_all_at(chunk, offset)?;
            }
            // Without a sync, the next pass could replace this one in the page cache.
            self.file.sync_data()
        })
    }

    /// Zeroes both ends of the device, and makes all the work durable.
    ///
    /// Not every device forgets what is discarded, and a surviving superblock would be mounted.
    pub fn zero_ends_and_sync(self) -> Result<()> {
        let length = END_SIZE.min(self.disk.size);
        self.zero_range(0, length)?;
        self.zero_range(self.disk.size - length, length)?;
        Point::CleanDeviceWiped.reach();

        self.file.sync_all()?;
        Point::CleanSynced.reach();
        Ok(())
    }

    /// Calls `erase` with the start and the length of each segment, until told to stop.
    fn for_each_segment(&self, erase: impl Fn(u64, u64) -> io::Result<()>) -> Result<()> {
        let size = self.disk.size;
        for index in 0..size.div_ceil(SEGMENT_SIZE) {
            check_not_stopped(self.stop)?;
            let start = index * SEGMENT_SIZE;
            erase(start, SEGMENT_SIZE.min(size - start))?;
        }
        Ok(())
    }

    /// Makes a range read as zeros. Both modes guarantee that, but punching a hole works only
    /// where the device can do it without writing the zeros.
    fn zero_range(&self, start: u64, length: u64) -> io::Result<()> {
        let punch_hole = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        if fallocate(&self.file, punch_hole, start, length).is_ok() {
            return Ok(());
        }

        let write_zeros = FallocateFlags::ZERO_RANGE | FallocateFlags::KEEP_SIZE;
        Ok(fallocate(&self.file, write_zeros, start, length)?)
    }
}
