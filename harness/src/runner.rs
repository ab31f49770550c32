//! Runs a plan of scenarios on a cluster: independent ones side by side, and disruptive ones alone.
//!
//! `plan` chooses the scenarios and their order. `lifecycle` takes one scenario through `set_up`,
//! `steps`, `clean_up` and the audit, and keeps its state in a `context::ScenarioContext`. After a
//! failure, `evidence` saves the logs and `repair` gets the nodes fit for the next scenario.

mod clean_up;
mod context;
mod evidence;
mod lifecycle;
pub mod plan;
mod repair;
mod set_up;
mod static_disks;
mod steps;
mod variables;
mod volume;
mod volumes;
mod written;

use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use anyhow::Result;
use futures::StreamExt;
use futures::future::join_all;
use tokio::sync::RwLock;

use self::plan::Entry;
use crate::agent::Installer;
use crate::api::Api;
use crate::audit::Auditor;
use crate::cluster::Cluster;
use crate::image::Builder;
use crate::interrupt::Interrupt;
use crate::plugin;
use crate::report::{Outcome, Verdict};
use crate::scenario::load::ScenarioFile;
use crate::scenario::step::Step;
use crate::scenario::value::TimeSpan;
use crate::snapshot_api::{self, SnapshotApi};

/// How long a pod may take to start, or an object to be deleted, on a busy emulated node.
const OBJECT_TIMEOUT: Duration = Duration::from_secs(150);

/// The directory that describes croft to e2e.test, relative to the checkout.
pub const E2E_DRIVER_DEFINITION: &str = "agent/deploy/e2e-test";

/// The command-line options that say how scenarios are run.
#[derive(Debug, Clone, clap::Args)]
pub struct Options {
    /// Decides the order of --shuffle, the nodes used and the data written
    #[arg(long, default_value_t = 0)]
    pub seed: u64,
    /// How many independent scenarios run side by side
    #[arg(long, short, value_name = "N", default_value_t = 4)]
    #[arg(value_parser = clap::value_parser!(u16).range(1..))]
    pub jobs: u16,
    /// Stops at the first failure, and leaves its objects, its faults and the lab as they are
    #[arg(long)]
    pub keep: bool,
    /// Shows each step, its comment and its output, one scenario at a time
    #[arg(long)]
    pub narrate: bool,
    /// The image of scenarios' pods, for a cluster that cannot have the lab's own
    #[arg(long, value_name = "IMAGE", default_value = crate::image::TOOLS_IMAGE)]
    pub tools_image: String,
    /// How long the audit lets a leftover take to go
    #[arg(long = "audit-patience", value_name = "TIME", default_value = "60s")]
    pub audit_timeout: TimeSpan,
    /// A static build of csi-sanity, without which the scenario that runs it is skipped
    #[arg(long, value_name = "PATH", value_parser = existing_file)]
    pub csi_sanity: Option<PathBuf>,
    /// Kubernetes' e2e.test, without which the scenarios that run its storage suites are skipped
    #[arg(long, value_name = "PATH", value_parser = existing_file)]
    pub e2e_test: Option<PathBuf>,
    /// A folder with the real snapshot-controller and its CRDs, without which the harness plays the
    /// controller's part
    #[arg(long, value_name = "DIR", value_parser = snapshot_api::real_folder)]
    pub snapshot_controller: Option<PathBuf>,
    /// The earlier release that scenarios with `upgrade: true` start on: a folder with its static
    /// `croft` and its `chart`
    #[arg(long, value_name = "DIR", value_parser = release_dir)]
    pub upgrade_from: Option<PathBuf>,
}

fn existing_file(path: &str) -> Result<PathBuf, &'static str> {
    let path = PathBuf::from(path);
    if path.is_file() {
        Ok(path)
    } else {
        Err("there is no such file")
    }
}

fn release_dir(path: &str) -> Result<PathBuf, &'static str> {
    let dir = PathBuf::from(path);
    if dir.join("croft").is_file() && dir.join("chart").is_dir() {
        Ok(dir)
    } else {
        Err("the folder must hold the program `croft` and the folder `chart`")
    }
}

/// The state that every scenario of a run shares.
#[derive(Clone)]
pub struct RunContext {
    cluster: Arc<dyn Cluster>,
    api: Arc<Api>,
    /// Absent where the harness does not install the agent: on an existing cluster, and for another
    /// driver.
    installer: Option<Installer>,
    builder: Builder,
    auditor: Arc<Auditor>,
    snapshot_api: Arc<SnapshotApi>,
    options: Options,
    /// The directory under which each failed scenario's evidence is saved.
    evidence_dir: PathBuf,
    interrupt: Interrupt,
    /// Held for reading by scenarios that share the cluster. Held for writing by a scenario that
    /// runs alone, and while nodes are repaired.
    cluster_lock: Arc<RwLock<()>>,
    /// Once this reason is set, no further scenario is started.
    stop_reason: Arc<OnceLock<String>>,
}

impl RunContext {
    /// Connects to the cluster, and has the auditor note what is there before any scenario runs.
    pub async fn new(
        cluster: Arc<dyn Cluster>,
        installer: Option<Installer>,
        builder: Builder,
        options: Options,
        evidence_dir: PathBuf,
        interrupt: Interrupt,
    ) -> Result<Self> {
        let api = Api::connect(&cluster.kubeconfig()).await?;
        let auditor = Auditor::new(&*cluster, &api, options.audit_timeout.0).await?;

        let real = options.snapshot_controller.clone();
        let snapshot_api = SnapshotApi::new(real, cluster.kubeconfig(), &evidence_dir);
        Ok(Self {
            snapshot_api: Arc::new(snapshot_api),
            cluster,
            api: Arc::new(api),
            installer,
            builder,
            auditor: Arc::new(auditor),
            options,
            evidence_dir,
            interrupt,
            cluster_lock: Arc::default(),
            stop_reason: Arc::default(),
        })
    }

    /// Returns why the run ended early, if it did.
    pub fn stop_reason(&self) -> Option<&String> {
        self.stop_reason.get()
    }

    /// Runs the plan, and calls `on_outcome` as each scenario ends.
    pub async fn run(&self, plan: &[Entry<'_>], on_outcome: impl Fn(&Outcome)) -> Vec<Outcome> {
        let jobs = if self.options.narrate {
            1
        } else {
            self.options.jobs.into()
        };
        let runs = plan.iter().map(|entry| self.run_entry(entry, &on_outcome));

        futures::stream::iter(runs)
            .buffer_unordered(jobs)
            .collect()
            .await
    }

    /// Runs scenarios that each disturb only their one node, with one scenario on every node at a
    /// time. Scenarios that stop the API server, have several nodes or change the chart's values
    /// run last, one by one.
    ///
    /// Falls back to [`Self::run`] when narrating, or if the backend has no single-node views.
    pub async fn run_by_node(
        &self,
        plan: &[Entry<'_>],
        on_outcome: impl Fn(&Outcome),
    ) -> Vec<Outcome> {
        let node_views = match self.single_node_views() {
            Some(views) if !self.options.narrate => views,
            _ => return self.run(plan, on_outcome).await,
        };
        let (serial, parallel): (Vec<_>, Vec<_>) = plan.iter().partition(|entry| {
            let scenario = &entry.file.scenario;
            stops_api_server(entry.file) || scenario.nodes.len() > 1 || scenario.agent.is_some()
        });

        let next_index = AtomicUsize::new(0);
        let worker = async |node_view| {
            // With a lock of its own, a scenario that runs alone excludes others on this node only.
            let node_run = Self {
                cluster: node_view,
                cluster_lock: Arc::default(),
                ..self.clone()
            };
            let mut outcomes = Vec::new();
            while let Some(entry) = parallel.get(next_index.fetch_add(1, Ordering::Relaxed)) {
                outcomes.push(node_run.run_entry(entry, &on_outcome).await);
            }
            outcomes
        };
        let outcomes_by_node = join_all(node_views.into_iter().map(worker)).await;

        let mut outcomes: Vec<_> = outcomes_by_node.into_iter().flatten().collect();
        for entry in serial {
            outcomes.push(self.run_entry(entry, &on_outcome).await);
        }
        outcomes
    }

    /// Returns a view of the cluster for each of up to `--jobs` nodes, if the backend has them.
    fn single_node_views(&self) -> Option<Vec<Arc<dyn Cluster>>> {
        let nodes = self.cluster.nodes();
        nodes
            .iter()
            .take(self.options.jobs.into())
            .map(|node| self.cluster.single_node_view(node))
            .collect()
    }

    async fn run_entry(&self, entry: &Entry<'_>, on_outcome: &impl Fn(&Outcome)) -> Outcome {
        if entry.file.requirements.alone {
            self.run_alone(entry, on_outcome).await
        } else {
            self.run_shared(entry, on_outcome).await
        }
    }

    /// Runs a disruptive scenario with the cluster to itself, then repairs the nodes.
    async fn run_alone(&self, entry: &Entry<'_>, on_outcome: &impl Fn(&Outcome)) -> Outcome {
        let _exclusive = self.cluster_lock.write().await;
        let outcome = self.run_and_report(entry, on_outcome).await;

        // To pass, a crash-point scenario must just have seen its node finish an operation.
        let known_healthy =
            self.crash_points_always_on() && matches!(outcome.verdict, Verdict::Passed);
        if !known_healthy {
            self.repair_after(&outcome).await;
        }
        outcome
    }

    /// Runs a scenario beside others, and repairs the nodes if it fails.
    async fn run_shared(&self, entry: &Entry<'_>, on_outcome: &impl Fn(&Outcome)) -> Outcome {
        let shared = self.cluster_lock.read().await;
        let outcome = self.run_and_report(entry, on_outcome).await;

        if matches!(outcome.verdict, Verdict::Failed(_)) {
            // Polling once queues for the write lock before the read lock is released, so that no
            // other scenario starts in between.
            let mut write_request = std::pin::pin!(self.cluster_lock.write());
            let _ = futures::poll!(&mut write_request);
            drop(shared);

            let _exclusive = write_request.await;
            self.repair_after(&outcome).await;
        }
        outcome
    }

    /// Times a scenario and reports its outcome. With `--keep`, a failure stops the run.
    async fn run_and_report(&self, entry: &Entry<'_>, on_outcome: &impl Fn(&Outcome)) -> Outcome {
        let started = Instant::now();
        let overlaps = AtomicUsize::new(0);
        let verdict = self.run_or_skip(entry, &overlaps).await;
        let mut label = entry.label.clone();
        if entry.file.requirements.snapshots && self.snapshot_api.needs_stand_in() {
            label += " (stand-in snapshot controller)";
        }
        let outcome = Outcome {
            label,
            path: entry.file.path.clone(),
            verdict,
            duration: started.elapsed(),
            overlaps: overlaps.into_inner(),
        };

        if matches!(outcome.verdict, Verdict::Failed(_)) && self.options.keep {
            self.stop_reason
                .get_or_init(|| format!("{} failed and was kept", entry.label));
        }
        on_outcome(&outcome);
        outcome
    }

    async fn run_or_skip(&self, entry: &Entry<'_>, overlaps: &AtomicUsize) -> Verdict {
        let file = entry.file;
        if self.interrupt.was_received() {
            return Verdict::Skipped("interrupted".into());
        }
        if let Some(reason) = self.stop_reason() {
            return Verdict::Skipped(reason.clone());
        }
        if let Some(reason) = self.unmet_requirement(file) {
            return Verdict::Skipped(reason);
        }

        let offset = node_offset(file, self.options.seed);
        let Some(nodes) = plan::assign_nodes(&file.scenario, &self.cluster.nodes(), offset) else {
            return Verdict::Skipped(format!("it needs {} nodes", file.scenario.nodes.len()));
        };
        Box::pin(lifecycle::run_scenario(
            self,
            file,
            &entry.label,
            nodes,
            overlaps,
        ))
        .await
    }

    /// Returns why this backend or host cannot run a scenario, if it cannot.
    fn unmet_requirement(&self, file: &ScenarioFile) -> Option<String> {
        let requirements = &file.requirements;
        if let Some(reason) = &requirements.unserved {
            return Some(reason.clone());
        }
        for need in &requirements.needs {
            if let Some(reason) = self.cluster.why_unsupported(*need) {
                return Some(reason);
            }
        }
        if requirements.plugin && plugin::find().is_none() {
            return Some(plugin::MISSING.into());
        }
        if requirements.csi_sanity && self.options.csi_sanity.is_none() {
            return Some(steps::CSI_SANITY_MISSING.into());
        }
        if requirements.e2e_test && self.options.e2e_test.is_none() {
            return Some(steps::E2E_TEST_MISSING.into());
        }
        if file.scenario.upgrade && self.options.upgrade_from.is_none() {
            return Some(steps::EARLIER_RELEASE_MISSING.into());
        }
        None
    }

    /// Returns true if the lab's own agent has crash points on, as it does when every scenario of
    /// the run arms one.
    fn crash_points_always_on(&self) -> bool {
        self.installer
            .as_ref()
            .is_some_and(|installer| installer.crash_points)
    }

    /// Repairs the nodes after a scenario that ran, and stops the run if that fails.
    async fn repair_after(&self, outcome: &Outcome) {
        if matches!(outcome.verdict, Verdict::Skipped(_)) || self.stop_reason().is_some() {
            return;
        }
        if let Err(error) = Box::pin(repair::repair_cluster(self)).await {
            let label = &outcome.label;
            self.stop_reason
                .get_or_init(|| format!("the lab is beyond repair after {label}: {error:#}"));
        }
    }
}

fn stops_api_server(file: &ScenarioFile) -> bool {
    let mut steps = file.scenario.steps.iter();
    steps.any(|step| matches!(step.value, Step::StopApi(_)))
}

/// Chooses the node at which a scenario's assignment starts. This spreads scenarios over the nodes,
/// and depends only on the name and the seed, so that a rerun of one scenario gets the same nodes.
fn node_offset(file: &ScenarioFile, seed: u64) -> usize {
    let name = file.name();
    let sum = name.bytes().map(u64::from).fold(seed, u64::wrapping_add);
    usize::try_from(sum % 1000).unwrap_or(0)
}
