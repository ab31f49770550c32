//! The agent's configuration file: its settings, their defaults and their checks.

mod class;
mod devices;
mod path;
mod pool;
mod scan;
mod settings;

use std::{
    net::SocketAddr,
    path::{Path, PathBuf},
};

use anyhow::{Result, anyhow};
use serde::Deserialize;

pub use self::{
    class::{ClassConfig, IsDefault, TopologyRequirement, TopologyTerm},
    devices::DevicePattern,
    pool::{ImageSize, MIN_IMAGE, PoolConfig, PoolEntry, PoolKind, PoolType},
    scan::ScanConfig,
    settings::Settings,
};

/// The released part of the agent's [`Settings`]. `docs/configuration.md` describes them for users.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "Settings")]
pub struct Config {
    /// Kubelet's root directory, which the agent must see at the same path as the host.
    pub kubelet_dir: PathBuf,
    /// The directory in which the host records which disk belongs to each pool.
    pub state_dir: PathBuf,
    /// The prefix under which the agent sees the host's pools and state directory.
    pub host_root: PathBuf,
    /// The pools. There is at least one. An entry of the type device stands here as the directory
    /// below which its disks are mounted.
    pub pools: Vec<PoolConfig>,
    /// The built-in StorageClasses, which the reconciler keeps as declared.
    pub storage_classes: Vec<ClassConfig>,
    /// The groups that are bound to the ClusterRole `croft-view`.
    pub view_groups: Vec<String>,
    /// Whether to keep croft's namespace labelled as one that admits privileged pods.
    pub pod_security_labels: bool,
    /// Whether the scheduler places PVCs only on nodes that report enough capacity for them.
    pub storage_capacity: bool,
    /// The settings of the scan for files that are outside their volume's quota.
    pub scan: ScanConfig,
    /// Whether the CSI socket also serves the Controller service.
    pub csi_controller: bool,
    /// The directory with the configuration of static discovery, which is off without one.
    pub discovery_dir: Option<PathBuf>,
    /// The directories of the host that `kubectl croft import` may read.
    pub import_folders: Vec<PathBuf>,
    /// The prefix under which the agent sees `import_folders`.
    pub import_root: PathBuf,
    /// The format of the agent's log.
    pub log_format: LogFormat,
    /// The address of `/healthz`, `/readyz` and `/metrics`.
    pub listen: SocketAddr,
    /// The file's text as it was loaded.
    pub source: String,
}

/// The format of the agent's log.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum LogFormat {
    /// Lines for people to read.
    Text,
    /// One JSON object a line.
    Json,
}

impl TryFrom<Settings> for Config {
    type Error = String;

    /// Fails if that would drop a setting.
    fn try_from(settings: Settings) -> Result<Self, String> {
        if settings != Settings::from(settings.config.clone()) {
            return Err("it has settings that only `Settings` can hold".into());
        }
        Ok(settings.config)
    }
}

impl Config {
    /// Like [`Settings::load`], for a file that has only the released settings.
    pub fn load(path: &Path) -> Result<Self> {
        Self::try_from(Settings::load(path)?).map_err(|problem| anyhow!(problem))
    }

    /// Like [`Settings::parse`], for a text that has only the released settings.
    pub fn parse(text: &str) -> Result<Self> {
        Self::try_from(Settings::parse(text)?).map_err(|problem| anyhow!(problem))
    }

    /// Returns the path at which the agent's container sees a path of the host.
    pub fn on_host(&self, path: &Path) -> PathBuf {
        self.host_root.join(path.strip_prefix("/").unwrap_or(path))
    }
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    #[rstest]
    #[case("")]
    #[case("# nothing\n")]
    #[case("scan: {every: 5h60m}")]
    #[case("\u{feff}kubeletDir: /var//lib/./kubelet/\r\nhostRoot: /\r\n")]
    #[case("pools: [{name: default, type: filesystem, path: /var/lib/croft}]")]
    fn equals_the_defaults(#[case] text: &str) {
        let config = Config::parse(text).unwrap();
        assert_eq!(config, Config::default());
        assert_eq!(config.kubelet_dir.as_os_str(), "/var/lib/kubelet");
    }

    #[rstest]
    #[case("hostRoot: /\nkubletDir: /k", &["kubletDir", "line 2", "stateDir"])]
    #[case(
        "pools:\n- name: a\n  type: lvm\n  path: /a",
        &["type: lvm", "line 3", "filesystem", "image"]
    )]
    #[case(
        "pools:\n- {name: a, type: image, path: /a, size: 1Mi}",
        &["size", "line 2", "at least 320Mi"]
    )]
    #[case("pools:\n- {name: a, type: image, path: /a, size: big}", &["size", "line 2", "512Mi"])]
    #[case("pools: [{name: a, type: filesystem, path: /a, size: 1Gi}]", &["size", "type: image"])]
    #[case(
        "pools: [{name: a, type: image, path: /a, mountPoint: /a}]",
        &["mountPoint", "type: filesystem"]
    )]
    #[case(
        "pools: [{name: a, type: filesystem, path: /a, mountPoint: /b}]",
        &["mountPoint", "above"]
    )]
    #[case("\nlogFormat: xml", &["logFormat", "line 2", "text", "json"])]
    #[case(
        "storageClasses:\n- {name: a, default: maybe}",
        &["default", "line 2", "auto, true or false"]
    )]
    #[case(
        "storageClasses:\n- {name: a, reclaimPolicy: Recycle}",
        &["reclaimPolicy", "line 2", "Retain"]
    )]
    #[case(
        "storageClasses: [{name: a, annotations: {storageclass.kubernetes.io/is-default-class: x}}]",
        &["its key default"]
    )]
    #[case("storageClasses: [{name: a, annotations: {croft.local/x: x}}]", &["reserved"])]
    #[case("storageClasses: [{name: a}, {name: a}]", &["two storageClasses"])]
    #[case("storageClasses: [{name: a, default: auto}, {name: b, default: true}]", &["only one"])]
    #[case("pools: [{name: a, path: /a}]", &["missing", "type"])]
    #[case("pools: [{name: ../a, type: filesystem, path: /a}]", &["pool name"])]
    #[case("pools: [{name: a, type: image, path: /a, reserve: 10%}]", &["reserve", "512Mi"])]
    #[case(
        "pools: [{name: a, type: image, path: /a, overcommit: 0.5}]",
        &["overcommit", "from 1 to 100"]
    )]
    #[case("scan: {every: -1h}", &["-1h", "such as"])]
    #[case("scan: {every: ''}", &["such as"])]
    #[case("scan: {filesPerSecond: 0}", &["nonzero"])]
    #[case("pools: []", &["at least one"])]
    #[case("stateDir: state", &["absolute"])]
    #[case("stateDir: /a/../b", &["absolute"])]
    #[case("stateDir: /var/lib/croft/state", &["inside pool default"])]
    #[case("kubeletDir: /var/lib", &["inside kubeletDir"])]
    #[case(
        "pools: [{name: a, type: filesystem, path: /a}, {name: a, type: filesystem, path: /b}]",
        &["two pools"]
    )]
    #[case(
        "pools: [{name: a, type: filesystem, path: /a}, {name: b, type: filesystem, path: /a/b}]",
        &["overlap"]
    )]
    #[case("pools: [{name: a, type: image, path: /a, size: 0%}]", &["size", "1% to 100%"])]
    #[case("pools: [{name: a, type: image, path: /a, size: 101%}]", &["size", "1% to 100%"])]
    #[case("pools: [{name: a, type: device, path: /a}]", &["needs devices"])]
    #[case("pools: [{name: a, type: image, path: /a, devices: [/dev/a]}]", &["type: device"])]
    #[case("pools: [{name: a, type: device, path: /a, devices: [sdb]}]", &["in /dev"])]
    #[case("pools: [{name: a, type: device, path: /a, devices: [/dev/*/x]}]", &["last part"])]
    #[case("pools: [{name: a, type: device, path: /a, devices: ['/dev/[a']}]", &["malformed"])]
    #[case(
        "storageClasses: [{name: a, allowedTopologies: [{matchLabels: {a: b}}]}]",
        &["matchLabelExpressions"]
    )]
    #[case("maxKeepDeletedFor: week", &["week", "such as"])]
    fn says_what_is_wrong(#[case] text: &str, #[case] words: &[&str]) {
        let message = Settings::parse(text).unwrap_err().to_string();
        assert!(words.iter().all(|word| message.contains(word)), "{message}");
    }

    #[rstest]
    #[case("pools: [{name: a, type: device, path: /a, devices: [/dev/a]}]")]
    #[case("pools: [{name: a, type: image, path: /a, nodeSelector: {a: b}}]")]
    #[case("pools: [{name: a, type: image, path: /a, size: 50%}]")]
    #[case("pools: [{name: a, type: image, path: /a, retired: true}]")]
    #[case("maxKeepDeletedFor: 7d")]
    fn the_released_type_never_drops_a_setting(#[case] text: &str) {
        Settings::parse(text).unwrap();
        Config::parse(text).unwrap_err();
    }

    #[test]
    fn an_endless_file_is_refused() {
        let error = Config::load(Path::new("/dev/zero")).unwrap_err();
        assert!(format!("{error:#}").contains("larger than 256 KiB"));
    }

    #[test]
    fn a_parameter_may_be_a_bare_number() {
        let text = "storageClasses: [{name: a, parameters: {uid: 1000660000}}]";
        let config = Config::parse(text).unwrap();
        assert_eq!(config.storage_classes[0].parameters["uid"], "1000660000");
    }
}
