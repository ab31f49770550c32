//! A run of the plugin that goes on beside a scenario's steps.

use std::fs;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use tempfile::NamedTempFile;
use tokio::process::{Child, Command};
use tokio::time::{Instant, sleep, timeout};

use crate::process::{Output, exit_code, tail};
use crate::wait;

const POLL_PERIOD: Duration = Duration::from_millis(50);

/// The running plugin. Dropping this kills it.
pub struct Background {
    child: Child,
    /// Takes both streams. A pipe would fill up while other steps run.
    log: NamedTempFile,
}

impl Background {
    /// Starts the command, with no input.
    pub fn start(mut command: Command) -> Result<Self> {
        let log = NamedTempFile::new()?;
        let child = command
            .stdin(Stdio::null())
            .stdout(log.as_file().try_clone()?)
            .stderr(log.as_file().try_clone()?)
            .spawn()?;
        Ok(Self { child, log })
    }

    /// Returns all that the plugin has printed, once that holds `marker`.
    pub async fn wait_for_output(&mut self, marker: &str, limit: Duration) -> Result<String> {
        let deadline = Instant::now() + wait::scaled(limit);
        loop {
            let has_ended = self.child.try_wait()?.is_some();
            let printed = self.printed()?;
            if printed.contains(marker) {
                return Ok(printed);
            }

            ensure!(
                !has_ended && Instant::now() < deadline,
                "output    expected to hold {marker:?}, found {}",
                tail(&printed, 15)
            );
            sleep(POLL_PERIOD).await;
        }
    }

    /// Sends SIGKILL, unless the plugin has ended.
    pub fn kill(&mut self) -> Result<()> {
        Ok(self.child.start_kill()?)
    }

    /// Waits until the plugin has ended.
    pub async fn wait(mut self, limit: Duration) -> Result<Output> {
        let Ok(status) = timeout(wait::scaled(limit), self.child.wait()).await else {
            bail!("the plugin has not ended: {}", tail(&self.printed()?, 15));
        };
        Ok(Output {
            status: exit_code(status?),
            stdout: self.printed()?,
            stderr: String::new(),
        })
    }

    fn printed(&self) -> Result<String> {
        Ok(String::from_utf8_lossy(&fs::read(self.log.path())?).into_owned())
    }
}
