//! Discovery's metrics, under the names and labels that the static provisioner gives them.

use std::{sync::LazyLock, time::Duration};

use prometheus_client::{
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};

use crate::pv::VolumeMode;

type Labels = Vec<(&'static str, String)>;
type Labelled<M> = LazyLock<Family<Labels, M>>;

/// The `capacity` label is a disk's size, rounded up to a multiple of this many gibibytes.
const CAPACITY_STEP_GIB: u64 = 500;

static CAPACITY: Labelled<Gauge> = LazyLock::new(Family::default);
static PUBLISHED: Labelled<Counter> = LazyLock::new(Family::default);
static PUBLISH_SECONDS: Labelled<Histogram> = LazyLock::new(duration_histograms);
static CLEANED: Labelled<Counter> = LazyLock::new(Family::default);
static CLEAN_FAILURES: Labelled<Counter> = LazyLock::new(Family::default);
static CLEAN_SECONDS: Labelled<Histogram> = LazyLock::new(duration_histograms);
static CLEANERS_RUNNING: LazyLock<Gauge> = LazyLock::new(Gauge::default);
static CLEANERS_SUCCEEDED: LazyLock<Gauge> = LazyLock::new(Gauge::default);
static CLEANERS_FAILED: LazyLock<Gauge> = LazyLock::new(Gauge::default);

fn duration_histograms() -> Family<Labels, Histogram> {
    Family::new_with_constructor(|| Histogram::new(exponential_buckets(0.01, 4.0, 12)))
}

/// Adds discovery's metrics to `registry`.
pub fn register(registry: &mut Registry) {
    let registry = registry.sub_registry_with_prefix("local_volume_provisioner");
    registry.register(
        "persistentvolume_capacity_bytes",
        "The size of the disks that have a PV",
        CAPACITY.clone(),
    );
    registry.register(
        "persistentvolume_discovery",
        "PVs published",
        PUBLISHED.clone(),
    );
    registry.register(
        "persistentvolume_discovery_duration_seconds",
        "How long publishing took",
        PUBLISH_SECONDS.clone(),
    );
    registry.register("persistentvolume_delete", "Disks cleaned", CLEANED.clone());
    registry.register(
        "persistentvolume_delete_failed",
        "Attempts to clean that failed",
        CLEAN_FAILURES.clone(),
    );
    registry.register(
        "persistentvolume_delete_duration_seconds",
        "How long cleaning took",
        CLEAN_SECONDS.clone(),
    );
    registry.register(
        "proctable_running",
        "Cleaners at work",
        CLEANERS_RUNNING.clone(),
    );
    registry.register(
        "proctable_succeeded",
        "Cleaners that succeeded",
        CLEANERS_SUCCEEDED.clone(),
    );
    registry.register(
        "proctable_failed",
        "Cleaners that failed",
        CLEANERS_FAILED.clone(),
    );
}

fn mode_labels(mode: VolumeMode) -> Labels {
    vec![("mode", mode.as_str().into())]
}

/// Sets the total size of the disks that have a PV of this mode.
pub(crate) fn set_capacity(mode: VolumeMode, bytes: u64) {
    let bytes = i64::try_from(bytes).unwrap_or(i64::MAX);
    CAPACITY.get_or_create(&mode_labels(mode)).set(bytes);
}

/// Counts a PV that was published.
pub(crate) fn record_published(mode: VolumeMode, elapsed: Duration) {
    let labels = mode_labels(mode);
    PUBLISHED.get_or_create(&labels).inc();
    PUBLISH_SECONDS
        .get_or_create(&labels)
        .observe(elapsed.as_secs_f64());
}

/// The metrics of one attempt to clean a disk.
pub(crate) struct CleaningMetrics {
    labels: Labels,
}

impl CleaningMetrics {
    /// Counts an attempt as running. `runner` is the `type` label: "job" or "process".
    pub fn start(mode: VolumeMode, runner: &str) -> Self {
        let mut labels = mode_labels(mode);
        labels.push(("type", runner.into()));
        CLEANERS_RUNNING.inc();
        Self { labels }
    }

    /// Counts the attempt as a success. `program` is the configured cleaner, or empty.
    pub fn succeeded(mut self, disk_size: u64, program: String, elapsed: Duration) {
        CLEANERS_RUNNING.dec();
        CLEANERS_SUCCEEDED.inc();
        CLEANED.get_or_create(&self.labels).inc();

        let gibibytes = disk_size.div_ceil(CAPACITY_STEP_GIB << 30) * CAPACITY_STEP_GIB;
        self.labels.push(("capacity", format!("{gibibytes}G")));
        self.labels.push(("cleanup_command", program));
        CLEAN_SECONDS
            .get_or_create(&self.labels)
            .observe(elapsed.as_secs_f64());
    }

    /// Counts the attempt as a failure.
    pub fn failed(self) {
        CLEANERS_RUNNING.dec();
        CLEANERS_FAILED.inc();
        CLEAN_FAILURES.get_or_create(&self.labels).inc();
    }
}
