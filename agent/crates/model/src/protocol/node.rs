//! The requests about a node's disks and pools. They are sent as a [`Request`](super::Request) is.

use std::{collections::BTreeMap, path::PathBuf, time::Duration};

use serde::{Deserialize, Serialize};

use crate::{config::DevicePattern, quantity::Bytes};

/// A request that is about no single volume.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(
    rename_all = "camelCase",
    rename_all_fields = "camelCase",
    deny_unknown_fields
)]
#[non_exhaustive]
pub enum NodeWork {
    /// Answers with a [`DiskReport`] for each device, as if a further pool had these `devices`.
    ListDisks { devices: Vec<DevicePattern> },
    /// Answers with the [`IoSample`](super::IoSample) of this much time.
    SampleIo { interval: Duration },
    /// Has a pool take no new volumes, or take them again.
    RetirePool { pool: String, is_retired: bool },
    /// Unmounts and forgets a device pool that is retired and empty.
    RemovePool { pool: String },
    /// Answers with the path of an unused disk that holds this device pool, or `None` if it is gone.
    FindDisk { pool: String },
    /// Accepts the disk that `FindDisk` has `seen`, or with `None` forgets the pool.
    ReplaceDisk { pool: String, seen: Option<PathBuf> },
}

/// How a node's pools relate to the configuration.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
#[non_exhaustive]
pub struct Layout {
    /// The names of the entries of `pools`. An agent that gives none has a pool for each entry.
    pub pool_entries: Vec<String>,
    /// The pools that take no new volumes, each with the reason.
    pub retired_pools: BTreeMap<String, String>,
}

/// One block device, and what the agent does with it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
#[non_exhaustive]
pub struct DiskReport {
    /// The kernel's name for the device, as a path in `/dev`.
    pub device: PathBuf,
    /// The links to it, with the most lasting first.
    pub paths: Vec<PathBuf>,
    pub size: Bytes,
    pub state: DiskState,
    /// The pool that it holds, or else the entry of `pools` that names it.
    pub pool: Option<String>,
    /// Why it is in that state.
    pub reason: String,
}

/// What the agent does with a device. The variants' names are printed as they are.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum DiskState {
    /// It holds one of the node's pools.
    Pool,
    /// It would be formatted if a pool named it.
    Blank,
    /// A pool names it, and so it is formatted.
    Format,
    /// It is left alone.
    #[default]
    #[serde(other)]
    Skip,
}
