//! Listens for an administrator's requests, which `croft-admin` carries out.

use std::{pin::pin, sync::Arc};

use anyhow::Result;
use croft_admin::{Admin, serve_connection, socket_path};
pub use croft_admin::{relay, relay_with_input};
use croft_kube::readiness::TaskStatus;
pub use croft_model::protocol;

use crate::{agent::Agent, csi::socket};

/// Serves the admin socket. Fails if someone removes it, so that a restart creates it again.
pub(crate) async fn serve(agent: Arc<Agent>, status: TaskStatus) -> Result<()> {
    let admin = Arc::new(Admin {
        config: agent.config.clone(),
        pools: agent.pools.clone(),
        devices: agent.devices.clone(),
        transfers: agent.transfers.clone(),
        readiness: agent.readiness.clone(),
        withheld_disks: agent.withheld_disks.clone(),
    });
    let (listener, socket_file) = socket::listen(socket_path(&agent.config))?;
    status.set_ready();

    let mut removed = pin!(socket_file.removed());
    loop {
        let (stream, _) = tokio::select! {
            accepted = listener.accept() => accepted?,
            outcome = &mut removed => return outcome,
        };
        tokio::spawn(serve_connection(admin.clone(), stream));
    }
}
