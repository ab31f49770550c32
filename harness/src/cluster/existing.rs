//! A cluster that someone else runs, with croft already installed. Nothing is changed that was not
//! created here. Nodes are inspected from one privileged pod each, in a namespace of the harness's own.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use async_trait::async_trait;
use serde_json::json;

use super::{Cluster, Fault, Need};
use crate::agent::{self, Settings};
use crate::api::{self, Api, Id};
use crate::image::Image;
use crate::process::{Output, Script};
use crate::runner::objects;
use crate::{progress, wait};

const HANDS_OFF: &str = "an existing cluster is never disturbed";

pub struct Existing {
    kubeconfig: PathBuf,
    api: Api,
    namespace: String,
    nodes: Vec<String>,
    quotas: bool,
}

impl Existing {
    /// Picks up to `most` nodes with a Ready agent. Creates nothing yet.
    pub async fn connect(kubeconfig: &Path, most: u8) -> Result<Self> {
        let api = Api::connect(kubeconfig).await?;
        let quotas = Settings::read(&api)
            .await?
            .pools
            .iter()
            .all(|pool| pool.enforce != Some(false));
        let mut nodes = Vec::new();
        for node in api.list("Node", "").await? {
            let open = node["spec"]["unschedulable"] != true
                && api::items(&node, "/spec/taints").is_empty();
            if open
                && nodes.len() < most.into()
                && agent::check_ready(&api, api::name(&node)).await.is_ok()
            {
                nodes.push(api::name(&node).to_owned());
            }
        }
        ensure!(
            !nodes.is_empty(),
            "no untainted node of this cluster has a Ready croft agent"
        );
        Ok(Self {
            kubeconfig: kubeconfig.into(),
            api,
            namespace: objects::fresh_name("probes"),
            nodes,
            quotas,
        })
    }

    pub async fn start_probes(&self, tools_image: &str) -> Result<()> {
        let start = async {
            self.api
                .create("", &objects::namespace(&self.namespace))
                .await?;
            objects::await_account(&self.api, &self.namespace).await?;
            for node in &self.nodes {
                let mut probe = objects::idle_pod(&self.probe(node), tools_image);
                let host = json!({ "nodeName": node, "hostPID": true, "volumes": [{ "name": "host", "hostPath": { "path": "/" } }] });
                api::merge(&mut probe["spec"], &host);
                let container = json!({
                    "securityContext": { "privileged": true },
                    "env": [{ "name": "ROOT", "value": "/host" }],
                    "volumeMounts": [{ "name": "host", "mountPath": "/host", "mountPropagation": "HostToContainer" }],
                });
                api::merge(&mut probe["spec"]["containers"][0], &container);
                self.api.create(&self.namespace, &probe).await?;
            }
            for node in &self.nodes {
                let probe = Id::new("Pod", &self.namespace, &self.probe(node));
                wait::until(agent::START_UP, || {
                    objects::check_pod_ready(&self.api, &probe)
                })
                .await?;
            }
            Ok(())
        };
        progress::step(
            &format!(
                "starting probe pods from {tools_image} in {}",
                self.namespace
            ),
            start,
        )
        .await
    }

    fn probe(&self, node: &str) -> String {
        format!(
            "probe-{}",
            self.nodes.iter().take_while(|name| *name != node).count()
        )
    }
}

#[async_trait]
impl Cluster for Existing {
    fn kubeconfig(&self) -> PathBuf {
        self.kubeconfig.clone()
    }

    fn nodes(&self) -> Vec<String> {
        self.nodes.clone()
    }

    fn lacks(&self, need: Need) -> Option<String> {
        match need {
            Need::Quotas => {
                (!self.quotas).then(|| "a pool of this cluster has `enforce: false`".into())
            }
            Need::Control | Need::Machines => Some(HANDS_OFF.into()),
        }
    }

    async fn execute(&self, node: &str, script: &Script, within: Duration) -> Result<Output> {
        self.api
            .exec(&self.namespace, &self.probe(node), script, within)
            .await?
    }

    fn shell(&self, _: &str, _: &Script) -> Result<tokio::process::Command> {
        bail!(HANDS_OFF)
    }

    async fn load(&self, _: &Image) -> Result<()> {
        bail!(HANDS_OFF)
    }

    async fn inject(&self, _: &str, _: Fault) -> Result<()> {
        bail!(HANDS_OFF)
    }

    async fn set_api(&self, _: bool) -> Result<()> {
        bail!(HANDS_OFF)
    }

    async fn logs(&self, _: &str) -> Vec<(&'static str, Result<String>)> {
        Vec::new()
    }

    async fn close(&self) -> Result<()> {
        self.api
            .delete(&Id::new("Namespace", "", &self.namespace))
            .await
            .map(drop)
    }
}
