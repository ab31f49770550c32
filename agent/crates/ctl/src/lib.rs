//! `kubectl croft`: inspects and repairs volumes, with the user's own credentials.
//!
//! The plugin writes API objects itself, and reaches a node's disks only through that node's agent.
//! An agent answers with volume records, and every API object is built here, so a node gains no
//! power by being asked.
//!
//! To add a command, write `commands/NAME.rs` with its arguments and a `run` method, and list it
//! below in `commands`, `Command` and `run`. Its help needs an example. Commands never import each
//! other. They share:
//!
//! | Concern | Module |
//! |---|---|
//! | Choosing the cluster and namespace | `session` |
//! | Printing, and confirming a plan | `console` |
//! | Printing tables, JSON and YAML | `listing`, `table` |
//! | Sending a request to a node's agent | `agent` |
//! | Matching the disks' contents with PVs and PVCs | `inventory` |
//! | Working out the largest PVC that fits | `capacity` |
//! | Binding a PVC's name to data, resumably | `rebind` |
//! | Moving volumes to another node or pool, resumably | `relocate` |
//! | Showing progress, and keeping to a rate | `meter` |
//! | Choosing the volumes to recover or undelete | `recovery` |
//! | Matching snapshots with their contents, and rebuilding those | `snapshots` |
//! | Planning to give up volumes that cannot be reached | `release` |
//! | Retiring pools | `retirement` |
//! | Recognising the PVs that an import copies from | `import_source` |

mod commands {
    //! One module for each command.

    pub mod abandon;
    pub mod disks;
    pub mod doctor;
    pub mod evacuate;
    pub mod export;
    pub mod import;
    pub mod move_volume;
    pub mod pools;
    pub mod purge;
    pub mod recover;
    pub mod release_node;
    pub mod replace_pool;
    pub mod restore;
    pub mod retire;
    pub mod shrink;
    pub mod snapshots;
    pub mod top;
    pub mod undelete;
    pub mod version;
    pub mod volumes;
}

mod agent;
mod capacity;
mod complete;
mod console;
#[cfg(test)]
mod fixtures;
mod import_source;
mod inventory;
mod listing;
mod meter;
mod rebind;
mod recovery;
mod release;
mod relocate;
mod retirement;
mod session;
mod snapshots;
mod table;

use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};
use croft_kube::retry;

use self::{
    console::warn,
    session::{ClusterOptions, Session},
};

/// See, move, export, import, recover and repair croft's volumes.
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
    /// List snapshots, with those that no VolumeSnapshot names.
    Snapshots(commands::snapshots::Snapshots),
    /// List each node's block devices, and what croft does or would do with each.
    Disks(commands::disks::Disks),
    /// Show how much I/O each volume or pool is doing.
    Top(commands::top::Top),
    /// Check every node and PVC, and say how to fix each fault. Exits with 1 if there is one.
    Doctor(commands::doctor::Doctor),
    /// Move a PVC's volume to another node or pool. The PVC stays as it is.
    Move(commands::move_volume::Move),
    /// Move every volume off a node or out of a pool, so that it can be removed.
    Evacuate(commands::evacuate::Evacuate),
    /// Have a pool take no new volumes, or remove a device pool that is empty.
    Retire(commands::retire::Retire),
    /// Write one instant of a PVC's volume as a tar archive.
    Export(commands::export::Export),
    /// Make a new PVC from a tar archive.
    Restore(commands::restore::Restore),
    /// Rebuild PVs and VolumeSnapshots from the records on disk, after a lost etcd, a renamed node
    /// or a moved disk.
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
    /// Erase a retained, orphaned, deleted or damaged volume, a snapshot, or a withheld static
    /// disk.
    Purge(commands::purge::Purge),
    /// Give up an interrupted recover, undelete, import, restore or shrink. No data is erased.
    Abandon(commands::abandon::Abandon),
    /// Show the version of this plugin, and of each node's agent.
    Version(commands::version::Version),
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
    if let Command::Version(command) = &arguments.command
        && command.client
    {
        return command.run_without_cluster();
    }

    retry::announce_waits(|problem| warn(format!("waiting: {problem}")));
    let session = &Session::open(arguments.cluster).await?;
    match arguments.command {
        Command::Pools(command) => command.run(session).await,
        Command::Volumes(command) => command.run(session).await,
        Command::Snapshots(command) => command.run(session).await,
        Command::Disks(command) => command.run(session).await,
        Command::Top(command) => command.run(session).await,
        Command::Retire(command) => command.run(session).await,
        Command::Doctor(command) => command.run(session).await,
        Command::Move(command) => command.run(session).await,
        Command::Evacuate(command) => command.run(session).await,
        Command::Export(command) => command.run(session).await,
        Command::Restore(command) => command.run(session).await,
        Command::Recover(command) => command.run(session).await,
        Command::ReleaseNode(command) => command.run(session).await,
        Command::ReplacePool(command) => command.run(session).await,
        Command::Import(command) => command.run(session).await,
        Command::Undelete(command) => command.run(session).await,
        Command::Shrink(command) => command.run(session).await,
        Command::Purge(command) => command.run(session).await,
        Command::Abandon(command) => command.run(session).await,
        Command::Version(command) => command.run(session).await,
    }
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn each_command_describes_its_arguments_and_has_examples_that_parse() {
        for command in Arguments::command().get_subcommands() {
            let name = command.get_name();
            for argument in command.get_arguments() {
                let id = argument.get_id();
                assert!(argument.get_help().is_some(), "{name}: {id} has no help");
            }

            let help = command.get_after_help().expect(name).to_string();
            let lines = help.lines();
            let examples: Vec<_> = lines
                .filter_map(|line| line.strip_prefix("  kubectl "))
                .collect();
            assert!(!examples.is_empty(), "{name} has no example");
            for example in examples {
                assert!(example.starts_with(&format!("croft {name}")), "{example}");
                let words = shlex::split(example).expect(example);
                if let Err(error) = Arguments::try_parse_from(words) {
                    panic!("{example}: {error}");
                }
            }
        }
    }
}
