//! Runs a plan of scenarios on a cluster: independent ones side by side, and disruptive ones alone.

mod act;
mod crash;
mod data;
mod evidence;
mod expect;
mod fault;
mod fixture;
mod heal;
pub mod objects;
pub mod plan;
mod programs;
mod stage;
mod static_disks;
mod trial;

use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use anyhow::Result;
use futures::StreamExt;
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
use crate::scenario::Requirements;
use crate::scenario::step::Step;
use crate::scenario::value::Span;

#[derive(Debug, Clone, clap::Args)]
pub struct Options {
    /// Decides the order of --shuffle, the nodes used and the data written
    #[arg(long, default_value_t = 0)]
    pub seed: u64,
    /// How many independent scenarios run side by side
    #[arg(long, short, value_name = "N", default_value_t = 4, value_parser = clap::value_parser!(u16).range(1..))]
    pub jobs: u16,
    /// Stops at the first failure, and leaves its objects, its faults and the lab as they are
    #[arg(long)]
    pub keep: bool,
    /// Shows each step, its comment and its output, one scenario at a time
    #[arg(long)]
    pub narrate: bool,
    /// The image of scenarios' pods, for a cluster that cannot have the lab's own
    #[arg(long, value_name = "IMAGE", default_value = crate::image::TOOLS)]
    pub tools_image: String,
    /// How long the audit lets a leftover take to go
    #[arg(long, value_name = "TIME", default_value = "60s")]
    pub audit_patience: Span,
    /// A static build of csi-sanity, without which the scenario that runs it is skipped
    #[arg(long, value_name = "PATH", value_parser = existing_file)]
    pub csi_sanity: Option<PathBuf>,
}

fn existing_file(path: &str) -> Result<PathBuf, &'static str> {
    Some(PathBuf::from(path))
        .filter(|path| path.is_file())
        .ok_or("there is no such file")
}

/// What every scenario of a run shares.
#[derive(Clone)]
pub struct RunContext {
    cluster: Arc<dyn Cluster>,
    api: Arc<Api>,
    installer: Option<Installer>,
    builder: Builder,
    auditor: Arc<Auditor>,
    options: Options,
    evidence: PathBuf,
    interrupt: Interrupt,
    /// Held for writing by a scenario that runs alone, and while nodes are healed.
    floor: Arc<RwLock<()>>,
    /// Why no further scenario is started.
    halted: Arc<OnceLock<String>>,
    /// How many faults struck while the agent had work left to do.
    overlaps: Arc<AtomicUsize>,
}

impl RunContext {
    pub async fn new(
        cluster: Arc<dyn Cluster>,
        installer: Option<Installer>,
        builder: Builder,
        options: Options,
        evidence: PathBuf,
        interrupt: Interrupt,
    ) -> Result<Self> {
        let api = Arc::new(Api::connect(&cluster.kubeconfig()).await?);
        let auditor = Arc::new(Auditor::new(&*cluster, &api, options.audit_patience.0).await?);
        let (floor, halted, overlaps) = Default::default();
        Ok(Self {
            cluster,
            api,
            installer,
            builder,
            auditor,
            options,
            evidence,
            interrupt,
            floor,
            halted,
            overlaps,
        })
    }

    /// Runs the plan, telling `finished` of each outcome as it comes.
    pub async fn run(&self, plan: &[Entry<'_>], finished: impl Fn(&Outcome)) -> Vec<Outcome> {
        let jobs = if self.options.narrate {
            1
        } else {
            self.options.jobs.into()
        };
        let trials = plan.iter().map(|entry| self.take_turn(entry, &finished));
        futures::stream::iter(trials)
            .buffer_unordered(jobs)
            .collect()
            .await
    }

    /// Runs scenarios that each keep to their one node, one on every node at a time. Any that stop the API server follow.
    pub async fn run_by_node(
        &self,
        plan: &[Entry<'_>],
        finished: impl Fn(&Outcome),
    ) -> Vec<Outcome> {
        let nodes = self
            .cluster
            .nodes()
            .into_iter()
            .take(self.options.jobs.into());
        let views: Option<Vec<_>> = nodes.map(|node| self.cluster.only(&node)).collect();
        let Some(views) = views.filter(|_| !self.options.narrate) else {
            return self.run(plan, finished).await;
        };
        let stops_api = |entry: &&Entry| {
            entry
                .file
                .scenario
                .steps
                .iter()
                .any(|step| matches!(step.value, Step::StopApi(_)))
        };
        let (last, first): (Vec<_>, Vec<_>) = plan.iter().partition(stops_api);
        let next = AtomicUsize::new(0);
        let lane = async |cluster| {
            let (bench, mut outcomes) = (
                Self {
                    cluster,
                    floor: Arc::default(),
                    ..self.clone()
                },
                Vec::new(),
            );
            while let Some(entry) = first.get(next.fetch_add(1, Ordering::Relaxed)) {
                outcomes.push(bench.take_turn(entry, &finished).await);
            }
            outcomes
        };
        let mut outcomes: Vec<_> = futures::future::join_all(views.into_iter().map(lane))
            .await
            .into_iter()
            .flatten()
            .collect();
        for entry in last {
            outcomes.push(self.take_turn(entry, &finished).await);
        }
        outcomes
    }

    async fn take_turn(&self, entry: &Entry<'_>, finished: &impl Fn(&Outcome)) -> Outcome {
        let attempt = async || {
            let started = Instant::now();
            let verdict = self.attempt(entry).await;
            let outcome = Outcome {
                label: entry.label.clone(),
                path: entry.file.path.clone(),
                verdict,
                took: started.elapsed(),
            };
            if matches!(outcome.verdict, Verdict::Failed(_)) && self.options.keep {
                self.halted
                    .get_or_init(|| format!("{} failed and was kept", entry.label));
            }
            finished(&outcome);
            outcome
        };
        if entry.file.requirements.alone {
            let _floor = self.floor.write().await;
            let outcome = attempt().await;
            // To pass, such a scenario has just seen its node finish an operation.
            if !(self.serves_crash_points() && matches!(outcome.verdict, Verdict::Passed)) {
                self.heal(&outcome).await;
            }
            return outcome;
        }
        let floor = self.floor.read().await;
        let outcome = attempt().await;
        if matches!(outcome.verdict, Verdict::Failed(_)) {
            // Asked for before letting go, so that nothing else starts in between.
            let mut alone = std::pin::pin!(self.floor.write());
            let _ = futures::poll!(&mut alone);
            drop(floor);
            let _floor = alone.await;
            self.heal(&outcome).await;
        }
        outcome
    }

    async fn attempt(&self, entry: &Entry<'_>) -> Verdict {
        let file = entry.file;
        let halted = self
            .interrupt
            .has_come()
            .then(|| "interrupted".into())
            .or(self.halted.get().cloned());
        if let Some(reason) = halted.or_else(|| self.lacks(&file.requirements)) {
            return Verdict::Skipped(reason);
        }
        // Spreads scenarios over the nodes, in a way that a rerun of one of them repeats.
        let turn = file
            .name()
            .bytes()
            .map(u64::from)
            .fold(self.options.seed, u64::wrapping_add)
            % 1000;
        match plan::cast(
            &file.scenario,
            &self.cluster.nodes(),
            usize::try_from(turn).unwrap_or(0),
        ) {
            Some(nodes) => Box::pin(trial::run(self, file, &entry.label, nodes)).await,
            None => Verdict::Skipped(format!("it needs {} nodes", file.scenario.nodes.len())),
        }
    }

    fn lacks(&self, requirements: &Requirements) -> Option<String> {
        let programs = [
            (
                requirements.plugin && plugin::find().is_none(),
                plugin::MISSING,
            ),
            (
                requirements.csi_sanity && self.options.csi_sanity.is_none(),
                programs::NO_SANITY,
            ),
        ];
        let missing = programs
            .into_iter()
            .find_map(|(missing, reason)| missing.then(|| reason.into()));
        requirements
            .needs
            .iter()
            .find_map(|need| self.cluster.lacks(*need))
            .or(missing)
    }

    /// Whether every scenario of the run arms a crash point.
    fn serves_crash_points(&self) -> bool {
        self.installer
            .as_ref()
            .is_some_and(|installer| installer.crash_points)
    }

    pub fn overlaps(&self) -> usize {
        self.overlaps.load(Ordering::Relaxed)
    }

    async fn heal(&self, after: &Outcome) {
        if matches!(after.verdict, Verdict::Skipped(_)) || self.halted.get().is_some() {
            return;
        }
        if let Err(error) = Box::pin(heal::heal(self)).await {
            self.halted.get_or_init(|| {
                format!("the lab is beyond repair after {}: {error:#}", after.label)
            });
        }
    }

    /// Why the run ended early, if it did.
    pub fn halted(&self) -> Option<&String> {
        self.halted.get()
    }
}
