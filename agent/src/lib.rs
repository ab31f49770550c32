//! The croft agent: node-local Kubernetes volumes as XFS project-quota directories.
//!
//! ```text
//!  API server <-- provisioner --+           +--> kernel (quotas, project ids)
//!  kubelet    --> csi ----------+--> pool --+--> mount, loop devices
//!  kubectl    --> admin --------+
//!  API server <-- discovery --> disks
//!  API server <-- reconciler
//! ```
//!
//! [`pool`] is the only writer of volumes; it is synchronous and knows neither Kubernetes nor gRPC.
//! Everything else runs as a supervised task, so that mounting carries on without the API server.

#![cfg(target_os = "linux")]

pub mod admin;
mod agent;
mod compat;
pub mod csi;
mod health;
mod metrics;
pub mod provisioner;
mod reconciler;
mod supervisor;

use std::sync::Arc;

use anyhow::{Context, Result};
use tokio::signal::unix::{SignalKind, signal};

use crate::supervisor::Supervisor;
pub use crate::{agent::Install, compat::*};
use croft_model::{config::Config, names::Node};

/// Runs every task until SIGTERM or SIGINT. Stopping removes the sockets and leaves all mounts.
pub async fn run(config: Config, node: Node, install: Install) -> Result<()> {
    let mut terminate = signal(SignalKind::terminate()).context("cannot handle SIGTERM")?;
    let mut interrupt = signal(SignalKind::interrupt()).context("cannot handle SIGINT")?;
    let agent = Arc::new(agent::Agent::new(config.clone(), node.clone(), install));
    let pools = agent.pools.clone();
    let mut tasks = Supervisor::default();

    let board = tasks.board();
    tasks.start(
        "health",
        (config.listen, board, pools.clone()),
        health::serve,
    );
    for pool in pools.iter() {
        tasks.start(
            &format!("pool {}", pool.name()),
            (pool.clone(), pools.clone()),
            croft_monitor::monitor,
        );
        if !config.scan.every.is_zero() {
            tasks.start(
                &format!("scan {}", pool.name()),
                (pool.clone(), pools.clone(), config.scan),
                croft_monitor::patrol,
            );
        }
    }
    tasks.start(
        "pool events",
        (node.clone(), pools.clone()),
        croft_monitor::announce,
    );
    tasks.start("csi", agent.clone(), csi::serve);
    tasks.start("registration", agent.clone(), csi::register);
    tasks.start("provisioner", agent.clone(), provisioner::run);
    let desk = Arc::<croft_discovery::WithheldDisks>::default();
    let admin = admin::Admin {
        config: config.clone(),
        pools: pools.clone(),
        board: tasks.board(),
        desk: desk.clone(),
    };
    tasks.start("admin", Arc::new(admin), admin::serve);
    if let Some(config_dir) = agent.config.discovery_dir.clone() {
        let options = croft_discovery::Options {
            config_dir,
            config: agent.config.clone(),
            node: agent.node.clone(),
            client: agent.client.clone(),
            namespace: agent.install.namespace.clone(),
            image: agent.install.image.clone(),
        };
        let handle = croft_discovery::Handle::new(options, desk);
        tasks.start("discovery", handle, croft_discovery::run);
    }
    for kind in reconciler::Kind::ALL {
        let task = reconciler::Task {
            kind,
            agent: agent.clone(),
        };
        tasks.start(&format!("reconciler {kind:?}"), task, reconciler::run);
    }

    tokio::select! {
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    tracing::info!("stopping; mounted volumes stay mounted");
    tasks.stop().await;
    Ok(())
}
