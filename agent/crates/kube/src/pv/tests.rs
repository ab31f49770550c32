use proptest::{prelude::*, sample::select};
use rstest::rstest;
use serde_json::{Value, json};

use super::*;
use crate::testing::{TIME, node, on_node, record, volume};

fn retain() -> Value {
    json!({"spec": {"persistentVolumeReclaimPolicy": "Retain"}})
}

#[rstest]
#[case::at_rest("Bound", json!({}), Step::Nothing)]
#[case::just_made("Pending", json!({}), Step::Nothing)]
#[case::released("Released", json!({}), Step::Destroy)]
#[case::deleted_while_bound("Bound", json!({"metadata": {"deletionTimestamp": TIME}}), Step::Nothing)]
#[case::deleted_then_released("Released", json!({"metadata": {"deletionTimestamp": TIME}}), Step::Destroy)]
#[case::deleted_while_available("Available", json!({"metadata": {"deletionTimestamp": TIME}}), Step::DropFinalizer)]
#[case::stripped("Released", json!({"metadata": {"deletionTimestamp": TIME, "finalizers": null}}), Step::Nothing)]
#[case::switched_to_retain("Released", retain(), Step::DropFinalizer)]
#[case::switched_to_delete("Released", json!({"metadata": {"finalizers": null}}), Step::Destroy)]
#[case::unguarded("Bound", json!({"metadata": {"finalizers": null}}), Step::AddFinalizer)]
#[case::offered_again("Released", json!({"spec": {"claimRef": {"uid": null}}}), Step::Nothing)]
#[case::restored_copy("Released", json!({"metadata": {"uid": "v2"}}), Step::Hold(Obstacle::Stranger))]
#[case::copy_deleted("Released", json!({"metadata": {"uid": "v2", "deletionTimestamp": TIME}}), Step::DropFinalizer)]
#[case::copy_bound("Bound", json!({"metadata": {"uid": "v2"}}), Step::Adopt)]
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
#[case::perhaps_on_another_node(Holding::Gone, json!({"spec": {"nodeAffinity": null}}), Step::Nothing)]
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
        volume(
            second,
            &json!({"metadata": {"uid": "v2", "name": "by-hand"}}),
        ),
    ];
    assert_eq!(
        all.each_ref()
            .map(|pv| plan(pv, &all, Holding::Present(&record()), &node())),
        expected
    );
}

#[test]
fn a_new_pv_is_reserved_and_names_its_disk() {
    let pv = volume("Pending", &json!({}));
    assert_eq!(
        (placement(&pv, &node()), claim_ref(&pv)),
        (Placement::Here, Some(record().origin.claim))
    );
    assert_eq!(
        pool_ref(&pv),
        Ok(PoolRef {
            pool: Some("default".into()),
            uuid: Some(uuid::Uuid::nil())
        })
    );
    assert_eq!(json!(pv)["spec"]["capacity"]["storage"], "2Gi");
}

proptest! {
    #![proptest_config(croft_model::testing::seeded())]

    #[test]
    fn only_an_explicit_release_destroys_and_every_plan_settles(
        phase in select(vec!["Pending", "Available", "Bound", "Released", "Released", "Failed"]),
        policy in select(vec!["Delete", "Retain"]),
        uid in select(vec!["v1", "v2"]),
        terminating: bool,
        guarded: bool,
    ) {
        let metadata = json!({
            "uid": uid,
            "deletionTimestamp": terminating.then_some(TIME),
            "finalizers": guarded.then_some([FINALIZER]),
        });
        let mut pv = volume(phase, &json!({"metadata": metadata, "spec": {"persistentVolumeReclaimPolicy": policy}}));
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
                    prop_assert!(!terminating || phase == "Bound" || pv.finalizers().is_empty(), "stuck terminating");
                    break;
                }
            }
        }
    }
}
