//! Lists the benchmarks, and runs one of them: prepares, measures and cleans up.

use std::cell::RefCell;
use std::panic::AssertUnwindSafe;

use anyhow::{Result, bail};
use clap::ValueEnum;
use futures::FutureExt;

use super::context::BenchContext;
use super::host::{Host, run_benchmark};
use super::results::{Figure, Outcome, Skip, Status};
use super::{
    FIRST_SIGNAL, SECOND_SIGNAL, busy, clone, crowd, disk, fio, fleet, footprint, latency, native,
    pod, snapshot, spare_pool, transfer, trees, writes,
};
use crate::interrupt::Interrupt;
use crate::progress;

/// The benchmarks, in the order in which they run. `Memory` is first so that it sees the agent
/// before any load, and `Clone` is last because it may restart the agent.
#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Benchmark {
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

/// Where benchmarks run.
#[derive(Clone, Copy)]
pub enum Site<'a> {
    /// A lab, or an existing cluster.
    Cluster(&'a BenchContext<'a>),
    /// The host with no lab, which is enough for native benchmarks.
    Host(Host<'a>),
}

impl<'a> Site<'a> {
    fn cluster(self) -> Result<&'a BenchContext<'a>> {
        match self {
            Self::Cluster(bench) => Ok(bench),
            Self::Host(_) => bail!("it needs a cluster"),
        }
    }

    fn host(self) -> Result<Host<'a>> {
        match self {
            Self::Cluster(bench) => Host::beside(bench),
            Self::Host(host) => Ok(host),
        }
    }

    /// Returns the figures that the current benchmark has recorded so far.
    fn figures(self) -> &'a RefCell<Vec<Figure>> {
        match self {
            Self::Cluster(bench) => &bench.figures,
            Self::Host(host) => host.figures,
        }
    }
}

impl Benchmark {
    /// Returns true if the benchmark starts its own agent and control plane on the host.
    pub fn is_native(self) -> bool {
        matches!(
            self,
            Self::Disk
                | Self::Native
                | Self::Scale
                | Self::Crowd
                | Self::Foreign
                | Self::Fleet
                | Self::Trees
                | Self::Snapshot
                | Self::Transfer
        )
    }

    /// Returns the benchmark's name on the command line.
    fn name(self) -> String {
        self.to_possible_value()
            .map(|value| value.get_name().to_owned())
            .unwrap_or_default()
    }

    /// Runs the benchmark and cleans up after it. Figures that it recorded before an error or a
    /// panic are kept.
    pub async fn run(self, site: Site<'_>, interrupt: &Interrupt) -> Outcome {
        let name = self.name();
        let measure = catch_panic(self.prepare_and_measure(site, interrupt));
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
                let last_warning = async { site.cluster()?.last_warning().await };
                let warning = interrupt
                    .cancel_after_signals(FIRST_SIGNAL, last_warning)
                    .await;
                if let Ok(Some(warning)) = warning {
                    reasons.push(warning);
                }
            }
        }

        for error in clean_up(site, interrupt).await {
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
            figures: site.figures().take(),
        }
    }

    async fn prepare_and_measure(self, site: Site<'_>, interrupt: &Interrupt) -> Result<()> {
        if self == Self::Clone {
            // The first Ctrl-C waits for this step: if helm is killed halfway, it refuses the
            // upgrade that would restore the lab's own pool.
            let bench = site.cluster()?;
            let pool_bytes = clone::required_pool_bytes(bench.options);
            let add_pool = spare_pool::add_if_needed(bench, pool_bytes);
            interrupt
                .cancel_after_signals(SECOND_SIGNAL, add_pool)
                .await?;
        }

        let measure = Box::pin(self.measure(site));
        interrupt.cancel_after_signals(FIRST_SIGNAL, measure).await
    }

    async fn measure(self, site: Site<'_>) -> Result<()> {
        match self {
            Self::Memory => footprint::memory(site.cluster()?).await,
            Self::Image => footprint::image(site.cluster()?).await,
            Self::Single => latency::single(site.cluster()?).await,
            Self::Burst => latency::burst(site.cluster()?).await,
            Self::Pod => pod::run(site.cluster()?).await,
            Self::Resize => latency::resize(site.cluster()?).await,
            Self::Writes => writes::run(site.cluster()?).await,
            Self::Busy => busy::run(site.cluster()?).await,
            Self::Native => run_benchmark(site.host()?, native::bursts).await,
            Self::Scale => run_benchmark(site.host()?, native::scale).await,
            Self::Foreign => run_benchmark(site.host()?, native::foreign).await,
            Self::Crowd => run_benchmark(site.host()?, crowd::run).await,
            Self::Fleet => run_benchmark(site.host()?, fleet::run).await,
            Self::Disk => run_benchmark(site.host()?, disk::run).await,
            Self::Trees => run_benchmark(site.host()?, trees::run).await,
            Self::Snapshot => run_benchmark(site.host()?, snapshot::run).await,
            Self::Transfer => run_benchmark(site.host()?, transfer::run).await,
            Self::Fio => fio::run(site.cluster()?, fio::VolumeKind::Plain).await,
            Self::FioBlock => fio::run(site.cluster()?, fio::VolumeKind::Block).await,
            Self::FioIsolated => fio::run(site.cluster()?, fio::VolumeKind::Isolated).await,
            Self::Clone => clone::run(site.cluster()?).await,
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
async fn clean_up(site: Site<'_>, interrupt: &Interrupt) -> Vec<anyhow::Error> {
    let mut results = Vec::new();

    if let Site::Cluster(bench) = site {
        let delete_volumes = bench.delete_pods_and_volumes();
        let delete_volumes = interrupt.cancel_after_signals(SECOND_SIGNAL, delete_volumes);
        results.push(delete_volumes.await);

        let remove_pool = spare_pool::remove(bench);
        let remove_pool = interrupt.cancel_after_signals(SECOND_SIGNAL, remove_pool);
        results.push(remove_pool.await);
    }
    if let Ok(host) = site.host() {
        results.push(host.lab.remove_bench_cluster().await);
    }
    results.into_iter().filter_map(Result::err).collect()
}
