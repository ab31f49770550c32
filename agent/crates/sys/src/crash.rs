//! Named points at which a test can stop an operation, so as to kill the agent or cut the power there.
//!
//! They do nothing unless the agent is started with `--crash-points DIR`. A file `DIR/<name>` arms a
//! point. The first operation to get there renames it to `<name>.reached`, and never goes on.

use std::{path::PathBuf, sync::OnceLock};

use serde_json::{Value, json};

use croft_model::volume::VolumeKind;

static FOLDER: OnceLock<PathBuf> = OnceLock::new();

macro_rules! points {
    ($($point:ident $name:literal $after_write:literal $([$($kind:ident),+])?,)*) => {
        #[derive(Clone, Copy, Debug)]
        pub enum Point { $($point,)* }

        const ALL: &[(&str, bool, &[VolumeKind])] = &[$(($name, $after_write, &[$($(VolumeKind::$kind),+)?]),)*];
    };
}

// In the order of work. A name starts with its operation, and `true` means that it follows a write to disk.
// In brackets are the kinds of volume to test it with, if not a directory alone.
points! {
    CreateAdmitted "create-admitted" false,
    CreateRecordStaged "create-record-staged" true,
    CreateRecordWritten "create-record-written" true,
    CreateLimitSet "create-limit-set" true,
    CreateDirectoryMade "create-directory-made" true,
    CreateDirectoryTagged "create-directory-tagged" true,
    CreateDirectorySynced "create-directory-synced" true,
    CreateFileMade "create-file-made" true [Block],
    CreateFileFormatted "create-file-formatted" true [Image],
    CreateFileAllocated "create-file-allocated" true [Block],
    CreateRootOwned "create-root-owned" true [Image],
    CreateCompletionStaged "create-completion-staged" true,
    CreateRecordCompleted "create-record-completed" true,
    CreatePvCreated "create-pv-created" false,
    CreatePvUidStaged "create-pv-uid-staged" true,
    CreatePvRecorded "create-pv-recorded" true,

    ExpandAnnounced "expand-announced" false,
    ExpandRecordStaged "expand-record-staged" true,
    ExpandRecordWritten "expand-record-written" true,
    ExpandLimitSet "expand-limit-set" true,
    ExpandFileAllocated "expand-file-allocated" true [Block],
    ExpandFileExtended "expand-file-extended" true [Block, Image],
    ExpandFilesystemGrown "expand-filesystem-grown" true [Image],
    ExpandPvPatched "expand-pv-patched" false,
    ExpandClaimFinished "expand-claim-finished" false,

    PublishDeviceAttached "publish-device-attached" false [Block, Image],
    PublishChecked "publish-checked" false,
    PublishTargetMade "publish-target-made" true [Directory, Block],
    PublishMountPrepared "publish-mount-prepared" false,
    PublishMounted "publish-mounted" false [Directory, Block],

    UnpublishChecked "unpublish-checked" false,
    UnpublishUnmounted "unpublish-unmounted" false [Directory, Block],
    UnpublishDeviceReleased "unpublish-device-released" false [Block],
    UnpublishTargetRemoved "unpublish-target-removed" true,

    DeleteConfirmed "delete-confirmed" false,
    DeleteMarkStaged "delete-mark-staged" true,
    DeleteMarked "delete-marked" true [Directory, Block],
    DeleteTreeBegun "delete-tree-begun" true,
    DeleteTreeRemoved "delete-tree-removed" true,
    DeleteLimitCleared "delete-limit-cleared" true,
    DeleteRecordRemoved "delete-record-removed" true,
    DeletePvDeleted "delete-pv-deleted" false,

    CloneSteered "clone-steered" false,
    CloneSourceProtected "clone-source-protected" false,
    CloneRecordWritten "clone-record-written" true,
    CloneTreeBegun "clone-tree-begun" true,
    CloneCopied "clone-copied" true [Directory, Block, Image],
    CloneCompleted "clone-completed" true,
    CloneSourceReleased "clone-source-released" false,

    CleanReleaseRecorded "clean-release-recorded" true [Directory, Block],
    CleanConfirmed "clean-confirmed" false [Directory, Block],
    CleanTreeBegun "clean-tree-begun" true,
    CleanEmptied "clean-emptied" true,
    CleanDeviceWiped "clean-device-wiped" true [Block],
    CleanSynced "clean-synced" true [Directory, Block],
    CleanRecorded "clean-recorded" true [Directory, Block],
    CleanPvDeleted "clean-pv-deleted" false [Directory, Block],
    CleanOfferRecorded "clean-offer-recorded" true [Directory, Block],
    CleanPvCreated "clean-pv-created" false [Directory, Block],
}

/// Lets files in `folder` arm points, for the rest of this process.
pub fn enable(folder: PathBuf) {
    tracing::warn!(folder = %folder.display(), "crash points are on, which is for tests only");
    FOLDER.get_or_init(|| folder);
}

/// What `croft crash-points` prints.
pub fn list() -> Value {
    let describe = |&(name, write, kinds): &(&str, bool, &[VolumeKind])| {
        let kinds = if kinds.is_empty() {
            &[VolumeKind::Directory]
        } else {
            kinds
        };
        json!({ "name": name, "operation": name.split('-').next(), "afterWrite": write, "kinds": kinds })
    };
    ALL.iter().map(describe).collect()
}

impl Point {
    /// For blocking code.
    pub fn reach(self) {
        if self.springs() {
            loop {
                std::thread::park();
            }
        }
    }

    pub async fn reach_async(self) {
        if self.springs() {
            std::future::pending().await
        }
    }

    fn springs(self) -> bool {
        let (Some(folder), (name, ..)) = (FOLDER.get(), ALL[self as usize]) else {
            return false;
        };
        let armed =
            std::fs::rename(folder.join(name), folder.join(format!("{name}.reached"))).is_ok();
        if armed {
            tracing::warn!(point = name, "stopped at a crash point");
        }
        armed
    }
}
