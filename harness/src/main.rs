//! The `croft-lab` binary.

use std::process::ExitCode;

use clap::Parser;
use croft_harness::cli::Cli;

fn main() -> ExitCode {
    match Cli::parse().run() {
        Ok(status) => status,
        Err(error) => {
            eprintln!("{error:#}");
            // Status 1 is kept for a failed scenario.
            ExitCode::from(2)
        }
    }
}
