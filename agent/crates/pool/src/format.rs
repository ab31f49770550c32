//! Making an XFS that the oldest supported kernel can mount.

use std::{fs::File, io, os::unix::fs::FileExt, path::Path, process::Command};

use croft_sys::loop_device::SECTOR;

/// Features newer than Linux 5.14. A `mkfs.xfs` that predates one rejects the option too.
const TOO_NEW: [&str; 4] = ["-inrext64=0", "-iexchange=0", "-nparent=0", "-mmetadir=0"];
/// Where the superblock lists the features that a kernel must know, to write and to mount at all.
const FEATURES_AT: u64 = 212;
const KNOWN_TO_5_14: u64 = 0x0000_000f_0000_000f;

pub fn run(path: &Path, file: &File) -> io::Result<()> {
    let mkfs = |options: &[&str]| {
        let mut command = Command::new("mkfs.xfs");
        // A pool budgets inodes with each volume, and an isolated volume's take its own space.
        command.args(["-q", "-K", &format!("-ssize={SECTOR}"), "-imaxpct=100"]);
        command
            .arg("-mreflink=1,bigtime=1,inobtcount=1,rmapbt=0")
            .args(options)
            .arg(path);
        // The agent's image sets no PATH of its own.
        let output = command
            .env("PATH", "/usr/local/sbin:/usr/sbin:/sbin:/usr/bin:/bin")
            .output();
        output.map_err(|error| io::Error::other(format!("cannot run mkfs.xfs: {error}")))
    };
    let understood =
        |option: &&str| mkfs(&["-N", option]).is_ok_and(|trial| trial.status.success());
    let output = mkfs(&TOO_NEW.into_iter().filter(understood).collect::<Vec<_>>())?;
    if !output.status.success() {
        let said = String::from_utf8_lossy(&output.stderr);
        return Err(io::Error::other(format!(
            "mkfs.xfs failed: {}",
            said.lines().next().unwrap_or_default()
        )));
    }
    let mut features = [0; 8];
    file.read_exact_at(&mut features, FEATURES_AT)?;
    match u64::from_be_bytes(features) & !KNOWN_TO_5_14 {
        0 => Ok(()),
        newer => Err(io::Error::other(format!(
            "mkfs.xfs turned on features {newer:#x}, which Linux 5.14 lacks"
        ))),
    }
}
