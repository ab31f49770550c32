//! How much I/O a node's pools and volumes have done.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::volume::{ClaimRef, IoLimits, VolumeId};

/// The figures of a node at two times.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct IoSample {
    pub before: IoFigures,
    pub after: IoFigures,
    pub elapsed: Duration,
}

/// The counters of a node's pools, and of its mounted volumes.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct IoFigures {
    pub pools: Vec<PoolIo>,
    pub volumes: Vec<VolumeIo>,
}

/// The counters of the device that a pool is on.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct PoolIo {
    pub pool: String,
    pub counters: IoCounters,
}

/// The counters of a volume's device, or of one pod of a directory volume.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[non_exhaustive]
pub struct VolumeIo {
    pub pool: String,
    pub handle: VolumeId,
    pub claim: ClaimRef,
    pub limits: IoLimits,
    pub source: IoSource,
    pub counters: IoCounters,
}

impl VolumeIo {
    /// Returns the figures of a volume that has no limits, and has done nothing.
    pub fn new(pool: &str, handle: VolumeId, claim: ClaimRef, source: IoSource) -> Self {
        Self {
            pool: pool.into(),
            handle,
            claim,
            limits: IoLimits::default(),
            source,
            counters: IoCounters::default(),
        }
    }
}

/// What a volume's counters count.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum IoSource {
    /// The I/O of the volume's own device.
    Device,
    /// All I/O of the pod with this UID on the pool's device, whichever volume that is to.
    Pod(Uuid),
}

/// Counters that only ever rise. Each is a pair: for reads, and for writes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct IoCounters {
    pub bytes: [u64; 2],
    pub operations: [u64; 2],
    /// The sum of the operations' durations. The kernel does not count it for a pod.
    pub milliseconds: [u64; 2],
}

impl IoCounters {
    /// Returns what was counted since `earlier`.
    #[must_use]
    pub fn since(self, earlier: Self) -> Self {
        self.combine(earlier, u64::saturating_sub)
    }

    /// Returns the sum of both.
    #[must_use]
    pub fn plus(self, other: Self) -> Self {
        self.combine(other, u64::saturating_add)
    }

    fn combine(self, other: Self, operation: fn(u64, u64) -> u64) -> Self {
        let pair = |one: [u64; 2], other: [u64; 2]| {
            [0, 1].map(|index| operation(one[index], other[index]))
        };
        Self {
            bytes: pair(self.bytes, other.bytes),
            operations: pair(self.operations, other.operations),
            milliseconds: pair(self.milliseconds, other.milliseconds),
        }
    }
}
