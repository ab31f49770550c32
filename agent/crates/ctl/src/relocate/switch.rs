//! Points the PVC at the copy, and ends the move.
//!
//! A PV's node and pool are immutable, so the PV is replaced by one of the same name. The PVC keeps
//! its UID, and is Lost for the moment in between.

use anyhow::{Context, Result, ensure};
use croft_kube::{
    node::node_of,
    objects::{create, read, read_with_uid, try_patch},
    pv::{self, retain::delete_keeping_data},
    pvc::{self, SELECTED_NODE},
    request::ignore_conflict,
    retry::Waiter,
};
use croft_model::{
    protocol::{Address, TransferWork, Work},
    volume::original_handle,
};
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use kube::ResourceExt;
use serde_json::json;

use super::{Mover, Stage};
use crate::{
    agent::Agent,
    rebind::{is_terminating, manifests, preflight},
    table::format_duration,
};

impl Mover<'_> {
    /// Gives the PVC a PV that names the copy, and makes the copy writable.
    pub(super) async fn switch(&mut self) -> Result<()> {
        let copy = self
            .details
            .copy
            .as_ref()
            .context("the saved job has no copy")?;
        let pv = self
            .replace_pv(&manifests::new_pv(&self.job, Some(copy))?)
            .await?;
        if self.details.stage == Stage::Switching {
            self.say(format!("replaced PV {}", self.job.pv_name));
            self.advance_to(Stage::Activating).await?;
        }

        let pv_uid = pv.uid().unwrap_or_default();
        self.ask_target::<()>(TransferWork::Activate {
            moving: self.target(),
            pv_uid,
        })
        .await?;
        self.say(format!("the copy on {} has taken over", self.job.node));
        self.bind(&self.job.node).await
    }

    /// Frees the pods that wait for the original, retires that, and deletes the job.
    pub(super) async fn finish(&self) -> Result<()> {
        let source_node = &self.details.source_node;
        self.free_waiting_pods(source_node).await?;

        let original = if self.is_alive(source_node).await? == Some(true) {
            self.retire_original().await?
        } else {
            format!("{source_node} does not answer; if it returns, purge the original there")
        };

        // The scheduler may have placed a pod just before it saw the new PV.
        self.free_waiting_pods(source_node).await?;
        self.job.replace(self.session, None).await?;
        self.say(format!(
            "moved to pool {} on {}; {original}",
            self.details.target.pool, self.job.node
        ));
        Ok(())
    }

    /// Has the source keep the original as a deleted volume, or erase it. Says which.
    async fn retire_original(&self) -> Result<String> {
        let keep_seconds = self.options.keep_seconds(Some(&self.details));
        self.ask_source::<()>(TransferWork::Retire {
            moving: self.source(),
            keep_seconds,
        })
        .await?;

        let source_node = &self.details.source_node;
        let name = original_handle(self.details.transfer);
        if keep_seconds > 0 {
            let time = format_duration(keep_seconds);
            return Ok(format!(
                "the original is kept on {source_node} for {time}, as {name}"
            ));
        }

        let volume = Address {
            handle: name,
            ..self.details.source.clone()
        };
        let agent = Agent::on_node(self.session, source_node).await?;
        agent
            .run::<()>(
                self.session,
                Work::Purge {
                    volume,
                    pv_uid: None,
                },
            )
            .await?;
        Ok("the original is erased".into())
    }

    /// Makes the PV name the same node and pool as `wanted`, and returns it. A new PV has the policy
    /// Retain.
    pub(super) async fn replace_pv(&self, wanted: &PersistentVolume) -> Result<PersistentVolume> {
        let api = self.session.cluster_api();
        let name = &self.job.pv_name;
        let claim_uid = self.details.claim_uid.as_str();
        let reserved = manifests::reserved_pv(wanted, &self.job, Some(claim_uid));
        let waiter = Waiter::default();
        loop {
            let Some(live) = read(&api, name).await? else {
                ignore_conflict(create(&api, &reserved).await)?;
                continue;
            };
            let is_own = manifests::points_at_job_data(&live, &self.job)
                && pv::claim_uid(&live) == Some(claim_uid);
            ensure!(
                is_own,
                "PV {name} has been given to other data or another claim"
            );
            if is_same_place(&live, wanted) && !is_terminating(&live) {
                return Ok(live);
            }

            waiter.wait(&format!("PV {name} keeps changing")).await?;
            preflight::check_pv_creation(self.session, &reserved)
                .await
                .context("the PV was not deleted, since it might not come back")?;
            let even_if_bound = true;
            delete_keeping_data(&self.session.client, &live, even_if_bound).await?;
        }
    }

    /// Waits until the PVC is Bound to its PV on `node`, and gives the PV its reclaim policy back.
    pub(super) async fn bind(&self, node: &str) -> Result<()> {
        let pvs = self.session.cluster_api::<PersistentVolume>();
        let pvcs = self
            .session
            .namespaced_api::<PersistentVolumeClaim>(&self.job.namespace);
        let waiter = Waiter::default();
        loop {
            let pv = read(&pvs, &self.job.pv_name)
                .await?
                .context("the PV was deleted meanwhile")?;
            let claim = read_with_uid(&pvcs, &self.job.pvc_name, &self.details.claim_uid).await?;
            let is_settled = match &claim {
                Some(claim) => {
                    pv::in_phase(&pv, "Bound") && self.reconcile_selected_node(claim, node).await?
                }
                None => true,
            };
            let policy =
                json!({ "spec": { "persistentVolumeReclaimPolicy": self.job.reclaim_policy } });
            if is_settled && try_patch(&pvs, &pv, policy).await?.is_some() {
                return Ok(());
            }
            waiter
                .wait(&format!(
                    "claim {} has not bound; kubectl describe says why",
                    self.job.pvc()
                ))
                .await?;
        }
    }

    /// Returns true if the PVC is Bound, and has selected `node`.
    ///
    /// The admission policy lets only the selected node report on a PVC's expansion. Any change also
    /// makes Kubernetes reconcile a Lost PVC at once, and not at its next resync.
    async fn reconcile_selected_node(
        &self,
        claim: &PersistentVolumeClaim,
        node: &str,
    ) -> Result<bool> {
        let is_bound = pvc::phase(claim) == Some("Bound");
        let has_selected = pvc::selected_node(claim) == Some(node);
        if is_bound && has_selected {
            return Ok(true);
        }
        let selected = (!has_selected).then_some(node);
        let change = json!({ "metadata": { "annotations": { SELECTED_NODE: selected } } });
        try_patch(
            &self.session.namespaced_api(&self.job.namespace),
            claim,
            change,
        )
        .await?;
        Ok(false)
    }
}

pub fn is_same_place(one: &PersistentVolume, other: &PersistentVolume) -> bool {
    node_of(one) == node_of(other) && pv::pool_ref(one) == pv::pool_ref(other)
}
