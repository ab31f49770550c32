//! Allocates space and project IDs, under a lock that keeps either from being given out twice.

use std::{collections::BTreeSet, os::fd::AsFd, sync::atomic::Ordering};

use croft_model::{
    capacity::MIN_UNIT,
    quantity::Bytes,
    sync::lock,
    volume::{Amount, Record, Request},
};
use croft_sys::{
    dir::Dir,
    kernel::{self, Quota},
};
use rustix::fs::{FlockOperation, flock};

use crate::{
    Pool,
    disk::Disk,
    error::{Fault, failed},
    filesystem::Space,
    index::Index,
    ledger::{Ledger, SNAPSHOT_PROJECT_IDS},
    project_ids,
};

/// The most projects of others whose usage is read. A tenant can make any number of them, and they
/// are read under the admission lock.
const MAX_OTHER_PROJECTS: usize = 2000;

/// The pool's admission lock. No other thread or process can allocate in the pool while it exists.
/// Space is allocated by saving a record, so the holder must do that before dropping the lock.
pub struct Admission<'a> {
    pool: &'a Pool,
    disk: &'a Disk,
    _flocked_records: Dir,
}

/// When [`read_ledger`] reads every volume's usage from the kernel, in place of the cached figures.
#[derive(Clone, Copy)]
pub enum Recount {
    Always,
    IfSpaceChanged,
    /// The ledger has no usage, and one limit for all volumes together.
    Never,
    /// The ledger has one limit, and the usage at the last count, for all volumes together.
    NeverWithLastUsage,
}

impl<'a> Admission<'a> {
    /// Waits for the admission lock.
    pub fn lock(pool: &'a Pool, disk: &'a Disk) -> Result<Self, Fault> {
        let records = disk.records.child(".").map_err(failed("lock the pool"))?;
        flock(&records, FlockOperation::LockExclusive).map_err(failed("lock the pool"))?;
        Ok(Self {
            pool,
            disk,
            _flocked_records: records,
        })
    }

    /// Returns the pool's ledger, with current usage.
    pub fn ledger(&self) -> Result<Ledger, Fault> {
        self.read_ledger(Recount::Always)
    }

    /// Returns the pool's ledger, with usage as `recount` says.
    pub fn read_ledger(&self, recount: Recount) -> Result<Ledger, Fault> {
        let mut index = lock(&self.pool.index);
        read_ledger(self.pool, &mut index, self.disk, recount)
    }

    /// Returns the unsaved record for a new volume of `size`, with a free project ID. Fails if the
    /// volume does not fit.
    pub fn admit_new(&self, request: &Request, size: Bytes) -> Result<Record, Fault> {
        self.pool.require_in_service()?;
        let limit = self.admit(Amount::default(), size, request.bytes_per_inode)?;

        let mut index = lock(&self.pool.index);
        index.refresh(self.disk)?;
        let namespace = &request.origin.claim.namespace;
        let project = project_ids::find_free(self.disk, &mut index, namespace)?;
        Ok(Record::new(request, project, limit))
    }

    /// Returns the limit for a volume of `size` whose limit is `current` now, or zero if it is new.
    /// Fails if the difference does not fit.
    pub fn admit(
        &self,
        current: Amount,
        size: Bytes,
        bytes_per_inode: Bytes,
    ) -> Result<Amount, Fault> {
        // Counting usage only ever adds to the available space. So if the volume fits with no usage
        // counted, there is no need to read every volume's quota.
        let without_usage = self.read_ledger(Recount::Never)?;
        if let Ok(limit) = without_usage.admit(current, size, bytes_per_inode) {
            return Ok(limit);
        }

        self.ledger()?.admit(current, size, bytes_per_inode)
    }
}

/// Refreshes the indexes, and gathers the figures that decide how much of the pool is available.
pub fn read_ledger(
    pool: &Pool,
    index: &mut Index,
    disk: &Disk,
    recount: Recount,
) -> Result<Ledger, Fault> {
    let before = disk.statvfs()?;
    refresh(index, disk, recount)?;
    let mut snapshots = lock(&pool.snapshot_index);
    match disk.snapshots()? {
        Some(store) => refresh(&mut snapshots, &store, recount)?,
        None => *snapshots = Index::default(),
    }
    let after = disk.statvfs()?;

    // Pods write and delete while usage is read, so trust the lower of the two readings.
    let free_blocks = before.f_bavail.min(after.f_bavail);
    let overhead = index.totals().overhead().max(snapshots.totals().overhead());
    let volumes = match recount {
        Recount::Never | Recount::NeverWithLastUsage => {
            vec![
                total_quota(index, recount),
                total_quota(&snapshots, recount),
            ]
        }
        _ => [volume_quotas(index), volume_quotas(&snapshots)].concat(),
    };

    Ok(Ledger {
        total: Bytes(Space::from(&before).total),
        free: Bytes(free_blocks.saturating_mul(before.f_frsize)),
        used_by_others: used_by_other_projects(disk)?,
        overhead,
        reserve: Bytes(
            pool.config
                .reserve
                .0
                .saturating_add(pool.lent.load(Ordering::Relaxed)),
        ),
        overcommit: pool.config.overcommit,
        size_unit: before.f_frsize.max(MIN_UNIT),
        volumes,
    })
}

fn refresh(index: &mut Index, disk: &Disk, recount: Recount) -> Result<(), Fault> {
    index.refresh(disk)?;
    match recount {
        Recount::Always => index.count_usage(disk),
        Recount::IfSpaceChanged => index.count_usage_if_space_changed(disk),
        Recount::Never | Recount::NeverWithLastUsage => Ok(()),
    }
}

/// Returns a quota that takes as much space as the limits of all volumes.
fn total_quota(index: &Index, recount: Recount) -> Quota {
    let mut quota = Quota::default();
    quota.limit.bytes = index.totals().allocated();
    if matches!(recount, Recount::NeverWithLastUsage) {
        quota.used.bytes = index.totals().used();
    }
    quota
}

/// Returns each volume's limit and usage. The usage of a project that volumes share counts once.
fn volume_quotas(index: &Index) -> Vec<Quota> {
    let mut counted_projects = BTreeSet::new();
    let mut quotas = Vec::with_capacity(index.entries().len());

    for entry in index.entries().values() {
        let mut quota = entry.quota;
        let is_first_in_project = counted_projects.insert(entry.project);
        if !is_first_in_project {
            quota.used = Amount::default();
        }
        quotas.push(quota);
    }
    quotas
}

/// Returns the usage of the projects below croft's ranges, project 0 included. Returns zero on a
/// filesystem without reflinks, where the free space already accounts for them.
fn used_by_other_projects(disk: &Disk) -> Result<Bytes, Fault> {
    if !disk.filesystem.counts_usage() || !disk.has_reflinks()? {
        return Ok(Bytes(0));
    }

    let mut total: u64 = 0;
    let mut start = 0;
    for _ in 0..MAX_OTHER_PROJECTS {
        let next = kernel::next_project(disk.volumes.as_fd(), start)
            .map_err(failed("list the projects"))?;
        match next {
            Some((project, used)) if project < SNAPSHOT_PROJECT_IDS.start => {
                total = total.saturating_add(used.0);
                start = project + 1;
            }
            _ => break,
        }
    }
    Ok(Bytes(total))
}
