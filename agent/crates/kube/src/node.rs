//! Reads Nodes, and says which node a PV is on. No I/O.

use croft_model::names::{self, PROVISIONED_BY, STATIC_PROVISIONER_PREFIX};
use k8s_openapi::api::core::v1::{Node, PersistentVolume};
use kube::ResourceExt;
use uuid::Uuid;

use crate::{affinity, pv};

/// The length of `-` and a UID.
const UID_SUFFIX_LENGTH: usize = 37;

/// Returns the status of a Node's Ready condition. It is `Unknown` once kubelet stops reporting.
pub fn ready_status(node: &Node) -> &str {
    node.status
        .iter()
        .flat_map(|status| status.conditions.iter().flatten())
        .find(|condition| condition.type_ == "Ready")
        .map_or("", |condition| &condition.status)
}

/// Returns the one node that a dynamic or static PV of croft's is on, as a topology label's value.
pub fn node_of(pv: &PersistentVolume) -> Option<String> {
    if pv.spec.as_ref()?.local.is_some() {
        let provisioner = pv.annotations().get(PROVISIONED_BY)?;
        let node = provisioner.strip_prefix(STATIC_PROVISIONER_PREFIX)?;
        return Some(topology_value(strip_uid_suffix(node).unwrap_or(node)));
    }
    pv::csi_source(pv)?;
    match affinity::topology_values(pv)[..] {
        [only] => Some(only.into()),
        _ => None,
    }
}

fn strip_uid_suffix(text: &str) -> Option<&str> {
    let (name, suffix) = text.split_at_checked(text.len().checked_sub(UID_SUFFIX_LENGTH)?)?;
    Uuid::try_parse(suffix.strip_prefix('-')?).ok()?;
    Some(name)
}

/// Returns the value of croft's topology label for the node of this name.
pub fn topology_value(node: &str) -> String {
    names::Node::new(node.into()).topology
}

/// Returns true unless the PV names one node, and that is not the node of this name.
pub fn may_be_on(pv: &PersistentVolume, node: &str) -> bool {
    node_of(pv).is_none_or(|own| own == topology_value(node))
}
