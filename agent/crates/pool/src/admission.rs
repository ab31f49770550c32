//! Gathering what a pool has promised, and holding that still while one more promise is made.

use std::{collections::BTreeSet, os::fd::AsFd};

use rustix::fs::{self, FlockOperation};

use super::{
    Pool,
    disk::Disk,
    error::{Fault, failed},
    index::{Entry, Index},
    ledger::{Ledger, PROJECT_IDS},
};
use croft_model::capacity::MIN_UNIT;
use croft_model::{
    config::PoolConfig,
    quantity::Bytes,
    sync::lock,
    volume::{Amount, ProjectId},
};
use croft_sys::{
    dir::Dir,
    kernel::{self, Quota, Quotas},
};

/// No other thread or process can add to the pool's promises while this exists.
pub struct Admission<'a> {
    pool: &'a Pool,
    disk: &'a Disk,
    _lock: Dir,
}

impl<'a> Admission<'a> {
    pub fn open(pool: &'a Pool, disk: &'a Disk) -> Result<Self, Fault> {
        let folder = disk.records.child(".").map_err(failed("lock the pool"))?;
        fs::flock(&folder, FlockOperation::LockExclusive).map_err(failed("lock the pool"))?;
        Ok(Self {
            pool,
            disk,
            _lock: folder,
        })
    }

    pub fn ledger(&self) -> Result<Ledger, Fault> {
        ledger(
            &mut lock(&self.pool.index),
            self.disk,
            &self.pool.config,
            Index::count,
        )
    }

    /// The limit for a volume of `size` that holds `current` now (zero for a new one), if it fits.
    pub fn admit(
        &self,
        current: Amount,
        size: Bytes,
        bytes_per_inode: Bytes,
    ) -> Result<Amount, Fault> {
        // Usage only adds to the room, so what fits with none counted spares reading every volume's.
        let mut unused = ledger(
            &mut lock(&self.pool.index),
            self.disk,
            &self.pool.config,
            |_, _| Ok(()),
        )?;
        unused
            .volumes
            .iter_mut()
            .for_each(|volume| volume.used = Amount::default());
        unused
            .admit(current, size, bytes_per_inode)
            .or_else(|_| self.ledger()?.admit(current, size, bytes_per_inode))
    }

    /// The lowest id that no record holds, and for which the kernel has neither usage nor a limit.
    pub fn free_project(&self) -> Result<ProjectId, Fault> {
        let mut index = lock(&self.pool.index);
        index.refresh(self.disk)?;
        let held: BTreeSet<_> = index
            .entries
            .values()
            .filter_map(|entry| entry.project)
            .collect();
        // Limits on project 0 are defaults, which the kernel reports for every id it has looked at.
        let defaults = Quota {
            limit: self.disk.quota(ProjectId(0))?.limit,
            used: Amount::default(),
        };
        for project in PROJECT_IDS
            .map(ProjectId)
            .filter(|project| !held.contains(project))
        {
            if [Quota::default(), defaults].contains(&self.disk.quota(project)?) {
                return Ok(project);
            }
        }
        Err(Fault::NoProjectId)
    }
}

/// The pool's promises, with usage as `count` leaves it in the index.
pub fn ledger(
    index: &mut Index,
    disk: &Disk,
    config: &PoolConfig,
    count: fn(&mut Index, &Disk) -> Result<(), Fault>,
) -> Result<Ledger, Fault> {
    let before = disk.space()?;
    index.refresh(disk)?;
    count(index, disk)?;
    // Tenants write and delete while usage is read, so trust the lower of two readings.
    let free = Bytes(
        before
            .f_bavail
            .min(disk.space()?.f_bavail)
            .saturating_mul(before.f_frsize),
    );
    let total = Bytes(before.f_blocks.saturating_mul(before.f_frsize));
    let clones = index
        .entries
        .values()
        .filter_map(|entry| entry.record.as_ref()?.cloned.as_ref());
    let overhead = clones
        .map(|cloned| cloned.overhead)
        .max()
        .unwrap_or_default();
    // Twins share a project, whose usage counts once.
    let mut counted = BTreeSet::new();
    let quota = |entry: &Entry| {
        if counted.insert(entry.project) {
            entry.quota
        } else {
            Quota {
                used: Amount::default(),
                ..entry.quota
            }
        }
    };
    let volumes = index.entries.values().map(Box::as_ref).map(quota).collect();
    let (reserve, overcommit) = (config.reserve, config.overcommit);
    let (others, unit) = (used_by_others(disk)?, before.f_frsize.max(MIN_UNIT));
    Ok(Ledger {
        total,
        free,
        others,
        overhead,
        reserve,
        overcommit,
        unit,
        volumes,
    })
}

/// By the projects below croft's, project 0 included. Without reflinks, the free space already tells.
fn used_by_others(disk: &Disk) -> Result<Bytes, Fault> {
    let (mut sum, mut start) = (0_u64, 0);
    if disk.filesystem.quotas != Quotas::Off && disk.has_reflinks()? {
        let next = |start| {
            kernel::next_project(disk.volumes.as_fd(), start).map_err(failed("list the projects"))
        };
        while let Some((project, used)) =
            next(start)?.filter(|(project, _)| *project < PROJECT_IDS.start)
        {
            (sum, start) = (sum.saturating_add(used.0), project + 1);
        }
    }
    Ok(Bytes(sum))
}
