//! Reads the installed agent's configuration from its ConfigMap.

use anyhow::{Context, Result, anyhow};
use serde::Deserialize;

use super::NAMESPACE;
use crate::api::{Api, Id, text};
use crate::{suggest, yaml};

/// The part of the agent's configuration that says where its files are on a node.
#[derive(Debug, Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Settings {
    /// kubelet's root directory.
    pub kubelet_dir: String,
    /// The directory where the agent keeps its state, outside any pool.
    pub state_dir: String,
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
}

impl Settings {
    /// Fetches and parses the configuration. Fails if croft is not installed.
    pub async fn read(api: &Api) -> Result<Self> {
        let config_map = api
            .find(&Id::new("ConfigMap", NAMESPACE, "croft"))
            .await?
            .with_context(|| format!("croft is not installed in the namespace {NAMESPACE}"))?;

        yaml::parse(text(&config_map, "/data/config.yaml")).map_err(|problem| {
            anyhow!(
                "the agent's configuration, line {}: {}",
                problem.line,
                problem.message
            )
        })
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
