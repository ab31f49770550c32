//! Keeps what the last check of each pool found, for the other tasks.

use std::collections::BTreeMap;

use croft_model::{
    sync::lock,
    volume::{Record, VolumeId},
};
use croft_pool::{PoolStatus, SnapshotFigures};
use tokio::sync::watch;

use crate::{Pools, health::Health, upkeep::Upkeep};

impl Pools {
    /// Asks the monitors to check their pools soon, and to report the available space exactly.
    ///
    /// Call this after space was allocated, refused or freed.
    pub fn refresh(&self) {
        self.refresh_requests.send_replace(());
    }

    /// Returns a receiver of every pool's health, by the pool's name.
    pub fn watch_health(&self) -> watch::Receiver<BTreeMap<String, Health>> {
        self.health.subscribe()
    }

    /// Returns the message of a fault that the last check found in the volume or in its pool.
    pub fn fault_of(&self, pool: &str, id: &VolumeId) -> Option<String> {
        self.health.borrow().get(pool)?.fault(id).map(String::from)
    }

    /// Returns the pool's health. Before its first check, a pool is unusable and has no problems.
    pub(crate) fn health_of(&self, pool: &str) -> Health {
        self.health.borrow().get(pool).cloned().unwrap_or_default()
    }

    /// Returns the status that the last check read from the pool.
    pub(crate) fn status_of(&self, pool: &str) -> Option<PoolStatus> {
        lock(&self.statuses).get(pool).cloned()
    }

    /// Returns the record of a volume as the last check read it, with the name of its pool. The two
    /// pools of a move within the node can have one each.
    pub fn last_records(&self, id: &VolumeId) -> Vec<(String, Record)> {
        let statuses = lock(&self.statuses);
        let found = statuses
            .iter()
            .filter_map(|(pool, status)| Some((pool.clone(), status.record(id)?.clone())));
        found.collect()
    }

    /// Drops the results of the checks of a pool that the node no longer has.
    pub(crate) fn clear_results(&self, pool: &str) {
        self.set_status(pool, None, SnapshotFigures::default());
        self.health
            .send_if_modified(|by_pool| by_pool.remove(pool).is_some());
    }

    /// Stores the pool's status, or forgets the previous one if it could not be read.
    pub(crate) fn set_status(
        &self,
        pool: &str,
        status: Option<PoolStatus>,
        snapshots: SnapshotFigures,
    ) {
        lock(&self.snapshots).insert(pool.into(), snapshots);
        match status {
            Some(status) => lock(&self.statuses).insert(pool.into(), status),
            None => lock(&self.statuses).remove(pool),
        };
    }

    /// Returns the figures of the pool's snapshots at its last check.
    pub(crate) fn snapshots_of(&self, pool: &str) -> SnapshotFigures {
        lock(&self.snapshots).get(pool).cloned().unwrap_or_default()
    }

    /// Returns the long repairs that the last check has found to be due.
    pub(crate) fn upkeep_due(&self, pool: &str) -> Vec<Upkeep> {
        let snapshots = self.snapshots_of(pool);
        match lock(&self.statuses).get(pool) {
            Some(status) => Upkeep::due(status, &snapshots),
            None => Vec::new(),
        }
    }
}
