//! Files for the user who asked, who under sudo is not the one that this process runs as.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::{OpenOptionsExt, lchown};
use std::path::Path;

use anyhow::{Context, Result};

/// Writes a file that is theirs, as are the folders made for it.
pub fn write(path: &Path, content: impl AsRef<[u8]>, mode: u32) -> Result<()> {
    let id = |name| std::env::var(name).ok().and_then(|id| id.parse().ok());
    let write = || {
        let new: Vec<_> = path
            .ancestors()
            .take_while(|path| !path.exists() && path.file_name().is_some())
            .collect();
        path.parent().map(fs::create_dir_all).transpose()?;
        File::options()
            .write(true)
            .create(true)
            .truncate(true)
            .mode(mode)
            .open(path)?
            .write_all(content.as_ref())?;
        new.iter()
            .try_for_each(|path| lchown(path, id("SUDO_UID"), id("SUDO_GID")))
    };
    write().with_context(|| format!("writing {}", path.display()))
}
