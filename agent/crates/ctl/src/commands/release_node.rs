//! `release-node`: deletes the PVCs and PVs of a node that is gone. It touches no data.

use anyhow::{Result, ensure};
use croft_kube::{
    lost_volume::{
        Releaser,
        plan::{awaited_node, has_lost_its_node},
    },
    node::{node_of, ready_status, topology_value},
    objects::read,
};
use k8s_openapi::api::core::v1::PersistentVolume;
use kube::ResourceExt;

use crate::{
    console::{Confirmation, say, warn},
    inventory::Inventory,
    release,
    session::{Session, parse_name},
    snapshots,
};

const EXAMPLES: &str = "Examples:
  # See which PVCs, pods and PVs would be deleted
  kubectl croft release-node worker-3 --dry-run";

/// The arguments of `release-node`.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct ReleaseNode {
    /// The node, whose Node must be deleted or have stopped reporting. Make sure that it is off.
    #[arg(value_parser = parse_name)]
    node: String,
    #[command(flatten)]
    confirmation: Confirmation,
}

impl ReleaseNode {
    /// Releases the node's PVs, and lets the PVCs that are waiting for the node choose another.
    pub async fn run(self, session: &Session) -> Result<()> {
        let node = &self.node;
        self.require_node_gone(session).await?;
        let inventory = Inventory::collect_from(session, |other| other != node).await?;
        inventory.warn_of_unreachable_nodes();
        snapshots::warn_of_missing(session, &inventory, node).await;

        let pvs = self.select_pvs(&inventory);
        let pending_pvcs: Vec<_> = inventory
            .pvcs
            .iter()
            .filter(|pvc| awaited_node(pvc) == Some(node))
            .collect();

        let mut steps = release::plan_steps(session, &inventory, &pvs).await?;
        for pvc in &pending_pvcs {
            let namespace = pvc.namespace().unwrap_or_default();
            let name = pvc.name_any();
            steps.push(format!("let claim {namespace}/{name} choose another node"));
        }
        if steps.is_empty() {
            say(format!("Nothing is left on {node}."));
            return Ok(());
        }
        steps.push(format!(
            "leave the data; if {node} returns, it is listed as orphaned"
        ));
        if !self.confirmation.confirm(&steps)? {
            return Ok(());
        }

        let releaser = Releaser {
            client: &session.client,
            namespace: session.croft_namespace(),
            force_pods: true,
            say: &say,
        };
        for pv in pvs {
            // The node may come back at any time.
            self.require_node_gone(session).await?;
            releaser.release(pv).await?;
        }
        for pvc in pending_pvcs {
            releaser.unselect(pvc).await?;
        }
        say(format!("released {node}"));
        Ok(())
    }

    /// Returns the node's PVs, and leaves out with a warning any that another node could mount.
    fn select_pvs<'a>(&self, inventory: &'a Inventory) -> Vec<&'a PersistentVolume> {
        let topology = topology_value(&self.node);
        let mut pvs = Vec::new();
        for pv in &inventory.pvs {
            if node_of(pv).as_ref() != Some(&topology) {
                continue;
            }

            let all_nodes = inventory.nodes.iter();
            let other_nodes = all_nodes.filter(|node| node.name_any() != self.node);
            if has_lost_its_node(pv, other_nodes) {
                pvs.push(pv);
            } else {
                warn(format!(
                    "leaving PV {}: its affinity admits a node that exists",
                    pv.name_any()
                ));
            }
        }
        pvs
    }

    /// Fails unless the Node is deleted or its kubelet has stopped reporting.
    async fn require_node_gone(&self, session: &Session) -> Result<()> {
        let name = &self.node;
        let node = read(&session.cluster_api(), name).await?;
        let is_gone = node.is_none_or(|node| ready_status(&node) == "Unknown");
        ensure!(is_gone, "node {name} is alive: its kubelet still reports");
        Ok(())
    }
}
