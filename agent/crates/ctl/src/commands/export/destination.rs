//! Writes an archive to a stream, or to a file that appears only once it is whole.

use std::{
    fs::{self, File, TryLockError},
    io::{self, BufWriter, Write},
    os::unix::fs::{MetadataExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};

/// Where an archive goes.
pub enum Destination {
    /// Standard output, a pipe or a device.
    Stream(Box<dyn Write + Send>),
    /// A file, which gets its name only once the archive is whole and durable.
    File(Partial),
}

/// An unfinished archive, which is removed when this is dropped.
pub struct Partial {
    file: File,
    path: PathBuf,
    final_path: PathBuf,
}

impl Drop for Partial {
    fn drop(&mut self) {
        // After a rename, the name may be that of the next export's file.
        if is_named(&self.file, &self.path) {
            fs::remove_file(&self.path).ok();
        }
    }
}

/// Creates a private file, and holds its lock until it is closed. A file that a killed export has
/// left is replaced, and that of a running export is not.
fn create_locked(path: &Path) -> io::Result<File> {
    let is_taken = || io::Error::other(format!("another export is writing {}", path.display()));
    let lock = |file: &File| match file.try_lock() {
        Err(TryLockError::WouldBlock) => Err(is_taken()),
        _ if !is_named(file, path) => Err(is_taken()),
        // A filesystem that has no locks must still take an export.
        _ => Ok(()),
    };
    if let Ok(earlier) = File::open(path) {
        lock(&earlier)?;
        fs::remove_file(path)?;
    }
    let file = File::options()
        .mode(0o600)
        .write(true)
        .create_new(true)
        .open(path)?;
    lock(&file)?;
    Ok(file)
}

fn is_named(file: &File, path: &Path) -> bool {
    let inode = |metadata: io::Result<fs::Metadata>| metadata.ok().map(|metadata| metadata.ino());
    inode(file.metadata()) == inode(fs::metadata(path))
}

impl Destination {
    pub fn open(path: &Path, is_stdout: bool) -> io::Result<Self> {
        if is_stdout {
            return Ok(Self::Stream(Box::new(io::stdout())));
        }
        if path.exists() && !path.is_file() {
            return Ok(Self::Stream(Box::new(
                File::options().write(true).open(path)?,
            )));
        }

        let final_path = fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
        let path = final_path.with_added_extension("partial");
        let file = create_locked(&path)?;
        Ok(Self::File(Partial {
            file,
            path,
            final_path,
        }))
    }

    pub fn fill(self, write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
        const BUFFER_BYTES: usize = 256 << 10;

        match self {
            Self::Stream(stream) => write(&mut BufWriter::with_capacity(BUFFER_BYTES, stream)),
            Self::File(partial) => {
                write(&mut BufWriter::with_capacity(BUFFER_BYTES, &partial.file))?;
                partial.file.sync_all()?;
                fs::rename(&partial.path, &partial.final_path)?;
                let directory = partial
                    .final_path
                    .parent()
                    .context("the file has no directory")?;
                Ok(File::open(directory)?.sync_all()?)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_second_export_to_one_file_is_refused_and_disturbs_nothing() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("data.tar");
        fs::write(path.with_added_extension("partial"), "of a killed export").unwrap();

        let first = Destination::open(&path, false).unwrap();
        let refusal = Destination::open(&path, false).err().unwrap();
        first.fill(|file| Ok(file.write_all(b"whole")?)).unwrap();

        assert!(refusal.to_string().contains("another export"), "{refusal}");
        assert_eq!(fs::read(&path).unwrap(), b"whole");
    }
}
