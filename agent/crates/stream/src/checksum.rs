//! The checksum of data, of paths and of attributes.

use serde::{Deserialize, Serialize};

/// The first 128 bits of a BLAKE3 hash.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Checksum([u8; 16]);

impl Checksum {
    /// Stands for a block that is a hole, which is not the same as a block of zeros.
    pub const HOLE: Self = Self([0; 16]);

    /// Returns the checksum of `bytes`.
    pub fn of(bytes: &[u8]) -> Self {
        Self::from_hash(blake3::hash(bytes))
    }

    /// Returns a checksum of this one and of `bytes`.
    #[must_use]
    pub fn and(self, bytes: &[u8]) -> Self {
        let mut hasher = blake3::Hasher::new();
        hasher.update(&self.0).update(bytes);
        Self::from_hash(hasher.finalize())
    }

    /// Adds an item to the checksum of a set. The order of the items makes no difference.
    pub fn add(&mut self, item: Self) {
        let sum = u128::from_le_bytes(self.0).wrapping_add(u128::from_le_bytes(item.0));
        self.0 = sum.to_le_bytes();
    }

    /// Returns the first 64 bits.
    pub fn short(self) -> u64 {
        u64::from_le_bytes(*self.0.first_chunk().expect("it has 16 bytes"))
    }

    fn from_hash(hash: blake3::Hash) -> Self {
        Self(*hash.as_bytes().first_chunk().expect("a hash has 32 bytes"))
    }
}
