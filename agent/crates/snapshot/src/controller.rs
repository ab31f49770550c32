//! Watches the VolumeSnapshotContents, and queues the snapshots that concern this node.
//!
//! The queue is by snapshot ID, so all contents of one snapshot are reconciled in sequence.

use std::{
    pin::pin,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;
use croft_kube::{
    client::SharedClient,
    readiness::TaskStatus,
    snapshot::VolumeSnapshotContent,
    watch::{Update, follow},
    workers::Workers,
};
use croft_model::{names::Node, sync::lock, volume::VolumeId};
use croft_monitor::Pools;
use futures::StreamExt;
use kube::{
    Api, Client, ResourceExt,
    runtime::watcher::{self, Event},
};
use tokio::time::{sleep, sleep_until};

use crate::{LocalSnapshots, SnapshotApi, plan, worker::Snapshotter};

/// How often a content that no node has claimed is looked at again. The provisioner may not yet
/// have seen the PV of its volume.
const UNCLAIMED_PERIOD: Duration = Duration::from_secs(2);

/// Serves this node's snapshots, whenever the cluster has the API for them.
pub async fn run(
    api: &SnapshotApi,
    client: SharedClient,
    node: &Node,
    pools: &Arc<Pools>,
    status: TaskStatus,
) -> Result<()> {
    let client = client.get().await?;
    let task = || serve(api, client.clone(), node, pools, &status);
    api.while_served(&status, task).await
}

/// While the watch is down, the task is not ready and starts no new work.
async fn serve(
    api: &SnapshotApi,
    client: Client,
    node: &Node,
    pools: &Arc<Pools>,
    status: &TaskStatus,
) -> Result<()> {
    let mut updates = pin!(follow(Api::all(client.clone()), watcher::Config::default()));
    let snapshotter = Arc::new(Snapshotter::new(client, node.clone(), pools.clone()));
    let mut workers = Workers::default();

    loop {
        let problem = lock(&snapshotter.contents).problem().map(String::from);
        let mut next_due = None;
        if let Some(problem) = problem {
            status.set_unready(problem);
        } else {
            status.set_ready();
            workers.start_due(|id| snapshotter.clone().work_on(id));
            next_due = workers.queue.next_due();
        }

        let unclaimed = unclaimed_ids(&snapshotter);
        let requeue = sleep_until(next_due.unwrap_or_else(Instant::now).into());
        let ids = tokio::select! {
            Some(update) = updates.next() => observe(&snapshotter, api, update),
            Some(()) = workers.finish_next() => continue,
            () = sleep(UNCLAIMED_PERIOD), if !unclaimed.is_empty() => unclaimed,
            () = requeue, if next_due.is_some() => continue,
        };
        workers.queue.add(ids, Instant::now());
    }
}

/// Applies an update of the watch, and returns the snapshots to requeue.
fn observe(
    snapshotter: &Snapshotter,
    api: &SnapshotApi,
    update: Update<VolumeSnapshotContent>,
) -> Vec<VolumeId> {
    let mut contents = lock(&snapshotter.contents);
    let is_news = match &update {
        Update::Event(Event::Apply(new)) => {
            let old = contents.get(&new.uid().unwrap_or_default());
            old.is_none_or(|old| plan::is_news(old, new))
        }
        _ => true,
    };
    let changed = contents.observe(update, |mut content| {
        content.metadata.managed_fields = None;
        plan::may_be_own(&content, &snapshotter.node).then_some(content)
    });
    if changed.is_empty() || !is_news {
        return Vec::new();
    }

    let ready = contents.iter().filter(|content| content.is_ready());
    let references = ready.map(VolumeSnapshotContent::snapshot_ref);
    let local: LocalSnapshots = references.map(|it| (it.namespace, it.name)).collect();
    if *api.local.borrow() != local {
        api.local.send_replace(local);
    }

    let ids = changed.iter().filter_map(|content| content.snapshot_id());
    ids.collect()
}

fn unclaimed_ids(snapshotter: &Snapshotter) -> Vec<VolumeId> {
    let contents = lock(&snapshotter.contents);
    let unclaimed = contents
        .iter()
        .filter(|content| plan::is_unclaimed(content));
    unclaimed
        .filter_map(VolumeSnapshotContent::snapshot_id)
        .collect()
}
