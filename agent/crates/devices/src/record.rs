//! Remembers the disks that hold this node's pools, in `<stateDir>/devices/<UUID>.json`.

use std::{io, path::PathBuf};

use anyhow::{Context, Result};
use croft_discovery::disk::Disk;
use croft_kube::task::blocking;
use croft_model::config::Config;
use croft_sys::dir::{Dir, decode, make_durably, optional};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

const FORMAT: u32 = 1;

/// One disk. Records are on users' nodes, so no field or value may be renamed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    format: u32,
    /// The UUID of the disk's filesystem.
    pub filesystem: Uuid,
    pub pool: String,
    /// The name of the drive itself, which tells an erased disk from a new one.
    pub identity: String,
    pub state: State,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum State {
    /// The filesystem may be missing or incomplete. It has never been mounted.
    Formatting,
    Formatted,
    /// The pool was given up, and is not taken up again although its disk is still attached.
    Removed,
}

impl Record {
    /// Returns false if a drive with this identity is surely not the recorded one. One that has no
    /// name of its own goes by its address and size, both of which can change.
    pub fn may_be_of(&self, identity: &str) -> bool {
        self.identity == identity
            || !(Disk::has_lasting_name(&self.identity) || Disk::has_lasting_name(identity))
    }

    pub fn new(filesystem: Uuid, pool: String, identity: String, state: State) -> Self {
        Self {
            format: FORMAT,
            filesystem,
            pool,
            identity,
            state,
        }
    }
}

/// A node's records, as they were when they were read.
#[derive(Clone)]
pub struct Records {
    directory: PathBuf,
    pub all: Vec<Record>,
}

impl Records {
    /// Reads the records. An unusable one is left out: the disk's own label keeps its data safe.
    pub async fn load(config: &Config) -> Result<Self> {
        let directory = config.on_host(&config.state_dir).join("devices");
        let read = move || -> io::Result<Self> {
            let mut all = Vec::new();
            if let Some(open) = optional(Dir::open(&directory))? {
                for name in open.names()? {
                    let name = name?.to_string_lossy().into_owned();
                    if name.ends_with(".json")
                        && let Some(content) = open.read(&name)?
                    {
                        all.extend(decode(&content, FORMAT).ok());
                    }
                }
            }
            Ok(Self { directory, all })
        };
        blocking(read)
            .await
            .context("cannot read the records of disks")
    }

    /// Returns the record of a pool that has a filesystem.
    pub fn of_pool(&self, pool: &str) -> Option<&Record> {
        self.all
            .iter()
            .find(|record| record.pool == pool && record.state == State::Formatted)
    }

    /// Writes a record durably.
    pub fn save(&self, record: &Record) -> Result<()> {
        let write = || make_durably(&self.directory)?.write(&file_name(record), record);
        write().context("cannot write its record")
    }

    /// Removes a record durably.
    pub fn remove(&self, record: &Record) -> Result<()> {
        let remove = || {
            let directory = Dir::open(&self.directory)?;
            directory.remove(&file_name(record))?;
            directory.sync()
        };
        remove().context("cannot remove its record")
    }
}

fn file_name(record: &Record) -> String {
    format!("{}.json", record.filesystem)
}
