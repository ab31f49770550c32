//! The default backend: the control plane runs as processes on the host, and each node is a virtual
//! machine with its own kernel.
//!
//! ```text
//! host 127.0.0.1:port --forwarder--> | network namespace, with no route out
//!                                    | 10.77.0.1   API server
//!                                    | 10.96.0.1   API server, as the `kubernetes` Service
//!                                    | 10.77.0.1N  node N on the cluster's network
//!                                    | 10.79.0.1N  node N on the harness's ssh network
//! ```

pub mod accelerator;
mod api_faults;
pub mod api_proxy;
mod control_plane;
pub mod disk_server;
mod disks;
pub mod forwarder;
mod machine;
mod network;
mod pki;
mod qmp;
mod ssh;

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use async_trait::async_trait;
use futures::future::{try_join, try_join_all};
use serde::{Deserialize, Serialize};

use self::accelerator::Accelerator;
use self::control_plane::{API_SERVER, CONTROLLER_MANAGER, ETCD, SCHEDULER};
use self::forwarder::FORWARDER;
use self::machine::Machine;
use self::network::Network;
use super::{Capability, Cluster, Fault, LabOptions};
use crate::image::{Builder, IMPORT_SCRIPT, Image};
use crate::ledger::Ledger;
use crate::process::{self, COMMAND_TIMEOUT, Output, Script};
use crate::progress;

/// A cluster of QEMU machines. This is saved in the lab's state file.
#[derive(Clone, Serialize, Deserialize)]
pub struct Qemu {
    /// The directory of the cluster's ledger, certificates and machines.
    dir: PathBuf,
    network: Network,
    #[serde(rename = "nodes")]
    node_count: u8,
    /// The directory of the Kubernetes programs.
    #[serde(rename = "kubernetes")]
    kubernetes_dir: PathBuf,
    /// The `etcd` program.
    etcd: PathBuf,
    /// The directory of the nodes' kernel, initrd and root image.
    node_image: PathBuf,
    accelerator: Accelerator,
    /// Whether the data disks have a write cache that a power cut loses.
    #[serde(default)]
    pub volatile_disks: bool,
    /// In a view of a single node, that node's number.
    #[serde(skip)]
    selected_node: Option<u8>,
    /// The extra disk of a standalone machine.
    #[serde(skip)]
    payload: Option<PathBuf>,
}

impl Qemu {
    /// Starts the control plane and boots the nodes, in a new network namespace called `name`.
    /// Everything is recorded in the ledger in `dir`.
    pub async fn start(
        dir: &Path,
        name: &str,
        shape: &LabOptions,
        kubernetes_dir: &Path,
        builder: &Builder,
    ) -> Result<Self> {
        let cluster = Self::create_unbooted(dir, name, shape, kubernetes_dir, builder).await?;
        let Self {
            node_count,
            accelerator,
            ..
        } = cluster;

        let description =
            format!("starting the control plane and {node_count} nodes ({accelerator})");
        let create_machines = cluster
            .machines()
            .map(|machine| async move { machine.recreate().await });
        let start_all = try_join(
            control_plane::start(&cluster),
            try_join_all(create_machines),
        );
        progress::step(&description, start_all).await?;
        Ok(cluster)
    }

    /// Boots one large machine, `node1`, with no control plane. `payload` is the image of a disk
    /// that the guest finds as `/dev/vdc`.
    pub async fn start_standalone(
        dir: &Path,
        name: &str,
        shape: &LabOptions,
        kubernetes_dir: &Path,
        builder: &Builder,
        payload: &Path,
    ) -> Result<Self> {
        let shape = LabOptions {
            nodes: Some(1),
            direct_disks: true,
            ..shape.clone()
        };
        let cluster = Self {
            payload: Some(payload.into()),
            ..Self::create_unbooted(dir, name, &shape, kubernetes_dir, builder).await?
        };

        let description = format!("booting a machine ({})", cluster.accelerator);
        progress::step(&description, cluster.machine("node1")?.recreate()).await?;
        Ok(cluster)
    }

    /// Builds the nodes' image, and creates the network and the credentials. Boots nothing.
    async fn create_unbooted(
        dir: &Path,
        name: &str,
        shape: &LabOptions,
        kubernetes_dir: &Path,
        builder: &Builder,
    ) -> Result<Self> {
        let node_count = shape.node_count();
        let kernel = shape.kernel.clone().unwrap_or_default();
        let node_image = builder.qemu_node_image(kubernetes_dir, &kernel).await?;
        let etcd = builder.debian_root().await?.join("usr/bin/etcd");
        let accelerator = Accelerator::choose(&builder.cache, &node_image).await?;
        let cluster = Self {
            dir: dir.to_owned(),
            network: Network {
                namespace: name.to_owned(),
            },
            node_count,
            kubernetes_dir: kubernetes_dir.to_owned(),
            etcd,
            node_image,
            accelerator,
            volatile_disks: !shape.direct_disks,
            selected_node: None,
            payload: None,
        };

        let ledger = cluster.ledger();
        cluster.network.create(&ledger, node_count).await?;
        let api_port = forwarder::start(&ledger, &cluster.network.namespace).await?;
        pki::create(
            &cluster.pki_dir(),
            node_count,
            api_port,
            &cluster.kubeconfig(),
        )?;
        ssh::generate_key(&cluster.pki_dir()).await?;
        Ok(cluster)
    }

    /// Returns whether the cluster is running. Scenarios stop the API server and the machines, so
    /// only the other daemons count.
    pub fn is_running(&self) -> bool {
        [ETCD, FORWARDER, CONTROLLER_MANAGER, SCHEDULER]
            .iter()
            .all(|daemon| self.ledger().is_running(daemon))
    }

    /// Stops the controller manager and the scheduler. [`Cluster::end_outages`] does not restart
    /// them.
    pub async fn stop_controllers(&self) -> Result<()> {
        self.ledger().undo(CONTROLLER_MANAGER).await?;
        self.ledger().undo(SCHEDULER).await
    }

    /// Returns the control plane's processes that handle PVCs. Each has a name for display, and a
    /// PID if it is running.
    pub fn processes(&self) -> [(&'static str, Option<i32>); 3] {
        let ledger = self.ledger();
        [
            ("the API server", ledger.pid(API_SERVER)),
            ("etcd", ledger.pid(ETCD)),
            ("the controllers", ledger.pid(CONTROLLER_MANAGER)),
        ]
    }

    fn ledger(&self) -> Ledger {
        Ledger::new(&self.dir)
    }

    /// Returns the directory of the cluster's certificates and keys.
    fn pki_dir(&self) -> PathBuf {
        self.dir.join("pki")
    }

    /// Returns every machine, or only the selected one in a view of a single node.
    fn machines(&self) -> impl Iterator<Item = Machine<'_>> {
        (1..=self.node_count)
            .filter(|number| {
                self.selected_node
                    .is_none_or(|selected| selected == *number)
            })
            .map(|number| Machine {
                cluster: self,
                number,
            })
    }

    fn machine(&self, node: &str) -> Result<Machine<'_>> {
        let found = self.machines().find(|machine| machine.name() == node);
        found.with_context(|| {
            let known_nodes = self.nodes().join(", ");
            format!("the lab has no node {node}: choose from {known_nodes}")
        })
    }

    /// Returns the end of the log of a daemon on the host. A machine's log is its serial console.
    fn daemon_log(&self, daemon: &str) -> Result<String> {
        let log = fs::read(self.ledger().log(daemon))?;
        Ok(process::tail(&String::from_utf8_lossy(&log), 2000))
    }

    /// Returns the end of the log of a service on a node.
    async fn service_log(&self, node: &str, service: &str) -> Result<String> {
        let script = Script::new(r#"tail -n 2000 "/var/log/$1.log""#).args([service]);
        self.run(node, script).await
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

    fn single_node_view(&self, node: &str) -> Option<Arc<dyn Cluster>> {
        let machine = self.machine(node).ok()?;
        Some(Arc::new(Self {
            selected_node: Some(machine.number),
            ..self.clone()
        }))
    }

    fn why_unsupported(&self, need: Capability) -> Option<String> {
        let is_lacking = need == Capability::VolatileDisks && !self.volatile_disks;
        is_lacking.then(|| "this lab was started with --direct-disks".into())
    }

    async fn execute(&self, node: &str, script: &Script, timeout: Duration) -> Result<Output> {
        self.machine(node)?.execute(script, &[], timeout).await
    }

    fn shell(&self, node: &str, script: &Script) -> Result<tokio::process::Command> {
        self.machine(node)?.ssh_command(script)
    }

    async fn load(&self, image: &Image) -> Result<()> {
        let archive = &fs::read(&image.archive)?;
        let script = &Script::new(IMPORT_SCRIPT);
        let imports = self.machines().map(|machine| async move {
            machine
                .execute(script, archive, COMMAND_TIMEOUT)
                .await?
                .success()
        });
        try_join_all(imports).await?;
        Ok(())
    }

    async fn inject(&self, node: &str, fault: Fault) -> Result<()> {
        let machine = self.machine(node)?;
        match fault {
            Fault::RestartKubelet => machine.restart_kubelet().await,
            Fault::MoveKubelet(root_dir) => machine.move_kubelet(&root_dir).await,
            Fault::CutNetwork => self.network.disconnect_node(machine.number).await,
            Fault::RestoreNetwork => self.network.connect_node(machine.number).await,
            Fault::DropApiConnections => machine.drop_api_connections().await,
            Fault::HoldApiRequests(texts) => machine.hold_api_requests(&texts).await,
            Fault::AnswerApiRequests => machine.answer_api_requests().await,
            Fault::Reboot => machine.reboot().await,
            Fault::PowerCut => machine.cut_power().await,
            Fault::PowerOn => machine.power_on().await,
            Fault::AddDisk(disk) => machine.add_disk(&disk).await,
            Fault::DetachDisk(name) => machine.detach_disk(&name).await,
            Fault::AttachDisk(name) => machine.attach_original_disk(&name).await,
            Fault::MoveDisk { name, from } => {
                let owner = self.machine(&from)?;
                machine.move_disk_from(&name, &owner).await
            }
            Fault::ReplaceDisk(name) => machine.replace_disk(&name).await,
            Fault::TroubleDisk(name, trouble) => machine.trouble_disk(&name, trouble).await,
            Fault::HealDisk(name) => machine.heal_disk(&name).await,
            Fault::TemporaryPool(bytes) => machine.attach_temporary_pool(bytes).await,
            Fault::Rebuild => machine.recreate().await,
        }
    }

    async fn set_api_server_running(&self, running: bool) -> Result<()> {
        if running {
            control_plane::start_api_server(self).await
        } else {
            self.ledger().undo(API_SERVER).await
        }
    }

    async fn wipe_etcd(&self) -> Result<()> {
        control_plane::restart_with_empty_etcd(self).await
    }

    async fn end_outages(&self) -> Result<()> {
        control_plane::start_api_server(self).await?;

        let recoveries = self.machines().map(|machine| async move {
            self.network.connect_node(machine.number).await?;
            machine.heal_disks().await?;
            machine.power_on().await?;
            machine.end_api_faults().await
        });
        try_join_all(recoveries).await?;
        Ok(())
    }

    async fn restore(&self) -> Result<()> {
        // Free every moved disk first, so that the machines can then be restored concurrently.
        for machine in self.machines() {
            machine.detach_moved_disks(|_| true).await?;
        }

        let restores = self
            .machines()
            .map(|machine| async move { machine.restore_disks().await });
        try_join_all(restores).await?;
        Ok(())
    }

    async fn logs(&self, node: &str) -> Vec<(&'static str, Result<String>)> {
        vec![
            ("console", self.daemon_log(node)),
            ("controllers", self.daemon_log(CONTROLLER_MANAGER)),
            ("kubelet", self.service_log(node, "kubelet").await),
            ("containerd", self.service_log(node, "containerd").await),
        ]
    }
}
