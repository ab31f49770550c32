//! Matches the volumes on the disks with the PVs, and gives each its state. No I/O.

use std::collections::{BTreeMap, BTreeSet};

use croft_kube::pv;
use croft_model::{
    protocol::{Address, Volume, Withheld},
    volume::{self, ClaimRef, Record, VolumeId},
};
use k8s_openapi::api::core::v1::PersistentVolume;
use kube::ResourceExt;

use super::{Inventory, Item, State, has_volume};

impl Inventory {
    /// Returns every volume, PV and withheld disk of croft's, sorted by PVC and then by name.
    pub fn items(&self) -> Vec<Item<'_>> {
        let mut items = self.items_in_pools();

        let matched_uids: BTreeSet<_> = items.iter().filter_map(|item| item.pv?.uid()).collect();
        for pv in &self.pvs {
            let is_matched = pv.uid().is_some_and(|uid| matched_uids.contains(&uid));
            if !is_matched && let Some(item) = self.unmatched_pv_item(pv) {
                items.push(item);
            }
        }

        for (node, report) in &self.reports {
            items.extend(report.withheld.iter().map(|disk| withheld_item(node, disk)));
        }

        items.sort_by_cached_key(|item| (item.pvc_name(), item.name.clone()));
        items
    }

    /// Returns an item for each volume that an agent has reported, damaged or not.
    fn items_in_pools(&self) -> Vec<Item<'_>> {
        let mut pvs_by_handle = BTreeMap::<_, Vec<_>>::new();
        for pv in &self.pvs {
            if let Some(handle) = pv::handle(pv) {
                pvs_by_handle.entry(handle).or_default().push(pv);
            }
        }
        let pvs_for = |handle| pvs_by_handle.get(handle).map_or(&[][..], Vec::as_slice);

        let mut items = Vec::new();
        for (node, pool) in self.pools() {
            for volume in &pool.volumes {
                items.push(self.volume_item(node, volume, pvs_for(&volume.record.handle)));
            }
            for (handle, problem) in &pool.damaged {
                let address = Address {
                    pool: pool.name.clone(),
                    pool_uuid: pool.found.unwrap_or_default(),
                    handle: handle.clone(),
                };
                let pv = self.choose_pv(node, &address, pvs_for(handle));
                items.push(Item {
                    name: pv.map_or(handle.to_string(), ResourceExt::name_any),
                    node: node.clone(),
                    state: State::Damaged,
                    pv,
                    damaged: Some(address),
                    problem: Some(problem.clone()),
                    ..Item::default()
                });
            }
        }
        items
    }

    /// Returns the item for a volume on `node`. `pvs` holds every PV with the volume's handle.
    fn volume_item<'a>(
        &self,
        node: &str,
        volume: &'a Volume,
        pvs: &[&'a PersistentVolume],
    ) -> Item<'a> {
        let record = &volume.record;
        let mut pv = self.choose_pv(node, &volume.address(), pvs);
        // Once a move has replaced the PV, that stands for the copy.
        if record.fenced_by().is_some() {
            pv = pv.filter(|pv| {
                pv::pool_ref(pv)
                    .is_ok_and(|pool| pool.uuid.is_none_or(|uuid| uuid == volume.pool_uuid))
            });
        }
        let other_node = pv.and_then(|pv| self.other_node(pv, node));
        let problem = match other_node {
            Some(other) => Some(format!("its PV names the node {other}")),
            None if record.fenced_by().is_some() => {
                Some("a move keeps pods from mounting it".into())
            }
            None if record.is_original_of_a_move() => {
                Some("it is the original of a move, and lacks all later writes".into())
            }
            None => None,
        };

        Item {
            name: pv.map_or(record.handle.to_string(), ResourceExt::name_any),
            node: node.into(),
            state: self.volume_state(node, record, pv),
            pv,
            volume: Some(volume),
            damaged: None,
            withheld: None,
            problem,
        }
    }

    /// Chooses the PV that stands for the volume on `node`. A PV on that node is preferred, and
    /// then one that is Bound.
    fn choose_pv<'a>(
        &self,
        node: &str,
        volume: &Address,
        pvs: &[&'a PersistentVolume],
    ) -> Option<&'a PersistentVolume> {
        // If the PV's own node has the volume too, the PV stands for that, and `node` has a copy.
        let serves_other_volume = |pv| {
            let other_node = self.other_node(pv, node);
            other_node.is_some_and(|other| self.node_has_volume(&other, &volume.handle))
                || self.serves_copy_in_other_pool(pv, node, volume)
        };
        let candidates = pvs.iter().copied().filter(|pv| !serves_other_volume(pv));

        candidates.min_by_key(|pv| {
            let is_elsewhere = self.other_node(pv, node).is_some();
            let is_unbound = pv::phase(pv) != "Bound";
            (is_elsewhere, is_unbound)
        })
    }

    /// Returns the state of a volume on `node`. The first rule that applies decides.
    fn volume_state(&self, node: &str, record: &Record, pv: Option<&PersistentVolume>) -> State {
        let is_moved = pv.is_some_and(|pv| self.other_node(pv, node).is_some());
        match (record.state, pv) {
            (volume::State::Deleting, _) => State::Deleting,
            (volume::State::Creating, _) if record.imported.is_some() => State::Importing,
            (volume::State::Creating, _) if record.exposed && record.incoming().is_some() => {
                State::Incoming
            }
            (volume::State::Creating, _) => State::Creating,
            (_, None) if record.fenced_by().is_some() => State::Outgoing,
            (_, Some(pv)) if pv::phase(pv) == "Bound" && !is_moved => State::Bound,
            _ if record.deleted_at.is_some() => State::Deleted,
            _ if is_moved => State::Moved,
            // The agent deletes data only on the release of the PV that it has seen Bound.
            (_, Some(pv)) if pv::awaits_deletion(pv) && pv.uid() != record.pv_uid => {
                State::Retained
            }
            (_, Some(pv)) => pv_state(pv),
            // The agent has made the volume, and has yet to create its PV.
            (_, None) if !record.exposed && self.has_pvc(&record.origin.claim) => State::Creating,
            (_, None) => State::Orphaned,
        }
    }

    /// Returns the item for a PV that matches no reported volume, or `None` if it is not croft's.
    fn unmatched_pv_item<'a>(&self, pv: &'a PersistentVolume) -> Option<Item<'a>> {
        let node = match self.pv_node(pv) {
            Some(node) => node,
            None if pv::csi_source(pv).is_some() => String::new(),
            None => return None,
        };
        let is_recent = self.recent_pv_uids.contains(&pv.uid()?);
        let mut item = Item {
            name: pv.name_any(),
            node: node.clone(),
            state: pv_state(pv),
            pv: Some(pv),
            ..Item::default()
        };

        if let Some(reason) = self.why_unreachable(&node) {
            item.state = State::Unreachable;
            item.problem = Some(reason.clone());
            return Some(item);
        }

        // A static PV has no volume in any pool.
        let Some(handle) = pv::handle(pv) else {
            return Some(item);
        };
        // The PV was created while its node was being asked, or is a second PV for a volume.
        if is_recent || self.node_has_volume(&node, &handle) {
            return Some(item);
        }

        if self.is_arriving(&node, &handle) {
            item.state = State::Incoming;
        } else if !self.is_pool_readable(&node, pv) {
            item.state = State::Lost;
            item.problem = Some("its disk is not in its pool's place".into());
        } else if pv::awaits_deletion(pv) {
            item.state = State::Deleting;
        } else {
            item.state = State::Lost;
            item.problem = Some("its pool has no trace of it".into());
        }
        Some(item)
    }

    /// Returns why `node` gave no report. An empty name stands for a PV that has no single node,
    /// and whose data may therefore be on any node that is unreachable.
    fn why_unreachable(&self, node: &str) -> Option<&String> {
        if node.is_empty() {
            return self.unreachable.values().next();
        }
        self.unreachable.get(node)
    }

    /// Returns true if the PV's pool on `node` can be read, and has the disk that the PV names.
    fn is_pool_readable(&self, node: &str, pv: &PersistentVolume) -> bool {
        let pool_ref = pv::pool_ref(pv).unwrap_or_default();
        let pool = pool_ref.pool.and_then(|name| self.pool(node, &name));
        pool.is_some_and(|pool| pool.space.is_some() && pool.found == pool_ref.uuid)
    }

    /// Returns the PV's node, if that is not `node`.
    fn other_node(&self, pv: &PersistentVolume, node: &str) -> Option<String> {
        self.pv_node(pv).filter(|pv_node| pv_node != node)
    }

    /// Returns true if `node` has reported a volume with this handle, damaged or not.
    fn node_has_volume(&self, node: &str, handle: &VolumeId) -> bool {
        let Some(report) = self.reports.get(node) else {
            return false;
        };
        let mut pools = report.pools.iter();
        pools.any(|pool| pool.damaged.contains_key(handle) || has_volume(pool, handle))
    }

    /// Returns true if `node` has a copy that is about to take this handle.
    fn is_arriving(&self, node: &str, handle: &VolumeId) -> bool {
        let pools = self
            .reports
            .get(node)
            .into_iter()
            .flat_map(|report| &report.pools);
        let mut arriving = pools
            .flat_map(|pool| &pool.volumes)
            .filter_map(|volume| volume.record.incoming());
        arriving.any(|incoming| incoming.becomes == *handle)
    }

    /// Returns true if the PVC exists with the same UID.
    fn has_pvc(&self, claim_ref: &ClaimRef) -> bool {
        let pvc = self.pvc(&claim_ref.namespace, &claim_ref.name);
        pvc.is_some_and(|pvc| pvc.metadata.uid.as_ref() == Some(&claim_ref.uid))
    }
}

/// Returns the state that follows from the PV alone.
fn pv_state(pv: &PersistentVolume) -> State {
    match pv::phase(pv) {
        "Bound" => State::Bound,
        _ if pv::awaits_deletion(pv) => State::Deleting,
        "Released" | "Failed" => State::Retained,
        _ => State::Available,
    }
}

fn withheld_item<'a>(node: &str, disk: &'a Withheld) -> Item<'a> {
    Item {
        name: disk.volume.clone(),
        node: node.into(),
        state: State::Withheld,
        withheld: Some(disk),
        problem: Some(disk.reason.clone()),
        ..Item::default()
    }
}

#[cfg(test)]
mod tests {
    use rstest::rstest;
    use serde_json::{Value, json};

    use super::{State::*, *};
    use crate::fixtures;

    fn pv(node: &str, phase: &str, uid: &str) -> Option<PersistentVolume> {
        Some(fixtures::pv("pvc-1", node, phase, uid))
    }

    #[rstest]
    #[case::bound(&["a"], json!({}), pv("a", "Bound", "v1"), &[Bound])]
    #[case::no_pv(&["a"], json!({}), None, &[Orphaned])]
    #[case::kept(&["a"], json!({"deletedAt": 5}), None, &[Deleted])]
    #[case::released(&["a"], json!({}), pv("a", "Released", "v1"), &[Deleting])]
    #[case::restored_from_a_backup(&["a"], json!({}), pv("a", "Released", "v2"), &[Retained])]
    #[case::half_imported(
        &["a"],
        json!({"state": "creating", "imported": {"source": "/x"}}),
        None,
        &[Importing]
    )]
    #[case::moved(&["b"], json!({}), pv("a", "Bound", "v1"), &[Moved])]
    #[case::cloned_disk(&["a", "b"], json!({}), pv("a", "Bound", "v1"), &[Bound, Orphaned])]
    #[case::lost(&[], json!({}), pv("a", "Bound", "v1"), &[Lost])]
    #[case::unreachable_is_not_lost(&[], json!({}), pv("dead", "Bound", "v1"), &[Unreachable])]
    fn the_state_follows_from_the_record_and_the_pv(
        #[case] nodes_with_volume: &[&str],
        #[case] record: Value,
        #[case] pv: Option<PersistentVolume>,
        #[case] expected: &[State],
    ) {
        let volumes: Vec<_> = nodes_with_volume
            .iter()
            .map(|node| (*node, fixtures::volume("pvc-1", &record)))
            .collect();
        let inventory = fixtures::inventory(&volumes, pv, None);

        let states: Vec<_> = inventory.items().iter().map(|item| item.state).collect();
        assert_eq!(states, expected);
    }

    #[test]
    fn a_second_copy_on_a_node_is_told_apart_by_its_pool() {
        let volumes = [("a", fixtures::volume("pvc-1", &json!({})))];
        let mut inventory = fixtures::inventory(&volumes, pv("a", "Bound", "v1"), None);
        let pools = &mut inventory.reports.get_mut("a").unwrap().pools;
        let mut other = pools[0].clone();
        other.name = "other".into();
        other.found = Some(uuid::Uuid::max());
        other.volumes[0].pool = "other".into();
        pools.insert(0, other);

        let state_in = |pool| Ok(inventory.find_item_in("pvc-1", None, pool)?.state);
        assert_eq!(state_in(Some("default")).unwrap(), Bound);
        assert_eq!(state_in(Some("other")).unwrap(), Orphaned);
        let error: anyhow::Error = state_in(None).unwrap_err();
        assert!(error.to_string().contains("--pool"), "{error}");
    }
}
