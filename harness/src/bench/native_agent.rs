//! Runs the agent as a process on the host, so that benchmarks can measure it without emulation.
//!
//! The native agent has a loop-mounted pool, and a control plane of its own with no kubelets.
//! Whatever a benchmark leaves in that control plane is discarded with it.

use std::ffi::OsString;
use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use nix::mount::{MsFlags, mount};
use serde_json::{Value, json};

use super::context::BenchContext;
use super::cpu_clock::CpuClock;
use super::results::Skip;
use super::{Benchmarks, clone, procfs};
use crate::agent;
use crate::api::{Api, Id, text};
use crate::cluster::qemu::Qemu;
use crate::cluster::{Capability, Cluster};
use crate::disk::{self, Disk, Format};
use crate::lab::Lab;
use crate::ledger::{HostResource, Ledger};
use crate::objects;
use crate::process::{self, COMMAND_TIMEOUT};
use crate::{prometheus, wait};

/// The name of the agent's process in the ledger.
const DAEMON: &str = "agent";
/// The name of the only Node object.
const NODE: &str = "native";
/// The agent's built-in StorageClass.
const CLASS: &str = "local";
/// A volume with this many bytes for each of its empty files is well within its limits.
pub const BYTES_PER_FILE: u64 = 4096;

/// An agent that runs on the host, and its control plane.
pub struct NativeAgent {
    pub control_plane: Qemu,
    /// The directory for the agent's configuration, state and pool.
    dir: PathBuf,
    binary: PathBuf,
    /// False if the host's kernel has no XFS quotas, in which case the agent sets no limits.
    enforces_quotas: bool,
}

/// Starts a native agent, runs `benchmark` on its cluster, and records the figures in `lab_bench`.
/// The caller's cleanup stops the agent and its control plane.
pub async fn run_benchmark(
    lab_bench: &BenchContext<'_>,
    benchmark: impl AsyncFnOnce(&NativeAgent, &BenchContext<'_>) -> Result<()>,
) -> Result<()> {
    let access = lab_bench.require_croft_lab()?;
    ensure!(
        access
            .cluster
            .why_unsupported(Capability::Machines)
            .is_none(),
        Skip("it needs the QEMU lab's control plane".into())
    );

    let options = lab_bench.options;
    let agent = NativeAgent::set_up(&access.lab, required_pool_bytes(options)).await?;
    let kubeconfig = agent.control_plane.kubeconfig();
    let bench = BenchContext::connect_to_class(options, &kubeconfig, CLASS, Some(NODE)).await?;
    bench.set_up().await?;

    let result = benchmark(&agent, &bench).await;

    for mut figure in bench.figures.take() {
        if !agent.enforces_quotas {
            figure.append_to_name(" (no quotas)");
        }
        lab_bench.record(figure);
    }
    result
}

/// Returns the size of a pool that fits the volumes of the largest burst, the largest tree, or the
/// snapshots of the largest source.
fn required_pool_bytes(options: &Benchmarks) -> u64 {
    let volumes = u64::from(options.many.max(options.burst));
    let bursts = volumes * options.size * 2;
    // A source and its clone, each with its inodes.
    let trees = 3 * u64::from(options.tree_files) * BYTES_PER_FILE;
    let snapshots = clone::required_pool_bytes(options);
    bursts.max(trees).max(snapshots) + (1 << 30)
}

impl NativeAgent {
    /// Starts a control plane and an agent, and waits until the agent has created its StorageClass.
    async fn set_up(lab: &Lab, pool_bytes: u64) -> Result<Self> {
        let control_plane = lab.start_bench_cluster().await?;
        let enforces_quotas = disk::host_has_quotas().await?;
        let agent = Self {
            control_plane,
            dir: lab.bench_cluster_dir(),
            binary: lab.agent_binary.clone(),
            enforces_quotas,
        };
        agent.create_pool(pool_bytes).await?;
        agent.write_config(&json!({}))?;

        let api = Api::connect(&agent.control_plane.kubeconfig()).await?;
        let node = json!({ "apiVersion": "v1", "kind": "Node", "metadata": { "name": NODE } });
        api.create("", &objects::namespace(agent::namespace()))
            .await?;
        api.create("", &node).await?;

        agent.start().await?;
        let class = Id::new("StorageClass", "", CLASS);
        let check_class_exists = || async { api.get(&class).await.map(drop) };
        agent
            .ledger()
            .await_daemon(DAEMON, COMMAND_TIMEOUT, check_class_exists)
            .await?;
        Ok(agent)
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
        let image = self.dir.join("pool.img");
        pool_disk.create(&image).await?;

        let mount_point = self.pool_path();
        let trace = HostResource::Mount(mount_point.clone());
        self.ledger().record("pool", &trace)?;
        disk::mount_image(&image, &mount_point, format.mount_options())?;
        Ok(())
    }

    /// Returns the directory that the pool is mounted at.
    pub fn pool_path(&self) -> PathBuf {
        self.dir.join("pool")
    }

    /// Returns the directory of a PVC's volume.
    pub fn directory_of(&self, pvc: &Value) -> PathBuf {
        let volumes = self.pool_path().join("volumes");
        volumes.join(text(pvc, "/spec/volumeName"))
    }

    /// Mounts a PVC's volume where kubelet would for the pod with this UID, and returns that path.
    pub fn mount_for_pod(&self, pvc: &Value, pod_uid: &str) -> Result<PathBuf> {
        let target = self.dir.join("kubelet/pods").join(pod_uid);
        fs::create_dir_all(&target)?;
        self.ledger()
            .record(pod_uid, &HostResource::Mount(target.clone()))?;
        let source = self.directory_of(pvc);
        mount(
            Some(&source),
            &target,
            None::<&str>,
            MsFlags::MS_BIND,
            None::<&str>,
        )?;
        Ok(target)
    }

    /// Undoes [`mount_for_pod`](Self::mount_for_pod).
    pub async fn unmount_for_pod(&self, pod_uid: &str) -> Result<()> {
        self.ledger().undo(pod_uid).await
    }

    /// Writes the configuration for the agent's next start, with these `scan` settings.
    pub fn write_config(&self, scan: &Value) -> Result<()> {
        let config = json!({
            "scan": scan,
            "kubeletDir": self.dir.join("kubelet"),
            "stateDir": self.dir.join("state"),
            "listen": "127.0.0.1:0",
            "pools": [{
                "name": "default",
                "type": "filesystem",
                "path": self.pool_path(),
                "enforce": self.enforces_quotas,
            }],
        });
        fs::write(self.config_path(), config.to_string())?;
        Ok(())
    }

    fn config_path(&self) -> PathBuf {
        self.dir.join("config.yaml")
    }

    fn ledger(&self) -> Ledger {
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
            NODE.into(),
            "--config".into(),
            self.config_path().into(),
        ];
        self.ledger()
            .start(DAEMON, [&argv, arguments].concat())
            .await
    }

    /// Kills the agent's process. Its pool and control plane stay.
    pub async fn kill(&self) -> Result<()> {
        self.ledger().undo(DAEMON).await
    }

    /// Returns the milliseconds of CPU time that the agent has used since it last started.
    pub fn cpu_millis(&self) -> Result<f64> {
        self.cpu_clock()?.millis()
    }

    fn cpu_clock(&self) -> Result<CpuClock> {
        CpuClock::new("the native agent", self.ledger().pid(DAEMON))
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
        let pid = self.ledger().pid(DAEMON);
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
        Ok(fs::read_to_string(self.ledger().log(DAEMON))?)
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
