//! Walks a directory tree, optionally in step with a second tree.
//!
//! The walk holds a fixed number of descriptors, and its memory follows only the tree's depth.

use std::{
    ffi::{CStr, CString},
    io, mem,
};

use croft_model::text;
use rustix::fs::{self, AtFlags, FileType, Mode};

use super::entry::Entry;
use crate::dir::Dir;

/// The deepest tree that is walked. Each level takes up to 300 bytes of memory.
pub const MAX_DEPTH: usize = 4096;
/// The most names that are held at once.
const BATCH_NAMES: usize = 4096;
/// The most characters of a path that an error quotes.
const MAX_PATH_CHARS: usize = 200;

/// A directory of a second tree, which is walked in step with the source.
#[derive(Clone, Copy)]
pub struct Target<'a> {
    pub directory: &'a Dir,
    /// Whether the walk creates the second tree's directories, or expects them to exist.
    pub create_directories: bool,
}

/// One entry of the source tree, as the visitor gets it.
pub struct Visit<'a> {
    pub source: &'a Entry<'a>,
    /// The directory of the second tree that has, or is to have, an entry of the same name.
    pub target_parent: Option<&'a Dir>,
}

type Visitor<'a> = dyn FnMut(Visit) -> io::Result<()> + 'a;

/// Visits each directory after its content, and the root last, as `.`. An unchanged tree is always
/// visited in the same order. An error names the path at which it happened.
pub fn walk(root: &Dir, target: Option<Target>, visit: &mut Visitor) -> io::Result<()> {
    let mut walk = Walk {
        source: root.child(".")?,
        target: target.map(|it| it.directory.child(".")).transpose()?,
        create_directories: target.is_some_and(|it| it.create_directories),
        ancestors: Vec::new(),
    };

    let mut offset = 0;
    loop {
        if let Some(left) = walk.visit_until_directory(offset, visit)? {
            walk.descend(left)?;
            offset = 0;
        } else if let Some(parent) = walk.ancestors.pop() {
            walk.ascend_and_visit(&parent, visit)
                .map_err(|error| walk.with_path(&parent.child, error))?;
            offset = parent.next_offset;
        } else {
            return Entry::at(&walk.source, c".")
                .and_then(|root| walk.visit(&root, visit))
                .map_err(|error| walk.with_path(c".", error));
        }
    }
}

/// The position of a walk.
struct Walk {
    /// The current directory.
    source: Dir,
    /// The directory of the second tree that has the same path.
    target: Option<Dir>,
    create_directories: bool,
    ancestors: Vec<Ancestor>,
}

/// A directory that the walk has left for one of its subdirectories.
struct Ancestor {
    inode: u64,
    /// The name of that subdirectory.
    child: CString,
    /// The offset at which reading the directory resumes.
    next_offset: i64,
}

impl Walk {
    /// Visits the current directory's entries from `offset` on, and stops at a subdirectory.
    fn visit_until_directory(
        &self,
        offset: i64,
        visit: &mut Visitor,
    ) -> io::Result<Option<Ancestor>> {
        let in_directory = |error| self.with_path(c".", error);
        let mut batch = Vec::new();
        let mut subdirectory = None;
        for listed in self.source.entries_from(offset).map_err(in_directory)? {
            let (name, next_offset) = listed.map_err(in_directory)?;
            let stat = fs::statat(&self.source, &name, AtFlags::SYMLINK_NOFOLLOW)
                .map_err(|error| self.with_path(&name, error.into()))?;
            if FileType::from_raw_mode(stat.st_mode) == FileType::Directory {
                subdirectory = Some(Ancestor {
                    inode: fs::fstat(&self.source)?.st_ino,
                    child: name,
                    next_offset,
                });
                break;
            }

            batch.push(name);
            if batch.len() == BATCH_NAMES {
                self.visit_batch(mem::take(&mut batch), visit)?;
            }
        }
        self.visit_batch(batch, visit)?;
        Ok(subdirectory)
    }

    /// Visits entries that are no directories, by name. Programs tend to read files in that order,
    /// so a copy should lay them out in it.
    fn visit_batch(&self, mut names: Vec<CString>, visit: &mut Visitor) -> io::Result<()> {
        names.sort();
        for name in names {
            let at_entry = |error| self.with_path(&name, error);
            let entry = Entry::at(&self.source, &name).map_err(at_entry)?;
            if entry.file_type() == FileType::Directory {
                return Err(at_entry(io::Error::other("it has just become a directory")));
            }
            self.visit(&entry, visit).map_err(at_entry)?;
        }
        Ok(())
    }

    fn visit(&self, source: &Entry, visit: &mut Visitor) -> io::Result<()> {
        let target_parent = self.target.as_ref();
        visit(Visit {
            source,
            target_parent,
        })
    }

    fn descend(&mut self, left: Ancestor) -> io::Result<()> {
        self.enter(&left.child)
            .map_err(|error| self.with_path(&left.child, error))?;
        self.ancestors.push(left);
        Ok(())
    }

    fn enter(&mut self, name: &CStr) -> io::Result<()> {
        require_shallow(self.ancestors.len() + 1)?;

        // `child` refuses a mount point too, but its error does not say why.
        Entry::at(&self.source, name)?;
        self.source = self.source.child(name)?;
        if let Some(target) = &mut self.target {
            if self.create_directories {
                fs::mkdirat(&*target, name, Mode::RWXU)?;
            }
            *target = target.child(name)?;
        }
        Ok(())
    }

    /// Returns to `parent`, and visits the directory that the walk has just finished.
    fn ascend_and_visit(&mut self, parent: &Ancestor, visit: &mut Visitor) -> io::Result<()> {
        self.source = self.source.parent(parent.inode)?;
        if let Some(target) = &mut self.target {
            // No pod can move a directory of the second tree.
            *target = target.child("..")?;
        }
        self.visit(&Entry::at(&self.source, &parent.child)?, visit)
    }

    /// Adds the path of an entry of the current directory to an error.
    fn with_path(&self, name: &CStr, error: io::Error) -> io::Error {
        let parents = self.ancestors.iter().map(|parent| parent.child.as_c_str());
        at_path(parents.chain([name]), error)
    }
}

/// Adds the path that has these components to an error.
pub fn at_path<'a>(components: impl Iterator<Item = &'a CStr>, error: io::Error) -> io::Error {
    let components: Vec<_> = components.map(CStr::to_string_lossy).collect();
    let path = text::shorten(&components.join("/"), MAX_PATH_CHARS);
    io::Error::new(error.kind(), format!("{path:?}: {error}"))
}

/// Fails if a directory that has this many ancestors is too deep to be entered.
pub fn require_shallow(ancestors: usize) -> io::Result<()> {
    if ancestors > MAX_DEPTH {
        let message = format!("it is more than {MAX_DEPTH} directories deep; flatten it");
        return Err(io::Error::other(message));
    }
    Ok(())
}
