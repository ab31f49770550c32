//! The `croft` binary. It works only on Linux, but must compile wherever `cargo install` builds
//! this package for the kubectl plugin.

#[cfg(target_os = "linux")]
mod cli;

use std::process::ExitCode;

#[cfg(target_os = "linux")]
fn main() -> ExitCode {
    cli::main()
}

#[cfg(not(target_os = "linux"))]
fn main() -> ExitCode {
    eprintln!("croft: the agent runs only on Linux; on this system, use kubectl-croft");
    ExitCode::FAILURE
}
