//! Pins the API of the admin socket and its protocol.

use std::{
    collections::BTreeMap,
    fmt::{Debug, Display},
    path::PathBuf,
};

use croft_agent::{
    admin::{self, protocol},
    config, discovery, pool, quantity, volume,
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;
use uuid::Uuid;

use crate::AutoTraits;

enumeration! {
    protocol::Request {
        Report,
        Pool(protocol::Work),
        CleanDisk { identity: String },
    }
}
implements! { protocol::Request: Clone + Debug + Serialize + DeserializeOwned + AutoTraits }

enumeration! {
    protocol::Work {
        Measure { path: PathBuf, parameters: BTreeMap<String, String> },
        Import(Box<protocol::Import>),
        Keep { volume: protocol::Address },
        Shrink { volume: protocol::Address, size: quantity::Bytes },
        Purge { volume: protocol::Address, pv_uid: Option<String> },
        Accept { pool: String, found: Option<Uuid> },
    }
}
implements! { protocol::Work: Clone + Debug + Serialize + DeserializeOwned + AutoTraits }

structure! {
    protocol::Import {
        handle: volume::VolumeId,
        path: PathBuf,
        size: quantity::Bytes,
        parameters: BTreeMap<String, String>,
        origin: volume::Origin,
        seal: bool,
        allow_empty: bool,
    }
}
implements! { protocol::Import: Clone + Debug + Serialize + DeserializeOwned + AutoTraits }

structure! {
    protocol::Address {
        pool: String,
        pool_uuid: Uuid,
        handle: volume::VolumeId,
    }
}
implements! {
    protocol::Address: Clone + Debug + PartialEq + Serialize + DeserializeOwned + AutoTraits
}

enumeration! {
    protocol::Line {
        Working { seconds: u64, bytes: Option<(String, quantity::Bytes, quantity::Bytes)> },
        Done(Value),
        Failed(protocol::Failure),
    }
}
implements! { protocol::Line: Debug + Serialize + DeserializeOwned + AutoTraits }

structure! {
    protocol::Failure {
        message: String,
        busy: bool,
        too_small: bool,
    }
}
implements! {
    protocol::Failure: Debug + Serialize + DeserializeOwned + std::error::Error + Display
        + AutoTraits
}

structure! { protocol::Measured { used: volume::Amount, smallest: quantity::Bytes } }
implements! { protocol::Measured: Debug + Serialize + DeserializeOwned + AutoTraits }

structure! {
    protocol::Report {
        version: String,
        problems: Vec<String>,
        pools: Vec<protocol::PoolReport>,
        withheld: Vec<discovery::Withheld>,
    }
}
implements! {
    protocol::Report: Clone + Debug + Default + Serialize + DeserializeOwned + AutoTraits
}

structure! {
    protocol::PoolReport {
        name: String,
        path: PathBuf,
        enforce: bool,
        expected: Option<Uuid>,
        found: Option<Uuid>,
        problem: Option<String>,
        space: Option<protocol::Space>,
        volumes: Vec<protocol::Volume>,
        damaged: BTreeMap<volume::VolumeId, String>,
    }
}
implements! {
    protocol::PoolReport: Clone + Debug + Default + Serialize + DeserializeOwned + AutoTraits
}

structure! {
    protocol::Space {
        size: quantity::Bytes,
        used: quantity::Bytes,
        promised: quantity::Bytes,
        room: quantity::Bytes,
    }
}
implements! {
    protocol::Space: Clone + Copy + Debug + Default + Serialize + DeserializeOwned + AutoTraits
}

structure! {
    protocol::Volume {
        pool: String,
        pool_uuid: Uuid,
        fs_type: Option<String>,
        record: volume::Record,
        used: Option<volume::Amount>,
        mounted: bool,
    }
}
implements! {
    protocol::Volume: Clone + Debug + Serialize + DeserializeOwned + From<pool::Stored> + AutoTraits
}
const _: fn(&protocol::Volume) -> protocol::Address = protocol::Volume::address;
const _: fn(&protocol::Volume) -> pool::Stored = protocol::Volume::stored;

const _: fn(&config::Config, &str) -> anyhow::Result<()> = admin::relay;
