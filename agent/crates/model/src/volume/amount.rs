//! The terms of a project quota: the project, and an amount of bytes and inodes.

use serde::{Deserialize, Serialize};

use crate::quantity::Bytes;

/// The lowest inode limit, which lets a tiny volume hold a useful number of files.
const MIN_INODES: u64 = 1024;

/// The ID of a quota project. The filesystem charges a volume's files to its project.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ProjectId(pub u32);

/// Bytes and inodes, whether as a limit or as usage.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Amount {
    /// Disk space.
    pub bytes: Bytes,
    /// The number of files, directories and other inodes.
    pub inodes: u64,
}

impl Amount {
    /// Returns the limits of a volume of this size: one inode for every `bytes_per_inode`.
    pub fn for_size(bytes: Bytes, bytes_per_inode: Bytes) -> Self {
        let inodes = bytes.0.div_ceil(bytes_per_inode.0.max(1));
        Self {
            bytes,
            inodes: inodes.max(MIN_INODES),
        }
    }

    /// Returns the smallest volume size whose limits cover this usage, in whole mebibytes.
    pub fn smallest_size(self, bytes_per_inode: Bytes) -> Bytes {
        let for_inodes = if self.inodes > MIN_INODES {
            self.inodes.saturating_mul(bytes_per_inode.0)
        } else {
            0
        };
        self.bytes.max(Bytes(for_inodes)).round_up(1 << 20)
    }
}
