//! A PV as the cache keeps it. No I/O.

use k8s_openapi::api::core::v1::PersistentVolume;
use kube::ResourceExt;

use croft_kube::pv::{self, Placement, Step};
use croft_model::{
    location::PoolRef,
    names::Node,
    volume::{ClaimRef, Record, State, VolumeId},
};

/// What the cache is searched by, and the rest as text, which takes a seventh of the memory.
pub struct Known {
    pub uid: String,
    pub name: String,
    pub handle: Option<VolumeId>,
    pub claim: Option<ClaimRef>,
    pub hint: Option<PoolRef>,
    /// As opposed to naming no node.
    pub here: bool,
    pub bound: bool,
    pub awaits_deletion: bool,
    policy: Option<String>,
    has_right_finalizer: bool,
    text: Box<str>,
}

impl Known {
    /// `None` for a PV of another driver or node.
    pub fn new(volume: &PersistentVolume, node: &Node) -> Option<Self> {
        let placement = Some(pv::placement(volume, node))
            .filter(|placement| *placement != Placement::Elsewhere)?;
        Some(Self {
            uid: volume.uid().unwrap_or_default(),
            name: volume.name_any(),
            handle: pv::handle(volume),
            claim: pv::claim(volume),
            hint: pv::hint(volume).ok(),
            here: placement == Placement::Here,
            bound: pv::in_phase(volume, "Bound"),
            awaits_deletion: pv::awaits_deletion(volume),
            policy: pv::policy(volume).map(String::from),
            has_right_finalizer: pv::guard(volume) == Step::Nothing,
            text: serde_json::to_string(volume)
                .expect("a PV can be written as JSON")
                .into(),
        })
    }

    pub fn volume(&self) -> PersistentVolume {
        serde_json::from_str(&self.text).expect("it was written from a PV")
    }

    pub fn names(&self, id: &VolumeId) -> bool {
        self.handle.as_ref() == Some(id)
    }

    /// Whether the record agrees with this PV, so that only a change to one of them can bring work.
    pub fn is_settled_with(&self, record: &Record) -> bool {
        let said = (
            Some(&record.origin.claim),
            Some(&record.origin.reclaim_policy),
            None,
        );
        let follows = (self.claim.as_ref(), self.policy.as_ref(), record.deleted_at) == said;
        record.state == State::Complete
            && record.pv_uid.as_ref() == Some(&self.uid)
            && !self.awaits_deletion
            && self.has_right_finalizer
            && (follows || !self.bound)
    }
}

#[cfg(test)]
mod tests {
    use rstest::rstest;
    use serde_json::json;

    use super::*;
    use croft_kube::examples::{TIME, node, patched, record, volume};

    #[rstest]
    fn what_is_settled_calls_for_no_work(#[values("Bound", "Released", "Available")] phase: &str) {
        let of_volume = [
            json!({"metadata": {"finalizers": null}}),
            json!({"metadata": {"deletionTimestamp": TIME}}),
            json!({"spec": {"persistentVolumeReclaimPolicy": "Retain"}}),
            json!({"spec": {"claimRef": {"uid": "c2"}}}),
        ];
        let of_record = [
            json!({"pvUid": "v2"}),
            json!({"deletedAt": 1}),
            json!({"origin": {"reclaimPolicy": "Retain"}}),
        ];
        let (mut volumes, mut records) = (
            vec![volume(phase, &json!({}))],
            vec![Record {
                state: State::Complete,
                ..record()
            }],
        );
        for patch in &of_volume {
            volumes.extend(
                volumes
                    .clone()
                    .iter()
                    .map(|volume| patched::<PersistentVolume>(volume, patch)),
            );
        }
        for patch in &of_record {
            records.extend(
                records
                    .clone()
                    .iter()
                    .map(|record| patched::<Record>(record, patch)),
            );
        }
        let mut pairs: Vec<_> = volumes
            .iter()
            .flat_map(|volume| records.iter().map(move |it| (volume, it)))
            .collect();
        pairs.retain(|(volume, record)| {
            Known::new(volume, &node()).unwrap().is_settled_with(record)
        });
        assert!(!pairs.is_empty());
        for (volume, record) in pairs {
            assert_eq!(
                pv::plan(volume, &[], pv::Holding::Present(record), &node()),
                Step::Nothing
            );
            assert_eq!(pv::news(volume, record), None);
        }
    }
}
