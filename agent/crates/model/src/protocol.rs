//! The admin protocol between the kubectl plugin and a node's agent.
//!
//! The plugin sends one [`Request`], [`NodeWork`], [`Repair`], [`SnapshotWork`] or [`TransferWork`]
//! as a line of JSON, and the agent answers with [`Line`]s.
//! The two may be of different versions, so no field or variant may be renamed.

mod diagnosis;
mod io;
mod node;
mod repair;
mod snapshot;
mod transfer;

use std::{collections::BTreeMap, path::PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use uuid::Uuid;

pub use self::{
    diagnosis::{Diagnosis, FullReport, Notice, Topic},
    io::{IoCounters, IoFigures, IoSample, IoSource, PoolIo, VolumeIo},
    node::{DiskReport, DiskState, Layout, NodeWork},
    repair::{Rebuild, Repair},
    snapshot::{ReportedSnapshot, SnapshotWork},
    transfer::{Exported, HoldLevel, Moving, Outgoing, Receiving, Route, TransferWork, Unpack},
};
use crate::{
    location::LocatedVolume,
    quantity::Bytes,
    volume::{Amount, Origin, Record, VolumeId},
};

/// What the plugin asks of the agent.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Request {
    /// Describes the node's pools, volumes and withheld disks. Answers with a [`FullReport`].
    Report,
    /// Does work on a pool, which may take long.
    Pool(Work),
    /// Has a withheld static disk cleaned and published. Answers once that is certain to happen.
    CleanDisk {
        /// The disk's [`Withheld::identity`].
        identity: String,
    },
}

/// An operation on a pool or on one of its volumes.
///
/// Unknown fields are refused, so that an older agent never does half of what a newer plugin meant.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(
    rename_all = "camelCase",
    rename_all_fields = "camelCase",
    deny_unknown_fields
)]
pub enum Work {
    /// Measures a directory that is to be imported. Answers with [`Measured`].
    Measure {
        /// The directory's path on the host.
        path: PathBuf,
        /// The parameters of the StorageClass that the volume would have.
        parameters: BTreeMap<String, String>,
    },
    /// Copies a directory of the host into a volume. Answers with the [`Volume`].
    Import(Box<Import>),
    /// Cancels the deletion of a volume whose data is still kept. Answers with the [`Volume`].
    Keep {
        /// The deleted volume.
        volume: Address,
    },
    /// Lowers the size of a directory volume. Answers with the [`Volume`].
    Shrink {
        /// The volume to shrink.
        volume: Address,
        /// The new size.
        size: Bytes,
    },
    /// Deletes a volume's data, if its record still names the PV `pv_uid`.
    Purge {
        /// The volume to delete.
        volume: Address,
        /// The [`Record::pv_uid`] that the plugin saw.
        pv_uid: Option<String>,
    },
    /// Makes the disk that is mounted at a pool's path the pool's own. Answers with the pool's
    /// UUID.
    Accept {
        /// The pool's name.
        pool: String,
        /// The pool UUID that the plugin saw on the disk, or `None` for a blank disk.
        found: Option<Uuid>,
    },
}

/// The arguments of [`Work::Import`].
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Import {
    /// The handle of the volume to fill.
    pub handle: VolumeId,
    /// The source directory's path on the host.
    pub path: PathBuf,
    /// The volume's size.
    pub size: Bytes,
    /// The parameters of the volume's StorageClass.
    pub parameters: BTreeMap<String, String>,
    /// The PVC, StorageClass and node that the volume is for.
    pub origin: Origin,
    /// True if nothing can write to the source any more, so that this copy is final.
    pub seal: bool,
    /// Accepts an empty source. That is otherwise refused, because it may be the directory
    /// underneath a disk that is not mounted.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub allow_empty: bool,
}

/// Identifies a volume on a node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Address {
    /// The pool's name.
    pub pool: String,
    /// The pool's UUID, so that the request cannot act on a different disk.
    pub pool_uuid: Uuid,
    /// The volume's handle.
    pub handle: VolumeId,
}

/// One line of the agent's answer. The last line is `Done` or `Failed`.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Line {
    /// Reports progress, every two seconds.
    Working {
        /// How long the work has been running.
        seconds: u64,
        /// The name of the current stage, the bytes done and roughly the bytes in all.
        bytes: Option<(String, Bytes, Bytes)>,
    },
    /// The request succeeded. Each request says what the value is.
    Done(Value),
    /// The request failed.
    Failed(Failure),
}

/// Why a request failed.
#[derive(Debug, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "camelCase")]
#[error("{message}")]
pub struct Failure {
    /// The explanation for the user.
    pub message: String,
    /// True if earlier work on the volume is still running.
    pub busy: bool,
    /// True if the volume holds more than the size that was asked for.
    pub too_small: bool,
}

/// The answer to [`Work::Measure`].
#[derive(Debug, Serialize, Deserialize)]
pub struct Measured {
    /// The space and inodes that the directory takes up.
    pub used: Amount,
    /// The size of the smallest volume that holds as many bytes and files.
    pub smallest: Bytes,
}

/// The answer to [`Request::Report`]: what a node holds, read from its disks.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Report {
    /// The agent's version.
    pub version: String,
    /// The agent's tasks that are not ready.
    pub problems: Vec<String>,
    /// The pools that this node has.
    pub pools: Vec<PoolReport>,
    /// The static disks that discovery does not publish.
    pub withheld: Vec<Withheld>,
}

/// The state of one pool.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct PoolReport {
    /// The pool's name.
    pub name: String,
    /// The pool's path on the host.
    pub path: PathBuf,
    /// The pool's `enforce` setting.
    pub enforce: bool,
    /// The pool UUID that the node's state directory records.
    pub expected: Option<Uuid>,
    /// The pool UUID on the disk.
    pub found: Option<Uuid>,
    /// Why the pool cannot take a new volume.
    pub problem: Option<String>,
    /// The pool's space. `None` if the disk cannot be read, and then the lists are empty.
    pub space: Option<Space>,
    /// The pool's volumes, except the damaged ones.
    pub volumes: Vec<Volume>,
    /// The volumes that cannot be served, each with the reason: an unusable record, a lost
    /// directory or a wrong project.
    pub damaged: BTreeMap<VolumeId, String>,
}

/// The space of a pool.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Space {
    /// The size of the pool's filesystem.
    pub size: Bytes,
    /// The space that is in use.
    pub used: Bytes,
    /// The space that is allocated to volumes and their inodes.
    pub promised: Bytes,
    /// The space that is available for new volumes and for expansion.
    pub room: Bytes,
}

/// A volume, and the pool that holds it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Volume {
    /// The pool's name.
    pub pool: String,
    /// The pool's UUID.
    pub pool_uuid: Uuid,
    /// The type of the filesystem that a pod sees: `xfs` or `ext4`. `None` for a block volume, or
    /// for any other type.
    pub fs_type: Option<String>,
    /// The volume's record.
    pub record: Record,
    /// The volume's usage. Set only in a [`Report`], and only if the pool has quotas to count it.
    pub used: Option<Amount>,
    /// Whether the volume is mounted anywhere. Set only in a [`Report`].
    pub mounted: bool,
}

impl From<LocatedVolume> for Volume {
    fn from(located: LocatedVolume) -> Self {
        Self {
            pool: located.pool,
            pool_uuid: located.pool_uuid,
            fs_type: located.fs_type.map(String::from),
            record: located.record,
            used: None,
            mounted: false,
        }
    }
}

impl Volume {
    /// Returns the address by which a request names this volume.
    pub fn address(&self) -> Address {
        Address {
            pool: self.pool.clone(),
            pool_uuid: self.pool_uuid,
            handle: self.record.handle.clone(),
        }
    }

    /// Returns the volume's record and pool, without its usage.
    pub fn stored(&self) -> LocatedVolume {
        let fs_type = ["xfs", "ext4"]
            .into_iter()
            .find(|kind| self.fs_type.as_deref() == Some(kind));
        LocatedVolume {
            pool: self.pool.clone(),
            pool_uuid: self.pool_uuid,
            fs_type,
            record: self.record.clone(),
        }
    }
}

/// A static disk that has no PV, and gets none in its present state.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Withheld {
    /// The name that the disk's PV would have.
    pub volume: String,
    /// The disk's path on the host.
    pub path: PathBuf,
    /// Identifies the disk itself, whatever its path.
    pub identity: String,
    /// The disk's capacity.
    pub size: Bytes,
    /// Why the disk is withheld.
    pub reason: String,
}
