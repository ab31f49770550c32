//! Labels each PVC and PV with the node whose agent must watch it, so that the API server need not
//! send every change to every node. It runs with the setting `watchByLabel`.
//!
//! One agent, chosen by a Lease, watches all objects and writes the labels. Every agent, that one
//! too, works only on what is labelled for it.
//!
//! A missing or wrong label hides an object from its node, and that must only ever cause a delay.
//! So an agent asks the labeller before each step that rests on an object *not* existing:
//!
//! | Step | Rests on | The agent waits for |
//! |---|---|---|
//! | Deleting a Released PV's data | No other PV names the volume | [`is_release_checked`] |
//! | Erasing an expired volume | No PV names it | [`Labeller::all_pvs_labelled`] |
//! | Initialising a blank disk | No PV names an earlier pool | [`Labeller::all_pvs_labelled`] |
//!
//! | Module | Job |
//! |---|---|
//! | `plan` | Says which labels an object should have |
//! | `lease` | Chooses the agent that labels |
//! | `work` | Watches all objects, and writes their labels |

mod lease;
mod plan;
mod work;

use std::sync::atomic::AtomicBool;

use anyhow::Result;
use croft_kube::readiness::TaskStatus;
use croft_model::names::{ALL_NODES, Node, WATCHED_BY_LABEL};
use kube::Client;
use tokio::sync::watch;

pub use self::plan::is_release_checked;
use self::{lease::Election, work::Work};

/// Returns the label selector for the PVCs and PVs that a node's agent watches.
pub fn selector(node: &Node) -> String {
    format!("{WATCHED_BY_LABEL} in ({},{ALL_NODES})", node.topology)
}

/// Returns the label selectors under which a waiting clone can be found. An object only ever moves
/// from the first to the second, so lists in this order miss none.
pub fn selectors_for_clones() -> [String; 2] {
    [
        format!("!{WATCHED_BY_LABEL}"),
        format!("{WATCHED_BY_LABEL}={ALL_NODES}"),
    ]
}

/// An agent's part in labelling. It outlives the restart of its task.
#[derive(Default)]
pub struct Labeller {
    /// Signals each renewal of the Lease that says that every PV has its label.
    confirmations: watch::Sender<()>,
}

impl Labeller {
    /// Follows the Lease, and labels the cluster's objects whenever this node holds it.
    pub async fn run(
        &self,
        client: Client,
        namespace: &str,
        node: &Node,
        status: TaskStatus,
    ) -> Result<()> {
        let election = Election::new(client.clone(), namespace, node);
        let lead = async {
            loop {
                let lease = election.win().await?;
                tracing::info!("this agent now labels the cluster's PVCs and PVs");

                let are_pvs_labelled = AtomicBool::new(false);
                let work = Work::new(client.clone(), node, &are_pvs_labelled);
                tokio::select! {
                    lost = election.hold(lease, &are_pvs_labelled) => lost?,
                    failed = work.run() => failed?,
                }
                tracing::info!("another agent has taken over labelling");
            }
        };
        tokio::select! {
            failed = election.follow(&self.confirmations, status) => failed,
            failed = lead => failed,
        }
    }

    /// Waits until the labeller says anew that every PV has its label. While there is a labeller,
    /// that takes a few seconds.
    pub async fn all_pvs_labelled(&self) {
        let mut confirmations = self.confirmations.subscribe();
        confirmations.changed().await.ok();
    }
}
