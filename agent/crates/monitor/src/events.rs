//! Emits a warning event for each occurrence of a problem, and a normal one when a fault ends.

use std::{
    collections::BTreeSet,
    sync::Arc,
    time::{Duration, SystemTime},
};

use anyhow::Result;
use croft_kube::{client::SharedClient, events::Events, readiness::TaskStatus};
use croft_model::{names::Node, volume::VolumeId};
use k8s_openapi::api::core::v1::ObjectReference;
use tokio::time::timeout;

use crate::{
    Pools,
    health::{Occurrence, Problem},
};

/// How often the warnings are sent again, since events expire and a request may have failed.
/// [`Events`] drops those that it has sent within the last hour.
const RESEND_PERIOD: Duration = Duration::from_secs(60);

/// A pool or a volume that has had a fault, and whose recovery is yet to be reported.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Faulty {
    pool: String,
    /// `None` for the pool itself.
    volume: Option<VolumeId>,
}

/// Reports the health of the pools and their volumes as events on PVCs and on the Node.
pub async fn emit_health_events(
    client: SharedClient,
    node: Node,
    pools: Arc<Pools>,
    status: TaskStatus,
) -> Result<()> {
    let emitter = Emitter {
        events: Events::new(client.get().await?, node.name),
        pools,
    };
    let mut changes = emitter.pools.watch_health();
    let mut faulty = BTreeSet::new();
    status.set_ready();

    loop {
        let health_by_pool = changes.borrow_and_update().clone();
        for (pool, health) in &health_by_pool {
            for (problem, occurrence) in &health.problems {
                emitter.emit_warning(pool, problem, occurrence).await;
                if problem.condition.is_abnormal() {
                    faulty.insert(Faulty {
                        pool: pool.clone(),
                        volume: problem.volume.clone(),
                    });
                }
            }
        }

        let has_recovered = |faulty: &Faulty| {
            let health = health_by_pool.get(&faulty.pool);
            health.is_some_and(|health| health.is_free_of_faults(faulty.volume.as_ref()))
        };
        let recoveries: Vec<_> = faulty.extract_if(.., has_recovered).collect();
        for recovered in &recoveries {
            emitter.emit_recovery(recovered).await;
        }

        timeout(RESEND_PERIOD, changes.changed()).await.ok();
    }
}

/// Words the events, and chooses the objects that they are about.
struct Emitter {
    events: Events,
    pools: Arc<Pools>,
}

impl Emitter {
    async fn emit_warning(&self, pool: &str, problem: &Problem, occurrence: &Occurrence) {
        let is_fault = problem.condition.is_abnormal();
        let reason = problem.condition.reason();
        let message = &occurrence.message;
        // Each distinct cause gives one event. Only a fault's cause includes its start, so a volume
        // that keeps crossing its limit gets one event an hour.
        let since = is_fault.then_some(occurrence.since);
        let cause = format!("{since:?} {message}");

        let objects = match &problem.volume {
            Some(id) => vec![self.pvc_or_node(id)],
            None if is_fault => self.node_and_pvcs(pool),
            None => vec![self.events.node_reference()],
        };
        for object in objects {
            self.events
                .send(object, "Warning", reason, &cause, message)
                .await;
        }
    }

    async fn emit_recovery(&self, Faulty { pool, volume }: &Faulty) {
        match volume {
            None => {
                let message = format!("pool {pool} is well again");
                self.emit_normal(self.node_and_pvcs(pool), "PoolRecovered", &message)
                    .await;
            }
            Some(id) if self.pools.is_bound(id) => {
                let message = format!("volume {id} is well again");
                self.emit_normal(vec![self.pvc_or_node(id)], "VolumeRecovered", &message)
                    .await;
            }
            // The volume has no Bound PV, so its fault may have ended because it was deleted.
            Some(_) => {}
        }
    }

    async fn emit_normal(&self, objects: Vec<ObjectReference>, reason: &str, message: &str) {
        // The time makes each recovery a distinct cause, with an event of its own.
        let cause = format!("{:?} {message}", SystemTime::now());
        for object in objects {
            self.events
                .send(object, "Normal", reason, &cause, message)
                .await;
        }
    }

    /// Returns the PVC that the volume is bound to, or the Node if there is none.
    fn pvc_or_node(&self, id: &VolumeId) -> ObjectReference {
        if self.pools.is_bound(id)
            && let Some(claim) = self.pools.claim_of(id)
        {
            return Events::pvc_reference(&claim);
        }
        self.events.node_reference()
    }

    /// Returns the objects that a pool's fault affects: the Node, and each PVC bound in the pool.
    fn node_and_pvcs(&self, pool: &str) -> Vec<ObjectReference> {
        let claims = self.pools.bound_claims(pool);
        let mut objects = vec![self.events.node_reference()];
        objects.extend(claims.iter().map(Events::pvc_reference));
        objects
    }
}
