//! What the plugin and the agent say to each other: one line of JSON in, and lines of JSON out.

use std::{collections::BTreeMap, path::PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use uuid::Uuid;

use crate::{
    location::LocatedVolume,
    quantity::Bytes,
    volume::{Amount, Origin, Record, VolumeId},
};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Request {
    /// Answers with a [`Report`].
    Report,
    Pool(Work),
    /// Has a withheld static disk cleaned and published. Answers once that is certain to happen.
    CleanDisk {
        identity: String,
    },
}

/// Unknown fields are refused, so that an older agent never does half of what a newer plugin meant.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(
    rename_all = "camelCase",
    rename_all_fields = "camelCase",
    deny_unknown_fields
)]
pub enum Work {
    /// Answers with [`Measured`], for a class with these parameters.
    Measure {
        path: PathBuf,
        parameters: BTreeMap<String, String>,
    },
    /// This and the next two answer with the [`Volume`].
    Import(Box<Import>),
    Keep {
        volume: Address,
    },
    Shrink {
        volume: Address,
        size: Bytes,
    },
    /// Deletes the data, if the record still names this PV.
    Purge {
        volume: Address,
        pv_uid: Option<String>,
    },
    /// Makes the disk with the pool `found`, or a blank one, the pool's own. Answers with its UUID.
    Accept {
        pool: String,
        found: Option<Uuid>,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Import {
    pub handle: VolumeId,
    pub path: PathBuf,
    pub size: Bytes,
    pub parameters: BTreeMap<String, String>,
    pub origin: Origin,
    /// Whether nothing can write to the source any more, so that the copy is final.
    pub seal: bool,
    /// An empty source may be the folder underneath a disk that is not mounted.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub allow_empty: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Address {
    pub pool: String,
    pub pool_uuid: Uuid,
    pub handle: VolumeId,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Line {
    /// Every two seconds. `bytes` holds the stage, the bytes done and about how many there are.
    Working {
        seconds: u64,
        bytes: Option<(String, Bytes, Bytes)>,
    },
    Done(Value),
    Failed(Failure),
}

#[derive(Debug, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "camelCase")]
#[error("{message}")]
pub struct Failure {
    pub message: String,
    /// Earlier work on the volume is still running.
    pub busy: bool,
    /// The volume holds more than the size asked for.
    pub too_small: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Measured {
    pub used: Amount,
    /// The smallest volume that holds as many bytes and files.
    pub smallest: Bytes,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Report {
    pub version: String,
    /// The agent's tasks that are not up.
    pub problems: Vec<String>,
    pub pools: Vec<PoolReport>,
    pub withheld: Vec<Withheld>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct PoolReport {
    pub name: String,
    pub path: PathBuf,
    pub enforce: bool,
    /// The pool that the node remembers, and the one on the disk.
    pub expected: Option<Uuid>,
    pub found: Option<Uuid>,
    /// Why it can take no new volume.
    pub problem: Option<String>,
    /// `None` if the disk cannot be read, and then the lists are empty.
    pub space: Option<Space>,
    pub volumes: Vec<Volume>,
    /// The volumes that are set aside or have lost their directory, and why.
    pub damaged: BTreeMap<VolumeId, String>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Space {
    pub size: Bytes,
    pub used: Bytes,
    pub promised: Bytes,
    pub room: Bytes,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Volume {
    pub pool: String,
    pub pool_uuid: Uuid,
    pub fs_type: Option<String>,
    pub record: Record,
    /// These two are filled in only in a report. Without quotas, nothing counts what is used.
    pub used: Option<Amount>,
    pub mounted: bool,
}

impl From<LocatedVolume> for Volume {
    fn from(
        LocatedVolume {
            pool,
            pool_uuid,
            fs_type,
            record,
        }: LocatedVolume,
    ) -> Self {
        Self {
            pool,
            pool_uuid,
            fs_type: fs_type.map(String::from),
            record,
            used: None,
            mounted: false,
        }
    }
}

impl Volume {
    pub fn address(&self) -> Address {
        Address {
            pool: self.pool.clone(),
            pool_uuid: self.pool_uuid,
            handle: self.record.handle.clone(),
        }
    }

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

/// A static disk that has no PV, and gets none as it is.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Withheld {
    /// The name that its PV would have.
    pub volume: String,
    pub path: PathBuf,
    pub identity: String,
    pub size: Bytes,
    pub reason: String,
}
