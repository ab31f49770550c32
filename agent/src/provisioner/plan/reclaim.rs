//! Decides whether a volume's data may be deleted. No I/O.
//!
//! `croft_kube::pv::plan` decides for a cached PV. This module confirms that from the live objects,
//! and decides for an orphan, which is a volume without a PV.

use croft_kube::{
    pv::{self, Holding, Placement},
    pvc,
};
use croft_model::{
    names::Node,
    volume::{Record, State},
};
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};

/// What to do with a volume that has no PV.
#[derive(Debug, PartialEq)]
pub enum OrphanStep {
    Keep,
    /// Finish a deletion that was interrupted.
    ResumeDeletion,
    /// Delete a volume whose `keepDeletedFor` is over.
    DeleteExpired,
    /// The volume never had a PV. Roll it back if the live objects show that it [`is_abandoned`].
    RollBackIfAbandoned,
}

/// Decides what to do with a volume that has no PV, at the time `now`.
pub fn orphan_step(record: &Record, now: u64) -> OrphanStep {
    if record.state == State::Deleting {
        OrphanStep::ResumeDeletion
    } else if record.expires_at().is_some_and(|expiry| expiry <= now) {
        OrphanStep::DeleteExpired
    } else if record.exposed || record.is_standalone() {
        OrphanStep::Keep
    } else {
        OrphanStep::RollBackIfAbandoned
    }
}

/// Returns true if neither the volume's live PVC nor a live PV of its name needs it on this node.
pub fn is_abandoned(
    pvc: Option<&PersistentVolumeClaim>,
    pv: Option<&PersistentVolume>,
    node: &Node,
) -> bool {
    let pvc_waits = pvc.is_some_and(|pvc| pvc::waits_for_node(pvc, node));
    let pv_may_be_here = pv.is_some_and(|pv| pv::placement(pv, node) != Placement::Elsewhere);
    !pvc_waits && !pv_may_be_here
}

/// A volume whose cached PV is Released, and the live objects that were read to confirm that.
pub struct Release<'a> {
    pub record: &'a Record,
    pub cached_pv: &'a PersistentVolume,
    /// Every cached PV that names the volume.
    pub all_pvs: &'a [PersistentVolume],
    pub live_pv: &'a PersistentVolume,
    /// The PVC that `cached_pv` names, if it still exists.
    pub live_pvc: Option<&'a PersistentVolumeClaim>,
}

/// Returns true if the live objects confirm that the data is to be deleted.
pub fn is_confirmed(release: &Release, node: &Node) -> bool {
    let live_pv = release.live_pv;
    let names_same_pvc = pv::claim_ref(live_pv) == pv::claim_ref(release.cached_pv);
    let holding = Holding::Present(release.record);
    let is_released = pv::plan(live_pv, release.all_pvs, holding, node) == pv::Step::Destroy;
    // When someone points a Released PV at a new PVC, the phase reads Released for a while longer.
    let pvc_needs_pv = release.live_pvc.is_some_and(|pvc| {
        let bound_to = pvc::volume_name(pvc);
        bound_to.is_none() || bound_to == live_pv.metadata.name.as_deref()
    });
    names_same_pvc && is_released && !pvc_needs_pv
}

#[cfg(test)]
mod tests {
    use croft_kube::{
        pvc::SELECTED_NODE,
        testing::{claim, node, on_node, patched, record, volume},
    };
    use rstest::rstest;
    use serde_json::{Value, json};

    use super::{OrphanStep::*, *};

    /// The time is 100.
    #[rstest]
    #[case::retained(json!({}), Keep)]
    #[case::made_through_csi(json!({"handle": "csi-1", "pvUid": null, "exposed": false}), Keep)]
    #[case::kept_for_now(json!({"deletedAt": 1, "keepDeletedSeconds": 100}), Keep)]
    #[case::expired(json!({"deletedAt": 1, "keepDeletedSeconds": 99}), DeleteExpired)]
    #[case::half_deleted(json!({"state": "deleting"}), ResumeDeletion)]
    #[case::never_had_a_pv(json!({"pvUid": null, "exposed": false}), RollBackIfAbandoned)]
    fn a_missing_pv_alone_deletes_nothing(#[case] patch: Value, #[case] expected: OrphanStep) {
        assert_eq!(orphan_step(&patched(record(), &patch), 100), expected);
    }

    #[rstest]
    #[case::both_gone(None, None, true)]
    #[case::pvc_waits_here(Some("node1"), None, false)]
    #[case::pvc_moved_on(Some("node2"), None, true)]
    #[case::pv_not_cached_yet(None, Some("node1"), false)]
    #[case::provisioned_elsewhere(Some("node2"), Some("node2"), true)]
    fn a_volume_is_rolled_back_only_if_nothing_needs_it_here(
        #[case] pvc_node: Option<&str>,
        #[case] pv_node: Option<&str>,
        #[case] expected: bool,
    ) {
        let pvc = pvc_node
            .map(|name| claim(&json!({"metadata": {"annotations": {SELECTED_NODE: name}}})));
        let pv = pv_node.map(|name| volume("Pending", &on_node(name)));
        assert_eq!(is_abandoned(pvc.as_ref(), pv.as_ref(), &node()), expected);
    }

    #[rstest]
    #[case::released(json!({}), None, true)]
    #[case::bound_again(json!({"status": {"phase": "Bound"}}), None, false)]
    #[case::retained(json!({"spec": {"persistentVolumeReclaimPolicy": "Retain"}}), None, false)]
    #[case::pv_replaced(json!({"metadata": {"uid": "v2"}}), None, false)]
    #[case::given_to_another_pvc(json!({"spec": {"claimRef": {"uid": "c2"}}}), None, false)]
    #[case::pvc_about_to_bind(json!({}), Some(json!({})), false)]
    #[case::pvc_names_the_pv(json!({}), Some(json!({"volumeName": "pvc-c1"})), false)]
    #[case::pvc_bound_to_another_pv(json!({}), Some(json!({"volumeName": "x"})), true)]
    fn the_live_objects_can_overrule_the_cache(
        #[case] live_pv: Value,
        #[case] live_pvc_spec: Option<Value>,
        #[case] expected: bool,
    ) {
        let live_pvc = live_pvc_spec.map(|spec| claim(&json!({ "spec": spec })));
        let release = Release {
            record: &record(),
            cached_pv: &volume("Released", &json!({})),
            all_pvs: &[],
            live_pv: &volume("Released", &live_pv),
            live_pvc: live_pvc.as_ref(),
        };
        assert_eq!(is_confirmed(&release, &node()), expected);
    }
}
