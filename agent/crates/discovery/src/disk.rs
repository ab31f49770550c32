//! What an entry of a discovery folder is, and what is on it. Nothing here writes.

use std::{
    fs::{self, File},
    io::{self, Seek, SeekFrom},
    os::{
        fd::AsFd,
        unix::fs::{FileExt, FileTypeExt, MetadataExt, OpenOptionsExt},
    },
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use nix::libc;
use rustix::fs::{fstatvfs, major, makedev, minor};

use super::signature;
use croft_model::names::hash;
use croft_sys::{
    dir::{Dir, optional},
    kernel,
    mount::table::{self, Mount},
};

pub(super) const CHUNK: usize = 1 << 20;
/// In order of preference, the files in sysfs that name a device for good.
const NAMES: [&str; 7] = [
    "dm/uuid",
    "md/uuid",
    "wwid",
    "device/wwid",
    "serial",
    "device/serial",
    "loop/backing_file",
];
const NAMELESS: &str = "device at ";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Disk {
    /// Where the agent sees it.
    pub path: PathBuf,
    /// The same after a reboot, and under any name.
    pub identity: String,
    /// For a device, how the identities of the drive and of each of its partitions begin.
    pub drive: Option<String>,
    pub size: u64,
    pub device: u64,
    /// The device that `device` is a partition of.
    pub whole: Option<u64>,
    /// For a mount point, what is mounted, as a path within its filesystem.
    pub root: Option<PathBuf>,
}

/// What a quick look finds on a disk.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Content {
    /// The name of what was found, such as "XFS" or "files".
    pub holds: Option<&'static str>,
    /// A hash of a device's first mebibyte.
    pub sample: Option<String>,
}

impl Disk {
    /// `None` for anything that is neither a mount point nor a block device, nor a link to one.
    pub fn at(path: &Path, mounts: &[Mount]) -> Result<Option<Self>> {
        let Some(real) = optional(path.canonicalize())? else {
            return Ok(None);
        };
        let found = fs::metadata(&real)?;
        let (device, identity, size, root) = if found.file_type().is_block_device() {
            let Some(sectors) = attribute(&sysfs(found.rdev()), "size").filter(|size| size != "0")
            else {
                return Ok(None);
            };
            (
                found.rdev(),
                device_identity(&sysfs(found.rdev()))?,
                sectors.parse::<u64>()? * 512,
                None,
            )
        } else if let Some(mount) = table::at(mounts, &real).filter(|_| found.is_dir()) {
            let folder = Dir::open(&real)?;
            // The table may be older than an unmount, which leaves the folder underneath in view.
            if !is_mount_root(&folder)? {
                return Ok(None);
            }
            let space = fstatvfs(&folder)?;
            let identity = filesystem_identity(&folder, &mount.root)?;
            (
                mount.device,
                identity,
                space.f_blocks * space.f_frsize,
                Some(mount.root.clone()),
            )
        } else {
            return Ok(None);
        };
        let whole = attribute(&sysfs(device), "partition")
            .and_then(|_| attribute(&sysfs(device), "../dev"));
        let number =
            |(major, minor): (&str, &str)| Some(makedev(major.parse().ok()?, minor.parse().ok()?));
        let whole = whole.and_then(|text| number(text.split_once(':')?));
        let drive = root.is_none().then(|| drive(&sysfs(device))).transpose()?;
        Ok(Some(Self {
            path: path.into(),
            identity,
            drive,
            size,
            device,
            whole,
            root,
        }))
    }

    /// Whether writing to one could change the other.
    pub fn overlaps(&self, other: &Self) -> bool {
        match (&self.root, &other.root) {
            _ if self.identity == other.identity => true,
            (Some(one), Some(two)) => {
                self.device == other.device && (one.starts_with(two) || two.starts_with(one))
            }
            _ => self.covers(other.device) || other.covers(self.device),
        }
    }

    pub fn shares_drive_with(&self, identity: &str) -> bool {
        let rest = self
            .drive
            .as_ref()
            .and_then(|drive| identity.strip_prefix(drive));
        rest.is_some_and(|rest| {
            rest.is_empty() || rest.starts_with(" from ") || rest.starts_with(", ")
        })
    }

    /// Changes whenever the device or a partition of it is written to.
    pub fn writes(&self) -> Option<String> {
        attribute(&sysfs(self.device), "stat")?
            .split_whitespace()
            .nth(6)
            .map(Into::into)
    }

    /// Whether the device or a partition of it is mounted or held exclusively.
    pub fn is_claimed(&self) -> bool {
        let opened = File::options()
            .read(true)
            .custom_flags(libc::O_EXCL)
            .open(&self.path);
        opened.is_err_and(|error| error.kind() == io::ErrorKind::ResourceBusy)
    }

    pub fn covers(&self, device: u64) -> bool {
        self.device == device || self.whole == Some(device)
    }

    /// Opens the mounted filesystem, and proves that it is still this one.
    pub(super) fn folder(&self) -> Result<Dir> {
        let (folder, root) = (
            Dir::open(&self.path)?,
            self.root.as_deref().context("it is not a filesystem")?,
        );
        let same = is_mount_root(&folder)? && filesystem_identity(&folder, root)? == self.identity;
        ensure!(
            same && Self::at(&self.path, &table::read()?)?.is_some_and(|now| now.root == self.root),
            "it was swapped"
        );
        Ok(folder)
    }

    /// Opens the device, and proves that it is still this one. While it is open with `O_EXCL`, nobody can mount it.
    pub(super) fn open(&self, write: bool, flags: i32) -> Result<File> {
        let mut file = match File::options()
            .read(true)
            .write(write)
            .custom_flags(flags)
            .open(&self.path)
        {
            Err(error) if error.kind() == io::ErrorKind::ResourceBusy => {
                bail!("it is mounted or held open exclusively")
            }
            other => other.context("cannot open it")?,
        };
        let same = file.metadata()?.rdev() == self.device
            && device_identity(&sysfs(self.device))? == self.identity;
        ensure!(
            same && file.seek(SeekFrom::End(0))? == self.size,
            "it was swapped"
        );
        Ok(file)
    }

    /// Fails if the device is claimed, or if kubelet still has the disk or the PV named `volume` mounted.
    pub fn check_idle(&self, kubelet: &Path, volume: &str) -> Result<()> {
        for mount in table::read()?
            .iter()
            .filter(|mount| mount.point.starts_with(kubelet))
        {
            let inside = mount.device == self.device
                && self.root.iter().all(|root| mount.root.starts_with(root));
            let named = mount.point.iter().any(|part| part == volume);
            ensure!(
                !inside && !named,
                "it is still mounted at {}",
                mount.point.display()
            );
        }
        if self.root.is_none() {
            self.open(false, libc::O_EXCL).map(drop)
        } else {
            Ok(())
        }
    }

    /// Looks for files on a filesystem, or for a signature on a device. Fails if a device cannot
    /// be probed or has conflicting signatures, so an error must never be taken for a blank disk.
    pub fn content(&self) -> Result<Content> {
        if self.root.is_some() {
            let folder = self.folder()?;
            for name in folder.names()? {
                let name = name?;
                if name.as_c_str() != c"lost+found"
                    || !folder
                        .child(&name)
                        .is_ok_and(|it| it.is_empty().unwrap_or(false))
                {
                    return Ok(Content {
                        holds: Some("files"),
                        sample: None,
                    });
                }
            }
            return Ok(Content::default());
        }
        Ok(Content {
            sample: self.sample()?,
            holds: self.signature()?,
        })
    }

    /// Returns a hash of a device's first mebibyte, or `None` for a filesystem. Fails if the disk
    /// was swapped.
    pub(super) fn sample(&self) -> Result<Option<String>> {
        if self.root.is_some() {
            self.folder()?;
            return Ok(None);
        }

        let mut head = vec![0; self.chunk_at(0)];
        self.open(false, 0)?.read_exact_at(&mut head, 0)?;
        Ok(Some(hash(&head)))
    }

    /// Returns the name of the format or partition table that libblkid finds on a device.
    pub(super) fn signature(&self) -> Result<Option<&'static str>> {
        let device = self.open(false, 0)?;

        // libblkid skips a ZFS label or a partition table that it cannot read, and reports no
        // error. Those are at the ends of the device, so check that both ends can be read.
        let mut buffer = vec![0; self.chunk_at(0)];
        for offset in [0, self.size - buffer.len() as u64] {
            device
                .read_exact_at(&mut buffer, offset)
                .context("cannot read it")?;
        }

        signature::probe(device)
    }

    /// Where a device is not all zeros. It looks at `hint` first, so that asking again is cheap.
    pub fn find_data(&self, hint: u64) -> Result<Option<u64>> {
        let (file, mut buffer, zeros) = (self.open(false, 0)?, vec![0; CHUNK], vec![0; CHUNK]);
        for offset in [hint]
            .into_iter()
            .filter(|hint| *hint < self.size)
            .chain((0..self.size).step_by(CHUNK))
        {
            let length = self.chunk_at(offset);
            file.read_exact_at(&mut buffer[..length], offset)?;
            if buffer[..length] != zeros[..length] {
                return Ok(Some(offset));
            }
        }
        Ok(None)
    }

    pub(super) fn chunk_at(&self, offset: u64) -> usize {
        usize::try_from(self.size - offset).map_or(CHUNK, |left| left.min(CHUNK))
    }
}

fn is_mount_root(folder: &Dir) -> io::Result<bool> {
    use rustix::fs::{AtFlags, StatxAttributes, StatxFlags, statx};
    Ok(statx(folder, "", AtFlags::EMPTY_PATH, StatxFlags::empty())?
        .stx_attributes
        .contains(StatxAttributes::MOUNT_ROOT))
}

fn filesystem_identity(folder: &Dir, root: &Path) -> Result<String> {
    // Most filesystems derive their id from their UUID. XFS gives its device number, which a reboot can change.
    let id = match rustix::fs::fstatfs(folder)?.f_type {
        libc::XFS_SUPER_MAGIC => kernel::xfs_uuid(folder.as_fd())?.to_string(),
        _ => match fstatvfs(folder)?.f_fsid {
            0 => bail!("its kind of filesystem has no id to tell it from another"),
            id => format!("{id:016x}"),
        },
    };
    Ok(format!("filesystem {id} {}", root.display()))
}

/// `folder` is the device's own in sysfs.
fn device_identity(folder: &Path) -> io::Result<String> {
    let (drive, start) = (
        drive(folder)?,
        attribute(folder, "start").map(|start| format!(" from {start}")),
    );
    // Another drive can take the same address.
    let size = attribute(folder, "size")
        .filter(|_| drive.starts_with(NAMELESS))
        .map(|it| format!(", {it} sectors"));
    Ok([Some(drive), start, size].into_iter().flatten().collect())
}

fn drive(folder: &Path) -> io::Result<String> {
    let folder = folder
        .join(if attribute(folder, "start").is_some() {
            ".."
        } else {
            "."
        })
        .canonicalize()?;
    Ok(
        match NAMES.iter().find_map(|name| attribute(&folder, name)) {
            Some(name) => format!("device {name}"),
            None => format!("{NAMELESS}{}", address(&folder.to_string_lossy())),
        },
    )
}

/// Where a drive is plugged in: its path in sysfs, less the numbers that go by the order of discovery.
fn address(path: &str) -> String {
    let path = path.trim_start_matches("/sys/devices/");
    let bus = path
        .split_once("/block/")
        .filter(|_| !path.starts_with("virtual/"))
        .map_or(path, |(bus, _)| bus);
    let is_counted = |part: &&str| {
        ["virtio", "host", "target"]
            .iter()
            .any(|word| part.starts_with(word))
    };
    // A SCSI address begins with its host's number.
    let steady = |part| {
        if str::matches(part, ':').count() == 3 {
            part.trim_start_matches(char::is_numeric)
        } else {
            part
        }
    };
    bus.split('/')
        .filter(|part| !is_counted(part))
        .map(steady)
        .collect::<Vec<_>>()
        .join("/")
}

fn sysfs(device: u64) -> PathBuf {
    format!("/sys/dev/block/{}:{}", major(device), minor(device)).into()
}

fn attribute(folder: &Path, name: &str) -> Option<String> {
    Some(
        String::from_utf8_lossy(&fs::read(folder.join(name)).ok()?)
            .trim()
            .to_owned(),
    )
    .filter(|text| !text.is_empty())
}

#[cfg(test)]
mod tests {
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

    #[rstest::rstest]
    #[case::same_device(disk(1, None, None), disk(1, None, None), true)]
    #[case::partition_of(disk(1, None, None), disk(2, Some(1), None), true)]
    #[case::sibling_partitions(disk(3, Some(1), None), disk(2, Some(1), None), false)]
    #[case::mounted_partition(disk(1, None, None), disk(2, Some(1), Some("/")), true)]
    #[case::nested_mounts(disk(1, None, Some("/")), disk(1, None, Some("/a")), true)]
    #[case::sibling_mounts(disk(1, None, Some("/a")), disk(1, None, Some("/ab")), false)]
    fn overlap(#[case] one: Disk, #[case] two: Disk, #[case] expected: bool) {
        assert_eq!(
            (one.overlaps(&two), two.overlaps(&one)),
            (expected, expected)
        );
    }

    #[rstest::rstest]
    #[case("pci0000:00/0000:00:05.0/virtio2/block/vdb", "pci0000:00/0000:00:05.0")]
    #[case(
        "pci0000:00/0000:00:10.0/host2/target2:0:1/2:0:1:0/block/sdc",
        "pci0000:00/0000:00:10.0/:0:1:0"
    )]
    #[case("vbd-51728/block/xvdb", "vbd-51728")]
    #[case("virtual/block/ram1", "virtual/block/ram1")]
    fn an_address_has_nothing_that_a_reboot_renumbers(#[case] path: &str, #[case] expected: &str) {
        assert_eq!(address(&format!("/sys/devices/{path}")), expected);
    }

    #[rstest::rstest]
    #[case("device a", true)]
    #[case("device a from 2048", true)]
    #[case("device a, 16 sectors", true)]
    #[case("device ab", false)]
    #[case("filesystem a /", false)]
    fn a_drive_is_known_in_its_partitions_and_at_any_size(
        #[case] identity: &str,
        #[case] expected: bool,
    ) {
        assert_eq!(
            Disk {
                drive: Some("device a".into()),
                ..Disk::default()
            }
            .shares_drive_with(identity),
            expected
        );
    }
}
