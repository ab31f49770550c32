//! Telling the pool's own disk from a missing, blank or different one.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{
    error::{Fault, failed},
    folder::{Folder, decode},
};

pub const FILE: &str = "pool.json";
const FORMAT: u32 = 1;

/// The content of `pool.json`, and of its copy in the state folder.
#[derive(Serialize, Deserialize)]
struct Identity {
    format: u32,
    uuid: Uuid,
}

#[derive(Debug, PartialEq)]
pub enum Step {
    Serve(Uuid),
    /// Serve, after noting the pool in the state folder.
    Remember(Uuid),
    Initialise,
}

/// `in_volumes` holds the UUIDs that this node's PVs give for the pool, or `None` until they are listed.
pub fn plan(
    on_disk: Option<Uuid>,
    remembered: Option<Uuid>,
    in_volumes: Option<&BTreeSet<Uuid>>,
) -> Result<Step, Fault> {
    let named = |known: &BTreeSet<Uuid>| on_disk.filter(|uuid| known.contains(uuid)).or(known.first().copied());
    match (on_disk, remembered.or_else(|| in_volumes.and_then(named))) {
        (Some(found), Some(expected)) if found != expected => Err(Fault::Swapped { expected, found }),
        (Some(found), _) if remembered.is_none() && in_volumes.is_some() => Ok(Step::Remember(found)),
        // With no state and no API, what is on the disk can still be mounted: each PV names its own pool.
        (Some(found), _) => Ok(Step::Serve(found)),
        (None, Some(expected)) => Err(Fault::Missing(expected)),
        (None, None) if in_volumes.is_some() => Ok(Step::Initialise),
        (None, None) => Err(Fault::Unconfirmed),
    }
}

/// `shown` is what messages call the file.
pub fn read(folder: &Folder, name: &str, shown: &str) -> Result<Option<Uuid>, Fault> {
    let Some(content) = folder.read(name).map_err(failed(format!("read {shown}")))? else { return Ok(None) };
    let identity = decode::<Identity>(&content, FORMAT);
    identity.map(|identity| Some(identity.uuid)).map_err(|problem| Fault::BadIdentity { file: shown.into(), problem })
}

pub fn write(folder: &Folder, name: &str, uuid: Uuid) -> std::io::Result<()> {
    folder.write(name, &Identity { format: FORMAT, uuid })
}
