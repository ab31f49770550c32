//! Matching what the disks hold with what the cluster believes. No I/O.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use croft_kube::pv::{self, phase};
use croft_model::{
    protocol::{Volume, Withheld},
    volume::{self, VolumeId},
};
use k8s_openapi::api::core::v1::PersistentVolume;
use kube::ResourceExt;
use serde::Serialize;

use super::Inventory;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub enum State {
    Bound,
    /// Its PV waits for a claim.
    Available,
    /// Its claim is gone, and its PV and data stay.
    Retained,
    /// It has no PV.
    Orphaned,
    /// It is kept for a while after its deletion.
    Deleted,
    Deleting,
    Creating,
    Importing,
    /// Its PV names another node.
    Moved,
    /// Its PV's node has no such data.
    Lost,
    Damaged,
    #[default]
    Unreachable,
    Withheld,
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

/// A volume or a static disk.
#[derive(Clone, Debug, Default)]
pub struct Item<'a> {
    pub name: String,
    pub node: String,
    pub state: State,
    pub pv: Option<&'a PersistentVolume>,
    pub stored: Option<&'a Volume>,
    pub withheld: Option<&'a Withheld>,
    /// What is wrong with it.
    pub problem: Option<String>,
}

impl Item<'_> {
    /// The namespace and name of the claim that has it, or had it last.
    pub fn claim(&self) -> Option<(String, String)> {
        let reference = self
            .pv
            .and_then(|volume| volume.spec.as_ref()?.claim_ref.clone());
        let recorded = self.stored.map(|stored| stored.record.origin.claim.clone());
        reference
            .and_then(|it| it.namespace.zip(it.name))
            .or(recorded.map(|it| (it.namespace, it.name)))
    }

    /// Where a static disk is on its node.
    pub fn disk_path(&self) -> Option<String> {
        let published = self
            .pv
            .and_then(|volume| Some(volume.spec.as_ref()?.local.as_ref()?.path.clone()));
        published.or(self.withheld.map(|disk| disk.path.display().to_string()))
    }

    pub fn is_called(&self, name: &str) -> bool {
        self.name == name
            || self
                .stored
                .is_some_and(|stored| stored.record.handle.as_str() == name)
            || self.disk_path().is_some_and(|path| path == name)
    }
}

fn of_volume(volume: &PersistentVolume) -> State {
    match phase(volume) {
        "Bound" => State::Bound,
        _ if pv::awaits_deletion(volume) => State::Deleting,
        "Released" | "Failed" => State::Retained,
        _ => State::Available,
    }
}

impl Inventory {
    pub fn items(&self) -> Vec<Item<'_>> {
        let mut by_handle = BTreeMap::<_, Vec<_>>::new();
        for volume in &self.volumes {
            by_handle
                .entry(pv::handle(volume))
                .or_default()
                .push(volume);
        }
        let mut items = Vec::new();
        for (node, pool) in self.pools() {
            for stored in &pool.volumes {
                let named = by_handle.get(&Some(stored.record.handle.clone()));
                items.push(self.on_disk(node, stored, named.map_or(&[], Vec::as_slice)));
            }
            for (id, problem) in &pool.damaged {
                let pv = by_handle.get(&Some(id.clone())).map(|named| named[0]);
                let (name, problem) = (
                    pv.map_or(id.to_string(), ResourceExt::name_any),
                    Some(problem.clone()),
                );
                items.push(Item {
                    name,
                    node: node.clone(),
                    state: State::Damaged,
                    pv,
                    problem,
                    ..Item::default()
                });
            }
        }
        let matched: BTreeSet<_> = items.iter().filter_map(|item| item.pv?.uid()).collect();
        let others = self
            .volumes
            .iter()
            .filter(|volume| volume.uid().is_none_or(|uid| !matched.contains(&uid)));
        items.extend(others.filter_map(|volume| self.in_cluster(volume)));
        for (node, report) in &self.reports {
            items.extend(report.withheld.iter().map(|disk| Item {
                name: disk.volume.clone(),
                node: node.clone(),
                state: State::Withheld,
                withheld: Some(disk),
                problem: Some(disk.reason.clone()),
                ..Item::default()
            }));
        }
        items.sort_by_cached_key(|item| (item.claim(), item.name.clone()));
        items
    }

    fn holds(&self, node: &str, id: &VolumeId) -> bool {
        let mut pools = self
            .reports
            .get(node)
            .into_iter()
            .flat_map(|report| &report.pools);
        pools.any(|pool| {
            pool.damaged.contains_key(id) || pool.volumes.iter().any(|it| it.record.handle == *id)
        })
    }

    fn on_disk<'a>(
        &self,
        node: &str,
        stored: &'a Volume,
        named: &[&'a PersistentVolume],
    ) -> Item<'a> {
        let record = &stored.record;
        let elsewhere = |volume: &PersistentVolume| self.home(volume).filter(|home| home != node);
        // If the PV's own node has the volume too, this is a copy, and the PV is not about it.
        let about_it =
            |volume: &&_| elsewhere(volume).is_none_or(|home| !self.holds(&home, &record.handle));
        let rank = |volume: &&_| (elsewhere(volume).is_some(), phase(volume) != "Bound");
        let pv = named.iter().copied().filter(about_it).min_by_key(rank);
        let state = match (record.state, pv) {
            (volume::State::Deleting, _) => State::Deleting,
            (volume::State::Creating, _) if record.imported.is_some() => State::Importing,
            (volume::State::Creating, _) => State::Creating,
            (_, Some(pv)) if phase(pv) == "Bound" && elsewhere(pv).is_none() => State::Bound,
            _ if record.deleted_at.is_some() => State::Deleted,
            (_, Some(pv)) if elsewhere(pv).is_some() => State::Moved,
            // The agent honours only the release of the PV that it has seen Bound.
            (_, Some(pv)) if pv::awaits_deletion(pv) && pv.uid() != record.pv_uid => {
                State::Retained
            }
            (_, Some(pv)) => of_volume(pv),
            (_, None) if !record.exposed && self.is_awaited(&record.origin.claim) => {
                State::Creating
            }
            (_, None) => State::Orphaned,
        };
        let name = pv.map_or(record.handle.to_string(), ResourceExt::name_any);
        let problem = pv
            .and_then(elsewhere)
            .map(|home| format!("its PV names the node {home}"));
        Item {
            name,
            node: node.into(),
            state,
            pv,
            stored: Some(stored),
            problem,
            withheld: None,
        }
    }

    fn is_awaited(&self, claim: &volume::ClaimRef) -> bool {
        self.claim(&claim.namespace, &claim.name)
            .is_some_and(|live| live.metadata.uid.as_ref() == Some(&claim.uid))
    }

    /// A PV of croft's that no node's report accounts for.
    fn in_cluster<'a>(&self, volume: &'a PersistentVolume) -> Option<Item<'a>> {
        let node = self
            .home(volume)
            .or(pv::csi_source(volume).map(|_| String::new()))?;
        let silent = self.unreachable.get(&node).or(self
            .unreachable
            .values()
            .next()
            .filter(|_| node.is_empty()));
        let (hint, recent) = (
            pv::pool_ref(volume).unwrap_or_default(),
            self.recent.contains(&volume.uid()?),
        );
        let pool = self
            .pools()
            .find(|(on, pool)| **on == node && Some(&pool.name) == hint.pool.as_ref());
        let readable =
            pool.is_some_and(|(_, pool)| pool.space.is_some() && pool.found == hint.uuid);
        let (state, problem) = match pv::handle(volume) {
            _ if silent.is_some() => (State::Unreachable, silent.cloned()),
            None => (of_volume(volume), None),
            // A second PV for a volume, or one that came or went while the node was being asked.
            Some(id) if recent || self.holds(&node, &id) => (of_volume(volume), None),
            Some(_) if readable && pv::awaits_deletion(volume) => (State::Deleting, None),
            Some(_) => {
                let absent = if readable {
                    "its pool has no trace of it"
                } else {
                    "its disk is not in its pool's place"
                };
                (State::Lost, Some(absent.into()))
            }
        };
        Some(Item {
            name: volume.name_any(),
            node,
            state,
            pv: Some(volume),
            problem,
            ..Item::default()
        })
    }
}

#[cfg(test)]
mod tests {
    use rstest::rstest;
    use serde_json::{Value, json};

    use super::{State::*, *};
    use crate::examples::{cluster, stored, volume};

    #[rstest]
    #[case::bound(&["a"], json!({}), Some(("a", "Bound", "v1")), &[Bound])]
    #[case::no_pv(&["a"], json!({}), None, &[Orphaned])]
    #[case::kept(&["a"], json!({"deletedAt": 5}), None, &[Deleted])]
    #[case::released(&["a"], json!({}), Some(("a", "Released", "v1")), &[Deleting])]
    #[case::restored_from_a_backup(&["a"], json!({}), Some(("a", "Released", "v2")), &[Retained])]
    #[case::half_imported(&["a"], json!({"state": "creating", "imported": {"source": "/x"}}), None, &[Importing])]
    #[case::moved(&["b"], json!({}), Some(("a", "Bound", "v1")), &[Moved])]
    #[case::cloned_disk(&["a", "b"], json!({}), Some(("a", "Bound", "v1")), &[Bound, Orphaned])]
    #[case::lost(&[], json!({}), Some(("a", "Bound", "v1")), &[Lost])]
    #[case::silence_is_not_loss(&[], json!({}), Some(("dead", "Bound", "v1")), &[Unreachable])]
    fn states(
        #[case] on: &[&str],
        #[case] record: Value,
        #[case] pv: Option<(&str, &str, &str)>,
        #[case] expected: &[State],
    ) {
        let disks: Vec<_> = on
            .iter()
            .map(|node| (*node, stored("pvc-1", &record)))
            .collect();
        let inventory = cluster(
            &disks,
            pv.map(|(node, phase, uid)| volume("pvc-1", node, phase, uid)),
            None,
        );
        assert_eq!(
            inventory
                .items()
                .iter()
                .map(|item| item.state)
                .collect::<Vec<_>>(),
            expected
        );
    }
}
