//! Writes the ranges of one regular file.

use std::{
    ffi::CStr,
    fs::File,
    io,
    ops::Range,
    os::{fd::AsFd, unix::fs::FileExt},
    sync::Arc,
};

use croft_stream::{
    Attributes, BLOCK_BYTES, Base, Checksum, MAX_COMPARED_BYTES, MAX_DATA_BYTES, Name,
};
use rustix::fs::{self, FallocateFlags, FileType, OFlags};

use super::read_back::{NamedFile, ReadBack, Written};
use crate::{
    copy::{entry::Entry, next_data},
    dir::{Dir, optional},
    mirror::attributes::{self, Made},
};

/// The file between a `File` frame and its `Close`.
pub struct OpenFile {
    named: Arc<NamedFile>,
    length: u64,
    /// Where the last range ended. No range may start earlier, so none is written twice.
    position: u64,
    attributes: Attributes,
}

/// Opens the existing file of this name, if `base` asks for that and it can be changed in place.
pub fn reopen(
    parent: &Dir,
    name: &Name,
    base: Base,
    read_back: &mut ReadBack,
) -> io::Result<Option<File>> {
    if base == Base::Empty {
        return Ok(None);
    }

    // The other names of a file may no longer belong to it in the source.
    let existing = optional(Entry::at(parent, name.as_c_str()))?;
    match existing
        .filter(|entry| entry.file_type() == FileType::RegularFile && !entry.has_hard_links())
    {
        Some(entry) => {
            read_back.wait_for(entry.stat.stx_ino)?;
            parent
                .file(name.as_c_str(), OFlags::RDWR | OFlags::NOATIME)
                .map(Some)
        }
        None if base == Base::LastPass => Err(io::Error::other("the last pass's copy is gone")),
        None => Ok(None),
    }
}

pub fn create(parent: &Dir, name: &CStr) -> io::Result<File> {
    parent.file(
        name,
        OFlags::RDWR | OFlags::CREATE | OFlags::EXCL | OFlags::NOATIME,
    )
}

impl OpenFile {
    pub fn new(file: File, name: &Name, length: u64, attributes: &Attributes) -> io::Result<Self> {
        // With the length set first, whatever is not written is a hole, and XFS preallocates
        // nothing beyond the end.
        file.set_len(length)?;
        Ok(Self {
            named: Arc::new(NamedFile::new(file, name.clone())?),
            length,
            position: 0,
            attributes: attributes.clone(),
        })
    }

    pub fn name(&self) -> &Name {
        &self.named.name
    }

    pub fn write(&mut self, offset: u64, data: &[u8], checksum: Checksum) -> io::Result<Written> {
        let range = self.next_range(offset, data.len() as u64)?;
        self.named.file.write_all_at(data, offset)?;
        self.position = range.end;
        Ok(Written {
            file: self.named.clone(),
            offset,
            length: data.len(),
            checksum,
        })
    }

    pub fn punch(&mut self, offset: u64, length: u64) -> io::Result<()> {
        let range = self.next_range(offset, length)?;
        let file = &self.named.file;
        if next_data(file, offset)?.is_some_and(|start| start < range.end) {
            // A last block that is only partly in the range would be zeroed, and not freed.
            let beyond = if range.end == self.length {
                BLOCK_BYTES as u64
            } else {
                0
            };
            let flags = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
            fs::fallocate(file, flags, offset, length + beyond)?;
        }
        self.position = range.end;
        Ok(())
    }

    /// Returns the checksum of each block from `offset` on.
    pub fn checksums(&self, offset: u64, length: u64) -> io::Result<Vec<Checksum>> {
        let range = self.next_range(offset, length)?;
        let length = usize::try_from(length)
            .ok()
            .filter(|length| *length <= MAX_COMPARED_BYTES);
        let length = length.ok_or_else(|| io::Error::other("too many checksums are asked for"))?;

        let file = &self.named.file;
        let mut checksums = Vec::new();
        let mut buffer = vec![0; length.min(MAX_DATA_BYTES)];
        for start in range.step_by(MAX_DATA_BYTES) {
            let count = (length - checksums.len() * BLOCK_BYTES).min(MAX_DATA_BYTES);
            file.read_exact_at(&mut buffer[..count], start)?;
            for (block, block_start) in buffer[..count]
                .chunks(BLOCK_BYTES)
                .zip((start..).step_by(BLOCK_BYTES))
            {
                let is_hole = block.iter().all(|byte| *byte == 0)
                    && next_data(file, block_start)? != Some(block_start);
                checksums.push(if is_hole {
                    Checksum::HOLE
                } else {
                    Checksum::of(block)
                });
            }
        }
        Ok(checksums)
    }

    /// This comes last, since a write clears file capabilities and sets the times.
    pub fn set_attributes(&self) -> io::Result<()> {
        attributes::apply(Made::Open(self.named.file.as_fd()), &self.attributes)
    }

    fn next_range(&self, offset: u64, length: u64) -> io::Result<Range<u64>> {
        match offset.checked_add(length) {
            Some(end) if length > 0 && offset >= self.position && end <= self.length => {
                Ok(offset..end)
            }
            _ => Err(io::Error::other(
                "a range is out of order, or outside the file",
            )),
        }
    }
}
