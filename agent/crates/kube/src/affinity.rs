//! Reads a PV's node affinity, and a StorageClass's `allowedTopologies`. No I/O.

use croft_model::names::TOPOLOGY_LABEL;
use k8s_openapi::api::core::v1::{
    Node, NodeSelectorRequirement, NodeSelectorTerm, PersistentVolume, VolumeNodeAffinity,
};
use k8s_openapi::api::storage::v1::StorageClass;
use kube::ResourceExt;

/// Returns the values that the PV lists for croft's topology label.
pub fn topology_values(pv: &PersistentVolume) -> Vec<&str> {
    topology_values_in(
        pv.spec
            .as_ref()
            .and_then(|spec| spec.node_affinity.as_ref()),
    )
}

/// Like [`topology_values`], from a PV's affinity alone.
pub(crate) fn topology_values_in(affinity: Option<&VolumeNodeAffinity>) -> Vec<&str> {
    let required = affinity.and_then(|affinity| affinity.required.as_ref());
    required
        .into_iter()
        .flat_map(|required| &required.node_selector_terms)
        .flat_map(label_requirements)
        .filter(|requirement| requirement.key == TOPOLOGY_LABEL)
        .flat_map(listed_values)
        .collect()
}

/// Returns true if the PV lists this value for any label or field, whatever its key.
pub fn lists_value(pv: &PersistentVolume, value: &str) -> bool {
    let terms = required_terms(pv).unwrap_or_default();
    terms
        .iter()
        .flat_map(|term| label_requirements(term).chain(field_requirements(term)))
        .flat_map(listed_values)
        .any(|listed| listed == value)
}

/// Returns true if the scheduler would let a pod use the PV on this node.
///
/// A requirement with an unknown operator counts as met, so that no volume is taken for lost
/// because of it.
pub fn matches_node(pv: &PersistentVolume, node: &Node) -> bool {
    required_terms(pv).is_none_or(|terms| matches_terms(terms, node))
}

/// Returns true if the node matches any term of a PV's or a pod's node affinity.
pub fn matches_terms(terms: &[NodeSelectorTerm], node: &Node) -> bool {
    terms.iter().any(|term| {
        let labels_match = label_requirements(term)
            .all(|requirement| is_met(requirement, node.labels().get(&requirement.key)));
        // The only field that a node selector can name is `metadata.name`.
        let fields_match = field_requirements(term)
            .all(|requirement| is_met(requirement, node.metadata.name.as_ref()));
        labels_match && fields_match
    })
}

/// Returns true if the node is in the StorageClass's `allowedTopologies`, or that has none.
pub fn is_allowed_by(class: &StorageClass, node: &Node) -> bool {
    let terms = class.allowed_topologies.as_deref().unwrap_or_default();
    terms.is_empty()
        || terms.iter().any(|term| {
            term.match_label_expressions
                .iter()
                .flatten()
                .all(|requirement| {
                    let value = node.labels().get(&requirement.key);
                    value.is_some_and(|value| requirement.values.contains(value))
                })
        })
}

fn is_met(requirement: &NodeSelectorRequirement, value: Option<&String>) -> bool {
    let values = requirement.values.as_deref().unwrap_or_default();
    let is_listed = value.is_some_and(|value| values.contains(value));
    let number = |text: Option<&String>| text?.parse::<i64>().ok();
    let numbers = number(value).zip(number(values.first()));
    match requirement.operator.as_str() {
        "In" => is_listed,
        "NotIn" => !is_listed,
        "Exists" => value.is_some(),
        "DoesNotExist" => value.is_none(),
        "Gt" => numbers.is_some_and(|(value, bound)| value > bound),
        "Lt" => numbers.is_some_and(|(value, bound)| value < bound),
        _ => true,
    }
}

/// Returns the terms of which a node must match one, or `None` if the PV has no node affinity.
fn required_terms(pv: &PersistentVolume) -> Option<&[NodeSelectorTerm]> {
    let affinity = pv.spec.as_ref()?.node_affinity.as_ref()?;
    Some(&affinity.required.as_ref()?.node_selector_terms)
}

fn label_requirements(term: &NodeSelectorTerm) -> impl Iterator<Item = &NodeSelectorRequirement> {
    term.match_expressions.iter().flatten()
}

fn field_requirements(term: &NodeSelectorTerm) -> impl Iterator<Item = &NodeSelectorRequirement> {
    term.match_fields.iter().flatten()
}

/// Returns the values of an `In` requirement, and none for any other operator.
fn listed_values(requirement: &NodeSelectorRequirement) -> impl Iterator<Item = &str> {
    let values = requirement.values.iter().flatten();
    values
        .filter(|_| requirement.operator == "In")
        .map(String::as_str)
}
