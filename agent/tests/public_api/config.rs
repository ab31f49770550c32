//! Pins the API of the configuration, StorageClass parameters and the crate root.

use std::{
    collections::BTreeMap,
    fmt::{Debug, Display},
    net::SocketAddr,
    num::NonZeroU32,
    path::{Path, PathBuf},
    time::Duration,
};

use croft_agent::{config, names, parameters, provisioner, quantity, volume};
use k8s_openapi::api::storage::v1::StorageClass;
use serde::{Serialize, de::DeserializeOwned};

use crate::AutoTraits;

fields! {
    config::ClassConfig {
        name: String,
        reclaim_policy: _,
        parameters: BTreeMap<String, String>,
        mount_options: Vec<String>,
    }
}
implements! {
    config::ClassConfig: Clone + Debug + Default + PartialEq + DeserializeOwned + AutoTraits
}
const _: fn(&config::ClassConfig, &[config::ClassConfig]) -> config::IsDefault =
    config::ClassConfig::is_default;

enumeration! {
    config::IsDefault {
        Auto = 0,
        Yes = 1,
        No = 2,
    }
}
implements! { config::IsDefault: Clone + Copy + Debug + PartialEq + DeserializeOwned + AutoTraits }

structure! {
    config::ScanConfig {
        every: Duration,
        files_per_second: NonZeroU32,
        repair: bool,
    }
}
implements! {
    config::ScanConfig: Clone + Copy + Debug + PartialEq + DeserializeOwned + Default + AutoTraits
}

structure! {
    config::Config {
        kubelet_dir: PathBuf,
        state_dir: PathBuf,
        host_root: PathBuf,
        pools: Vec<config::PoolConfig>,
        storage_classes: Vec<config::ClassConfig>,
        view_groups: Vec<String>,
        pod_security_labels: bool,
        storage_capacity: bool,
        scan: config::ScanConfig,
        csi_controller: bool,
        discovery_dir: Option<PathBuf>,
        import_folders: Vec<PathBuf>,
        import_root: PathBuf,
        log_format: config::LogFormat,
        listen: SocketAddr,
        source: String,
    }
}
implements! { config::Config: Clone + Debug + PartialEq + DeserializeOwned + Default + AutoTraits }
const _: fn(&Path) -> anyhow::Result<config::Config> = config::Config::load;
const _: fn(&str) -> anyhow::Result<config::Config> = config::Config::parse;
const _: fn(&config::Config, &Path) -> PathBuf = config::Config::on_host;

enumeration! { config::LogFormat { Text = 0, Json = 1 } }
implements! { config::LogFormat: Clone + Copy + Debug + PartialEq + DeserializeOwned + AutoTraits }

structure! {
    config::PoolConfig {
        name: String,
        kind: config::PoolKind,
        path: PathBuf,
        enforce: bool,
        size: Option<quantity::Bytes>,
        mount_point: Option<PathBuf>,
        reserve: quantity::Bytes,
        overcommit: f64,
    }
}
implements! { config::PoolConfig: Clone + Debug + PartialEq + DeserializeOwned + AutoTraits }

enumeration! { config::PoolKind { Filesystem = 0, Image = 1 } }
implements! { config::PoolKind: Clone + Copy + Debug + PartialEq + DeserializeOwned + AutoTraits }

structure! {
    parameters::Parameters {
        pools: Vec<usize>,
        isolated: bool,
        bytes_per_inode: quantity::Bytes,
        ownership: volume::Ownership,
        keep_deleted_for: Option<Duration>,
    }
}
implements! { parameters::Parameters: Debug + PartialEq + AutoTraits }
const _: fn(provisioner::parameters::Parameters) -> parameters::Parameters = |value| value;
const _: fn(&StorageClass, &[&str]) -> Result<parameters::Parameters, parameters::Invalid> =
    parameters::Parameters::of;
const _: fn(&parameters::Parameters, bool) -> volume::Mode = parameters::Parameters::mode;
const _: fn(
    &parameters::Parameters,
    volume::VolumeId,
    quantity::Bytes,
    bool,
    volume::Origin,
) -> volume::Request = parameters::Parameters::request;
const _: fn(&parameters::Parameters, quantity::Bytes, bool) -> quantity::Bytes =
    parameters::Parameters::largest;

enumeration! {
    parameters::Invalid {
        Key(String),
        Value(String, String, &'static str),
        Pool(String, String),
    }
}
implements! { parameters::Invalid: Debug + PartialEq + std::error::Error + Display + AutoTraits }
const _: fn(provisioner::parameters::Invalid) -> parameters::Invalid = |value| value;

structure! {
    croft_agent::Install {
        namespace: String,
        image: Option<String>,
        pod_name: Option<String>,
        pod_uid: Option<String>,
    }
}
implements! {
    croft_agent::Install: Clone + Debug + Default + clap::FromArgMatches + clap::Args + AutoTraits
}

const _: fn() = croft_agent::share_heap;

fn run(
    config: config::Config,
    node: names::Node,
    install: croft_agent::Install,
) -> impl Future<Output = anyhow::Result<()>> + Send {
    croft_agent::run(config, node, install)
}

/// `ReclaimPolicy` has no public path, so callers reach it through this field. A test in `values`
/// pins its variants.
fn reclaim_policy(
    class: config::ClassConfig,
) -> impl Copy + Debug + Default + PartialEq + Serialize + DeserializeOwned + AutoTraits {
    class.reclaim_policy
}
