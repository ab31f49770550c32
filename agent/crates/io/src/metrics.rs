//! Reports the I/O counters and limits to Prometheus.

use std::sync::atomic::AtomicU64;

use croft_model::protocol::{IoCounters, IoFigures, IoSource, VolumeIo};
use croft_monitor::{Labels, volume_labels};
use prometheus_client::{
    metrics::{counter::Counter, family::Family, gauge::Gauge},
    registry::Registry,
};

/// The values of the label `direction`, in the order of the pairs in [`IoCounters`].
const DIRECTIONS: [&str; 2] = ["read", "write"];

/// The counters of one type of subject.
#[derive(Default)]
struct Counters {
    bytes: Family<Labels, Counter>,
    operations: Family<Labels, Counter>,
    seconds: Family<Labels, Counter<f64, AtomicU64>>,
}

impl Counters {
    /// `names` are those of the bytes, of the operations and, if the kernel counts it, of the time.
    fn register(registry: &mut Registry, names: &[&str], subject: &str) -> Self {
        let counters = Self::default();
        let help = format!("The bytes {subject}");
        registry.register(names[0], help, counters.bytes.clone());
        let help = format!("The operations {subject}");
        registry.register(names[1], help, counters.operations.clone());
        if let Some(name) = names.get(2) {
            let help = format!("The summed durations of the operations {subject}");
            registry.register(*name, help, counters.seconds.clone());
        }
        counters
    }

    fn set(&self, labels: &Labels, counters: IoCounters) {
        for (index, labels) in by_direction(labels).enumerate() {
            self.bytes
                .get_or_create(&labels)
                .inc_by(counters.bytes[index]);
            self.operations
                .get_or_create(&labels)
                .inc_by(counters.operations[index]);
            self.seconds
                .get_or_create(&labels)
                .inc_by(counters.milliseconds[index] as f64 / 1000.0);
        }
    }
}

/// Adds the metrics to `registry`. Call this with a new registry for each scrape.
pub fn register(registry: &mut Registry, figures: &IoFigures) {
    let of_pools = Counters::register(
        registry,
        &["pool_io_bytes", "pool_io_operations", "pool_io_seconds"],
        "of the pool's device",
    );
    let of_volumes = Counters::register(
        registry,
        &[
            "volume_io_bytes",
            "volume_io_operations",
            "volume_io_seconds",
        ],
        "of the volume's own device",
    );
    let of_pods = Counters::register(
        registry,
        &["volume_pod_io_bytes", "volume_pod_io_operations"],
        "of a directory volume's pod on the pool's device",
    );
    let bandwidth = Family::<Labels, Gauge>::default();
    registry.register(
        "volume_io_limit_bytes",
        "The most bytes in a second",
        bandwidth.clone(),
    );
    let iops = Family::<Labels, Gauge>::default();
    registry.register(
        "volume_io_limit_operations",
        "The most operations in a second",
        iops.clone(),
    );

    for pool in &figures.pools {
        of_pools.set(&vec![("pool", pool.pool.clone())], pool.counters);
    }
    for VolumeIo {
        pool,
        handle,
        claim,
        limits,
        source,
        counters,
        ..
    } in &figures.volumes
    {
        let mut labels = volume_labels(pool, handle, claim.clone());
        if let IoSource::Pod(uid) = source {
            labels.push(("pod_uid", uid.to_string()));
            of_pods.set(&labels, *counters);
            continue;
        }
        of_volumes.set(&labels, *counters);
        set_limits(
            &bandwidth,
            &labels,
            [limits.read_bandwidth, limits.write_bandwidth],
        );
        set_limits(&iops, &labels, [limits.read_iops, limits.write_iops]);
    }
}

fn set_limits(gauges: &Family<Labels, Gauge>, labels: &Labels, limits: [Option<u64>; 2]) {
    for (labels, limit) in by_direction(labels).zip(limits) {
        if let Some(limit) = limit {
            gauges
                .get_or_create(&labels)
                .set(limit.try_into().unwrap_or(i64::MAX));
        }
    }
}

fn by_direction(labels: &Labels) -> impl Iterator<Item = Labels> {
    DIRECTIONS
        .into_iter()
        .map(|direction| [&labels[..], &[("direction", direction.into())]].concat())
}
