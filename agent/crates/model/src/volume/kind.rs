//! The three kinds of volume, and the facts in which they differ.

use serde::{Deserialize, Serialize};

use crate::quantity::Bytes;

/// The name of the backing file, the only file in the directory of a block or isolated volume.
pub const FILE: &str = "image";
/// The size of the smallest filesystem that `mkfs.xfs` makes.
pub const MIN_XFS: Bytes = Bytes(300 << 20);
/// A file-backed volume uses one inode. Its allowance of inodes stands for the space that the
/// file's extent maps can take up.
const FILE_BYTES_PER_INODE: Bytes = Bytes(64 << 10);

/// How a volume keeps its data in its pool.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum VolumeKind {
    /// A directory with a project quota.
    Directory,
    /// A raw block volume: a backing file, served as a loop device.
    Block,
    /// An isolated volume: a backing file that holds an XFS of its own.
    Image,
}

impl VolumeKind {
    /// Returns the name that the manual uses for this kind.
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

    /// Returns the smallest size that a volume of this kind can have.
    pub fn smallest(self) -> Bytes {
        if self.is_isolated() {
            MIN_XFS
        } else {
            Bytes(0)
        }
    }

    /// Returns the bytes per inode of such a volume, given its StorageClass's `bytesPerInode`.
    pub fn bytes_per_inode(self, of_class: Bytes) -> Bytes {
        if self.is_file_backed() {
            FILE_BYTES_PER_INODE
        } else {
            of_class
        }
    }
}
