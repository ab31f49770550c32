//! The `croft-lab` command line: its subcommands, and the dispatch of each.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;

use anyhow::{Context, Result};

use crate::bench::Benchmarks;
use crate::cluster::LabOptions;
use crate::cluster::qemu::api_proxy::{self, ProxyFiles};
use crate::cluster::qemu::forwarder;
use crate::driver::Driver;
use crate::everything::Everything;
use crate::image::Image;
use crate::interrupt::Interrupt;
use crate::kind_in_vm::KindInVm;
use crate::lab::{Lab, PathOptions};
use crate::process::Script;
use crate::scenario::{self, load};
use crate::soak::Soak;
use crate::suite::{Part, Suite};
use crate::{doctor, host, matrix, plugin, progress};

/// Starts a Kubernetes lab and proves croft's storage promises with YAML scenarios.
///
/// Exits with 1 when a scenario fails, and with 2 when it cannot do what was asked.
#[derive(clap::Parser)]
#[command(name = "croft-lab", version)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    path_options: PathOptions,
}

// The doc comments of the variants and their fields are the text of `--help`.
#[derive(clap::Subcommand)]
enum Command {
    /// Runs scenarios. Reuses a running lab, or else starts one and stops it afterwards
    Run {
        /// Scenario files, or folders of them
        #[arg(default_value = "scenarios")]
        paths: Vec<PathBuf>,
        #[command(flatten)]
        suite: Box<Suite>,
        #[command(flatten)]
        driver: DriverOption,
    },
    /// Kills the agent at each of its crash points, and cuts the power at each that follows a write
    Matrix(Box<Suite>),
    /// Interleaves random operations with faults, and checks the outcome against a model
    Soak(Box<Soak>),
    /// Runs every scenario, the crash matrix and a soak. Leaves out what has passed with this build
    All(Box<Everything>),
    /// Runs scenarios on the kind backend, inside a virtual machine that has Docker and quotas
    KindInVm(KindInVm),
    /// Measures a StorageClass against baselines of the same run
    Bench {
        #[command(flatten)]
        benchmarks: Box<Benchmarks>,
        #[command(flatten)]
        driver: DriverOption,
    },
    /// Checks scenario files, with no cluster
    Check {
        #[arg(default_value = "scenarios")]
        paths: Vec<PathBuf>,
        #[command(flatten)]
        driver: DriverOption,
    },
    /// Lists scenarios with their promises
    List {
        #[arg(default_value = "scenarios")]
        paths: Vec<PathBuf>,
        #[command(flatten)]
        driver: DriverOption,
    },
    /// Builds and fetches what a QEMU lab needs besides the agent, and starts nothing
    Prepare(LabOptions),
    /// Starts a lab and leaves it running. On a running lab, rolls out a changed agent
    Up(LabOptions),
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
    /// Prints the name of the lab's network namespace
    #[command(hide = true)]
    Network,
    /// Says what this machine can run
    Doctor,
    /// Prints the JSON Schema of scenario files
    Schema,
    // Relays connections to the API server. The QEMU backend starts this as a daemon.
    #[command(hide = true)]
    Forward { namespace: String },
    // Leaves some of a node's API requests unanswered. The QEMU backend starts this as a daemon.
    #[command(hide = true, name = api_proxy::SUBCOMMAND)]
    ApiProxy {
        pki_dir: PathBuf,
        files_dir: PathBuf,
    },
}

#[derive(clap::Args)]
struct DriverOption {
    /// The profile of another CSI driver to test, which you have installed [default: croft's]
    #[arg(long = "driver", value_name = "FILE")]
    profile: Option<PathBuf>,
}

impl DriverOption {
    /// Chooses the driver under test. Scenarios are checked against it, so load them afterwards.
    fn apply(&self) -> Result<()> {
        self.profile.as_deref().map_or(Ok(()), Driver::choose)
    }
}

impl Cli {
    /// Runs the subcommand, and returns the exit status for the process.
    pub fn run(self) -> Result<ExitCode> {
        match &self.command {
            Command::Check { paths, driver } => {
                driver.apply()?;
                outln!("{} scenarios are sound", load::all(paths)?.len());
            }
            Command::List { paths, driver } => {
                driver.apply()?;
                list_scenarios(paths)?;
            }
            Command::Schema => outln!("{:#}", scenario::schema()),
            Command::Forward { namespace } => forwarder::run(namespace)?,
            Command::Kubectl { args } => exec_kubectl(&Lab::new(&self.path_options)?, args)?,
            Command::Croft { args } => exec_plugin(&Lab::new(&self.path_options)?, args)?,
            _ => {
                let runtime = tokio::runtime::Builder::new_current_thread()
                    .enable_all()
                    .build()?;
                return runtime.block_on(self.run_async());
            }
        }
        Ok(ExitCode::SUCCESS)
    }

    /// Runs one of the subcommands that need an async runtime.
    async fn run_async(&self) -> Result<ExitCode> {
        let lab = Lab::new(&self.path_options)?;
        match &self.command {
            Command::Run {
                paths,
                suite,
                driver,
            } => {
                driver.apply()?;
                let summary = suite.run(&lab, &[Part::load(paths)?], None).await?;
                return Ok(summary.status);
            }
            Command::All(everything) => return everything.run(&lab).await,
            Command::Matrix(suite) => return matrix::run(&lab, suite).await,
            Command::Soak(soak) => return soak.run(&lab).await,
            Command::Bench { benchmarks, driver } => {
                driver.apply()?;
                return benchmarks.run(&lab).await;
            }
            Command::KindInVm(kind_in_vm) => return kind_in_vm.run(&lab).await,
            Command::Prepare(shape) => lab.prepare(shape).await?,
            Command::Up(shape) => start_lab(&lab, shape).await?,
            Command::Down => {
                let _lock = lab.lock()?;
                lab.down().await?;
            }
            Command::Node { name, command } => exec_on_node(&lab, name, command).await?,
            Command::Image { reference, tools } => {
                host::require_root()?;
                let image = if *tools {
                    lab.builder.tools_image(reference).await?
                } else {
                    lab.agent_image(Some(reference)).await?
                };
                load_into_docker_if_running(&image).await?;
                outln!("{}", image.archive.display());
            }
            Command::ApiProxy { pki_dir, files_dir } => {
                api_proxy::run(pki_dir, ProxyFiles::new(files_dir.clone())).await?;
            }
            Command::Helm => outln!("{}", lab.builder.helm().await?.display()),
            Command::Network => outln!("{}", lab.name),
            Command::Doctor => {
                let default_backend_works = doctor::report(&lab).await?;
                if !default_backend_works {
                    return Ok(ExitCode::FAILURE);
                }
            }
            _ => unreachable!("done without a runtime"),
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// Prints the name, tags and description of each scenario, and why the driver cannot serve it.
fn list_scenarios(paths: &[PathBuf]) -> Result<()> {
    for file in load::all(paths)? {
        let scenario = &file.scenario;
        let tags: String = scenario
            .tags
            .iter()
            .map(|tag| format!(" [{tag}]"))
            .collect();
        outln!("{}{tags}\n    {}", file.name(), scenario.about.trim());
        if let Some(reason) = &file.requirements.unserved {
            outln!("    It is skipped: {reason}.");
        }
    }
    Ok(())
}

/// Replaces this process with kubectl, pointed at the lab. Returns only on failure.
fn exec_kubectl(lab: &Lab, args: &[OsString]) -> Result<()> {
    let running = lab.running()?;
    let error = std::process::Command::new(&running.kubectl)
        .env("KUBECONFIG", running.cluster.kubeconfig())
        .args(args)
        .exec();
    Err(error).context("running kubectl")
}

/// Replaces this process with kubectl-croft, pointed at the lab. Returns only on failure.
fn exec_plugin(lab: &Lab, args: &[OsString]) -> Result<()> {
    let kubeconfig = lab.running()?.cluster.kubeconfig();
    let program = plugin::find().context(plugin::MISSING)?;
    let error = std::process::Command::new(program)
        .env("KUBECONFIG", kubeconfig)
        .args(args)
        .exec();
    Err(error).context("running kubectl-croft")
}

/// Replaces this process with a shell command on a node. Returns only on failure.
async fn exec_on_node(lab: &Lab, node: &str, words: &[String]) -> Result<()> {
    let cluster = lab.running()?.cluster;
    cluster.ensure_connected(node).await?;

    let mut shell = cluster.shell(node, &Script::new(words.join(" ")))?;
    let error = shell.as_std_mut().exec();
    Err(error.into())
}

async fn load_into_docker_if_running(image: &Image) -> Result<()> {
    if !host::docker_is_running() {
        return Ok(());
    }
    let description = format!("loading {} into Docker", image.reference);
    progress::step(&description, image.load_into_docker()).await
}

/// Starts or updates the lab, and leaves it running. On failure the lab is removed, unless it was
/// running before this command.
async fn start_lab(lab: &Lab, shape: &LabOptions) -> Result<()> {
    let _lock = lab.lock()?;
    let interrupt = Interrupt::listen()?;
    let started = Instant::now();

    let was_running = lab.find()?.is_some();
    let outcome = interrupt
        .cancel_after_signals(1, lab.up(shape, false))
        .await;
    if outcome.is_err() && !was_running {
        lab.down().await?;
    }

    let (running, _) = outcome?;
    let nodes = running.cluster.nodes().join(", ");
    outln!(
        "The lab is up with {nodes}, after {}. Its kubeconfig is target/lab/kubeconfig.",
        progress::span(started.elapsed())
    );
    Ok(())
}
