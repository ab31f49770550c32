//! An rsync daemon on loopback, which is the baseline of the `transfer` benchmark.

use std::fs::{self, File};
use std::io::Write;
use std::net::TcpListener;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::net::TcpStream;
use tokio::process::Child;

use crate::bench::native_agent::NativeAgent;
use crate::process::{self, COMMAND_TIMEOUT, command};
use crate::wait;

/// The limit on any one copy.
pub const TIMEOUT: Duration = Duration::from_mins(30);

/// The daemon. Dropping this kills it.
pub struct Rsync {
    _daemon: Child,
    port: u16,
    /// Keeps the host's other users from writing as root.
    password: String,
    /// Where copies go, on the filesystem of the target's pool.
    directory: PathBuf,
}

impl Rsync {
    /// Starts a daemon that writes beside the volumes of `target`.
    pub async fn start(target: &NativeAgent) -> Result<Self> {
        let directory = target.pool_path().join("rsync");
        fs::create_dir(&directory)?;

        let password = fastrand::u128(..).to_string();
        let secrets = target.path("rsyncd.secrets");
        let mut file = File::options()
            .write(true)
            .create_new(true)
            .mode(0o600)
            .open(&secrets)?;
        writeln!(file, "bench:{password}")?;

        let port = TcpListener::bind("127.0.0.1:0")?.local_addr()?.port();
        let config = target.path("rsyncd.conf");
        let settings = format!(
            "address = 127.0.0.1\nport = {port}\n[pool]\npath = {}\nuid = 0\ngid = 0\n\
             read only = no\nauth users = bench\nsecrets file = {}\n",
            directory.display(),
            secrets.display()
        );
        fs::write(&config, settings)?;

        let daemon = command("rsync", ["--daemon", "--no-detach", "--config"])
            .arg(config)
            .stdin(Stdio::null())
            .spawn()?;
        let is_listening =
            || async { Ok(TcpStream::connect(("127.0.0.1", port)).await.map(drop)?) };
        wait::until(COMMAND_TIMEOUT, is_listening).await?;
        Ok(Self {
            _daemon: daemon,
            port,
            password,
            directory,
        })
    }

    /// Copies a directory, and returns the seconds until rsync has ended and until its copy is
    /// durable. The copy is then removed.
    pub async fn copy(&self, source: &Path) -> Result<(f64, f64)> {
        let url = format!("rsync://bench@127.0.0.1:{}/pool/copy", self.port);
        let mut rsync = command("rsync", ["-aHAXS"]);
        rsync
            .arg(source.join(""))
            .arg(url)
            .env("RSYNC_PASSWORD", &self.password);

        let started = Instant::now();
        process::run_with_timeout(&mut rsync, TIMEOUT).await?;
        let ended = started.elapsed();
        sync(&self.directory).await?;
        let durable = started.elapsed();

        fs::remove_dir_all(self.directory.join("copy"))?;
        Ok((ended.as_secs_f64(), durable.as_secs_f64()))
    }
}

/// Writes back the filesystem that `path` is on.
pub async fn sync(path: &Path) -> Result<()> {
    process::run_with_timeout(command("sync", ["--file-system", "--"]).arg(path), TIMEOUT).await?;
    Ok(())
}
