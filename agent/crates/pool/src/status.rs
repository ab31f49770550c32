//! Reports a pool's figures, and what is wrong with its volumes. Nothing here writes to a volume or
//! walks its files.

use std::collections::{BTreeMap, BTreeSet};

use croft_model::{
    quantity::Bytes,
    sync::lock,
    volume::{Amount, Record, VolumeId},
};
use croft_sys::{loop_device, mount::table};

use crate::{
    Pool,
    admission::{Admission, Recount, read_ledger},
    disk::Disk,
    error::{Error, Fault, describe, failed},
    index::Index,
    kind::{Kind, should_have_file},
    ledger::Ledger,
};

/// A pool's figures at one moment.
#[derive(Clone, Debug)]
pub struct PoolStatus {
    /// The size of the pool's filesystem.
    pub size: Bytes,
    /// The space in use on the filesystem, by volumes or anything else.
    pub used: Bytes,
    /// The space that is allocated to volumes and their inodes.
    pub promised: Bytes,
    /// The space that is available to allocate.
    pub room: Bytes,
    /// What the filesystem itself has run out of: "space" or "inodes".
    pub exhausted: Option<&'static str>,
    /// Each readable record, sorted by handle, with the volume's usage if that is known.
    pub volumes: Vec<(Record, Option<Amount>)>,
    /// The file-backed volumes that need repair: the file has holes, or a loop device is unused.
    pub untidy: BTreeSet<VolumeId>,
    /// The volumes that cannot be served, each with what is damaged and a message.
    pub damaged: BTreeMap<VolumeId, (Damage, String)>,
}

/// The part of a volume that is damaged.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Damage {
    /// The record is missing or unusable, or has the project ID of another volume.
    Record,
    /// The directory or the backing file is missing or unusable.
    Directory,
    /// The directory is not in the volume's project, so no quota limits it.
    Project,
}

impl PoolStatus {
    /// Returns a volume's record, if it was readable.
    pub fn record(&self, id: &VolumeId) -> Option<&Record> {
        let position = self
            .volumes
            .binary_search_by(|(record, _)| record.handle.cmp(id))
            .ok()?;
        let (record, _) = &self.volumes[position];
        Some(record)
    }

    /// Returns the pool's figures, with no volumes yet.
    fn from_ledger(ledger: &Ledger) -> Self {
        Self {
            size: ledger.total,
            used: Bytes(ledger.total.0.saturating_sub(ledger.free.0)),
            promised: ledger.allocated(),
            room: Bytes(ledger.available()),
            exhausted: None,
            volumes: Vec::new(),
            untidy: BTreeSet::new(),
            damaged: BTreeMap::new(),
        }
    }

    /// Adds what the mount table shows about file-backed volumes: their usage, and their unused
    /// loop devices.
    fn add_mounts(&mut self) -> Result<(), Fault> {
        let mut file_backed = self
            .volumes
            .iter_mut()
            .filter(|(record, _)| should_have_file(record))
            .peekable();
        if file_backed.peek().is_none() {
            return Ok(());
        }

        let devices = loop_device::kept_attached().map_err(failed("list the loop devices"))?;
        let mounts = table::read().map_err(failed("read the mount table"))?;
        for (record, used) in file_backed {
            let id = &record.handle;
            let is_mounted =
                |device: &str| mounts.iter().any(|mount| mount.mounts_device(id, device));
            let has_unused_device = devices
                .iter()
                .any(|(owner, device)| owner == id && !is_mounted(device));
            if has_unused_device {
                self.untidy.insert(id.clone());
            }

            *used = Kind::of(record).usage_from_mounts(&mounts);
        }
        Ok(())
    }
}

impl Pool {
    /// Returns the pool's figures and the state of its volumes. While nothing is written to the
    /// pool, this touches no volume except the isolated ones that are mounted.
    pub fn status(&self) -> Result<PoolStatus, Error> {
        self.with_disk(|disk| {
            // A write that hangs holds the admission lock. Waiting for that lock is what detects a
            // disk that can still be read but not written.
            drop(Admission::lock(self, disk)?);

            let mut index = lock(&self.index);
            let ledger = read_ledger(self, &mut index, disk, Recount::IfSpaceChanged)?;
            let mut status = PoolStatus::from_ledger(&ledger);
            self.add_volumes(&mut status, &index, disk);
            drop(index);

            status.add_mounts()?;
            if ledger.is_full() {
                status.exhausted = Some("space");
            } else if disk.is_out_of_inodes()? {
                status.exhausted = Some("inodes");
            }
            Ok(status)
        })
    }

    /// Adds what the index knows about each volume.
    fn add_volumes(&self, status: &mut PoolStatus, index: &Index, disk: &Disk) {
        let message = |fault: &Fault| describe(self.name(), &self.config.path, fault);
        let conflicts = index.project_conflicts(disk);

        for (id, entry) in index.entries() {
            if let Some((damage, fault)) = &entry.damage {
                status.damaged.insert(id.clone(), (*damage, message(fault)));
            }
            if entry.has_holes {
                status.untidy.insert(id.clone());
            }
            if let Some(record) = &entry.record {
                let is_usage_known = disk.filesystem.counts_usage()
                    && Kind::of(record).has_usage_in_quota()
                    && !conflicts.contains_key(id);
                let used = is_usage_known.then_some(entry.quota.used);
                status.volumes.push((record.clone(), used));
            }
        }

        // A conflict is reported in place of any other damage to the volume.
        for (id, fault) in conflicts {
            status.damaged.insert(id, (Damage::Record, message(&fault)));
        }
    }

    /// Returns the type of the pool's filesystem, if that type supports project quotas.
    pub fn fs_type(&self) -> Result<Option<&'static str>, Error> {
        self.with_disk(|disk| Ok(disk.filesystem.type_name()))
    }

    /// Makes the next [`status`](Self::status) reread a few volumes that seem unchanged, to find
    /// changes that inotify does not report.
    pub fn spot_check(&self) {
        lock(&self.index).invalidate_next_batch();
    }

    /// Returns the undamaged volumes whose quota differed from their record when usage was last
    /// counted. A volume that was being expanded then may be among them.
    pub fn wrongly_limited(&self) -> Vec<VolumeId> {
        lock(&self.index)
            .entries()
            .iter()
            .filter(|(_, entry)| entry.has_wrong_limit && entry.damage.is_none())
            .map(|(id, _)| id.clone())
            .collect()
    }
}
