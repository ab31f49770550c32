//! Runs a benchmark on the host, with a [`NativeAgent`] and a control plane of its own.

use std::cell::RefCell;

use anyhow::{Result, ensure};

use super::Benchmarks;
use super::context::BenchContext;
use super::native_agent::{CLASS, NODE, NativeAgent};
use super::results::{Figure, Skip};
use crate::cluster::{Capability, Cluster};
use crate::lab::Lab;

/// What a native benchmark needs. The lab need not be running.
#[derive(Clone, Copy)]
pub struct Host<'a> {
    pub lab: &'a Lab,
    pub options: &'a Benchmarks,
    /// Where the benchmark's figures go.
    pub figures: &'a RefCell<Vec<Figure>>,
}

impl<'a> Host<'a> {
    /// Returns the host of a QEMU lab in which croft is being measured, or fails with [`Skip`].
    pub fn beside(bench: &'a BenchContext<'a>) -> Result<Self> {
        let access = bench.require_croft_lab()?;
        let why_not = access.cluster.why_unsupported(Capability::Machines);
        ensure!(
            why_not.is_none(),
            Skip("it needs the QEMU lab's control plane".into())
        );
        Ok(Self {
            lab: &access.lab,
            options: bench.options,
            figures: &bench.figures,
        })
    }
}

/// Starts a native agent, runs `benchmark` on its cluster, and gives the figures to `host`. The
/// caller's cleanup stops the agent and its control plane.
pub async fn run_benchmark(
    host: Host<'_>,
    benchmark: impl AsyncFnOnce(&NativeAgent, &BenchContext<'_>) -> Result<()>,
) -> Result<()> {
    let options = host.options;
    let agent = NativeAgent::set_up(host.lab, options).await?;
    let kubeconfig = agent.control_plane.kubeconfig();
    let bench = BenchContext::connect_to_class(options, &kubeconfig, CLASS, Some(NODE)).await?;
    bench.set_up().await?;

    let result = benchmark(&agent, &bench).await;

    for mut figure in bench.figures.take() {
        if !agent.enforces_quotas {
            figure.append_to_name(" (no quotas)");
        }
        host.figures.borrow_mut().push(figure);
    }
    result
}
