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

pub mod admin;
mod agent;
pub mod cluster;
pub mod config;
pub mod crash;
pub mod csi;
pub mod device;
pub mod discovery;
mod duration;
mod folder;
mod health;
mod kernel;
mod locks;
mod metrics;
pub mod mount;
pub mod names;
pub mod parameters;
pub mod pool;
pub mod pools;
pub mod provisioner;
pub mod quantity;
mod reconciler;
pub mod release;
mod supervisor;
mod tree;
pub mod volume;

use std::sync::Arc;

use anyhow::{Context, Result};
use tokio::signal::unix::{SignalKind, signal};

pub use crate::{agent::Install, kernel::share_heap};
use crate::{config::Config, names::Node, pools::Pools, supervisor::Supervisor};

/// Runs every task until SIGTERM or SIGINT. Stopping removes the sockets and leaves all mounts.
pub async fn run(config: Config, node: Node, install: Install) -> Result<()> {
    let mut terminate = signal(SignalKind::terminate()).context("cannot handle SIGTERM")?;
    let mut interrupt = signal(SignalKind::interrupt()).context("cannot handle SIGINT")?;
    let pools = Arc::new(Pools::new(&config));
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
            pools::monitor,
        );
        if !config.scan.every.is_zero() {
            tasks.start(
                &format!("scan {}", pool.name()),
                (pool.clone(), pools.clone(), config.scan),
                pools::patrol,
            );
        }
    }
    tasks.start(
        "pool events",
        (node.clone(), pools.clone()),
        pools::announce,
    );
    tasks.start(
        "csi",
        (config.clone(), node.clone(), pools.clone()),
        csi::serve,
    );
    tasks.start("registration", config.kubelet_dir.clone(), csi::register);
    tasks.start(
        "provisioner",
        (node.clone(), pools.clone()),
        provisioner::run,
    );
    let desk = Arc::<discovery::Desk>::default();
    let admin = admin::Admin {
        config: config.clone(),
        pools: pools.clone(),
        board: tasks.board(),
        desk: desk.clone(),
    };
    tasks.start("admin", Arc::new(admin), admin::serve);
    let agent = Arc::new(agent::Agent {
        config,
        node,
        install,
    });
    if let Some(folder) = agent.config.discovery_dir.clone() {
        tasks.start(
            "discovery",
            (folder, agent.clone(), Arc::default(), desk),
            discovery::run,
        );
    }
    for kind in reconciler::Kind::ALL {
        tasks.start(
            &format!("reconciler {kind:?}"),
            (kind, agent.clone(), pools.clone()),
            reconciler::run,
        );
    }

    tokio::select! {
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
    }
    tracing::info!("stopping; mounted volumes stay mounted");
    tasks.stop().await;
    Ok(())
}

/// Property tests try the same cases on every run.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    }
}
