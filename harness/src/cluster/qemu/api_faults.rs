//! Faults in the connections from a node's pods to the API server. kubelet's own connections are
//! left alone, so the node stays Ready and its pods can still be started and inspected.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::api_proxy::{self, ProxyFiles};
use super::machine::Machine;
use super::network::{API_ADDRESS, SERVICE_ADDRESS};
use crate::process::{COMMAND_TIMEOUT, Script};
use crate::wait;

/// How long a request that is to be held may take to come.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(90);

/// Defines `api_sockets`, which runs `ss` with its arguments on each pod's connections to the API
/// server. Every script below follows this one, and takes the Service's address as `$1`.
const PREAMBLE: &str = r#"set -eu
    service=$1
    api_sockets() {
        for namespace in /run/netns/*; do
            [ -e "$namespace" ] || continue
            nsenter --net="$namespace" ss -Htn "$@" state established dst "$service:443"
        done
    }"#;

/// Has the node discard the packets of each open connection. A blackhole sends no ICMP error.
const DROP_CONNECTIONS: &str = r#"sockets=$(api_sockets | awk '{ print $3 }')
    [ -n "$sockets" ] || { echo "no pod has a connection to the API server" >&2 && exit 1; }
    for socket in $sockets; do
        ip rule add priority 100 from "${socket%:*}" ipproto tcp sport "${socket#*:}" blackhole
        ip rule add priority 100 to "${socket%:*}" ipproto tcp dport "${socket#*:}" blackhole
    done"#;

/// Sends pods' new connections to the proxy at `$2`, and closes the open ones, which bypass it.
const DIVERT_CONNECTIONS: &str = r#"touch /run/api-diverted
    iptables -t nat -A PREROUTING -d "$service" -p tcp --dport 443 -j DNAT --to-destination "$2"
    api_sockets --kill >/dev/null"#;

/// Undoes both faults. The open connections are closed, since some will never be answered.
const END_FAULTS: &str = r#"while ip rule del priority 100 2>/dev/null; do :; done
    [ ! -e /run/api-diverted ] || iptables -t nat -F PREROUTING
    rm -f /run/api-diverted
    api_sockets --kill >/dev/null"#;

impl Machine<'_> {
    /// Silently drops every packet of the open connections. New connections work.
    pub async fn drop_api_connections(&self) -> Result<()> {
        fs::create_dir_all(self.api_faults_dir())?;
        self.run(script(DROP_CONNECTIONS)).await?;
        Ok(())
    }

    /// Leaves unanswered each request whose first line holds all of `texts`.
    pub async fn hold_api_requests(&self, texts: &[String]) -> Result<()> {
        fs::create_dir_all(self.api_faults_dir())?;
        self.proxy_files().start_holding(texts)?;

        let ledger = self.cluster.ledger();
        if ledger.is_running(&self.proxy_name()) {
            return Ok(());
        }
        let args = [
            api_proxy::SUBCOMMAND.into(),
            self.cluster.pki_dir(),
            self.api_faults_dir(),
        ];
        let program = std::env::current_exe()?;
        let argv = self.cluster.network.nsenter_argv(program, args);
        ledger.start(&self.proxy_name(), argv).await?;

        let check_listening = || async { self.proxy_files().port().map(drop) };
        ledger
            .await_daemon(&self.proxy_name(), COMMAND_TIMEOUT, check_listening)
            .await?;
        let proxy_address = format!("{API_ADDRESS}:{}", self.proxy_files().port()?);
        self.run(script(DIVERT_CONNECTIONS).args([proxy_address]))
            .await?;
        Ok(())
    }

    /// Waits until a request has been held, and then has new requests answered. The held ones never
    /// are.
    pub async fn answer_api_requests(&self) -> Result<()> {
        let files = self.proxy_files();
        let check_held = || async {
            ensure!(
                files.has_held(),
                "no request was held in {REQUEST_TIMEOUT:?}"
            );
            Ok(())
        };
        wait::until(REQUEST_TIMEOUT, check_held).await?;
        files.stop_holding()
    }

    /// Ends the faults of this module, if there are any. The machine must be on.
    pub async fn end_api_faults(&self) -> Result<()> {
        if !self.api_faults_dir().exists() {
            return Ok(());
        }
        self.run(script(END_FAULTS))
            .await
            .context("restoring the connections to the API server")?;
        self.cluster.ledger().undo(&self.proxy_name()).await?;
        fs::remove_dir_all(self.api_faults_dir())?;
        Ok(())
    }

    /// Returns the directory that exists while any of these faults may be in force.
    fn api_faults_dir(&self) -> PathBuf {
        self.dir().join("api-faults")
    }

    fn proxy_files(&self) -> ProxyFiles {
        ProxyFiles::new(self.api_faults_dir())
    }

    /// Returns the ledger's name for the proxy.
    fn proxy_name(&self) -> String {
        format!("{}-api-proxy", self.name())
    }
}

fn script(source: &str) -> Script {
    Script::new(format!("{PREAMBLE}\n{source}")).args([SERVICE_ADDRESS])
}
