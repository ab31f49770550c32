//! The settings and the state that the agent's tasks share.

use std::{sync::Arc, time::Duration};

use croft_devices::Devices;
use croft_discovery::WithheldDisks;
use croft_kube::{classes::Classes, client::SharedClient, install::Install, readiness::Readiness};
use croft_labeller::Labeller;
use croft_model::{
    config::{Config, Settings},
    names::Node,
};
use croft_monitor::Pools;
use croft_snapshot::SnapshotApi;
use croft_transfer::Transfers;
use tokio::sync::watch;

/// What every task is given. It outlives the restart of any task.
pub struct Agent {
    pub config: Config,
    /// The longest time for which a PVC's annotation can have its volume kept.
    pub max_keep_deleted_for: Duration,
    pub node: Node,
    pub install: Install,
    pub pools: Arc<Pools>,
    pub devices: Arc<Devices>,
    pub client: SharedClient,
    /// The cluster's StorageClasses, for the tasks that subscribe to them.
    pub classes: watch::Sender<Classes>,
    /// Present if the agent watches only the PVCs and PVs that are labelled for its node.
    pub labeller: Option<Arc<Labeller>>,
    pub snapshots: Arc<SnapshotApi>,
    pub transfers: Arc<Transfers>,
    /// Which tasks are not ready, and why.
    pub readiness: Readiness,
    /// The static disks that discovery gives no PV, which an administrator can list and clean.
    pub withheld_disks: Arc<WithheldDisks>,
}

impl Agent {
    /// Sets up the shared state, without touching a disk or the API server.
    pub fn new(settings: impl Into<Settings>, node: Node, install: Install) -> Self {
        let settings = settings.into();
        let pools = Arc::new(Pools::with_settings(&settings));
        let config = settings.config;
        Self {
            max_keep_deleted_for: settings.max_keep_deleted_for,
            devices: Arc::new(Devices::new(config.clone(), pools.clone())),
            transfers: Arc::new(Transfers::new(node.clone(), pools.clone(), config.listen)),
            pools,
            client: SharedClient::default(),
            classes: watch::Sender::default(),
            labeller: settings.watch_by_label.then(Arc::default),
            snapshots: Arc::default(),
            readiness: Readiness::default(),
            withheld_disks: Arc::default(),
            config,
            node,
            install,
        }
    }
}
