//! Named points at which a test can stop an operation, to kill the agent or cut the power there.
//!
//! The points do nothing unless the agent is started with `--crash-points DIR`. A file `DIR/<name>`
//! arms a point. The first operation to get there renames the file to `<name>.reached`, and never
//! continues.

use std::{path::PathBuf, sync::OnceLock};

use croft_model::volume::VolumeKind;
use serde_json::{Value, json};

/// The directory whose files arm points. Unset while crash points are off.
static CONTROL_DIR: OnceLock<PathBuf> = OnceLock::new();

/// What a test needs to know about a point.
struct PointInfo {
    /// Starts with the name of the operation.
    name: &'static str,
    /// Whether the point follows a write to disk.
    after_write: bool,
    /// The kinds of volume to test the point with. Empty means directory volumes alone.
    kinds: &'static [VolumeKind],
}

const AFTER_WRITE: bool = true;
const NO_WRITE: bool = false;

/// Declares an enum of points and their table from one list, so that a variant's number is its
/// index.
macro_rules! points {
    (
        $(#[$attribute:meta])* $enum:ident in $table:ident:
        $($point:ident $name:literal $after_write:ident $([$($kind:ident),+])?,)*
    ) => {
        $(#[$attribute])*
        #[derive(Clone, Copy, Debug)]
        pub enum $enum {
            $(#[doc = concat!("The point `", $name, "`.")] $point,)*
        }

        const $table: &[PointInfo] = &[$(
            PointInfo {
                name: $name,
                after_write: $after_write,
                kinds: &[$($(VolumeKind::$kind),+)?],
            },
        )*];

        impl $enum {
            /// Blocks the calling thread for ever if this point is armed.
            pub fn reach(self) {
                $table[self as usize].reach();
            }

            /// Suspends the calling task for ever if this point is armed.
            pub async fn reach_async(self) {
                if $table[self as usize].trigger() {
                    std::future::pending().await
                }
            }
        }
    };
}

// Each line has a variant and the fields of its `PointInfo`. Each operation's points are in the
// order in which it reaches them.
points! {
    /// A step of an operation at which a test can stop the agent.
    Point in POINTS:
    CreateAdmitted "create-admitted" NO_WRITE,
    CreateRecordStaged "create-record-staged" AFTER_WRITE,
    CreateRecordWritten "create-record-written" AFTER_WRITE,
    CreateLimitSet "create-limit-set" AFTER_WRITE,
    CreateDirectoryMade "create-directory-made" AFTER_WRITE,
    CreateDirectoryTagged "create-directory-tagged" AFTER_WRITE,
    CreateDirectorySynced "create-directory-synced" AFTER_WRITE,
    CreateFileMade "create-file-made" AFTER_WRITE [Block],
    CreateFileFormatted "create-file-formatted" AFTER_WRITE [Image],
    CreateFileAllocated "create-file-allocated" AFTER_WRITE [Block],
    CreateRootOwned "create-root-owned" AFTER_WRITE [Image],
    CreateCompletionStaged "create-completion-staged" AFTER_WRITE,
    CreateRecordCompleted "create-record-completed" AFTER_WRITE,
    CreatePvCreated "create-pv-created" NO_WRITE,
    CreatePvUidStaged "create-pv-uid-staged" AFTER_WRITE,
    CreatePvRecorded "create-pv-recorded" AFTER_WRITE,

    ExpandAnnounced "expand-announced" NO_WRITE,
    ExpandRecordStaged "expand-record-staged" AFTER_WRITE,
    ExpandRecordWritten "expand-record-written" AFTER_WRITE,
    ExpandLimitSet "expand-limit-set" AFTER_WRITE,
    ExpandFileAllocated "expand-file-allocated" AFTER_WRITE [Block],
    ExpandFileExtended "expand-file-extended" AFTER_WRITE [Block, Image],
    ExpandFilesystemGrown "expand-filesystem-grown" AFTER_WRITE [Image],
    ExpandPvPatched "expand-pv-patched" NO_WRITE,
    ExpandClaimFinished "expand-claim-finished" NO_WRITE,

    PublishDeviceAttached "publish-device-attached" NO_WRITE [Block, Image],
    PublishChecked "publish-checked" NO_WRITE,
    PublishTargetMade "publish-target-made" AFTER_WRITE [Directory, Block],
    PublishMountPrepared "publish-mount-prepared" NO_WRITE,
    PublishMounted "publish-mounted" NO_WRITE [Directory, Block],

    UnpublishChecked "unpublish-checked" NO_WRITE,
    UnpublishUnmounted "unpublish-unmounted" NO_WRITE [Directory, Block],
    UnpublishDeviceReleased "unpublish-device-released" NO_WRITE [Block],
    UnpublishTargetRemoved "unpublish-target-removed" AFTER_WRITE,

    DeleteConfirmed "delete-confirmed" NO_WRITE,
    DeleteMarkStaged "delete-mark-staged" AFTER_WRITE,
    DeleteMarked "delete-marked" AFTER_WRITE [Directory, Block],
    DeleteTreeBegun "delete-tree-begun" AFTER_WRITE,
    DeleteTreeRemoved "delete-tree-removed" AFTER_WRITE,
    DeleteLimitCleared "delete-limit-cleared" AFTER_WRITE,
    DeleteRecordRemoved "delete-record-removed" AFTER_WRITE,
    DeletePvDeleted "delete-pv-deleted" NO_WRITE,

    CloneSteered "clone-steered" NO_WRITE,
    CloneSourceProtected "clone-source-protected" NO_WRITE,
    CloneRecordWritten "clone-record-written" AFTER_WRITE,
    CloneTreeBegun "clone-tree-begun" AFTER_WRITE,
    CloneCopied "clone-copied" AFTER_WRITE [Directory, Block, Image],
    CloneCompleted "clone-completed" AFTER_WRITE,
    CloneSourceReleased "clone-source-released" NO_WRITE,

    CleanReleaseRecorded "clean-release-recorded" AFTER_WRITE [Directory, Block],
    CleanConfirmed "clean-confirmed" NO_WRITE [Directory, Block],
    CleanTreeBegun "clean-tree-begun" AFTER_WRITE,
    CleanEmptied "clean-emptied" AFTER_WRITE,
    CleanDeviceWiped "clean-device-wiped" AFTER_WRITE [Block],
    CleanSynced "clean-synced" AFTER_WRITE [Directory, Block],
    CleanRecorded "clean-recorded" AFTER_WRITE [Directory, Block],
    CleanPvDeleted "clean-pv-deleted" NO_WRITE [Directory, Block],
    CleanOfferRecorded "clean-offer-recorded" AFTER_WRITE [Directory, Block],
    CleanPvCreated "clean-pv-created" NO_WRITE [Directory, Block],
}

points! {
    /// Like [`Point`], which is released and so can take no new variant.
    #[non_exhaustive]
    LaterPoint in LATER_POINTS:
    SnapshotClaimed "snapshot-claimed" NO_WRITE,
    SnapshotRecordWritten "snapshot-record-written" AFTER_WRITE,
    SnapshotCopied "snapshot-copied" AFTER_WRITE [Directory, Block, Image],
    SnapshotCompleted "snapshot-completed" AFTER_WRITE,

    PauseCopyBegun "pause-copy-begun" AFTER_WRITE,
    PauseWatchdogStarted "pause-watchdog-started" NO_WRITE,
    PauseRequested "pause-requested" NO_WRITE,
    PauseFrozen "pause-frozen" NO_WRITE,
    PauseCaughtUp "pause-caught-up" AFTER_WRITE,
    PauseEnded "pause-ended" NO_WRITE,

    RestoreSteered "restore-steered" NO_WRITE,
    RestoreRecordWritten "restore-record-written" AFTER_WRITE,
    RestoreCopied "restore-copied" AFTER_WRITE [Directory, Block, Image],
    RestoreCompleted "restore-completed" AFTER_WRITE,

    DiscardConfirmed "discard-confirmed" NO_WRITE,
    DiscardMarked "discard-marked" AFTER_WRITE,
    DiscardRemoved "discard-removed" AFTER_WRITE,

    SendBegun "send-begun" AFTER_WRITE [Directory, Block],
    HoldRecorded "hold-recorded" AFTER_WRITE,
    SendFenced "send-fenced" AFTER_WRITE,
    SendFinished "send-finished" NO_WRITE,

    ReceiveRecordWritten "receive-record-written" AFTER_WRITE,
    ReceiveBegun "receive-begun" AFTER_WRITE [Directory, Block],
    ReceiveSynced "receive-synced" AFTER_WRITE,
    ReceiveSealed "receive-sealed" AFTER_WRITE [Directory, Block, Image],

    ActivateBegun "activate-begun" NO_WRITE,
    ActivateRecordWritten "activate-record-written" AFTER_WRITE,
    ActivateRenamed "activate-renamed" AFTER_WRITE,
    ActivateFinished "activate-finished" AFTER_WRITE,

    RetireRecordWritten "retire-record-written" AFTER_WRITE,
    RetireRenamed "retire-renamed" AFTER_WRITE,
    RetireFinished "retire-finished" AFTER_WRITE,

    FetchRecordWritten "fetch-record-written" AFTER_WRITE,
    FetchCompleted "fetch-completed" AFTER_WRITE,

    FormatRecordWritten "format-record-written" AFTER_WRITE,
    FormatFilesystemMade "format-filesystem-made" AFTER_WRITE,
    FormatRecordCompleted "format-record-completed" AFTER_WRITE,
    FormatLabelled "format-labelled" AFTER_WRITE,
    FormatMounted "format-mounted" AFTER_WRITE,
}

/// Lets files in `directory` arm points, for the rest of this process's life.
pub fn enable(directory: PathBuf) {
    tracing::warn!(folder = %directory.display(), "crash points are on, which is for tests only");
    CONTROL_DIR.get_or_init(|| directory);
}

/// Returns the list of the points of [`Point`].
pub fn list() -> Value {
    POINTS.iter().map(PointInfo::to_json).collect()
}

/// Returns the list of all points, as `croft crash-points` prints it.
pub fn list_all() -> Value {
    let points = POINTS.iter().chain(LATER_POINTS);
    points.map(PointInfo::to_json).collect()
}

impl PointInfo {
    fn to_json(&self) -> Value {
        let kinds = if self.kinds.is_empty() {
            &[VolumeKind::Directory]
        } else {
            self.kinds
        };
        json!({
            "name": self.name,
            "operation": self.name.split('-').next(),
            "afterWrite": self.after_write,
            "kinds": kinds,
        })
    }

    fn reach(&self) {
        if self.trigger() {
            loop {
                std::thread::park();
            }
        }
    }

    /// Marks this point as reached if it is armed, and returns true if it was.
    fn trigger(&self) -> bool {
        let Some(directory) = CONTROL_DIR.get() else {
            return false;
        };

        let name = self.name;
        let reached = directory.join(format!("{name}.reached"));
        let was_armed = std::fs::rename(directory.join(name), reached).is_ok();
        if was_armed {
            tracing::warn!(point = name, "stopped at a crash point");
        }
        was_armed
    }
}
