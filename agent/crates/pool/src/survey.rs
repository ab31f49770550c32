//! A pool's figures, and what is wrong with its volumes. Nothing here writes, or walks a tree.

use std::collections::{BTreeMap, BTreeSet};

use rustix::fs::{self, OFlags};

use super::{
    Error, Fault, Pool,
    admission::{self, Admission},
    backing::Backing,
    error::{self, failed},
    index::{Index, has_file},
};
use croft_model::{
    quantity::Bytes,
    sync::lock,
    volume::{Amount, Record, VolumeId, VolumeKind},
};
use croft_sys::{
    kernel::Quotas,
    loop_device::{self, Loop},
    mount::table::{self, Mount},
};

/// A pool's figures at one moment.
#[derive(Clone, Debug)]
pub struct PoolStatus {
    pub size: Bytes,
    pub used: Bytes,
    /// To volumes and their inodes.
    pub promised: Bytes,
    /// What can still be promised.
    pub room: Bytes,
    /// What the filesystem itself has run out of.
    pub exhausted: Option<&'static str>,
    /// Each volume that can be read, in order, and what it uses if anything counts that.
    pub volumes: Vec<(Record, Option<Amount>)>,
    /// The file-backed volumes whose file lacks blocks, or that have a loop device for nothing.
    pub untidy: BTreeSet<VolumeId>,
    /// The volumes that cannot be served, each with what it lacks and a message.
    pub damaged: BTreeMap<VolumeId, (Damage, String)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Damage {
    Record,
    Directory,
    Project,
}

impl PoolStatus {
    pub fn record(&self, id: &VolumeId) -> Option<&Record> {
        Some(
            &self.volumes[self
                .volumes
                .binary_search_by(|(record, _)| record.handle.cmp(id))
                .ok()?]
            .0,
        )
    }
}

/// A volume that is fit for use.
pub struct VolumeStats {
    pub used: Amount,
    pub limit: Amount,
    /// The device and inode numbers of its directory.
    pub directory: (u64, u64),
}

impl Pool {
    /// While nothing is written to the pool, this touches no volume but the isolated ones that are mounted.
    pub fn status(&self) -> Result<PoolStatus, Error> {
        self.with_disk(|disk| {
            // Waiting for the lock is what notices a disk that reads, and on which a write hangs.
            drop(Admission::open(self, disk)?);
            let mut index = lock(&self.index);
            let ledger = admission::ledger(&mut index, disk, &self.config, Index::count_if_active)?;
            let (mut volumes, mut damaged, mut untidy) =
                (Vec::new(), BTreeMap::new(), BTreeSet::new());
            let describe = |fault: &Fault| error::describe(self.name(), &self.config.path, fault);
            let twins = index.twins(disk);
            for (id, entry) in &index.entries {
                damaged.extend(
                    entry
                        .damage
                        .as_ref()
                        .map(|(damage, fault)| (id.clone(), (*damage, describe(fault)))),
                );
                untidy.extend(entry.lacks_blocks.then(|| id.clone()));
                if let Some(record) = &entry.record {
                    let counted = disk.filesystem.quotas != Quotas::Off
                        && record.mode == VolumeKind::Directory;
                    let used = (counted && !twins.contains_key(id)).then_some(entry.quota.used);
                    volumes.push((record.clone(), used));
                }
            }
            damaged.extend(
                twins
                    .into_iter()
                    .map(|(id, fault)| (id, (Damage::Record, describe(&fault)))),
            );
            drop(index);
            untidy.extend(survey_devices(&mut volumes)?);
            let exhausted = if ledger.is_full() {
                Some("space")
            } else {
                disk.lacks_inodes()?.then_some("inodes")
            };
            let (size, used) = (
                ledger.total,
                Bytes(ledger.total.0.saturating_sub(ledger.free.0)),
            );
            let (promised, room) = (ledger.promised(), Bytes(ledger.room()));
            Ok(PoolStatus {
                size,
                used,
                promised,
                room,
                exhausted,
                volumes,
                untidy,
                damaged,
            })
        })
    }

    /// Has the next survey look at a few volumes that seem unchanged, for what the kernel does not report.
    pub fn spot_check(&self) {
        lock(&self.index).spot_check();
    }

    /// The sound volumes whose limit was not their record's, when last counted. One that was growing may be among them.
    pub fn wrongly_limited(&self) -> Vec<VolumeId> {
        let index = lock(&self.index);
        let wrong = index
            .entries
            .iter()
            .filter(|(_, entry)| entry.has_wrong_limit && entry.damage.is_none());
        wrong.map(|(id, _)| id.clone()).collect()
    }

    /// Every record that can be read. Only those that have changed are read from the disk.
    pub fn records(&self) -> Result<Vec<Record>, Error> {
        self.with_disk(|disk| {
            let mut index = lock(&self.index);
            index.refresh(disk)?;
            Ok(index
                .entries
                .values()
                .filter_map(|entry| entry.record.clone())
                .collect())
        })
    }

    /// What the volume uses is from the quota's counters.
    pub fn volume_stats(&self, id: &VolumeId) -> Result<VolumeStats, Error> {
        self.with_disk(|disk| {
            let (record, directory) = disk.complete(id)?;
            disk.require_tag(&record, &directory)
                .inspect_err(|_| lock(&self.index).doubt(id))?;
            if disk.filesystem.quotas == Quotas::Off {
                return Err(Fault::NotCounted);
            }
            let found = fs::fstat(directory).map_err(failed(format!("inspect {id}")))?;
            let used = disk.quota(record.project_id)?.used;
            Ok(VolumeStats {
                used,
                limit: record.limit,
                directory: (found.st_dev, found.st_ino),
            })
        })
    }

    /// The numbers of the devices that serve a file-backed volume's present file.
    pub fn devices_of(&self, id: &VolumeId) -> Result<Vec<u64>, Error> {
        self.with_disk(|disk| {
            let (record, directory) = disk.complete(id)?;
            let Some(own) = Backing::open(&record, &directory)?.attached()? else {
                return Ok(Vec::new());
            };
            let all = Loop::serving(id).map_err(failed("list the loop devices"))?;
            Ok(all
                .iter()
                .filter(|view| view.is_on(&own))
                .chain([&own])
                .map(|device| device.number)
                .collect())
        })
    }

    /// Whether the volume is empty and mounted nowhere.
    pub fn is_idle(&self, id: &VolumeId) -> Result<bool, Error> {
        self.with_disk(|disk| {
            let empty = disk
                .complete(id)?
                .1
                .is_empty()
                .map_err(failed(format!("list {id}")))?;
            Ok(empty
                && !table::read()
                    .map_err(failed("read the mount table"))?
                    .iter()
                    .any(|mount| mount.reaches(id)))
        })
    }
}

/// Fills in what the mounted isolated volumes use, and returns the volumes that have a loop device for nothing.
fn survey_devices(volumes: &mut [(Record, Option<Amount>)]) -> Result<Vec<VolumeId>, Fault> {
    let mut untidy = Vec::new();
    if !volumes.iter().any(|(record, _)| has_file(record)) {
        return Ok(untidy);
    }
    let kept = loop_device::kept().map_err(failed("list the loop devices"))?;
    let mounts = table::read().map_err(failed("read the mount table"))?;
    for (record, used) in volumes.iter_mut().filter(|(record, _)| has_file(record)) {
        let (id, size) = (&record.handle, record.limit.bytes);
        let unused = |(owner, name): &(_, String)| {
            owner == id && !mounts.iter().any(|mount| mount.binds(id, name))
        };
        untidy.extend(kept.iter().any(unused).then(|| id.clone()));
        if record.mode == VolumeKind::Image {
            *used = mounts
                .iter()
                .filter(|mount| mount.is_filesystem_of(id))
                .find_map(|mount| used_inside(mount, size));
        }
    }
    Ok(untidy)
}

/// All of `size` that a pod can no longer write to, so the filesystem's own share too.
fn used_inside(mount: &Mount, size: Bytes) -> Option<Amount> {
    let point = fs::open(
        &mount.point,
        OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC,
        fs::Mode::empty(),
    )
    .ok()?;
    let space = fs::fstatvfs(&point)
        .ok()
        .filter(|_| fs::fstat(&point).is_ok_and(|it| it.st_dev == mount.device))?;
    Some(Amount {
        bytes: Bytes(size.0.saturating_sub(space.f_bavail * space.f_frsize)),
        inodes: 0,
    })
}
