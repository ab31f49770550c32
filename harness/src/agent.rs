//! The agent from the outside: installing it as users do, finding its pods and reading its settings.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use kube::api::ListParams;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::api::{self, Api, Id, items, text};
use crate::digest::Key;
use crate::image::Image;
use crate::process::{PATIENCE, command, output, run, tail};
use crate::{wait, yaml};

pub const NAMESPACE: &str = "croft";
pub const DRIVER: &str = "croft.local";
/// A node with this label runs no agent.
pub const STOPPED_LABEL: &str = "lab.croft.local/agent-stopped";
pub const START_UP: Duration = Duration::from_secs(180);

#[derive(Clone)]
pub struct Installer {
    pub helm: PathBuf,
    pub chart: PathBuf,
    pub kubeconfig: PathBuf,
    pub image: Image,
    pub enforce: bool,
    /// Whether the lab's own values turn crash points on, as they do for a run in which every scenario needs them.
    pub crash_points: bool,
    /// Holds the hash of what was last installed.
    pub receipt: PathBuf,
}

pub fn with_crash_points() -> Value {
    json!({ "testing": { "crashPoints": true } })
}

impl Installer {
    /// The lab's chart values, under a scenario's own.
    fn values(&self, changes: &Value) -> Value {
        let not_stopped = json!({ "key": STOPPED_LABEL, "operator": "DoesNotExist" });
        let mut values = json!({
            "image": self.image.reference,
            "imagePullPolicy": "Never",
            "pools": [{ "name": "default", "type": "filesystem", "path": "/var/lib/croft", "enforce": self.enforce }],
            "discovery": { "classes": {
                "local-disks": { "hostDir": "/mnt/disks", "fsType": "ext4" },
                "local-blocks": { "hostDir": "/mnt/blocks", "volumeMode": "Block" },
            }},
            "updateStrategy": { "type": "RollingUpdate", "rollingUpdate": { "maxUnavailable": "100%" } },
            "affinity": { "nodeAffinity": { "requiredDuringSchedulingIgnoredDuringExecution": {
                "nodeSelectorTerms": [{ "matchExpressions": [not_stopped] }],
            }}},
        });
        if self.crash_points {
            api::merge(&mut values, &with_crash_points());
        }
        api::merge(&mut values, changes);
        // A null from a scenario withdraws the lab's value and leaves the chart's default.
        values
            .as_object_mut()
            .into_iter()
            .for_each(|values| values.retain(|_, value| !value.is_null()));
        values
    }

    fn fingerprint(&self, changes: &Value) -> Result<String> {
        Ok(Key::of(self.values(changes).to_string())
            .and_path(&self.chart)?
            .short())
    }

    pub fn is_installed(&self, changes: &Value) -> Result<bool> {
        Ok(fs::read_to_string(&self.receipt).ok() == Some(self.fingerprint(changes)?))
    }

    /// Notes that what is installed is no longer known.
    pub fn forget(&self) -> Result<()> {
        Ok(fs::write(&self.receipt, "")?)
    }

    pub async fn install(&self, changes: &Value) -> Result<()> {
        self.forget()?;
        let mut helm = self.helm(&[
            "upgrade",
            "--install",
            "--create-namespace",
            "--force-conflicts",
            "-f",
            "-",
        ]);
        let values = self.values(changes).to_string();
        output(helm.arg(&self.chart), values.as_bytes(), PATIENCE)
            .await?
            .success()
            .context("helm upgrade failed")?;
        Ok(fs::write(&self.receipt, self.fingerprint(changes)?)?)
    }

    pub async fn uninstall(&self) -> Result<()> {
        self.forget()?;
        run(&mut self.helm(&["uninstall"])).await.map(drop)
    }

    fn helm(&self, args: &[&str]) -> tokio::process::Command {
        let mut helm = command(&self.helm, args);
        helm.args(["--namespace", NAMESPACE, "--kubeconfig"])
            .arg(&self.kubeconfig)
            .arg("croft");
        helm.env_remove("HELM_KUBECONTEXT");
        helm
    }
}

/// The agents' pods, the ones on their way out included.
pub async fn pods(api: &Api) -> Result<Vec<Value>> {
    let mut pods = api
        .select(
            "Pod",
            NAMESPACE,
            ListParams::default().labels("app.kubernetes.io/name=croft"),
        )
        .await?;
    pods.retain(|pod| text(pod, "/metadata/ownerReferences/0/kind") == "DaemonSet");
    Ok(pods)
}

pub async fn find_pod(api: &Api, node: &str) -> Result<Option<Value>> {
    Ok(pods(api)
        .await?
        .into_iter()
        .find(|pod| text(pod, "/spec/nodeName") == node))
}

pub async fn pod(api: &Api, node: &str) -> Result<Value> {
    find_pod(api, node)
        .await?
        .with_context(|| format!("{node} has no agent pod"))
}

/// Changes whenever the agent's process is started anew.
pub fn incarnation(pod: &Value) -> &str {
    text(pod, "/status/containerStatuses/0/containerID")
}

pub fn restarts(pod: &Value) -> u64 {
    pod.pointer("/status/containerStatuses/0/restartCount")
        .and_then(Value::as_u64)
        .unwrap_or(0)
}

/// `query` holds options of the pod log API, such as `previous=true`.
pub async fn log(api: &Api, pod: &Value, query: &str) -> Result<String> {
    api.text(&format!(
        "/api/v1/namespaces/{NAMESPACE}/pods/{}/log?{query}",
        api::name(pod)
    ))
    .await
}

/// Succeeds if the node is Ready, and runs the DaemonSet's current agent, Ready and registered with kubelet.
pub async fn check_ready(api: &Api, node: &str) -> Result<()> {
    ensure!(
        api::is_ready(&api.get(&Id::new("Node", "", node)).await?),
        "{node} is not Ready"
    );
    check_current(api, node).await?;
    ensure!(
        api::is_ready(&pod(api, node).await?),
        "the agent on {node} is not Ready"
    );
    let drivers = api.get(&Id::new("CSINode", "", node)).await?;
    let registered = items(&drivers, "/spec/drivers")
        .iter()
        .any(|driver| driver["name"] == DRIVER);
    ensure!(registered, "kubelet on {node} has not registered {DRIVER}");
    Ok(())
}

/// Succeeds if the node's agent was made from the DaemonSet as it now stands, and has been started.
pub async fn check_current(api: &Api, node: &str) -> Result<()> {
    let (set, pod) = (
        api.get(&Id::new("DaemonSet", NAMESPACE, "croft")).await?,
        pod(api, node).await?,
    );
    let rolled_out = set["status"]["observedGeneration"] == set["metadata"]["generation"]
        && set["status"]["updatedNumberScheduled"] == set["status"]["desiredNumberScheduled"];
    ensure!(
        rolled_out && pod["metadata"]["deletionTimestamp"].is_null(),
        "the agent on {node} is being replaced"
    );
    ensure!(
        !incarnation(&pod).is_empty(),
        "the agent on {node} has not started"
    );
    Ok(())
}

/// Waits for [`check_ready`] on each node. A failure quotes the agent.
pub async fn await_ready(api: &Api, nodes: &[String]) -> Result<()> {
    for node in nodes {
        if let Err(error) = wait::until(START_UP, || check_ready(api, node)).await {
            let said = async { log(api, &pod(api, node).await?, "").await }.await;
            anyhow::bail!(
                "{error:#}\n{}",
                said.map_or_else(|error| format!("{error:#}"), |log| tail(&log, 10))
            );
        }
    }
    Ok(())
}

/// The part of the agent's configuration that says where to look on a node.
#[derive(Debug, Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Settings {
    pub kubelet_dir: String,
    pub state_dir: String,
    pub pools: Vec<Pool>,
}

#[derive(Debug, Clone, Deserialize)]
pub struct Pool {
    pub name: String,
    pub path: String,
    pub enforce: Option<bool>,
}

impl Settings {
    pub async fn read(api: &Api) -> Result<Self> {
        let config = api.find(&Id::new("ConfigMap", NAMESPACE, "croft")).await?;
        let config = config
            .with_context(|| format!("croft is not installed in the namespace {NAMESPACE}"))?;
        yaml::parse(text(&config, "/data/config.yaml")).map_err(|problem| {
            anyhow::anyhow!(
                "the agent's configuration, line {}: {}",
                problem.line,
                problem.message
            )
        })
    }

    pub fn pool(&self, name: &str) -> Result<&Pool> {
        let found = self.pools.iter().find(|pool| pool.name == name);
        found.with_context(|| {
            yaml::unknown(
                "pool",
                name,
                self.pools.iter().map(|pool| pool.name.as_str()),
            )
        })
    }
}
