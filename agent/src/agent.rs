//! The settings and the state that the agent's tasks share.

use std::sync::Arc;

use croft_discovery::WithheldDisks;
use croft_kube::{client::SharedClient, readiness::Readiness};
use croft_model::{config::Config, names::Node};
use croft_monitor::Pools;
use croft_snapshot::SnapshotApi;
use tokio::sync::watch;

use crate::classes::Classes;

/// How the agent was installed. The chart sets every field.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct Install {
    /// The namespace that croft is installed in.
    #[arg(long, env = "MY_NAMESPACE", default_value = "croft")]
    pub namespace: String,
    /// The container image that the agent runs, as written in the chart's ConfigMap.
    #[arg(long, env = "MY_IMAGE")]
    pub image: Option<String>,
    /// The agent's pod, which owns this node's CSIStorageCapacity objects.
    #[arg(long, env = "MY_POD_NAME", requires = "pod_uid")]
    pub pod_name: Option<String>,
    /// The UID of the agent's pod.
    #[arg(long, env = "MY_POD_UID")]
    pub pod_uid: Option<String>,
}

/// What every task is given. It outlives the restart of any task.
pub struct Agent {
    pub config: Config,
    pub node: Node,
    pub install: Install,
    pub pools: Arc<Pools>,
    pub client: SharedClient,
    /// The cluster's StorageClasses, for the tasks that subscribe to them.
    pub classes: watch::Sender<Classes>,
    pub snapshots: SnapshotApi,
    /// Which tasks are not ready, and why.
    pub readiness: Readiness,
    /// The static disks that discovery gives no PV, which an administrator can list and clean.
    pub withheld_disks: Arc<WithheldDisks>,
}

impl Agent {
    /// Sets up the shared state, without touching a disk or the API server.
    pub fn new(config: Config, node: Node, install: Install) -> Self {
        Self {
            pools: Arc::new(Pools::new(&config)),
            client: SharedClient::default(),
            classes: watch::Sender::default(),
            snapshots: SnapshotApi::default(),
            readiness: Readiness::default(),
            withheld_disks: Arc::default(),
            config,
            node,
            install,
        }
    }
}
