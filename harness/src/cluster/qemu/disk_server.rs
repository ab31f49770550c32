//! Serves a machine's data disks through nbdkit, which gives each a volatile write cache.
//!
//! A write stays in nbdkit's cache until the guest flushes the disk. Killing nbdkit therefore
//! loses what a real disk loses at a power cut. With the image file attached directly, the host's
//! page cache would keep those writes, and a missing flush would go unnoticed.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::ledger::Ledger;
use crate::process::{COMMAND_TIMEOUT, command, run};
use crate::wait;

/// The nbdkit program.
pub const NBDKIT: &str = "nbdkit";

/// The nbdkit process of one disk. Its state is all in files, so any later process can manage it.
pub struct DiskServer {
    ledger: Ledger,
    /// The ledger's name for the process.
    name: String,
    /// The directory of the socket, the cache and the files that control the process.
    dir: PathBuf,
}

impl DiskServer {
    /// Locates the server of a node's disk, whether or not it is running.
    pub fn new(ledger: Ledger, node: &str, machine_dir: &Path, disk: &str) -> Self {
        Self {
            ledger,
            name: format!("{node}-disk-{disk}"),
            dir: machine_dir.join("nbd").join(disk),
        }
    }

    /// Starts serving `image` with an empty cache and no fault, and waits until QEMU can connect.
    pub async fn start(&self, image: &Path) -> Result<()> {
        self.kill().await?;
        fs::create_dir_all(&self.dir)?;

        // nbdkit forks into the background once it listens. In the foreground, Debian 12's version
        // would exit as soon as the harness does.
        let pid_file = self.dir.join("pid");
        let args = [
            &format!("--unix={}", self.socket().display()),
            &format!("--pidfile={}", pid_file.display()),
            "--filter=error",
            "--filter=cache",
            "file",
            &format!("file={}", image.display()),
            "cache=writeback",
            "error=EIO",
            "error-rate=100%",
            &format!("error-file={}", self.error_trigger().display()),
        ];
        let mut nbdkit = command(NBDKIT, args);
        // nbdkit keeps its cache in a temporary file.
        nbdkit.env("TMPDIR", &self.dir);
        run(&mut nbdkit).await?;

        let read_pid = || async {
            let line = fs::read_to_string(&pid_file)?;
            let digits = line.strip_suffix('\n').context("the file is incomplete")?;
            Ok(digits.parse()?)
        };
        let pid = wait::until(COMMAND_TIMEOUT, read_pid)
            .await
            .context("reading nbdkit's PID")?;
        self.ledger.record_daemon(&self.name, pid)
    }

    /// Kills the server, which loses every write that was not flushed.
    pub async fn kill(&self) -> Result<()> {
        self.ledger.undo(&self.name).await?;
        if self.dir.exists() {
            fs::remove_dir_all(&self.dir)?;
        }
        Ok(())
    }

    /// Returns the options with which QEMU connects to the server.
    pub fn qemu_options(&self) -> Value {
        json!({ "driver": "nbd", "server": { "type": "unix", "path": self.socket() } })
    }

    /// Fails every read and write with EIO, until [`Self::end_faults`].
    pub fn fail_io(&self) -> Result<()> {
        fs::write(self.error_trigger(), "").context("the disk is not attached")
    }

    /// Leaves every request unanswered, until [`Self::end_faults`].
    pub fn hang(&self) -> Result<()> {
        self.ledger.signal(&self.name, Signal::SIGSTOP)
    }

    /// Has the server answer requests normally. Does nothing if it is not running.
    pub fn end_faults(&self) -> Result<()> {
        if !self.ledger.is_running(&self.name) {
            return Ok(());
        }
        if self.error_trigger().exists() {
            fs::remove_file(self.error_trigger())?;
        }
        self.ledger.signal(&self.name, Signal::SIGCONT)
    }

    fn socket(&self) -> PathBuf {
        self.dir.join("socket")
    }

    /// Returns the file whose existence makes nbdkit's `error` filter fail requests.
    fn error_trigger(&self) -> PathBuf {
        self.dir.join("fail")
    }
}
