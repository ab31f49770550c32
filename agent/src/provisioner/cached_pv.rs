//! A PV as the cache keeps it. No I/O.

use croft_kube::pv::{self, Placement, Step};
use croft_model::{
    location::PoolRef,
    names::Node,
    volume::{ClaimRef, Record, State, VolumeId},
};
use croft_monitor::Binding;
use k8s_openapi::api::core::v1::PersistentVolume;
use kube::ResourceExt;

/// The fields that the cache searches by, and the PV as JSON, which takes a seventh of the memory.
pub struct CachedPv {
    pub uid: String,
    pub name: String,
    pub handle: Option<VolumeId>,
    pub claim: Option<ClaimRef>,
    /// `None` if the PV's `volumeAttributes` are malformed.
    pub pool: Option<PoolRef>,
    /// False for a PV made by hand that names no single node.
    pub names_this_node: bool,
    pub is_bound: bool,
    pub awaits_deletion: bool,
    reclaim_policy: Option<String>,
    has_right_finalizer: bool,
    json: Box<str>,
}

impl CachedPv {
    /// Returns `None` for a PV of another driver or another node.
    pub fn new(pv: &PersistentVolume, node: &Node) -> Option<Self> {
        let placement = pv::placement(pv, node);
        if placement == Placement::Elsewhere {
            return None;
        }
        let json = serde_json::to_string(pv).expect("a PV can be written as JSON");
        Some(Self {
            uid: pv.uid().unwrap_or_default(),
            name: pv.name_any(),
            handle: pv::handle(pv),
            claim: pv::claim_ref(pv),
            pool: pv::pool_ref(pv).ok(),
            names_this_node: placement == Placement::Here,
            is_bound: pv::in_phase(pv, "Bound"),
            awaits_deletion: pv::awaits_deletion(pv),
            reclaim_policy: pv::reclaim_policy(pv).map(String::from),
            has_right_finalizer: pv::finalizer_step(pv) == Step::Nothing,
            json: json.into(),
        })
    }

    pub fn to_pv(&self) -> PersistentVolume {
        serde_json::from_str(&self.json).expect("the JSON was written from a PV")
    }

    /// Returns what the PV says about its volume, if it has a valid handle.
    pub fn binding(&self) -> Option<Binding> {
        let is_bound_here = self.names_this_node && self.is_bound;
        Some(Binding {
            handle: self.handle.clone()?,
            claim: self.claim.clone(),
            bound_in: self.pool.clone().filter(|_| is_bound_here),
        })
    }

    pub fn pool_name(&self) -> Option<&str> {
        self.pool.as_ref()?.pool.as_deref()
    }

    /// Returns true if the record agrees with this PV, so that a resync can skip the volume.
    pub fn is_settled_with(&self, record: &Record) -> bool {
        let record_is_current = self.claim.as_ref() == Some(&record.origin.claim)
            && self.reclaim_policy.as_ref() == Some(&record.origin.reclaim_policy)
            && record.deleted_at.is_none();
        record.state == State::Complete
            && record.pv_uid.as_ref() == Some(&self.uid)
            && !self.awaits_deletion
            && self.has_right_finalizer
            && (record_is_current || !self.is_bound)
    }
}

#[cfg(test)]
mod tests {
    use croft_kube::testing::{TIME, node, patched, record, volume};
    use rstest::rstest;
    use serde::{Serialize, de::DeserializeOwned};
    use serde_json::{Value, json};

    use super::*;

    /// Returns `base` with every combination of the patches.
    fn variations<T: Serialize + DeserializeOwned>(base: T, patches: &[Value]) -> Vec<T> {
        let mut all = vec![base];
        for patch in patches {
            let varied: Vec<T> = all.iter().map(|object| patched(object, patch)).collect();
            all.extend(varied);
        }
        all
    }

    #[rstest]
    fn what_is_settled_calls_for_no_work(#[values("Bound", "Released", "Available")] phase: &str) {
        let pv_patches = [
            json!({"metadata": {"finalizers": null}}),
            json!({"metadata": {"deletionTimestamp": TIME}}),
            json!({"spec": {"persistentVolumeReclaimPolicy": "Retain"}}),
            json!({"spec": {"claimRef": {"uid": "c2"}}}),
        ];
        let record_patches = [
            json!({"pvUid": "v2"}),
            json!({"deletedAt": 1}),
            json!({"origin": {"reclaimPolicy": "Retain"}}),
        ];
        let complete: Record = patched(record(), &json!({"state": "complete"}));
        let records = variations(complete, &record_patches);

        let mut settled_pairs = 0;
        for pv in variations(volume(phase, &json!({})), &pv_patches) {
            let cached = CachedPv::new(&pv, &node()).unwrap();
            for record in records
                .iter()
                .filter(|record| cached.is_settled_with(record))
            {
                let step = pv::plan(&pv, &[], pv::Holding::Present(record), &node());
                assert_eq!(step, Step::Nothing);
                assert_eq!(pv::record_update(&pv, record), None);
                settled_pairs += 1;
            }
        }
        assert!(settled_pairs > 0);
    }
}
