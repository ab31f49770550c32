//! The configuration file.

use std::{
    collections::BTreeSet,
    fs::File,
    io::Read,
    net::SocketAddr,
    path::{Component, Path, PathBuf},
};

use anyhow::{Context, Result, anyhow, ensure};
use serde::{Deserialize, Deserializer, de::Error};

use crate::names::DEFAULT_POOL;

const MAX_BYTES: u64 = 256 << 10;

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
    /// The address of `/healthz` and `/readyz`.
    pub listen: SocketAddr,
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
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum PoolKind {
    /// A directory on a filesystem that the administrator mounts.
    Filesystem,
}

impl Default for Config {
    fn default() -> Self {
        let path = "/var/lib/croft".into();
        Self {
            kubelet_dir: "/var/lib/kubelet".into(),
            state_dir: "/var/lib/croft-state".into(),
            host_root: "/".into(),
            pools: vec![PoolConfig { name: DEFAULT_POOL.into(), kind: PoolKind::Filesystem, path, enforce: true }],
            listen: ([0, 0, 0, 0], 9809).into(),
        }
    }
}

impl Config {
    pub fn load(path: &Path) -> Result<Self> {
        let read = || {
            let mut bytes = Vec::new();
            File::open(path)?.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
            ensure!(bytes.len() as u64 <= MAX_BYTES, "it is larger than {} KiB", MAX_BYTES >> 10);
            Self::parse(str::from_utf8(&bytes)?)
        };
        read().with_context(|| format!("cannot use the configuration file {}", path.display()))
    }

    pub fn parse(text: &str) -> Result<Self> {
        let text = text.trim_start_matches('\u{feff}');
        let config: Option<Self> = serde_saphyr::from_str(text).map_err(|error| anyhow!("{error}"))?;
        let config = config.unwrap_or_default();
        ensure!(!config.pools.is_empty(), "pools is empty: list at least one");
        let mut names = BTreeSet::new();
        for (index, PoolConfig { name, path, .. }) in config.pools.iter().enumerate() {
            ensure!(names.insert(name), "two pools are named {name}");
            ensure!(
                !config.state_dir.starts_with(path),
                "stateDir is inside pool {name}: it must stay behind when the pool's disk goes missing"
            );
            ensure!(!path.starts_with(&config.kubelet_dir), "pool {name} is inside kubeletDir, which kubelet cleans");
            for other in &config.pools[..index] {
                let overlap = path.starts_with(&other.path) || other.path.starts_with(path);
                ensure!(!overlap, "the paths of pools {} and {name} overlap", other.name);
            }
        }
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

/// Drops `.` and doubled or trailing slashes. `..` is refused: through a link it means something else.
fn absolute<'de, D: Deserializer<'de>>(deserializer: D) -> Result<PathBuf, D::Error> {
    let path = PathBuf::from(String::deserialize(deserializer)?);
    if !path.is_absolute() || path.components().any(|part| part == Component::ParentDir) {
        return Err(D::Error::custom(format!("{} must be an absolute path without ..", path.display())));
    }
    Ok(path.components().collect())
}

fn pool_name<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    let name = String::deserialize(deserializer)?;
    if !(1..=63).contains(&name.len()) || !name.bytes().all(|b| matches!(b, b'a'..=b'z' | b'0'..=b'9' | b'-')) {
        return Err(D::Error::custom(format!("pool name {name:?} must be 1 to 63 of a-z, 0-9 and -")));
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
    #[case("\u{feff}kubeletDir: /var//lib/./kubelet/\r\nhostRoot: /\r\n")]
    #[case("pools: [{name: default, type: filesystem, path: /var/lib/croft}]")]
    fn amounts_to_the_defaults(#[case] text: &str) {
        let config = Config::parse(text).unwrap();
        assert_eq!(config, Config::default());
        assert_eq!(config.kubelet_dir.as_os_str(), "/var/lib/kubelet");
    }

    #[rstest]
    #[case("hostRoot: /\nkubletDir: /k", &["kubletDir", "line 2", "stateDir"])]
    #[case("pools:\n- name: a\n  type: image\n  path: /a", &["image", "line 3", "filesystem"])]
    #[case("pools: [{name: a, path: /a}]", &["missing", "type"])]
    #[case("pools: [{name: ../a, type: filesystem, path: /a}]", &["pool name"])]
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
        assert!(format!("{:#}", Config::load(Path::new("/dev/zero")).unwrap_err()).contains("larger than 256 KiB"));
    }
}
