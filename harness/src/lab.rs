//! The lifecycle of a lab: a local cluster with the agent installed. Each checkout has at most one.
//! `up` starts it, later commands find it again, and `down` removes it.

mod paths;
mod state;

use std::fs::{self, File};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use kube::api::ListParams;
use serde_json::json;

pub use self::paths::PathOptions;
pub use self::state::RunningLab;
use self::state::{SavedCluster, SavedLab};
use crate::agent::{self, Installer};
use crate::api::{Api, Id};
use crate::cache::Cache;
use crate::cluster::kind::Kind;
use crate::cluster::qemu::Qemu;
use crate::cluster::{Backend, Capability, Cluster, LabOptions};
use crate::digest::Key;
use crate::image::{Builder, Image};
use crate::ledger::{HostResource, Ledger};
use crate::{caller, host, progress, wait};

/// Holds one directory for each lab on this machine, named by the hash of its checkout's path.
const LABS_DIR: &str = "/var/lib/croft-lab";
const DEFAULT_KUBERNETES_VERSION: &str = "1.34.3";

/// The lab of one checkout, whether or not it is running.
#[derive(Clone)]
pub struct Lab {
    /// Builds the lab's images from the checkout.
    pub builder: Builder,
    /// The name of the lab's network namespace, or of its kind cluster and Docker network.
    name: String,
    /// The directory of the lab's state, disks and logs.
    dir: PathBuf,
}

impl Lab {
    /// Locates the lab of the given checkout, or of the one around the working directory.
    pub fn new(options: &PathOptions) -> Result<Self> {
        let working_dir = std::env::current_dir()?;
        let checkout = match &options.checkout {
            Some(checkout) => checkout,
            None => enclosing_checkout(&working_dir).unwrap_or(&working_dir),
        };
        let checkout = fs::canonicalize(checkout)
            .with_context(|| format!("finding {}", checkout.display()))?;

        let id = Key::of(checkout.as_os_str().as_encoded_bytes()).short_hex();
        let cache = Cache::new(std::path::absolute(&options.cache)?);
        Ok(Self {
            builder: Builder { checkout, cache },
            name: format!("croft-{id}"),
            dir: Path::new(LABS_DIR).join(id),
        })
    }

    /// Returns the checkout's `target` directory.
    pub fn target(&self) -> PathBuf {
        self.builder.checkout.join("target")
    }

    /// Returns the path of the agent's release binary, as `just build` makes it.
    pub fn agent_binary(&self) -> PathBuf {
        let target_dir = match std::env::var_os("CARGO_TARGET_DIR") {
            Some(dir) => PathBuf::from(dir),
            None => self.target(),
        };
        target_dir.join("x86_64-unknown-linux-gnu/release/croft")
    }

    /// Builds the image of [`Self::agent_binary`]. Unless `reference` names the image, its tag is
    /// the hash of its content.
    pub async fn agent_image(&self, reference: Option<&str>) -> Result<Image> {
        let binary = self.agent_binary();
        self.builder.agent_image(&binary, reference).await
    }

    /// Writes generated scenarios, each a name and its YAML, into `target/scenarios/SUBDIR`. Any
    /// files that were there are removed. Returns the paths of the new files.
    pub fn generate(
        &self,
        subdir: &str,
        scenarios: impl Iterator<Item = (String, String)>,
    ) -> Result<Vec<PathBuf>> {
        let dir = self.target().join("scenarios").join(subdir);
        remove_dir_if_exists(&dir)?;

        // Relative paths are shorter in reports.
        let dir = dir.strip_prefix(std::env::current_dir()?).unwrap_or(&dir);
        let mut paths = Vec::new();
        for (name, yaml) in scenarios {
            let path = dir.join(format!("{name}.yaml"));
            caller::write(&path, yaml, 0o644)?;
            paths.push(path);
        }
        Ok(paths)
    }

    /// Keeps other commands from starting or testing this lab until the result is dropped.
    pub fn lock(&self) -> Result<File> {
        host::require_root()?;
        let lock = File::open(self.builder.checkout.join("images/node"))
            .context("run this in a checkout of croft, or give --checkout or --kubeconfig")?;
        if lock.try_lock().is_err() {
            bail!(
                "another croft-lab is using this checkout's lab: \
                 wait for it, or stop it with Ctrl-C"
            );
        }
        Ok(lock)
    }

    /// Returns the running lab, or `None` if it is not running.
    pub fn find(&self) -> Result<Option<RunningLab>> {
        host::require_root()?;
        RunningLab::find(&self.dir)
    }

    /// Returns the running lab, and fails if it is not running.
    pub fn running(&self) -> Result<RunningLab> {
        self.find()?
            .context("no lab is running: start one with `just up`")
    }

    /// Starts the lab unless it is running, and installs the current agent unless it is installed.
    /// `crash_points` turns the agent's crash points on.
    pub async fn up(
        &self,
        shape: &LabOptions,
        crash_points: bool,
    ) -> Result<(RunningLab, Installer)> {
        let running = self.find_or_start(shape).await?;
        let cluster = running.cluster.as_ref();
        let installer = Installer {
            helm: self.builder.helm().await?,
            chart: self.builder.checkout.join("agent/deploy/chart"),
            kubeconfig: cluster.kubeconfig(),
            image: self.agent_image(None).await?,
            enforce_quotas: cluster.why_unsupported(Capability::Quotas).is_none(),
            crash_points,
            fingerprint_file: self.dir.join("installed"),
        };

        // A run that was killed may have left a node, the API server or an agent stopped.
        cluster.end_outages().await?;
        let api = Api::connect(&cluster.kubeconfig()).await?;
        remove_stopped_labels(&api).await?;

        let no_overrides = json!({});
        if installer.is_installed(&no_overrides)? {
            await_driver_ready(&api, cluster).await?;
        } else {
            let description = format!("installing {}", installer.image.reference);
            let install = async {
                cluster.load(&installer.image).await?;
                installer.install(&no_overrides).await?;
                await_driver_ready(&api, cluster).await
            };
            progress::step(&description, install).await?;
        }
        Ok((running, installer))
    }

    async fn find_or_start(&self, shape: &LabOptions) -> Result<RunningLab> {
        if let Some(running) = self.find()? {
            running.check_matches(shape)?;
            return Ok(running);
        }

        host::require_backend(shape.backend.unwrap_or(Backend::Qemu))?;
        // Build the image first, so that a missing binary is reported before the slow start.
        self.agent_image(None).await?;
        self.start(shape).await
    }

    /// Starts a new cluster, with no agent, and writes `target/lab/kubeconfig` for the user.
    async fn start(&self, shape: &LabOptions) -> Result<RunningLab> {
        // Remove whatever a killed harness or a reboot of the host left behind.
        self.down().await?;

        let version = shape
            .kubernetes
            .as_deref()
            .unwrap_or(DEFAULT_KUBERNETES_VERSION);
        let kubernetes_dir = self.builder.kubernetes(version).await?;
        fs::DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&self.dir)?;

        let saved = SavedLab {
            cluster: self.start_cluster(shape, &kubernetes_dir).await?,
            kubernetes_version: version.to_owned(),
            kubectl: kubernetes_dir.join("kubectl"),
        };
        saved.write(&self.dir)?;
        let running = self.running()?;

        let kubeconfig = self.target().join("lab/kubeconfig");
        Ledger::new(&self.dir).record("kubeconfig", &HostResource::File(kubeconfig.clone()))?;
        caller::write(&kubeconfig, fs::read(running.cluster.kubeconfig())?, 0o600)?;
        Ok(running)
    }

    async fn start_cluster(
        &self,
        shape: &LabOptions,
        kubernetes_dir: &Path,
    ) -> Result<SavedCluster> {
        let Self { builder, name, dir } = self;
        match shape.backend.unwrap_or(Backend::Qemu) {
            Backend::Qemu => {
                let qemu = Qemu::start(dir, name, shape, kubernetes_dir, builder).await?;
                Ok(SavedCluster::Qemu(qemu))
            }
            Backend::Kind => {
                let kind = Kind::start(dir, name, shape, kubernetes_dir, builder).await?;
                Ok(SavedCluster::Kind(kind))
            }
            Backend::Existing => {
                bail!("the existing backend needs --kubeconfig, and only runs scenarios")
            }
        }
    }

    /// Returns the directory of the second control plane, which benchmarks use. [`Self::down`]
    /// removes that control plane if it is still there.
    pub fn bench_cluster_dir(&self) -> PathBuf {
        self.dir.join("annex")
    }

    /// Starts a second control plane, of the running lab's version and with no nodes. Any earlier
    /// one is removed first.
    pub async fn start_bench_cluster(&self) -> Result<Qemu> {
        self.remove_bench_cluster().await?;
        let version = self.running()?.kubernetes_version;
        let kubernetes_dir = self.builder.kubernetes(&version).await?;

        let dir = self.bench_cluster_dir();
        fs::create_dir(&dir)?;
        let name = format!("{}-annex", self.name);
        let no_nodes = LabOptions {
            nodes: Some(0),
            ..LabOptions::default()
        };
        Qemu::start(&dir, &name, &no_nodes, &kubernetes_dir, &self.builder).await
    }

    /// Stops and removes the second control plane, if there is one.
    pub async fn remove_bench_cluster(&self) -> Result<()> {
        tear_down(&self.bench_cluster_dir()).await
    }

    /// Stops the lab, and removes everything that it created on the host but the cache.
    pub async fn down(&self) -> Result<()> {
        host::require_root()?;
        self.remove_bench_cluster().await?;
        tear_down(&self.dir).await?;

        // These directories may hold other files or labs, so they are removed only if empty.
        fs::remove_dir(self.target().join("lab")).ok();
        fs::remove_dir(LABS_DIR).ok();
        Ok(())
    }
}

/// Returns the nearest checkout of croft that is `dir` or contains it.
fn enclosing_checkout(dir: &Path) -> Option<&Path> {
    dir.ancestors()
        .find(|ancestor| ancestor.join("images/node/build").exists())
}

/// Removes [`agent::STOPPED_LABEL`] from every node, so that each runs an agent.
async fn remove_stopped_labels(api: &Api) -> Result<()> {
    let selector = ListParams::default().labels(agent::STOPPED_LABEL);
    let remove_label = json!({ "metadata": { "labels": { agent::STOPPED_LABEL: null } } });
    for node in api.select("Node", "", selector).await? {
        api.patch(&Id::of(&node), &remove_label).await?;
    }
    Ok(())
}

/// Waits until every node's agent is ready and the built-in StorageClass exists.
async fn await_driver_ready(api: &Api, cluster: &dyn Cluster) -> Result<()> {
    agent::await_ready(api, &cluster.nodes()).await?;

    let storage_class = Id::new("StorageClass", "", "local");
    wait::until(agent::STARTUP_TIMEOUT, || api.get(&storage_class)).await?;
    Ok(())
}

/// Undoes everything in a directory's ledger, and then removes the directory.
async fn tear_down(dir: &Path) -> Result<()> {
    Ledger::new(dir).undo_all().await?;
    remove_dir_if_exists(dir)
}

fn remove_dir_if_exists(dir: &Path) -> Result<()> {
    if dir.exists() {
        fs::remove_dir_all(dir).with_context(|| format!("removing {}", dir.display()))?;
    }
    Ok(())
}
