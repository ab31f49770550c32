//! Pins the API of the pools.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::{Debug, Display},
    io,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use croft_agent::{config, mount, pool, pools, quantity, volume};
use uuid::Uuid;

use crate::AutoTraits;

structure! {
    pool::Error {
        pool: String,
        path: PathBuf,
        fault: pool::Fault,
    }
}
implements! { pool::Error: Debug + std::error::Error + Display + Send + Sync + Unpin }
implements! { tonic::Status: From<pool::Error> }
const _: fn(&pool::Error) -> String = pool::Error::cause;

enumeration! {
    pool::Fault {
        NoDirectory,
        Missing(Uuid),
        Swapped { expected: Uuid, found: Uuid },
        Unconfirmed,
        NotMounted(PathBuf),
        ReadOnly,
        Failed(String, io::Error),
        Hung(Duration),
        Image(PathBuf, String),
        BadIdentity { file: String, problem: String },
        NotEnforced(&'static str),
        NotCounted,
        SharedFilesystem(String),
        NoRoom {
            wanted: quantity::Bytes,
            largest: quantity::Bytes,
            total: quantity::Bytes,
            promised: quantity::Bytes,
        },
        TooSmall(volume::VolumeId, quantity::Bytes),
        NotAllocated(quantity::Bytes),
        NoProjectId,
        LimitIgnored { set: volume::Amount, read: volume::Amount },
        NoVolume(volume::VolumeId),
        SetAside(volume::VolumeId, String),
        Twin { id: volume::VolumeId, twin: volume::VolumeId, free: u32 },
        DataMissing(volume::VolumeId),
        FileMissing(volume::VolumeId),
        Untagged(volume::VolumeId, u32),
        Incomplete(volume::VolumeId),
        Deleting(volume::VolumeId),
        Busy(volume::VolumeId),
        Mounted(volume::VolumeId, PathBuf),
        SourceInUse(volume::VolumeId, PathBuf),
        Kept(volume::VolumeId, &'static str),
        Draining(volume::VolumeId, volume::Amount),
        Io { action: String, cause: io::Error },
    }
}
implements! { pool::Fault: Debug + std::error::Error + Display + Send + Sync + Unpin }
const _: fn(&pool::Fault) -> &'static str = pool::Fault::reason;
const _: fn(&pool::Fault) -> bool = pool::Fault::rules_out_node;

implements! { pool::Progress: Default + AutoTraits }
const _: fn(&pool::Progress) -> Option<(&'static str, quantity::Bytes, quantity::Bytes)> =
    pool::Progress::read;

implements! { pool::Source: AutoTraits }
const _: fn(&config::Config, &Path) -> anyhow::Result<pool::Source> = pool::Source::open;
const _: fn(&pool::Source) -> io::Result<bool> = pool::Source::is_empty;

const _: fn(quantity::Bytes, quantity::Bytes) -> quantity::Bytes = pool::largest_volume;

fields! {
    pool::Scan {
        done: bool,
        seen: u64,
        strays: u64,
        repaired: u64,
        example: Option<String>,
        too_deep: u64,
    }
}
implements! { pool::Scan: Debug + Default + AutoTraits }

enumeration! {
    pool::Damage {
        Record = 0,
        Directory = 1,
        Project = 2,
    }
}
implements! { pool::Damage: Clone + Copy + Debug + PartialEq + AutoTraits }

structure! {
    pool::Survey {
        size: quantity::Bytes,
        used: quantity::Bytes,
        promised: quantity::Bytes,
        room: quantity::Bytes,
        exhausted: Option<&'static str>,
        volumes: Vec<(volume::Record, Option<volume::Amount>)>,
        untidy: BTreeSet<volume::VolumeId>,
        damaged: BTreeMap<volume::VolumeId, (pool::Damage, String)>,
    }
}
implements! { pool::Survey: Clone + Debug + AutoTraits }

structure! {
    pool::Vitals {
        used: volume::Amount,
        limit: volume::Amount,
        directory: (u64, u64),
    }
}
implements! { pool::Vitals: AutoTraits }

implements! { pool::Pool: AutoTraits }
const _: fn(
    &pool::Pool,
    &volume::Request,
    &pool::Pool,
    &volume::VolumeId,
) -> Result<pool::Stored, pool::Error> = pool::Pool::create_from;
const _: fn(
    &pool::Pool,
    &volume::Request,
    &pool::Source,
    bool,
    &pool::Progress,
) -> Result<pool::Stored, pool::Error> = pool::Pool::import;

fn pool_probe<T: Send + 'static>(
    pool: &Arc<pool::Pool>,
    operation: impl FnOnce(&pool::Pool) -> Result<T, pool::Error> + Send + 'static,
) -> Result<T, pool::Error> {
    pool::Pool::probe::<T>(pool, operation)
}

const _: fn(&pool::Pool) -> Result<(Option<Uuid>, Option<Uuid>), pool::Error> =
    pool::Pool::identities;
const _: fn(&pool::Pool, &volume::VolumeId) -> Result<pool::Stored, pool::Error> = pool::Pool::keep;
const _: fn(&pool::Pool, &volume::VolumeId, quantity::Bytes) -> Result<pool::Stored, pool::Error> =
    pool::Pool::shrink;
const _: fn(&pool::Pool, Option<Uuid>) -> Result<Uuid, pool::Error> = pool::Pool::accept;
const _: fn(&pool::Pool, &volume::VolumeId, &mut pool::Scan, u32, bool) -> Result<(), pool::Error> =
    pool::Pool::scan;
const _: fn(&pool::Pool) -> Result<pool::Survey, pool::Error> = pool::Pool::survey;
const _: fn(&pool::Pool, &volume::VolumeId) -> Result<pool::Vitals, pool::Error> =
    pool::Pool::vitals;
const _: fn(&pool::Pool, &volume::VolumeId) -> Result<Vec<u64>, pool::Error> =
    pool::Pool::devices_of;
const _: fn(&pool::Pool, &volume::VolumeId) -> Result<bool, pool::Error> = pool::Pool::is_idle;
const _: fn(&pool::Pool) -> &str = pool::Pool::name;
const _: fn(&pool::Pool, BTreeSet<Uuid>) = pool::Pool::witness;
const _: fn(&pool::Pool) -> Result<(), pool::Error> = pool::Pool::check;
const _: fn(&pool::Pool) -> Result<(), pool::Error> = pool::Pool::fit_image;
const _: fn(&pool::Pool) -> Result<quantity::Bytes, pool::Error> = pool::Pool::room;
const _: fn(&pool::Pool) -> Result<BTreeSet<volume::VolumeId>, pool::Error> = pool::Pool::handles;
const _: fn(
    &pool::Pool,
    &volume::VolumeId,
    Option<Uuid>,
) -> Result<Option<pool::Stored>, pool::Error> = pool::Pool::find;
const _: fn(&pool::Pool, &volume::VolumeId) -> Result<(), pool::Error> = pool::Pool::restore;
const _: fn(&pool::Pool, &volume::VolumeId) -> Result<(), pool::Error> = pool::Pool::refill;
const _: fn(&pool::Pool, &volume::Request) -> Result<pool::Stored, pool::Error> =
    pool::Pool::create;
const _: fn(
    &pool::Pool,
    &volume::VolumeId,
    quantity::Bytes,
) -> Result<quantity::Bytes, pool::Error> = pool::Pool::grow;
const _: fn(&pool::Pool, &volume::VolumeId, &str) -> Result<(), pool::Error> = pool::Pool::adopt;
const _: fn(&pool::Pool, &volume::VolumeId, volume::Claim, String) -> Result<(), pool::Error> =
    pool::Pool::follow;

fn pool_lend<T>(
    pool: &pool::Pool,
    id: &volume::VolumeId,
    publish: impl FnOnce(mount::Source<'_>) -> T,
) -> Result<T, pool::Error> {
    pool::Pool::lend::<T>(pool, id, publish)
}

const _: fn(&pool::Pool, &volume::VolumeId, &pool::Warrant) -> Result<(), pool::Error> =
    pool::Pool::delete;

structure! {
    pool::Stored {
        pool: String,
        pool_uuid: Uuid,
        fs_type: Option<&'static str>,
        record: volume::Record,
    }
}
implements! { pool::Stored: Clone + Debug + AutoTraits }

enumeration! {
    pool::Warrant {
        Released(String),
        Abandoned,
        Expired(u64),
        Purged(Option<String>),
        Resumed,
        Requested,
    }
}
implements! { pool::Warrant: Clone + Debug + AutoTraits }

const _: fn() -> u64 = pool::now;

implements! { pools::Pools: AutoTraits }
const _: fn(&config::Config) -> pools::Pools = pools::Pools::new;
const _: fn(&pools::Pools) = pools::Pools::refresh;
const _: fn(&pools::Pools) -> Vec<u64> = pools::Pools::devices;

fn pools_iter(pools: &pools::Pools) -> impl Iterator<Item = &Arc<pool::Pool>> + Send + Sync {
    pools::Pools::iter(pools)
}

const _: for<'a> fn(&'a pools::Pools, &str) -> Option<&'a Arc<pool::Pool>> = pools::Pools::named;
const _: fn(
    &pools::Pools,
    &volume::VolumeId,
    &pools::Hint,
) -> Result<Option<(Arc<pool::Pool>, pool::Stored)>, pool::Error> = pools::Pools::locate;

structure! { pools::Hint { pool: Option<String>, uuid: Option<Uuid> } }
implements! { pools::Hint: Clone + Debug + Default + PartialEq + AutoTraits }

fn hint_parse<'a>(attribute: impl Fn(&str) -> Option<&'a String>) -> Result<pools::Hint, String> {
    pools::Hint::parse(attribute)
}

const _: fn(&[Arc<pool::Pool>]) -> Option<&Arc<pool::Pool>> = pools::roomiest;

/// `Measure` has no public path, so callers reach it through `Source::measure`.
fn source_measure(source: &pool::Source) -> impl Debug + PartialEq + AutoTraits {
    let method: fn(&pool::Source) -> Result<_, pool::Fault> = pool::Source::measure;
    let mut measure = method(source).unwrap();
    let _: &mut volume::Amount = &mut measure.used;
    let _: &mut String = &mut measure.fingerprint;
    measure
}
