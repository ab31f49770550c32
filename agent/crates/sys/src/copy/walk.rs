//! Walks a directory tree in a fixed order, optionally in step with a second tree.

use std::{
    ffi::{CStr, CString, OsStr},
    io,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use rustix::fs::{self, FileType, Mode};

use super::entry::Entry;
use crate::dir::Dir;

/// The deepest tree that is walked. Each level holds two descriptors open.
const MAX_DEPTH: usize = 256;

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
    /// The entry's path from the root.
    pub path: &'a Path,
}

type Visitor<'a> = dyn FnMut(Visit) -> io::Result<()> + 'a;

/// Visits entries in the order of their names, each directory after its content, and the root last,
/// as `.`. An error names the path at which it happened.
pub fn walk(root: &Dir, target: Option<Target>, visit: &mut Visitor) -> io::Result<()> {
    walk_entry(root, c".", target, &mut PathBuf::new(), 0, visit)
}

/// Returns the names in a directory, sorted by their bytes.
pub fn sorted_names(directory: &Dir) -> io::Result<Vec<CString>> {
    let mut names = directory.names()?.collect::<io::Result<Vec<_>>>()?;
    names.sort();
    Ok(names)
}

/// Visits everything below the entry `name` of `parent`, and then the entry itself.
fn walk_entry(
    parent: &Dir,
    name: &CStr,
    target: Option<Target>,
    path: &mut PathBuf,
    depth: usize,
    visit: &mut Visitor,
) -> io::Result<()> {
    path.push(OsStr::from_bytes(name.to_bytes()));
    let source = Entry::at(parent, name).map_err(|error| with_path(path, error))?;

    if source.file_type() == FileType::Directory {
        let level =
            Level::open(parent, name, target, depth).map_err(|error| with_path(path, error))?;
        let inner_target = match (target, &level.target) {
            (Some(outer), Some(directory)) => Some(Target { directory, ..outer }),
            _ => None,
        };
        for name in &level.names {
            walk_entry(&level.source, name, inner_target, path, depth + 1, visit)?;
        }
    }

    let entry = Visit {
        source: &source,
        target_parent: target.map(|target| target.directory),
        path,
    };
    visit(entry).map_err(|error| with_path(path, error))?;
    path.pop();
    Ok(())
}

/// A directory that the walk has entered, in both trees.
struct Level {
    source: Dir,
    /// The sorted names in `source`.
    names: Vec<CString>,
    target: Option<Dir>,
}

impl Level {
    fn open(parent: &Dir, name: &CStr, target: Option<Target>, depth: usize) -> io::Result<Self> {
        if depth > MAX_DEPTH {
            let message = format!("it is more than {MAX_DEPTH} directories deep");
            return Err(io::Error::other(message));
        }
        // The root of the second tree always exists.
        if let Some(target) = target
            && target.create_directories
            && depth > 0
        {
            fs::mkdirat(target.directory, name, Mode::RWXU)?;
        }

        let source = parent.child(name)?;
        let names = sorted_names(&source)?;
        let target = match target {
            Some(target) => Some(target.directory.child(name)?),
            None => None,
        };
        Ok(Self {
            source,
            names,
            target,
        })
    }
}

fn with_path(path: &Path, error: io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("{path:?}: {error}"))
}
