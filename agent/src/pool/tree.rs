//! Removing whatever a tenant left in a directory.

use std::{
    ffi::{CStr, CString},
    io,
    os::fd::AsFd,
};

use rustix::{
    fs::{self, AtFlags, FileType, IFlags, OFlags},
    io::Errno,
};

use super::folder::{Folder, optional};

/// Removes `name` and all below it, with no recursion and a fixed number of descriptors. It never
/// follows a link, and fails at a mount. An interruption leaves a smaller tree, to be removed again.
pub fn remove(parent: &Folder, name: &str) -> io::Result<()> {
    let Some(folder) = optional(parent.child(name))? else { return Ok(()) };
    empty(folder)?;
    Ok(unlink(parent, &CString::new(name)?, AtFlags::REMOVEDIR)?)
}

/// As [`remove`], but the directory itself stays.
pub fn empty(mut current: Folder) -> io::Result<()> {
    // For each level above `current`: its inode, and the name that leads down from it.
    let mut above: Vec<(u64, CString)> = Vec::new();
    loop {
        if let Some(child) = sweep(&current)? {
            let inode = fs::fstat(&current)?.st_ino;
            current = current.child(&child)?;
            above.push((inode, child));
        } else if let Some((inode, child)) = above.pop() {
            current = current.child("..")?;
            // Had the directory been moved, `..` could lead out of the volume.
            if fs::fstat(&current)?.st_ino != inode {
                return Err(io::Error::other("a directory was moved while it was being removed"));
            }
            unlink(&current, &child, AtFlags::REMOVEDIR)?;
        } else {
            return Ok(());
        }
    }
}

/// Removes entries until it meets a directory that holds something, and names that.
fn sweep(folder: &Folder) -> io::Result<Option<CString>> {
    for name in folder.names()? {
        let name = name?;
        let removed = match unlink(folder, &name, AtFlags::empty()) {
            Err(Errno::ISDIR) => unlink(folder, &name, AtFlags::REMOVEDIR),
            other => other,
        };
        match removed {
            Ok(()) => {}
            Err(Errno::NOTEMPTY | Errno::EXIST) => return Ok(Some(name)),
            Err(Errno::BUSY) => return Err(io::Error::other(format!("something is mounted on {name:?} inside it"))),
            Err(error) => return Err(error.into()),
        }
    }
    Ok(None)
}

fn unlink(folder: &Folder, name: &CStr, flags: AtFlags) -> Result<(), Errno> {
    match fs::unlinkat(folder, name, flags) {
        Err(Errno::NOENT) => Ok(()),
        // Even root is stopped by the immutable and append-only flags, on the entry or on its directory.
        Err(Errno::PERM) => {
            unlock(folder)?;
            let kind = FileType::from_raw_mode(fs::statat(folder, name, AtFlags::SYMLINK_NOFOLLOW)?.st_mode);
            if matches!(kind, FileType::RegularFile | FileType::Directory) {
                unlock(folder.file(name, OFlags::RDONLY).map_err(|_| Errno::PERM)?)?;
            }
            fs::unlinkat(folder, name, flags)
        }
        other => other,
    }
}

fn unlock(file: impl AsFd) -> Result<(), Errno> {
    fs::ioctl_setflags(&file, fs::ioctl_getflags(&file)? - IFlags::IMMUTABLE - IFlags::APPEND)
}
