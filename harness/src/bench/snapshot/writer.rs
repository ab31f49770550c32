//! A process that stands for a pod: it has a pod's cgroup, writes steadily, and notes when.

use std::fs;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::sys::statfs::{CGROUP2_SUPER_MAGIC, statfs};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, ChildStdout};
use tokio::sync::watch;

use crate::bench::results::Skip;
use crate::process::{COMMAND_TIMEOUT, command};

/// The UID of the pod that the writer stands for.
pub const POD_UID: &str = "00000000-0000-4000-8000-000000000001";

/// Where cgroup v2 is, on a host that has nothing else and on one that has v1 too.
const HIERARCHIES: [&str; 2] = ["/sys/fs/cgroup", "/sys/fs/cgroup/unified"];

/// Joins the cgroup `$0`, and appends to each of its arguments in turn, every 2 ms. After each
/// write it prints the time, and so it ends when nothing reads that any more. `read` waits without
/// starting a process.
const WRITE: &str = r#"echo $$ >"$0/cgroup.procs"
    while :; do
        for file; do
            echo x >>"$file"
            echo "$EPOCHREALTIME"
            read -rt 0.002 || [ $? -gt 128 ]
        done
    done"#;

/// A cgroup for the agent to search, with a pod's cgroup in it. Dropping this removes both.
pub struct Cgroups {
    pub root: PathBuf,
    pod: PathBuf,
}

impl Cgroups {
    /// Skips the benchmark on a host without cgroup v2.
    pub fn create() -> Result<Self> {
        let is_v2 =
            |path: &&str| statfs(*path).is_ok_and(|it| it.filesystem_type() == CGROUP2_SUPER_MAGIC);
        let hierarchy = HIERARCHIES.into_iter().find(is_v2);
        let hierarchy = hierarchy.ok_or_else(|| Skip("this host has no cgroup v2".into()))?;

        let root = PathBuf::from(format!("{hierarchy}/croft-bench-{}", std::process::id()));
        let pod = root.join(format!("pod{POD_UID}"));
        fs::create_dir_all(&pod).with_context(|| format!("creating {}", pod.display()))?;
        Ok(Self { root, pod })
    }
}

impl Drop for Cgroups {
    fn drop(&mut self) {
        // After a failure, the writer may take a moment to die.
        for _ in 0..100 {
            if fs::remove_dir(&self.pod).is_ok() {
                break;
            }
            std::thread::sleep(Duration::from_millis(10));
        }
        fs::remove_dir(&self.root).ok();
    }
}

/// A running writer. Dropping it kills the process.
pub struct Writer {
    process: Child,
    /// The longest time between two writes since it was last taken, in milliseconds.
    longest_gap: watch::Sender<f64>,
}

impl Writer {
    /// Starts to append to these files.
    pub fn start(cgroups: &Cgroups, files: impl Iterator<Item = PathBuf>) -> Result<Self> {
        let mut process = command("bash", ["-ec", WRITE])
            .arg(&cgroups.pod)
            .args(files)
            .env("LC_ALL", "C")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .context("starting bash")?;
        let times = process.stdout.take().expect("it is piped");
        let longest_gap = watch::Sender::default();
        tokio::spawn(note_gaps(times, longest_gap.clone()));
        Ok(Self {
            process,
            longest_gap,
        })
    }

    /// Waits for the next write, and returns the longest gap since the last call.
    pub async fn take_longest_gap(&self) -> Result<f64> {
        let mut writes = self.longest_gap.subscribe();
        let has_written = tokio::time::timeout(COMMAND_TIMEOUT, writes.changed()).await;
        ensure!(has_written.is_ok(), "the writer has stopped");
        Ok(self.longest_gap.send_replace(0.0))
    }

    /// Kills the writer, and waits until it has let go of its files.
    pub async fn stop(mut self) -> Result<()> {
        Ok(self.process.kill().await?)
    }
}

async fn note_gaps(times: ChildStdout, longest_gap: watch::Sender<f64>) -> Result<()> {
    let mut lines = BufReader::new(times).lines();
    let mut previous = None;
    while let Some(line) = lines.next_line().await? {
        let millis = line.parse::<f64>()? * 1000.0;
        let gap = millis - previous.replace(millis).unwrap_or(millis);
        longest_gap.send_modify(|longest| *longest = longest.max(gap));
    }
    Ok(())
}
