//! The kernel's mount table. It can be read even when a mounted filesystem has failed.

use std::{
    collections::BTreeMap,
    ffi::{OsStr, OsString},
    io,
    os::unix::ffi::OsStringExt,
    path::{Path, PathBuf},
};

use crate::loop_device;
use croft_model::volume::VolumeId;

#[derive(Debug, PartialEq)]
pub struct Mount {
    pub device: u64,
    /// What is mounted, as a path within its filesystem.
    pub root: PathBuf,
    pub point: PathBuf,
    /// The file that its filesystem is in, if that may be an isolated volume's.
    pub image: Option<PathBuf>,
    /// The flags of this mount, as opposed to those of its filesystem.
    pub flags: Vec<String>,
}

impl Mount {
    /// Whether this mounts the volume's directory, filesystem or device, or something inside as a `subPath` does.
    pub fn reaches(&self, id: &VolumeId) -> bool {
        self.volumes().any(|name| name == id.as_str())
    }

    /// Whether this mounts the whole of an isolated volume.
    pub fn is_filesystem_of(&self, id: &VolumeId) -> bool {
        self.root == Path::new("/") && self.reaches(id)
    }

    /// Whether this mounts the node of this loop device of a block volume.
    pub fn binds(&self, id: &VolumeId, device: &str) -> bool {
        self.reaches(id) && self.root.iter().any(|part| part == device)
    }

    /// As [`reaches`](Self::reaches), or else the directory may have been moved since it was mounted: it is on
    /// one of the pools' `devices`, and is no other volume.
    pub fn may_be(&self, id: &VolumeId, devices: &[u64]) -> bool {
        let is_another = self
            .volumes()
            .any(|name| !name.to_string_lossy().starts_with(id.as_str()));
        self.reaches(id)
            || ((devices.contains(&self.device) || self.image.is_some()) && !is_another)
    }

    /// Each name that follows `volumes` in its paths.
    fn volumes(&self) -> impl Iterator<Item = &OsStr> {
        let pairs = self
            .image
            .iter()
            .chain([&self.root])
            .flat_map(|path| path.iter().zip(path.iter().skip(1)));
        pairs
            .filter(|(folder, _)| *folder == "volumes")
            .map(|(_, name)| name)
    }
}

pub fn read() -> io::Result<Vec<Mount>> {
    let table = std::fs::read("/proc/self/mountinfo")?;
    let lines = table
        .split(|byte| *byte == b'\n')
        .filter(|line| !line.is_empty());
    let mut images = BTreeMap::new();
    let read = |line| {
        // A line that is skipped could be the one that says a volume is in use.
        let mount = parse(line)
            .ok_or_else(|| io::Error::other("malformed line in /proc/self/mountinfo"))?;
        let image = images
            .entry(mount.device)
            .or_insert_with(|| loop_device::image_behind(mount.device))
            .clone();
        Ok(Mount { image, ..mount })
    };
    lines.map(read).collect()
}

/// The mount that is visible at `point`.
pub fn at<'a>(mounts: &'a [Mount], point: &Path) -> Option<&'a Mount> {
    mounts.iter().rfind(|mount| mount.point == point)
}

fn parse(line: &[u8]) -> Option<Mount> {
    let mut fields = line.split(|byte| *byte == b' ').skip(2);
    let (major, minor) = str::from_utf8(fields.next()?).ok()?.split_once(':')?;
    Some(Mount {
        device: rustix::fs::makedev(major.parse().ok()?, minor.parse().ok()?),
        root: unescape(fields.next()?)?,
        point: unescape(fields.next()?)?,
        image: None,
        flags: str::from_utf8(fields.next()?)
            .ok()?
            .split(',')
            .map(String::from)
            .collect(),
    })
}

/// The kernel writes white space and backslashes as a backslash and three octal digits.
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
        let mount = parse(
            format!(r"9 1 7:3 {root} /a\040b\134 ro,noatime shared:1 - xfs /dev/x rw").as_bytes(),
        )
        .unwrap();
        assert_eq!(
            (mount.device, mount.point.to_str()),
            (0x703, Some(r"/a b\"))
        );
        assert_eq!(mount.flags, ["ro", "noatime"]);
        assert_eq!(mount.reaches(&VolumeId::new("a").unwrap()), expected);
    }
}
