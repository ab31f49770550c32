//! The endpoints for kubelet and Prometheus. None touches a disk or the API server.

use std::{net::SocketAddr, sync::Arc};

use anyhow::{Context, Result};
use axum::{
    Router,
    extract::State,
    http::{StatusCode, header::CONTENT_TYPE},
    routing::get,
};
use prometheus_client::registry::Registry;
use tokio::net::TcpListener;

use crate::metrics;
use croft_discovery as discovery;
use croft_kube::readiness::{Readiness, TaskStatus};
use croft_monitor::Pools;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub async fn serve(
    (address, board, pools): (SocketAddr, Readiness, Arc<Pools>),
    status: TaskStatus,
) -> Result<()> {
    let listener = TcpListener::bind(address)
        .await
        .with_context(|| format!("cannot listen on {address}"))?;
    tracing::info!(address = %listener.local_addr()?, "serving health");
    let routes = Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(ready));
    let routes = routes.route(
        "/metrics",
        get(async move || ([(CONTENT_TYPE, OPEN_METRICS)], page(&pools))),
    );
    status.set_ready();
    axum::serve(listener, routes.with_state(board))
        .await
        .context("the health server failed")
}

fn page(pools: &Pools) -> String {
    let mut all = Registry::default();
    discovery::metrics::register(&mut all);
    metrics::render(all, pools)
}

async fn ready(State(board): State<Readiness>) -> (StatusCode, String) {
    match board.problems().as_slice() {
        [] => (StatusCode::OK, "ok\n".into()),
        problems => (StatusCode::SERVICE_UNAVAILABLE, problems.join("\n") + "\n"),
    }
}
