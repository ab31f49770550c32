//! Steps that disturb the agent, a node or the API server.

use std::sync::atomic::Ordering;

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use serde_json::{Value, json};

use super::objects;
use super::stage::ScenarioContext;
use crate::agent::{self, Installer, START_UP, STOPPED_LABEL, Settings};
use crate::api::{self, CLAIM, Id, VOLUME, text};
use crate::cluster::Fault;
use crate::disk::POOL;
use crate::process::Script;
use crate::scenario::step::{AttachDisk, Install, KillAgent, OnOneDisk, PowerCut};
use crate::wait;

const KILL_AGENT: &str = r#"old=$(pidof croft) && kill -KILL $old && printf %s "$old""#;
const AWAIT_NEW_AGENT: &str =
    r#"while new=$(pidof croft); [ -z "$new" ] || [ "$new" = "$1" ]; do sleep 0.3; done"#;
const AWAIT_NO_AGENT: &str = "while pidof croft >/dev/null; do sleep 0.3; done";
const FIRST_NODE: &str =
    "/spec/nodeAffinity/required/nodeSelectorTerms/0/matchExpressions/0/values/0";

impl ScenarioContext<'_> {
    pub async fn kill_agent(&mut self, kill: &KillAgent) -> Result<()> {
        let node = &self.node(&kill.node);
        self.await_halt(node, kill.at.as_deref().map(String::as_str))
            .await?;
        let before = self.agent_before_restart(node).await?;
        let old = self
            .cluster
            .run(node, Script::new(KILL_AGENT))
            .await
            .context("killing the agent")?;
        self.note_overlap(Some(node)).await?;
        if kill.wait == Some(false) {
            return Ok(());
        }
        self.cluster
            .run(node, Script::new(AWAIT_NEW_AGENT).args([old]))
            .await
            .context("awaiting a new agent")?;
        self.await_restart(node, before).await
    }

    pub async fn power_cut(&mut self, cut: &PowerCut) -> Result<()> {
        let node = &self.node(&cut.node);
        self.await_halt(node, cut.at.as_deref().map(String::as_str))
            .await?;
        self.hear_kernel(node).await;
        self.powered_off.insert(node.into());
        self.cluster.inject(node, Fault::PowerCut).await?;
        self.note_overlap(Some(node)).await
    }

    pub async fn cut_network(&self, node: &str) -> Result<()> {
        self.cluster.inject(node, Fault::CutNetwork).await?;
        self.note_overlap(Some(node)).await
    }

    /// Counts a fault that found a volume of the scenario's still to be made, grown or deleted on its node.
    async fn note_overlap(&self, node: Option<&str>) -> Result<()> {
        if self.api_stopped {
            return Ok(());
        }
        let (claims, volumes) = futures::try_join!(
            self.api.list(CLAIM, &self.namespace),
            self.api.list(VOLUME, "")
        )?;
        let here = |place: &Value| node.is_none_or(|node| place == node);
        let holds = |volume: &Value| volume.pointer(FIRST_NODE).is_some_and(here);
        let unserved = |claim: &Value| match volumes
            .iter()
            .find(|volume| volume["spec"]["claimRef"]["uid"] == claim["metadata"]["uid"])
        {
            Some(volume) => {
                holds(volume)
                    && volume["spec"]["capacity"] != claim["spec"]["resources"]["requests"]
            }
            None => claim["metadata"]["annotations"]
                .get(objects::SELECTED_NODE)
                .is_some_and(here),
        };
        let discarded = |volume: &Value| {
            text(volume, "/spec/claimRef/namespace") == self.namespace
                && text(volume, "/status/phase") == "Released"
                && text(volume, "/spec/persistentVolumeReclaimPolicy") == "Delete"
                && holds(volume)
        };
        let busy = claims.iter().any(unserved) || volumes.iter().any(discarded);
        self.bench
            .overlaps
            .fetch_add(busy.into(), Ordering::Relaxed);
        Ok(())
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
        let said = self
            .bench
            .auditor
            .last_words(self.cluster, node, self.disks_pulled)
            .await;
        self.noticed.extend(said.unwrap_or_default());
    }

    /// For just before agents' pods are replaced, and their logs and restart counts go.
    async fn hear_agents(&mut self) {
        let faults = self.agent_faults().await;
        self.noticed.extend(faults.unwrap_or_default());
    }

    pub async fn agent_faults(&self) -> Result<Vec<String>> {
        let nodes = self.powered_nodes();
        let panics = self
            .bench
            .auditor
            .panics
            .fresh(self.api, &nodes, self.started.elapsed())
            .await?;
        Ok([self.restarts.unasked(self.api, &nodes).await?, panics].concat())
    }

    async fn boot(&mut self, node: &str, fault: Fault) -> Result<()> {
        let before = self.agent_before_restart(node).await?;
        self.cluster.inject(node, fault).await?;
        self.await_restart(node, before).await
    }

    /// The agent's incarnation, unless there is no agent or no API server to watch it through.
    async fn agent_before_restart(&mut self, node: &str) -> Result<Option<String>> {
        self.restarts.expect(node);
        let pod = if self.api_stopped {
            None
        } else {
            agent::find_pod(self.api, node).await?
        };
        Ok(pod.map(|pod| agent::incarnation(&pod).into()))
    }

    /// Until kubelet reports the new container, the pod's status is that of the old one.
    async fn await_restart(&self, node: &str, before: Option<String>) -> Result<()> {
        let Some(before) = before else { return Ok(()) };
        let restarted = || async {
            ensure!(
                agent::incarnation(&agent::pod(self.api, node).await?) != before,
                "the agent has not restarted"
            );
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
            ensure!(
                agent::find_pod(self.api, node).await?.is_none(),
                "the agent on {node} has not stopped"
            );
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
        self.api
            .patch(
                &Id::new("Node", "", node),
                &json!({ "metadata": { "labels": { STOPPED_LABEL: value } } }),
            )
            .await
    }

    pub async fn restart_kubelet(&self, node: &str) -> Result<()> {
        self.note_overlap(Some(node)).await?;
        self.cluster.inject(node, Fault::RestartKubelet).await?;
        if !self.api_stopped && !self.stopped_agents.contains(node) {
            // The Node's status is stale until the new kubelet serves, and has listed the agent's pod.
            let serving = || async {
                agent::log(self.api, &agent::pod(self.api, node).await?, "tailLines=1").await
            };
            wait::until(START_UP, serving).await?;
        }
        self.await_agent(node).await
    }

    pub async fn set_api(&mut self, running: bool) -> Result<()> {
        self.note_overlap(None).await?;
        self.cluster.set_api(running).await?;
        self.api_stopped = !running;
        Ok(())
    }

    pub async fn wipe_etcd(&mut self) -> Result<()> {
        self.hear_agents().await;
        self.installer()?.forget()?;
        self.uninstalled = true;
        self.cluster.wipe_etcd().await?;
        self.api_stopped = false;
        self.stopped_agents.clear();
        self.deleted_nodes.clear();
        self.unpatch.clear();
        self.api
            .create("", &objects::namespace(&self.namespace))
            .await?;
        // Kubelet registers its node when it starts, and then ends the pods that the cluster no longer knows.
        let rejoin = async |node: &String| {
            self.cluster.inject(node, Fault::RestartKubelet).await?;
            let ready = || async {
                ensure!(
                    api::is_ready(&self.api.get(&Id::new("Node", "", node)).await?),
                    "{node} is not Ready"
                );
                Ok(())
            };
            wait::until(START_UP, ready).await?;
            self.cluster
                .run(node, Script::new(AWAIT_NO_AGENT))
                .await
                .context("awaiting the old agent's end")
        };
        try_join_all(self.powered_nodes().iter().map(rejoin))
            .await
            .map(drop)
    }

    fn powered_nodes(&self) -> Vec<String> {
        self.cluster
            .nodes()
            .into_iter()
            .filter(|node| !self.powered_off.contains(node))
            .collect()
    }

    pub async fn delete_node(&mut self, node: &str) -> Result<()> {
        self.deleted_nodes.insert(node.into());
        self.api.delete(&Id::new("Node", "", node)).await.map(drop)
    }

    /// Kubelet registers its node only when it starts.
    pub async fn register_node(&mut self, node: &str) -> Result<()> {
        self.cluster.inject(node, Fault::RestartKubelet).await?;
        self.deleted_nodes.remove(node);
        self.await_agent(node).await
    }

    pub async fn change_disk(
        &mut self,
        on: &OnOneDisk,
        fault: impl FnOnce(String) -> Fault,
    ) -> Result<()> {
        self.disks_pulled = true;
        let (node, disk) = (
            self.node(&on.node),
            on.disk.as_deref().map_or(POOL, String::as_str).to_owned(),
        );
        self.disks_out.insert((node.clone(), disk.clone()));
        self.cluster.inject(&node, fault(disk)).await
    }

    pub async fn attach_disk(&mut self, attach: &AttachDisk) -> Result<()> {
        let on = OnOneDisk {
            node: attach.node.clone(),
            disk: attach.disk.clone(),
        };
        let Some(from) = attach.from.as_ref().map(|from| self.node(from)) else {
            return self.change_disk(&on, Fault::AttachDisk).await;
        };
        self.change_disk(&on, |name| Fault::MoveDisk {
            name,
            from: from.clone(),
        })
        .await?;
        // It stays until after the audit, since its volumes' PVs may by then name the new node.
        let (moved, to) = (
            on.disk.as_deref().map_or(POOL, String::as_str),
            self.node(&on.node),
        );
        self.disks_out
            .retain(|(node, disk)| disk != moved || ![&from, &to].contains(&node));
        Ok(())
    }

    pub fn installer(&self) -> Result<&Installer> {
        self.bench
            .installer
            .as_ref()
            .context("this backend does not install the agent")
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
        for node in self
            .powered_nodes()
            .iter()
            .filter(|node| !self.stopped_agents.contains(*node))
        {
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
            ensure!(
                agent::pods(self.api).await?.is_empty(),
                "an agent is still running"
            );
            Ok(())
        };
        wait::until(START_UP, gone).await
    }
}
