//! The state of one running scenario: what its names stand for in the cluster, and what it has
//! changed there that clean-up must undo.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;
use std::sync::atomic::AtomicUsize;
use std::time::Instant;

use anyhow::{Result, bail};
use serde_json::Value;

use super::RunContext;
use super::volume::Volume;
use super::written::WrittenData;
use crate::agent::Settings;
use crate::api::{Api, Id, PVC, text};
use crate::audit::agents::Restarts;
use crate::cluster::Cluster;
use crate::driver::{DEFAULT_CLASS, Driver};
use crate::node_state::NodeState;
use crate::objects;
use crate::plugin::{Background, User};
use crate::process::Script;
use crate::scenario::Scenario;
use crate::scenario::step::Target;
use crate::snapshot_api::Snapshot;
use crate::snapshot_api::stand_in::StandIn;

/// One running scenario. Set-up, the steps and clean-up are methods of this type.
pub struct ScenarioContext<'a> {
    pub run: &'a RunContext,
    pub cluster: &'a dyn Cluster,
    pub api: &'a Api,
    pub scenario: &'a Scenario,
    /// The namespace that was created for this scenario.
    pub namespace: String,
    /// When the namespace was created, by the API server's clock. Such timestamps sort as text.
    pub start_timestamp: String,
    /// When the scenario started, by the host's clock.
    pub started: Instant,
    /// The cluster's node for each of the scenario's node names.
    pub nodes: BTreeMap<String, String>,
    /// The configuration of the agent that is installed.
    pub settings: Settings,
    /// The agent restarts that the steps have caused, so that the audit can report any others.
    pub restarts: Restarts,
    /// The StorageClass that each `class` step created, by the scenario's name for it.
    pub classes: BTreeMap<String, String>,
    /// The volume of each PVC as it was last seen, by the PVC's name.
    pub volumes: Mutex<BTreeMap<String, Volume>>,
    /// What each VolumeSnapshot stood for when it was last seen, by its name.
    pub snapshots: Mutex<BTreeMap<String, Snapshot>>,
    /// True while the scenario has the snapshot API installed.
    pub has_snapshot_api: bool,
    /// Plays the snapshot controller's part, unless the real one runs.
    pub stand_in: Option<StandIn>,
    /// What the `write` steps have written, for `verify` to compare with.
    pub written: WrittenData,
    /// The names and values of the variables that set-up has found: the nodes' addresses, and the
    /// references of extra images.
    pub set_up_variables: Vec<(String, String)>,
    /// The user who runs the kubectl plugin, if the scenario calls it.
    pub plugin_user: Option<User>,
    /// The plugin that `start-croft` has left running.
    pub running_plugin: Option<Background>,
    /// The handles of the volumes that were on the nodes before the first step.
    pub preexisting_volumes: BTreeSet<String>,
    /// The chart values that the scenario starts from. They override the lab's.
    pub chart_values: Value,
    /// Problems that the audit must report, read from logs that a step has since destroyed.
    pub saved_findings: Vec<String>,
    /// How many faults were injected while the agent had work left to do.
    pub overlaps: &'a AtomicUsize,

    /// Objects for clean-up to delete, in the order of their creation.
    pub created_objects: Vec<Id>,
    /// Scripts for clean-up to run, last first.
    pub undo_scripts: Vec<UndoScript>,
    /// Merge patches that revert the scenario's changes to Nodes, applied last first.
    pub undo_patches: Vec<UndoPatch>,
    /// Nodes whose agent is being kept stopped.
    pub stopped_agents: BTreeSet<String>,
    /// Nodes whose Node object is deleted.
    pub deleted_nodes: BTreeSet<String>,
    /// Nodes whose power is cut.
    pub powered_off_nodes: BTreeSet<String>,
    /// Disks that a step has detached or replaced.
    pub disks_to_reattach: BTreeSet<NodeDisk>,
    /// Disks that a step has moved to another node, each with its own node.
    pub moved_disks: BTreeSet<NodeDisk>,
    /// True once a step has pulled or failed a disk. The audit then accepts I/O errors.
    pub expects_io_errors: bool,
    /// True while the API server is stopped.
    pub api_stopped: bool,
    /// True while the chart is not installed.
    pub uninstalled: bool,
}

/// A script that clean-up runs on a node.
pub struct UndoScript {
    pub node: String,
    pub script: Script,
}

/// A merge patch that clean-up applies to an object.
pub struct UndoPatch {
    pub id: Id,
    pub patch: Value,
}

/// One named disk of one of the cluster's nodes.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct NodeDisk {
    pub node: String,
    pub disk: String,
}

impl<'a> ScenarioContext<'a> {
    /// Reads the agents' settings and restart counts, and creates the scenario's namespace.
    pub async fn new(
        run: &'a RunContext,
        scenario: &'a Scenario,
        name: &str,
        nodes: BTreeMap<String, String>,
        overlaps: &'a AtomicUsize,
    ) -> Result<Self> {
        let api = &*run.api;
        let (settings, restarts) = futures::try_join!(Settings::read(api), Restarts::note(api))?;

        let namespace = objects::unique_namespace_name(name);
        let created = api.create("", &objects::namespace(&namespace)).await?;

        Ok(Self {
            run,
            cluster: &*run.cluster,
            api,
            scenario,
            namespace,
            start_timestamp: text(&created, "/metadata/creationTimestamp").into(),
            started: Instant::now(),
            nodes,
            settings,
            restarts,
            classes: BTreeMap::new(),
            volumes: Mutex::default(),
            snapshots: Mutex::default(),
            has_snapshot_api: false,
            stand_in: None,
            written: WrittenData::default(),
            set_up_variables: Vec::new(),
            plugin_user: None,
            running_plugin: None,
            preexisting_volumes: BTreeSet::new(),
            chart_values: Value::Object(scenario.agent.clone().unwrap_or_default()),
            saved_findings: Vec::new(),
            overlaps,
            created_objects: Vec::new(),
            undo_scripts: Vec::new(),
            undo_patches: Vec::new(),
            stopped_agents: BTreeSet::new(),
            deleted_nodes: BTreeSet::new(),
            powered_off_nodes: BTreeSet::new(),
            disks_to_reattach: BTreeSet::new(),
            moved_disks: BTreeSet::new(),
            expects_io_errors: false,
            api_stopped: false,
            uninstalled: false,
        })
    }

    /// Identifies an object in the scenario's namespace, or a cluster-scoped object.
    pub fn id(&self, kind: &str, name: &str) -> Id {
        Id::new(kind, &self.namespace, name)
    }

    /// Returns the cluster's node for one of the scenario's node names. Loading the scenario has
    /// checked that every such name is declared.
    pub fn node(&self, name: &str) -> String {
        self.nodes[name].clone()
    }

    /// Returns the StorageClass that a scenario's name stands for.
    pub fn class<'s>(&'s self, name: &'s str) -> &'s str {
        match self.classes.get(name) {
            Some(created) => created,
            None if name == DEFAULT_CLASS => &Driver::current().storage_class,
            None => name,
        }
    }

    /// Identifies the object that a step is about.
    pub async fn resolve_target(&self, target: Target<'_>) -> Result<Id> {
        if let Some(pod) = target.pod {
            return Ok(self.id("Pod", pod));
        }
        if let Some(claim) = target.claim {
            return Ok(self.id(PVC, claim));
        }
        if let Some(claim) = target.volume {
            return Ok(self.volume_of(claim).await?.id());
        }
        if let Some(class) = target.class {
            return Ok(self.id("StorageClass", self.class(class)));
        }
        if let Some(node) = target.node {
            return Ok(self.id("Node", &self.node(node)));
        }
        if let Some(kind) = target.kind
            && let Some(name) = target.name
        {
            let namespace = target.namespace.as_ref().unwrap_or(&self.namespace);
            return Ok(Id::new(kind, namespace, &self.expand(name)));
        }
        bail!("the step names no object")
    }

    /// Returns the cluster's nodes, except those whose power the scenario has cut.
    pub fn powered_nodes(&self) -> Vec<String> {
        let mut nodes = self.cluster.nodes();
        nodes.retain(|node| !self.powered_off_nodes.contains(node));
        nodes
    }

    /// Reads a node's pools, mounts and loop devices with the node's own tools.
    pub async fn node_state(&self, node: &str) -> Result<NodeState> {
        NodeState::read(self.cluster, node, &self.settings).await
    }

    /// Has clean-up run a script on a node, whatever the scenario's verdict.
    pub fn add_undo_script(&mut self, node: &str, script: Script) {
        let node = node.into();
        self.undo_scripts.push(UndoScript { node, script });
    }
}
