//! The Prometheus gauges of pools and volumes, made from the last checks. Touches no disk.

use croft_model::volume::{ClaimRef, Record, State, VolumeId};
use croft_pool::{PoolStatus, SnapshotFigures};
use prometheus_client::{
    metrics::{family::Family, gauge::Gauge},
    registry::Registry,
};

use crate::{Health, Pools};

/// The labels of one series.
pub type Labels = Vec<(&'static str, String)>;

/// Adds the gauges to `registry`, with their current values.
///
/// The gauges are never updated. Call this with a new registry for each scrape, so that a deleted
/// volume leaves no series behind.
pub fn register_gauges(registry: &mut Registry, pools: &Pools) {
    let gauges = Gauges::register(registry);
    for pool in pools.iter() {
        let name = pool.name();
        gauges.set_health(pools, name, &pools.health_of(name));
        if let Some(status) = pools.status_of(name) {
            gauges.set_status(pools, name, status);
            gauges.set_snapshots(name, &pools.snapshots_of(name));
        }
    }
}

/// One metric, with a series for each set of labels.
struct GaugeFamily(Family<Labels, Gauge>);

impl GaugeFamily {
    fn set(&self, labels: &Labels, value: u64) {
        let value = i64::try_from(value).unwrap_or(i64::MAX);
        self.0.get_or_create(labels).set(value);
    }
}

struct Gauges {
    pool_healthy: GaugeFamily,
    pool_retired: GaugeFamily,
    pool_size: GaugeFamily,
    pool_used: GaugeFamily,
    pool_allocated: GaugeFamily,
    pool_available: GaugeFamily,
    pool_condition: GaugeFamily,
    pool_snapshots: GaugeFamily,
    pool_snapshot_bytes: GaugeFamily,
    volume_condition: GaugeFamily,
    volume_used_bytes: GaugeFamily,
    volume_limit_bytes: GaugeFamily,
    volume_used_inodes: GaugeFamily,
    volume_limit_inodes: GaugeFamily,
    volume_info: GaugeFamily,
}

impl Gauges {
    /// Registers the gauges, in the order in which the page lists them.
    fn register(registry: &mut Registry) -> Self {
        let mut gauge = |name: &str, help: &str| {
            let family = Family::<Labels, Gauge>::default();
            registry.register(name, help, family.clone());
            GaugeFamily(family)
        };
        Self {
            pool_healthy: gauge(
                "pool_healthy",
                "Whether the pool is usable, even if it is full or retired",
            ),
            pool_retired: gauge("pool_retired", "Present while the pool is retired"),
            pool_size: gauge("pool_size_bytes", "The size of the pool's filesystem"),
            pool_used: gauge(
                "pool_used_bytes",
                "What is not free on the pool's filesystem",
            ),
            pool_allocated: gauge(
                "pool_promised_bytes",
                "What is promised to volumes and their inodes",
            ),
            pool_available: gauge("pool_available_bytes", "What can still be promised"),
            pool_condition: gauge("pool_condition", "Present while the pool has the condition"),
            pool_snapshots: gauge("pool_snapshots", "The number of snapshots in each state"),
            pool_snapshot_bytes: gauge("pool_snapshot_bytes", "What is promised to snapshots"),
            volume_condition: gauge(
                "volume_condition",
                "Present while the volume has the condition",
            ),
            volume_used_bytes: gauge("volume_used_bytes", "What the volume uses"),
            volume_limit_bytes: gauge("volume_limit_bytes", "What the volume may use"),
            volume_used_inodes: gauge("volume_used_inodes", "The inodes that the volume uses"),
            volume_limit_inodes: gauge("volume_limit_inodes", "The inodes that the volume may use"),
            volume_info: gauge(
                "volume_info",
                "Always 1, with the volume's state, class and kind",
            ),
        }
    }

    fn set_health(&self, pools: &Pools, pool: &str, health: &Health) {
        let is_usable = health.available.is_some();
        self.pool_healthy.set(&pool_labels(pool), is_usable.into());
        if health.is_retired {
            self.pool_retired.set(&pool_labels(pool), 1);
        }

        for problem in health.problems.keys() {
            let reason = ("reason", problem.condition.reason().to_owned());
            if let Some(id) = &problem.volume {
                let mut labels = volume_labels(pool, id, pools.claim_of(id).unwrap_or_default());
                labels.push(reason);
                self.volume_condition.set(&labels, 1);
            } else {
                let mut labels = pool_labels(pool);
                labels.push(reason);
                self.pool_condition.set(&labels, 1);
            }
        }
    }

    fn set_snapshots(&self, pool: &str, figures: &SnapshotFigures) {
        self.pool_snapshot_bytes
            .set(&pool_labels(pool), figures.reserved.0);
        for (state, count) in [
            ("ready", figures.ready),
            ("unfinished", figures.unfinished.len() as u64),
            ("damaged", figures.damaged),
        ] {
            let mut labels = pool_labels(pool);
            labels.push(("state", state.into()));
            self.pool_snapshots.set(&labels, count);
        }
    }

    fn set_status(&self, pools: &Pools, pool: &str, status: PoolStatus) {
        let labels = pool_labels(pool);
        self.pool_size.set(&labels, status.size.0);
        self.pool_used.set(&labels, status.used.0);
        self.pool_allocated.set(&labels, status.promised.0);
        self.pool_available.set(&labels, status.room.0);

        for (record, used) in status.volumes {
            // A volume without a PV is labelled with the PVC that it was created for.
            let claim = pools.claim_of(&record.handle);
            let claim = claim.unwrap_or_else(|| record.origin.claim.clone());
            let labels = volume_labels(pool, &record.handle, claim);

            let mut info = labels.clone();
            let state = state_label(&record, pools.is_bound(&record.handle));
            info.push(("state", state.into()));
            info.push(("storageclass", record.origin.class));
            info.push(("kind", record.mode.kind().into()));
            self.volume_info.set(&info, 1);

            let limit = record.limit;
            let has_inode_quota = !record.mode.is_file_backed();

            self.volume_limit_bytes.set(&labels, limit.bytes.0);
            if has_inode_quota {
                self.volume_limit_inodes.set(&labels, limit.inodes);
            }

            // Usage that nothing counts gets no series, since a zero would mislead.
            let Some(used) = used else {
                continue;
            };
            self.volume_used_bytes.set(&labels, used.bytes.0);
            if has_inode_quota {
                self.volume_used_inodes.set(&labels, used.inodes);
            }
        }
    }
}

fn state_label(record: &Record, is_bound: bool) -> &'static str {
    match record.state {
        State::Creating => "creating",
        State::Deleting => "deleting",
        State::Complete if is_bound => "bound",
        State::Complete if record.deleted_at.is_some() => "deleted",
        State::Complete => "unbound",
    }
}

fn pool_labels(pool: &str) -> Labels {
    vec![("pool", pool.to_owned())]
}

/// Returns the labels that every series about a volume has.
pub fn volume_labels(pool: &str, id: &VolumeId, claim: ClaimRef) -> Labels {
    vec![
        ("pool", pool.to_owned()),
        ("volume", id.to_string()),
        ("namespace", claim.namespace),
        ("persistentvolumeclaim", claim.name),
    ]
}

#[cfg(test)]
mod tests {
    use std::time::SystemTime;

    use croft_kube::testing::{id, record};
    use croft_model::{config::Config, quantity::Bytes, volume::Amount};
    use prometheus_client::encoding::text;

    use super::*;
    use crate::health::{Condition, Findings, Precision, Problem};

    #[test]
    fn names_labels_and_order_stay_as_released() {
        let config = Config::parse("pools: [{name: p, type: filesystem, path: /p}]").unwrap();
        let pools = Pools::new(&config);
        let used = Amount {
            bytes: Bytes(5),
            inodes: 6,
        };
        let status = PoolStatus {
            size: Bytes(1),
            used: Bytes(2),
            promised: Bytes(3),
            room: Bytes(4),
            exhausted: None,
            volumes: vec![(record(), Some(used))],
            untidy: [].into(),
            damaged: [].into(),
        };
        let mut snapshots = SnapshotFigures::default();
        snapshots.ready = 7;
        snapshots.damaged = 8;
        snapshots.reserved = Bytes(9);
        pools.set_status("p", Some(status), snapshots);
        let problems = [
            Problem::of_pool(Condition::PoolFull),
            Problem::of_volume(&id(), Condition::VolumeFull),
        ];
        let findings = Findings::from(problems.map(|problem| (problem, String::new())));
        let now = SystemTime::UNIX_EPOCH;
        let health = Health::default().next(Some(Bytes(4)), Precision::Exact, findings, now);
        pools.health.send_replace([("p".into(), health)].into());

        let mut registry = Registry::default();
        register_gauges(&mut registry, &pools);
        let mut page = String::new();
        text::encode(&mut page, &registry).unwrap();

        let lines = page.lines().filter(|line| !line.starts_with('#'));
        let (mut of_snapshots, series): (Vec<_>, Vec<_>) =
            lines.partition(|line| line.starts_with("pool_snapshot"));
        let pool = r#"pool="p""#;
        let no_pvc = r#"pool="p",volume="pvc-c1",namespace="",persistentvolumeclaim="""#;
        let volume = r#"pool="p",volume="pvc-c1",namespace="db",persistentvolumeclaim="data""#;
        let info = r#"state="creating",storageclass="local",kind="directory""#;
        let expected = [
            format!("pool_healthy{{{pool}}} 1"),
            format!("pool_size_bytes{{{pool}}} 1"),
            format!("pool_used_bytes{{{pool}}} 2"),
            format!("pool_promised_bytes{{{pool}}} 3"),
            format!("pool_available_bytes{{{pool}}} 4"),
            format!("pool_condition{{{pool},reason=\"PoolFull\"}} 1"),
            format!("volume_condition{{{no_pvc},reason=\"VolumeFull\"}} 1"),
            format!("volume_used_bytes{{{volume}}} 5"),
            format!("volume_limit_bytes{{{volume}}} 2147483648"),
            format!("volume_used_inodes{{{volume}}} 6"),
            format!("volume_limit_inodes{{{volume}}} 1048576"),
            format!("volume_info{{{volume},{info}}} 1"),
        ];
        assert_eq!(series, expected);

        // The series of one family have no order.
        of_snapshots.sort_unstable();
        let expected = [
            format!("pool_snapshot_bytes{{{pool}}} 9"),
            format!("pool_snapshots{{{pool},state=\"damaged\"}} 8"),
            format!("pool_snapshots{{{pool},state=\"ready\"}} 7"),
            format!("pool_snapshots{{{pool},state=\"unfinished\"}} 0"),
        ];
        assert_eq!(of_snapshots, expected);
    }
}
