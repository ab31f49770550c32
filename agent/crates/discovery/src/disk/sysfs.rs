//! Reads a block device's attributes from sysfs.

use std::{
    io,
    path::{Path, PathBuf},
};

use croft_sys::block_device::{BlockDevice, read_attribute};

/// The directory of a drive or a partition in sysfs.
pub(super) struct SysfsDir(PathBuf);

impl SysfsDir {
    /// Returns the directory of the device with this number, which need not exist.
    pub fn of_device(device: u64) -> Self {
        Self(BlockDevice(device).directory())
    }

    /// Returns the directory's path.
    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Returns an attribute's text, or `None` if it is missing, unreadable or empty.
    pub fn attribute(&self, name: &str) -> Option<String> {
        read_attribute(&self.0.join(name))
    }

    /// Returns the canonical directory of the drive: the parent of a partition, or else this one.
    pub fn drive(&self) -> io::Result<Self> {
        let is_partition = self.attribute("start").is_some();
        let drive = self.0.join(if is_partition { ".." } else { "." });
        Ok(Self(drive.canonicalize()?))
    }
}
