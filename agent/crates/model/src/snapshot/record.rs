//! The record that a pool stores for each snapshot.
//!
//! A pool keeps a snapshot as it would a directory volume that is never mounted: with a [`Record`],
//! and a project quota whose limit is the space that is reserved. So no field here may be renamed.

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::STANDALONE_PREFIX;
use crate::{
    quantity::Bytes,
    volume::{Record, SectorSize, State, VolumeId, VolumeKind},
};

/// The key of the [`Details`] in [`Record::later`].
const DETAILS_KEY: &str = "snapshot";

/// A snapshot, as its pool records it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Snapshot {
    /// The snapshot's ID, state and reserved space, and the `origin` of its source.
    pub record: Record,
    pub details: Details,
}

/// What a snapshot's record holds beyond a volume's.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Details {
    /// The volume that the snapshot is of.
    pub source: VolumeId,
    /// The kind of that volume.
    pub kind: VolumeKind,
    /// The size of that volume, which is the least that a restored volume can have.
    pub size: Bytes,
    pub sector_size: SectorSize,
    /// The least length of the backing file, for a kind that has one.
    pub file_length: Option<Bytes>,
    /// The instant that the snapshot holds, in nanoseconds since 1970.
    pub taken_at: i64,
    /// For how long the source's pods were paused, if they were.
    pub paused_milliseconds: Option<u64>,
    /// The VolumeSnapshot that it was taken for.
    pub volume_snapshot: Option<SnapshotRef>,
    /// True once a content was deleted with the policy Retain, as a backup tool does.
    #[serde(default)]
    pub retained: bool,
    /// True if a content was deleted with the policy Delete, while others named the snapshot too.
    #[serde(default)]
    pub deletion_requested: bool,
}

/// What is needed to rebuild a VolumeSnapshot and its content.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct SnapshotRef {
    pub namespace: String,
    pub name: String,
    /// The name of the VolumeSnapshotClass.
    pub class: Option<String>,
    /// True if the content's `deletionPolicy` is Delete.
    pub deletes_data: bool,
}

impl Snapshot {
    /// Describes a snapshot of `source` that has yet to be taken, and is stored under `record`.
    pub fn new(record: Record, source: &Record, volume_snapshot: Option<SnapshotRef>) -> Self {
        let details = Details {
            source: source.handle.clone(),
            kind: source.mode,
            size: source.limit.bytes,
            sector_size: source.sector_size(),
            file_length: source.file_length(),
            taken_at: 0,
            paused_milliseconds: None,
            volume_snapshot,
            retained: false,
            deletion_requested: false,
        };
        Self { record, details }
    }

    /// Reads a stored record. Fails if that is not a snapshot's.
    pub fn from_record(mut record: Record) -> Result<Self, serde_json::Error> {
        let stored = record.later.remove(DETAILS_KEY).unwrap_or_default();
        let details = serde_json::from_value(stored)?;
        Ok(Self { record, details })
    }

    /// Returns the record to store.
    pub fn to_record(&self) -> Record {
        let mut record = self.record.clone();
        record.later.insert(DETAILS_KEY.into(), json!(self.details));
        record
    }

    /// Returns the record of a volume that the snapshot's data could be the directory of.
    pub fn as_volume(&self) -> Record {
        let mut volume = self.record.clone();
        volume.mode = self.details.kind;
        volume.set_sector_size(self.details.sector_size);
        if let Some(length) = self.details.file_length {
            volume.limit.bytes = length;
            volume.note_file_is_whole();
        }
        volume.limit.bytes = self.details.size;
        volume
    }

    /// Returns the snapshot's name in its pool.
    pub fn id(&self) -> &VolumeId {
        &self.record.handle
    }

    /// Returns true if the snapshot is whole, and is not being deleted.
    pub fn is_ready(&self) -> bool {
        self.record.state == State::Complete
    }

    /// Returns true if the snapshot was taken through the CSI Controller service.
    pub fn is_standalone(&self) -> bool {
        self.id().as_str().starts_with(STANDALONE_PREFIX)
    }
}
