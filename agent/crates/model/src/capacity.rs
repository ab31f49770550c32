//! How much of a pool a volume takes, with its inodes.

use crate::{quantity::Bytes, volume::Amount};

/// The smallest step in a volume's size.
pub const MIN_UNIT: u64 = 4096;
/// The space that an XFS inode takes on disk. Block quotas do not charge it.
const INODE_BYTES: u64 = 512;
const MIB: u64 = 1 << 20;

/// Returns the bytes of its pool that a volume takes once it has used up `amount`.
pub fn cost(amount: Amount) -> u64 {
    let inode_bytes = amount.inodes.saturating_mul(INODE_BYTES);
    amount.bytes.0.saturating_add(inode_bytes)
}

/// Returns by how much `amount` exceeds `base`, in bytes and in inodes. Neither goes below zero.
pub fn beyond(amount: Amount, base: Amount) -> Amount {
    Amount {
        bytes: Bytes(amount.bytes.0.saturating_sub(base.bytes.0)),
        inodes: amount.inodes.saturating_sub(base.inodes),
    }
}

/// Returns the limit of a volume that is resized to `size`. It has no fewer inodes than `current`.
pub fn limit_for(current: Amount, size: Bytes, bytes_per_inode: Bytes) -> Amount {
    let limit = Amount::for_size(size, bytes_per_inode);
    Amount {
        inodes: limit.inodes.max(current.inodes),
        ..limit
    }
}

/// Returns the largest size to which a volume with the limit `current` can grow in a pool's
/// `available` space. Growth is to whole mebibytes, which read better and stay the same through
/// small changes in free space.
pub fn largest(available: u64, current: Amount, bytes_per_inode: Bytes) -> Bytes {
    let fits = |mebibytes| {
        let limit = limit_for(current, Bytes(mebibytes * MIB), bytes_per_inode);
        cost(beyond(limit, current)) <= available
    };

    // A binary search, in mebibytes.
    let upper_bound = available.saturating_add(current.bytes.0).min(Bytes::MAX.0);
    let mut fitting = 0;
    let mut too_large = upper_bound / MIB + 1;
    while too_large - fitting > 1 {
        let middle = fitting + (too_large - fitting) / 2;
        if fits(middle) {
            fitting = middle;
        } else {
            too_large = middle;
        }
    }
    Bytes(fitting * MIB).max(current.bytes)
}

/// Returns the size of the largest new volume that fits in a pool's `available` space.
pub fn largest_volume(available: Bytes, bytes_per_inode: Bytes) -> Bytes {
    largest(available.0, Amount::default(), bytes_per_inode)
}
