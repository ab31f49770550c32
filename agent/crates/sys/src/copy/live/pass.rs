//! One pass of a live copy.

use std::{ffi::CStr, io, sync::atomic::AtomicU64, time::Instant};

use rustix::{
    fs::{self, AtFlags, FileType, Mode},
    io::Errno,
};

use super::{LiveCopy, clock, file};
use crate::{
    copy::{copy_entry, entry::Entry, is_out_of_space, live_walk::Visitor, prepare_to_share},
    crash::LaterPoint,
    dir::{Dir, optional},
};

/// The kinds of error by which the last pass says that the time is up, and that the tree changed.
pub const TIMED_OUT: io::ErrorKind = io::ErrorKind::TimedOut;
pub const CHANGED: io::ErrorKind = io::ErrorKind::ResourceBusy;

/// Whether the pods run during a pass.
#[derive(Clone, Copy, PartialEq)]
pub enum Stage {
    Live,
    /// The pods stand still, so no entry may have a later `ctime` than `still_since`.
    Last {
        still_since: i128,
        deadline: Option<Instant>,
    },
}

/// What is known of a directory of the copy that a pass has finished.
#[derive(Clone, Copy)]
pub struct Synced {
    /// The inode of the directory that it was made from.
    source: u64,
    /// It has a current copy of each file in there whose `ctime` is earlier than this.
    current_before: i64,
}

/// A directory of the copy that the pass is inside of.
struct Level {
    inode: u64,
    source_inode: u64,
    /// As in [`Synced`], from the pass before. `None` if none of its content can be trusted.
    current_before: Option<i128>,
}

pub struct Pass<'a, 'b> {
    copy: &'a mut LiveCopy<'b>,
    stage: Stage,
    /// An entry with an earlier `ctime` needs no second copy, unless it changes again.
    settled_before: i128,
    /// The directory of the copy that is the last of `levels`.
    target: Dir,
    levels: Vec<Level>,
    /// How many files the next pass will have to copy again.
    pub unsettled: u64,
}

impl Visitor for Pass<'_, '_> {
    fn enter(&mut self, directory: &Dir, name: Option<&CStr>) -> io::Result<()> {
        let mut is_new = false;
        if let Some(name) = name {
            is_new = self.descend(name)?;
        }
        let source = Entry::at(directory, c".")?;
        let inode = fs::fstat(&self.target)?.st_ino;

        // The note is put back only once this pass has finished the directory. A new directory may
        // have the inode number of one that was removed.
        let synced = self.copy.synced.remove(&inode);
        let synced = synced.filter(|synced| !is_new && synced.source == source.stat.stx_ino);
        let level = Level {
            inode,
            source_inode: source.stat.stx_ino,
            current_before: synced.map(|synced| synced.current_before.into()),
        };

        if !is_new && !level.is_current(&source) {
            self.remove_stale_entries(directory)?;
        }
        self.levels.push(level);
        Ok(())
    }

    fn visit(&mut self, entry: &Entry) -> io::Result<()> {
        self.require_time_left()?;
        let level = self.levels.last().expect("an entry is in a directory");
        if !entry.has_hard_links() && level.is_current(entry) {
            return Ok(());
        }

        let outcome = if entry.has_hard_links() {
            self.update_hard_link(entry)
        } else {
            self.update(entry).map(drop)
        };
        LaterPoint::PauseCopyBegun.reach();

        if self.stage != Stage::Live || outcome.as_ref().is_err_and(is_out_of_space) {
            return outcome;
        }
        // A change explains any other failure, and the next pass copies the entry anyway.
        let is_settled = entry.refreshed().is_ok_and(|now| self.is_settled(&now));
        if is_settled {
            return outcome;
        }
        self.unsettled += 1;
        Ok(())
    }

    fn leave(&mut self, directory: Option<&Dir>) -> io::Result<()> {
        self.require_time_left()?;
        let level = self.levels.pop().expect("the directory was entered");

        match (directory, self.stage) {
            (None, _) => {}
            (Some(_), Stage::Live) => {
                let synced = Synced {
                    source: level.source_inode,
                    current_before: i64::try_from(self.settled_before).unwrap_or(i64::MIN),
                };
                self.copy.synced.insert(level.inode, synced);
            }
            // Until now the directory has had no default ACL, which new files would inherit.
            (Some(directory), Stage::Last { .. }) => {
                let source = Entry::at(directory, c".")?;
                source.copy_attributes_to(&self.target)?;
                self.require_unchanged(&source)?;
            }
        }

        if !self.levels.is_empty() {
            self.target = self.target.child("..")?;
        }
        Ok(())
    }
}

impl Level {
    /// Returns true if an entry of this directory, or the directory, is as the pass before saw it.
    fn is_current(&self, entry: &Entry) -> bool {
        self.current_before
            .is_some_and(|time| entry.changed_at() < time)
    }
}

impl<'a, 'b> Pass<'a, 'b> {
    pub fn new(copy: &'a mut LiveCopy<'b>, stage: Stage) -> io::Result<Self> {
        Ok(Self {
            target: copy.target.child(".")?,
            copy,
            stage,
            settled_before: clock::settled_before(),
            levels: Vec::new(),
            unsettled: 0,
        })
    }

    /// Moves into a subdirectory of the copy. Returns true if that had to be created.
    fn descend(&mut self, name: &CStr) -> io::Result<bool> {
        let existing = self.target.child(name);
        let errno = existing.as_ref().err().and_then(Errno::from_io_error);
        let is_new = matches!(errno, Some(Errno::NOENT | Errno::NOTDIR | Errno::LOOP));

        self.target = if is_new {
            file::remove(&self.target, name)?;
            fs::mkdirat(&self.target, name, Mode::RWXU)?;
            self.target.child(name)?
        } else {
            existing?
        };
        Ok(is_new)
    }

    /// Removes the entries of the current directory of the copy that `source` lacks.
    fn remove_stale_entries(&self, source: &Dir) -> io::Result<()> {
        for listed in self.target.entries_from(0)? {
            let (name, _) = listed?;
            self.require_time_left()?;

            let is_links = name.as_bytes() == self.copy.links_name.as_bytes();
            match fs::statat(source, &name, AtFlags::SYMLINK_NOFOLLOW) {
                Err(Errno::NOENT) if !is_links => file::remove(&self.target, &name)?,
                Ok(_) | Err(Errno::NOENT) => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }

    /// Copies an entry over any earlier copy. Returns false if that is left to the next pass.
    fn update(&self, entry: &Entry) -> io::Result<bool> {
        if entry.file_type() != FileType::RegularFile {
            file::remove(&self.target, entry.name)?;
            copy_entry(entry, &self.target, false, &AtomicU64::new(0))?;
            entry.copy_attributes_to(&self.target)?;
            self.require_unchanged(entry)?;
            return Ok(true);
        }

        // A copy that will be redone is worth making only if most of its blocks can then stay.
        let share = self.copy.share;
        let original = entry.open_file()?;
        if self.stage == Stage::Live {
            let is_futile = if share {
                prepare_to_share(&original)?
            } else {
                !self.is_settled(entry)
            };
            if is_futile {
                return Ok(false);
            }
        }

        let copy = file::open_copy(&self.target, entry.name)?;
        let is_shared = share && file::share(&original, &copy)?;
        if !is_shared {
            file::rewrite(&original, &copy)?;
        }
        entry.copy_attributes_to(&self.target)?;
        self.require_unchanged(entry)?;

        // This changes the `ctime` of a file that is new in the last pass, so it follows the check.
        if is_shared {
            prepare_to_share(&original)?;
        }
        Ok(true)
    }

    /// Makes an entry a link to the current copy of its inode, and makes that copy if need be.
    fn update_hard_link(&self, entry: &Entry) -> io::Result<()> {
        // The name in the directory of links says for which state of the inode the copy holds.
        let inode = entry.stat.stx_ino;
        let key = if self.is_settled(entry) {
            format!("{inode}-{}", entry.changed_at())
        } else {
            format!("{inode}-pass{}", self.copy.passes)
        };
        let links = self.copy.target.make_child(&self.copy.links_name)?;

        let current = links.inode_of(key.as_bytes())?;
        if current.is_some() && current == self.target.inode_of(entry.name.to_bytes())? {
            return Ok(());
        }
        file::remove(&self.target, entry.name)?;
        if current.is_some() {
            fs::linkat(&links, key, &self.target, entry.name, AtFlags::empty())?;
        } else if self.update(entry)? {
            fs::linkat(&self.target, entry.name, &links, key, AtFlags::empty())?;
        }
        Ok(())
    }

    fn is_settled(&self, entry: &Entry) -> bool {
        entry.changed_at() < self.settled_before
    }

    /// In the last pass, fails if an entry has changed since the pods stopped.
    fn require_unchanged(&self, entry: &Entry) -> io::Result<()> {
        let Stage::Last { still_since, .. } = self.stage else {
            return Ok(());
        };
        match optional(entry.refreshed())? {
            Some(now) if now.changed_at() <= still_since => Ok(()),
            _ => Err(io::Error::new(CHANGED, "it has changed")),
        }
    }

    fn require_time_left(&self) -> io::Result<()> {
        match self.stage {
            Stage::Last {
                deadline: Some(deadline),
                ..
            } if Instant::now() >= deadline => Err(TIMED_OUT.into()),
            _ => Ok(()),
        }
    }
}
