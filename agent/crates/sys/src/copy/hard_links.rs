//! Recognises and recreates hard links, in little memory however many there are.

use std::{collections::BTreeMap, io};

use rustix::fs::{self, AtFlags};
use uuid::Uuid;

use super::entry::Entry;
use crate::{
    dir::{Dir, optional},
    tree,
};

/// Returns a name for the directory in which a copy keeps files for their further links. It is
/// random, so that the source cannot have an entry of that name.
pub fn new_links_name() -> String {
    format!(".croft-links-{}", Uuid::new_v4())
}

/// A set of inode numbers. Filesystems allocate those in runs, so each takes little over a bit.
#[derive(Default)]
pub struct InodeSet(BTreeMap<u64, u64>);

impl InodeSet {
    pub fn contains(&self, inode: u64) -> bool {
        let run = self.0.get(&(inode / 64));
        run.is_some_and(|run| run & (1 << (inode % 64)) != 0)
    }

    /// Adds an inode, and returns true if it is new.
    pub fn insert(&mut self, inode: u64) -> bool {
        let run = self.0.entry(inode / 64).or_default();
        let bit = 1 << (inode % 64);
        let is_new = *run & bit == 0;
        *run |= bit;
        is_new
    }
}

/// The copies of the files that have further names to come.
///
/// They are linked into a temporary directory, under the inode numbers of their originals. So they
/// take no memory, and are found without a path that could be too long for the kernel.
pub struct FirstCopies<'a> {
    /// The root of the copy. A link cannot leave its project, so the directory is made in there.
    root: &'a Dir,
    name: String,
    directory: Option<Dir>,
}

impl<'a> FirstCopies<'a> {
    pub fn new(root: &'a Dir) -> Self {
        Self {
            root,
            name: new_links_name(),
            directory: None,
        }
    }

    /// Remembers the copy of `original` that has just been made in `parent`.
    pub fn add(&mut self, original: &Entry, parent: &Dir) -> io::Result<()> {
        let directory = match &self.directory {
            Some(directory) => directory,
            None => self.directory.insert(self.root.make_child(&self.name)?),
        };
        let key = original.stat.stx_ino.to_string();
        fs::linkat(parent, original.name, directory, key, AtFlags::empty())?;
        Ok(())
    }

    /// Gives an earlier copy of `original` that entry's name in `parent`. Returns false if there is
    /// no such copy.
    pub fn link(&self, original: &Entry, parent: &Dir) -> io::Result<bool> {
        let Some(directory) = &self.directory else {
            return Ok(false);
        };
        let key = original.stat.stx_ino.to_string();
        let found = fs::statat(directory, &key, AtFlags::SYMLINK_NOFOLLOW);
        let Some(copy) = optional(found.map_err(io::Error::from))? else {
            return Ok(false);
        };

        // The temporary link becomes the last name, so the copy never has more than the original.
        if copy.st_nlink >= original.stat.stx_nlink.into() {
            fs::renameat(directory, key, parent, original.name)?;
        } else {
            fs::linkat(directory, key, parent, original.name, AtFlags::empty())?;
        }
        Ok(true)
    }

    /// Removes the temporary directory. It still holds the files that have a name outside the tree.
    pub fn finish(&mut self) -> io::Result<()> {
        match self.directory.take() {
            Some(_) => tree::remove(self.root, &self.name),
            None => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::{collection::vec, proptest};

    use super::*;

    proptest! {
        #![proptest_config(croft_model::testing::seeded())]

        #[test]
        fn an_inode_set_is_a_set(inodes in vec(0..300_u64, 0..200), base in 0..u64::MAX - 300) {
            let mut set = InodeSet::default();
            let mut model = BTreeSet::new();
            for inode in inodes {
                assert_eq!(set.insert(base + inode), model.insert(inode));
            }
        }
    }
}
