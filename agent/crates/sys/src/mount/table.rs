//! The kernel's mount table. It can be read even when a mounted filesystem has failed.

use std::{
    collections::BTreeMap,
    ffi::{OsStr, OsString},
    io,
    os::unix::ffi::OsStringExt,
    path::{Path, PathBuf},
};

use croft_model::volume::VolumeId;

use crate::loop_device;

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
    pub fn uses_volume(&self, id: &VolumeId) -> bool {
        self.volume_names().any(|name| name == id.as_str())
    }

    /// Returns true if this mounts the whole of an isolated volume.
    pub fn is_filesystem_of(&self, id: &VolumeId) -> bool {
        self.root == Path::new("/") && self.uses_volume(id)
    }

    /// Returns true if this mounts a block volume's node for the loop device named `device`.
    pub fn mounts_device(&self, id: &VolumeId, device: &str) -> bool {
        self.uses_volume(id) && self.root.iter().any(|part| part == device)
    }

    /// Returns true if this [`reaches`](Self::reaches) the volume, or could be the volume after its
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

/// Reads the mounts that this process sees, in the kernel's order.
pub fn read() -> io::Result<Vec<Mount>> {
    let table = std::fs::read("/proc/self/mountinfo")?;
    let lines = table
        .split(|byte| *byte == b'\n')
        .filter(|line| !line.is_empty());

    let mut images_by_device = BTreeMap::new();
    let mut mounts = Vec::new();
    for line in lines {
        // Fail, because a line that is skipped could be the one that says a volume is in use.
        let Some(mut mount) = parse_line(line) else {
            return Err(io::Error::other("malformed line in /proc/self/mountinfo"));
        };
        mount.image = images_by_device
            .entry(mount.device)
            .or_insert_with(|| loop_device::backing_file_of(mount.device))
            .clone();
        mounts.push(mount);
    }
    Ok(mounts)
}

/// Returns the mount that is visible at `point`: the last of those that are stacked there.
pub fn at<'a>(mounts: &'a [Mount], point: &Path) -> Option<&'a Mount> {
    mounts.iter().rfind(|mount| mount.point == point)
}

/// Parses a line of `mountinfo`, which `proc_pid_mountinfo(5)` describes. Leaves `image` unset.
fn parse_line(line: &[u8]) -> Option<Mount> {
    // The first two fields are the IDs of the mount and of its parent.
    let mut fields = line.split(|byte| *byte == b' ').skip(2);
    let device = str::from_utf8(fields.next()?).ok()?;
    let root = fields.next()?;
    let point = fields.next()?;
    let flags = str::from_utf8(fields.next()?).ok()?;

    Some(Mount {
        device: loop_device::parse_device_number(device)?,
        root: unescape(root)?,
        point: unescape(point)?,
        image: None,
        flags: flags.split(',').map(String::from).collect(),
    })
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
        let mount = parse_line(line.as_bytes()).unwrap();
        assert_eq!(mount.device, 0x703);
        assert_eq!(mount.point.to_str(), Some(r"/a b\"));
        assert_eq!(mount.flags, ["ro", "noatime"]);
        assert_eq!(mount.reaches(&VolumeId::new("a").unwrap()), expected);
    }
}
