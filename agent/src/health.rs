//! The HTTP endpoints for kubelet's probes and for Prometheus. None touches a disk or the API
//! server.

use std::{io, net::SocketAddr, sync::Arc};

use anyhow::{Context, Result};
use axum::{
    Router,
    extract::State,
    http::{StatusCode, header::CONTENT_TYPE},
    response::IntoResponse,
    routing::get,
};
use croft_kube::readiness::TaskStatus;
use tokio::net::TcpListener;

use crate::{agent::Agent, metrics};

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// Serves `/healthz`, `/readyz` and `/metrics`.
pub async fn serve(agent: Arc<Agent>, status: TaskStatus) -> Result<()> {
    let address = agent.config.listen;
    let listener = listen(address).with_context(|| format!("cannot listen on {address}"))?;
    tracing::info!(address = %listener.local_addr()?, "serving health");

    let routes = Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(readiness_page))
        .route("/metrics", get(metrics_page));
    status.set_ready();
    axum::serve(listener, routes.with_state(agent))
        .await
        .context("the health server failed")
}

fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let listener = croft_sys::net::listen(address)?;
    listener.set_nonblocking(true)?;
    TcpListener::from_std(listener)
}

async fn readiness_page(State(agent): State<Arc<Agent>>) -> (StatusCode, String) {
    match agent.readiness.problems().as_slice() {
        [] => (StatusCode::OK, "ok\n".into()),
        problems => (StatusCode::SERVICE_UNAVAILABLE, problems.join("\n") + "\n"),
    }
}

async fn metrics_page(State(agent): State<Arc<Agent>>) -> impl IntoResponse {
    let page = metrics::render(&agent.pools);
    ([(CONTENT_TYPE, OPEN_METRICS)], page)
}

#[cfg(test)]
mod tests {
    use rstest::rstest;
    use tokio::net::TcpStream;

    use super::*;

    /// This test needs a machine whose loopback interface has `::1`.
    #[rstest]
    #[case("0.0.0.0:0", &["127.0.0.1", "::1"])]
    #[case("[::]:0", &["127.0.0.1", "::1"])]
    #[case("127.0.0.1:0", &["127.0.0.1"])]
    #[tokio::test]
    async fn an_unspecified_address_serves_both_families(
        #[case] address: SocketAddr,
        #[case] expected: &[&str],
    ) {
        let listener = listen(address).unwrap();
        let port = listener.local_addr().unwrap().port();

        let mut reached = Vec::new();
        for host in ["127.0.0.1", "::1"] {
            if TcpStream::connect((host, port)).await.is_ok() {
                reached.push(host);
            }
        }
        assert_eq!(reached, expected);
    }
}
