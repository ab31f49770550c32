//! Shows a change of VolumeAttributesClass in a PVC's status, as Kubernetes' external resizer does.
//! No I/O.

use k8s_openapi::{
    api::core::v1::{ModifyVolumeStatus, PersistentVolumeClaim, PersistentVolumeClaimCondition},
    apimachinery::pkg::apis::meta::v1::Time,
};
use kube::ResourceExt;
use serde_json::{Value, json};

use super::{attributes_class, conditions, is_bound, new_condition};

// The values of `status.modifyVolumeStatus.status`.
const PENDING: &str = "Pending";
const IN_PROGRESS: &str = "InProgress";
const INFEASIBLE: &str = "Infeasible";

// The types of a PVC's conditions.
const MODIFYING: &str = "ModifyingVolume";
const ERROR: &str = "ModifyVolumeError";

/// What a PVC waits for.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Wanted<'a> {
    /// Its volume is to get the limits of the class of this name.
    Class(&'a str),
    /// It has stopped asking for a class that it never got.
    Cancellation,
}

/// How far a change has got.
#[derive(Debug)]
#[non_exhaustive]
pub enum Progress {
    /// The class does not exist.
    Pending,
    Started,
    /// The change failed with this message, and may work when it is tried again.
    Failed(String),
    /// The class can never apply to the volume.
    Infeasible(String),
    Finished,
}

/// Returns what a bound PVC waits for, if anything.
pub fn wanted(pvc: &PersistentVolumeClaim) -> Option<Wanted<'_>> {
    let current = pvc.status.as_ref().filter(|_| is_bound(pvc))?;
    let current = current.current_volume_attributes_class_name.as_deref();
    let modification = modification(pvc);
    // A change that has begun may have taken effect, and so is finished even if it is not wanted.
    let begun = modification.filter(|modification| modification.status == IN_PROGRESS);
    let begun = begun.and_then(|begun| begun.target_volume_attributes_class_name.as_deref());

    match attributes_class(pvc).or(begun) {
        Some(class) => {
            (Some(class) != current || modification.is_some()).then_some(Wanted::Class(class))
        }
        None => has_condition(pvc, MODIFYING).then_some(Wanted::Cancellation),
    }
}

/// Returns the merge patch that shows the `progress` towards `class`, or `None` if the PVC already
/// says as much. The patch fails with a conflict if the PVC has changed since it was read.
pub fn status_patch(
    pvc: &PersistentVolumeClaim,
    class: &str,
    progress: &Progress,
    now: Time,
) -> Option<Value> {
    let shown = modification(pvc)
        .filter(|shown| shown.target_volume_attributes_class_name.as_deref() == Some(class))
        .map(|shown| shown.status.as_str());
    let (state, is_shown) = match progress {
        Progress::Pending => (PENDING, shown == Some(PENDING)),
        // A retry does not flip the PVC back and forth.
        Progress::Started => (IN_PROGRESS, matches!(shown, Some(IN_PROGRESS | INFEASIBLE))),
        Progress::Failed(_) => (
            IN_PROGRESS,
            shown == Some(IN_PROGRESS) && has_condition(pvc, ERROR),
        ),
        Progress::Infeasible(_) => (INFEASIBLE, shown == Some(INFEASIBLE)),
        Progress::Finished => {
            return Some(patch(
                pvc,
                json!({
                    "currentVolumeAttributesClassName": class,
                    "modifyVolumeStatus": null,
                    "conditions": conditions_without(pvc, &[MODIFYING, ERROR]),
                }),
            ));
        }
    };
    if is_shown {
        return None;
    }

    let mut status = json!({
        "modifyVolumeStatus": { "status": state, "targetVolumeAttributesClassName": class },
    });
    let (replaced, added): (&[_], _) = match progress {
        Progress::Started => (&[MODIFYING, ERROR], new_condition(MODIFYING, None, now)),
        Progress::Failed(message) | Progress::Infeasible(message) => {
            (&[ERROR], new_condition(ERROR, Some(message.clone()), now))
        }
        _ => return Some(patch(pvc, status)),
    };
    status["conditions"] = json!([conditions_without(pvc, replaced), vec![added]].concat());
    Some(patch(pvc, status))
}

/// Returns the merge patch that ends a [`Wanted::Cancellation`].
pub fn cancellation_patch(pvc: &PersistentVolumeClaim) -> Value {
    patch(
        pvc,
        json!({ "conditions": conditions_without(pvc, &[MODIFYING]) }),
    )
}

fn patch(pvc: &PersistentVolumeClaim, status: Value) -> Value {
    let mut patch = json!({ "metadata": { "resourceVersion": pvc.resource_version() } });
    patch["status"] = status;
    patch
}

fn modification(pvc: &PersistentVolumeClaim) -> Option<&ModifyVolumeStatus> {
    pvc.status.as_ref()?.modify_volume_status.as_ref()
}

fn has_condition(pvc: &PersistentVolumeClaim, kind: &str) -> bool {
    conditions(pvc).any(|condition| condition.type_ == kind)
}

fn conditions_without(
    pvc: &PersistentVolumeClaim,
    kinds: &[&str],
) -> Vec<PersistentVolumeClaimCondition> {
    let kept = conditions(pvc).filter(|condition| !kinds.contains(&condition.type_.as_str()));
    kept.cloned().collect()
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;
    use crate::{
        events::now,
        testing::{claim, patched},
    };

    /// Returns a PVC that is being resized and asks for `gold`, after each of these steps.
    fn after(steps: &[Progress]) -> PersistentVolumeClaim {
        let mut pvc = claim(&json!({
            "spec": {"volumeAttributesClassName": "gold"},
            "status": {"phase": "Bound", "conditions": [{"type": "Resizing", "status": "True"}]},
        }));
        for progress in steps {
            let patch = status_patch(&pvc, "gold", progress, now()).unwrap();
            pvc = patched(pvc, &patch);
        }
        pvc
    }

    fn failed() -> Progress {
        Progress::Failed("why".into())
    }

    fn infeasible() -> Progress {
        Progress::Infeasible("why".into())
    }

    #[rstest]
    #[case(vec![Progress::Pending], Some(PENDING), &[])]
    #[case(vec![Progress::Pending, Progress::Started], Some(IN_PROGRESS), &[MODIFYING])]
    #[case(vec![Progress::Started, failed()], Some(IN_PROGRESS), &[MODIFYING, ERROR])]
    #[case(vec![Progress::Started, infeasible()], Some(INFEASIBLE), &[MODIFYING, ERROR])]
    #[case(vec![Progress::Started, failed(), Progress::Finished], None, &[])]
    fn the_status_follows_the_progress(
        #[case] steps: Vec<Progress>,
        #[case] state: Option<&str>,
        #[case] own_conditions: &[&str],
    ) {
        let pvc = after(&steps);
        assert_eq!(modification(&pvc).map(|shown| shown.status.as_str()), state);
        let kinds: Vec<_> = conditions(&pvc)
            .map(|condition| condition.type_.as_str())
            .collect();
        assert_eq!(kinds, [&["Resizing"], own_conditions].concat());
        assert_eq!(wanted(&pvc), state.map(|_| Wanted::Class("gold")));
    }

    #[rstest]
    #[case(failed)]
    #[case(infeasible)]
    fn a_retry_writes_nothing(#[case] outcome: fn() -> Progress) {
        let pvc = after(&[Progress::Started, outcome()]);
        assert_eq!(status_patch(&pvc, "gold", &Progress::Started, now()), None);
        assert_eq!(status_patch(&pvc, "gold", &outcome(), now()), None);
    }

    #[rstest]
    #[case::never_begun(vec![Progress::Pending], None)]
    #[case::under_way(vec![Progress::Started], Some(Wanted::Class("gold")))]
    #[case::refused(vec![Progress::Started, infeasible()], Some(Wanted::Cancellation))]
    fn a_class_that_is_taken_back(#[case] steps: Vec<Progress>, #[case] expected: Option<Wanted>) {
        let pvc: PersistentVolumeClaim = patched(
            after(&steps),
            &json!({"spec": {"volumeAttributesClassName": null}}),
        );
        assert_eq!(wanted(&pvc), expected);
    }
}
