//! The command-line options that locate a lab and say which kind to start.
//!
//! The doc comments of the fields are the text of `--help`.

use std::path::PathBuf;

use crate::cluster::Backend;

/// The directories that a lab is built from and cached in.
#[derive(Debug, Clone, clap::Args)]
pub struct PathOptions {
    /// The checkout of croft that the lab is built from [default: the one around the working
    /// directory]
    #[arg(long, global = true, value_name = "DIR")]
    pub(super) checkout: Option<PathBuf>,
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

/// The kind of lab to start. A lab that is already running must match every option that is given.
#[derive(Debug, Clone, Default, clap::Args)]
pub struct LabOptions {
    /// [default: qemu, or existing with --kubeconfig]
    #[arg(long)]
    pub backend: Option<Backend>,
    /// [default: 2]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(1..=32))]
    pub nodes: Option<u8>,
    /// A Kubernetes version, or a folder of its programs [default: 1.34.3]
    #[arg(long, value_name = "VERSION")]
    pub kubernetes: Option<String>,
    /// The node image for kind, or `local` to assemble one from packages [default: kind's own]
    #[arg(long, value_name = "IMAGE")]
    pub kind_image: Option<String>,
}
