//! A node's pools, and what the agent's tasks know about them.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
};

use anyhow::Context;
use croft_model::{
    config::{Config, Settings},
    location::{LocatedVolume, PoolRef},
    parameters::PoolChoice,
    pool_error::FaultClass,
    protocol::Address,
    snapshot::Snapshot,
    sync::lock,
    volume::VolumeId,
};
use croft_pool::{Error, Pool, PoolStatus, SnapshotFigures};
use tokio::sync::watch;

use crate::{
    bindings::Bindings,
    health::{Health, ScanFindings},
    roster::Roster,
};

/// All the pools of a node, with the results of their last checks and the PVs of their volumes.
pub struct Pools {
    pub(crate) roster: Roster,
    /// Each pool's health at its last check, by name. A pool is absent until its first result.
    pub(crate) health: watch::Sender<BTreeMap<String, Health>>,
    /// Each pool's status at its last check, by name. A pool is absent if that could not be read.
    pub(crate) statuses: Mutex<BTreeMap<String, PoolStatus>>,
    /// Each pool's snapshots at its last check, by name.
    pub(crate) snapshots: Mutex<BTreeMap<String, SnapshotFigures>>,
    pub(crate) bindings: Mutex<Bindings>,
    /// What the last quota scan of each volume found.
    pub(crate) scan_findings: Mutex<ScanFindings>,
    /// Wakes the monitors for [`Self::refresh`].
    pub(crate) refresh_requests: watch::Sender<()>,
}

/// The pool that holds a snapshot, and the snapshot or how it is damaged.
pub type FoundSnapshot = (Arc<Pool>, Result<Snapshot, Error>);

impl Pools {
    /// Sets up the configured pools, without touching their disks.
    pub fn new(config: &Config) -> Self {
        Self::with_settings(&config.clone().into())
    }

    /// Like [`new`](Self::new), with every setting that a pool can have.
    pub fn with_settings(settings: &Settings) -> Self {
        Self {
            roster: Roster::new(settings),
            health: watch::Sender::default(),
            statuses: Mutex::default(),
            snapshots: Mutex::default(),
            bindings: Mutex::default(),
            scan_findings: Mutex::default(),
            refresh_requests: watch::Sender::default(),
        }
    }

    /// Returns the pools that this node has.
    pub fn iter(&self) -> impl Iterator<Item = &Arc<Pool>> {
        self.known().filter(|pool| pool.exists())
    }

    /// Returns the names of the entries of `pools`, against which StorageClasses are checked.
    pub fn names(&self) -> Vec<&str> {
        self.entries()
            .iter()
            .map(|entry| entry.name.as_str())
            .collect()
    }

    /// Returns the pools that may take a new volume of a StorageClass. If all that it names are
    /// retired, those are returned, so that using one gives an error with the reason.
    pub fn allowed(&self, choice: &PoolChoice) -> Result<Vec<Arc<Pool>>, Error> {
        let mut named = choice.among(self.iter(), |pool| pool.name());
        if named.is_empty() {
            return Err(self.absent(choice.first()));
        }
        if named.len() > 1 && named.iter().any(|pool| pool.retirement().is_none()) {
            named.retain(|pool| pool.retirement().is_none());
        }
        Ok(named.into_iter().cloned().collect())
    }

    /// Returns the pool with this name.
    pub fn named(&self, name: &str) -> Option<&Arc<Pool>> {
        self.iter().find(|pool| pool.name() == name)
    }

    /// Like [`named`](Self::named), and fails if there is no such pool.
    pub fn require(&self, name: &str) -> anyhow::Result<&Arc<Pool>> {
        self.named(name)
            .with_context(|| format!("this node has no pool {name:?}"))
    }

    /// Returns a volume's pool. Fails if its disk is not the one that the caller saw in a report.
    pub fn at(&self, volume: &Address) -> anyhow::Result<&Arc<Pool>> {
        let pool = self.require(&volume.pool)?;
        pool.find(&volume.handle, Some(volume.pool_uuid))?;
        Ok(pool)
    }

    /// Returns the numbers of the devices that the pools were last found on. Touches no disk.
    pub fn devices(&self) -> Vec<u64> {
        lock(&self.roster.devices).values().copied().collect()
    }

    /// Returns the number of the device that a pool was last found on. Touches no disk.
    pub fn device_of(&self, pool: &str) -> Option<u64> {
        lock(&self.roster.devices).get(pool).copied()
    }

    /// Finds a volume in the pool that `pool_ref` names, or in any pool if this node has no such
    /// pool.
    ///
    /// Returns `None` only if every pool that could hold the volume is present and does not hold
    /// it. Otherwise a volume that is not found gives the first pool's error.
    pub fn locate(
        &self,
        id: &VolumeId,
        pool_ref: &PoolRef,
    ) -> Result<Option<(Arc<Pool>, LocatedVolume)>, Error> {
        let named = pool_ref.pool.as_deref().and_then(|name| self.named(name));
        let candidates = match named {
            Some(pool) => vec![pool],
            // A pool that was renamed in the configuration is still recognised by its UUID.
            None => self.iter().collect(),
        };

        let uuid = pool_ref.uuid;
        let mut first_error = None;
        if named.is_none() {
            let name = pool_ref.pool.as_deref();
            let is_absent = name.is_some_and(|name| self.entry(name).is_some())
                || (uuid.is_some() && candidates.is_empty());
            let absence = is_absent.then(|| self.absent(name.unwrap_or_default()));
            first_error = absence.or(self.require_complete().err());
        }
        for pool in candidates {
            let id = id.clone();
            match pool.probe(move |pool| pool.find(&id, uuid)) {
                Ok(Some(volume)) => return Ok(Some((pool.clone(), volume))),
                // This pool has the UUID, so no other can hold the volume.
                Ok(None) if uuid.is_some() => return Ok(None),
                Ok(None) => {}
                Err(error) => first_error = first_error.or(Some(error)),
            }
        }
        first_error.map_or(Ok(None), Err)
    }

    /// Finds a snapshot in any state. Returns `None` only if every pool is present and lacks it.
    pub fn locate_snapshot(&self, id: &VolumeId) -> Result<Option<FoundSnapshot>, Error> {
        let mut first_error = self.require_complete().err();
        for pool in self.iter() {
            let id = id.clone();
            match pool.probe(move |pool| pool.find_snapshot(&id)).transpose() {
                None => {}
                Some(Err(error)) if error.fault.class() != FaultClass::Damaged => {
                    first_error = first_error.or(Some(error));
                }
                Some(found) => return Ok(Some((pool.clone(), found))),
            }
        }
        first_error.map_or(Ok(None), Err)
    }

    /// Finds the pool in which an earlier attempt began to create the volume.
    ///
    /// A pool that is not among the `likely` ones is skipped if its last status lacks the volume,
    /// so that a hung disk cannot delay a new PVC that would not use it.
    pub fn find_earlier_attempt(
        &self,
        id: &VolumeId,
        likely: &[Arc<Pool>],
    ) -> Option<(Arc<Pool>, LocatedVolume)> {
        for pool in self.iter() {
            let is_likely = likely.iter().any(|likely| Arc::ptr_eq(likely, pool));
            if !is_likely && self.is_known_to_lack(pool.name(), id) {
                continue;
            }
            let id = id.clone();
            if let Ok(Some(volume)) = pool.probe(move |pool| pool.find(&id, None)) {
                return Some((pool.clone(), volume));
            }
        }
        None
    }

    fn is_known_to_lack(&self, pool: &str, id: &VolumeId) -> bool {
        lock(&self.statuses)
            .get(pool)
            .is_some_and(|status| status.record(id).is_none())
    }

    /// Returns the other pools whose last status shows an attempt to create this volume, which was
    /// never handed to a user. Touches no disk.
    pub fn abandoned_attempts(&self, volume: &LocatedVolume) -> Vec<Arc<Pool>> {
        let statuses = lock(&self.statuses);
        let has_attempt = |pool: &Pool| {
            statuses
                .get(pool.name())
                .and_then(|status| status.record(&volume.record.handle))
                .is_some_and(|record| !record.exposed && !record.is_standalone())
        };
        self.iter()
            .filter(|pool| pool.name() != volume.pool && has_attempt(pool))
            .cloned()
            .collect()
    }
}
