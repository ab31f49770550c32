use rstest::rstest;
use serde_json::{Value, json};

use super::*;
use croft_kube::examples::{self, id, node, on_node, volume};
use croft_model::config::Config;

#[test]
fn a_list_takes_effect_whole_and_without_foreign_volumes() {
    let (mut cache, pools) = (Cache::new(node()), Pools::new(&Config::default()));
    for event in [Event::Init, Event::InitApply(volume("Bound", &json!({})))] {
        assert_eq!(cache.observe_volume(event, &pools), []);
    }
    assert_eq!(cache.observe_volume(Event::InitDone, &pools), [id()]);
    for event in [
        Event::Init,
        Event::InitApply(volume("Bound", &on_node("node2"))),
    ] {
        cache.observe_volume(event, &pools);
        assert_eq!(cache.volumes(&id()).len(), 1);
    }
    assert_eq!(cache.observe_volume(Event::InitDone, &pools), [id()]);
    assert_eq!(cache.volumes(&id()), []);
    assert!(!cache.is_listed(), "claims were never listed");
}

#[test]
fn a_clone_is_drawn_to_its_source_which_is_kept_until_it_is_bound() {
    let (mut cache, pools) = (Cache::new(node()), Pools::new(&Config::default()));
    let handle = VolumeId::new("pvc-c2").unwrap();
    let clone = examples::claim(&json!({
        "metadata": {"name": "copy", "uid": "c2", "annotations": {claim::SELECTED_NODE: "node2"}},
        "spec": {"storageClassName": "local", "dataSource": {"kind": "PersistentVolumeClaim", "name": "data"}},
    }));
    cache.observe_class(Event::Apply(examples::class(
        &json!({"volumeBindingMode": "WaitForFirstConsumer"}),
    )));
    cache.observe_claim(Event::Apply(clone.clone()));
    assert_eq!(cache.clone_astray(&handle), None);
    assert_eq!(
        cache.observe_volume(Event::Apply(volume("Bound", &json!({}))), &pools),
        [id(), handle.clone()]
    );
    assert_eq!(cache.clone_astray(&handle).unwrap().name, "copy");

    let source =
        json!({"metadata": {"finalizers": [claim::CLONING]}, "spec": {"volumeName": "pvc-c1"}});
    assert_eq!(
        cache.observe_claim(Event::Apply(examples::claim(&source))),
        [id()]
    );
    assert_eq!(
        cache.protected_source(&id()).unwrap().1.as_deref(),
        Some("copy")
    );
    let bound = examples::patched(clone, &json!({"spec": {"volumeName": "pvc-c2"}}));
    assert_eq!(cache.observe_claim(Event::Apply(bound)), [handle, id()]);
    assert_eq!(cache.protected_source(&id()).unwrap().1, None);
}

#[test]
fn a_claim_that_leaves_is_dropped_and_its_volume_looked_at() {
    let mut cache = Cache::new(node());
    assert_eq!(
        cache.observe_claim(Event::Apply(examples::claim(&json!({})))),
        [id()]
    );
    assert!(cache.waiting_claim(&id()).is_some());
    let moved =
        examples::claim(&json!({"metadata": {"annotations": {claim::SELECTED_NODE: "node2"}}}));
    assert_eq!(cache.observe_claim(Event::Apply(moved.clone())), [id()]);
    assert_eq!(
        (cache.observe_claim(Event::Apply(moved)), cache.of_claims()),
        (vec![], vec![])
    );
}

#[test]
fn the_pools_hear_of_a_volume_for_as_long_as_it_is_bound() {
    let (mut cache, pools) = (Cache::new(node()), Pools::new(&Config::default()));
    let other = json!({"metadata": {"uid": "v2"}, "spec": {"csi": {"volumeHandle": "other"}}});
    let mut after = |event| {
        cache.observe_volume(event, &pools);
        (lock(&pools.bound).len(), lock(&pools.claims).len())
    };
    assert_eq!(after(Event::InitApply(volume("Bound", &other))), (0, 0));
    assert_eq!(after(Event::InitDone), (1, 1));
    assert_eq!(after(Event::Apply(volume("Bound", &json!({})))), (2, 2));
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
fn a_resync_passes_over_what_is_settled(
    #[case] phase: Option<&str>,
    #[case] patch: Value,
    #[case] is_due: bool,
) {
    let (mut cache, pools) = (Cache::new(node()), Pools::new(&Config::default()));
    if let Some(phase) = phase {
        cache.observe_volume(Event::Apply(volume(phase, &json!({}))), &pools);
        assert_eq!(
            cache.unsettled(&[], |_| false, 100),
            [id()],
            "its record is not to be had"
        );
        assert_eq!(cache.unsettled(&[], |pool| pool == "default", 100), []);
    }
    let record = examples::patched(
        Record {
            state: State::Complete,
            ..examples::record()
        },
        &patch,
    );
    assert_eq!(
        cache.unsettled(&[record], |_| false, 100),
        Vec::from_iter(is_due.then(id))
    );
}
