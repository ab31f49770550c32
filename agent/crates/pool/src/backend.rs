//! The types of pool. Each yields a filesystem that is mounted at the pool's path, and the rest of
//! the crate works on that filesystem without knowing where it came from.
//!
//! A new type of pool is a variant of [`Backend`] and a file in `backend/`.

pub mod device;
mod image;

use croft_model::config::{Config, PoolEntry, PoolType};

use self::{device::Device, image::Image};
use crate::{Error, Fault, Pool};

/// What provides a pool's filesystem.
pub enum Backend {
    /// An existing filesystem, which the administrator mounts and grows.
    Filesystem,
    /// An XFS in an image file, which the agent creates, mounts and grows.
    Image(Image),
    /// An XFS on a disk, which `croft-devices` formats and mounts, and the pool grows.
    Device(Device),
}

impl Backend {
    /// Describes the backend of a configured pool, without touching any disk.
    pub fn new(agent: &Config, pool: &PoolEntry) -> Self {
        match pool.pool_type {
            PoolType::Image => Self::Image(Image::new(agent, pool)),
            PoolType::Device => Self::Device(Device::default()),
            _ => Self::Filesystem,
        }
    }

    /// Mounts the pool's filesystem, if that is the agent's job. Every operation calls this first,
    /// so it must be cheap when the filesystem is already mounted.
    ///
    /// A backend may create a filesystem only if `require_new_pool` succeeds. Otherwise an empty
    /// disk would take the place of a missing one.
    pub fn mount(&self, require_new_pool: impl FnOnce() -> Result<(), Fault>) -> Result<(), Fault> {
        match self {
            Self::Filesystem => Ok(()),
            Self::Image(image) => image.mount(require_new_pool),
            Self::Device(device) => device.require_no_problem(),
        }
    }
}

impl Pool {
    /// Brings an image pool up to its configured size, and a device pool up to that of its disk.
    /// After a failure the pool serves as it did before.
    pub fn grow_filesystem(&self) -> Result<(), Error> {
        match &self.backend {
            Backend::Filesystem => Ok(()),
            Backend::Image(image) => self.with_disk(|_| image.grow()),
            Backend::Device(device) => self.with_disk(|disk| device.grow(disk)),
        }
    }

    /// Tells a device pool why its disk is not mounted, or with `None` that it is.
    pub fn set_disk_problem(&self, problem: Option<String>) {
        if let Backend::Device(device) = &self.backend {
            device.set_problem(problem);
        }
    }

    /// Returns the number of an image pool's allocation groups, if growth has left it too many.
    pub fn excessive_groups(&self) -> Result<Option<u32>, Error> {
        match &self.backend {
            Backend::Filesystem | Backend::Device(_) => Ok(None),
            Backend::Image(image) => self.with_disk(|_| image.excessive_groups()),
        }
    }
}
