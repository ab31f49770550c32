//! Steps 7 and 8 of a rebind: creates the PVC, waits until Kubernetes has bound it, and puts the
//! PV's reclaim policy back.

use anyhow::{Context, Result, ensure};
use croft_kube::{
    lost_volume::plan::name_each_other,
    objects::{read, try_patch},
    pv,
    pvc::{self, SELECTED_NODE},
    request::{call, is_conflict},
    retry::Waiter,
};
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use kube::{ResourceExt, api::PostParams};
use serde_json::json;

use super::{Outcome, Rebind, abandon, is_terminating, manifests, owners, quota};
use crate::console::{say, warn};

impl Rebind<'_> {
    /// Binds the reserved PV to its PVC. If there is no PVC and the job creates none, waits only
    /// until the PV is Available.
    pub(super) async fn bind_pvc(&self) -> Result<Outcome> {
        let job = &self.job;
        let waiter = Waiter::default();
        loop {
            let pv = read(&self.pvs, &job.pv_name).await?;
            let pv = pv.context("the PV was deleted meanwhile")?;

            let is_settled = match read(&self.pvcs, &job.pvc_name).await? {
                None if job.creates_pvc() => {
                    self.create_pvc(&pv).await?;
                    false
                }
                None => pv::phase(&pv) == "Available",
                Some(pvc) if pvc::volume_name(&pvc).is_some_and(|name| name != job.pv_name) => {
                    return self.give_up_taken_name().await;
                }
                Some(pvc) if has_stale_selected_node(&pvc, &job.node) => {
                    self.update_selected_node(&pvc).await?;
                    false
                }
                Some(pvc) => is_bound(&pvc, &pv),
            };

            if is_settled && self.try_restore_policy(&pv).await? {
                self.print_result(&pv);
                return Ok(Outcome::Complete);
            }
            let problem = format!(
                "claim {} has not bound; kubectl describe says why",
                job.pvc()
            );
            waiter.wait(&problem).await?;
        }
    }

    /// Creates the PVC for `pv`, unless one of its name has appeared.
    async fn create_pvc(&self, pv: &PersistentVolume) -> Result<()> {
        let job = &self.job;
        let mut pvc = manifests::new_pvc(job, pv);
        for warning in owners::remove_missing(self.session, &mut pvc).await {
            warn(warning);
        }

        let params = PostParams::default();
        let waiter = Waiter::default();
        loop {
            match call("create the claim", self.pvcs.create(&params, &pvc)).await {
                Ok(_) => {
                    say(format!("created claim {}", job.pvc()));
                    return Ok(());
                }
                Err(error) if is_conflict(&error) => return Ok(()),
                // A quota counts the old PVC until the quota controller has seen its deletion.
                Err(error) if job.old_pvc.is_some() && quota::exceeded_name(&error).is_some() => {
                    waiter.wait(&error.to_string()).await?;
                }
                Err(error) => return Err(error),
            }
        }
    }

    /// Ends the job because something else has created the PVC and bound it to another PV. The old
    /// PVC's manifest is saved elsewhere first, since the job's ConfigMap is about to be deleted.
    async fn give_up_taken_name(&self) -> Result<Outcome> {
        let job = &self.job;
        let pvc_name = job.pvc();
        // `recover` cannot bind the original PV of an import, so an undo fails and stays saved.
        ensure!(
            job.handle().is_some(),
            "something else made claim {pvc_name} and bound it; stop that, and delete the claim"
        );

        let mut saved = String::new();
        if let Some(old_pvc) = &job.old_pvc {
            let config_map = abandon::save_manifest(self.session, old_pvc).await?;
            saved = format!(", and the earlier claim is saved in ConfigMap {config_map}");
        }

        let pv_name = &job.pv_name;
        let policy = &job.reclaim_policy;
        Ok(Outcome::Incomplete(format!(
            "something else made claim {pvc_name} and bound it to another volume. \
             The data is retained in PV {pv_name}; stop whatever made the claim, \
             and run kubectl croft recover {pv_name} --replace. Its policy was {policy}{saved}"
        )))
    }

    /// Sets the PVC's selected node to the job's node, or removes it if the PVC names no PV yet.
    ///
    /// The admission policy lets only the selected node report on a PVC's expansion. The change
    /// also makes Kubernetes reconcile a Lost PVC at once, and not at its next resync.
    async fn update_selected_node(&self, pvc: &PersistentVolumeClaim) -> Result<()> {
        let names_pv = pvc::volume_name(pvc).is_some();
        let node = names_pv.then_some(&self.job.node);
        let change = json!({ "metadata": { "annotations": { SELECTED_NODE: node } } });
        try_patch(&self.pvcs, pvc, change).await?;
        Ok(())
    }

    /// Gives the PV its final reclaim policy. Returns false if it has changed since it was read.
    async fn try_restore_policy(&self, pv: &PersistentVolume) -> Result<bool> {
        let policy = &self.job.reclaim_policy;
        let change = json!({ "spec": { "persistentVolumeReclaimPolicy": policy } });
        Ok(try_patch(&self.pvs, pv, change).await?.is_some())
    }

    fn print_result(&self, pv: &PersistentVolume) {
        let pvc_name = self.job.pvc();
        let pv_name = &self.job.pv_name;
        let node = &self.job.node;
        if pv::phase(pv) == "Bound" {
            say(format!("claim {pvc_name} is bound to {pv_name} on {node}"));
        } else {
            say(format!("PV {pv_name} on {node} waits for claim {pvc_name}"));
        }
    }
}

/// Returns true if the PVC has selected a node other than `node`, or is Lost and has selected none.
fn has_stale_selected_node(pvc: &PersistentVolumeClaim, node: &str) -> bool {
    match pvc.annotations().get(SELECTED_NODE) {
        Some(selected) => selected != node,
        None => pvc::phase(pvc) == Some("Lost"),
    }
}

fn is_bound(pvc: &PersistentVolumeClaim, pv: &PersistentVolume) -> bool {
    !is_terminating(pvc)
        && pvc::phase(pvc) == Some("Bound")
        && pv::phase(pv) == "Bound"
        && name_each_other(pv, pvc)
}
