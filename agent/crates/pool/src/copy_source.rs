//! Opens a volume that is to be cloned or snapshotted, and copies it as it is at one instant.
//!
//! The caller holds the volume's lock throughout, so it can be neither published nor deleted.

use std::{
    collections::BTreeSet,
    sync::atomic::AtomicU64,
    time::{Duration, SystemTime},
};

use croft_model::volume::{Record, VolumeId};
use croft_sys::{
    copy::{self, CatchUpError, LiveCopy},
    crash::LaterPoint,
    dir::Dir,
    pause::{self, Pods},
};

use rustix::fs::fstat;

use crate::{
    disk::Disk,
    error::{Fault, FaultClass, failed},
    kind::{BackingFile, Kind},
};

/// The most extents that a file in use is reflinked with, for each second of `maxPause` and at
/// least for one. The kernel holds back the file's reads and writes until it has shared them all.
const LIVE_EXTENTS_PER_SECOND: u64 = 100_000;

/// What a copy is made for.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Clone,
    Snapshot,
    /// The source is a snapshot.
    Restore,
    Export,
}

impl Purpose {
    fn verb(self) -> &'static str {
        match self {
            Self::Clone => "clone",
            Self::Snapshot => "snapshot",
            Self::Restore => "restore",
            Self::Export => "export",
        }
    }
}

/// What keeps a source from changing during its copy.
pub enum Access {
    /// No pod can write to it.
    Unmounted,
    /// Its one file is reflinked in one call, during which the kernel holds back writes.
    Reflink,
    /// The pods that can write to it, if there are any, are paused for at most this long.
    Pause(Option<Pods>, Duration),
}

/// The volume or snapshot that a copy is made from.
pub struct CopySource {
    pub record: Record,
    pub directory: Dir,
    /// True if the copy can share the source's blocks.
    pub can_reflink: bool,
    pub access: Access,
    pub purpose: Purpose,
}

/// A finished copy.
pub struct Copied {
    /// The instant that the copy holds.
    pub instant: SystemTime,
    pub paused_for: Option<Duration>,
}

impl Copied {
    /// Describes a copy that has just been made without a pause.
    pub fn now() -> Self {
        Self {
            instant: SystemTime::now(),
            paused_for: None,
        }
    }
}

/// Returns true if files on the two disks can share blocks.
pub fn can_reflink(source: &Disk, target: &Disk) -> Result<bool, Fault> {
    Ok(source.filesystem.device == target.filesystem.device && source.has_reflinks()?)
}

impl CopySource {
    /// Opens a volume. Fails if it is in use, and copying it would stall its pods for longer than
    /// `max_pause`.
    pub fn open(
        disk: &Disk,
        id: &VolumeId,
        target_disk: &Disk,
        purpose: Purpose,
        max_pause: Duration,
    ) -> Result<Self, Fault> {
        let (record, directory) = disk.open_volume(id)?;
        let mut source = Self {
            record,
            directory,
            can_reflink: can_reflink(disk, target_disk)?,
            access: Access::Unmounted,
            purpose,
        };

        let kind = Kind::of(&source.record);
        let file = kind.open_file(&source.directory)?;
        let mount_point = match kind.require_unmounted(disk) {
            Ok(()) => return Ok(source),
            Err(Fault::Mounted(_, path)) => path,
            Err(other) => return Err(other),
        };

        source.access = match file {
            Some(file) if source.can_reflink => source.reflink_access(&file, max_pause)?,
            _ if !max_pause.is_zero() => Access::Pause(source.find_writers(disk)?, max_pause),
            _ if purpose == Purpose::Clone => {
                return Err(Fault::SourceInUse(id.clone(), mount_point));
            }
            _ => return Err(source.must_be_unmounted("maxPause is 0s, so its pods are not paused")),
        };
        Ok(source)
    }

    fn reflink_access(&self, file: &BackingFile, max_pause: Duration) -> Result<Access, Fault> {
        let most = LIVE_EXTENTS_PER_SECOND * max_pause.as_secs().max(1);
        if u64::from(file.extents()?) <= most {
            return Ok(Access::Reflink);
        }
        Err(self.must_be_unmounted(&format!(
            "its file has over {most} extents, and sharing them would stall its pods unless \
             maxPause is raised"
        )))
    }

    /// Finds the pods that have the volume mounted for writing.
    fn find_writers(&self, disk: &Disk) -> Result<Option<Pods>, Fault> {
        // Other filesystems need not note a write through a mapping in the file's `ctime`.
        if disk.filesystem.type_name().is_none() {
            return Err(self.must_be_unmounted("its pool is neither XFS nor ext4"));
        }

        let mounts = disk.mounts()?;
        let mut uids = BTreeSet::new();
        for mount in mounts.of(&self.record.handle) {
            if mount.is_read_only() {
                continue;
            }
            let Some(uid) = mount.pod() else {
                let reason = format!("its mount at {} is no pod's", mount.point.display());
                return Err(self.must_be_unmounted(&reason));
            };
            uids.insert(uid);
        }

        if uids.is_empty() {
            return Ok(None);
        }
        let pods = Pods::find(&uids).map_err(|error| self.pause_fault(error, FaultClass::Busy))?;
        Ok(Some(pods))
    }

    /// Returns how many bytes of files in the pool the source's writers have mapped for writing.
    pub fn mapped_bytes(&self) -> Result<u64, Fault> {
        let Access::Pause(Some(pods), _) = &self.access else {
            return Ok(0);
        };
        let device = fstat(&self.directory)
            .map_err(|errno| self.copy_failed()(errno.into()))?
            .st_dev;
        pods.mapped_bytes(device).map_err(self.copy_failed())
    }

    /// Notes in the record of a directory volume that it is about to share its blocks.
    pub fn mark_as_sharing(&self, disk: &Disk) -> Result<(), Fault> {
        let is_volume = self.purpose != Purpose::Restore;
        if !is_volume || !self.can_reflink || self.record.mode.is_file_backed() {
            return Ok(());
        }

        let mut record = self.record.clone();
        record.set_sharing_mark();
        disk.save(&record)
    }

    /// Durably copies all that the source's directory holds into the empty `target`. With `share`,
    /// files are reflinked where XFS allows.
    pub fn copy_tree(&self, target: &Dir, share: bool) -> Result<Copied, Fault> {
        let Access::Pause(pods, limit) = &self.access else {
            copy::copy(&self.directory, target, share, &AtomicU64::new(0))
                .map_err(self.copy_failed())?;
            return Ok(Copied::now());
        };

        let mut copy = LiveCopy::new(&self.directory, target, share);
        self.flush()?;
        copy.converge().map_err(self.copy_failed())?;
        let copied = self.catch_up(&mut copy, pods.as_ref(), *limit)?;
        copy.finish().map_err(self.copy_failed())?;
        Ok(copied)
    }

    /// Makes the last pass of a live copy, while the writers are paused.
    fn catch_up(
        &self,
        copy: &mut LiveCopy,
        pods: Option<&Pods>,
        limit: Duration,
    ) -> Result<Copied, Fault> {
        let pause_fault = |error| self.pause_fault(error, FaultClass::Changing);
        let pause = pods.map(|pods| pods.pause(limit));
        let pause = pause.transpose().map_err(pause_fault)?;

        self.flush()?;
        let caught_up = copy.catch_up(pause.as_ref().map(pause::Pause::deadline));
        LaterPoint::PauseCaughtUp.reach();

        // If the pods ran too early, that explains whatever else has failed.
        let paused_for = pause.map(pause::Pause::resume);
        let paused_for = paused_for.transpose().map_err(pause_fault)?;
        match caught_up {
            Ok(instant) => Ok(Copied {
                instant,
                paused_for,
            }),
            Err(CatchUpError::TimedOut) => Err(pause_fault(pause::Error::Overrun)),
            Err(CatchUpError::Changed(change)) => {
                let message = format!(
                    "something other than its pods writes to it ({change}); \
                     stop that, if it goes on"
                );
                Err(self.live_fault(FaultClass::Changing, message))
            }
            Err(CatchUpError::Io(error)) => Err(self.copy_failed()(error)),
        }
    }

    /// Makes a backing file hold all that pods have written, synced or not.
    pub fn flush(&self) -> Result<(), Fault> {
        let kind = Kind::of(&self.record);
        match kind.open_file(&self.directory)? {
            Some(file) => file.flush(kind),
            None => Ok(()),
        }
    }

    /// `class` is for a pause that was impossible, and says how soon to try again.
    fn pause_fault(&self, error: pause::Error, class: FaultClass) -> Fault {
        match error {
            pause::Error::Impossible(reason) => {
                let message =
                    self.unmount_advice(&format!("its pods cannot be paused, as {reason}"));
                self.live_fault(class, message)
            }
            pause::Error::Overrun => {
                let message = "copying its latest changes took longer than maxPause, so its pods \
                               were resumed; raise maxPause, wait until they write less, or stop \
                               them. A volume with little unused space also takes longer";
                self.live_fault(FaultClass::Changing, message.into())
            }
            pause::Error::Io(cause) => Fault::Io {
                action: format!("pause the pods of volume {}", self.record.handle),
                cause,
            },
        }
    }

    fn must_be_unmounted(&self, reason: &str) -> Fault {
        self.live_fault(FaultClass::Busy, self.unmount_advice(reason))
    }

    fn unmount_advice(&self, reason: &str) -> String {
        let copy = self.purpose.verb();
        format!(
            "{reason}; the {copy} waits until its source is unmounted, so stop the pods that use it"
        )
    }

    fn live_fault(&self, class: FaultClass, message: String) -> Fault {
        let action = format!("{} volume {} live", self.purpose.verb(), self.record.handle);
        Fault::other(class, action, message)
    }

    fn copy_failed(&self) -> impl FnOnce(std::io::Error) -> Fault {
        failed(format!("copy volume {}", self.record.handle))
    }
}
