//! Removes a directory tree whose content a pod controlled, and which therefore cannot be trusted.

use std::{
    collections::VecDeque,
    ffi::{CStr, CString},
    io,
    os::fd::AsFd,
    sync::atomic::{AtomicBool, Ordering},
    thread,
};

use rustix::{
    fs::{self, AtFlags, FileType, IFlags, OFlags},
    io::Errno,
};

use crate::{
    crash::Point,
    dir::{Dir, optional},
};

/// How many ancestors of the current directory are remembered, which takes 1 MiB. A deeper tree
/// needs several passes.
const MAX_ANCESTORS: usize = 1 << 17;

/// Removes the directory `name` and everything in it, with bounded memory and a fixed number of
/// descriptors. Never follows a link, and fails at a mount. An interruption leaves a smaller tree,
/// which another call removes.
pub fn remove(parent: &Dir, name: &str) -> io::Result<()> {
    let Some(directory) = optional(parent.child(name))? else {
        return Ok(());
    };

    if !directory.is_empty()? {
        let never_stop = AtomicBool::new(false);
        at_lowest_priority(|| empty(&directory, Point::DeleteTreeBegun, &never_stop))?;
    }
    unlink(parent, &CString::new(name)?, AtFlags::REMOVEDIR)?;
    Ok(())
}

/// Runs `work` at the lowest CPU priority, which takes a thread of its own, and waits for it.
fn at_lowest_priority(work: impl FnOnce() -> io::Result<()> + Send) -> io::Result<()> {
    thread::scope(|scope| {
        let worker = thread::Builder::new().spawn_scoped(scope, || {
            // On Linux, `nice` affects the calling thread alone.
            rustix::process::nice(19).ok();
            work()
        })?;
        worker
            .join()
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

/// Removes everything in `top` as [`remove`] does, but keeps `top` itself. The crash point `begun`
/// is reached after each removal. Setting `stop` makes the call fail before the next removal.
pub fn empty(top: &Dir, begun: Point, stop: &AtomicBool) -> io::Result<()> {
    loop {
        let is_empty = removal_pass(top, MAX_ANCESTORS, begun, stop)?;
        if is_empty {
            return Ok(());
        }
    }
}

/// Removes as much of the tree, depth first, as it can while remembering at most `max_ancestors`
/// levels. Returns true if that was everything.
fn removal_pass(
    top: &Dir,
    max_ancestors: usize,
    begun: Point,
    stop: &AtomicBool,
) -> io::Result<bool> {
    let mut current = top.child(".")?;
    let mut ancestor_inodes = VecDeque::new();
    let mut remembers_top = true;
    loop {
        if let Some(subdirectory) = remove_entries(&current, begun, stop)? {
            if ancestor_inodes.len() == max_ancestors {
                ancestor_inodes.pop_front();
                remembers_top = false;
            }
            ancestor_inodes.push_back(fs::fstat(&current)?.st_ino);
            current = current.child(&subdirectory)?;
        } else if let Some(parent_inode) = ancestor_inodes.pop_back() {
            current = current.child("..")?;
            // If the directory was moved meanwhile, `..` could lead out of the volume.
            if fs::fstat(&current)?.st_ino != parent_inode {
                return Err(io::Error::other(
                    "a directory was moved while it was being removed",
                ));
            }
        } else {
            return Ok(remembers_top);
        }
    }
}

/// Removes the entries of `directory` until it meets a subdirectory that is not empty, and returns
/// that one's name. Returns `None` once all entries are removed.
fn remove_entries(directory: &Dir, begun: Point, stop: &AtomicBool) -> io::Result<Option<CString>> {
    for name in directory.names()? {
        let name = name?;
        if stop.load(Ordering::Relaxed) {
            return Err(io::Error::other("it was stopped"));
        }

        let removed = match unlink(directory, &name, AtFlags::empty()) {
            Err(Errno::ISDIR) => unlink(directory, &name, AtFlags::REMOVEDIR),
            other => other,
        };
        match removed {
            Ok(()) => begun.reach(),
            Err(Errno::NOTEMPTY | Errno::EXIST) => return Ok(Some(name)),
            Err(Errno::BUSY) => {
                let message = format!("something is mounted on {name:?} inside it");
                return Err(io::Error::other(message));
            }
            Err(error) => return Err(error.into()),
        }
    }
    Ok(None)
}

/// Removes one entry, if it exists.
fn unlink(directory: &Dir, name: &CStr, flags: AtFlags) -> Result<(), Errno> {
    match fs::unlinkat(directory, name, flags) {
        Err(Errno::NOENT) => Ok(()),
        // The immutable and append-only flags stop even root, whether they are on the entry or on
        // its directory.
        Err(Errno::PERM) => {
            clear_protection_flags(directory)?;
            let stat = fs::statat(directory, name, AtFlags::SYMLINK_NOFOLLOW)?;
            let file_type = FileType::from_raw_mode(stat.st_mode);
            if matches!(file_type, FileType::RegularFile | FileType::Directory) {
                let entry = directory
                    .file(name, OFlags::RDONLY)
                    .map_err(|_| Errno::PERM)?;
                clear_protection_flags(entry)?;
            }
            fs::unlinkat(directory, name, flags)
        }
        other => other,
    }
}

/// Clears the immutable and append-only flags, as `chattr -ia` does.
fn clear_protection_flags(file: impl AsFd) -> Result<(), Errno> {
    let flags = fs::ioctl_getflags(&file)?;
    fs::ioctl_setflags(&file, flags - IFlags::IMMUTABLE - IFlags::APPEND)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tree_deeper_than_is_remembered_takes_several_passes() {
        let outer = tempfile::tempdir().unwrap();
        for path in ["top/a/b/c/d/e/f/g/h", "top/a/b/x/y/z/w", "top/k", "beside"] {
            std::fs::create_dir_all(outer.path().join(path)).unwrap();
        }
        let top = Dir::open(&outer.path().join("top")).unwrap();
        let point = Point::DeleteTreeBegun;

        let stop = AtomicBool::new(true);
        assert!(empty(&top, point, &stop).is_err());
        assert!(outer.path().join("top/k").exists());

        stop.store(false, Ordering::Relaxed);
        let passes = (1..20).find(|_| removal_pass(&top, 2, point, &stop).unwrap());
        assert!(passes > Some(2), "{passes:?}");
        assert!(top.is_empty().unwrap());
        assert!(outer.path().join("beside").exists());
    }
}
