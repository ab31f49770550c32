//! Explains why a PVC is Pending. No I/O.
//!
//! A PVC that names no PV waits for a pod, then for the scheduler to choose a node, and then for
//! that node's agent. Each function returns a finding whose detail is about "it", the PVC.

use croft_kube::{
    lost_volume::plan::name_each_other,
    pod::is_scheduled,
    pv,
    pvc::{self, SELECTED_NODE},
};
use croft_model::{
    names::{self, DRIVER},
    quantity::Bytes,
    text::shorten,
};
use k8s_openapi::api::{
    core::v1::{PersistentVolume, PersistentVolumeClaim, Pod},
    storage::v1::StorageClass,
};
use kube::ResourceExt;
use serde_json::json;

use super::{
    Evidence, Finding, classes,
    pvcs::{fault, from_message, kubectl_for, why_unscheduled},
};

/// The most characters of a tenant's annotation that are quoted.
const MAX_QUOTED_CHARS: usize = 80;

/// Returns why the PVC is Pending, or `None` if its next step is under way and not overdue.
pub fn explain(
    evidence: &Evidence,
    pvc: &PersistentVolumeClaim,
    class: &StorageClass,
) -> Option<Finding> {
    if let Some(pv_name) = pvc::volume_name(pvc) {
        return waits_for_named_pv(evidence, pvc, pv_name);
    }
    if let Some(node) = pvc.annotations().get(SELECTED_NODE) {
        return waits_for_agent(evidence, pvc, node);
    }

    let has_fitting_pv = evidence
        .inventory
        .pvs
        .iter()
        .any(|pv| is_free_for(pv, pvc) && mismatch(pv, pvc).is_none());
    let cause = if has_fitting_pv {
        None
    } else if class.provisioner == DRIVER {
        is_refused(evidence, pvc, class).or_else(|| fits_nowhere(evidence, pvc, class))
    } else {
        Some(lacks_static_pv(pvc, class))
    };
    cause.or_else(|| waits_for_scheduler(evidence, pvc))
}

fn waits_for_named_pv(
    evidence: &Evidence,
    pvc: &PersistentVolumeClaim,
    pv_name: &str,
) -> Option<Finding> {
    let is_overdue = evidence.is_overdue(pvc.metadata.creation_timestamp.as_ref());
    let mut pvs = evidence.inventory.pvs.iter();
    let Some(pv) = pvs.find(|pv| pv.name_any() == pv_name) else {
        let pv_name = shorten(pv_name, MAX_QUOTED_CHARS);
        let detail = format!("it waits for the PV {pv_name}, which does not exist");
        let fix = "kubectl croft recover rebuilds a PV whose data is on a node";
        return Some(fault(detail, fix).fault_if(is_overdue));
    };
    if name_each_other(pv, pvc) {
        return is_overdue.then(|| {
            fault(
                "Kubernetes has not bound it",
                "check kube-controller-manager",
            )
        });
    }

    if let Some(owner) = evidence.inventory.bound_pvc(pv).map(pvc::reference) {
        let detail = format!(
            "its PV {pv_name} is bound to {}/{}",
            owner.namespace, owner.name
        );
        return Some(fault(detail, "create it again without volumeName"));
    }
    if let Some(field) = mismatch(pv, pvc) {
        let detail = format!("it does not match its PV {pv_name} in {field}");
        return Some(fault(
            detail,
            format!("create it again with the PV's {field}"),
        ));
    }
    if is_free_for(pv, pvc) {
        return None;
    }

    // Without a `claimRef`, any PVC could take the data.
    let claim_ref = json!({"namespace": pvc.namespace(), "name": pvc.name_any(), "uid": null});
    let patch = json!({ "spec": { "claimRef": claim_ref } });
    let detail = format!("its PV {pv_name} is kept for another or an earlier claim");
    let fix = format!("if that data is meant for it, kubectl patch pv {pv_name} -p '{patch}'");
    Some(fault(detail, fix))
}

fn waits_for_agent(
    evidence: &Evidence,
    pvc: &PersistentVolumeClaim,
    node: &str,
) -> Option<Finding> {
    let inventory = &evidence.inventory;
    let unselect = kubectl_for(pvc, "annotate", &format!(" {SELECTED_NODE}-"));
    if inventory.node(node).is_none() {
        let node = shorten(node, MAX_QUOTED_CHARS);
        let detail = format!("it waits on the node {node}, which does not exist");
        return Some(fault(detail, format!("have another chosen: {unselect}")));
    }
    if !inventory.reports.contains_key(node) {
        let detail = format!("it waits on the node {node}, where no agent answers");
        let fix = format!("start that agent, or have another node chosen: {unselect}");
        return Some(fault(detail, fix));
    }

    if let Some(message) = evidence.latest_warning(pvc, &["ProvisioningFailed"]) {
        return Some(from_message(pvc, message));
    }
    let is_overdue = evidence.is_overdue(pvc.metadata.creation_timestamp.as_ref());
    if let Some(kind) = populator_kind(pvc) {
        let detail = format!("it is left to the volume populator for {kind}");
        let fix = "check that populator, or create the claim again without dataSourceRef";
        return Some(fault(detail, fix).fault_if(false));
    }
    if pvc::is_copy(pvc) {
        let verb = if pvc::source_name(pvc).is_some() {
            "cloned"
        } else {
            "restored"
        };
        let fix = "wait, since a copy takes as long as its data needs";
        return is_overdue
            .then(|| fault(format!("it is being {verb} on {node}"), fix).fault_if(false));
    }

    let fix = "check that its pool's disk answers, and read the agent's log";
    is_overdue.then(|| fault(format!("it waits for the agent on {node}"), fix))
}

/// Returns the remedy for whatever a waiting clone holds. A clone needs no pod, so it is either
/// being copied or has an event with the cause.
pub fn clone_remedy(clone: &PersistentVolumeClaim) -> String {
    let name = clone.name_any();
    let namespace = clone.namespace().unwrap_or_default();
    format!(
        "delete the clone, or see what it waits for: kubectl describe pvc {name} -n {namespace}"
    )
}

/// Returns the kind of the PVC's data source, if that is neither a PVC nor a VolumeSnapshot.
fn populator_kind(pvc: &PersistentVolumeClaim) -> Option<&str> {
    let kind = pvc.spec.as_ref()?.data_source_ref.as_ref()?.kind.as_str();
    Some(kind).filter(|kind| !["PersistentVolumeClaim", "VolumeSnapshot"].contains(kind))
}

/// Returns the refusal that every agent would give.
fn is_refused(
    evidence: &Evidence,
    pvc: &PersistentVolumeClaim,
    class: &StorageClass,
) -> Option<Finding> {
    if let Some(problem) = classes::why_unusable(evidence, class) {
        let message = format!("StorageClass {}: {problem}", class.name_any());
        return Some(from_message(pvc, &message));
    }
    if populator_kind(pvc).is_some() {
        return None;
    }
    if let Some(source) = pvc::source_name(pvc)
        && evidence.inventory.pvc(&pvc.namespace()?, source).is_none()
    {
        let detail = format!("its source, claim {source}, does not exist");
        return Some(fault(
            detail,
            "create the source, and then this clone again",
        ));
    }

    let mut refusal = None;
    for node in evidence.inventory.reports.keys() {
        let entries = evidence.inventory.pools_of(node).entries();
        let node = names::Node::new(node.clone());
        let planned = pvc::plan(&pvc::handle(pvc)?, pvc, class, &node, &entries);
        refusal = Some(planned.err()?);
    }
    Some(from_message(pvc, &refusal?.to_string()))
}

fn fits_nowhere(
    evidence: &Evidence,
    pvc: &PersistentVolumeClaim,
    class: &StorageClass,
) -> Option<Finding> {
    let inventory = &evidence.inventory;
    if inventory.require_all_answered().is_err() {
        return None;
    }

    // The scheduler is told what fits as a filesystem, also for a block PVC.
    let is_block = false;
    let by_node = inventory.nodes_for(class).filter_map(|(node, pools)| {
        let (pool, largest) = pools.best(class, is_block)?;
        Some((largest, node, pool.problem.as_ref()))
    });
    let by_node: Vec<_> = by_node.collect();
    let Some(&(largest, node, _)) = by_node.iter().max() else {
        let detail = format!(
            "no node that StorageClass {} allows has one of its pools in service",
            class.name_any()
        );
        let fix =
            "see kubectl croft pools and kubectl croft disks, and check the pool's nodeSelector";
        return (!inventory.reports.is_empty()).then(|| fault(detail, fix));
    };
    let requested = pvc::requested_size(pvc);
    if requested.parse::<Bytes>().ok()? <= largest {
        return None;
    }

    if let Some((_, node, Some(problem))) = by_node.iter().find(|(.., problem)| problem.is_some()) {
        let message = format!("it fits on no node, and {node} cannot use its {problem}");
        return Some(from_message(pvc, &message));
    }
    let detail =
        format!("it asks for {requested}, and the largest that fits is {largest}, on {node}");
    Some(fault(
        detail,
        "create it again with a smaller request, or make a pool larger",
    ))
}

fn lacks_static_pv(pvc: &PersistentVolumeClaim, class: &StorageClass) -> Finding {
    let detail = format!(
        "no Available PV of StorageClass {} has its volumeMode, its accessModes and {}",
        class.name_any(),
        pvc::requested_size(pvc)
    );
    fault(
        detail,
        "add such a disk, or create the claim again to match a PV",
    )
}

fn waits_for_scheduler(evidence: &Evidence, pvc: &PersistentVolumeClaim) -> Option<Finding> {
    evidence.pods.as_ref()?;
    let pods = evidence.pods_using(pvc);
    if let Some(name) = pvc::snapshot_name(pvc).filter(|_| pods.is_empty()) {
        let name = shorten(name, MAX_QUOTED_CHARS);
        let detail = format!("it waits for its VolumeSnapshot {name} to be ready");
        return Some(fault(detail, "see kubectl describe on that").fault_if(false));
    }
    if pods.is_empty() {
        let fix = "create a pod that uses it, since the pod's node gets the volume";
        return Some(fault("it waits for a pod", fix).fault_if(false));
    }

    let Some(pod) = pods.iter().find(|pod| !is_scheduled(pod)) else {
        return Some(bypasses_scheduler(pods[0]));
    };
    if let Some(message) = evidence.latest_warning(pvc, &["VolumeStranded"]) {
        return Some(from_message(pvc, message));
    }
    let is_overdue = evidence.is_overdue(pod.metadata.creation_timestamp.as_ref());
    Some(why_unscheduled(evidence, pod)?.fault_if(is_overdue))
}

fn bypasses_scheduler(pod: &Pod) -> Finding {
    let detail = format!(
        "its pod {} sets nodeName, so the scheduler never gives the claim a node",
        pod.name_any()
    );
    fault(
        detail,
        "create the pod again with a nodeSelector on kubernetes.io/hostname",
    )
}

/// Returns true if the PV has no PVC, and is reserved for none or for this one.
fn is_free_for(pv: &PersistentVolume, pvc: &PersistentVolumeClaim) -> bool {
    let Some(claim) = pv.spec.as_ref().and_then(|spec| spec.claim_ref.as_ref()) else {
        return true;
    };
    claim.namespace == pvc.metadata.namespace
        && claim.name == pvc.metadata.name
        && pv::claim_uid(pv).is_none_or(|uid| pvc.uid().as_deref() == Some(uid))
}

/// Returns the first field in which the PV does not offer what the PVC asks for.
fn mismatch(pv: &PersistentVolume, pvc: &PersistentVolumeClaim) -> Option<&'static str> {
    let offered = pv.spec.as_ref()?;
    let asked = pvc.spec.as_ref()?;
    let offers_mode = |mode| {
        offered
            .access_modes
            .iter()
            .flatten()
            .any(|other| other == mode)
    };
    let is_block = |mode: &Option<String>| mode.as_deref() == Some("Block");

    if offered.storage_class_name.as_deref() != pvc::class_name(pvc) {
        Some("storageClassName")
    } else if pv::capacity(pv) < pvc::requested_size(pvc).parse().ok() {
        Some("size")
    } else if is_block(&offered.volume_mode) != is_block(&asked.volume_mode) {
        Some("volumeMode")
    } else if !asked.access_modes.iter().flatten().all(offers_mode) {
        Some("accessModes")
    } else {
        None
    }
}
