//! The process that freezes pods for the agent, and thaws them whatever becomes of the agent.
//!
//! It lives for one pause, in a cgroup outside the agent's pod, so that killing the container or
//! the pod leaves it running. It alone freezes, so a slow agent cannot freeze after the thaw.
//!
//! | Event | The watchdog |
//! |---|---|
//! | It has started | Writes [`READY`] |
//! | A byte arrives on its input | Freezes the pods |
//! | Its input ends, as it also does when the agent dies | Thaws them, and writes [`IN_TIME`] |
//! | The time is up | Thaws them, and writes [`TOO_LATE`] |

use std::{
    fs::File,
    io::{self, Read, Write},
    net::Shutdown,
    os::{
        fd::{AsFd, OwnedFd},
        unix::{net::UnixStream, process::CommandExt},
    },
    path::Path,
    process::{Child, Command, Stdio},
    time::Duration,
};

use nix::sys::signal::{SigSet, Signal};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::{cgroup::Cgroup, dir::proc_fd_path, mount::detached_bind_mount};

/// The subcommand of `croft` that calls [`run`], and the name of the process.
pub const COMMAND: &str = "pause-watchdog";

const READY: u8 = b'r';
const FREEZE: u8 = b'f';
const IN_TIME: u8 = b't';
const TOO_LATE: u8 = b'l';

/// How long the agent waits for the watchdog to start, or to thaw.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(20);

/// The agent's end of a running watchdog. Dropping it has the pods thawed.
pub(super) struct Watchdog {
    process: Child,
    channel: UnixStream,
}

impl Watchdog {
    /// Starts a watchdog in the cgroup `home`. Nothing is frozen yet.
    pub fn start(
        program: &Path,
        home: &Cgroup,
        limit: Duration,
        pods: &[&Cgroup],
    ) -> io::Result<Self> {
        let (channel, its_end) = UnixStream::pair()?;
        channel.set_read_timeout(Some(ANSWER_TIMEOUT))?;

        // `kill $(pidof croft)` must not hit the watchdog, and pidof also goes by the name of a
        // process's binary. Through a mount of its own, the binary has no name.
        let nameless = detached_bind_mount(File::open(program)?.as_fd())?;
        let process = Command::new(proc_fd_path(&nameless))
            .arg0(COMMAND)
            .arg(COMMAND)
            .arg(limit.as_micros().to_string())
            .args(pods.iter().map(|pod| &pod.0))
            .stdin(OwnedFd::from(its_end.try_clone()?))
            .stdout(OwnedFd::from(its_end))
            // The container runtime waits until nothing has the container's log open.
            .stderr(Stdio::null())
            .spawn()?;

        let mut watchdog = Self { process, channel };
        if watchdog.read_answer()? != READY {
            return Err(io::Error::other("the program is not croft"));
        }
        home.admit(watchdog.process.id())?;
        Ok(watchdog)
    }

    /// Has the pods frozen, and starts the time.
    pub fn freeze(&mut self) -> io::Result<()> {
        self.channel.write_all(&[FREEZE])
    }

    /// Has the pods thawed. Returns false if the time was up before.
    pub fn thaw(&mut self) -> io::Result<bool> {
        self.channel.shutdown(Shutdown::Write)?;
        Ok(self.read_answer()? == IN_TIME)
    }

    fn read_answer(&mut self) -> io::Result<u8> {
        let mut answer = [0];
        self.channel
            .read_exact(&mut answer)
            .map_err(|error| io::Error::other(format!("the watchdog has failed: {error}")))?;
        Ok(answer[0])
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        // The watchdog is killed only once it has thawed the pods, or has failed to.
        self.thaw().ok();
        self.process.kill().ok();
        self.process.wait().ok();
    }
}

/// Runs the watchdog's side of one pause, of at most `limit`.
pub fn run(limit: Duration, pods: &[Cgroup]) -> io::Result<()> {
    // Whatever is meant to end the agent must not end the watchdog before it has thawed the pods.
    // In a session of its own, it gets no signal that is sent to the agent's process group.
    rustix::process::setsid()?;
    SigSet::from_iter([Signal::SIGHUP, Signal::SIGINT, Signal::SIGTERM]).thread_block()?;
    rustix::thread::set_name(c"pause-watchdog")?;
    let limit = Timespec::try_from(limit).map_err(io::Error::other)?;
    answer(READY)?;
    io::stdin().read_exact(&mut [0])?;

    let was_asked = pods
        .iter()
        .try_for_each(Cgroup::freeze)
        .and_then(|()| wait_for_end_of_input(&limit));
    // Every pod is thawed, whatever has failed.
    let thawed: Vec<_> = pods.iter().map(Cgroup::thaw).collect();

    thawed.into_iter().collect::<io::Result<()>>()?;
    answer(if was_asked? { IN_TIME } else { TOO_LATE })
}

/// Returns false if the time is up first.
fn wait_for_end_of_input(limit: &Timespec) -> io::Result<bool> {
    let input = io::stdin();
    let ready = poll(&mut [PollFd::new(&input, PollFlags::IN)], Some(limit))?;
    Ok(ready > 0)
}

fn answer(byte: u8) -> io::Result<()> {
    let mut output = io::stdout();
    output.write_all(&[byte])?;
    output.flush()
}
