//! `croft-lab bench`: measures a StorageClass through the Kubernetes API.
//!
//! Most figures are compared with a baseline from the same run. The usual baseline is the
//! [`floor`], a provisioner with no storage behind it.

mod busy;
mod clone;
mod context;
mod cpu_clock;
mod crowd;
mod disk;
mod fio;
mod fleet;
mod floor;
mod footprint;
mod kubelet;
mod latency;
mod native;
mod native_agent;
mod pod;
mod procfs;
mod pvcs;
mod results;
mod snapshot;
mod spare_pool;
mod statistics;
mod transfer;
mod trees;
mod watch;
mod writes;

use std::panic::AssertUnwindSafe;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, bail};
use clap::{ValueEnum, value_parser};
use futures::FutureExt;

use self::context::{BenchContext, LabAccess};
use self::results::{Outcome, Results, Skip, Status};
use crate::cluster::{Backend, LabOptions};
use crate::driver::Driver;
use crate::interrupt::Interrupt;
use crate::lab::Lab;
use crate::scenario::value::{Size, TimeSpan};
use crate::{caller, progress};

/// The first Ctrl-C cancels set-up and measurement.
const FIRST_SIGNAL: u8 = 1;
/// The second Ctrl-C also cancels cleanup, and steps that are unsafe to leave half done.
const SECOND_SIGNAL: u8 = 2;

/// The benchmarks, in the order in which they run. `Memory` is first so that it sees the agent
/// before any load, and `Clone` is last because it may restart the agent.
#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Benchmark {
    /// The driver's resident memory
    Memory,
    /// The agent's image, compressed
    Image,
    /// Binding and deleting one claim
    Single,
    /// Binding and deleting many claims at once
    Burst,
    /// Starting a pod with a new claim
    Pod,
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
    /// Direct I/O in each kind of volume of an agent that runs natively, in paired turns
    Disk,
    /// Bursts of claims for an agent that runs natively
    Native,
    /// A native agent's restart, rest and memory, with many volumes and in a large cluster
    Scale,
    /// The time for a volume on a native agent that has very many, against one that has few
    Crowd,
    /// What a native agent spends on other nodes' claims
    Foreign,
    /// What a claim costs a cluster of many native agents, with and without watchByLabel
    Fleet,
    /// Cloning, scanning and deleting a volume of very many files, against one of a tenth as many
    Trees,
    /// The pause of a native agent's snapshots, and their time for a large source and a small one
    Snapshot,
    /// Moves between two native agents, against rsync
    Transfer,
    /// Cloning a large source and a small one
    Clone,
}

/// The options of `croft-lab bench`.
#[derive(clap::Args)]
pub struct Benchmarks {
    /// The benchmarks to run [default: all]
    names: Vec<Benchmark>,
    /// The StorageClass to measure [default: the driver's own]
    #[arg(long, value_name = "NAME")]
    class: Option<String>,
    /// The node of every claim [default: the first that is Ready and untainted]
    #[arg(long, value_name = "NAME")]
    node: Option<String>,
    /// The size of a claim, and of a step of resize
    #[arg(long, default_value = "16Mi", value_parser = parse_size)]
    size: u64,
    /// How many times a single claim is timed
    #[arg(long, value_name = "N", default_value_t = 11)]
    #[arg(value_parser = value_parser!(u16).range(1..))]
    samples: u16,
    /// How many claims make a burst
    #[arg(long, value_name = "N", default_value_t = 100)]
    #[arg(value_parser = value_parser!(u16).range(1..))]
    burst: u16,
    /// How many claims make the large burst, and how many volumes `scale` has
    #[arg(long, value_name = "N", default_value_t = 1000)]
    #[arg(value_parser = value_parser!(u16).range(1..))]
    many: u16,
    /// How many volumes the crowded node of `crowd` has
    #[arg(long, value_name = "N", default_value_t = 10_000)]
    #[arg(value_parser = value_parser!(u16).range(1..))]
    crowd: u16,
    /// How many agents `fleet` starts
    #[arg(long, value_name = "N", default_value_t = 100)]
    #[arg(value_parser = value_parser!(u16).range(1..=1000))]
    agents: u16,
    /// How many claims and PVs of other nodes make a large cluster
    #[arg(long, value_name = "N", default_value_t = 20_000)]
    #[arg(value_parser = value_parser!(u32).range(..=1_000_000))]
    foreign: u32,
    /// How many files the volume that is being deleted has
    #[arg(long, value_name = "N", default_value_t = 200_000)]
    #[arg(value_parser = value_parser!(u32).range(1..))]
    files: u32,
    /// How many files the larger volume of `trees` has, and the largest of `transfer`
    #[arg(long, value_name = "N", default_value_t = 1_000_000)]
    #[arg(value_parser = value_parser!(u32).range(100_000..=10_000_000))]
    tree_files: u32,
    /// How many times a burst, a restart, a move or a fio job is run
    #[arg(long, value_name = "N", default_value_t = 3)]
    #[arg(value_parser = value_parser!(u16).range(1..))]
    rounds: u16,
    /// How many times each source is cloned or snapshotted
    #[arg(long, value_name = "N", default_value_t = 5)]
    #[arg(value_parser = value_parser!(u16).range(1..))]
    clones: u16,
    /// The data in the large source of clones and snapshots
    #[arg(long, value_name = "SIZE", default_value = "10Gi", value_parser = parse_size)]
    clone_large: u64,
    /// The data in the small source of clones and snapshots
    #[arg(long, value_name = "SIZE", default_value = "100Mi", value_parser = parse_size)]
    clone_small: u64,
    /// The size of the large file that `transfer` moves
    #[arg(long, value_name = "SIZE", default_value = "2Gi", value_parser = parse_size)]
    transfer_size: u64,
    /// How long a wait may last with no progress
    #[arg(long = "patience", value_name = "TIME", default_value = "2m")]
    progress_timeout: TimeSpan,
    /// Where to write the results [default: target/bench.json]
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// The image of the pods, for a cluster that cannot have the lab's own
    #[arg(long, value_name = "IMAGE", default_value = crate::image::TOOLS_IMAGE)]
    tools_image: String,
    #[command(flatten)]
    shape: LabOptions,
    /// The cluster of the existing backend. The file must have exactly one context
    #[arg(long, value_name = "FILE", conflicts_with_all = ["kubernetes", "kind_image", "nodes"])]
    kubeconfig: Option<PathBuf>,
}

/// Parses a size option into bytes.
fn parse_size(text: &str) -> Result<u64, String> {
    const MIN_BYTES: u64 = 1 << 20;
    const MAX_BYTES: u64 = 1 << 40;

    let size: Size = text.parse()?;
    match u64::try_from(size.value) {
        Ok(bytes @ MIN_BYTES..=MAX_BYTES) => Ok(bytes),
        _ => Err("give a size from 1Mi to 1Ti".into()),
    }
}

impl Benchmarks {
    /// Runs the selected benchmarks, in the lab or on the cluster that `--kubeconfig` names.
    pub async fn run(&self, lab: &Lab) -> Result<ExitCode> {
        let interrupt = Interrupt::listen()?;
        let json_path = match &self.json {
            Some(path) => path.clone(),
            None => lab.target().join("bench.json"),
        };

        match (&self.kubeconfig, self.shape.backend) {
            (Some(kubeconfig), None | Some(Backend::Existing)) => {
                self.run_on_cluster(kubeconfig, None, &json_path, &interrupt)
                    .await
            }
            (Some(_), Some(_)) => bail!("--kubeconfig goes with --backend existing only"),
            (None, Some(Backend::Existing)) => {
                bail!("the existing backend needs --kubeconfig: it never uses the current context")
            }
            (None, _) => self.run_in_lab(lab, &json_path, &interrupt).await,
        }
    }

    /// Returns the name of the StorageClass to measure.
    fn class(&self) -> &str {
        let of_driver = &Driver::current().storage_class;
        self.class.as_ref().unwrap_or(of_driver)
    }

    /// Uses the running lab if there is one. Otherwise starts a lab, and stops it afterwards.
    async fn run_in_lab(
        &self,
        lab: &Lab,
        json_path: &Path,
        interrupt: &Interrupt,
    ) -> Result<ExitCode> {
        let _lock = lab.lock()?;
        if Driver::current().chart.is_none() {
            let running = lab.running()?;
            running.check_matches(&self.shape)?;
            let access = LabAccess::new(lab, &running, None);
            return self.run_with_access(access, json_path, interrupt).await;
        }
        let was_running = lab.find()?.is_some();

        // A slower disk under both sides of a ratio would flatter it.
        let shape = LabOptions {
            direct_disks: self.shape.direct_disks || !was_running,
            ..self.shape.clone()
        };

        let start_and_run = async {
            let start = lab.up(&shape, false);
            let (running, installer) = interrupt.cancel_after_signals(FIRST_SIGNAL, start).await?;
            let access = LabAccess::new(lab, &running, Some(installer));
            self.run_with_access(access, json_path, interrupt).await
        };
        let status = start_and_run.await;

        if !was_running {
            lab.down().await?;
        }
        status
    }

    async fn run_with_access(
        &self,
        access: LabAccess,
        json_path: &Path,
        interrupt: &Interrupt,
    ) -> Result<ExitCode> {
        if access.has_volatile_disks {
            errln!(
                "lab: this lab's disks have a volatile cache, which slows them. \
                 For figures to quote, run `just down` first"
            );
        }
        let kubeconfig = access.cluster.kubeconfig();
        self.run_on_cluster(&kubeconfig, Some(access), json_path, interrupt)
            .await
    }

    /// Runs the selected benchmarks, prints their results, and removes what the run created.
    async fn run_on_cluster(
        &self,
        kubeconfig: &Path,
        lab: Option<LabAccess>,
        json_path: &Path,
        interrupt: &Interrupt,
    ) -> Result<ExitCode> {
        let connect = BenchContext::connect(self, kubeconfig, lab);
        let bench = interrupt
            .cancel_after_signals(FIRST_SIGNAL, connect)
            .await?;

        let mut results = Results::new(self.class(), bench.provisioner(), &bench.node);
        let run_result = self
            .run_selected(&bench, &mut results, json_path, interrupt)
            .await;
        if !results.benchmarks.is_empty() {
            let table = results.table();
            outln!("{table}\nThe samples are in {}.", json_path.display());
        }

        let tear_down_result = interrupt
            .cancel_after_signals(SECOND_SIGNAL, bench.tear_down())
            .await;
        run_result?;
        tear_down_result?;

        if results.has_failure() || interrupt.was_received() {
            return Ok(ExitCode::FAILURE);
        }
        Ok(ExitCode::SUCCESS)
    }

    /// Adds the outcome of each selected benchmark to `results`. The JSON file is rewritten after
    /// each benchmark, so that a run that is killed keeps its earlier results.
    async fn run_selected(
        &self,
        bench: &BenchContext<'_>,
        results: &mut Results,
        json_path: &Path,
        interrupt: &Interrupt,
    ) -> Result<()> {
        caller::write(json_path, results.json()?, 0o644)?;
        interrupt
            .cancel_after_signals(FIRST_SIGNAL, bench.set_up())
            .await?;

        for benchmark in Benchmark::value_variants() {
            let selected = self.names.is_empty() || self.names.contains(benchmark);
            if !selected || interrupt.was_received() {
                continue;
            }
            let outcome = benchmark.run(bench, interrupt).await;
            results.benchmarks.push(outcome);
            caller::write(json_path, results.json()?, 0o644)?;
        }
        Ok(())
    }
}

impl Benchmark {
    /// Returns the benchmark's name on the command line.
    fn name(self) -> String {
        self.to_possible_value()
            .map(|value| value.get_name().to_owned())
            .unwrap_or_default()
    }

    /// Runs the benchmark and cleans up after it. Figures that it recorded before an error or a
    /// panic are kept.
    async fn run(self, bench: &BenchContext<'_>, interrupt: &Interrupt) -> Outcome {
        let name = self.name();
        let measure = catch_panic(self.prepare_and_measure(bench, interrupt));
        let result = progress::step(&format!("measuring {name}"), measure).await;

        let mut status = Status::Measured;
        let mut reasons = Vec::new();
        match result {
            Ok(()) => {}
            Err(error) if error.is::<Skip>() => {
                status = Status::Skipped;
                reasons.push(error.root_cause().to_string());
            }
            Err(error) => {
                status = Status::Failed;
                reasons.push(format!("{error:#}"));
                let warning = interrupt
                    .cancel_after_signals(FIRST_SIGNAL, bench.last_warning())
                    .await;
                if let Ok(Some(warning)) = warning {
                    reasons.push(warning);
                }
            }
        }

        for error in clean_up(bench, interrupt).await {
            status = Status::Failed;
            reasons.push(format!("cleaning up: {error:#}"));
        }

        let reason = (!reasons.is_empty()).then(|| reasons.join("; "));
        if let Some(reason) = &reason {
            errln!("lab: {name}: {reason}");
        }
        Outcome {
            name,
            status,
            reason,
            figures: bench.figures.take(),
        }
    }

    async fn prepare_and_measure(
        self,
        bench: &BenchContext<'_>,
        interrupt: &Interrupt,
    ) -> Result<()> {
        if self == Self::Clone {
            // The first Ctrl-C waits for this step: if helm is killed halfway, it refuses the
            // upgrade that would restore the lab's own pool.
            let pool_bytes = clone::required_pool_bytes(bench.options);
            let add_pool = spare_pool::add_if_needed(bench, pool_bytes);
            interrupt
                .cancel_after_signals(SECOND_SIGNAL, add_pool)
                .await?;
        }

        let measure = Box::pin(self.measure(bench));
        interrupt.cancel_after_signals(FIRST_SIGNAL, measure).await
    }

    async fn measure(self, bench: &BenchContext<'_>) -> Result<()> {
        match self {
            Self::Memory => footprint::memory(bench).await,
            Self::Image => footprint::image(bench).await,
            Self::Single => latency::single(bench).await,
            Self::Burst => latency::burst(bench).await,
            Self::Pod => pod::run(bench).await,
            Self::Resize => latency::resize(bench).await,
            Self::Writes => writes::run(bench).await,
            Self::Busy => busy::run(bench).await,
            Self::Native => native_agent::run_benchmark(bench, native::bursts).await,
            Self::Scale => native_agent::run_benchmark(bench, native::scale).await,
            Self::Foreign => native_agent::run_benchmark(bench, native::foreign).await,
            Self::Crowd => native_agent::run_benchmark(bench, crowd::run).await,
            Self::Fleet => native_agent::run_benchmark(bench, fleet::run).await,
            Self::Disk => native_agent::run_benchmark(bench, disk::run).await,
            Self::Trees => native_agent::run_benchmark(bench, trees::run).await,
            Self::Snapshot => native_agent::run_benchmark(bench, snapshot::run).await,
            Self::Transfer => native_agent::run_benchmark(bench, transfer::run).await,
            Self::Fio => fio::run(bench, fio::VolumeKind::Plain).await,
            Self::FioBlock => fio::run(bench, fio::VolumeKind::Block).await,
            Self::FioIsolated => fio::run(bench, fio::VolumeKind::Isolated).await,
            Self::Clone => clone::run(bench).await,
        }
    }
}

/// Turns a panic in `work` into an error, so that cleanup and the other benchmarks still run.
async fn catch_panic(work: impl Future<Output = Result<()>>) -> Result<()> {
    match AssertUnwindSafe(work).catch_unwind().await {
        Ok(result) => result,
        Err(_) => bail!("the harness itself failed"),
    }
}

/// Removes whatever a benchmark may have left: pods and volumes, the spare pool, and the native
/// agent with its control plane. Tries every step, and returns the errors of those that failed.
async fn clean_up(bench: &BenchContext<'_>, interrupt: &Interrupt) -> Vec<anyhow::Error> {
    let mut errors = Vec::new();

    let delete_volumes = bench.delete_pods_and_volumes();
    if let Err(error) = interrupt
        .cancel_after_signals(SECOND_SIGNAL, delete_volumes)
        .await
    {
        errors.push(error);
    }

    let remove_pool = spare_pool::remove(bench);
    if let Err(error) = interrupt
        .cancel_after_signals(SECOND_SIGNAL, remove_pool)
        .await
    {
        errors.push(error);
    }

    if let Some(access) = &bench.lab
        && let Err(error) = access.lab.remove_bench_cluster().await
    {
        errors.push(error);
    }
    errors
}
