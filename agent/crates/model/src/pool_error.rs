//! The errors of a pool. Users read them in events, so each gives the cause and the remedy.

use std::{
    io,
    path::{Path, PathBuf},
    time::Duration,
};

use uuid::Uuid;

use crate::{
    quantity::Bytes,
    volume::{Amount, VolumeId},
};

/// A fault, and the pool in which it happened.
#[derive(Debug, thiserror::Error)]
#[error("{}", describe(.pool, .path, .fault))]
pub struct Error {
    /// The pool's name.
    pub pool: String,
    /// The pool's path on the host.
    pub path: PathBuf,
    /// What went wrong.
    pub fault: Fault,
}

/// Why a pool could not do something.
#[derive(Debug, thiserror::Error)]
pub enum Fault {
    /// The pool's path does not exist.
    #[error("the directory does not exist; mount the pool's disk there")]
    NoDirectory,
    /// The node expects the pool with this UUID, but the directory holds no pool.
    #[error(
        "the disk is missing: expected pool {0} but found no pool.json; mount the original disk"
    )]
    Missing(Uuid),
    /// The directory holds a different pool from the one that is expected.
    #[error(
        "a different disk is mounted: expected pool {expected} but found {found}; mount the \
         original disk"
    )]
    Swapped { expected: Uuid, found: Uuid },
    /// The directory holds no pool, and it is not yet known whether a PV names an earlier one.
    #[error(
        "the disk is missing or blank, and is not initialised until the API server has listed \
         this node's volumes"
    )]
    Unconfirmed,
    /// Nothing is mounted at this path, the pool's `mountPoint`.
    #[error("nothing is mounted at its mountPoint {0}; mount the pool's disk there")]
    NotMounted(PathBuf),
    /// The pool's filesystem is read-only.
    #[error(
        "its filesystem is read-only; look in the kernel's log for why, and mount it for writing"
    )]
    ReadOnly,
    /// The filesystem returned an I/O error. Holds the action that failed, and the error.
    #[error(
        "its filesystem has shut down or its disk has failed (cannot {0}: {1}); look in the \
         kernel's log, then stop the pods that use it, unmount it, repair it and mount it again"
    )]
    Failed(String, io::Error),
    /// The disk has not answered for this long.
    #[error(
        "the disk has not answered for {0:?}; look in the kernel's log, and check that it is not \
         frozen"
    )]
    Hung(Duration),
    /// The file of an image pool is unusable. Holds its path and the problem.
    #[error("its image {0} {1}")]
    Image(PathBuf, String),
    /// A file that records the pool's UUID is unusable.
    #[error("{file} {problem}; restore it, as nothing is changed until then")]
    BadIdentity { file: String, problem: String },
    /// The filesystem does not enforce project quotas, for this reason.
    #[error(
        "project quotas are not enforced ({0}); mount an XFS or ext4 filesystem there with the \
         option prjquota (unmount it first, as a remount has no effect; a root filesystem needs \
         rootflags=prjquota), or set enforce: false on the pool to run without limits"
    )]
    NotEnforced(&'static str),
    /// The filesystem does not count usage by project.
    #[error("usage is not counted, because the filesystem is mounted without prjquota")]
    NotCounted,
    /// The pool with this name is on the same filesystem.
    #[error(
        "it shares a filesystem with pool {0}, so the same space would be promised twice; give \
         each its own"
    )]
    SharedFilesystem(String),
    /// The pool has too little space available. `promised` is the space already allocated.
    #[error(
        "not enough space for {wanted}: the largest size that fits is {largest} ({total} in all, \
         {promised} promised to volumes and their inodes); ask for less, delete volumes or grow \
         the filesystem"
    )]
    NoRoom {
        wanted: Bytes,
        largest: Bytes,
        total: Bytes,
        promised: Bytes,
    },
    /// The volume's data does not fit the size that was asked for. Holds the smallest that it fits.
    #[error("volume {0} is too full: the smallest size that holds it is {1}")]
    TooSmall(VolumeId, Bytes),
    /// The filesystem could not preallocate a backing file of this size.
    #[error(
        "cannot preallocate {0}: a block or isolated volume takes its whole size at once, and the \
         filesystem has less than that free; ask for less, free space or grow the filesystem"
    )]
    NotAllocated(Bytes),
    /// No project ID is free.
    #[error("every project id is in use")]
    NoProjectId,
    /// The limit that was read back from the kernel is not the one that was set.
    #[error(
        "a limit of {} and {} inodes was set, but the kernel reports {} and {}",
        .set.bytes, .set.inodes, .read.bytes, .read.inodes
    )]
    LimitIgnored { set: Amount, read: Amount },
    /// The pool has no such volume.
    #[error("there is no volume {0}")]
    NoVolume(VolumeId),
    /// The volume's record is unusable, for this reason, so the volume is left untouched.
    #[error(
        "volume {0} is set aside with its data untouched, because its record {1}; restore \
         records/{0}.json, or rebuild it from its PV with kubectl croft recover {0}"
    )]
    SetAside(VolumeId, String),
    /// Volumes `id` and `twin` have the same project ID. `free` is an unused one, for the repair.
    #[error(
        "volume {id} is set aside with its data untouched, because it has the project id of \
         volume {twin}; mend the one that was restored, and no other at the same time: in its \
         record set projectId to {free}, and run xfs_io -c 'chproj -R {free}' -c 'chattr -D +P' \
         on its directory"
    )]
    Twin {
        id: VolumeId,
        twin: VolumeId,
        free: u32,
    },
    /// The volume has a record but no directory.
    #[error(
        "the directory of volume {0} is gone, and is not replaced by an empty one; restore \
         volumes/{0}"
    )]
    DataMissing(VolumeId),
    /// The volume's backing file is gone.
    #[error(
        "the file of volume {0} is gone, and is not replaced by a blank one; restore \
         volumes/{0}/image"
    )]
    FileMissing(VolumeId),
    /// The volume's directory is not in its project, which has this ID.
    #[error(
        "the directory of volume {0} is outside its quota, and is not mounted without a limit; in \
         the pool, run xfs_io -c 'chproj -R {1}' -c 'chattr -D +P' volumes/{0}, or set \
         scan.repair"
    )]
    Untagged(VolumeId, u32),
    /// The volume's creation has not finished.
    #[error("volume {0} is still being created")]
    Incomplete(VolumeId),
    /// The volume's deletion has begun.
    #[error("volume {0} is being deleted")]
    Deleting(VolumeId),
    /// Another operation holds the volume's lock.
    #[error(
        "another operation is running on volume {0}, such as the copy to a clone or a snapshot"
    )]
    Busy(VolumeId),
    /// The volume is still mounted at this path.
    #[error("volume {0} is still mounted at {1}; nothing happens to it until that is unmounted")]
    Mounted(VolumeId, PathBuf),
    /// The source of a clone is mounted at this path.
    #[error(
        "the clone waits until its source is unmounted, so that it is one point in time: volume \
         {0} is in use at {1}; stop the pods that use it"
    )]
    SourceInUse(VolumeId, PathBuf),
    /// The pool refuses to delete or change the volume, for this reason.
    #[error("volume {0} is kept, because {1}")]
    Kept(VolumeId, &'static str),
    /// The volume's files are removed, but this much is still charged to its project.
    #[error(
        "volume {0} is removed, but {bytes} and {inodes} inodes are still charged to its project; \
         deletion finishes once no process holds its files open, or else in about a minute",
        bytes = .1.bytes, inodes = .1.inodes
    )]
    Draining(VolumeId, Amount),
    /// Any other failed system call, or a fault that was made by [`Fault::other`].
    #[error("cannot {action}: {cause}")]
    Io { action: String, cause: io::Error },
}

/// A group of faults that callers treat alike.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FaultClass {
    /// The whole pool cannot be used.
    PoolUnavailable,
    /// A quota would not be enforced or counted.
    NotEnforced,
    /// The pool has run out of space or of project IDs.
    NoSpace,
    /// The volume does not exist, or is being deleted.
    NotFound,
    /// The volume needs repair by an administrator.
    Damaged,
    /// The volume is in use, or other work on it is unfinished.
    Busy,
    /// A copy of a volume in use could not catch up with it. Each attempt pauses its pods.
    Changing,
    /// The request is not allowed for this volume.
    Refused,
    /// A system call failed.
    Io,
}

impl FaultClass {
    /// Returns the value of the `reason` label in the metrics.
    pub fn label(self) -> &'static str {
        match self {
            Self::PoolUnavailable => "pool_unavailable",
            Self::NotEnforced => "not_enforced",
            Self::NoSpace => "no_room",
            Self::NotFound => "not_found",
            Self::Damaged => "damaged",
            Self::Busy | Self::Changing => "busy",
            Self::Refused => "refused",
            Self::Io => "io",
        }
    }
}

/// The cause inside a fault that was made by [`Fault::other`].
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
struct Classified {
    class: FaultClass,
    message: String,
}

impl Fault {
    /// Returns a fault of `class` that reads "cannot `action`: `message`". This is for the faults
    /// that have no variant, since the released enum can take no new one.
    pub fn other(class: FaultClass, action: String, message: String) -> Self {
        let cause = io::Error::other(Classified { class, message });
        Self::Io { action, cause }
    }

    /// Returns the `reason` label under which the metrics count this fault.
    pub fn reason(&self) -> &'static str {
        self.class().label()
    }

    /// Returns the class of this fault, which is what callers decide by.
    pub fn class(&self) -> FaultClass {
        match self {
            Self::NoDirectory
            | Self::Missing(_)
            | Self::Swapped { .. }
            | Self::Unconfirmed
            | Self::NotMounted(_)
            | Self::ReadOnly
            | Self::Failed(..)
            | Self::Hung(_)
            | Self::Image(..)
            | Self::BadIdentity { .. }
            | Self::SharedFilesystem(_) => FaultClass::PoolUnavailable,
            Self::NotEnforced(_)
            | Self::NotCounted
            | Self::Untagged(..)
            | Self::LimitIgnored { .. } => FaultClass::NotEnforced,
            Self::NoRoom { .. } | Self::NotAllocated(_) | Self::NoProjectId => FaultClass::NoSpace,
            Self::NoVolume(_) | Self::Deleting(_) => FaultClass::NotFound,
            Self::SetAside(..)
            | Self::Twin { .. }
            | Self::DataMissing(_)
            | Self::FileMissing(_) => FaultClass::Damaged,
            Self::Incomplete(_)
            | Self::Busy(_)
            | Self::Mounted(..)
            | Self::SourceInUse(..)
            | Self::Draining(..) => FaultClass::Busy,
            Self::Kept(..) | Self::TooSmall(..) => FaultClass::Refused,
            Self::Io { cause, .. } => {
                let classified = cause.get_ref().and_then(|inner| inner.downcast_ref());
                classified.map_or(FaultClass::Io, |Classified { class, .. }| *class)
            }
        }
    }

    /// Returns true if a new volume should be rescheduled to another node, and not wait for this
    /// one.
    pub fn rules_out_node(&self) -> bool {
        // This fault ends by itself, as soon as the API server answers.
        if matches!(self, Self::Unconfirmed) {
            return false;
        }
        matches!(
            self.class(),
            FaultClass::PoolUnavailable | FaultClass::NotEnforced | FaultClass::NoSpace
        )
    }
}

impl Error {
    /// Returns a text that is the same for repeats of one problem, even while the figures in the
    /// message change.
    pub fn cause(&self) -> String {
        match &self.fault {
            Fault::NoRoom { wanted, .. } => format!("no room for {wanted}"),
            Fault::Draining(..) => "draining".into(),
            _ => self.to_string(),
        }
    }
}

/// Returns the message of an [`Error`] with these parts.
pub fn describe(pool: &str, path: &Path, fault: &Fault) -> String {
    format!("pool {pool} at {}: {fault}", path.display())
}

#[cfg(feature = "tonic")]
impl From<Error> for tonic::Status {
    fn from(error: Error) -> Self {
        use tonic::Code;

        let code = match error.fault {
            Fault::NoVolume(_) | Fault::Deleting(_) => Code::NotFound,
            Fault::Busy(_) => Code::Aborted,
            // A volume that is being moved. After a final error, kubelet forgets a volume that it
            // had mounted before a reboot, and can then never delete its pod.
            Fault::Io { .. } if error.fault.class() == FaultClass::Busy => Code::Aborted,
            Fault::TooSmall(..) | Fault::NoRoom { .. } | Fault::NotAllocated(_) => Code::OutOfRange,
            // Not UNAVAILABLE, which kubelet takes to mean that the mount may yet appear.
            Fault::NoDirectory
            | Fault::Missing(_)
            | Fault::Swapped { .. }
            | Fault::Unconfirmed
            | Fault::NotMounted(_)
            | Fault::ReadOnly
            | Fault::Failed(..)
            | Fault::Hung(_)
            | Fault::Image(..)
            | Fault::BadIdentity { .. }
            | Fault::NotEnforced(_)
            | Fault::NotCounted
            | Fault::SharedFilesystem(_)
            | Fault::SetAside(..)
            | Fault::Twin { .. }
            | Fault::DataMissing(_)
            | Fault::FileMissing(_)
            | Fault::SourceInUse(..)
            | Fault::Untagged(..)
            | Fault::Incomplete(_)
            | Fault::Mounted(..)
            | Fault::Kept(..) => Code::FailedPrecondition,
            Fault::Io { .. } if error.fault.class() != FaultClass::Io => Code::FailedPrecondition,
            Fault::NoProjectId
            | Fault::LimitIgnored { .. }
            | Fault::Draining(..)
            | Fault::Io { .. } => Code::Internal,
        };
        Self::new(code, error.to_string())
    }
}
