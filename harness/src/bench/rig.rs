//! The agent as a process of this machine, on a loop-mounted pool, with a control plane of its own and no nodes.
//!
//! Nothing is emulated, and whatever a benchmark leaves in that control plane is thrown away with it.

use std::ffi::OsString;
use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde_json::json;

use super::clock::Clock;
use super::results::Skip;
use super::site::Site;
use crate::agent::NAMESPACE;
use crate::api::{Api, Id};
use crate::cluster::qemu::Qemu;
use crate::cluster::{Cluster, Need};
use crate::disk::{self, Disk, Format};
use crate::lab::Lab;
use crate::ledger::{Ledger, Trace};
use crate::process::{PATIENCE, command, run};
use crate::runner::objects;
use crate::wait;

const AGENT: &str = "agent";
const NODE: &str = "native";
const CLASS: &str = "local";

pub struct Rig {
    pub control_plane: Qemu,
    dir: PathBuf,
    binary: PathBuf,
    enforce: bool,
}

/// Runs `work` on a new rig, and hands its figures to `outer`.
pub async fn with(
    outer: &Site<'_>,
    work: impl AsyncFnOnce(&Rig, &Site<'_>) -> Result<()>,
) -> Result<()> {
    let own = outer.croft_lab()?;
    ensure!(
        own.cluster.lacks(Need::Machines).is_none(),
        Skip("it needs the QEMU lab's control plane".into())
    );
    // Room for the claims of the largest burst, with their inodes.
    let pool =
        u64::from(outer.options.many.max(outer.options.burst)) * outer.options.size * 2 + (1 << 30);
    let rig = Rig::start(&own.lab, pool).await?;
    let site = Site::of(
        outer.options,
        &rig.control_plane.kubeconfig(),
        CLASS,
        Some(NODE),
    )
    .await?;
    site.open().await?;
    let outcome = work(&rig, &site).await;
    let remark = if rig.enforce { "" } else { " (no quotas)" };
    site.figures
        .take()
        .into_iter()
        .for_each(|figure| outer.record(figure.remark(remark)));
    outcome
}

impl Rig {
    async fn start(lab: &Lab, bytes: u64) -> Result<Self> {
        let (control_plane, enforce) = (lab.start_annex().await?, disk::host_has_quotas().await?);
        let rig = Self {
            control_plane,
            dir: lab.annex(),
            binary: lab.agent_binary(),
            enforce,
        };
        let format = if enforce {
            Format::Xfs
        } else {
            Format::XfsNoquota
        };
        let (image, pool) = (rig.dir.join("pool.img"), rig.dir.join("pool"));
        Disk {
            bytes,
            format,
            ..Disk::pool()
        }
        .create(&image)
        .await?;
        rig.ledger().record("pool", &Trace::Mount(pool.clone()))?;
        disk::mount_image(&image, &pool, format.mount_options())?;
        let config = json!({
            "kubeletDir": rig.dir.join("kubelet"),
            "stateDir": rig.dir.join("state"),
            "listen": "127.0.0.1:0",
            "pools": [{ "name": "default", "type": "filesystem", "path": pool, "enforce": enforce }],
        });
        fs::write(rig.dir.join("config.yaml"), config.to_string())?;

        let api = Api::connect(&rig.control_plane.kubeconfig()).await?;
        api.create("", &objects::namespace(NAMESPACE)).await?;
        api.create(
            "",
            &json!({ "apiVersion": "v1", "kind": "Node", "metadata": { "name": NODE } }),
        )
        .await?;
        rig.start_agent().await?;
        let class = Id::new("StorageClass", "", CLASS);
        rig.ledger()
            .await_daemon(AGENT, PATIENCE, || async {
                api.get(&class).await.map(drop)
            })
            .await?;
        Ok(rig)
    }

    fn ledger(&self) -> Ledger {
        Ledger::new(&self.dir)
    }

    pub async fn start_agent(&self) -> Result<()> {
        let mut kubeconfig = OsString::from("KUBECONFIG=");
        kubeconfig.push(self.control_plane.kubeconfig());
        let (binary, config) = (
            self.binary.clone().into(),
            self.dir.join("config.yaml").into(),
        );
        let flags = ["run", "--node-name", NODE, "--config"].map(OsString::from);
        let argv = ["env".into(), "-i".into(), kubeconfig, binary]
            .into_iter()
            .chain(flags)
            .chain([config]);
        self.ledger().start(AGENT, argv).await
    }

    pub async fn kill_agent(&self) -> Result<()> {
        self.ledger().undo(AGENT).await
    }

    fn pid(&self) -> Result<i32> {
        self.ledger()
            .pid(AGENT)
            .context("the native agent has exited")
    }

    /// The milliseconds of processor time that the agent has used.
    pub fn processor(&self) -> Result<f64> {
        self.clock()?.read()
    }

    fn clock(&self) -> Result<Clock> {
        Clock::of("the native agent", self.ledger().pid(AGENT))
    }

    /// The processes that do a burst's work.
    pub fn clocks(&self) -> Result<Vec<Clock>> {
        let harness = ("this client", i32::try_from(std::process::id()).ok());
        let others = self.control_plane.processes().into_iter().chain([harness]);
        [self.clock()]
            .into_iter()
            .chain(others.map(|(name, pid)| Clock::of(name, pid)))
            .collect()
    }

    /// A number from one of the agent's files in `/proc`.
    pub fn counter(&self, file: &str, name: &str) -> Result<f64> {
        super::footprint::field(
            &fs::read_to_string(format!("/proc/{}/{file}", self.pid()?))?,
            name,
        )
    }

    /// The agent's metrics, once they say that its pool has been gone through.
    pub async fn scrape(&self) -> Result<String> {
        let scrape = || async {
            let log = fs::read_to_string(self.ledger().log(AGENT))?;
            let port = log
                .rsplit_once("address=127.0.0.1:")
                .and_then(|(_, rest)| rest.split_whitespace().next());
            let port: u16 = port.context("the native agent does not listen")?.parse()?;
            let url = format!("http://127.0.0.1:{port}/metrics");
            let page = run(&mut command(
                "curl",
                ["--silent", "--show-error", "--noproxy", "*", &url],
            ))
            .await?;
            let healthy = crate::prometheus::series(&page, "croft_pool_healthy");
            ensure!(
                healthy.iter().any(|pool| pool.value > 0.0),
                "the native agent's pool is not healthy"
            );
            Ok(page)
        };
        wait::until(PATIENCE, scrape).await
    }
}
