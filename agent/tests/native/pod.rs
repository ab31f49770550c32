//! A volume that is published for a pod, without a running agent.

use std::{
    fs::{self, File},
    os::unix::fs::MetadataExt,
    path::PathBuf,
    thread,
};

use croft_model::{mount_options::Options, volume::VolumeId};
use croft_pool::Pool;
use croft_sys::mount::{Error, Target};

use crate::host::{Host, id, wait_until};

/// Whether a pod may write to its volume.
#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    ReadWrite,
    ReadOnly,
}

/// A pod's mount of one volume. Dropping the pod unpublishes the volume.
pub struct Pod {
    /// The target path: a directory, or the device node of a block volume.
    pub path: PathBuf,
    volume: VolumeId,
    kubelet_dir: PathBuf,
}

impl Pod {
    /// Publishes `volume` read-write for the pod `name`.
    pub fn writer(host: &Host, pool: &Pool, volume: &str, name: &str) -> Self {
        Self::new(host, pool, volume, name, Access::ReadWrite)
    }

    /// Publishes `volume` read-only for the pod `name`.
    pub fn reader(host: &Host, pool: &Pool, volume: &str, name: &str) -> Self {
        Self::new(host, pool, volume, name, Access::ReadOnly)
    }

    fn new(host: &Host, pool: &Pool, volume: &str, name: &str, access: Access) -> Self {
        let pod = Self {
            path: host.path("kubelet/pods").join(name),
            volume: id(volume),
            kubelet_dir: host.path("kubelet"),
        };
        pod.publish(pool, access).unwrap();
        pod
    }

    /// Publishes the volume at the pod's path. Kubelet may repeat this call at any time.
    pub fn publish(&self, pool: &Pool, access: Access) -> Result<(), Error> {
        let target = Target::resolve(&self.kubelet_dir, &self.path)?;
        let options = Options::parse(&[], access == Access::ReadOnly).unwrap();
        let exclusive = false;
        pool.with_mount_source(&self.volume, |source| {
            target.publish(&self.volume, source, options, exclusive)
        })
        .unwrap()
    }

    fn unpublish(&self) -> Result<(), Error> {
        Target::resolve(&self.kubelet_dir, &self.path)?.unpublish(&self.volume)
    }

    /// Opens a block volume's device for reading and writing.
    pub fn open_device(&self) -> File {
        File::options()
            .read(true)
            .write(true)
            .open(&self.path)
            .unwrap()
    }

    /// Reads a sysfs attribute of a block volume's loop device.
    pub fn device_attribute(&self, name: &str) -> String {
        let device = fs::metadata(&self.path).unwrap().rdev();
        let path = format!("/sys/dev/block/7:{}/{name}", rustix::fs::minor(device));
        fs::read_to_string(path).unwrap().trim().into()
    }
}

impl Drop for Pod {
    fn drop(&mut self) {
        let unpublished = wait_until(|| self.unpublish().is_ok());
        assert!(unpublished || thread::panicking());
    }
}
