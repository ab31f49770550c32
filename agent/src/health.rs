//! The endpoints that kubelet probes. Neither touches a disk or the API server.

use std::net::SocketAddr;

use anyhow::{Context, Result};
use axum::{Router, extract::State, http::StatusCode, routing::get};
use tokio::net::TcpListener;

use crate::supervisor::{Board, Status};

pub async fn serve((address, board): (SocketAddr, Board), status: Status) -> Result<()> {
    let listener = TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))?;
    tracing::info!(address = %listener.local_addr()?, "serving health");
    let routes = Router::new().route("/healthz", get(async || "ok\n")).route("/readyz", get(ready));
    status.up();
    axum::serve(listener, routes.with_state(board)).await.context("the health server failed")
}

async fn ready(State(board): State<Board>) -> (StatusCode, String) {
    match board.problems().as_slice() {
        [] => (StatusCode::OK, "ok\n".into()),
        problems => (StatusCode::SERVICE_UNAVAILABLE, problems.join("\n") + "\n"),
    }
}
