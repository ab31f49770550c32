//! Verifies that a copy of a directory tree equals its original.

use std::{
    collections::HashMap,
    fs::File,
    io,
    os::unix::fs::FileExt,
    sync::atomic::{AtomicU64, Ordering},
};

use rustix::fs::{Advice, FileType, fadvise};

use super::{
    CHUNK, SELINUX_LABEL, chunk_length,
    entry::Entry,
    next_data,
    walk::{Target, walk},
};
use crate::dir::Dir;

/// Compares two trees. Fails at the first difference, and names it. `done` counts the bytes
/// compared.
pub fn compare(original: &Dir, copy: &Dir, done: &AtomicU64) -> io::Result<()> {
    let mut comparison = Comparison {
        original_buffer: vec![0; CHUNK],
        copy_buffer: vec![0; CHUNK],
        copy_inodes: Partners::default(),
        original_inodes: Partners::default(),
        done,
    };
    let target = Target {
        directory: copy,
        create_directories: false,
    };

    walk(original, Some(target), &mut |visit| {
        let parent = visit.target_parent.unwrap_or(copy);
        let copied = Entry::at(parent, visit.source.name)?;
        comparison.compare_entries(visit.source, &copied)
    })
}

/// The state that a comparison keeps from one entry to the next.
struct Comparison<'a> {
    original_buffer: Vec<u8>,
    copy_buffer: Vec<u8>,
    /// For each hard-linked inode of the original that was seen, its inode in the copy.
    copy_inodes: Partners,
    /// The reverse of `copy_inodes`.
    original_inodes: Partners,
    done: &'a AtomicU64,
}

/// Pairs the hard-linked inodes of one tree with those of the other, until their last name.
#[derive(Default)]
struct Partners(HashMap<u64, Partner>);

struct Partner {
    inode: u64,
    /// How many more names the inode has.
    names_left: u32,
}

impl Partners {
    /// Notes one name of an inode. Returns the partner that the inode had under an earlier name.
    fn visit(&mut self, entry: &Entry, partner_inode: u64) -> Option<u64> {
        let earlier = self.0.remove(&entry.stat.stx_ino);
        let names = earlier.as_ref().map(|partner| partner.names_left);
        let names_left = names.unwrap_or(entry.stat.stx_nlink).saturating_sub(1);
        if names_left > 0 {
            let partner = Partner {
                inode: partner_inode,
                names_left,
            };
            self.0.insert(entry.stat.stx_ino, partner);
        }
        earlier.map(|partner| partner.inode)
    }
}

impl Comparison<'_> {
    fn compare_entries(&mut self, original: &Entry, copy: &Entry) -> io::Result<()> {
        compare_attributes(original, copy)?;

        if original.has_hard_links() || copy.has_hard_links() {
            let original_inode = original.stat.stx_ino;
            let copy_inode = copy.stat.stx_ino;
            let earlier_copy = self.copy_inodes.visit(original, copy_inode);
            let earlier_original = self.original_inodes.visit(copy, original_inode);
            if earlier_copy.is_some() || earlier_original.is_some() {
                // The content was compared under an earlier name, if that paired the same inodes.
                let is_same_pair =
                    earlier_copy == Some(copy_inode) && earlier_original == Some(original_inode);
                return ensure_same("hard links", is_same_pair);
            }
        }

        match original.file_type() {
            // Each of the original's entries has been found in the copy already.
            FileType::Directory => {
                ensure_same("entries", count_entries(original)? == count_entries(copy)?)
            }
            FileType::Symlink => ensure_same("link", original.read_link()? == copy.read_link()?),
            FileType::RegularFile => {
                let length = original.stat.stx_size;
                ensure_same("size", length == copy.stat.stx_size)?;
                self.compare_data(&original.open_file()?, &copy.open_file()?, length)
            }
            _ => ensure_same("device", original.device_number() == copy.device_number()),
        }
    }

    /// Compares two files of this `length`. Skips only what is a hole in both.
    fn compare_data(&mut self, original: &File, copy: &File, length: u64) -> io::Result<()> {
        // Drop the copy from the page cache, so as to compare what reached the disk.
        fadvise(copy, 0, None, Advice::DontNeed)?;

        let mut offset = 0;
        while let Some(start) = next_data_in_either(original, copy, offset)? {
            ensure_same("size", start < length)?;
            let count = chunk_length(length - start);
            let original_data = &mut self.original_buffer[..count];
            let copy_data = &mut self.copy_buffer[..count];
            original.read_exact_at(original_data, start)?;
            copy.read_exact_at(copy_data, start)?;
            ensure_same("content", original_data == copy_data)?;

            self.done.fetch_add(count as u64, Ordering::Relaxed);
            offset = start + count as u64;
        }
        Ok(())
    }
}

fn count_entries(directory: &Entry) -> io::Result<usize> {
    let mut entries = directory.open_directory()?.entries_from(0)?;
    entries.try_fold(0, |count, entry| entry.map(|_| count + 1))
}

/// Compares the type, mode, owner, modification time and extended attributes.
fn compare_attributes(original: &Entry, copy: &Entry) -> io::Result<()> {
    let owner = |entry: &Entry| (entry.stat.stx_uid, entry.stat.stx_gid);
    let modified = |entry: &Entry| (entry.stat.stx_mtime.tv_sec, entry.stat.stx_mtime.tv_nsec);
    ensure_same("type or mode", original.stat.stx_mode == copy.stat.stx_mode)?;
    ensure_same("owner", owner(original) == owner(copy))?;
    ensure_same("time", modified(original) == modified(copy))?;

    let original_xattrs = original.xattrs()?;
    let mut copy_xattrs = copy.xattrs()?;
    // SELinux labels every new file, so a label that only the copy has is no difference.
    copy_xattrs.retain(|name, _| name != SELINUX_LABEL || original_xattrs.contains_key(name));
    ensure_same("xattrs", original_xattrs == copy_xattrs)
}

/// Returns the first offset from `offset` on at which either file has data.
fn next_data_in_either(original: &File, copy: &File, offset: u64) -> io::Result<Option<u64>> {
    let in_original = next_data(original, offset)?;
    let in_copy = next_data(copy, offset)?;
    Ok([in_original, in_copy].into_iter().flatten().min())
}

fn ensure_same(what: &str, is_same: bool) -> io::Result<()> {
    if is_same {
        Ok(())
    } else {
        Err(io::Error::other(format!("the copy differs in its {what}")))
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use rstest::rstest;
    use tempfile::TempDir;

    use super::*;
    use crate::copy::copy;

    /// Runs a shell script in `directory`, and then gives everything there the same times.
    fn run(directory: &TempDir, script: &str) {
        let script = format!("{script}; touch -hd @1 . *");
        let output = Command::new("sh")
            .args(["-ec", &script])
            .current_dir(directory)
            .output()
            .unwrap();
        assert!(output.status.success());
    }

    #[rstest]
    #[case("printf Y | dd of=file conv=notrunc", "content")]
    #[case("printf Y | dd of=hole bs=1M seek=2 conv=notrunc", "content")]
    #[case("truncate -s 2M hole", "size")]
    #[case("chmod 1700 file", "mode")]
    #[case("touch extra", "entries")]
    #[case("ln -sf elsewhere link", "link")]
    #[case("rm same && cp -p file same", "hard links")]
    #[case("rm file", "No such file")]
    fn a_difference_that_times_do_not_show_is_found(#[case] change: &str, #[case] words: &str) {
        let from = tempfile::tempdir().unwrap();
        let to = tempfile::tempdir().unwrap();
        run(
            &from,
            "echo X >file; ln file same; ln -s file link; truncate -s 3M hole",
        );

        let original = Dir::open(from.path()).unwrap();
        let copied = Dir::open(to.path()).unwrap();
        let done = AtomicU64::new(0);
        copy(&original, &copied, false, &done).unwrap();
        compare(&original, &copied, &done).unwrap();

        run(&to, change);
        let difference = compare(&original, &copied, &done).unwrap_err().to_string();
        assert!(difference.contains(words), "{difference}");
    }
}
