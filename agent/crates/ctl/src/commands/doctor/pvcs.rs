//! Finds the PVCs that are stuck: pending, lost, failing to expand or halfway through a rebind.
//! No I/O.

use croft_kube::{lost_volume::plan::selected_node, pvc};
use croft_model::names::DRIVER;
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kube::ResourceExt;

use super::{Evidence, Finding};
use crate::rebind::Job;

/// How long a PVC may wait for its node or its PV before that is a fault.
const MAX_PENDING_SECONDS: u64 = 60;

/// Returns a fault if the PVC has one of croft's StorageClasses and is stuck.
pub fn check(evidence: &Evidence, pvc: &PersistentVolumeClaim) -> Option<Finding> {
    let class_name = pvc::class_name(pvc)?;
    let mut classes = evidence.classes.iter();
    if !classes.any(|class| class.name_any() == class_name && class.provisioner == DRIVER) {
        return None;
    }

    let created = pvc.creation_timestamp()?.0.as_second().cast_unsigned();
    let age_seconds = evidence.now.saturating_sub(created);
    let problem = match pvc.status.as_ref()?.phase.as_deref()? {
        "Bound" if pvc::needs_expansion(pvc) => {
            latest_warning(evidence, pvc, "VolumeResizeFailed")?
        }
        "Bound" => return None,
        "Lost" => "its PV is gone, or names another claim; kubectl croft recover".into(),
        _ => why_pending(evidence, pvc, age_seconds)?,
    };

    let namespace = pvc.namespace()?;
    let name = pvc.name_any();
    let message = format!("claim {namespace}/{name}: {problem}");
    let describe = format!("kubectl -n {namespace} describe pvc {name}");
    Some(Finding::fault_from_message("claims", &message, &describe))
}

/// Returns the fault for a rebind that was started and not finished.
pub fn unfinished_job(job: &Job) -> Finding {
    let detail = format!("a change to claim {} is unfinished", job.pvc());
    let fix = format!("run {} again", job.command());
    Finding::fault("claims", detail, fix).on_node(&job.node)
}

/// Explains a Pending PVC. Returns `None` if it is only waiting for a pod, or has not waited long.
fn why_pending(
    evidence: &Evidence,
    pvc: &PersistentVolumeClaim,
    age_seconds: u64,
) -> Option<String> {
    let node = selected_node(pvc);
    if let Some(node) = node
        && evidence.inventory.node(node).is_none()
    {
        return Some(format!(
            "it waits on the node {node}, which does not exist; kubectl croft release-node {node}"
        ));
    }
    if let Some(message) = latest_warning(evidence, pvc, "ProvisioningFailed") {
        return Some(message);
    }

    if age_seconds <= MAX_PENDING_SECONDS {
        return None;
    }
    if let Some(node) = node {
        return Some(format!("it has waited on {node} for over a minute"));
    }
    let pv_name = pvc::volume_name(pvc)?;
    Some(format!(
        "it waits for the PV {pv_name}; kubectl croft recover"
    ))
}

/// Returns the message of the PVC's latest Warning event with this reason.
fn latest_warning(
    evidence: &Evidence,
    pvc: &PersistentVolumeClaim,
    reason: &str,
) -> Option<String> {
    let latest = evidence
        .pvc_warnings
        .iter()
        .filter(|event| event.involved_object.uid == pvc.uid())
        .filter(|event| event.reason.as_deref() == Some(reason))
        .max_by_key(|event| event.last_timestamp.as_ref().map(|time| time.0))?;
    latest.message.clone()
}

#[cfg(test)]
mod tests {
    use croft_model::testing::class;
    use rstest::rstest;
    use serde_json::{Value, json};

    use super::*;
    use crate::fixtures;

    /// Returns the annotations of a PVC that the scheduler has placed on `node`.
    fn placed_on(node: &str) -> Value {
        json!({pvc::SELECTED_NODE: node, "volume.kubernetes.io/storage-provisioner": DRIVER})
    }

    #[rstest]
    #[case::waiting_for_a_pod("Pending", json!({}), 999, None)]
    #[case::just_placed("Pending", placed_on("a"), 5, None)]
    #[case::slow("Pending", placed_on("a"), 999, Some("describe pvc data"))]
    #[case::on_a_deleted_node("Pending", placed_on("x"), 5, Some("release-node x"))]
    #[case::lost("Lost", json!({}), 5, Some("croft recover"))]
    #[case::bound("Bound", placed_on("x"), 999, None)]
    fn a_stuck_pvc_gets_its_fix(
        #[case] phase: &str,
        #[case] annotations: Value,
        #[case] age_seconds: u64,
        #[case] expected: Option<&str>,
    ) {
        let pvc = fixtures::pvc(&json!({
            "metadata": {"annotations": annotations, "creationTimestamp": "1970-01-01T00:00:00Z"},
            "spec": {"storageClassName": "local"},
            "status": {"phase": phase},
        }));
        let evidence = Evidence {
            inventory: fixtures::inventory(&[], None, None),
            classes: vec![class(&json!({}))],
            now: age_seconds,
            ..Evidence::default()
        };

        let fix = check(&evidence, &pvc).and_then(|finding| finding.fix);
        match (fix, expected) {
            (Some(fix), Some(expected)) => assert!(fix.contains(expected), "{fix}"),
            (fix, expected) => assert_eq!(fix.as_deref(), expected),
        }
    }
}
