//! Keeping each pool's health and figures current, and scanning its volumes.

use std::{
    collections::BTreeSet,
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use anyhow::Result;
use tokio::{
    task::JoinSet,
    time::{sleep, timeout},
};

use super::{
    Pools,
    health::{self, Condition, Findings},
};
use croft_kube::{readiness::TaskStatus, task::blocking};
use croft_model::{config::ScanConfig, quantity::Bytes, sync::lock, volume::VolumeId};
use croft_pool::{self as pool, Fault, Pool, PoolStatus, Scan};

const CHECK_EVERY: Duration = Duration::from_secs(5);
/// The least time between looks, so that a burst of claims shares a few updates of the capacity.
const BATCH: Duration = Duration::from_secs(1);
/// Lets the work that asked for a look finish first.
const PAUSE: Duration = Duration::from_millis(250);
/// A node that has just started has better things to do than to scan.
const FIRST_SCAN: Duration = Duration::from_secs(300);
const STRETCH: u32 = 200;

/// The size of a pool that can take volumes, or why it cannot.
type Usable = Result<Bytes, String>;

/// Also reapplies the pool's limits, at the start and after each change.
///
/// A sick pool does not make the agent unready: that would stall a rollout, and mend nothing.
pub async fn monitor((pool, pools): (Arc<Pool>, Arc<Pools>), status: TaskStatus) -> Result<()> {
    status.set_ready();
    let (mut last, mut nudges, mut exact) = (None, pools.nudges.subscribe(), true);
    let mut mending = JoinSet::new();
    loop {
        let (inspected, all, before) = (pool.clone(), pools.clone(), last.take());
        last = blocking(move || all.inspect(&inspected, before.as_ref(), exact)).await;
        mending.try_join_next().transpose()?;
        let untidy = lock(&pools.surveys)
            .get(pool.name())
            .map(|survey| survey.untidy.clone())
            .unwrap_or_default();
        if mending.is_empty() && !untidy.is_empty() {
            let pool = pool.clone();
            mending.spawn_blocking(move || mend(&pool, &untidy));
        }
        let looked = Instant::now();
        exact = last.is_none() || timeout(CHECK_EVERY, nudges.changed()).await.is_ok();
        sleep(if last.is_none() {
            PAUSE
        } else {
            PAUSE.max(BATCH.saturating_sub(looked.elapsed()))
        })
        .await;
        exact |= nudges.borrow_and_update().has_changed();
    }
}

fn mend(pool: &Pool, volumes: &BTreeSet<VolumeId>) {
    for error in volumes
        .iter()
        .filter_map(|id| pool.repair(id).and_then(|()| pool.fill_holes(id)).err())
    {
        // It is tried again at every look, so a lasting failure would flood the log.
        tracing::debug!("{error}");
    }
}

/// Puts back the limits that something else has changed.
fn restore_limits(pool: &Arc<Pool>) -> Findings {
    let restore = |id: VolumeId| {
        let handle = id.clone();
        let (condition, message) = match pool.probe(move |pool| pool.restore_limit(&handle)) {
            Ok(size) => (
                Condition::VolumeQuotaRepaired,
                health::of_restored_limit(&id, size?),
            ),
            Err(error) if matches!(error.fault, Fault::LimitIgnored { .. } | Fault::Io { .. }) => (
                Condition::VolumeQuotaEscaped,
                format!("volume {id} has lost its limit: {error}"),
            ),
            // It is busy or on its way out, or has a fault that the survey reports.
            Err(_) => return None,
        };
        Some(((Some(id), condition), message))
    };
    pool.probe(|pool| Ok(pool.wrongly_limited()))
        .unwrap_or_default()
        .into_iter()
        .filter_map(restore)
        .collect()
}

impl Pools {
    /// `None` while it is too early to tell a new pool from a missing one.
    fn inspect(&self, pool: &Arc<Pool>, last: Option<&Usable>, exact: bool) -> Option<Usable> {
        let (name, text) = (pool.name(), |error: pool::Error| error.to_string());
        let checked = match pool.probe(Pool::check) {
            Err(error) if matches!(error.fault, Fault::Unconfirmed) && last.is_none() => {
                return None;
            }
            checked => checked.map_err(text),
        };
        let undersized = checked
            .is_ok()
            .then(|| pool.probe(Pool::grow_image).err())
            .flatten()
            .map(text);
        // A volume that is bound both before and after the survey has to be in it.
        let mut bound = self.bound_in(name);
        let survey = pool.probe(|pool| {
            pool.spot_check();
            pool.status()
        });
        let survey = survey.map_err(text);
        let still_bound = self.bound_in(name);
        bound.retain(|id| still_bound.binary_search(id).is_ok());

        let usable = checked.and(
            survey
                .as_ref()
                .map(|survey| survey.size)
                .map_err(String::clone),
        );
        if last != Some(&usable) {
            match &usable {
                Ok(_) => tracing::info!(pool = name, "pool is ready"),
                Err(reason) => tracing::warn!("{reason}"),
            }
            let handles = pool.probe(Pool::handles).unwrap_or_default();
            for error in handles
                .into_iter()
                .filter_map(|id| pool.probe(move |pool| pool.repair(&id)).err())
            {
                tracing::warn!("{error}");
            }
        }
        let survey = survey.ok();
        let found = survey
            .as_ref()
            .map(|survey| health::findings(name, survey, &bound, &lock(&self.scanned)));
        let mut found = found.unwrap_or_default();
        if usable.is_ok() {
            found.extend(restore_limits(pool));
        }
        found.extend(
            usable
                .clone()
                .err()
                .map(|message| ((None, Condition::PoolUnusable), message)),
        );
        found.extend(undersized.map(|message| ((None, Condition::PoolResizeFailed), message)));
        let room = survey
            .as_ref()
            .filter(|_| usable.is_ok())
            .map(|survey| survey.room);
        self.note(name, survey, room, exact, found);
        Some(usable)
    }

    fn note(
        &self,
        pool: &str,
        survey: Option<PoolStatus>,
        room: Option<Bytes>,
        exact: bool,
        found: Findings,
    ) {
        match survey {
            Some(survey) => lock(&self.surveys).insert(pool.into(), survey),
            None => lock(&self.surveys).remove(pool),
        };
        self.health.send_if_modified(|all| {
            let next = all.get(pool).cloned().unwrap_or_default().next(
                room,
                exact,
                found,
                SystemTime::now(),
            );
            all.insert(pool.into(), next.clone()) != Some(next)
        });
    }
}

/// Scans a pool's volumes, one at a time, for files that have left their quota.
pub async fn patrol(
    (pool, pools, config): (Arc<Pool>, Arc<Pools>, ScanConfig),
    status: TaskStatus,
) -> Result<()> {
    status.set_ready();
    sleep(config.every.min(FIRST_SCAN)).await;
    loop {
        let listed = pool.clone();
        for id in blocking(move || listed.probe(Pool::handles))
            .await
            .unwrap_or_default()
        {
            match scan(&pool, &id, config).await {
                Ok(scan) => {
                    let mut scanned = lock(&pools.scanned);
                    scanned.retain(|(volume, _), _| volume.as_ref() != Some(&id));
                    let found = health::of_scan(&id, &scan);
                    if found.is_some() {
                        // A repair has to be reported before the next scan finds nothing.
                        pools.refresh();
                    }
                    scanned
                        .extend(found.map(|(condition, message)| ((Some(id), condition), message)));
                }
                Err(error) if matches!(error.fault, Fault::Io { .. }) => tracing::warn!("{error}"),
                // It is on its way in or out, or has a fault that the monitor reports.
                Err(_) => {}
            }
        }
        sleep(config.every).await;
    }
}

async fn scan(pool: &Arc<Pool>, id: &VolumeId, config: ScanConfig) -> Result<Scan, pool::Error> {
    let (mut scan, pace) = (Scan::default(), config.files_per_second.get());
    while !scan.done {
        let (pool, id, before) = (pool.clone(), id.clone(), scan.seen);
        scan = blocking(move || {
            pool.scan(&id, &mut scan, STRETCH.min(pace), config.repair)
                .map(|()| scan)
        })
        .await?;
        sleep(Duration::from_micros(
            (scan.seen - before) * 1_000_000 / u64::from(pace),
        ))
        .await;
    }
    Ok(scan)
}
