//! What a volume is, and the record of it that its pool keeps.

use std::{fmt, path::PathBuf, time::Duration};

use serde::{Deserialize, Serialize};

use crate::quantity::Bytes;

/// Lets a tiny volume hold a useful number of files.
const MIN_INODES: u64 = 1024;
pub const STANDALONE_PREFIX: &str = "csi-";
/// The one file in the directory of a block or isolated volume.
pub const FILE: &str = "image";
/// The smallest that `mkfs.xfs` makes.
pub const MIN_XFS: Bytes = Bytes(300 << 20);
/// A file-backed volume has one inode. It is allowed as many as would take up what its extent maps can.
const FILE_BYTES_PER_INODE: Bytes = Bytes(64 << 10);

/// A volume handle. It is always safe as a single file name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct VolumeId(String);

#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not a volume handle: expected 1 to 128 letters, digits, - and _")]
pub struct InvalidId(String);

impl VolumeId {
    pub fn new(text: &str) -> Result<Self, InvalidId> {
        text.to_owned().try_into()
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for VolumeId {
    type Error = InvalidId;

    fn try_from(text: String) -> Result<Self, InvalidId> {
        let plain = text
            .bytes()
            .all(|b| b.is_ascii_alphanumeric() || b == b'-' || b == b'_');
        if plain && (1..=128).contains(&text.len()) {
            Ok(Self(text))
        } else {
            Err(InvalidId(text))
        }
    }
}

impl fmt::Display for VolumeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ProjectId(pub u32);

/// Bytes and inodes, whether as a limit or as usage.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Amount {
    pub bytes: Bytes,
    pub inodes: u64,
}

impl Amount {
    pub fn for_size(bytes: Bytes, bytes_per_inode: Bytes) -> Self {
        Self {
            bytes,
            inodes: bytes.0.div_ceil(bytes_per_inode.0.max(1)).max(MIN_INODES),
        }
    }

    /// The smallest size whose limits cover this usage, in whole mebibytes.
    pub fn smallest_size(self, bytes_per_inode: Bytes) -> Bytes {
        let for_inodes = if self.inodes > MIN_INODES {
            self.inodes.saturating_mul(bytes_per_inode.0)
        } else {
            0
        };
        self.bytes.max(Bytes(for_inodes)).round_up(1 << 20)
    }
}

/// The names have one length, so that a full disk can still change one into another in place.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum State {
    Creating,
    Complete,
    Deleting,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum VolumeKind {
    /// A directory with a project quota.
    Directory,
    /// A file, served as a device.
    Block,
    /// A file that holds an XFS of its own.
    Image,
}

impl VolumeKind {
    /// As the manual calls it.
    pub fn kind(self) -> &'static str {
        match self {
            Self::Directory => "directory",
            Self::Block => "block",
            Self::Image => "isolated",
        }
    }

    /// Returns true for the kinds that keep their data in one backing file, behind a loop device.
    pub fn is_file_backed(self) -> bool {
        self != Self::Directory
    }

    /// Returns true for a volume with an XFS of its own.
    pub fn is_isolated(self) -> bool {
        self == Self::Image
    }

    /// Returns true for a raw block volume.
    pub fn is_block(self) -> bool {
        self == Self::Block
    }

    /// Returns the `volumeMode` of such a volume's PV.
    pub fn volume_mode(self) -> &'static str {
        if self.is_block() {
            "Block"
        } else {
            "Filesystem"
        }
    }

    pub fn smallest(self) -> Bytes {
        if self == Self::Image {
            MIN_XFS
        } else {
            Bytes(0)
        }
    }

    /// What a class's `bytesPerInode` comes to for such a volume.
    pub fn bytes_per_inode(self, of_class: Bytes) -> Bytes {
        if self == Self::Directory {
            of_class
        } else {
            FILE_BYTES_PER_INODE
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClaimRef {
    pub namespace: String,
    pub name: String,
    pub uid: String,
}

/// Whom a volume serves: with the rest of the record, enough to rebuild its PV.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Origin {
    pub claim: ClaimRef,
    pub class: String,
    pub node: String,
    pub access_modes: Vec<String>,
    pub reclaim_policy: String,
    pub mount_options: Vec<String>,
}

/// The owner and permissions that a volume's directory is made with. They are never applied again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ownership {
    pub uid: u32,
    pub gid: u32,
    pub permissions: u32,
}

impl Default for Ownership {
    fn default() -> Self {
        Self {
            uid: 0,
            gid: 0,
            permissions: 0o777,
        }
    }
}

/// A volume that is asked for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Request {
    pub handle: VolumeId,
    pub mode: VolumeKind,
    pub size: Bytes,
    pub bytes_per_inode: Bytes,
    pub ownership: Ownership,
    pub keep_deleted_for: Option<Duration>,
    pub origin: Origin,
}

/// Where a volume's data was copied from.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Imported {
    pub source: PathBuf,
    /// The number of its inode, which tells it from the folder underneath a disk that is not mounted.
    #[serde(default)]
    pub inode: u64,
    /// The source's fingerprint when the copy was found to equal it.
    pub verified: Option<String>,
}

/// Which volume this one began as a copy of.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cloned {
    pub source: VolumeId,
    /// What the filesystem kept for itself then. Shared blocks hide that from later readings.
    pub overhead: Bytes,
}

/// The content of `records/<handle>.json`. It is written ahead of the work that it describes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    pub format: u32,
    pub state: State,
    pub handle: VolumeId,
    pub mode: VolumeKind,
    pub project_id: ProjectId,
    pub limit: Amount,
    pub bytes_per_inode: Bytes,
    #[serde(default)]
    pub ownership: Ownership,
    pub origin: Origin,
    /// The one PV whose release may delete the data.
    pub pv_uid: Option<String>,
    /// Set once the volume has had a PV or been published. From then on it is never rolled back.
    pub exposed: bool,
    /// How long the data outlives its release.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub keep_deleted_seconds: Option<u64>,
    /// When it was released, in seconds since 1970. The state stays `complete`, so an older agent keeps it too.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deleted_at: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub imported: Option<Imported>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cloned: Option<Cloned>,
    /// What a later version added within this format, kept so that a rollback does not erase it.
    #[serde(flatten)]
    pub later: serde_json::Map<String, serde_json::Value>,
}

impl Record {
    pub const FORMAT: u32 = 1;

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

    /// The limit for its project. A file is bounded by its length, and overwriting a block that it shares
    /// with a clone is charged twice for a while, so its quota must never be what fails a write.
    pub fn quota(&self) -> Amount {
        match self.mode {
            VolumeKind::Directory => self.limit,
            _ => Amount {
                bytes: Bytes(
                    self.limit
                        .bytes
                        .0
                        .saturating_mul(2)
                        .saturating_add(16 << 20),
                ),
                ..self.limit
            },
        }
    }

    /// Whether croft puts anything into its directory, so that files there do not show that it was ever used.
    pub fn has_content_from_croft(&self) -> bool {
        self.mode != VolumeKind::Directory || self.cloned.is_some()
    }

    /// When a deleted volume that is being kept is due to be erased.
    pub fn expires_at(&self) -> Option<u64> {
        Some(self.deleted_at?.saturating_add(self.keep_deleted_seconds?))
    }

    /// Whether it was made through the CSI Controller service, for no claim, and has never been bound to one.
    pub fn is_standalone(&self) -> bool {
        self.handle.as_str().starts_with(STANDALONE_PREFIX) && self.pv_uid.is_none()
    }
}
