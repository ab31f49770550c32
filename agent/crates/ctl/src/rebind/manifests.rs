//! Builds the PV and the PVC of a rebind, and compares an existing PV with the job. No I/O.

use anyhow::{Context, Result, ensure};
use croft_kube::{
    node::{node_of, topology_value},
    pv, pvc,
};
use croft_model::{names::Node, protocol::Volume, quantity::Bytes, volume::PvcMetadata};
use k8s_openapi::{
    api::core::v1::{
        ObjectReference, PersistentVolume, PersistentVolumeClaim, PersistentVolumeClaimSpec,
        VolumeResourceRequirements,
    },
    apimachinery::pkg::api::resource::Quantity,
};
use kube::{ResourceExt, api::ObjectMeta};
use serde_json::{Value, json};

use super::{Job, is_terminating};
use crate::import_source::IMPORTED_AS;

/// If a PV has this annotation, Kubernetes may clear its `claimRef` and offer it to any PVC.
const BOUND_BY_CONTROLLER: &str = "pv.kubernetes.io/bound-by-controller";

/// Returns true if the PV has the job's volume handle or, for an undo, is the original PV.
pub fn points_at_job_data(pv: &PersistentVolume, job: &Job) -> bool {
    match job.handle() {
        Some(wanted) => pv::handle(pv).is_some_and(|handle| handle.as_str() == wanted),
        None => job.old_pv.as_ref().is_some_and(|old| old.uid() == pv.uid()),
    }
}

/// Returns true if the PV can serve the job with only its `claimRef` and its capacity changed.
pub fn is_reusable(pv: &PersistentVolume, job: &Job) -> bool {
    let is_undo = job.handle().is_none();
    let is_on_node = node_of(pv).is_none_or(|topology| topology == topology_value(&job.node));
    points_at_job_data(pv, job) && (is_undo || is_on_node) && !is_terminating(pv)
}

/// Returns true if the PV's `claimRef` names the job's PVC and has no UID yet.
pub fn is_reserved_by_name(pv: &PersistentVolume, job: &Job) -> bool {
    let actual = pv.spec.as_ref().and_then(|spec| spec.claim_ref.as_ref());
    actual == Some(&claim_ref(job, None))
}

/// Builds the job's PV, with the policy Retain, from the node's `volume` or else from the saved PV.
///
/// A PV that replaces another keeps what an administrator may have set on that: its labels,
/// annotations, StorageClass, access modes and mount options.
pub fn new_pv(job: &Job, volume: Option<&Volume>) -> Result<PersistentVolume> {
    let mut pv = match volume {
        Some(volume) => pv::build(&volume.stored(), &Node::new(job.node.clone())),
        None => job.old_pv.clone().context("the saved job has no PV")?,
    };
    ensure!(
        points_at_job_data(&pv, job),
        "node {} answered about another volume",
        job.node
    );

    let old_pv = job.old_pv.clone().unwrap_or_default();
    let mut labels = old_pv.labels().clone();
    labels.append(pv.labels_mut());
    let mut annotations = old_pv.annotations().clone();
    annotations.append(pv.annotations_mut());
    annotations.remove(BOUND_BY_CONTROLLER);
    annotations.remove(IMPORTED_AS);
    let metadata = ObjectMeta {
        name: Some(job.pv_name.clone()),
        labels: Some(labels),
        annotations: Some(annotations),
        ..ObjectMeta::default()
    };

    let mut spec = pv.spec.unwrap_or_default();
    spec.persistent_volume_reclaim_policy = Some("Retain".into());
    if let Some(old_spec) = old_pv.spec {
        spec.storage_class_name = old_spec.storage_class_name;
        spec.access_modes = old_spec.access_modes;
        spec.mount_options = old_spec.mount_options;
    }

    Ok(PersistentVolume {
        metadata,
        spec: Some(spec),
        status: None,
    })
}

/// Returns `wanted` with a `claimRef` that names the job's PVC.
pub fn reserved_pv(
    wanted: &PersistentVolume,
    job: &Job,
    pvc_uid: Option<&str>,
) -> PersistentVolume {
    let mut pv = wanted.clone();
    pv.spec.get_or_insert_default().claim_ref = Some(claim_ref(job, pvc_uid));
    pv
}

/// Returns the merge patch that does for an existing PV what [`reserved_pv`] does for a new one.
pub fn reservation_patch(wanted: &PersistentVolume, job: &Job, pvc_uid: Option<&str>) -> Value {
    // A merge patch removes the old PVC's UID and resource version only if it sets them to null.
    let mut claim_ref = json!(claim_ref(job, pvc_uid));
    claim_ref["uid"] = json!(pvc_uid);
    claim_ref["resourceVersion"] = Value::Null;

    let capacity = wanted.spec.as_ref().map(|spec| &spec.capacity);
    json!({
        "metadata": { "annotations": { BOUND_BY_CONTROLLER: null, IMPORTED_AS: null } },
        "spec": {
            "claimRef": claim_ref,
            "capacity": capacity,
            "persistentVolumeReclaimPolicy": "Retain",
        },
    })
}

/// Returns a reference to the job's PVC. If the PVC exists, its UID must be given: without that, a
/// Lost PVC would not become Bound again.
fn claim_ref(job: &Job, pvc_uid: Option<&str>) -> ObjectReference {
    ObjectReference {
        api_version: Some("v1".into()),
        kind: Some("PersistentVolumeClaim".into()),
        namespace: Some(job.namespace.clone()),
        name: Some(job.pvc_name.clone()),
        uid: pvc_uid.map(String::from),
        ..ObjectReference::default()
    }
}

/// Builds the PVC for `pv`, with the labels, annotations and owners of the PVC that it replaces.
/// The old size and access modes are kept too, if the PV offers them.
pub fn new_pvc(job: &Job, pv: &PersistentVolume) -> PersistentVolumeClaim {
    let old_pvc = job.old_pvc.clone().unwrap_or_default();
    let pv_spec = pv.spec.clone().unwrap_or_default();

    let resources = VolumeResourceRequirements {
        requests: Some([("storage".into(), size_request(&old_pvc, pv))].into()),
        limits: None,
    };
    let offered_modes = pv_spec.access_modes.unwrap_or_default();
    let spec = PersistentVolumeClaimSpec {
        volume_name: Some(job.pv_name.clone()),
        // A PVC without this field would be given the default StorageClass.
        storage_class_name: Some(pv_spec.storage_class_name.unwrap_or_default()),
        volume_mode: pv_spec.volume_mode,
        // Kubernetes binds a PVC only to a PV of the same VolumeAttributesClass.
        volume_attributes_class_name: pv_spec.volume_attributes_class_name,
        access_modes: Some(access_modes(&old_pvc, offered_modes)),
        resources: Some(resources),
        ..PersistentVolumeClaimSpec::default()
    };

    let kept = match &job.old_pvc {
        Some(old_pvc) => PvcMetadata::of(old_pvc),
        None => job.pvc_metadata.clone().unwrap_or_default(),
    };
    let metadata = ObjectMeta {
        namespace: Some(job.namespace.clone()),
        name: Some(job.pvc_name.clone()),
        annotations: Some(kept.annotations),
        labels: Some(kept.labels).filter(|labels| !labels.is_empty()),
        owner_references: old_pvc.metadata.owner_references,
        ..ObjectMeta::default()
    };

    PersistentVolumeClaim {
        metadata,
        spec: Some(spec),
        status: None,
    }
}

/// Returns the old PVC's request if the PV is large enough for it, and otherwise the PV's capacity.
fn size_request(old_pvc: &PersistentVolumeClaim, pv: &PersistentVolume) -> Quantity {
    let capacity = pv::capacity(pv).unwrap_or_default();
    let old_request = pvc::requested_size(old_pvc);
    match old_request.parse::<Bytes>() {
        Ok(size) if size <= capacity => Quantity(old_request.into()),
        _ => Quantity(capacity.to_string()),
    }
}

/// Returns the old PVC's access modes if all of them are offered, and otherwise the offered ones.
fn access_modes(old_pvc: &PersistentVolumeClaim, offered: Vec<String>) -> Vec<String> {
    let old_spec = old_pvc.spec.as_ref();
    match old_spec.and_then(|spec| spec.access_modes.as_ref()) {
        Some(modes) if modes.iter().all(|mode| offered.contains(mode)) => modes.clone(),
        _ => offered,
    }
}

#[cfg(test)]
mod tests {
    use croft_model::testing::patched;

    use super::*;
    use crate::{fixtures, rebind::Task};

    #[test]
    fn new_objects_keep_what_people_set_and_nothing_of_the_old_binding() {
        let annotations = json!({
            "note": "kept",
            BOUND_BY_CONTROLLER: "yes",
            "volume.kubernetes.io/selected-node": "a",
        });
        let old_pvc = fixtures::pvc(&json!({
            "metadata": {"annotations": annotations},
            "spec": {"dataSource": {"kind": "X", "name": "x"}},
        }));
        let old_pv: PersistentVolume = patched(
            fixtures::pv("pvc-1", "a", "Bound", "v1"),
            &json!({"metadata": {"annotations": annotations}}),
        );
        let smaller = fixtures::volume("pvc-1", &json!({"limit": {"bytes": 1 << 20}}));
        let job = Job {
            task: Task::Recover {
                volume: smaller.address(),
            },
            node: "b".into(),
            namespace: "db".into(),
            pvc_name: "data".into(),
            pv_name: "pvc-1".into(),
            reclaim_policy: "Delete".into(),
            old_pvc: Some(old_pvc),
            old_pv: Some(old_pv.clone()),
            controller_paused: false,
            is_live: false,
            bandwidth: None,
            pvc_metadata: None,
        };

        let pv = reserved_pv(&new_pv(&job, Some(&smaller)).unwrap(), &job, None);
        assert!(is_reusable(&pv, &job));
        assert!(!is_reusable(&old_pv, &job));
        assert!(pv.annotations().contains_key("note"));
        assert!(!pv.annotations().contains_key(BOUND_BY_CONTROLLER));
        assert_eq!(pv::claim_uid(&pv), None);
        assert_eq!(pv::reclaim_policy_or_default(&pv), "Retain");

        let pvc = json!(new_pvc(&job, &pv));
        assert_eq!(
            pvc["metadata"],
            json!({"namespace": "db", "name": "data", "annotations": {"note": "kept"}})
        );
        assert_eq!(pvc["spec"]["resources"]["requests"]["storage"], "1Mi");
        assert_eq!(pvc["spec"]["dataSource"], Value::Null);

        let other_volume = fixtures::volume("pvc-2", &json!({}));
        assert!(new_pv(&job, Some(&other_volume)).is_err());
    }
}
