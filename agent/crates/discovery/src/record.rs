//! What the node remembers of each disk: `<stateDir>/disks/<hash of the identity>.json`.

use std::{collections::BTreeMap, fs, path::Path};

use anyhow::{Context, Result, anyhow};
use serde::{Deserialize, Serialize};

use croft_kube::task::blocking;
use croft_model::names::hash;
use croft_sys::dir::{Dir, decode};

pub const FORMAT: u32 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum State {
    /// It has a PV that has not been seen bound.
    Offered,
    /// Its PV has been bound.
    Used,
    /// Its PV was released under Delete, and the disk is yet to be cleaned.
    Released,
    /// It was cleaned, or its PV went without ever being bound.
    Clean,
    /// Its PV is one that the agent neither made nor has seen bound, so a release proves nothing.
    Unproven,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub format: u32,
    pub identity: String,
    pub state: State,
    pub volume: String,
    /// The PV's UID. The record is written before the PV, so it starts without one.
    pub uid: Option<String>,
    /// The UID of the claim that `state` is about.
    pub claim: Option<String>,
    /// The device's sample when it was last known to be clean.
    pub sample: Option<String>,
}

pub struct Records {
    folder: std::sync::Arc<Dir>,
    pub all: BTreeMap<String, Record>,
}

impl Records {
    /// A record that cannot be read stops discovery, since it could be the one that says a disk is in use.
    pub fn load(state: &Path) -> Result<Self> {
        fs::create_dir_all(state)?;
        let parent = Dir::open(state)?;
        let (folder, mut all) = (parent.make_child("disks")?, BTreeMap::new());
        parent.sync()?;
        for name in folder.names()? {
            let name = name?.to_string_lossy().into_owned();
            if let Some(content) = folder.read(&name)?.filter(|_| name.ends_with(".json")) {
                let record: Record = decode(&content, FORMAT)
                    .map_err(|fault| anyhow!("disks/{name} in stateDir {fault}"))?;
                all.insert(record.identity.clone(), record);
            }
        }
        Ok(Self {
            folder: folder.into(),
            all,
        })
    }

    pub fn of_volume(&self, uid: &str) -> Option<&Record> {
        self.all
            .values()
            .find(|record| record.uid.as_deref() == Some(uid))
    }

    /// Durable on return.
    pub async fn save(&mut self, record: Record) -> Result<()> {
        if self.all.get(&record.identity) != Some(&record) {
            let (folder, copy) = (self.folder.clone(), record.clone());
            let written =
                blocking(move || folder.write(&format!("{}.json", hash(&copy.identity)), &copy))
                    .await;
            written.context("cannot write a disk's record in stateDir")?;
            self.all.insert(record.identity.clone(), record);
        }
        Ok(())
    }
}
