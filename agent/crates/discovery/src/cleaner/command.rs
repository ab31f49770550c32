//! Runs a user's cleaning command as a child of the agent.

use std::{
    fs::File,
    io::{self, Seek},
    os::unix::{fs::FileExt, process::CommandExt},
    process::{Child, Command, ExitStatus, Stdio},
    sync::atomic::{AtomicBool, Ordering},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};
use nix::{
    sys::signal::{Signal, killpg},
    unistd::Pid,
};
use rustix::fs::{MemfdFlags, memfd_create};

use super::variable;
use crate::disk::Disk;

const POLL_PERIOD: Duration = Duration::from_millis(100);
/// The number of bytes from the end of a command's output that an error quotes.
const OUTPUT_TAIL_SIZE: usize = 400;

/// Runs `command` on a disk, and fails unless it exits with status 0. The command is killed when
/// `timeout` passes or `stop` is set.
pub(super) fn run(
    command: &[String],
    disk: &Disk,
    timeout: Duration,
    stop: &AtomicBool,
) -> Result<()> {
    let program = &command[0];
    let started = Instant::now();
    let mut output = File::from(memfd_create("cleaner", MemfdFlags::CLOEXEC)?);
    let mut child = Command::new(program)
        .args(&command[1..])
        .env(variable(disk), &disk.path)
        .process_group(0)
        .stdin(Stdio::null())
        .stdout(output.try_clone()?)
        .stderr(output.try_clone()?)
        .spawn()
        .with_context(|| format!("cannot run {program}"))?;

    let must_stop = || stop.load(Ordering::Relaxed) || started.elapsed() > timeout;
    let exit_status = wait_for_exit(&mut child, must_stop)?;

    // Nothing that the command started may still be writing when the disk is published again.
    let process_group = Pid::from_raw(child.id().cast_signed());
    killpg(process_group, Signal::SIGKILL).ok();
    child.wait()?;

    let tail = read_tail(&mut output)?;
    match exit_status {
        Some(status) if status.success() => Ok(()),
        Some(status) => bail!("{program} ended with {status}: {tail}"),
        None => bail!("{program} was killed unfinished (cleanerTimeout is {timeout:?}): {tail}"),
    }
}

/// Returns the child's exit status, or `None` if `must_stop` became true while it was running.
fn wait_for_exit(
    child: &mut Child,
    must_stop: impl Fn() -> bool,
) -> io::Result<Option<ExitStatus>> {
    loop {
        if let Some(status) = child.try_wait()? {
            return Ok(Some(status));
        }
        if must_stop() {
            return Ok(None);
        }
        thread::sleep(POLL_PERIOD);
    }
}

/// Returns the end of what the command wrote. The command shared the file's position.
fn read_tail(output: &mut File) -> io::Result<String> {
    let end = output.stream_position()?;
    let start = end.saturating_sub(OUTPUT_TAIL_SIZE as u64);

    let mut tail = [0; OUTPUT_TAIL_SIZE];
    let length = output.read_at(&mut tail, start)?;
    Ok(String::from_utf8_lossy(&tail[..length]).trim().to_owned())
}
