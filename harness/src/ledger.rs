//! A record on disk of everything a lab has made on the host, so that `down` removes exactly that,
//! even after the harness itself was killed.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::errno::Errno;
use nix::mount::{MntFlags, umount2};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

use crate::process::{command, run, tail};
use crate::wait;

/// Something to undo. The variants stand in the order in which they must be undone.
#[derive(Debug, Serialize, Deserialize, PartialEq, Eq, PartialOrd, Ord)]
pub enum Trace {
    /// `birth` tells the process from a later one that was given the same id.
    Process {
        pid: i32,
        birth: String,
    },
    KindCluster {
        kind: PathBuf,
        name: String,
        kubeconfig: PathBuf,
    },
    DockerNetwork(String),
    /// Its loop device is set to go with it.
    Mount(PathBuf),
    Namespace(String),
    File(PathBuf),
}

#[derive(Clone)]
pub struct Ledger {
    entries: PathBuf,
    logs: PathBuf,
}

impl Ledger {
    pub fn new(lab: &Path) -> Self {
        Self {
            entries: lab.join("ledger"),
            logs: lab.join("logs"),
        }
    }

    /// Call it before making the thing: undoing what was never made is harmless.
    pub fn record(&self, name: &str, trace: &Trace) -> Result<()> {
        fs::create_dir_all(&self.entries)?;
        let mut file = tempfile::NamedTempFile::new_in(self.entries.join(".."))?;
        serde_json::to_writer(&mut file, trace)?;
        file.persist(self.entries.join(name))?;
        Ok(())
    }

    /// Starts a daemon that outlives this process, in place of any earlier one of that name.
    pub async fn start(
        &self,
        name: &str,
        argv: impl IntoIterator<Item = impl AsRef<OsStr>>,
    ) -> Result<()> {
        self.undo(name).await?;
        fs::create_dir_all(&self.logs)?;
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
        self.record(
            name,
            &Trace::Process {
                pid,
                birth: birth(pid).unwrap_or_default(),
            },
        )
    }

    pub fn log(&self, name: &str) -> PathBuf {
        self.logs.join(format!("{name}.log"))
    }

    pub fn is_running(&self, name: &str) -> bool {
        self.pid(name).is_some()
    }

    /// That of a daemon, while it runs.
    pub fn pid(&self, name: &str) -> Option<i32> {
        let Trace::Process { pid, birth: then } = self.read(name)? else {
            return None;
        };
        (birth(pid)? == then).then_some(pid)
    }

    /// Waits for `ready`, giving up at once, with the end of its log, if the daemon dies meanwhile.
    pub async fn await_daemon<F: Future<Output = Result<()>>>(
        &self,
        name: &str,
        within: Duration,
        ready: impl Fn() -> F,
    ) -> Result<()> {
        let look = || async {
            if self.is_running(name) {
                ready().await.map(|()| true)
            } else {
                Ok(false)
            }
        };
        let log = || tail(&fs::read_to_string(self.log(name)).unwrap_or_default(), 10);
        let alive = wait::until(within, look)
            .await
            .with_context(|| format!("{name} is not ready:\n{}", log()))?;
        ensure!(alive, "{name} exited:\n{}", log());
        Ok(())
    }

    fn read(&self, name: &str) -> Option<Trace> {
        serde_json::from_slice(&fs::read(self.entries.join(name)).ok()?).ok()
    }

    pub async fn undo(&self, name: &str) -> Result<()> {
        let Some(trace) = self.read(name) else {
            return Ok(());
        };
        trace
            .undo()
            .await
            .with_context(|| format!("removing {name}"))?;
        Ok(fs::remove_file(self.entries.join(name))?)
    }

    /// Undoes all that it can. What fails stays recorded, for another try.
    pub async fn undo_all(&self) -> Result<()> {
        let Ok(entries) = fs::read_dir(&self.entries) else {
            return Ok(());
        };
        let mut names: Vec<_> = entries
            .flatten()
            .map(|entry| entry.file_name().display().to_string())
            .collect();
        names.sort_by_cached_key(|name| self.read(name));
        let mut outcome = Ok(());
        for name in names {
            outcome = outcome.and(self.undo(&name).await);
        }
        outcome
    }
}

impl Trace {
    async fn undo(&self) -> Result<()> {
        match self {
            Self::Process { pid, birth: then } => {
                let end = || async {
                    if birth(*pid).as_ref() == Some(then) {
                        kill(Pid::from_raw(*pid), Signal::SIGKILL)?;
                        anyhow::bail!("process {pid} will not end");
                    }
                    Ok(())
                };
                wait::until(Duration::from_secs(30), end).await?;
            }
            Self::KindCluster {
                kind,
                name,
                kubeconfig,
            } => {
                run(
                    command(kind, ["delete", "cluster", "--name", name, "--kubeconfig"])
                        .arg(kubeconfig),
                )
                .await?;
            }
            Self::DockerNetwork(name) => {
                if run(&mut command("docker", ["network", "inspect", name]))
                    .await
                    .is_ok()
                {
                    run(&mut command("docker", ["network", "rm", name])).await?;
                }
            }
            Self::Mount(path) => match umount2(path, MntFlags::MNT_DETACH) {
                Ok(()) | Err(Errno::EINVAL | Errno::ENOENT) => {}
                Err(errno) => return Err(errno.into()),
            },
            Self::Namespace(name) if Path::new("/run/netns").join(name).exists() => {
                run(&mut command("ip", ["netns", "delete", name])).await?;
            }
            Self::File(path) if path.exists() => fs::remove_file(path)?,
            Self::Namespace(_) | Self::File(_) => {}
        }
        Ok(())
    }
}

/// The boot and the moment in which a live process started.
fn birth(pid: i32) -> Option<String> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    // Counted from the state, which follows the name: see proc_pid_stat(5).
    let fields: Vec<_> = stat.rsplit_once(')')?.1.split_whitespace().collect();
    let (state, threads, started) = (*fields.first()?, *fields.get(17)?, *fields.get(19)?);
    // A zombie's other threads may still hold its files.
    if state == "Z" && threads == "1" {
        return None;
    }
    Some(format!(
        "{} {started}",
        fs::read_to_string("/proc/sys/kernel/random/boot_id")
            .ok()?
            .trim()
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn another_process_can_end_a_recorded_daemon() {
        let lab = tempfile::tempdir().unwrap();
        Ledger::new(lab.path())
            .start("sleeper", ["sleep", "600"])
            .await
            .unwrap();
        let later = Ledger::new(lab.path());
        let Some(Trace::Process { pid, .. }) = later.read("sleeper") else {
            panic!("not recorded")
        };
        assert!(later.is_running("sleeper"));
        later.undo_all().await.unwrap();
        assert_eq!(birth(pid), None);
    }

    #[tokio::test]
    async fn a_stranger_with_a_reused_id_is_spared() {
        let lab = tempfile::tempdir().unwrap();
        let mut stranger = command("sleep", ["600"]).spawn().unwrap();
        let pid = i32::try_from(stranger.id().unwrap()).unwrap();
        let ledger = Ledger::new(lab.path());
        ledger
            .record(
                "old",
                &Trace::Process {
                    pid,
                    birth: "an earlier boot".into(),
                },
            )
            .unwrap();
        ledger.undo_all().await.unwrap();
        assert_eq!(stranger.try_wait().unwrap(), None);
    }
}
