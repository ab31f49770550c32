//! Disks that a scenario puts in the lab's discovery folders, and their PVs.

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::act::SETTLE;
use super::stage::ScenarioContext;
use crate::api::{Id, VOLUME, text};
use crate::scenario::variable;
use crate::wait;

impl ScenarioContext<'_> {
    /// Each declared disk under `/mnt/FOLDER/`: its name, its path, and its PV in the class `local-FOLDER`.
    fn static_disks(&self) -> Vec<(&str, &str, String)> {
        let mut found = Vec::new();
        for (node, declared) in &self.scenario.nodes {
            for (name, disk) in &declared.disks {
                let path = disk.path.as_deref().unwrap_or_default();
                if let Some((folder, entry)) = path
                    .strip_prefix("/mnt/")
                    .and_then(|rest| rest.split_once('/'))
                {
                    let seed = format!("{entry}{}local-{folder}", self.node(node));
                    let fnv = seed.bytes().fold(2_166_136_261_u32, |sum, b| {
                        (sum ^ u32::from(b)).wrapping_mul(16_777_619)
                    });
                    found.push((name.as_str(), path, format!("local-pv-{fnv:x}")));
                }
            }
        }
        found
    }

    pub fn disk_variables(&self) -> Vec<(String, String)> {
        self.static_disks()
            .into_iter()
            .map(|(name, _, volume)| (variable("DISK", name), volume))
            .collect()
    }

    /// Once the disks are unplugged, removes their PVs, which would otherwise hold the paths against later disks.
    pub async fn forget_static_volumes(&self) -> Result<()> {
        let disks = self.static_disks();
        let is_ours = |volume: &&Value| {
            let path = text(volume, "/spec/local/path");
            disks.iter().any(|(_, declared, _)| *declared == path)
                || !path.is_empty() && text(volume, "/spec/claimRef/namespace") == self.namespace
        };
        let gone = || async {
            let volumes = self.api.list(VOLUME, "").await?;
            let left: Vec<_> = volumes.iter().filter(is_ours).map(Id::of).collect();
            for id in &left {
                self.api.delete(id).await?;
                self.api
                    .patch(id, &json!({ "metadata": { "finalizers": null } }))
                    .await
                    .ok();
            }
            ensure!(left.is_empty(), "{} cannot be deleted", left[0]);
            Ok(())
        };
        if disks.is_empty() {
            Ok(())
        } else {
            wait::until(SETTLE, gone).await
        }
    }
}
