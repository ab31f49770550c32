//! A node's pools: choosing one, finding a volume among them, and noticing when a disk comes or goes.

mod announce;
pub mod health;
mod monitor;

use croft_model::location::PoolRef;
use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
};

use tokio::sync::watch;

use self::health::{Findings, Health};
pub use self::{
    announce::announce,
    monitor::{monitor, patrol},
};
use croft_model::{
    config::Config,
    location::LocatedVolume,
    sync::lock,
    volume::{ClaimRef, Record, VolumeId},
};
use croft_pool::{Devices, Error, Pool, PoolStatus};

pub struct Pools {
    all: Vec<Arc<Pool>>,
    devices: Devices,
    /// What the monitors last found, by pool, so that no reader waits on a disk. A pool that is not
    /// known yet to be well or sick is in neither.
    health: watch::Sender<BTreeMap<String, Health>>,
    surveys: Mutex<BTreeMap<String, PoolStatus>>,
    /// The claim that each volume's PV names now. Its record names the one that it was made for.
    claims: Mutex<BTreeMap<VolumeId, ClaimRef>>,
    /// The volumes whose PVs are Bound, each with the pool that its PV names.
    bound: Mutex<BTreeMap<VolumeId, Option<String>>>,
    scanned: Mutex<Findings>,
    nudges: watch::Sender<()>,
}

/// What one PV says about its volume.
pub struct Binding {
    pub handle: VolumeId,
    /// The PVC that the PV names.
    pub claim: Option<ClaimRef>,
    /// The pool that the PV names, if the PV is Bound and names this node.
    pub bound_in: Option<PoolRef>,
}

impl Pools {
    /// Replaces what is known of the PVs of every volume that `has_changed`.
    pub fn update_bindings(&self, has_changed: impl Fn(&VolumeId) -> bool, bindings: Vec<Binding>) {
        let mut claims = lock(&self.claims);
        let mut bound = lock(&self.bound);
        claims.retain(|id, _| !has_changed(id));
        bound.retain(|id, _| !has_changed(id));
        for binding in bindings {
            if let Some(claim) = binding.claim {
                claims.insert(binding.handle.clone(), claim);
            }
            if let Some(pool_ref) = binding.bound_in {
                bound.insert(binding.handle, pool_ref.pool);
            }
        }
    }

    /// Returns true if the volume has a Bound PV.
    pub fn is_bound(&self, id: &VolumeId) -> bool {
        lock(&self.bound).contains_key(id)
    }

    /// Returns the PVC that the volume's PV names.
    pub fn claim_of(&self, id: &VolumeId) -> Option<ClaimRef> {
        lock(&self.claims).get(id).cloned()
    }

    /// Returns the name of the pool that the volume's Bound PV names.
    pub fn bound_pool_of(&self, id: &VolumeId) -> Option<String> {
        lock(&self.bound).get(id).cloned().flatten()
    }

    /// Returns a receiver of every pool's health, by the pool's name.
    pub fn watch_health(&self) -> watch::Receiver<BTreeMap<String, Health>> {
        self.health.subscribe()
    }

    /// Returns the message of a fault that the last check found in the volume or in its pool.
    pub fn fault_of(&self, pool: &str, id: &VolumeId) -> Option<String> {
        self.health.borrow().get(pool)?.fault(id).map(String::from)
    }

    /// Returns the status that the last check read from the pool.
    pub fn status_of(&self, pool: &str) -> Option<PoolStatus> {
        lock(&self.surveys).get(pool).cloned()
    }

    pub fn new(config: &Config) -> Self {
        let devices = Devices::default();
        let all = config
            .pools
            .iter()
            .map(|pool| Arc::new(Pool::new(config, pool, devices.clone())))
            .collect();
        let (health, surveys, claims, bound, scanned, nudges) = Default::default();
        Self {
            all,
            devices,
            health,
            surveys,
            claims,
            bound,
            scanned,
            nudges,
        }
    }

    /// Has the monitors look again soon and report the room exactly, after a promise is made, refused or ended.
    pub fn refresh(&self) {
        self.nudges.send_replace(());
    }

    /// Those that the pools were last found on. It touches no disk.
    pub fn devices(&self) -> Vec<u64> {
        lock(&self.devices).values().copied().collect()
    }

    /// In order.
    fn bound_in(&self, pool: &str) -> Vec<VolumeId> {
        lock(&self.bound)
            .iter()
            .filter(|(_, named)| named.as_deref() == Some(pool))
            .map(|(id, _)| id.clone())
            .collect()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Arc<Pool>> {
        self.all.iter()
    }

    pub fn named(&self, name: &str) -> Option<&Arc<Pool>> {
        self.iter().find(|pool| pool.name() == name)
    }

    /// The pool in which an earlier attempt began the volume. Besides the `likely` ones, it asks only those whose
    /// last survey leaves that open, so that no other's disk can hold up a new claim.
    pub fn find_earlier_attempt(
        &self,
        id: &VolumeId,
        likely: &[Arc<Pool>],
    ) -> Option<(Arc<Pool>, LocatedVolume)> {
        let is_open = |pool: &&Arc<Pool>| {
            likely.iter().any(|likely| Arc::ptr_eq(likely, pool))
                || lock(&self.surveys)
                    .get(pool.name())
                    .is_none_or(|survey| survey.record(id).is_some())
        };
        self.iter().filter(is_open).find_map(|pool| {
            let id = id.clone();
            Some((
                pool.clone(),
                pool.probe(move |pool| pool.find(&id, None)).ok()??,
            ))
        })
    }

    /// The other pools that were last seen with an attempt at this volume which nobody ever had. It touches no disk.
    pub fn abandoned_attempts(&self, made: &LocatedVolume) -> Vec<Arc<Pool>> {
        let surveys = lock(&self.surveys);
        let is_attempt = |record: &Record| !record.exposed && !record.is_standalone();
        let has_one = |pool: &&Arc<Pool>| {
            surveys
                .get(pool.name())
                .and_then(|survey| survey.record(&made.record.handle))
                .is_some_and(is_attempt)
        };
        self.iter()
            .filter(|pool| pool.name() != made.pool)
            .filter(has_one)
            .cloned()
            .collect()
    }

    /// `None` only if every pool that could hold the volume is present and does not.
    pub fn locate(
        &self,
        id: &VolumeId,
        hint: &PoolRef,
    ) -> Result<Option<(Arc<Pool>, LocatedVolume)>, Error> {
        // A pool that was renamed in the configuration is still recognised by its UUID.
        let named = hint.pool.as_deref().and_then(|name| self.named(name));
        let mut outcome = Ok(None);
        for pool in named.map_or(self.all.as_slice(), std::slice::from_ref) {
            let (id, uuid) = (id.clone(), hint.uuid);
            match pool.probe(move |pool| pool.find(&id, uuid)) {
                Ok(Some(stored)) => return Ok(Some((pool.clone(), stored))),
                Ok(None) if hint.uuid.is_some() => return Ok(None),
                Ok(None) => {}
                Err(error) => outcome = outcome.and(Err(error)),
            }
        }
        outcome
    }
}

/// Of the pools that could take a volume, the one with the most room. If none could, the first, to say why.
pub fn most_available(pools: &[Arc<Pool>]) -> Option<&Arc<Pool>> {
    if let [only] = pools {
        return Some(only);
    }
    // Of equals, `max_by_key` takes the last.
    pools
        .iter()
        .rev()
        .max_by_key(|pool| pool.probe(Pool::available).ok())
}
