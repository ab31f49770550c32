//! The `disk` benchmark: direct I/O in each kind of volume of a [`NativeAgent`], against a plain
//! file in its pool.
//!
//! A machine's speed drifts by more than the differences that matter here. So the two files take
//! very short turns, and only neighbouring turns are compared. A second plain file shows how small
//! a difference that can tell.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Barrier;
use std::thread;
use std::time::Instant;

use anyhow::{Context, Result};
use nix::libc::O_DIRECT;
use nix::sys::stat::{major, minor};

use super::context::BenchContext;
use super::fio::{self, VolumeKind};
use super::kubelet;
use super::native_agent::NativeAgent;
use super::results::Figure;
use super::statistics::median;

/// The part of each file that is read and overwritten.
const FILE_BYTES: u64 = 128 << 20;
/// The alignment of direct I/O.
const PAGE_BYTES: usize = 4096;
const LARGE_BYTES: usize = 1 << 20;
/// How many requests each thread makes in a turn.
const REQUESTS_PER_TURN: u64 = 7;
/// The number of pairs of turns, for each of `--rounds`.
const PAIRS_PER_ROUND: usize = 200;

/// An I/O pattern to measure.
struct Workload {
    name: &'static str,
    operation: Operation,
    bytes: usize,
    /// How many requests are in flight.
    threads: u32,
}

#[derive(Clone, Copy, PartialEq)]
enum Operation {
    Read,
    Overwrite,
    Append,
}

const WORKLOADS: [Workload; 5] = [
    Workload::new("random 4Ki reads", Operation::Read, PAGE_BYTES, 1),
    Workload::new("random 4Ki writes", Operation::Overwrite, PAGE_BYTES, 1),
    Workload::new("appending 4Ki writes", Operation::Append, PAGE_BYTES, 1),
    Workload::new(
        "random 4Ki reads, 8 at once",
        Operation::Read,
        PAGE_BYTES,
        8,
    ),
    Workload::new("random 1Mi writes", Operation::Overwrite, LARGE_BYTES, 1),
];

/// Runs the `disk` benchmark.
pub async fn run(agent: &NativeAgent, bench: &BenchContext<'_>) -> Result<()> {
    agent.bypass_host_cache().await?;
    let control = Target::in_pool(agent, "control")?;
    let baseline = Target::in_pool(agent, "baseline")?;
    compare(bench, "another file", &control, &baseline)?;

    for (name, kind) in [
        ("directory", VolumeKind::Plain),
        ("block", VolumeKind::Block),
        ("isolated", VolumeKind::Isolated),
    ] {
        let pvc = fio::create_pvc(bench, kind).await?;
        let path = kubelet::publish(agent, &pvc).await?;
        let volume = if kind == VolumeKind::Block {
            // Once it is unpublished, the device lasts only while it is open, and so cannot leak.
            let device = Target::device(&path);
            kubelet::unpublish(agent, &pvc, &path).await?;
            device?
        } else {
            Target::file(&path.join("file"))?
        };
        // A baseline that had been appended to before would have more extents than the volume.
        let baseline = Target::in_pool(agent, &format!("baseline-{name}"))?;
        compare(bench, name, &volume, &baseline)?;
    }
    Ok(())
}

/// Records a figure for each workload that `measured` can take.
fn compare(
    bench: &BenchContext<'_>,
    name: &str,
    measured: &Target,
    baseline: &Target,
) -> Result<()> {
    for workload in &WORKLOADS {
        if workload.operation == Operation::Append && measured.log.is_none() {
            continue;
        }

        let mut rates = [Vec::new(), Vec::new()];
        for pair in 0..PAIRS_PER_ROUND * usize::from(bench.options.rounds) {
            // Each goes first equally often.
            for side in [pair % 2, 1 - pair % 2] {
                rates[side].push(workload.take_turn([measured, baseline][side])?);
            }
        }
        let [measured, baseline] = rates;
        let figure = Figure::new(&format!("{name}, {}", workload.name), "IOPS", measured);
        bench.record(figure.with_paired_baseline("the pool", baseline));
    }
    Ok(())
}

/// What is read and written on one side of a comparison.
struct Target {
    data: File,
    /// The file that is appended to. A block device has none.
    log: Option<File>,
}

impl Target {
    /// Creates plain files in a directory of their own, as a directory volume has. XFS spreads
    /// directories over its allocation groups, so two targets' appends do not fragment each other.
    fn in_pool(agent: &NativeAgent, name: &str) -> Result<Self> {
        let directory = agent.pool_path().join(name);
        fs::create_dir(&directory)?;
        Self::file(&directory.join("file"))
    }

    fn file(path: &Path) -> Result<Self> {
        let log = open_direct(&path.with_extension("log"))?;
        Self::filled(open_direct(path)?, Some(log))
    }

    /// Opens the device of this node through `/dev`, so that the node can be unmounted.
    fn device(node: &Path) -> Result<Self> {
        let number = fs::metadata(node)?.rdev();
        let in_sysfs = fs::read_link(format!(
            "/sys/dev/block/{}:{}",
            major(number),
            minor(number)
        ))?;
        let name = in_sysfs.file_name().context("the device has no name")?;
        Self::filled(open_direct(&PathBuf::from("/dev").join(name))?, None)
    }

    /// Writes `data` in full, since reading a block that was never written would not reach the disk.
    fn filled(data: File, log: Option<File>) -> Result<Self> {
        let mut buffer = Buffer::new(LARGE_BYTES);
        for offset in (0..FILE_BYTES).step_by(LARGE_BYTES) {
            data.write_all_at(buffer.aligned(), offset)?;
        }
        data.sync_all()?;
        Ok(Self { data, log })
    }
}

fn open_direct(path: &Path) -> Result<File> {
    let mut options = File::options();
    options.read(true).write(true).create(true);
    let opened = options.custom_flags(O_DIRECT).open(path);
    opened.with_context(|| format!("opening {}", path.display()))
}

impl Workload {
    const fn new(name: &'static str, operation: Operation, bytes: usize, threads: u32) -> Self {
        Self {
            name,
            operation,
            bytes,
            threads,
        }
    }

    /// Runs for one turn, and returns the requests each second that its median request stands for.
    /// A mean would measure how often the machine paused the benchmark.
    fn take_turn(&self, target: &Target) -> Result<f64> {
        if let Some(log) = &target.log
            && log.metadata()?.len() > FILE_BYTES
        {
            log.set_len(0)?;
        }

        // Starting a thread takes as long as several requests.
        let all_started = Barrier::new(self.threads as usize);
        let time_requests = || {
            all_started.wait();
            self.time_requests(target)
        };
        let seconds = thread::scope(|scope| -> Result<_> {
            let start = |_| scope.spawn(time_requests);
            let others: Vec<_> = (1..self.threads).map(start).collect();
            let mut seconds = time_requests()?;
            for thread in others {
                seconds.extend(thread.join().ok().context("a thread panicked")??);
            }
            Ok(seconds)
        })?;
        Ok(f64::from(self.threads) / median(&seconds).context("no request was made")?)
    }

    /// Makes one thread's requests of a turn, and returns the seconds that each took.
    fn time_requests(&self, target: &Target) -> Result<Vec<f64>> {
        let mut buffer = Buffer::new(self.bytes);
        let buffer = buffer.aligned();
        let length = buffer.len() as u64;
        let random_offset = || fastrand::u64(..FILE_BYTES / length) * length;
        let log = target.log.as_ref().unwrap_or(&target.data);
        let log_end = log.metadata()?.len();

        let mut seconds = Vec::new();
        for request in 0..REQUESTS_PER_TURN {
            let started = Instant::now();
            match self.operation {
                Operation::Read => target.data.read_exact_at(buffer, random_offset()),
                Operation::Overwrite => target.data.write_all_at(buffer, random_offset()),
                Operation::Append => log.write_all_at(buffer, log_end + request * length),
            }?;
            seconds.push(started.elapsed().as_secs_f64());
        }
        Ok(seconds)
    }
}

/// Memory for direct I/O.
struct Buffer(Vec<u8>);

impl Buffer {
    fn new(bytes: usize) -> Self {
        // A virtual disk may skip a write of zeros.
        Self(vec![0xa5; bytes + PAGE_BYTES])
    }

    fn aligned(&mut self) -> &mut [u8] {
        let start = self.0.as_ptr().align_offset(PAGE_BYTES);
        let bytes = self.0.len() - PAGE_BYTES;
        &mut self.0[start..start + bytes]
    }
}
