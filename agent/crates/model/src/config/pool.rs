//! The pools, as the configuration declares them.

use std::{collections::BTreeSet, path::PathBuf};

use anyhow::{Result, ensure};
use serde::{Deserialize, Deserializer, de::Error};

use super::{
    Config,
    path::{absolute, optional_absolute},
};
use crate::{names::DEFAULT_POOL, quantity::Bytes};

/// The smallest size of an image pool: a little above the smallest filesystem of `mkfs.xfs`.
pub const MIN_IMAGE: Bytes = Bytes(320 << 20);

/// One entry of `pools`.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct PoolConfig {
    /// The name by which a StorageClass's `pool` parameter selects the pool.
    #[serde(deserialize_with = "pool_name")]
    pub name: String,
    /// Where the pool's filesystem comes from.
    #[serde(rename = "type")]
    pub kind: PoolKind,
    /// The pool's directory on the host.
    #[serde(deserialize_with = "absolute")]
    pub path: PathBuf,
    /// Whether to refuse volumes whose size the filesystem would not enforce.
    #[serde(default = "default_enforce")]
    pub enforce: bool,
    /// The size of an image pool. Without it, the size is chosen once, from the free space.
    #[serde(default, deserialize_with = "image_size")]
    pub size: Option<Bytes>,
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

/// The `type` of a pool.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum PoolKind {
    /// A directory on a filesystem that the administrator mounts.
    Filesystem,
    /// An XFS image file that the agent makes and mounts.
    Image,
}

impl PoolConfig {
    /// Returns the pool that a node has if the configuration has no `pools` key.
    pub(super) fn built_in() -> Self {
        Self {
            name: DEFAULT_POOL.into(),
            kind: PoolKind::Filesystem,
            path: "/var/lib/croft".into(),
            enforce: default_enforce(),
            size: None,
            mount_point: None,
            reserve: Bytes(0),
            overcommit: default_overcommit(),
        }
    }

    /// Checks that the pool has only the settings that apply to its type.
    fn check_type(&self) -> Result<()> {
        let name = &self.name;
        ensure!(
            self.size.is_none() || self.kind == PoolKind::Image,
            "pool {name} has a size, which needs type: image"
        );
        if let Some(mount_point) = &self.mount_point {
            ensure!(
                self.kind == PoolKind::Filesystem,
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
pub(super) fn check(config: &Config) -> Result<()> {
    ensure!(
        !config.pools.is_empty(),
        "pools is empty: list at least one"
    );

    let mut names = BTreeSet::new();
    for (index, pool) in config.pools.iter().enumerate() {
        let PoolConfig { name, path, .. } = pool;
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

/// Reads the size of an image pool, and rounds it up to whole mebibytes.
fn image_size<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Bytes>, D::Error> {
    let size: Bytes = String::deserialize(deserializer)?
        .parse()
        .map_err(|error| D::Error::custom(format!("size {error}")))?;
    if size < MIN_IMAGE {
        let message = format!("size is {size}, and must be at least {MIN_IMAGE}");
        return Err(D::Error::custom(message));
    }
    Ok(Some(size.round_up(1 << 20)))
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
