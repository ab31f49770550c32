//! `croft-lab run`: checks the scenario files, gets a cluster, runs the scenarios, and then removes
//! whatever it started.

mod estimate;
mod execution;
mod journal;
mod rerun;
mod resume;

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, bail, ensure};

use self::execution::{Plan, Results, Run};
pub use self::journal::Journal;
use self::journal::ProgramHashes;
use self::resume::Resumable;
use crate::cluster::{Backend, LabOptions};
use crate::digest::Key;
use crate::interrupt::Interrupt;
use crate::lab::Lab;
use crate::report::{self, Outcome, Reporter};
use crate::runner::plan::Selection;
use crate::runner::{E2E_DRIVER_DEFINITION, Options};
use crate::scenario::load::{self, ScenarioFile};
use crate::suggest::unknown;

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
    #[arg(long, value_name = "FILE", conflicts_with_all = ["kubernetes", "kernel", "kind_image"])]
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
}

/// Scenarios that run together. A run takes its parts one after another, on one cluster.
pub struct Part {
    files: Vec<ScenarioFile>,
    by_node: bool,
}

impl Part {
    /// Loads the scenarios under `paths`.
    pub fn load(paths: &[PathBuf]) -> Result<Self> {
        Ok(Self {
            files: load::all(paths)?,
            by_node: false,
        })
    }

    /// Has one scenario run on every node at a time. Each scenario must disturb only its own nodes,
    /// and perhaps the API server.
    pub fn by_node(self) -> Self {
        Self {
            by_node: true,
            ..self
        }
    }
}

/// How a run went.
pub struct Summary {
    /// The exit status for `croft-lab`.
    pub status: ExitCode,
    pub outcomes: Vec<Outcome>,
}

impl Suite {
    /// Returns the value of `--seed`.
    pub fn seed(&self) -> u64 {
        self.options.seed
    }

    /// Fails for the options with which a run cannot be resumed.
    pub fn ensure_resumable(&self) -> Result<()> {
        ensure!(
            self.selection.repeat.is_none(),
            "each scenario runs once for a build: use --restart in place of --repeat"
        );
        ensure!(
            self.kubeconfig.is_none(),
            "the crash matrix and the soak need a lab, and not --kubeconfig"
        );
        Ok(())
    }

    /// Describes the lab and the options that can change a scenario's verdict.
    pub fn describe_cluster(&self, lab: &Lab) -> Result<String> {
        let lab = lab.describe(&self.shape)?;
        let Options {
            seed, tools_image, ..
        } = &self.options;
        let kind_image = &self.shape.kind_image;
        Ok(format!("{lab}, seed {seed}, {tools_image}, {kind_image:?}"))
    }

    /// Hashes the outside programs that were given, e2e.test together with the driver definition.
    pub fn hash_programs(&self, lab: &Lab) -> Result<ProgramHashes> {
        let mut hashes = ProgramHashes::default();
        if let Some(program) = &self.options.csi_sanity {
            hashes.csi_sanity = Key::of("").with_contents(program)?.short_hex();
        }
        if let Some(dir) = &self.options.snapshot_controller {
            hashes.snapshot_controller = Key::of("").with_contents(dir)?.short_hex();
        }
        if let Some(program) = &self.options.e2e_test {
            let definition = lab.builder.checkout.join(E2E_DRIVER_DEFINITION);
            let key = Key::of("").with_contents(program)?;
            hashes.e2e_test = key.with_contents(&definition)?.short_hex();
        }
        Ok(hashes)
    }

    /// Runs the selected scenarios, and prints their verdicts. With a journal, those that it lists
    /// as passed count as passed, and do not run.
    pub async fn run(
        &self,
        lab: &Lab,
        parts: &[Part],
        journal: Option<Journal>,
    ) -> Result<Summary> {
        self.ensure_tags_exist(parts)?;
        let mut plans: Vec<_> = parts.iter().map(|part| self.plan(part)).collect();
        ensure!(
            plans.iter().any(|plan| !plan.entries.is_empty()) || self.selection.shard.is_some(),
            "no scenario is selected"
        );

        let resumable = journal.map(|journal| self.leave_out_passed(journal, &mut plans));
        plans.retain(|plan| !plan.entries.is_empty());
        let run = Run {
            lab,
            plans,
            interrupt: Interrupt::listen()?,
            resumable: resumable.map(RefCell::new),
        };

        let mut results = match (&self.kubeconfig, self.shape.backend) {
            (Some(kubeconfig), None | Some(Backend::Existing)) => {
                self.run_on_existing(&run, kubeconfig).await?
            }
            (Some(_), Some(_)) => bail!("--kubeconfig goes with --backend existing only"),
            (None, Some(Backend::Existing)) => {
                bail!("the existing backend needs --kubeconfig: it never uses the current context")
            }
            (None, _) => self.run_on_lab(&run).await?,
        };

        if let Some(resumable) = run.resumable {
            results
                .outcomes
                .extend(resumable.into_inner().earlier_passes);
        }
        self.report_results(results, &run.interrupt)
    }

    fn plan<'a>(&self, part: &'a Part) -> Plan<'a> {
        Plan {
            entries: self.selection.plan(&part.files, self.options.seed),
            by_node: part.by_node,
        }
    }

    /// Removes from the plans each scenario that the journal lists as passed.
    fn leave_out_passed<'a>(&self, journal: Journal, plans: &mut [Plan<'a>]) -> Resumable<'a> {
        let jobs = u32::from(self.options.jobs);
        let busy_nodes = jobs.min(self.shape.node_count().into());

        let mut resumable = Resumable::new(journal);
        for plan in plans {
            plan.entries.retain(|entry| {
                let concurrency = match (plan.by_node, entry.file.requirements.alone) {
                    (true, _) => busy_nodes,
                    (false, true) => 1,
                    (false, false) => jobs,
                };
                resumable.add(entry, concurrency)
            });
        }
        resumable.print_progress();
        resumable
    }

    /// Fails if `--tag` names a tag that no scenario has, which is likely a misspelling.
    fn ensure_tags_exist(&self, parts: &[Part]) -> Result<()> {
        let known_tags: BTreeSet<_> = parts
            .iter()
            .flat_map(|part| &part.files)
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
        Ok(Summary {
            status,
            outcomes: results.outcomes,
        })
    }

    fn reporter(&self) -> Reporter {
        Reporter {
            rerun_command: self.rerun_command(),
        }
    }
}
