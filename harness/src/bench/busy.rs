//! The `busy` benchmark: the time to bind a PVC while a volume of very many files is being
//! deleted, compared with the time on an idle node.

use anyhow::{Result, ensure};
use serde_json::Value;

use super::context::BenchContext;
use super::latency;
use super::results::{Figure, Skip};
use super::test_data::BYTES_PER_FILE;
use crate::api::{self, Id, PV, PVC, text};
use crate::process::Script;
use crate::wait;

/// Creates `$1` empty files in the volume.
const CREATE_FILES: &str = r#"cd /volume && seq "$1" | xargs touch && sync"#;

/// Runs the `busy` benchmark. Skips it if the deletion ends before any PVC is bound.
pub async fn run(bench: &BenchContext<'_>) -> Result<()> {
    let files = bench.options.files;
    let large_pvc = create_pvc_with_files(bench, files).await?;
    latency::warm_up(bench, &bench.class).await?;

    let mut idle_samples = Vec::new();
    for _ in 0..bench.options.samples {
        idle_samples.push(bench.bind_new_pvc(&bench.class).await?.millis);
    }

    let large_pv = Id::new(PV, "", text(&large_pvc, "/spec/volumeName"));
    let large_pvc_id = bench.id(PVC, api::name(&large_pvc));
    bench.api.delete(&large_pvc_id).await?;
    wait_until_released(bench, &large_pv).await?;

    let mut busy_samples = Vec::new();
    for _ in 0..bench.options.samples {
        let millis = bench.bind_new_pvc(&bench.class).await?.millis;
        // A sample counts only if the deletion lasted for the whole of it.
        if bench.api.find(&large_pv).await?.is_none() {
            break;
        }
        busy_samples.push(millis);
    }
    ensure!(
        !busy_samples.is_empty(),
        Skip(format!(
            "{files} files were deleted before a claim was bound: raise --files"
        ))
    );

    let name = format!("bind 1, deleting {files} files");
    bench.record(Figure::new(&name, "ms", busy_samples).with_baseline("idle", idle_samples));
    Ok(())
}

/// Returns a bound PVC whose volume holds `files` empty files and is not mounted.
async fn create_pvc_with_files(bench: &BenchContext<'_>, files: u32) -> Result<Value> {
    let bytes = (u64::from(files) * BYTES_PER_FILE).max(bench.options.size);
    let manifest = bench.pvc_manifest(&bench.class, bytes);
    let pvc = bench.bind_or_skip(&manifest).await?;

    let pod = bench.start_pod(&pvc, None).await?;
    let script = Script::new(CREATE_FILES).args([files]);
    bench.exec(&pod, &script).await?;
    bench.delete_all("Pod").await?;
    Ok(pvc)
}

/// Waits until the PV is Released or gone.
async fn wait_until_released(bench: &BenchContext<'_>, pv_id: &Id) -> Result<()> {
    let check_released = || async {
        let pv = bench.api.find(pv_id).await?;
        let released = pv.is_none_or(|pv| pv["status"]["phase"] == "Released");
        ensure!(released, "{pv_id} is not Released");
        Ok(())
    };
    wait::until(bench.timeout(), check_released).await
}
