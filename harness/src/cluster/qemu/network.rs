//! The lab's network namespace, and its one door: the API on the host's 127.0.0.1.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::path::Path;
use std::thread;

use anyhow::{Context, Result};
use nix::sched::{CloneFlags, setns};
use serde::{Deserialize, Serialize};

use crate::ledger::{Ledger, Trace};
use crate::process::{PATIENCE, command, output};
use crate::wait;

pub const API_ADDRESS: &str = "10.77.0.1";
/// With no kube-proxy, pods reach the API because the bridge itself holds the Service's address.
pub const SERVICE_ADDRESS: &str = "10.96.0.1";

pub fn node_address(number: u8) -> String {
    format!("10.77.0.{}", 10 + number)
}

pub fn shell_address(number: u8) -> String {
    format!("10.79.0.{}", 10 + number)
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Network {
    pub namespace: String,
}

impl Network {
    pub async fn create(&self, ledger: &Ledger, nodes: u8) -> Result<()> {
        ledger.record("namespace", &Trace::Namespace(self.namespace.clone()))?;
        crate::process::run(&mut command("ip", ["netns", "add", &self.namespace])).await?;
        let mut batch = format!(
            "link set lo up
            link add cluster up type bridge
            link add shell up type bridge
            link set cluster address 52:54:00:77:00:00
            link set shell address 52:54:00:79:00:00
            address add {API_ADDRESS}/24 dev cluster
            address add {SERVICE_ADDRESS}/32 dev cluster
            address add 10.79.0.1/24 dev shell\n"
        );
        for number in 1..=nodes {
            for bridge in ["cluster", "shell"] {
                batch += &format!("tuntap add {bridge}{number} mode tap\n");
                batch += &format!("link set {bridge}{number} master {bridge} up\n");
            }
            batch += &format!(
                "route add 10.78.{number}.0/24 via {}\n",
                node_address(number)
            );
        }
        self.ip(&batch).await
    }

    /// Plugs a node's cable into the cluster's bridge, or pulls it out. Packets then vanish without a reply.
    pub async fn connect(&self, number: u8, connected: bool) -> Result<()> {
        self.ip(&format!(
            "link set cluster{number} {}\n",
            if connected {
                "master cluster"
            } else {
                "nomaster"
            }
        ))
        .await
    }

    async fn ip(&self, batch: &str) -> Result<()> {
        let mut ip = command("ip", ["-netns", &self.namespace, "-batch", "-"]);
        output(&mut ip, batch.as_bytes(), PATIENCE)
            .await?
            .success()
            .context("setting up the network")
            .map(drop)
    }

    /// The command line that runs `program` inside the namespace.
    pub fn enter(
        &self,
        program: impl Into<OsString>,
        args: impl IntoIterator<Item = impl Into<OsString>>,
    ) -> Vec<OsString> {
        let enter = [
            "nsenter".into(),
            format!("--net=/run/netns/{}", self.namespace).into(),
            program.into(),
        ];
        enter
            .into_iter()
            .chain(args.into_iter().map(Into::into))
            .collect()
    }

    /// Starts [`forward`] as a daemon, and returns the port that it chose.
    pub async fn expose_api(&self, ledger: &Ledger) -> Result<u16> {
        let argv = [
            std::env::current_exe()?.into_os_string(),
            "forward".into(),
            self.namespace.clone().into(),
        ];
        ledger.start("forwarder", argv).await?;
        let port = || async {
            Ok(fs::read_to_string(ledger.log("forwarder"))?
                .trim()
                .parse()?)
        };
        wait::until(PATIENCE, port)
            .await
            .context("the forwarder did not start")
    }
}

/// Prints a free port of the host's loopback, and relays its connections to the API server for ever.
pub fn forward(namespace: &str) -> Result<()> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    // The listener stays in the host's namespace. Sockets made from here on, in any new thread, are in the lab's.
    setns(
        File::open(Path::new("/run/netns").join(namespace))?,
        CloneFlags::CLONE_NEWNET,
    )?;
    println!("{}", listener.local_addr()?.port());
    for client in listener.incoming().flatten() {
        thread::spawn(move || -> io::Result<()> {
            let server = TcpStream::connect((API_ADDRESS, 443))?;
            thread::scope(|scope| {
                scope.spawn(|| relay(&client, &server));
                relay(&server, &client);
            });
            Ok(())
        });
    }
    Ok(())
}

fn relay(mut from: &TcpStream, mut to: &TcpStream) {
    // Either side may hang up at any moment, which the other learns from the shutdown.
    to.set_nodelay(true)
        .and_then(|()| io::copy(&mut from, &mut to))
        .ok();
    to.shutdown(Shutdown::Both).ok();
}
