//! Observes the agent through the API server: finds its pods, reads their logs and checks that they
//! are ready. The submodules install the agent and read its configuration.

mod installer;
mod settings;

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use kube::api::ListParams;
use serde_json::Value;

pub use self::installer::{Installer, crash_point_values};
pub use self::settings::{DEFAULT_KUBELET_DIR, Settings};
use crate::api::{self, Api, Id, items, text};
use crate::driver::{Driver, NodePlugin};
use crate::process::{Script, tail};
use crate::wait;

/// A node with this label runs no agent, because the lab's node affinity excludes it.
pub const STOPPED_LABEL: &str = "lab.croft.local/agent-stopped";
/// How long a pod, such as the agent's, may take to become Ready.
pub const STARTUP_TIMEOUT: Duration = Duration::from_secs(180);

fn node_plugin() -> &'static NodePlugin {
    &Driver::current().node_plugin
}

/// Returns the namespace that the agent is installed in.
pub fn namespace() -> &'static str {
    &node_plugin().namespace
}

/// Returns a script for a node, with the name of the agent's process in `$AGENT`.
pub fn script(source: &str) -> Script {
    Script::new(source).env([("AGENT", &node_plugin().process)])
}

/// Lists the pods of the agent's DaemonSet, including those that are terminating.
pub async fn pods(api: &Api) -> Result<Vec<Value>> {
    let selector = ListParams::default().labels(&node_plugin().selector);
    let mut pods = api.select("Pod", namespace(), selector).await?;
    pods.retain(|pod| text(pod, "/metadata/ownerReferences/0/kind") == "DaemonSet");
    Ok(pods)
}

/// Returns the agent's pod on a node, if there is one.
pub async fn find_pod(api: &Api, node: &str) -> Result<Option<Value>> {
    let mut pods = pods(api).await?.into_iter();
    Ok(pods.find(|pod| text(pod, "/spec/nodeName") == node))
}

/// Returns the agent's pod on a node, and fails if there is none.
pub async fn pod(api: &Api, node: &str) -> Result<Value> {
    find_pod(api, node)
        .await?
        .with_context(|| format!("{node} has no agent pod"))
}

/// Returns the agent's own entry in one of a pod's lists of containers, or null if there is none.
pub fn container<'a>(pod: &'a Value, list_pointer: &str) -> &'a Value {
    let mut containers = items(pod, list_pointer).iter();
    let found = containers.find(|container| container["name"] == node_plugin().container);
    found.unwrap_or(&Value::Null)
}

/// Returns the ID of the agent's container, which changes whenever the agent's process is started.
/// The ID is empty before the first start.
pub fn container_id(pod: &Value) -> &str {
    text(container(pod, "/status/containerStatuses"), "/containerID")
}

/// Returns the restart count of the agent's container.
pub fn restarts(pod: &Value) -> u64 {
    let status = container(pod, "/status/containerStatuses");
    status["restartCount"].as_u64().unwrap_or(0)
}

/// Fetches the log of an agent's pod. `query` holds options of the pod log API, such as
/// `previous=true`.
pub async fn log(api: &Api, pod: &Value, query: &str) -> Result<String> {
    let pod_name = api::name(pod);
    let NodePlugin {
        namespace,
        container,
        ..
    } = node_plugin();
    let path =
        format!("/api/v1/namespaces/{namespace}/pods/{pod_name}/log?container={container}&{query}");
    api.text(&path).await
}

/// Checks that a node is Ready, and that its agent is up to date, Ready and registered with
/// kubelet.
pub async fn check_ready(api: &Api, node: &str) -> Result<()> {
    let node_object = api.get(&Id::new("Node", "", node)).await?;
    ensure!(api::is_ready(&node_object), "{node} is not Ready");

    check_up_to_date(api, node).await?;
    let pod = pod(api, node).await?;
    ensure!(api::is_ready(&pod), "the agent on {node} is not Ready");

    let driver_name = &Driver::current().name;
    let csi_node = api.get(&Id::new("CSINode", "", node)).await?;
    let registered = items(&csi_node, "/spec/drivers")
        .iter()
        .any(|driver| driver["name"] == *driver_name);
    ensure!(
        registered,
        "kubelet on {node} has not registered {driver_name}"
    );
    Ok(())
}

/// Checks that a node's agent comes from the DaemonSet's current template, and has been started.
pub async fn check_up_to_date(api: &Api, node: &str) -> Result<()> {
    let id = Id::new("DaemonSet", namespace(), &node_plugin().daemon_set);
    let daemon_set = api.get(&id).await?;
    let pod = pod(api, node).await?;

    let status = &daemon_set["status"];
    let rolled_out = status["observedGeneration"] == daemon_set["metadata"]["generation"]
        && status["updatedNumberScheduled"] == status["desiredNumberScheduled"];
    let terminating = !pod["metadata"]["deletionTimestamp"].is_null();
    ensure!(
        rolled_out && !terminating,
        "the agent on {node} is being replaced"
    );
    ensure!(
        !container_id(&pod).is_empty(),
        "the agent on {node} has not started"
    );
    Ok(())
}

/// Waits until [`check_ready`] passes on each node. An error quotes the end of the agent's log.
pub async fn await_ready(api: &Api, nodes: &[String]) -> Result<()> {
    for node in nodes {
        if let Err(error) = wait::until(STARTUP_TIMEOUT, || check_ready(api, node)).await {
            let details = match log_tail(api, node).await {
                Ok(lines) => lines,
                Err(log_error) => format!("{log_error:#}"),
            };
            bail!("{error:#}\n{details}");
        }
    }
    Ok(())
}

/// Returns the last lines that a node's agent logged.
async fn log_tail(api: &Api, node: &str) -> Result<String> {
    let pod = pod(api, node).await?;
    let log = log(api, &pod, "").await?;
    Ok(tail(&log, 10))
}
