//! Copies a directory tree whole: owners, modes, times, links, special files, xattrs and holes.
//!
//! A pod controls the source's content, so nothing here follows a link or crosses a mount in it.
//! The target must be out of every pod's reach.

mod compare;
mod entry;
mod walk;

use std::{
    collections::{HashMap, HashSet},
    fs::File,
    io,
    os::{fd::AsFd, unix::fs::FileExt},
    path::PathBuf,
    sync::atomic::{AtomicU64, Ordering},
};

use croft_model::{names, volume::Amount};
use ring::digest::{Context, SHA256};
use rustix::{
    fs::{self, Advice, AtFlags, FileType, Mode, OFlags},
    io::Errno,
};

pub use self::compare::compare;
use self::{
    entry::Entry,
    walk::{Target, walk},
};
use crate::{crash::Point, dir::Dir, kernel};

/// The most bytes that are read from a file at once.
const CHUNK: usize = 1 << 20;
/// The unit of `stx_blocks`, whatever the filesystem's block size.
const STAT_BLOCK_BYTES: u64 = 512;

/// The result of [`measure`].
#[derive(Debug, PartialEq)]
pub struct Measure {
    /// The space and inodes that the tree takes up. A file with several hard links counts once.
    pub used: Amount,
    /// A hash that changes when anything in the tree does.
    pub fingerprint: String,
}

/// Measures a tree from its metadata, without reading the content of any file.
pub fn measure(root: &Dir) -> io::Result<Measure> {
    let mut used = Amount::default();
    let mut linked_inodes = HashSet::new();
    let mut hash = Context::new(&SHA256);

    walk(root, None, &mut |visit| {
        let stat = &visit.source.stat;
        let is_new_inode = !visit.source.has_hard_links() || linked_inodes.insert(stat.stx_ino);
        if is_new_inode {
            used.bytes.0 += stat.stx_blocks * STAT_BLOCK_BYTES;
            used.inodes += 1;
        }

        // Records store the fingerprint, so these numbers and their order must not change.
        let numbers: [u64; 4] = [
            stat.stx_ctime.tv_sec.cast_unsigned(),
            stat.stx_ctime.tv_nsec.into(),
            stat.stx_ino,
            stat.stx_size,
        ];
        for number in numbers {
            hash.update(&number.to_le_bytes());
        }
        Ok(())
    })?;

    Ok(Measure {
        used,
        fingerprint: names::hash(hash.finish().as_ref()),
    })
}

/// Copies the content of `from` into the empty directory `to`, and gives `to` the attributes of
/// `from`. The copy is durable on return, and an interruption leaves part of the tree.
///
/// With `share`, files are reflinked. Otherwise `done` counts the bytes copied.
pub fn copy(from: &Dir, to: &Dir, share: bool, done: &AtomicU64) -> io::Result<()> {
    // For each inode with several hard links, the path of its first copy.
    let mut first_copies: HashMap<u64, PathBuf> = HashMap::new();
    let target = Target {
        directory: to,
        create_directories: true,
    };

    walk(from, Some(target), &mut |visit| {
        let source = visit.source;
        let parent = visit.target_parent.unwrap_or(to);
        if source.has_hard_links() {
            if let Some(first_copy) = first_copies.get(&source.stat.stx_ino) {
                fs::linkat(to, first_copy, parent, source.name, AtFlags::empty())?;
                return Ok(());
            }
            first_copies.insert(source.stat.stx_ino, visit.path.to_owned());
        }

        copy_entry(source, parent, share, done)?;
        source.copy_attributes_to(parent)
    })?;

    fs::syncfs(to)?;
    Ok(())
}

/// Creates an entry in `parent` with the name, type and content of `source`.
fn copy_entry(source: &Entry, parent: &Dir, share: bool, done: &AtomicU64) -> io::Result<()> {
    let name = source.name;
    match source.file_type() {
        // The walk has already created and filled the directory.
        FileType::Directory => {}
        FileType::Symlink => fs::symlinkat(source.read_link()?, parent, name)?,
        FileType::RegularFile => {
            let copy = parent.file(name, OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL)?;
            let original = source.open_file()?;
            if share {
                reflink(&original, &copy)?;
            } else {
                write_data(&original, &copy, source.stat.stx_size, done)?;
            }
            Point::CloneTreeBegun.reach();
        }
        special => fs::mknodat(parent, name, special, Mode::RUSR, source.device_number())?,
    }
    Ok(())
}

/// Makes `to` share all the blocks of `from`. Both must be on one XFS that has reflinks.
pub fn reflink(from: &File, to: &File) -> io::Result<()> {
    // By default each small write to a shared block reserves 128 KiB for as long as the file is
    // open, so a database would soon take up to twice its size. Reserve one block instead.
    let block_size = u32::try_from(fs::fstatvfs(to)?.f_frsize).map_err(io::Error::other)?;
    kernel::set_cow_extent_size(from.as_fd(), block_size)?;
    kernel::set_cow_extent_size(to.as_fd(), block_size)?;

    fs::ioctl_ficlone(to, from)?;
    Ok(())
}

/// Copies a file of this `length`, except its holes. `done` counts the bytes copied.
///
/// The data is read and written, because `copy_file_range` would share blocks where it can.
pub fn write_data(from: &File, to: &File, length: u64, done: &AtomicU64) -> io::Result<()> {
    // With the length set first, whatever is not written is a hole, and XFS preallocates nothing
    // beyond the end.
    to.set_len(length)?;
    // Turn readahead off: preallocated space that was read ahead would count as data.
    fs::fadvise(from, 0, None, Advice::Random)?;

    let mut offset = 0;
    let mut buffer = Vec::new();
    while let Some(start) = next_data(from, offset)? {
        let end = fs::seek(from, fs::SeekFrom::Hole(start))?;
        offset = start;
        while offset < end {
            let count = chunk_length(end - offset);
            buffer.resize(count, 0);
            from.read_exact_at(&mut buffer, offset)?;
            to.write_all_at(&buffer, offset)?;
            done.fetch_add(count as u64, Ordering::Relaxed);
            offset += count as u64;
        }
    }
    Ok(())
}

/// Returns how many of the `remaining` bytes to read next.
fn chunk_length(remaining: u64) -> usize {
    usize::try_from(remaining).unwrap_or(CHUNK).min(CHUNK)
}

/// Returns the first offset from `offset` on that is not in a hole, if there is one.
fn next_data(file: &File, offset: u64) -> io::Result<Option<u64>> {
    match fs::seek(file, fs::SeekFrom::Data(offset)) {
        Ok(start) => Ok(Some(start)),
        Err(Errno::NXIO) => Ok(None),
        Err(error) => Err(error.into()),
    }
}
