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

use crate::dir::{Dir, proc_fd_path};

/// A directory entry of any type, with its metadata as it was when the entry was looked up.
pub struct Entry<'a> {
    parent: &'a Dir,
    pub name: &'a CStr,
    pub stat: Statx,
}

impl<'a> Entry<'a> {
    /// Looks up `name` in `parent`, without following a link. Fails if it is a mount point, unless
    /// it is the root of the walk, `.`.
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

    pub fn file_type(&self) -> FileType {
        FileType::from_raw_mode(self.stat.stx_mode.into())
    }

    /// Returns true if the entry is not a directory, and its inode has other names too.
    pub fn has_hard_links(&self) -> bool {
        self.file_type() != FileType::Directory && self.stat.stx_nlink > 1
    }

    /// Returns when the entry's inode last changed, in nanoseconds since 1970.
    pub fn changed_at(&self) -> i128 {
        let time = self.stat.stx_ctime;
        i128::from(time.tv_sec) * 1_000_000_000 + i128::from(time.tv_nsec)
    }

    /// Looks up the same name again.
    pub fn refreshed(&self) -> io::Result<Self> {
        Self::at(self.parent, self.name)
    }

    /// Returns the number of the device that a device node stands for.
    pub fn device_number(&self) -> u64 {
        fs::makedev(self.stat.stx_rdev_major, self.stat.stx_rdev_minor)
    }

    /// Returns the target of a symbolic link.
    pub fn read_link(&self) -> io::Result<CString> {
        Ok(fs::readlinkat(self.parent, self.name, Vec::new())?)
    }

    pub fn open_directory(&self) -> io::Result<Dir> {
        self.parent.child(self.name)
    }

    /// Opens a regular file for reading. The entry is first checked through an `O_PATH` descriptor,
    /// because it may have been replaced by a device, and merely opening a device can act on it.
    pub fn open_file(&self) -> io::Result<File> {
        let path_only = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let entry = fs::openat(self.parent, self.name, path_only, Mode::empty())?;
        let current = fs::fstat(&entry)?;
        let is_regular = FileType::from_raw_mode(current.st_mode) == FileType::RegularFile;
        if current.st_ino != self.stat.stx_ino || !is_regular {
            return Err(io::Error::other("it was replaced while it was being read"));
        }

        let for_reading = OFlags::RDONLY | OFlags::NOATIME | OFlags::CLOEXEC;
        let file = fs::open(proc_fd_path(&entry), for_reading, Mode::empty())?;
        Ok(file.into())
    }

    /// Returns the extended attributes by name, access control lists included. They are read by
    /// path, because links and devices cannot be opened.
    pub fn xattrs(&self) -> io::Result<BTreeMap<Vec<u8>, Vec<u8>>> {
        let path = self.path_in(self.parent);
        let mut names = match fs::llistxattr_query(&path) {
            Ok(0) | Err(Errno::NOTSUP) => return Ok(BTreeMap::new()),
            Ok(length) => vec![0; length],
            Err(error) => return Err(error.into()),
        };
        let length = fs::llistxattr(&path, &mut names[..])?;

        let mut xattrs = BTreeMap::new();
        for name in names[..length].split(|byte| *byte == 0) {
            // XFS shows root each access control list a second time, in its own format.
            if name.is_empty() || name.starts_with(b"trusted.SGI_ACL_") {
                continue;
            }
            let mut value = vec![0; fs::lgetxattr_query(&path, name)?];
            let length = fs::lgetxattr(&path, name, &mut value[..])?;
            value.truncate(length);
            xattrs.insert(name.to_vec(), value);
        }
        Ok(xattrs)
    }

    /// Gives this entry's owner, extended attributes, mode and times to the entry of the same name
    /// in `parent`.
    pub fn copy_attributes_to(&self, parent: &Dir) -> io::Result<()> {
        let path = self.path_in(parent);
        let stat = &self.stat;

        // The owner comes first: changing it clears file capabilities and the set-user-ID bit.
        std::os::unix::fs::lchown(&path, Some(stat.stx_uid), Some(stat.stx_gid))?;
        for (name, value) in self.xattrs()? {
            if let Err(error) = fs::lsetxattr(&path, &name[..], &value, XattrFlags::empty()) {
                let name = String::from_utf8_lossy(&name);
                let message = format!("cannot set the xattr {name:?}: {error}");
                return Err(io::Error::other(message));
            }
        }
        if self.file_type() != FileType::Symlink {
            fs::chmod(&path, Mode::from_raw_mode(stat.stx_mode.into()))?;
        }

        self.copy_times_to(parent)
    }

    /// Gives this entry's times to the entry of the same name in `parent`.
    pub fn copy_times_to(&self, parent: &Dir) -> io::Result<()> {
        let times = Timestamps {
            last_access: to_timespec(self.stat.stx_atime),
            last_modification: to_timespec(self.stat.stx_mtime),
        };
        fs::utimensat(parent, self.name, &times, AtFlags::SYMLINK_NOFOLLOW)?;
        Ok(())
    }

    /// Returns a path to the entry of this name in `parent`.
    fn path_in(&self, parent: &Dir) -> PathBuf {
        proc_fd_path(parent).join(OsStr::from_bytes(self.name.to_bytes()))
    }
}

fn to_timespec(time: StatxTimestamp) -> Timespec {
    Timespec {
        tv_sec: time.tv_sec,
        tv_nsec: time.tv_nsec.into(),
    }
}
