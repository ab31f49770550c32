//! Pins the released public API of `croft_harness`. The compiler does the checking.
//!
//! This test is only ever added to. If it stops compiling, a change breaks callers: restore the old
//! name, and leave the pin as it is.

use std::{
    panic::{RefUnwindSafe, UnwindSafe},
    process::ExitCode,
};

use croft_harness::cli::Cli;

const _: fn(Cli) -> anyhow::Result<ExitCode> = Cli::run;

#[test]
fn the_command_line_keeps_its_traits_and_name() {
    fn command_of<T>() -> clap::Command
    where
        T: clap::Parser + clap::Args + clap::CommandFactory + clap::FromArgMatches,
        T: Send + Sync + Unpin + UnwindSafe + RefUnwindSafe,
    {
        T::command()
    }

    assert_eq!(command_of::<Cli>().get_name(), "croft-lab");
}
