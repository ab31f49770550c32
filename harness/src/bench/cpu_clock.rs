//! Reads the CPU time of processes on the host.

use std::time::Duration;

use anyhow::{Context, Result};
use nix::time::ClockId;
use nix::unistd::Pid;

/// The CPU-time clock of one process.
#[derive(Clone, Copy)]
pub struct CpuClock {
    /// The name of the process in figures and errors.
    pub process: &'static str,
    id: ClockId,
}

impl CpuClock {
    /// Returns the clock of a process. Fails if `pid` is `None`, which means that it has exited.
    pub fn new(process: &'static str, pid: Option<i32>) -> Result<Self> {
        let pid = pid.with_context(|| format!("{process} has exited"))?;
        let id = ClockId::pid_cpu_clock_id(Pid::from_raw(pid))?;
        Ok(Self { process, id })
    }

    /// Returns the milliseconds of CPU time that all threads of the process have used.
    pub fn millis(&self) -> Result<f64> {
        let used = self
            .id
            .now()
            .with_context(|| format!("{} has exited", self.process))?;
        Ok(Duration::from(used).as_secs_f64() * 1000.0)
    }
}
