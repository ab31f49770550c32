//! The kernel's mount table. It can be read even when a mounted filesystem has failed.

use std::{
    ffi::{OsStr, OsString},
    io,
    os::unix::ffi::OsStringExt,
    path::{Path, PathBuf},
};

use crate::volume::VolumeId;

#[derive(Debug, PartialEq)]
pub struct Mount {
    pub device: u64,
    /// What is mounted, as a path within its filesystem.
    pub root: PathBuf,
    pub point: PathBuf,
    /// The flags of this mount, as opposed to those of its filesystem.
    pub flags: Vec<String>,
}

impl Mount {
    /// Whether this mounts the volume's directory, or something inside it as a `subPath` does.
    pub fn reaches(&self, id: &VolumeId) -> bool {
        let parts: Vec<&OsStr> = self.root.iter().collect();
        parts.windows(2).any(|pair| pair[0] == "volumes" && pair[1] == id.as_str())
    }

    /// As [`reaches`](Self::reaches), or else the directory may have been moved since it was mounted: it is on
    /// one of the pools' `devices`, and is no other volume.
    pub fn may_be(&self, id: &VolumeId, devices: &[u64]) -> bool {
        let parts: Vec<_> = self.root.iter().map(OsStr::to_string_lossy).collect();
        let is_another = parts.windows(2).any(|pair| pair[0] == "volumes" && !pair[1].starts_with(id.as_str()));
        self.reaches(id) || (devices.contains(&self.device) && !is_another)
    }
}

pub fn read() -> io::Result<Vec<Mount>> {
    let table = std::fs::read("/proc/self/mountinfo")?;
    let lines = table.split(|byte| *byte == b'\n').filter(|line| !line.is_empty());
    // A line that is skipped could be the one that says a volume is in use.
    lines.map(|line| parse(line).ok_or_else(|| io::Error::other("malformed line in /proc/self/mountinfo"))).collect()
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
        flags: str::from_utf8(fields.next()?).ok()?.split(',').map(String::from).collect(),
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
        let mount =
            parse(format!(r"9 1 7:3 {root} /a\040b\134 ro,noatime shared:1 - xfs /dev/x rw").as_bytes()).unwrap();
        assert_eq!((mount.device, mount.point.to_str()), (0x703, Some(r"/a b\")));
        assert_eq!(mount.flags, ["ro", "noatime"]);
        assert_eq!(mount.reaches(&VolumeId::new("a").unwrap()), expected);
    }
}
