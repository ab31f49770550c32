//! The default backend: a native control plane, and a virtual machine with its own kernel for each node.
//!
//! ```text
//! host 127.0.0.1:port --forwarder--> | network namespace, with no route out
//!                                    | 10.77.0.1   API server (also the `kubernetes` Service address)
//!                                    | 10.77.0.1N  node N: the cluster's network
//!                                    | 10.79.0.1N  node N: the harness's shell
//! ```

pub mod accelerator;
mod control_plane;
mod disks;
mod machine;
pub mod network;
mod pki;
mod qmp;

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use async_trait::async_trait;
use futures::future::{try_join, try_join_all};
use serde::{Deserialize, Serialize};

use self::accelerator::Accelerator;
use self::machine::Machine;
use self::network::Network;
use super::{Cluster, Fault, Need};
use crate::image::{Builder, IMPORT, Image};
use crate::ledger::Ledger;
use crate::process::{self, Output, PATIENCE, Script, command};
use crate::progress;

#[derive(Clone, Serialize, Deserialize)]
pub struct Qemu {
    dir: PathBuf,
    network: Network,
    nodes: u8,
    kubernetes: PathBuf,
    etcd: PathBuf,
    node_image: PathBuf,
    accelerator: Accelerator,
    /// The number of the one machine in view.
    #[serde(skip)]
    only: Option<u8>,
}

impl Qemu {
    pub async fn start(
        dir: &Path,
        name: &str,
        nodes: u8,
        kubernetes: PathBuf,
        builder: &Builder,
    ) -> Result<Self> {
        let node_image = builder.node(&kubernetes).await?;
        let lab = Self {
            dir: dir.to_owned(),
            network: Network {
                namespace: name.to_owned(),
            },
            nodes,
            kubernetes,
            etcd: builder.base().await?.join("usr/bin/etcd"),
            accelerator: Accelerator::choose(&builder.cache, &node_image).await?,
            node_image,
            only: None,
        };
        lab.network.create(&lab.ledger(), nodes).await?;
        let port = lab.network.expose_api(&lab.ledger()).await?;
        pki::create(&lab.pki(), nodes, port, &lab.kubeconfig())?;
        process::run(
            command("ssh-keygen", ["-q", "-t", "ed25519", "-N", "", "-f"])
                .arg(lab.pki().join("ssh")),
        )
        .await?;

        let doing = format!(
            "starting the control plane and {nodes} nodes ({})",
            lab.accelerator
        );
        let machines = try_join_all(
            lab.machines()
                .map(|machine| async move { machine.build().await }),
        );
        progress::step(&doing, try_join(control_plane::start(&lab), machines)).await?;
        Ok(lab)
    }

    /// Whether the processes that no scenario stops are still there.
    pub fn is_running(&self) -> bool {
        ["etcd", "forwarder", "controllers", "scheduler"]
            .iter()
            .all(|name| self.ledger().is_running(name))
    }

    /// Stops the controller manager and the scheduler for good.
    pub async fn stop_controllers(&self) -> Result<()> {
        self.ledger().undo("controllers").await?;
        self.ledger().undo("scheduler").await
    }

    /// Those of the control plane that handle claims, each with its id while it runs.
    pub fn processes(&self) -> [(&'static str, Option<i32>); 3] {
        [
            ("the API server", control_plane::API),
            ("etcd", "etcd"),
            ("the controllers", "controllers"),
        ]
        .map(|(name, daemon)| (name, self.ledger().pid(daemon)))
    }

    fn ledger(&self) -> Ledger {
        Ledger::new(&self.dir)
    }

    fn pki(&self) -> PathBuf {
        self.dir.join("pki")
    }

    fn machines(&self) -> impl Iterator<Item = Machine<'_>> {
        (1..=self.nodes)
            .filter(|number| self.only.is_none_or(|only| only == *number))
            .map(|number| Machine { lab: self, number })
    }

    fn machine(&self, node: &str) -> Result<Machine<'_>> {
        let found = self.machines().find(|machine| machine.name() == node);
        found.with_context(|| {
            format!(
                "the lab has no node {node}: choose from {}",
                self.nodes().join(", ")
            )
        })
    }
}

#[async_trait]
impl Cluster for Qemu {
    fn kubeconfig(&self) -> PathBuf {
        self.dir.join("kubeconfig")
    }

    fn nodes(&self) -> Vec<String> {
        self.machines().map(|machine| machine.name()).collect()
    }

    fn only(&self, node: &str) -> Option<Arc<dyn Cluster>> {
        Some(Arc::new(Self {
            only: Some(self.machine(node).ok()?.number),
            ..self.clone()
        }))
    }

    fn lacks(&self, _: Need) -> Option<String> {
        None
    }

    async fn execute(&self, node: &str, script: &Script, within: Duration) -> Result<Output> {
        self.machine(node)?.execute(script, &[], within).await
    }

    fn shell(&self, node: &str, script: &Script) -> Result<tokio::process::Command> {
        self.machine(node)?.shell(script)
    }

    async fn load(&self, image: &Image) -> Result<()> {
        let archive = &fs::read(&image.archive)?;
        let import = &Script::new(IMPORT);
        try_join_all(self.machines().map(|machine| async move {
            machine.execute(import, archive, PATIENCE).await?.success()
        }))
        .await
        .map(drop)
    }

    async fn inject(&self, node: &str, fault: Fault) -> Result<()> {
        let machine = self.machine(node)?;
        match fault {
            Fault::RestartKubelet => machine.restart_kubelet().await,
            Fault::MoveKubelet(dir) => {
                machine
                    .run(
                        Script::new(r#"printf '%s\n' "$1" >/etc/lab/kubelet-dir && sync"#)
                            .args([dir]),
                    )
                    .await?;
                machine.restart_kubelet().await
            }
            Fault::CutNetwork => self.network.connect(machine.number, false).await,
            Fault::RestoreNetwork => self.network.connect(machine.number, true).await,
            Fault::Reboot => machine.reboot().await,
            Fault::PowerCut => machine.power_cut().await,
            Fault::PowerOn => machine.power_on().await,
            Fault::AddDisk(disk) => machine.add_disk(&disk).await,
            Fault::DetachDisk(name) => machine.detach_disk(&name).await,
            Fault::AttachDisk(name) => machine.attach_disk(&name).await,
            Fault::MoveDisk { name, from } => {
                machine.borrow_disk(&name, &self.machine(&from)?).await
            }
            Fault::ReplaceDisk(name) => machine.replace_disk(&name).await,
            Fault::LendPool(bytes) => machine.lend_pool(bytes).await,
            Fault::Rebuild => machine.build().await,
        }
    }

    async fn set_api(&self, running: bool) -> Result<()> {
        if running {
            control_plane::start_api(self).await
        } else {
            self.ledger().undo(control_plane::API).await
        }
    }

    async fn wipe_etcd(&self) -> Result<()> {
        control_plane::wipe(self).await
    }

    async fn revive(&self) -> Result<()> {
        self.set_api(true).await?;
        let revive = self.machines().map(|machine| async move {
            self.network.connect(machine.number, true).await?;
            machine.power_on().await
        });
        try_join_all(revive).await.map(drop)
    }

    async fn restore(&self) -> Result<()> {
        for machine in self.machines() {
            machine.return_disks(|_| true).await?;
        }
        try_join_all(
            self.machines()
                .map(|machine| async move { machine.restore_disks().await }),
        )
        .await
        .map(drop)
    }

    async fn logs(&self, node: &str) -> Vec<(&'static str, Result<String>)> {
        let read = |name: &str| {
            Ok(process::tail(
                &String::from_utf8_lossy(&fs::read(self.ledger().log(name))?),
                2000,
            ))
        };
        let service = |name| {
            self.run(
                node,
                Script::new(r#"tail -n 2000 "/var/log/$1.log""#).args([name]),
            )
        };
        vec![
            ("console", read(node)),
            ("controllers", read("controllers")),
            ("kubelet", service("kubelet").await),
            ("containerd", service("containerd").await),
        ]
    }
}
