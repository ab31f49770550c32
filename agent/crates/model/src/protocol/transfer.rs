//! The requests that take a volume's data somewhere. They are sent as a
//! [`Request`](super::Request) is.

use std::{collections::BTreeMap, net::SocketAddr, time::Duration};

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Address, Import, Volume};
use crate::{
    quantity::Bytes,
    volume::{Origin, Record, SectorSize, VolumeId, VolumeKind},
};

/// One step of a move, an export, a restore or an import. Each is safe to repeat.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(
    rename_all = "camelCase",
    rename_all_fields = "camelCase",
    deny_unknown_fields
)]
#[non_exhaustive]
pub enum TransferWork {
    /// On the source: keeps new pods off the volume, as far as `level` says. Answers with
    /// [`Outgoing`].
    Hold { moving: Moving, level: HoldLevel },
    /// On the target: allocates the copy, and accepts one pass from the agent that has this key.
    /// Answers with [`Receiving`].
    Receive {
        moving: Moving,
        original: Box<Record>,
        sender_key: String,
    },
    /// On the source: makes one pass. Answers with the bytes sent.
    Send {
        moving: Moving,
        route: Route,
        is_final: bool,
    },
    /// On the target: makes the sealed copy the volume, of the PV with this UID.
    Activate { moving: Moving, pv_uid: String },
    /// On the source: keeps the original for this long, as a deleted volume.
    Retire { moving: Moving, keep_seconds: u64 },
    /// On the source: lets pods mount the volume again.
    Release(Moving),
    /// On the target: erases the copy. Fails if that has been activated.
    Discard(Moving),

    /// Answers with [`Exported`], which is followed by the volume's frames of this version.
    Export {
        volume: Address,
        max_pause: Duration,
        version: String,
    },
    /// Is followed by frames, and fills a new volume with them. Answers with the [`Volume`].
    Unpack(Box<Unpack>),
    /// Completes a volume that `Unpack` has filled. Answers with the [`Volume`].
    CompleteUnpacked(Address),

    /// Like [`Work::Import`](super::Work::Import), while pods may still write to the source.
    ImportLive {
        import: Box<Import>,
        bandwidth: Option<Bytes>,
    },
}

/// One end of a move.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[non_exhaustive]
pub struct Moving {
    /// The volume's handle, and the pool that it leaves or goes to.
    pub volume: Address,
    /// Tells this move from any other of the same volume.
    pub transfer: Uuid,
}

impl Moving {
    /// Names one end of the move `transfer`.
    pub fn new(volume: Address, transfer: Uuid) -> Self {
        Self { volume, transfer }
    }
}

/// How far a move keeps new pods off its volume. A hold is never lowered.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum HoldLevel {
    None,
    /// For about a minute, so that a plugin which is interrupted keeps no pod from starting.
    Briefly,
    /// Until the move ends. A volume that is mounted is held only briefly.
    Fenced,
}

/// The source of a move, as it is now.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Outgoing {
    pub record: Record,
    /// The agent's public key.
    pub key: String,
    /// The UIDs of the pods that have the volume mounted.
    pub pods: Vec<Uuid>,
}

impl Outgoing {
    /// Describes the source of a move.
    pub fn new(record: Record, key: String, pods: Vec<Uuid>) -> Self {
        Self { record, key, pods }
    }
}

/// The target of a move, as it is now.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Receiving {
    pub volume: Volume,
    /// The agent's public key.
    pub key: String,
    pub port: u16,
}

impl Receiving {
    /// Describes the target of a move.
    pub fn new(volume: Volume, key: String, port: u16) -> Self {
        Self { volume, key, port }
    }
}

/// Where a pass goes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[non_exhaustive]
pub struct Route {
    pub address: SocketAddr,
    /// The public key that the agent there must have.
    pub key: String,
    /// The most bytes to send in a second.
    pub bandwidth: Option<Bytes>,
}

impl Route {
    /// Returns a route with no limit on its rate.
    pub fn new(address: SocketAddr, key: String) -> Self {
        Self {
            address,
            key,
            bandwidth: None,
        }
    }
}

/// What an export is of. An archive keeps it, so no field may be renamed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Exported {
    pub kind: VolumeKind,
    pub size: Bytes,
    /// About how much data it holds.
    pub used: Bytes,
    pub sector_size: SectorSize,
    /// The name of its StorageClass.
    pub class: String,
    pub access_modes: Vec<String>,
}

impl Exported {
    /// Describes a volume that holds about `used`.
    pub fn new(record: &Record, used: Bytes) -> Self {
        Self {
            kind: record.mode,
            size: record.limit.bytes,
            used,
            sector_size: record.sector_size(),
            class: record.origin.class.clone(),
            access_modes: record.origin.access_modes.clone(),
        }
    }
}

/// The arguments of [`TransferWork::Unpack`].
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[non_exhaustive]
pub struct Unpack {
    /// The version of the frames.
    pub version: String,
    pub handle: VolumeId,
    pub size: Bytes,
    pub is_block: bool,
    /// The parameters of the volume's StorageClass.
    pub parameters: BTreeMap<String, String>,
    pub origin: Origin,
}

impl Unpack {
    /// Asks for a filesystem volume of a StorageClass with no parameters.
    pub fn new(version: &str, handle: VolumeId, size: Bytes, origin: Origin) -> Self {
        Self {
            version: version.into(),
            handle,
            size,
            is_block: false,
            parameters: BTreeMap::new(),
            origin,
        }
    }
}
