//! A request for a new volume. The volume's record keeps most of it.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{VolumeId, VolumeKind};
use crate::quantity::Bytes;

/// Everything that a pool needs to create a volume.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Request {
    /// The handle that the volume will have.
    pub handle: VolumeId,
    /// The kind of volume.
    pub mode: VolumeKind,
    /// The capacity that is asked for.
    pub size: Bytes,
    /// The volume may have one inode for every this many bytes of its size.
    pub bytes_per_inode: Bytes,
    /// The owner and permissions of the volume's root.
    pub ownership: Ownership,
    /// How long to keep the data after the volume is deleted. `None` erases it at once.
    pub keep_deleted_for: Option<Duration>,
    /// The PVC, StorageClass and node that the volume is for.
    pub origin: Origin,
}

/// Identifies a PVC, as a PV's `claimRef` does.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClaimRef {
    /// The PVC's namespace.
    pub namespace: String,
    /// The PVC's name.
    pub name: String,
    /// The PVC's UID, which tells it from a later PVC of the same name.
    pub uid: String,
}

/// The Kubernetes side of a volume. With the rest of the record, it is enough to rebuild the PV.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Origin {
    /// The PVC that the volume serves.
    pub claim: ClaimRef,
    /// The name of the StorageClass.
    pub class: String,
    /// The name of the node.
    pub node: String,
    /// The PV's `accessModes`.
    pub access_modes: Vec<String>,
    /// The PV's `persistentVolumeReclaimPolicy`.
    pub reclaim_policy: String,
    /// The PV's `mountOptions`.
    pub mount_options: Vec<String>,
}

/// The owner and permissions that a volume's directory is created with. They are never applied to
/// it again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ownership {
    /// The owner's user ID.
    pub uid: u32,
    /// The owner's group ID.
    pub gid: u32,
    /// The mode bits, as `chmod` takes them.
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
