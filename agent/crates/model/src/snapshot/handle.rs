//! The snapshot handle, which a VolumeSnapshotContent and a backup tool keep.

use std::fmt;

use crate::{names::Node, volume::VolumeId};

/// The ID of a snapshot is this prefix, and the UID of the content that it was taken for.
pub const PREFIX: &str = "snap-";

/// Starts the ID of a snapshot that was taken through the CSI Controller service.
pub const STANDALONE_PREFIX: &str = "csi-snap-";

/// Returns true if `name` starts as a snapshot's ID or handle does.
pub fn is_snapshot_name(name: &str) -> bool {
    name.starts_with(PREFIX) || name.starts_with(STANDALONE_PREFIX)
}

/// A snapshot handle, written `<ID>@<node>`. It names the node, so that the admission policy can
/// keep each agent to its own snapshots, and so that any agent can say where a snapshot is.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Handle {
    /// The snapshot's name in its pool.
    pub id: VolumeId,
    /// The node's value of the topology label.
    pub topology: String,
}

impl Handle {
    /// Returns the handle of a snapshot on this node.
    pub fn new(id: VolumeId, node: &Node) -> Self {
        let topology = node.topology.clone();
        Self { id, topology }
    }

    /// Returns `None` for a text that is no handle of croft's.
    pub fn parse(text: &str) -> Option<Self> {
        let (id, topology) = text.split_once('@')?;
        if !is_snapshot_name(id) || topology.is_empty() {
            return None;
        }

        Some(Self {
            id: VolumeId::new(id).ok()?,
            topology: topology.into(),
        })
    }

    /// Returns true if the handle names this node.
    pub fn is_on(&self, node: &Node) -> bool {
        self.topology == node.topology
    }
}

impl fmt::Display for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}@{}", self.id, self.topology)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use rstest::rstest;

    use super::*;
    use crate::testing::seeded;

    #[rstest]
    #[case::no_node("snap-1")]
    #[case::an_empty_node("snap-1@")]
    #[case::a_volume("pvc-1@node1")]
    #[case::a_path("snap-1/../x@node1")]
    fn other_texts_are_no_handle(#[case] text: &str) {
        assert_eq!(Handle::parse(text), None);
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_handle_fits_csi_and_reads_back(uid in "[a-f0-9-]{36}", node in "[a-z][a-z0-9.-]{0,252}") {
            let node = Node::new(node);
            let handle = Handle::new(VolumeId::new(&format!("{PREFIX}{uid}")).unwrap(), &node);

            let text = handle.to_string();

            prop_assert!(text.len() <= 128 && handle.is_on(&node));
            prop_assert_eq!(Handle::parse(&text), Some(handle));
        }
    }
}
