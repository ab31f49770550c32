//! The `memory` and `image` benchmarks: the size of the agent in memory and in a registry.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::time::sleep;

use super::context::BenchContext;
use super::procfs;
use super::results::Figure;
use crate::process::{Script, command};

/// How long to wait for the agent to send its pending events and batched capacity updates.
pub const SETTLE_TIME: Duration = Duration::from_secs(7);

/// Runs the `memory` benchmark: the resident memory of an idle agent.
pub async fn memory(bench: &BenchContext<'_>) -> Result<()> {
    let access = bench.require_croft_lab()?;
    sleep(SETTLE_TIME).await;

    let script = Script::new(r#"pid=$(pidof -s croft) && cat "/proc/$pid/status""#);
    let status = access.cluster.run(&bench.node, script).await?;
    let resident_mib = procfs::parse_field(&status, "VmRSS")? / 1024.0;

    bench.record(Figure::new("resident, idle", "MiB", vec![resident_mib]));
    Ok(())
}

/// Runs the `image` benchmark: the size of the agent's container image after `gzip`.
pub async fn image(bench: &BenchContext<'_>) -> Result<()> {
    let archive = &bench.require_croft_lab()?.installer.image.archive;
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
