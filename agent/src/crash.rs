//! Named points at which a test can stop an operation, so as to kill the agent or cut the power there.
//!
//! They do nothing unless the agent is started with `--crash-points DIR`. A file `DIR/<name>` arms a
//! point. The first operation to get there renames it to `<name>.reached`, and never goes on.

use std::{path::PathBuf, sync::OnceLock};

use serde_json::{Value, json};

static FOLDER: OnceLock<PathBuf> = OnceLock::new();

macro_rules! points {
    ($($point:ident $name:literal $after_write:literal,)*) => {
        #[derive(Clone, Copy, Debug)]
        pub enum Point { $($point,)* }

        const ALL: &[(&str, bool)] = &[$(($name, $after_write),)*];
    };
}

// In the order of work. A name starts with its operation, and `true` means that it follows a write to disk.
points! {
    CreateAdmitted "create-admitted" false,
    CreateRecordStaged "create-record-staged" true,
    CreateRecordWritten "create-record-written" true,
    CreateLimitSet "create-limit-set" true,
    CreateDirectoryMade "create-directory-made" true,
    CreateDirectoryTagged "create-directory-tagged" true,
    CreateDirectorySynced "create-directory-synced" true,
    CreateCompletionStaged "create-completion-staged" true,
    CreateRecordCompleted "create-record-completed" true,
    CreatePvCreated "create-pv-created" false,
    CreatePvUidStaged "create-pv-uid-staged" true,
    CreatePvRecorded "create-pv-recorded" true,

    ExpandAnnounced "expand-announced" false,
    ExpandRecordStaged "expand-record-staged" true,
    ExpandRecordWritten "expand-record-written" true,
    ExpandLimitSet "expand-limit-set" true,
    ExpandPvPatched "expand-pv-patched" false,
    ExpandClaimFinished "expand-claim-finished" false,

    PublishChecked "publish-checked" false,
    PublishTargetMade "publish-target-made" true,
    PublishMountPrepared "publish-mount-prepared" false,
    PublishMounted "publish-mounted" false,

    UnpublishChecked "unpublish-checked" false,
    UnpublishUnmounted "unpublish-unmounted" false,
    UnpublishTargetRemoved "unpublish-target-removed" true,

    DeleteConfirmed "delete-confirmed" false,
    DeleteMarkStaged "delete-mark-staged" true,
    DeleteMarked "delete-marked" true,
    DeleteTreeBegun "delete-tree-begun" true,
    DeleteTreeRemoved "delete-tree-removed" true,
    DeleteLimitCleared "delete-limit-cleared" true,
    DeleteRecordRemoved "delete-record-removed" true,
    DeletePvDeleted "delete-pv-deleted" false,

    CleanReleaseRecorded "clean-release-recorded" true,
    CleanConfirmed "clean-confirmed" false,
    CleanTreeBegun "clean-tree-begun" true,
    CleanEmptied "clean-emptied" true,
    CleanSynced "clean-synced" true,
    CleanRecorded "clean-recorded" true,
    CleanPvDeleted "clean-pv-deleted" false,
    CleanOfferRecorded "clean-offer-recorded" true,
    CleanPvCreated "clean-pv-created" false,
}

/// Lets files in `folder` arm points, for the rest of this process.
pub fn enable(folder: PathBuf) {
    tracing::warn!(folder = %folder.display(), "crash points are on, which is for tests only");
    FOLDER.get_or_init(|| folder);
}

/// What `croft crash-points` prints.
pub fn list() -> Value {
    let operation = |name: &'static str| name.split('-').next();
    ALL.iter().map(|(name, write)| json!({ "name": name, "operation": operation(name), "afterWrite": write })).collect()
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
        let (Some(folder), (name, _)) = (FOLDER.get(), ALL[self as usize]) else { return false };
        let armed = std::fs::rename(folder.join(name), folder.join(format!("{name}.reached"))).is_ok();
        if armed {
            tracing::warn!(point = name, "stopped at a crash point");
        }
        armed
    }
}
