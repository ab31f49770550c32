//! Finds out where the installed agent keeps its files on a node.

use anyhow::{Context, Result, anyhow};
use serde::Deserialize;

use crate::api::{Api, Id, text};
use crate::driver::{Driver, Feature};
use crate::{suggest, yaml};

/// kubelet's root directory, unless a scenario or a chart value moves it.
pub const DEFAULT_KUBELET_DIR: &str = "/var/lib/kubelet";

/// The part of the agent's configuration that says where its files are on a node.
#[derive(Debug, Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Settings {
    /// kubelet's root directory.
    pub kubelet_dir: String,
    /// The directory where the agent keeps its state, outside any pool.
    pub state_dir: Option<String>,
    pub pools: Vec<Pool>,
}

/// One pool in the agent's configuration.
#[derive(Debug, Clone, Deserialize)]
pub struct Pool {
    pub name: String,
    /// The pool's directory on a node.
    pub path: String,
    /// Whether the pool enforces quotas. Left out, it does.
    pub enforce: Option<bool>,
    #[serde(rename = "type")]
    kind: Option<String>,
}

impl Settings {
    /// Fetches and parses the configuration, and fails if croft is not installed. For a driver
    /// with no chart, the profile says it all.
    pub async fn read(api: &Api) -> Result<Self> {
        let driver = Driver::current();
        let Some(chart) = &driver.chart else {
            return Ok(Self::from_profile(driver));
        };

        let namespace = super::namespace();
        let config_map = api
            .find(&Id::new("ConfigMap", namespace, &chart.config_map))
            .await?
            .with_context(|| format!("croft is not installed in the namespace {namespace}"))?;

        yaml::parse(text(&config_map, "/data/config.yaml")).map_err(|problem| {
            anyhow!(
                "the agent's configuration, line {}: {}",
                problem.line,
                problem.message
            )
        })
    }

    fn from_profile(driver: &Driver) -> Self {
        let pools = driver.pools.iter().map(|(name, path)| Pool {
            name: name.clone(),
            path: path.clone(),
            enforce: Some(driver.features.contains(&Feature::Quotas)),
            kind: None,
        });
        Self {
            kubelet_dir: DEFAULT_KUBELET_DIR.into(),
            state_dir: None,
            pools: pools.collect(),
        }
    }

    /// Returns the directory of the pool that a PV names. A pool on a disk that the agent formatted
    /// is called `ENTRY.DISK`, and is mounted at `DISK` below its entry's path.
    pub fn pool_path(&self, name: &str) -> Result<String> {
        match name.split_once('.').filter(|_| self.pool(name).is_err()) {
            Some((entry, disk)) => Ok(format!("{}/{disk}", self.pool(entry)?.path)),
            None => Ok(self.pool(name)?.path.clone()),
        }
    }

    /// Returns true if `path` is that of an entry of the type device. That directory is no pool
    /// itself: it holds a pool for each disk.
    pub fn is_device_entry(&self, path: &str) -> bool {
        let mut pools = self.pools.iter();
        pools.any(|pool| pool.path == path && pool.kind.as_deref() == Some("device"))
    }

    /// Returns the pool with this name, and fails if none is configured.
    pub fn pool(&self, name: &str) -> Result<&Pool> {
        let found = self.pools.iter().find(|pool| pool.name == name);
        found.with_context(|| {
            let known_names = self.pools.iter().map(|pool| pool.name.as_str());
            suggest::unknown("pool", name, known_names)
        })
    }
}
