//! Registering with kubelet, which finds the socket by watching its folder.

/// The generated registration bindings.
pub mod proto {
    tonic::include_proto!("pluginregistration");
}

use std::{path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, bail, ensure};
use tokio::{net::UnixStream, sync::mpsc, time::timeout};
use tonic::{Request, Response, Result, service::Routes};

use self::proto::{
    Empty, Info, Outcome,
    registration_server::{Registration, RegistrationServer},
};
use super::socket;
use crate::agent::Agent;
use croft_kube::readiness::TaskStatus;
use croft_model::names::DRIVER;

const PATIENCE: Duration = Duration::from_secs(60);

struct Service {
    endpoint: PathBuf,
    outcomes: mpsc::UnboundedSender<Outcome>,
}

#[tonic::async_trait]
impl Registration for Service {
    async fn get_info(&self, _: Request<Empty>) -> Result<Response<Info>> {
        Ok(Response::new(Info {
            kind: "CSIPlugin".into(),
            name: DRIVER.into(),
            endpoint: self.endpoint.display().to_string(),
            supported_versions: vec!["1.0.0".into()],
        }))
    }

    async fn notify_registration_status(
        &self,
        request: Request<Outcome>,
    ) -> Result<Response<Empty>> {
        let sent = self.outcomes.send(request.into_inner());
        sent.map(|()| Response::new(Empty {}))
            .map_err(|_| tonic::Status::unavailable("this socket was replaced"))
    }
}

/// Kubelet retries a failed registration only for a new socket, so any failure ends this task and
/// its restart makes one. A restarted kubelet registers the existing socket again by itself.
pub async fn register(agent: Arc<Agent>, status: TaskStatus) -> anyhow::Result<()> {
    let kubelet_dir = &agent.config.kubelet_dir;
    let endpoint = super::socket_path(kubelet_dir);
    let serving = async {
        while UnixStream::connect(&endpoint).await.is_err() {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    };
    timeout(PATIENCE, serving)
        .await
        .context("the CSI socket is not serving")?;

    // Kubelet sends the percent-encoded path as the HTTP/2 authority, which is valid only before an `@`.
    let path = kubelet_dir
        .join("plugins_registry")
        .join(format!("{DRIVER}@reg.sock"));
    let waiting = format!(
        "kubelet has not registered {}; check that it runs, and the setting kubeletDir",
        path.display()
    );
    status.set_unready(waiting.clone());
    let (outcomes, mut received) = mpsc::unbounded_channel();
    let server = socket::serve(
        path,
        Routes::new(RegistrationServer::new(Service { endpoint, outcomes })),
    )?;
    let follow = async {
        let Ok(mut next) = timeout(PATIENCE, received.recv()).await else {
            bail!(waiting)
        };
        while let Some(outcome) = next {
            ensure!(
                outcome.registered,
                "kubelet refused the registration: {}",
                outcome.error
            );
            status.set_ready();
            next = received.recv().await;
        }
        Ok(())
    };
    tokio::select! {
        outcome = server => outcome,
        outcome = follow => outcome,
    }
}
