//! Recording one event for each spell of trouble, and one when a fault is mended.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use anyhow::Result;
use k8s_openapi::api::core::v1::ObjectReference;
use tokio::time::timeout;

use super::{
    Pools,
    health::{Condition, Subject},
};
use croft_kube::{events::Events, readiness::TaskStatus};
use croft_model::{names::Node, sync::lock, volume::VolumeId};

/// Events expire, and one may have been lost while the API server was away.
const REMIND: Duration = Duration::from_secs(60);

pub async fn announce((node, pools): (Node, Arc<Pools>), status: TaskStatus) -> Result<()> {
    let events = Events::new(croft_kube::client::connect().await?, node.name.clone());
    let (mut changes, mut faulty) = (pools.health.subscribe(), BTreeSet::new());
    status.set_ready();
    loop {
        let all = changes.borrow_and_update().clone();
        for (pool, health) in &all {
            for (subject @ (volume, condition), (message, since)) in &health.troubles {
                // A volume that hovers at its limit is told so once an hour.
                let cause = format!("{:?} {message}", condition.is_abnormal().then_some(since));
                for object in pools.audience(&node, pool, subject) {
                    events
                        .send(
                            object,
                            "Warning",
                            &format!("{condition:?}"),
                            &cause,
                            message,
                        )
                        .await;
                }
                faulty.extend(
                    condition
                        .is_abnormal()
                        .then(|| (pool.clone(), volume.clone())),
                );
            }
        }
        // Nothing is known of the volumes of a pool that is unusable.
        let is_mended = |(pool, volume): &(String, Option<VolumeId>)| {
            let lasts = |(about, condition): &Subject| about == volume && condition.is_abnormal();
            all.get(pool).is_some_and(|health| {
                health.available.is_some() && !health.troubles.keys().any(lasts)
            })
        };
        for (pool, volume) in faulty.extract_if(.., is_mended).collect::<Vec<_>>() {
            let (reason, message) = match &volume {
                None => ("PoolRecovered", format!("pool {pool} is well again")),
                Some(id) if lock(&pools.bound).contains_key(id) => {
                    ("VolumeRecovered", format!("volume {id} is well again"))
                }
                Some(_) => continue,
            };
            let cause = format!("{:?} {message}", std::time::SystemTime::now());
            for object in pools.audience(&node, &pool, &(volume, Condition::PoolUnusable)) {
                events
                    .send(object, "Normal", reason, &cause, &message)
                    .await;
            }
        }
        timeout(REMIND, changes.changed()).await.ok();
    }
}

impl Pools {
    /// A volume's claim, or the Node if it has none. What ails a pool concerns the Node and all its claims.
    fn audience(
        &self,
        node: &Node,
        pool: &str,
        (volume, condition): &Subject,
    ) -> Vec<ObjectReference> {
        let volumes = match volume {
            Some(id) => Vec::from_iter(lock(&self.bound).contains_key(id).then(|| id.clone())),
            None if condition.is_abnormal() => self.bound_in(pool),
            None => Vec::new(),
        };
        let claims = lock(&self.claims);
        let mut objects: Vec<_> = volumes
            .iter()
            .filter_map(|id| claims.get(id))
            .map(Events::pvc_reference)
            .collect();
        if volume.is_none() || objects.is_empty() {
            // Like kubelet's, these events give the name as the UID, which is what `kubectl describe` looks for.
            let (kind, name) = (Some("Node".into()), Some(node.name.clone()));
            objects.insert(
                0,
                ObjectReference {
                    kind,
                    uid: name.clone(),
                    name,
                    ..ObjectReference::default()
                },
            );
        }
        objects
    }
}
