//! The command line of `croft-lab bench`.

use std::path::PathBuf;

use anyhow::ensure;
use clap::{ValueEnum, value_parser};

use super::benchmark::Benchmark;
use crate::cluster::LabOptions;
use crate::driver::Driver;
use crate::scenario::value::{Size, TimeSpan};

/// The options of `croft-lab bench`.
#[derive(clap::Args)]
pub struct Benchmarks {
    /// The benchmarks to run [default: all]
    pub(super) names: Vec<Benchmark>,
    /// The StorageClass to measure [default: the driver's own]
    #[arg(long, value_name = "NAME")]
    pub(super) class: Option<String>,
    /// The node of every claim [default: the first that is Ready and untainted]
    #[arg(long, value_name = "NAME")]
    pub(super) node: Option<String>,
    /// The size of a claim, and of a step of resize
    #[arg(long, default_value = "16Mi", value_parser = parse_size)]
    pub(super) size: u64,
    /// How many times a single claim is timed
    #[arg(long, value_name = "N", default_value_t = 11)]
    #[arg(value_parser = value_parser!(u16).range(1..))]
    pub(super) samples: u16,
    /// How many claims make a burst
    #[arg(long, value_name = "N", default_value_t = 100)]
    #[arg(value_parser = value_parser!(u16).range(1..))]
    pub(super) burst: u16,
    /// How many claims make the large burst, and how many volumes `scale` has
    #[arg(long, value_name = "N", default_value_t = 1000)]
    #[arg(value_parser = value_parser!(u16).range(1..))]
    pub(super) many: u16,
    /// How many volumes the crowded node of `crowd` has
    #[arg(long, value_name = "N", default_value_t = 10_000)]
    #[arg(value_parser = value_parser!(u16).range(1..))]
    pub(super) crowd: u16,
    /// How many agents `fleet` starts
    #[arg(long, value_name = "N", default_value_t = 100)]
    #[arg(value_parser = value_parser!(u16).range(1..=1000))]
    pub(super) agents: u16,
    /// How many claims and PVs of other nodes make a large cluster
    #[arg(long, value_name = "N", default_value_t = 20_000)]
    #[arg(value_parser = value_parser!(u32).range(..=1_000_000))]
    pub(super) foreign: u32,
    /// How many files the volume that is being deleted has
    #[arg(long, value_name = "N", default_value_t = 200_000)]
    #[arg(value_parser = value_parser!(u32).range(1..))]
    pub(super) files: u32,
    /// How many files the larger volume of `trees` has, and the largest of `transfer`
    #[arg(long, value_name = "N", default_value_t = 1_000_000)]
    #[arg(value_parser = value_parser!(u32).range(100_000..=10_000_000))]
    pub(super) tree_files: u32,
    /// How many times a burst, a restart, a move or a fio job is run
    #[arg(long, value_name = "N", default_value_t = 3)]
    #[arg(value_parser = value_parser!(u16).range(1..))]
    pub(super) rounds: u16,
    /// How many times each source is cloned or snapshotted
    #[arg(long, value_name = "N", default_value_t = 5)]
    #[arg(value_parser = value_parser!(u16).range(1..))]
    pub(super) clones: u16,
    /// The data in the large source of clones and snapshots
    #[arg(long, value_name = "SIZE", default_value = "10Gi", value_parser = parse_size)]
    pub(super) clone_large: u64,
    /// The data in the small source of clones and snapshots
    #[arg(long, value_name = "SIZE", default_value = "100Mi", value_parser = parse_size)]
    pub(super) clone_small: u64,
    /// The size of the large file that `transfer` moves
    #[arg(long, value_name = "SIZE", default_value = "2Gi", value_parser = parse_size)]
    pub(super) transfer_size: u64,
    /// How long a wait may last with no progress
    #[arg(long = "patience", value_name = "TIME", default_value = "2m")]
    pub(super) progress_timeout: TimeSpan,
    /// Where to write the results [default: target/bench.json]
    #[arg(long, value_name = "FILE")]
    pub(super) json: Option<PathBuf>,
    /// The image of the pods, for a cluster that cannot have the lab's own
    #[arg(long, value_name = "IMAGE", default_value = crate::image::TOOLS_IMAGE)]
    pub(super) tools_image: String,
    #[command(flatten)]
    pub(super) shape: LabOptions,
    /// The cluster of the existing backend. The file must have exactly one context
    #[arg(long, value_name = "FILE", conflicts_with_all = ["kubernetes", "kind_image", "nodes"])]
    pub(super) kubeconfig: Option<PathBuf>,
}

impl Benchmarks {
    /// Returns the name of the StorageClass to measure.
    pub(super) fn class(&self) -> &str {
        let of_driver = &Driver::current().storage_class;
        self.class.as_ref().unwrap_or(of_driver)
    }

    /// Returns how many volumes to add to `--burst` of them, to reach the value of `option`.
    pub(super) fn volumes_to_add(&self, option: &str, total: u16) -> anyhow::Result<u16> {
        let burst = self.burst;
        ensure!(
            total > burst,
            "{option} is {total}, and must be over --burst, which is {burst}"
        );
        Ok(total - burst)
    }

    /// Returns the benchmarks to run, in their order.
    pub(super) fn selected(&self) -> impl Iterator<Item = Benchmark> {
        let all = Benchmark::value_variants().iter().copied();
        all.filter(|benchmark| self.names.is_empty() || self.names.contains(benchmark))
    }
}

/// Parses a size option into bytes.
fn parse_size(text: &str) -> Result<u64, String> {
    const MIN_BYTES: u64 = 1 << 20;
    const MAX_BYTES: u64 = 1 << 40;

    let size: Size = text.parse()?;
    match u64::try_from(size.value) {
        Ok(bytes @ MIN_BYTES..=MAX_BYTES) => Ok(bytes),
        _ => Err("give a size from 1Mi to 1Ti".into()),
    }
}
