//! Finds which disk an entry of a discovery directory is, and what is on it. Nothing here writes.

mod identity;
mod sysfs;

use std::{
    fs::{self, File},
    io::{self, Seek, SeekFrom},
    os::unix::fs::{FileExt, FileTypeExt, MetadataExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use croft_model::names::hash;
use croft_sys::{
    block_device::BlockDevice,
    dir::{Dir, optional},
    mount::table::{self, Mount},
};
use nix::libc;
use rustix::fs::{AtFlags, StatxAttributes, StatxFlags, fstatvfs, statx};

use self::sysfs::SysfsDir;
use crate::signature;
pub use crate::signature::Signature;

/// The number of bytes that are read or written at a time, and that a sample covers.
pub(crate) const CHUNK_SIZE: usize = 1 << 20;
/// The unit of a device's size in sysfs, whatever the size of the device's own sectors.
const SECTOR_SIZE: u64 = 512;

/// A block device or a mounted filesystem.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Disk {
    /// The path at which the agent sees the disk.
    pub path: PathBuf,
    /// A name for the disk that stays the same after a reboot, and under any path.
    pub identity: String,
    /// For a device, the prefix of the identities of its drive and of each partition of that.
    pub drive: Option<String>,
    /// The size in bytes.
    pub size: u64,
    /// The number of the device, or of the device that the filesystem is on.
    pub device: u64,
    /// The number of the device that `device` is a partition of.
    pub whole: Option<u64>,
    /// For a mount point, the directory that is mounted, as a path within its filesystem. A block
    /// device has none.
    pub root: Option<PathBuf>,
}

/// What a quick check finds on a disk.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Content {
    /// The name of what was found, such as "XFS" or "files".
    pub holds: Option<&'static str>,
    /// A hash of a device's first mebibyte.
    pub sample: Option<String>,
}

/// How to open a device. While a device is open exclusively, nobody can mount it.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Access {
    Read,
    ReadExclusive,
    WriteExclusive,
}

impl Disk {
    /// Returns the disk at `path`, or `None` for anything that is neither a mount point nor a
    /// block device, nor a link to one.
    pub fn at(path: &Path, mounts: &[Mount]) -> Result<Option<Self>> {
        let Some(target) = optional(path.canonicalize())? else {
            return Ok(None);
        };

        let metadata = fs::metadata(&target)?;
        if metadata.file_type().is_block_device() {
            return Self::from_device(path, metadata.rdev());
        }
        match table::at(mounts, &target) {
            Some(mount) if metadata.is_dir() => Self::from_mount(path, &target, mount),
            _ => Ok(None),
        }
    }

    /// Describes a block device. Returns `None` for one of no size, such as a detached loop device.
    fn from_device(path: &Path, device: u64) -> Result<Option<Self>> {
        let sysfs = SysfsDir::of_device(device);
        let Some(sectors) = sysfs.attribute("size").filter(|sectors| sectors != "0") else {
            return Ok(None);
        };

        Ok(Some(Self {
            path: path.into(),
            identity: identity::of_device(&sysfs)?,
            size: sectors.parse::<u64>()? * SECTOR_SIZE,
            device,
            whole: BlockDevice(device).whole().map(|whole| whole.0),
            drive: Some(identity::of_drive(&sysfs)?),
            root: None,
        }))
    }

    /// Describes the filesystem that is mounted at `target`, to which `path` leads.
    fn from_mount(path: &Path, target: &Path, mount: &Mount) -> Result<Option<Self>> {
        let dir = Dir::open(target)?;
        // The table may be older than an unmount, which leaves the directory underneath in view.
        if !is_mount_root(&dir)? {
            return Ok(None);
        }

        let space = fstatvfs(&dir)?;
        Ok(Some(Self {
            path: path.into(),
            identity: identity::of_filesystem(&dir, &mount.root)?,
            size: space.f_blocks * space.f_frsize,
            device: mount.device,
            whole: BlockDevice(mount.device).whole().map(|whole| whole.0),
            drive: None,
            root: Some(mount.root.clone()),
        }))
    }

    /// Returns true if a device's identity comes from a WWID, a serial number or a UUID.
    pub fn has_lasting_name(identity: &str) -> bool {
        !identity.starts_with(identity::UNNAMED_PREFIX)
    }

    /// Returns true for a mounted filesystem, and false for a block device.
    pub(crate) fn is_filesystem(&self) -> bool {
        self.root.is_some()
    }

    /// Returns true if writing to either disk could change the other.
    pub fn overlaps(&self, other: &Self) -> bool {
        if self.identity == other.identity {
            return true;
        }
        match (&self.root, &other.root) {
            (Some(root), Some(other_root)) => {
                let is_nested = root.starts_with(other_root) || other_root.starts_with(root);
                self.device == other.device && is_nested
            }
            _ => self.covers(other.device) || other.covers(self.device),
        }
    }

    /// Returns true if `identity` names this device's drive, at any size, or a partition of it.
    pub fn shares_drive_with(&self, identity: &str) -> bool {
        let drive = self.drive.as_deref();
        drive.is_some_and(|drive| identity::is_on_drive(identity, drive))
    }

    /// Returns the count of sectors written, which changes with every write to the device or to a
    /// partition of it.
    pub fn writes(&self) -> Option<String> {
        let [_, written] = BlockDevice(self.device).counters()?.bytes;
        Some((written / SECTOR_SIZE).to_string())
    }

    /// Returns true if the device or a partition of it is mounted or held open exclusively.
    pub fn is_claimed(&self) -> bool {
        let opened = self.open_path(Access::ReadExclusive);
        opened.is_err_and(|error| error.kind() == io::ErrorKind::ResourceBusy)
    }

    /// Returns true if the disk is on the device with this number, or on a partition of it.
    pub fn covers(&self, device: u64) -> bool {
        self.device == device || self.whole == Some(device)
    }

    /// Opens the mounted filesystem, and fails unless it is still this disk.
    pub(crate) fn open_filesystem(&self) -> Result<Dir> {
        let dir = Dir::open(&self.path)?;
        let root = self.root.as_deref().context("it is not a filesystem")?;
        ensure!(is_mount_root(&dir)?, "it was swapped");
        let identity = identity::of_filesystem(&dir, root)?;
        ensure!(identity == self.identity, "it was swapped");

        // Another directory of the same filesystem may be mounted here by now.
        let current = Self::at(&self.path, &table::read()?)?;
        let is_same_root = current.is_some_and(|current| current.root == self.root);
        ensure!(is_same_root, "it was swapped");
        Ok(dir)
    }

    /// Opens the device, and fails unless it is still this disk.
    pub(crate) fn open_device(&self, access: Access) -> Result<File> {
        let mut file = match self.open_path(access) {
            Err(error) if error.kind() == io::ErrorKind::ResourceBusy => {
                bail!("it is mounted or held open exclusively")
            }
            opened => opened.context("cannot open it")?,
        };

        ensure!(file.metadata()?.rdev() == self.device, "it was swapped");
        let identity = identity::of_device(&SysfsDir::of_device(self.device))?;
        ensure!(identity == self.identity, "it was swapped");
        let size = file.seek(SeekFrom::End(0))?;
        ensure!(size == self.size, "it was swapped");
        Ok(file)
    }

    /// Opens whatever is at the disk's path, with no check of what that is.
    fn open_path(&self, access: Access) -> io::Result<File> {
        let flags = match access {
            Access::Read => 0,
            Access::ReadExclusive | Access::WriteExclusive => libc::O_EXCL,
        };
        File::options()
            .read(true)
            .write(access == Access::WriteExclusive)
            .custom_flags(flags)
            .open(&self.path)
    }

    /// Fails if the disk, or the PV named `pv_name`, is still mounted under kubelet's directory,
    /// or if the disk is a device that is mounted or held open exclusively.
    pub fn check_idle(&self, kubelet_dir: &Path, pv_name: &str) -> Result<()> {
        for mount in table::read()? {
            if !mount.point.starts_with(kubelet_dir) {
                continue;
            }
            let names_pv = is_kubelets_mount_of(&mount, pv_name);
            ensure!(
                !self.is_source_of(&mount) && !names_pv,
                "it is still mounted at {}",
                mount.point.display()
            );
        }

        if !self.is_filesystem() {
            self.open_device(Access::ReadExclusive)?;
        }
        Ok(())
    }

    /// Returns true if `mount` shows this disk, or a directory inside it.
    fn is_source_of(&self, mount: &Mount) -> bool {
        let root = self.root.as_ref();
        mount.device == self.device && root.is_none_or(|root| mount.root.starts_with(root))
    }

    /// Looks for files on a filesystem, or for a signature on a device. Fails if a device cannot
    /// be probed or has conflicting signatures, so an error must never be taken for a blank disk.
    pub fn content(&self) -> Result<Content> {
        if self.is_filesystem() {
            let has_files = has_files(&self.open_filesystem()?)?;
            return Ok(Content {
                holds: has_files.then_some("files"),
                sample: None,
            });
        }

        let sample = self.sample()?;
        let holds = self.signature()?;
        Ok(Content { holds, sample })
    }

    /// Returns a hash of a device's first mebibyte, or `None` for a filesystem. Fails if the disk
    /// was swapped.
    pub(crate) fn sample(&self) -> Result<Option<String>> {
        if self.is_filesystem() {
            self.open_filesystem()?;
            return Ok(None);
        }

        let device = self.open_device(Access::Read)?;
        let mut first_chunk = vec![0; self.chunk_length_at(0)];
        device.read_exact_at(&mut first_chunk, 0)?;
        Ok(Some(hash(&first_chunk)))
    }

    /// Returns the name of the format or partition table that libblkid finds on a device.
    pub(crate) fn signature(&self) -> Result<Option<&'static str>> {
        Ok(self.probe()?.map(|signature| signature.name))
    }

    /// Opens the device for reading, and fails unless it is still this disk.
    pub fn open(&self) -> Result<File> {
        self.open_device(Access::Read)
    }

    /// Returns what libblkid finds on a device. An error must never be taken for a blank one.
    pub fn probe(&self) -> Result<Option<Signature>> {
        let device = self.open_device(Access::Read)?;

        // libblkid skips a ZFS label or a partition table that it cannot read, and reports no
        // error. Those are at the ends of the device, so check that both ends can be read.
        let mut buffer = vec![0; self.chunk_length_at(0)];
        for offset in [0, self.size - buffer.len() as u64] {
            device
                .read_exact_at(&mut buffer, offset)
                .context("cannot read it")?;
        }

        signature::probe(device)
    }

    /// Returns the offset of a chunk of the device that is not all zeros, or `None` if it is blank.
    ///
    /// The chunk at `hint` is read first, so that finding the same data again is cheap.
    pub fn find_data(&self, hint: u64) -> Result<Option<u64>> {
        let device = self.open_device(Access::Read)?;
        let mut buffer = vec![0; CHUNK_SIZE];
        let zeros = vec![0; CHUNK_SIZE];

        let hint = (hint < self.size).then_some(hint);
        let all_chunks = (0..self.size).step_by(CHUNK_SIZE);
        for offset in hint.into_iter().chain(all_chunks) {
            let length = self.chunk_length_at(offset);
            device.read_exact_at(&mut buffer[..length], offset)?;
            if buffer[..length] != zeros[..length] {
                return Ok(Some(offset));
            }
        }
        Ok(None)
    }

    /// Returns the length of the chunk at `offset`, which the end of the device may cut short.
    pub(crate) fn chunk_length_at(&self, offset: u64) -> usize {
        let remaining = usize::try_from(self.size - offset).unwrap_or(usize::MAX);
        remaining.min(CHUNK_SIZE)
    }
}

/// Returns true if the mount is in one of kubelet's directories for the `local` PV of this name.
/// Elsewhere under kubelet's directory, any pod can give a volume or a container that name.
fn is_kubelets_mount_of(mount: &Mount, pv_name: &str) -> bool {
    let components = || mount.point.iter().filter_map(|part| part.to_str());
    components().any(|part| part == pv_name)
        && components().any(|part| part.ends_with("local-volume"))
        && !mount.is_sub_path()
}

fn is_mount_root(dir: &Dir) -> io::Result<bool> {
    let status = statx(dir, "", AtFlags::EMPTY_PATH, StatxFlags::empty())?;
    Ok(status.stx_attributes.contains(StatxAttributes::MOUNT_ROOT))
}

/// Returns true if `root` holds anything but a `lost+found` that is known to be empty.
fn has_files(root: &Dir) -> Result<bool> {
    for name in root.names()? {
        let name = name?;
        if name.as_c_str() != c"lost+found" {
            return Ok(true);
        }
        let is_empty = root.child(&name).and_then(|dir| dir.is_empty());
        if !is_empty.unwrap_or(false) {
            return Ok(true);
        }
    }
    Ok(false)
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    fn disk(device: u64, whole: Option<u64>, root: Option<&str>) -> Disk {
        Disk {
            identity: format!("{device} {root:?}"),
            device,
            whole,
            root: root.map(Into::into),
            ..Disk::default()
        }
    }

    #[rstest]
    #[case::same_device(disk(1, None, None), disk(1, None, None), true)]
    #[case::partition_of(disk(1, None, None), disk(2, Some(1), None), true)]
    #[case::sibling_partitions(disk(3, Some(1), None), disk(2, Some(1), None), false)]
    #[case::mounted_partition(disk(1, None, None), disk(2, Some(1), Some("/")), true)]
    #[case::nested_mounts(disk(1, None, Some("/")), disk(1, None, Some("/a")), true)]
    #[case::sibling_mounts(disk(1, None, Some("/a")), disk(1, None, Some("/ab")), false)]
    fn overlap_is_symmetric(#[case] first: Disk, #[case] second: Disk, #[case] expected: bool) {
        assert_eq!(first.overlaps(&second), expected);
        assert_eq!(second.overlaps(&first), expected);
    }

    #[rstest]
    #[case("device a", true)]
    #[case("device a from 2048", true)]
    #[case("device a, 16 sectors", true)]
    #[case("device ab", false)]
    #[case("filesystem a /", false)]
    fn a_drive_is_known_in_its_partitions_and_at_any_size(
        #[case] identity: &str,
        #[case] expected: bool,
    ) {
        let disk = Disk {
            drive: Some("device a".into()),
            ..Disk::default()
        };
        assert_eq!(disk.shares_drive_with(identity), expected);
    }
}
