//! The profile of the CSI driver under test: all that the harness knows of it by name.
//!
//! `driver/croft.yaml` is the default. `--driver` gives another, in the format that
//! docs/drivers.md describes.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{LazyLock, OnceLock};

use anyhow::{Context, Result, anyhow, ensure};
use serde::Deserialize;

use crate::yaml::{self, MAX_BYTES};

/// What scenarios call the driver's own StorageClass.
pub const DEFAULT_CLASS: &str = "local";
/// What scenarios call the pool of a volume whose PV names none.
pub const DEFAULT_POOL: &str = "default";

/// The labels of a metric, each with the values that it can have. An empty list allows any value.
pub type Labels = BTreeMap<String, Vec<String>>;

/// What the harness knows of a CSI driver without asking a cluster.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Driver {
    /// The name of the CSI driver and of its provisioner.
    pub name: String,
    /// The StorageClass that [`DEFAULT_CLASS`] stands for.
    pub storage_class: String,
    /// The node label that a PV's node affinity uses.
    pub topology_key: String,
    pub node_plugin: NodePlugin,
    /// How the lab installs the driver. Without this, the user installs it.
    pub chart: Option<Chart>,
    /// The directory of each pool on a node, by name, for a driver with no `chart`.
    #[serde(default)]
    pub pools: BTreeMap<String, String>,
    #[serde(default)]
    pub layout: Layout,
    #[serde(default)]
    pub features: BTreeSet<Feature>,
    /// The parameters that the driver's StorageClasses take.
    #[serde(default)]
    pub class_parameters: BTreeSet<String>,
    /// The program that the `croft` verb runs.
    pub plugin: Option<String>,
    /// The reasons of the driver's events, beyond those that Kubernetes itself uses.
    #[serde(default)]
    pub reasons: BTreeSet<String>,
    #[serde(default)]
    metrics: BTreeMap<String, Labels>,
    #[serde(default)]
    histograms: BTreeMap<String, Labels>,
    /// The directory on a node in which a file arms a crash point.
    pub crash_dir: Option<String>,
    #[serde(default)]
    pub crash_points: BTreeSet<String>,
    /// The file that the profile was read from, unless it is croft's own.
    #[serde(skip)]
    pub path: Option<PathBuf>,
}

/// The DaemonSet that runs the driver on each node.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct NodePlugin {
    pub namespace: String,
    pub daemon_set: String,
    /// A label selector that matches the DaemonSet's pods.
    pub selector: String,
    /// The driver's own container, as opposed to its sidecars.
    pub container: String,
    /// The name of the driver's process, for `pidof`.
    pub process: String,
    /// The path of the CSI socket below kubelet's root directory.
    pub socket: String,
    /// The text that the driver logs when it panics.
    pub panic_text: String,
}

/// The Helm release through which the lab installs croft.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Chart {
    pub release: String,
    /// The ConfigMap with the agent's configuration, which lists the pools.
    pub config_map: String,
}

/// Where the driver keeps its volumes within a pool's directory.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Layout {
    /// The directory with one entry for each volume, named by its handle. Empty for the pool's own.
    pub volumes: String,
    /// Whether a volume's handle is the name of its PV, and so is known before the PV exists.
    pub handle_is_pv_name: bool,
    /// The endings of the names in that directory that are not volumes.
    pub other_files: Vec<String>,
    /// The directory with one `HANDLE.json` for each volume.
    pub records: Option<String>,
    /// The file that shows that the pool's disk is mounted.
    pub identity: Option<String>,
    /// The file within a block volume's entry that holds its data, unless the entry is that file.
    pub block_file: Option<String>,
    /// The key of a PV's `volumeAttributes` that names its pool.
    pub pool_attribute: Option<String>,
}

/// Something that scenarios use and that a driver may lack.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Feature {
    Quotas,
    Expansion,
    Block,
    Clones,
    Snapshots,
    StaticDisks,
    AdmissionPolicy,
    Messages,
}

/// The words for the feature in the reason of a skip.
impl fmt::Display for Feature {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(match self {
            Self::Quotas => "project quotas",
            Self::Expansion => "volume expansion",
            Self::Block => "block volumes",
            Self::Clones => "clones",
            Self::Snapshots => "croft's snapshots",
            Self::StaticDisks => "static discovery",
            Self::AdmissionPolicy => "croft's admission policy",
            Self::Messages => "croft's wording of events and logs",
        })
    }
}

static CROFT: LazyLock<Driver> = LazyLock::new(|| {
    yaml::parse(include_str!("driver/croft.yaml")).expect("croft's profile is valid")
});

/// The profile given as `--driver`. A process tests one driver, so this is set at most once.
static CHOSEN: OnceLock<Driver> = OnceLock::new();

impl Driver {
    /// Returns croft's own profile.
    pub fn croft() -> &'static Self {
        &CROFT
    }

    /// Returns the profile of the driver under test.
    pub fn current() -> &'static Self {
        CHOSEN.get().unwrap_or(Self::croft())
    }

    /// Reads a profile, and makes its driver the one under test.
    pub fn choose(path: &Path) -> Result<()> {
        let context = || format!("reading the driver profile {}", path.display());
        let length = fs::metadata(path).with_context(context)?.len();
        ensure!(
            length <= MAX_BYTES as u64,
            "{} is larger than {} KiB",
            path.display(),
            MAX_BYTES >> 10
        );
        let text = fs::read_to_string(path).with_context(context)?;

        let mut driver: Self = yaml::parse(&text).map_err(|problem| {
            anyhow!("{}:{}: {}", path.display(), problem.line, problem.message)
        })?;
        ensure!(
            driver.chart.is_some() || driver.pools.contains_key(DEFAULT_POOL),
            "{}: give the directory of the driver's volumes as `pools: {{ {DEFAULT_POOL}: PATH }}`",
            path.display()
        );

        driver.path = Some(path.into());
        CHOSEN
            .set(driver)
            .map_err(|_| anyhow!("a driver has already been chosen"))
    }

    /// Returns true if this is a profile of croft.
    pub fn is_croft(&self) -> bool {
        self.name == Self::croft().name
    }

    /// Returns the labels of each metric, by the name that its series have in a scrape.
    pub fn series(&self) -> BTreeMap<String, Labels> {
        let mut series = self.metrics.clone();
        for (name, labels) in &self.histograms {
            let mut bucket_labels = labels.clone();
            bucket_labels.insert("le".into(), Vec::new());

            series.insert(format!("{name}_count"), labels.clone());
            series.insert(format!("{name}_sum"), labels.clone());
            series.insert(format!("{name}_bucket"), bucket_labels);
        }
        series
    }
}

impl Layout {
    /// Returns the path of a volume's directory or file, in the pool at `pool_path`.
    pub fn volume_path(&self, pool_path: &str, handle: &str) -> String {
        let path = Path::new(pool_path).join(&self.volumes).join(handle);
        path.display().to_string()
    }

    /// Returns true if a name in the directory of volumes is a volume's.
    pub fn is_volume(&self, name: &str) -> bool {
        !self.other_files.iter().any(|ending| name.ends_with(ending))
    }
}
