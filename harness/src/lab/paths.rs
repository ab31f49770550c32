//! The command-line options that locate a lab.
//!
//! The doc comments of the fields are the text of `--help`.

use std::path::PathBuf;

/// The paths that a lab is built from and cached in.
#[derive(Debug, Clone, clap::Args)]
pub struct PathOptions {
    /// The checkout of croft that the lab is built from [default: the one around the working
    /// directory]
    #[arg(long, global = true, value_name = "DIR")]
    pub(super) checkout: Option<PathBuf>,
    /// The agent's static binary [default: the one that `just build` makes]
    #[arg(long, global = true, value_name = "FILE")]
    pub(super) agent: Option<PathBuf>,
    /// Where built images and fetched programs are kept
    #[arg(
        long,
        global = true,
        env = "CROFT_LAB_CACHE",
        default_value = "/var/cache/croft-lab",
        value_name = "DIR"
    )]
    pub(super) cache: PathBuf,
}
