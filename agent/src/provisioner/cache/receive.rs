//! Takes updates from the watches, and builds only the objects that the cache has a use for.

use anyhow::Result;
use croft_kube::{
    skimmed::{self, Skimmed},
    watch::Update,
};
use croft_model::volume::VolumeId;
use croft_monitor::Pools;
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use kube::Resource;

use super::{Cache, pvs::Key};

impl Cache {
    /// Applies an update of the watch of PVCs, and returns the handles to requeue.
    pub fn receive_pvc(
        &mut self,
        update: Update<Skimmed<PersistentVolumeClaim>>,
    ) -> Result<Vec<VolumeId>> {
        let update = skimmed::build(update, |pvc| {
            // The deletion of a PVC whose volume is here is noted, with its labels and annotations.
            let claim = Key::Claim {
                namespace: pvc.meta().namespace.as_deref().unwrap_or_default(),
                name: pvc.meta().name.as_deref().unwrap_or_default(),
            };
            pvc.may_concern(&self.node) || self.pvs.with(claim).next().is_some()
        })?;
        Ok(self.observe_pvc(update))
    }

    /// Applies an update of the watch of PVs, and returns the handles to requeue.
    pub fn receive_pv(
        &mut self,
        update: Update<Skimmed<PersistentVolume>>,
        pools: &Pools,
    ) -> Result<Vec<VolumeId>> {
        let update = skimmed::build(update, |pv| pv.may_concern(&self.node))?;
        Ok(self.observe_pv(update, pools))
    }
}

#[cfg(test)]
mod tests {
    use croft_kube::{
        pvc::{CLONE_FINALIZER, SELECTED_NODE},
        testing::{TIME, claim, id, node, on_node, patched, volume},
    };
    use croft_model::{config::Config, names::KEEP_DELETED_FOR};
    use kube::runtime::watcher::Event;
    use proptest::{prelude::*, sample::subsequence};
    use rstest::rstest;
    use serde::Serialize;
    use serde_json::{Value, json};

    use super::{super::may_need_work, *};
    use crate::provisioner::cached_pv::CachedPv;

    fn skim<K: Serialize>(object: &K) -> Skimmed<K> {
        serde_json::from_str(&serde_json::to_string(object).unwrap()).unwrap()
    }

    fn annotated(key: &str, value: Option<&str>) -> Value {
        json!({"metadata": {"annotations": {key: value}}})
    }

    fn bound() -> Value {
        json!({
            "spec": {"volumeName": "pvc-c1"},
            "status": {"phase": "Bound", "capacity": {"storage": "2Gi"}},
        })
    }

    /// Returns a patch for each field that can give an agent work.
    fn pvc_patches() -> Vec<Value> {
        let source = json!({"kind": "PersistentVolumeClaim", "name": "source"});
        let begun = json!({"status": "InProgress", "targetVolumeAttributesClassName": "fast"});
        vec![
            bound(),
            annotated(SELECTED_NODE, None),
            annotated(SELECTED_NODE, Some("node2")),
            annotated(KEEP_DELETED_FOR, Some("1h")),
            annotated("volume.kubernetes.io/storage-provisioner", None),
            annotated(
                "volume.beta.kubernetes.io/storage-provisioner",
                Some("croft.local"),
            ),
            json!({"metadata": {"finalizers": [CLONE_FINALIZER]}}),
            json!({"metadata": {"deletionTimestamp": TIME}}),
            json!({"spec": {"dataSource": source}}),
            json!({"spec": {"dataSourceRef": source}}),
            json!({"spec": {"resources": {"requests": {"storage": "3Gi"}}}}),
            json!({"spec": {"volumeAttributesClassName": "fast"}}),
            json!({"status": {"allocatedResourceStatuses": {"storage": "ControllerResizeInProgress"}}}),
            json!({"status": {"modifyVolumeStatus": begun}}),
            json!({"status": {"conditions": [{"type": "ModifyingVolume", "status": "True"}]}}),
        ]
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 4000, ..croft_model::testing::seeded() })]

        #[test]
        fn no_pvc_that_needs_work_is_dropped(patches in subsequence(pvc_patches(), 0..=4)) {
            let pvc: PersistentVolumeClaim = patches.iter().fold(claim(&json!({})), patched);
            prop_assert!(skim(&pvc).may_concern(&node()) || !may_need_work(&pvc, &node()));
        }
    }

    #[rstest]
    fn an_ordinary_pvc_of_another_node_is_dropped(#[values(json!({}), bound())] state: Value) {
        let pvc: PersistentVolumeClaim =
            patched(claim(&state), &annotated(SELECTED_NODE, Some("node2")));
        assert!(!skim(&pvc).may_concern(&node()));
    }

    #[rstest]
    #[case::here(json!({}))]
    #[case::elsewhere(on_node("node2"))]
    #[case::without_affinity(json!({"spec": {"nodeAffinity": null}}))]
    #[case::another_drivers(json!({"spec": {"csi": {"driver": "other"}}}))]
    #[case::not_csi(json!({"spec": {"csi": null}}))]
    fn a_pv_is_built_exactly_if_it_is_kept(#[case] patch: Value) {
        let pv = volume("Bound", &patch);
        let is_kept = CachedPv::new(&pv, &node()).is_some();
        assert_eq!(skim(&pv).may_concern(&node()), is_kept);
    }

    #[test]
    fn the_deletion_of_a_pvc_that_names_another_node_is_noted_if_its_volume_is_here() {
        let mut cache = Cache::new(node());
        let pv = volume("Bound", &json!({}));
        let arrival = Update::Event(Event::Apply(skim(&pv)));
        let requeued = cache.receive_pv(arrival, &Pools::new(&Config::default()));
        assert_eq!(requeued.unwrap(), [id()]);

        let pvc: PersistentVolumeClaim =
            patched(claim(&bound()), &annotated(SELECTED_NODE, Some("node2")));
        let pvc: PersistentVolumeClaim = patched(pvc, &annotated(KEEP_DELETED_FOR, Some("1h")));
        let deletion = Update::Event(Event::Delete(skim(&pvc)));
        cache.receive_pvc(deletion).unwrap();

        let noted = cache.metadata_of_deleted_pvc(&pv).unwrap();
        assert_eq!(noted.annotations[KEEP_DELETED_FOR], "1h");
    }
}
