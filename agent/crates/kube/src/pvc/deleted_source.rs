//! Decides whether a clone was made from a PVC that has since been deleted. No I/O.
//!
//! A source can be gone before the agent has put a finalizer on it. Its volume is then kept for the
//! clone. But a data source is only a name, and a clone must get neither the data of a PVC that was
//! deleted before the clone existed, nor that of a later PVC of the same name.

use std::{cmp::Ordering, collections::BTreeSet, time::Duration};

use anyhow::{Result, bail};
use croft_model::volume::PvcMetadata;
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;

use crate::{pv, pvc};

/// A source and its clone that are created within this time may be created in either order.
const CREATED_TOGETHER: Duration = Duration::from_secs(60);

/// The deletion of a PVC, as the watch reported it. The watch gives the exact order of events,
/// where timestamps have only whole seconds.
#[non_exhaustive]
pub struct Deletion {
    pub pvc_uid: String,
    /// The UIDs of the clones that were waiting for the PVC.
    pub clones: BTreeSet<String>,
    pub metadata: PvcMetadata,
    /// When the deletion was requested. A finalizer can keep the PVC for long after that.
    pub requested_at: Option<Time>,
}

impl Deletion {
    /// Picks the clones of `deleted` from those that wait as the watch first reports its deletion.
    pub fn new<'a>(
        deleted: &PersistentVolumeClaim,
        waiting_clones: impl Iterator<Item = &'a PersistentVolumeClaim>,
    ) -> Self {
        let source = pvc::reference(deleted);
        // The PVC may have been terminating since before the watch began.
        let requested_at = deleted.metadata.deletion_timestamp.clone();
        let clones = waiting_clones
            .filter(|clone| pvc::names_as_source(clone, &source))
            .filter(|clone| was_in_time(clone, requested_at.as_ref()))
            .filter(|clone| !is_newer_than_clone(deleted, clone))
            .filter_map(ResourceExt::uid)
            .collect();
        Self {
            pvc_uid: source.uid,
            clones,
            metadata: PvcMetadata::of(deleted).bounded(),
            requested_at,
        }
    }
}

/// Returns false if the clone was created after the deletion of its source was requested.
pub fn was_in_time(clone: &PersistentVolumeClaim, requested_at: Option<&Time>) -> bool {
    requested_at.is_none() || clone.creation_timestamp().as_ref() <= requested_at
}

/// Returns true if the clone names the PV's PVC, and was created while the PV was Bound to that.
/// This stands in for a [`Deletion`] that the watch did not report, as when the agent was down.
pub fn was_bound_for(pv: &PersistentVolume, clone: &PersistentVolumeClaim) -> bool {
    let status = pv.status.as_ref();
    let in_phase_since = status.and_then(|status| status.last_phase_transition_time.clone());
    let was_released_later =
        pv::in_phase(pv, "Released") && clone.creation_timestamp() <= in_phase_since;

    pv::claim_ref(pv).is_some_and(|claim| pvc::names_as_source(clone, &claim))
        && (pv::in_phase(pv, "Bound") || was_released_later)
        && !is_newer_than_clone(pv, clone)
}

/// Returns true if the source was created well after the clone. A data source is only a name, so
/// the PVC that was meant may have been lost and created again, empty.
pub fn is_newer_than_clone(source: &impl ResourceExt, clone: &PersistentVolumeClaim) -> bool {
    match (source.creation_timestamp(), clone.creation_timestamp()) {
        (Some(source), Some(clone)) => source.0 > clone.0 + CREATED_TOGETHER,
        _ => false,
    }
}

/// Returns true if the PVC that now has the source's name already existed when the clone was made.
pub fn predates(namesake: &PersistentVolumeClaim, clone: &PersistentVolumeClaim) -> bool {
    namesake.creation_timestamp() < clone.creation_timestamp()
}

/// Chooses between a deleted PVC that [`was_bound_for`] the clone, and the PVC that now has its
/// name. Returns true for the deleted one, and fails if the timestamps cannot tell.
pub fn means_deleted(
    clone: &PersistentVolumeClaim,
    namesake: Option<&PersistentVolumeClaim>,
) -> Result<bool> {
    let Some(namesake) = namesake else {
        return Ok(true);
    };
    let created = namesake.creation_timestamp();
    match created.cmp(&clone.creation_timestamp()) {
        Ordering::Less => Ok(false),
        Ordering::Greater => Ok(true),
        Ordering::Equal => bail!(
            "its source, claim {}, was created again in the second in which the clone was \
             created, so it could mean either; the earlier volume is kept while this clone waits, \
             and a new clone would copy the later one",
            namesake.name_any()
        ),
    }
}

#[cfg(test)]
mod tests {
    use rstest::rstest;
    use serde_json::{Value, json};

    use super::*;
    use crate::testing::{claim, patched, volume};

    fn at(time: &str) -> String {
        format!("2030-01-01T00:{time}Z")
    }

    fn created_at(time: &str) -> Value {
        json!({"metadata": {"creationTimestamp": at(time)}})
    }

    /// Returns a clone of `db/data` that was created at 05:00.
    fn clone() -> PersistentVolumeClaim {
        let clone = json!({
            "metadata": {"name": "copy", "uid": "c2"},
            "spec": {"dataSource": {"kind": "PersistentVolumeClaim", "name": "data"}},
        });
        patched(claim(&clone), &created_at("05:00"))
    }

    #[rstest]
    #[case::deleted_at_once(json!({"deletionTimestamp": at("05:00")}), true)]
    #[case::with_no_finalizer(json!({}), true)]
    #[case::terminating_before(json!({"deletionTimestamp": at("04:59")}), false)]
    #[case::a_later_namesake(json!({"creationTimestamp": at("09:00")}), false)]
    #[case::another_name(json!({"name": "other"}), false)]
    #[case::another_namespace(json!({"namespace": "other"}), false)]
    fn a_deletion_concerns_the_clones_that_meant_the_pvc(
        #[case] metadata: Value,
        #[case] expected: bool,
    ) {
        let deleted = claim(&json!({ "metadata": metadata }));
        let deletion = Deletion::new(&deleted, [&clone()].into_iter());
        assert_eq!(deletion.clones.contains("c2"), expected);
    }

    #[rstest]
    #[case::released_after("Released", "00:00", Some("05:00"), true)]
    #[case::released_before("Released", "00:00", Some("04:59"), false)]
    #[case::released_at_no_known_time("Released", "00:00", None, false)]
    #[case::not_released_yet("Bound", "00:00", Some("00:00"), true)]
    #[case::a_later_namesakes("Released", "09:00", Some("09:30"), false)]
    #[case::never_bound("Available", "00:00", Some("05:00"), false)]
    fn timestamps_stand_in_for_the_watch(
        #[case] phase: &str,
        #[case] created: &str,
        #[case] in_phase_since: Option<&str>,
        #[case] expected: bool,
    ) {
        let status = json!({"status": {"lastPhaseTransitionTime": in_phase_since.map(at)}});
        let pv = patched(volume(phase, &created_at(created)), &status);
        assert_eq!(was_bound_for(&pv, &clone()), expected);
    }

    #[rstest]
    #[case::older("00:00", false)]
    #[case::applied_together("05:02", false)]
    #[case::made_again("09:00", true)]
    fn a_later_pvc_of_the_same_name_is_not_the_source(#[case] made: &str, #[case] expected: bool) {
        let source = claim(&created_at(made));
        assert_eq!(is_newer_than_clone(&source, &clone()), expected);
    }

    #[rstest]
    #[case::no_namesake(None, Some(true))]
    #[case::replaced_before(Some("04:59"), Some(false))]
    #[case::replaced_after(Some("05:01"), Some(true))]
    #[case::in_the_same_second(Some("05:00"), None)]
    fn a_clone_means_the_pvc_that_had_the_name_then(
        #[case] namesake_created: Option<&str>,
        #[case] expected: Option<bool>,
    ) {
        let namesake = namesake_created.map(|time| claim(&created_at(time)));
        assert_eq!(means_deleted(&clone(), namesake.as_ref()).ok(), expected);
    }
}
