//! Prometheus metrics. Operations are counted as they end; the rest is what the monitors last found.

use std::{sync::LazyLock, time::Instant};

use prometheus_client::{
    encoding::text,
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};

use croft_model::volume::{ClaimRef, VolumeId, VolumeKind};
use croft_monitor::Pools;

/// Fixed words only, so that the number of series has a bound.
type Words<const N: usize> = [(&'static str, &'static str); N];

static DURATIONS: LazyLock<Family<Words<1>, Histogram>> = LazyLock::new(|| {
    Family::new_with_constructor(|| Histogram::new(exponential_buckets(0.001, 4.0, 10)))
});
static FAILURES: LazyLock<Family<Words<2>, Counter>> = LazyLock::new(Family::default);

/// Counts an operation that has just ended, with the reason if it failed.
pub fn observe(operation: &'static str, started: Instant, failure: Option<&'static str>) {
    DURATIONS
        .get_or_create(&[("operation", operation)])
        .observe(started.elapsed().as_secs_f64());
    if let Some(reason) = failure {
        FAILURES
            .get_or_create(&[("operation", operation), ("reason", reason)])
            .inc();
    }
}

/// The page of these metrics, after those that are already in `all`.
pub fn render(mut all: Registry, pools: &Pools) -> String {
    let registry = all.sub_registry_with_prefix("croft");
    registry.register(
        "operation_duration_seconds",
        "How long operations took",
        DURATIONS.clone(),
    );
    registry.register(
        "operation_failures",
        "Operations that failed",
        FAILURES.clone(),
    );
    let mut gauge = |name: &str, help: &str| {
        let family = Family::<Vec<(&str, String)>, Gauge>::default();
        registry.register(name, help, family.clone());
        move |labels: &Vec<_>, value: u64| {
            _ = family
                .get_or_create(labels)
                .set(value.try_into().unwrap_or(i64::MAX))
        }
    };
    let healthy = gauge(
        "pool_healthy",
        "Whether the pool can take new volumes, space aside",
    );
    let size = gauge("pool_size_bytes", "The size of the pool's filesystem");
    let used = gauge(
        "pool_used_bytes",
        "What is not free on the pool's filesystem",
    );
    let promised = gauge(
        "pool_promised_bytes",
        "What is promised to volumes and their inodes",
    );
    let room = gauge("pool_available_bytes", "What can still be promised");
    let pool_condition = gauge("pool_condition", "Present while the pool has the condition");
    let volume_condition = gauge(
        "volume_condition",
        "Present while the volume has the condition",
    );
    let used_bytes = gauge("volume_used_bytes", "What the volume uses");
    let limit_bytes = gauge("volume_limit_bytes", "What the volume may use");
    let used_inodes = gauge("volume_used_inodes", "The inodes that the volume uses");
    let limit_inodes = gauge("volume_limit_inodes", "The inodes that the volume may use");

    for pool in pools.iter().map(|pool| pool.name()) {
        let labels = vec![("pool", pool.to_owned())];
        let of_volume = |id: &VolumeId, made_for: ClaimRef| {
            let ClaimRef {
                namespace, name, ..
            } = pools.claim_of(id).unwrap_or(made_for);
            let more = [
                ("volume", id.to_string()),
                ("namespace", namespace),
                ("persistentvolumeclaim", name),
            ];
            [labels.as_slice(), &more].concat()
        };
        let health = pools
            .watch_health()
            .borrow()
            .get(pool)
            .cloned()
            .unwrap_or_default();
        healthy(&labels, health.available.is_some().into());
        for (volume, condition) in health.troubles.keys() {
            let with_reason =
                |labels: Vec<_>| [labels, vec![("reason", format!("{condition:?}"))]].concat();
            match volume {
                Some(id) => volume_condition(&with_reason(of_volume(id, ClaimRef::default())), 1),
                None => pool_condition(&with_reason(labels.clone()), 1),
            }
        }
        let Some(survey) = pools.status_of(pool) else {
            continue;
        };
        size(&labels, survey.size.0);
        used(&labels, survey.used.0);
        promised(&labels, survey.promised.0);
        room(&labels, survey.room.0);
        for (record, usage) in survey.volumes {
            let labels = of_volume(&record.handle, record.origin.claim);
            limit_bytes(&labels, record.limit.bytes.0);
            // Where nothing is counted, no figure is better than a zero.
            if let Some(usage) = usage {
                used_bytes(&labels, usage.bytes.0);
            }
            if record.mode == VolumeKind::Directory {
                limit_inodes(&labels, record.limit.inodes);
                usage
                    .into_iter()
                    .for_each(|usage| used_inodes(&labels, usage.inodes));
            }
        }
    }
    let mut page = String::new();
    text::encode(&mut page, &all).expect("writing to a string cannot fail");
    page
}
