//! Replaces and removes single entries of a live copy.

use std::{
    ffi::CStr,
    fs::File,
    io,
    sync::atomic::{AtomicBool, AtomicU64},
};

use rustix::{
    fs::{self, AtFlags, FileType, OFlags},
    io::Errno,
};

use crate::{
    copy::{SELINUX_LABEL, entry::Entry, prepare_to_share, require_same_length, write_data},
    crash::Point,
    dir::{Dir, optional},
    tree,
};

/// Truncating a file at a multiple of this writes no partial block, on any XFS.
const LARGEST_BLOCK: u64 = 64 << 10;

/// Removes an entry of the copy, of any type, if it exists.
pub fn remove(parent: &Dir, name: &CStr) -> io::Result<()> {
    match fs::unlinkat(parent, name, AtFlags::empty()) {
        Ok(()) | Err(Errno::NOENT) => Ok(()),
        Err(Errno::ISDIR) => {
            let never_stop = AtomicBool::new(false);
            tree::empty(&parent.child(name)?, Point::DeleteTreeBegun, &never_stop)?;
            Ok(fs::unlinkat(parent, name, AtFlags::REMOVEDIR)?)
        }
        Err(error) => Err(error.into()),
    }
}

/// Opens the copy of a regular file, and creates it if need be. An earlier copy is used again where
/// possible: XFS skips the blocks that are still shared, and frees an unlinked file only later.
pub fn open_copy(parent: &Dir, name: &CStr) -> io::Result<File> {
    let earlier = optional(Entry::at(parent, name))?;
    match earlier {
        Some(copy) if copy.file_type() == FileType::RegularFile && !copy.has_hard_links() => {
            let file = parent.file(name, OFlags::WRONLY)?;
            for xattr in copy.xattrs()?.keys() {
                // SELinux lets a label be replaced, but not removed.
                if xattr != SELINUX_LABEL {
                    fs::fremovexattr(&file, &xattr[..])?;
                }
            }
            return Ok(file);
        }
        Some(_) => remove(parent, name)?,
        None => {}
    }
    parent.file(name, OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL)
}

/// Makes `copy` share all the blocks of `original`. Returns false if XFS has no space for that.
pub fn share(original: &File, copy: &File) -> io::Result<bool> {
    let length = original.metadata()?.len();
    // The copy must start out shorter, or a reflink that stops short could not be noticed.
    let shorter = length.saturating_sub(1) / LARGEST_BLOCK * LARGEST_BLOCK;
    if copy.metadata()?.len() > shorter {
        copy.set_len(shorter)?;
    }

    prepare_to_share(copy)?;
    match fs::ioctl_ficlone(copy, original) {
        Err(Errno::NOSPC) => Ok(false),
        Err(error) => Err(error.into()),
        // A file that has only changed its length is no reason to copy its data.
        Ok(()) if original.metadata()?.len() != length => Ok(true),
        Ok(()) => Ok(require_same_length(original, copy).is_ok()),
    }
}

/// Replaces the content of `copy` with the data of `original`.
pub fn rewrite(original: &File, copy: &File) -> io::Result<()> {
    // After this, the next write through a mapping sets the `ctime`. A reflink does the same.
    original.sync_data()?;

    copy.set_len(0)?;
    write_data(
        original,
        copy,
        original.metadata()?.len(),
        &AtomicU64::new(0),
    )
}
