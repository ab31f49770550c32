//! The ioctls that apply to any block device.

use std::{
    io,
    os::fd::{AsRawFd, BorrowedFd},
};

use linux_raw_sys::ioctl::BLKDISCARD;

nix::ioctl_write_ptr_bad!(blkdiscard, BLKDISCARD, [u64; 2]);

/// Discards `length` bytes of a device from the offset `start`, which destroys the data there.
pub fn discard(device: BorrowedFd, start: u64, length: u64) -> io::Result<()> {
    let range = [start, length];
    // SAFETY: this request only reads two 64-bit integers, and `range` outlives the call.
    unsafe { blkdiscard(device.as_raw_fd(), &raw const range) }?;
    Ok(())
}
