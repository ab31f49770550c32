//! Runs the agent as a process on the host, so that benchmarks can measure it without emulation.
//!
//! The native agent has a loop-mounted pool, and a control plane of its own with no kubelets.
//! Whatever a benchmark leaves in that control plane is discarded with it.

use std::ffi::OsString;
use std::fs;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::cpu_clock::CpuClock;
use super::test_data::{BYTES_PER_FILE, GIB, volume_size};
use super::{Benchmarks, clone, procfs};
use crate::agent;
use crate::api::{self, Api, Id, text};
use crate::cluster::Cluster;
use crate::cluster::qemu::Qemu;
use crate::disk::{self, Disk, Format};
use crate::lab::Lab;
use crate::ledger::{HostResource, Ledger};
use crate::objects;
use crate::process::{self, COMMAND_TIMEOUT};
use crate::{prometheus, wait};

/// The name of the Node object on which PVCs are provisioned.
pub const NODE: &str = "native";
/// The agent's built-in StorageClass.
pub const CLASS: &str = "local";

/// An agent that runs on the host, and its control plane.
#[derive(Clone)]
pub struct NativeAgent {
    pub control_plane: Arc<Qemu>,
    /// The name of its Node object, of its process in the ledger, and of its directory in `dir`.
    pub node: String,
    /// The directory of the control plane and its agents.
    dir: PathBuf,
    binary: PathBuf,
    /// False if the host's kernel has no XFS quotas, in which case the agent sets no limits.
    pub enforces_quotas: bool,
}

/// Returns the size of a pool that fits the volumes of the largest burst, the largest tree, the
/// snapshots of the largest source, or the largest move.
fn required_pool_bytes(options: &Benchmarks) -> u64 {
    let volumes = u64::from(options.many.max(options.crowd)) + u64::from(options.burst);
    let bursts = volumes * options.size * 2;
    // A source and its clone, each with its inodes.
    let trees = 3 * u64::from(options.tree_files) * BYTES_PER_FILE;
    let snapshots = clone::required_pool_bytes(options);
    // The moved volume has room to spare, and a move borrows as much again.
    let moves = 3 * volume_size(2 * options.transfer_size);
    bursts.max(trees).max(snapshots).max(moves) + GIB
}

impl NativeAgent {
    /// Starts a control plane and an agent, and waits until the agent has created its StorageClass.
    pub async fn set_up(lab: &Lab, options: &Benchmarks) -> Result<Self> {
        let control_plane = lab.start_bench_cluster(&options.shape).await?;
        let enforces_quotas = disk::host_has_quotas().await?;
        let agent = Self {
            control_plane: Arc::new(control_plane),
            node: NODE.into(),
            dir: lab.bench_cluster_dir(),
            binary: lab.agent_binary.clone(),
            enforces_quotas,
        };

        let api = Api::connect(&agent.control_plane.kubeconfig()).await?;
        api.create("", &objects::namespace(agent::namespace()))
            .await?;
        agent.add_node(required_pool_bytes(options)).await?;

        let class = Id::new("StorageClass", "", CLASS);
        let check_class_exists = || async { api.get(&class).await.map(drop) };
        agent
            .ledger()
            .await_daemon(NODE, COMMAND_TIMEOUT, check_class_exists)
            .await?;
        Ok(agent)
    }

    /// Starts a second agent in the same cluster, with a node and a pool of its own.
    pub async fn start_peer(&self, options: &Benchmarks) -> Result<Self> {
        let peer = Self {
            node: "peer".into(),
            ..self.clone()
        };
        peer.add_node(required_pool_bytes(options)).await?;
        peer.wait_for_healthy_pool().await?;
        Ok(peer)
    }

    /// Returns another agent of the same cluster, which has a Node and is not running. Its pool is a
    /// plain directory without quotas, so that there can be hundreds.
    pub async fn add_light_peer(&self, node: String) -> Result<Self> {
        let peer = Self {
            node,
            enforces_quotas: false,
            ..self.clone()
        };
        fs::create_dir_all(peer.pool_path())?;
        peer.create_node().await?;
        Ok(peer)
    }

    /// Creates the agent's pool and its Node, and starts it.
    async fn add_node(&self, pool_bytes: u64) -> Result<()> {
        fs::create_dir_all(self.path(""))?;
        self.create_pool(pool_bytes).await?;
        self.write_config(&json!({}))?;
        self.create_node().await?;
        self.start().await
    }

    async fn create_node(&self) -> Result<()> {
        let api = Api::connect(&self.control_plane.kubeconfig()).await?;
        let node = json!({ "apiVersion": "v1", "kind": "Node", "metadata": { "name": self.node } });
        api.create("", &node).await?;
        Ok(())
    }

    /// Returns the path of one of this agent's own files.
    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.join(&self.node).join(name)
    }

    /// Sends a request as the plugin would, and returns the answer.
    pub async fn ask(&self, request: &Value, timeout: Duration) -> Result<Value> {
        let mut admin = process::command(&self.binary, ["admin", &request.to_string(), "--config"]);
        let printed = process::run_with_timeout(admin.arg(self.config_path()), timeout).await?;
        let last_line: Value = serde_json::from_str(&process::tail(&printed, 1))?;
        let answer = last_line.get("done").cloned();
        answer.with_context(|| format!("the agent on {} answered {last_line}", self.node))
    }

    /// Creates and mounts an XFS image for the pool.
    async fn create_pool(&self, bytes: u64) -> Result<()> {
        let format = if self.enforces_quotas {
            Format::Xfs
        } else {
            Format::XfsNoquota
        };
        let pool_disk = Disk {
            bytes,
            format,
            ..Disk::pool()
        };
        let image = self.path("pool.img");
        pool_disk.create(&image).await?;

        let mount_point = self.pool_path();
        let trace = HostResource::Mount(mount_point.clone());
        self.ledger()
            .record(&format!("pool-{}", self.node), &trace)?;
        disk::mount_image(&image, &mount_point, format.mount_options())?;
        Ok(())
    }

    /// Returns the directory that the pool is mounted at.
    pub fn pool_path(&self) -> PathBuf {
        self.path("pool")
    }

    /// Has the pool's loop device use direct I/O. It would otherwise keep all that is written in
    /// the host's page cache, as no disk does.
    pub async fn bypass_host_cache(&self) -> Result<()> {
        let options = ["--noheadings", "--output", "SOURCE", "--mountpoint"];
        let mut findmnt = process::command("findmnt", options);
        let device = process::run(findmnt.arg(self.pool_path())).await?;
        let arguments = ["--direct-io=on", device.trim()];
        process::run(&mut process::command("losetup", arguments)).await?;
        Ok(())
    }

    /// Returns the directory of a PVC's volume.
    pub fn directory_of(&self, pvc: &Value) -> PathBuf {
        let volumes = self.pool_path().join("volumes");
        volumes.join(text(pvc, "/spec/volumeName"))
    }

    /// Writes the configuration for the agent's next start, with these further settings.
    pub fn write_config(&self, settings: &Value) -> Result<()> {
        let mut config = json!({
            "kubeletDir": self.path("kubelet"),
            "stateDir": self.path("state"),
            "listen": "127.0.0.1:0",
            "pools": [{
                "name": "default",
                "type": "filesystem",
                "path": self.pool_path(),
                "enforce": self.enforces_quotas,
            }],
        });
        api::merge(&mut config, settings);
        fs::write(self.config_path(), config.to_string())?;
        Ok(())
    }

    fn config_path(&self) -> PathBuf {
        self.path("config.yaml")
    }

    /// Returns the record of what must be removed from the host afterwards.
    pub fn ledger(&self) -> Ledger {
        Ledger::new(&self.dir)
    }

    /// Starts the agent's process, with `KUBECONFIG` as its whole environment.
    pub async fn start(&self) -> Result<()> {
        self.start_with(&[]).await
    }

    /// Like [`start`](Self::start), with more arguments.
    pub async fn start_with(&self, arguments: &[OsString]) -> Result<()> {
        let mut kubeconfig_variable = OsString::from("KUBECONFIG=");
        kubeconfig_variable.push(self.control_plane.kubeconfig());

        let argv: [OsString; _] = [
            "env".into(),
            "-i".into(),
            kubeconfig_variable,
            self.binary.clone().into(),
            "run".into(),
            "--node-name".into(),
            self.node.as_str().into(),
            "--config".into(),
            self.config_path().into(),
        ];
        self.ledger()
            .start(&self.node, [&argv, arguments].concat())
            .await
    }

    /// Kills the agent's process. Its pool and control plane stay.
    pub async fn kill(&self) -> Result<()> {
        self.ledger().undo(&self.node).await
    }

    /// Returns the milliseconds of CPU time that the agent has used since it last started.
    pub fn cpu_millis(&self) -> Result<f64> {
        self.cpu_clock()?.millis()
    }

    /// Returns the clock of the agent's CPU time.
    pub fn cpu_clock(&self) -> Result<CpuClock> {
        CpuClock::new("the native agent", self.ledger().pid(&self.node))
    }

    /// Returns the CPU clocks of the processes that do the work of a burst: the agent, the control
    /// plane and the harness itself.
    pub fn burst_cpu_clocks(&self) -> Result<Vec<CpuClock>> {
        let control_plane = self.control_plane.processes();
        let harness_pid = i32::try_from(std::process::id()).ok();

        let mut clocks = vec![self.cpu_clock()?];
        for (process, pid) in control_plane {
            clocks.push(CpuClock::new(process, pid)?);
        }
        clocks.push(CpuClock::new("this client", harness_pid)?);
        Ok(clocks)
    }

    /// Returns the agent's resident memory, in MiB.
    pub fn resident_mib(&self) -> Result<f64> {
        Ok(self.read_proc_field("status", "VmRSS")? / 1024.0)
    }

    /// Returns the peak of the agent's resident memory since it last started, in MiB.
    pub fn peak_resident_mib(&self) -> Result<f64> {
        Ok(self.read_proc_field("status", "VmHWM")? / 1024.0)
    }

    /// Returns the number of read system calls that the agent has made since it last started.
    pub fn read_syscalls(&self) -> Result<f64> {
        self.read_proc_field("io", "syscr")
    }

    fn read_proc_field(&self, file: &str, field: &str) -> Result<f64> {
        let pid = self.ledger().pid(&self.node);
        let pid = pid.context("the native agent has exited")?;
        let contents = fs::read_to_string(format!("/proc/{pid}/{file}"))?;
        procfs::parse_field(&contents, field)
    }

    /// Scrapes the agent's metrics until they report a healthy pool, which shows that the agent
    /// has finished scanning the pool.
    pub async fn wait_for_healthy_pool(&self) -> Result<()> {
        let check_healthy = || async {
            let metrics = self.scrape_metrics().await?;
            let pools = prometheus::series(&metrics, "croft_pool_healthy");
            let healthy = pools.iter().any(|pool| pool.value > 0.0);
            ensure!(healthy, "the native agent's pool is not healthy");
            Ok(())
        };
        wait::until(COMMAND_TIMEOUT, check_healthy).await
    }

    async fn scrape_metrics(&self) -> Result<String> {
        let url = format!("http://127.0.0.1:{}/metrics", self.metrics_port()?);
        let args = ["--silent", "--show-error", "--noproxy", "*", &url];
        process::run(&mut process::command("curl", args)).await
    }

    /// Returns what the agent has logged.
    pub fn log(&self) -> Result<String> {
        Ok(fs::read_to_string(self.ledger().log(&self.node))?)
    }

    /// Returns the port that the agent last logged. The kernel picks a new one at each start.
    fn metrics_port(&self) -> Result<u16> {
        let log = self.log()?;
        let port = log
            .rsplit_once("address=127.0.0.1:")
            .and_then(|(_, rest)| rest.split_whitespace().next())
            .context("the native agent does not listen")?;
        Ok(port.parse()?)
    }
}
