//! How much of a pool a volume takes, with its inodes.

use crate::{quantity::Bytes, volume::Amount};

/// The smallest step in a volume's size.
pub const MIN_UNIT: u64 = 4096;
/// What an XFS inode takes on disk. Block quotas do not charge it.
const INODE_BYTES: u64 = 512;
const MIB: u64 = 1 << 20;

/// The space that a volume takes once it has used up `amount`.
pub fn cost(amount: Amount) -> u64 {
    amount
        .bytes
        .0
        .saturating_add(amount.inodes.saturating_mul(INODE_BYTES))
}

pub fn beyond(amount: Amount, base: Amount) -> Amount {
    Amount {
        bytes: Bytes(amount.bytes.0.saturating_sub(base.bytes.0)),
        inodes: amount.inodes.saturating_sub(base.inodes),
    }
}

/// The limit for `size`, of a volume that holds `current` now.
pub fn limit_for(current: Amount, size: Bytes, bytes_per_inode: Bytes) -> Amount {
    let limit = Amount::for_size(size, bytes_per_inode);
    Amount {
        inodes: limit.inodes.max(current.inodes),
        ..limit
    }
}

/// In whole mebibytes, which read better and outlast small changes in free space.
pub fn largest(room: u64, current: Amount, bytes_per_inode: Bytes) -> Bytes {
    let fits = |size| {
        cost(beyond(
            limit_for(current, Bytes(size * MIB), bytes_per_inode),
            current,
        )) <= room
    };
    let (mut low, mut high) = (
        0,
        room.saturating_add(current.bytes.0).min(Bytes::MAX.0) / MIB + 1,
    );
    while high - low > 1 {
        let middle = low + (high - low) / 2;
        *(if fits(middle) { &mut low } else { &mut high }) = middle;
    }
    Bytes(low * MIB).max(current.bytes)
}

/// The largest new volume that a pool with this much room admits.
pub fn largest_volume(room: Bytes, bytes_per_inode: Bytes) -> Bytes {
    largest(room.0, Amount::default(), bytes_per_inode)
}
