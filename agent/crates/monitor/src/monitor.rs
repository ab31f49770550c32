//! Checks a pool every few seconds, stores its health and status, and repairs its volumes.

use std::{
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use anyhow::Result;
use croft_kube::{readiness::TaskStatus, task::blocking};
use croft_model::{quantity::Bytes, sync::lock};
use croft_pool::{Fault, Pool};
use tokio::{
    task::JoinSet,
    time::{sleep, timeout},
};

use crate::{
    Pools, findings,
    health::{Condition, Findings, Precision, Problem},
    upkeep::Upkeep,
};

/// How long the monitor waits for a refresh request before it checks the pool anyway.
const CHECK_PERIOD: Duration = Duration::from_secs(5);
/// The least time between checks, so that a burst of PVCs causes only a few capacity updates.
const MIN_CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// The delay before each check, which lets the work that requested a refresh finish first.
const CHECK_DELAY: Duration = Duration::from_millis(250);

/// How long the first check waits for the list of the node's pools to be complete.
const ROSTER_TIMEOUT: Duration = Duration::from_secs(30);

/// Whether a pool can take volumes. Any change, of size too, has all its volumes repaired.
#[derive(PartialEq)]
enum PoolState {
    Usable { size: Bytes },
    Unusable { reason: String },
    Absent,
}

/// Keeps one pool's health and status in `pools` current.
///
/// Also reapplies the volumes' limits, at the start and whenever the pool's state changes.
///
/// An unusable pool leaves the agent ready. An unready agent would stall a rollout, and that would
/// not repair the pool.
pub async fn monitor_pool(pool: Arc<Pool>, pools: Arc<Pools>, status: TaskStatus) -> Result<()> {
    status.set_ready();
    let mut refresh_requests = pools.refresh_requests.subscribe();
    let mut state = None;
    let mut precision = Precision::Exact;
    // These run one batch at a time.
    let mut repairs = JoinSet::new();

    // Until then, a pool would be reported as unusable while its disk is only being looked for.
    timeout(
        ROSTER_TIMEOUT,
        pools.watch_roster().wait_for(Option::is_none),
    )
    .await
    .ok();

    loop {
        state = blocking({
            let pool = pool.clone();
            let pools = pools.clone();
            move || check_pool(&pool, &pools, state.as_ref(), precision)
        })
        .await;

        if let Some(joined) = repairs.try_join_next() {
            joined?;
        }
        let due = pools.upkeep_due(pool.name());
        if repairs.is_empty() && !due.is_empty() {
            let pool = pool.clone();
            repairs.spawn_blocking(move || Upkeep::carry_out_all(&due, &pool));
        }

        precision = Precision::Exact;
        let mut delay = CHECK_DELAY;
        if state.is_some() {
            let checked_at = Instant::now();
            let request = timeout(CHECK_PERIOD, refresh_requests.changed()).await;
            if request.is_err() {
                precision = Precision::Approximate;
            }
            delay = delay.max(MIN_CHECK_INTERVAL.saturating_sub(checked_at.elapsed()));
        }
        sleep(delay).await;
        // The coming check also serves the requests that were made during the delay.
        if refresh_requests.borrow_and_update().has_changed() {
            precision = Precision::Exact;
        }
    }
}

/// Checks the pool once, and stores the results in `pools`.
///
/// Returns `None`, and stores nothing, while it is too early to tell a new pool from a missing one.
fn check_pool(
    pool: &Arc<Pool>,
    pools: &Pools,
    previous: Option<&PoolState>,
    precision: Precision,
) -> Option<PoolState> {
    let name = pool.name();
    if !pools.drop_if_unwanted(pool) {
        return None;
    }
    let checked = pool.probe(Pool::check);
    if !pool.exists() {
        pools.clear_results(name);
        return Some(PoolState::Absent);
    }
    let is_first = matches!(previous, None | Some(PoolState::Absent));
    let resize_error = match &checked {
        Ok(()) => pool.probe(Pool::grow_filesystem).err(),
        Err(error) if matches!(error.fault, Fault::Unconfirmed) && is_first => {
            return None;
        }
        Err(_) => None,
    };

    // Only a volume that is Bound both before and after the status is read must appear in it.
    let mut bound = pools.bound_volumes(name);
    let status = pool.probe(|pool| {
        pool.spot_check();
        pool.status()
    });
    let still_bound = pools.bound_volumes(name);
    bound.retain(|id| still_bound.binary_search(id).is_ok());

    let state = match (&checked, &status) {
        (Ok(()), Ok(status)) => PoolState::Usable { size: status.size },
        (Err(error), _) | (_, Err(error)) => PoolState::Unusable {
            reason: error.to_string(),
        },
    };
    let mut fs_type = None;
    if previous != Some(&state) {
        fs_type = pool.probe(Pool::fs_type).ok().flatten();
        match &state {
            PoolState::Unusable { reason } => tracing::warn!("{reason}"),
            _ => tracing::info!(pool = name, "pool is ready"),
        }
        repair_all_volumes(pool);
    }

    let status = status.ok();
    let mut findings = match &status {
        Some(status) => findings::of_status(name, status, &bound, &lock(&pools.scan_findings)),
        None => Findings::new(),
    };
    let mut available = None;
    if let PoolState::Unusable { reason } = &state {
        findings.insert(Problem::of_pool(Condition::PoolUnusable), reason.clone());
    } else {
        available = status.as_ref().map(|status| status.room);
        restore_limits(pool, &mut findings);
    }
    if let Some(error) = resize_error {
        let problem = Problem::of_pool(Condition::PoolResizeFailed);
        findings.insert(problem, error.to_string());
    }

    if checked.is_ok()
        && let Ok(Some(groups)) = pool.probe(Pool::excessive_groups)
    {
        let message = format!(
            "pool {name} has grown to {groups} allocation groups, which slows its mount and its \
             writes; make a pool of this size afresh, and clone the volumes into it"
        );
        findings.insert(Problem::of_pool(Condition::ManyAllocationGroups), message);
    }

    let snapshots = pool.probe(|pool| Ok(pool.snapshot_figures()));
    pools.set_status(name, status, snapshots.unwrap_or_default());
    update_health(pools, pool, available, fs_type, precision, findings);
    Some(state)
}

/// Stores the pool's new health, and wakes those who watch it only if it has changed. Without an
/// `fs_type`, the earlier one stays.
fn update_health(
    pools: &Pools,
    pool: &Pool,
    available: Option<Bytes>,
    fs_type: Option<&'static str>,
    precision: Precision,
    findings: Findings,
) {
    let is_retired = pool.retirement().is_some();
    let pool = pool.name();
    pools.health.send_if_modified(|by_pool| {
        let previous = by_pool.get(pool).cloned().unwrap_or_default();
        let mut health = previous.next(available, precision, findings, SystemTime::now());
        health.fs_type = fs_type.or(previous.fs_type);
        health.is_retired = is_retired;
        let has_changed = by_pool.get(pool) != Some(&health);
        by_pool.insert(pool.into(), health);
        has_changed
    });
}

/// Reapplies every volume's limit, and repairs what a crash may have left.
fn repair_all_volumes(pool: &Arc<Pool>) {
    for id in pool.probe(Pool::handles).unwrap_or_default() {
        if let Err(error) = pool.probe(move |pool| pool.repair(&id)) {
            tracing::warn!("{error}");
        }
    }
}

/// Restores the quota limits that another program has changed, and adds a finding for each.
fn restore_limits(pool: &Arc<Pool>, findings: &mut Findings) {
    let volumes = pool.probe(|pool| Ok(pool.wrongly_limited()));
    for id in volumes.unwrap_or_default() {
        let handle = id.clone();
        match pool.probe(move |pool| pool.restore_limit(&handle)) {
            Ok(None) => {}
            Ok(Some(size)) => {
                let problem = Problem::of_volume(&id, Condition::VolumeQuotaRepaired);
                let message = format!(
                    "volume {id} had its quota changed by another program, and its limit of \
                     {size} was put back; to grow it, raise the claim's request"
                );
                findings.insert(problem, message);
            }
            Err(error) if matches!(error.fault, Fault::LimitIgnored { .. } | Fault::Io { .. }) => {
                let problem = Problem::of_volume(&id, Condition::VolumeQuotaEscaped);
                findings.insert(problem, format!("volume {id} has lost its limit: {error}"));
            }
            // The volume is busy, is being deleted, or has a fault that the pool's status shows.
            Err(_) => {}
        }
    }
}
