//! Watching each pool's health, and saying on the Node when it is bad.

use std::{
    pin::pin,
    sync::Arc,
    time::{Duration, SystemTime},
};

use anyhow::Result;
use k8s_openapi::api::core::v1::ObjectReference;
use tokio::time::{sleep, timeout};

use super::Pools;
use crate::{
    cluster,
    locks::lock,
    names::Node,
    pool::{Fault, Pool, Survey},
    provisioner::events::Events,
    quantity::Bytes,
    supervisor::{Status, blocking},
};

const CHECK_EVERY: Duration = Duration::from_secs(5);
/// While a new pool waits for the API server's first answer.
const CHECK_SOON: Duration = Duration::from_millis(500);
const HUNG: Duration = Duration::from_secs(60);
/// Events expire, and one may have been lost while the API server was away.
const REMIND: Duration = Duration::from_secs(60);

#[derive(Clone, Debug)]
pub struct Health {
    /// The size of a pool that can take volumes, or why it cannot.
    pub usable: Result<Bytes, String>,
    /// Why an image is not as large as it should be.
    undersized: Option<String>,
    since: SystemTime,
}

/// Keeps a pool's health and figures current, and reapplies its limits at the start and after each change.
///
/// A sick pool does not make the agent unready: that would stall a rollout, and mend nothing.
pub async fn monitor((pool, pools): (Arc<Pool>, Arc<Pools>), status: Status) -> Result<()> {
    status.up();
    let mut last = None;
    loop {
        let (inspected, before) = (pool.clone(), last.take());
        let mut inspection = pin!(blocking(move || inspect(&inspected, before.as_ref())));
        let found = match timeout(HUNG, &mut inspection).await {
            Ok(found) => found,
            Err(_) => {
                let problem = format!("pool {}: the disk has not answered for {HUNG:?}; check it", pool.name());
                pools.note(
                    pool.name(),
                    Health { usable: Err(problem), undersized: None, since: SystemTime::now() },
                    None,
                );
                inspection.await
            }
        };
        if let Some((health, survey)) = found {
            last = Some(health.clone());
            pools.note(pool.name(), health, survey);
        }
        sleep(if last.is_some() { CHECK_EVERY } else { CHECK_SOON }).await;
    }
}

/// `None` while it is too early to tell a new pool from a missing one.
fn inspect(pool: &Pool, last: Option<&Health>) -> Option<(Health, Option<Survey>)> {
    let checked = match pool.check() {
        Err(error) if matches!(error.fault, Fault::Unconfirmed) && last.is_none() => return None,
        checked => checked.map_err(|error| error.to_string()),
    };
    let undersized = checked.is_ok().then(|| pool.fit_image().err()).flatten().map(|error| error.to_string());
    let survey = pool.survey().map_err(|error| error.to_string());
    let usable = checked.and(survey.as_ref().map(|survey| survey.size).map_err(String::clone));
    if last.map(|last| &last.usable) != Some(&usable) {
        match &usable {
            Ok(_) => tracing::info!(pool = pool.name(), "pool is ready"),
            Err(reason) => tracing::warn!("{reason}"),
        }
        for error in pool.handles().iter().flatten().filter_map(|id| pool.restore(id).err()) {
            tracing::warn!("{error}");
        }
    }
    Some((Health { usable, undersized, since: SystemTime::now() }, survey.ok()))
}

impl Pools {
    fn note(&self, pool: &str, health: Health, survey: Option<Survey>) {
        match survey {
            Some(survey) => lock(&self.surveys).insert(pool.into(), survey),
            None => lock(&self.surveys).remove(pool),
        };
        self.health.send_if_modified(|all| {
            let same =
                all.get(pool).is_some_and(|old| old.usable == health.usable && old.undersized == health.undersized);
            if !same {
                all.insert(pool.into(), health);
            }
            !same
        });
    }
}

/// Records one event on the Node for each spell of trouble.
pub async fn announce((node, pools): (Node, Arc<Pools>), status: Status) -> Result<()> {
    let events = Events::new(cluster::connect().await?, node.name.clone());
    // Like kubelet's, these events give the name as the UID, which is what `kubectl describe` looks for.
    let name = Some(node.name);
    let about = ObjectReference { kind: Some("Node".into()), uid: name.clone(), name, ..ObjectReference::default() };
    let mut changes = pools.health.subscribe();
    status.up();
    loop {
        let all = changes.borrow_and_update().clone();
        for Health { usable, undersized, since } in all.into_values() {
            for (reason, problem) in [("PoolUnusable", usable.err()), ("PoolResizeFailed", undersized)] {
                if let Some(problem) = problem {
                    events.send(about.clone(), "Warning", reason, &format!("{since:?} {problem}"), &problem).await;
                }
            }
        }
        timeout(REMIND, changes.changed()).await.ok();
    }
}
