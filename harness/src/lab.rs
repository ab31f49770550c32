//! The lifecycle of a lab: a local cluster with the agent installed. Each checkout has at most one.
//! `up` starts it, later commands find it again, and `down` removes it.

mod beside;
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
use crate::driver::Driver;
use crate::image::{Builder, Image, Kernel};
use crate::ledger::{HostResource, Ledger};
use crate::report::relative_to_current_dir;
use crate::{caller, host, progress, wait};

/// Holds one directory for each lab on this machine, named by the hash of its checkout's path.
const LABS_DIR: &str = "/var/lib/croft-lab";
const DEFAULT_KUBERNETES_VERSION: &str = "1.34.3";

/// The lab of one checkout, whether or not it is running.
#[derive(Clone)]
pub struct Lab {
    /// Builds the lab's images from the checkout.
    pub builder: Builder,
    /// The agent's static binary.
    pub agent_binary: PathBuf,
    /// The name of the lab's network namespace, or of its kind cluster and Docker network.
    pub name: String,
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
        let agent_binary = match &options.agent {
            Some(binary) => binary.clone(),
            None => release_binary(&checkout),
        };
        Ok(Self {
            // A native agent starts in another working directory.
            agent_binary: std::path::absolute(agent_binary)?,
            builder: Builder { checkout, cache },
            name: format!("croft-{id}"),
            dir: Path::new(LABS_DIR).join(id),
        })
    }

    /// Returns the checkout's `target` directory.
    pub fn target(&self) -> PathBuf {
        self.builder.checkout.join("target")
    }

    /// Builds the image of [`Self::agent_binary`]. Unless `reference` names the image, its tag is
    /// the hash of its content.
    pub async fn agent_image(&self, reference: Option<&str>) -> Result<Image> {
        self.builder
            .agent_image(&self.agent_binary, reference)
            .await
    }

    /// Returns the directory of the Kubernetes programs that `shape` asks for.
    pub async fn kubernetes_dir(&self, shape: &LabOptions) -> Result<PathBuf> {
        self.builder.kubernetes(kubernetes_version(shape)).await
    }

    /// Builds and downloads all that a QEMU lab needs but the agent's image.
    pub async fn prepare(&self, shape: &LabOptions) -> Result<()> {
        host::require_root()?;
        let (kubernetes_dir, ..) = futures::try_join!(
            self.kubernetes_dir(shape),
            self.builder.helm(),
            self.builder.debian_root(),
        )?;

        let kernel = shape.kernel.clone().unwrap_or_default();
        self.builder
            .qemu_node_image(&kubernetes_dir, &kernel)
            .await?;
        Ok(())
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

        let dir = relative_to_current_dir(&dir);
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

    /// Describes the running lab, or else the one that `shape` would start.
    pub fn describe(&self, shape: &LabOptions) -> Result<String> {
        let (backend, node_count, version, kernel) = match self.find()? {
            Some(running) => {
                running.check_matches(shape)?;
                let node_count = running.cluster.nodes().len();
                (
                    running.backend,
                    node_count,
                    running.kubernetes_version,
                    running.kernel,
                )
            }
            None => (
                shape.backend.unwrap_or(Backend::Qemu),
                shape.node_count().into(),
                kubernetes_version(shape).into(),
                shape.kernel.clone().unwrap_or_default(),
            ),
        };
        // A kernel of the user's can be rebuilt in place.
        let kernel = match &kernel {
            Kernel::File(path) => Key::of("").with_contents(path)?.short_hex(),
            _ => kernel.to_string(),
        };
        Ok(format!(
            "{backend:?} with {node_count} nodes, Kubernetes {version} and the kernel {kernel}"
        ))
    }

    /// Starts the lab unless it is running, and installs the current agent unless it is installed.
    /// `crash_points` turns the agent's crash points on.
    pub async fn up(
        &self,
        shape: &LabOptions,
        crash_points: bool,
    ) -> Result<(RunningLab, Installer)> {
        let chart = Driver::current().chart.as_ref();
        let chart = chart.context("the driver's profile has no `chart` to install")?;

        let running = self.find_or_start(shape).await?;
        let cluster = running.cluster.as_ref();
        let installer = Installer {
            kubectl: running.kubectl.clone(),
            helm: self.builder.helm().await?,
            release: chart.release.clone(),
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

    /// Returns the running lab, once a driver that the user has installed is ready on each node.
    pub async fn with_installed_driver(&self, shape: &LabOptions) -> Result<RunningLab> {
        let running = self.find()?.with_context(|| {
            let driver = &Driver::current().name;
            format!("no lab is running: start one with `just up`, and install {driver} in it")
        })?;
        running.check_matches(shape)?;
        running.cluster.end_outages().await?;

        let api = Api::connect(&running.cluster.kubeconfig()).await?;
        await_driver_ready(&api, &*running.cluster).await?;
        Ok(running)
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

        let kubernetes_dir = self.kubernetes_dir(shape).await?;
        create_private_dir(&self.dir)?;

        let saved = SavedLab {
            cluster: self.start_cluster(shape, &kubernetes_dir).await?,
            kubernetes_version: kubernetes_version(shape).to_owned(),
            kernel: shape.kernel.clone().unwrap_or_default(),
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
        let Self {
            builder, name, dir, ..
        } = self;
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

    /// Stops the lab, and removes everything that it created on the host but the cache.
    pub async fn down(&self) -> Result<()> {
        host::require_root()?;
        self.remove_bench_cluster().await?;
        self.remove_standalone_machine().await?;
        tear_down(&self.dir).await?;

        // This directory may hold other files, so it is removed only if empty.
        fs::remove_dir(self.target().join("lab")).ok();
        Ok(())
    }
}

/// Returns the path of the agent's release binary, as `just build` makes it.
fn release_binary(checkout: &Path) -> PathBuf {
    let target_dir = match std::env::var_os("CARGO_TARGET_DIR") {
        Some(dir) => PathBuf::from(dir),
        None => checkout.join("target"),
    };
    target_dir.join("x86_64-unknown-linux-gnu/release/croft")
}

fn kubernetes_version(shape: &LabOptions) -> &str {
    shape
        .kubernetes
        .as_deref()
        .unwrap_or(DEFAULT_KUBERNETES_VERSION)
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

/// Waits until every node's agent is ready and the driver's StorageClass exists.
async fn await_driver_ready(api: &Api, cluster: &dyn Cluster) -> Result<()> {
    agent::await_ready(api, &cluster.nodes()).await?;

    let storage_class = Id::new("StorageClass", "", &Driver::current().storage_class);
    wait::until(agent::STARTUP_TIMEOUT, || api.get(&storage_class)).await?;
    Ok(())
}

/// Undoes everything in a directory's ledger, and then removes the directory. The directories
/// above it, up to [`LABS_DIR`], are removed too if that leaves them empty.
async fn tear_down(dir: &Path) -> Result<()> {
    Ledger::new(dir).undo_all().await?;
    remove_dir_if_exists(dir)?;

    let parents = dir.ancestors().skip(1);
    for parent in parents.take_while(|parent| parent.starts_with(LABS_DIR)) {
        fs::remove_dir(parent).ok();
    }
    Ok(())
}

/// Creates a directory that only root can enter, since it will hold a cluster's keys.
fn create_private_dir(dir: &Path) -> Result<()> {
    fs::DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(dir)?;
    Ok(())
}

fn remove_dir_if_exists(dir: &Path) -> Result<()> {
    if dir.exists() {
        fs::remove_dir_all(dir).with_context(|| format!("removing {}", dir.display()))?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_relative_agent_is_found_from_the_working_directory() {
        let options = PathOptions {
            checkout: None,
            agent: Some("build/croft".into()),
            cache: "cache".into(),
        };
        let expected = std::env::current_dir().unwrap().join("build/croft");
        assert_eq!(Lab::new(&options).unwrap().agent_binary, expected);
    }
}
