//! What each volume was last found to be, so that neither a new claim nor a health check reads every record.
//!
//! The disk stays the source of truth. The kernel reports each change to a record or a volume's directory
//! through inotify, before the call that made it returns, whichever process that was. So the index is current
//! once those reports are read. Without inotify it is built afresh each time, which is only slower.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    mem::{MaybeUninit, take},
    os::fd::{AsFd, OwnedFd},
    sync::Once,
};

use rustix::{
    fs::{
        self, AtFlags,
        inotify::{self, CreateFlags, ReadFlags, WatchFlags},
    },
    io::Errno,
};
use uuid::Uuid;

use super::{
    Damage,
    disk::{Disk, handle_of},
    error::{Fault, failed},
};
use croft_model::volume::{FILE, ProjectId, Record, State, VolumeId, VolumeKind};
use croft_sys::{
    dir::{Dir, by_descriptor},
    kernel::{self, Quota, Quotas},
};

const ENTRIES: WatchFlags = WatchFlags::CREATE
    .union(WatchFlags::DELETE)
    .union(WatchFlags::MOVE);
const SPOT_CHECKS: usize = 8;

#[derive(Default)]
pub struct Index {
    watch: Option<Watch>,
    pub entries: BTreeMap<VolumeId, Box<Entry>>,
    /// To be looked at again. No watch reports that damage is mended, so a damaged volume stays in here.
    doubted: BTreeSet<VolumeId>,
    /// The filesystem's free blocks and inodes when usage was last counted.
    counted_at: Option<(u64, u64)>,
    /// Where the spot checks have got to.
    checked: usize,
}

#[derive(Default)]
pub struct Entry {
    pub record: Option<Record>,
    pub damage: Option<(Damage, Fault)>,
    pub project: Option<ProjectId>,
    /// What it is promised, and what it used when that was last counted.
    pub quota: Quota,
    /// Whether its file had holes then.
    pub lacks_blocks: bool,
    /// Whether the kernel then had another limit than its record.
    pub has_wrong_limit: bool,
}

struct Watch {
    reports: OwnedFd,
    place: Place,
    /// The watches of file-backed volumes' directories. No pod can write to those.
    folders: BTreeMap<i32, VolumeId>,
}

/// Tells one disk's folders from those that have since been mounted or moved over them.
type Place = (Uuid, Quotas, [(u64, u64); 2]);

impl Index {
    /// Reads again whatever has changed.
    pub fn refresh(&mut self, disk: &Disk) -> Result<(), Fault> {
        let place = place(disk).map_err(failed("inspect the pool's folders"))?;
        // It is put back last, so a failure on the way means a fresh start.
        let mut watch = self.watch.take().filter(|watch| watch.place == place);
        match watch.as_mut().and_then(Watch::changes) {
            Some(changed) => self.doubted.extend(changed),
            None => {
                watch = Watch::start(disk, place).inspect_err(report_unwatched).ok();
                *self = Self {
                    doubted: disk.handles()?,
                    ..Self::default()
                };
            }
        }
        for id in take(&mut self.doubted) {
            // A volume that is being made or deleted can look damaged once, but not twice.
            let mut entry = match examine(disk, &id) {
                entry if entry.damage.is_some() => examine(disk, &id),
                sound => sound,
            };
            let has_file = entry.record.as_ref().is_some_and(has_file);
            // Its file could have gone just before the watch began.
            let watched = !has_file
                || watch
                    .as_mut()
                    .is_some_and(|watch| watch.follow(disk, &id) == Some(false));
            if entry.damage.is_some() || !watched {
                self.doubted.insert(id.clone());
            }
            entry.count(disk)?;
            if entry.record.is_some() || entry.damage.is_some() {
                self.entries.insert(id, Box::new(entry));
            } else {
                self.entries.remove(&id);
            }
        }
        self.watch = watch;
        Ok(())
    }

    /// For a change that the kernel does not report, such as that of a directory's project.
    pub fn doubt(&mut self, id: &VolumeId) {
        self.doubted.insert(id.clone());
    }

    /// Doubts a few volumes, and the next few the next time.
    pub fn spot_check(&mut self) {
        self.checked = if self.checked < self.entries.len() {
            self.checked
        } else {
            0
        };
        self.doubted.extend(
            self.entries
                .keys()
                .skip(self.checked)
                .take(SPOT_CHECKS)
                .cloned(),
        );
        self.checked += SPOT_CHECKS;
    }

    /// Reads what every volume uses.
    pub fn count(&mut self, disk: &Disk) -> Result<(), Fault> {
        let before = activity(disk)?;
        self.entries
            .values_mut()
            .try_for_each(|entry| entry.count(disk))?;
        self.counted_at = Some(before);
        Ok(())
    }

    /// As [`count`](Self::count), unless the filesystem has as much free as it had the last time.
    pub fn count_if_active(&mut self, disk: &Disk) -> Result<(), Fault> {
        if self.counted_at == Some(activity(disk)?) {
            Ok(())
        } else {
            self.count(disk)
        }
    }
}

impl Entry {
    fn count(&mut self, disk: &Disk) -> Result<(), Fault> {
        let found = self
            .project
            .map(|project| disk.quota(project))
            .transpose()?
            .unwrap_or_default();
        // A volume that is set aside keeps its promise, as far as the kernel remembers it.
        self.quota = Quota {
            limit: self
                .record
                .as_ref()
                .map_or(found.limit, |record| record.limit),
            ..found
        };
        let differs =
            |record: &Record| record.state == State::Complete && record.quota() != found.limit;
        self.has_wrong_limit =
            disk.filesystem.quotas != Quotas::Off && self.record.as_ref().is_some_and(differs);
        if let Some(record) = self.record.as_ref().filter(|record| has_file(record)) {
            let file = file_of(disk, &record.handle);
            self.lacks_blocks = file
                .is_some_and(|file| file.st_blocks.cast_unsigned() * 512 < record.limit.bytes.0);
            if file.is_none() && self.damage.is_none() {
                self.damage = examine(disk, &record.handle).damage;
            } else if file.is_some() {
                self.damage
                    .take_if(|(_, fault)| matches!(fault, Fault::FileMissing(_)));
            }
        }
        Ok(())
    }
}

impl Watch {
    fn start(disk: &Disk, place: Place) -> io::Result<Self> {
        let reports = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
        let watch = Self {
            reports,
            place,
            folders: BTreeMap::new(),
        };
        watch.add(
            &disk.records,
            ENTRIES | WatchFlags::MODIFY | WatchFlags::ATTRIB,
        )?;
        watch.add(&disk.volumes, ENTRIES)?;
        Ok(watch)
    }

    fn add(&self, folder: &Dir, what: WatchFlags) -> Result<i32, Errno> {
        inotify::add_watch(&self.reports, by_descriptor(folder), what)
    }

    /// Watches a volume's directory, and returns whether that has only now begun.
    fn follow(&mut self, disk: &Disk, id: &VolumeId) -> Option<bool> {
        let number = self.add(&disk.directory(id).ok()??, ENTRIES).ok()?;
        Some(self.folders.insert(number, id.clone()).as_ref() != Some(id))
    }

    /// `None` if reports were lost, or the disk was unmounted.
    fn changes(&mut self) -> Option<BTreeSet<VolumeId>> {
        let (mut buffer, mut changed) = ([MaybeUninit::uninit(); 4096], BTreeSet::new());
        let mut reports = inotify::Reader::new(&self.reports, &mut buffer);
        loop {
            let report = match reports.next() {
                Err(Errno::AGAIN) => return Some(changed),
                report => report.ok()?,
            };
            let ended = report.events().contains(ReadFlags::IGNORED);
            match self.folders.get(&report.wd()) {
                _ if report.events().contains(ReadFlags::QUEUE_OVERFLOW) => return None,
                Some(_) if ended => changed.extend(self.folders.remove(&report.wd())),
                Some(id) => changed.extend([id.clone()]),
                None if ended => return None,
                None => changed.extend(report.file_name().and_then(handle_of)),
            }
        }
    }
}

fn report_unwatched(error: &io::Error) {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        tracing::warn!(
            "cannot watch a pool ({error}), which slows it; raise fs.inotify.max_user_instances"
        )
    });
}

fn place(disk: &Disk) -> io::Result<Place> {
    let [records, volumes] = [fs::fstat(&disk.records)?, fs::fstat(&disk.volumes)?];
    Ok((
        disk.uuid,
        disk.filesystem.quotas,
        [records, volumes].map(|found| (found.st_dev, found.st_ino)),
    ))
}

fn activity(disk: &Disk) -> Result<(u64, u64), Fault> {
    disk.space()
        .map(|space| (space.f_bfree, space.f_files.saturating_sub(space.f_ffree)))
}

pub fn has_file(record: &Record) -> bool {
    record.mode != VolumeKind::Directory && record.state == State::Complete
}

fn file_of(disk: &Disk, id: &VolumeId) -> Option<fs::Stat> {
    fs::statat(disk.directory(id).ok()??, FILE, AtFlags::SYMLINK_NOFOLLOW)
        .ok()
        .filter(|file| file.st_size > 0)
}

fn examine(disk: &Disk, id: &VolumeId) -> Entry {
    match disk.find(id) {
        Ok(None) => Entry::default(),
        Ok(Some(record)) => {
            let (damage, project) = (damage(disk, &record), Some(record.project_id));
            Entry {
                record: Some(record),
                damage,
                project,
                ..Entry::default()
            }
        }
        Err(fault) => {
            let project = disk
                .directory(id)
                .ok()
                .flatten()
                .and_then(|folder| kernel::project(folder.as_fd()).ok()?);
            Entry {
                damage: Some((Damage::Record, fault)),
                project,
                ..Entry::default()
            }
        }
    }
}

fn damage(disk: &Disk, record: &Record) -> Option<(Damage, Fault)> {
    let id = (record.state == State::Complete).then_some(&record.handle)?;
    match disk
        .directory(id)
        .and_then(|found| found.ok_or_else(|| Fault::DataMissing(id.clone())))
    {
        Ok(directory) => disk
            .require_tag(record, &directory)
            .err()
            .map(|fault| (Damage::Project, fault))
            .or_else(|| {
                let lacks_file = has_file(record) && file_of(disk, id).is_none();
                lacks_file.then(|| (Damage::Directory, Fault::FileMissing(id.clone())))
            }),
        Err(fault) => Some((Damage::Directory, fault)),
    }
}
