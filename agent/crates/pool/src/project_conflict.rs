//! Detects two records with one project ID, as when a volume is restored from a backup after its ID
//! was reused.
//!
//! The project stays with the volume whose directory is in it. The other volume is not served, and
//! nothing that is done to it touches the project's quota. If both directories are in the project,
//! or neither is, neither volume is served.

use std::collections::BTreeMap;

use croft_model::{
    sync::lock,
    volume::{ProjectId, Record, VolumeId},
};

use crate::{Fault, Pool, disk::Disk, index::Index, ledger::PROJECT_IDS};

impl Pool {
    /// Fails if the record's project may belong to another volume.
    pub(crate) fn require_own_project(&self, disk: &Disk, record: &Record) -> Result<(), Fault> {
        let mut index = lock(&self.index);
        index.refresh(disk)?;
        match index.project_conflict(disk, record) {
            Some(fault) => Err(fault),
            None => Ok(()),
        }
    }
}

impl Index {
    /// Returns the volumes whose project may belong to another volume.
    pub fn project_conflicts(&self, disk: &Disk) -> BTreeMap<VolumeId, Fault> {
        let mut conflicts = BTreeMap::new();
        for id in self.totals().sharing_projects() {
            if let Some(record) = &self.entries()[id].record
                && let Some(fault) = self.project_conflict(disk, record)
            {
                conflicts.insert(record.handle.clone(), fault);
            }
        }
        conflicts
    }

    /// Returns the fault to report if the record's project may belong to another volume.
    fn project_conflict(&self, disk: &Disk, record: &Record) -> Option<Fault> {
        if !disk.filesystem.counts_usage() {
            return None;
        }
        let other_owner = self.other_project_owner(record)?;

        // The message suggests the highest free ID. New volumes take random ones, so it stays free.
        let is_free = |id: &u32| self.totals().in_project(ProjectId(*id)).is_empty();
        Some(Fault::Twin {
            id: record.handle.clone(),
            twin: other_owner.clone(),
            free: PROJECT_IDS.rev().find(is_free)?,
        })
    }

    /// Returns another volume that has the record's project ID and may still need its quota.
    fn other_project_owner(&self, record: &Record) -> Option<&VolumeId> {
        let is_undamaged = self
            .entries()
            .get(&record.handle)
            .is_some_and(|entry| entry.damage.is_none());

        for other_id in self.totals().in_project(record.project_id) {
            if *other_id == record.handle {
                continue;
            }
            let other = &self.entries()[other_id];
            // A volume with any other damage may still be mounted, and so still needs its quota.
            let gives_up_project =
                other.is_deleting() || (is_undamaged && other.is_outside_project());
            if !gives_up_project {
                return Some(other_id);
            }
        }
        None
    }
}
