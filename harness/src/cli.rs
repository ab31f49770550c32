//! The command line.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;

use anyhow::{Context, Result};

use crate::bench::Benchmarks;
use crate::cluster::qemu::network;
use crate::interrupt::Interrupt;
use crate::lab::{Lab, Places, Shape};
use crate::process::Script;
use crate::scenario::{self, load};
use crate::soak::Soak;
use crate::suite::Suite;
use crate::{doctor, matrix, plugin, progress};

/// Starts a Kubernetes lab and proves croft's storage promises with YAML scenarios.
///
/// Exits with 1 when a scenario fails, and with 2 when it cannot do what was asked.
#[derive(clap::Parser)]
#[command(name = "croft-lab", version)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    places: Places,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Runs scenarios. Reuses a running lab, or else starts one and stops it afterwards
    Run {
        /// Scenario files, or folders of them
        #[arg(default_value = "scenarios")]
        paths: Vec<PathBuf>,
        #[command(flatten)]
        suite: Box<Suite>,
    },
    /// Kills the agent at each of its crash points, and cuts the power at each that follows a write
    Matrix(Box<Suite>),
    /// Interleaves random operations with faults, and checks the outcome against a model
    Soak(Box<Soak>),
    /// Measures a StorageClass against baselines of the same run
    Bench(Box<Benchmarks>),
    /// Checks scenario files, with no cluster
    Check {
        #[arg(default_value = "scenarios")]
        paths: Vec<PathBuf>,
    },
    /// Lists scenarios with their promises
    List {
        #[arg(default_value = "scenarios")]
        paths: Vec<PathBuf>,
    },
    /// Starts a lab and leaves it running. On a running lab, rolls out a changed agent
    Up(Shape),
    /// Removes the lab and every trace of it
    Down,
    /// Runs kubectl against the lab
    #[command(disable_help_flag = true)]
    Kubectl {
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        args: Vec<OsString>,
    },
    /// Runs kubectl-croft against the lab
    #[command(disable_help_flag = true)]
    Croft {
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        args: Vec<OsString>,
    },
    /// Runs a shell command as root on a node
    Node {
        name: String,
        #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true)]
        command: Vec<String>,
    },
    /// Builds the agent's image, or the tools image, and loads it into Docker if that is running
    Image {
        /// The name to give it, such as example.com/croft:0.1.0
        reference: String,
        /// Builds the image of scenarios' pods
        #[arg(long)]
        tools: bool,
    },
    /// Prints the path of helm, fetching it if need be
    #[command(hide = true)]
    Helm,
    /// Says what this machine can run
    Doctor,
    /// Prints the JSON Schema of scenario files
    Schema,
    #[command(hide = true)]
    Forward { namespace: String },
}

impl Cli {
    pub fn run(self) -> Result<ExitCode> {
        match &self.command {
            Command::Check { paths } => say!("{} scenarios are sound", load::all(paths)?.len()),
            Command::List { paths } => {
                for file in load::all(paths)? {
                    let tags: String = file
                        .scenario
                        .tags
                        .iter()
                        .map(|tag| format!(" [{tag}]"))
                        .collect();
                    say!("{}{tags}\n    {}", file.name(), file.scenario.about.trim());
                }
            }
            Command::Schema => say!("{}", scenario::schema()),
            Command::Forward { namespace } => network::forward(namespace)?,
            Command::Kubectl { args } => {
                let running = Lab::new(&self.places)?.running()?;
                let mut kubectl = std::process::Command::new(&running.kubectl);
                return Err(kubectl
                    .env("KUBECONFIG", running.cluster.kubeconfig())
                    .args(args)
                    .exec())
                .context("running kubectl");
            }
            Command::Croft { args } => {
                let kubeconfig = Lab::new(&self.places)?.running()?.cluster.kubeconfig();
                let mut plugin =
                    std::process::Command::new(plugin::find().context(plugin::MISSING)?);
                return Err(plugin.env("KUBECONFIG", kubeconfig).args(args).exec())
                    .context("running kubectl-croft");
            }
            _ => {
                return tokio::runtime::Builder::new_current_thread()
                    .enable_all()
                    .build()?
                    .block_on(self.run_async());
            }
        }
        Ok(ExitCode::SUCCESS)
    }

    async fn run_async(&self) -> Result<ExitCode> {
        let lab = Lab::new(&self.places)?;
        match &self.command {
            Command::Run { paths, suite } => return Ok(suite.run(&lab, paths).await?.status),
            Command::Matrix(suite) => return matrix::run(&lab, suite).await,
            Command::Soak(soak) => return soak.run(&lab).await,
            Command::Bench(benchmarks) => return benchmarks.run(&lab).await,
            Command::Up(shape) => up(&lab, shape).await?,
            Command::Down => {
                let _lock = lab.lock()?;
                lab.down().await?;
            }
            Command::Node { name, command } => {
                let cluster = lab.running()?.cluster;
                // Opens the connection, if it has lapsed.
                cluster.run(name, Script::new("true")).await?;
                return Err(cluster
                    .shell(name, &Script::new(command.join(" ")))?
                    .as_std_mut()
                    .exec()
                    .into());
            }
            Command::Image { reference, tools } => {
                doctor::require_root()?;
                let image = match tools {
                    true => lab.builder.tools(reference).await?,
                    false => {
                        lab.builder
                            .agent(&lab.agent_binary(), Some(reference.clone()))
                            .await?
                    }
                };
                if doctor::docker_answers() {
                    progress::step(
                        &format!("loading {reference} into Docker"),
                        image.load_into_docker(),
                    )
                    .await?;
                }
                say!("{}", image.archive.display());
            }
            Command::Helm => say!("{}", lab.builder.helm().await?.display()),
            Command::Doctor => {
                return Ok(if doctor::report(&lab).await? {
                    ExitCode::SUCCESS
                } else {
                    ExitCode::FAILURE
                });
            }
            _ => unreachable!("done without a runtime"),
        }
        Ok(ExitCode::SUCCESS)
    }
}

async fn up(lab: &Lab, shape: &Shape) -> Result<()> {
    let (_lock, interrupt, started) = (lab.lock()?, Interrupt::listen()?, Instant::now());
    let was_running = lab.find()?.is_some();
    let outcome = interrupt.unless(1, lab.up(shape, false)).await;
    if outcome.is_err() && !was_running {
        lab.down().await?;
    }
    let nodes = outcome?.0.cluster.nodes().join(", ");
    say!(
        "The lab is up with {nodes}, after {}. Its kubeconfig is target/lab/kubeconfig.",
        progress::span(started.elapsed())
    );
    Ok(())
}
