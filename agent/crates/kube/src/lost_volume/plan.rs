//! Which nodes are gone, and what was on them. No I/O.

use crate::affinity;
use k8s_openapi::api::core::v1::{Node, PersistentVolume, PersistentVolumeClaim, Pod};
use kube::ResourceExt;

use crate::{pv, pvc};
use croft_model::names;

const STATIC_MAKER: &str = "local-volume-provisioner-";

/// The status of the Ready condition. It is `Unknown` once kubelet has stopped reporting.
pub fn ready_status(node: &Node) -> &str {
    let mut conditions = node
        .status
        .iter()
        .flat_map(|status| status.conditions.iter().flatten());
    conditions
        .find(|condition| condition.type_ == "Ready")
        .map_or("", |condition| &condition.status)
}

/// The one node that a PV of croft's is on, dynamic or static, spelt as in the topology label.
pub fn node_of(volume: &PersistentVolume) -> Option<String> {
    let spec = volume.spec.as_ref()?;
    if spec.local.is_some() {
        let maker = volume
            .annotations()
            .get(pv::PROVISIONED_BY)?
            .strip_prefix(STATIC_MAKER)?;
        let split = maker
            .len()
            .checked_sub(37)
            .and_then(|at| maker.split_at_checked(at));
        let with_uid = split.filter(|(_, uid)| {
            uid.strip_prefix('-')
                .is_some_and(|it| uuid::Uuid::try_parse(it).is_ok())
        });
        return Some(topology_value(with_uid.map_or(maker, |(node, _)| node)));
    }
    pv::csi_source(volume)?;
    match affinity::topology_values(volume)[..] {
        [only] => Some(only.into()),
        _ => None,
    }
}

pub fn topology_value(node: &str) -> String {
    names::Node::new(node.into()).topology
}

/// Whether the PV is croft's, and none of `nodes` is its home or could mount it. A Node that has just
/// registered lacks the topology label, and counts by its name.
pub fn has_lost_its_node<'a>(
    volume: &PersistentVolume,
    mut nodes: impl Iterator<Item = &'a Node>,
) -> bool {
    node_of(volume).is_some_and(|home| {
        !nodes.any(|node| {
            topology_value(&node.name_any()) == home || affinity::matches_node(volume, node)
        })
    })
}

/// The node that an unbound claim of croft's is waiting on.
pub fn selected_node(claim: &PersistentVolumeClaim) -> Option<&str> {
    let node = claim.annotations().get(pvc::SELECTED_NODE)?;
    pvc::waits_for_node(claim, &names::Node::new(node.clone())).then_some(node)
}

/// Whether the claim is the very one that the PV names, and has not turned to another PV.
pub fn name_each_other(volume: &PersistentVolume, claim: &PersistentVolumeClaim) -> bool {
    pv::claim_ref(volume) == Some(pvc::reference(claim))
        && pvc::volume_name(claim).is_none_or(|name| name == volume.name_any())
}

pub fn pod_uses(pod: &Pod, claim: &str) -> bool {
    pod.spec
        .iter()
        .flat_map(|spec| spec.volumes.iter().flatten())
        .any(|volume| {
            volume
                .persistent_volume_claim
                .as_ref()
                .is_some_and(|source| source.claim_name == claim)
                || volume.ephemeral.is_some()
                    && format!("{}-{}", pod.name_any(), volume.name) == claim
        })
}

pub fn is_scheduled(pod: &Pod) -> bool {
    pod.spec
        .as_ref()
        .is_some_and(|spec| spec.node_name.as_ref().is_some_and(|node| !node.is_empty()))
}

/// A scheduled pod holds the `old` claim. A waiting one is replaced if it has a controller, which makes
/// the next claim along with it. If another claim of the name `exists`, the pods are that one's.
pub fn must_delete_pod(pod: &Pod, claim: &str, old: bool, exists: bool) -> bool {
    let controlled = pod
        .owner_references()
        .iter()
        .any(|owner| owner.controller == Some(true));
    pod_uses(pod, claim)
        && if is_scheduled(pod) {
            old
        } else {
            controlled && (old || !exists)
        }
}

#[cfg(test)]
mod tests {
    use rstest::rstest;
    use serde_json::{Value, json};

    use super::*;
    use crate::testing::{patched, volume};
    use croft_model::names::TOPOLOGY_LABEL;

    fn local(maker: &str) -> Value {
        let rule = json!({"key": "kubernetes.io/hostname", "operator": "In", "values": ["n1"]});
        let affinity = json!({"required": {"nodeSelectorTerms": [{"matchExpressions": [rule]}]}});
        json!({
            "metadata": {"annotations": {pv::PROVISIONED_BY: maker}},
            "spec": {"csi": null, "local": {"path": "/d"}, "nodeAffinity": affinity},
        })
    }

    #[rstest]
    #[case::gone(json!({}), json!({"name": "node2"}), true)]
    #[case::registering(json!({}), json!({"name": "node1"}), false)]
    #[case::by_label(json!({}), json!({"name": "x", "labels": {TOPOLOGY_LABEL: "node1"}}), false)]
    #[case::other_driver(json!({"spec": {"csi": {"driver": "x"}}}), json!({"name": "node2"}), false)]
    #[case::no_affinity(json!({"spec": {"nodeAffinity": null}}), json!({"name": "node2"}), false)]
    #[case::static_gone(local("local-volume-provisioner-n1.example"), json!({"name": "n2"}), true)]
    #[case::static_with_uid(local("local-volume-provisioner-n-0b1e5c52-7f0c-4d0e-9d57-3a1f6a2a9c11"), json!({"name": "n"}), false)]
    #[case::hostname_is_not_the_name(local("local-volume-provisioner-old"), json!({"name": "x", "labels": {"kubernetes.io/hostname": "n1"}}), false)]
    #[case::other_provisioner(local("openebs.io/local"), json!({"name": "n2"}), false)]
    fn a_volume_is_stranded_only_if_no_node_can_be_its_own(
        #[case] pv: Value,
        #[case] node: Value,
        #[case] is: bool,
    ) {
        let node: Node = patched(json!({}), &json!({ "metadata": node }));
        assert_eq!(has_lost_its_node(&volume("Bound", &pv), [node].iter()), is);
    }

    #[rstest]
    #[case::holding_the_old_claim("data", "node1", false, (true, true), true)]
    #[case::on_the_new_claim("data", "node2", true, (false, true), false)]
    #[case::waiting_for_the_new_claim("data", "", true, (false, true), false)]
    #[case::waiting_for_nothing("data", "", true, (false, false), true)]
    #[case::nobody_would_replace_it("data", "", false, (true, true), false)]
    #[case::another_claim("other", "node1", true, (true, true), false)]
    fn only_pods_of_the_old_claim_go(
        #[case] claim: &str,
        #[case] node: &str,
        #[case] controller: bool,
        #[case] (old, exists): (bool, bool),
        #[case] expected: bool,
    ) {
        let owner = json!({"apiVersion": "v1", "kind": "X", "name": "x", "uid": "x", "controller": controller});
        let volumes = json!([{"name": "v", "persistentVolumeClaim": {"claimName": claim}}]);
        let pod = json!({"metadata": {"ownerReferences": [owner]}, "spec": {"containers": [], "nodeName": node, "volumes": volumes}});
        assert_eq!(
            must_delete_pod(&patched(pod, &json!({})), "data", old, exists),
            expected
        );
    }
}
