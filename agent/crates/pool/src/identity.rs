//! Telling the pool's own disk from a missing, blank or different one.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::error::{Fault, failed};
use croft_sys::dir::{Dir, decode};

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
    let named = |known: &BTreeSet<Uuid>| {
        on_disk
            .filter(|uuid| known.contains(uuid))
            .or(known.first().copied())
    };
    match (on_disk, remembered.or_else(|| in_volumes.and_then(named))) {
        (Some(found), Some(expected)) if found != expected => {
            Err(Fault::Swapped { expected, found })
        }
        (Some(found), _) if remembered.is_none() && in_volumes.is_some() => {
            Ok(Step::Remember(found))
        }
        // With no state and no API, what is on the disk can still be mounted: each PV names its own pool.
        (Some(found), _) => Ok(Step::Serve(found)),
        (None, Some(expected)) => Err(Fault::Missing(expected)),
        (None, None) if in_volumes.is_some() => Ok(Step::Initialise),
        (None, None) => Err(Fault::Unconfirmed),
    }
}

/// `shown` is what messages call the file.
pub fn read(folder: &Dir, name: &str, shown: &str) -> Result<Option<Uuid>, Fault> {
    let Some(content) = folder.read(name).map_err(failed(format!("read {shown}")))? else {
        return Ok(None);
    };
    let identity = decode::<Identity>(&content, FORMAT);
    identity
        .map(|identity| Some(identity.uuid))
        .map_err(|problem| Fault::BadIdentity {
            file: shown.into(),
            problem,
        })
}

pub fn write(folder: &Dir, name: &str, uuid: Uuid) -> std::io::Result<()> {
    folder.write(
        name,
        &Identity {
            format: FORMAT,
            uuid,
        },
    )
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    const A: Uuid = Uuid::from_u128(1);
    const B: Uuid = Uuid::from_u128(2);

    #[rstest]
    #[case::as_remembered(Some(A), Some(A), None, Ok(Step::Serve(A)))]
    #[case::state_outranks_old_pvs(Some(A), Some(A), Some(vec![B]), Ok(Step::Serve(A)))]
    #[case::swapped(Some(B), Some(A), Some(vec![B]), Err("a different disk"))]
    #[case::swapped_and_reimaged(Some(B), None, Some(vec![A]), Err("a different disk"))]
    #[case::reimaged(Some(B), None, Some(vec![A, B]), Ok(Step::Remember(B)))]
    #[case::reimaged_without_api(Some(A), None, None, Ok(Step::Serve(A)))]
    #[case::missing(None, Some(A), Some(vec![]), Err("expected pool"))]
    #[case::missing_and_reimaged(None, None, Some(vec![A]), Err("expected pool"))]
    #[case::blank_without_api(None, None, None, Err("not initialised until"))]
    #[case::new(None, None, Some(vec![]), Ok(Step::Initialise))]
    fn decides(
        #[case] on_disk: Option<Uuid>,
        #[case] remembered: Option<Uuid>,
        #[case] in_volumes: Option<Vec<Uuid>>,
        #[case] expected: Result<Step, &str>,
    ) {
        match (
            plan(
                on_disk,
                remembered,
                in_volumes.map(BTreeSet::from_iter).as_ref(),
            ),
            expected,
        ) {
            (Err(fault), Err(words)) => assert!(fault.to_string().contains(words), "{fault}"),
            (step, expected) => assert_eq!(step.ok(), expected.ok()),
        }
    }
}
