//! The `writes` benchmark: a driver's API writes for each provisioned volume, and while idle.
//!
//! The counts come from the API server's `apiserver_request_total`, which covers all clients.

use std::time::Duration;

use anyhow::{Result, ensure};
use tokio::time::sleep;

use super::context::BenchContext;
use super::footprint::SETTLE_TIME;
use super::results::{Figure, Skip};
use super::{floor, latency};
use crate::api::StatusError;
use crate::prometheus::{self, Series};

/// How long to count the accepted writes of an idle driver.
const IDLE_TIME: Duration = Duration::from_secs(20);
/// How long to count its attempted writes: longer than the period of any task that could write.
const LONG_IDLE_TIME: Duration = Duration::from_secs(65);

const STORAGE_GROUP: &str = "storage.k8s.io";
/// The resources outside [`STORAGE_GROUP`] that a driver may write to.
const CORE_RESOURCES: [&str; 4] = [
    "persistentvolumes",
    "persistentvolumeclaims",
    "events",
    "configmaps",
];

/// Counts of write requests from all clients.
#[derive(Debug, Default, PartialEq)]
struct WriteCounts {
    /// Accepted writes to PVCs and PVs, and new events. Repeats of an event are left out, since
    /// their number depends on timing.
    volumes: f64,
    /// Accepted writes to CSIStorageCapacity objects.
    capacity: f64,
    /// Accepted writes to the rest of `storage.k8s.io`.
    other_storage: f64,
    /// Writes to all of the above, to ConfigMaps and to any event, whether accepted or not.
    attempts: f64,
}

impl WriteCounts {
    fn parse(metrics: &str) -> Self {
        let mut counts = Self::default();
        for Series { labels, value } in prometheus::series(metrics, "apiserver_request_total") {
            let label = |name: &str| labels.get(name).map_or("", String::as_str);
            let resource = label("resource");
            let verb = label("verb");
            let in_storage_group = label("group") == STORAGE_GROUP;

            let is_relevant = in_storage_group || CORE_RESOURCES.contains(&resource);
            let is_read = matches!(verb, "GET" | "LIST" | "WATCH");
            if !is_relevant || is_read {
                continue;
            }
            counts.attempts += value;

            let accepted = label("code").starts_with('2');
            if !accepted {
                continue;
            }
            match resource {
                "persistentvolumes" | "persistentvolumeclaims" => counts.volumes += value,
                "events" if verb == "POST" => counts.volumes += value,
                "csistoragecapacities" => counts.capacity += value,
                _ if in_storage_group => counts.other_storage += value,
                _ => {}
            }
        }
        counts
    }

    /// Reads the API server's totals. Fails with [`Skip`] if it refuses to serve its metrics.
    async fn read(bench: &BenchContext<'_>) -> Result<Self> {
        match bench.api.text("/metrics").await {
            Ok(metrics) => Ok(Self::parse(&metrics)),
            Err(error) if error.is::<StatusError>() => {
                Err(Skip(format!("the API server refuses /metrics: {error}")).into())
            }
            Err(error) => Err(error),
        }
    }

    /// Returns the writes that were made since the totals in `before` were read.
    async fn read_since(bench: &BenchContext<'_>, before: &Self) -> Result<Self> {
        let now = Self::read(bench).await?;
        Ok(Self {
            volumes: now.volumes - before.volumes,
            capacity: now.capacity - before.capacity,
            other_storage: now.other_storage - before.other_storage,
            attempts: now.attempts - before.attempts,
        })
    }
}

/// Runs the `writes` benchmark.
pub async fn run(bench: &BenchContext<'_>) -> Result<()> {
    // If the metrics cannot be read, skip the benchmark before creating anything.
    WriteCounts::read(bench).await?;

    measure_provisioning(bench).await?;
    measure_idle(bench).await
}

/// Records the driver's writes for each provisioned volume.
///
/// The metrics do not say which client wrote. Kubernetes' own share is therefore taken from the
/// floor's PVCs: it is all of their writes, except the floor's one write that creates each PV.
async fn measure_provisioning(bench: &BenchContext<'_>) -> Result<()> {
    const FLOOR_WRITES_PER_PVC: f64 = 1.0;

    let count_floor_writes = count_provisioning_writes(bench, &bench.floor_class);
    let baseline = floor::serve_during(bench, count_floor_writes).await?;
    // Without this, a server that lacks the metric would give perfect figures.
    ensure!(
        baseline.volumes > 0.0,
        "the API server's metrics count no write"
    );
    let measured = count_provisioning_writes(bench, &bench.class).await?;
    let pvcs = f64::from(bench.options.samples);

    let driver_writes = (measured.volumes - baseline.volumes) / pvcs + FLOOR_WRITES_PER_PVC;
    let figure = Figure::new("a provision", "writes", vec![driver_writes]);
    bench.record(figure.with_baseline(floor::BASELINE_NAME, vec![FLOOR_WRITES_PER_PVC]));

    let name = "a provision, to capacity";
    bench.record(Figure::new(name, "writes", vec![measured.capacity / pvcs]));
    Ok(())
}

/// Binds `--samples` PVCs of `class`, one after another, and returns the writes made meanwhile.
async fn count_provisioning_writes(bench: &BenchContext<'_>, class: &str) -> Result<WriteCounts> {
    latency::warm_up(bench, class).await?;
    sleep(SETTLE_TIME).await;

    let before = WriteCounts::read(bench).await?;
    for _ in 0..bench.options.samples {
        bench.bind_new_pvc(class).await?;
    }
    sleep(SETTLE_TIME).await;
    WriteCounts::read_since(bench, &before).await
}

/// Records the writes that are made while no PVC changes.
async fn measure_idle(bench: &BenchContext<'_>) -> Result<()> {
    let before = WriteCounts::read(bench).await?;

    sleep(IDLE_TIME).await;
    let writes = WriteCounts::read_since(bench, &before).await?;
    let accepted = writes.volumes + writes.capacity + writes.other_storage;
    let name = format!("at rest for {IDLE_TIME:?}");
    bench.record(Figure::new(&name, "writes", vec![accepted]));

    sleep(LONG_IDLE_TIME - IDLE_TIME).await;
    let writes = WriteCounts::read_since(bench, &before).await?;
    let name = format!("at rest for {LONG_IDLE_TIME:?}, refused ones too");
    bench.record(Figure::new(&name, "writes", vec![writes.attempts]));
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_writes_about_storage_count() {
        let series = [
            r#"{code="201",group="",resource="persistentvolumes",verb="POST"} 1"#,
            concat!(
                r#"{code="200",group="",resource="persistentvolumeclaims","#,
                r#"subresource="status",verb="PUT"} 2"#,
            ),
            r#"{code="201",group="",resource="events",verb="POST"} 4"#,
            r#"{code="200",group="storage.k8s.io",resource="csistoragecapacities",verb="PATCH"} 8"#,
            r#"{code="200",group="storage.k8s.io",resource="csidrivers",verb="APPLY"} 16"#,
            r#"{code="200",group="",resource="events",verb="PATCH"} 100"#,
            r#"{code="409",group="",resource="persistentvolumes",verb="PUT"} 100"#,
            r#"{code="200",group="",resource="persistentvolumes",verb="GET"} 100"#,
            r#"{code="200",group="coordination.k8s.io",resource="leases",verb="PUT"} 100"#,
        ];
        let lines = series.map(|series| format!("apiserver_request_total{series}\n"));

        let expected = WriteCounts {
            volumes: 7.0,
            capacity: 8.0,
            other_storage: 16.0,
            attempts: 231.0,
        };
        assert_eq!(WriteCounts::parse(&lines.concat()), expected);
    }
}
