//! Steps that inject faults into a node or the control plane, and that end those faults.

use std::sync::atomic::Ordering;

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use serde_json::Value;

use crate::agent::{self, STARTUP_TIMEOUT};
use crate::api::{self, Id, PV, PVC, text};
use crate::audit::agents::Container;
use crate::cluster::Fault;
use crate::objects::{self, PV_NODE_POINTER, SELECTED_NODE};
use crate::runner::context::ScenarioContext;
use crate::scenario::step::{HoldRequests, PowerCut};
use crate::scenario::value::quantity_at;
use crate::wait;

const WAIT_FOR_AGENT_EXIT: &str = r#"while pidof "$AGENT" >/dev/null; do sleep 0.3; done"#;

impl ScenarioContext<'_> {
    /// Stops a node's machine at once, or as soon as its agent has halted at a crash point.
    pub async fn power_cut(&mut self, step: &PowerCut) -> Result<()> {
        let node = &self.node(&step.node);
        if let Some(point) = &step.at {
            self.wait_for_crash_point(node, point).await?;
        }

        self.save_node_findings(node).await?;
        self.powered_off_nodes.insert(node.into());
        self.cluster.inject(node, Fault::PowerCut).await?;
        self.count_overlap(Some(node)).await
    }

    /// Boots a node whose power was cut, and waits for its agent.
    pub async fn power_on(&mut self, node: &str) -> Result<()> {
        let was_off = self.powered_off_nodes.remove(node);
        ensure!(was_off, "{node} has power already");
        self.boot(node, Fault::PowerOn).await
    }

    /// Reboots a node in good order, and waits for its agent.
    pub async fn reboot(&mut self, node: &str) -> Result<()> {
        self.save_node_findings(node).await?;
        self.boot(node, Fault::Reboot).await
    }

    /// Injects a fault that boots a node, and waits until the node's agent has restarted.
    async fn boot(&mut self, node: &str, fault: Fault) -> Result<()> {
        let pod = self.visible_agent_pod(node).await?;
        let old_container = self.expect_agent_restart(node, pod.as_ref());
        self.cluster.inject(node, fault).await?;
        self.wait_for_agent_restart(node, old_container).await
    }

    /// Saves the errors in a node's logs for the audit, before a restart destroys those logs.
    /// A node that does not answer is no error, since that may be why it is being restarted.
    async fn save_node_findings(&mut self, node: &str) -> Result<()> {
        let pod = self.visible_agent_pod(node).await?;
        self.save_panics(pod.as_ref(), Container::Previous).await;
        self.save_panics(pod.as_ref(), Container::Current).await;

        let auditor = &self.run.auditor;
        let findings = auditor
            .new_kernel_errors(self.cluster, node, self.expects_io_errors)
            .await;
        if let Ok(findings) = findings {
            self.saved_findings.extend(findings);
        }
        Ok(())
    }

    /// Drops all traffic between a node and the cluster.
    pub async fn cut_network(&self, node: &str) -> Result<()> {
        self.cluster.inject(node, Fault::CutNetwork).await?;
        self.count_overlap(Some(node)).await
    }

    /// Reconnects a node to the cluster.
    pub async fn restore_network(&self, node: &str) -> Result<()> {
        self.cluster.inject(node, Fault::RestoreNetwork).await
    }

    /// Silently drops the packets of the agent's open connections to the API server.
    pub async fn drop_connections(&self, node: &str) -> Result<()> {
        self.cluster.inject(node, Fault::DropApiConnections).await?;
        self.count_overlap(Some(node)).await
    }

    /// Leaves the agent's matching API requests unanswered.
    pub async fn hold_requests(&self, step: &HoldRequests) -> Result<()> {
        let texts = step.matching.0.iter().map(|text| self.expand(text));
        let fault = Fault::HoldApiRequests(texts.collect());
        self.cluster.inject(&self.node(&step.node), fault).await
    }

    /// Waits until a request has been held, and then has the agent's new requests answered.
    pub async fn answer_requests(&self, node: &str) -> Result<()> {
        self.cluster.inject(node, Fault::AnswerApiRequests).await
    }

    /// Restarts kubelet, and waits until the agent has registered with it again.
    pub async fn restart_kubelet(&self, node: &str) -> Result<()> {
        self.count_overlap(Some(node)).await?;
        self.cluster.inject(node, Fault::RestartKubelet).await?;

        if !self.api_stopped && !self.stopped_agents.contains(node) {
            // The Node's status is stale until the new kubelet serves and has listed the agent's
            // pod. Reading that pod's log shows both.
            let kubelet_serves = || async {
                let pod = agent::pod(self.api, node).await?;
                agent::log(self.api, &pod, "tailLines=1").await
            };
            wait::until(STARTUP_TIMEOUT, kubelet_serves).await?;
        }
        self.wait_for_agent(node).await
    }

    /// Kills the API server.
    pub async fn stop_api_server(&mut self) -> Result<()> {
        self.count_overlap(None).await?;
        self.cluster.set_api_server_running(false).await?;
        self.api_stopped = true;
        Ok(())
    }

    /// Starts the API server.
    pub async fn start_api_server(&mut self) -> Result<()> {
        self.count_overlap(None).await?;
        self.cluster.set_api_server_running(true).await?;
        self.api_stopped = false;
        Ok(())
    }

    /// Erases etcd, then brings back the scenario's namespace and the nodes, but not croft.
    pub async fn wipe_etcd(&mut self) -> Result<()> {
        self.save_agent_findings().await;
        self.installer()?.clear_fingerprint()?;
        self.uninstalled = true;
        self.cluster.wipe_etcd().await?;

        // The new control plane runs, and the scenario's changes to Nodes went with the old one.
        self.api_stopped = false;
        self.stopped_agents.clear();
        self.deleted_nodes.clear();
        self.undo_patches.clear();
        self.has_snapshot_api = false;

        let namespace = objects::namespace(&self.namespace);
        self.api.create("", &namespace).await?;

        let nodes = self.powered_nodes();
        try_join_all(nodes.iter().map(|node| self.rejoin_empty_cluster(node))).await?;
        Ok(())
    }

    /// Restarts kubelet after etcd was erased. Kubelet registers its node when it starts, and then
    /// ends the pods that the cluster no longer knows, the agent's among them.
    async fn rejoin_empty_cluster(&self, node: &str) -> Result<()> {
        self.cluster.inject(node, Fault::RestartKubelet).await?;

        let node_is_ready = || async {
            let object = self.api.get(&Id::new("Node", "", node)).await?;
            ensure!(api::is_ready(&object), "{node} is not Ready");
            Ok(())
        };
        wait::until(STARTUP_TIMEOUT, node_is_ready).await?;

        self.cluster
            .run(node, agent::script(WAIT_FOR_AGENT_EXIT))
            .await
            .context("awaiting the old agent's end")?;
        Ok(())
    }

    /// Deletes a Node object, while its machine keeps running.
    pub async fn delete_node(&mut self, node: &str) -> Result<()> {
        self.deleted_nodes.insert(node.into());
        self.api.delete(&Id::new("Node", "", node)).await?;
        Ok(())
    }

    /// Brings back a deleted Node by restarting kubelet, which registers its node only at start-up.
    pub async fn register_node(&mut self, node: &str) -> Result<()> {
        self.cluster.inject(node, Fault::RestartKubelet).await?;
        self.deleted_nodes.remove(node);
        self.wait_for_agent(node).await
    }

    /// Counts a fault as an overlap if one of the scenario's volumes has still to be provisioned,
    /// expanded or deleted on `node`. A fault without a node affects all of them.
    pub async fn count_overlap(&self, node: Option<&str>) -> Result<()> {
        if self.api_stopped {
            return Ok(());
        }
        let (pvcs, pvs) =
            futures::try_join!(self.api.list(PVC, &self.namespace), self.api.list(PV, ""))?;

        let is_affected_node = |name: &Value| node.is_none_or(|node| name == node);
        let is_affected_pv = |pv: &Value| pv.pointer(PV_NODE_POINTER).is_some_and(is_affected_node);

        let awaits_provisioning_or_expansion = |pvc: &Value| {
            let uid = &pvc["metadata"]["uid"];
            let Some(pv) = pvs.iter().find(|pv| pv["spec"]["claimRef"]["uid"] == *uid) else {
                let selected_node = pvc["metadata"]["annotations"].get(SELECTED_NODE);
                return selected_node.is_some_and(is_affected_node);
            };
            let capacity = quantity_at(pv, "/spec/capacity/storage");
            let request = quantity_at(pvc, "/spec/resources/requests/storage");
            is_affected_pv(pv) && capacity < request
        };
        let awaits_deletion = |pv: &Value| {
            text(pv, "/spec/claimRef/namespace") == self.namespace
                && text(pv, "/status/phase") == "Released"
                && text(pv, "/spec/persistentVolumeReclaimPolicy") == "Delete"
                && is_affected_pv(pv)
        };

        if pvcs.iter().any(awaits_provisioning_or_expansion) || pvs.iter().any(awaits_deletion) {
            self.overlaps.fetch_add(1, Ordering::Relaxed);
        }
        Ok(())
    }
}
