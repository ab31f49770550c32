//! What scenarios need of a cluster, whichever backend provides it.

pub mod existing;
pub mod kind;
pub mod qemu;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use async_trait::async_trait;

use crate::disk::Disk;
use crate::image::Image;
use crate::process::{Output, PATIENCE, Script, output};

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Backend {
    /// A native control plane, and a virtual machine for each node.
    Qemu,
    /// kind nodes under Docker, with loop-mounted pools.
    Kind,
    /// The cluster in --kubeconfig, with croft already installed.
    Existing,
}

/// Something that a scenario needs and that a backend may lack.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Need {
    /// Pools that enforce quotas.
    Quotas,
    /// Leave to change nodes, the agent, and objects that the scenario did not create.
    Control,
    /// Command of the machines: their power, disks and network, and the API server's process.
    Machines,
}

/// A change to a node's machine.
#[derive(Debug, Clone)]
pub enum Fault {
    RestartKubelet,
    /// Restarts kubelet with another root directory.
    MoveKubelet(String),
    CutNetwork,
    RestoreNetwork,
    Reboot,
    PowerCut,
    PowerOn,
    /// Plugs in a blank disk, until the next [`Cluster::restore`].
    AddDisk(Disk),
    DetachDisk(String),
    /// Plugs the original disk back in, in place of any replacement.
    AttachDisk(String),
    /// Plugs in the original disk of another node, in place of this node's own of that name.
    MoveDisk {
        name: String,
        from: String,
    },
    /// Swaps a disk for a blank one.
    ReplaceDisk(String),
    /// Sets the lab's pool aside for a blank one of this size, until the next [`Cluster::restore`].
    LendPool(u64),
    /// Starts over with a fresh system and a blank pool.
    Rebuild,
}

#[async_trait]
pub trait Cluster: Send + Sync {
    fn kubeconfig(&self) -> PathBuf;

    fn nodes(&self) -> Vec<String>;

    /// The same cluster with no node but this one in view, if the backend can narrow itself so.
    fn only(&self, _node: &str) -> Option<Arc<dyn Cluster>> {
        None
    }

    /// Why this backend cannot meet a need, if it cannot.
    fn lacks(&self, need: Need) -> Option<String>;

    /// Runs a script as root on a node. The node's files are under `$ROOT`, which may be empty.
    async fn execute(&self, node: &str, script: &Script, within: Duration) -> Result<Output>;

    /// The same as a command that a terminal can be connected to.
    fn shell(&self, node: &str, script: &Script) -> Result<tokio::process::Command>;

    async fn load(&self, image: &Image) -> Result<()>;

    async fn inject(&self, node: &str, fault: Fault) -> Result<()>;

    /// Stops or starts the API server.
    async fn set_api(&self, running: bool) -> Result<()>;

    /// Starts the control plane anew with an empty etcd. Kubelets are left as they are.
    async fn wipe_etcd(&self) -> Result<()> {
        anyhow::bail!("this backend cannot erase its etcd")
    }

    /// Ends every outage: the API server runs, and each node has power and network.
    async fn revive(&self) -> Result<()> {
        Ok(())
    }

    /// Gives each node its original disks and no others.
    async fn restore(&self) -> Result<()> {
        Ok(())
    }

    /// The logs of a node that the API does not serve, by name.
    async fn logs(&self, node: &str) -> Vec<(&'static str, Result<String>)>;

    /// Removes whatever was created in order to reach the nodes.
    async fn close(&self) -> Result<()> {
        Ok(())
    }

    /// Runs a script that must succeed, and returns what it printed.
    async fn run(&self, node: &str, script: Script) -> Result<String> {
        self.execute(node, &script, PATIENCE).await?.success()
    }

    /// Runs a script that must succeed, with a file of the host's as its input.
    async fn feed(&self, node: &str, script: Script, file: &Path) -> Result<()> {
        let input = std::fs::read(file).with_context(|| format!("reading {}", file.display()))?;
        // Opens the connection, if it has lapsed.
        self.run(node, Script::new("true")).await?;
        output(&mut self.shell(node, &script)?, &input, PATIENCE * 3)
            .await?
            .success()
            .map(drop)
    }
}
