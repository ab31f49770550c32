use croft_kube::testing::{TIME, node};
use rstest::rstest;
use serde_json::{Value, json};

use super::*;
use crate::testing::{content, snapshot};

const BEING_DELETED: &str = "snapshot.storage.kubernetes.io/volumesnapshot-being-deleted";

fn unreported() -> Value {
    json!({"status": null})
}

fn released(policy: &str) -> Value {
    json!({
        "metadata": {"deletionTimestamp": TIME, "annotations": {BEING_DELETED: "yes"}},
        "spec": {"deletionPolicy": policy},
    })
}

fn pre_provisioned(handle: &str) -> Value {
    json!({
        "metadata": {"annotations": null, "finalizers": null},
        "spec": {
            "source": {"volumeHandle": null, "snapshotHandle": handle},
            "volumeSnapshotRef": {"uid": null},
        },
        "status": null,
    })
}

#[rstest]
#[case::reported(json!({}), true)]
#[case::claimed(unreported(), true)]
#[case::unclaimed(json!({"status": null, "metadata": {"annotations": null}}), true)]
#[case::claimed_by_another(
    json!({"status": null, "metadata": {"annotations": {"croft.local/node": "node2"}}}),
    false
)]
#[case::by_handle(pre_provisioned("snap-k1@node1"), true)]
#[case::by_anothers_handle(pre_provisioned("snap-k1@node2"), false)]
#[case::by_no_valid_handle(pre_provisioned("snap-k1"), false)]
#[case::the_handle_outranks_the_annotation(json!({"status": {"snapshotHandle": "snap-k1@node2"}}), false)]
#[case::another_driver(json!({"spec": {"driver": "other.example.com"}}), false)]
#[case::of_a_group(
    json!({"metadata": {"annotations": {"groupsnapshot.storage.k8s.io/volumeGroupSnapshotHandle": "g"}}}),
    false
)]
fn a_node_keeps_only_contents_that_may_be_its_own(#[case] patch: Value, #[case] expected: bool) {
    assert_eq!(may_be_own(&content(&patch), &node()), expected);
}

#[rstest]
#[case::new(json!({"status": null, "metadata": {"annotations": null}}), OnDisk::Absent, "Claim")]
#[case::pre_provisioned(pre_provisioned("snap-k1@node1"), OnDisk::Absent, "Claim")]
#[case::claimed(unreported(), OnDisk::Absent, "Take")]
#[case::another_pool_is_away(unreported(), OnDisk::Unknown("away"), "Take")]
#[case::no_longer_wanted(
    json!({"status": null, "metadata": {"annotations": {BEING_DELETED: "yes"}}}),
    OnDisk::Absent,
    "Nothing"
)]
#[case::lost_data_is_never_taken_again(json!({}), OnDisk::Absent, "Fail")]
#[case::damaged(json!({}), OnDisk::Damaged("corrupt"), "Fail")]
#[case::its_pool_is_away(json!({}), OnDisk::Unknown("away"), "Retry")]
#[case::released(released("Delete"), OnDisk::Absent, "Release")]
#[case::deleted_under_its_snapshot(
    json!({"metadata": {"deletionTimestamp": TIME}}),
    OnDisk::Absent,
    "Nothing"
)]
#[case::deleted_and_never_bound(
    json!({"metadata": {"deletionTimestamp": TIME}, "spec": {"volumeSnapshotRef": {"uid": null}}}),
    OnDisk::Absent,
    "Release"
)]
fn steps_without_a_whole_snapshot(
    #[case] patch: Value,
    #[case] on_disk: OnDisk,
    #[case] expected: &str,
) {
    let step = format!("{:?}", step(&content(&patch), on_disk, &node()));

    assert!(step.starts_with(expected), "{step}");
}

#[rstest]
#[case::settled(json!({}), Step::Nothing)]
#[case::unreported(unreported(), Step::Report(content(&json!({})).status))]
#[case::an_old_error(
    json!({"status": {"error": {"message": "no room"}}}),
    Step::Report(content(&json!({})).status)
)]
#[case::another_policy(json!({"spec": {"deletionPolicy": "Retain"}}), Step::Note)]
#[case::a_second_content(json!({"spec": {"volumeSnapshotRef": {"name": "second"}}}), Step::Nothing)]
fn steps_with_a_whole_snapshot(#[case] patch: Value, #[case] expected: Step) {
    assert_eq!(
        step(&content(&patch), OnDisk::Ready(&snapshot()), &node()),
        expected
    );
}

#[rstest]
#[case::delete("Delete", false, false, true)]
#[case::retain("Retain", false, false, false)]
#[case::another_content_needs_it("Delete", false, true, false)]
#[case::the_last_after_a_deletion("Retain", true, false, true)]
#[case::not_yet_the_last("Retain", true, true, false)]
fn data_goes_only_once_it_was_asked_for_and_no_content_needs_it(
    #[case] policy: &str,
    #[case] was_requested: bool,
    #[case] has_others: bool,
    #[case] expected: bool,
) {
    let mut snapshot = snapshot();
    snapshot.details.deletion_requested = was_requested;

    let deletes = deletes_data(
        &content(&released(policy)),
        OnDisk::Ready(&snapshot),
        has_others,
    );

    assert_eq!(deletes, expected);
}

#[test]
fn a_second_volume_snapshot_is_noted_once_the_first_is_gone() {
    let second = content(&json!({"spec": {"volumeSnapshotRef": {"name": "second"}}}));
    let mut details = snapshot().details;

    note_release(&content(&released("Retain")), &mut details);
    assert!(details.retained && !details.deletion_requested);
    note(&second, &mut details);

    assert!(!details.retained);
    assert_eq!(details.volume_snapshot.unwrap().name, "second");
}

#[rstest]
#[case::an_error(json!({"status": {"error": {"message": "no room"}}}), false)]
#[case::a_deletion(released("Delete"), true)]
#[case::a_policy(json!({"spec": {"deletionPolicy": "Retain"}}), true)]
fn the_agents_own_errors_cause_no_attempt(#[case] patch: Value, #[case] expected: bool) {
    assert_eq!(is_news(&content(&json!({})), &content(&patch)), expected);
}
