//! Walks a directory tree that pods are changing.
//!
//! An entry that stays where it is gets visited once. One that is moved or removed meanwhile may
//! be missed, or be visited twice. The walk holds a fixed number of descriptors.

use std::{
    ffi::{CStr, CString},
    io,
};

use rustix::{
    fs::{self, FileType},
    io::Errno,
};

use super::{
    entry::Entry,
    walk::{at_path, require_shallow},
};
use crate::dir::Dir;

/// What a walk does with the entries that it finds.
pub trait Visitor {
    /// Called for a directory before its content. The root has no name.
    fn enter(&mut self, _directory: &Dir, _name: Option<&CStr>) -> io::Result<()> {
        Ok(())
    }

    /// Called for each entry that is no directory.
    fn visit(&mut self, entry: &Entry) -> io::Result<()>;

    /// Called for a directory after its content. There is no directory if it has been moved, and
    /// the rest of its content is then not visited.
    fn leave(&mut self, _directory: Option<&Dir>) -> io::Result<()> {
        Ok(())
    }
}

/// A directory that the walk is inside of.
struct Level {
    name: CString,
    inode: u64,
    /// The offset at which reading the directory resumes.
    offset: i64,
}

struct Walk<'a, V> {
    root: &'a Dir,
    /// The last of `levels`.
    current: Dir,
    levels: Vec<Level>,
    visitor: &'a mut V,
    vanished: u64,
}

/// Walks a tree, and returns how many entries vanished under the walk. An error names its path.
pub fn walk_live(root: &Dir, visitor: &mut impl Visitor) -> io::Result<u64> {
    let mut walk = Walk {
        root,
        current: root.child(".")?,
        levels: Vec::new(),
        visitor,
        vanished: 0,
    };

    walk.enter(None)
        .map_err(|error| walk.with_path(c".", error))?;
    while !walk.levels.is_empty() {
        match walk.visit_until_directory()? {
            Some(name) => walk.descend(&name),
            None => walk.ascend().map_err(|error| walk.with_path(c".", error)),
        }?;
    }
    Ok(walk.vanished)
}

impl<V: Visitor> Walk<'_, V> {
    /// Visits the current directory's remaining entries, and stops at a subdirectory.
    fn visit_until_directory(&mut self) -> io::Result<Option<CString>> {
        let depth = self.levels.len() - 1;
        let listing = self.current.entries_from(self.levels[depth].offset);
        let listing = unless_vanished(listing, &mut self.vanished)
            .map_err(|error| self.with_path(c".", error))?;

        for listed in listing.into_iter().flatten() {
            let (name, next_offset) = listed.map_err(|error| self.with_path(c".", error))?;
            self.levels[depth].offset = next_offset;

            let is_directory = self
                .visit(&name)
                .map_err(|error| self.with_path(&name, error))?;
            if is_directory {
                return Ok(Some(name));
            }
        }
        Ok(None)
    }

    /// Visits one entry, unless it is a directory. Returns true if it is.
    fn visit(&mut self, name: &CStr) -> io::Result<bool> {
        match unless_vanished(Entry::at(&self.current, name), &mut self.vanished)? {
            Some(entry) if entry.file_type() == FileType::Directory => return Ok(true),
            Some(entry) => self.visitor.visit(&entry)?,
            None => {}
        }
        Ok(false)
    }

    fn descend(&mut self, name: &CStr) -> io::Result<()> {
        let opened = require_shallow(self.levels.len()).and_then(|()| self.current.child(name));
        let child = unless_vanished(opened, &mut self.vanished)
            .map_err(|error| self.with_path(name, error))?;
        let Some(child) = child else {
            return Ok(());
        };

        self.current = child;
        self.enter(Some(name))
            .map_err(|error| self.with_path(name, error))
    }

    fn enter(&mut self, name: Option<&CStr>) -> io::Result<()> {
        self.visitor.enter(&self.current, name)?;
        self.levels.push(Level {
            name: name.unwrap_or(c".").into(),
            inode: fs::fstat(&self.current)?.st_ino,
            offset: 0,
        });
        Ok(())
    }

    /// Leaves the current directory, for the nearest of its ancestors that can still be found.
    fn ascend(&mut self) -> io::Result<()> {
        self.visitor.leave(Some(&self.current))?;
        self.levels.pop();

        while let Some(parent) = self.levels.last() {
            let found = self.current.parent(parent.inode).ok();
            if let Some(directory) = found.or_else(|| self.find_by_path()) {
                self.current = directory;
                break;
            }
            self.vanished += 1;
            self.visitor.leave(None)?;
            self.levels.pop();
        }
        Ok(())
    }

    /// Opens the last of `levels`, if it still has the same path.
    fn find_by_path(&self) -> Option<Dir> {
        let mut directory = self.root.child(".").ok()?;
        for level in &self.levels {
            directory = directory.child(&level.name).ok()?;
        }
        let inode = fs::fstat(&directory).ok()?.st_ino;
        (inode == self.levels.last()?.inode).then_some(directory)
    }

    fn with_path(&self, name: &CStr, error: io::Error) -> io::Error {
        let parents = self.levels.iter().skip(1);
        let names = parents.map(|level| level.name.as_c_str());
        at_path(names.chain([name]), error)
    }
}

/// Turns the error for an entry that was removed or replaced into `None`, and counts it.
fn unless_vanished<T>(result: io::Result<T>, vanished: &mut u64) -> io::Result<Option<T>> {
    match result.as_ref().err().and_then(Errno::from_io_error) {
        Some(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => {
            *vanished += 1;
            Ok(None)
        }
        _ => result.map(Some),
    }
}
