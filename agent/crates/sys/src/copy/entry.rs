//! One name in a directory, and the attributes of what it names.

use std::{
    collections::BTreeMap,
    ffi::{CStr, CString, OsStr},
    fs::File,
    io,
    os::unix::ffi::OsStrExt,
    path::PathBuf,
};

use rustix::{
    fs::{
        self, AtFlags, FileType, Mode, OFlags, Statx, StatxAttributes, StatxFlags, StatxTimestamp,
        Timespec, Timestamps, XattrFlags,
    },
    io::Errno,
};

use crate::dir::{Dir, by_descriptor};

pub struct Entry<'a> {
    parent: &'a Dir,
    pub name: &'a CStr,
    pub stat: Statx,
}

impl<'a> Entry<'a> {
    pub fn at(parent: &'a Dir, name: &'a CStr) -> io::Result<Self> {
        let stat = fs::statx(
            parent,
            name,
            AtFlags::SYMLINK_NOFOLLOW,
            StatxFlags::BASIC_STATS,
        )?;
        if name != c"." && stat.stx_attributes.contains(StatxAttributes::MOUNT_ROOT) {
            return Err(io::Error::other("something is mounted on it"));
        }
        Ok(Self { parent, name, stat })
    }

    pub fn kind(&self) -> FileType {
        FileType::from_raw_mode(self.stat.stx_mode.into())
    }

    /// Whether it has other names too.
    pub fn is_linked(&self) -> bool {
        self.kind() != FileType::Directory && self.stat.stx_nlink > 1
    }

    pub fn device(&self) -> u64 {
        fs::makedev(self.stat.stx_rdev_major, self.stat.stx_rdev_minor)
    }

    pub fn link(&self) -> io::Result<CString> {
        Ok(fs::readlinkat(self.parent, self.name, Vec::new())?)
    }

    pub fn folder(&self) -> io::Result<Dir> {
        self.parent.child(self.name)
    }

    /// Opens a regular file. It is pinned and checked first, since merely opening a device can act on it.
    pub fn open(&self) -> io::Result<File> {
        let pinned = fs::openat(
            self.parent,
            self.name,
            OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC,
            Mode::empty(),
        )?;
        let found = fs::fstat(&pinned)?;
        if found.st_ino != self.stat.stx_ino
            || FileType::from_raw_mode(found.st_mode) != FileType::RegularFile
        {
            return Err(io::Error::other("it was replaced while it was being read"));
        }
        Ok(fs::open(
            by_descriptor(&pinned),
            OFlags::RDONLY | OFlags::NOATIME | OFlags::CLOEXEC,
            Mode::empty(),
        )?
        .into())
    }

    /// Includes access control lists. Links and devices cannot be opened, so this goes by path.
    pub fn xattrs(&self) -> io::Result<BTreeMap<Vec<u8>, Vec<u8>>> {
        let path = self.path_in(self.parent);
        let mut names = match fs::llistxattr_query(&path) {
            Ok(0) | Err(Errno::NOTSUP) => return Ok(BTreeMap::new()),
            length => vec![0; length?],
        };
        let length = fs::llistxattr(&path, &mut names[..])?;
        // XFS shows root each access control list a second time, in its own format.
        let names = names[..length].split(|byte| *byte == 0);
        let names = names.filter(|name| !name.is_empty() && !name.starts_with(b"trusted.SGI_ACL_"));
        let read = |name: &[u8]| {
            let mut value = vec![0; fs::lgetxattr_query(&path, name)?];
            let length = fs::lgetxattr(&path, name, &mut value[..])?;
            value.truncate(length);
            Ok((name.to_vec(), value))
        };
        names.map(read).collect()
    }

    /// Gives these attributes to the entry of the same name in `parent`. The owner comes first, because
    /// changing it clears file capabilities and the set-user-ID bit.
    pub fn imprint(&self, parent: &Dir) -> io::Result<()> {
        let (path, stat) = (self.path_in(parent), &self.stat);
        std::os::unix::fs::lchown(&path, Some(stat.stx_uid), Some(stat.stx_gid))?;
        for (name, value) in self.xattrs()? {
            fs::lsetxattr(&path, &name[..], &value, XattrFlags::empty()).map_err(|error| {
                io::Error::other(format!(
                    "cannot set the xattr {:?}: {error}",
                    String::from_utf8_lossy(&name)
                ))
            })?;
        }
        if self.kind() != FileType::Symlink {
            fs::chmod(&path, Mode::from_raw_mode(stat.stx_mode.into()))?;
        }
        let time = |time: StatxTimestamp| Timespec {
            tv_sec: time.tv_sec,
            tv_nsec: time.tv_nsec.into(),
        };
        let times = Timestamps {
            last_access: time(stat.stx_atime),
            last_modification: time(stat.stx_mtime),
        };
        Ok(fs::utimensat(
            parent,
            self.name,
            &times,
            AtFlags::SYMLINK_NOFOLLOW,
        )?)
    }

    fn path_in(&self, parent: &Dir) -> PathBuf {
        by_descriptor(parent).join(OsStr::from_bytes(self.name.to_bytes()))
    }
}
