//! Serves the CSI services on a Unix socket, and registers that socket with kubelet.
//!
//! | Module | Job |
//! |---|---|
//! | `identity`, `node`, `controller` | The three CSI services |
//! | `request` | Checks requests, and converts between CSI's values and croft's |
//! | `stats` | Measures the usage and the condition of a published volume |
//! | `registration` | Tells kubelet about the CSI socket |
//! | `socket` | Creates and removes socket files |

mod controller;
mod identity;
mod node;
mod registration;
mod request;
pub(crate) mod socket;
mod stats;

/// The generated CSI bindings.
pub mod proto {
    tonic::include_proto!("csi.v1");
    pub use crate::compat::released_csi_proto::*;
}

/// The generated bindings of kubelet's plugin registration API.
pub mod registration_proto {
    tonic::include_proto!("pluginregistration");
    pub use crate::compat::released_registration_proto::*;
}

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use croft_kube::readiness::TaskStatus;
use croft_model::names::DRIVER;
use tonic::service::Routes;

pub(crate) use self::registration::register;
use self::{
    controller::{ControllerServer, ControllerService},
    identity::IdentityService,
    node::NodeService,
    proto::{identity_server::IdentityServer, node_server::NodeServer},
};
use crate::agent::Agent;

/// Serves the CSI socket. The Controller service is on only if the configuration asks for it.
pub(crate) async fn serve(agent: Arc<Agent>, status: TaskStatus) -> anyhow::Result<()> {
    let has_controller = agent.config.csi_controller;
    let mut routes = Routes::new(IdentityServer::new(IdentityService { has_controller }))
        .add_service(NodeServer::new(NodeService::new(agent.clone())));
    if has_controller {
        routes = routes.add_service(ControllerServer::new(ControllerService::new(agent.clone())));
    }

    let server = socket::serve(socket_path(&agent.config.kubelet_dir), routes)?;
    status.set_ready();
    server.await
}

fn socket_path(kubelet_dir: &Path) -> PathBuf {
    kubelet_dir.join("plugins").join(DRIVER).join("csi.sock")
}
