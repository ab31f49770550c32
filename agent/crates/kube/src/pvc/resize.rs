//! Shows the progress of a resize in a PVC's status, as Kubernetes' external resizer does. No I/O.

use croft_model::quantity::Bytes;
use k8s_openapi::{
    api::core::v1::{PersistentVolumeClaim, PersistentVolumeClaimCondition},
    apimachinery::pkg::apis::meta::v1::Time,
};
use kube::ResourceExt;
use serde_json::{Value, json};

use crate::pvc;

const IN_PROGRESS: &str = "ControllerResizeInProgress";
const INFEASIBLE: &str = "ControllerResizeInfeasible";
const RESIZING: &str = "Resizing";
const ERROR: &str = "ControllerResizeError";
const CONDITIONS: [&str; 4] = [
    RESIZING,
    ERROR,
    "FileSystemResizePending",
    "NodeResizeError",
];
const NO_NODE_WORK: &str = "volume.kubernetes.io/node-expansion-not-required";

#[derive(Debug)]
pub enum Progress {
    Started,
    /// It may work when tried again.
    Failed(String),
    /// It cannot work until the request is lowered or space is freed.
    Infeasible(String),
    Finished(Bytes),
}

/// The patch that shows `progress` on a claim, or `None` if the claim already says as much.
pub fn status_patch(
    claim: &PersistentVolumeClaim,
    progress: &Progress,
    now: Time,
) -> Option<Value> {
    let status = claim.status.clone().unwrap_or_default();
    let mut conditions = status.conditions.unwrap_or_default();
    let requested = pvc::requested_size(claim);
    let allocated = status
        .allocated_resources
        .and_then(|mut resources| resources.remove("storage"));
    let state = pvc::resize_state(claim)
        .filter(|_| allocated.is_some_and(|allocated| allocated.0 == requested));
    let shows_error = conditions.iter().any(|condition| condition.type_ == ERROR);

    let (state, condition) = match progress {
        // A retry must not flip the claim back and forth.
        Progress::Started if matches!(state, Some(IN_PROGRESS | INFEASIBLE)) => return None,
        Progress::Failed(_) if state == Some(IN_PROGRESS) && shows_error => return None,
        Progress::Infeasible(_) if state == Some(INFEASIBLE) => return None,
        Progress::Started => (Some(IN_PROGRESS), Some((RESIZING, None))),
        Progress::Failed(message) => (Some(IN_PROGRESS), Some((ERROR, Some(message)))),
        Progress::Infeasible(message) => (Some(INFEASIBLE), Some((ERROR, Some(message)))),
        Progress::Finished(_) => (None, None),
    };
    let still_resizing = |kind: &str| kind == RESIZING && matches!(progress, Progress::Failed(_));
    conditions
        .retain(|old| !CONDITIONS.contains(&old.type_.as_str()) || still_resizing(&old.type_));
    conditions.extend(
        condition.map(|(kind, message)| PersistentVolumeClaimCondition {
            type_: kind.into(),
            status: "True".into(),
            message: message.cloned(),
            last_transition_time: Some(now),
            ..PersistentVolumeClaimCondition::default()
        }),
    );
    let mut patch = json!({
        "metadata": { "resourceVersion": claim.resource_version() },
        "status": {
            "allocatedResources": { "storage": requested },
            "allocatedResourceStatuses": { "storage": state },
            "conditions": conditions,
        },
    });
    if let Progress::Finished(size) = progress {
        patch["status"]["capacity"] = json!({ "storage": size.to_string() });
        patch["metadata"]["annotations"] = json!({ NO_NODE_WORK: "true" });
    }
    Some(patch)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        events,
        testing::{self, patched},
    };

    fn growing() -> PersistentVolumeClaim {
        let conditions = json!([{ "type": "Unrelated", "status": "True" }]);
        testing::claim(
            &json!({"status": {"phase": "Bound", "capacity": {"storage": "1Gi"}, "conditions": conditions}}),
        )
    }

    /// Applies the progress, and returns the state and the conditions that the claim then shows.
    fn show(
        claim: &mut PersistentVolumeClaim,
        progress: &Progress,
    ) -> (Option<String>, Vec<String>) {
        *claim = patched(
            &*claim,
            &status_patch(claim, progress, events::now()).unwrap(),
        );
        let conditions = claim
            .status
            .iter()
            .flat_map(|status| status.conditions.iter().flatten());
        (
            pvc::resize_state(claim).map(String::from),
            conditions
                .map(|condition| condition.type_.clone())
                .collect(),
        )
    }

    #[test]
    fn finishing_clears_only_what_resizing_set() {
        let mut claim = growing();
        assert_eq!(
            show(&mut claim, &Progress::Started).1,
            ["Unrelated", RESIZING]
        );
        assert_eq!(
            show(&mut claim, &Progress::Failed("x".into())).1,
            ["Unrelated", RESIZING, ERROR]
        );
        assert_eq!(
            show(&mut claim, &Progress::Finished(Bytes(2 << 30))),
            (None, vec!["Unrelated".into()])
        );
        assert!(!pvc::needs_expansion(&claim));
        assert_eq!(
            json!(claim)["status"]["allocatedResources"]["storage"],
            "2Gi"
        );
    }

    #[test]
    fn a_retry_writes_nothing_until_the_request_changes() {
        for failure in [Progress::Failed, Progress::Infeasible] {
            let mut claim = growing();
            show(&mut claim, &failure("5Mi free".into()));
            assert_eq!(
                status_patch(&claim, &Progress::Started, events::now()),
                None
            );
            assert_eq!(
                status_patch(&claim, &failure("4Mi free".into()), events::now()),
                None
            );
            claim = patched(
                claim,
                &json!({"spec": {"resources": {"requests": {"storage": "1500Mi"}}}}),
            );
            assert_eq!(
                show(&mut claim, &Progress::Started).0.as_deref(),
                Some(IN_PROGRESS)
            );
        }
    }
}
