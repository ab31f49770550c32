//! Copying a directory tree whole: owners, modes, times, links, special files, xattrs and holes.
//!
//! The source is a tenant's, so nothing here follows a link or crosses a mount in it. The target must
//! be out of every pod's reach.

mod compare;
mod entry;

use std::{
    collections::{HashMap, HashSet},
    ffi::{CStr, OsStr},
    fs::File,
    io,
    os::{
        fd::AsFd,
        unix::{ffi::OsStrExt, fs::FileExt},
    },
    path::{Path, PathBuf},
    sync::atomic::{AtomicU64, Ordering},
};

use ring::digest::{Context, SHA256};
use rustix::{
    fs::{self, Advice, AtFlags, FileType, Mode, OFlags},
    io::Errno,
};

pub use self::compare::compare;
use self::entry::Entry;
use crate::{crash::Point, dir::Dir, kernel};
use croft_model::{quantity::Bytes, volume::Amount};

/// Each level holds two descriptors open.
const MAX_DEPTH: usize = 256;
const CHUNK: usize = 1 << 20;

/// What a tree takes up, and a fingerprint that changes when anything in it does.
#[derive(Debug, PartialEq)]
pub struct Measure {
    pub used: Amount,
    pub fingerprint: String,
}

pub fn measure(root: &Dir) -> io::Result<Measure> {
    let (mut used, mut linked, mut hash) =
        (Amount::default(), HashSet::new(), Context::new(&SHA256));
    walk(root, None, &mut |Visit { source, .. }| {
        let stat = &source.stat;
        if !source.is_linked() || linked.insert(stat.stx_ino) {
            used = Amount {
                bytes: Bytes(used.bytes.0 + stat.stx_blocks * 512),
                inodes: used.inodes + 1,
            };
        }
        let changed = [
            stat.stx_ctime.tv_sec.cast_unsigned(),
            stat.stx_ctime.tv_nsec.into(),
        ];
        changed
            .iter()
            .chain(&[stat.stx_ino, stat.stx_size])
            .for_each(|number| hash.update(&number.to_le_bytes()));
        Ok(())
    })?;
    Ok(Measure {
        used,
        fingerprint: croft_model::names::hash(hash.finish().as_ref()),
    })
}

/// Fills the empty directory `to`, and gives it the attributes of `from`. It is durable on return, and an
/// interruption leaves part of the tree. With `share`, files are reflinked. `done` counts
/// the bytes copied.
pub fn copy(from: &Dir, to: &Dir, share: bool, done: &AtomicU64) -> io::Result<()> {
    let mut linked = HashMap::new();
    walk(
        from,
        Some(Target {
            folder: to,
            make: true,
        }),
        &mut |Visit {
                  source,
                  target,
                  path,
              }| {
            let (parent, name) = (target.unwrap_or(to), source.name);
            if source.is_linked() {
                if let Some(first) = linked.get(&source.stat.stx_ino) {
                    return Ok(fs::linkat(to, first, parent, name, AtFlags::empty())?);
                }
                linked.insert(source.stat.stx_ino, path.to_owned());
            }
            match source.kind() {
                FileType::Directory => {}
                FileType::Symlink => fs::symlinkat(source.link()?, parent, name)?,
                FileType::RegularFile => {
                    let copy = parent.file(name, OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL)?;
                    let original = source.open()?;
                    if share {
                        reflink(&original, &copy)?;
                    } else {
                        write_data(&original, &copy, source.stat.stx_size, done)?;
                    }
                    Point::CloneTreeBegun.reach();
                }
                special => fs::mknodat(parent, name, special, Mode::RUSR, source.device())?,
            }
            source.imprint(parent)
        },
    )?;
    Ok(fs::syncfs(to)?)
}

/// Makes `to` share all the blocks of `from`, which are on one XFS that has reflinks.
pub fn reflink(from: &File, to: &File) -> io::Result<()> {
    // By default each small write to a shared block reserves 128 KiB for as long as the file is open, so a
    // database would soon take up to twice its size.
    let block = u32::try_from(fs::fstatvfs(to)?.f_frsize).map_err(io::Error::other)?;
    [from, to]
        .into_iter()
        .try_for_each(|file| kernel::set_cow_size(file.as_fd(), block))?;
    Ok(fs::ioctl_ficlone(to, from)?)
}

/// Copies all but the holes. It reads and writes, since `copy_file_range` would share blocks where it can.
pub fn write_data(from: &File, to: &File, length: u64, done: &AtomicU64) -> io::Result<()> {
    // With the length set first, what is not written is a hole, and XFS preallocates nothing beyond it.
    to.set_len(length)?;
    // Preallocated space that was read ahead would count as data.
    fs::fadvise(from, 0, None, Advice::Random)?;
    let (mut at, mut buffer) = (0, Vec::new());
    while let Some(start) = next_data(from, at)? {
        let end = fs::seek(from, fs::SeekFrom::Hole(start))?;
        at = start;
        while at < end {
            buffer.resize(
                usize::try_from(end - at).map_or(CHUNK, |left| left.min(CHUNK)),
                0,
            );
            from.read_exact_at(&mut buffer, at)?;
            to.write_all_at(&buffer, at)?;
            done.fetch_add(buffer.len() as u64, Ordering::Relaxed);
            at += buffer.len() as u64;
        }
    }
    Ok(())
}

fn next_data(file: &File, from: u64) -> io::Result<Option<u64>> {
    match fs::seek(file, fs::SeekFrom::Data(from)) {
        Err(Errno::NXIO) => Ok(None),
        found => Ok(Some(found?)),
    }
}

/// A second tree that is walked in step.
#[derive(Clone, Copy)]
struct Target<'a> {
    folder: &'a Dir,
    /// Whether its directories are yet to be made.
    make: bool,
}

struct Visit<'a> {
    source: &'a Entry<'a>,
    /// The directory of the second tree that has, or is to have, an entry of the same name.
    target: Option<&'a Dir>,
    path: &'a Path,
}

type Visitor<'a> = dyn FnMut(Visit) -> io::Result<()> + 'a;

/// Visits entries in the order of their names, each directory after what it holds, and the root last as `.`.
fn walk(root: &Dir, target: Option<Target>, visit: &mut Visitor) -> io::Result<()> {
    descend(root, c".", target, &mut PathBuf::new(), 0, visit)
}

fn descend(
    parent: &Dir,
    name: &CStr,
    target: Option<Target>,
    path: &mut PathBuf,
    depth: usize,
    visit: &mut Visitor,
) -> io::Result<()> {
    let at =
        |path: &Path, error: io::Error| io::Error::new(error.kind(), format!("{path:?}: {error}"));
    path.push(OsStr::from_bytes(name.to_bytes()));
    let source = Entry::at(parent, name).map_err(|error| at(path, error))?;
    if source.kind() == FileType::Directory {
        let open = || {
            if depth > MAX_DEPTH {
                return Err(io::Error::other(format!(
                    "it is more than {MAX_DEPTH} directories deep"
                )));
            }
            if let Some(Target { folder, make: true }) = target.filter(|_| depth > 0) {
                fs::mkdirat(folder, name, Mode::RWXU)?;
            }
            let folder = parent.child(name)?;
            Ok((
                sorted_names(&folder)?,
                folder,
                target.map(|target| target.folder.child(name)).transpose()?,
            ))
        };
        let (names, folder, twin) = open().map_err(|error| at(path, error))?;
        let inner = target
            .zip(twin.as_ref())
            .map(|(target, folder)| Target { folder, ..target });
        for name in names {
            descend(&folder, &name, inner, path, depth + 1, visit)?;
        }
    }
    visit(Visit {
        source: &source,
        target: target.map(|target| target.folder),
        path,
    })
    .map_err(|error| at(path, error))?;
    path.pop();
    Ok(())
}

fn sorted_names(folder: &Dir) -> io::Result<Vec<std::ffi::CString>> {
    let mut names = folder.names()?.collect::<io::Result<Vec<_>>>()?;
    names.sort();
    Ok(names)
}
