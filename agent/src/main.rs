//! Arguments, logging and the exit status.

use std::{io::Write, path::PathBuf, process::ExitCode, time::Duration};

use anyhow::{Context, Result};
use clap::{Parser, Subcommand, builder::NonEmptyStringValueParser};
use croft_agent::{
    Install, admin,
    config::{Config, LogFormat},
    crash,
    discovery::cleaner::clean_device,
    names::Node,
    release::unattended,
};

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
    Run {
        /// The configuration file.
        #[arg(long, value_name = "PATH", default_value = "/etc/croft/config.yaml")]
        config: PathBuf,
        /// The name of this node's Node object.
        #[arg(long, env = "MY_NODE_NAME", value_parser = NonEmptyStringValueParser::new())]
        node_name: String,
        #[command(flatten)]
        install: Install,
        /// For tests: a folder in which a file named after a crash point stops the operation that gets there.
        #[arg(long, value_name = "DIR", hide = true)]
        crash_points: Option<PathBuf>,
    },
    /// Hand one request to the agent on this node. `kubectl croft` runs this.
    Admin {
        /// The agent's configuration file.
        #[arg(long, value_name = "PATH", default_value = "/etc/croft/config.yaml")]
        config: PathBuf,
        /// As JSON.
        request: String,
    },
    /// Release the claims of deleted Nodes, unattended. The chart's autoRelease runs this.
    AutoRelease(unattended::Rules),
    /// List the crash points, as JSON.
    #[command(hide = true)]
    CrashPoints,
    /// Erase a released device. Cleaning Jobs run this.
    #[command(hide = true)]
    Clean {
        #[arg(long, env = "LOCAL_PV_BLKDEVICE")]
        device: PathBuf,
        /// What the device must be, as its record spells it.
        #[arg(long)]
        identity: String,
        /// The class's blockCleanerCommand.
        cleaner: Vec<String>,
    },
}

fn main() -> ExitCode {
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
        Command::Run {
            config,
            node_name,
            install,
            crash_points,
        } => run(config, node_name, install, crash_points),
        Command::Admin { config, request } => admin::relay(&Config::load(&config)?, &request),
        Command::AutoRelease(rules) => {
            tracing_subscriber::fmt().with_target(false).init();
            tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .build()?
                .block_on(unattended::run(rules))
        }
        Command::CrashPoints => Ok(writeln!(std::io::stdout(), "{:#}", crash::list())?),
        Command::Clean {
            device,
            identity,
            cleaner,
        } => clean_device(&device, &identity, &cleaner),
    }
}

fn run(
    config: PathBuf,
    node_name: String,
    install: Install,
    crash_points: Option<PathBuf>,
) -> Result<()> {
    croft_agent::share_heap();
    let config = Config::load(&config)?;
    let logs = tracing_subscriber::fmt().with_target(false);
    match config.log_format {
        LogFormat::Text => logs.init(),
        LogFormat::Json => logs.json().flatten_event(true).init(),
    }
    // Sockets and records are private from the instant they exist.
    nix::sys::stat::umask(nix::sys::stat::Mode::from_bits_truncate(0o077));
    tracing::info!(
        version = env!("CARGO_PKG_VERSION"),
        node = node_name,
        namespace = install.namespace,
        "starting"
    );
    if let Some(folder) = crash_points {
        crash::enable(folder);
    }

    // The async side only shuttles messages. A second thread would cost more in waking than it took over.
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build();
    let runtime = runtime.context("cannot start the runtime")?;
    let outcome = runtime.block_on(croft_agent::run(config, Node::new(node_name), install));
    // Disk work is safe to interrupt, and a long deletion must not hold up the exit.
    runtime.shutdown_timeout(Duration::from_secs(1));
    outcome
}
