//! Formats and measures the XFS of a pool or an isolated volume.

use std::{
    fs::File,
    io,
    os::{
        fd::{AsFd, AsRawFd},
        unix::fs::FileExt,
    },
    path::{Path, PathBuf},
    process::{self, Command, Output},
};

use croft_model::{quantity::Bytes, volume::SectorSize};
use croft_sys::{dir::Dir, kernel};

/// Options that turn off features newer than Linux 5.14. A `mkfs.xfs` that predates a feature
/// rejects its option too.
const DISABLE_NEW_FEATURES: [&str; 4] =
    ["-inrext64=0", "-iexchange=0", "-nparent=0", "-mmetadir=0"];
/// Where the superblock lists the features that a kernel must know in order to write to the
/// filesystem, followed by those that it must know to mount it at all.
const FEATURES_OFFSET: u64 = 212;
const FEATURES_OF_LINUX_5_14: u64 = 0x0000_000f_0000_000f;
/// Where the superblock has the number of allocation groups.
const GROUP_COUNT_OFFSET: u64 = 88;
/// An XFS with more allocation groups than this is noticeably slower to mount and to write to.
const MANY_GROUPS: u32 = 300;
/// A filesystem that is within this many bytes of its device's size is not grown.
const MIN_GROWTH: u64 = 1 << 20;

/// Makes an XFS that the oldest supported kernel can mount. `path` must lead to `file`.
pub fn format(path: &Path, file: &File, sector_size: SectorSize) -> io::Result<()> {
    format_with(path, file, &[&format!("-ssize={}", sector_size.bytes())])
}

/// Returns a path by which `mkfs.xfs` reaches an open file. `/proc/self` would be its own.
pub fn path_of(file: &File) -> PathBuf {
    format!("/proc/{}/fd/{}", process::id(), file.as_raw_fd()).into()
}

/// Like [`format`], with these options in place of a sector size.
pub fn format_with(path: &Path, file: &File, own_options: &[&str]) -> io::Result<()> {
    let mut options = own_options.to_vec();
    for option in DISABLE_NEW_FEATURES {
        if mkfs_accepts(path, option) {
            options.push(option);
        }
    }

    let output = run_mkfs(path, &options)?;
    if !output.status.success() {
        let stderr = String::from_utf8_lossy(&output.stderr);
        let first_line = stderr.lines().next().unwrap_or_default();
        return Err(io::Error::other(format!("mkfs.xfs failed: {first_line}")));
    }

    require_supported_features(file)
}

/// Returns true if the XFS mounted at `root` is enough smaller than `size` to be grown to it.
pub fn needs_growth(root: &Dir, size: Bytes) -> io::Result<bool> {
    let current = kernel::xfs_size(root.as_fd())?;
    Ok(current.0 + MIN_GROWTH <= size.0)
}

/// Makes the size of the XFS that is mounted at `root` durable in the superblock of its `file`.
///
/// Growth is otherwise only in the log. Before Linux 6.12, log recovery takes the size from the
/// superblock, and fails at the first change to a new allocation group.
pub fn persist_size(root: &Dir, file: &File) -> io::Result<()> {
    kernel::write_xfs_superblock(root.as_fd())?;
    file.sync_data()
}

/// Returns the number of allocation groups of the XFS in `file`, if that is too many. Their size is
/// fixed by `mkfs.xfs`, so growth only adds more.
pub fn excessive_groups(file: &File) -> io::Result<Option<u32>> {
    let mut count = [0; 4];
    file.read_exact_at(&mut count, GROUP_COUNT_OFFSET)?;
    let count = u32::from_be_bytes(count);
    Ok((count > MANY_GROUPS).then_some(count))
}

/// Tries an option in a dry run, which writes nothing. Without `-f`, any signature would fail it.
fn mkfs_accepts(path: &Path, option: &str) -> bool {
    run_mkfs(path, &["-N", "-f", option]).is_ok_and(|output| output.status.success())
}

fn run_mkfs(path: &Path, options: &[&str]) -> io::Result<Output> {
    Command::new("mkfs.xfs")
        .args(["-q", "-K"])
        // Inodes need no cap: a pool allocates space for them with each volume, and an isolated
        // volume's inodes take that volume's own space.
        .arg("-imaxpct=100")
        .arg("-mreflink=1,bigtime=1,inobtcount=1,rmapbt=0")
        .args(options)
        .arg(path)
        // The agent's container image sets no PATH.
        .env("PATH", "/usr/local/sbin:/usr/sbin:/sbin:/usr/bin:/bin")
        .output()
        .map_err(|error| io::Error::other(format!("cannot run mkfs.xfs: {error}")))
}

/// Fails if the new superblock has a feature that [`DISABLE_NEW_FEATURES`] does not cover.
fn require_supported_features(file: &File) -> io::Result<()> {
    let mut features = [0; 8];
    file.read_exact_at(&mut features, FEATURES_OFFSET)?;

    match u64::from_be_bytes(features) & !FEATURES_OF_LINUX_5_14 {
        0 => Ok(()),
        newer => Err(io::Error::other(format!(
            "mkfs.xfs turned on features {newer:#x}, which Linux 5.14 lacks"
        ))),
    }
}
