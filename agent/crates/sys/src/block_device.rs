//! Lists the node's block devices, and reads what sysfs says of one. Nothing here waits for a disk.

use std::{
    fs, io,
    os::unix::fs::{FileTypeExt, MetadataExt},
    path::{Path, PathBuf},
};

use croft_model::{protocol::IoCounters, quantity::Bytes};
use rustix::fs::{CWD, FileType, Mode, major, minor, mknodat};

use crate::{dir::optional, loop_device::parse_device_number};

/// The unit in which sysfs counts, whatever the size of the device's own sectors.
const SECTOR_BYTES: u64 = 512;

/// A drive or a partition, by its device number. It need not exist.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct BlockDevice(pub u64);

impl BlockDevice {
    /// Lists every block device.
    pub fn all() -> io::Result<Vec<Self>> {
        let mut devices = Vec::new();
        for entry in fs::read_dir("/sys/dev/block")? {
            devices.extend(Self::parse(&entry?.file_name().to_string_lossy()));
        }
        devices.sort();
        Ok(devices)
    }

    /// Parses the kernel's form `major:minor`.
    pub fn parse(text: &str) -> Option<Self> {
        parse_device_number(text).map(Self)
    }

    /// Returns the device whose node is at `path`, if there is one.
    pub fn at(path: &Path) -> Option<Self> {
        let metadata = fs::metadata(path).ok()?;
        metadata
            .file_type()
            .is_block_device()
            .then(|| Self(metadata.rdev()))
    }

    /// Returns the device's directory in sysfs.
    pub fn directory(self) -> PathBuf {
        format!("/sys/dev/block/{self}").into()
    }

    /// Returns an attribute's text, or `None` if it is missing, unreadable or empty.
    pub fn attribute(self, name: &str) -> Option<String> {
        read_attribute(&self.directory().join(name))
    }

    /// Returns the path that the kernel gives the device in `/dev`.
    pub fn path(self) -> Option<PathBuf> {
        let event = self.attribute("uevent")?;
        let name = event
            .lines()
            .find_map(|line| line.strip_prefix("DEVNAME="))?;
        Some(Path::new("/dev").join(name))
    }

    /// Returns the device's size, which is zero if it is gone.
    pub fn size(self) -> Bytes {
        let sectors = self
            .attribute("size")
            .and_then(|text| text.parse::<u64>().ok());
        Bytes(sectors.unwrap_or(0) * SECTOR_BYTES)
    }

    /// Returns the drive that this is a partition of, or `None` for a drive.
    pub fn whole(self) -> Option<Self> {
        // Only a partition has this attribute.
        self.attribute("partition")?;
        Self::parse(&self.attribute("../dev")?)
    }

    /// Returns the name of a device that is built on this one, as those of LVM, RAID and LUKS are.
    pub fn holder(self) -> Option<String> {
        let first = fs::read_dir(self.directory().join("holders"))
            .ok()?
            .next()?
            .ok()?;
        Some(first.file_name().to_string_lossy().into_owned())
    }

    /// Returns the devices that LVM, RAID or LUKS has built this one on, at any depth.
    pub fn bases(self) -> Vec<Self> {
        let listed = fs::read_dir(self.whole().unwrap_or(self).directory().join("slaves"));
        let numbers = listed
            .into_iter()
            .flatten()
            .flatten()
            .filter_map(|entry| read_attribute(&entry.path().join("dev")));
        let direct = numbers.filter_map(|number| Self::parse(&number));
        direct
            .flat_map(|base| base.bases().into_iter().chain([base]))
            .collect()
    }

    /// Returns the I/O that the device has done since it appeared.
    pub fn counters(self) -> Option<IoCounters> {
        parse_stat(&self.attribute("stat")?)
    }

    /// Makes sure that the device has its node in `/dev`, and returns that path. A container's `/dev`
    /// shows the devices as they were when the container started.
    pub fn make_node(self) -> io::Result<PathBuf> {
        let path = self.path().ok_or(io::ErrorKind::NotFound)?;
        if Self::at(&path) != Some(self) {
            optional(fs::remove_file(&path))?;
            fs::create_dir_all(path.with_file_name(""))?;
            mknodat(
                CWD,
                &path,
                FileType::BlockDevice,
                Mode::RUSR | Mode::WUSR,
                self.0,
            )?;
        }
        Ok(path)
    }
}

impl std::fmt::Display for BlockDevice {
    /// Writes the kernel's form `major:minor`.
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{}:{}", major(self.0), minor(self.0))
    }
}

/// Returns the text of a file in sysfs, or `None` if it is missing, unreadable or empty.
pub fn read_attribute(path: &Path) -> Option<String> {
    let content = fs::read(path).ok()?;
    let text = String::from_utf8_lossy(&content).trim().to_owned();
    (!text.is_empty()).then_some(text)
}

/// Parses a device's `stat`, which starts with the operations, merges, sectors and milliseconds of
/// reads, and then those of writes (`Documentation/block/stat.rst`).
fn parse_stat(text: &str) -> Option<IoCounters> {
    let fields: Vec<u64> = text
        .split_whitespace()
        .map_while(|field| field.parse().ok())
        .collect();
    let pair = |index: usize| Some([*fields.get(index)?, *fields.get(index + 4)?]);

    let mut counters = IoCounters::default();
    counters.operations = pair(0)?;
    counters.bytes = pair(2)?.map(|sectors| sectors.saturating_mul(SECTOR_BYTES));
    counters.milliseconds = pair(3)?;
    Some(counters)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_and_writes_are_told_apart() {
        let counters = parse_stat("  1 2   3 4 5 6 7 8 0 10 11").unwrap();
        assert_eq!(counters.operations, [1, 5]);
        assert_eq!(counters.bytes, [3 * 512, 7 * 512]);
        assert_eq!(counters.milliseconds, [4, 8]);
        assert_eq!(parse_stat("1 2 3 4 5"), None);
    }
}
