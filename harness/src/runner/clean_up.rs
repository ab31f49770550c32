//! Undoes a scenario after its last step: ends its faults, deletes its objects, and puts the lab's
//! own agent and disks back.

use anyhow::{Context, Result};
use kube::api::ListParams;
use serde_json::{Value, json};

use super::OBJECT_TIMEOUT;
use super::context::{NodeDisk, ScenarioContext, UndoPatch, UndoScript};
use super::steps::WaitUntil;
use crate::agent::DEFAULT_KUBELET_DIR;
use crate::api::{Id, PV, PVC, text};
use crate::cluster::{Capability, Fault};
use crate::driver::Driver;
use crate::process::Script;
use crate::scenario::Requirements;

/// Unmounts the image and device pools of the state directory `$1`, and removes the directory.
/// A loop device's backing file has the path that the agent's container saw, so only the end of
/// that path can be matched.
const REMOVE_STATE_DIR: &str = r#"for file in /sys/block/loop*/loop/backing_file; do
        grep -qsF -- "/${1##*/}/images/" "$file" || continue
        findmnt -rn -o TARGET -S "/dev/$(echo "$file" | cut -d/ -f4)" |
            while read -r point; do umount --lazy "$point"; done
    done
    for record in "$1"/devices/*.json; do
        [ -e "$record" ] || continue
        findmnt -rn -t xfs -o TARGET | grep "/$(basename "$record" | cut -c-8)$" |
            while read -r point; do umount --lazy "$point" && rmdir "$point"; done
    done
    rm -rf --one-file-system -- "$1""#;

impl ScenarioContext<'_> {
    /// Ends the scenario's faults, so that its volumes can be deleted. One that cannot be ended does
    /// not keep the others in force, since the next scenario would inherit them. Returns the first
    /// error.
    pub async fn end_faults(&mut self, requirements: &Requirements) -> Result<()> {
        self.running_plugin = None;

        let mut result = Ok(());
        if requirements.needs.contains(&Capability::Machines) {
            result = self.end_machine_faults().await;
        }
        result = result.and(self.run_undo_scripts().await);
        result.and(self.end_cluster_faults(requirements).await)
    }

    /// Runs every `undo` script, the latest first. Returns the first error.
    async fn run_undo_scripts(&mut self) -> Result<()> {
        let mut result = Ok(());
        while let Some(UndoScript { node, script }) = self.undo_scripts.pop() {
            let output = self.cluster.run(&node, script).await;
            let undone = output.with_context(|| format!("running `undo` on {node}"));
            result = result.and(undone.map(drop));
        }
        result
    }

    /// Brings back the Nodes, the patched objects and the agents.
    async fn end_cluster_faults(&mut self, requirements: &Requirements) -> Result<()> {
        let mut result = Ok(());
        if requirements.e2e_test {
            result = self.delete_storage_suite_namespaces().await;
        }

        for node in self.deleted_nodes.clone() {
            result = result.and(self.register_node(&node).await);
        }
        while let Some(UndoPatch { id, patch }) = self.undo_patches.pop() {
            result = result.and(self.api.patch(&id, &patch).await);
        }

        if self.uninstalled {
            result = result.and(self.roll_out_scenario_values().await);
        }
        for node in self.stopped_agents.clone() {
            result = result.and(self.start_agent(&node).await);
        }
        result
    }

    /// Brings back the API server, and each node's power, network and disks.
    async fn end_machine_faults(&mut self) -> Result<()> {
        // Powering a node on restarts its agent.
        for node in &self.powered_off_nodes {
            self.restarts.expect(node, None);
        }
        self.cluster.end_outages().await?;
        self.api_stopped = false;

        for NodeDisk { node, disk } in std::mem::take(&mut self.disks_to_reattach) {
            self.cluster.inject(&node, Fault::AttachDisk(disk)).await?;
        }
        Ok(())
    }

    /// Deletes the scenario's objects. The audit then checks that their volumes are deleted too.
    pub async fn delete_objects(&self) -> Result<()> {
        self.refresh_volumes().await?;
        self.begin_deleting_snapshots().await?;

        // Controllers are deleted before their pods, which they would otherwise replace.
        for id in self.created_objects.iter().rev() {
            self.api.delete(id).await?;
        }
        self.delete_all("Pod").await?;

        for pv in self.api.list(PV, "").await? {
            if self.owns_pv(&pv) {
                self.make_pv_reclaimable(&pv).await?;
            }
        }
        self.delete_all(PVC).await?;
        self.finish_deleting_snapshots().await
    }

    /// Deletes every object of a kind in the scenario's namespace, and waits until all are gone.
    pub async fn delete_all(&self, kind: &str) -> Result<()> {
        let all = ListParams::default();
        self.api
            .delete_all(kind, &self.namespace, all, OBJECT_TIMEOUT)
            .await
    }

    /// Returns true if clean-up may delete this PV's data. On a cluster that is not the harness's
    /// own, that takes a PV that was created during the scenario.
    fn owns_pv(&self, pv: &Value) -> bool {
        let own_cluster = self.cluster.why_unsupported(Capability::Control).is_none();
        let created_during_scenario =
            text(pv, "/metadata/creationTimestamp") >= self.start_timestamp.as_str();

        (own_cluster || created_during_scenario)
            && text(pv, "/spec/claimRef/namespace") == self.namespace
            && text(pv, "/spec/csi/driver") == Driver::current().name
    }

    /// Patches a PV that the scenario retained, so that the agent deletes it once its PVC is gone.
    async fn make_pv_reclaimable(&self, pv: &Value) -> Result<()> {
        let mut spec = json!({});
        if text(pv, "/spec/persistentVolumeReclaimPolicy") == "Retain" {
            spec["persistentVolumeReclaimPolicy"] = "Delete".into();
        }
        // Kubernetes marks a PV as Released only if its claimRef has a UID.
        if text(pv, "/spec/claimRef/uid").is_empty() {
            spec["claimRef"] = json!({ "uid": "a-claim-that-is-gone" });
        }

        if spec == json!({}) {
            return Ok(());
        }
        self.api.patch(&Id::of(pv), &json!({ "spec": spec })).await
    }

    /// Deletes the scenario's namespace, and puts the lab's own agent and disks back.
    pub async fn restore_lab(&mut self, requirements: &Requirements) -> Result<()> {
        let namespace = Id::new("Namespace", "", &self.namespace);
        self.api.delete(&namespace).await?;

        for (name, declared) in &self.scenario.nodes {
            if declared.kubelet_dir.is_some() {
                self.move_kubelet(&self.node(name), DEFAULT_KUBELET_DIR)
                    .await?;
            }
        }

        if requirements.alone && self.must_reinstall_lab_agent() {
            self.roll_out(&json!({}), WaitUntil::Started).await?;
        }
        if self.has_own_agent() {
            for node in self.cluster.nodes() {
                let script = Script::new(REMOVE_STATE_DIR).args([self.own_state_dir()]);
                self.cluster.run(&node, script).await?;
            }
        }

        if requirements.needs.contains(&Capability::Machines) {
            self.cluster.restore().await?;
            self.delete_static_pvs().await?;
        }
        Ok(())
    }

    /// Returns true if the harness installs the agent, and the chart is not known to be installed
    /// with the lab's own values.
    fn must_reinstall_lab_agent(&self) -> bool {
        let Some(installer) = &self.run.installer else {
            return false;
        };
        !installer.is_installed(&json!({})).unwrap_or(false)
    }
}
