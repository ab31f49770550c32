//! A buffer for reads that bypass the page cache.

/// Direct I/O needs memory and offsets at a multiple of the disk's sector size, which this is.
pub const ALIGNMENT: usize = 4096;

/// Grows to the longest read that it is used for.
#[derive(Default)]
pub struct AlignedBuffer(Vec<u8>);

impl AlignedBuffer {
    /// Returns `length` bytes that start at a multiple of [`ALIGNMENT`].
    pub fn get(&mut self, length: usize) -> &mut [u8] {
        if self.0.len() < length + ALIGNMENT {
            self.0 = vec![0; length + ALIGNMENT];
        }
        let address = self.0.as_ptr().addr();
        let start = address.next_multiple_of(ALIGNMENT) - address;
        &mut self.0[start..start + length]
    }
}
