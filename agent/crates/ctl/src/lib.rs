//! `kubectl croft`: inspects and repairs volumes, with the user's own credentials.
//!
//! The plugin writes API objects itself, and reaches a node's disks only through that node's agent.
//! An agent answers with volume records, and every API object is built here, so a node gains no
//! power by being asked.
//!
//! To add a command, write `commands/NAME.rs` with its arguments and a `run` method, and list it
//! below in `commands`, `Command` and `run`. Commands never import each other. They share:
//!
//! | Concern | Module |
//! |---|---|
//! | Choosing the cluster and namespace | `session` |
//! | Printing, and confirming a plan | `console` |
//! | Printing tables, JSON and YAML | `listing`, `table` |
//! | Sending a request to a node's agent | `agent` |
//! | Matching the disks' contents with PVs and PVCs | `inventory` |
//! | Binding a PVC's name to data, resumably | `rebind` |
//! | Choosing the volumes to recover or undelete | `restore` |
//! | Planning to give up volumes that cannot be reached | `release` |
//! | Recognising the PVs that an import copies from | `import_source` |

mod commands {
    //! One module for each command.

    pub mod doctor;
    pub mod import;
    pub mod pools;
    pub mod purge;
    pub mod recover;
    pub mod release_node;
    pub mod replace_pool;
    pub mod shrink;
    pub mod undelete;
    pub mod volumes;
}

mod agent;
mod complete;
mod console;
#[cfg(test)]
mod fixtures;
mod import_source;
mod inventory;
mod listing;
mod rebind;
mod release;
mod restore;
mod session;
mod table;

use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};

use self::{
    console::warn,
    session::{ClusterOptions, Session},
};

/// See, recover, migrate, release, undelete and shrink croft's volumes.
#[derive(Parser)]
#[command(name = "kubectl-croft", bin_name = "kubectl croft", version)]
struct Arguments {
    #[command(flatten)]
    cluster: ClusterOptions,
    #[command(subcommand)]
    command: Command,
}

// The doc comments here, and on the fields of each command, are the text of `--help`.
#[derive(Subcommand)]
enum Command {
    /// List each node's pools.
    Pools(commands::pools::Pools),
    /// List volumes, with those that are retained, orphaned or deleted.
    Volumes(commands::volumes::Volumes),
    /// Check every node and PVC, and say how to fix each fault. Exits with 1 if there is one.
    Doctor(commands::doctor::Doctor),
    /// Rebuild PVs from the records on disk, after a lost etcd, a renamed node or a moved disk.
    Recover(commands::recover::Recover),
    /// Delete the PVCs and PVs of a node that is gone, so that their owners rebuild elsewhere.
    ReleaseNode(commands::release_node::ReleaseNode),
    /// Accept the disk that is now in a pool's place, and release the PVCs of the volumes that were
    /// lost.
    ReplacePool(commands::replace_pool::ReplacePool),
    /// Copy a local-path, OpenEBS hostpath or hostPath volume into croft, under the same PVC name.
    Import(commands::import::Import),
    /// Bring back a deleted volume of a class with keepDeletedFor, and its PVC.
    Undelete(commands::undelete::Undelete),
    /// Lower the size of a PVC that no pod uses.
    Shrink(commands::shrink::Shrink),
    /// Erase a retained, orphaned or deleted volume, or a withheld static disk.
    Purge(commands::purge::Purge),
}

/// Runs the command that the process's arguments name.
#[tokio::main(flavor = "current_thread")]
pub async fn main() -> ExitCode {
    if let Some(words) = complete::words_to_complete() {
        complete::print_completions(&words).await;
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

async fn run(arguments: Arguments) -> Result<()> {
    let session = &Session::open(arguments.cluster).await?;
    match arguments.command {
        Command::Pools(command) => command.run(session).await,
        Command::Volumes(command) => command.run(session).await,
        Command::Doctor(command) => command.run(session).await,
        Command::Recover(command) => command.run(session).await,
        Command::ReleaseNode(command) => command.run(session).await,
        Command::ReplacePool(command) => command.run(session).await,
        Command::Import(command) => command.run(session).await,
        Command::Undelete(command) => command.run(session).await,
        Command::Shrink(command) => command.run(session).await,
        Command::Purge(command) => command.run(session).await,
    }
}
