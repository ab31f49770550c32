//! Writes a range of a file to its disk, without the cost of making it durable.

use std::{
    io,
    ops::Range,
    os::fd::{AsRawFd, BorrowedFd},
};

use nix::libc::{
    SYNC_FILE_RANGE_WAIT_AFTER, SYNC_FILE_RANGE_WAIT_BEFORE, SYNC_FILE_RANGE_WRITE, c_uint,
    sync_file_range,
};

use super::syscall_result;

/// Starts writing the range's dirty pages.
pub fn start_writeback(file: BorrowedFd, range: Range<u64>) -> io::Result<()> {
    write_back(file, range, SYNC_FILE_RANGE_WRITE)
}

/// Returns once the disk has accepted all of the range, so that its pages can be dropped.
pub fn finish_writeback(file: BorrowedFd, range: Range<u64>) -> io::Result<()> {
    let flags = SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WRITE | SYNC_FILE_RANGE_WAIT_AFTER;
    write_back(file, range, flags)
}

fn write_back(file: BorrowedFd, range: Range<u64>, flags: c_uint) -> io::Result<()> {
    let offset = range.start.cast_signed();
    let length = (range.end - range.start).cast_signed();
    // SAFETY: the call takes only integers.
    let returned = unsafe { sync_file_range(file.as_raw_fd(), offset, length, flags) };
    syscall_result(returned.into())
}
