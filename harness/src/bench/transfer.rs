//! The `transfer` benchmark: moves between two [`NativeAgent`]s, beside `rsync -aHAXS`.
//!
//! Both go over loopback, from one pool's image to another's. The agents are asked as the plugin
//! asks them, and no PV is replaced.

mod rsync;

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use self::rsync::{Rsync, TIMEOUT, sync};
use super::context::BenchContext;
use super::native_agent::NativeAgent;
use super::results::{Figure, Skip};
use super::test_data::{BLOCK_BYTES, BYTES_PER_FILE, create_files, path_of, volume_size};
use crate::api::text;
use crate::process;
use crate::progress;

const SMALL_FILES: u32 = 100_000;
/// A pass skips only files whose `ctime` is some seconds older than the pass before it.
const SETTLE_TIME: Duration = Duration::from_secs(6);

/// What a volume holds.
#[derive(Clone, Copy)]
enum Content {
    /// One file of this many bytes.
    Large(u64),
    /// [`SMALL_FILES`] files of one block.
    Small,
}

/// A move that only copies a volume's data. Its PV is never replaced.
struct Move<'a> {
    source: &'a NativeAgent,
    target: &'a NativeAgent,
    /// The argument that names the move on each side.
    leaving: Value,
    arriving: Value,
}

/// Runs the `transfer` benchmark.
pub async fn run(source: &NativeAgent, bench: &BenchContext<'_>) -> Result<()> {
    ensure!(
        process::is_on_path("rsync"),
        Skip("rsync is not installed".into())
    );
    let target = source.start_peer(bench.options).await?;
    source.bypass_host_cache().await?;
    target.bypass_host_cache().await?;
    let rsync = Rsync::start(&target).await?;

    for content in [Content::Large(bench.options.transfer_size), Content::Small] {
        let pvc = bench.bind_one(volume_size(2 * content.bytes())).await?;
        let directory = source.directory_of(&pvc);
        progress::step("writing the volume", async { content.write(&directory, 1) }).await?;
        tokio::time::sleep(SETTLE_TIME).await;

        compare(
            &Move::new(source, &target, &pvc)?,
            &rsync,
            &directory,
            content,
            bench,
        )
        .await?;
        bench.delete_pvcs(&[pvc]).await?;
    }

    let files = bench.options.tree_files;
    let pvc = bench.bind_one(u64::from(files) * BYTES_PER_FILE).await?;
    let create = async { create_files(&source.directory_of(&pvc), files) };
    progress::step(&format!("creating {files} files"), create).await?;
    let moving = Move::new(source, &target, &pvc)?;
    moving.pass(false).await?;
    moving.pass(true).await?;
    let last_file = path_of(&moving.copy_directory(), files - 1);
    ensure!(last_file.exists(), "the copy lacks {}", last_file.display());

    for (role, agent) in [("sender", source), ("receiver", &target)] {
        let name = format!("peak memory of the {role}, up to {files} files");
        bench.record(Figure::new(&name, "MiB", vec![agent.peak_resident_mib()?]));
    }
    Ok(())
}

/// Times first passes and rsync in turn, and measures the final pass after a hundredth has changed.
async fn compare(
    moving: &Move<'_>,
    rsync: &Rsync,
    directory: &Path,
    content: Content,
    bench: &BenchContext<'_>,
) -> Result<()> {
    let mut croft = Vec::new();
    let mut rsync_ended = Vec::new();
    let mut rsync_durable = Vec::new();
    let mut final_percent = Vec::new();
    let mut final_millis = Vec::new();
    #[expect(clippy::cast_precision_loss, reason = "the figures have three digits")]
    let mebibytes = |bytes: u64| bytes as f64 / f64::from(1 << 20);
    let total = mebibytes(content.bytes());

    for _ in 0..bench.options.rounds {
        moving.settle().await?;
        let (ended, durable) = rsync.copy(directory).await?;
        rsync_ended.push(total / ended);
        rsync_durable.push(total / durable);

        moving.settle().await?;
        let started = Instant::now();
        let sent = moving.pass(false).await?;
        croft.push(total / started.elapsed().as_secs_f64());
        // A pass that left data out would get an excellent rate.
        ensure!(
            sent >= content.bytes(),
            "the first pass sent only {sent} bytes"
        );

        content.write(directory, 100)?;
        let started = Instant::now();
        final_percent.push(100.0 * mebibytes(moving.pass(true).await?) / total);
        final_millis.push(1000.0 * started.elapsed().as_secs_f64());
        moving.abort().await?;
    }

    let name = content.name();
    let rate = || Figure::new(&format!("first pass, {name}"), "MiB/s", croft.clone());
    bench.record(rate().with_baseline("rsync, then sync", rsync_durable));
    bench.record(rate().with_baseline("rsync, not durable", rsync_ended));
    bench.record(Figure::new(
        &format!("final pass after 1% changed, {name}"),
        "%",
        final_percent,
    ));
    bench.record(Figure::new(
        &format!("time of that final pass, {name}"),
        "ms",
        final_millis,
    ));
    Ok(())
}

impl Content {
    fn name(self) -> String {
        match self {
            Self::Large(_) => "one large file".into(),
            Self::Small => format!("{SMALL_FILES} small files"),
        }
    }

    fn bytes(self) -> u64 {
        match self {
            Self::Large(bytes) => bytes,
            Self::Small => u64::from(SMALL_FILES) * BLOCK_BYTES,
        }
    }

    /// Fills one block in every `stride` with random bytes.
    fn write(self, directory: &Path, stride: usize) -> Result<()> {
        let mut block = [0; 4096];
        match self {
            Self::Large(bytes) => {
                let mut options = File::options();
                let file = options
                    .write(true)
                    .create(true)
                    .truncate(false)
                    .open(directory.join("large"))?;
                for index in (0..bytes / BLOCK_BYTES).step_by(stride) {
                    fastrand::fill(&mut block);
                    file.write_all_at(&block, index * BLOCK_BYTES)?;
                }
            }
            Self::Small => {
                for index in (0..SMALL_FILES).step_by(stride) {
                    let path = path_of(directory, index);
                    fs::create_dir_all(path.with_file_name(""))?;
                    fastrand::fill(&mut block);
                    fs::write(path, block)?;
                }
            }
        }
        Ok(())
    }
}

impl<'a> Move<'a> {
    fn new(source: &'a NativeAgent, target: &'a NativeAgent, pvc: &Value) -> Result<Self> {
        let transfer = text(pvc, "/metadata/uid");
        let handle = text(pvc, "/spec/volumeName");
        let end = |agent: &NativeAgent| -> Result<Value> {
            let identity: Value =
                serde_json::from_slice(&fs::read(agent.pool_path().join("pool.json"))?)?;
            let volume =
                json!({ "pool": "default", "poolUuid": identity["uuid"], "handle": handle });
            Ok(json!({ "volume": volume, "transfer": transfer }))
        };
        Ok(Self {
            source,
            target,
            leaving: end(source)?,
            arriving: end(target)?,
        })
    }

    /// Returns the directory in which the target builds its copy.
    fn copy_directory(&self) -> PathBuf {
        let transfer = text(&self.arriving, "/transfer");
        self.target
            .pool_path()
            .join(format!("volumes/incoming-{transfer}"))
    }

    /// Makes a pass, and returns the bytes that it sent.
    async fn pass(&self, is_final: bool) -> Result<u64> {
        let level = if is_final { "fenced" } else { "none" };
        let hold = json!({ "hold": { "moving": self.leaving, "level": level } });
        let outgoing = self.source.ask(&hold, TIMEOUT).await?;

        let receive = json!({ "receive": {
            "moving": self.arriving, "original": outgoing["record"], "senderKey": outgoing["key"],
        } });
        let receiving = self.target.ask(&receive, TIMEOUT).await?;

        let route = json!({ "address": format!("127.0.0.1:{}", receiving["port"]), "key": receiving["key"] });
        let send =
            json!({ "send": { "moving": self.leaving, "route": route, "isFinal": is_final } });
        let sent = self.source.ask(&send, TIMEOUT).await?;
        sent.as_u64().context("the agent did not say what it sent")
    }

    async fn abort(&self) -> Result<()> {
        self.target
            .ask(&json!({ "discard": self.arriving }), TIMEOUT)
            .await?;
        self.source
            .ask(&json!({ "release": self.leaving }), TIMEOUT)
            .await?;
        Ok(())
    }

    /// Finishes what the last turn has left to write, so that the next does not pay for it.
    async fn settle(&self) -> Result<()> {
        sync(&self.source.pool_path()).await?;
        sync(&self.target.pool_path()).await
    }
}
