//! Reads the configuration file.

use std::{
    fs::File,
    io::Read,
    net::SocketAddr,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, anyhow, ensure};
use serde::Deserialize;
use serde_saphyr::UserMessageFormatter;

use super::{
    ClassConfig, Config, LogFormat, PoolEntry, ScanConfig, class,
    path::{absolute, absolute_list, optional_absolute},
    pool,
};
use crate::duration;

/// The size of the largest configuration file that is read.
const MAX_FILE_BYTES: u64 = 256 << 10;

/// All of the agent's settings: the released [`Config`], and those that it has no field for.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(from = "Written")]
#[non_exhaustive]
pub struct Settings {
    pub config: Config,
    /// The entries of `pools`, which are the same on every node.
    pub pools: Vec<PoolEntry>,
    /// The longest `keepDeletedFor` that a PVC's annotation can ask for. Zero turns that off.
    pub max_keep_deleted_for: Duration,
    /// True if each agent watches only the PVCs and PVs that are labelled for its node.
    pub watch_by_label: bool,
}

impl From<Config> for Settings {
    fn from(config: Config) -> Self {
        Self {
            pools: config.pools.iter().map(PoolEntry::from).collect(),
            config,
            max_keep_deleted_for: Duration::ZERO,
            watch_by_label: false,
        }
    }
}

impl Settings {
    /// Reads, parses and checks the file at `path`. An error names the file.
    pub fn load(path: &Path) -> Result<Self> {
        Self::read_file(path)
            .with_context(|| format!("cannot use the configuration file {}", path.display()))
    }

    fn read_file(path: &Path) -> Result<Self> {
        let mut bytes = Vec::new();
        File::open(path)?
            .take(MAX_FILE_BYTES + 1)
            .read_to_end(&mut bytes)?;
        ensure!(
            bytes.len() as u64 <= MAX_FILE_BYTES,
            "it is larger than {} KiB",
            MAX_FILE_BYTES >> 10
        );

        let source = String::from_utf8(bytes)?;
        let mut settings = Self::parse(&source)?;
        settings.config.source = source;
        Ok(settings)
    }

    /// Parses and checks a configuration in YAML. An empty document gives the defaults.
    pub fn parse(text: &str) -> Result<Self> {
        const BYTE_ORDER_MARK: char = '\u{feff}';

        let text = text.trim_start_matches(BYTE_ORDER_MARK);
        let settings: Option<Self> = serde_saphyr::from_str(text)
            .map_err(|error| anyhow!(error.render_with_formatter(&UserMessageFormatter)))?;
        let settings = settings.unwrap_or_else(|| Config::default().into());

        pool::check(&settings)?;
        class::check(&settings.config.storage_classes)?;
        Ok(settings)
    }
}

/// The keys of the file.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
struct Written {
    #[serde(deserialize_with = "absolute")]
    kubelet_dir: PathBuf,
    #[serde(deserialize_with = "absolute")]
    state_dir: PathBuf,
    #[serde(deserialize_with = "absolute")]
    host_root: PathBuf,
    pools: Vec<PoolEntry>,
    storage_classes: Vec<ClassConfig>,
    view_groups: Vec<String>,
    pod_security_labels: bool,
    storage_capacity: bool,
    #[serde(deserialize_with = "duration::deserialize")]
    max_keep_deleted_for: Duration,
    watch_by_label: bool,
    scan: ScanConfig,
    csi_controller: bool,
    #[serde(deserialize_with = "optional_absolute")]
    discovery_dir: Option<PathBuf>,
    #[serde(deserialize_with = "absolute_list")]
    import_folders: Vec<PathBuf>,
    #[serde(deserialize_with = "absolute")]
    import_root: PathBuf,
    log_format: LogFormat,
    listen: SocketAddr,
}

impl Default for Written {
    fn default() -> Self {
        Self {
            kubelet_dir: "/var/lib/kubelet".into(),
            state_dir: "/var/lib/croft-state".into(),
            host_root: "/".into(),
            pools: vec![PoolEntry::built_in()],
            storage_classes: vec![ClassConfig::local()],
            view_groups: Vec::new(),
            pod_security_labels: true,
            storage_capacity: true,
            max_keep_deleted_for: Duration::ZERO,
            watch_by_label: false,
            scan: ScanConfig::default(),
            csi_controller: false,
            discovery_dir: None,
            import_folders: Vec::new(),
            import_root: "/".into(),
            log_format: LogFormat::Text,
            listen: ([0, 0, 0, 0], 9809).into(),
        }
    }
}

impl Default for Config {
    fn default() -> Self {
        Settings::from(Written::default()).config
    }
}

impl From<Written> for Settings {
    fn from(written: Written) -> Self {
        let config = Config {
            kubelet_dir: written.kubelet_dir,
            state_dir: written.state_dir,
            host_root: written.host_root,
            pools: written.pools.iter().map(PoolEntry::config).collect(),
            storage_classes: written.storage_classes,
            view_groups: written.view_groups,
            pod_security_labels: written.pod_security_labels,
            storage_capacity: written.storage_capacity,
            scan: written.scan,
            csi_controller: written.csi_controller,
            discovery_dir: written.discovery_dir,
            import_folders: written.import_folders,
            import_root: written.import_root,
            log_format: written.log_format,
            listen: written.listen,
            source: String::new(),
        };
        Self {
            config,
            pools: written.pools,
            max_keep_deleted_for: written.max_keep_deleted_for,
            watch_by_label: written.watch_by_label,
        }
    }
}
