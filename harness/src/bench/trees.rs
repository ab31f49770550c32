//! The `trees` benchmark: the time and memory that a [`NativeAgent`] needs to clone, scan and delete
//! a volume of very many files, compared with a volume of a tenth as many.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::context::BenchContext;
use super::native_agent::NativeAgent;
use super::results::Figure;
use super::test_data::{BYTES_PER_FILE, create_files, path_of};
use crate::{api, progress, wait};

/// What one operation cost.
struct Cost {
    millis: f64,
    /// The peak resident memory of an agent that had done nothing else.
    peak_mib: f64,
}

/// Runs the `trees` benchmark.
pub async fn run(agent: &NativeAgent, bench: &BenchContext<'_>) -> Result<()> {
    let many = bench.options.tree_files;
    let few = many / 10;
    let small = measure(agent, bench, few).await?;
    let large = measure(agent, bench, many).await?;

    for ((verb, small), (_, large)) in small.into_iter().zip(large) {
        let record = |suffix: &str, unit, large, small| {
            let figure = Figure::new(&format!("{verb} {many} files{suffix}"), unit, vec![large]);
            bench.record(figure.with_baseline(&format!("{few} files"), vec![small]));
        };
        record("", "ms", large.millis, small.millis);
        record(", peak memory", "MiB", large.peak_mib, small.peak_mib);
    }
    Ok(())
}

/// Returns the cost of each operation on a volume of this many files.
async fn measure(
    agent: &NativeAgent,
    bench: &BenchContext<'_>,
    files: u32,
) -> Result<[(&'static str, Cost); 3]> {
    let manifest = || bench.pvc_manifest(&bench.class, u64::from(files) * BYTES_PER_FILE);
    let source = bench.bind_pvcs(&[manifest()]).await?.objects;
    let directory = agent.directory_of(&source[0]);
    let fill = tokio::task::spawn_blocking(move || create_files(&directory, files));
    progress::step(&format!("creating {files} files"), async { fill.await? }).await?;

    restart(agent, &json!({ "every": "1s", "filesPerSecond": u32::MAX })).await?;
    let scan = cost(agent, wait_for_scan(agent, bench, &source[0], files).await?)?;

    let no_scans = json!({ "every": "0s" });
    restart(agent, &no_scans).await?;
    let mut clone = manifest();
    clone["spec"]["dataSource"] = json!({ "kind": api::PVC, "name": api::name(&source[0]) });
    let bound = bench.bind_pvcs(&[clone]).await?;
    let copy = cost(agent, bound.millis)?;
    let last_file = path_of(&agent.directory_of(&bound.objects[0]), files - 1);
    ensure!(
        last_file.exists(),
        "the clone lacks {}",
        last_file.display()
    );

    restart(agent, &no_scans).await?;
    let delete = cost(agent, bench.delete_pvcs(&bound.objects).await?)?;
    bench.delete_pvcs(&source).await?;
    Ok([("clone", copy), ("scan", scan), ("delete", delete)])
}

fn cost(agent: &NativeAgent, millis: f64) -> Result<Cost> {
    let peak_mib = agent.peak_resident_mib()?;
    Ok(Cost { millis, peak_mib })
}

/// Starts the agent afresh, which resets its peak memory.
async fn restart(agent: &NativeAgent, scan: &Value) -> Result<()> {
    agent.kill().await?;
    agent.write_config(&json!({"scan": scan}))?;
    agent.start().await?;
    agent.wait_for_healthy_pool().await
}

/// Returns the milliseconds that the agent logs for its first scan of all of the PVC's files.
async fn wait_for_scan(
    agent: &NativeAgent,
    bench: &BenchContext<'_>,
    pvc: &Value,
    files: u32,
) -> Result<f64> {
    let volume = format!("volume={}", api::text(pvc, "/spec/volumeName"));
    let read_millis = || async {
        let log = agent.log()?;
        let mut scans = log.lines().filter(|line| line.contains(&volume));
        let whole = scans.find(|line| field(line, "files=") >= Some(files.into()));
        field(whole.context("no scan has ended")?, "millis=").context("the scan has no time")
    };
    wait::until(bench.timeout(), read_millis).await
}

/// Returns the number that follows `key` in a line of the log.
fn field(line: &str, key: &str) -> Option<f64> {
    let mut words = line.split_whitespace();
    words.find_map(|word| word.strip_prefix(key))?.parse().ok()
}
