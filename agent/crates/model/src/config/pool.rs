//! The pools, as the configuration declares them.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
};

use anyhow::{Result, ensure};
use serde::{Deserialize, Deserializer, de::Error};

use super::{
    DevicePattern, Settings,
    path::{absolute, optional_absolute},
};
use crate::{names::DEFAULT_POOL, quantity::Bytes};

const MIB: u64 = 1 << 20;
/// The smallest size of an image pool: a little above the smallest filesystem of `mkfs.xfs`.
pub const MIN_IMAGE: Bytes = Bytes(320 << 20);

/// One entry of `pools`. It gives a node no pool, one, or with the type device one for each disk.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[non_exhaustive]
pub struct PoolEntry {
    /// The name by which a StorageClass's `pool` parameter selects the pool.
    #[serde(deserialize_with = "pool_name")]
    pub name: String,
    /// Where the pool's filesystem comes from.
    #[serde(rename = "type")]
    pub pool_type: PoolType,
    /// The pool's directory on the host, or the directory below which its disks are mounted.
    #[serde(deserialize_with = "absolute")]
    pub path: PathBuf,
    /// The disks of an entry of the type device.
    #[serde(default)]
    pub devices: Vec<DevicePattern>,
    /// The labels that a node must have, to have the pool.
    #[serde(default)]
    pub node_selector: BTreeMap<String, String>,
    /// Whether the pool takes no new volumes, on any node.
    #[serde(default)]
    pub retired: bool,
    /// Whether to refuse volumes whose size the filesystem would not enforce.
    #[serde(default = "default_enforce")]
    pub enforce: bool,
    /// The size of an image pool. Without it, the size is chosen once, from the free space.
    #[serde(default, deserialize_with = "image_size")]
    pub size: Option<ImageSize>,
    /// Where the disk of a filesystem pool is mounted: `path`, or a directory above it.
    #[serde(default, deserialize_with = "optional_absolute")]
    pub mount_point: Option<PathBuf>,
    /// Space that is never allocated to volumes.
    #[serde(default, deserialize_with = "reserve")]
    pub reserve: Bytes,
    /// How many times over the pool's space may be allocated.
    #[serde(default = "default_overcommit", deserialize_with = "overcommit")]
    pub overcommit: f64,
}

/// The `type` of an entry of `pools`.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum PoolType {
    /// A directory on a filesystem that the administrator mounts.
    Filesystem,
    /// An XFS image file that the agent makes and mounts.
    Image,
    /// Blank disks that the agent formats and mounts.
    Device,
}

/// The `size` of an image pool.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum ImageSize {
    Exact(Bytes),
    /// A share of the filesystem that holds the image.
    Percent(u8),
}

impl ImageSize {
    /// Returns the size of the image, on a filesystem of `total` bytes.
    pub fn on(self, total: u64) -> Bytes {
        match self {
            Self::Exact(size) => size,
            Self::Percent(percent) => Bytes(total / 100 * u64::from(percent) / MIB * MIB),
        }
    }
}

/// The released settings of one pool. The fields are those of [`PoolEntry`].
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "PoolEntry")]
pub struct PoolConfig {
    pub name: String,
    pub kind: PoolKind,
    pub path: PathBuf,
    pub enforce: bool,
    pub size: Option<Bytes>,
    pub mount_point: Option<PathBuf>,
    pub reserve: Bytes,
    pub overcommit: f64,
}

/// The released variants of [`PoolType`].
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum PoolKind {
    Filesystem,
    Image,
}

impl From<&PoolConfig> for PoolEntry {
    fn from(config: &PoolConfig) -> Self {
        Self {
            name: config.name.clone(),
            pool_type: match config.kind {
                PoolKind::Filesystem => PoolType::Filesystem,
                PoolKind::Image => PoolType::Image,
            },
            path: config.path.clone(),
            enforce: config.enforce,
            size: config.size.map(ImageSize::Exact),
            mount_point: config.mount_point.clone(),
            reserve: config.reserve,
            overcommit: config.overcommit,
            ..Self::built_in()
        }
    }
}

impl TryFrom<PoolEntry> for PoolConfig {
    type Error = String;

    /// Fails if that would drop a setting.
    fn try_from(entry: PoolEntry) -> Result<Self, String> {
        let config = entry.config();
        if entry != PoolEntry::from(&config) {
            return Err("it has settings that only `PoolEntry` can hold".into());
        }
        Ok(config)
    }
}

impl PoolEntry {
    /// Returns the pool that a node has if the configuration has no `pools` key.
    pub(super) fn built_in() -> Self {
        Self {
            name: DEFAULT_POOL.into(),
            pool_type: PoolType::Filesystem,
            path: "/var/lib/croft".into(),
            devices: Vec::new(),
            node_selector: BTreeMap::new(),
            retired: false,
            enforce: default_enforce(),
            size: None,
            mount_point: None,
            reserve: Bytes(0),
            overcommit: default_overcommit(),
        }
    }

    /// Returns as much of the entry as the released type can hold.
    pub(super) fn config(&self) -> PoolConfig {
        PoolConfig {
            name: self.name.clone(),
            kind: match self.pool_type {
                PoolType::Image => PoolKind::Image,
                PoolType::Filesystem | PoolType::Device => PoolKind::Filesystem,
            },
            path: self.path.clone(),
            enforce: self.enforce,
            size: match self.size {
                Some(ImageSize::Exact(size)) => Some(size),
                _ => None,
            },
            mount_point: self.mount_point.clone(),
            reserve: self.reserve,
            overcommit: self.overcommit,
        }
    }

    /// Returns the settings of the pool on one of this entry's disks, given that pool's name.
    pub fn for_disk(&self, pool: &str) -> Self {
        let disk = pool.rsplit('.').next().unwrap_or_default();
        let path = self.path.join(disk);
        Self {
            name: pool.into(),
            mount_point: Some(path.clone()),
            path,
            ..self.clone()
        }
    }

    /// Returns true if a node with these labels has the pool.
    pub fn selects(&self, labels: &BTreeMap<String, String>) -> bool {
        let mut wanted = self.node_selector.iter();
        wanted.all(|(key, value)| labels.get(key) == Some(value))
    }

    /// Checks that the pool has only the settings that apply to its type.
    fn check_type(&self) -> Result<()> {
        let name = &self.name;
        ensure!(
            self.size.is_none() || self.pool_type == PoolType::Image,
            "pool {name} has a size, which needs type: image"
        );
        let is_device = self.pool_type == PoolType::Device;
        ensure!(
            is_device || self.devices.is_empty(),
            "pool {name} has devices, which needs type: device"
        );
        ensure!(
            !is_device || !self.devices.is_empty(),
            "pool {name} needs devices, such as [/dev/disk/by-id/nvme-*]"
        );
        if let Some(mount_point) = &self.mount_point {
            ensure!(
                self.pool_type == PoolType::Filesystem,
                "pool {name} has a mountPoint, which needs type: filesystem"
            );
            ensure!(
                self.path.starts_with(mount_point),
                "the mountPoint of pool {name} must be its path or a folder above it"
            );
        }
        Ok(())
    }
}

/// Checks each pool by itself, against the agent's directories and against the other pools.
pub(super) fn check(settings: &Settings) -> Result<()> {
    let config = &settings.config;
    ensure!(
        !config.pools.is_empty(),
        "pools is empty: list at least one"
    );

    let mut names = BTreeSet::new();
    for (index, pool) in settings.pools.iter().enumerate() {
        let PoolEntry { name, path, .. } = pool;
        ensure!(names.insert(name), "two pools are named {name}");
        pool.check_type()?;

        ensure!(
            !config.state_dir.starts_with(path),
            "stateDir is inside pool {name}: it must stay behind when the pool's disk goes missing"
        );
        ensure!(
            !path.starts_with(&config.kubelet_dir),
            "pool {name} is inside kubeletDir, which kubelet cleans"
        );
        for earlier in &config.pools[..index] {
            let overlap = path.starts_with(&earlier.path) || earlier.path.starts_with(path);
            ensure!(
                !overlap,
                "the paths of pools {} and {name} overlap",
                earlier.name
            );
        }
    }
    Ok(())
}

fn default_enforce() -> bool {
    true
}

fn default_overcommit() -> f64 {
    1.0
}

fn pool_name<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    let name = String::deserialize(deserializer)?;
    let is_allowed = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-');
    if !(1..=63).contains(&name.len()) || !name.bytes().all(is_allowed) {
        let message = format!("pool name {name:?} must be 1 to 63 of a-z, 0-9 and -");
        return Err(D::Error::custom(message));
    }
    Ok(name)
}

/// Reads the size of an image pool: a percentage, or a quantity that is rounded up to mebibytes.
fn image_size<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<ImageSize>, D::Error> {
    let text = String::deserialize(deserializer)?;
    if let Some(number) = text.strip_suffix('%') {
        return match number.parse() {
            Ok(percent @ 1..=100) => Ok(Some(ImageSize::Percent(percent))),
            _ => Err(D::Error::custom(format!(
                "size is {text}; use a whole number from 1% to 100%"
            ))),
        };
    }

    let size: Bytes = text
        .parse()
        .map_err(|error| D::Error::custom(format!("size {error}")))?;
    if size < MIN_IMAGE {
        let message = format!("size is {size}, and must be at least {MIN_IMAGE}");
        return Err(D::Error::custom(message));
    }
    Ok(Some(ImageSize::Exact(size.round_up(MIB))))
}

fn reserve<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Bytes, D::Error> {
    String::deserialize(deserializer)?
        .parse()
        .map_err(|error| D::Error::custom(format!("reserve {error}")))
}

fn overcommit<'de, D: Deserializer<'de>>(deserializer: D) -> Result<f64, D::Error> {
    let ratio = f64::deserialize(deserializer)?;
    if !(1.0..=100.0).contains(&ratio) {
        let message = format!("overcommit is {ratio}; use a ratio from 1 to 100, such as 1.5");
        return Err(D::Error::custom(message));
    }
    Ok(ratio)
}
