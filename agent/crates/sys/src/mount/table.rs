//! The kernel's mount table. It can be read even when a mounted filesystem has failed.

use std::{
    collections::BTreeMap,
    ffi::{OsStr, OsString},
    io,
    os::unix::ffi::OsStringExt,
    path::{Path, PathBuf},
};

use croft_model::volume::VolumeId;
use rustix::fs::{AtFlags, StatxFlags, statx};
use uuid::Uuid;

use crate::{
    dir::{Dir, proc_fd_path},
    loop_device,
};

/// One entry of the mount table.
#[derive(Debug, PartialEq)]
pub struct Mount {
    /// The device number of the mounted filesystem.
    pub device: u64,
    /// What is mounted, as a path within its filesystem.
    pub root: PathBuf,
    /// Where it is mounted.
    pub point: PathBuf,
    /// The backing file of the mounted filesystem, if that may be an isolated volume's.
    pub image: Option<PathBuf>,
    /// The flags of this mount, as opposed to those of its filesystem.
    pub flags: Vec<String>,
}

impl Mount {
    /// Returns true if this mounts the volume's directory, filesystem or device, or something
    /// inside the volume, as a `subPath` does.
    ///
    /// This goes by names alone, and any pod can choose the names in a `subPath`. To learn whether a
    /// volume is in use, ask [`PoolMounts`].
    pub fn uses_volume(&self, id: &VolumeId) -> bool {
        self.volume_names().any(|name| name == id.as_str())
    }

    /// Returns true if this is a mount that publishes the volume, or kubelet's copy of one.
    pub fn publishes(&self, id: &VolumeId) -> bool {
        self.uses_volume(id) && !self.is_sub_path()
    }

    /// Returns the volume that this mount [`publishes`](Self::publishes) to a pod, if any.
    pub fn published_volume(&self) -> Option<VolumeId> {
        self.pod().filter(|_| !self.is_sub_path())?;
        VolumeId::new(self.volume_names().last()?.to_str()?).ok()
    }

    /// Returns true if kubelet made this mount for a `subPath`, whose root a pod has chosen.
    pub fn is_sub_path(&self) -> bool {
        self.point.iter().any(|part| part == "volume-subpaths")
    }

    /// Returns true if nothing can be written through this mount.
    pub fn is_read_only(&self) -> bool {
        self.flags.iter().any(|flag| flag == "ro")
    }

    /// Returns the UID of the pod that kubelet made this mount for. That follows `pods` in the path
    /// of a filesystem, and ends the path of a block device.
    pub fn pod(&self) -> Option<Uuid> {
        let parse = |name: &OsStr| name.to_str()?.parse().ok();
        let mut pairs = self.point.iter().zip(self.point.iter().skip(1));
        let in_pods = pairs.find_map(|(parent, name)| parse(name).filter(|_| parent == "pods"));

        let is_device = self.point.iter().any(|part| part == "volumeDevices");
        in_pods.or(parse(self.point.file_name()?).filter(|_| is_device))
    }

    /// Returns true if this mounts the whole of an isolated volume.
    pub fn is_filesystem_of(&self, id: &VolumeId) -> bool {
        self.root == Path::new("/") && self.uses_volume(id)
    }

    /// Returns true if this mounts a block volume's node for the loop device named `device`.
    pub fn mounts_device(&self, id: &VolumeId, device: &str) -> bool {
        self.publishes(id) && self.root.iter().any(|part| part == device)
    }

    /// Returns true if this [uses](Self::uses_volume) the volume, or could be the volume after its
    /// directory was moved: it is on one of the pools' `devices` or on a backing file, and its
    /// paths name no other volume.
    pub fn may_be_volume(&self, id: &VolumeId, devices: &[u64]) -> bool {
        if self.uses_volume(id) {
            return true;
        }

        let is_in_a_pool = devices.contains(&self.device) || self.image.is_some();
        let is_another_volume = self
            .volume_names()
            .any(|name| !name.to_string_lossy().starts_with(id.as_str()));
        is_in_a_pool && !is_another_volume
    }

    /// Returns each path component that follows `volumes`, in the backing file and in the root.
    fn volume_names(&self) -> impl Iterator<Item = &OsStr> {
        let paths = self.image.iter().chain([&self.root]);
        paths
            .flat_map(|path| path.iter().zip(path.iter().skip(1)))
            .filter(|(parent, _)| *parent == "volumes")
            .map(|(_, name)| name)
    }
}

/// The mounts of one pool's volumes.
pub struct PoolMounts {
    mounts: Vec<Mount>,
    /// Where the pool's `volumes/` is, unless the pool has just been unmounted.
    volumes: Option<Location>,
}

impl PoolMounts {
    /// Reads the mount table, for the pool that has this directory of volumes.
    pub fn read(volumes: &Dir) -> io::Result<Self> {
        let table = read_with_ids()?;
        Ok(Self {
            volumes: Location::of(volumes, &table)?,
            mounts: table.into_iter().map(|(_, mount)| mount).collect(),
        })
    }

    /// Returns the mounts of a volume, and of anything inside it.
    pub fn of<'a>(&'a self, id: &'a VolumeId) -> impl Iterator<Item = &'a Mount> {
        self.mounts.iter().filter(move |mount| {
            mount.uses_volume(id) && (!mount.is_sub_path() || self.is_inside_volume(mount, id))
        })
    }

    fn is_inside_volume(&self, mount: &Mount, id: &VolumeId) -> bool {
        let Some(Location { device, path }) = &self.volumes else {
            return true;
        };
        let image_directory = mount.image.as_deref().and_then(Path::parent);
        let is_in_image = image_directory.is_some_and(|path| path.ends_with(id.as_str()));
        is_in_image || (mount.device == *device && mount.root.starts_with(path.join(id.as_str())))
    }
}

/// A directory, in the terms of the mount table.
struct Location {
    device: u64,
    /// The directory's path within its filesystem.
    path: PathBuf,
}

impl Location {
    /// Returns `None` if the directory's mount is not in the table.
    fn of(directory: &Dir, table: &[(u64, Mount)]) -> io::Result<Option<Self>> {
        let mount_id = statx(directory, "", AtFlags::EMPTY_PATH, StatxFlags::MNT_ID)?.stx_mnt_id;
        let Some((_, mount)) = table.iter().find(|(id, _)| *id == mount_id) else {
            return Ok(None);
        };

        let absolute = std::fs::read_link(proc_fd_path(directory))?;
        let relative = absolute.strip_prefix(&mount.point).ok();
        Ok(relative.map(|relative| Self {
            device: mount.device,
            path: mount.root.join(relative),
        }))
    }
}

/// Returns the device number that the mount table has for a directory's filesystem. That is not
/// always its `st_dev`: Btrfs makes one up for each subvolume.
pub fn device_of(directory: &Dir) -> io::Result<Option<u64>> {
    let location = Location::of(directory, &read_with_ids()?)?;
    Ok(location.map(|location| location.device))
}

/// Reads the mounts that this process sees, in the kernel's order.
pub fn read() -> io::Result<Vec<Mount>> {
    let table = read_with_ids()?;
    Ok(table.into_iter().map(|(_, mount)| mount).collect())
}

fn read_with_ids() -> io::Result<Vec<(u64, Mount)>> {
    let table = std::fs::read("/proc/self/mountinfo")?;
    let lines = table
        .split(|byte| *byte == b'\n')
        .filter(|line| !line.is_empty());

    let mut images_by_device = BTreeMap::new();
    let mut mounts = Vec::new();
    for line in lines {
        // Fail, because a line that is skipped could be the one that says a volume is in use.
        let Some((id, mut mount)) = parse_line(line) else {
            return Err(io::Error::other("malformed line in /proc/self/mountinfo"));
        };
        mount.image = images_by_device
            .entry(mount.device)
            .or_insert_with(|| loop_device::backing_file_of(mount.device))
            .clone();
        mounts.push((id, mount));
    }
    Ok(mounts)
}

/// Returns the mount that is visible at `point`: the last of those that are stacked there.
pub fn at<'a>(mounts: &'a [Mount], point: &Path) -> Option<&'a Mount> {
    mounts.iter().rfind(|mount| mount.point == point)
}

/// Parses a line of `mountinfo`, which `proc_pid_mountinfo(5)` describes, into the mount's ID and
/// the mount. Leaves `image` unset.
fn parse_line(line: &[u8]) -> Option<(u64, Mount)> {
    let mut fields = line.split(|byte| *byte == b' ');
    let id = str::from_utf8(fields.next()?).ok()?.parse().ok()?;
    let _parent_id = fields.next()?;
    let device = str::from_utf8(fields.next()?).ok()?;
    let root = fields.next()?;
    let point = fields.next()?;
    let flags = str::from_utf8(fields.next()?).ok()?;

    let mount = Mount {
        device: loop_device::parse_device_number(device)?,
        root: unescape(root)?,
        point: unescape(point)?,
        image: None,
        flags: flags.split(',').map(String::from).collect(),
    };
    Some((id, mount))
}

/// Decodes a path, in which the kernel writes white space and backslashes as a backslash and three
/// octal digits.
fn unescape(field: &[u8]) -> Option<PathBuf> {
    let mut pieces = field.split(|byte| *byte == b'\\');
    let mut path = pieces.next()?.to_vec();
    for piece in pieces {
        let (code, rest) = piece.split_at_checked(3)?;
        path.push(u8::from_str_radix(str::from_utf8(code).ok()?, 8).ok()?);
        path.extend(rest);
    }
    Some(OsString::from_vec(path).into())
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    #[rstest]
    #[case("/volumes/a", true)]
    #[case("/srv/pool/volumes/a/sub/path", true)]
    #[case("/volumes/a//deleted", true)]
    #[case("/volumes/ab", false)]
    #[case("/", false)]
    fn finds_mounts_of_a_volume(#[case] root: &str, #[case] expected: bool) {
        let line = format!(r"9 1 7:3 {root} /a\040b\134 ro,noatime shared:1 - xfs /dev/x rw");
        let (id, mount) = parse_line(line.as_bytes()).unwrap();
        assert_eq!(id, 9);
        assert_eq!(mount.device, 0x703);
        assert_eq!(mount.point.to_str(), Some(r"/a b\"));
        assert_eq!(mount.flags, ["ro", "noatime"]);
        assert_eq!(mount.reaches(&VolumeId::new("a").unwrap()), expected);
    }
}
