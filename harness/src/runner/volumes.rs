//! Tracks the volume of each of a scenario's PVCs, so that steps can still find the volume after
//! the PVC and the PV are deleted, or while the API server is stopped.

use anyhow::{Context, Result};
use kube::api::ListParams;
use serde_json::Value;

use super::context::ScenarioContext;
use super::volume::Volume;
use crate::api::{self, PVC, items, text};
use crate::driver::Driver;
use crate::objects::{self, SELECTED_NODE};

const HOSTNAME_LABEL: &str = "kubernetes.io/hostname";

impl ScenarioContext<'_> {
    /// Returns the volume of the named PVC, first refreshing it if the API server is running.
    pub async fn volume_of(&self, claim: &str) -> Result<Volume> {
        if !self.api_stopped {
            let pvc = self.api.find(&self.id(PVC, claim)).await?;
            self.refresh_volume(claim, pvc.as_ref()).await?;
        }
        self.cached_volume(claim)
            .with_context(|| format!("the claim {claim} does not exist"))
    }

    /// Records the volume of every PVC and every VolumeSnapshot's snapshot, since the next step may
    /// delete the object or stop the API server.
    pub async fn refresh_volumes(&self) -> Result<()> {
        if self.api_stopped {
            return Ok(());
        }
        for pvc in self.api.list(PVC, &self.namespace).await? {
            self.refresh_volume(api::name(&pvc), Some(&pvc)).await?;
        }
        self.refresh_snapshots().await
    }

    fn cached_volume(&self, claim: &str) -> Option<Volume> {
        self.volumes.lock().unwrap().get(claim).cloned()
    }

    /// Updates what is known of a PVC's volume from its PVC and its PV, where they still exist.
    async fn refresh_volume(&self, claim: &str, pvc: Option<&Value>) -> Result<()> {
        let mut volume = self.cached_volume(claim).unwrap_or_default();

        if let Some(pvc) = pvc {
            let pv_name = match pvc["spec"]["volumeName"].as_str() {
                Some(name) => name.to_owned(),
                None => objects::dynamic_pv_name(pvc),
            };
            if pv_name != volume.name {
                volume = Volume {
                    name: pv_name,
                    ..Volume::default()
                };
            }
            if volume.node.is_none() {
                let selected_node = pvc["metadata"]["annotations"][SELECTED_NODE].as_str();
                volume.node = selected_node.map(String::from);
            }
        }
        if volume.name.is_empty() {
            return Ok(());
        }

        if let Some(pv) = self.api.find(&volume.id()).await? {
            volume.node = self.node_of_pv(&pv).await?.or(volume.node);
            volume.pv = pv;
        }

        self.run
            .auditor
            .set_volume_owner(&volume.name, &self.namespace);
        self.volumes.lock().unwrap().insert(claim.into(), volume);
        Ok(())
    }

    /// Returns the node that a PV's node affinity selects.
    pub async fn node_of_pv(&self, pv: &Value) -> Result<Option<String>> {
        let topology_key = &Driver::current().topology_key;
        let expressions = items(
            pv,
            "/spec/nodeAffinity/required/nodeSelectorTerms/0/matchExpressions",
        );
        let node_expression = expressions.iter().find(|expression| {
            expression["key"] == *topology_key || expression["key"] == HOSTNAME_LABEL
        });
        let Some(node_expression) = node_expression else {
            return Ok(None);
        };

        let value = text(node_expression, "/values/0");
        if self.cluster.nodes().iter().any(|node| node == value) {
            return Ok(Some(value.into()));
        }

        // The topology label differs from the node's name where that is not a valid label value.
        let selector = ListParams::default().labels(&format!("{topology_key}={value}"));
        let labelled_nodes = self.api.select("Node", "", selector).await?;
        Ok(labelled_nodes.first().map(|node| api::name(node).into()))
    }

    /// Returns the path of the pool that a volume is in.
    pub fn pool_path(&self, volume: &Volume) -> Result<String> {
        let pool_name = volume.pool_name().context("the claim has no volume yet")?;
        self.settings.pool_path(pool_name)
    }
}
