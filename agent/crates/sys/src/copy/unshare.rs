//! Gives the files of a tree blocks of their own, in place of those that they share.
//!
//! Each shared range is copied to a file without a name, and the kernel then swaps that copy in if
//! it is still equal. So pods can write meanwhile, and neither content nor times ever change.

use std::{
    fs::File,
    io,
    ops::Range,
    os::{fd::AsFd, unix::fs::FileExt},
};

use rustix::fs::{self, FileType, Mode, OFlags, StatxAttributes};

use super::{
    chunk_length,
    entry::Entry,
    live_walk::{Visitor, walk_live},
};
use crate::{dir::Dir, kernel};

/// Runs a swap again, after it has failed because the tree's quota is used up.
pub type Retry<'a> = &'a dyn Fn(&dyn Fn() -> io::Result<bool>) -> io::Result<bool>;

struct Unsharer<'a> {
    scratch: File,
    buffer: Vec<u8>,
    retry: Retry<'a>,
    is_complete: bool,
}

/// Unshares every file under `root`. `scratch` is a directory on the same mount, outside the tree's
/// quota. Returns false if the tree changed in a way that may have left some blocks shared.
pub fn unshare(root: &Dir, scratch: &Dir, retry: Retry) -> io::Result<bool> {
    let flags = OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC;
    let mut unsharer = Unsharer {
        scratch: fs::openat(scratch, ".", flags, Mode::RUSR)?.into(),
        buffer: Vec::new(),
        retry,
        is_complete: true,
    };

    let vanished = walk_live(root, &mut unsharer)?;
    Ok(unsharer.is_complete && vanished == 0)
}

impl Visitor for Unsharer<'_> {
    fn visit(&mut self, entry: &Entry) -> io::Result<()> {
        let is_immutable = entry
            .stat
            .stx_attributes
            .contains(StatxAttributes::IMMUTABLE);
        if entry.file_type() != FileType::RegularFile || is_immutable {
            return Ok(());
        }

        // One file that was replaced or truncated must not keep the others shared.
        let unshared = entry.open_file().and_then(|file| self.unshare_file(&file));
        self.is_complete &= unshared.unwrap_or(false);
        Ok(())
    }
}

impl Unsharer<'_> {
    /// Returns false if a range has stayed shared.
    fn unshare_file(&mut self, file: &File) -> io::Result<bool> {
        let mut is_complete = true;
        let mut offset = 0;
        while let Some(shared) = kernel::next_shared_range(file.as_fd(), offset)? {
            let end = shared.end.min(file.metadata()?.len());
            if shared.start >= end {
                break;
            }
            offset = shared.start + chunk_length(end - shared.start) as u64;
            is_complete &= self.unshare_range(file, shared.start..offset)?;
        }
        Ok(is_complete)
    }

    fn unshare_range(&mut self, file: &File, range: Range<u64>) -> io::Result<bool> {
        self.buffer.resize(chunk_length(range.end - range.start), 0);
        file.read_exact_at(&mut self.buffer, range.start)?;
        self.scratch.write_all_at(&self.buffer, 0)?;

        let swap =
            || kernel::replace_equal_blocks(file.as_fd(), range.clone(), self.scratch.as_fd());
        let swapped = match swap() {
            Err(error) if super::is_out_of_space(&error) => (self.retry)(&swap),
            other => other,
        };

        // This leaves the file as the only owner of the new blocks.
        self.scratch.set_len(0)?;
        swapped
    }
}
