//! Provisions, expands and reclaims the volumes on this node.
//!
//! Watches feed a cache, and each change queues the volume handle that it concerns. All work on one
//! handle therefore runs in sequence, whether a PVC, a PV or a record on disk caused it.
//!
//! | Module | Job |
//! |---|---|
//! | `cache`, `cached_pv` | Keeps this node's PVCs and PVs, and says which handles a change concerns |
//! | `plan` | Makes every decision, with no I/O |
//! | `worker` | Reconciles one handle, by carrying out the planned steps |
//! | `labels` | With `watchByLabel`, allows for the objects that the cache cannot see |
//! | The others | Each has the effects of one kind of step |
//!
//! The cache may be stale, so a step that copies, refuses or deletes first reads the live objects.

mod cache;
mod cached_pv;
mod clone;
mod expand;
mod labels;
mod modify;
mod orphan;
mod plan;
mod provision;
mod reclaim;
mod remote_copy;
mod restore;
mod retention;
mod unplaced;
mod worker;

use std::{
    pin::pin,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;
use croft_kube::{readiness::TaskStatus, skimmed::follow_skimmed, workers::Workers};
use croft_model::{clock, volume::Record};
use croft_pool::Pool;
use futures::{FutureExt, StreamExt};
use kube::runtime::watcher;
use tokio::{
    task::JoinSet,
    time::{MissedTickBehavior, interval, sleep_until},
};

use self::worker::Provisioner;
use crate::agent::Agent;
pub use crate::compat::released_provisioner::*;

/// How often unsettled volumes are requeued, for the changes that no watch reports.
const RESYNC_PERIOD: Duration = Duration::from_secs(30);

/// Runs the provisioner. While a watch is down, the task is not ready and starts no new work.
pub(crate) async fn run(agent: Arc<Agent>, status: TaskStatus) -> Result<()> {
    let client = agent.client.get().await?;
    // The API server can filter PVCs and PVs only by a label, and only the labeller sees to it that
    // each has the right one.
    let selection = watcher::Config {
        label_selector: (agent.labeller.as_ref()).map(|_| croft_labeller::selector(&agent.node)),
        ..watcher::Config::default()
    };
    let mut pvcs = pin!(follow_skimmed(client.clone(), selection.clone()));
    let mut pvs = pin!(follow_skimmed(client.clone(), selection));
    let mut classes = agent.classes.subscribe();
    classes.mark_changed();
    let mut snapshots = agent.snapshots.watch_local();
    snapshots.mark_changed();
    let mut arrivals = agent.transfers.watch_arrivals();

    let mut roster = agent.pools.watch_roster();
    let provisioner = Arc::new(Provisioner::new(&agent, client));
    let mut all_labelled = pin!(provisioner.all_pvs_labelled().fuse());
    let mut workers = Workers::default();
    let mut record_reads = JoinSet::new();
    let mut resync = interval(RESYNC_PERIOD);
    resync.set_missed_tick_behavior(MissedTickBehavior::Delay);

    loop {
        let of_pools = roster.borrow_and_update().map(String::from);
        let problem = provisioner.cache().problem().or(of_pools);
        let is_current = problem.is_none();
        let mut next_due = None;
        if let Some(problem) = problem {
            status.set_unready(problem);
        } else {
            status.set_ready();
            workers.start_due(|id| provisioner.clone().work_on(id));
            next_due = workers.queue.next_due();
        }
        let requeue = sleep_until(next_due.unwrap_or_else(Instant::now).into());

        let handles = tokio::select! {
            Some(update) = pvcs.next() => provisioner.cache().receive_pvc(update)?,
            Some(update) = pvs.next() => provisioner.cache().receive_pv(update, &agent.pools)?,
            Ok(()) = classes.changed() => {
                let classes = classes.borrow_and_update().clone();
                provisioner.cache().observe_classes(classes)
            }
            Ok(()) = snapshots.changed() => {
                let local = snapshots.borrow_and_update().clone();
                provisioner.cache().observe_snapshots(local)
            }
            () = &mut all_labelled => {
                provisioner.cache().observe_all_labelled(&agent.pools);
                continue;
            }
            Ok(()) = roster.changed() => continue,
            Ok(id) = arrivals.recv() => vec![id],
            Some(()) = workers.finish_next() => continue,
            _ = resync.tick(), if is_current => {
                for pool in agent.pools.iter().cloned() {
                    record_reads.spawn_blocking(move || read_records(pool));
                }
                provisioner.cache().handles_of_pvcs()
            }
            Some(joined) = record_reads.join_next() => {
                let (pool, records) = joined?;
                let is_other_pool = |name: &str| {
                    name != pool.name() && agent.pools.named(name).is_some()
                };
                provisioner.cache().unsettled(&records, is_other_pool, clock::now())
            }
            () = requeue, if next_due.is_some() => continue,
        };
        workers.queue.add(handles, Instant::now());
    }
}

/// Reads a pool's records. A pool that cannot be read gives none, and its monitor reports why.
fn read_records(pool: Arc<Pool>) -> (Arc<Pool>, Vec<Record>) {
    let records = pool.probe(Pool::records).unwrap_or_default();
    (pool, records)
}
