//! The `memory` and `image` benchmarks: the size of the agent in memory and in a registry.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use kube::api::ListParams;
use tokio::time::sleep;

use super::context::BenchContext;
use super::procfs;
use super::results::Figure;
use crate::api::{items, text};
use crate::driver::Driver;
use crate::process::{Script, command};

/// How long to wait for the agent to send its pending events and batched capacity updates.
pub const SETTLE_TIME: Duration = Duration::from_secs(7);

/// Prints the `status` of every process in the containers whose IDs are the arguments.
const PRINT_STATUSES: &str = r#"
    for container; do
        for cgroup in $(grep -ls -e "$container" /proc/[0-9]*/cgroup); do
            cat "${cgroup%/*}/status"
        done
    done"#;

/// Runs the `memory` benchmark: the resident memory of all the driver's containers on the node.
pub async fn memory(bench: &BenchContext<'_>) -> Result<()> {
    let driver = Driver::current();
    let access = bench.require_lab_of(driver)?;
    sleep(SETTLE_TIME).await;

    let plugin = &driver.node_plugin;
    let on_node = ListParams::default()
        .labels(&plugin.selector)
        .fields(&format!("spec.nodeName={}", bench.node));
    let pods = bench.api.select("Pod", &plugin.namespace, on_node).await?;
    let containers: Vec<_> = pods
        .iter()
        .flat_map(|pod| items(pod, "/status/containerStatuses"))
        .filter_map(|status| Some(text(status, "/containerID").split_once("://")?.1))
        .collect();

    let script = Script::new(PRINT_STATUSES).args(containers);
    let statuses = access.cluster.run(&bench.node, script).await?;
    let of_processes = statuses.lines().filter(|line| line.starts_with("VmRSS:"));
    let resident_kib = of_processes
        .map(|line| procfs::parse_field(line, "VmRSS"))
        .sum::<Result<f64>>()?;
    ensure!(
        resident_kib > 0.0,
        "the driver runs nothing on {}",
        bench.node
    );

    let figure = Figure::new("resident, idle", "MiB", vec![resident_kib / 1024.0]);
    bench.record(figure);
    Ok(())
}

/// Runs the `image` benchmark: the size of the agent's container image after `gzip`.
pub async fn image(bench: &BenchContext<'_>) -> Result<()> {
    let archive = &bench.require_croft_lab()?.installer()?.image.archive;
    let output = command("gzip", ["--stdout", "--"])
        .arg(archive)
        .output()
        .await
        .context("starting gzip")?;
    ensure!(
        output.status.success(),
        "gzip failed: {}",
        String::from_utf8_lossy(&output.stderr)
    );

    let megabytes = f64::from(u32::try_from(output.stdout.len())?) / 1e6;
    bench.record(Figure::new("compressed", "MB", vec![megabytes]));
    Ok(())
}
