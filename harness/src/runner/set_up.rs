//! Prepares what a scenario declares before its first step: images, disks and agent settings.

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use serde_json::json;

use super::context::ScenarioContext;
use crate::api::{self, Id, PV, items, text};
use crate::cluster::Fault;
use crate::disk::Disk;
use crate::driver::Driver;
use crate::image::{IMPORT_SCRIPT, Image};
use crate::plugin::User;
use crate::process::Script;
use crate::scenario::step::Step;
use crate::scenario::{Node, Requirements, variable};
use crate::{agent, progress};

impl ScenarioContext<'_> {
    /// Gets the cluster ready for the scenario's first step.
    pub async fn set_up(&mut self, requirements: &Requirements) -> Result<()> {
        self.ensure_no_bindable_pv().await?;
        self.load_images().await?;
        if requirements.plugin {
            let user = User::new(&self.cluster.kubeconfig(), &self.namespace)?;
            if let Some(installer) = &self.run.installer {
                user.provide_kubectl(&installer.kubectl)?;
            }
            self.plugin_user = Some(user);
        }
        if requirements.crash_points {
            api::merge(&mut self.chart_values, &agent::crash_point_values());
        }

        if self.scenario.upgrade {
            // This build must not be the first to see the scenario's disks.
            self.uninstall().await?;
        }
        for (name, declared) in &self.scenario.nodes {
            self.record_node_address(name).await?;
            self.set_up_node(&self.node(name), declared).await?;
        }

        if self.has_own_agent() {
            // The agent's state directory records every pool that the agent has seen. If it were
            // shared, the agent would refuse a later scenario's blank pool.
            let mut values = json!({ "stateDir": self.own_state_dir() });
            api::merge(&mut values, &self.chart_values);
            self.chart_values = values;
        }
        let must_turn_on_crash_points =
            requirements.crash_points && !self.run.crash_points_always_on();
        if self.scenario.upgrade {
            self.roll_out_earlier_release().await?;
        } else if self.has_own_agent() || must_turn_on_crash_points {
            self.roll_out_scenario_values().await?;
        }

        if requirements.snapshots && !self.scenario.upgrade {
            self.install_snapshot_api().await?;
        }

        let mut steps = self.scenario.steps.iter();
        if steps.any(|step| matches!(step.value, Step::ExpectPool(_))) {
            self.record_preexisting_volumes().await?;
        }
        Ok(())
    }

    /// Returns true if the agent starts with settings or pools of the scenario's own.
    pub fn has_own_agent(&self) -> bool {
        let mut nodes = self.scenario.nodes.iter();
        self.scenario.agent.is_some() || nodes.any(|(_, node)| node.disk.is_some())
    }

    /// Returns the state directory of the scenario's own agent, on each node.
    pub fn own_state_dir(&self) -> String {
        format!("/var/lib/{}", self.namespace)
    }

    /// Fails if the driver's StorageClass has an unreserved PV. Kubernetes would bind a scenario's
    /// PVC to that PV, and clean-up would then erase someone else's data.
    async fn ensure_no_bindable_pv(&self) -> Result<()> {
        let class = &Driver::current().storage_class;
        for pv in self.api.list(PV, "").await? {
            let bindable =
                pv["spec"]["claimRef"].is_null() && text(&pv, "/spec/storageClassName") == class;
            ensure!(
                !bindable,
                "a scenario's claim could bind {}: reserve it with a claimRef",
                Id::of(&pv)
            );
        }
        Ok(())
    }

    /// Builds the scenario's extra images, loads them on its nodes, and sets `IMAGE_x` for each.
    async fn load_images(&mut self) -> Result<()> {
        for extra_image in &self.scenario.images {
            let name = extra_image.name();
            let image = self.run.builder.extra(name).await?;

            let nodes = self.nodes.values();
            try_join_all(nodes.map(|node| self.load_image_if_absent(node, &image))).await?;
            self.set_up_variables
                .push((variable("IMAGE", name), image.reference));
        }
        Ok(())
    }

    /// Loads an image on a node, unless the node has one of that name.
    pub async fn load_image_if_absent(&self, node: &str, image: &Image) -> Result<()> {
        let Image { reference, archive } = image;
        let list_images = Script::new("ctr -n k8s.io images list --quiet");
        let loaded = self.cluster.run(node, list_images).await?;
        if loaded.lines().any(|line| line == reference) {
            return Ok(());
        }

        let import = self
            .cluster
            .run_with_input(node, Script::new(IMPORT_SCRIPT), archive);
        progress::step(&format!("loading {reference} on {node}"), import).await
    }

    /// Sets `ADDRESS_x` to the InternalIP of the node that the scenario calls `name`.
    async fn record_node_address(&mut self, name: &str) -> Result<()> {
        let node = self.api.get(&Id::new("Node", "", &self.node(name))).await?;
        let internal_ip = items(&node, "/status/addresses")
            .iter()
            .find(|address| address["type"] == "InternalIP");

        if let Some(address) = internal_ip {
            self.set_up_variables
                .push((variable("ADDRESS", name), text(address, "/address").into()));
        }
        Ok(())
    }

    /// Gives a node the pool, disks and kubelet directory that the scenario declares for it.
    async fn set_up_node(&mut self, node: &str, declared: &Node) -> Result<()> {
        if let Some(size) = &declared.disk {
            let blank_pool = Fault::TemporaryPool(size.value.try_into()?);
            self.cluster.inject(node, blank_pool).await?;
        }
        for (name, disk) in &declared.disks {
            let disk = Disk {
                name: name.clone(),
                bytes: disk.size.value.try_into()?,
                format: disk.format,
                path: disk.mount_path(name),
            };
            self.cluster.inject(node, Fault::AddDisk(disk)).await?;
        }
        if let Some(dir) = &declared.kubelet_dir {
            self.move_kubelet(node, dir).await?;
        }
        Ok(())
    }

    /// Restarts kubelet with another root directory. The agent's pod is replaced too, since kubelet
    /// would not find that pod's volumes in the new directory.
    pub async fn move_kubelet(&mut self, node: &str, dir: &str) -> Result<()> {
        self.stop_agent(node).await?;
        self.cluster
            .inject(node, Fault::MoveKubelet(dir.into()))
            .await?;
        self.start_agent_without_waiting(node).await
    }

    /// Notes the volumes that are already on the nodes, so that `expect-pool` does not count them.
    async fn record_preexisting_volumes(&mut self) -> Result<()> {
        for node in self.nodes.values() {
            let state = self.node_state(node).await?;
            for pool in state.pools.into_values() {
                self.preexisting_volumes.extend(pool.volumes.into_keys());
            }
        }
        Ok(())
    }
}
