//! What an agent tells of its snapshots, and the requests about them.

use serde::{Deserialize, Serialize};

use super::Address;
use crate::snapshot::Snapshot;

/// An operation on a snapshot. It is sent as a [`Request`](super::Request) is, and answers with
/// nothing.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum SnapshotWork {
    /// Erases a snapshot, whether it is whole or damaged.
    PurgeSnapshot(Address),
}

/// One snapshot in a node's report.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ReportedSnapshot {
    pub address: Address,
    /// `None` if the snapshot is damaged.
    pub snapshot: Option<Snapshot>,
    /// How the snapshot is damaged.
    pub problem: Option<String>,
}

impl ReportedSnapshot {
    /// Describes a snapshot, or the damage to it.
    pub fn new(address: Address, found: Result<Snapshot, String>) -> Self {
        Self {
            address,
            problem: found.as_ref().err().cloned(),
            snapshot: found.ok(),
        }
    }
}
