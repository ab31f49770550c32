//! Finds what else uses a disk's storage, so that no storage is published or cleaned twice.

use crate::{
    controller::Controller,
    disk::Disk,
    pv::LocalPv,
    record::State,
    scan::{Entries, Entry, PoolDevice},
};

impl Controller {
    /// Describes a pool, another PV or an uncleaned disk that has some of this disk's storage.
    pub fn find_overlap(
        &self,
        disk: &Disk,
        own_pv: Option<&LocalPv>,
        entries: &Entries,
        pools: &[PoolDevice],
    ) -> Option<String> {
        if let Some(pool) = pools.iter().find(|pool| disk.covers(pool.device)) {
            return Some(format!("the pool {}", pool.name));
        }

        for pv in self.pvs.values() {
            let is_own = own_pv.is_some_and(|own_pv| own_pv.uid == pv.uid);
            if !is_own && self.pv_overlaps(pv, disk, entries) {
                return Some(format!("the PV {}", pv.name));
            }
        }

        if own_pv.is_some() {
            return None;
        }
        // A disk that waits to be cleaned may have no PV, so the search of the PVs can miss it.
        for other in entries.values().filter_map(Entry::present_disk) {
            let record = self.records.of_disk(&other.identity);
            let is_released = record.is_some_and(|record| record.state == State::Released);
            if is_released && other.identity != disk.identity && other.overlaps(disk) {
                return Some(format!("the {}", other.identity));
            }
        }
        None
    }

    /// Returns true if the PV was made for this disk, or its path leads to overlapping storage.
    fn pv_overlaps(&self, pv: &LocalPv, disk: &Disk, entries: &Entries) -> bool {
        if self.expected_identity(pv) == Some(&disk.identity) {
            return true;
        }
        let disk_at_path = entries.get(&pv.path).and_then(Entry::present_disk);
        disk_at_path.is_some_and(|other| other.overlaps(disk))
    }
}
