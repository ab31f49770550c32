//! The `native`, `foreign` and `scale` benchmarks: how the costs of a [`NativeAgent`] grow with
//! the number of its volumes and with the size of the cluster.
//!
//! A foreign PVC or PV is one that another node or provisioner serves. The agent only watches it.

use std::cell::Cell;
use std::time::Duration;

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::json;
use tokio::time::sleep;

use super::context::BenchContext;
use super::latency::{self, Samples};
use super::native_agent::NativeAgent;
use super::pvcs::{CONCURRENT_REQUESTS, PROVISIONER_ANNOTATION};
use super::results::Figure;
use super::watch::Change;
use super::{floor, watch};
use crate::api;
use crate::driver::Driver;
use crate::objects::{SELECTED_NODE, dynamic_pv_name};

/// How long to wait for the agent to finish the background work that follows a start or a burst.
const SETTLE_TIME: Duration = Duration::from_secs(2);
/// How long to measure an idle agent: one resync of the provisioner, and several runs of the
/// pool's monitor.
const IDLE_TIME: Duration = Duration::from_secs(30);
/// The node that the foreign objects of `scale` belong to.
const FOREIGN_NODE: &str = "another-node";

/// Runs the `native` benchmark: a small and a large burst, each compared with the floor, and the
/// large one with the small one.
pub async fn bursts(agent: &NativeAgent, bench: &BenchContext<'_>) -> Result<()> {
    let few = bench.options.burst;
    let many = bench.options.many;
    let small = latency::bind_and_delete(bench, few, bench.options.rounds, &[]).await?;
    let clocks = agent.burst_cpu_clocks()?;
    let large = latency::bind_and_delete(bench, many, 1, &clocks).await?;

    let record = |verb: &str, large_samples, small_samples| {
        let figure = Figure::new(&format!("{verb} {many}"), "ms", large_samples);
        bench.record(figure.with_baseline(&format!("{verb} {few}"), small_samples));
    };
    record("bind", large.bind, small.bind);
    record("delete", large.delete, small.delete);
    Ok(())
}

/// What a watch of PVCs and PVs has received.
#[derive(Clone, Copy, Default)]
struct WatchTraffic {
    changes: f64,
    bytes: f64,
}

/// Runs the `foreign` benchmark: what the agent receives and spends for each PVC that is not its
/// own. The floor serves those PVCs, and a watch of the harness stands in for the agent's.
pub async fn foreign(agent: &NativeAgent, bench: &BenchContext<'_>) -> Result<()> {
    let pvc_changes = bench.watcher.watch_pvcs(&bench.namespace).await?;
    let pv_changes = bench.watcher.watch_pvs().await?;
    let changes = stream::select(pvc_changes, pv_changes);

    let traffic = Cell::new(WatchTraffic::default());
    let count_traffic = changes.try_for_each(async |change: Change| {
        let size = u32::try_from(change.object.to_string().len())?;
        let mut total = traffic.get();
        total.changes += 1.0;
        total.bytes += f64::from(size);
        traffic.set(total);
        Ok(())
    });

    let count = bench.options.burst;
    let per_pvc = |total: f64| total / f64::from(count);
    let mut cpu_millis = Vec::new();
    let mut change_counts = Vec::new();
    let mut kilobytes = Vec::new();
    let measure = async {
        for _ in 0..bench.options.rounds {
            let cpu_before = agent.cpu_millis()?;
            Samples::default()
                .measure_round(bench, &bench.floor_class, count)
                .await?;
            let received = traffic.take();

            cpu_millis.push(per_pvc(agent.cpu_millis()? - cpu_before));
            change_counts.push(per_pvc(received.changes));
            kilobytes.push(per_pvc(received.bytes / 1000.0));
        }
        Ok(())
    };
    tokio::select! {
        result = floor::serve_during(bench, measure) => result?,
        result = count_traffic => return result,
    }

    let name = "another's claim, made and deleted";
    bench.record(Figure::new(name, "ms of CPU", cpu_millis));
    bench.record(Figure::new(name, "changes", change_counts));
    bench.record(Figure::new(name, "kB", kilobytes));
    Ok(())
}

/// Runs the `scale` benchmark: the agent's restart, idle cost and memory, first with many volumes
/// and then with many foreign objects too.
pub async fn scale(agent: &NativeAgent, bench: &BenchContext<'_>) -> Result<()> {
    measure_many_volumes(agent, bench).await?;
    measure_large_cluster(agent, bench).await
}

/// Compares the agent's costs with `--many` volumes to its costs with `--burst` volumes.
async fn measure_many_volumes(agent: &NativeAgent, bench: &BenchContext<'_>) -> Result<()> {
    let few = bench.options.burst;
    let many = bench.options.many;
    let added = bench.options.volumes_to_add("--many", many)?;
    let small = Costs::add_volumes_and_measure(agent, bench, few).await?;
    let large = Costs::add_volumes_and_measure(agent, bench, added).await?;

    let name = format!("resident, binding up to {many} at once, peak");
    bench.record(Figure::new(&name, "MiB", vec![large.binding_peak_mib]));

    let record = |name: &str, unit, samples: fn(&Costs) -> Vec<f64>| {
        let figure = Figure::new(&format!("{name}, {many} volumes"), unit, samples(&large));
        bench.record(figure.with_baseline(&format!("{few} volumes"), samples(&small)));
    };
    record("restart", "ms", |costs| costs.restart_millis.clone());
    record("restart", "ms of CPU", |costs| {
        costs.restart_cpu_millis.clone()
    });
    record("30s at rest", "ms of CPU", |costs| {
        vec![costs.idle_cpu_millis]
    });
    record("30s at rest", "reads", |costs| vec![costs.idle_reads]);
    Ok(())
}

/// Creates `--foreign` foreign objects, and measures the agent's restart and memory among them.
async fn measure_large_cluster(agent: &NativeAgent, bench: &BenchContext<'_>) -> Result<()> {
    let many = bench.options.many;
    let foreign = bench.options.foreign;

    // The controller manager would take many minutes to bind so many PVCs, and that would show
    // nothing about the agent.
    agent.control_plane.stop_controllers().await?;
    stream::iter(0..foreign / 2)
        .map(Ok)
        .try_for_each_concurrent(CONCURRENT_REQUESTS, |_| create_foreign_pvc_and_pv(bench))
        .await
        .context("making other nodes' objects")?;
    let peak_before_restart = agent.peak_resident_mib()?;

    let restart_millis = time_restart(agent, bench).await?;
    let name = format!("restart, {foreign} foreign objects");
    bench.record(Figure::new(&name, "ms", vec![restart_millis]));

    agent.wait_for_healthy_pool().await?;
    sleep(SETTLE_TIME).await;
    let peak = agent.peak_resident_mib()?.max(peak_before_restart);
    let idle = agent.resident_mib()?;

    let prefix = format!("resident, {many} + {foreign} foreign");
    bench.record(Figure::new(&format!("{prefix}, peak"), "MiB", vec![peak]));
    bench.record(Figure::new(
        &format!("{prefix}, at rest"),
        "MiB",
        vec![idle],
    ));
    Ok(())
}

/// The agent's costs with a certain number of volumes.
struct Costs {
    /// The agent's peak resident memory, read right after the volumes were bound.
    binding_peak_mib: f64,
    restart_millis: Vec<f64>,
    restart_cpu_millis: Vec<f64>,
    /// The CPU time that the agent used in [`IDLE_TIME`].
    idle_cpu_millis: f64,
    /// The read system calls that the agent made in [`IDLE_TIME`].
    idle_reads: f64,
}

impl Costs {
    /// Binds `count` more PVCs at once, restarts the agent `--rounds` times, and lets it idle.
    async fn add_volumes_and_measure(
        agent: &NativeAgent,
        bench: &BenchContext<'_>,
        count: u16,
    ) -> Result<Self> {
        let manifests = bench.pvc_manifests(&bench.class, count);
        bench.bind_pvcs(&manifests).await?;
        let binding_peak_mib = agent.peak_resident_mib()?;

        let mut restart_millis = Vec::new();
        let mut restart_cpu_millis = Vec::new();
        for _ in 0..bench.options.rounds {
            restart_millis.push(time_restart(agent, bench).await?);
            agent.wait_for_healthy_pool().await?;
            sleep(SETTLE_TIME).await;
            restart_cpu_millis.push(agent.cpu_millis()?);
        }

        let cpu_before = agent.cpu_millis()?;
        let reads_before = agent.read_syscalls()?;
        sleep(IDLE_TIME).await;
        let idle_cpu_millis = agent.cpu_millis()? - cpu_before;
        let idle_reads = agent.read_syscalls()? - reads_before;

        Ok(Self {
            binding_peak_mib,
            restart_millis,
            restart_cpu_millis,
            idle_cpu_millis,
            idle_reads,
        })
    }
}

/// Restarts the agent. Returns the milliseconds from its start until it has created the PV for a
/// PVC that was created while it was down.
async fn time_restart(agent: &NativeAgent, bench: &BenchContext<'_>) -> Result<f64> {
    agent.kill().await?;

    let mut manifest = bench.pvc_manifest(&bench.class, bench.options.size);
    manifest["metadata"]["annotations"][PROVISIONER_ANNOTATION] =
        Driver::croft().name.as_str().into();
    let pvc = bench.api.create(&bench.namespace, &manifest).await?;
    let pv_name = dynamic_pv_name(&pvc);

    let changes = bench.watcher.watch_pvs().await?;
    let names = [pv_name.as_str()].into();
    let any_change = |_: &Change| Ok(true);
    let timed =
        watch::time_operation(changes, names, bench.timeout(), agent.start(), any_change).await?;
    Ok(timed.millis)
}

/// Creates a PVC and its PV, as they would be after another node's agent had provisioned them.
async fn create_foreign_pvc_and_pv(bench: &BenchContext<'_>) -> Result<()> {
    let mut manifest = bench.pvc_manifest(&bench.class, bench.options.size);
    let pv_name = format!("foreign-{}", api::name(&manifest));
    let pvc_overrides = json!({
        "metadata": {
            "annotations": {
                SELECTED_NODE: FOREIGN_NODE,
                PROVISIONER_ANNOTATION: Driver::croft().name,
                "pv.kubernetes.io/bind-completed": "yes",
            },
        },
        "spec": { "volumeName": pv_name },
    });
    api::merge(&mut manifest, &pvc_overrides);
    let pvc = bench.api.create(&bench.namespace, &manifest).await?;

    let on_foreign_node = json!({
        "key": Driver::croft().topology_key,
        "operator": "In",
        "values": [FOREIGN_NODE],
    });
    let pv_overrides = json!({
        "metadata": { "name": pv_name },
        "spec": {
            "csi": { "driver": Driver::croft().name },
            "nodeAffinity": {
                "required": { "nodeSelectorTerms": [{ "matchExpressions": [on_foreign_node] }] },
            },
        },
    });
    let mut pv = floor::pv_manifest(&pvc);
    api::merge(&mut pv, &pv_overrides);
    bench.api.create("", &pv).await?;
    Ok(())
}
