//! Who this agent is.

use std::sync::Arc;

use croft_kube::client::SharedClient;
use croft_model::{config::Config, names::Node};
use croft_monitor::Pools;

/// How the agent was installed. The chart sets all of it.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct Install {
    /// The namespace that croft is installed in.
    #[arg(long, env = "MY_NAMESPACE", default_value = "croft")]
    pub namespace: String,
    /// The image that the agent runs, as the chart's ConfigMap spells it.
    #[arg(long, env = "MY_IMAGE")]
    pub image: Option<String>,
    /// The agent's pod, which owns this node's CSIStorageCapacity objects.
    #[arg(long, env = "MY_POD_NAME", requires = "pod_uid")]
    pub pod_name: Option<String>,
    /// The UID of that pod.
    #[arg(long, env = "MY_POD_UID")]
    pub pod_uid: Option<String>,
}

/// The settings and the state that the agent's tasks share.
pub struct Agent {
    pub config: Config,
    pub node: Node,
    pub install: Install,
    pub pools: Arc<Pools>,
    pub client: SharedClient,
}

impl Agent {
    pub fn new(config: Config, node: Node, install: Install) -> Self {
        Self {
            pools: Arc::new(Pools::new(&config)),
            client: SharedClient::default(),
            config,
            node,
            install,
        }
    }
}
