//! Steps that disturb the agent, a node or the API server.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::stage::Stage;
use crate::agent::{self, Installer, START_UP, STOPPED_LABEL, Settings};
use crate::api::{self, Id};
use crate::cluster::Fault;
use crate::disk::POOL;
use crate::process::Script;
use crate::scenario::step::{Install, OnOneDisk};
use crate::wait;

const KILL_AGENT: &str = r#"old=$(pidof croft) && kill -KILL $old || exit
    while new=$(pidof croft); [ -z "$new" ] || [ "$new" = "$old" ]; do sleep 0.3; done"#;

impl Stage<'_> {
    pub async fn kill_agent(&mut self, node: &str) -> Result<()> {
        let before = self.agent_before_restart(node).await?;
        self.cluster.run(node, Script::new(KILL_AGENT)).await.context("killing the agent")?;
        self.await_restart(node, before).await
    }

    pub async fn power_cut(&mut self, node: &str) -> Result<()> {
        self.hear_kernel(node).await;
        self.powered_off.insert(node.into());
        self.cluster.inflict(node, Fault::PowerCut).await
    }

    pub async fn power_on(&mut self, node: &str) -> Result<()> {
        ensure!(self.powered_off.remove(node), "{node} has power already");
        self.boot(node, Fault::PowerOn).await
    }

    pub async fn reboot(&mut self, node: &str) -> Result<()> {
        self.hear_kernel(node).await;
        self.boot(node, Fault::Reboot).await
    }

    /// A node that cannot be asked is about to be restarted for that very reason.
    async fn hear_kernel(&mut self, node: &str) {
        let said = self.bench.auditor.last_words(self.cluster, node, self.disks_pulled).await;
        self.noticed.extend(said.unwrap_or_default());
    }

    /// For just before agents' pods are replaced, and their logs and restart counts go.
    async fn hear_agents(&mut self) {
        let faults = self.agent_faults().await;
        self.noticed.extend(faults.unwrap_or_default());
    }

    pub async fn agent_faults(&self) -> Result<Vec<String>> {
        let nodes: Vec<_> = self.cluster.nodes().into_iter().filter(|node| !self.powered_off.contains(node)).collect();
        let panics = self.bench.auditor.panics.fresh(self.api, &nodes, self.started.elapsed()).await?;
        Ok([self.restarts.unasked(self.api, &nodes).await?, panics].concat())
    }

    async fn boot(&mut self, node: &str, fault: Fault) -> Result<()> {
        let before = self.agent_before_restart(node).await?;
        self.cluster.inflict(node, fault).await?;
        self.await_restart(node, before).await
    }

    /// The agent's incarnation, unless there is no agent or no API server to watch it through.
    async fn agent_before_restart(&mut self, node: &str) -> Result<Option<String>> {
        self.restarts.expect(node);
        let pod = if self.api_stopped { None } else { agent::find_pod(self.api, node).await? };
        Ok(pod.map(|pod| agent::incarnation(&pod).into()))
    }

    /// Until kubelet reports the new container, the pod's status is that of the old one.
    async fn await_restart(&self, node: &str, before: Option<String>) -> Result<()> {
        let Some(before) = before else { return Ok(()) };
        let restarted = || async {
            ensure!(agent::incarnation(&agent::pod(self.api, node).await?) != before, "the agent has not restarted");
            Ok(())
        };
        wait::until(START_UP, restarted).await?;
        self.await_agent(node).await
    }

    async fn await_agent(&self, node: &str) -> Result<()> {
        if self.api_stopped || self.stopped_agents.contains(node) {
            return Ok(());
        }
        agent::await_ready(self.api, &[node.into()]).await
    }

    pub async fn stop_agent(&mut self, node: &str) -> Result<()> {
        self.hear_agents().await;
        self.stopped_agents.insert(node.into());
        self.label_stopped(node, "true".into()).await?;
        let gone = || async {
            ensure!(agent::find_pod(self.api, node).await?.is_none(), "the agent on {node} has not stopped");
            Ok(())
        };
        wait::until(START_UP, gone).await
    }

    pub async fn start_agent(&mut self, node: &str) -> Result<()> {
        self.release_agent(node).await?;
        self.await_agent(node).await
    }

    pub async fn release_agent(&mut self, node: &str) -> Result<()> {
        self.stopped_agents.remove(node);
        self.label_stopped(node, Value::Null).await
    }

    async fn label_stopped(&self, node: &str, value: Value) -> Result<()> {
        self.api.patch(&Id::new("Node", "", node), &json!({ "metadata": { "labels": { STOPPED_LABEL: value } } })).await
    }

    pub async fn restart_kubelet(&self, node: &str) -> Result<()> {
        self.cluster.inflict(node, Fault::RestartKubelet).await?;
        if !self.api_stopped && !self.stopped_agents.contains(node) {
            // The Node's status is stale until the new kubelet serves, and has listed the agent's pod.
            let serving = || async { agent::log(self.api, &agent::pod(self.api, node).await?, "tailLines=1").await };
            wait::until(START_UP, serving).await?;
        }
        self.await_agent(node).await
    }

    pub async fn set_api(&mut self, running: bool) -> Result<()> {
        self.cluster.set_api(running).await?;
        self.api_stopped = !running;
        Ok(())
    }

    pub async fn delete_node(&mut self, node: &str) -> Result<()> {
        self.deleted_nodes.insert(node.into());
        self.api.delete(&Id::new("Node", "", node)).await.map(drop)
    }

    /// Kubelet registers its node only when it starts.
    pub async fn register_node(&mut self, node: &str) -> Result<()> {
        self.cluster.inflict(node, Fault::RestartKubelet).await?;
        self.deleted_nodes.remove(node);
        self.await_agent(node).await
    }

    pub async fn change_disk(&mut self, on: &OnOneDisk, fault: impl FnOnce(String) -> Fault) -> Result<()> {
        self.disks_pulled = true;
        let (node, disk) = (self.node(&on.node), on.disk.as_deref().map_or(POOL, String::as_str).to_owned());
        self.disks_out.insert((node.clone(), disk.clone()));
        self.cluster.inflict(&node, fault(disk)).await
    }

    pub fn installer(&self) -> Result<&Installer> {
        self.bench.installer.as_ref().context("this backend does not install the agent")
    }

    pub async fn install(&mut self, install: &Install) -> Result<()> {
        self.hear_agents().await;
        let mut values = self.values.clone();
        api::merge(&mut values, &self.expand_object(&install.values)?);
        self.roll_out(&values, install.wait != Some(false)).await
    }

    pub async fn roll_out(&mut self, values: &Value, ready: bool) -> Result<()> {
        self.installer()?.install(values).await?;
        self.uninstalled = false;
        self.settings = Settings::read(self.api).await?;
        for node in self.cluster.nodes().iter().filter(|node| !self.stopped_agents.contains(*node)) {
            wait::until(START_UP, || agent::check_current(self.api, node)).await?;
            if ready && self.nodes.values().any(|ours| ours == node) {
                self.await_agent(node).await?;
            }
        }
        Ok(())
    }

    pub async fn uninstall(&mut self) -> Result<()> {
        self.hear_agents().await;
        self.uninstalled = true;
        self.installer()?.uninstall().await?;
        let gone = || async {
            ensure!(agent::pods(self.api).await?.is_empty(), "an agent is still running");
            Ok(())
        };
        wait::until(START_UP, gone).await
    }
}
