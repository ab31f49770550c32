//! The processor time of this machine's processes.

use std::time::Duration;

use anyhow::{Context, Result};
use nix::time::ClockId;
use nix::unistd::Pid;

#[derive(Clone, Copy)]
pub struct Clock {
    pub name: &'static str,
    id: ClockId,
}

impl Clock {
    pub fn of(name: &'static str, pid: Option<i32>) -> Result<Self> {
        let pid = pid.with_context(|| format!("{name} has exited"))?;
        Ok(Self {
            name,
            id: ClockId::pid_cpu_clock_id(Pid::from_raw(pid))?,
        })
    }

    /// The milliseconds that all its threads have used.
    pub fn read(&self) -> Result<f64> {
        let used = self
            .id
            .now()
            .with_context(|| format!("{} has exited", self.name))?;
        Ok(Duration::from(used).as_secs_f64() * 1000.0)
    }
}
