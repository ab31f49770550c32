//! Runs scripts on a machine over ssh.
//!
//! A master connection runs as a daemon inside the lab's network namespace. Every command shares it
//! through a control socket, which spares each a key exchange.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::process::Command;

use super::machine::Machine;
use super::network::ssh_address;
use crate::process::{COMMAND_TIMEOUT, Output, Script, command, output, run};
use crate::wait;

/// The name of the private key among the cluster's credentials. The public key adds `.pub`.
const KEY_FILE: &str = "ssh";
/// How long a command waits for the master connection to a running machine.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);

/// Generates the key with which the harness logs in to every machine of a cluster.
pub async fn generate_key(pki_dir: &Path) -> Result<()> {
    let mut keygen = command("ssh-keygen", ["-q", "-t", "ed25519", "-N", ""]);
    keygen.arg("-f").arg(pki_dir.join(KEY_FILE));
    run(&mut keygen).await?;
    Ok(())
}

impl Machine<'_> {
    /// Runs a script that must succeed, and returns its standard output.
    pub async fn run(&self, script: Script) -> Result<String> {
        self.execute(&script, &[], COMMAND_TIMEOUT).await?.success()
    }

    /// Runs a script as root, with `input` as its standard input. Reconnects first if need be.
    pub async fn execute(
        &self,
        script: &Script,
        input: &[u8],
        timeout: Duration,
    ) -> Result<Output> {
        let mut ssh = self.ssh_command(script)?;
        wait::until(CONNECT_TIMEOUT, || self.connect_ssh()).await?;
        output(&mut ssh, input, timeout)
            .await
            .with_context(|| format!("running a command on {}", self.name()))
    }

    /// Builds the command that runs a script over the master connection.
    pub fn ssh_command(&self, script: &Script) -> Result<Command> {
        ensure!(self.is_powered_on(), "{} is powered off", self.name());

        let mut ssh = command("ssh", self.common_ssh_args());
        // If the master connection is gone, ssh would connect by itself, from outside the lab's
        // network namespace. A proxy command that always fails prevents that.
        ssh.args(["-o", "ProxyCommand=false"]);
        ssh.args(["--", &self.name(), &script.quoted()?]);
        Ok(ssh)
    }

    /// Starts the master connection unless it is running. Fails until the connection has logged in,
    /// so callers poll this.
    pub async fn connect_ssh(&self) -> Result<()> {
        let ledger = self.cluster.ledger();
        if !ledger.is_running(&self.master_name()) {
            // A master that was killed leaves its socket behind.
            fs::remove_file(self.control_socket()).ok();
            let argv = self.cluster.network.nsenter_argv("ssh", self.master_args());
            ledger.start(&self.master_name(), argv).await?;
        }

        ensure!(
            self.control_socket().exists(),
            "{} does not answer",
            self.name()
        );
        Ok(())
    }

    /// Kills the master connection, if there is one.
    pub async fn disconnect_ssh(&self) -> Result<()> {
        self.cluster.ledger().undo(&self.master_name()).await
    }

    /// Returns the ledger's name for the master connection.
    fn master_name(&self) -> String {
        format!("{}-shell", self.name())
    }

    fn control_socket(&self) -> PathBuf {
        self.dir().join("shell")
    }

    fn master_args(&self) -> Vec<String> {
        let key = self.cluster.pki_dir().join(KEY_FILE).display().to_string();
        let address = ssh_address(self.number);

        let mut args = self.common_ssh_args();
        args.extend(["-o", "ConnectTimeout=5"].map(String::from));
        args.extend(["-o", "ServerAliveInterval=10"].map(String::from));
        args.extend(["-o", "ServerAliveCountMax=6"].map(String::from));
        args.extend(["-M", "-N", "-i", &key, &address].map(String::from));
        args
    }

    /// Returns the arguments that the master connection and the commands both take.
    fn common_ssh_args(&self) -> Vec<String> {
        let socket = self.control_socket().display().to_string();
        let options = [
            // Host keys are not checked: nothing but the lab is on this network, and each fresh
            // system generates a new key when it boots.
            ["-o", "StrictHostKeyChecking=no"],
            ["-o", "UserKnownHostsFile=/dev/null"],
            ["-o", "BatchMode=yes"],
            ["-F", "/dev/null"],
            ["-o", "LogLevel=error"],
            ["-l", "root"],
            ["-S", &socket],
        ];
        options.into_iter().flatten().map(String::from).collect()
    }
}
