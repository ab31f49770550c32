//! A pair of trees, and random changes to one, for the tests of copies.

use std::{
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::{PermissionsExt, symlink},
    path::{Path, PathBuf},
    time::SystemTime,
};

use proptest::prelude::*;
use rustix::fs::{CWD, RenameFlags, XattrFlags, removexattr, renameat_with, setxattr};
use tempfile::TempDir;

use crate::dir::Dir;

/// One of few enough paths that changes often meet: `a` to `c/c`.
pub fn any_path() -> impl Strategy<Value = String> {
    "[abc](/[abc])?"
}

/// Makes the change with this number. One that the tree does not allow has no effect.
pub fn change(root: &Path, (kind, first, second): &(u8, String, String), serial: usize) {
    let path = root.join(first);
    let other = root.join(second);
    let errno = io::Error::from;
    let append = |mut file: File| writeln!(file, "{serial}");

    let outcome = match kind {
        0 | 1 => File::options()
            .create(true)
            .append(true)
            .open(path)
            .and_then(append),
        // The length and the time stay the same, so that only the inode tells two files apart.
        2 | 3 => fs::write(&path, format!("{serial:08}"))
            .and_then(|()| File::open(&path)?.set_modified(SystemTime::UNIX_EPOCH)),
        4 | 5 => fs::create_dir(path),
        6 => fs::rename(path, other),
        7 => renameat_with(CWD, path, CWD, other, RenameFlags::EXCHANGE).map_err(errno),
        8 => fs::hard_link(path, other),
        9 => symlink("nowhere/at/all", path),
        10 => fs::remove_file(&path).or_else(|_| fs::remove_dir_all(&path)),
        11 => fs::set_permissions(path, fs::Permissions::from_mode(0o750)),
        12 => setxattr(path, "user.note", second.as_bytes(), XattrFlags::empty()).map_err(errno),
        _ => removexattr(path, "user.note").map_err(errno),
    };
    outcome.ok();
}

pub struct Trees {
    _temp_dir: TempDir,
    pub path: PathBuf,
    pub source: Dir,
    pub target: Dir,
}

impl Trees {
    /// Returns trees whose source has `a/a` and `b/a`, which differ in their content alone.
    pub fn with_twin_directories() -> Self {
        let trees = Self::new();
        for (serial, name) in ["a", "b"].into_iter().enumerate() {
            fs::create_dir(trees.path.join(name)).unwrap();
            change(
                &trees.path,
                &(2, format!("{name}/a"), String::new()),
                serial,
            );
        }
        trees
    }

    pub fn new() -> Self {
        let temp_dir = tempfile::tempdir().unwrap();
        let root = Dir::open(temp_dir.path()).unwrap();
        Self {
            path: temp_dir.path().join("source"),
            source: root.make_child("source").unwrap(),
            target: root.make_child("target").unwrap(),
            _temp_dir: temp_dir,
        }
    }
}
