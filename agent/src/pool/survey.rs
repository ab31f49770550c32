//! A pool's figures, and what is wrong with its volumes. Nothing here writes, or walks a tree.

use std::collections::BTreeMap;

use rustix::fs;

use super::{Error, Fault, Pool, disk::Disk, error::failed};
use crate::{
    kernel::Quotas,
    mount::table,
    quantity::Bytes,
    volume::{Amount, Record, State, VolumeId},
};

/// A pool's figures at one moment.
#[derive(Clone, Debug)]
pub struct Survey {
    pub size: Bytes,
    pub used: Bytes,
    /// To volumes and their inodes.
    pub promised: Bytes,
    /// What can still be promised.
    pub room: Bytes,
    /// What the filesystem itself has run out of.
    pub exhausted: Option<&'static str>,
    /// Each volume that can be read, and what it uses if the filesystem counts that.
    pub volumes: Vec<(Record, Option<Amount>)>,
    /// The volumes that cannot be served, each with what it lacks and a message.
    pub damaged: BTreeMap<VolumeId, (Damage, String)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Damage {
    Record,
    Directory,
    Project,
}

/// A volume that is fit for use.
pub struct Vitals {
    pub used: Amount,
    pub limit: Amount,
    /// The device and inode numbers of its directory.
    pub directory: (u64, u64),
}

impl Pool {
    pub fn survey(&self) -> Result<Survey, Error> {
        self.with_disk(|disk| {
            let ledger = disk.admission(&self.config)?.ledger;
            let (mut volumes, mut damaged) = (Vec::new(), BTreeMap::new());
            for id in disk.handles()? {
                // A volume that is being made or deleted can look damaged once, but not twice.
                let (record, damage) = match examine(disk, &id) {
                    (_, Some(_)) => examine(disk, &id),
                    sound => sound,
                };
                damaged.extend(damage.map(|(damage, fault)| (id, (damage, self.error(fault).to_string()))));
                if let Some(record) = record {
                    let used = disk.quota(record.project_id)?.used;
                    volumes.push((record, (disk.filesystem.quotas != Quotas::Off).then_some(used)));
                }
            }
            let exhausted = if ledger.is_full() { Some("space") } else { disk.lacks_inodes()?.then_some("inodes") };
            let (size, used) = (ledger.total, Bytes(ledger.total.0.saturating_sub(ledger.free.0)));
            let (promised, room) = (ledger.promised(), Bytes(ledger.room()));
            Ok(Survey { size, used, promised, room, exhausted, volumes, damaged })
        })
    }

    /// What the volume uses is from the quota's counters.
    pub fn vitals(&self, id: &VolumeId) -> Result<Vitals, Error> {
        self.with_disk(|disk| {
            let (record, directory) = disk.complete(id)?;
            disk.require_tag(&record, &directory)?;
            if disk.filesystem.quotas == Quotas::Off {
                return Err(Fault::NotCounted);
            }
            let found = fs::fstat(directory).map_err(failed(format!("inspect {id}")))?;
            let used = disk.quota(record.project_id)?.used;
            Ok(Vitals { used, limit: record.limit, directory: (found.st_dev, found.st_ino) })
        })
    }

    /// Whether the volume is empty and mounted nowhere.
    pub fn is_idle(&self, id: &VolumeId) -> Result<bool, Error> {
        self.with_disk(|disk| {
            let empty = disk.complete(id)?.1.is_empty().map_err(failed(format!("list {id}")))?;
            Ok(empty && !table::read().map_err(failed("read the mount table"))?.iter().any(|mount| mount.reaches(id)))
        })
    }
}

fn examine(disk: &Disk, id: &VolumeId) -> (Option<Record>, Option<(Damage, Fault)>) {
    match disk.find(id) {
        Err(fault) => (None, Some((Damage::Record, fault))),
        Ok(Some(record)) if record.state == State::Complete => {
            let found = disk.directory(id).and_then(|found| found.ok_or_else(|| Fault::DataMissing(id.clone())));
            let damage = match found {
                Ok(directory) => disk.require_tag(&record, &directory).err().map(|fault| (Damage::Project, fault)),
                Err(fault) => Some((Damage::Directory, fault)),
            };
            (Some(record), damage)
        }
        Ok(record) => (record, None),
    }
}
