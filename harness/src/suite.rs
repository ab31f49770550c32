//! `croft-lab run`: checks the scenario files, gets a cluster, runs the scenarios, and then removes
//! whatever it started.

use std::collections::BTreeSet;
use std::panic::AssertUnwindSafe;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use futures::FutureExt;

use crate::agent::Installer;
use crate::cluster::existing::Existing;
use crate::cluster::{Backend, Cluster, LabOptions};
use crate::interrupt::Interrupt;
use crate::lab::Lab;
use crate::report::{self, Outcome, Reporter, Verdict};
use crate::runner::plan::{Entry, Selection};
use crate::runner::{Options, RunContext};
use crate::scenario::load::{self, ScenarioFile};
use crate::suggest::unknown;

/// Work that needs no clean-up is abandoned at the first Ctrl-C.
const FIRST_SIGNAL: u8 = 1;
/// Running scenarios clean up after the first Ctrl-C, and are abandoned at the second.
const SECOND_SIGNAL: u8 = 2;

/// The command-line options of every command that runs scenarios.
#[derive(Clone, clap::Args)]
pub struct Suite {
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    options: Options,
    #[command(flatten)]
    shape: LabOptions,
    /// The cluster of the existing backend. The file must have exactly one context
    #[arg(long, value_name = "FILE", conflicts_with_all = ["kubernetes", "kind_image"])]
    kubeconfig: Option<PathBuf>,
    /// Where to write JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// Where to put the evidence of failures [default: target/harness]
    #[arg(long, value_name = "DIR")]
    evidence: Option<PathBuf>,
    /// Counts a skipped scenario against the exit status
    #[arg(long)]
    no_skips: bool,
    #[arg(skip)]
    by_node: bool,
}

/// What running a plan on a cluster produced.
struct Results {
    outcomes: Vec<Outcome>,
    /// True if scenarios were skipped because a failure was kept or a node could not be repaired.
    stopped_early: bool,
    overlaps: usize,
}

/// How a run went.
pub struct Summary {
    /// The exit status for `croft-lab`.
    pub status: ExitCode,
    /// The files of the scenarios that passed.
    pub passed: Vec<PathBuf>,
    /// How many faults were injected while the agent had work left to do.
    pub overlaps: usize,
}

impl Suite {
    /// Returns a copy that runs one scenario on every node at a time. Each scenario must disturb
    /// only its one node, and perhaps the API server.
    pub fn by_node(&self) -> Self {
        Self {
            by_node: true,
            ..self.clone()
        }
    }

    /// Returns the value of `--seed`.
    pub fn seed(&self) -> u64 {
        self.options.seed
    }

    /// Runs the selected scenarios under `paths`, and prints their verdicts.
    pub async fn run(&self, lab: &Lab, paths: &[PathBuf]) -> Result<Summary> {
        let files = load::all(paths)?;
        self.ensure_tags_exist(&files)?;
        let plan = self.selection.plan(&files, self.options.seed);
        ensure!(
            !plan.is_empty() || self.selection.shard.is_some(),
            "no scenario is selected"
        );

        let interrupt = Interrupt::listen()?;
        let results = match (&self.kubeconfig, self.shape.backend) {
            (Some(kubeconfig), None | Some(Backend::Existing)) => {
                self.run_on_existing(lab, kubeconfig, &plan, &interrupt)
                    .await?
            }
            (Some(_), Some(_)) => bail!("--kubeconfig goes with --backend existing only"),
            (None, Some(Backend::Existing)) => {
                bail!("the existing backend needs --kubeconfig: it never uses the current context")
            }
            (None, _) => self.run_on_lab(lab, &plan, &interrupt).await?,
        };

        self.report_results(results, &interrupt)
    }

    /// Fails if `--tag` names a tag that no scenario has, which is likely a misspelling.
    fn ensure_tags_exist(&self, files: &[ScenarioFile]) -> Result<()> {
        let known_tags: BTreeSet<_> = files
            .iter()
            .flat_map(|file| &file.scenario.tags)
            .map(String::as_str)
            .collect();

        for tag in &self.selection.tags {
            if !known_tags.contains(tag.as_str()) {
                bail!(unknown("tag", tag, known_tags));
            }
        }
        Ok(())
    }

    /// Writes the JUnit file, prints the totals, and decides the exit status.
    fn report_results(&self, results: Results, interrupt: &Interrupt) -> Result<Summary> {
        if let Some(path) = &self.junit {
            self.reporter().write_junit(&results.outcomes, path)?;
        }
        let totals = report::print_totals(&results.outcomes);

        let failed = totals.failed > 0
            || results.stopped_early
            || interrupt.was_received()
            || (self.no_skips && totals.skipped > 0);
        let status = if failed {
            ExitCode::FAILURE
        } else {
            ExitCode::SUCCESS
        };
        let passed = results
            .outcomes
            .into_iter()
            .filter(|outcome| matches!(outcome.verdict, Verdict::Passed))
            .map(|outcome| outcome.path)
            .collect();

        Ok(Summary {
            status,
            passed,
            overlaps: results.overlaps,
        })
    }

    /// Runs the plan on the lab. If no lab is running, starts one and removes it afterwards.
    async fn run_on_lab(
        &self,
        lab: &Lab,
        plan: &[Entry<'_>],
        interrupt: &Interrupt,
    ) -> Result<Results> {
        let _lock = lab.lock()?;
        let was_running = lab.find()?.is_some();
        let needs_crash_points = |entry: &Entry| entry.file.requirements.crash_points;
        let crash_points = !plan.is_empty() && plan.iter().all(needs_crash_points);

        let start_and_run = async {
            let start = lab.up(&self.shape, crash_points);
            let (running, installer) = interrupt.cancel_after_signals(FIRST_SIGNAL, start).await?;
            self.run_plan(lab, running.cluster, Some(installer), plan, interrupt)
                .await
        };
        // Scenarios need not clean up in a lab that is about to be removed.
        let abandon_at = if was_running {
            SECOND_SIGNAL
        } else {
            FIRST_SIGNAL
        };
        // A panic is caught, so that the lab is still removed.
        let results = AssertUnwindSafe(interrupt.cancel_after_signals(abandon_at, start_and_run))
            .catch_unwind()
            .await
            .unwrap_or_else(|_| bail!("the harness itself failed"));

        let stopped_early = results.as_ref().is_ok_and(|results| results.stopped_early);
        if self.options.keep && stopped_early {
            errln!("lab: left running; `just down` removes it");
        } else if !was_running {
            lab.down().await?;
        }
        results
    }

    /// Runs the plan on the cluster of a kubeconfig, where croft is already installed.
    async fn run_on_existing(
        &self,
        lab: &Lab,
        kubeconfig: &Path,
        plan: &[Entry<'_>],
        interrupt: &Interrupt,
    ) -> Result<Results> {
        let connect = Existing::connect(kubeconfig, self.shape.node_count());
        let cluster = Arc::new(
            interrupt
                .cancel_after_signals(FIRST_SIGNAL, connect)
                .await?,
        );

        let start_and_run = async {
            let start = cluster.start_probes(&self.options.tools_image);
            interrupt.cancel_after_signals(FIRST_SIGNAL, start).await?;
            self.run_plan(lab, cluster.clone(), None, plan, interrupt)
                .await
        };
        let results = interrupt
            .cancel_after_signals(SECOND_SIGNAL, start_and_run)
            .await;

        cluster.close().await?;
        results
    }

    /// Runs the plan on a cluster that is ready, and prints each verdict as it comes.
    async fn run_plan(
        &self,
        lab: &Lab,
        cluster: Arc<dyn Cluster>,
        installer: Option<Installer>,
        plan: &[Entry<'_>],
        interrupt: &Interrupt,
    ) -> Result<Results> {
        let evidence_dir = match &self.evidence {
            Some(dir) => dir.clone(),
            None => lab.target().join("harness"),
        };
        let run = RunContext::new(
            cluster,
            installer,
            lab.builder.clone(),
            self.options.clone(),
            evidence_dir,
            interrupt.clone(),
        )
        .await?;

        let reporter = self.reporter();
        let print = |outcome: &Outcome| reporter.print(outcome);
        let outcomes = if self.by_node {
            run.run_by_node(plan, print).await
        } else {
            run.run(plan, print).await
        };

        if let Some(reason) = run.stop_reason() {
            errln!("lab: stopped early, because {reason}");
        }
        Ok(Results {
            outcomes,
            stopped_early: run.stop_reason().is_some(),
            overlaps: run.overlaps(),
        })
    }

    fn reporter(&self) -> Reporter {
        Reporter {
            rerun_command: self.rerun_command(),
        }
    }

    /// Returns the command that reruns a scenario with this run's cluster and seed, up to its path.
    fn rerun_command(&self) -> String {
        let mut command = match self.kubeconfig {
            Some(_) => "croft-lab run".to_owned(),
            None => "just e2e".to_owned(),
        };
        let mut add_flag = |flag: &str, value: &str| {
            if let Ok(quoted) = shlex::try_quote(value) {
                command += &format!(" {flag} {quoted}");
            }
        };

        if let Some(path) = &self.kubeconfig {
            add_flag("--kubeconfig", &path.to_string_lossy());
        }
        if self.shape.backend == Some(Backend::Kind) {
            add_flag("--backend", "kind");
        }
        if let Some(image) = &self.shape.kind_image {
            add_flag("--kind-image", image);
        }
        if let Some(version) = &self.shape.kubernetes {
            add_flag("--kubernetes", version);
        }
        if let Some(nodes) = self.shape.nodes {
            add_flag("--nodes", &nodes.to_string());
        }
        if self.options.tools_image != crate::image::TOOLS_IMAGE {
            add_flag("--tools-image", &self.options.tools_image);
        }
        if let Some(path) = &self.options.csi_sanity {
            add_flag("--csi-sanity", &path.to_string_lossy());
        }
        if self.options.seed != 0 {
            add_flag("--seed", &self.options.seed.to_string());
        }
        command
    }
}
