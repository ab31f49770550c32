//! The interface between scenarios and a cluster, which each backend implements.

pub mod existing;
pub mod kind;
mod options;
pub mod qemu;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use async_trait::async_trait;

pub use self::options::LabOptions;
use crate::disk::Disk;
use crate::image::Image;
use crate::process::{COMMAND_TIMEOUT, Output, Script, output};

/// The choices for `--backend`. The doc comments of the variants are the text of `--help`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Backend {
    /// A native control plane, and a virtual machine for each node.
    Qemu,
    /// kind nodes under Docker, with loop-mounted pools.
    Kind,
    /// The cluster in --kubeconfig, with croft already installed.
    Existing,
}

/// A capability that a scenario requires and that a backend may lack.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Capability {
    /// Pools that enforce quotas.
    Quotas,
    /// Permission to change nodes, the agent, and objects that the scenario did not create.
    Control,
    /// Control of the machines' power, disks and network, and of the API server's process.
    Machines,
    /// Disks that lose unflushed writes at a power cut, and that can hang or fail.
    VolatileDisks,
}

/// A way in which an attached disk misbehaves.
#[derive(Debug, Clone, Copy)]
pub enum DiskTrouble {
    /// The disk serves at most this many requests each second.
    Slow { iops: u32 },
    /// The disk answers no request.
    Hung,
    /// Every read and write fails with EIO.
    Failing,
}

/// A change to a node's machine. Disks are identified by their names.
#[derive(Debug, Clone)]
pub enum Fault {
    /// Restarts kubelet.
    RestartKubelet,
    /// Restarts kubelet with this root directory.
    MoveKubelet(String),
    /// Disconnects the node from the cluster's network. The harness can still run scripts on it.
    CutNetwork,
    /// Reconnects the node to the cluster's network.
    RestoreNetwork,
    /// Silently drops the packets of the connections that the node's pods have to the API server.
    DropApiConnections,
    /// Leaves unanswered each API request of the node's pods whose first line has all these texts.
    HoldApiRequests(Vec<String>),
    /// Waits until a request has been held, and then has new ones answered.
    AnswerApiRequests,
    /// Shuts the machine down cleanly, and boots it again.
    Reboot,
    /// Stops the machine at once, losing whatever it had not flushed to its disks.
    PowerCut,
    /// Boots the machine unless it is running.
    PowerOn,
    /// Attaches a blank disk, until the next [`Cluster::restore`].
    AddDisk(Disk),
    /// Unmounts and detaches a disk.
    DetachDisk(String),
    /// Attaches the original disk again, in place of any replacement.
    AttachDisk(String),
    /// Attaches the original disk of the node `from`, in place of this node's disk of that name.
    MoveDisk { name: String, from: String },
    /// Swaps a disk for a blank one.
    ReplaceDisk(String),
    /// Makes a disk misbehave, until it is healed or detached, or the machine is restarted.
    TroubleDisk(String, DiskTrouble),
    /// Has a disk work normally again.
    HealDisk(String),
    /// Swaps the pool's disk for a blank one of this many bytes, until the next
    /// [`Cluster::restore`].
    TemporaryPool(u64),
    /// Recreates the machine with a fresh system and a blank pool.
    Rebuild,
}

/// A Kubernetes cluster whose nodes the harness can run scripts on.
#[async_trait]
pub trait Cluster: Send + Sync {
    /// Returns the path of a kubeconfig that works from the host.
    fn kubeconfig(&self) -> PathBuf;

    /// Returns the names of the nodes that scenarios may use.
    fn nodes(&self) -> Vec<String>;

    /// Returns a view of the cluster that has only this node, if the backend supports that.
    fn single_node_view(&self, _node: &str) -> Option<Arc<dyn Cluster>> {
        None
    }

    /// Returns the reason why this backend lacks a capability, or `None` if it has it.
    fn why_unsupported(&self, need: Capability) -> Option<String>;

    /// Runs a script as root on a node. The script finds the node's files under `$ROOT`, which is
    /// empty where they are at `/`.
    async fn execute(&self, node: &str, script: &Script, timeout: Duration) -> Result<Output>;

    /// Builds a host command that runs a script as root on a node, for a caller that connects the
    /// command's input and output itself. Call [`Self::ensure_connected`] before running it.
    fn shell(&self, node: &str, script: &Script) -> Result<tokio::process::Command>;

    /// Loads a container image on every node.
    async fn load(&self, image: &Image) -> Result<()>;

    /// Applies a fault to a node's machine.
    async fn inject(&self, node: &str, fault: Fault) -> Result<()>;

    /// Starts or stops the API server.
    async fn set_api_server_running(&self, running: bool) -> Result<()>;

    /// Restarts the control plane with an empty etcd. Kubelets are left as they are.
    async fn wipe_etcd(&self) -> Result<()> {
        bail!("this backend cannot erase its etcd")
    }

    /// Ends every outage: starts the API server, and gives each node power, network and working
    /// disks.
    async fn end_outages(&self) -> Result<()> {
        Ok(())
    }

    /// Gives each node its original disks and no others.
    async fn restore(&self) -> Result<()> {
        Ok(())
    }

    /// Returns the logs about a node that the API server does not serve, each with its name.
    async fn logs(&self, node: &str) -> Vec<(&'static str, Result<String>)>;

    /// Removes whatever was created in order to reach the nodes.
    async fn close(&self) -> Result<()> {
        Ok(())
    }

    /// Runs a script that must succeed, and returns its standard output.
    async fn run(&self, node: &str, script: Script) -> Result<String> {
        self.execute(node, &script, COMMAND_TIMEOUT)
            .await?
            .success()
    }

    /// Reopens the connection to a node if it has closed, by running a script that does nothing.
    async fn ensure_connected(&self, node: &str) -> Result<()> {
        self.run(node, Script::new("true")).await?;
        Ok(())
    }

    /// Runs a script that must succeed, with a file on the host as its standard input.
    async fn run_with_input(&self, node: &str, script: Script, file: &Path) -> Result<()> {
        let input = std::fs::read(file).with_context(|| format!("reading {}", file.display()))?;
        self.ensure_connected(node).await?;

        let mut shell = self.shell(node, &script)?;
        output(&mut shell, &input, COMMAND_TIMEOUT * 3)
            .await?
            .success()?;
        Ok(())
    }
}
