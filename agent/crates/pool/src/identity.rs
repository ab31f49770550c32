//! Tells a pool's own disk from a missing, blank or different one.
//!
//! A pool's UUID is kept in three places: in `pool.json` on its disk, in a state file on the host,
//! and in each PV's `volumeAttributes`.

use std::{collections::BTreeSet, io, path::PathBuf};

use croft_model::config::Config;
use croft_sys::dir::{Dir, decode, make_durably, optional};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::error::{Fault, failed};

/// The file in a pool's directory that holds its UUID.
pub const POOL_FILE: &str = "pool.json";
const FORMAT: u32 = 1;

/// The content of `pool.json` and of the state file.
#[derive(Serialize, Deserialize)]
struct Identity {
    format: u32,
    uuid: Uuid,
}

/// What to do with the disk that was found at a pool's path.
#[derive(Debug, PartialEq)]
pub enum Step {
    /// Serve the pool.
    Serve(Uuid),
    /// Write the state file, and then serve the pool.
    WriteStateFile(Uuid),
    /// Make the blank disk a new pool.
    Initialise,
}

/// Decides whether a disk is the pool's own. `in_pvs` holds the UUIDs that this node's PVs give for
/// the pool, or is `None` until the PVs have been listed.
pub fn plan(
    on_disk: Option<Uuid>,
    in_state_file: Option<Uuid>,
    in_pvs: Option<&BTreeSet<Uuid>>,
) -> Result<Step, Fault> {
    let expected = in_state_file.or_else(|| expected_by_pvs(on_disk, in_pvs?));
    let pvs_are_listed = in_pvs.is_some();

    match (on_disk, expected) {
        (Some(found), Some(expected)) if found != expected => {
            Err(Fault::Swapped { expected, found })
        }
        (Some(found), _) if in_state_file.is_none() && pvs_are_listed => {
            Ok(Step::WriteStateFile(found))
        }
        // Volumes can be mounted even with no state file and no API server, because each PV names
        // its own pool's UUID.
        (Some(found), _) => Ok(Step::Serve(found)),
        (None, Some(expected)) => Err(Fault::Missing(expected)),
        (None, None) if pvs_are_listed => Ok(Step::Initialise),
        (None, None) => Err(Fault::Unconfirmed),
    }
}

/// Returns the disk's UUID if any PV gives it, and otherwise the first UUID that a PV gives.
fn expected_by_pvs(on_disk: Option<Uuid>, in_pvs: &BTreeSet<Uuid>) -> Option<Uuid> {
    match on_disk {
        Some(uuid) if in_pvs.contains(&uuid) => Some(uuid),
        _ => in_pvs.first().copied(),
    }
}

/// Returns the UUID in `pool.json`, or `None` for a blank disk.
pub fn read_pool_file(root: &Dir) -> Result<Option<Uuid>, Fault> {
    read_uuid(root, POOL_FILE, POOL_FILE)
}

/// Writes `pool.json` durably.
pub fn write_pool_file(root: &Dir, uuid: Uuid) -> Result<(), Fault> {
    write_uuid(root, POOL_FILE, uuid).map_err(failed("write pool.json"))
}

/// The copy of a pool's UUID that the host keeps outside the pool.
pub struct StateFile {
    /// The directory of state files, as the agent's container sees it.
    directory: PathBuf,
    name: String,
    /// The file's path on the host, for messages.
    host_path: String,
}

impl StateFile {
    /// Describes the state file of the named pool, which need not exist.
    pub fn new(agent: &Config, pool: &str) -> Self {
        let host_directory = agent.state_dir.join("pools");
        let name = format!("{pool}.json");
        Self {
            directory: agent.on_host(&host_directory),
            host_path: format!("{}/{name}", host_directory.display()),
            name,
        }
    }

    /// Returns the UUID, or `None` if the file does not exist.
    pub fn read(&self) -> Result<Option<Uuid>, Fault> {
        match optional(Dir::open(&self.directory)).map_err(failed("open the state folder"))? {
            Some(directory) => read_uuid(&directory, &self.name, &self.host_path),
            None => Ok(None),
        }
    }

    /// Writes the file durably, creating its directory if need be.
    pub fn write(&self, uuid: Uuid) -> Result<(), Fault> {
        make_durably(&self.directory)
            .and_then(|directory| write_uuid(&directory, &self.name, uuid))
            .map_err(failed(format!("write {}", self.host_path)))
    }

    /// Returns true if the mark of a retired pool is beside the file.
    pub fn is_retired(&self) -> bool {
        self.directory.join(self.mark_name()).exists()
    }

    /// Durably writes or removes that mark.
    pub fn set_retired(&self, is_retired: bool) -> io::Result<()> {
        let directory = make_durably(&self.directory)?;
        if is_retired {
            return directory.write(&self.mark_name(), &true);
        }
        directory.remove(&self.mark_name())?;
        directory.sync()
    }

    /// Durably removes the file and its mark.
    pub fn remove(&self) -> io::Result<()> {
        make_durably(&self.directory)?.remove(&self.name)?;
        self.set_retired(false)
    }

    fn mark_name(&self) -> String {
        format!("{}.retired", self.name.trim_end_matches(".json"))
    }
}

/// Reads the file `name`, which messages call `display_name`.
fn read_uuid(directory: &Dir, name: &str, display_name: &str) -> Result<Option<Uuid>, Fault> {
    let content = directory
        .read(name)
        .map_err(failed(format!("read {display_name}")))?;
    let Some(content) = content else {
        return Ok(None);
    };

    match decode::<Identity>(&content, FORMAT) {
        Ok(identity) => Ok(Some(identity.uuid)),
        Err(problem) => Err(Fault::BadIdentity {
            file: display_name.into(),
            problem,
        }),
    }
}

fn write_uuid(directory: &Dir, name: &str, uuid: Uuid) -> io::Result<()> {
    let identity = Identity {
        format: FORMAT,
        uuid,
    };
    directory.write(name, &identity)
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    const A: Uuid = Uuid::from_u128(1);
    const B: Uuid = Uuid::from_u128(2);

    #[rstest]
    #[case::matches_state_file(Some(A), Some(A), None, Ok(Step::Serve(A)))]
    #[case::state_file_outranks_old_pvs(Some(A), Some(A), Some(vec![B]), Ok(Step::Serve(A)))]
    #[case::swapped(Some(B), Some(A), Some(vec![B]), Err("a different disk"))]
    #[case::swapped_and_reimaged(Some(B), None, Some(vec![A]), Err("a different disk"))]
    #[case::reimaged(Some(B), None, Some(vec![A, B]), Ok(Step::WriteStateFile(B)))]
    #[case::reimaged_without_api(Some(A), None, None, Ok(Step::Serve(A)))]
    #[case::missing(None, Some(A), Some(vec![]), Err("expected pool"))]
    #[case::missing_and_reimaged(None, None, Some(vec![A]), Err("expected pool"))]
    #[case::blank_without_api(None, None, None, Err("not initialised until"))]
    #[case::new(None, None, Some(vec![]), Ok(Step::Initialise))]
    fn decides_whether_the_disk_is_the_pools_own(
        #[case] on_disk: Option<Uuid>,
        #[case] in_state_file: Option<Uuid>,
        #[case] in_pvs: Option<Vec<Uuid>>,
        #[case] expected: Result<Step, &str>,
    ) {
        let in_pvs = in_pvs.map(BTreeSet::from_iter);
        let planned = plan(on_disk, in_state_file, in_pvs.as_ref());

        match (planned, expected) {
            (Err(fault), Err(text)) => assert!(fault.to_string().contains(text), "{fault}"),
            (planned, expected) => assert_eq!(planned.ok(), expected.ok()),
        }
    }
}
