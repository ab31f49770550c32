//! The configuration file.

mod class;
mod scan;

use std::{
    collections::BTreeSet,
    fs::File,
    io::Read,
    net::SocketAddr,
    path::{Component, Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, ensure};
use serde::{Deserialize, Deserializer, de::Error};

pub use self::{
    class::{ClassConfig, IsDefault},
    scan::ScanConfig,
};
use crate::{names::DEFAULT_POOL, quantity::Bytes};

const MAX_BYTES: u64 = 256 << 10;
/// A little above the smallest filesystem that `mkfs.xfs` makes.
pub const MIN_IMAGE: Bytes = Bytes(320 << 20);

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Config {
    /// Kubelet's root directory, which the agent must see at the same path as the host.
    #[serde(deserialize_with = "absolute")]
    pub kubelet_dir: PathBuf,
    /// Where the host remembers which disk each pool is.
    #[serde(deserialize_with = "absolute")]
    pub state_dir: PathBuf,
    /// The prefix under which the agent sees the host's pools and state folder.
    #[serde(deserialize_with = "absolute")]
    pub host_root: PathBuf,
    pub pools: Vec<PoolConfig>,
    pub storage_classes: Vec<ClassConfig>,
    /// The groups that are bound to the ClusterRole `croft-view`.
    pub view_groups: Vec<String>,
    /// Whether to keep croft's namespace labelled as one that admits privileged pods.
    pub pod_security_labels: bool,
    /// Whether the scheduler places claims only on nodes that report room for them.
    pub storage_capacity: bool,
    pub scan: ScanConfig,
    /// Whether the CSI socket also serves the Controller service.
    pub csi_controller: bool,
    /// The folder with the configuration of static discovery, which is off without one.
    #[serde(deserialize_with = "some_absolute")]
    pub discovery_dir: Option<PathBuf>,
    /// The folders of the host that `kubectl croft import` may read, and the prefix under which the agent sees them.
    #[serde(deserialize_with = "all_absolute")]
    pub import_folders: Vec<PathBuf>,
    #[serde(deserialize_with = "absolute")]
    pub import_root: PathBuf,
    pub log_format: LogFormat,
    /// The address of `/healthz`, `/readyz` and `/metrics`.
    pub listen: SocketAddr,
    /// The file's text as it was loaded.
    #[serde(skip)]
    pub source: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum LogFormat {
    Text,
    Json,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct PoolConfig {
    #[serde(deserialize_with = "pool_name")]
    pub name: String,
    #[serde(rename = "type")]
    pub kind: PoolKind,
    #[serde(deserialize_with = "absolute")]
    pub path: PathBuf,
    /// Whether to refuse volumes whose size the filesystem would not enforce.
    #[serde(default = "enforced")]
    pub enforce: bool,
    /// The size of an image. Without it, the size is chosen once, from the free space.
    #[serde(default, deserialize_with = "image_size")]
    pub size: Option<Bytes>,
    /// Where a filesystem's disk is mounted: `path`, or a folder above it.
    #[serde(default, deserialize_with = "some_absolute")]
    pub mount_point: Option<PathBuf>,
    /// Space that is never promised.
    #[serde(default, deserialize_with = "reserve")]
    pub reserve: Bytes,
    /// How many times over the pool's space may be promised.
    #[serde(default = "once", deserialize_with = "overcommit")]
    pub overcommit: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum PoolKind {
    /// A directory on a filesystem that the administrator mounts.
    Filesystem,
    /// An XFS image file that the agent makes and mounts.
    Image,
}

impl Default for Config {
    fn default() -> Self {
        let pool = PoolConfig {
            name: DEFAULT_POOL.into(),
            kind: PoolKind::Filesystem,
            path: "/var/lib/croft".into(),
            enforce: true,
            size: None,
            mount_point: None,
            reserve: Bytes(0),
            overcommit: once(),
        };
        Self {
            kubelet_dir: "/var/lib/kubelet".into(),
            state_dir: "/var/lib/croft-state".into(),
            host_root: "/".into(),
            pools: vec![pool],
            storage_classes: vec![ClassConfig::local()],
            view_groups: Vec::new(),
            pod_security_labels: true,
            storage_capacity: true,
            scan: ScanConfig::default(),
            csi_controller: false,
            discovery_dir: None,
            import_folders: Vec::new(),
            import_root: "/".into(),
            log_format: LogFormat::Text,
            source: String::new(),
            listen: ([0, 0, 0, 0], 9809).into(),
        }
    }
}

impl Config {
    pub fn load(path: &Path) -> Result<Self> {
        let read = || {
            let mut bytes = Vec::new();
            File::open(path)?
                .take(MAX_BYTES + 1)
                .read_to_end(&mut bytes)?;
            ensure!(
                bytes.len() as u64 <= MAX_BYTES,
                "it is larger than {} KiB",
                MAX_BYTES >> 10
            );
            let source = String::from_utf8(bytes)?;
            Self::parse(&source).map(|config| Self { source, ..config })
        };
        read().with_context(|| format!("cannot use the configuration file {}", path.display()))
    }

    pub fn parse(text: &str) -> Result<Self> {
        let text = text.trim_start_matches('\u{feff}');
        let config: Option<Self> =
            serde_saphyr::from_str(text).map_err(|error| anyhow!("{error}"))?;
        let config = config.unwrap_or_default();
        ensure!(
            !config.pools.is_empty(),
            "pools is empty: list at least one"
        );
        let mut names = BTreeSet::new();
        for (
            index,
            PoolConfig {
                name,
                kind,
                path,
                size,
                mount_point,
                ..
            },
        ) in config.pools.iter().enumerate()
        {
            ensure!(names.insert(name), "two pools are named {name}");
            ensure!(
                size.is_none() || *kind == PoolKind::Image,
                "pool {name} has a size, which needs type: image"
            );
            if let Some(point) = mount_point {
                ensure!(
                    *kind == PoolKind::Filesystem,
                    "pool {name} has a mountPoint, which needs type: filesystem"
                );
                ensure!(
                    path.starts_with(point),
                    "the mountPoint of pool {name} must be its path or a folder above it"
                );
            }
            ensure!(
                !config.state_dir.starts_with(path),
                "stateDir is inside pool {name}: it must stay behind when the pool's disk goes missing"
            );
            ensure!(
                !path.starts_with(&config.kubelet_dir),
                "pool {name} is inside kubeletDir, which kubelet cleans"
            );
            for other in &config.pools[..index] {
                let overlap = path.starts_with(&other.path) || other.path.starts_with(path);
                ensure!(
                    !overlap,
                    "the paths of pools {} and {name} overlap",
                    other.name
                );
            }
        }
        class::check(&config.storage_classes)?;
        Ok(config)
    }

    /// Where the agent finds a path of the host.
    pub fn on_host(&self, path: &Path) -> PathBuf {
        self.host_root.join(path.strip_prefix("/").unwrap_or(path))
    }
}

fn enforced() -> bool {
    true
}

fn once() -> f64 {
    1.0
}

fn overcommit<'de, D: Deserializer<'de>>(deserializer: D) -> Result<f64, D::Error> {
    match f64::deserialize(deserializer)? {
        ratio if (1.0..=100.0).contains(&ratio) => Ok(ratio),
        ratio => Err(D::Error::custom(format!(
            "overcommit is {ratio}; use a ratio from 1 to 100, such as 1.5"
        ))),
    }
}

fn reserve<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Bytes, D::Error> {
    String::deserialize(deserializer)?
        .parse()
        .map_err(|error| D::Error::custom(format!("reserve {error}")))
}

/// Drops `.` and doubled or trailing slashes. `..` is refused: through a link it means something else.
fn absolute<'de, D: Deserializer<'de>>(deserializer: D) -> Result<PathBuf, D::Error> {
    let path = PathBuf::from(String::deserialize(deserializer)?);
    if !path.is_absolute() || path.components().any(|part| part == Component::ParentDir) {
        return Err(D::Error::custom(format!(
            "{} must be an absolute path without ..",
            path.display()
        )));
    }
    Ok(path.components().collect())
}

fn some_absolute<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<PathBuf>, D::Error> {
    absolute(deserializer).map(Some)
}

fn all_absolute<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<PathBuf>, D::Error> {
    #[derive(Deserialize)]
    struct Absolute(#[serde(deserialize_with = "absolute")] PathBuf);
    Ok(Vec::<Absolute>::deserialize(deserializer)?
        .into_iter()
        .map(|path| path.0)
        .collect())
}

fn image_size<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Bytes>, D::Error> {
    match String::deserialize(deserializer)?.parse::<Bytes>() {
        Ok(size) if size >= MIN_IMAGE => Ok(Some(size.round_up(1 << 20))),
        Ok(size) => Err(D::Error::custom(format!(
            "size is {size}, and must be at least {MIN_IMAGE}"
        ))),
        Err(error) => Err(D::Error::custom(format!("size {error}"))),
    }
}

fn pool_name<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    let name = String::deserialize(deserializer)?;
    if !(1..=63).contains(&name.len())
        || !name
            .bytes()
            .all(|b| matches!(b, b'a'..=b'z' | b'0'..=b'9' | b'-'))
    {
        return Err(D::Error::custom(format!(
            "pool name {name:?} must be 1 to 63 of a-z, 0-9 and -"
        )));
    }
    Ok(name)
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
    fn amounts_to_the_defaults(#[case] text: &str) {
        let config = Config::parse(text).unwrap();
        assert_eq!(config, Config::default());
        assert_eq!(config.kubelet_dir.as_os_str(), "/var/lib/kubelet");
    }

    #[rstest]
    #[case("hostRoot: /\nkubletDir: /k", &["kubletDir", "line 2", "stateDir"])]
    #[case("pools:\n- name: a\n  type: lvm\n  path: /a", &["type: lvm", "line 3", "filesystem", "image"])]
    #[case("pools:\n- {name: a, type: image, path: /a, size: 1Mi}", &["size", "line 2", "at least 320Mi"])]
    #[case("pools:\n- {name: a, type: image, path: /a, size: big}", &["size", "line 2", "512Mi"])]
    #[case("pools: [{name: a, type: filesystem, path: /a, size: 1Gi}]", &["size", "type: image"])]
    #[case("pools: [{name: a, type: image, path: /a, mountPoint: /a}]", &["mountPoint", "type: filesystem"])]
    #[case("pools: [{name: a, type: filesystem, path: /a, mountPoint: /b}]", &["mountPoint", "above"])]
    #[case("\nlogFormat: xml", &["logFormat", "line 2", "text", "json"])]
    #[case("storageClasses:\n- {name: a, default: maybe}", &["default", "line 2", "auto, true or false"])]
    #[case("storageClasses:\n- {name: a, reclaimPolicy: Recycle}", &["reclaimPolicy", "line 2", "Retain"])]
    #[case("storageClasses: [{name: a}, {name: a}]", &["two storageClasses"])]
    #[case("storageClasses: [{name: a, default: auto}, {name: b, default: true}]", &["only one"])]
    #[case("pools: [{name: a, path: /a}]", &["missing", "type"])]
    #[case("pools: [{name: ../a, type: filesystem, path: /a}]", &["pool name"])]
    #[case("pools: [{name: a, type: image, path: /a, reserve: 10%}]", &["reserve", "512Mi"])]
    #[case("pools: [{name: a, type: image, path: /a, overcommit: 0.5}]", &["overcommit", "from 1 to 100"])]
    #[case("scan: {every: -1h}", &["-1h", "such as"])]
    #[case("scan: {filesPerSecond: 0}", &["nonzero"])]
    #[case("pools: []", &["at least one"])]
    #[case("stateDir: state", &["absolute"])]
    #[case("stateDir: /a/../b", &["absolute"])]
    #[case("stateDir: /var/lib/croft/state", &["inside pool default"])]
    #[case("kubeletDir: /var/lib", &["inside kubeletDir"])]
    #[case("pools: [{name: a, type: filesystem, path: /a}, {name: a, type: filesystem, path: /b}]", &["two pools"])]
    #[case("pools: [{name: a, type: filesystem, path: /a}, {name: b, type: filesystem, path: /a/b}]", &["overlap"])]
    fn says_what_is_wrong(#[case] text: &str, #[case] words: &[&str]) {
        let message = Config::parse(text).unwrap_err().to_string();
        assert!(words.iter().all(|word| message.contains(word)), "{message}");
    }

    #[test]
    fn an_endless_file_is_refused() {
        assert!(
            format!("{:#}", Config::load(Path::new("/dev/zero")).unwrap_err())
                .contains("larger than 256 KiB")
        );
    }
}
