//! Matches the snapshots on the nodes' disks with the cluster's VolumeSnapshotContents.

pub mod purge;
pub mod recover;

use std::fmt;

use anyhow::{Result, bail};
use croft_kube::{objects::list, request::is_not_found, snapshot::VolumeSnapshotContent};
use croft_model::{
    names::Node,
    protocol::ReportedSnapshot,
    snapshot::{Details, Handle, SnapshotRef},
    volume::{self, VolumeId},
};
use serde::Serialize;

use crate::{console::warn, inventory::Inventory, session::Session};

/// What has become of a snapshot. docs/plugin.md describes these for users.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub enum State {
    /// A content names it.
    Ready,
    /// Its last content was deleted under Retain, or it never had one.
    Retained,
    /// Its content has vanished, as with a lost etcd.
    Orphaned,
    Creating,
    Deleting,
    Damaged,
    /// A content names it, and its node lacks it or is gone.
    Lost,
    /// A content names it, and its node or one of its pools gives no answer.
    Unknown,
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

/// One snapshot, whether a disk has it, a content names it, or both.
pub struct Item<'a> {
    pub id: VolumeId,
    pub node: String,
    pub state: State,
    pub reported: Option<&'a ReportedSnapshot>,
    pub contents: Vec<&'a VolumeSnapshotContent>,
}

impl Item<'_> {
    /// Returns the snapshot handle, as a content has it.
    pub fn handle(&self) -> String {
        Handle::new(self.id.clone(), &Node::new(self.node.clone())).to_string()
    }

    /// Returns what the snapshot's record says, if that could be read.
    pub fn details(&self) -> Option<&Details> {
        Some(&self.reported?.snapshot.as_ref()?.details)
    }

    /// Returns the VolumeSnapshot that names the snapshot, or else the last that did.
    pub fn volume_snapshot(&self) -> Option<SnapshotRef> {
        let of_content = self.contents.first().map(|content| content.snapshot_ref());
        of_content.or_else(|| self.details()?.volume_snapshot.clone())
    }

    /// Returns a warning if the policy Retain no longer keeps the snapshot.
    pub fn pending_deletion(&self) -> Option<&'static str> {
        self.details()?
            .deletion_requested
            .then_some("a content was deleted under Delete, so it is erased with its last content")
    }

    /// Returns true if `name` is the snapshot's ID or its handle.
    pub fn has_name(&self, name: &str) -> bool {
        self.id.as_str() == name || self.handle() == name
    }
}

/// Lists croft's contents. Returns `None` if the cluster lacks the snapshot CRDs.
pub async fn list_contents(session: &Session) -> Result<Option<Vec<VolumeSnapshotContent>>> {
    match list::<VolumeSnapshotContent>(&session.cluster_api(), "").await {
        Ok(mut contents) => {
            contents.retain(VolumeSnapshotContent::is_crofts);
            Ok(Some(contents))
        }
        Err(error) if is_not_found(&error) => Ok(None),
        Err(error) => Err(error),
    }
}

/// Returns every snapshot, those on the disks first.
pub fn items<'a>(inventory: &'a Inventory, contents: &'a [VolumeSnapshotContent]) -> Vec<Item<'a>> {
    let mut items = Vec::new();
    for (node, snapshots) in &inventory.snapshots {
        items.extend(snapshots.iter().map(|reported| Item {
            id: reported.address.handle.clone(),
            node: node.clone(),
            state: state_without_content(reported),
            reported: Some(reported),
            contents: Vec::new(),
        }));
    }

    for content in contents {
        let Some((id, node)) = place_of(inventory, content) else {
            continue;
        };
        match items
            .iter_mut()
            .find(|item| item.id == id && item.node == node)
        {
            Some(item) => {
                item.contents.push(content);
                if matches!(item.state, State::Retained | State::Orphaned) {
                    item.state = State::Ready;
                }
            }
            None => items.push(Item {
                state: state_without_data(inventory, &node, content),
                id,
                node,
                reported: None,
                contents: vec![content],
            }),
        }
    }
    items
}

/// Warns of each snapshot that a content places on `node`, and that was not found there. It is only
/// a hint, so a user who may not list contents gets none.
pub async fn warn_of_missing(session: &Session, inventory: &Inventory, node: &str) {
    let contents = list_contents(session)
        .await
        .ok()
        .flatten()
        .unwrap_or_default();
    for item in items(inventory, &contents) {
        if item.node == node && matches!(item.state, State::Lost | State::Unknown) {
            let id = item.id;
            warn(format!(
                "snapshot {id} was on {node}; if it is gone for good, run kubectl croft purge {id}"
            ));
        }
    }
}

/// Finds a snapshot by its ID or handle. Fails unless exactly one matches, on `node` if given.
pub fn find<'a>(mut items: Vec<Item<'a>>, name: &str, node: Option<&str>) -> Result<Item<'a>> {
    items.retain(|item| item.has_name(name) && node.is_none_or(|node| item.node == node));
    match &items[..] {
        [] => bail!("no node that answered has a snapshot {name}; see kubectl croft snapshots -A"),
        [_] => Ok(items.remove(0)),
        _ => {
            let nodes: Vec<_> = items.iter().map(|item| item.node.as_str()).collect();
            bail!(
                "{name} is listed for {}; choose with --node",
                nodes.join(" and ")
            )
        }
    }
}

/// Returns the ID and the node of a content's snapshot, once a node has claimed the content.
fn place_of(inventory: &Inventory, content: &VolumeSnapshotContent) -> Option<(VolumeId, String)> {
    let node = match content.handle() {
        Some(Handle { topology, .. }) => inventory.node_name(topology),
        None => content.owner()?.into(),
    };
    Some((content.snapshot_id()?, node))
}

fn state_without_content(reported: &ReportedSnapshot) -> State {
    let Some(snapshot) = &reported.snapshot else {
        return State::Damaged;
    };
    match snapshot.record.state {
        volume::State::Creating => State::Creating,
        volume::State::Deleting => State::Deleting,
        _ if snapshot.details.retained || snapshot.details.volume_snapshot.is_none() => {
            State::Retained
        }
        _ => State::Orphaned,
    }
}

fn state_without_data(inventory: &Inventory, node: &str, content: &VolumeSnapshotContent) -> State {
    if !inventory.is_alive(node) {
        return State::Lost;
    }

    let mut pools = inventory.pools().filter(|(name, _)| *name == node);
    let was_searched =
        inventory.snapshots.contains_key(node) && pools.all(|(_, pool)| pool.space.is_some());
    if !was_searched {
        State::Unknown
    } else if content.handle_text().is_none() {
        State::Creating
    } else if content.is_released() {
        State::Deleting
    } else if content.is_ready() {
        // Its agent marks a content whose data is missing. This one may be newer than the report.
        State::Unknown
    } else {
        State::Lost
    }
}
