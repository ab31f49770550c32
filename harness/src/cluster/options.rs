//! The command-line options that say which kind of cluster to start.
//!
//! The doc comments of the fields are the text of `--help`.

use super::Backend;
use crate::image::Kernel;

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
    /// The nodes' kernel: 6.12, 6.1, or the path of a vmlinuz file [default: 6.12]
    #[arg(long, value_name = "KERNEL")]
    pub kernel: Option<Kernel>,
    /// The node image for kind, or `local` to assemble one from packages [default: kind's own]
    #[arg(long, value_name = "IMAGE")]
    pub kind_image: Option<String>,
    /// Attaches the nodes' disks with no volatile cache, as benchmarks need. Scenarios that cut the
    /// power or make a disk misbehave are then skipped
    #[arg(long)]
    pub direct_disks: bool,
}

impl LabOptions {
    /// Returns the number of nodes to start or to use.
    pub fn node_count(&self) -> u8 {
        self.nodes.unwrap_or(2)
    }
}
