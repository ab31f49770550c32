//! `top`: shows how much I/O each mounted volume or each pool is doing.

use std::{cmp::Reverse, collections::BTreeMap, time::Duration};

use anyhow::Result;
use croft_model::{
    duration,
    protocol::{IoCounters, IoSample, IoSource, NodeWork, VolumeIo},
    quantity::Bytes,
    volume::IoLimits,
};
use serde::Serialize;

use crate::{
    console::warn,
    listing::{Listing, NodeSelector, Row, cell, warn_of_hidden},
    session::Session,
    table::format_size,
};

const EXAMPLES: &str = "Examples:
  # Find the volume that keeps a node's disk busy
  kubectl croft top -A --node worker-3

  # Show each pool's device over ten seconds
  kubectl croft top --pools --interval 10s";

/// The arguments of `top`.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Top {
    /// Show the pools' devices, in place of the volumes.
    #[arg(long)]
    pools: bool,
    /// For how long to measure, up to a minute.
    #[arg(long, value_name = "TIME", default_value = "2s", value_parser = parse_interval)]
    interval: Duration,
    /// What to put the largest of first.
    #[arg(long, default_value = "bytes")]
    sort_by: Order,
    #[command(flatten)]
    selector: NodeSelector,
    #[command(flatten)]
    listing: Listing,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Order {
    Bytes,
    Operations,
}

impl Top {
    /// Measures on every node at once, and prints the busiest first.
    pub async fn run(self, session: &Session) -> Result<()> {
        let (mut inventory, _) = self
            .listing
            .collect_inventory(session, &self.selector)
            .await?;
        let work = NodeWork::SampleIo {
            interval: self.interval,
        };
        let samples = inventory.ask_agents::<IoSample>(session, &work).await?;

        if self.pools {
            let mut rows: Vec<_> = samples
                .iter()
                .flat_map(|(node, sample)| pool_rows(node, sample))
                .collect();
            rows.sort_by_key(|row| row.rates.key(self.sort_by));
            self.listing.print(&rows, &inventory)?;
            return self.listing.require_complete(&inventory);
        }

        let mut rows: Vec<_> = samples
            .iter()
            .flat_map(|(node, sample)| volume_rows(node, sample))
            .collect();
        let total = rows.len();
        rows.retain(|row| session.options.all_namespaces || row.namespace == session.namespace);
        rows.sort_by_key(|row| row.rates.key(self.sort_by));
        self.listing.print(&rows, &inventory)?;
        if rows.iter().any(|row| row.source == PODS) {
            warn(
                "SOURCE pods: a directory has no device, so this is all I/O of its pods on the pool's device",
            );
        }
        warn_of_hidden(session, total - rows.len());
        self.listing.require_complete(&inventory)
    }
}

fn parse_interval(text: &str) -> Result<Duration, String> {
    let interval = duration::parse(text).map_err(|error| error.to_string())?;
    if !(Duration::from_millis(100)..=Duration::from_secs(60)).contains(&interval) {
        return Err("use a time from 100ms to 1m".into());
    }
    Ok(interval)
}

/// The values of `source`.
const DEVICE: &str = "device";
const PODS: &str = "pods";

/// What was done in a second, on average.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Rates {
    read_bytes: u64,
    write_bytes: u64,
    reads: u64,
    writes: u64,
    /// The mean duration of an operation. `None` if there was none, or the kernel does not say.
    latency_micros: Option<u64>,
}

impl Rates {
    fn new(counted: IoCounters, elapsed: Duration, has_time: bool) -> Self {
        let millis = elapsed.as_millis().max(1);
        let per_second = |count: u64| {
            u64::try_from((u128::from(count) * 1000 + millis / 2) / millis).unwrap_or(u64::MAX)
        };
        let sum = |[read, write]: [u64; 2]| read.saturating_add(write);
        let micros = sum(counted.milliseconds).saturating_mul(1000);
        Self {
            read_bytes: per_second(counted.bytes[0]),
            write_bytes: per_second(counted.bytes[1]),
            reads: per_second(counted.operations[0]),
            writes: per_second(counted.operations[1]),
            latency_micros: micros
                .checked_div(sum(counted.operations))
                .filter(|_| has_time),
        }
    }

    fn key(&self, order: Order) -> Reverse<u64> {
        Reverse(match order {
            Order::Bytes => self.read_bytes.saturating_add(self.write_bytes),
            Order::Operations => self.reads.saturating_add(self.writes),
        })
    }

    fn cells(&self) -> Vec<String> {
        vec![
            format_size(Bytes(self.read_bytes)),
            format_size(Bytes(self.write_bytes)),
            self.reads.to_string(),
            self.writes.to_string(),
            cell(self.latency_micros, |micros| {
                format!("{}.{}ms", micros / 1000, micros % 1000 / 100)
            }),
        ]
    }
}

#[derive(Serialize)]
struct PoolRow<'a> {
    node: &'a str,
    pool: &'a str,
    #[serde(flatten)]
    rates: Rates,
}

fn pool_rows<'a>(node: &'a str, sample: &'a IoSample) -> impl Iterator<Item = PoolRow<'a>> {
    sample.after.pools.iter().filter_map(move |after| {
        let before = sample
            .before
            .pools
            .iter()
            .find(|before| before.pool == after.pool)?;
        let rates = Rates::new(after.counters.since(before.counters), sample.elapsed, true);
        Some(PoolRow {
            node,
            pool: &after.pool,
            rates,
        })
    })
}

impl Row for PoolRow<'_> {
    const HEADINGS: &'static [&'static str] = &[
        "NODE", "POOL", "READ/S", "WRITE/S", "READS/S", "WRITES/S", "LATENCY",
    ];
    const NARROW_COLUMNS: usize = 7;

    fn cells(&self) -> Vec<String> {
        [vec![self.node.into(), self.pool.into()], self.rates.cells()].concat()
    }

    fn name(&self) -> Option<String> {
        Some(format!("{}/{}", self.node, self.pool))
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct VolumeRow<'a> {
    namespace: &'a str,
    claim: &'a str,
    volume: &'a str,
    node: &'a str,
    pool: &'a str,
    source: &'static str,
    #[serde(flatten)]
    rates: Rates,
    io_limits: IoLimits,
}

/// Returns a row for each volume. What began or ended during the sample is left out of it.
fn volume_rows<'a>(node: &'a str, sample: &'a IoSample) -> impl Iterator<Item = VolumeRow<'a>> {
    let mut by_volume = BTreeMap::<_, (&VolumeIo, IoCounters)>::new();
    for after in &sample.after.volumes {
        let is_same =
            |before: &&VolumeIo| before.handle == after.handle && before.source == after.source;
        if let Some(before) = sample.before.volumes.iter().find(is_same) {
            let (_, sum) = by_volume
                .entry(&after.handle)
                .or_insert((after, IoCounters::default()));
            *sum = sum.plus(after.counters.since(before.counters));
        }
    }
    by_volume.into_values().map(move |(volume, counted)| {
        let has_device = volume.source == IoSource::Device;
        VolumeRow {
            namespace: &volume.claim.namespace,
            claim: &volume.claim.name,
            volume: volume.handle.as_str(),
            node,
            pool: &volume.pool,
            source: if has_device { DEVICE } else { PODS },
            rates: Rates::new(counted, sample.elapsed, has_device),
            io_limits: volume.limits,
        }
    })
}

impl Row for VolumeRow<'_> {
    const HEADINGS: &'static [&'static str] = &[
        "NAMESPACE",
        "CLAIM",
        "NODE",
        "POOL",
        "SOURCE",
        "READ/S",
        "WRITE/S",
        "READS/S",
        "WRITES/S",
        "LATENCY",
        "LIMITS",
        "VOLUME",
    ];
    const NARROW_COLUMNS: usize = 11;

    fn cells(&self) -> Vec<String> {
        let subject = [
            self.namespace,
            self.claim,
            self.node,
            self.pool,
            self.source,
        ];
        let limits = Some(self.io_limits).filter(|limits| !limits.is_unlimited());
        let rest = vec![
            cell(limits, |limits| limits.to_string()),
            self.volume.into(),
        ];
        [subject.map(String::from).into(), self.rates.cells(), rest].concat()
    }

    fn name(&self) -> Option<String> {
        Some(self.volume.into())
    }
}

#[cfg(test)]
mod tests {
    use croft_model::volume::{ClaimRef, VolumeId};
    use uuid::Uuid;

    use super::*;

    fn written(handle: &str, source: IoSource, operations: u64) -> VolumeIo {
        let mut volume = VolumeIo::new(
            "default",
            VolumeId::new(handle).unwrap(),
            ClaimRef::default(),
            source,
        );
        volume.counters.operations = [0, operations];
        volume.counters.bytes = [0, operations * 4096];
        volume.counters.milliseconds = [0, operations * 3];
        volume
    }

    #[test]
    fn a_row_has_the_rate_of_what_was_there_throughout() {
        let pod = |number| IoSource::Pod(Uuid::from_u128(number));
        let mut sample = IoSample::default();
        sample.elapsed = Duration::from_secs(2);
        sample.before.volumes = vec![
            written("a", IoSource::Device, 100),
            written("b", pod(1), 10),
            written("b", pod(2), 0),
        ];
        sample.after.volumes = vec![
            written("a", IoSource::Device, 300),
            written("b", pod(1), 30),
            written("b", pod(2), 40),
            written("b", pod(3), 5000),
        ];

        let rows: Vec<_> = volume_rows("node", &sample).collect();
        let figures = rows.iter().map(|row| {
            (
                row.source,
                row.rates.writes,
                row.rates.write_bytes,
                row.rates.latency_micros,
            )
        });
        assert_eq!(
            Vec::from_iter(figures),
            [
                (DEVICE, 100, 409_600, Some(3000)),
                (PODS, 30, 122_880, None)
            ]
        );
        crate::listing::assert_documented(&rows[0]);
    }
}
