//! The `fio` benchmarks: IOPS in a volume, compared with IOPS in a plain file in the volume's
//! pool. Both are measured from the same pod.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::context::BenchContext;
use super::results::Figure;
use crate::agent::Settings;
use crate::api::{Id, PV, text};
use crate::process::{self, Script};

const VOLUME_BYTES: u64 = 512 << 20;
const FIO_COMMAND: &str =
    "exec fio --thread --ioengine=psync --direct=1 --size=128m --output-format=json \"$@\"";

/// The number of jobs on each of the two files, for each of `--rounds`. Jobs are many and short
/// because the machine's speed drifts by more than the difference that is being measured.
const JOBS_PER_ROUND: usize = 8;
/// The options of every timed job. `--stonewall` makes the jobs run one after another.
const TIMED_JOB_OPTIONS: [&str; 3] = ["--bs=4k", "--runtime=500ms", "--stonewall"];
/// The options of the untimed jobs that write each file in full.
const PREFILL_OPTIONS: [&str; 4] = ["--rw=write", "--bs=4m", "--end_fsync=1", "--stonewall"];

/// An I/O pattern to measure.
struct Workload {
    /// The name of the figure.
    name: &'static str,
    /// The section of fio's report that has the IOPS: `read` or `write`.
    direction: &'static str,
    options: &'static [&'static str],
}

/// Appending is the only workload that allocates blocks, and so the only one charged to a quota.
const APPENDS: Workload = Workload {
    name: "appending 4Ki writes",
    direction: "write",
    options: &[
        "--rw=write",
        "--fallocate=none",
        "--create_on_open=1",
        "--unlink=1",
    ],
};
const RANDOM_READS: Workload = Workload {
    name: "random 4Ki reads",
    direction: "read",
    options: &["--rw=randread", "--time_based"],
};
const RANDOM_WRITES: Workload = Workload {
    name: "random 4Ki writes",
    direction: "write",
    options: &["--rw=randwrite", "--time_based"],
};

/// The kind of volume to measure.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum VolumeKind {
    /// A filesystem volume of the StorageClass as it is.
    Plain,
    /// A volume with `volumeMode: Block`.
    Block,
    /// A filesystem volume with `isolation: image`.
    Isolated,
}

/// Runs the `fio`, `fio-block` or `fio-isolated` benchmark.
pub async fn run(bench: &BenchContext<'_>, kind: VolumeKind) -> Result<()> {
    bench.require_croft_lab()?;
    let pod = FioPod::start(bench, kind).await?;

    if kind != VolumeKind::Block {
        pod.measure(&APPENDS).await?;
    }

    // Write both files first: reading a block that was never written would not reach the disk.
    let both_files = [&pod.pool_file, pod.volume_file];
    pod.run_fio(&PREFILL_OPTIONS, &both_files).await?;

    pod.measure(&RANDOM_READS).await?;
    pod.measure(&RANDOM_WRITES).await
}

/// A pod that has both a volume and that volume's pool mounted.
struct FioPod<'a> {
    bench: &'a BenchContext<'a>,
    name: String,
    /// The path in the pod of the file or device to measure.
    volume_file: &'static str,
    /// The path in the pod of the baseline file, which is in the pool but outside any volume.
    pool_file: String,
}

impl<'a> FioPod<'a> {
    async fn start(bench: &'a BenchContext<'a>, kind: VolumeKind) -> Result<Self> {
        let pvc = create_pvc(bench, kind).await?;
        let pool_path = find_pool_path(bench, &pvc).await?;

        let file_name = &bench.namespace;
        let path_on_node = format!("{pool_path}/{file_name}");
        bench.host_file_to_delete.set(Some(path_on_node));

        let name = bench.start_pod(&pvc, Some(&pool_path)).await?;
        let volume_file = match kind {
            VolumeKind::Block => "/volume",
            VolumeKind::Plain | VolumeKind::Isolated => "/volume/file",
        };
        Ok(Self {
            bench,
            name,
            volume_file,
            pool_file: format!("/host/{file_name}"),
        })
    }

    /// Runs `workload` on the volume and on the pool in turn, and records the IOPS of both.
    async fn measure(&self, workload: &Workload) -> Result<()> {
        let files = self.job_files();
        let options = [&TIMED_JOB_OPTIONS, workload.options].concat();
        let output = self.run_fio(&options, &files).await?;

        let job_iops = parse_iops(&output, workload.direction)?;
        ensure!(
            job_iops.len() == files.len(),
            "fio reported {} jobs of {}",
            job_iops.len(),
            files.len()
        );

        let mut volume_iops = Vec::new();
        let mut pool_iops = Vec::new();
        for (file, iops) in files.into_iter().zip(job_iops) {
            if file == self.volume_file {
                volume_iops.push(iops);
            } else {
                pool_iops.push(iops);
            }
        }
        let figure = Figure::new(workload.name, "IOPS", volume_iops);
        self.bench
            .record(figure.with_paired_baseline("the pool", pool_iops));
        Ok(())
    }

    /// Returns the file of each timed job. Each of the two goes first as often as the other.
    fn job_files(&self) -> Vec<&str> {
        let pool = self.pool_file.as_str();
        let volume = self.volume_file;
        let job_count = 2 * JOBS_PER_ROUND * usize::from(self.bench.options.rounds);
        let pattern = [pool, volume, volume, pool];
        pattern.into_iter().cycle().take(job_count).collect()
    }

    /// Runs fio with one job for each entry of `files`, and returns its output.
    async fn run_fio(&self, options: &[&str], files: &[&str]) -> Result<String> {
        let jobs = files
            .iter()
            .flat_map(|file| ["--name=bench".into(), format!("--filename={file}")]);
        let script = Script::new(FIO_COMMAND).args(options).args(jobs);
        self.bench.exec(&self.name, &script).await
    }
}

/// Returns a bound PVC of the given kind.
pub async fn create_pvc(bench: &BenchContext<'_>, kind: VolumeKind) -> Result<Value> {
    let class = match kind {
        VolumeKind::Isolated => {
            let parameters = json!({ "isolation": "image" });
            bench.create_class_with(&parameters).await?
        }
        VolumeKind::Plain | VolumeKind::Block => bench.class.clone(),
    };
    let volume_mode = match kind {
        VolumeKind::Block => "Block",
        VolumeKind::Plain | VolumeKind::Isolated => "Filesystem",
    };

    let mut manifest = bench.pvc_manifest(&class, VOLUME_BYTES);
    manifest["spec"]["volumeMode"] = volume_mode.into();
    bench.bind_or_skip(&manifest).await
}

/// Returns the path on the node of the pool that holds a bound PVC's volume.
async fn find_pool_path(bench: &BenchContext<'_>, pvc: &Value) -> Result<String> {
    let pv_id = Id::new(PV, "", text(pvc, "/spec/volumeName"));
    let pv = bench.api.get(&pv_id).await?;

    let settings = Settings::read(&bench.api).await?;
    let pool = settings.pool(text(&pv, "/spec/csi/volumeAttributes/pool"))?;
    Ok(pool.path.clone())
}

/// Returns the IOPS of each job in fio's output. Fails if any job did no I/O in `direction`.
fn parse_iops(output: &str, direction: &str) -> Result<Vec<f64>> {
    let parse = || -> Option<Vec<f64>> {
        // fio may print notes before its JSON.
        let json_start = output.find('{')?;
        let report: Value = serde_json::from_str(&output[json_start..]).ok()?;
        let jobs = report["jobs"].as_array()?;
        jobs.iter()
            .map(|job| job[direction]["iops"].as_f64().filter(|iops| *iops > 0.0))
            .collect()
    };
    parse().with_context(|| format!("fio reported no IOPS: {}", process::tail(output, 5)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn iops_are_parsed_after_any_notes() {
        let output =
            "note: one\n{\"jobs\": [{\"read\": {\"iops\": 0.0}, \"write\": {\"iops\": 812.5}}]}\n";
        assert_eq!(parse_iops(output, "write").ok(), Some(vec![812.5]));
        assert!(parse_iops(output, "read").is_err());
        assert!(parse_iops("fio: no such file", "read").is_err());
    }
}
