//! Registers the CSI socket with kubelet, through a second socket in a directory that it watches.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, bail, ensure};
use croft_kube::readiness::TaskStatus;
use croft_model::names::DRIVER;
use tokio::{net::UnixStream, sync::mpsc, time::timeout};
use tonic::{Request, Response, Result, Status, service::Routes};

use super::{
    registration_proto::{
        Empty, PluginInfo, RegistrationStatus,
        registration_server::{Registration, RegistrationServer},
    },
    socket, socket_path,
};
use crate::agent::Agent;

/// How long to wait for the CSI socket to serve, and then again for kubelet to register it.
const REGISTRATION_TIMEOUT: Duration = Duration::from_secs(60);
const CONNECT_PERIOD: Duration = Duration::from_millis(50);

/// Serves the registration socket. The task is ready once kubelet has accepted the driver.
///
/// Kubelet retries a failed registration only for a new socket, so any failure ends this task and
/// its restart makes one. A restarted kubelet registers the existing socket again by itself.
pub async fn register(agent: Arc<Agent>, status: TaskStatus) -> anyhow::Result<()> {
    let kubelet_dir = &agent.config.kubelet_dir;
    let csi_socket = socket_path(kubelet_dir);
    timeout(REGISTRATION_TIMEOUT, wait_until_serving(&csi_socket))
        .await
        .context("the CSI socket is not serving")?;

    // Kubelet sends the percent-encoded path as the HTTP/2 authority. Percent signs are valid there
    // only before an `@`, so the file name has one.
    let path = kubelet_dir.join(format!("plugins_registry/{DRIVER}@reg.sock"));
    let not_registered = format!(
        "kubelet has not registered {}; check that it runs, and the setting kubeletDir",
        path.display()
    );
    status.set_unready(not_registered.clone());

    let (sender, mut reports) = mpsc::unbounded_channel();
    let service = RegistrationService { csi_socket, sender };
    let server = socket::serve(path, Routes::new(RegistrationServer::new(service)))?;
    let follow_reports = async {
        let Ok(mut next_report) = timeout(REGISTRATION_TIMEOUT, reports.recv()).await else {
            bail!(not_registered)
        };
        while let Some(RegistrationStatus { registered, error }) = next_report {
            ensure!(registered, "kubelet refused the registration: {error}");
            status.set_ready();
            next_report = reports.recv().await;
        }
        Ok(())
    };
    tokio::select! {
        outcome = server => outcome,
        outcome = follow_reports => outcome,
    }
}

async fn wait_until_serving(socket: &Path) {
    while UnixStream::connect(socket).await.is_err() {
        tokio::time::sleep(CONNECT_PERIOD).await;
    }
}

struct RegistrationService {
    csi_socket: PathBuf,
    /// Passes kubelet's reports on to [`register`].
    sender: mpsc::UnboundedSender<RegistrationStatus>,
}

#[tonic::async_trait]
impl Registration for RegistrationService {
    async fn get_info(&self, _: Request<Empty>) -> Result<Response<PluginInfo>> {
        Ok(Response::new(PluginInfo {
            kind: "CSIPlugin".into(),
            name: DRIVER.into(),
            endpoint: self.csi_socket.display().to_string(),
            supported_versions: vec!["1.0.0".into()],
        }))
    }

    async fn notify_registration_status(
        &self,
        request: Request<RegistrationStatus>,
    ) -> Result<Response<Empty>> {
        match self.sender.send(request.into_inner()) {
            Ok(()) => Ok(Response::new(Empty {})),
            Err(_) => Err(Status::unavailable("this socket was replaced")),
        }
    }
}
