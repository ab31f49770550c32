//! The `snapshot` benchmark: how long a [`NativeAgent`] holds up a writer, and how the time for a
//! snapshot grows with the data.
//!
//! It creates the contents itself, so the figures hold no snapshot controller's time.

mod writer;

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tokio::task::spawn_blocking;
use tokio::time::sleep;

use self::writer::{Cgroups, POD_UID, Writer};
use super::context::BenchContext;
use super::kubelet;
use super::native_agent::NativeAgent;
use super::results::Figure;
use super::test_data::{BLOCK_BYTES, FILES, MIB, create_files, path_of, volume_size};
use super::watch::{self, Change, Timed};
use crate::api::{Id, SNAPSHOT_API, SNAPSHOT_CONTENT, text};
use crate::cluster::Cluster;
use crate::driver::Driver;
use crate::scenario::value::format_size;
use crate::snapshot_api::{SnapshotApi, await_default_class, name_in_pool};
use crate::{progress, wait};

/// For each volume, how many files it has, and how many of those the writer keeps changing.
const TREES: [(u32, u32); 4] = [(1000, 10), (1000, 1000), (10_000, 10), (100_000, 10)];

/// For how long the writer is watched without a snapshot, for the baseline.
const QUIET_TIME: Duration = Duration::from_secs(2);

/// Runs the `snapshot` benchmark.
pub async fn run(agent: &NativeAgent, bench: &BenchContext<'_>) -> Result<()> {
    let cgroups = Cgroups::create()?;
    let kubeconfig = agent.control_plane.kubeconfig();
    let snapshot_api = SnapshotApi::new(None, kubeconfig, &agent.pool_path());
    snapshot_api.install(&bench.api).await?;

    agent.kill().await?;
    let arguments = ["--cgroup-root".into(), cgroups.root.clone().into()];
    agent.start_with(&arguments).await?;
    await_default_class(&bench.api).await?;

    for (files, busy_files) in TREES {
        let description = format!("snapshots of {files} files");
        let measure = measure_pause(agent, bench, &cgroups, files, busy_files);
        progress::step(&description, measure).await?;
    }
    measure_sizes(agent, bench).await
}

/// Records the longest time between two writes of a pod, with a snapshot and without.
async fn measure_pause(
    agent: &NativeAgent,
    bench: &BenchContext<'_>,
    cgroups: &Cgroups,
    files: u32,
    busy_files: u32,
) -> Result<()> {
    let size = u64::from(files) * BLOCK_BYTES * 2 + 512 * MIB;
    let pvc = bench.bind_one(size).await?;
    let mount_point = kubelet::mount_for_pod(agent, &pvc, POD_UID)?;
    let root = mount_point.clone();
    spawn_blocking(move || create_small_files(&root, files)).await??;

    let busy = (0..busy_files).map(|index| path_of(&mount_point, index));
    let writer = Writer::start(cgroups, busy)?;
    let mut quiet = Vec::new();
    let mut paused = Vec::new();
    let mut whole = Vec::new();
    for _ in 0..bench.options.clones {
        writer.take_longest_gap().await?;
        sleep(QUIET_TIME).await;
        quiet.push(writer.take_longest_gap().await?);
        let taken = take(bench, &pvc).await?;
        paused.push(writer.take_longest_gap().await?);
        whole.push(taken.millis);

        let last_file = path_of(&directory_of(agent, &taken), files - 1);
        require_length(&last_file, BLOCK_BYTES)?;
        delete(bench, &taken).await?;
    }
    writer.stop().await?;
    kubelet::unmount_for_pod(agent, POD_UID).await?;
    bench.delete_pvcs(&[pvc]).await?;

    let tree = format!("{files} files, {busy_files} busy");
    let figure = Figure::new(&format!("pause, {tree}"), "ms", paused);
    bench.record(figure.with_baseline("no snapshot", quiet));
    bench.record(Figure::new(&format!("snapshot, {tree}"), "ms", whole));
    Ok(())
}

/// Compares the time for a snapshot of a large volume with that for a small one. Neither has a
/// writer, since the passes of a live copy would add the same second to both.
async fn measure_sizes(agent: &NativeAgent, bench: &BenchContext<'_>) -> Result<()> {
    let options = bench.options;
    let mut sources = Vec::new();
    for bytes in [options.clone_large, options.clone_small] {
        let pvc = bench.bind_one(volume_size(bytes)).await?;
        let directory = agent.directory_of(&pvc);
        let write = spawn_blocking(move || create_large_files(&directory, bytes));
        let size = format_size(bytes.into());
        progress::step(&format!("writing {size}"), async { write.await? }).await?;
        sources.push((format!("snapshot {size}"), pvc, bytes, Vec::new()));
    }

    for _ in 0..options.clones {
        for (_, pvc, bytes, samples) in &mut sources {
            let taken = take(bench, pvc).await?;
            samples.push(taken.millis);
            require_length(&directory_of(agent, &taken).join("0"), *bytes / FILES)?;
            delete(bench, &taken).await?;
        }
    }

    let (small_name, .., small) = sources.remove(1);
    let (large_name, .., large) = sources.remove(0);
    bench.record(Figure::new(&large_name, "ms", large).with_baseline(&small_name, small));
    Ok(())
}

/// Creates a content for a PVC's volume, and times it until it is ready.
async fn take(bench: &BenchContext<'_>, pvc: &Value) -> Result<Timed> {
    let name = bench.unique_name("content");
    let content = json!({
        "apiVersion": SNAPSHOT_API,
        "kind": SNAPSHOT_CONTENT,
        "metadata": { "name": name },
        "spec": {
            "driver": Driver::croft().name,
            "deletionPolicy": "Delete",
            "source": { "volumeHandle": text(pvc, "/spec/volumeName") },
            "volumeSnapshotRef": { "namespace": bench.namespace, "name": name },
        },
    });

    let changes = bench.watcher.watch_snapshot_contents().await?;
    let create = async { bench.api.create("", &content).await.map(drop) };
    let is_ready = |change: &Change| Ok(change.object["status"]["readyToUse"] == true);
    let names = [name.as_str()].into();
    watch::time_operation(changes, names, bench.timeout(), create, is_ready).await
}

async fn delete(bench: &BenchContext<'_>, taken: &Timed) -> Result<()> {
    let id = Id::of(&taken.objects[0]);
    bench.api.delete(&id).await?;
    let is_gone = || async {
        ensure!(bench.api.find(&id).await?.is_none(), "{id} still exists");
        Ok(())
    };
    wait::until(bench.timeout(), is_gone).await
}

fn directory_of(agent: &NativeAgent, taken: &Timed) -> PathBuf {
    let snapshots = agent.pool_path().join("snapshots/volumes");
    snapshots.join(name_in_pool(&taken.objects[0]))
}

/// A snapshot that left the data out would get an excellent time.
fn require_length(file: &Path, bytes: u64) -> Result<()> {
    let is_whole = fs::metadata(file).is_ok_and(|metadata| metadata.len() >= bytes);
    ensure!(is_whole, "the snapshot lacks {}", file.display());
    Ok(())
}

/// Creates files of one block each.
fn create_small_files(root: &Path, files: u32) -> Result<()> {
    create_files(root, files)?;
    let content = vec![b'x'; usize::try_from(BLOCK_BYTES)?];
    for index in 0..files {
        fs::write(path_of(root, index), &content)?;
    }
    Ok(nix::unistd::syncfs(File::open(root)?)?)
}

/// Divides at least this many bytes among a few files.
fn create_large_files(root: &Path, bytes: u64) -> Result<()> {
    let chunk = vec![b'x'; usize::try_from(MIB)?];
    for index in 0..FILES {
        let mut file = File::create(root.join(index.to_string()))?;
        for _ in 0..bytes.div_ceil(FILES * MIB) {
            file.write_all(&chunk)?;
        }
        file.sync_all()?;
    }
    Ok(())
}
