//! Opens a directory of the host for import, if the configuration allows it.

use std::{
    io,
    path::{Path, PathBuf},
};

use anyhow::{anyhow, bail, ensure};
use croft_model::{config::Config, volume::Amount};
use croft_sys::{
    copy::{self, Measure},
    dir::Dir,
};
use rustix::fs::{Mode, OFlags, ResolveFlags, fstat, openat2};

use crate::error::{Fault, failed};

/// An open directory that may be imported.
pub struct Source {
    /// The directory's path on the host.
    pub(super) path: PathBuf,
    pub(super) directory: Dir,
    /// The inode number, which tells the directory from one underneath a disk that is not mounted.
    pub(super) inode: u64,
}

impl Source {
    /// Opens the host's directory `path`. It must be within one of the `importFolders`, be reached
    /// from there without a symbolic link, and overlap none of croft's or kubelet's directories.
    pub fn open(config: &Config, path: &Path) -> anyhow::Result<Self> {
        let shown = path.display();
        let Some((allowed, relative)) = split_at_import_folder(config, path) else {
            bail!(
                "{shown} is in none of the chart's importFolders; \
                 add the folder that holds it, and upgrade"
            );
        };
        if let Some(protected) = overlapping_protected_path(config, path) {
            let protected = protected.display();
            bail!("{shown} overlaps {protected}, which is never imported");
        }
        ensure!(
            relative.iter().all(|component| component != ".."),
            "{shown} must not contain .."
        );

        let directory = open_beneath(config, allowed, relative)
            .map_err(|error| anyhow!("cannot open {shown}, following no link: {error}"))?;
        Ok(Self {
            path: path.into(),
            inode: fstat(&directory)?.st_ino,
            directory,
        })
    }

    /// Returns true if the directory has no entries.
    pub fn is_empty(&self) -> io::Result<bool> {
        self.directory.is_empty()
    }

    /// Returns what the directory takes up, even while pods change it.
    pub fn usage(&self) -> Result<Amount, Fault> {
        copy::usage(&self.directory).map_err(failed(format!("read {}", self.path.display())))
    }

    /// Walks the directory, and returns its usage and a fingerprint that changes when it does.
    pub fn measure(&self) -> Result<Measure, Fault> {
        copy::measure(&self.directory).map_err(failed(format!("read {}", self.path.display())))
    }
}

/// Returns the first of the `importFolders` that holds `path`, and the path relative to it.
fn split_at_import_folder<'a>(config: &'a Config, path: &'a Path) -> Option<(&'a Path, &'a Path)> {
    config.import_folders.iter().find_map(|allowed| {
        let relative = path.strip_prefix(allowed).ok()?;
        Some((allowed.as_path(), relative))
    })
}

/// Returns the directory of a pool, of croft's state or of kubelet that is above or below `path`.
fn overlapping_protected_path<'a>(config: &'a Config, path: &Path) -> Option<&'a PathBuf> {
    let pools = config.pools.iter().map(|pool| &pool.path);
    pools
        .chain([&config.state_dir, &config.kubelet_dir])
        .find(|protected| protected.starts_with(path) || path.starts_with(protected))
}

/// Opens `relative` without leaving the host's directory `allowed` or following a link.
fn open_beneath(config: &Config, allowed: &Path, relative: &Path) -> io::Result<Dir> {
    let below_root = allowed.strip_prefix("/").unwrap_or(allowed);
    let allowed = Dir::open(&config.import_root.join(below_root))?;

    let directory = openat2(
        &allowed,
        Path::new(".").join(relative),
        OFlags::DIRECTORY | OFlags::CLOEXEC,
        Mode::empty(),
        ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS,
    )?;
    Ok(directory.into())
}
