//! The `croft` binary's arguments, logging and exit status. This module belongs to `main.rs`.

use std::{
    io::{self, Write},
    path::PathBuf,
    process::ExitCode,
    time::Duration,
};

use anyhow::{Context, Result};
use clap::{Args, Parser, Subcommand, builder::NonEmptyStringValueParser};
use croft_agent::{Install, admin};
use croft_discovery::cleaner::clean_device;
use croft_kube::lost_volume::unattended;
use croft_model::{
    config::{LogFormat, Settings},
    names::Node,
};
use croft_sys::{
    cgroup::Cgroup,
    crash,
    kernel::share_heap,
    pause::{self, watchdog},
};
use nix::sys::stat::{Mode, umask};
use tokio::runtime::{self, Runtime};

const DEFAULT_CONFIG: &str = "/etc/croft/config.yaml";

/// Node-local Kubernetes volumes with enforced sizes.
#[derive(Parser)]
#[command(name = "croft", version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Serve this node's volumes until told to stop.
    Run(RunArguments),
    /// Hand one request to the agent on this node. `kubectl croft` runs this.
    Admin {
        /// The agent's configuration file.
        #[arg(long, value_name = "PATH", default_value = DEFAULT_CONFIG)]
        config: PathBuf,
        /// Also pass standard input on, and run until that ends.
        #[arg(long)]
        stdin: bool,
        /// The request, as JSON.
        request: String,
    },
    /// Release the claims of deleted Nodes, unattended. The chart's autoRelease runs this.
    AutoRelease(unattended::Rules),
    /// List the crash points, as JSON.
    #[command(hide = true)]
    CrashPoints,
    /// Freeze pods for one snapshot, and thaw them even if the agent dies. The agent runs this.
    #[command(hide = true, name = watchdog::COMMAND)]
    PauseWatchdog {
        /// The longest pause, in microseconds.
        limit: u64,
        /// The pods' cgroups.
        cgroups: Vec<PathBuf>,
    },
    /// Erase a released device. Cleaning Jobs run this.
    #[command(hide = true)]
    Clean {
        /// The path of the device.
        #[arg(long, env = "LOCAL_PV_BLKDEVICE")]
        device: PathBuf,
        /// The identity that the device must have, as written in its record.
        #[arg(long)]
        identity: String,
        /// The class's blockCleanerCommand.
        cleaner: Vec<String>,
    },
}

#[derive(Args)]
struct RunArguments {
    /// The configuration file.
    #[arg(long, value_name = "PATH", default_value = DEFAULT_CONFIG)]
    config: PathBuf,
    /// The name of this node's Node object.
    #[arg(long, env = "MY_NODE_NAME", value_parser = NonEmptyStringValueParser::new())]
    node_name: String,
    #[command(flatten)]
    install: Install,
    /// For tests: an operation stops at a crash point if this directory has a file of that name.
    #[arg(long, value_name = "DIR", hide = true)]
    crash_points: Option<PathBuf>,
    /// For tests: the cgroup below which the pods are.
    #[arg(
        long,
        value_name = "DIR",
        hide = true,
        default_value = "/sys/fs/cgroup"
    )]
    cgroup_root: PathBuf,
}

/// Runs the command that the arguments name, and prints its error if it fails.
pub fn main() -> ExitCode {
    match execute(Arguments::parse().command) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("croft: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn execute(command: Command) -> Result<()> {
    match command {
        Command::Run(arguments) => run_agent(arguments),
        Command::Admin {
            config,
            stdin: true,
            request,
        } => admin::relay_with_input(&Settings::load(&config)?.config, &request),
        Command::Admin {
            config, request, ..
        } => admin::relay(&Settings::load(&config)?.config, &request),
        Command::AutoRelease(rules) => {
            tracing_subscriber::fmt().with_target(false).init();
            new_runtime()?.block_on(unattended::run(rules))
        }
        Command::CrashPoints => Ok(writeln!(io::stdout(), "{:#}", crash::list_all())?),
        Command::PauseWatchdog { limit, cgroups } => {
            let pods: Vec<_> = cgroups.into_iter().map(Cgroup).collect();
            Ok(watchdog::run(Duration::from_micros(limit), &pods)?)
        }
        Command::Clean {
            device,
            identity,
            cleaner,
        } => clean_device(&device, &identity, &cleaner),
    }
}

fn run_agent(arguments: RunArguments) -> Result<()> {
    share_heap();
    let settings = Settings::load(&arguments.config)?;
    let logs = tracing_subscriber::fmt().with_target(false);
    match settings.config.log_format {
        LogFormat::Text => logs.init(),
        LogFormat::Json => logs.json().flatten_event(true).init(),
    }

    // Sockets and records are private from the instant they exist.
    umask(Mode::from_bits_truncate(0o077));
    tracing::info!(
        version = env!("CARGO_PKG_VERSION"),
        node = arguments.node_name,
        namespace = arguments.install.namespace,
        "starting"
    );
    if let Some(directory) = arguments.crash_points {
        crash::enable(directory);
    }
    pause::enable(arguments.cgroup_root, "/proc/self/exe".into());

    let runtime = new_runtime().context("cannot start the runtime")?;
    let node = Node::new(arguments.node_name);
    let outcome = runtime.block_on(croft_agent::run_with(settings, node, arguments.install));
    // Disk work is safe to interrupt, and a long deletion must not delay the exit.
    runtime.shutdown_timeout(Duration::from_secs(1));
    outcome
}

/// Returns a runtime with one thread. The async code only passes messages, so waking a second
/// thread would cost more than it saved.
fn new_runtime() -> io::Result<Runtime> {
    runtime::Builder::new_current_thread().enable_all().build()
}
