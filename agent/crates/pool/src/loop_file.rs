//! Steps for a preallocated file behind a loop device. Both a pool's image and a volume's backing
//! file are such files.

use std::{
    fs::{File, Metadata},
    io,
    os::unix::fs::MetadataExt,
};

use croft_model::{quantity::Bytes, volume::SectorSize};
use croft_sys::{copy::STAT_BLOCK_BYTES, loop_device::Loop};

/// Returns the file's `existing` loop device, or attaches a new one. Either way discards are turned
/// off, because they would punch holes in the file.
pub fn reuse_or_attach(
    existing: Option<Loop>,
    file: &File,
    sector_size: SectorSize,
) -> io::Result<Loop> {
    let device = match existing {
        Some(device) => {
            device.require_whole_file()?;
            device
        }
        None => Loop::attach_with(file, sector_size)?,
    };
    device.refuse_discards();
    Ok(device)
}

/// Returns how many more bytes must be allocated before the file takes up `size`.
pub fn unallocated_bytes(file: &Metadata, size: Bytes) -> u64 {
    size.0.saturating_sub(file.blocks() * STAT_BLOCK_BYTES)
}
