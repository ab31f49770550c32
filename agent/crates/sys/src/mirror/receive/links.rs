//! Finds the entries that hard links are made to.
//!
//! Those that the sender announces are linked into a temporary directory, under their keys. So they
//! take no memory, however many there are. After an interruption, the next pass removes that
//! directory as it does anything else that the source lacks.

use std::{
    ffi::{CStr, CString},
    io,
};

use croft_stream::Name;
use rustix::{
    fs::{self, AtFlags},
    io::Errno,
};

use crate::{
    copy::{hard_links::new_links_name, live::file::remove},
    dir::Dir,
};

pub struct Links<'a> {
    /// A link cannot leave its project, so the directory is made in the root of the copy.
    root: &'a Dir,
    name: String,
    directory: Option<Dir>,
}

/// An entry that is to get a further name.
pub struct Original {
    parent: Dir,
    name: CString,
    is_temporary: bool,
}

impl<'a> Links<'a> {
    pub fn new(root: &'a Dir) -> Self {
        Self {
            root,
            name: new_links_name(),
            directory: None,
        }
    }

    pub fn remember(&mut self, parent: &Dir, name: &Name, key: u64) -> io::Result<()> {
        let directory = match &self.directory {
            Some(directory) => directory,
            None => self.directory.insert(self.root.make_child(&self.name)?),
        };
        Ok(fs::linkat(
            parent,
            name.as_c_str(),
            directory,
            key.to_string(),
            AtFlags::empty(),
        )?)
    }

    pub fn by_key(&self, key: u64) -> io::Result<Original> {
        let directory = self.directory.as_ref().ok_or_else(no_original)?;
        Ok(Original {
            parent: directory.child(".")?,
            name: CString::new(key.to_string())?,
            is_temporary: true,
        })
    }

    pub fn by_path(&self, path: &[Name]) -> io::Result<Original> {
        let (name, parents) = path.split_last().ok_or_else(no_original)?;
        let mut parent = self.root.child(".")?;
        for name in parents {
            parent = parent.child(name.as_c_str()).map_err(|_| no_original())?;
        }
        Ok(Original {
            parent,
            name: name.as_c_str().into(),
            is_temporary: false,
        })
    }

    pub fn remove(&mut self) -> io::Result<()> {
        match self.directory.take() {
            Some(_) => remove(self.root, &CString::new(self.name.as_str())?),
            None => Ok(()),
        }
    }
}

impl Original {
    /// Returns true if the entry has this name already. Fails if the entry does not exist.
    pub fn is_at(&self, parent: &Dir, name: &Name) -> io::Result<bool> {
        let inode = self
            .parent
            .inode_of(self.name.as_c_str())?
            .ok_or_else(no_original)?;
        Ok(parent.inode_of(name.as_c_str())? == Some(inode))
    }

    pub fn link(&self, parent: &Dir, name: &CStr) -> io::Result<()> {
        match fs::linkat(&self.parent, &self.name, parent, name, AtFlags::empty()) {
            // The file has as many names as its filesystem allows, so this is the last.
            Err(Errno::MLINK) if self.is_temporary => {
                fs::renameat(&self.parent, &self.name, parent, name)?
            }
            linked => linked?,
        }
        Ok(())
    }
}

fn no_original() -> io::Error {
    io::Error::other("it is a hard link to something that is not in the volume")
}
