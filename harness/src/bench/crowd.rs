//! The `crowd` benchmark: what a volume costs on a [`NativeAgent`] that has very many, against one
//! that has few.
//!
//! Kubernetes' own time for a PVC grows with the number of PVs. So the floor is measured in both
//! states too, and so is the agent's CPU time.

use anyhow::Result;

use super::context::BenchContext;
use super::latency::{self, Samples};
use super::native_agent::NativeAgent;
use super::results::Figure;
use crate::progress;

/// How many PVCs are bound at once to make the crowd. The PV controller rescans every Pending PVC,
/// so larger batches are slow.
const BATCH: u16 = 250;

/// Runs the `crowd` benchmark.
pub async fn run(agent: &NativeAgent, bench: &BenchContext<'_>) -> Result<()> {
    let few = bench.options.burst;
    let many = bench.options.crowd;
    let added = bench.options.volumes_to_add("--crowd", many)?;

    add_volumes(bench, few).await?;
    let among_few = Round::measure(agent, bench).await?;
    add_volumes(bench, added).await?;
    let among_many = Round::measure(agent, bench).await?;

    for (crowded, empty) in among_many.series().into_iter().zip(among_few.series()) {
        let (name, unit, samples) = crowded;
        let figure = Figure::new(&format!("{name}, among {many}"), unit, samples);
        bench.record(figure.with_baseline(&format!("among {few}"), empty.2));
    }
    let name = format!("resident, {many} volumes, peak");
    bench.record(Figure::new(&name, "MiB", vec![agent.peak_resident_mib()?]));
    Ok(())
}

async fn add_volumes(bench: &BenchContext<'_>, count: u16) -> Result<()> {
    let bind_all = async {
        for batch in bench
            .pvc_manifests(&bench.class, count)
            .chunks(BATCH.into())
        {
            bench.bind_pvcs(batch).await?;
        }
        Ok(())
    };
    progress::step(&format!("binding {count} more claims"), bind_all).await
}

/// The samples of single PVCs and of bursts, each for the floor and for the agent.
struct Round(Vec<(u16, Samples, Samples)>);

impl Round {
    async fn measure(agent: &NativeAgent, bench: &BenchContext<'_>) -> Result<Self> {
        let options = bench.options;
        let clocks = [agent.cpu_clock()?];

        let mut samples = Vec::new();
        for (count, rounds) in [(1, options.samples), (options.burst, options.rounds)] {
            let mut floor = Samples::default();
            let mut measured = Samples::with_cpu_clocks(&clocks);
            latency::alternate(bench, count, rounds, &mut floor, &mut measured).await?;
            samples.push((count, floor, measured));
        }
        Ok(Self(samples))
    }

    /// Returns the name, the unit and the samples of each figure.
    fn series(self) -> Vec<(String, &'static str, Vec<f64>)> {
        let mut series = Vec::new();
        for (count, floor, mut measured) in self.0 {
            let cpu = measured.cpu.remove(0);
            for (verb, wall, cpu, of_floor) in [
                ("bind", measured.bind, cpu.bind, floor.bind),
                ("delete", measured.delete, cpu.delete, floor.delete),
            ] {
                series.push((format!("{verb} {count}"), "ms", wall));
                series.push((format!("{verb} {count}, the agent"), "ms of CPU", cpu));
                series.push((format!("{verb} {count}, the floor"), "ms", of_floor));
            }
        }
        series
    }
}
