//! Proving that two trees are the same.

use std::{
    collections::HashMap,
    fs::File,
    io,
    os::unix::fs::FileExt,
    sync::atomic::{AtomicU64, Ordering},
};

use rustix::fs::{Advice, FileType, fadvise};

use super::{Target, Visit, entry::Entry, next_data, sorted_names, walk};
use crate::dir::Dir;

const CHUNK: usize = 1 << 20;

/// Fails at the first difference, and names it. `done` counts the bytes compared.
pub fn compare(original: &Dir, copy: &Dir, done: &AtomicU64) -> io::Result<()> {
    let mut buffers = [vec![0; CHUNK], vec![0; CHUNK]];
    let (mut copies, mut originals) = (HashMap::new(), HashMap::new());
    walk(
        original,
        Some(Target {
            folder: copy,
            make: false,
        }),
        &mut |Visit { source, target, .. }| {
            let twin = Entry::at(target.unwrap_or(copy), source.name)?;
            let (a, b) = (&source.stat, &twin.stat);
            same("type or mode", a.stx_mode == b.stx_mode)?;
            same("owner", (a.stx_uid, a.stx_gid) == (b.stx_uid, b.stx_gid))?;
            same(
                "time",
                (a.stx_mtime.tv_sec, a.stx_mtime.tv_nsec)
                    == (b.stx_mtime.tv_sec, b.stx_mtime.tv_nsec),
            )?;
            let (wanted, mut found) = (source.xattrs()?, twin.xattrs()?);
            // SELinux labels every new file.
            found.retain(|name, _| name != b"security.selinux" || wanted.contains_key(name));
            same("xattrs", wanted == found)?;
            if source.is_linked() || twin.is_linked() {
                let seen = (
                    copies.insert(a.stx_ino, b.stx_ino),
                    originals.insert(b.stx_ino, a.stx_ino),
                );
                if seen != (None, None) {
                    return same("hard links", seen == (Some(b.stx_ino), Some(a.stx_ino)));
                }
            }
            match source.kind() {
                FileType::Directory => same(
                    "entries",
                    sorted_names(&source.folder()?)? == sorted_names(&twin.folder()?)?,
                ),
                FileType::Symlink => same("link", source.link()? == twin.link()?),
                FileType::RegularFile => {
                    same("size", a.stx_size == b.stx_size)?;
                    same_data(
                        [&source.open()?, &twin.open()?],
                        a.stx_size,
                        &mut buffers,
                        done,
                    )
                }
                _ => same("device", source.device() == twin.device()),
            }
        },
    )
}

fn same(what: &str, holds: bool) -> io::Result<()> {
    if holds {
        Ok(())
    } else {
        Err(io::Error::other(format!("the copy differs in its {what}")))
    }
}

/// Skips only what is a hole in both.
fn same_data(
    files: [&File; 2],
    length: u64,
    buffers: &mut [Vec<u8>; 2],
    done: &AtomicU64,
) -> io::Result<()> {
    // What counts is what reached the disk.
    fadvise(files[1], 0, None, Advice::DontNeed)?;
    let mut at = 0;
    while let Some(start) = next_data(files[0], at)?
        .into_iter()
        .chain(next_data(files[1], at)?)
        .min()
    {
        same("size", start < length)?;
        let count = usize::try_from(length - start).unwrap_or(CHUNK).min(CHUNK);
        for (file, buffer) in files.iter().zip(&mut *buffers) {
            file.read_exact_at(&mut buffer[..count], start)?;
        }
        same("content", buffers[0][..count] == buffers[1][..count])?;
        done.fetch_add(count as u64, Ordering::Relaxed);
        at = start + count as u64;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use rstest::rstest;

    use super::*;
    use crate::copy::copy;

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
        let (from, to) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let run = |folder: &tempfile::TempDir, script: &str| {
            let script = format!("{script}; touch -hd @1 . *");
            assert!(
                Command::new("sh")
                    .args(["-ec", &script])
                    .current_dir(folder)
                    .output()
                    .unwrap()
                    .status
                    .success()
            );
        };
        run(
            &from,
            "echo X >file; ln file same; ln -s file link; truncate -s 3M hole",
        );
        let ([original, twin], done) = (
            [&from, &to].map(|it| Dir::open(it.path()).unwrap()),
            AtomicU64::new(0),
        );
        copy(&original, &twin, false, &done)
            .and_then(|()| compare(&original, &twin, &done))
            .unwrap();
        run(&to, change);
        let difference = compare(&original, &twin, &done).unwrap_err().to_string();
        assert!(difference.contains(words), "{difference}");
    }
}
