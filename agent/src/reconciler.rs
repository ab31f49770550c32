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

use std::sync::Arc;

use anyhow::Result;
use croft_kube::{readiness::TaskStatus, retry};

pub use self::kind::Kind;
use self::pass::{Outcome, Reconciler};
use crate::agent::Agent;

/// The name of the chart's ConfigMap, and of the ClusterRole that owns the built-in objects.
const CHART_NAME: &str = "croft";

/// Runs a pass whenever something changes. While a watch is down, the task is not ready.
pub async fn run(kind: Kind, agent: Arc<Agent>, status: TaskStatus) -> Result<()> {
    let reconciler = Reconciler::connect(kind, agent.clone()).await?;
    let mut changes = reconciler.watch();
    let mut pool_health = agent.pools.watch_health();
    let mut outcome = Outcome::Settled;
    let mut unsettled_passes: u32 = 0;

    loop {
        // No watch reports the end of a name clash, of a failure or of a rollout.
        let requeue = tokio::time::sleep(retry::BUILT_IN_OBJECTS.delay(unsettled_passes));
        tokio::select! {
            changed = changes.wait(&status) => changed?,
            _ = pool_health.changed(), if kind == Kind::Capacity => {}
            () = requeue, if unsettled_passes > 0 => {}
        }

        let available = pool_health
            .borrow_and_update()
            .iter()
            .filter_map(|(pool, health)| Some((pool.clone(), health.available?)))
            .collect();
        outcome = reconciler.run_pass(available, outcome).await?;
        unsettled_passes = match outcome {
            Outcome::Settled => 0,
            Outcome::Unsettled | Outcome::Failed => unsettled_passes.saturating_add(1),
        };
        if changes.is_current() {
            status.set_ready();
        }
    }
}
