//! Pins the API of the crash points.

use std::{fmt::Debug, path::PathBuf};

use croft_agent::crash;
use serde_json::Value;

use crate::AutoTraits;

enumeration! {
    crash::Point {
        CreateAdmitted = 0,
        CreateRecordStaged = 1,
        CreateRecordWritten = 2,
        CreateLimitSet = 3,
        CreateDirectoryMade = 4,
        CreateDirectoryTagged = 5,
        CreateDirectorySynced = 6,
        CreateFileMade = 7,
        CreateFileFormatted = 8,
        CreateFileAllocated = 9,
        CreateRootOwned = 10,
        CreateCompletionStaged = 11,
        CreateRecordCompleted = 12,
        CreatePvCreated = 13,
        CreatePvUidStaged = 14,
        CreatePvRecorded = 15,
        ExpandAnnounced = 16,
        ExpandRecordStaged = 17,
        ExpandRecordWritten = 18,
        ExpandLimitSet = 19,
        ExpandFileAllocated = 20,
        ExpandFileExtended = 21,
        ExpandFilesystemGrown = 22,
        ExpandPvPatched = 23,
        ExpandClaimFinished = 24,
        PublishDeviceAttached = 25,
        PublishChecked = 26,
        PublishTargetMade = 27,
        PublishMountPrepared = 28,
        PublishMounted = 29,
        UnpublishChecked = 30,
        UnpublishUnmounted = 31,
        UnpublishDeviceReleased = 32,
        UnpublishTargetRemoved = 33,
        DeleteConfirmed = 34,
        DeleteMarkStaged = 35,
        DeleteMarked = 36,
        DeleteTreeBegun = 37,
        DeleteTreeRemoved = 38,
        DeleteLimitCleared = 39,
        DeleteRecordRemoved = 40,
        DeletePvDeleted = 41,
        CloneSteered = 42,
        CloneSourceProtected = 43,
        CloneRecordWritten = 44,
        CloneTreeBegun = 45,
        CloneCopied = 46,
        CloneCompleted = 47,
        CloneSourceReleased = 48,
        CleanReleaseRecorded = 49,
        CleanConfirmed = 50,
        CleanTreeBegun = 51,
        CleanEmptied = 52,
        CleanDeviceWiped = 53,
        CleanSynced = 54,
        CleanRecorded = 55,
        CleanPvDeleted = 56,
        CleanOfferRecorded = 57,
        CleanPvCreated = 58,
    }
}
implements! { crash::Point: Clone + Copy + Debug + AutoTraits }
const _: fn(crash::Point) = crash::Point::reach;

fn point_reach_async(point: crash::Point) -> impl Future<Output = ()> + Send {
    crash::Point::reach_async(point)
}

const _: fn(PathBuf) = crash::enable;
const _: fn() -> Value = crash::list;
