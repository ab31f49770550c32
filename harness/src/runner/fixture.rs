//! Before a scenario's first step and after its last: what it declares, and the removal of all that it made.

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use serde_json::{Value, json};

use super::act::SETTLE;
use super::stage::ScenarioContext;
use crate::agent;
use crate::api::{self, CLAIM, Id, VOLUME, items, text};
use crate::cluster::{Fault, Need};
use crate::disk::Disk;
use crate::image::{IMPORT, Image};
use crate::plugin::User;
use crate::process::Script;
use crate::scenario::step::Step;
use crate::scenario::{Requirements, variable};
use crate::{progress, wait};

const KUBELET_DIR: &str = "/var/lib/kubelet";

/// Unmounts the image pools that are kept in a scenario's state folder, and removes that. A backing
/// file's path is as the agent's container saw it, so only its end is known.
const FORGET_STATE: &str = r#"for file in /sys/block/loop*/loop/backing_file; do
        grep -qsF -- "/${1##*/}/images/" "$file" || continue
        findmnt -rn -o TARGET -S "/dev/$(echo "$file" | cut -d/ -f4)" | while read -r point; do umount --lazy "$point"; done
    done
    rm -rf --one-file-system -- "$1""#;

impl ScenarioContext<'_> {
    /// Whether the agent starts with settings or pools of the scenario's own.
    fn has_own_agent(&self) -> bool {
        self.scenario.agent.is_some()
            || self
                .scenario
                .nodes
                .iter()
                .any(|(_, node)| node.disk.is_some())
    }

    fn own_state_dir(&self) -> String {
        format!("/var/lib/{}", self.namespace)
    }

    pub async fn set_up(&mut self, requirements: &Requirements) -> Result<()> {
        self.refuse_to_take_a_volume().await?;
        self.load_images().await?;
        if requirements.plugin {
            self.user = Some(User::new(&self.cluster.kubeconfig(), &self.namespace)?);
        }
        if requirements.crash_points {
            api::merge(&mut self.values, &agent::with_crash_points());
        }
        for (name, declared) in &self.scenario.nodes {
            let node = self.node(name);
            let object = self.api.get(&Id::new("Node", "", &node)).await?;
            let inside = items(&object, "/status/addresses")
                .iter()
                .find(|address| address["type"] == "InternalIP");
            self.found.extend(
                inside.map(|address| (variable("ADDRESS", name), text(address, "/address").into())),
            );
            if let Some(size) = &declared.disk {
                self.cluster
                    .inject(&node, Fault::LendPool(size.value.try_into()?))
                    .await?;
            }
            for (name, disk) in &declared.disks {
                let path = disk.path.clone().unwrap_or(format!("/mnt/{name}"));
                let disk = Disk {
                    name: name.clone(),
                    bytes: disk.size.value.try_into()?,
                    format: disk.format,
                    path,
                };
                self.cluster.inject(&node, Fault::AddDisk(disk)).await?;
            }
            if let Some(dir) = &declared.kubelet_dir {
                self.move_kubelet(&node, dir).await?;
            }
        }
        if self.has_own_agent() {
            // The state folder remembers every pool that it has met, and would refuse a later scenario's blank one.
            let mut values = json!({ "stateDir": self.own_state_dir() });
            api::merge(&mut values, &self.values);
            self.values = values.clone();
            self.roll_out(&values, true).await?;
        } else if requirements.crash_points && !self.bench.serves_crash_points() {
            self.roll_out(&self.values.clone(), true).await?;
        }
        if self
            .scenario
            .steps
            .iter()
            .any(|step| matches!(step.value, Step::ExpectPool(_)))
        {
            for node in self.nodes.clone().values() {
                let pools = self.survey(node).await?.pools;
                self.earlier.extend(
                    pools
                        .into_values()
                        .flat_map(|pool| pool.volumes.into_keys()),
                );
            }
        }
        Ok(())
    }

    async fn load_images(&mut self) -> Result<()> {
        for name in self.scenario.images.iter().map(|image| image.name()) {
            let Image { reference, archive } = self.bench.builder.extra(name).await?;
            let load = async |node: &String| {
                let loaded = self
                    .cluster
                    .run(node, Script::new("ctr -n k8s.io images list --quiet"))
                    .await?;
                if loaded.lines().any(|image| image == reference) {
                    return Ok(());
                }
                let import = self.cluster.feed(node, Script::new(IMPORT), &archive);
                progress::step(&format!("loading {reference} on {node}"), import).await
            };
            try_join_all(self.nodes.values().map(load)).await?;
            self.found.push((variable("IMAGE", name), reference));
        }
        Ok(())
    }

    /// Kubernetes would bind a scenario's claim to someone's waiting PV, and clean-up would then erase it.
    async fn refuse_to_take_a_volume(&self) -> Result<()> {
        for volume in self.api.list(VOLUME, "").await? {
            let waiting = volume["spec"]["claimRef"].is_null()
                && text(&volume, "/spec/storageClassName") == "local";
            ensure!(
                !waiting,
                "a scenario's claim could bind {}: reserve it with a claimRef",
                Id::of(&volume)
            );
        }
        Ok(())
    }

    /// The agent's pod is replaced, since kubelet would not find its volumes in the new directory.
    async fn move_kubelet(&mut self, node: &str, dir: &str) -> Result<()> {
        self.stop_agent(node).await?;
        self.cluster
            .inject(node, Fault::MoveKubelet(dir.into()))
            .await?;
        self.release_agent(node).await
    }

    /// Ends the scenario's faults, so that its volumes can be deleted.
    pub async fn end_faults(&mut self, requirements: &Requirements) -> Result<()> {
        if requirements.needs.contains(&Need::Machines) {
            // Powering a node on restarts its agent.
            self.powered_off
                .iter()
                .for_each(|node| self.restarts.expect(node));
            self.cluster.revive().await?;
            self.api_stopped = false;
            for (node, disk) in std::mem::take(&mut self.disks_out) {
                self.cluster.inject(&node, Fault::AttachDisk(disk)).await?;
            }
        }
        while let Some((node, script)) = self.undo.pop() {
            self.cluster
                .run(&node, script)
                .await
                .with_context(|| format!("running `undo` on {node}"))?;
        }
        for node in self.deleted_nodes.clone() {
            self.register_node(&node).await?;
        }
        while let Some((id, changes)) = self.unpatch.pop() {
            self.api.patch(&id, &changes).await?;
        }
        if self.uninstalled {
            self.roll_out(&self.values.clone(), true).await?;
        }
        for node in self.stopped_agents.clone() {
            self.start_agent(&node).await?;
        }
        Ok(())
    }

    /// Deletes the scenario's objects. Whether its volumes then go is for the audit to say.
    pub async fn delete_objects(&self) -> Result<()> {
        self.remember_volumes().await?;
        // Controllers go before their pods, which they would otherwise replace.
        for id in self.created.iter().rev() {
            self.api.delete(id).await?;
        }
        let emptied = |kind| async move {
            let left = self.api.list(kind, &self.namespace).await?;
            for object in left
                .iter()
                .filter(|object| object["metadata"]["deletionTimestamp"].is_null())
            {
                self.api.delete(&Id::of(object)).await?;
            }
            ensure!(left.is_empty(), "{} cannot be deleted", Id::of(&left[0]));
            Ok(())
        };
        wait::until(SETTLE, || emptied("Pod")).await?;
        for volume in self
            .api
            .list(VOLUME, "")
            .await?
            .iter()
            .filter(|volume| self.owns(volume))
        {
            self.let_go(volume).await?;
        }
        wait::until(SETTLE, || emptied(CLAIM)).await
    }

    fn owns(&self, volume: &Value) -> bool {
        // On a cluster that is not the harness's own, only a volume that was made during the scenario.
        let ours = self.cluster.lacks(Need::Control).is_none()
            || *text(volume, "/metadata/creationTimestamp") >= *self.began;
        ours && text(volume, "/spec/claimRef/namespace") == self.namespace
            && text(volume, "/spec/csi/driver") == agent::DRIVER
    }

    /// Has the agent delete a volume that the scenario retained.
    async fn let_go(&self, volume: &Value) -> Result<()> {
        let mut spec = json!({});
        if text(volume, "/spec/persistentVolumeReclaimPolicy") == "Retain" {
            spec["persistentVolumeReclaimPolicy"] = "Delete".into();
        }
        if text(volume, "/spec/claimRef/uid").is_empty() {
            spec["claimRef"] = json!({ "uid": "a-claim-that-is-gone" });
        }
        if spec == json!({}) {
            return Ok(());
        }
        self.api
            .patch(&Id::of(volume), &json!({ "spec": spec }))
            .await
    }

    /// Puts the lab's own agent and disks back.
    pub async fn restore(&mut self, requirements: &Requirements) -> Result<()> {
        self.api
            .delete(&Id::new("Namespace", "", &self.namespace))
            .await?;
        for (name, _) in self
            .scenario
            .nodes
            .iter()
            .filter(|(_, node)| node.kubelet_dir.is_some())
        {
            self.move_kubelet(&self.node(name), KUBELET_DIR).await?;
        }
        if requirements.alone
            && self
                .installer()
                .is_ok_and(|lab| !lab.is_installed(&json!({})).unwrap_or(false))
        {
            self.roll_out(&json!({}), false).await?;
        }
        if self.has_own_agent() {
            for node in self.cluster.nodes() {
                self.cluster
                    .run(
                        &node,
                        Script::new(FORGET_STATE).args([self.own_state_dir()]),
                    )
                    .await?;
            }
        }
        if requirements.needs.contains(&Need::Machines) {
            self.cluster.restore().await?;
            self.forget_static_volumes().await?;
        }
        Ok(())
    }
}
