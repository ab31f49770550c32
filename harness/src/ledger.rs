//! Records on disk everything that a lab creates on the host: processes, mounts, networks and
//! files. `down` removes exactly what is recorded, even after the harness itself was killed.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use nix::errno::Errno;
use nix::mount::{MntFlags, umount2};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

use crate::process::{command, run, tail};
use crate::wait;

/// How long a process may take to exit after SIGKILL.
const KILL_TIMEOUT: Duration = Duration::from_secs(30);

/// A resource on the host that must be removed with the lab. Resources are removed in the order in
/// which the variants are declared.
#[derive(Debug, Serialize, Deserialize, PartialEq, Eq, PartialOrd, Ord)]
pub enum HostResource {
    /// A daemon.
    Process {
        pid: i32,
        /// Tells the process from a later one that was given the same PID.
        #[serde(rename = "birth")]
        start_time: String,
    },
    /// A kind cluster.
    KindCluster {
        /// The `kind` program that created the cluster.
        kind: PathBuf,
        name: String,
        kubeconfig: PathBuf,
    },
    /// A Docker network, by name.
    DockerNetwork(String),
    /// A mount point. The kernel detaches the mount's loop device when it is unmounted.
    Mount(PathBuf),
    /// A network namespace, by name.
    Namespace(String),
    /// A file outside the lab's directory.
    File(PathBuf),
}

/// The record of one lab's resources. Each entry is a JSON file with the name of its resource.
#[derive(Clone)]
pub struct Ledger {
    entries_dir: PathBuf,
    logs_dir: PathBuf,
}

impl Ledger {
    /// Opens the ledger in a lab's directory. Nothing is created until an entry is recorded.
    pub fn new(lab_dir: &Path) -> Self {
        Self {
            entries_dir: lab_dir.join("ledger"),
            logs_dir: lab_dir.join("logs"),
        }
    }

    /// Records a resource atomically. Call this before creating the resource, so that a kill cannot
    /// leak it: removing one that was never created is harmless.
    pub fn record(&self, name: &str, resource: &HostResource) -> Result<()> {
        fs::create_dir_all(&self.entries_dir)?;
        // The temporary file is in the parent directory, so that it is never read as an entry.
        let mut file = tempfile::NamedTempFile::new_in(self.entries_dir.join(".."))?;
        serde_json::to_writer(&mut file, resource)?;
        file.persist(self.entries_dir.join(name))?;
        Ok(())
    }

    /// Starts and records a daemon that outlives this process. Any earlier daemon of that name is
    /// killed first.
    pub async fn start(
        &self,
        name: &str,
        argv: impl IntoIterator<Item = impl AsRef<OsStr>>,
    ) -> Result<()> {
        self.undo(name).await?;

        fs::create_dir_all(&self.logs_dir)?;
        let log = File::options()
            .create(true)
            .append(true)
            .open(self.log(name))?;
        let child = command("setsid", argv)
            .kill_on_drop(false)
            .current_dir("/")
            .stdin(Stdio::null())
            .stdout(log.try_clone()?)
            .stderr(log)
            .spawn()
            .with_context(|| format!("starting {name}"))?;

        let pid = i32::try_from(child.id().context("the process has no id")?)?;
        self.record_daemon(name, pid)
    }

    /// Records a daemon that is already running.
    pub fn record_daemon(&self, name: &str, pid: i32) -> Result<()> {
        let start_time = process_start_time(pid).unwrap_or_default();
        self.record(name, &HostResource::Process { pid, start_time })
    }

    /// Returns the path of the file that collects a daemon's output.
    pub fn log(&self, name: &str) -> PathBuf {
        self.logs_dir.join(format!("{name}.log"))
    }

    /// Returns whether a daemon is recorded and still running.
    pub fn is_running(&self, name: &str) -> bool {
        self.pid(name).is_some()
    }

    /// Returns a daemon's PID, or `None` if it is not running.
    pub fn pid(&self, name: &str) -> Option<i32> {
        match self.read(name)? {
            HostResource::Process { pid, start_time } if is_alive(pid, &start_time) => Some(pid),
            _ => None,
        }
    }

    /// Sends a signal to a daemon, and fails if it is not running.
    pub fn signal(&self, name: &str, signal: Signal) -> Result<()> {
        let pid = self
            .pid(name)
            .with_context(|| format!("{name} is not running"))?;
        kill(Pid::from_raw(pid), signal)?;
        Ok(())
    }

    /// Waits until `check_ready` succeeds, but fails at once if the daemon exits meanwhile. An
    /// error quotes the end of the daemon's log.
    pub async fn await_daemon<F: Future<Output = Result<()>>>(
        &self,
        name: &str,
        timeout: Duration,
        check_ready: impl Fn() -> F,
    ) -> Result<()> {
        // An exit is reported as `Ok(false)`, because an error would be retried until the timeout.
        let poll = || async {
            if !self.is_running(name) {
                return Ok(false);
            }
            check_ready().await?;
            Ok(true)
        };
        let still_running = wait::until(timeout, poll)
            .await
            .with_context(|| format!("{name} is not ready:\n{}", self.log_tail(name)))?;
        ensure!(still_running, "{name} exited:\n{}", self.log_tail(name));
        Ok(())
    }

    /// Removes a resource and then its entry. Does nothing if there is no such entry.
    pub async fn undo(&self, name: &str) -> Result<()> {
        let Some(resource) = self.read(name) else {
            return Ok(());
        };
        resource
            .remove()
            .await
            .with_context(|| format!("removing {name}"))?;
        fs::remove_file(self.entries_dir.join(name))?;
        Ok(())
    }

    /// Removes every resource that it can, and returns the first error. A resource that could not
    /// be removed stays recorded, for another try.
    pub async fn undo_all(&self) -> Result<()> {
        let Ok(entries) = fs::read_dir(&self.entries_dir) else {
            return Ok(());
        };
        let mut names: Vec<_> = entries
            .flatten()
            .map(|entry| entry.file_name().display().to_string())
            .collect();
        names.sort_by_cached_key(|name| self.read(name));

        let mut outcome = Ok(());
        for name in names {
            let undone = self.undo(&name).await;
            outcome = outcome.and(undone);
        }
        outcome
    }

    /// Returns an entry, or `None` if it is missing or unreadable.
    fn read(&self, name: &str) -> Option<HostResource> {
        let json = fs::read(self.entries_dir.join(name)).ok()?;
        serde_json::from_slice(&json).ok()
    }

    fn log_tail(&self, name: &str) -> String {
        let log = fs::read_to_string(self.log(name)).unwrap_or_default();
        tail(&log, 10)
    }
}

impl HostResource {
    /// Removes the resource from the host. Succeeds if it does not exist.
    async fn remove(&self) -> Result<()> {
        match self {
            Self::Process { pid, start_time } => kill_and_wait(*pid, start_time).await?,
            Self::KindCluster {
                kind,
                name,
                kubeconfig,
            } => {
                let mut delete = command(kind, ["delete", "cluster", "--name", name]);
                delete.arg("--kubeconfig").arg(kubeconfig);
                run(&mut delete).await?;
            }
            Self::DockerNetwork(name) => {
                let mut inspect = command("docker", ["network", "inspect", name]);
                let exists = run(&mut inspect).await.is_ok();
                if exists {
                    run(&mut command("docker", ["network", "rm", name])).await?;
                }
            }
            Self::Mount(path) => match umount2(path, MntFlags::MNT_DETACH) {
                // EINVAL means that nothing is mounted there.
                Ok(()) | Err(Errno::EINVAL | Errno::ENOENT) => {}
                Err(errno) => return Err(errno.into()),
            },
            Self::Namespace(name) => {
                if Path::new("/run/netns").join(name).exists() {
                    run(&mut command("ip", ["netns", "delete", name])).await?;
                }
            }
            Self::File(path) => {
                if path.exists() {
                    fs::remove_file(path)?;
                }
            }
        }
        Ok(())
    }
}

/// Sends SIGKILL to a recorded process until it has exited.
async fn kill_and_wait(pid: i32, start_time: &str) -> Result<()> {
    let kill_if_alive = || async {
        if is_alive(pid, start_time) {
            kill(Pid::from_raw(pid), Signal::SIGKILL)?;
            bail!("process {pid} will not end");
        }
        Ok(())
    };
    wait::until(KILL_TIMEOUT, kill_if_alive).await
}

/// Returns whether `pid` still belongs to the process that was recorded with `start_time`.
fn is_alive(pid: i32, start_time: &str) -> bool {
    process_start_time(pid).as_deref() == Some(start_time)
}

/// Returns the boot ID and the clock tick at which a process started, or `None` if it has exited.
fn process_start_time(pid: i32) -> Option<String> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    // The process's name is in parentheses and may hold spaces, so fields are counted from the
    // state, which follows it. See proc_pid_stat(5).
    let (_, after_name) = stat.rsplit_once(')')?;
    let fields: Vec<_> = after_name.split_whitespace().collect();
    let state = *fields.first()?;
    let thread_count = *fields.get(17)?;
    let start_ticks = *fields.get(19)?;

    // A zombie counts as exited only once its other threads have, since they hold its files open.
    if state == "Z" && thread_count == "1" {
        return None;
    }

    let boot_id = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
    Some(format!("{} {start_ticks}", boot_id.trim()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn another_process_can_end_a_recorded_daemon() {
        let lab_dir = tempfile::tempdir().unwrap();
        Ledger::new(lab_dir.path())
            .start("sleeper", ["sleep", "600"])
            .await
            .unwrap();

        let reopened = Ledger::new(lab_dir.path());
        let Some(HostResource::Process { pid, .. }) = reopened.read("sleeper") else {
            panic!("not recorded")
        };
        assert!(reopened.is_running("sleeper"));

        reopened.undo_all().await.unwrap();
        assert_eq!(process_start_time(pid), None);
    }

    #[tokio::test]
    async fn an_unrelated_process_with_a_reused_pid_is_not_killed() {
        let lab_dir = tempfile::tempdir().unwrap();
        let mut unrelated = command("sleep", ["600"]).spawn().unwrap();
        let stale_entry = HostResource::Process {
            pid: i32::try_from(unrelated.id().unwrap()).unwrap(),
            start_time: "an earlier boot".into(),
        };
        let ledger = Ledger::new(lab_dir.path());
        ledger.record("old", &stale_entry).unwrap();

        ledger.undo_all().await.unwrap();

        assert_eq!(unrelated.try_wait().unwrap(), None);
    }
}
