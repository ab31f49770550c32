//! The record that a pool stores for each volume.
//!
//! Records are on users' disks, and older and newer agents read them, so no field or value may be
//! renamed. New data goes in [`Record::later`].

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use uuid::Uuid;

use super::{
    Amount, Origin, Ownership, ProjectId, PvcMetadata, Request, STANDALONE_PREFIX, SectorSize,
    VolumeId, VolumeKind,
};
use crate::quantity::Bytes;

/// What the quota of a file-backed volume allows beyond twice the volume's size.
const FILE_QUOTA_MARGIN: u64 = 16 << 20;
/// The key of [`Record::file_length`] in [`Record::later`].
const FILE_LENGTH_KEY: &str = "fileLength";
/// The key of [`Record::sector_size`] in [`Record::later`].
const SECTOR_SIZE_KEY: &str = "sectorSize";
/// The key of [`Record::pvc_metadata`] in [`Record::later`].
const PVC_METADATA_KEY: &str = "claimMetadata";

/// The key of [`Record::sharing_mark`] in [`Record::later`].
const SHARING_MARK_KEY: &str = "sharesBlocks";

/// The content of `records/<handle>.json`. A record is written before the work that it describes,
/// so that the work can be finished or undone after a crash.
///
/// The fields up to `exposed` come first, because a pool overwrites them in the file's first sector.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    /// The version of the record's format. See [`Self::FORMAT`].
    pub format: u32,
    /// How far the volume's creation or deletion has got.
    pub state: State,
    /// The UID of the only PV whose release may delete the data. `None` until a PV is recorded.
    pub pv_uid: Option<String>,
    /// True once the volume has had a PV or been published, and from the start for an import, an
    /// unpacked archive or a move's copy. Such a volume is never rolled back.
    pub exposed: bool,
    /// The volume's handle, which also names its record and its directory.
    pub handle: VolumeId,
    /// The kind of volume.
    pub mode: VolumeKind,
    /// The quota project that the volume's files are charged to.
    pub project_id: ProjectId,
    /// The volume's size and its number of inodes. [`Self::quota`] gives what the kernel is told.
    pub limit: Amount,
    /// The ratio from which the inode limit is worked out when the size changes.
    pub bytes_per_inode: Bytes,
    /// The owner and permissions that the volume was created with.
    #[serde(default)]
    pub ownership: Ownership,
    /// What is needed to rebuild the volume's PV.
    pub origin: Origin,
    /// How long the data is kept after the PV is released: the StorageClass's `keepDeletedFor`,
    /// unless the PVC's annotation or a move has replaced that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub keep_deleted_seconds: Option<u64>,
    /// When the PV was released, in seconds since 1970, if the data is being kept. The state stays
    /// `complete`, so that an older agent keeps the data too.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deleted_at: Option<u64>,
    /// Set if the data was imported from a directory of the host.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub imported: Option<Imported>,
    /// Set for a clone, a restore of a snapshot, and a snapshot itself.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cloned: Option<Cloned>,
    /// The fields that a later version added within this format. They are written back unchanged,
    /// so that rolling the agent back does not erase them.
    #[serde(flatten)]
    pub later: serde_json::Map<String, Value>,
}

impl Record {
    /// The only format that this version reads and writes.
    pub const FORMAT: u32 = 1;

    /// Returns the first record of a requested volume, in the state `Creating`.
    pub fn new(request: &Request, project_id: ProjectId, limit: Amount) -> Self {
        Self {
            format: Self::FORMAT,
            state: State::Creating,
            handle: request.handle.clone(),
            mode: request.mode,
            project_id,
            limit,
            bytes_per_inode: request.bytes_per_inode,
            ownership: request.ownership,
            origin: request.origin.clone(),
            pv_uid: None,
            exposed: false,
            keep_deleted_seconds: request.keep_deleted_for.map(|time| time.as_secs()),
            deleted_at: None,
            imported: None,
            cloned: None,
            later: serde_json::Map::new(),
        }
    }

    /// Returns the limit to set on the volume's project.
    ///
    /// A file-backed volume gets more than its size, because its quota must never be what fails a
    /// write. The file's length already bounds it, and overwriting a block that it shares with a
    /// clone is charged twice for a while.
    pub fn quota(&self) -> Amount {
        if !self.mode.is_file_backed() {
            return self.limit;
        }

        let doubled = self.limit.bytes.0.saturating_mul(2);
        Amount {
            bytes: Bytes(doubled.saturating_add(FILE_QUOTA_MARGIN)),
            inodes: self.limit.inodes,
        }
    }

    /// Returns the length that the backing file has durably reached. `limit` cannot tell that,
    /// since it is raised before the file grows. A record from an earlier version has none.
    pub fn file_length(&self) -> Option<Bytes> {
        self.later.get(FILE_LENGTH_KEY)?.as_u64().map(Bytes)
    }

    /// Notes that the backing file has reached the volume's size. Returns true if that is news.
    pub fn note_file_is_whole(&mut self) -> bool {
        let is_news = self.mode.is_file_backed() && self.file_length() != Some(self.limit.bytes);
        if is_news {
            let length = self.limit.bytes.0.into();
            self.later.insert(FILE_LENGTH_KEY.into(), length);
        }
        is_news
    }

    /// Returns the sector size of a file-backed volume, which never changes.
    pub fn sector_size(&self) -> SectorSize {
        let bytes = self.later.get(SECTOR_SIZE_KEY).and_then(Value::as_u64);
        bytes.and_then(SectorSize::from_bytes).unwrap_or_default()
    }

    /// Sets the sector size of a new volume. A directory volume has that of its pool.
    pub fn set_sector_size(&mut self, size: SectorSize) {
        if self.mode.is_file_backed() && size != SectorSize::default() {
            let bytes = size.bytes().into();
            self.later.insert(SECTOR_SIZE_KEY.into(), bytes);
        }
    }

    /// Returns a value if this directory volume may share blocks with a clone or a snapshot. The
    /// value is different after each copy.
    pub fn sharing_mark(&self) -> Option<&Value> {
        self.later.get(SHARING_MARK_KEY)
    }

    /// Notes that the volume is about to share blocks.
    pub fn set_sharing_mark(&mut self) {
        let mark = Uuid::new_v4().to_string().into();
        self.later.insert(SHARING_MARK_KEY.into(), mark);
    }

    /// Notes that the volume shares no blocks.
    pub fn clear_sharing_mark(&mut self) {
        self.later.remove(SHARING_MARK_KEY);
    }

    /// Returns true if the data stays when the volume's PVC is deleted.
    pub fn outlives_its_pvc(&self) -> bool {
        self.keep_deleted_seconds.is_some() || self.origin.reclaim_policy != "Delete"
    }

    /// Returns what was last noted of the labels and annotations of the volume's PVC.
    pub fn pvc_metadata(&self) -> PvcMetadata {
        let stored = self.later.get(PVC_METADATA_KEY);
        let parsed = stored.and_then(|value| PvcMetadata::deserialize(value).ok());
        parsed.unwrap_or_default()
    }

    /// Notes the labels and annotations of the volume's PVC.
    pub fn set_pvc_metadata(&mut self, metadata: &PvcMetadata) {
        self.later.insert(PVC_METADATA_KEY.into(), json!(metadata));
    }

    /// Returns true if croft itself puts files into the volume's directory. Files there then do not
    /// show that a pod has used the volume.
    pub fn has_content_from_croft(&self) -> bool {
        self.mode.is_file_backed() || self.cloned.is_some()
    }

    /// Returns true for a directory volume that is neither a copy nor an import. Once its directory
    /// exists, there is nothing more to create.
    pub fn starts_empty(&self) -> bool {
        !self.has_content_from_croft() && self.imported.is_none() && self.incoming().is_none()
    }

    /// Returns when a deleted volume that is being kept is due to be erased, in seconds since 1970.
    pub fn expires_at(&self) -> Option<u64> {
        Some(self.deleted_at?.saturating_add(self.keep_deleted_seconds?))
    }

    /// Returns true if the volume was created through the CSI Controller service, for no PVC, and
    /// has never been bound to one.
    pub fn is_standalone(&self) -> bool {
        self.handle.as_str().starts_with(STANDALONE_PREFIX) && self.pv_uid.is_none()
    }
}

/// The stage of a volume's life.
///
/// The stored names have the same length, so that one can be overwritten with another in place.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum State {
    /// Creation has begun, and the quota, directory or file may be missing.
    Creating,
    /// The volume is fully created.
    Complete,
    /// Deletion has begun, and part of the data may be gone.
    Deleting,
}

/// Where an imported volume's data was copied from.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Imported {
    /// The source directory's path on the host.
    pub source: PathBuf,
    /// The source directory's inode number, which tells it from the directory underneath when its
    /// disk is not mounted.
    #[serde(default)]
    pub inode: u64,
    /// The source's fingerprint when the copy was found to equal it. `None` until then.
    pub verified: Option<String>,
}

/// The source of a clone.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cloned {
    /// The volume that was copied.
    pub source: VolumeId,
    /// The space that the pool's filesystem kept for itself when the clone was made. It is stored
    /// because shared blocks hide it from later measurements.
    pub overhead: Bytes,
}
