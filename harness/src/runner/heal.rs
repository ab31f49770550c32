//! Makes sure that one scenario's damage to a node does not fail the next.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::json;

use super::RunContext;
use super::objects::SELECTED_NODE;
use crate::agent::{self, Installer, START_UP};
use crate::api::{self, CLAIM, Id, VOLUME, text};
use crate::cluster::{Fault, Need};
use crate::{progress, wait};

/// For a node that was only slow to come round.
const GRACE: Duration = Duration::from_secs(45);

/// Proves each node sound. One that is not gets a power cycle, and failing that a fresh system and pool.
pub async fn heal(bench: &RunContext) -> Result<()> {
    let Some(installer) = &bench.installer else {
        return Ok(());
    };
    let cluster = &bench.cluster;
    cluster.revive().await.ok();
    if !installer.is_installed(&json!({}))? {
        installer.install(&json!({})).await?;
    }
    let heal_node = async |node: &String| {
        let Err(fault) = prove(bench, node, GRACE).await else {
            return Ok(());
        };
        ensure!(
            cluster.lacks(Need::Machines).is_none(),
            "{node} is broken: {fault:#}"
        );
        let cycle = async {
            cluster.inject(node, Fault::PowerCut).await?;
            cluster.inject(node, Fault::PowerOn).await?;
            cluster.restore().await?;
            prove(bench, node, START_UP / 2).await
        };
        let Err(fault) = progress::step(&format!("restarting {node} ({fault:#})"), cycle).await
        else {
            return Ok(());
        };
        progress::step(
            &format!("rebuilding {node} ({})", fault.root_cause()),
            rebuild(bench, installer, node),
        )
        .await
    };
    futures::future::try_join_all(cluster.nodes().iter().map(heal_node))
        .await
        .map(drop)
}

async fn rebuild(bench: &RunContext, installer: &Installer, node: &str) -> Result<()> {
    let api = &bench.api;
    bench.cluster.inject(node, Fault::PowerCut).await?;
    // These name a pool that is about to be thrown away, and would keep the agent from accepting a blank one.
    for volume in api.list(VOLUME, "").await? {
        if text(
            &volume,
            "/spec/nodeAffinity/required/nodeSelectorTerms/0/matchExpressions/0/values/0",
        ) == node
        {
            api.delete(&Id::of(&volume)).await?;
            api.patch(
                &Id::of(&volume),
                &json!({ "metadata": { "finalizers": null } }),
            )
            .await
            .ok();
        }
    }
    let old_agent = agent::find_pod(api, node).await?;
    api.delete(&Id::new("Node", "", node)).await?;
    bench.cluster.inject(node, Fault::Rebuild).await?;
    wait::until(START_UP, || bench.cluster.load(&installer.image)).await?;
    if let Some(pod) = old_agent {
        api.delete(&Id::of(&pod)).await?;
    }
    prove(bench, node, START_UP).await
}

/// The node's kubelet, container runtime and agent answer, and a claim placed on it binds.
async fn prove(bench: &RunContext, node: &str, within: Duration) -> Result<()> {
    let api = &bench.api;
    let answers = || async {
        agent::check_ready(api, node).await?;
        agent::log(api, &agent::pod(api, node).await?, "tailLines=1")
            .await
            .context("kubelet does not answer")
    };
    wait::until(within, answers).await?;

    let canary = json!({
        "apiVersion": "v1",
        "kind": CLAIM,
        "metadata": { "generateName": "lab-canary-", "annotations": { SELECTED_NODE: node } },
        "spec": { "storageClassName": "local", "accessModes": ["ReadWriteOnce"], "resources": { "requests": { "storage": "1Mi" } } },
    });
    let canary = api.create("default", &canary).await?;
    let (claim, volume) = (
        Id::of(&canary),
        Id::new(
            VOLUME,
            "",
            &format!("pvc-{}", text(&canary, "/metadata/uid")),
        ),
    );
    let bound = || async {
        ensure!(
            text(&api.get(&claim).await?, "/status/phase") == "Bound",
            "a claim on {node} does not bind"
        );
        Ok(())
    };
    let outcome = wait::until(within, bound).await;
    api.delete(&claim).await?;
    let gone = || async {
        let left = api.find(&volume).await?;
        ensure!(
            left.is_none(),
            "{node} does not delete {}",
            api::name(&left.unwrap_or_default())
        );
        Ok(())
    };
    outcome.and(wait::until(within, gone).await)
}
