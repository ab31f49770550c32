//! Tables of the steps that follow from what the cache holds.

use croft_kube::{
    pvc::SELECTED_NODE,
    testing::{TIME, claim, class, node, patched, volume},
};
use rstest::rstest;
use serde_json::{Value, json};

use super::*;

const WAITS: &str = "WaitForFirstConsumer";

fn step_names(observed: &Observed, permit: Permit) -> Vec<&'static str> {
    let name = |step| match step {
        Step::Provision(_) => "provision",
        Step::SelectSourceNode(_) => "select",
        Step::SendCopy(_) => "send",
        Step::Expand(..) => "expand",
        Step::Modify(..) => "modify",
        Step::ReconcilePv(_) => "pv",
        Step::ReconcileOrphan => "orphan",
        Step::UnprotectSource(_) => "unprotect",
        Step::ReportProtectedSource(..) => "protected",
        Step::RefuseImmediateBinding(..) => "immediate",
        Step::ReportStrandedPvcs(..) => "stranded",
    };
    steps(observed, &node(), permit)
        .into_iter()
        .map(name)
        .collect()
}

fn pending_on(node: Option<&str>) -> PersistentVolumeClaim {
    claim(&json!({"metadata": {"annotations": {SELECTED_NODE: node}}}))
}

fn clone_on(node: Option<&str>) -> PersistentVolumeClaim {
    let source = json!({"kind": "PersistentVolumeClaim", "name": "source"});
    patched(pending_on(node), &json!({"spec": {"dataSource": source}}))
}

#[rstest]
#[case::assigned_here(pending_on(Some("node1")), Some(WAITS), false, &["provision"])]
#[case::class_not_cached(pending_on(Some("node1")), None, false, &["provision"])]
#[case::assigned_elsewhere(pending_on(Some("node2")), Some(WAITS), false, &["orphan"])]
#[case::handed_back(pending_on(None), Some(WAITS), false, &["stranded", "orphan"])]
#[case::binds_at_once(pending_on(None), Some("Immediate"), false, &["immediate", "orphan"])]
#[case::foreign_class(pending_on(None), None, false, &["orphan"])]
#[case::clone_here(clone_on(Some("node1")), Some(WAITS), true, &["provision"])]
#[case::clone_elsewhere(clone_on(Some("node2")), Some(WAITS), true, &["select"])]
#[case::clone_nowhere(clone_on(None), Some(WAITS), true, &["stranded", "select"])]
#[case::source_elsewhere(clone_on(Some("node2")), Some(WAITS), false, &["orphan"])]
#[case::clone_binds_at_once(clone_on(None), Some("Immediate"), true, &["immediate", "orphan"])]
fn a_pvc_without_a_pv(
    #[case] pvc: PersistentVolumeClaim,
    #[case] binding_mode: Option<&str>,
    #[case] source_is_here: bool,
    #[case] expected: &[&str],
) {
    let observed = Observed {
        pvc: Some(pvc),
        class: binding_mode.map(|mode| class(&json!({ "volumeBindingMode": mode }))),
        source_is_here,
        ..Observed::default()
    };
    assert_eq!(step_names(&observed, Permit::Worker), expected);
}

#[rstest]
#[case::chosen_here(Some("node1"), true, &["provision"])]
#[case::chosen_here_with_source_elsewhere(Some("node1"), false, &["provision"])]
#[case::chosen_elsewhere(Some("node2"), true, &["send"])]
#[case::waits_for_its_pod(None, true, &["stranded", "orphan"])]
#[case::neither_is_here(Some("node2"), false, &["orphan"])]
fn a_clone_that_follows_its_consumer(
    #[case] selected: Option<&str>,
    #[case] source_is_here: bool,
    #[case] expected: &[&str],
) {
    let fields = json!({ "volumeBindingMode": WAITS, "parameters": { "placement": "consumer" } });
    let observed = Observed {
        pvc: Some(clone_on(selected)),
        class: Some(class(&fields)),
        source_is_here,
        ..Observed::default()
    };
    assert_eq!(step_names(&observed, Permit::Worker), expected);
}

#[rstest]
#[case(Permit::Worker, &["orphan"])]
#[case(Permit::Deletion, &[])]
fn a_worker_never_asks_for_a_second_deletion_permit(
    #[case] permit: Permit,
    #[case] expected: &[&str],
) {
    assert_eq!(step_names(&Observed::default(), permit), expected);
}

/// The PVC has 1Gi, and requests 2Gi.
#[rstest]
#[case::expanding(json!({}), &[], &["pv", "expand"])]
#[case::large_enough(json!({"status": {"capacity": {"storage": "2Gi"}}}), &[], &["pv"])]
#[case::names_another_pv(json!({"spec": {"volumeName": "x"}}), &[], &["pv"])]
#[case::not_the_pvs_own(json!({"metadata": {"uid": "c2"}}), &[], &["pv"])]
#[case::pv_deleted_already(json!({}), &["v1"], &[])]
fn a_volume_with_a_pv(
    #[case] pvc_patch: Value,
    #[case] deleted_pvs: &[&str],
    #[case] expected: &[&str],
) {
    let bound = claim(&json!({
        "spec": {"volumeName": "pvc-c1"},
        "status": {"phase": "Bound", "capacity": {"storage": "1Gi"}},
    }));
    let observed = Observed {
        pvs: vec![volume("Bound", &json!({}))],
        deleted_pvs: deleted_pvs.iter().map(ToString::to_string).collect(),
        bound_pvcs: vec![patched(bound, &pvc_patch)],
        // The watch of PVCs may lag, and still show this one as waiting.
        pvc: Some(pending_on(Some("node1"))),
        ..Observed::default()
    };
    assert_eq!(step_names(&observed, Permit::Worker), expected);
}

#[rstest]
#[case::clone_waits(None, Some("copy"), &["pv"])]
#[case::deleted_while_clone_waits(Some(TIME), Some("copy"), &["protected", "pv"])]
#[case::clone_bound(None, None, &["unprotect", "pv"])]
#[case::deleted_and_clone_bound(Some(TIME), None, &["unprotect", "pv"])]
fn a_protected_source(
    #[case] deleted_at: Option<&str>,
    #[case] waiting_clone: Option<&str>,
    #[case] expected: &[&str],
) {
    let observed = Observed {
        pvs: vec![volume("Bound", &json!({}))],
        protected_source: Some(claim(
            &json!({"metadata": {"deletionTimestamp": deleted_at}}),
        )),
        waiting_clone: waiting_clone.map(String::from),
        ..Observed::default()
    };
    assert_eq!(step_names(&observed, Permit::Worker), expected);
}
