//! The static provisioner's metrics, under its names.

use std::sync::LazyLock;

use prometheus_client::{
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};

type By<M> = LazyLock<Family<Vec<(&'static str, String)>, M>>;

pub static CAPACITY: By<Gauge> = LazyLock::new(Family::default);
pub static DISCOVERED: By<Counter> = LazyLock::new(Family::default);
pub static DISCOVERY_SECONDS: By<Histogram> =
    LazyLock::new(|| Family::new_with_constructor(seconds));
pub static DELETED: By<Counter> = LazyLock::new(Family::default);
pub static DELETE_FAILED: By<Counter> = LazyLock::new(Family::default);
pub static DELETE_SECONDS: By<Histogram> = LazyLock::new(|| Family::new_with_constructor(seconds));
pub static RUNNING: LazyLock<Gauge> = LazyLock::new(Gauge::default);
pub static SUCCEEDED: LazyLock<Gauge> = LazyLock::new(Gauge::default);
pub static FAILED: LazyLock<Gauge> = LazyLock::new(Gauge::default);

fn seconds() -> Histogram {
    Histogram::new(exponential_buckets(0.01, 4.0, 12))
}

pub fn mode(block: bool) -> (&'static str, String) {
    ("mode", if block { "Block" } else { "Filesystem" }.into())
}

pub fn register(registry: &mut Registry) {
    let all = registry.sub_registry_with_prefix("local_volume_provisioner");
    all.register(
        "persistentvolume_capacity_bytes",
        "The size of the disks that have a PV",
        CAPACITY.clone(),
    );
    all.register(
        "persistentvolume_discovery",
        "PVs published",
        DISCOVERED.clone(),
    );
    all.register(
        "persistentvolume_discovery_duration_seconds",
        "How long publishing took",
        DISCOVERY_SECONDS.clone(),
    );
    all.register("persistentvolume_delete", "Disks cleaned", DELETED.clone());
    all.register(
        "persistentvolume_delete_failed",
        "Attempts to clean that failed",
        DELETE_FAILED.clone(),
    );
    all.register(
        "persistentvolume_delete_duration_seconds",
        "How long cleaning took",
        DELETE_SECONDS.clone(),
    );
    all.register("proctable_running", "Cleaners at work", RUNNING.clone());
    all.register(
        "proctable_succeeded",
        "Cleaners that succeeded",
        SUCCEEDED.clone(),
    );
    all.register("proctable_failed", "Cleaners that failed", FAILED.clone());
}
