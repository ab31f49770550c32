//! Decides which volumes have lost their node, and which pods must go with them. No I/O.

use croft_model::names;
use k8s_openapi::api::core::v1::{Node, PersistentVolume, PersistentVolumeClaim, Pod};
use kube::ResourceExt;

use crate::{
    affinity,
    node::{node_of, topology_value},
    pod::{has_controller, is_scheduled, pod_uses},
    pv, pvc,
};

/// Returns true if the PV is croft's, and none of `nodes` is its own or could mount it.
///
/// A Node that has just registered lacks the topology label, so it also counts by its name.
pub fn has_lost_its_node<'a>(
    pv: &PersistentVolume,
    mut nodes: impl Iterator<Item = &'a Node>,
) -> bool {
    let Some(own) = node_of(pv) else {
        return false;
    };
    !nodes.any(|node| topology_value(&node.name_any()) == own || affinity::matches_node(pv, node))
}

/// Returns the node that an unbound PVC of croft's waits for.
pub fn awaited_node(pvc: &PersistentVolumeClaim) -> Option<&str> {
    let name = pvc.annotations().get(pvc::SELECTED_NODE)?;
    let node = names::Node::new(name.clone());
    pvc::waits_for_node(pvc, &node).then_some(name)
}

/// Returns true if the PV names this very PVC, and the PVC names no other PV.
pub fn name_each_other(pv: &PersistentVolume, pvc: &PersistentVolumeClaim) -> bool {
    pv::claim_ref(pv) == Some(pvc::reference(pvc))
        && pvc::volume_name(pvc).is_none_or(|name| name == pv.name_any())
}

/// Returns true if a pod must be deleted along with the old PVC of this name.
///
/// If `any_pvc_exists` under the name and the old one does not, the pods are the new PVC's.
pub fn must_delete_pod(
    pod: &Pod,
    pvc_name: &str,
    old_pvc_exists: bool,
    any_pvc_exists: bool,
) -> bool {
    if !pod_uses(pod, pvc_name) {
        return false;
    }
    // A scheduled pod keeps the old PVC from being deleted.
    if is_scheduled(pod) {
        return old_pvc_exists;
    }
    // A waiting pod is deleted only if a controller will replace it, and make the next PVC too.
    has_controller(pod) && (old_pvc_exists || !any_pvc_exists)
}

#[cfg(test)]
mod tests {
    use croft_model::names::{PROVISIONED_BY, TOPOLOGY_LABEL};
    use rstest::rstest;
    use serde_json::{Value, json};

    use super::*;
    use crate::testing::{patched, volume};

    /// Returns the patch that makes a PV a `local` one of this provisioner, on the host `n1`.
    fn local(provisioner: &str) -> Value {
        let rule = json!({"key": "kubernetes.io/hostname", "operator": "In", "values": ["n1"]});
        let affinity = json!({"required": {"nodeSelectorTerms": [{"matchExpressions": [rule]}]}});
        json!({
            "metadata": {"annotations": {PROVISIONED_BY: provisioner}},
            "spec": {"csi": null, "local": {"path": "/d"}, "nodeAffinity": affinity},
        })
    }

    fn named(name: &str) -> Value {
        json!({ "name": name })
    }

    #[rstest]
    #[case::gone(json!({}), named("node2"), true)]
    #[case::registering(json!({}), named("node1"), false)]
    #[case::by_label(json!({}), json!({"name": "x", "labels": {TOPOLOGY_LABEL: "node1"}}), false)]
    #[case::other_driver(json!({"spec": {"csi": {"driver": "x"}}}), named("node2"), false)]
    #[case::no_affinity(json!({"spec": {"nodeAffinity": null}}), named("node2"), false)]
    #[case::static_gone(local("local-volume-provisioner-n1.example"), named("n2"), true)]
    #[case::static_with_uid(
        local("local-volume-provisioner-n-0b1e5c52-7f0c-4d0e-9d57-3a1f6a2a9c11"),
        named("n"),
        false
    )]
    #[case::hostname_is_not_the_name(
        local("local-volume-provisioner-old"),
        json!({"name": "x", "labels": {"kubernetes.io/hostname": "n1"}}),
        false
    )]
    #[case::other_provisioner(local("openebs.io/local"), named("n2"), false)]
    fn a_volume_is_lost_only_if_no_node_can_be_its_own(
        #[case] pv_patch: Value,
        #[case] node_metadata: Value,
        #[case] expected: bool,
    ) {
        let node: Node = patched(json!({}), &json!({ "metadata": node_metadata }));
        let pv = volume("Bound", &pv_patch);
        assert_eq!(has_lost_its_node(&pv, [node].iter()), expected);
    }

    #[rstest]
    #[case::holding_the_old_pvc("data", "node1", false, (true, true), true)]
    #[case::on_the_new_pvc("data", "node2", true, (false, true), false)]
    #[case::waiting_for_the_new_pvc("data", "", true, (false, true), false)]
    #[case::waiting_for_nothing("data", "", true, (false, false), true)]
    #[case::nobody_would_replace_it("data", "", false, (true, true), false)]
    #[case::another_pvc("other", "node1", true, (true, true), false)]
    fn only_pods_of_the_old_pvc_are_deleted(
        #[case] pvc_name: &str,
        #[case] node: &str,
        #[case] controller: bool,
        #[case] (old_pvc_exists, any_pvc_exists): (bool, bool),
        #[case] expected: bool,
    ) {
        let owner = json!({
            "apiVersion": "v1", "kind": "X", "name": "x", "uid": "x", "controller": controller,
        });
        let volumes = json!([{"name": "v", "persistentVolumeClaim": {"claimName": pvc_name}}]);
        let pod = json!({
            "metadata": {"ownerReferences": [owner]},
            "spec": {"containers": [], "nodeName": node, "volumes": volumes},
        });
        let pod = serde_json::from_value(pod).unwrap();
        let is_deleted = must_delete_pod(&pod, "data", old_pvc_exists, any_pvc_exists);
        assert_eq!(is_deleted, expected);
    }
}
