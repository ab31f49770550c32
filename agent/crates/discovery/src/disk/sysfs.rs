//! Reads a block device's attributes from sysfs.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use rustix::fs::{major, makedev, minor};

/// The index of "write sectors" among the fields of a device's `stat` file.
const SECTORS_WRITTEN_FIELD: usize = 6;

/// The directory of a drive or a partition in sysfs.
pub(super) struct SysfsDir(PathBuf);

impl SysfsDir {
    /// Returns the directory of the device with this number, which need not exist.
    pub fn of_device(device: u64) -> Self {
        Self(format!("/sys/dev/block/{}:{}", major(device), minor(device)).into())
    }

    /// Returns the directory's path.
    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Returns an attribute's text, or `None` if it is missing, unreadable or empty.
    pub fn attribute(&self, name: &str) -> Option<String> {
        let content = fs::read(self.0.join(name)).ok()?;
        let text = String::from_utf8_lossy(&content).trim().to_owned();
        (!text.is_empty()).then_some(text)
    }

    /// Returns the canonical directory of the drive: the parent of a partition, or else this one.
    pub fn drive(&self) -> io::Result<Self> {
        let is_partition = self.attribute("start").is_some();
        let drive = self.0.join(if is_partition { ".." } else { "." });
        Ok(Self(drive.canonicalize()?))
    }

    /// Returns the number of the device that this is a partition of, or `None` for a drive.
    pub fn whole_device(&self) -> Option<u64> {
        // Only a partition has this attribute.
        self.attribute("partition")?;

        let number = self.attribute("../dev")?;
        let (major, minor) = number.split_once(':')?;
        Some(makedev(major.parse().ok()?, minor.parse().ok()?))
    }

    /// Returns the kernel's count of the sectors written to the device.
    pub fn sectors_written(&self) -> Option<String> {
        let statistics = self.attribute("stat")?;
        let count = statistics.split_whitespace().nth(SECTORS_WRITTEN_FIELD)?;
        Some(count.into())
    }
}
