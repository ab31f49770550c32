//! A lab's life: one for each checkout, started by `up`, found again by later commands, removed by `down`.

use std::fs::{self, File};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use clap::ValueEnum;
use kube::api::ListParams;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::agent::{self, Installer};
use crate::api::{Api, Id};
use crate::cache::Cache;
use crate::cluster::kind::Kind;
use crate::cluster::qemu::Qemu;
use crate::cluster::{Backend, Cluster, Need};
use crate::digest::Key;
use crate::image::Builder;
use crate::ledger::{Ledger, Trace};
use crate::{caller, doctor, progress, wait};

const LABS: &str = "/var/lib/croft-lab";
const DEFAULT_KUBERNETES: &str = "1.34.3";

/// Where things are.
#[derive(Debug, Clone, clap::Args)]
pub struct Places {
    /// The checkout of croft that the lab is built from [default: the one around the working directory]
    #[arg(long, global = true, value_name = "DIR")]
    checkout: Option<PathBuf>,
    /// Where built images and fetched programs are kept
    #[arg(
        long,
        global = true,
        env = "CROFT_LAB_CACHE",
        default_value = "/var/cache/croft-lab",
        value_name = "DIR"
    )]
    cache: PathBuf,
}

/// What kind of lab to start. A running lab must agree with whatever is given.
#[derive(Debug, Clone, Default, clap::Args)]
pub struct Shape {
    /// [default: qemu, or existing with --kubeconfig]
    #[arg(long)]
    pub backend: Option<Backend>,
    /// [default: 2]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(1..=32))]
    pub nodes: Option<u8>,
    /// A Kubernetes version, or a folder of its programs [default: 1.34.3]
    #[arg(long, value_name = "VERSION")]
    pub kubernetes: Option<String>,
    /// The node image for kind, or `local` to assemble one from packages [default: kind's own]
    #[arg(long, value_name = "IMAGE")]
    pub kind_image: Option<String>,
}

#[derive(Serialize, Deserialize)]
enum Machines {
    Qemu(Qemu),
    Kind(Kind),
}

#[derive(Serialize, Deserialize)]
struct Saved {
    machines: Machines,
    version: String,
    kubectl: PathBuf,
}

/// A lab that is running.
pub struct Running {
    pub cluster: Arc<dyn Cluster>,
    pub kubectl: PathBuf,
    backend: Backend,
    version: String,
}

#[derive(Clone)]
pub struct Lab {
    pub builder: Builder,
    name: String,
    dir: PathBuf,
}

impl Lab {
    pub fn new(places: &Places) -> Result<Self> {
        let here = std::env::current_dir()?;
        let found = || {
            here.ancestors()
                .find(|dir| dir.join("images/node/build").exists())
                .unwrap_or(&here)
        };
        let checkout = places.checkout.as_deref().unwrap_or_else(found);
        let checkout = fs::canonicalize(checkout)
            .with_context(|| format!("finding {}", checkout.display()))?;
        let id = Key::of(checkout.as_os_str().as_encoded_bytes()).short();
        let builder = Builder {
            checkout,
            cache: Cache(std::path::absolute(&places.cache)?),
        };
        Ok(Self {
            builder,
            name: format!("croft-{id}"),
            dir: Path::new(LABS).join(id),
        })
    }

    pub fn target(&self) -> PathBuf {
        self.builder.checkout.join("target")
    }

    pub fn agent_binary(&self) -> PathBuf {
        let target =
            std::env::var_os("CARGO_TARGET_DIR").map_or_else(|| self.target(), PathBuf::from);
        target.join("x86_64-unknown-linux-gnu/release/croft")
    }

    /// Writes generated scenarios into a folder of their own, in place of any that are there, and returns their paths.
    pub fn generate(
        &self,
        folder: &str,
        files: impl Iterator<Item = (String, String)>,
    ) -> Result<Vec<PathBuf>> {
        let folder = self.target().join("scenarios").join(folder);
        if folder.exists() {
            fs::remove_dir_all(&folder)
                .with_context(|| format!("removing {}", folder.display()))?;
        }
        let folder = folder
            .strip_prefix(std::env::current_dir()?)
            .unwrap_or(&folder);
        let write = |(name, text)| {
            let path = folder.join(format!("{name}.yaml"));
            caller::write(&path, text, 0o644).map(|()| path)
        };
        files.map(write).collect()
    }

    /// Keeps other commands from starting or testing this lab until the result is dropped.
    pub fn lock(&self) -> Result<File> {
        doctor::require_root()?;
        let lock = File::open(self.builder.checkout.join("images/node"))
            .context("run this in a checkout of croft, or give --checkout or --kubeconfig")?;
        lock.try_lock().ok().context(
            "another croft-lab is using this checkout's lab: wait for it, or stop it with Ctrl-C",
        )?;
        Ok(lock)
    }

    pub fn find(&self) -> Result<Option<Running>> {
        doctor::require_root()?;
        let Ok(saved) = fs::read(self.dir.join("lab.json")) else {
            return Ok(None);
        };
        let Saved {
            machines,
            version,
            kubectl,
        } = serde_json::from_slice(&saved)
            .context("the lab was started by another version: run `just down`")?;
        let (backend, cluster): (_, Arc<dyn Cluster>) = match machines {
            Machines::Qemu(qemu) if qemu.is_running() => (Backend::Qemu, Arc::new(qemu)),
            Machines::Kind(kind) if kind.is_running() => (Backend::Kind, Arc::new(kind)),
            _ => return Ok(None),
        };
        Ok(Some(Running {
            cluster,
            kubectl,
            backend,
            version,
        }))
    }

    pub fn running(&self) -> Result<Running> {
        self.find()?
            .context("no lab is running: start one with `just up`")
    }

    /// Starts the lab unless it is running, and installs the current agent unless it is installed.
    pub async fn up(&self, shape: &Shape, crash_points: bool) -> Result<(Running, Installer)> {
        let image = async || self.builder.agent(&self.agent_binary(), None).await;
        let running = match self.find()? {
            Some(running) => running.agreeing_with(shape)?,
            None => {
                doctor::require(shape.backend.unwrap_or(Backend::Qemu))?;
                image().await?;
                self.start(shape).await?
            }
        };
        let cluster = &running.cluster;
        let installer = Installer {
            helm: self.builder.helm().await?,
            chart: self.builder.checkout.join("agent/deploy/chart"),
            kubeconfig: cluster.kubeconfig(),
            image: image().await?,
            enforce: cluster.lacks(Need::Quotas).is_none(),
            crash_points,
            receipt: self.dir.join("installed"),
        };
        cluster.revive().await?;
        let api = Api::connect(&cluster.kubeconfig()).await?;
        let ready = async {
            agent::await_ready(&api, &cluster.nodes()).await?;
            let class = Id::new("StorageClass", "", "local");
            wait::until(agent::START_UP, || api.get(&class))
                .await
                .map(drop)
        };
        // A run that was killed may have left an agent stopped.
        for node in api
            .select(
                "Node",
                "",
                ListParams::default().labels(agent::STOPPED_LABEL),
            )
            .await?
        {
            api.patch(
                &Id::of(&node),
                &json!({ "metadata": { "labels": { agent::STOPPED_LABEL: null } } }),
            )
            .await?;
        }
        if installer.is_installed(&json!({}))? {
            ready.await?;
        } else {
            let install = async {
                cluster.load(&installer.image).await?;
                installer.install(&json!({})).await?;
                ready.await
            };
            progress::step(
                &format!("installing {}", installer.image.reference),
                install,
            )
            .await?;
        }
        Ok((running, installer))
    }

    async fn start(&self, shape: &Shape) -> Result<Running> {
        // What a killed harness or a reboot of the host left.
        self.down().await?;
        let version = shape
            .kubernetes
            .clone()
            .unwrap_or(DEFAULT_KUBERNETES.into());
        let kubernetes = self.builder.kubernetes(&version).await?;
        let kubectl = kubernetes.join("kubectl");
        fs::DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&self.dir)?;
        let nodes = shape.nodes.unwrap_or(2);
        let machines = match shape.backend.unwrap_or(Backend::Qemu) {
            Backend::Qemu => Machines::Qemu(
                Qemu::start(&self.dir, &self.name, nodes, kubernetes, &self.builder).await?,
            ),
            Backend::Kind => Machines::Kind(
                Kind::start(&self.dir, &self.name, shape, &kubernetes, &self.builder).await?,
            ),
            Backend::Existing => {
                bail!("the existing backend needs --kubeconfig, and only runs scenarios")
            }
        };
        fs::write(
            self.dir.join("lab.json"),
            serde_json::to_vec(&Saved {
                machines,
                version,
                kubectl,
            })?,
        )?;
        let running = self.running()?;

        let kubeconfig = self.target().join("lab/kubeconfig");
        Ledger::new(&self.dir).record("kubeconfig", &Trace::File(kubeconfig.clone()))?;
        caller::write(&kubeconfig, fs::read(running.cluster.kubeconfig())?, 0o600)?;
        Ok(running)
    }

    /// The folder of a second control plane, which goes with the lab at the latest.
    pub fn annex(&self) -> PathBuf {
        self.dir.join("annex")
    }

    /// Starts a second control plane, of the running lab's version and with no nodes.
    pub async fn start_annex(&self) -> Result<Qemu> {
        self.remove_annex().await?;
        let kubernetes = self.builder.kubernetes(&self.running()?.version).await?;
        fs::create_dir(self.annex())?;
        Qemu::start(
            &self.annex(),
            &format!("{}-annex", self.name),
            0,
            kubernetes,
            &self.builder,
        )
        .await
    }

    pub async fn remove_annex(&self) -> Result<()> {
        remove(&self.annex()).await
    }

    pub async fn down(&self) -> Result<()> {
        doctor::require_root()?;
        self.remove_annex().await?;
        remove(&self.dir).await?;
        // Each goes only if it is empty.
        fs::remove_dir(self.target().join("lab")).ok();
        fs::remove_dir(LABS).ok();
        Ok(())
    }
}

/// Undoes what the folder's ledger holds, and then removes the folder.
async fn remove(dir: &Path) -> Result<()> {
    Ledger::new(dir).undo_all().await?;
    if dir.exists() {
        fs::remove_dir_all(dir).with_context(|| format!("removing {}", dir.display()))?;
    }
    Ok(())
}

impl Running {
    fn agreeing_with(self, shape: &Shape) -> Result<Self> {
        let nodes = self.cluster.nodes().len();
        ensure!(
            shape.backend.is_none_or(|backend| backend == self.backend)
                && shape
                    .nodes
                    .is_none_or(|wanted| usize::from(wanted) == nodes)
                && shape
                    .kubernetes
                    .as_ref()
                    .is_none_or(|version| *version == self.version),
            "a {} lab with {nodes} nodes and Kubernetes {} is running: stop it first with `just down`",
            self.backend
                .to_possible_value()
                .unwrap_or_else(|| "?".into())
                .get_name(),
            self.version,
        );
        Ok(self)
    }
}
