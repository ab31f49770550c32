//! Labels each PVC and PV with the node whose agent must watch it, so that the API server need not
//! send every change to every node. It runs with the setting `watchByLabel`.
//!
//! One agent, chosen by a Lease, watches all objects and writes the labels. Every agent, that one
//! too, works only on what is labelled for it.
//!
//! A missing or wrong label hides an object from its node, and that must only ever cause a delay.
//! So an agent does not trust its cache before a step that rests on an object *not* existing:
//!
//! | Step | Rests on | The agent |
//! |---|---|---|
//! | Deleting a Released PV's data | No other PV or clone needs it | Calls [`Labeller::check_release`] |
//! | Erasing an expired volume | No PV names it | Searches all live PVs |
//! | Initialising a blank disk | No PV names an earlier pool | Waits for [`Labeller::all_pvs_labelled`], once after its start |
//!
//! | Module | Job |
//! |---|---|
//! | `plan` | Says which labels an object should have |
//! | `lease` | Chooses the agent that labels |
//! | `release` | Requests and answers the check before a deletion |
//! | `work` | Watches all objects, and writes their labels |

mod lease;
mod plan;
mod release;
mod work;

use std::{
    sync::{Mutex, atomic::AtomicBool},
    time::Instant,
};

use anyhow::Result;
use croft_kube::{objects, readiness::TaskStatus};
use croft_model::{
    names::{ALL_NODES, Node, RELEASE_CHECKED_LABEL, WATCHED_BY_LABEL},
    sync::lock,
};
use k8s_openapi::api::core::v1::PersistentVolume;
use kube::{Api, Client};
use serde_json::json;
use tokio::sync::watch;

use self::{
    lease::Election,
    release::{Next, Requests},
    work::Work,
};

/// Returns the label selector for the PVCs and PVs that a node's agent watches.
pub fn selector(node: &Node) -> String {
    format!("{WATCHED_BY_LABEL} in ({},{ALL_NODES})", node.topology)
}

/// Returns the label selector for waiting clones. Once a release has been checked, it finds every
/// clone of that volume.
pub fn selector_for_clones() -> String {
    format!("{WATCHED_BY_LABEL}={ALL_NODES}")
}

/// An agent's part in labelling. It outlives the restart of its task.
#[derive(Default)]
pub struct Labeller {
    /// Signals each renewal of the Lease that says that every PV has its label.
    confirmations: watch::Sender<()>,
    requests: Mutex<Requests>,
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

    /// Returns true if the cache that `pv` is from has every PV that names its volume. Otherwise
    /// sees to it that a check is requested. The answer changes the PV.
    pub async fn check_release(
        &self,
        api: &Api<PersistentVolume>,
        pv: &PersistentVolume,
    ) -> Result<bool> {
        let now = Instant::now();
        let next = lock(&self.requests).next(pv, now);
        if let Next::Request(value) = &next {
            let change = json!({ "metadata": { "labels": { RELEASE_CHECKED_LABEL: value } } });
            if let Some(requested) = objects::try_patch(api, pv, change).await? {
                lock(&self.requests).note(&requested, now);
            }
        }
        Ok(next == Next::Delete)
    }

    /// Voids the PV's check, once its volume is deleted or held back. The PV or clone that holds it
    /// back could later lose its label, and that would look like its deletion.
    pub fn forget_check(&self, pv: &PersistentVolume) {
        lock(&self.requests).forget(pv);
    }

    /// Waits until the labeller says anew that every PV has its label. While there is a labeller,
    /// that takes a few seconds.
    pub async fn all_pvs_labelled(&self) {
        let mut confirmations = self.confirmations.subscribe();
        confirmations.changed().await.ok();
    }
}
