//! `croft-lab bench`: measures a StorageClass through the Kubernetes API, against baselines of the same run.

mod busy;
mod claims;
mod clock;
mod clone;
mod fio;
mod floor;
mod footprint;
mod latency;
mod native;
mod results;
mod rig;
mod site;
mod spare_pool;
mod watch;

use std::panic::AssertUnwindSafe;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, bail};
use clap::{ValueEnum, value_parser};
use futures::FutureExt;

use self::results::{Outcome, Results, Skip, Status};
use self::site::{OwnLab, Site};
use crate::cluster::Backend;
use crate::interrupt::Interrupt;
use crate::lab::{Lab, Shape};
use crate::scenario::value::{Size, Span};
use crate::{caller, progress};

/// In the order in which they run: memory before any load, and last the one that may restart the agent.
#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Name {
    /// The agent's resident memory
    Memory,
    /// The agent's image, compressed
    Image,
    /// Binding and deleting one claim
    Single,
    /// Binding and deleting many claims at once
    Burst,
    /// Growing the claim of a running pod
    Resize,
    /// API writes for a provision, and at rest
    Writes,
    /// Binding while a volume of very many files is being deleted
    Busy,
    /// fio in a volume of the class
    Fio,
    /// fio on a block volume
    FioBlock,
    /// fio in a volume with `isolation: image`
    FioIsolated,
    /// Bursts of claims for an agent that runs natively
    Native,
    /// A native agent's restart, rest and memory, with many volumes and in a large cluster
    Scale,
    /// What a native agent spends on other nodes' claims
    Foreign,
    /// Cloning a large source and a small one
    Clone,
}

#[derive(clap::Args)]
pub struct Benchmarks {
    /// The benchmarks to run [default: all]
    names: Vec<Name>,
    /// The StorageClass to measure
    #[arg(long, value_name = "NAME", default_value = "local")]
    class: String,
    /// The node of every claim [default: the first that is Ready and untainted]
    #[arg(long, value_name = "NAME")]
    node: Option<String>,
    /// The size of a claim, and of a step of resize
    #[arg(long, default_value = "16Mi", value_parser = size)]
    size: u64,
    /// How many times a single claim is timed
    #[arg(long, value_name = "N", default_value_t = 11, value_parser = value_parser!(u16).range(1..))]
    samples: u16,
    /// How many claims make a burst
    #[arg(long, value_name = "N", default_value_t = 100, value_parser = value_parser!(u16).range(1..))]
    burst: u16,
    /// How many claims make the large burst, and a crowded node
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = value_parser!(u16).range(1..))]
    many: u16,
    /// How many claims and PVs of other nodes make a large cluster
    #[arg(long, value_name = "N", default_value_t = 20_000, value_parser = value_parser!(u32).range(..=1_000_000))]
    foreign: u32,
    /// How many files the volume that is being deleted has
    #[arg(long, value_name = "N", default_value_t = 200_000, value_parser = value_parser!(u32).range(1..))]
    files: u32,
    /// How many times a burst, a restart or a fio job is run
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = value_parser!(u16).range(1..))]
    rounds: u16,
    /// How many times each source is cloned
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = value_parser!(u16).range(1..))]
    clones: u16,
    /// The data in the large source of clones
    #[arg(long, value_name = "SIZE", default_value = "10Gi", value_parser = size)]
    clone_large: u64,
    /// The data in the small source of clones
    #[arg(long, value_name = "SIZE", default_value = "100Mi", value_parser = size)]
    clone_small: u64,
    /// How long a wait may last with no progress
    #[arg(long, value_name = "TIME", default_value = "2m")]
    patience: Span,
    /// Where to write the results [default: target/bench.json]
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// The image of the pods, for a cluster that cannot have the lab's own
    #[arg(long, value_name = "IMAGE", default_value = crate::image::TOOLS)]
    tools_image: String,
    #[command(flatten)]
    shape: Shape,
    /// The cluster of the existing backend. The file must have exactly one context
    #[arg(long, value_name = "FILE", conflicts_with_all = ["kubernetes", "kind_image", "nodes"])]
    kubeconfig: Option<PathBuf>,
}

fn size(text: &str) -> Result<u64, String> {
    let bytes = u64::try_from(text.parse::<Size>()?.value).ok();
    bytes
        .filter(|bytes| (1 << 20..=1 << 40).contains(bytes))
        .ok_or_else(|| "give a size from 1Mi to 1Ti".into())
}

impl Benchmarks {
    pub async fn run(&self, lab: &Lab) -> Result<ExitCode> {
        let interrupt = Interrupt::listen()?;
        let json = self
            .json
            .clone()
            .unwrap_or_else(|| lab.target().join("bench.json"));
        match (&self.kubeconfig, self.shape.backend) {
            (Some(kubeconfig), None | Some(Backend::Existing)) => {
                self.on(kubeconfig, None, &json, &interrupt).await
            }
            (Some(_), Some(_)) => bail!("--kubeconfig goes with --backend existing only"),
            (None, Some(Backend::Existing)) => {
                bail!("the existing backend needs --kubeconfig: it never uses the current context")
            }
            (None, _) => self.on_lab(lab, &json, &interrupt).await,
        }
    }

    async fn on_lab(&self, lab: &Lab, json: &Path, interrupt: &Interrupt) -> Result<ExitCode> {
        let _lock = lab.lock()?;
        let borrowed = lab.find()?.is_some();
        let work = async {
            let (running, installer) = interrupt.unless(1, lab.up(&self.shape, false)).await?;
            let kubeconfig = running.cluster.kubeconfig();
            self.on(
                &kubeconfig,
                Some(OwnLab {
                    lab: lab.clone(),
                    cluster: running.cluster,
                    installer,
                }),
                json,
                interrupt,
            )
            .await
        };
        let status = work.await;
        if !borrowed {
            lab.down().await?;
        }
        status
    }

    async fn on(
        &self,
        kubeconfig: &Path,
        lab: Option<OwnLab>,
        json: &Path,
        interrupt: &Interrupt,
    ) -> Result<ExitCode> {
        let site = interrupt
            .unless(1, Site::find(self, kubeconfig, lab))
            .await?;
        let mut results = Results::new(&self.class, site.provisioner(), &site.node);
        let work = async {
            caller::write(json, results.json()?, 0o644)?;
            interrupt.unless(1, site.open()).await?;
            for name in Name::value_variants()
                .iter()
                .filter(|name| self.names.is_empty() || self.names.contains(name))
            {
                if !interrupt.has_come() {
                    results
                        .benchmarks
                        .push(name.attempt(&site, interrupt).await);
                    caller::write(json, results.json()?, 0o644)?;
                }
            }
            anyhow::Ok(())
        };
        let ran = work.await;
        if !results.benchmarks.is_empty() {
            say!(
                "{}\nThe samples are in {}.",
                results.table(),
                json.display()
            );
        }
        ran.and(interrupt.unless(2, site.close()).await)?;
        Ok(if results.has_failure() || interrupt.has_come() {
            ExitCode::FAILURE
        } else {
            ExitCode::SUCCESS
        })
    }
}

impl Name {
    /// Runs the benchmark and cleans up after it. Its figures so far are kept, whatever goes wrong.
    async fn attempt(self, site: &Site<'_>, interrupt: &Interrupt) -> Outcome {
        let name = self
            .to_possible_value()
            .map(|value| value.get_name().to_owned())
            .unwrap_or_default();
        let work = async {
            if self == Self::Clone {
                // A helm that is killed halfway refuses the upgrade that would put things back.
                interrupt
                    .unless(2, spare_pool::lend(site, clone::room(site.options)))
                    .await?;
            }
            interrupt.unless(1, Box::pin(self.measure(site))).await
        };
        let work = async {
            AssertUnwindSafe(work)
                .catch_unwind()
                .await
                .unwrap_or_else(|_| bail!("the harness itself failed"))
        };
        let (mut status, mut reasons) =
            match progress::step(&format!("measuring {name}"), work).await {
                Ok(()) => (Status::Measured, Vec::new()),
                Err(error) if error.is::<Skip>() => {
                    (Status::Skipped, vec![error.root_cause().to_string()])
                }
                Err(error) => (Status::Failed, vec![format!("{error:#}")]),
            };
        if status == Status::Failed {
            reasons.extend(
                interrupt
                    .unless(1, site.last_warning())
                    .await
                    .ok()
                    .flatten(),
            );
        }
        let swept = interrupt.unless(2, site.sweep()).await;
        let returned = interrupt.unless(2, spare_pool::take_back(site)).await;
        let dismantled = if let Some(own) = &site.lab {
            own.lab.remove_annex().await
        } else {
            Ok(())
        };
        for error in [swept.err(), returned.err(), dismantled.err()]
            .into_iter()
            .flatten()
        {
            status = Status::Failed;
            reasons.push(format!("cleaning up: {error:#}"));
        }
        let reason = (!reasons.is_empty()).then(|| reasons.join("; "));
        reason
            .iter()
            .for_each(|reason| mention!("lab: {name}: {reason}"));
        Outcome {
            name,
            status,
            reason,
            figures: site.figures.take(),
        }
    }

    async fn measure(self, site: &Site<'_>) -> Result<()> {
        match self {
            Self::Memory => footprint::memory(site).await,
            Self::Image => footprint::image(site).await,
            Self::Single => latency::bind_and_delete(site, 1, site.options.samples, &[])
                .await
                .map(drop),
            Self::Burst => {
                latency::bind_and_delete(site, site.options.burst, site.options.rounds, &[])
                    .await
                    .map(drop)
            }
            Self::Resize => latency::resize(site).await,
            Self::Writes => footprint::writes(site).await,
            Self::Busy => busy::run(site).await,
            Self::Native => rig::with(site, native::bursts).await,
            Self::Scale => rig::with(site, native::scale).await,
            Self::Foreign => rig::with(site, native::foreign).await,
            Self::Fio => fio::run(site, fio::Kind::Plain).await,
            Self::FioBlock => fio::run(site, fio::Kind::Block).await,
            Self::FioIsolated => fio::run(site, fio::Kind::Isolated).await,
            Self::Clone => clone::run(site).await,
        }
    }
}
