//! Says which labels a PVC or a PV should have. No I/O.

use croft_kube::{affinity, pv, pvc};
use croft_model::names::{ALL_NODES, DRIVER, MAX_LABEL_VALUE, Node, WATCHED_BY_LABEL};
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use kube::{Resource, ResourceExt};

/// Which agents must watch a PVC.
#[derive(Debug, PartialEq)]
pub enum Watchers<'a> {
    /// Those that this value of the label selects, or none.
    Label(Option<String>),
    /// Those that watch the PV of this name.
    OfPv(&'a str),
}

/// Says which agents must watch a PVC.
pub fn watchers_of_pvc(pvc: &PersistentVolumeClaim) -> Watchers<'_> {
    let selected = selected_label(pvc);
    let Some(pv_name) = pvc::volume_name(pvc) else {
        return Watchers::Label(if pvc.metadata.deletion_timestamp.is_some() {
            label(pvc, WATCHED_BY_LABEL).map(String::from)
        } else if pvc::is_waiting_copy(pvc) || pvc::waits_without_node(pvc) {
            // The PVC does not say which node has its source, or has volumes that are in its way.
            Some(ALL_NODES.into())
        } else {
            selected.filter(|_| pvc::waits_for_croft(pvc))
        });
    };

    let has_own_pv = pvc::handle(pvc).is_some_and(|handle| handle.as_str() == pv_name);
    match pvc::provisioner(pvc).filter(|_| has_own_pv) {
        Some(DRIVER) if selected.is_some() && !asks_for_change(pvc) => Watchers::Label(selected),
        Some(DRIVER) | None => Watchers::OfPv(pv_name),
        Some(_) => Watchers::Label(None),
    }
}

/// Returns the value of the label for the PVC's selected node, if it has one.
pub fn selected_label(pvc: &PersistentVolumeClaim) -> Option<String> {
    let value = Node::new(pvc::selected_node(pvc)?.into()).topology;
    is_label_value(&value).then_some(value)
}

/// Returns true if a bound PVC has work for the node of its volume. That is worth reading the PV
/// for, because the selected node is out of date once a PV has been replaced by hand.
fn asks_for_change(pvc: &PersistentVolumeClaim) -> bool {
    pvc::needs_expansion(pvc)
        || pvc::modify::wanted(pvc).is_some()
        || pvc::keep_deleted_for(pvc).is_some()
        || pvc::has_clone_finalizer(pvc)
}

/// Returns the value of a PV's label, or `None` for a PV of another driver.
pub fn watchers_of_pv(pv: &PersistentVolume) -> Option<&str> {
    pv::csi_source(pv)?;
    match affinity::topology_values(pv)[..] {
        [node] if is_label_value(node) => Some(node),
        _ => Some(ALL_NODES),
    }
}

/// Returns the value of one of an object's labels.
pub fn label<'a>(object: &'a impl Resource, key: &str) -> Option<&'a str> {
    object.labels().get(key).map(String::as_str)
}

/// A user can write any text where a node's name belongs.
fn is_label_value(text: &str) -> bool {
    let is_alphanumeric = |character: char| character.is_ascii_alphanumeric();
    text.len() <= MAX_LABEL_VALUE
        && text.starts_with(is_alphanumeric)
        && text.ends_with(is_alphanumeric)
        && text
            .chars()
            .all(|it| is_alphanumeric(it) || "-_.".contains(it))
}

#[cfg(test)]
mod tests {
    use croft_kube::testing::{TIME, claim, on_node, patched, volume};
    use croft_model::names::KEEP_DELETED_FOR;
    use rstest::rstest;
    use serde_json::{Value, json};

    use super::*;

    const PROVISIONER: &str = "volume.kubernetes.io/storage-provisioner";

    fn on(value: &str) -> Watchers<'static> {
        Watchers::Label(Some(value.into()))
    }

    const NOBODY: Watchers = Watchers::Label(None);

    /// Each case has the PVC's selected node, its provisioner and its spec.
    #[rstest]
    #[case::waiting(Some("node1"), Some(DRIVER), json!({}), on("node1"))]
    #[case::not_yet_asked_for(Some("node1"), None, json!({}), NOBODY)]
    #[case::another_drivers(Some("node1"), Some("other"), json!({}), NOBODY)]
    #[case::handed_back(None, Some(DRIVER), json!({}), on(ALL_NODES))]
    #[case::restored_without_its_node(None, None, json!({}), NOBODY)]
    #[case::no_label_value(Some("a b"), Some(DRIVER), json!({}), NOBODY)]
    #[case::clone_without_a_node(None, None, clone(), on(ALL_NODES))]
    #[case::clone_with_a_node(Some("node1"), Some(DRIVER), clone(), on(ALL_NODES))]
    #[case::another_drivers_clone(Some("node1"), Some("other"), clone(), NOBODY)]
    #[case::bound(Some("node1"), Some(DRIVER), bound("pvc-c1"), on("node1"))]
    #[case::bound_by_another_driver(Some("node1"), Some("other"), bound("pvc-c1"), NOBODY)]
    #[case::bound_without_a_node(None, Some(DRIVER), bound("pvc-c1"), Watchers::OfPv("pvc-c1"))]
    #[case::bound_by_hand(Some("node1"), Some(DRIVER), bound("old"), Watchers::OfPv("old"))]
    #[case::static_binding(None, None, bound("old"), Watchers::OfPv("old"))]
    fn a_pvc_goes_to_the_nodes_that_have_work_for_it(
        #[case] node: Option<&str>,
        #[case] provisioner: Option<&str>,
        #[case] spec: Value,
        #[case] expected: Watchers,
    ) {
        let metadata = json!({
            "annotations": {pvc::SELECTED_NODE: node, PROVISIONER: provisioner},
            "labels": {WATCHED_BY_LABEL: "stale"},
        });
        let pvc = claim(&json!({"metadata": metadata, "spec": spec}));
        assert_eq!(watchers_of_pvc(&pvc), expected);
    }

    fn clone() -> Value {
        json!({"dataSource": {"kind": "PersistentVolumeClaim", "name": "source"}})
    }

    fn bound(pv: &str) -> Value {
        json!({ "volumeName": pv })
    }

    #[rstest]
    #[case::expansion(json!({"status": {"capacity": {"storage": "1Gi"}}}))]
    #[case::limits(json!({"spec": {"volumeAttributesClassName": "slow"}}))]
    #[case::retention(json!({"metadata": {"annotations": {KEEP_DELETED_FOR: "1h"}}}))]
    #[case::protection(json!({"metadata": {"finalizers": [pvc::CLONE_FINALIZER]}}))]
    fn a_pvc_that_asks_for_a_change_follows_its_pv(#[case] change: Value) {
        let settled = claim(&json!({"spec": bound("pvc-c1"), "status": {"phase": "Bound"}}));
        assert_eq!(watchers_of_pvc(&settled), on("node1"));

        let asking = patched(settled, &change);
        assert_eq!(watchers_of_pvc(&asking), Watchers::OfPv("pvc-c1"));
    }

    #[test]
    fn a_long_node_name_is_shortened_as_its_agent_does() {
        let name = "n".repeat(100);
        let pvc = claim(&json!({"metadata": {"annotations": {pvc::SELECTED_NODE: name}}}));
        assert_eq!(watchers_of_pvc(&pvc), on(&Node::new(name).topology));
    }

    #[test]
    fn a_pvc_that_is_deleted_while_it_waits_keeps_its_label() {
        let metadata = json!({"deletionTimestamp": TIME, "labels": {WATCHED_BY_LABEL: "node2"}});
        let pvc = claim(&json!({ "metadata": metadata }));
        assert_eq!(watchers_of_pvc(&pvc), on("node2"));
    }

    #[rstest]
    #[case::provisioned(json!({}), Some("node1"))]
    #[case::with_another_nodes_topology_label(on_node("node2"), Some("node2"))]
    #[case::made_by_hand(json!({"spec": {"nodeAffinity": null}}), Some(ALL_NODES))]
    #[case::another_drivers(json!({"spec": {"csi": {"driver": "other"}}}), None)]
    fn a_pv_goes_to_the_node_in_its_affinity(#[case] patch: Value, #[case] expected: Option<&str>) {
        assert_eq!(watchers_of_pv(&volume("Bound", &patch)), expected);
    }
}
