//! Keeps running totals over the index's entries, so that one volume's operation reads no other's.
//! No I/O.

use std::collections::{BTreeMap, btree_map};

use croft_model::{
    capacity::cost,
    quantity::Bytes,
    volume::{ProjectId, VolumeId},
};
use croft_sys::kernel::Quota;

use super::Entry;
use crate::ledger::used_within_limit;

/// What the entries that were added, and not removed since, add up to.
#[derive(Debug, Default, PartialEq)]
pub struct Totals {
    /// The space that the volumes take when full. It is wide enough never to overflow.
    allocated: u128,
    /// The part of `allocated` that the volumes used at their last count.
    used: u128,
    /// The volumes in each project, sorted. A project has one, unless a record was restored.
    by_project: BTreeMap<u32, Vec<VolumeId>>,
    /// How many clones have recorded each overhead of the filesystem.
    overheads: BTreeMap<Bytes, usize>,
}

impl Totals {
    pub fn add(&mut self, id: &VolumeId, entry: &Entry) {
        self.change_quota(Quota::default(), entry.quota);
        if let Some(project) = entry.project {
            let volumes = self.by_project.entry(project.0).or_default();
            volumes.reserve_exact(1);
            volumes.push(id.clone());
            volumes.sort();
        }
        if let Some(overhead) = overhead_of(entry) {
            *self.overheads.entry(overhead).or_default() += 1;
        }
    }

    pub fn remove(&mut self, id: &VolumeId, entry: &Entry) {
        self.change_quota(entry.quota, Quota::default());
        if let Some(project) = entry.project
            && let btree_map::Entry::Occupied(mut volumes) = self.by_project.entry(project.0)
        {
            volumes.get_mut().retain(|other| other != id);
            if volumes.get().is_empty() {
                volumes.remove();
            }
        }
        if let Some(overhead) = overhead_of(entry)
            && let btree_map::Entry::Occupied(mut clones) = self.overheads.entry(overhead)
        {
            *clones.get_mut() -= 1;
            if *clones.get() == 0 {
                clones.remove();
            }
        }
    }

    /// Takes note that one entry's limit or usage has changed.
    pub fn change_quota(&mut self, old: Quota, new: Quota) {
        self.allocated += u128::from(cost(new.limit));
        self.allocated -= u128::from(cost(old.limit));
        self.used += u128::from(cost(used_within_limit(&new)));
        self.used -= u128::from(cost(used_within_limit(&old)));
    }

    /// Returns how much of [`allocated`](Self::allocated) the volumes used at their last count.
    pub fn used(&self) -> Bytes {
        Bytes(self.used.try_into().unwrap_or(u64::MAX))
    }

    /// Returns the space that the volumes and their inodes would take if all were full.
    pub fn allocated(&self) -> Bytes {
        Bytes(self.allocated.try_into().unwrap_or(u64::MAX))
    }

    /// Returns the largest overhead that a clone has recorded.
    pub fn overhead(&self) -> Bytes {
        self.overheads
            .keys()
            .next_back()
            .copied()
            .unwrap_or_default()
    }

    /// Returns the volumes that have this project ID.
    pub fn in_project(&self, project: ProjectId) -> &[VolumeId] {
        self.by_project.get(&project.0).map_or(&[], Vec::as_slice)
    }

    /// Returns the volumes that share their project ID with another.
    pub fn sharing_projects(&self) -> impl Iterator<Item = &VolumeId> {
        let shared = self.by_project.values().filter(|volumes| volumes.len() > 1);
        shared.flatten()
    }

    /// Returns how far `id` is from the nearest project ID of a volume.
    pub fn distance_from(&self, id: u32) -> u32 {
        let below = self.by_project.range(..id).next_back();
        let above = self.by_project.range(id..).next();
        let nearest = below.into_iter().chain(above);
        let distances = nearest.map(|(other, _)| other.abs_diff(id));
        distances.min().unwrap_or(u32::MAX)
    }
}

fn overhead_of(entry: &Entry) -> Option<Bytes> {
    Some(entry.record.as_ref()?.cloned.as_ref()?.overhead)
}

#[cfg(test)]
mod tests {
    use croft_model::{testing::seeded, volume::Cloned};
    use proptest::{collection::vec, option, prelude::*};

    use super::*;
    use crate::{index::Index, testing::new_record};

    fn entry(project: u32, bytes: u64, overhead: Option<u64>) -> Entry {
        let mut record = new_record();
        record.project_id = ProjectId(project);
        record.limit.bytes = Bytes(bytes);
        record.cloned = overhead.map(|overhead| Cloned {
            source: record.handle.clone(),
            overhead: Bytes(overhead),
        });

        let mut entry = Entry::default();
        entry.quota.limit = record.limit;
        entry.quota.used.bytes = Bytes(bytes / 3 * u64::from(project * 2));
        entry.project = Some(record.project_id);
        entry.record = Some(record);
        entry
    }

    proptest! {
        #![proptest_config(seeded())]

        /// Each step writes or removes one of five volumes.
        #[test]
        fn the_totals_are_those_of_the_entries(
            steps in vec(
                (0..5, option::of((0..4_u32, 0..u64::MAX / 2, option::of(0..3_u64)))),
                0..30,
            ),
        ) {
            let mut index = Index::default();
            for (number, written) in steps {
                let id = VolumeId::new(&format!("pvc-{number}")).unwrap();
                let new = written.map(|(project, bytes, overhead)| entry(project, bytes, overhead));
                index.replace(id, new.unwrap_or_default());

                let totals = index.totals();
                let costs = index.records().map(|record| cost(record.limit));
                prop_assert_eq!(totals.allocated().0, costs.fold(0, u64::saturating_add));

                let quotas = index.entries().values().map(|entry| entry.quota);
                let used = quotas.map(|quota| quota.used.bytes.min(quota.limit.bytes).0);
                prop_assert_eq!(totals.used().0, used.fold(0, u64::saturating_add));

                let overheads = index.entries().values().filter_map(|entry| overhead_of(entry));
                prop_assert_eq!(totals.overhead(), overheads.max().unwrap_or_default());

                for project in 0..5 {
                    let mut members = Vec::new();
                    for (id, entry) in index.entries() {
                        if entry.project == Some(ProjectId(project)) {
                            members.push(id.clone());
                        }
                    }
                    prop_assert_eq!(totals.in_project(ProjectId(project)), members);

                    let distances = index.records().map(|it| it.project_id.0.abs_diff(project));
                    prop_assert_eq!(totals.distance_from(project), distances.min().unwrap_or(u32::MAX));
                }
            }
        }
    }
}
