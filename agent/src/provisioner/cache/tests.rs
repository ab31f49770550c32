//! Feeds watch events to the cache, and checks which handles are requeued.

use anyhow::anyhow;
use croft_kube::testing::{claim, class, id, node, on_node, patched, record, volume};
use croft_model::config::Config;
use rstest::rstest;
use serde_json::{Value, json};

use super::*;
use crate::provisioner::plan::{self, Permit, Step};

fn pools() -> Pools {
    Pools::new(&Config::default())
}

fn apply<K>(object: K) -> Update<K> {
    Update::Event(Event::Apply(object))
}

fn listed(own: Vec<StorageClass>) -> Classes {
    Classes { own, problem: None }
}

fn bound_pv() -> PersistentVolume {
    volume("Bound", &json!({}))
}

/// Returns the name of the clone that the planner would assign to this node.
fn clone_to_select(cache: &Cache, id: &VolumeId) -> Option<String> {
    match plan::steps(&cache.observed(id), &node(), Permit::Worker)[..] {
        [Step::SelectSourceNode(clone)] => Some(clone.name_any()),
        _ => None,
    }
}

#[test]
fn a_list_takes_effect_whole_and_without_foreign_volumes() {
    let mut cache = Cache::new(node());
    let pools = pools();
    for event in [Event::Init, Event::InitApply(bound_pv())] {
        assert_eq!(cache.observe_pv(Update::Event(event), &pools), []);
    }
    assert_eq!(
        cache.observe_pv(Update::Event(Event::InitDone), &pools),
        [id()]
    );

    let foreign = volume("Bound", &on_node("node2"));
    for event in [Event::Init, Event::InitApply(foreign)] {
        cache.observe_pv(Update::Event(event), &pools);
        assert_eq!(cache.pvs_of(&id()).len(), 1);
    }
    assert_eq!(
        cache.observe_pv(Update::Event(Event::InitDone), &pools),
        [id()]
    );
    assert_eq!(cache.pvs_of(&id()), []);
    assert!(cache.problem().is_some(), "PVCs were never listed");
}

#[test]
fn a_failed_watch_is_a_problem_until_it_has_listed_again() {
    let mut cache = Cache::new(node());
    let pools = pools();
    cache.observe_pvc(Update::Event(Event::InitDone));
    cache.observe_classes(listed(Vec::new()));
    cache.observe_pv(Update::Event(Event::InitDone), &pools);
    cache.observe_pv(apply(bound_pv()), &pools);
    cache.note_deleted(&bound_pv());
    assert_eq!(cache.problem(), None);
    assert_eq!(cache.observed(&id()).deleted_pvs, ["v1"]);

    let relist = [
        Update::Failed(anyhow!("refused")),
        Update::Event(Event::Init),
        Update::Event(Event::InitApply(bound_pv())),
    ];
    for event in relist {
        assert_eq!(cache.observe_pv(event, &pools), []);
        assert_eq!(cache.problem().as_deref(), Some("refused"));
    }
    assert_eq!(
        cache.observe_pv(Update::Event(Event::InitDone), &pools),
        [id()]
    );
    assert_eq!(cache.problem(), None);
    let restored = cache.observed(&id());
    assert!(
        restored.deleted_pvs.is_empty(),
        "etcd may have been restored"
    );
}

#[test]
fn the_pools_learn_of_a_change_that_came_while_a_watch_resumed() {
    let mut cache = Cache::new(node());
    let pools = pools();
    cache.observe_pv(Update::Event(Event::InitDone), &pools);
    cache.observe_pv(Update::Failed(anyhow!("refused")), &pools);
    assert_eq!(cache.observe_pv(apply(bound_pv()), &pools), [id()]);
    assert!(!pools.is_bound(&id()));

    cache.observe_pv(Update::Resumed, &pools);
    assert!(pools.is_bound(&id()));
}

#[test]
fn a_pvc_is_requeued_only_when_its_own_class_changes() {
    let mut cache = Cache::new(node());
    cache.observe_pvc(apply(claim(
        &json!({"spec": {"storageClassName": "local"}}),
    )));
    let local = class(&json!({}));
    let other = class(&json!({"metadata": {"name": "other"}}));

    assert_eq!(cache.observe_classes(listed(vec![local.clone()])), [id()]);
    assert_eq!(cache.observe_classes(listed(vec![local, other])), []);
    assert_eq!(cache.observe_classes(listed(Vec::new())), [id()]);
}

#[test]
fn a_clone_is_assigned_to_its_sources_node_and_the_source_is_kept_until_it_is_bound() {
    let mut cache = Cache::new(node());
    let handle = VolumeId::new("pvc-c2").unwrap();
    let clone = claim(&json!({
        "metadata": {"name": "copy", "uid": "c2", "annotations": {pvc::SELECTED_NODE: "node2"}},
        "spec": {
            "storageClassName": "local",
            "dataSource": {"kind": "PersistentVolumeClaim", "name": "data"},
        },
    }));
    let class = class(&json!({"volumeBindingMode": "WaitForFirstConsumer"}));
    cache.observe_classes(listed(vec![class]));
    cache.observe_pvc(apply(clone.clone()));
    assert_eq!(clone_to_select(&cache, &handle), None);

    let requeued = cache.observe_pv(apply(bound_pv()), &pools());
    assert_eq!(requeued, [id(), handle.clone()]);
    assert_eq!(clone_to_select(&cache, &handle).as_deref(), Some("copy"));

    let source = claim(&json!({
        "metadata": {"finalizers": [pvc::CLONE_FINALIZER]},
        "spec": {"volumeName": "pvc-c1"},
    }));
    assert_eq!(cache.observe_pvc(apply(source.clone())), [id()]);
    assert_eq!(cache.observed(&id()).waiting_clone.as_deref(), Some("copy"));

    let bound = patched(clone, &json!({"spec": {"volumeName": "pvc-c2"}}));
    assert_eq!(cache.observe_pvc(apply(bound)), [handle, id()]);
    assert_eq!(cache.observed(&id()).protected_source, Some(source));
    assert_eq!(cache.observed(&id()).waiting_clone, None);
}

#[test]
fn a_pvc_that_leaves_is_dropped_and_its_handle_is_requeued() {
    let mut cache = Cache::new(node());
    let waiting = claim(&json!({}));
    assert_eq!(cache.observe_pvc(apply(waiting.clone())), [id()]);
    let observed = cache.observed(&id());
    let steps = plan::steps(&observed, &node(), Permit::Worker);
    assert_eq!(steps, [Step::Provision(&waiting)]);

    let moved = claim(&json!({"metadata": {"annotations": {pvc::SELECTED_NODE: "node2"}}}));
    assert_eq!(cache.observe_pvc(apply(moved.clone())), [id()]);
    assert_eq!(cache.observe_pvc(apply(moved)), []);
    assert_eq!(cache.handles_of_pvcs(), []);
}

#[test]
fn the_pools_know_of_a_volume_for_as_long_as_it_is_bound() {
    let mut cache = Cache::new(node());
    let pools = pools();
    let other = json!({"metadata": {"uid": "v2"}, "spec": {"csi": {"volumeHandle": "other"}}});
    let handles = [id(), VolumeId::new("other").unwrap()];
    // Returns how many volumes are bound after the event, and how many have a PVC.
    let mut after = |event| {
        cache.observe_pv(Update::Event(event), &pools);
        let bound = handles.iter().filter(|id| pools.is_bound(id));
        let claimed = handles.iter().filter_map(|id| pools.claim_of(id));
        (bound.count(), claimed.count())
    };
    assert_eq!(after(Event::InitApply(volume("Bound", &other))), (0, 0));
    assert_eq!(after(Event::InitDone), (1, 1));
    assert_eq!(after(Event::Apply(bound_pv())), (2, 2));
    assert_eq!(after(Event::Apply(volume("Released", &json!({})))), (1, 2));
    assert_eq!(after(Event::Delete(volume("Released", &json!({})))), (1, 1));
    assert_eq!(after(Event::InitDone), (0, 0));
}

/// The time is 100.
#[rstest]
#[case::in_use(Some("Bound"), json!({}), false)]
#[case::released(Some("Released"), json!({}), true)]
#[case::restored_record(Some("Bound"), json!({"pvUid": "older"}), true)]
#[case::taken_back(Some("Bound"), json!({"deletedAt": 1}), true)]
#[case::retained(None, json!({}), false)]
#[case::abandoned(None, json!({"exposed": false}), true)]
#[case::half_deleted(None, json!({"state": "deleting"}), true)]
#[case::kept(None, json!({"deletedAt": 1, "keepDeletedSeconds": 100}), false)]
#[case::expired(None, json!({"deletedAt": 1, "keepDeletedSeconds": 99}), true)]
fn a_resync_skips_what_is_settled(
    #[case] phase: Option<&str>,
    #[case] patch: Value,
    #[case] is_due: bool,
) {
    let mut cache = Cache::new(node());
    if let Some(phase) = phase {
        cache.observe_pv(apply(volume(phase, &json!({}))), &pools());
        let without_record = cache.unsettled(&[], |_| false, 100);
        assert_eq!(without_record, [id()], "its record is missing");
        assert_eq!(cache.unsettled(&[], |pool| pool == "default", 100), []);
    }
    let complete: Record = patched(record(), &json!({"state": "complete"}));
    let requeued = cache.unsettled(&[patched(complete, &patch)], |_| false, 100);
    assert_eq!(requeued, Vec::from_iter(is_due.then(id)));
}

#[test]
fn a_released_volume_is_held_only_by_the_clones_that_came_before_its_deletion() {
    let clone = |uid: &str| {
        claim(&json!({
            "metadata": {"name": uid, "uid": uid},
            "spec": {"dataSource": {"kind": "PersistentVolumeClaim", "name": "data"}},
        }))
    };
    let source = claim(&json!({
        "metadata": {"deletionTimestamp": croft_kube::testing::TIME},
        "spec": {"volumeName": "pvc-c1"},
    }));
    let released = volume("Released", &json!({}));
    let mut cache = Cache::new(node());
    cache.observe_pv(apply(bound_pv()), &pools());
    cache.observe_pvc(apply(clone("early")));
    assert_eq!(cache.clones_of_deleted_pvc(&released), None);

    cache.observe_pvc(apply(source.clone()));
    cache.observe_pvc(apply(clone("late")));
    cache.observe_pvc(Update::Event(Event::Delete(source)));
    cache.observe_pv(apply(released.clone()), &pools());
    assert_eq!(cache.clones_of_deleted_pvc(&released).unwrap(), ["early"]);
    assert!(cache.deleted_sources(&clone("early"), None)[0].is_certain);
    assert!(cache.deleted_sources(&clone("late"), None).is_empty());

    let requeued = cache.observe_pvc(Update::Event(Event::Delete(clone("early"))));
    assert!(requeued.contains(&id()));
    assert_eq!(cache.clones_of_deleted_pvc(&released), Some(Vec::new()));

    cache.observe_pv(Update::Event(Event::Delete(released)), &pools());
    assert!(cache.deletions.is_empty());
}

#[test]
fn a_pv_that_loses_its_label_and_gets_it_back_is_found_again() {
    let mut cache = Cache::filtered(node());
    let pools = pools();
    cache.observe_pv(Update::Event(Event::InitDone), &pools);
    cache.observe_pv(apply(bound_pv()), &pools);

    cache.observe_pv(Update::Event(Event::Delete(bound_pv())), &pools);
    assert_eq!(cache.pvs_of(&id()), []);
    assert_eq!(cache.observe_pv(apply(bound_pv()), &pools), [id()]);
    assert_eq!(cache.pvs_of(&id()), [bound_pv()]);
}

/// A filtered watch may have yet to deliver a clone that is older than the deletion.
#[rstest]
#[case::unfiltered(Cache::new(node()), Some(Vec::new()))]
#[case::filtered(Cache::filtered(node()), None)]
fn only_an_unfiltered_watch_shows_that_a_deleted_pvc_had_no_clone(
    #[case] mut cache: Cache,
    #[case] expected: Option<Vec<String>>,
) {
    cache.observe_pv(apply(bound_pv()), &pools());
    cache.observe_pvc(Update::Event(Event::Delete(claim(&json!({})))));
    assert_eq!(cache.clones_of_deleted_pvc(&bound_pv()), expected);
}

/// The source is deleted at 05:00, and a pod keeps it terminating until 09:00.
#[rstest]
fn a_clone_of_a_terminating_pvc_does_not_get_its_data(
    #[values(Cache::new(node()), Cache::filtered(node()))] mut cache: Cache,
    #[values(("04:00", true), ("06:00", false))] created: (&str, bool),
) {
    let at = |time: &str| format!("2030-01-01T00:{time}Z");
    let (created_at, is_in_time) = created;
    let clone = claim(&json!({
        "metadata": {"name": "copy", "uid": "c2", "creationTimestamp": at(created_at)},
        "spec": {"dataSource": {"kind": "PersistentVolumeClaim", "name": "data"}},
    }));
    let source = claim(&json!({"metadata": {"deletionTimestamp": at("05:00")}}));
    let released = json!({"status": {"lastPhaseTransitionTime": at("09:00")}});
    let released: PersistentVolume = patched(volume("Released", &json!({})), &released);

    cache.observe_pv(apply(bound_pv()), &pools());
    cache.observe_pvc(apply(clone.clone()));
    if cache.is_filtered {
        let without_label = claim(&json!({}));
        cache.observe_pvc(Update::Event(Event::Delete(without_label)));
    }
    cache.observe_pvc(Update::Event(Event::Delete(source)));
    cache.observe_pv(apply(released.clone()), &pools());

    assert_eq!(
        cache.deleted_sources(&clone, None).len(),
        usize::from(is_in_time)
    );
    assert_eq!(cache.is_source_by_timestamps(&released, &clone), is_in_time);
}
