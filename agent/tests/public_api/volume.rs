//! Pins the API of names, sizes and volume records.

use std::{
    fmt::{Debug, Display},
    hash::Hash,
    path::PathBuf,
    str::FromStr,
    time::Duration,
};

use croft_agent::{names, quantity, volume};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Map, Value};

use crate::AutoTraits;

structure! { names::Node { name: String, topology: String } }
implements! { names::Node: Clone + Debug + AutoTraits }
const _: fn(String) -> names::Node = names::Node::new;

fn names_hash(text: &(impl AsRef<[u8]> + ?Sized)) -> String {
    names::hash(text)
}

structure! { quantity::Bytes { 0: u64 } }
const _: fn(u64) -> quantity::Bytes = quantity::Bytes;
implements! {
    quantity::Bytes: Clone + Copy + Debug + Default + PartialEq + Eq + PartialOrd + Ord + Serialize
        + DeserializeOwned + FromStr<Err = quantity::Error> + Display + AutoTraits
}
const _: quantity::Bytes = quantity::Bytes::MAX;
const _: fn(quantity::Bytes, u64) -> quantity::Bytes = quantity::Bytes::round_up;

enumeration! {
    quantity::Error {
        Malformed(String),
        Negative(String),
        TooLarge(String),
    }
}
implements! { quantity::Error: Debug + PartialEq + Eq + std::error::Error + Display + AutoTraits }

implements! {
    volume::VolumeId: Clone + Debug + PartialEq + Eq + PartialOrd + Ord + Hash + Serialize
        + DeserializeOwned + TryFrom<String, Error = volume::InvalidId> + Display + AutoTraits
}
const _: fn(&str) -> Result<volume::VolumeId, volume::InvalidId> = volume::VolumeId::new;
const _: fn(&volume::VolumeId) -> &str = volume::VolumeId::as_str;

implements! { volume::InvalidId: Debug + std::error::Error + Display + AutoTraits }

structure! { volume::ProjectId { 0: u32 } }
const _: fn(u32) -> volume::ProjectId = volume::ProjectId;
implements! {
    volume::ProjectId: Clone + Copy + Debug + PartialEq + Eq + PartialOrd + Ord + Serialize
        + DeserializeOwned + AutoTraits
}

structure! { volume::Amount { bytes: quantity::Bytes, inodes: u64 } }
implements! {
    volume::Amount: Clone + Copy + Debug + Default + PartialEq + Eq + Serialize + DeserializeOwned
        + AutoTraits
}
const _: fn(quantity::Bytes, quantity::Bytes) -> volume::Amount = volume::Amount::for_size;
const _: fn(volume::Amount, quantity::Bytes) -> quantity::Bytes = volume::Amount::smallest_size;

enumeration! {
    volume::State {
        Creating = 0,
        Complete = 1,
        Deleting = 2,
    }
}
implements! {
    volume::State: Clone + Copy + Debug + PartialEq + Eq + Serialize + DeserializeOwned + AutoTraits
}

enumeration! {
    volume::Mode {
        Directory = 0,
        Block = 1,
        Image = 2,
    }
}
implements! {
    volume::Mode: Clone + Copy + Debug + PartialEq + Eq + Serialize + DeserializeOwned + AutoTraits
}
const _: fn(volume::Mode) -> &'static str = volume::Mode::kind;
const _: fn(volume::Mode) -> quantity::Bytes = volume::Mode::smallest;
const _: fn(volume::Mode, quantity::Bytes) -> quantity::Bytes = volume::Mode::bytes_per_inode;

structure! {
    volume::Claim {
        namespace: String,
        name: String,
        uid: String,
    }
}
implements! {
    volume::Claim: Clone + Debug + Default + PartialEq + Eq + Serialize + DeserializeOwned
        + AutoTraits
}

structure! {
    volume::Origin {
        claim: volume::Claim,
        class: String,
        node: String,
        access_modes: Vec<String>,
        reclaim_policy: String,
        mount_options: Vec<String>,
    }
}
implements! {
    volume::Origin: Clone + Debug + Default + PartialEq + Eq + Serialize + DeserializeOwned
        + AutoTraits
}

structure! {
    volume::Ownership {
        uid: u32,
        gid: u32,
        permissions: u32,
    }
}
implements! {
    volume::Ownership: Clone + Copy + Debug + PartialEq + Eq + Serialize + DeserializeOwned
        + Default + AutoTraits
}

structure! {
    volume::Request {
        handle: volume::VolumeId,
        mode: volume::Mode,
        size: quantity::Bytes,
        bytes_per_inode: quantity::Bytes,
        ownership: volume::Ownership,
        keep_deleted_for: Option<Duration>,
        origin: volume::Origin,
    }
}
implements! { volume::Request: Clone + Debug + PartialEq + Eq + AutoTraits }

structure! {
    volume::Imported {
        source: PathBuf,
        inode: u64,
        verified: Option<String>,
    }
}
implements! {
    volume::Imported: Clone + Debug + PartialEq + Eq + Serialize + DeserializeOwned + AutoTraits
}

structure! { volume::Cloned { source: volume::VolumeId, overhead: quantity::Bytes } }
implements! {
    volume::Cloned: Clone + Debug + PartialEq + Eq + Serialize + DeserializeOwned + AutoTraits
}

structure! {
    volume::Record {
        format: u32,
        state: volume::State,
        handle: volume::VolumeId,
        mode: volume::Mode,
        project_id: volume::ProjectId,
        limit: volume::Amount,
        bytes_per_inode: quantity::Bytes,
        ownership: volume::Ownership,
        origin: volume::Origin,
        pv_uid: Option<String>,
        exposed: bool,
        keep_deleted_seconds: Option<u64>,
        deleted_at: Option<u64>,
        imported: Option<volume::Imported>,
        cloned: Option<volume::Cloned>,
        later: Map<String, Value>,
    }
}
implements! {
    volume::Record: Clone + Debug + PartialEq + Eq + Serialize + DeserializeOwned + AutoTraits
}
const _: u32 = volume::Record::FORMAT;
const _: fn(&volume::Request, volume::ProjectId, volume::Amount) -> volume::Record =
    volume::Record::new;
const _: fn(&volume::Record) -> volume::Amount = volume::Record::quota;
const _: fn(&volume::Record) -> bool = volume::Record::has_content_from_croft;
const _: fn(&volume::Record) -> Option<u64> = volume::Record::expires_at;
const _: fn(&volume::Record) -> bool = volume::Record::is_standalone;
