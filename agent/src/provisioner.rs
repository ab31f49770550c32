//! Creates, grows and reclaims the volumes placed on this node.
//!
//! Watches feed a cache, and each change queues the volume handle that it concerns. All work on
//! one handle is therefore in sequence, whether it began with a claim, a PV or a record on disk.
//! The cache only says when to look: whatever makes or destroys data first reads the live object.

mod cache;
mod clone;
mod expand;
mod known;
mod provision;
mod reclaim;
mod unplaced;

pub use croft_kube::{claim, pv};
use std::{
    collections::{BTreeMap, HashMap},
    pin::pin,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use anyhow::{Result, anyhow};
use futures::TryStreamExt;
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use kube::{Api, Client, runtime::watcher};
use tokio::{sync::Semaphore, task::JoinSet, time::timeout};

use self::cache::Cache;
use crate::metrics;
use croft_kube::queue::Queue;
use croft_kube::{
    cluster::{self, events::Events},
    task::{Status, blocking},
};
pub use croft_model::parameters;
use croft_model::{
    location::{LocatedVolume, PoolRef},
    names::Node,
    sync::lock,
    volume::{ClaimRef, VolumeId},
};
use croft_monitor::Pools;
use croft_pool::{self as pool, Pool};

/// How often whatever is not settled is looked at again, for changes that no watch reports.
const RESYNC: Duration = Duration::from_secs(30);
const WORKERS: usize = 8;
/// Work that takes longer gives up its place and carries on, so that a hung disk holds up no other.
const TURN: Duration = Duration::from_secs(5);
const SLOW: Duration = Duration::from_secs(35);
/// Deletions can take hours, so each pool has its own allowance for them, and they hold up no claim.
const DELETERS: usize = 4;

struct Provisioner {
    client: Client,
    node: Node,
    pools: Arc<Pools>,
    events: Events,
    cache: Mutex<Cache>,
    workers: Semaphore,
    deleters: BTreeMap<String, Semaphore>,
}

pub(crate) async fn run((node, pools): (Node, Arc<Pools>), status: Status) -> Result<()> {
    let client = cluster::connect().await?;
    // Neither kind can be filtered by node on the server, and a PV made by hand has no label of ours.
    let mut claims = pin!(cluster::watch_lean(
        client.clone(),
        watcher::Config::default()
    ));
    let mut volumes = pin!(cluster::watch_lean(
        client.clone(),
        watcher::Config::default()
    ));
    let mut classes = pin!(cluster::watch(
        Api::all(client.clone()),
        watcher::Config::default()
    ));
    let this = Arc::new(Provisioner {
        events: Events::new(client.clone(), node.name.clone()),
        cache: Mutex::new(Cache::new(node.clone())),
        workers: Semaphore::new(WORKERS),
        deleters: pools
            .iter()
            .map(|pool| (pool.name().into(), Semaphore::new(DELETERS)))
            .collect(),
        client,
        node,
        pools,
    });
    let mut queue = Queue::default();
    let (mut running, mut handles) = (JoinSet::new(), HashMap::new());
    let mut listings = JoinSet::new();
    let mut resync = tokio::time::interval(RESYNC);
    resync.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);

    loop {
        let listed = lock(&this.cache).is_listed();
        if listed {
            status.up();
            for id in queue.start_due(Instant::now()) {
                handles.insert(running.spawn(this.clone().work(id.clone())).id(), id);
            }
        }
        let due = queue.next_due().filter(|_| listed);
        tokio::select! {
            event = claims.try_next() => {
                let Some(event) = event? else { return Ok(()) };
                queue.add(lock(&this.cache).observe_claim(event), Instant::now());
            }
            event = volumes.try_next() => {
                let Some(event) = event? else { return Ok(()) };
                queue.add(lock(&this.cache).observe_volume(event, &this.pools), Instant::now());
            }
            event = classes.try_next() => {
                let Some(event) = event? else { return Ok(()) };
                queue.add(lock(&this.cache).observe_class(event), Instant::now());
            }
            Some(joined) = running.join_next_with_id() => {
                let (task, outcome) = joined.unwrap_or_else(|panic| (panic.id(), Err(panic.into())));
                let Some(id) = handles.remove(&task) else { continue };
                let failures = queue.finish(&id, outcome.is_ok(), Instant::now());
                // Losing a race is routine, and a lasting failure is logged ever more rarely.
                if let Err(error) = outcome && !cluster::is_conflict(&error) && failures.is_power_of_two() {
                    tracing::warn!(volume = %id, failures, "{error:#}");
                }
            }
            _ = resync.tick(), if listed => {
                queue.add(lock(&this.cache).of_claims(), Instant::now());
                for pool in this.pools.iter().cloned() {
                    listings.spawn_blocking(move || (pool.probe(Pool::records).unwrap_or_default(), pool));
                }
            }
            Some(listing) = listings.join_next() => {
                let (records, pool) = listing?;
                let elsewhere = |name: &str| name != pool.name() && this.pools.named(name).is_some();
                queue.add(lock(&this.cache).unsettled(&records, elsewhere, croft_model::clock::now()), Instant::now());
            }
            () = tokio::time::sleep_until(due.unwrap_or_else(Instant::now).into()), if due.is_some() => {}
        }
    }
}

/// Does a piece of work, and counts it in the metrics.
async fn measured<T>(operation: &'static str, work: impl Future<Output = Result<T>>) -> Result<T> {
    let (started, outcome) = (Instant::now(), work.await);
    let reason = |error: &anyhow::Error| match error.downcast_ref::<pool::Error>() {
        Some(error) => error.fault.reason(),
        None if error.is::<claim::Refusal>() || error.is::<croft_model::quantity::Error>() => {
            "refused"
        }
        None => "api",
    };
    metrics::observe(
        operation,
        started,
        outcome
            .as_ref()
            .err()
            .filter(|error| !cluster::is_conflict(error))
            .map(reason),
    );
    outcome
}

/// Gives the notice if the work takes long, since a write to a hung disk never fails.
async fn if_slow<T>(work: impl Future<Output = T>, notice: impl Future) -> T {
    let mut work = pin!(work);
    match timeout(SLOW, &mut work).await {
        Ok(outcome) => outcome,
        Err(_) => tokio::join!(work, notice).0,
    }
}

impl Provisioner {
    async fn work(self: Arc<Self>, id: VolumeId) -> Result<()> {
        let released = lock(&self.cache).released(&id);
        // The work is boxed only once it has a permit: it is large, and thousands of volumes may be waiting.
        if let Some(hint) = released {
            let _permit = self.deleters(hint.pool.as_deref()).acquire().await?;
            return Box::pin(self.attend(&id, true)).await;
        }
        let permit = self.workers.acquire().await?;
        let mut work = Box::pin(self.attend(&id, false));
        if let Ok(outcome) = timeout(TURN, &mut work).await {
            return outcome;
        }
        drop(permit);
        work.await
    }

    /// A PV that names no pool of this node's shares the first one's allowance.
    fn deleters(&self, pool: Option<&str>) -> &Semaphore {
        pool.and_then(|pool| self.deleters.get(pool))
            .or(self.deleters.values().next())
            .expect("there is a pool")
    }

    /// Says so on the claim if work takes long.
    async fn watched<T>(
        &self,
        claim: &PersistentVolumeClaim,
        reason: &str,
        work: impl Future<Output = T>,
    ) -> T {
        let slow = anyhow!(
            "the volume has waited {SLOW:?}, and goes on waiting; check that its pool's disk answers"
        );
        if_slow(work, self.events.warning(claim, reason, &slow)).await
    }

    async fn attend(&self, id: &VolumeId, is_deleter: bool) -> Result<()> {
        let (volumes, waiting, astray, source) = {
            let cache = lock(&self.cache);
            (
                cache.volumes(id),
                cache.waiting_claim(id),
                cache.clone_astray(id),
                cache.protected_source(id),
            )
        };
        let mut outcome = match source {
            Some((source, clone)) => self.tend_source(&source, clone).await,
            None => Ok(()),
        };
        // Its PV went while it waited, which has queued it again. An orphan would ask for a second permit.
        if volumes.is_empty() && is_deleter {
            return outcome;
        }
        if volumes.is_empty() {
            self.explain_unplaced(id).await;
            return outcome.and(match (waiting, astray) {
                (Some(claim), _) => self.provision(id, &claim).await,
                (None, Some(clone)) => self.steer(&clone).await,
                (None, None) => self.settle_orphan(id).await,
            });
        }
        for volume in volumes
            .iter()
            .filter(|volume| !lock(&self.cache).is_retired(volume))
        {
            outcome = outcome.and(self.tend(id, volume, &volumes).await);
            let growing = lock(&self.cache).growing_claim(volume);
            if let Some(claim) = growing {
                outcome = outcome.and(self.expand(id, volume, claim).await);
            }
        }
        outcome
    }

    async fn locate(
        &self,
        id: &VolumeId,
        hint: PoolRef,
    ) -> Result<Option<(Arc<Pool>, LocatedVolume)>, pool::Error> {
        let (pools, id) = (self.pools.clone(), id.clone());
        blocking(move || pools.locate(&id, &hint)).await
    }

    /// Finds the volume of a PV, on the disk that the PV names.
    async fn locate_for(
        &self,
        id: &VolumeId,
        volume: &PersistentVolume,
    ) -> Result<Option<(Arc<Pool>, LocatedVolume)>> {
        Ok(self
            .locate(id, pv::hint(volume).map_err(anyhow::Error::msg)?)
            .await?)
    }

    fn volume_api(&self) -> Api<PersistentVolume> {
        Api::all(self.client.clone())
    }

    fn claim_api(&self, namespace: &str) -> Api<PersistentVolumeClaim> {
        Api::namespaced(self.client.clone(), namespace)
    }

    /// The claim as it is now, unless it is gone or another has taken its name.
    async fn live_claim(&self, claim: &ClaimRef) -> Result<Option<PersistentVolumeClaim>> {
        let live = cluster::call(
            "read the claim",
            self.claim_api(&claim.namespace).get_opt(&claim.name),
        )
        .await?;
        Ok(live.filter(|live| live.metadata.uid.as_ref() == Some(&claim.uid)))
    }
}
