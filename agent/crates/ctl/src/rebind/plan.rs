//! The objects that a rebind makes, and what stands in its way. No I/O.

use anyhow::{Context, Result};
use croft_kube::{
    lost_volume::plan::{node_of, pod_uses, topology_value},
    pv,
    pvc::{SELECTED_NODE, requested_size},
};
use croft_model::{names::Node, protocol::Volume, quantity::Bytes};
use k8s_openapi::{
    api::{
        apps::v1::StatefulSet,
        core::v1::{
            ObjectReference, PersistentVolume, PersistentVolumeClaim, PersistentVolumeClaimSpec,
            Pod, VolumeResourceRequirements,
        },
    },
    apimachinery::pkg::api::resource::Quantity,
};
use kube::{ResourceExt, api::ObjectMeta};
use serde_json::{Value, json};

use super::{IMPORTED_AS, Job};

/// With this, Kubernetes may drop a PV's reservation and offer it to anyone.
const BOUND_BY_CONTROLLER: &str = "pv.kubernetes.io/bound-by-controller";
/// The annotations in which Kubernetes keeps the state of one claim's binding.
const BINDING: [&str; 3] = [
    "pv.kubernetes.io/",
    "volume.kubernetes.io/",
    "volume.beta.kubernetes.io/",
];
/// The labels and annotations of tools that put a deleted object back.
const KEEPERS: [(&str, &str); 4] = [
    ("argocd.argoproj.io/tracking-id", "Argo CD"),
    ("argocd.argoproj.io/instance", "Argo CD"),
    ("kustomize.toolkit.fluxcd.io/name", "Flux"),
    ("helm.toolkit.fluxcd.io/name", "Flux"),
];

/// Why the claim must not be deleted now. `paused` is the caller's word for controllers that cannot be checked.
pub fn obstacle(
    claim: &PersistentVolumeClaim,
    pods: &[Pod],
    sets: &[StatefulSet],
    paused: bool,
) -> Option<String> {
    let name = claim.name_any();
    if let Some(set) = sets.iter().find(|set| makes(set, &name)) {
        let policy = set
            .spec
            .as_ref()
            .and_then(|spec| spec.persistent_volume_claim_retention_policy.as_ref());
        let advice = match policy.and_then(|policy| policy.when_scaled.as_deref()) {
            Some("Delete") => {
                "set its whenScaled to Retain, or scaling would delete the data; then scale it down"
            }
            _ => "scale it down first",
        };
        return Some(format!(
            "would be re-created by StatefulSet {}; {advice}",
            set.name_any()
        ));
    }
    if let Some(pod) = pods.iter().find(|pod| pod_uses(pod, &name)) {
        return Some(format!(
            "is used by pod {}; delete it or scale its owner down first",
            pod.name_any()
        ));
    }
    let owner = claim
        .owner_references()
        .iter()
        .find(|owner| owner.controller == Some(true) && owner.kind != "StatefulSet");
    let marked =
        |key: &str| claim.annotations().contains_key(key) || claim.labels().contains_key(key);
    let tool = KEEPERS
        .iter()
        .find(|(key, _)| marked(key))
        .map(|(_, tool)| (*tool).to_owned());
    let keeper = owner
        .map(|owner| format!("{} {}", owner.kind, owner.name))
        .or(tool)
        .filter(|_| !paused)?;
    Some(format!(
        "would be re-created by {keeper}; pause that, then pass --controller-paused"
    ))
}

fn makes(set: &StatefulSet, claim: &str) -> bool {
    let Some(spec) = &set.spec else { return false };
    let first = i64::from(
        spec.ordinals
            .as_ref()
            .and_then(|ordinals| ordinals.start)
            .unwrap_or(0),
    );
    let wanted = first..first + i64::from(spec.replicas.unwrap_or(1));
    spec.volume_claim_templates
        .iter()
        .flatten()
        .any(|template| {
            let ordinal =
                claim.strip_prefix(&format!("{}-{}-", template.name_any(), set.name_any()));
            ordinal
                .and_then(|ordinal| ordinal.parse().ok())
                .is_some_and(|ordinal| wanted.contains(&ordinal))
        })
}

pub fn has_stale_selection(claim: &PersistentVolumeClaim, node: &str) -> bool {
    let lost = claim
        .status
        .as_ref()
        .is_some_and(|status| status.phase.as_deref() == Some("Lost"));
    claim
        .annotations()
        .get(SELECTED_NODE)
        .map_or(lost, |selected| selected != node)
}

pub fn has_the_data(volume: &PersistentVolume, job: &Job) -> bool {
    match job.handle() {
        Some(handle) => pv::handle(volume).is_some_and(|it| it.as_str() == handle),
        None => job
            .old_volume
            .as_ref()
            .is_some_and(|old| old.uid() == volume.uid()),
    }
}

/// Whether the PV can serve as it is, with only its claim and its size changed.
pub fn is_in_place(volume: &PersistentVolume, job: &Job) -> bool {
    let here = job.handle().is_none()
        || node_of(volume).is_none_or(|home| home == topology_value(&job.node));
    has_the_data(volume, job) && here && volume.metadata.deletion_timestamp.is_none()
}

/// The PV for the job. One that replaces another keeps what an administrator set on that.
pub fn volume(job: &Job, stored: Option<&Volume>) -> Result<PersistentVolume> {
    let old = job.old_volume.clone();
    let mut volume = match stored {
        Some(stored) => pv::build(&stored.stored(), &Node::new(job.node.clone())),
        None => old.clone().context("the saved job has no PV")?,
    };
    anyhow::ensure!(
        has_the_data(&volume, job),
        "node {} answered about another volume",
        job.node
    );
    let (mut labels, mut annotations) = old
        .as_ref()
        .map(|old| (old.labels().clone(), old.annotations().clone()))
        .unwrap_or_default();
    labels.append(volume.labels_mut());
    annotations.append(volume.annotations_mut());
    annotations.retain(|key, _| ![BOUND_BY_CONTROLLER, IMPORTED_AS].contains(&key.as_str()));
    let (name, labels, annotations) = (Some(job.volume.clone()), Some(labels), Some(annotations));
    volume.metadata = ObjectMeta {
        name,
        labels,
        annotations,
        ..ObjectMeta::default()
    };
    let spec = volume.spec.get_or_insert_default();
    spec.persistent_volume_reclaim_policy = Some("Retain".into());
    if let Some(old) = old.and_then(|old| old.spec) {
        (
            spec.storage_class_name,
            spec.access_modes,
            spec.mount_options,
        ) = (old.storage_class_name, old.access_modes, old.mount_options);
    }
    Ok(PersistentVolume {
        status: None,
        ..volume
    })
}

/// A claim that exists is named by its UID too: without that, a Lost one would not come back.
fn reference(job: &Job, uid: Option<&str>) -> ObjectReference {
    ObjectReference {
        api_version: Some("v1".into()),
        kind: Some("PersistentVolumeClaim".into()),
        namespace: Some(job.namespace.clone()),
        name: Some(job.claim.clone()),
        uid: uid.map(String::from),
        ..ObjectReference::default()
    }
}

pub fn reserves(volume: &PersistentVolume, job: &Job, uid: Option<&str>) -> bool {
    volume
        .spec
        .as_ref()
        .and_then(|spec| spec.claim_ref.as_ref())
        == Some(&reference(job, uid))
}

pub fn reserved(wanted: &PersistentVolume, job: &Job, uid: Option<&str>) -> PersistentVolume {
    let mut volume = wanted.clone();
    volume.spec.get_or_insert_default().claim_ref = Some(reference(job, uid));
    volume
}

/// The patch that does for an existing PV what [`reserved`] does for a new one.
pub fn reservation(wanted: &PersistentVolume, job: &Job, uid: Option<&str>) -> Value {
    let mut reference = json!(reference(job, uid));
    (reference["uid"], reference["resourceVersion"]) = (json!(uid), Value::Null);
    let capacity = wanted.spec.as_ref().map(|spec| &spec.capacity);
    json!({
        "metadata": { "annotations": { BOUND_BY_CONTROLLER: null, IMPORTED_AS: null } },
        "spec": { "claimRef": reference, "capacity": capacity, "persistentVolumeReclaimPolicy": "Retain" },
    })
}

/// The claim for `volume`, with the labels, annotations and owners of the one that it replaces.
pub fn claim(job: &Job, volume: &PersistentVolume) -> PersistentVolumeClaim {
    let (old, spec) = (
        job.old_claim.clone().unwrap_or_default(),
        volume.spec.clone().unwrap_or_default(),
    );
    let capacity = pv::capacity(volume).unwrap_or_default();
    let fits = requested_size(&old)
        .parse()
        .is_ok_and(|size: Bytes| size <= capacity);
    let request = Quantity(if fits {
        requested_size(&old).into()
    } else {
        capacity.to_string()
    });
    let mut annotations = old.annotations().clone();
    annotations.retain(|key, _| !BINDING.iter().any(|prefix| key.starts_with(prefix)));
    let offered = spec.access_modes.unwrap_or_default();
    let modes = old
        .spec
        .and_then(|old| old.access_modes)
        .filter(|modes| modes.iter().all(|it| offered.contains(it)));
    let metadata = ObjectMeta {
        namespace: Some(job.namespace.clone()),
        name: Some(job.claim.clone()),
        annotations: Some(annotations),
        labels: old.metadata.labels,
        owner_references: old.metadata.owner_references,
        ..ObjectMeta::default()
    };
    let spec = PersistentVolumeClaimSpec {
        volume_name: Some(job.volume.clone()),
        // An absent class would be given the default.
        storage_class_name: Some(spec.storage_class_name.unwrap_or_default()),
        volume_mode: spec.volume_mode,
        access_modes: Some(modes.unwrap_or(offered)),
        resources: Some(VolumeResourceRequirements {
            requests: Some([("storage".into(), request)].into()),
            limits: None,
        }),
        ..PersistentVolumeClaimSpec::default()
    };
    PersistentVolumeClaim {
        metadata,
        spec: Some(spec),
        status: None,
    }
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;
    use crate::{
        examples::{self, patched, stored},
        rebind::Task,
    };

    #[rstest]
    #[case::running("data-db-1", json!({"replicas": 2}), Some("scale it down first"))]
    #[case::scaled_below_it("data-db-1", json!({"replicas": 1}), None)]
    #[case::numbered_from_five("data-db-5", json!({"replicas": 1, "ordinals": {"start": 5}}), Some("StatefulSet db"))]
    #[case::another_set("data-db-x-0", json!({"replicas": 9}), None)]
    #[case::scaling_deletes("data-db-0", json!({"persistentVolumeClaimRetentionPolicy": {"whenScaled": "Delete"}}), Some("whenScaled"))]
    fn a_stateful_set_is_never_taken_on_trust(
        #[case] name: &str,
        #[case] spec: Value,
        #[case] words: Option<&str>,
    ) {
        let set = json!({"metadata": {"name": "db"}, "spec": {"volumeClaimTemplates": [{"metadata": {"name": "data"}}]}});
        let claim = examples::claim(&json!({"metadata": {"name": name}}));
        let found = obstacle(&claim, &[], &[patched(set, &json!({"spec": spec}))], true);
        assert_eq!(
            found
                .as_ref()
                .map(|found| words.is_some_and(|it| found.contains(it))),
            words.map(|_| true),
            "{found:?}"
        );
    }

    #[rstest]
    #[case(json!({"ownerReferences": [{"apiVersion": "x/v1", "kind": "Cluster", "name": "pg", "uid": "1", "controller": true}]}), "Cluster pg")]
    #[case(json!({"labels": {"kustomize.toolkit.fluxcd.io/name": "apps"}}), "Flux")]
    fn other_controllers_need_the_callers_word(#[case] metadata: Value, #[case] words: &str) {
        let claim = examples::claim(&json!({"metadata": metadata}));
        assert!(obstacle(&claim, &[], &[], false).unwrap().contains(words));
        assert_eq!(obstacle(&claim, &[], &[], true), None);
    }

    #[test]
    fn new_objects_keep_what_people_set_and_nothing_of_the_old_binding() {
        let notes = json!({"note": "kept", BOUND_BY_CONTROLLER: "yes", "volume.kubernetes.io/selected-node": "a"});
        let old = json!({"metadata": {"annotations": notes}, "spec": {"dataSource": {"kind": "X", "name": "x"}}});
        let smaller = stored("pvc-1", &json!({"limit": {"bytes": 1 << 20}}));
        let job = Job {
            task: Task::Recover {
                volume: smaller.address(),
            },
            node: "b".into(),
            namespace: "db".into(),
            claim: "data".into(),
            volume: "pvc-1".into(),
            policy: "Delete".into(),
            old_claim: Some(examples::claim(&old)),
            old_volume: Some(patched(
                examples::volume("pvc-1", "a", "Bound", "v1"),
                &json!({"metadata": {"annotations": notes}}),
            )),
            controller_paused: false,
        };
        let made = reserved(&volume(&job, Some(&smaller)).unwrap(), &job, None);
        assert!(is_in_place(&made, &job) && !is_in_place(job.old_volume.as_ref().unwrap(), &job));
        assert!(
            made.annotations().contains_key("note")
                && !made.annotations().contains_key(BOUND_BY_CONTROLLER)
        );
        assert_eq!(
            (
                pv::claim_uid(&made),
                croft_kube::pv::reclaim_policy_or_default(&made)
            ),
            (None, "Retain")
        );
        let new = json!(claim(&job, &made));
        assert_eq!(
            new["metadata"],
            json!({"namespace": "db", "name": "data", "annotations": {"note": "kept"}})
        );
        assert_eq!(
            (
                &new["spec"]["resources"]["requests"]["storage"],
                &new["spec"]["dataSource"]
            ),
            (&json!("1Mi"), &Value::Null)
        );
        assert!(volume(&job, Some(&stored("pvc-2", &json!({})))).is_err());
    }
}
