//! Chooses a node for each volume of a node that is being evacuated. No I/O.

use std::cmp::Reverse;

use anyhow::{Result, bail, ensure};
use croft_kube::{
    affinity::{is_allowed_by, matches_node},
    node::ready_status,
    pvc,
};
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::ResourceExt;

use super::{
    Cluster, Options,
    constraints::{claims_of, untolerated_taint},
    plan::{Movable, describe_resumed},
};
use crate::{
    capacity::Planned,
    inventory::{Inventory, PvcName, name_a_few},
    rebind::Job,
};

/// The volumes that pods use together, and that so go to one node.
#[derive(Default)]
struct Group<'a> {
    volumes: Vec<Movable<'a>>,
    /// The moves that an earlier run began.
    begun: Vec<Job>,
}

impl Group<'_> {
    fn claims(&self) -> Vec<PvcName> {
        self.volumes
            .iter()
            .map(Movable::claim)
            .chain(self.begun.iter().map(Job::pvc))
            .collect()
    }
}

/// Where the volumes go.
#[derive(Default)]
pub struct Placements {
    /// The jobs of each group.
    pub groups: Vec<Vec<Job>>,
    /// One step for each job.
    pub steps: Vec<String>,
    /// The PVCs that fit nowhere, each with the reason.
    pub unplaced: Vec<(PvcName, String)>,
}

/// What placements are chosen from.
pub struct Planner<'a> {
    pub inventory: &'a Inventory,
    pub cluster: &'a mut Cluster,
    /// The nodes that the user has named, which are then the only ones.
    pub only: &'a [String],
    /// Whether only a pool is emptied. Its volumes then stay on their node, if they fit.
    pub may_stay: bool,
    /// The pool that the user has named, in place of those of the StorageClasses.
    pub to_pool: Option<&'a str>,
    pub options: Options,
}

impl Planner<'_> {
    /// Plans the largest group first, each on the node that has the most space left.
    pub fn plan(mut self, volumes: Vec<Movable>, begun: Vec<Job>) -> Placements {
        let mut groups = self.group(volumes, begun);
        groups.sort_by_key(|group| {
            (
                group.begun.is_empty(),
                Reverse(group.volumes.iter().map(Movable::cost).sum::<u64>()),
            )
        });

        let mut placements = Placements::default();
        let mut planned = Planned::default();
        for group in groups {
            let mut jobs = group.begun.clone();
            placements.steps.extend(jobs.iter().map(describe_resumed));
            match self.best_offer(&group, &planned) {
                Ok(offer) => {
                    planned = offer.planned;
                    placements.steps.extend(offer.steps);
                    jobs.extend(offer.jobs);
                }
                Err(reason) => placements.unplaced.extend(
                    group
                        .volumes
                        .iter()
                        .map(|volume| (volume.claim(), reason.clone())),
                ),
            }
            if let Some(job) = jobs.first() {
                self.cluster.place(&group.claims(), &job.node);
                placements.groups.push(jobs);
            }
        }
        placements
    }

    fn group<'a>(&mut self, volumes: Vec<Movable<'a>>, begun: Vec<Job>) -> Vec<Group<'a>> {
        let of_volume = |volume| Group {
            volumes: vec![volume],
            begun: Vec::new(),
        };
        let of_job = |job| Group {
            volumes: Vec::new(),
            begun: vec![job],
        };
        let mut groups: Vec<_> = volumes
            .into_iter()
            .map(of_volume)
            .chain(begun.into_iter().map(of_job))
            .collect();
        for claims in self
            .cluster
            .pods
            .iter()
            .map(claims_of)
            .filter(|claims| claims.len() > 1)
        {
            let mut merged = Group::default();
            for group in groups.extract_if(.., |group| {
                group.claims().iter().any(|claim| claims.contains(claim))
            }) {
                merged.volumes.extend(group.volumes);
                merged.begun.extend(group.begun);
            }
            if !merged.claims().is_empty() {
                groups.push(merged);
            }
        }
        groups
    }

    /// Fails with the reasons of the first few nodes.
    fn best_offer(&self, group: &Group, planned: &Planned) -> Result<Offer, String> {
        let Some(first) = group.volumes.first() else {
            return Ok(Offer {
                planned: planned.clone(),
                ..Offer::default()
            });
        };
        let mut offers = Vec::new();
        let mut reasons = Vec::new();
        for node in &self.inventory.nodes {
            let name = node.name_any();
            let is_candidate = match group.begun.first() {
                Some(job) => name == job.node,
                None => {
                    (self.may_stay || name != first.node)
                        && (self.only.is_empty() || self.only.contains(&name))
                }
            };
            match is_candidate.then(|| self.offer(group, node, planned)) {
                Some(Ok(offer)) => offers.push(offer),
                Some(Err(reason)) => reasons.push(format!("{name} ({reason:#})")),
                None => {}
            }
        }

        let best = offers
            .into_iter()
            .rev()
            .max_by_key(|offer| (offer.stays, offer.room_left));
        best.ok_or_else(|| match &reasons[..] {
            [] => "there is no other node".into(),
            _ => format!(
                "no node can take it: {}",
                name_a_few(&Vec::from_iter(reasons.iter().map(String::as_str)))
            ),
        })
    }

    /// Fails with the reason why the group cannot go to `node`.
    fn offer(&self, group: &Group, node: &Node, planned: &Planned) -> Result<Offer> {
        let name = node.name_any();
        let stays = group.volumes.iter().all(|volume| volume.node == name);
        if !stays {
            self.require_suitable(group, node)?;
        }

        let mut offer = Offer {
            planned: planned.clone(),
            stays,
            ..Offer::default()
        };
        for volume in &group.volumes {
            let pool = volume.choose_pool(
                self.inventory,
                &self.cluster.classes,
                &name,
                self.to_pool,
                &mut offer.planned,
            )?;
            offer.room_left = offer.planned.room(&name, pool);
            offer.jobs.push(volume.job(&name, pool, self.options));
            offer.steps.push(volume.describe(&name, pool));
        }
        Ok(offer)
    }

    /// Fails unless the group's pods and StorageClasses allow `node`.
    fn require_suitable(&self, group: &Group, node: &Node) -> Result<()> {
        ensure!(ready_status(node) == "True", "it is not Ready");
        ensure!(
            node.spec
                .as_ref()
                .is_none_or(|spec| spec.unschedulable != Some(true)),
            "it is cordoned"
        );

        let claims = group.claims();
        if let Some(obstacle) = obstacles(self.inventory, self.cluster, &claims, node)
            .into_iter()
            .next()
        {
            bail!(obstacle);
        }
        if self.cluster.users(&claims).is_empty()
            && self.only.is_empty()
            && let Some(taint) = untolerated_taint(&[], node)
        {
            bail!(
                "it has the taint {}; name it with --to, if the claim's pods tolerate that",
                taint.key
            );
        }

        for class in group
            .volumes
            .iter()
            .filter_map(|volume| volume.class(&self.cluster.classes))
        {
            ensure!(
                is_allowed_by(class, node),
                "it is outside the allowedTopologies of StorageClass {}",
                class.name_any()
            );
        }
        Ok(())
    }
}

/// What a group's move to one node would be.
#[derive(Default)]
struct Offer {
    jobs: Vec<Job>,
    steps: Vec<String>,
    planned: Planned,
    room_left: u64,
    /// Whether the node is the one that the volumes are on.
    stays: bool,
}

/// Returns why each pod of these PVCs could not follow them to `node`.
pub fn obstacles(
    inventory: &Inventory,
    cluster: &Cluster,
    claims: &[PvcName],
    node: &Node,
) -> Vec<String> {
    let users = cluster.users(claims);
    let why_not = |pod: &&Pod| {
        let reason = cluster.why_not(pod, &users, node, &inventory.nodes);
        let reason = reason.or_else(|| {
            let claim = claim_left_behind(inventory, pod, claims, node)?;
            Some(format!(
                "also uses claim {}, which is not there",
                claim.name
            ))
        })?;
        Some(format!("pod {} {reason}", pod.name_any()))
    };
    users.iter().filter_map(why_not).collect()
}

/// Returns a PVC of the pod that is not moving, and that cannot be used on `node`.
fn claim_left_behind(
    inventory: &Inventory,
    pod: &Pod,
    moving: &[PvcName],
    node: &Node,
) -> Option<PvcName> {
    claims_of(pod)
        .into_iter()
        .filter(|claim| !moving.contains(claim))
        .find(|claim| {
            let pv_name = inventory
                .pvc(&claim.namespace, &claim.name)
                .and_then(pvc::volume_name);
            let pv = inventory
                .pvs
                .iter()
                .find(|pv| pv_name == Some(&pv.name_any()));
            pv.is_some_and(|pv| !matches_node(pv, node))
        })
}

#[cfg(test)]
mod tests;
