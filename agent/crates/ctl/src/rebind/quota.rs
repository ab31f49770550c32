//! Predicts whether a namespace's ResourceQuotas will admit a PVC once the PVC that it replaces is
//! gone. No I/O.
//!
//! The counting follows Kubernetes' `pkg/quota/v1/evaluator/core/persistent_volume_claims.go`.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use croft_kube::{pvc, request};
use croft_model::quantity::Bytes;
use k8s_openapi::api::core::v1::{
    PersistentVolumeClaim, ResourceQuota, ScopedResourceSelectorRequirement,
};
use kube::ResourceExt;

/// The only quota scope that a PVC can be in.
const PVC_SCOPE: &str = "VolumeAttributesClass";

/// One limit of a quota that a new PVC is charged against, in bytes or in PVCs.
struct Charge {
    resource: String,
    requested: u64,
    used: u64,
    hard: u64,
}

/// Returns the name of the quota, if `error` is the API server's "exceeded quota" refusal. Only the
/// message tells that refusal from any other 403.
pub fn exceeded_name(error: &anyhow::Error) -> Option<String> {
    if !request::is_refusal(error) {
        return None;
    }
    let message = error.to_string();
    let (_, details) = message.split_once("is forbidden: exceeded quota: ")?;
    let (name, _) = details.split_once(',')?;
    Some(name.into())
}

/// Returns whether the quota `name` is among `quotas` and is too full for `new_pvc`. If not, the
/// refusal has a cause that cannot be predicted here, such as OpenShift's ClusterResourceQuota or
/// a webhook that changed the PVC's StorageClass.
pub fn explains_refusal(
    quotas: &[ResourceQuota],
    name: &str,
    new_pvc: &PersistentVolumeClaim,
) -> Result<bool> {
    let Some(quota) = quotas.iter().find(|quota| quota.name_any() == name) else {
        return Ok(false);
    };
    let is_exceeded = |charge: &Charge| charge.used + charge.requested > charge.hard;
    Ok(charges(quota, new_pvc)?.iter().any(is_exceeded))
}

/// Fails if any of `quotas` would refuse `new_pvc` after `old_pvc` has been deleted.
pub fn check_replacement(
    quotas: &[ResourceQuota],
    old_pvc: &PersistentVolumeClaim,
    new_pvc: &PersistentVolumeClaim,
) -> Result<()> {
    for quota in quotas {
        let freed = usage(quota, old_pvc)?;
        for charge in charges(quota, new_pvc)? {
            let freed = freed.get(&charge.resource).copied().unwrap_or(0);
            let needed = charge.used.saturating_sub(freed) + charge.requested;
            ensure!(
                needed <= charge.hard,
                "ResourceQuota {} would refuse the new claim even with the old one gone: \
                 {} would be {}, and is limited to {}",
                quota.name_any(),
                charge.resource,
                format_amount(&charge.resource, needed),
                format_amount(&charge.resource, charge.hard),
            );
        }
    }
    Ok(())
}

fn format_amount(resource: &str, amount: u64) -> String {
    if resource.ends_with("requests.storage") {
        Bytes(amount).to_string()
    } else {
        amount.to_string()
    }
}

/// Returns the limits of `quota` that `pvc` is charged against. Like admission, this reads the
/// limits from the quota's status and not from its spec.
fn charges(quota: &ResourceQuota, pvc: &PersistentVolumeClaim) -> Result<Vec<Charge>> {
    let status = quota.status.clone().unwrap_or_default();
    let limits = status.hard.unwrap_or_default();
    let totals = status.used.unwrap_or_default();

    let mut charges = Vec::new();
    for (resource, requested) in usage(quota, pvc)? {
        let Some(hard) = limits.get(&resource) else {
            continue;
        };
        let used = totals.get(&resource).with_context(|| {
            let name = quota.name_any();
            format!("ResourceQuota {name} has not counted {resource} yet")
        })?;
        charges.push(Charge {
            resource,
            requested,
            used: parse_amount(&used.0)?,
            hard: parse_amount(&hard.0)?,
        });
    }
    Ok(charges)
}

/// Returns what `pvc` counts for in `quota`, by resource name. A PVC outside the quota's scopes
/// counts for nothing.
fn usage(quota: &ResourceQuota, pvc: &PersistentVolumeClaim) -> Result<BTreeMap<String, u64>> {
    let mut usage = BTreeMap::new();
    if !is_in_scope(quota, pvc) {
        return Ok(usage);
    }

    // After a failed expansion, the allocated size can be above the request.
    let mut storage = parse_amount(pvc::requested_size(pvc))?;
    let status = pvc.status.clone().unwrap_or_default();
    let allocated = status.allocated_resources.unwrap_or_default();
    if let Some(allocated) = allocated.get("storage") {
        storage = storage.max(parse_amount(&allocated.0)?);
    }

    usage.insert("persistentvolumeclaims".into(), 1);
    usage.insert("count/persistentvolumeclaims".into(), 1);
    usage.insert("requests.storage".into(), storage);
    if let Some(class) = pvc::class_name(pvc) {
        let prefix = format!("{class}.storageclass.storage.k8s.io");
        usage.insert(format!("{prefix}/persistentvolumeclaims"), 1);
        usage.insert(format!("{prefix}/requests.storage"), storage);
    }
    Ok(usage)
}

/// Parses a size or a count. The result is below 2^63, so the sum of two cannot overflow.
fn parse_amount(quantity: &str) -> Result<u64> {
    Ok(quantity.parse::<Bytes>()?.0)
}

/// Returns whether `pvc` matches every scope of `quota`.
fn is_in_scope(quota: &ResourceQuota, pvc: &PersistentVolumeClaim) -> bool {
    let spec = quota.spec.clone().unwrap_or_default();
    let selector = spec.scope_selector.unwrap_or_default();
    let mut requirements = selector.match_expressions.unwrap_or_default();
    for scope_name in spec.scopes.unwrap_or_default() {
        requirements.push(ScopedResourceSelectorRequirement {
            scope_name,
            operator: "Exists".into(),
            values: None,
        });
    }

    let classes = attributes_classes(pvc);
    requirements
        .iter()
        .all(|requirement| meets_requirement(&classes, requirement))
}

/// Returns whether a PVC with these VolumeAttributesClasses meets one scope requirement.
fn meets_requirement(classes: &[String], requirement: &ScopedResourceSelectorRequirement) -> bool {
    if requirement.scope_name != PVC_SCOPE {
        return false;
    }
    let values = requirement.values.as_deref().unwrap_or_default();
    match requirement.operator.as_str() {
        "Exists" => !classes.is_empty(),
        "DoesNotExist" => classes.is_empty(),
        "In" => classes.iter().any(|class| values.contains(class)),
        "NotIn" => classes.is_empty() || classes.iter().any(|class| !values.contains(class)),
        _ => false,
    }
}

/// Returns the VolumeAttributesClasses that `pvc` asks for, has, or is changing to.
fn attributes_classes(pvc: &PersistentVolumeClaim) -> Vec<String> {
    let spec = pvc.spec.clone().unwrap_or_default();
    let status = pvc.status.clone().unwrap_or_default();
    let modification = status.modify_volume_status.unwrap_or_default();
    let names = [
        spec.volume_attributes_class_name,
        status.current_volume_attributes_class_name,
        modification.target_volume_attributes_class_name,
    ];
    names
        .into_iter()
        .flatten()
        .filter(|name| !name.is_empty())
        .collect()
}

#[cfg(test)]
mod tests {
    use croft_model::testing::patched;
    use rstest::rstest;
    use serde_json::{Value, json};

    use super::*;
    use crate::fixtures;

    const STORAGE: &str = "requests.storage";
    const COUNT: &str = "persistentvolumeclaims";
    const OBJECT_COUNT: &str = "count/persistentvolumeclaims";
    const LOCAL_STORAGE: &str = "local.storageclass.storage.k8s.io/requests.storage";
    const LOCAL_COUNT: &str = "local.storageclass.storage.k8s.io/persistentvolumeclaims";

    fn pvc(class: &str, size: &str) -> PersistentVolumeClaim {
        let resources = json!({"requests": {"storage": size}});
        fixtures::pvc(&json!({"spec": {"storageClassName": class, "resources": resources}}))
    }

    fn quota(resource: &str, used: &str, hard: &str) -> ResourceQuota {
        let status = json!({"used": {resource: used}, "hard": {resource: hard}});
        fixtures::object(json!({"metadata": {"name": "team"}, "status": status}))
    }

    fn selector(operator: &str, values: &[&str]) -> Value {
        let requirement = json!({"scopeName": PVC_SCOPE, "operator": operator, "values": values});
        json!({"scopeSelector": {"matchExpressions": [requirement]}})
    }

    /// The new PVC asks for 4Gi of the StorageClass `local`.
    #[rstest]
    #[case::exactly_full(quota(STORAGE, "8Gi", "8Gi"), pvc("local", "8Gi"), true)]
    #[case::same_size(quota(STORAGE, "8Gi", "8Gi"), pvc("local", "4Gi"), true)]
    #[case::larger(quota(STORAGE, "8Gi", "8Gi"), pvc("local", "3Gi"), false)]
    #[case::lowered_to_fit(quota(STORAGE, "10Gi", "6Gi"), pvc("local", "8Gi"), true)]
    #[case::lowered_too_far(quota(STORAGE, "10Gi", "6143Mi"), pvc("local", "8Gi"), false)]
    #[case::old_not_counted_yet(quota(STORAGE, "0", "3Gi"), pvc("local", "8Gi"), false)]
    #[case::count_full(quota(COUNT, "1k", "1k"), pvc("local", "8Gi"), true)]
    #[case::count_lowered(quota(COUNT, "3", "2"), pvc("local", "8Gi"), false)]
    #[case::object_count_lowered(quota(OBJECT_COUNT, "3", "2"), pvc("local", "8Gi"), false)]
    #[case::class_full(quota(LOCAL_STORAGE, "8Gi", "8Gi"), pvc("local", "8Gi"), true)]
    #[case::into_full_class(quota(LOCAL_STORAGE, "8Gi", "8Gi"), pvc("old", "8Gi"), false)]
    #[case::into_forbidden_class(quota(LOCAL_COUNT, "0", "0"), pvc("old", "8Gi"), false)]
    #[case::other_resource(quota("pods", "3", "2"), pvc("local", "8Gi"), true)]
    fn only_the_old_pvcs_share_is_freed(
        #[case] limit: ResourceQuota,
        #[case] old_pvc: PersistentVolumeClaim,
        #[case] admitted: bool,
    ) {
        // The API server names only the first quota that is exceeded.
        let quotas = [quota(COUNT, "1", "1"), limit];
        let outcome = check_replacement(&quotas, &old_pvc, &pvc("local", "4Gi"));
        assert_eq!(outcome.is_ok(), admitted, "{outcome:?}");
    }

    #[rstest]
    #[case::allocated_above_request(json!({"status": {"allocatedResources": {"storage": "4Gi"}}}))]
    #[case::class_in_annotation(json!({
        "metadata": {"annotations": {"volume.beta.kubernetes.io/storage-class": "local"}},
        "spec": {"storageClassName": null, "resources": {"requests": {"storage": "4Gi"}}},
    }))]
    fn the_old_pvc_frees_what_kubernetes_charged_it(#[case] change: Value) {
        let quotas = [quota(LOCAL_STORAGE, "4Gi", "4Gi")];
        let old_pvc = patched(pvc("local", "1Gi"), &change);
        check_replacement(&quotas, &old_pvc, &pvc("local", "4Gi")).unwrap();
    }

    /// The quota is full. The old PVC has the VolumeAttributesClass `fast`, and the new one none.
    #[rstest]
    #[case::pods_only(json!({"scopes": ["BestEffort"]}), true)]
    #[case::old_only(json!({"scopes": [PVC_SCOPE]}), true)]
    #[case::old_only_by_name(selector("In", &["fast"]), true)]
    #[case::both(selector("NotIn", &["slow"]), true)]
    #[case::new_only(selector("DoesNotExist", &[]), false)]
    #[case::new_only_by_name(selector("NotIn", &["fast"]), false)]
    fn a_quota_counts_only_the_pvcs_in_its_scopes(#[case] spec: Value, #[case] admitted: bool) {
        let quotas = [patched(quota(COUNT, "1", "1"), &json!({"spec": spec}))];
        let new_pvc = pvc("local", "4Gi");
        let fast = json!({"spec": {"volumeAttributesClassName": "fast"}});
        let outcome = check_replacement(&quotas, &patched(&new_pvc, &fast), &new_pvc);
        assert_eq!(outcome.is_ok(), admitted, "{outcome:?}");
    }

    #[rstest]
    #[case::full("team", "1", true)]
    #[case::not_full("team", "2", false)]
    #[case::not_in_the_namespace("cluster-wide", "1", false)]
    fn a_refusal_is_explained_only_by_a_full_quota_of_its_name(
        #[case] name: &str,
        #[case] hard: &str,
        #[case] explained: bool,
    ) {
        let quotas = [quota(COUNT, "1", hard)];
        let outcome = explains_refusal(&quotas, name, &pvc("local", "4Gi"));
        assert_eq!(outcome.unwrap(), explained);
    }
}
