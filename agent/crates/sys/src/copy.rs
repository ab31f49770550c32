//! Copies a directory tree whole: owners, modes, times, links, special files, xattrs and holes.
//!
//! A pod controls the source's content, so nothing here follows a link or crosses a mount in it.
//! The target must be out of every pod's reach.

mod compare;
pub(crate) mod entry;
pub(crate) mod hard_links;
pub(crate) mod live;
pub(crate) mod live_walk;
#[cfg(test)]
pub(crate) mod testing;
mod unshare;
pub(crate) mod walk;

use std::{
    collections::BTreeMap,
    ffi::CStr,
    fs::File,
    io,
    os::{fd::AsFd, unix::fs::FileExt},
    sync::atomic::{AtomicU64, Ordering},
};

use croft_model::{names, volume::Amount};
use ring::digest::{Context, SHA256};
use rustix::{
    fs::{self, Advice, FileType, Mode, OFlags},
    io::Errno,
};

pub use self::{
    compare::compare,
    live::{CatchUpError, LiveCopy},
    unshare::{Retry, unshare},
    walk::MAX_DEPTH,
};
use self::{
    entry::Entry,
    hard_links::{FirstCopies, InodeSet},
    live_walk::{Visitor, walk_live},
    walk::{Target, walk},
};
use crate::{crash::Point, dir::Dir, kernel};

/// The most bytes that are read from a file at once.
const CHUNK: usize = 1 << 20;
/// The unit of `stx_blocks`, whatever the filesystem's block size.
pub const STAT_BLOCK_BYTES: u64 = 512;
/// SELinux gives every new file this attribute, and lets it be replaced but not removed.
pub(crate) const SELINUX_LABEL: &[u8] = b"security.selinux";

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
    let mut usage = Usage::default();
    let mut hash = Context::new(&SHA256);

    walk(root, None, &mut |visit| {
        let stat = &visit.source.stat;
        usage.visit(visit.source)?;

        // An unfinished import stores the fingerprint, and copies again if that has changed.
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
        used: usage.total,
        fingerprint: names::hash(hash.finish().as_ref()),
    })
}

/// Returns what a tree takes up. Unlike [`measure`], this works while pods change the tree.
pub fn usage(root: &Dir) -> io::Result<Amount> {
    let mut usage = Usage::default();
    walk_live(root, &mut usage)?;
    Ok(usage.total)
}

/// Adds up the space and inodes of entries. A file with several hard links counts once.
#[derive(Default)]
struct Usage {
    total: Amount,
    linked_inodes: InodeSet,
}

impl Visitor for Usage {
    fn enter(&mut self, directory: &Dir, _: Option<&CStr>) -> io::Result<()> {
        self.visit(&Entry::at(directory, c".")?)
    }

    fn visit(&mut self, entry: &Entry) -> io::Result<()> {
        if !entry.has_hard_links() || self.linked_inodes.insert(entry.stat.stx_ino) {
            self.total.bytes.0 += entry.stat.stx_blocks * STAT_BLOCK_BYTES;
            self.total.inodes += 1;
        }
        Ok(())
    }
}

/// Returns a directory's extended attributes by name.
pub(crate) fn xattrs_of(directory: &Dir) -> io::Result<BTreeMap<Vec<u8>, Vec<u8>>> {
    Entry::at(directory, c".")?.xattrs()
}

/// Copies the content of `from` into the empty directory `to`, and gives `to` the attributes of
/// `from`. The copy is durable on return, and an interruption leaves part of the tree.
///
/// With `share`, files are reflinked where XFS allows. `done` counts the bytes of the others. A
/// tree with hard links needs one more inode during the copy.
pub fn copy(from: &Dir, to: &Dir, share: bool, done: &AtomicU64) -> io::Result<()> {
    let mut first_copies = FirstCopies::new(to);
    let target = Target {
        directory: to,
        create_directories: true,
    };

    walk(from, Some(target), &mut |visit| {
        let source = visit.source;
        let parent = visit.target_parent.unwrap_or(to);
        if source.has_hard_links() && first_copies.link(source, parent)? {
            return Ok(());
        }
        // The root comes last, and its times must be set after its last change.
        if source.name == c"." {
            first_copies.finish()?;
        }

        copy_entry(source, parent, share, done)?;
        if source.has_hard_links() {
            first_copies.add(source, parent)?;
        }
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
            let is_shared = share && try_reflink(&original, &copy)?;
            if !is_shared {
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
    prepare_to_share(from)?;
    prepare_to_share(to)?;

    fs::ioctl_ficlone(to, from)?;
    require_same_length(from, to)
}

/// Has XFS reserve one block for each write to a shared block of the file. By default it reserves
/// 128 KiB for as long as the file is open, so a database would soon take up to twice its size.
///
/// Returns true if that has changed the file's `ctime`, which happens only once.
pub(crate) fn prepare_to_share(file: &File) -> io::Result<bool> {
    let block_size = u32::try_from(fs::fstatvfs(file)?.f_frsize).map_err(io::Error::other)?;
    kernel::set_cow_extent_size(file.as_fd(), block_size)
}

/// Like [`reflink`], but returns false and leaves `to` empty if XFS has no space to share the file.
///
/// The data may still fit. An XFS with reverse mappings, which `mkfs.xfs` now makes by default,
/// shares no block of an allocation group that is nearly full, however empty the others are.
pub fn try_reflink(from: &File, to: &File) -> io::Result<bool> {
    match reflink(from, to) {
        Err(error) if error.kind() == io::ErrorKind::StorageFull => {
            to.set_len(0)?;
            Ok(false)
        }
        result => result.map(|()| true),
    }
}

/// Returns true if the filesystem or a quota has no space left.
pub fn is_out_of_space(error: &io::Error) -> bool {
    use io::ErrorKind::{QuotaExceeded, StorageFull};
    matches!(error.kind(), StorageFull | QuotaExceeded)
}

/// Fails if a reflink has stopped short. Until December 2024, XFS reported that as a success.
fn require_same_length(original: &File, copy: &File) -> io::Result<()> {
    if copy.metadata()?.len() == original.metadata()?.len() {
        return Ok(());
    }
    let message = "the kernel shared only a part of the file; check that the pool has free space";
    Err(io::Error::new(io::ErrorKind::StorageFull, message))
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

/// Returns how much of a file is data, as opposed to holes and to space that was only preallocated.
pub fn data_bytes(file: &File) -> io::Result<u64> {
    let mut total = 0;
    let mut offset = 0;
    while let Some(start) = next_data(file, offset)? {
        offset = fs::seek(file, fs::SeekFrom::Hole(start))?;
        total += offset.saturating_sub(start);
    }
    Ok(total)
}

/// Returns how many of the `remaining` bytes to read next.
fn chunk_length(remaining: u64) -> usize {
    usize::try_from(remaining).unwrap_or(CHUNK).min(CHUNK)
}

/// Returns the first offset from `offset` on that is not in a hole, if there is one.
pub(crate) fn next_data(file: &File, offset: u64) -> io::Result<Option<u64>> {
    match fs::seek(file, fs::SeekFrom::Data(offset)) {
        Ok(start) => Ok(Some(start)),
        Err(Errno::NXIO) => Ok(None),
        Err(error) => Err(error.into()),
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::MetadataExt;

    use super::*;

    #[test]
    fn a_short_reflink_is_not_taken_for_a_whole_one() {
        let [original, copy] = [(); 2].map(|()| tempfile::tempfile().unwrap());
        original.set_len(8192).unwrap();
        copy.set_len(4096).unwrap();
        require_same_length(&original, &copy).unwrap_err();

        copy.set_len(8192).unwrap();
        require_same_length(&original, &copy).unwrap();
    }

    #[test]
    fn a_link_from_outside_the_tree_leaves_nothing_behind() {
        let outer = tempfile::tempdir().unwrap();
        let path = |name: &str| outer.path().join(name);
        for name in ["from", "to"] {
            std::fs::create_dir(path(name)).unwrap();
        }
        std::fs::write(path("outside"), "data").unwrap();
        for name in ["from/one", "from/two"] {
            std::fs::hard_link(path("outside"), path(name)).unwrap();
        }

        let [from, to] = ["from", "to"].map(|name| Dir::open(&path(name)).unwrap());
        copy(&from, &to, false, &AtomicU64::new(0)).unwrap();
        compare(&from, &to, &AtomicU64::new(0)).unwrap();
        assert_eq!(std::fs::metadata(path("to/one")).unwrap().nlink(), 2);
        assert_eq!(measure(&from).unwrap().used.inodes, 2);
    }
}
