//! Tables of the step that each state of a PV calls for.

use croft_model::testing::seeded;
use proptest::{prelude::*, sample::select};
use rstest::rstest;
use serde_json::{Value, json};

use super::*;
use crate::{
    pv::FINALIZER,
    testing::{TIME, node, on_node, record, volume},
};

fn metadata(metadata: Value) -> Value {
    json!({ "metadata": metadata })
}

fn terminating() -> Value {
    metadata(json!({ "deletionTimestamp": TIME }))
}

fn retain() -> Value {
    json!({"spec": {"persistentVolumeReclaimPolicy": "Retain"}})
}

#[rstest]
#[case::at_rest("Bound", json!({}), Step::Nothing)]
#[case::just_made("Pending", json!({}), Step::Nothing)]
#[case::released("Released", json!({}), Step::Destroy)]
#[case::deleted_while_bound("Bound", terminating(), Step::Nothing)]
#[case::deleted_then_released("Released", terminating(), Step::Destroy)]
#[case::deleted_while_available("Available", terminating(), Step::DropFinalizer)]
#[case::stripped(
    "Released", metadata(json!({"deletionTimestamp": TIME, "finalizers": null})), Step::Nothing
)]
#[case::switched_to_retain("Released", retain(), Step::DropFinalizer)]
#[case::switched_to_delete("Released", metadata(json!({"finalizers": null})), Step::Destroy)]
#[case::unguarded("Bound", metadata(json!({"finalizers": null})), Step::AddFinalizer)]
#[case::offered_again("Released", json!({"spec": {"claimRef": {"uid": null}}}), Step::Nothing)]
#[case::restored_copy("Released", metadata(json!({"uid": "v2"})), Step::Hold(Obstacle::Stranger))]
#[case::copy_deleted(
    "Released", metadata(json!({"uid": "v2", "deletionTimestamp": TIME})), Step::DropFinalizer
)]
#[case::copy_bound("Bound", metadata(json!({"uid": "v2"})), Step::Adopt)]
#[case::other_node("Released", on_node("node2"), Step::Nothing)]
#[case::other_driver("Released", json!({"spec": {"csi": {"driver": "x"}}}), Step::Nothing)]
fn follows_the_pv(#[case] phase: &str, #[case] patch: Value, #[case] expected: Step) {
    assert_eq!(
        plan(
            &volume(phase, &patch),
            &[],
            Holding::Present(&record()),
            &node()
        ),
        expected
    );
}

#[rstest]
#[case::deleted(Holding::Gone, json!({}), Step::Retire)]
#[case::disk_away(Holding::Unknown, json!({}), Step::Hold(Obstacle::Unreadable))]
#[case::perhaps_on_another_node(
    Holding::Gone, json!({"spec": {"nodeAffinity": null}}), Step::Nothing
)]
fn a_delete_is_done_only_when_the_right_disk_says_so(
    #[case] holding: Holding,
    #[case] patch: Value,
    #[case] expected: Step,
) {
    assert_eq!(
        plan(&volume("Released", &patch), &[], holding, &node()),
        expected
    );
}

#[rstest]
#[case::made_just_before_a_crash(false, "c1", Step::Adopt)]
#[case::published_since(true, "c1", Step::Hold(Obstacle::Stranger))]
#[case::for_another_claim(false, "c2", Step::Hold(Obstacle::Stranger))]
fn recognises_a_pv_that_it_never_recorded(
    #[case] exposed: bool,
    #[case] claim: &str,
    #[case] expected: Step,
) {
    let pv = volume("Released", &json!({"spec": {"claimRef": {"uid": claim}}}));
    assert_eq!(
        plan(
            &pv,
            &[],
            Holding::Present(&Record {
                pv_uid: None,
                exposed,
                ..record()
            }),
            &node()
        ),
        expected
    );
}

#[rstest]
#[case("Released", "Available", [Step::Hold(Obstacle::Shared), Step::Nothing])]
#[case("Released", "Bound", [Step::Hold(Obstacle::Shared), Step::Adopt])]
#[case("Bound", "Bound", [Step::Nothing, Step::Nothing])]
fn a_second_pv_protects_the_data(
    #[case] first: &str,
    #[case] second: &str,
    #[case] expected: [Step; 2],
) {
    let all = [
        volume(first, &json!({})),
        volume(second, &metadata(json!({"uid": "v2", "name": "by-hand"}))),
    ];
    assert_eq!(
        all.each_ref()
            .map(|pv| plan(pv, &all, Holding::Present(&record()), &node())),
        expected
    );
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn only_an_explicit_release_destroys_and_every_plan_settles(
        phase in select(vec!["Pending", "Available", "Bound", "Released", "Released", "Failed"]),
        policy in select(vec!["Delete", "Retain"]),
        uid in select(vec!["v1", "v2"]),
        terminating: bool,
        has_finalizer: bool,
    ) {
        let metadata = json!({
            "uid": uid,
            "deletionTimestamp": terminating.then_some(TIME),
            "finalizers": has_finalizer.then_some([FINALIZER]),
        });
        let spec = json!({ "persistentVolumeReclaimPolicy": policy });
        let mut pv = volume(phase, &json!({"metadata": metadata, "spec": spec}));
        let mut record = record();
        for steps in 0.. {
            prop_assert!(steps < 3);
            match plan(&pv, &[], Holding::Present(&record), &node()) {
                Step::Adopt => record.pv_uid = pv.uid(),
                Step::AddFinalizer => pv.finalizers_mut().push(FINALIZER.into()),
                Step::DropFinalizer => pv.finalizers_mut().clear(),
                Step::Destroy | Step::Retire => {
                    prop_assert_eq!((phase, policy, uid), ("Released", "Delete", "v1"));
                    break;
                }
                Step::Nothing | Step::Hold(_) => {
                    let can_go = phase == "Bound" || pv.finalizers().is_empty();
                    prop_assert!(!terminating || can_go, "stuck terminating");
                    break;
                }
            }
        }
    }
}
