//! One look at the cluster and at every node's disks.

mod item;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail};
use croft_kube::{lost_volume::plan, objects::list, pv};
use croft_model::protocol::{PoolReport, Report, Request};
use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::{Node, PersistentVolume, PersistentVolumeClaim};
use kube::ResourceExt;

pub use self::item::{Item, State};
use crate::{
    agent::Agent,
    session::{Session, warn},
};

const AT_ONCE: usize = 32;

#[derive(Default)]
pub struct Inventory {
    pub nodes: Vec<Node>,
    pub reports: BTreeMap<String, Report>,
    /// The nodes that have an agent or a volume and gave no report, and why.
    pub unreachable: BTreeMap<String, String>,
    /// The other nodes that gave no report. They may be meant to have no agent.
    pub agentless: Vec<String>,
    pub volumes: Vec<PersistentVolume>,
    /// The UIDs of the PVs that were made while the nodes were being asked.
    pub recent: BTreeSet<String>,
    pub claims: Vec<PersistentVolumeClaim>,
}

impl Inventory {
    pub async fn take(session: &Session) -> Result<Self> {
        Self::take_from(session, |_| true).await
    }

    /// Asks only some nodes. The objects are read last, so that whatever is on a disk had its object before.
    pub async fn take_from(session: &Session, asked: impl Fn(&str) -> bool) -> Result<Self> {
        let (node_api, volume_api, claim_api) =
            (session.all::<Node>(), session.all(), session.all());
        let (nodes, agents, earlier) = futures::try_join!(
            list(&node_api, ""),
            Agent::all(session),
            list(&volume_api, "")
        )?;
        if agents.is_empty() {
            warn(format!(
                "warning: the namespace {} has no agents; see --croft-namespace",
                session.home()
            ));
        }
        let ask =
            async |agent: &Agent| match nodes.iter().find(|node| node.name_any() == agent.node) {
                None => bail!("its Node does not exist"),
                Some(node) if plan::ready_status(node) == "Unknown" => {
                    bail!("its kubelet has stopped reporting")
                }
                Some(_) => agent.ask::<Report>(session, &Request::Report).await,
            };
        let agents: BTreeMap<_, _> = agents
            .iter()
            .filter(|it| asked(&it.node))
            .map(|it| (&it.node, it))
            .collect();
        let answers =
            stream::iter(agents).map(async |(node, agent)| (node.clone(), ask(agent).await));
        let answers: Vec<_> = answers.buffer_unordered(AT_ONCE).collect().await;
        let (volumes, claims) = futures::try_join!(list(&volume_api, ""), list(&claim_api, ""))?;

        let uids = |all: &[PersistentVolume]| {
            all.iter()
                .filter_map(ResourceExt::uid)
                .collect::<BTreeSet<_>>()
        };
        let mut this = Self {
            recent: &uids(&volumes) - &uids(&earlier),
            nodes,
            volumes,
            claims,
            ..Self::default()
        };
        for (node, answer) in answers {
            match answer {
                Ok(report) => drop(this.reports.insert(node, report)),
                Err(error) => drop(this.unreachable.insert(node, format!("{error:#}"))),
            }
        }
        let homes: BTreeSet<_> = this
            .volumes
            .iter()
            .filter_map(|volume| this.home(volume))
            .collect();
        for home in homes
            .into_iter()
            .filter(|home| asked(home) && !this.reports.contains_key(home))
        {
            let reason = if this.node(&home).is_some() {
                "it has no agent"
            } else {
                "its Node does not exist"
            };
            this.unreachable.entry(home).or_insert(reason.into());
        }
        let known =
            |node: &String| this.reports.contains_key(node) || this.unreachable.contains_key(node);
        this.agentless = this
            .nodes
            .iter()
            .map(ResourceExt::name_any)
            .filter(|node| asked(node) && !known(node))
            .collect();
        Ok(this)
    }

    pub fn name_the_unreachable(&self) {
        for (node, reason) in &self.unreachable {
            warn(format!("warning: node {node} is unreachable: {reason}"));
        }
    }

    pub fn node(&self, name: &str) -> Option<&Node> {
        self.nodes.iter().find(|node| node.name_any() == name)
    }

    /// The name of the node that a PV of croft's is on.
    pub fn home(&self, volume: &PersistentVolume) -> Option<String> {
        let home = plan::node_of(volume)?;
        Some(
            self.nodes
                .iter()
                .map(ResourceExt::name_any)
                .find(|name| plan::topology_value(name) == home)
                .unwrap_or(home),
        )
    }

    pub fn pools(&self) -> impl Iterator<Item = (&String, &PoolReport)> {
        self.reports
            .iter()
            .flat_map(|(node, report)| report.pools.iter().map(move |pool| (node, pool)))
    }

    /// The node and pool where the disk that a PV names is now, accepted there or not.
    pub fn disk_of(&self, volume: &PersistentVolume) -> Option<(&String, &PoolReport)> {
        let (uuid, handle) = (pv::pool_ref(volume).ok()?.uuid, pv::handle(volume)?);
        let holds = |pool: &PoolReport| {
            pool.volumes
                .iter()
                .any(|stored| stored.record.handle == handle)
        };
        self.pools().find(|(_, pool)| {
            if uuid.is_some() {
                pool.found == uuid
            } else {
                holds(pool)
            }
        })
    }

    pub fn claim(&self, namespace: &str, name: &str) -> Option<&PersistentVolumeClaim> {
        let named = |claim: &&PersistentVolumeClaim| claim.metadata.name.as_deref() == Some(name);
        self.claims
            .iter()
            .filter(named)
            .find(|claim| claim.metadata.namespace.as_deref() == Some(namespace))
    }

    /// The claim that has a PV now.
    pub fn holder(&self, volume: &PersistentVolume) -> Option<&PersistentVolumeClaim> {
        let reference = pv::claim_ref(volume)?;
        self.claim(&reference.namespace, &reference.name)
            .filter(|claim| plan::name_each_other(volume, claim))
    }

    /// Finds a volume by its name or handle, or a static disk by its path.
    pub fn find(&self, name: &str, node: Option<&str>) -> Result<Item<'_>> {
        let mut found = self.items();
        found.retain(|item| item.is_called(name) && node.is_none_or(|node| item.node == node));
        match found.len() {
            0 if self.unreachable.is_empty() => {
                bail!("there is no volume {name}; see kubectl croft volumes -A")
            }
            0 => bail!("no node that answered has a volume {name}"),
            1 => Ok(found.remove(0)),
            _ => {
                let nodes: Vec<_> = found.iter().map(|item| item.node.as_str()).collect();
                bail!("{name} is on {}; choose with --node", nodes.join(" and "))
            }
        }
    }
}
