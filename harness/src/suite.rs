//! `croft-lab run`: checks the files, gets a cluster, runs the scenarios, and gives the cluster back.

use std::collections::BTreeSet;
use std::panic::AssertUnwindSafe;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use futures::FutureExt;

use crate::agent::Installer;
use crate::cluster::existing::Existing;
use crate::cluster::{Backend, Cluster};
use crate::interrupt::Interrupt;
use crate::lab::{Lab, Shape};
use crate::report::{self, Outcome, Reporter, Verdict};
use crate::runner::plan::{Entry, Selection};
use crate::runner::{Options, RunContext};
use crate::scenario::load;
use crate::yaml::unknown;

#[derive(Clone, clap::Args)]
pub struct Suite {
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    options: Options,
    #[command(flatten)]
    shape: Shape,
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

struct Ran {
    outcomes: Vec<Outcome>,
    /// Every scenario had its turn.
    complete: bool,
    overlaps: usize,
}

/// How a run went.
pub struct Summary {
    pub status: ExitCode,
    /// The files of the scenarios that passed.
    pub passed: Vec<PathBuf>,
    /// How many faults struck while the agent had work left to do.
    pub overlaps: usize,
}

impl Suite {
    /// The same, for scenarios that each disturb their one node, and nothing else but perhaps the API server.
    pub fn by_node(&self) -> Self {
        Self {
            by_node: true,
            ..self.clone()
        }
    }

    pub fn seed(&self) -> u64 {
        self.options.seed
    }

    pub async fn run(&self, lab: &Lab, paths: &[PathBuf]) -> Result<Summary> {
        let files = load::all(paths)?;
        let tags: BTreeSet<_> = files
            .iter()
            .flat_map(|file| &file.scenario.tags)
            .map(String::as_str)
            .collect();
        if let Some(tag) = self
            .selection
            .tags
            .iter()
            .find(|tag| !tags.contains(tag.as_str()))
        {
            bail!(unknown("tag", tag, tags));
        }
        let plan = self.selection.plan(&files, self.options.seed);
        ensure!(
            !plan.is_empty() || self.selection.shard.is_some(),
            "no scenario is selected"
        );

        let interrupt = Interrupt::listen()?;
        let Ran {
            outcomes,
            complete,
            overlaps,
        } = match (&self.kubeconfig, self.shape.backend) {
            (Some(kubeconfig), None | Some(Backend::Existing)) => {
                self.on_existing(lab, kubeconfig, &plan, &interrupt).await?
            }
            (Some(_), Some(_)) => bail!("--kubeconfig goes with --backend existing only"),
            (None, Some(Backend::Existing)) => {
                bail!("the existing backend needs --kubeconfig: it never uses the current context")
            }
            (None, _) => self.on_lab(lab, &plan, &interrupt).await?,
        };
        self.junit
            .iter()
            .try_for_each(|path| self.reporter().write_junit(&outcomes, path))?;
        let (failed, skipped) = report::summarise(&outcomes);
        let good =
            failed == 0 && complete && !interrupt.has_come() && !(self.no_skips && skipped > 0);
        let passed = outcomes
            .into_iter()
            .filter(|outcome| matches!(outcome.verdict, Verdict::Passed));
        let status = if good {
            ExitCode::SUCCESS
        } else {
            ExitCode::FAILURE
        };
        Ok(Summary {
            status,
            passed: passed.map(|outcome| outcome.path).collect(),
            overlaps,
        })
    }

    async fn on_lab(&self, lab: &Lab, plan: &[Entry<'_>], interrupt: &Interrupt) -> Result<Ran> {
        let _lock = lab.lock()?;
        let borrowed = lab.find()?.is_some();
        let crash_points = !plan.is_empty()
            && plan
                .iter()
                .all(|entry| entry.file.requirements.crash_points);
        let work = async {
            let (running, installer) = interrupt
                .unless(1, lab.up(&self.shape, crash_points))
                .await?;
            self.on(lab, running.cluster, Some(installer), plan, interrupt)
                .await
        };
        // A lab that is about to be removed need not be tidied first.
        let ran = AssertUnwindSafe(interrupt.unless(if borrowed { 2 } else { 1 }, work))
            .catch_unwind()
            .await;
        let ran = ran.unwrap_or_else(|_| bail!("the harness itself failed"));
        if self.options.keep
            && matches!(
                ran,
                Ok(Ran {
                    complete: false,
                    ..
                })
            )
        {
            mention!("lab: left running; `just down` removes it");
        } else if !borrowed {
            lab.down().await?;
        }
        ran
    }

    async fn on_existing(
        &self,
        lab: &Lab,
        kubeconfig: &Path,
        plan: &[Entry<'_>],
        interrupt: &Interrupt,
    ) -> Result<Ran> {
        let cluster = Arc::new(
            interrupt
                .unless(
                    1,
                    Existing::connect(kubeconfig, self.shape.nodes.unwrap_or(2)),
                )
                .await?,
        );
        let work = async {
            interrupt
                .unless(1, cluster.start_probes(&self.options.tools_image))
                .await?;
            self.on(lab, cluster.clone(), None, plan, interrupt).await
        };
        let ran = interrupt.unless(2, work).await;
        cluster.close().await.and(ran)
    }

    async fn on(
        &self,
        lab: &Lab,
        cluster: Arc<dyn Cluster>,
        installer: Option<Installer>,
        plan: &[Entry<'_>],
        interrupt: &Interrupt,
    ) -> Result<Ran> {
        let evidence = self
            .evidence
            .clone()
            .unwrap_or(lab.target().join("harness"));
        let bench = RunContext::new(
            cluster,
            installer,
            lab.builder.clone(),
            self.options.clone(),
            evidence,
            interrupt.clone(),
        )
        .await?;
        let reporter = self.reporter();
        let print = |outcome: &Outcome| reporter.print(outcome);
        let outcomes = if self.by_node {
            bench.run_by_node(plan, print).await
        } else {
            bench.run(plan, print).await
        };
        bench
            .halted()
            .iter()
            .for_each(|reason| mention!("lab: stopped early, because {reason}"));
        Ok(Ran {
            outcomes,
            complete: bench.halted().is_none(),
            overlaps: bench.overlaps(),
        })
    }

    fn reporter(&self) -> Reporter {
        let Shape {
            backend,
            nodes,
            kubernetes,
            kind_image,
        } = &self.shape;
        let Options {
            seed,
            tools_image,
            csi_sanity,
            ..
        } = &self.options;
        let flags = [
            (
                "--kubeconfig",
                self.kubeconfig
                    .as_ref()
                    .map(|path| path.display().to_string()),
            ),
            (
                "--backend",
                (*backend == Some(Backend::Kind)).then(|| "kind".into()),
            ),
            ("--kind-image", kind_image.clone()),
            ("--kubernetes", kubernetes.clone()),
            ("--nodes", nodes.map(|nodes| nodes.to_string())),
            (
                "--tools-image",
                (tools_image != crate::image::TOOLS).then(|| tools_image.clone()),
            ),
            (
                "--csi-sanity",
                csi_sanity.as_ref().map(|path| path.display().to_string()),
            ),
            ("--seed", (*seed != 0).then(|| seed.to_string())),
        ];
        let given = flags.iter().filter_map(|(flag, value)| {
            Some(format!(
                " {flag} {}",
                shlex::try_quote(value.as_ref()?).ok()?
            ))
        });
        let command = if self.kubeconfig.is_some() {
            "croft-lab run"
        } else {
            "just e2e"
        };
        Reporter {
            rerun: format!("{command}{}", given.collect::<String>()),
        }
    }
}
