//! Reads an entry's attributes for a stream, and gives an entry those from a stream.

use std::{
    ffi::{CStr, OsStr},
    io,
    os::{fd::BorrowedFd, unix::ffi::OsStrExt},
    path::PathBuf,
};

use croft_stream::{Attributes, Time};
use rustix::{
    fs::{self, AtFlags, Mode, StatxTimestamp, Timespec, Timestamps, UTIME_OMIT, XattrFlags},
    io::Errno,
};

use crate::{
    copy::{SELINUX_LABEL, entry::Entry},
    dir::{Dir, proc_fd_path},
};

/// An entry of the copy that has just been made, so that its type is known.
#[derive(Clone, Copy)]
pub enum Made<'a> {
    /// A regular file or a directory.
    Open(BorrowedFd<'a>),
    Special(&'a Dir, &'a CStr),
    Symlink(&'a Dir, &'a CStr),
}

pub fn read(entry: &Entry) -> io::Result<Attributes> {
    let mut attributes = Attributes::default();
    attributes.uid = entry.stat.stx_uid;
    attributes.gid = entry.stat.stx_gid;
    attributes.permissions = u32::from(entry.stat.stx_mode) & 0o7777;
    attributes.accessed = time_of(entry.stat.stx_atime);
    attributes.modified = time_of(entry.stat.stx_mtime);
    attributes.xattrs = entry.xattrs()?;
    Ok(attributes)
}

pub fn time_of(time: StatxTimestamp) -> Time {
    Time::new(time.tv_sec, time.tv_nsec)
}

/// Gives an entry these attributes and no others, such as an inherited access control list.
pub fn apply(entry: Made, attributes: &Attributes) -> io::Result<()> {
    let Attributes { uid, gid, .. } = *attributes;
    // To `chown`, the largest number means "leave the owner as it is".
    if uid == u32::MAX || gid == u32::MAX {
        return Err(io::Error::other("its owner is out of range"));
    }

    // The owner comes first: changing it clears file capabilities and the set-user-ID bit.
    let mode = Mode::from_raw_mode(attributes.permissions & 0o7777);
    match entry {
        Made::Open(file) => {
            std::os::unix::fs::fchown(file, Some(uid), Some(gid))?;
            fs::fchmod(file, mode)?;
        }
        Made::Special(parent, name) => {
            std::os::unix::fs::lchown(path_of(parent, name), Some(uid), Some(gid))?;
            fs::chmodat(parent, name, mode, AtFlags::empty())?;
        }
        Made::Symlink(parent, name) => {
            std::os::unix::fs::lchown(path_of(parent, name), Some(uid), Some(gid))?;
        }
    }
    replace_xattrs(entry, attributes)?;
    set_times(entry, attributes.accessed, Some(attributes.modified))
}

/// Sets an entry's access time, and perhaps its modification time.
pub fn set_times(entry: Made, accessed: Time, modified: Option<Time>) -> io::Result<()> {
    let unchanged = Timespec {
        tv_sec: 0,
        tv_nsec: UTIME_OMIT,
    };
    let times = Timestamps {
        last_access: to_timespec(accessed)?,
        last_modification: modified.map_or(Ok(unchanged), to_timespec)?,
    };
    match entry {
        Made::Open(file) => fs::futimens(file, &times)?,
        Made::Special(parent, name) | Made::Symlink(parent, name) => {
            fs::utimensat(parent, name, &times, AtFlags::SYMLINK_NOFOLLOW)?;
        }
    }
    Ok(())
}

fn to_timespec(time: Time) -> io::Result<Timespec> {
    // Two larger values have a meaning of their own to the kernel.
    if time.nanoseconds >= 1_000_000_000 {
        return Err(io::Error::other("its time is out of range"));
    }
    Ok(Timespec {
        tv_sec: time.seconds,
        tv_nsec: time.nanoseconds.into(),
    })
}

fn replace_xattrs(entry: Made, attributes: &Attributes) -> io::Result<()> {
    let xattrs = match entry {
        Made::Open(file) => Xattrs::Of(file),
        Made::Special(parent, name) | Made::Symlink(parent, name) => {
            Xattrs::At(path_of(parent, name))
        }
    };
    for name in xattrs.list()?.split(|byte| *byte == 0) {
        // XFS shows root each access control list a second time, in its own format.
        let must_stay = name == SELINUX_LABEL || name.starts_with(b"trusted.SGI_ACL_");
        if !name.is_empty() && !must_stay && !attributes.xattrs.contains_key(name) {
            xattrs.remove(name)?;
        }
    }
    for (name, value) in &attributes.xattrs {
        if let Err(errno) = xattrs.set(name, value) {
            let name = String::from_utf8_lossy(name);
            let message = format!("cannot set the xattr {name:?}: {errno}");
            return Err(io::Error::new(errno.kind(), message));
        }
    }
    Ok(())
}

fn path_of(parent: &Dir, name: &CStr) -> PathBuf {
    proc_fd_path(parent).join(OsStr::from_bytes(name.to_bytes()))
}

/// An entry's extended attributes. Links and devices cannot be opened, and so go by path.
enum Xattrs<'a> {
    Of(BorrowedFd<'a>),
    At(PathBuf),
}

impl Xattrs<'_> {
    /// Returns the names, each followed by a NUL.
    fn list(&self) -> Result<Vec<u8>, Errno> {
        let length = match self {
            Self::Of(file) => fs::flistxattr_query(file),
            Self::At(path) => fs::llistxattr_query(path),
        };
        let mut names = match length {
            Ok(0) | Err(Errno::NOTSUP) => return Ok(Vec::new()),
            length => vec![0; length?],
        };
        let length = match self {
            Self::Of(file) => fs::flistxattr(file, &mut names[..])?,
            Self::At(path) => fs::llistxattr(path, &mut names[..])?,
        };
        names.truncate(length);
        Ok(names)
    }

    fn remove(&self, name: &[u8]) -> Result<(), Errno> {
        match self {
            Self::Of(file) => fs::fremovexattr(file, name),
            Self::At(path) => fs::lremovexattr(path, name),
        }
    }

    fn set(&self, name: &[u8], value: &[u8]) -> Result<(), Errno> {
        match self {
            Self::Of(file) => fs::fsetxattr(file, name, value, XattrFlags::empty()),
            Self::At(path) => fs::lsetxattr(path, name, value, XattrFlags::empty()),
        }
    }
}
