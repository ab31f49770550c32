//! Two records that give one project id, as when a volume is restored from a backup after its id was reused.
//!
//! The project stays with the volume whose directory is in it. The other is set aside, and nothing done to it
//! touches the project's limit. If both directories are in it or neither is, both are set aside.

use std::collections::{BTreeMap, BTreeSet};

use super::{Fault, Pool, disk::Disk, index::Index, ledger::PROJECT_IDS};
use croft_model::{
    sync::lock,
    volume::{ProjectId, Record, State, VolumeId},
};
use croft_sys::kernel::Quotas;

impl Pool {
    /// Fails if the record's project may be another volume's.
    pub(super) fn require_own_project(&self, disk: &Disk, record: &Record) -> Result<(), Fault> {
        let mut index = lock(&self.index);
        index.refresh(disk)?;
        index.objection(disk, record).map_or(Ok(()), Err)
    }
}

impl Index {
    /// The volumes whose project may be another's.
    pub fn twins(&self, disk: &Disk) -> BTreeMap<VolumeId, Fault> {
        let mut seen = BTreeSet::new();
        let projects = self.entries.values().filter_map(|entry| entry.project);
        let repeated: BTreeSet<_> = projects.filter(|project| !seen.insert(*project)).collect();
        let records = self
            .entries
            .values()
            .filter_map(|entry| entry.record.as_ref());
        let suspects = records.filter(|record| repeated.contains(&record.project_id));
        suspects
            .filter_map(|record| Some((record.handle.clone(), self.objection(disk, record)?)))
            .collect()
    }

    fn objection(&self, disk: &Disk, record: &Record) -> Option<Fault> {
        let is_sound = self
            .entries
            .get(&record.handle)
            .is_some_and(|entry| entry.damage.is_none());
        let (twin, _) = self.entries.iter().find(|(id, other)| {
            let is_leaving = other
                .record
                .as_ref()
                .is_some_and(|other| other.state == State::Deleting);
            // A damaged volume may still be mounted, and so need its limit.
            let is_outside = matches!(
                other.damage,
                Some((_, Fault::Untagged(..) | Fault::DataMissing(_)))
            );
            let gives_way = is_leaving || (is_sound && is_outside);
            other.project == Some(record.project_id) && **id != record.handle && !gives_way
        })?;
        if disk.filesystem.quotas == Quotas::Off {
            return None;
        }
        // New volumes take the lowest ids, so the advice stays good.
        let is_free = |id: &u32| {
            self.entries
                .values()
                .all(|entry| entry.project != Some(ProjectId(*id)))
        };
        Some(Fault::Twin {
            id: record.handle.clone(),
            twin: twin.clone(),
            free: PROJECT_IDS.rev().find(is_free)?,
        })
    }
}
