//! Finds, formats and mounts the disks of the pools of the type device.
//!
//! A disk is formatted only if it is blank, unused and named by an entry of `pools`. A record on
//! the node is written first, and the filesystem is labelled as unfinished until just before its
//! first mount. So only a filesystem that has never held data is ever formatted again.
//!
//! | Module | Job |
//! |---|---|
//! | `links` | Finds the paths in the host's `/dev` that lead to each device |
//! | `usage` | Says what is using a device |
//! | `survey` | Gathers all that is known of each device, and writes nothing |
//! | `plan` | Decides what to do with a device, with no I/O |
//! | `record` | Remembers the disks that hold this node's pools |
//! | `pass` | Carries the plan out, and tells each pool where its disk is |
//! | `events` | Reports on the Node which disks were formatted, and which were left alone |
//! | `requests` | Takes a disk up or gives a pool up, at an administrator's request |

mod events;
mod links;
mod pass;
mod plan;
mod record;
mod requests;
mod survey;
mod usage;

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use croft_kube::{client::SharedClient, readiness::TaskStatus};
use croft_model::{
    config::{Config, DevicePattern, PoolEntry, PoolType},
    protocol::DiskReport,
};
use croft_monitor::Pools;
use tokio::{sync::Mutex, time::timeout};

use self::{
    events::Announcer,
    pass::Formats,
    plan::Context,
    record::Records,
    survey::{Depth, Probes},
};

/// The time between two passes.
const PERIOD: Duration = Duration::from_secs(5);
/// The same, while a blank disk is about to be formatted.
const SETTLE_TIME: Duration = Duration::from_secs(1);

/// The block devices of a node.
pub struct Devices {
    config: Config,
    pools: Arc<Pools>,
    /// Whoever looks at the devices holds this, so that nothing acts on an outdated survey.
    probes: Mutex<Probes>,
    formats: Arc<std::sync::Mutex<Formats>>,
}

impl Devices {
    /// Touches no device.
    pub fn new(config: Config, pools: Arc<Pools>) -> Self {
        Self {
            config,
            pools,
            probes: Mutex::default(),
            formats: Arc::default(),
        }
    }

    /// Returns true if there is work for [`run`](Self::run).
    pub fn are_configured(&self) -> bool {
        self.entries().next().is_some()
    }

    /// Keeps the disks formatted and mounted. Mounting needs no API server.
    pub async fn run(&self, client: SharedClient, node: &str, status: TaskStatus) -> Result<()> {
        let mut announcer = Announcer::new(client, node);
        let mut roster = self.pools.watch_roster();
        loop {
            let outcome = self.run_pass().await?;
            self.pools.set_disks_listed();
            status.set_ready();
            let is_settling = outcome.is_settling;
            announcer.announce(outcome);

            if is_settling {
                tokio::time::sleep(SETTLE_TIME).await;
            } else {
                timeout(PERIOD, roster.changed()).await.ok();
            }
        }
    }

    /// Says what happens to each device, as if a further entry of `pools` had the patterns `trial`.
    pub async fn list(&self, trial: &[DevicePattern]) -> Result<Vec<DiskReport>> {
        let mut probes = self.probes.lock().await;
        let records = Records::load(&self.config).await?;
        let found = self.survey(&mut probes, trial, Depth::Everything).await?;
        let context = self.context(&records, &found);
        let reports = found
            .iter()
            .map(|device| plan::report(device, &context, trial));
        Ok(reports.collect())
    }

    /// Returns the entries of `pools` that have the type device.
    fn entries(&self) -> impl Iterator<Item = &PoolEntry> {
        let entries = self.pools.entries().iter();
        entries.filter(|entry| entry.pool_type == PoolType::Device)
    }

    fn context<'a>(&'a self, records: &'a Records, found: &'a [plan::Device]) -> Context<'a> {
        let entries = self
            .entries()
            .map(|entry| (entry, self.pools.is_selected(entry)));
        Context {
            entries: entries.collect(),
            records: &records.all,
            named_by_pvs: self.pools.named_by_pvs(),
            devices: found,
        }
    }
}
