//! One scenario's place in the cluster, and what its names stand for there.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;
use std::time::Instant;

use anyhow::{Context, Result, bail};
use kube::api::ListParams;
use serde_json::Value;

use super::RunContext;
use super::data::Data;
use super::objects::{self, SELECTED_NODE};
use crate::agent::Settings;
use crate::api::{self, Api, CLAIM, Id, VOLUME, items, text};
use crate::audit::agents::Restarts;
use crate::cluster::Cluster;
use crate::plugin::User;
use crate::process::Script;
use crate::scenario::step::{Command, Object, Target};
use crate::scenario::{Scenario, variable};

const TOPOLOGY: &str = "topology.croft.local/node";

/// A claim's volume, as it was last seen. It is kept after the claim and the PV are gone.
#[derive(Debug, Clone, Default)]
pub struct Volume {
    /// The name of the PV, or the name that it would get.
    pub name: String,
    pub node: Option<String>,
    /// The PV, or null if there has been none.
    pub object: Value,
}

impl Volume {
    pub fn id(&self) -> Id {
        Id::new(VOLUME, "", &self.name)
    }

    pub fn handle(&self) -> &str {
        self.object
            .pointer("/spec/csi/volumeHandle")
            .and_then(Value::as_str)
            .unwrap_or(&self.name)
    }

    pub fn node(&self) -> Result<&str> {
        self.node.as_deref().context("the claim is on no node")
    }
}

pub struct ScenarioContext<'a> {
    pub bench: &'a RunContext,
    pub cluster: &'a dyn Cluster,
    pub api: &'a Api,
    pub scenario: &'a Scenario,
    pub namespace: String,
    /// When the namespace was made, by the API server's clock.
    pub began: String,
    pub started: Instant,
    /// The cluster's node for each of the scenario's names.
    pub nodes: BTreeMap<String, String>,
    pub settings: Settings,
    pub restarts: Restarts,
    /// The classes of `class` steps, by the scenario's names.
    pub classes: BTreeMap<String, String>,
    /// What was last written, by volume and path within it.
    pub written: BTreeMap<(String, String), Data>,
    /// The same by the claim's name, for a claim that has since been given another volume.
    pub written_to_claims: BTreeMap<(String, String), Data>,
    /// Variables that set-up has found: the nodes' addresses, and the references of extra images.
    pub found: Vec<(String, String)>,
    /// Who runs the plugin.
    pub user: Option<User>,
    /// Volumes that were on the nodes before the first step.
    pub earlier: BTreeSet<String>,

    /// Objects to delete at the end, in the order of their creation.
    pub created: Vec<Id>,
    /// Scripts to run on nodes at the end.
    pub undo: Vec<(String, Script)>,
    /// The chart values that the scenario starts from, over the lab's.
    pub values: Value,
    /// Merge patches that put Nodes back.
    pub unpatch: Vec<(Id, Value)>,
    /// What the audit must hear of, from logs that a step has since destroyed.
    pub noticed: Vec<String>,
    pub stopped_agents: BTreeSet<String>,
    pub deleted_nodes: BTreeSet<String>,
    pub powered_off: BTreeSet<String>,
    /// Nodes and their disks that a step has detached or replaced.
    pub disks_out: BTreeSet<(String, String)>,
    pub api_stopped: bool,
    pub uninstalled: bool,
    pub disks_pulled: bool,
    volumes: Mutex<BTreeMap<String, Volume>>,
}

impl<'a> ScenarioContext<'a> {
    pub async fn open(
        bench: &'a RunContext,
        scenario: &'a Scenario,
        name: &str,
        nodes: BTreeMap<String, String>,
    ) -> Result<Self> {
        let (api, namespace) = (&*bench.api, objects::fresh_name(name));
        let (settings, restarts) = futures::try_join!(Settings::read(api), Restarts::note(api))?;
        let began = text(
            &api.create("", &objects::namespace(&namespace)).await?,
            "/metadata/creationTimestamp",
        )
        .into();
        Ok(Self {
            bench,
            cluster: &*bench.cluster,
            api,
            scenario,
            namespace,
            began,
            nodes,
            settings,
            restarts,
            started: Instant::now(),
            classes: BTreeMap::new(),
            written: BTreeMap::new(),
            written_to_claims: BTreeMap::new(),
            found: Vec::new(),
            user: None,
            earlier: BTreeSet::new(),
            created: Vec::new(),
            undo: Vec::new(),
            values: Value::Object(scenario.agent.clone().unwrap_or_default()),
            unpatch: Vec::new(),
            noticed: Vec::new(),
            stopped_agents: BTreeSet::new(),
            deleted_nodes: BTreeSet::new(),
            powered_off: BTreeSet::new(),
            disks_out: BTreeSet::new(),
            api_stopped: false,
            uninstalled: false,
            disks_pulled: false,
            volumes: Mutex::default(),
        })
    }

    pub fn id(&self, kind: &str, name: &str) -> Id {
        Id::new(kind, &self.namespace, name)
    }

    /// The name is one that the scenario declares: loading has seen to that.
    pub fn node(&self, name: &str) -> String {
        self.nodes[name].clone()
    }

    pub fn class<'s>(&'s self, name: &'s str) -> &'s str {
        self.classes.get(name).map_or(name, String::as_str)
    }

    pub async fn target(&self, target: Target<'_>) -> Result<Id> {
        Ok(match target {
            Target { pod: Some(pod), .. } => self.id("Pod", pod),
            Target {
                claim: Some(claim), ..
            } => self.id(CLAIM, claim),
            Target {
                volume: Some(claim),
                ..
            } => self.volume(claim).await?.id(),
            Target {
                class: Some(class), ..
            } => self.id("StorageClass", self.class(class)),
            Target {
                node: Some(node), ..
            } => self.id("Node", &self.node(node)),
            Target {
                kind: Some(kind),
                name: Some(name),
                namespace,
                ..
            } => Id::new(
                kind,
                namespace.as_ref().unwrap_or(&self.namespace),
                &self.expand(name),
            ),
            _ => bail!("the step names no object"),
        })
    }

    pub async fn volume(&self, claim: &str) -> Result<Volume> {
        if !self.api_stopped {
            self.remember(claim, self.api.find(&self.id(CLAIM, claim)).await?.as_ref())
                .await?;
        }
        self.volumes
            .lock()
            .unwrap()
            .get(claim)
            .cloned()
            .with_context(|| format!("the claim {claim} does not exist"))
    }

    /// Notes the volume of every claim, since the next step may delete the claim or stop the API server.
    pub async fn remember_volumes(&self) -> Result<()> {
        if !self.api_stopped {
            for claim in self.api.list(CLAIM, &self.namespace).await? {
                self.remember(api::name(&claim), Some(&claim)).await?;
            }
        }
        Ok(())
    }

    async fn remember(&self, name: &str, claim: Option<&Value>) -> Result<()> {
        let mut volume = self
            .volumes
            .lock()
            .unwrap()
            .get(name)
            .cloned()
            .unwrap_or_default();
        if let Some(claim) = claim {
            let unbound = format!("pvc-{}", text(claim, "/metadata/uid"));
            let name = claim["spec"]["volumeName"]
                .as_str()
                .map_or(unbound, String::from);
            if name != volume.name {
                volume = Volume {
                    name,
                    ..Volume::default()
                };
            }
            volume.node = volume
                .node
                .or(claim["metadata"]["annotations"][SELECTED_NODE]
                    .as_str()
                    .map(String::from));
        }
        if volume.name.is_empty() {
            return Ok(());
        }
        if let Some(object) = self.api.find(&volume.id()).await? {
            volume.node = self.node_of(&object).await?.or(volume.node);
            volume.object = object;
        }
        self.bench.auditor.assign(&volume.name, &self.namespace);
        self.volumes.lock().unwrap().insert(name.into(), volume);
        Ok(())
    }

    /// The node that a PV's affinity selects.
    pub async fn node_of(&self, volume: &Value) -> Result<Option<String>> {
        let terms = items(
            volume,
            "/spec/nodeAffinity/required/nodeSelectorTerms/0/matchExpressions",
        );
        let names_node =
            |term: &&Value| term["key"] == TOPOLOGY || term["key"] == "kubernetes.io/hostname";
        let Some(value) = terms
            .iter()
            .find(names_node)
            .map(|term| text(term, "/values/0"))
        else {
            return Ok(None);
        };
        if self.cluster.nodes().iter().any(|node| node == value) {
            return Ok(Some(value.into()));
        }
        let labelled = self
            .api
            .select(
                "Node",
                "",
                ListParams::default().labels(&format!("{TOPOLOGY}={value}")),
            )
            .await?;
        Ok(labelled.first().map(|node| api::name(node).into()))
    }

    /// The path of the pool that a volume is in.
    pub fn pool_of(&self, volume: &Volume) -> Result<&str> {
        let name = volume
            .object
            .pointer("/spec/csi/volumeAttributes/pool")
            .and_then(Value::as_str);
        Ok(&self
            .settings
            .pool(name.context("the claim has no volume yet")?)?
            .path)
    }

    /// `NAMESPACE`, `TOOLS_IMAGE`, and `NODE_x` and `VOLUME_x` for the scenario's names.
    fn variables(&self) -> Vec<(String, String)> {
        let fixed = [
            ("NAMESPACE".into(), self.namespace.clone()),
            ("TOOLS_IMAGE".into(), self.bench.options.tools_image.clone()),
        ];
        let nodes = self
            .nodes
            .iter()
            .map(|(name, node)| (variable("NODE", name), node.clone()));
        let volumes = self.volumes.lock().unwrap();
        let volumes = volumes
            .iter()
            .map(|(claim, volume)| (variable("VOLUME", claim), volume.name.clone()));
        fixed
            .into_iter()
            .chain(nodes)
            .chain(volumes)
            .chain(self.disk_variables())
            .chain(self.found.clone())
            .collect()
    }

    /// Replaces each `$(VARIABLE)`.
    pub fn expand(&self, text: &str) -> String {
        self.variables()
            .iter()
            .fold(text.into(), |text, (name, value)| {
                text.replace(&format!("$({name})"), value)
            })
    }

    pub fn expand_object(&self, object: &Object) -> Result<Value> {
        // The values are Kubernetes names, which JSON need not escape.
        Ok(serde_json::from_str(
            &self.expand(&serde_json::to_string(object)?),
        )?)
    }

    pub fn script(&self, command: Command) -> Script {
        self.plain_script(command.run).args(command.args)
    }

    pub fn plain_script(&self, source: &str) -> Script {
        Script::new(format!("set -eu\n{source}")).env(self.variables())
    }
}
