//! Disks that a scenario puts in the lab's discovery directories, and their static PVs.

use anyhow::{Result, bail};
use serde_json::Value;

use super::OBJECT_TIMEOUT;
use super::context::ScenarioContext;
use crate::api::{Id, PV, text};
use crate::objects;
use crate::wait;

/// A disk that the scenario declares at `/mnt/DIR/ENTRY`. The agent publishes it as a PV of the
/// StorageClass `local-DIR`.
pub struct StaticDisk<'a> {
    /// The scenario's name for the disk.
    pub name: &'a str,
    pub path: &'a str,
    pub pv_name: String,
}

impl ScenarioContext<'_> {
    /// Returns the declared disks that are in a discovery directory.
    pub fn static_disks(&self) -> Vec<StaticDisk<'_>> {
        let mut disks = Vec::new();
        for (node, declared) in &self.scenario.nodes {
            for (name, disk) in &declared.disks {
                let path = disk.path.as_deref().unwrap_or_default();
                if let Some(under_mnt) = path.strip_prefix("/mnt/")
                    && let Some((dir, entry)) = under_mnt.split_once('/')
                {
                    let class = format!("local-{dir}");
                    let pv_name = static_pv_name(entry, &self.node(node), &class);
                    disks.push(StaticDisk {
                        name,
                        path,
                        pv_name,
                    });
                }
            }
        }
        disks
    }

    /// Deletes the PVs of the static disks, once the disks are unplugged. A leftover PV would keep
    /// a later scenario's disk at the same path from being published.
    pub async fn delete_static_pvs(&self) -> Result<()> {
        let disks = self.static_disks();
        if disks.is_empty() {
            return Ok(());
        }

        let belongs_to_scenario = |pv: &&Value| {
            let path = text(pv, "/spec/local/path");
            let declared = disks.iter().any(|disk| disk.path == path);
            let claimed = text(pv, "/spec/claimRef/namespace") == self.namespace;
            declared || (!path.is_empty() && claimed)
        };
        let delete_remaining = || async {
            let pvs = self.api.list(PV, "").await?;
            let remaining: Vec<_> = pvs.iter().filter(belongs_to_scenario).map(Id::of).collect();
            for id in &remaining {
                objects::force_delete(self.api, id).await?;
            }

            if let Some(id) = remaining.first() {
                bail!("{id} cannot be deleted");
            }
            Ok(())
        };
        wait::until(OBJECT_TIMEOUT, delete_remaining).await
    }
}

/// Predicts the name that the agent gives a static PV, which holds a 32-bit FNV-1a hash.
fn static_pv_name(entry: &str, node: &str, class: &str) -> String {
    const FNV_OFFSET_BASIS: u32 = 2_166_136_261;
    const FNV_PRIME: u32 = 16_777_619;

    let mut hash = FNV_OFFSET_BASIS;
    for byte in format!("{entry}{node}{class}").bytes() {
        hash = (hash ^ u32::from(byte)).wrapping_mul(FNV_PRIME);
    }
    format!("local-pv-{hash:x}")
}
