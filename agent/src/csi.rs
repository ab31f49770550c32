//! The CSI socket, and its registration with kubelet.

mod identity;
mod node;
mod registration;
mod request;
mod socket;

/// The generated CSI bindings.
pub mod proto {
    tonic::include_proto!("csi.v1");
}

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use tonic::service::Routes;

use self::proto::{identity_server::IdentityServer, node_server::NodeServer};
pub use self::registration::proto as registration_proto;
pub(crate) use self::registration::register;
use crate::{
    names::{DRIVER, Node},
    pools::Pools,
    supervisor::Status,
};

fn socket_path(kubelet_dir: &Path) -> PathBuf {
    kubelet_dir.join("plugins").join(DRIVER).join("csi.sock")
}

pub(crate) async fn serve(
    (kubelet_dir, node, pools): (PathBuf, Node, Arc<Pools>),
    status: Status,
) -> anyhow::Result<()> {
    let path = socket_path(&kubelet_dir);
    let node = NodeServer::new(node::Service::new(kubelet_dir, node, pools));
    let server = socket::serve(path, Routes::new(IdentityServer::new(identity::Service)).add_service(node))?;
    status.up();
    server.await
}
