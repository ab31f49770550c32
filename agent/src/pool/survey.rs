//! A pool's figures, and what is wrong with its volumes. Nothing here writes, or walks a tree.

use std::collections::{BTreeMap, BTreeSet};

use rustix::fs::{self, AtFlags, OFlags};

use super::{Error, Fault, Pool, backing::Backing, disk::Disk, error::failed};
use crate::{
    device::{self, Loop},
    kernel::Quotas,
    mount::table::{self, Mount},
    quantity::Bytes,
    volume::{Amount, FILE, Mode, Record, State, VolumeId},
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
    /// Each volume that can be read, and what it uses if anything counts that.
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
                    let counted = disk.filesystem.quotas != Quotas::Off && record.mode == Mode::Directory;
                    let used = counted.then(|| disk.quota(record.project_id)).transpose()?;
                    volumes.push((record, used.map(|quota| quota.used)));
                }
            }
            let untidy = survey_files(disk, &mut volumes)?;
            let exhausted = if ledger.is_full() { Some("space") } else { disk.lacks_inodes()?.then_some("inodes") };
            let (size, used) = (ledger.total, Bytes(ledger.total.0.saturating_sub(ledger.free.0)));
            let (promised, room) = (ledger.promised(), Bytes(ledger.room()));
            Ok(Survey { size, used, promised, room, exhausted, volumes, untidy, damaged })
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

    /// The numbers of the devices that serve a file-backed volume's present file.
    pub fn devices_of(&self, id: &VolumeId) -> Result<Vec<u64>, Error> {
        self.with_disk(|disk| {
            let (record, directory) = disk.complete(id)?;
            let Some(own) = Backing::open(&record, &directory)?.attached()? else { return Ok(Vec::new()) };
            let all = Loop::serving(id).map_err(failed("list the loop devices"))?;
            Ok(all.iter().filter(|view| view.is_on(&own)).chain([&own]).map(|device| device.number).collect())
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

/// Fills in what the mounted isolated volumes use, and returns the volumes that need mending.
fn survey_files(disk: &Disk, volumes: &mut [(Record, Option<Amount>)]) -> Result<BTreeSet<VolumeId>, Fault> {
    let is_file = |record: &Record| record.mode != Mode::Directory && record.state == State::Complete;
    let mut untidy = BTreeSet::new();
    if !volumes.iter().any(|(record, _)| is_file(record)) {
        return Ok(untidy);
    }
    let kept = device::kept().map_err(failed("list the loop devices"))?;
    let mounts = table::read().map_err(failed("read the mount table"))?;
    for (record, used) in volumes.iter_mut().filter(|(record, _)| is_file(record)) {
        let (id, size) = (&record.handle, record.limit.bytes);
        let unused = |(owner, name): &(_, String)| owner == id && !mounts.iter().any(|mount| mount.binds(id, name));
        let lacks_blocks = file_of(disk, id).is_some_and(|file| file.st_blocks.cast_unsigned() * 512 < size.0);
        untidy.extend((lacks_blocks || kept.iter().any(unused)).then(|| id.clone()));
        if record.mode == Mode::Image {
            *used = mounts.iter().filter(|mount| mount.is_filesystem_of(id)).find_map(|mount| used_inside(mount, size));
        }
    }
    Ok(untidy)
}

fn file_of(disk: &Disk, id: &VolumeId) -> Option<fs::Stat> {
    fs::statat(disk.directory(id).ok()??, FILE, AtFlags::SYMLINK_NOFOLLOW).ok().filter(|file| file.st_size > 0)
}

/// All of `size` that a pod can no longer write to, so the filesystem's own share too.
fn used_inside(mount: &Mount, size: Bytes) -> Option<Amount> {
    let point = fs::open(&mount.point, OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC, fs::Mode::empty()).ok()?;
    let space = fs::fstatvfs(&point).ok().filter(|_| fs::fstat(&point).is_ok_and(|it| it.st_dev == mount.device))?;
    Some(Amount { bytes: Bytes(size.0.saturating_sub(space.f_bavail * space.f_frsize)), inodes: 0 })
}

fn examine(disk: &Disk, id: &VolumeId) -> (Option<Record>, Option<(Damage, Fault)>) {
    match disk.find(id) {
        Err(fault) => (None, Some((Damage::Record, fault))),
        Ok(Some(record)) if record.state == State::Complete => {
            let found = disk.directory(id).and_then(|found| found.ok_or_else(|| Fault::DataMissing(id.clone())));
            let damage = match found {
                Ok(_) if record.mode != Mode::Directory && file_of(disk, id).is_none() => {
                    Some((Damage::Directory, Fault::FileMissing(id.clone())))
                }
                Ok(directory) => disk.require_tag(&record, &directory).err().map(|fault| (Damage::Project, fault)),
                Err(fault) => Some((Damage::Directory, fault)),
            };
            (Some(record), damage)
        }
        Ok(record) => (record, None),
    }
}
