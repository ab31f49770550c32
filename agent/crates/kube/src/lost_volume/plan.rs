//! Which nodes are gone, and what was on them. No I/O.

use k8s_openapi::api::core::v1::{
    Node, NodeSelectorRequirement, PersistentVolume, PersistentVolumeClaim, Pod,
};
use kube::ResourceExt;

use crate::{claim, pv};
use croft_model::names::{self, TOPOLOGY_LABEL};

const STATIC_MAKER: &str = "local-volume-provisioner-";

/// The status of the Ready condition. It is `Unknown` once kubelet has stopped reporting.
pub fn readiness(node: &Node) -> &str {
    let mut conditions = node
        .status
        .iter()
        .flat_map(|status| status.conditions.iter().flatten());
    conditions
        .find(|condition| condition.type_ == "Ready")
        .map_or("", |condition| &condition.status)
}

/// Whether a PV's affinity admits a node, as the scheduler sees it. A rule that is not understood admits it.
pub fn admits(volume: &PersistentVolume, node: &Node) -> bool {
    let meets = |rule: &NodeSelectorRequirement, value: Option<&String>| {
        let listed = value.is_some_and(|value| rule.values.iter().flatten().any(|it| it == value));
        match rule.operator.as_str() {
            "In" => listed,
            "NotIn" => !listed,
            "Exists" => value.is_some(),
            "DoesNotExist" => value.is_none(),
            _ => true,
        }
    };
    let required = volume
        .spec
        .as_ref()
        .and_then(|spec| spec.node_affinity.as_ref()?.required.as_ref());
    required.is_none_or(|required| {
        required.node_selector_terms.iter().any(|term| {
            term.match_expressions
                .iter()
                .flatten()
                .all(|rule| meets(rule, node.labels().get(&rule.key)))
                && term
                    .match_fields
                    .iter()
                    .flatten()
                    .all(|rule| meets(rule, node.metadata.name.as_ref()))
        })
    })
}

/// The one node that a PV of croft's is on, dynamic or static, spelt as in the topology label.
pub fn home(volume: &PersistentVolume) -> Option<String> {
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
        return Some(topology(with_uid.map_or(maker, |(node, _)| node)));
    }
    pv::source(volume)?;
    let terms = &spec
        .node_affinity
        .as_ref()?
        .required
        .as_ref()?
        .node_selector_terms;
    let rules = terms
        .iter()
        .flat_map(|term| term.match_expressions.iter().flatten());
    let ours = rules.filter(|rule| rule.key == TOPOLOGY_LABEL && rule.operator == "In");
    match ours
        .flat_map(|rule| rule.values.iter().flatten())
        .collect::<Vec<_>>()[..]
    {
        [only] => Some(only.clone()),
        _ => None,
    }
}

pub fn topology(node: &str) -> String {
    names::Node::new(node.into()).topology
}

/// Whether the PV is croft's, and none of `nodes` is its home or could mount it. A Node that has just
/// registered lacks the topology label, and counts by its name.
pub fn stranded<'a>(volume: &PersistentVolume, mut nodes: impl Iterator<Item = &'a Node>) -> bool {
    home(volume).is_some_and(|home| {
        !nodes.any(|node| topology(&node.name_any()) == home || admits(volume, node))
    })
}

/// The node that an unbound claim of croft's is waiting on.
pub fn selection(claim: &PersistentVolumeClaim) -> Option<&str> {
    let node = claim.annotations().get(claim::SELECTED_NODE)?;
    claim::waits_on(claim, &names::Node::new(node.clone())).then_some(node)
}

/// Whether the claim is the very one that the PV names, and has not turned to another PV.
pub fn belong_together(volume: &PersistentVolume, claim: &PersistentVolumeClaim) -> bool {
    pv::claim(volume) == Some(claim::reference(claim))
        && claim::volume_name(claim).is_none_or(|name| name == volume.name_any())
}

pub fn uses(pod: &Pod, claim: &str) -> bool {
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
pub fn must_go(pod: &Pod, claim: &str, old: bool, exists: bool) -> bool {
    let controlled = pod
        .owner_references()
        .iter()
        .any(|owner| owner.controller == Some(true));
    uses(pod, claim)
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
    use crate::examples::{patched, volume};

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
        assert_eq!(stranded(&volume("Bound", &pv), [node].iter()), is);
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
            must_go(&patched(pod, &json!({})), "data", old, exists),
            expected
        );
    }
}
