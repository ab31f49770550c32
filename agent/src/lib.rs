//! The croft agent: node-local Kubernetes volumes with enforced sizes.
//!
//! One agent runs on each node. [`run_with`] starts the tasks below. A task that fails is restarted and
//! leaves the others running, so volumes can be mounted while the API server is unreachable.
//!
//! | Task | Code | Job |
//! |---|---|---|
//! | `provisioner` | [`provisioner`] | Creates, expands and deletes this node's volumes |
//! | `csi`, `registration` | [`csi`] | Mounts volumes for kubelet, and registers the driver |
//! | `reconciler KIND` | `croft-reconciler` | Maintains StorageClasses and the other built-in objects |
//! | `classes` | `croft-kube` | Watches StorageClasses for the provisioner and the reconciler |
//! | `labeller` | `croft-labeller` | With `watchByLabel`, labels PVCs and PVs for their nodes |
//! | `pool NAME` | `croft-monitor` | Checks one pool's health and available space |
//! | `scan NAME` | `croft-monitor` | Searches one pool for files that have left their quota |
//! | `pool events` | `croft-monitor` | Reports the health of pools and volumes as events |
//! | `node labels` | `croft-monitor` | Matches each pool's `nodeSelector` against the Node |
//! | `devices` | `croft-devices` | Formats and mounts the disks of device pools |
//! | `I/O limits` | `croft-io` | Keeps the kernel's limits as the volumes' records say |
//! | `snapshots` | `croft-snapshot` | Takes and deletes this node's VolumeSnapshots |
//! | `snapshot API` | `croft-snapshot` | Notices when the snapshot CRDs come or go |
//! | `discovery` | `croft-discovery` | Publishes and cleans disks that an administrator prepared |
//! | `admin` | [`admin`], `croft-admin` | Serves the requests of `kubectl croft` |
//! | `health` | `health`, `metrics` | Serves `/healthz`, `/readyz` and `/metrics` |
//!
//! The tasks are built on the crates in `agent/crates`. Each depends only on crates above it here.
//!
//! | Crate | Job |
//! |---|---|
//! | `croft-model` | Defines names, sizes, volume records and settings |
//! | `croft-stream` | Defines the format in which a tree of files travels |
//! | `croft-sys` | Calls Linux: quotas, mounts and loop devices. It has the only `unsafe` code |
//! | `croft-pool` | Is the only writer of volumes. It is synchronous, with no API client or gRPC |
//! | `croft-kube` | Reads, watches and changes Kubernetes API objects |
//! | `croft-monitor` | Holds a node's pools, and tracks their health |
//! | `croft-snapshot` | Serves the VolumeSnapshot API |
//! | `croft-transfer` | Carries volumes between agents |
//! | `croft-discovery` | Publishes and cleans static disks |
//! | `croft-devices` | Formats and mounts the disks of device pools |
//! | `croft-io` | Limits and counts the I/O of volumes |
//! | `croft-labeller` | Labels PVCs and PVs with the node that must watch them |
//! | `croft-reconciler` | Keeps the built-in cluster objects as declared |
//! | `croft-admin` | Carries out the requests of the kubectl plugin |
//! | `croft-archive` | Turns a stream into a tar archive, and back |
//! | `croft-ctl` | Implements the kubectl plugin |
//!
//! The other public modules of this crate re-export those crates under their released names.

// On other systems the library is empty, so that `cargo install` can build the kubectl plugin.
#![cfg(target_os = "linux")]

pub mod admin;
mod agent;
mod compat;
pub mod csi;
mod health;
mod metrics;
pub mod provisioner;

use std::sync::Arc;

use anyhow::{Context, Result};
use croft_kube::classes;
pub use croft_kube::install::Install;
use croft_kube::supervisor::Supervisor;
use croft_model::{
    config::{Config, Settings},
    names::Node,
};
use croft_monitor::{emit_health_events, follow_node_labels, monitor_pool, scan_quotas};
use croft_pool::Pool;
use tokio::signal::unix::{SignalKind, signal};

use crate::agent::Agent;
pub use crate::compat::*;

/// Like [`run_with`], with only the released settings.
pub async fn run(config: Config, node: Node, install: Install) -> Result<()> {
    run_with(config.into(), node, install).await
}

/// Runs every task until SIGTERM or SIGINT. Stopping removes the sockets and leaves all mounts.
pub async fn run_with(settings: Settings, node: Node, install: Install) -> Result<()> {
    let mut terminate = signal(SignalKind::terminate()).context("cannot handle SIGTERM")?;
    let mut interrupt = signal(SignalKind::interrupt()).context("cannot handle SIGINT")?;
    let agent = Arc::new(Agent::new(settings, node, install));

    let mut tasks = Supervisor::new(agent.clone(), agent.readiness.clone());
    tasks.start("health", health::serve);
    start_pool_tasks(&mut tasks, &agent);
    tasks.start("csi", csi::serve);
    tasks.start("registration", csi::register);
    tasks.start("classes", |agent, status| {
        classes::watch(agent.client.clone(), agent.classes.clone(), status)
    });
    start_labeller(&mut tasks, &agent);
    tasks.start("provisioner", provisioner::run);
    tasks.start("admin", admin::serve);
    start_snapshots(&mut tasks);
    start_discovery(&mut tasks, &agent);
    start_reconcilers(&mut tasks, &agent);

    // A disk that is attached later gives the node another pool.
    let mut roster = agent.pools.watch_roster();
    let mut monitored = 0;
    loop {
        for pool in agent.pools.known().skip(monitored) {
            start_monitoring(&mut tasks, &agent, pool);
            monitored += 1;
        }
        tokio::select! {
            _ = roster.changed() => {}
            _ = terminate.recv() => break,
            _ = interrupt.recv() => break,
        }
    }
    tracing::info!("stopping; mounted volumes stay mounted");
    tasks.stop().await;
    Ok(())
}

/// Starts a pool's monitor and its quota scan.
fn start_monitoring(tasks: &mut Supervisor<Agent>, agent: &Agent, pool: &Arc<Pool>) {
    let monitored = pool.clone();
    tasks.start(&format!("pool {}", pool.name()), move |agent, status| {
        monitor_pool(monitored.clone(), agent.pools.clone(), status)
    });

    let scan = agent.config.scan;
    if !scan.every.is_zero() {
        let scanned = pool.clone();
        tasks.start(&format!("scan {}", pool.name()), move |agent, status| {
            scan_quotas(scanned.clone(), agent.pools.clone(), scan, status)
        });
    }
}

/// Starts the tasks that work for all pools.
fn start_pool_tasks(tasks: &mut Supervisor<Agent>, agent: &Agent) {
    tasks.start("pool events", |agent, status| {
        let client = agent.client.clone();
        emit_health_events(client, agent.node.clone(), agent.pools.clone(), status)
    });
    tasks.start("I/O limits", |agent, status| {
        croft_io::limits::enforce(agent.pools.clone(), status)
    });
    if agent
        .pools
        .entries()
        .iter()
        .any(|entry| !entry.node_selector.is_empty())
    {
        tasks.start("node labels", |agent, status| {
            let node = agent.node.name.clone();
            follow_node_labels(agent.client.clone(), node, agent.pools.clone(), status)
        });
    }
    if agent.devices.are_configured() {
        tasks.start("devices", async |agent: Arc<Agent>, status| {
            agent
                .devices
                .run(agent.client.clone(), &agent.node.name, status)
                .await
        });
    }
}

/// Starts a task for each kind of built-in object.
fn start_reconcilers(tasks: &mut Supervisor<Agent>, agent: &Agent) {
    let context = Arc::new(croft_reconciler::Context {
        config: agent.config.clone(),
        node: agent.node.clone(),
        install: agent.install.clone(),
        view_rules: include_str!("../deploy/chart/files/view-rules.json"),
        pools: agent.pools.clone(),
        client: agent.client.clone(),
        classes: agent.classes.clone(),
        snapshots: agent.snapshots.clone(),
    });
    for kind in croft_reconciler::Kind::ALL {
        let context = context.clone();
        tasks.start(&format!("reconciler {kind:?}"), move |_, status| {
            croft_reconciler::run(kind, context.clone(), status)
        });
    }
}

/// Starts the labeller, if the agents watch by label.
fn start_labeller(tasks: &mut Supervisor<Agent>, agent: &Agent) {
    let Some(labeller) = agent.labeller.clone() else {
        return;
    };
    tasks.start("labeller", move |agent, status| {
        let labeller = labeller.clone();
        async move {
            let client = agent.client.get().await?;
            let namespace = &agent.install.namespace;
            labeller.run(client, namespace, &agent.node, status).await
        }
    });
}

/// Starts the tasks of VolumeSnapshots. They rest until the cluster has the CRDs.
fn start_snapshots(tasks: &mut Supervisor<Agent>) {
    tasks.start("snapshot API", async |agent: Arc<Agent>, status| {
        agent.snapshots.detect(agent.client.clone(), status).await
    });
    tasks.start("snapshots", async |agent: Arc<Agent>, status| {
        let client = agent.client.clone();
        croft_snapshot::run(&agent.snapshots, client, &agent.node, &agent.pools, status).await
    });
}

/// Starts static discovery, if it is configured.
fn start_discovery(tasks: &mut Supervisor<Agent>, agent: &Agent) {
    let Some(config_dir) = agent.config.discovery_dir.clone() else {
        return;
    };
    let options = croft_discovery::Options {
        config_dir,
        config: agent.config.clone(),
        node: agent.node.clone(),
        client: agent.client.clone(),
        namespace: agent.install.namespace.clone(),
        image: agent.install.image.clone(),
    };
    let handle = croft_discovery::Handle::new(options, agent.withheld_disks.clone());
    tasks.start("discovery", move |_, status| {
        croft_discovery::run(handle.clone(), status)
    });
}
