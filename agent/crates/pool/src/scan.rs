//! Finding the files that their owner has moved out of the volume's project, and putting them back.
//!
//! A scan goes in short stretches and holds no descriptor in between, so it keeps no disk from being
//! unmounted and no volume from being deleted. Files that move meanwhile may be missed until the next.

use std::{
    ffi::{CStr, CString},
    fs::File,
    io,
    os::fd::AsFd,
};

use rustix::{
    fs::{self, FileType, Mode, OFlags},
    io::Errno,
};

use super::{Error, Pool, error::failed};
use croft_model::{
    sync::lock,
    volume::{ProjectId, VolumeId},
};
use croft_sys::{
    dir::{Dir, by_descriptor},
    kernel,
};

/// Bounds a scan's memory, and the cost of finding its place again.
pub const MAX_DEPTH: usize = 256;

/// How far the scan of one volume has come, and what it has found.
#[derive(Debug, Default)]
pub struct Scan {
    /// The directories being read, from the top down: each one's name, and the place to go on from.
    trail: Vec<(CString, i64)>,
    pub done: bool,
    pub seen: u64,
    /// Files and directories found outside the project, and how many of them were put back.
    pub strays: u64,
    pub repaired: u64,
    /// The path of the first stray.
    pub example: Option<String>,
    /// Directories that lie below [`MAX_DEPTH`], and were not entered.
    pub too_deep: u64,
}

impl Pool {
    /// Takes a scan up to `entries` further. It never follows a link or crosses a mount.
    pub fn scan(
        &self,
        id: &VolumeId,
        scan: &mut Scan,
        entries: u32,
        repair: bool,
    ) -> Result<(), Error> {
        self.with_disk(|disk| {
            let (record, top) = disk.complete(id)?;
            if repair {
                self.require_own_project(disk, &record)?;
            }
            scan.done |= !disk.filesystem.has_projects();
            let mut walk = Walk {
                until: scan.seen + u64::from(entries),
                scan,
                project: record.project_id,
                repair,
            };
            while !walk.scan.done && walk.scan.seen < walk.until {
                walk.advance(&top).map_err(failed(format!("scan {id}")))?;
            }
            // Its usage has changed, and the filesystem's has not.
            if walk.scan.repaired > 0 {
                lock(&self.index).doubt(id);
            }
            Ok(())
        })
    }
}

struct Walk<'a> {
    scan: &'a mut Scan,
    until: u64,
    project: ProjectId,
    repair: bool,
}

impl Walk<'_> {
    /// Reads the innermost directory until it meets another, it ends, or the stretch is over.
    fn advance(&mut self, top: &Dir) -> io::Result<()> {
        let Some((_, offset)) = self.scan.trail.last() else {
            self.visit(top, c".")?;
            self.scan.trail.push((c".".into(), 0));
            return Ok(());
        };
        let offset = *offset;
        let folder = self
            .scan
            .trail
            .iter()
            .try_fold(top.child(".")?, |above, (name, _)| above.child(name));
        if let Some(folder) = unless_changed(folder)? {
            let mut entries = fs::Dir::new(folder.file(".", OFlags::DIRECTORY | OFlags::NOATIME)?)?;
            entries.seek(offset)?;
            for entry in entries {
                let Some(entry) = unless_changed(entry.map_err(io::Error::from))? else {
                    break;
                };
                let (name, depth) = (entry.file_name(), self.scan.trail.len());
                self.scan.trail[depth - 1].1 = entry.offset();
                if !matches!(name.to_bytes(), b"." | b"..")
                    && unless_changed(self.visit(&folder, name))? == Some(true)
                {
                    if depth < MAX_DEPTH {
                        self.scan.trail.push((name.into(), 0));
                        return Ok(());
                    }
                    self.scan.too_deep += 1;
                }
                if self.scan.seen >= self.until {
                    return Ok(());
                }
            }
        }
        self.scan.trail.pop();
        self.scan.done = self.scan.trail.is_empty();
        Ok(())
    }

    /// Checks one entry, and returns whether it is a directory.
    fn visit(&mut self, folder: &Dir, name: &CStr) -> io::Result<bool> {
        self.scan.seen += 1;
        let Some((file, is_directory)) = open_plain(folder, name)? else {
            return Ok(false);
        };
        let (project, inherits) = kernel::membership(file.as_fd())?;
        if project != self.project || (is_directory && !inherits) {
            self.scan.strays += 1;
            let above = self
                .scan
                .trail
                .iter()
                .skip(1)
                .map(|(name, _)| name.as_c_str());
            let path = || {
                above
                    .chain([name])
                    .map(CStr::to_string_lossy)
                    .collect::<Vec<_>>()
                    .join("/")
            };
            self.scan.example.get_or_insert_with(path);
            // One that cannot be changed stays in the report, and the rest are still put back.
            if self.repair && kernel::set_project(file.as_fd(), self.project, is_directory).is_ok()
            {
                self.scan.repaired += 1;
            }
        }
        Ok(is_directory)
    }
}

/// Opens a regular file or a directory. Opening a tenant's device node could do anything, so the
/// entry is pinned and looked at first.
fn open_plain(folder: &Dir, name: &CStr) -> io::Result<Option<(File, bool)>> {
    let pinned = folder.pin(name)?;
    let kind = FileType::from_raw_mode(fs::fstat(&pinned)?.st_mode);
    if !matches!(kind, FileType::RegularFile | FileType::Directory) {
        return Ok(None);
    }
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let file = fs::open(by_descriptor(&pinned), flags, Mode::empty())?;
    Ok(Some((file.into(), kind == FileType::Directory)))
}

/// `None` for an entry that was removed, replaced, mounted over or leased while the scan went on.
fn unless_changed<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result.as_ref().err().and_then(Errno::from_io_error) {
        Some(Errno::NOENT | Errno::NOTDIR | Errno::LOOP | Errno::XDEV | Errno::AGAIN) => Ok(None),
        _ => result.map(Some),
    }
}
