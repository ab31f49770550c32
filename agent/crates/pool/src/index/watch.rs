//! Learns through inotify which volumes of a pool have changed.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    mem::MaybeUninit,
    os::fd::OwnedFd,
    sync::Once,
};

use croft_model::volume::VolumeId;
use croft_sys::{
    dir::{Dir, proc_fd_path},
    kernel::Quotas,
};
use rustix::{
    fs::{
        self,
        inotify::{self, CreateFlags, ReadFlags, WatchFlags},
    },
    io::Errno,
};
use uuid::Uuid;

use crate::disk::{Disk, handle_of};

/// The events for an entry that is added to a directory or removed from it.
const ENTRY_EVENTS: WatchFlags = WatchFlags::CREATE
    .union(WatchFlags::DELETE)
    .union(WatchFlags::MOVE);

/// Tells a disk's directories from others that have since been mounted or moved over them.
#[derive(Clone, Copy, PartialEq)]
pub struct DiskIdentity {
    uuid: Uuid,
    quotas: Quotas,
    records: FileId,
    volumes: FileId,
}

impl DiskIdentity {
    /// Returns the identity of an open disk.
    pub fn of(disk: &Disk) -> io::Result<Self> {
        Ok(Self {
            uuid: disk.uuid,
            quotas: disk.filesystem.quotas,
            records: FileId::of(&disk.records)?,
            volumes: FileId::of(&disk.volumes)?,
        })
    }
}

#[derive(Clone, Copy, PartialEq)]
struct FileId {
    device: u64,
    inode: u64,
}

impl FileId {
    fn of(directory: &Dir) -> io::Result<Self> {
        let stat = fs::fstat(directory)?;
        Ok(Self {
            device: stat.st_dev,
            inode: stat.st_ino,
        })
    }
}

/// Whether a volume's directory was watched before [`Watch::add_volume`] was called.
#[derive(PartialEq)]
pub enum VolumeWatch {
    New,
    Existing,
}

/// An inotify instance on a pool's `records/` and `volumes/`.
pub struct Watch {
    inotify: OwnedFd,
    disk: DiskIdentity,
    /// The file-backed volumes whose directories are watched too, by watch descriptor. No pod can
    /// write to those directories.
    volumes: BTreeMap<i32, VolumeId>,
}

impl Watch {
    /// Starts watching a disk. Returns `None` if inotify fails, and logs the first such failure.
    pub fn start(disk: &Disk, identity: DiskIdentity) -> Option<Self> {
        static WARNING: Once = Once::new();

        match Self::try_start(disk, identity) {
            Ok(watch) => Some(watch),
            Err(error) => {
                WARNING.call_once(|| {
                    tracing::warn!(
                        "cannot watch a pool ({error}), which slows it; \
                         raise fs.inotify.max_user_instances"
                    );
                });
                None
            }
        }
    }

    fn try_start(disk: &Disk, identity: DiskIdentity) -> io::Result<Self> {
        let watch = Self {
            inotify: inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?,
            disk: identity,
            volumes: BTreeMap::new(),
        };

        let record_events = ENTRY_EVENTS | WatchFlags::MODIFY | WatchFlags::ATTRIB;
        watch.add(&disk.records, record_events)?;
        watch.add(&disk.volumes, ENTRY_EVENTS)?;
        Ok(watch)
    }

    /// Returns true if this watch was started on that disk.
    pub fn is_on(&self, disk: DiskIdentity) -> bool {
        self.disk == disk
    }

    /// Watches a volume's directory. Returns `None` if that fails.
    pub fn add_volume(&mut self, disk: &Disk, id: &VolumeId) -> Option<VolumeWatch> {
        let directory = disk.open_directory(id).ok()??;
        let descriptor = self.add(&directory, ENTRY_EVENTS).ok()?;

        match self.volumes.insert(descriptor, id.clone()) {
            Some(previous) if previous == *id => Some(VolumeWatch::Existing),
            _ => Some(VolumeWatch::New),
        }
    }

    fn add(&self, directory: &Dir, events: WatchFlags) -> Result<i32, Errno> {
        inotify::add_watch(&self.inotify, proc_fd_path(directory), events)
    }

    /// Returns the volumes that have changed since the last call. Returns `None` if events were
    /// lost or the disk was unmounted, so that anything may have changed.
    pub fn read_changes(&mut self) -> Option<BTreeSet<VolumeId>> {
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut reader = inotify::Reader::new(&self.inotify, &mut buffer);
        let mut changed = BTreeSet::new();

        loop {
            let event = match reader.next() {
                Ok(event) => event,
                Err(Errno::AGAIN) => return Some(changed),
                Err(_) => return None,
            };
            if event.events().contains(ReadFlags::QUEUE_OVERFLOW) {
                return None;
            }

            let watch_ended = event.events().contains(ReadFlags::IGNORED);
            if let Some(id) = self.volumes.get(&event.wd()) {
                changed.insert(id.clone());
                if watch_ended {
                    self.volumes.remove(&event.wd());
                }
            } else if watch_ended {
                return None;
            } else if let Some(id) = event.file_name().and_then(handle_of) {
                changed.insert(id);
            }
        }
    }
}
