//! Removing whatever a tenant left in a directory.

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

/// How many of the levels above are remembered, which takes 1 MiB. A deeper tree is descended again.
const TRAIL: usize = 1 << 17;

/// Removes `name` and all below it, with bounded memory and a fixed number of descriptors. It never
/// follows a link, and fails at a mount. An interruption leaves a smaller tree, to be removed again.
pub fn remove(parent: &Dir, name: &str) -> io::Result<()> {
    let Some(folder) = optional(parent.child(name))? else {
        return Ok(());
    };
    if !folder.is_empty()? {
        in_background(|| empty(&folder, Point::DeleteTreeBegun, &AtomicBool::new(false)))?;
    }
    Ok(unlink(parent, &CString::new(name)?, AtFlags::REMOVEDIR)?)
}

/// Runs `work` at the lowest priority, which takes a thread of its own, and waits for it.
fn in_background(work: impl FnOnce() -> io::Result<()> + Send) -> io::Result<()> {
    thread::scope(|scope| {
        let worker = thread::Builder::new().spawn_scoped(scope, || {
            // On Linux this is for the calling thread alone.
            rustix::process::nice(19).ok();
            work()
        });
        worker?
            .join()
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

/// As [`remove`], but the directory itself stays. `begun` is reached after each removal, and setting
/// `stop` makes it fail before the next.
pub fn empty(top: &Dir, begun: Point, stop: &AtomicBool) -> io::Result<()> {
    while !descend(top, TRAIL, begun, stop)? {}
    Ok(())
}

/// Removes what it can while remembering `trail` levels, and returns whether that was everything.
fn descend(top: &Dir, trail: usize, begun: Point, stop: &AtomicBool) -> io::Result<bool> {
    let (mut current, mut above, mut whole) = (top.child(".")?, VecDeque::new(), true);
    loop {
        if let Some(child) = sweep(&current, begun, stop)? {
            if above.len() == trail {
                above.pop_front();
                whole = false;
            }
            above.push_back(fs::fstat(&current)?.st_ino);
            current = current.child(&child)?;
        } else if let Some(inode) = above.pop_back() {
            current = current.child("..")?;
            // Had the directory been moved, `..` could lead out of the volume.
            if fs::fstat(&current)?.st_ino != inode {
                return Err(io::Error::other(
                    "a directory was moved while it was being removed",
                ));
            }
        } else {
            return Ok(whole);
        }
    }
}

/// Removes entries until it meets a directory that holds something, and names that.
fn sweep(folder: &Dir, begun: Point, stop: &AtomicBool) -> io::Result<Option<CString>> {
    for name in folder.names()? {
        let name = name?;
        if stop.load(Ordering::Relaxed) {
            return Err(io::Error::other("it was stopped"));
        }
        let removed = match unlink(folder, &name, AtFlags::empty()) {
            Err(Errno::ISDIR) => unlink(folder, &name, AtFlags::REMOVEDIR),
            other => other,
        };
        match removed {
            Ok(()) => begun.reach(),
            Err(Errno::NOTEMPTY | Errno::EXIST) => return Ok(Some(name)),
            Err(Errno::BUSY) => {
                return Err(io::Error::other(format!(
                    "something is mounted on {name:?} inside it"
                )));
            }
            Err(error) => return Err(error.into()),
        }
    }
    Ok(None)
}

fn unlink(folder: &Dir, name: &CStr, flags: AtFlags) -> Result<(), Errno> {
    match fs::unlinkat(folder, name, flags) {
        Err(Errno::NOENT) => Ok(()),
        // Even root is stopped by the immutable and append-only flags, on the entry or on its directory.
        Err(Errno::PERM) => {
            unlock(folder)?;
            let kind = FileType::from_raw_mode(
                fs::statat(folder, name, AtFlags::SYMLINK_NOFOLLOW)?.st_mode,
            );
            if matches!(kind, FileType::RegularFile | FileType::Directory) {
                unlock(folder.file(name, OFlags::RDONLY).map_err(|_| Errno::PERM)?)?;
            }
            fs::unlinkat(folder, name, flags)
        }
        other => other,
    }
}

fn unlock(file: impl AsFd) -> Result<(), Errno> {
    fs::ioctl_setflags(
        &file,
        fs::ioctl_getflags(&file)? - IFlags::IMMUTABLE - IFlags::APPEND,
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tree_deeper_than_is_remembered_goes_in_several_descents() {
        let outer = tempfile::tempdir().unwrap();
        for path in ["top/a/b/c/d/e/f/g/h", "top/a/b/x/y/z/w", "top/k", "beside"] {
            std::fs::create_dir_all(outer.path().join(path)).unwrap();
        }
        let top = Dir::open(&outer.path().join("top")).unwrap();
        assert!(
            empty(&top, Point::DeleteTreeBegun, &true.into()).is_err()
                && outer.path().join("top/k").exists()
        );
        let descents =
            (1..20).find(|_| descend(&top, 2, Point::DeleteTreeBegun, &false.into()).unwrap());
        assert!(descents > Some(2), "{descents:?}");
        assert!(top.is_empty().unwrap() && outer.path().join("beside").exists());
    }
}
