//! Finds where a file's blocks are, shares them, and replaces them with equal ones.

use std::{
    io,
    ops::Range,
    os::fd::{AsRawFd, BorrowedFd},
};

use nix::{libc::file_clone_range, request_code_readwrite};

const FIEMAP_EXTENT_LAST: u32 = 0x1;
const FIEMAP_EXTENT_UNWRITTEN: u32 = 0x800;
const FIEMAP_EXTENT_SHARED: u32 = 0x2000;
const FILE_DEDUPE_RANGE_SAME: i32 = 0;

/// How many extents are read at once.
const BATCH: usize = 64;

/// The kernel's `struct fiemap`, with room for [`BATCH`] extents.
#[repr(C)]
pub struct ExtentMap {
    start: u64,
    length: u64,
    flags: u32,
    found: u32,
    capacity: u32,
    reserved: u32,
    extents: [Extent; BATCH],
}

/// The kernel's `struct fiemap_extent`.
#[repr(C)]
#[derive(Clone, Copy, Default)]
struct Extent {
    offset: u64,
    address: u64,
    length: u64,
    reserved_wide: [u64; 2],
    flags: u32,
    reserved: [u32; 3],
}

/// The kernel's `struct file_dedupe_range`, followed by one `struct file_dedupe_range_info`.
#[repr(C)]
#[derive(Default)]
pub struct Dedupe {
    source_offset: u64,
    length: u64,
    destinations: u16,
    reserved_header: [u16; 3],
    destination: i64,
    destination_offset: u64,
    replaced: u64,
    status: i32,
    reserved: u32,
}

const _: () = assert!(size_of::<Extent>() == 56 && size_of::<Dedupe>() == 56);

// Each request number encodes the size of the header alone.
nix::ioctl_readwrite_bad!(
    fs_ioc_fiemap,
    request_code_readwrite!(b'f', 11, 32),
    ExtentMap
);
nix::ioctl_readwrite_bad!(fideduperange, request_code_readwrite!(0x94, 54, 24), Dedupe);

nix::ioctl_write_ptr!(ficlonerange, 0x94, 13, file_clone_range);

/// Where on the disk a range of a file's data is.
#[derive(Clone, Debug)]
pub struct Placement {
    pub range: Range<u64>,
    /// The address of the range's first byte.
    pub address: u64,
}

/// Returns where the data in `range` of a file is. Fails if any of it has no settled address.
pub fn placements(file: BorrowedFd, range: Range<u64>) -> io::Result<Vec<Placement>> {
    let mut found = Vec::new();
    let mut offset = range.start;
    loop {
        let extents = read_extents(file, offset)?;
        for extent in extents.iter().filter(|extent| extent.offset < range.end) {
            match extent.flags & !(FIEMAP_EXTENT_LAST | FIEMAP_EXTENT_SHARED) {
                0 => {}
                // This reads as zeros, as a hole does.
                FIEMAP_EXTENT_UNWRITTEN => continue,
                _ => return Err(io::Error::other("an extent has no address")),
            }
            let start = extent.offset.max(offset);
            found.push(Placement {
                range: start..range.end.min(extent.offset + extent.length),
                address: extent.address + (start - extent.offset),
            });
        }
        match extents.last().map(|last| last.offset + last.length) {
            Some(end) if extents.len() == BATCH && end < range.end => offset = end,
            _ => return Ok(found),
        }
    }
}

/// Makes `to`, from `offset` on, share the blocks in `range` of `from`. Both are whole blocks.
pub fn clone_range(
    from: BorrowedFd,
    range: Range<u64>,
    to: BorrowedFd,
    offset: u64,
) -> io::Result<()> {
    let request = file_clone_range {
        src_fd: from.as_raw_fd().into(),
        src_offset: range.start,
        src_length: range.end - range.start,
        dest_offset: offset,
    };
    // SAFETY: this request only reads one `file_clone_range`, and `request` outlives the call.
    unsafe { ficlonerange(to.as_raw_fd(), &raw const request) }?;
    Ok(())
}

/// Returns the first range from `offset` on whose blocks another file has too.
pub fn next_shared_range(file: BorrowedFd, mut offset: u64) -> io::Result<Option<Range<u64>>> {
    let is_shared = |extent: &&Extent| extent.flags & FIEMAP_EXTENT_SHARED != 0;
    loop {
        let extents = read_extents(file, offset)?;
        let mut from_first_shared = extents.iter().skip_while(|extent| !is_shared(extent));
        if let Some(first) = from_first_shared.next() {
            let mut end = first.offset + first.length;
            for next in from_first_shared.take_while(is_shared) {
                if next.offset != end {
                    break;
                }
                end += next.length;
            }
            return Ok(Some(first.offset.max(offset)..end));
        }

        match extents.last() {
            Some(last) if last.flags & FIEMAP_EXTENT_LAST == 0 => {
                offset = last.offset + last.length
            }
            _ => return Ok(None),
        }
    }
}

fn read_extents(file: BorrowedFd, start: u64) -> io::Result<Vec<Extent>> {
    let mut map = ExtentMap {
        start,
        length: u64::MAX - start,
        flags: 0,
        found: 0,
        capacity: u32::try_from(BATCH).expect("the batch is small"),
        reserved: 0,
        extents: [Extent::default(); BATCH],
    };

    // SAFETY: the kernel writes the header and at most `capacity` extents, which is what `map`
    // holds. All of it is integers.
    unsafe { fs_ioc_fiemap(file.as_raw_fd(), &raw mut map) }?;
    Ok(map.extents.into_iter().take(map.found as usize).collect())
}

/// Makes `range` of `file` use the blocks at the start of `donor`. The kernel compares the two under
/// their locks, so no content and no time changes. Returns false if they differ.
pub fn replace_equal_blocks(
    file: BorrowedFd,
    range: Range<u64>,
    donor: BorrowedFd,
) -> io::Result<bool> {
    let mut request = Dedupe {
        length: range.end - range.start,
        destinations: 1,
        destination: file.as_raw_fd().into(),
        destination_offset: range.start,
        ..Dedupe::default()
    };

    // SAFETY: the kernel reads and writes the header and `destinations` entries, which is what
    // `request` holds. All of it is integers.
    unsafe { fideduperange(donor.as_raw_fd(), &raw mut request) }?;
    if request.status < 0 {
        return Err(io::Error::from_raw_os_error(-request.status));
    }
    Ok(request.status == FILE_DEDUPE_RANGE_SAME)
}
