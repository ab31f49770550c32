//! Shows a resize's progress in a PVC's status, as Kubernetes' external resizer does. No I/O.

use croft_model::quantity::Bytes;
use k8s_openapi::{
    api::core::v1::{PersistentVolumeClaim, PersistentVolumeClaimCondition},
    apimachinery::pkg::apis::meta::v1::Time,
};
use kube::ResourceExt;
use serde_json::{Value, json};

use super::{conditions, new_condition, requested_size, resize_state};

// The values of `status.allocatedResourceStatuses`.
const IN_PROGRESS: &str = "ControllerResizeInProgress";
const INFEASIBLE: &str = "ControllerResizeInfeasible";

// The types of a PVC's conditions.
const RESIZING: &str = "Resizing";
const ERROR: &str = "ControllerResizeError";
const RESIZE_CONDITIONS: [&str; 4] = [
    RESIZING,
    ERROR,
    "FileSystemResizePending",
    "NodeResizeError",
];

/// The annotation that tells kubelet not to expand the volume on the node.
const NO_NODE_EXPANSION: &str = "volume.kubernetes.io/node-expansion-not-required";

/// How far a resize has got.
#[derive(Debug)]
#[non_exhaustive]
pub enum Progress {
    Started,
    /// The resize failed with this message, and may work when it is tried again.
    Failed(String),
    /// The resize cannot work until the request is lowered or space is freed.
    Infeasible(String),
    /// The volume has this size.
    Finished(Bytes),
}

/// Returns the merge patch that shows `progress`, or `None` if the PVC already says as much.
///
/// The patch fails with a conflict if the PVC has changed since it was read.
pub fn status_patch(pvc: &PersistentVolumeClaim, progress: &Progress, now: Time) -> Option<Value> {
    if is_shown(pvc, progress) {
        return None;
    }
    let state = match progress {
        Progress::Started | Progress::Failed(_) => Some(IN_PROGRESS),
        Progress::Infeasible(_) => Some(INFEASIBLE),
        Progress::Finished(_) => None,
    };
    let mut patch = json!({
        "metadata": { "resourceVersion": pvc.resource_version() },
        "status": {
            "allocatedResources": { "storage": requested_size(pvc) },
            "allocatedResourceStatuses": { "storage": state },
            "conditions": next_conditions(pvc, progress, now),
        },
    });
    if let Progress::Finished(size) = progress {
        patch["status"]["capacity"] = json!({ "storage": size.to_string() });
        patch["metadata"]["annotations"] = json!({ NO_NODE_EXPANSION: "true" });
    }
    Some(patch)
}

/// Returns true if the status already covers `progress` for the size that is requested now. A retry
/// then writes nothing, and so does not flip the PVC back and forth.
fn is_shown(pvc: &PersistentVolumeClaim, progress: &Progress) -> bool {
    let status = pvc.status.as_ref();
    let allocated = status.and_then(|status| status.allocated_resources.as_ref()?.get("storage"));
    if allocated.is_none_or(|allocated| allocated.0 != requested_size(pvc)) {
        return false;
    }
    let state = resize_state(pvc);
    let shows_error = conditions(pvc).any(|condition| condition.type_ == ERROR);
    match progress {
        Progress::Started => matches!(state, Some(IN_PROGRESS | INFEASIBLE)),
        Progress::Failed(_) => state == Some(IN_PROGRESS) && shows_error,
        Progress::Infeasible(_) => state == Some(INFEASIBLE),
        Progress::Finished(_) => false,
    }
}

/// Returns the PVC's conditions with those of the resize replaced, and all others kept.
fn next_conditions(
    pvc: &PersistentVolumeClaim,
    progress: &Progress,
    now: Time,
) -> Vec<PersistentVolumeClaimCondition> {
    let is_still_resizing = matches!(progress, Progress::Failed(_));
    let is_kept =
        |kind: &str| !RESIZE_CONDITIONS.contains(&kind) || (kind == RESIZING && is_still_resizing);
    let mut next: Vec<_> = conditions(pvc).cloned().collect();
    next.retain(|condition| is_kept(&condition.type_));

    let (kind, message) = match progress {
        Progress::Started => (RESIZING, None),
        Progress::Failed(message) | Progress::Infeasible(message) => (ERROR, Some(message.clone())),
        Progress::Finished(_) => return next,
    };
    next.push(new_condition(kind, message, now));
    next
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        events::now,
        pvc::needs_expansion,
        testing::{claim, patched},
    };

    /// Returns a PVC that has 1Gi and requests 2Gi.
    fn expanding() -> PersistentVolumeClaim {
        claim(&json!({"status": {
            "phase": "Bound",
            "capacity": {"storage": "1Gi"},
            "conditions": [{"type": "Unrelated", "status": "True"}],
        }}))
    }

    /// Patches the progress into the PVC, and returns the types of its conditions.
    fn show(pvc: &mut PersistentVolumeClaim, progress: &Progress) -> Vec<String> {
        *pvc = patched(&*pvc, &status_patch(pvc, progress, now()).unwrap());
        let types = conditions(pvc).map(|condition| condition.type_.clone());
        types.collect()
    }

    #[test]
    fn finishing_clears_only_what_resizing_set() {
        let mut pvc = expanding();
        assert_eq!(show(&mut pvc, &Progress::Started), ["Unrelated", RESIZING]);

        let failed = Progress::Failed("x".into());
        assert_eq!(show(&mut pvc, &failed), ["Unrelated", RESIZING, ERROR]);

        let finished = Progress::Finished(Bytes(2 << 30));
        assert_eq!(show(&mut pvc, &finished), ["Unrelated"]);
        assert_eq!(resize_state(&pvc), None);
        assert!(!needs_expansion(&pvc));
        assert_eq!(json!(pvc)["status"]["allocatedResources"]["storage"], "2Gi");
    }

    #[test]
    fn a_retry_writes_nothing_until_the_request_changes() {
        for failure in [Progress::Failed, Progress::Infeasible] {
            let mut pvc = expanding();
            show(&mut pvc, &failure("5Mi free".into()));
            assert_eq!(status_patch(&pvc, &Progress::Started, now()), None);
            assert_eq!(status_patch(&pvc, &failure("4Mi free".into()), now()), None);

            let lowered = json!({"spec": {"resources": {"requests": {"storage": "1500Mi"}}}});
            pvc = patched(pvc, &lowered);
            show(&mut pvc, &Progress::Started);
            assert_eq!(resize_state(&pvc), Some(IN_PROGRESS));
        }
    }
}
