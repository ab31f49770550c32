//! Keeps the built-in cluster objects as declared. Every node does so, with no leader, and each
//! kind of object has a task of its own.
//!
//! Agents that disagree must not undo each other's work, so only those that run the image and the
//! configuration that the chart's ConfigMap holds now may write. An agent reads the objects, then
//! the ConfigMap, and then writes on condition that the objects are unchanged. If it saw a
//! successor's work, it also sees that it has a successor. This needs no ordering of revisions, so
//! it holds equally for an upgrade, a rollback and a reinstall.
//!
//! | Module | Job |
//! |---|---|
//! | `kind` | Says which objects of each kind, and which of their fields, concern croft |
//! | `desired` | Builds the declared objects |
//! | `plan` | Compares them with the live objects, and returns the steps to take |
//! | `pass` | Reads the live objects, and carries out the steps |

mod desired;
mod kind;
mod pass;
mod plan;

use std::{future::pending, sync::Arc};

use anyhow::Result;
use croft_kube::{
    changes::Changes, classes::Classes, client::SharedClient, install::Install,
    readiness::TaskStatus, retry,
};
use croft_model::{config::Config, names::Node};
use croft_monitor::Pools;
use croft_snapshot::SnapshotApi;
use kube::api::DynamicObject;
use tokio::{
    sync::watch,
    time::{Duration, sleep},
};

pub use self::kind::Kind;
use self::{
    desired::UsablePool,
    pass::{Outcome, Reconciler},
};

/// The name of the chart's ConfigMap, and of the ClusterRole that owns the built-in objects.
const CHART_NAME: &str = "croft";

/// What the tasks of all kinds are given.
pub struct Context {
    pub config: Config,
    pub node: Node,
    pub install: Install,
    /// The rules of the read-only ClusterRole, as JSON. The admission policy allows no others.
    pub view_rules: &'static str,
    pub pools: Arc<Pools>,
    pub client: SharedClient,
    pub classes: watch::Sender<Classes>,
    pub snapshots: Arc<SnapshotApi>,
}

/// Keeps the objects of one kind as declared, whenever the cluster has that kind.
pub async fn run(kind: Kind, context: Arc<Context>, status: TaskStatus) -> Result<()> {
    let task = || run_passes(kind, &context, &status);
    if kind == Kind::SnapshotClass {
        context.snapshots.while_served(&status, task).await
    } else {
        task().await
    }
}

/// Runs a pass whenever something changes. While a watch is down, the task is not ready.
async fn run_passes(kind: Kind, context: &Arc<Context>, status: &TaskStatus) -> Result<()> {
    let reconciler = Reconciler::connect(kind, context.clone()).await?;
    let is_enabled = kind.is_enabled(&context.config);
    // For a feature that is off, passes only remove what an earlier configuration declared.
    let mut changes = (is_enabled && kind != Kind::Class).then(|| reconciler.watch());
    let needs_classes = is_enabled && matches!(kind, Kind::Class | Kind::Capacity);
    let needs_pools = is_enabled && kind == Kind::Capacity;
    let mut classes = context.classes.subscribe();
    let mut pool_health = context.pools.watch_health();

    let mut outcome = Outcome::Settled;
    let mut unsettled_passes: u32 = 0;
    let mut requeue_after = Some(Duration::ZERO);
    loop {
        let has_changed = tokio::select! {
            () = next_change(&mut changes) => true,
            _ = classes.changed(), if needs_classes => true,
            _ = pool_health.changed(), if needs_pools => true,
            () = sleep(requeue_after.unwrap_or_default()), if requeue_after.is_some() => false,
        };

        let of_classes = classes.borrow_and_update().problem.clone();
        let of_watch = changes.as_ref().and_then(Changes::problem);
        let of_classes = of_classes.filter(|_| needs_classes);
        if let Some(problem) = of_watch.map(String::from).or(of_classes) {
            // The watch's recovery is a change, which starts the next pass.
            status.set_unready(problem);
            requeue_after = None;
            continue;
        }

        if has_changed && outcome != Outcome::Failed {
            unsettled_passes = 0;
        }
        unsettled_passes = unsettled_passes.saturating_add(1);
        let pools = pool_health
            .borrow_and_update()
            .iter()
            .filter_map(|(pool, health)| Some((pool.clone(), UsablePool::of(health)?)))
            .collect();
        match reconciler.run_pass(pools, outcome).await {
            Ok(new_outcome) => outcome = new_outcome,
            Err(error) => {
                tracing::warn!(?kind, "{error:#}");
                status.set_unready(format!("{error:#}"));
                requeue_after = Some(retry::DEFAULT.delay(unsettled_passes));
                continue;
            }
        }

        status.set_ready();
        // No watch reports the end of a name clash, of a failure or of a rollout.
        requeue_after = Some(retry::BUILT_IN_OBJECTS.delay(unsettled_passes));
        if outcome == Outcome::Settled {
            unsettled_passes = 0;
            requeue_after = None;
        }
    }
}

/// Waits for a change, or for ever if there is no watch.
async fn next_change(changes: &mut Option<Changes<DynamicObject>>) {
    match changes {
        Some(changes) => changes.wait().await,
        None => pending().await,
    }
}
