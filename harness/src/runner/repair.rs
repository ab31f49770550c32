//! Repairs nodes between scenarios, so that one scenario's damage does not fail the next.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use futures::future::try_join_all;
use serde_json::json;

use super::RunContext;
use crate::agent::{self, Installer, STARTUP_TIMEOUT};
use crate::api::{self, Api, Id, PV, PVC, text};
use crate::cluster::{Capability, Fault};
use crate::driver::Driver;
use crate::objects::{self, PV_NODE_POINTER, SELECTED_NODE};
use crate::{progress, wait};

/// How long the first health check waits, so that a node that is only slow is not restarted.
const FIRST_CHECK_TIMEOUT: Duration = Duration::from_secs(45);

/// Ends any outage, reinstalls the lab's own agent if need be, and checks and repairs each node.
pub async fn repair_cluster(run: &RunContext) -> Result<()> {
    let Some(installer) = &run.installer else {
        return Ok(());
    };

    run.cluster.end_outages().await.ok();
    if !installer.is_installed(&json!({}))? {
        installer.install(&json!({})).await?;
    }

    let nodes = run.cluster.nodes();
    try_join_all(nodes.iter().map(|node| repair_node(run, installer, node))).await?;
    Ok(())
}

/// Checks a node. An unhealthy node gets a power cycle, and failing that a fresh system and pool.
async fn repair_node(run: &RunContext, installer: &Installer, node: &str) -> Result<()> {
    let Err(error) = check_node(&run.api, node, FIRST_CHECK_TIMEOUT).await else {
        return Ok(());
    };
    ensure!(
        run.cluster.why_unsupported(Capability::Machines).is_none(),
        "{node} is broken: {error:#}"
    );

    let activity = format!("restarting {node} ({error:#})");
    let Err(error) = progress::step(&activity, power_cycle_node(run, node)).await else {
        return Ok(());
    };

    let activity = format!("rebuilding {node} ({})", error.root_cause());
    progress::step(&activity, rebuild_node(run, installer, node)).await
}

async fn power_cycle_node(run: &RunContext, node: &str) -> Result<()> {
    run.cluster.inject(node, Fault::PowerCut).await?;
    run.cluster.inject(node, Fault::PowerOn).await?;
    run.cluster.restore().await?;
    check_node(&run.api, node, STARTUP_TIMEOUT / 2).await
}

/// Gives a node a fresh system and a blank pool, and deletes the objects that describe the old.
async fn rebuild_node(run: &RunContext, installer: &Installer, node: &str) -> Result<()> {
    let api = &run.api;
    run.cluster.inject(node, Fault::PowerCut).await?;

    // The node's PVs name a pool that is about to be thrown away, and would keep the agent from
    // accepting a blank one.
    for pv in api.list(PV, "").await? {
        if text(&pv, PV_NODE_POINTER) == node {
            objects::force_delete(api, &Id::of(&pv)).await?;
        }
    }
    let old_agent = agent::find_pod(api, node).await?;
    api.delete(&Id::new("Node", "", node)).await?;

    run.cluster.inject(node, Fault::Rebuild).await?;
    wait::until(STARTUP_TIMEOUT, || run.cluster.load(&installer.image)).await?;
    if let Some(pod) = old_agent {
        api.delete(&Id::of(&pod)).await?;
    }
    check_node(api, node, STARTUP_TIMEOUT).await
}

/// Checks that the node's kubelet, container runtime and agent answer, and that it provisions a
/// volume. `timeout` applies to each wait.
async fn check_node(api: &Api, node: &str, timeout: Duration) -> Result<()> {
    let agent_answers = || async {
        agent::check_ready(api, node).await?;
        let pod = agent::pod(api, node).await?;
        agent::log(api, &pod, "tailLines=1")
            .await
            .context("kubelet does not answer")
    };
    wait::until(timeout, agent_answers).await?;

    check_provisioning(api, node, timeout).await
}

/// Checks that a PVC placed on the node binds, and that its PV is deleted after it.
async fn check_provisioning(api: &Api, node: &str, timeout: Duration) -> Result<()> {
    let pvc = json!({
        "apiVersion": "v1",
        "kind": PVC,
        "metadata": { "generateName": "lab-canary-", "annotations": { SELECTED_NODE: node } },
        "spec": {
            "storageClassName": Driver::current().storage_class,
            "accessModes": ["ReadWriteOnce"],
            "resources": { "requests": { "storage": "1Mi" } },
        },
    });
    let pvc = api.create("default", &pvc).await?;
    let pvc_id = Id::of(&pvc);
    let pv_id = Id::new(PV, "", &objects::dynamic_pv_name(&pvc));

    let pvc_is_bound = || async {
        let pvc = api.get(&pvc_id).await?;
        ensure!(
            text(&pvc, "/status/phase") == "Bound",
            "a claim on {node} does not bind"
        );
        Ok(())
    };
    let bound = wait::until(timeout, pvc_is_bound).await;

    // The PVC is deleted even if it did not bind, so that the check leaves nothing behind.
    api.delete(&pvc_id).await?;
    let pv_is_gone = || async {
        if let Some(pv) = api.find(&pv_id).await? {
            bail!("{node} does not delete {}", api::name(&pv));
        }
        Ok(())
    };
    let deleted = wait::until(timeout, pv_is_gone).await;

    bound.and(deleted)
}
