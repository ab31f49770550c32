//! Sums up a tree, so that two trees on different nodes can be compared.

use std::{ffi::CStr, io};

use croft_model::volume::Amount;
use croft_stream::{Checksum, Summary};
use rustix::fs::FileType;

use crate::{
    copy::{
        SELINUX_LABEL, STAT_BLOCK_BYTES,
        entry::Entry,
        hard_links::InodeSet,
        live_walk::{Visitor, walk_live},
    },
    dir::Dir,
};

/// What one walk has found.
#[derive(Default)]
pub struct Survey {
    pub summary: Summary,
    /// The sum of each entry's [`version_of`].
    pub versions: Checksum,
    pub used: Amount,
    paths: Vec<Checksum>,
    linked_inodes: InodeSet,
}

impl Survey {
    pub fn of(root: &Dir) -> io::Result<Self> {
        let mut survey = Self::default();
        walk_live(root, &mut survey)?;
        survey.summary.inodes = survey.used.inodes;
        Ok(survey)
    }

    fn path_of(&self, name: &CStr) -> Checksum {
        let parent = self.paths.last().copied().unwrap_or_default();
        parent.and(name.to_bytes())
    }

    fn add(&mut self, path: Checksum, entry: &Entry) -> io::Result<()> {
        self.summary.checksum.add(path.and(&describe(entry)?));
        self.versions.add(version_of(entry));
        if !entry.has_hard_links() || self.linked_inodes.insert(entry.stat.stx_ino) {
            self.used.bytes.0 += entry.stat.stx_blocks * STAT_BLOCK_BYTES;
            self.used.inodes += 1;
        }
        Ok(())
    }
}

impl Visitor for Survey {
    fn enter(&mut self, directory: &Dir, name: Option<&CStr>) -> io::Result<()> {
        let path = self.path_of(name.unwrap_or_default());
        self.paths.push(path);
        self.add(path, &Entry::at(directory, c".")?)
    }

    fn visit(&mut self, entry: &Entry) -> io::Result<()> {
        self.add(self.path_of(entry.name), entry)
    }

    fn leave(&mut self, _: Option<&Dir>) -> io::Result<()> {
        self.paths.pop();
        Ok(())
    }
}

/// Returns a value that changes whenever the entry does.
pub fn version_of(entry: &Entry) -> Checksum {
    let inode = u128::from(entry.stat.stx_ino);
    let fields = [inode.to_le_bytes(), entry.changed_at().to_le_bytes()];
    Checksum::of(fields.as_flattened())
}

/// Returns all that an entry and its copy must have in common, apart from their data.
fn describe(entry: &Entry) -> io::Result<Vec<u8>> {
    let stat = &entry.stat;
    let is_file = entry.file_type() == FileType::RegularFile;
    let numbers: [u64; 7] = [
        stat.stx_mode.into(),
        stat.stx_uid.into(),
        stat.stx_gid.into(),
        stat.stx_mtime.tv_sec.cast_unsigned(),
        stat.stx_mtime.tv_nsec.into(),
        if is_file { stat.stx_size } else { 0 },
        entry.device_number(),
    ];
    let mut description = numbers.map(u64::to_le_bytes).as_flattened().to_vec();

    if entry.file_type() == FileType::Symlink {
        description.extend(entry.read_link()?.as_bytes_with_nul());
    }
    for (name, value) in entry.xattrs()? {
        if name != SELINUX_LABEL {
            description.extend(Checksum::of(&name).and(&value).short().to_le_bytes());
        }
    }
    Ok(description)
}
