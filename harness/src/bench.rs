//! `croft-lab bench`: measures a StorageClass through the Kubernetes API.
//!
//! Most figures are compared with a baseline from the same run. The usual baseline is the
//! [`floor`], a provisioner with no storage behind it.

mod benchmark;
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
mod host;
mod kubelet;
mod latency;
mod native;
mod native_agent;
mod options;
mod pod;
mod procfs;
mod pvcs;
mod results;
mod snapshot;
mod spare_pool;
mod statistics;
mod test_data;
mod transfer;
mod trees;
mod watch;
mod writes;

use std::cell::RefCell;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Result, bail};

use self::benchmark::{Benchmark, Site};
use self::context::{BenchContext, LabAccess};
use self::host::Host;
pub use self::options::Benchmarks;
use self::results::Results;
use crate::caller;
use crate::cluster::{Backend, LabOptions};
use crate::driver::Driver;
use crate::interrupt::Interrupt;
use crate::lab::Lab;

/// The first Ctrl-C cancels set-up and measurement.
const FIRST_SIGNAL: u8 = 1;
/// The second Ctrl-C also cancels cleanup, and steps that are unsafe to leave half done.
const SECOND_SIGNAL: u8 = 2;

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
        if !was_running && self.needs_no_lab() {
            let status = self.run_on_host(lab, json_path, interrupt).await;
            lab.down().await?;
            return status;
        }

        // A volatile cache slows both the driver and its baseline, which pulls ratios towards 1.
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

    /// Returns true if only native benchmarks are wanted. Idle VMs would take CPU time from those.
    fn needs_no_lab(&self) -> bool {
        let is_qemu = matches!(self.shape.backend, None | Some(Backend::Qemu));
        is_qemu && self.class.is_none() && self.selected().all(Benchmark::is_native)
    }

    async fn run_on_host(
        &self,
        lab: &Lab,
        json_path: &Path,
        interrupt: &Interrupt,
    ) -> Result<ExitCode> {
        let site = Site::Host(Host {
            lab,
            options: self,
            figures: &RefCell::default(),
        });
        let results = Results::new(self.class(), &Driver::croft().name, native_agent::NODE);
        self.run_selected(site, results, json_path, interrupt).await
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

    /// Runs the selected benchmarks on a cluster, and removes what the run created there.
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

        let results = Results::new(self.class(), bench.provisioner(), &bench.node);
        let set_up_and_run = async {
            interrupt
                .cancel_after_signals(FIRST_SIGNAL, bench.set_up())
                .await?;
            self.run_selected(Site::Cluster(&bench), results, json_path, interrupt)
                .await
        };
        let status = set_up_and_run.await;

        let tear_down_result = interrupt
            .cancel_after_signals(SECOND_SIGNAL, bench.tear_down())
            .await;
        let status = status?;
        tear_down_result?;

        if interrupt.was_received() {
            return Ok(ExitCode::FAILURE);
        }
        Ok(status)
    }

    /// Runs the selected benchmarks, and prints their results. The JSON file is rewritten after
    /// each benchmark, so that a run that is killed keeps its earlier results.
    async fn run_selected(
        &self,
        site: Site<'_>,
        mut results: Results,
        json_path: &Path,
        interrupt: &Interrupt,
    ) -> Result<ExitCode> {
        let mut written = caller::write(json_path, results.json()?, 0o644);
        for benchmark in self.selected() {
            if written.is_err() || interrupt.was_received() {
                break;
            }
            let outcome = benchmark.run(site, interrupt).await;
            results.benchmarks.push(outcome);
            written = caller::write(json_path, results.json()?, 0o644);
        }

        if !results.benchmarks.is_empty() {
            let table = results.table();
            outln!("{table}\nThe samples are in {}.", json_path.display());
        }
        written?;

        if results.has_failure() || interrupt.was_received() {
            return Ok(ExitCode::FAILURE);
        }
        Ok(ExitCode::SUCCESS)
    }
}
