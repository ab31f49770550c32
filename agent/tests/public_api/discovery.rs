//! Pins the API of the discovery of static disks.

use std::{
    collections::BTreeMap,
    fmt::Debug,
    path::{Path, PathBuf},
    sync::atomic::AtomicBool,
    time::Duration,
};

use croft_agent::{admin, discovery, mount, quantity};
use k8s_openapi::api::core::v1::{NodeSelectorTerm, Toleration};
use serde::{Serialize, de::DeserializeOwned};

use crate::AutoTraits;

structure! {
    discovery::Withheld {
        volume: String,
        path: PathBuf,
        identity: String,
        size: quantity::Bytes,
        reason: String,
    }
}
implements! { discovery::Withheld: Clone + Debug + Serialize + DeserializeOwned + AutoTraits }
const _: fn(admin::protocol::Withheld) -> discovery::Withheld = |value| value;

enumeration! {
    discovery::cleaner::Cleaner {
        Zero,
        Signatures,
        Discard,
        Overwrite { random: u32, zeros: u32 },
        Command(Vec<String>),
    }
}
implements! { discovery::cleaner::Cleaner: Clone + Debug + PartialEq + AutoTraits }
const _: fn(&[String]) -> anyhow::Result<discovery::cleaner::Cleaner> =
    discovery::cleaner::Cleaner::parse;
const _: fn(
    &discovery::cleaner::Cleaner,
    &discovery::disk::Disk,
    Duration,
    &AtomicBool,
) -> anyhow::Result<()> = discovery::cleaner::Cleaner::clean;

const _: fn(&discovery::disk::Disk) -> &'static str = discovery::cleaner::variable;
const _: fn(&Path, &str, &[String]) -> anyhow::Result<()> = discovery::cleaner::clean_device;

structure! {
    discovery::disk::Disk {
        path: PathBuf,
        identity: String,
        drive: Option<String>,
        size: u64,
        device: u64,
        whole: Option<u64>,
        root: Option<PathBuf>,
    }
}
implements! { discovery::disk::Disk: Clone + Debug + Default + PartialEq + AutoTraits }
const _: fn(&Path, &[mount::table::Mount]) -> anyhow::Result<Option<discovery::disk::Disk>> =
    discovery::disk::Disk::at;
const _: fn(&discovery::disk::Disk, &discovery::disk::Disk) -> bool =
    discovery::disk::Disk::overlaps;
const _: fn(&discovery::disk::Disk, &str) -> bool = discovery::disk::Disk::shares_drive_with;
const _: fn(&discovery::disk::Disk) -> Option<String> = discovery::disk::Disk::writes;
const _: fn(&discovery::disk::Disk) -> bool = discovery::disk::Disk::is_claimed;
const _: fn(&discovery::disk::Disk, u64) -> bool = discovery::disk::Disk::covers;
const _: fn(&discovery::disk::Disk, &Path, &str) -> anyhow::Result<()> =
    discovery::disk::Disk::check_idle;
const _: fn(&discovery::disk::Disk) -> anyhow::Result<discovery::disk::Content> =
    discovery::disk::Disk::content;
const _: fn(&discovery::disk::Disk, u64) -> anyhow::Result<Option<u64>> =
    discovery::disk::Disk::find_data;

structure! { discovery::disk::Content { holds: Option<&'static str>, sample: Option<String> } }
implements! { discovery::disk::Content: Clone + Debug + Default + PartialEq + AutoTraits }

const _: fn(discovery::settings::Files) -> BTreeMap<String, String> = |value| value;

structure! {
    discovery::settings::Settings {
        classes: Vec<discovery::settings::Class>,
        node_labels: Vec<String>,
        labels: BTreeMap<String, String>,
        jobs: bool,
        job_tolerations: Vec<Toleration>,
        cleaner_timeout: Duration,
        node_name_only: bool,
        owner_reference: bool,
        alpha_annotation: bool,
        taint: Option<String>,
        warnings: Vec<String>,
    }
}
implements! { discovery::settings::Settings: Clone + Debug + Default + PartialEq + AutoTraits }
const _: fn(&discovery::settings::Files) -> anyhow::Result<discovery::settings::Settings> =
    discovery::settings::Settings::parse;
const _: fn(&discovery::settings::Settings, &str) -> bool =
    discovery::settings::Settings::has_class;

structure! {
    discovery::settings::Class {
        name: String,
        host_dir: PathBuf,
        mount_dir: PathBuf,
        cleaner: discovery::cleaner::Cleaner,
        command: Vec<String>,
        block: bool,
        fs_type: Option<String>,
        pattern: String,
        selector: Vec<NodeSelectorTerm>,
        access_mode: String,
    }
}
implements! { discovery::settings::Class: Clone + Debug + PartialEq + AutoTraits }

const _: fn(&Path) -> anyhow::Result<discovery::settings::Files> = discovery::settings::read;
