//! Pauses pods through their cgroups, so that none stays paused whatever happens to the agent.
//!
//! A frozen cgroup outlasts the process that froze it. So three things end a pause:
//!
//! 1. The agent, when its work is done or has failed.
//! 2. A [`watchdog`] process outside the agent's pod, when the time is up or the agent has died.
//! 3. The next agent, if both have died. It finds the pods by the marks that a pause makes first.

mod mappings;
pub mod watchdog;

use std::{
    collections::BTreeSet,
    fs, io,
    path::PathBuf,
    process,
    sync::OnceLock,
    thread,
    time::{Duration, Instant},
};

use rustix::io::Errno;
use uuid::Uuid;

use self::watchdog::Watchdog;
use crate::{
    cgroup::Cgroup,
    crash::LaterPoint,
    locks::{Guard, Locks},
};

/// A paused pod is marked by an empty cgroup with this prefix and the pod's UID. Unlike a file, it
/// needs no disk, and ends with a reboot as the pause does.
const MARK_PREFIX: &str = "croft-paused-";

/// How often a cgroup is read until it is frozen.
const POLL_INTERVAL: Duration = Duration::from_micros(500);

static PAUSER: OnceLock<Pauser> = OnceLock::new();

struct Pauser {
    cgroup_root: Cgroup,
    /// The `croft` binary.
    program: PathBuf,
    /// A pod can have two volumes. The end of one's pause must not thaw it during the other's.
    locks: Locks<Uuid>,
}

/// Why a pause did not give a time in which the pods stood still.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The pods were not paused, or not for long enough, for this reason.
    #[error("{0}")]
    Impossible(String),
    /// The time was up first, and the pods run again.
    #[error("the time was up")]
    Overrun,
    #[error(transparent)]
    Io(io::Error),
}

impl From<io::Error> for Error {
    /// A cgroup's files go with its pod, which may end at any time. That is no fault.
    fn from(error: io::Error) -> Self {
        match Errno::from_io_error(&error) {
            Some(Errno::NOENT | Errno::NODEV) => Self::Impossible("one has just ended".into()),
            _ => Self::Io(error),
        }
    }
}

/// Lets this process pause the pods below `cgroup_root`, and resumes those that an earlier agent
/// left paused. `program` must call [`watchdog::run`] when its argument is [`watchdog::COMMAND`].
pub fn enable(cgroup_root: PathBuf, program: PathBuf) {
    PAUSER.get_or_init(|| {
        let cgroup_root = Cgroup(cgroup_root);
        cgroup_root.make_root();
        if let Err(error) = resume_marked_pods(&cgroup_root) {
            tracing::warn!("cannot resume the pods that an earlier agent paused: {error}");
        }
        Pauser {
            cgroup_root,
            program,
            locks: Locks::default(),
        }
    });
}

fn resume_marked_pods(root: &Cgroup) -> io::Result<()> {
    for mark in root.children()? {
        let name = mark.0.file_name().unwrap_or_default().to_string_lossy();
        let Some(Ok(uid)) = name.strip_prefix(MARK_PREFIX).map(str::parse) else {
            continue;
        };
        if let Some(pod) = root.find_pod(uid)? {
            pod.thaw()?;
        }
        // This fails while the earlier watchdog is still exiting. The mark then does no harm.
        fs::remove_dir(&mark.0).ok();
    }
    Ok(())
}

/// Pods that can be paused together.
pub struct Pods {
    pauser: &'static Pauser,
    /// Sorted by UID, which is the order of locking.
    cgroups: Vec<(Uuid, Cgroup)>,
}

impl Pods {
    /// Finds the cgroups of one or more pods. Fails if a pause could not be ended in every case.
    pub fn find(uids: &BTreeSet<Uuid>) -> Result<Self, Error> {
        let impossible = |reason: &str| Error::Impossible(reason.into());
        let pauser = PAUSER.get();
        let pauser = pauser.ok_or_else(|| impossible("this program has no watchdog"))?;
        if !pauser.cgroup_root.is_v2() {
            return Err(impossible("the node does not use cgroup v2"));
        }
        // The death of a namespace's first process kills all others, and so would the watchdog.
        if process::id() == 1 {
            return Err(impossible("the agent runs without hostPID"));
        }

        let mut cgroups = Vec::new();
        for uid in uids {
            let cgroup = pauser.cgroup_root.find_pod(*uid)?;
            let missing = || Error::Impossible(format!("pod {uid} has no cgroup"));
            cgroups.push((*uid, cgroup.ok_or_else(missing)?));
        }
        Ok(Self { pauser, cgroups })
    }

    /// Returns how many bytes of files on `device` the pods have mapped for writing.
    pub fn mapped_bytes(&self, device: u64) -> io::Result<u64> {
        let mut processes = Vec::new();
        for (_, cgroup) in &self.cgroups {
            processes.extend(cgroup.processes()?);
        }
        Ok(mappings::writable_bytes(&processes, device))
    }

    /// Pauses the pods for at most `limit`, and returns once all their processes have stopped.
    pub fn pause(&self, limit: Duration) -> Result<Pause, Error> {
        let mut marked = Vec::new();
        for (uid, cgroup) in &self.cgroups {
            marked.push(MarkedPod::new(self.pauser, *uid, cgroup)?);
        }

        let cgroups: Vec<_> = marked.iter().map(|pod| &pod.cgroup).collect();
        let home = &marked.first().expect("there is at least one pod").mark;
        let mut watchdog = Watchdog::start(&self.pauser.program, home, limit, &cgroups)
            .map_err(|error| Error::Impossible(format!("no watchdog can start: {error}")))?;
        LaterPoint::PauseWatchdogStarted.reach();

        let started = Instant::now();
        watchdog.freeze()?;
        let pause = Pause {
            watchdog,
            pods: marked,
            started,
            deadline: started + limit,
        };
        LaterPoint::PauseRequested.reach();

        pause.wait_until_frozen()?;
        LaterPoint::PauseFrozen.reach();
        Ok(pause)
    }
}

/// A pod that is this operation's to pause. Dropping it thaws the pod, and removes its mark.
struct MarkedPod {
    cgroup: Cgroup,
    mark: Cgroup,
    _lock: Guard<'static, Uuid>,
}

impl MarkedPod {
    fn new(pauser: &'static Pauser, uid: Uuid, cgroup: &Cgroup) -> Result<Self, Error> {
        let is_taken = || Error::Impossible(format!("something else has paused pod {uid}"));
        let lock = pauser.locks.acquire(&uid).ok_or_else(is_taken)?;
        if cgroup.is_freeze_requested()? {
            return Err(is_taken());
        }

        let mark = Cgroup(pauser.cgroup_root.0.join(format!("{MARK_PREFIX}{uid}")));
        fs::create_dir_all(&mark.0)
            .map_err(|error| Error::Impossible(format!("no cgroup can be made: {error}")))?;
        Ok(Self {
            cgroup: cgroup.clone(),
            mark,
            _lock: lock,
        })
    }
}

impl Drop for MarkedPod {
    fn drop(&mut self) {
        // The watchdog has done this already, unless it was killed.
        match self.cgroup.thaw() {
            Ok(()) => _ = fs::remove_dir(&self.mark.0),
            Err(error) => tracing::error!("cannot thaw {}: {error}", self.cgroup.0.display()),
        }
    }
}

/// Pods that are paused. Dropping this resumes them.
pub struct Pause {
    /// This is dropped before `pods`, since it runs in the mark of one.
    watchdog: Watchdog,
    pods: Vec<MarkedPod>,
    started: Instant,
    deadline: Instant,
}

impl Pause {
    /// Returns the time at which the watchdog resumes the pods.
    pub fn deadline(&self) -> Instant {
        self.deadline
    }

    /// Resumes the pods, and returns the length of the pause. Fails if they may have run earlier.
    pub fn resume(mut self) -> Result<Duration, Error> {
        let has_lasted = self.holds_for_all(Cgroup::is_freeze_requested)?;
        let was_in_time = self.watchdog.thaw()?;
        let length = self.started.elapsed();
        LaterPoint::PauseEnded.reach();

        match (was_in_time, has_lasted) {
            (true, true) => Ok(length),
            (true, false) => Err(Error::Impossible("something else resumes them".into())),
            (false, _) => Err(Error::Overrun),
        }
    }

    /// A process that waits for a disk stops only once that has answered.
    fn wait_until_frozen(&self) -> Result<(), Error> {
        while !self.holds_for_all(Cgroup::is_frozen)? {
            if Instant::now() >= self.deadline {
                return Err(Error::Overrun);
            }
            thread::sleep(POLL_INTERVAL);
        }
        Ok(())
    }

    fn holds_for_all(&self, condition: fn(&Cgroup) -> io::Result<bool>) -> io::Result<bool> {
        for pod in &self.pods {
            if !condition(&pod.cgroup)? {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pod_that_has_ended_is_no_fault() {
        let gone = Cgroup(tempfile::tempdir().unwrap().path().join("pod"));
        let error = Error::from(gone.is_freeze_requested().unwrap_err());
        assert!(matches!(error, Error::Impossible(_)), "{error:?}");
        assert!(matches!(io::Error::from(Errno::IO).into(), Error::Io(_)));
    }
}
