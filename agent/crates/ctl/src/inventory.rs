//! Collects the cluster's Nodes, PVs and PVCs, and each agent's report of its disks.

mod classify;
mod item;
mod reports;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail, ensure};
use croft_kube::{
    affinity::is_allowed_by,
    lost_volume::plan::name_each_other,
    node::{node_of, ready_status, topology_value},
    objects::list,
    pv, pvc,
};
use croft_model::{
    location::PoolRef,
    protocol::{Address, Diagnosis, Layout, PoolReport, Report, ReportedSnapshot},
    volume::VolumeId,
};
use futures::try_join;
use k8s_openapi::api::{
    core::v1::{Node, PersistentVolume, PersistentVolumeClaim},
    storage::v1::StorageClass,
};
use kube::ResourceExt;

pub use self::item::{Item, PvcName, State};
use crate::{agent::Agent, capacity::NodePools, console::warn, session::Session};

/// The API objects and the contents of the disks, as they were read once.
#[derive(Default)]
pub struct Inventory {
    pub nodes: Vec<Node>,
    /// The agents' reports, by node name.
    pub reports: BTreeMap<String, Report>,
    /// What each agent that gave a report says of its problems.
    pub diagnoses: BTreeMap<String, Diagnosis>,
    /// How the pools of each such node relate to the configuration.
    pub layouts: BTreeMap<String, Layout>,
    /// The snapshots of each node whose agent has reported them.
    pub snapshots: BTreeMap<String, Vec<ReportedSnapshot>>,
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
    /// Returns true if any node that answered has a snapshot.
    pub fn has_snapshots(&self) -> bool {
        self.snapshots.values().flatten().next().is_some()
    }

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

    /// Fails if a Node that exists gave no report. A deleted one has nothing left to answer.
    pub fn require_all_answered(&self) -> Result<()> {
        let mut silent: Vec<_> = self.unreachable.keys().map(String::as_str).collect();
        silent.retain(|name| self.node(name).is_some());
        ensure!(
            silent.is_empty(),
            "the answer is incomplete, without {}",
            name_a_few(&silent)
        );
        Ok(())
    }

    /// Fails if this node gave no report.
    pub fn require_answer_of(&self, node: &str) -> Result<()> {
        match self.unreachable.get(node) {
            Some(reason) => bail!("node {node} is unreachable: {reason}"),
            None => Ok(()),
        }
    }

    /// Fails if a pool's disk cannot be read, since what it holds without an API object is unknown.
    pub fn require_disks_read(&self) -> Result<()> {
        for (node, pool) in self.pools() {
            if pool.space.is_none() && self.is_disk_unread_everywhere(pool) {
                let problem = pool.problem.as_deref().unwrap_or_default();
                bail!("the answer is incomplete: node {node}: {problem}");
            }
        }
        Ok(())
    }

    /// Returns true if the Node exists, and its kubelet still reports.
    pub fn is_alive(&self, node: &str) -> bool {
        self.node(node)
            .is_some_and(|node| ready_status(node) != "Unknown")
    }

    /// Returns true if the pool has or had a disk, and no node can read that disk. It may have been
    /// moved to a node that can.
    pub fn is_disk_unread_everywhere(&self, pool: &PoolReport) -> bool {
        let Some(uuid) = pool.found.or(pool.expected) else {
            return false;
        };
        let mut pools = self.pools();
        !pools.any(|(_, other)| other.space.is_some() && other.found == Some(uuid))
    }

    /// Returns true if the volume on `node` is damaged because it has no usable record.
    pub fn lacks_record(&self, node: &str, volume: &Address) -> bool {
        let diagnosis = self.diagnoses.get(node);
        diagnosis.is_some_and(|diagnosis| diagnosis.unusable_records.contains(volume))
    }

    /// Returns true if the PV names another pool of `node`, which has a copy of `volume` too.
    pub fn serves_copy_in_other_pool(
        &self,
        pv: &PersistentVolume,
        node: &str,
        volume: &Address,
    ) -> bool {
        let Ok(PoolRef {
            pool: Some(name),
            uuid,
        }) = pv::pool_ref(pv)
        else {
            return false;
        };
        let other = self
            .pool(node, &name)
            .filter(|pool| pool.name != volume.pool);
        other.is_some_and(|pool| {
            let is_named_disk = uuid.is_none() || uuid == pool.found;
            is_named_disk && has_volume(pool, &volume.handle)
        })
    }

    /// Returns a clone that has no volume yet, and whose source was the item's deleted PVC.
    pub fn clone_waiting_for(&self, item: &Item) -> Option<&PersistentVolumeClaim> {
        let source = pv::claim_ref(item.pv.filter(|pv| pv::awaits_deletion(pv))?)?;
        self.pvcs
            .iter()
            .find(|clone| pvc::is_waiting_clone(clone) && pvc::names_as_source(clone, &source))
    }

    /// Returns the Node of this name.
    pub fn node(&self, name: &str) -> Option<&Node> {
        self.nodes.iter().find(|node| node.name_any() == name)
    }

    /// Returns the name of the node that one of croft's PVs is on. If that Node does not exist,
    /// returns the value of its topology label.
    pub fn pv_node(&self, pv: &PersistentVolume) -> Option<String> {
        node_of(pv).map(|topology| self.node_name(topology))
    }

    /// Returns the name of the Node with this value of the topology label, or else the value.
    pub fn node_name(&self, topology: String) -> String {
        let mut names = self.nodes.iter().map(ResourceExt::name_any);
        let name = names.find(|name| topology_value(name) == topology);
        name.unwrap_or(topology)
    }

    /// Returns every reported pool, with the name of its node.
    pub fn pools(&self) -> impl Iterator<Item = (&String, &PoolReport)> {
        self.reports
            .iter()
            .flat_map(|(node, report)| report.pools.iter().map(move |pool| (node, pool)))
    }

    /// Returns the pools of a node. One that gave no report has none.
    pub fn pools_of(&self, node: &str) -> NodePools<'_> {
        NodePools {
            all: self.reports.get(node).map_or(&[], |report| &report.pools),
            layout: self.layouts.get(node),
        }
    }

    /// Returns each node that gave a report and that a StorageClass allows, with its pools.
    pub fn nodes_for(
        &self,
        class: &StorageClass,
    ) -> impl DoubleEndedIterator<Item = (&String, NodePools<'_>)> {
        let is_allowed = |name: &&String| {
            self.node(name)
                .is_some_and(|node| is_allowed_by(class, node))
        };
        self.reports
            .keys()
            .filter(is_allowed)
            .map(|node| (node, self.pools_of(node)))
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
        self.find_item_in(name, node, None)
    }

    /// Like [`find_item`](Self::find_item), and only in the pool of this name if one is given.
    pub fn find_item_in(
        &self,
        name: &str,
        node: Option<&str>,
        pool: Option<&str>,
    ) -> Result<Item<'_>> {
        let mut matches = self.items();
        matches.retain(|item| item.has_name(name) && node.is_none_or(|node| item.node == node));
        matches.retain(|item| pool.is_none() || item.pool().as_deref() == pool);

        match &matches[..] {
            [] if self.unreachable.is_empty() => {
                bail!("there is no volume {name}; see kubectl croft volumes -A")
            }
            [] => bail!("no node that answered has a volume {name}"),
            [_] => Ok(matches.remove(0)),
            [first, others @ ..] if others.iter().all(|item| item.node == first.node) => {
                let pools: Vec<_> = matches.iter().filter_map(Item::pool).collect();
                bail!(
                    "{name} is in the pools {} of {}; purge the unwanted one, with --pool",
                    pools.join(" and "),
                    first.node
                )
            }
            _ => {
                let nodes: Vec<_> = matches.iter().map(|item| item.node.as_str()).collect();
                bail!("{name} is on {}; choose with --node", nodes.join(" and "))
            }
        }
    }
}

/// Lists the first few names, and counts the rest.
pub fn name_a_few(names: &[&str]) -> String {
    const NAMED: usize = 5;

    match names.split_at_checked(NAMED) {
        Some((first, rest)) if !rest.is_empty() => {
            format!("{} and {} more", first.join(", "), rest.len())
        }
        _ => names.join(", "),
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
