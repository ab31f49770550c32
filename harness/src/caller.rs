//! Writes files that belong to the user who ran the harness. Under sudo the harness runs as root,
//! and that user could not read or remove files that root owns.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{OpenOptionsExt, lchown};
use std::path::Path;

use anyhow::{Context, Result};

/// Writes a file, creating its parent directories. Whatever this creates is given to the user who
/// called sudo. `mode` is the permission bits of a new file.
pub fn write(path: &Path, content: impl AsRef<[u8]>, mode: u32) -> Result<()> {
    write_and_chown(path, content.as_ref(), mode)
        .with_context(|| format!("writing {}", path.display()))
}

fn write_and_chown(path: &Path, content: &[u8], mode: u32) -> io::Result<()> {
    let new_paths: Vec<_> = path
        .ancestors()
        .take_while(|ancestor| !ancestor.exists() && ancestor.file_name().is_some())
        .collect();

    if let Some(parent) = path.parent() {
        fs::create_dir_all(parent)?;
    }
    File::options()
        .write(true)
        .create(true)
        .truncate(true)
        .mode(mode)
        .open(path)?
        .write_all(content)?;

    // Without sudo both IDs are `None`, which leaves the owner unchanged.
    let uid = id_from_env("SUDO_UID");
    let gid = id_from_env("SUDO_GID");
    for new_path in new_paths {
        lchown(new_path, uid, gid)?;
    }
    Ok(())
}

fn id_from_env(variable: &str) -> Option<u32> {
    std::env::var(variable).ok()?.parse().ok()
}
