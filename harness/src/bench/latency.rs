//! The `single`, `burst` and `resize` benchmarks: the time to bind, delete and expand PVCs,
//! compared with the floor.

use anyhow::{Context, Result, ensure};

use super::context::BenchContext;
use super::cpu_clock::CpuClock;
use super::floor;
use super::results::{Figure, Skip};
use crate::api;

/// The milliseconds that each round of binding and deleting took, for one StorageClass.
#[derive(Default)]
pub struct Samples {
    pub bind: Vec<f64>,
    pub delete: Vec<f64>,
    pub cpu: Vec<CpuSamples>,
}

/// The milliseconds of CPU time that one process used in each round.
pub struct CpuSamples {
    clock: CpuClock,
    pub bind: Vec<f64>,
    pub delete: Vec<f64>,
}

impl Samples {
    /// Returns an empty set of samples that also tracks the CPU time of these processes.
    pub fn with_cpu_clocks(clocks: &[CpuClock]) -> Self {
        let cpu = clocks.iter().map(|&clock| CpuSamples {
            clock,
            bind: Vec::new(),
            delete: Vec::new(),
        });
        Self {
            cpu: cpu.collect(),
            ..Self::default()
        }
    }

    /// Binds `count` PVCs of `class` at once, deletes them, and adds the times of both phases.
    pub async fn measure_round(
        &mut self,
        bench: &BenchContext<'_>,
        class: &str,
        count: u16,
    ) -> Result<()> {
        let manifests = bench.pvc_manifests(class, count);

        let cpu_at_start = self.read_cpu_clocks()?;
        let bound = bench
            .bind_pvcs(&manifests)
            .await
            .with_context(|| format!("binding claims of {class}"))?;
        self.bind.push(bound.millis);

        let cpu_after_bind = self.read_cpu_clocks()?;
        let delete_millis = bench
            .delete_pvcs(&bound.objects)
            .await
            .with_context(|| format!("deleting volumes of {class}"))?;
        self.delete.push(delete_millis);

        for (index, cpu) in self.cpu.iter_mut().enumerate() {
            cpu.bind.push(cpu_after_bind[index] - cpu_at_start[index]);
            cpu.delete.push(cpu.clock.millis()? - cpu_after_bind[index]);
        }
        Ok(())
    }

    fn read_cpu_clocks(&self) -> Result<Vec<f64>> {
        self.cpu.iter().map(|cpu| cpu.clock.millis()).collect()
    }
}

/// Binds and deletes one PVC of `class`, so that no sample includes the costs of a first use.
pub async fn warm_up(bench: &BenchContext<'_>, class: &str) -> Result<()> {
    Samples::default().measure_round(bench, class, 1).await
}

/// Runs the `single` benchmark.
pub async fn single(bench: &BenchContext<'_>) -> Result<()> {
    bind_and_delete(bench, 1, bench.options.samples, &[]).await?;
    Ok(())
}

/// Runs the `burst` benchmark.
pub async fn burst(bench: &BenchContext<'_>) -> Result<()> {
    bind_and_delete(bench, bench.options.burst, bench.options.rounds, &[]).await?;
    Ok(())
}

/// Binds and deletes `count` PVCs at once, `rounds` times. Records the times and the CPU time on
/// each of `clocks`, even if a later round fails. Returns the samples of the measured class.
pub async fn bind_and_delete(
    bench: &BenchContext<'_>,
    count: u16,
    rounds: u16,
    clocks: &[CpuClock],
) -> Result<Samples> {
    let mut baseline = Samples::with_cpu_clocks(clocks);
    let mut measured = Samples::with_cpu_clocks(clocks);
    let result = alternate(bench, count, rounds, &mut baseline, &mut measured).await;

    record_figures(bench, count, &measured, &baseline);
    result?;
    Ok(measured)
}

/// Adds `rounds` samples of `count` PVCs to both `baseline` and `measured`. The floor and the class
/// alternate, so that a change in the machine's load affects both.
pub async fn alternate(
    bench: &BenchContext<'_>,
    count: u16,
    rounds: u16,
    baseline: &mut Samples,
    measured: &mut Samples,
) -> Result<()> {
    let run_rounds = async {
        warm_up(bench, &bench.floor_class).await?;
        warm_up(bench, &bench.class).await?;
        for _ in 0..rounds {
            baseline
                .measure_round(bench, &bench.floor_class, count)
                .await?;
            measured.measure_round(bench, &bench.class, count).await?;
        }
        Ok(())
    };
    floor::serve_during(bench, run_rounds).await
}

/// Records a figure for each series in `measured` that has any samples.
fn record_figures(bench: &BenchContext<'_>, count: u16, measured: &Samples, baseline: &Samples) {
    let record = |name: &str, unit, samples: &[f64], floor_samples: &[f64]| {
        if !samples.is_empty() {
            let figure = Figure::new(name, unit, samples.into());
            bench.record(figure.with_baseline(floor::BASELINE_NAME, floor_samples.into()));
        }
    };

    let bind_name = format!("bind {count}");
    let delete_name = format!("delete {count}");
    record(&bind_name, "ms", &measured.bind, &baseline.bind);
    record(&delete_name, "ms", &measured.delete, &baseline.delete);

    for (cpu, floor_cpu) in measured.cpu.iter().zip(&baseline.cpu) {
        let name = format!("{bind_name}, {}", cpu.clock.process);
        record(&name, "ms of CPU", &cpu.bind, &floor_cpu.bind);
    }
    for (cpu, floor_cpu) in measured.cpu.iter().zip(&baseline.cpu) {
        let name = format!("{delete_name}, {}", cpu.clock.process);
        record(&name, "ms of CPU", &cpu.delete, &floor_cpu.delete);
    }
}

/// Runs the `resize` benchmark: expanding the PVC of a running pod. The floor cannot expand, so
/// the baseline is its time to bind one PVC.
pub async fn resize(bench: &BenchContext<'_>) -> Result<()> {
    ensure!(
        bench.original_class["allowVolumeExpansion"] == true,
        Skip("the class does not allow expansion".into())
    );
    let bound = bench.bind_new_pvc(&bench.class).await?;
    let pvc = &bound.objects[0];
    bench.start_pod(pvc, None).await?;

    let mut baseline = Samples::default();
    let mut samples = Vec::new();
    let run_rounds = async {
        warm_up(bench, &bench.floor_class).await?;
        for _ in 0..bench.options.samples {
            baseline.measure_round(bench, &bench.floor_class, 1).await?;
            let millis = bench
                .expand_pvc(api::name(pvc), bench.options.size)
                .await
                .context("growing the claim")?;
            samples.push(millis);
        }
        Ok(())
    };
    floor::serve_during(bench, run_rounds).await?;

    let figure = Figure::new("grow, pod running", "ms", samples);
    bench.record(figure.with_baseline("the floor's bind 1", baseline.bind));
    Ok(())
}
