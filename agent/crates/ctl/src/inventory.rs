//! Collects the cluster's Nodes, PVs and PVCs, and each agent's report of its disks.

mod classify;
mod item;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail};
use croft_kube::{
    lost_volume::plan::{name_each_other, node_of, ready_status, topology_value},
    objects::list,
    pv,
};
use croft_model::{
    protocol::{PoolReport, Report, Request},
    volume::VolumeId,
};
use futures::{StreamExt, stream, try_join};
use k8s_openapi::api::core::v1::{Node, PersistentVolume, PersistentVolumeClaim};
use kube::ResourceExt;

pub use self::item::{Item, PvcName, State};
use crate::{agent::Agent, console::warn, session::Session};

/// The number of agents that are asked for their reports at the same time.
const MAX_CONCURRENT_REPORTS: usize = 32;

/// The API objects and the contents of the disks, as they were read once.
#[derive(Default)]
pub struct Inventory {
    pub nodes: Vec<Node>,
    /// The agents' reports, by node name.
    pub reports: BTreeMap<String, Report>,
    /// The nodes that have an agent or a PV and gave no report, each with the reason.
    pub unreachable: BTreeMap<String, String>,
    /// The nodes that have neither an agent nor a PV. They may be meant to have no agent.
    pub agentless: Vec<String>,
    pub pvs: Vec<PersistentVolume>,
    /// The UIDs of the PVs that were created while the agents were being asked. Their volumes may
    /// be missing from the reports.
    pub recent_pv_uids: BTreeSet<String>,
    pub pvcs: Vec<PersistentVolumeClaim>,
}

impl Inventory {
    /// Collects the inventory of every node.
    pub async fn collect(session: &Session) -> Result<Self> {
        Self::collect_from(session, |_| true).await
    }

    /// Collects all API objects, and the reports of the nodes for which `is_included` holds.
    ///
    /// The PVs and PVCs are read after the reports, so that a volume which was being provisioned is
    /// not taken for one without a PV or PVC.
    pub async fn collect_from(
        session: &Session,
        is_included: impl Fn(&str) -> bool,
    ) -> Result<Self> {
        let node_api = session.cluster_api();
        let pv_api = session.cluster_api();
        let pvc_api = session.cluster_api();

        let (nodes, mut agents, earlier_pvs) =
            try_join!(list(&node_api, ""), Agent::list(session), list(&pv_api, ""))?;
        if agents.is_empty() {
            let namespace = session.croft_namespace();
            warn(format!(
                "warning: the namespace {namespace} has no agents; see --croft-namespace"
            ));
        }
        agents.retain(|agent| is_included(&agent.node));

        let mut inventory = Self {
            nodes,
            ..Self::default()
        };
        inventory.collect_reports(session, &agents).await;

        let (pvs, pvcs) = try_join!(list(&pv_api, ""), list(&pvc_api, ""))?;
        inventory.recent_pv_uids = &uids(&pvs) - &uids(&earlier_pvs);
        inventory.pvs = pvs;
        inventory.pvcs = pvcs;
        inventory.record_nodes_without_agent(is_included);
        Ok(inventory)
    }

    /// Asks the agents for their reports, and records each node's report or why it gave none.
    async fn collect_reports(&mut self, session: &Session, agents: &[Agent]) {
        // If a node has two agents, the newer comes last and replaces the older here.
        let by_node: BTreeMap<_, _> = agents.iter().map(|agent| (&agent.node, agent)).collect();
        let answers: Vec<_> = stream::iter(by_node)
            .map(async |(node, agent)| (node.clone(), self.request_report(session, agent).await))
            .buffer_unordered(MAX_CONCURRENT_REPORTS)
            .collect()
            .await;

        for (node, answer) in answers {
            match answer {
                Ok(report) => {
                    self.reports.insert(node, report);
                }
                Err(error) => {
                    self.unreachable.insert(node, format!("{error:#}"));
                }
            }
        }
    }

    async fn request_report(&self, session: &Session, agent: &Agent) -> Result<Report> {
        let Some(node) = self.node(&agent.node) else {
            bail!("its Node does not exist");
        };
        if ready_status(node) == "Unknown" {
            bail!("its kubelet has stopped reporting");
        }
        agent.send(session, &Request::Report).await
    }

    /// Records each included node that has no agent: as unreachable if a PV is on it, and otherwise
    /// as agentless.
    fn record_nodes_without_agent(&mut self, is_included: impl Fn(&str) -> bool) {
        let nodes_with_pvs: BTreeSet<_> =
            self.pvs.iter().filter_map(|pv| self.pv_node(pv)).collect();
        for name in nodes_with_pvs {
            if is_included(&name) && !self.is_recorded(&name) {
                let reason = match self.node(&name) {
                    Some(_) => "it has no agent",
                    None => "its Node does not exist",
                };
                self.unreachable.insert(name, reason.into());
            }
        }

        let names = self.nodes.iter().map(ResourceExt::name_any);
        self.agentless = names
            .filter(|name| is_included(name) && !self.is_recorded(name))
            .collect();
    }

    /// Returns true if the node has given a report or is known to be unreachable.
    fn is_recorded(&self, node: &str) -> bool {
        self.reports.contains_key(node) || self.unreachable.contains_key(node)
    }

    /// Prints a warning for each unreachable node.
    pub fn warn_of_unreachable_nodes(&self) {
        for (node, reason) in &self.unreachable {
            warn(format!("warning: node {node} is unreachable: {reason}"));
        }
    }

    /// Returns the Node of this name.
    pub fn node(&self, name: &str) -> Option<&Node> {
        self.nodes.iter().find(|node| node.name_any() == name)
    }

    /// Returns the name of the node that one of croft's PVs is on. If that Node does not exist,
    /// returns the value of its topology label.
    pub fn pv_node(&self, pv: &PersistentVolume) -> Option<String> {
        let topology = node_of(pv)?;
        let mut names = self.nodes.iter().map(ResourceExt::name_any);
        let name = names.find(|name| topology_value(name) == topology);
        Some(name.unwrap_or(topology))
    }

    /// Returns every reported pool, with the name of its node.
    pub fn pools(&self) -> impl Iterator<Item = (&String, &PoolReport)> {
        self.reports
            .iter()
            .flat_map(|(node, report)| report.pools.iter().map(move |pool| (node, pool)))
    }

    /// Returns the pool of this name on `node`.
    pub fn pool(&self, node: &str, name: &str) -> Option<&PoolReport> {
        let pools = &self.reports.get(node)?.pools;
        pools.iter().find(|pool| pool.name == name)
    }

    /// Returns the node and pool where a PV's disk is attached, whether or not that agent has
    /// accepted the disk. If the PV states no pool UUID, the pool is found by the volume handle.
    pub fn locate_disk(&self, pv: &PersistentVolume) -> Option<(&String, &PoolReport)> {
        let pool_uuid = pv::pool_ref(pv).ok()?.uuid;
        let handle = pv::handle(pv)?;
        self.pools().find(|(_, pool)| match pool_uuid {
            Some(uuid) => pool.found == Some(uuid),
            None => has_volume(pool, &handle),
        })
    }

    /// Returns the PVC of this namespace and name.
    pub fn pvc(&self, namespace: &str, name: &str) -> Option<&PersistentVolumeClaim> {
        self.pvcs.iter().find(|pvc| {
            pvc.metadata.name.as_deref() == Some(name)
                && pvc.metadata.namespace.as_deref() == Some(namespace)
        })
    }

    /// Returns the PVC that a PV is bound to.
    pub fn bound_pvc(&self, pv: &PersistentVolume) -> Option<&PersistentVolumeClaim> {
        let claim_ref = pv::claim_ref(pv)?;
        let pvc = self.pvc(&claim_ref.namespace, &claim_ref.name)?;
        name_each_other(pv, pvc).then_some(pvc)
    }

    /// Finds a volume by its name or handle, or a static disk by its path. Fails unless exactly one
    /// matches, on `node` if that is given.
    pub fn find_item(&self, name: &str, node: Option<&str>) -> Result<Item<'_>> {
        let mut matches = self.items();
        matches.retain(|item| item.has_name(name) && node.is_none_or(|node| item.node == node));

        match matches.len() {
            0 if self.unreachable.is_empty() => {
                bail!("there is no volume {name}; see kubectl croft volumes -A")
            }
            0 => bail!("no node that answered has a volume {name}"),
            1 => Ok(matches.remove(0)),
            _ => {
                let nodes: Vec<_> = matches.iter().map(|item| item.node.as_str()).collect();
                bail!("{name} is on {}; choose with --node", nodes.join(" and "))
            }
        }
    }
}

/// Returns true if the pool reports an undamaged volume with this handle.
pub fn has_volume(pool: &PoolReport, handle: &VolumeId) -> bool {
    let mut volumes = pool.volumes.iter();
    volumes.any(|volume| volume.record.handle == *handle)
}

fn uids(pvs: &[PersistentVolume]) -> BTreeSet<String> {
    pvs.iter().filter_map(ResourceExt::uid).collect()
}
