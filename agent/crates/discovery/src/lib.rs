//! Publishes disks that an administrator prepared as `local` PVs, and cleans them between tenants.
//!
//! A record on the node tracks each disk's PV. A disk is cleaned only if its record says that the
//! PV was released, and is published only if it was cleaned or is found blank.
//!
//! | Module | Job |
//! |---|---|
//! | [`settings`] | Reads the static provisioner's ConfigMap |
//! | `record` | Stores each disk's state on the node |
//! | `watches`, `controller` | Keep the Node, the PVs and the records up to date |
//! | `scan`, [`disk`], `signature` | Find the disks, and what is on them |
//! | `plan`, `pv` | Decide each disk's next step, and read and build PVs, with no I/O |
//! | `pass` | Carries out the next step for every disk, once a second |
//! | `overlap`, `publish`, `host_use` | Check a disk before it gets a PV, and until that is bound |
//! | `worker`, `cleaning`, [`cleaner`], `job` | Clean disks in the background |
//! | `first_offer` | Gives a cleaned filesystem its first owner, mode, ACLs and flags |
//! | `reserved` | Says which devices are discovery's, so that no pool formats one |
//! | `withheld` | Lists the disks that get no PV, and takes requests to clean them |
//! | `backoff`, [`metrics`] | Delay the retries of a disk, and count the work |

mod backoff;
pub mod cleaner;
mod cleaning;
mod controller;
pub mod disk;
mod first_offer;
mod host_use;
mod job;
pub mod metrics;
mod overlap;
mod pass;
mod plan;
mod publish;
mod pv;
mod record;
mod reserved;
mod scan;
pub mod settings;
mod signature;
mod watches;
mod withheld;
mod worker;

use std::{path::PathBuf, sync::Arc, time::Duration};

use anyhow::Result;
use croft_kube::{client::SharedClient, readiness::TaskStatus};
use croft_model::{config::Config, names::Node};
use tokio::{
    sync::Mutex,
    time::{Instant, sleep_until},
};

use self::{
    controller::{Controller, ProcessState},
    watches::{Change, Watches},
};
pub use self::{reserved::Reserved, scan::with_timeout, withheld::WithheldDisks};

/// The time from the end of one pass to the start of the next.
const PASS_PERIOD: Duration = Duration::from_secs(1);
/// The longest wait for a pass after one of this node's PVs has changed.
const PV_CHANGE_DELAY: Duration = Duration::from_millis(100);

/// What discovery takes from the agent's settings.
pub struct Options {
    /// The directory where the static provisioner's ConfigMap is mounted.
    pub config_dir: PathBuf,
    /// The agent's configuration, for its pools, its state directory and kubelet's directory.
    pub config: Config,
    /// The node that the agent runs on.
    pub node: Node,
    /// The agent's API client.
    pub client: SharedClient,
    /// The namespace for cleaning Jobs.
    pub namespace: String,
    /// The container image that the agent runs, and that cleaning Jobs run by default.
    pub image: Option<String>,
}

impl Options {
    /// Returns the path at which the agent sees `stateDir`.
    fn state_dir(&self) -> PathBuf {
        self.config.on_host(&self.config.state_dir)
    }
}

/// The parts of discovery that outlive a restart of [`run`]. Clones share them.
#[derive(Clone)]
pub struct Handle {
    options: Arc<Options>,
    withheld: Arc<WithheldDisks>,
    state: Arc<Mutex<ProcessState>>,
}

impl Handle {
    /// Prepares discovery, which will list the disks that it withholds in `withheld`.
    pub fn new(options: Options, withheld: Arc<WithheldDisks>) -> Self {
        Self {
            options: Arc::new(options),
            withheld,
            state: Arc::default(),
        }
    }
}

/// Runs discovery until it fails. While a watch is down, the task is not ready and makes no pass.
pub async fn run(handle: Handle, status: TaskStatus) -> Result<()> {
    let client = handle.options.client.get().await?;
    let mut watches = Watches::start(&client, &handle.options.node.name);
    let mut controller = Controller::load(handle, client).await?;
    let mut next_pass = Instant::now();

    loop {
        // A pass takes a PV that is not cached for deleted, so it needs complete lists.
        let is_current = watches.problem().is_none();
        if let Some(problem) = watches.problem() {
            status.set_unready(problem.into());
        }
        let change = tokio::select! {
            change = watches.next_change() => change,
            () = sleep_until(next_pass), if is_current => {
                controller.reload_settings().await?;
                controller.run_pass().await?;
                status.set_ready();
                controller.remove_startup_taint().await;
                next_pass = Instant::now() + PASS_PERIOD;
                continue;
            }
        };

        match change {
            Some(Change::NodeApplied(node)) => controller.observe_node(*node)?,
            Some(Change::NodeDeleted) => controller.node = None,
            Some(Change::Pv(event)) => {
                let concerns_node = controller.observe_pv(*event).await?;
                if concerns_node {
                    next_pass = next_pass.min(Instant::now() + PV_CHANGE_DELAY);
                }
            }
            None => {}
        }
    }
}
