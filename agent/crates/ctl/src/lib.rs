//! `kubectl croft`: day two, with the caller's own credentials.
//!
//! It writes API objects itself, and reaches a node's disks only through that node's agent. A node's answer
//! is a record and nothing more: every object is built here, so a node gains no power by being asked.

mod agent;
mod complete;
mod doctor;
#[cfg(test)]
mod examples;
mod import;
mod inventory;
mod purge;
mod rebind;
mod recover;
mod release;
mod session;
mod show;
mod shrink;
mod table;

use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};

use self::session::{Connection, Session, warn};

/// See, recover, migrate, release, undelete and shrink croft's volumes.
#[derive(Parser)]
#[command(name = "kubectl-croft", bin_name = "kubectl croft", version)]
struct Arguments {
    #[command(flatten)]
    connection: Connection,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// List each node's pools.
    Pools(show::Listing),
    /// List volumes, with those that are retained, orphaned or deleted.
    Volumes(show::Listing),
    /// Check every node and claim, and say how to fix each fault. Exits with 1 if there is one.
    Doctor(show::Listing),
    /// Rebuild PVs from the records on disk, after a lost etcd, a renamed node or a moved disk.
    Recover(recover::Recover),
    /// Delete the claims and PVs of a node that is gone, so that their owners rebuild elsewhere.
    ReleaseNode(release::ReleaseNode),
    /// Accept the disk that is now in a pool's place, and release the claims of the volumes that were lost.
    ReplacePool(release::ReplacePool),
    /// Copy a local-path, OpenEBS hostpath or hostPath volume into croft, under the same claim name.
    Import(import::Import),
    /// Bring back a deleted volume of a class with keepDeletedFor, and its claim.
    Undelete(recover::Undelete),
    /// Lower the size of a claim that no pod uses.
    Shrink(shrink::Shrink),
    /// Erase a retained, orphaned or deleted volume, or a withheld static disk.
    Purge(purge::Purge),
}

/// Runs the command that the process's arguments name.
#[tokio::main(flavor = "current_thread")]
pub async fn main() -> ExitCode {
    if let Some(words) = complete::requested() {
        complete::answer(&words).await;
        return ExitCode::SUCCESS;
    }
    match run(Arguments::parse()).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            warn(format!("error: {error:#}"));
            ExitCode::FAILURE
        }
    }
}

async fn run(
    Arguments {
        connection,
        command,
    }: Arguments,
) -> Result<()> {
    let session = &Session::open(connection).await?;
    match command {
        Command::Pools(listing) => show::pools(session, &listing).await,
        Command::Volumes(listing) => show::volumes(session, &listing).await,
        Command::Doctor(listing) => doctor::run(session, &listing).await,
        Command::Recover(command) => command.run(session).await,
        Command::ReleaseNode(command) => command.run(session).await,
        Command::ReplacePool(command) => command.run(session).await,
        Command::Import(command) => command.run(session).await,
        Command::Undelete(command) => command.run(session).await,
        Command::Shrink(command) => command.run(session).await,
        Command::Purge(command) => command.run(session).await,
    }
}
