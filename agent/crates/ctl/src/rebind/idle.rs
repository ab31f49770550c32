//! Checks that a PVC can be deleted: no pod uses it, nothing would hold it, and no controller would
//! create it again.

use anyhow::{Result, bail};
use croft_kube::{
    objects::list,
    pod::pod_uses,
    pvc::{self, CLONE_FINALIZER},
};
use k8s_openapi::api::{
    apps::v1::StatefulSet,
    core::v1::{PersistentVolumeClaim, Pod},
};
use kube::ResourceExt;

use super::is_terminating;
use crate::session::Session;

/// Kubernetes' own finalizer, which keeps a deleted PVC for as long as a pod uses it.
pub const PVC_PROTECTION: &str = "kubernetes.io/pvc-protection";
/// The label and annotation keys of tools that put a deleted object back, with each tool's name.
const GITOPS_KEYS: [(&str, &str); 4] = [
    ("argocd.argoproj.io/tracking-id", "Argo CD"),
    ("argocd.argoproj.io/instance", "Argo CD"),
    ("kustomize.toolkit.fluxcd.io/name", "Flux"),
    ("helm.toolkit.fluxcd.io/name", "Flux"),
];

/// Fails if anything uses the PVC, or would create it again once it is deleted.
///
/// With `controller_paused`, the user vouches for the controllers that cannot be checked from here.
/// StatefulSets can be checked, and always are.
pub async fn require_idle(
    session: &Session,
    pvc: &PersistentVolumeClaim,
    controller_paused: bool,
) -> Result<()> {
    match why_busy(session, pvc, controller_paused).await? {
        Some(reason) => bail!(reason),
        None => Ok(()),
    }
}

/// Returns the message with which [`require_idle`] would fail.
pub async fn why_busy(
    session: &Session,
    pvc: &PersistentVolumeClaim,
    controller_paused: bool,
) -> Result<Option<String>> {
    let namespace = pvc.namespace().unwrap_or_default();
    let pods = list(&session.namespaced_api(&namespace), "").await?;
    let stateful_sets = list(&session.namespaced_api(&namespace), "").await?;
    let pvcs = list(&session.namespaced_api(&namespace), "").await?;

    let reason = why_not_idle(pvc, &pods, &stateful_sets, controller_paused);
    let reason = reason.or_else(|| why_held(pvc, &pvcs));
    Ok(reason.map(|reason| format!("claim {namespace}/{} {reason}", pvc.name_any())))
}

/// Returns why a deleted PVC would stay, as the rest of a sentence about it. While it stayed, its
/// pods could not start.
fn why_held(pvc: &PersistentVolumeClaim, others: &[PersistentVolumeClaim]) -> Option<String> {
    if is_terminating(pvc) {
        return None;
    }
    if let Some(clone) = waiting_clone_of(pvc, others) {
        let clone = clone.name_any();
        return Some(format!(
            "is the source of the clone {clone}, which is not bound yet; wait for it, or delete it"
        ));
    }

    // The agent removes the finalizer of a source as soon as no clone waits.
    let is_foreign = |name: &&String| ![PVC_PROTECTION, CLONE_FINALIZER].contains(&name.as_str());
    let finalizer = pvc.finalizers().iter().find(is_foreign)?;
    Some(format!(
        "has the finalizer {finalizer}, which would hold it; have whatever set that remove it"
    ))
}

/// Returns one of `others` that is a clone of `source`, and has no volume yet.
pub fn waiting_clone_of<'a>(
    source: &PersistentVolumeClaim,
    others: &'a [PersistentVolumeClaim],
) -> Option<&'a PersistentVolumeClaim> {
    let source = pvc::reference(source);
    others
        .iter()
        .find(|other| pvc::is_waiting_clone(other) && pvc::names_as_source(other, &source))
}

/// Returns why the PVC must not be deleted, and the remedy, as the rest of a sentence about it.
fn why_not_idle(
    pvc: &PersistentVolumeClaim,
    pods: &[Pod],
    stateful_sets: &[StatefulSet],
    controller_paused: bool,
) -> Option<String> {
    let name = pvc.name_any();

    if let Some(set) = stateful_sets.iter().find(|set| would_create(set, &name)) {
        let advice = if when_scaled_policy(set) == Some("Delete") {
            "set its whenScaled to Retain, or scaling would delete the data; then scale it down"
        } else {
            "scale it down first"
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

    if controller_paused {
        return None;
    }
    let controller = other_controller(pvc)?;
    Some(format!(
        "would be re-created by {controller}; pause that, then pass --controller-paused"
    ))
}

/// Returns true if one of the StatefulSet's current replicas needs a PVC of this name.
fn would_create(set: &StatefulSet, pvc_name: &str) -> bool {
    let Some(spec) = &set.spec else {
        return false;
    };
    let start = spec.ordinals.as_ref().and_then(|ordinals| ordinals.start);
    let start = i64::from(start.unwrap_or(0));
    let replicas = i64::from(spec.replicas.unwrap_or(1));
    let ordinals = start..start + replicas;

    let mut templates = spec.volume_claim_templates.iter().flatten();
    templates.any(|template| {
        let prefix = format!("{}-{}-", template.name_any(), set.name_any());
        let suffix = pvc_name.strip_prefix(&prefix);
        let ordinal = suffix.and_then(|suffix| suffix.parse().ok());
        ordinal.is_some_and(|ordinal| ordinals.contains(&ordinal))
    })
}

/// Returns what the StatefulSet does with the PVCs of the replicas that scaling down removes.
fn when_scaled_policy(set: &StatefulSet) -> Option<&str> {
    let spec = set.spec.as_ref()?;
    let policy = spec.persistent_volume_claim_retention_policy.as_ref()?;
    policy.when_scaled.as_deref()
}

/// Returns the name of the PVC's controller, other than a StatefulSet, or else of its GitOps tool.
fn other_controller(pvc: &PersistentVolumeClaim) -> Option<String> {
    for owner in pvc.owner_references() {
        if owner.controller == Some(true) && owner.kind != "StatefulSet" {
            return Some(format!("{} {}", owner.kind, owner.name));
        }
    }
    for (key, tool) in GITOPS_KEYS {
        if pvc.annotations().contains_key(key) || pvc.labels().contains_key(key) {
            return Some(tool.into());
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use croft_model::testing::patched;
    use rstest::rstest;
    use serde_json::{Value, json};

    use super::*;
    use crate::fixtures;

    #[rstest]
    #[case::running("data-db-1", json!({"replicas": 2}), Some("scale it down first"))]
    #[case::scaled_below_it("data-db-1", json!({"replicas": 1}), None)]
    #[case::numbered_from_five(
        "data-db-5",
        json!({"replicas": 1, "ordinals": {"start": 5}}),
        Some("StatefulSet db")
    )]
    #[case::another_set("data-db-x-0", json!({"replicas": 9}), None)]
    #[case::scaling_deletes(
        "data-db-0",
        json!({"persistentVolumeClaimRetentionPolicy": {"whenScaled": "Delete"}}),
        Some("whenScaled")
    )]
    fn a_stateful_set_is_checked_even_with_controller_paused(
        #[case] pvc_name: &str,
        #[case] spec: Value,
        #[case] expected: Option<&str>,
    ) {
        let set = json!({
            "metadata": {"name": "db"},
            "spec": {"volumeClaimTemplates": [{"metadata": {"name": "data"}}]},
        });
        let set = patched(set, &json!({"spec": spec}));
        let pvc = fixtures::pvc(&json!({"metadata": {"name": pvc_name}}));

        match (why_not_idle(&pvc, &[], &[set], true), expected) {
            (Some(reason), Some(expected)) => assert!(reason.contains(expected), "{reason}"),
            (reason, expected) => assert_eq!(reason.as_deref(), expected),
        }
    }

    #[rstest]
    #[case::operator(
        json!({"ownerReferences": [
            {"apiVersion": "x/v1", "kind": "Cluster", "name": "pg", "uid": "1", "controller": true},
        ]}),
        "Cluster pg"
    )]
    #[case::gitops(json!({"labels": {"kustomize.toolkit.fluxcd.io/name": "apps"}}), "Flux")]
    fn other_controllers_need_controller_paused(#[case] metadata: Value, #[case] expected: &str) {
        let pvc = fixtures::pvc(&json!({"metadata": metadata}));

        let reason = why_not_idle(&pvc, &[], &[], false).unwrap();
        assert!(reason.contains(expected), "{reason}");
        assert_eq!(why_not_idle(&pvc, &[], &[], true), None);
    }

    #[rstest]
    #[case::ordinary(PVC_PROTECTION, "other", None)]
    #[case::before_its_finalizer_is_set(PVC_PROTECTION, "data", Some("the clone copy"))]
    #[case::a_backup_tools("example.com/hold", "other", Some("example.com/hold"))]
    fn a_pvc_that_would_stay_is_not_deleted(
        #[case] finalizer: &str,
        #[case] clones_source: &str,
        #[case] expected: Option<&str>,
    ) {
        let pvc = fixtures::pvc(&json!({"metadata": {"finalizers": [finalizer]}}));
        let clone = fixtures::pvc(&json!({
            "metadata": {"name": "copy"},
            "spec": {"dataSource": {"kind": "PersistentVolumeClaim", "name": clones_source}},
        }));

        match (why_held(&pvc, &[clone]), expected) {
            (Some(reason), Some(expected)) => assert!(reason.contains(expected), "{reason}"),
            (reason, expected) => assert_eq!(reason.as_deref(), expected),
        }
    }
}
