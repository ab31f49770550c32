//! The settings and the state that the agent's tasks share.

use std::{sync::Arc, time::Duration};

use croft_devices::Devices;
use croft_discovery::WithheldDisks;
use croft_kube::{client::SharedClient, readiness::Readiness};
use croft_model::{
    config::{Config, Settings},
    names::Node,
};
use croft_monitor::Pools;
use croft_snapshot::SnapshotApi;
use croft_transfer::Transfers;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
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

impl Install {
    /// Returns a reference to the agent's pod, for the objects that are to go with it.
    pub(crate) fn pod_as_owner(&self) -> Option<OwnerReference> {
        Some(OwnerReference {
            api_version: "v1".into(),
            kind: "Pod".into(),
            name: self.pod_name.clone()?,
            uid: self.pod_uid.clone()?,
            ..OwnerReference::default()
        })
    }
}

/// What every task is given. It outlives the restart of any task.
pub struct Agent {
    pub config: Config,
    /// The longest time for which a PVC's annotation can have its volume kept.
    pub max_keep_deleted_for: Duration,
    pub node: Node,
    pub install: Install,
    pub pools: Arc<Pools>,
    pub devices: Devices,
    pub client: SharedClient,
    /// The cluster's StorageClasses, for the tasks that subscribe to them.
    pub classes: watch::Sender<Classes>,
    pub snapshots: SnapshotApi,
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
            devices: Devices::new(config.clone(), pools.clone()),
            transfers: Arc::new(Transfers::new(node.clone(), pools.clone(), config.listen)),
            pools,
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
