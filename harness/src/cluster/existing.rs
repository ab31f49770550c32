//! The backend for a cluster that someone else runs, with croft already installed.
//!
//! The harness changes nothing there that it did not create. It inspects each node from a
//! privileged probe pod, in a namespace of its own.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use async_trait::async_trait;
use serde_json::{Value, json};

use super::{Capability, Cluster, Fault};
use crate::agent::{self, Settings};
use crate::api::{self, Api, Id};
use crate::driver::Driver;
use crate::image::Image;
use crate::objects;
use crate::process::{Output, Script};
use crate::{progress, wait};

/// The reason given for refusing anything that would change the cluster's nodes or its agent.
const UNSUPPORTED: &str = "an existing cluster is never disturbed";

/// A cluster that is reached through a kubeconfig alone.
pub struct Existing {
    kubeconfig: PathBuf,
    api: Api,
    probe_namespace: String,
    nodes: Vec<String>,
    /// Whether every pool enforces quotas.
    has_quotas: bool,
}

impl Existing {
    /// Connects, and picks up to `max_nodes` schedulable nodes that have a Ready agent. Creates
    /// nothing in the cluster.
    pub async fn connect(kubeconfig: &Path, max_nodes: u8) -> Result<Self> {
        let api = Api::connect(kubeconfig).await?;
        let settings = Settings::read(&api).await?;
        let has_quotas = settings
            .pools
            .iter()
            .all(|pool| pool.enforce != Some(false));

        let mut nodes = Vec::new();
        for node in api.list("Node", "").await? {
            if nodes.len() >= usize::from(max_nodes) {
                break;
            }
            let name = api::name(&node);
            if is_schedulable(&node) && agent::check_ready(&api, name).await.is_ok() {
                nodes.push(name.to_owned());
            }
        }
        ensure!(
            !nodes.is_empty(),
            "no untainted node of this cluster has a Ready agent of {}",
            Driver::current().name
        );

        Ok(Self {
            kubeconfig: kubeconfig.into(),
            api,
            probe_namespace: objects::unique_namespace_name("probes"),
            nodes,
            has_quotas,
        })
    }

    /// Starts a probe pod on each node, and waits until all are Ready. [`Cluster::close`] deletes
    /// them.
    pub async fn start_probes(&self, tools_image: &str) -> Result<()> {
        let namespace = &self.probe_namespace;
        let description = format!("starting probe pods from {tools_image} in {namespace}");
        let start = async {
            self.create_probes(tools_image).await?;
            self.await_probes_ready().await
        };
        progress::step(&description, start).await
    }

    async fn create_probes(&self, tools_image: &str) -> Result<()> {
        let namespace = &self.probe_namespace;
        self.api.create("", &objects::namespace(namespace)).await?;
        objects::wait_for_service_account(&self.api, namespace).await?;

        for node in &self.nodes {
            let pod = self.probe_pod(node, tools_image);
            self.api.create(namespace, &pod).await?;
        }
        Ok(())
    }

    async fn await_probes_ready(&self) -> Result<()> {
        for node in &self.nodes {
            let pod = Id::new("Pod", &self.probe_namespace, &self.probe_name(node));
            let check_ready = || objects::check_pod_ready(&self.api, &pod);
            wait::until(agent::STARTUP_TIMEOUT, check_ready).await?;
        }
        Ok(())
    }

    /// Returns the manifest of a privileged pod that sees a node's processes, and its files under
    /// `$ROOT`.
    fn probe_pod(&self, node: &str, tools_image: &str) -> Value {
        let spec = json!({
            "nodeName": node,
            "hostPID": true,
            "volumes": [{ "name": "host", "hostPath": { "path": "/" } }],
        });
        let container = json!({
            "securityContext": { "privileged": true },
            "env": [{ "name": "ROOT", "value": "/host" }],
            "volumeMounts": [{
                "name": "host",
                "mountPath": "/host",
                "mountPropagation": "HostToContainer",
            }],
        });

        let mut pod = objects::idle_pod(&self.probe_name(node), tools_image);
        api::merge(&mut pod["spec"], &spec);
        api::merge(&mut pod["spec"]["containers"][0], &container);
        pod
    }

    /// Returns the name of a node's probe pod. An unknown node gets a name that no pod has.
    fn probe_name(&self, node: &str) -> String {
        let index = self.nodes.iter().position(|name| name == node);
        format!("probe-{}", index.unwrap_or(self.nodes.len()))
    }
}

/// Returns whether a Node is neither cordoned nor tainted.
fn is_schedulable(node: &Value) -> bool {
    node["spec"]["unschedulable"] != true && api::items(node, "/spec/taints").is_empty()
}

#[async_trait]
impl Cluster for Existing {
    fn kubeconfig(&self) -> PathBuf {
        self.kubeconfig.clone()
    }

    fn nodes(&self) -> Vec<String> {
        self.nodes.clone()
    }

    fn why_unsupported(&self, need: Capability) -> Option<String> {
        match need {
            Capability::Quotas if self.has_quotas => None,
            Capability::Quotas => Some("a pool of this cluster has `enforce: false`".into()),
            Capability::Control | Capability::Machines | Capability::VolatileDisks => {
                Some(UNSUPPORTED.into())
            }
        }
    }

    async fn execute(&self, node: &str, script: &Script, timeout: Duration) -> Result<Output> {
        let pod = self.probe_name(node);
        self.api
            .exec(&self.probe_namespace, &pod, script, timeout)
            .await?
    }

    fn shell(&self, _node: &str, _script: &Script) -> Result<tokio::process::Command> {
        bail!(UNSUPPORTED)
    }

    async fn load(&self, _image: &Image) -> Result<()> {
        bail!(UNSUPPORTED)
    }

    async fn inject(&self, _node: &str, _fault: Fault) -> Result<()> {
        bail!(UNSUPPORTED)
    }

    async fn set_api_server_running(&self, _running: bool) -> Result<()> {
        bail!(UNSUPPORTED)
    }

    async fn logs(&self, _node: &str) -> Vec<(&'static str, Result<String>)> {
        Vec::new()
    }

    async fn close(&self) -> Result<()> {
        let namespace = Id::new("Namespace", "", &self.probe_namespace);
        self.api.delete(&namespace).await?;
        Ok(())
    }
}
