//! The CSI socket, and its registration with kubelet.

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
}

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use tonic::service::Routes;

use self::proto::{
    controller_server::ControllerServer, identity_server::IdentityServer, node_server::NodeServer,
};
pub use self::registration::proto as registration_proto;
pub(crate) use self::registration::register;
use crate::agent::Agent;
use croft_kube::readiness::TaskStatus;
use croft_model::names::DRIVER;

fn socket_path(kubelet_dir: &Path) -> PathBuf {
    kubelet_dir.join("plugins").join(DRIVER).join("csi.sock")
}

pub(crate) async fn serve(agent: Arc<Agent>, status: TaskStatus) -> anyhow::Result<()> {
    let config = &agent.config;
    let node = agent.node.clone();
    let pools = agent.pools.clone();
    let (path, controller) = (socket_path(&config.kubelet_dir), config.csi_controller);
    let mut routes = Routes::new(IdentityServer::new(identity::Service { controller }))
        .add_service(NodeServer::new(node::Service::new(
            config.kubelet_dir.clone(),
            node.clone(),
            pools.clone(),
        )));
    if controller {
        routes = routes.add_service(ControllerServer::new(controller::Service { node, pools }));
    }
    let server = socket::serve(path, routes)?;
    status.set_ready();
    server.await
}
