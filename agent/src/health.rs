//! The HTTP endpoints for kubelet's probes and for Prometheus. None touches a disk or the API
//! server.

use std::sync::Arc;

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
    let listener = TcpListener::bind(address)
        .await
        .with_context(|| format!("cannot listen on {address}"))?;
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
