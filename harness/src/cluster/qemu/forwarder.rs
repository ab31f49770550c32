//! Relays a port of the host's 127.0.0.1 to the API server, inside the lab's network namespace.
//! That port is the only way from the host's network into the lab's.

use std::fs::{self, File};
use std::io;
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::path::Path;
use std::thread;

use anyhow::{Context, Result};
use nix::sched::{CloneFlags, setns};

use super::network::API_ADDRESS;
use crate::ledger::Ledger;
use crate::process::COMMAND_TIMEOUT;
use crate::wait;

/// The forwarder's name in the ledger.
pub const FORWARDER: &str = "forwarder";

/// Starts `croft-lab forward` as a daemon, and returns the port that it listens on.
pub async fn start(ledger: &Ledger, namespace: &str) -> Result<u16> {
    let argv = [
        std::env::current_exe()?.into_os_string(),
        "forward".into(),
        namespace.into(),
    ];
    ledger.start(FORWARDER, argv).await?;

    let read_port = || async {
        let log = fs::read_to_string(ledger.log(FORWARDER))?;
        Ok(log.trim().parse()?)
    };
    wait::until(COMMAND_TIMEOUT, read_port)
        .await
        .context("the forwarder did not start")
}

/// Listens on a free port of the host's loopback, prints the port, and relays connections until the
/// process is killed.
pub fn run(namespace: &str) -> Result<()> {
    // The listener stays in the host's namespace. Sockets that are opened after `setns`, by this
    // thread or by any that it spawns, are in the lab's.
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    setns(
        File::open(Path::new("/run/netns").join(namespace))?,
        CloneFlags::CLONE_NEWNET,
    )?;
    println!("{}", listener.local_addr()?.port());

    for client in listener.incoming().flatten() {
        thread::spawn(move || relay_to_api_server(&client));
    }
    Ok(())
}

/// Relays one connection in both directions, until either side closes it.
fn relay_to_api_server(client: &TcpStream) -> io::Result<()> {
    let server = TcpStream::connect((API_ADDRESS, 443))?;
    thread::scope(|scope| {
        scope.spawn(|| copy_until_closed(client, &server));
        copy_until_closed(&server, client);
    });
    Ok(())
}

fn copy_until_closed(mut source: &TcpStream, mut destination: &TcpStream) {
    // Errors are ignored: either side may close at any moment, and the shutdown tells the other.
    if destination.set_nodelay(true).is_ok() {
        io::copy(&mut source, &mut destination).ok();
    }
    destination.shutdown(Shutdown::Both).ok();
}
