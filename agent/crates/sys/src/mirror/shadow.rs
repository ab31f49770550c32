//! Finds the blocks of a large file that have changed since the last pass, without reading any.
//!
//! Each segment of the file is reflinked into a slot of one scratch file, and is sent from there.
//! XFS never overwrites a shared block, so a block that has the same address in the next pass has
//! the same content. The scratch file has no name, and so goes with the agent.

use std::{collections::BTreeMap, fs::File, io, mem, ops::Range, os::fd::AsFd};

use croft_model::volume::ProjectId;
use croft_stream::Checksum;
use rustix::fs::{self, FallocateFlags, Mode, OFlags};

use crate::{
    dir::Dir,
    kernel::{self, Placement},
};

/// How much of a file is reflinked at once. The kernel holds back the file's writes meanwhile.
pub const SEGMENT_BYTES: u64 = 32 << 20;
/// A smaller file is quick to compare by checksums.
const MIN_FILE_BYTES: u64 = 1 << 20;
/// The most slots, whose list then takes about 6 MiB.
const MAX_SLOTS: usize = 1 << 16;

/// The checksum of a file's path, and the offset of a segment in it.
pub(super) type SegmentId = (Checksum, u64);

/// Reflinks of what the receiver holds.
pub struct Shadow {
    file: File,
    block_bytes: u64,
    /// Where the next slot starts. No slot is used twice.
    end: u64,
    /// The most data that the slots may hold. The pool must have that space, since the source may
    /// overwrite all of it.
    budget: u64,
    used: u64,
    /// The slots of the last pass that this pass has yet to come to.
    previous: BTreeMap<SegmentId, Slot>,
    current: BTreeMap<SegmentId, Slot>,
}

/// A reflink of the whole blocks of one segment.
pub(super) struct Slot {
    /// Where it starts in the scratch file.
    pub start: u64,
    pub length: u64,
    pub data_bytes: u64,
}

/// A range of a segment that differs from the last pass.
#[derive(Debug, PartialEq)]
pub(super) struct Change {
    pub range: Range<u64>,
    pub is_hole: bool,
}

impl Shadow {
    /// Makes a scratch file in a directory of the source's XFS, and charges it to `project`.
    pub fn new(scratch: &Dir, project: ProjectId, budget: u64) -> io::Result<Self> {
        // Each block is read once, so the page cache would only add a copy.
        let flags = OFlags::TMPFILE | OFlags::RDWR | OFlags::DIRECT | OFlags::CLOEXEC;
        let file = File::from(fs::openat(scratch, ".", flags, Mode::RUSR)?);
        kernel::set_project(file.as_fd(), project, false)?;
        Ok(Self {
            block_bytes: fs::fstatvfs(&file)?.f_frsize,
            file,
            end: 0,
            budget,
            used: 0,
            previous: BTreeMap::new(),
            current: BTreeMap::new(),
        })
    }

    /// Returns true if a file of this length is worth a slot.
    pub(super) fn suits(length: u64) -> bool {
        length >= MIN_FILE_BYTES
    }

    pub(super) fn file(&self) -> &File {
        &self.file
    }

    /// Returns true if the last pass left a slot for this path.
    pub(super) fn knows(&self, path: Checksum) -> bool {
        self.previous.range(segments_of(path)).next().is_some()
    }

    /// Carries the slots of an unchanged file over to the next pass.
    pub(super) fn keep_file(&mut self, path: Checksum) {
        let slots = self.previous.extract_if(segments_of(path), |_, _| true);
        self.current.extend(slots);
    }

    /// Reflinks a segment. Returns `None` if that is not possible, as when the file has shrunk.
    pub(super) fn capture(&mut self, file: &File, segment: Range<u64>) -> Option<Slot> {
        let length = (segment.end - segment.start) / self.block_bytes * self.block_bytes;
        let has_space = self.used + length <= self.budget;
        let has_slot = self.previous.len() + self.current.len() < MAX_SLOTS;
        if length == 0 || !has_space || !has_slot {
            return None;
        }

        let mut slot = Slot {
            start: self.end,
            length,
            data_bytes: 0,
        };
        self.end += SEGMENT_BYTES;
        match self.fill(&slot, file, segment.start) {
            Ok(data_bytes) => {
                slot.data_bytes = data_bytes;
                self.used += data_bytes;
                Some(slot)
            }
            Err(_) => {
                self.free(&slot);
                None
            }
        }
    }

    /// Returns how much data the slot then holds.
    fn fill(&self, slot: &Slot, file: &File, offset: u64) -> io::Result<u64> {
        let range = offset..offset + slot.length;
        kernel::clone_range(file.as_fd(), range, self.file.as_fd(), slot.start)?;
        // Until December 2024, XFS reported a reflink that stopped short as a success.
        if self.file.metadata()?.len() != slot.start + slot.length {
            return Err(io::ErrorKind::StorageFull.into());
        }
        let placements = self.placements(slot)?;
        Ok(placements
            .iter()
            .map(|data| data.range.end - data.range.start)
            .sum())
    }

    /// Returns how `slot` differs from the last pass, or `None` if that left no slot for it.
    pub(super) fn changes(&self, id: SegmentId, slot: &Slot) -> io::Result<Option<Vec<Change>>> {
        let Some(old) = self.previous.get(&id) else {
            return Ok(None);
        };
        let before = self.placements(old)?;
        let after = self.placements(slot)?;
        Ok(Some(compare(&before, old.length, &after, slot.length)))
    }

    /// Notes that the receiver now holds `slot` for this segment, or something that has no slot.
    pub(super) fn replace(&mut self, id: SegmentId, slot: Option<Slot>) {
        if let Some(old) = self.previous.remove(&id) {
            self.free(&old);
        }
        self.current.extend(slot.map(|slot| (id, slot)));
    }

    /// Frees all slots of a path, whose file the receiver is about to replace.
    pub(super) fn drop_file(&mut self, path: Checksum) {
        self.drop_previous(path);
        let slots = self
            .current
            .extract_if(segments_of(path), |_, _| true)
            .collect();
        self.free_all(slots);
    }

    /// Frees the slots that the last pass left for a path.
    pub(super) fn drop_previous(&mut self, path: Checksum) {
        let slots = self
            .previous
            .extract_if(segments_of(path), |_, _| true)
            .collect();
        self.free_all(slots);
    }

    /// Frees the slots that the pass has not come to, since their files are gone.
    pub(super) fn end_pass(&mut self) {
        let unused = mem::replace(&mut self.previous, mem::take(&mut self.current));
        self.free_all(unused);
    }

    pub(super) fn clear(&mut self) {
        self.end_pass();
        self.end_pass();
    }

    fn free_all(&mut self, slots: BTreeMap<SegmentId, Slot>) {
        for slot in slots.values() {
            self.free(slot);
        }
    }

    fn free(&mut self, slot: &Slot) {
        let flags = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        // After a failure the blocks stay until the end, and go on counting against the budget.
        if fs::fallocate(&self.file, flags, slot.start, slot.length).is_ok() {
            self.used -= slot.data_bytes;
        }
    }

    /// Returns the slot's data, by offsets within the slot.
    fn placements(&self, slot: &Slot) -> io::Result<Vec<Placement>> {
        let mut found =
            kernel::placements(self.file.as_fd(), slot.start..slot.start + slot.length)?;
        for data in &mut found {
            data.range = data.range.start - slot.start..data.range.end - slot.start;
        }
        Ok(found)
    }
}

fn segments_of(path: Checksum) -> Range<SegmentId> {
    (path, 0)..(path, u64::MAX)
}

/// Returns the ranges in which `after` differs from `before`. Nothing is known of `before` beyond
/// its length, so all that follows counts as changed.
fn compare(
    before: &[Placement],
    before_length: u64,
    after: &[Placement],
    length: u64,
) -> Vec<Change> {
    let mut changes: Vec<Change> = Vec::new();
    let mut offset = 0;
    while offset < length {
        let (old_address, old_end) = run_at(before, offset);
        let (new_address, new_end) = run_at(after, offset);
        let is_known = offset < before_length;
        let mut end = length.min(new_end);
        if is_known {
            end = end.min(old_end).min(before_length);
        }

        if !is_known || old_address != new_address {
            let is_hole = new_address.is_none();
            match changes.last_mut() {
                Some(last) if last.range.end == offset && last.is_hole == is_hole => {
                    last.range.end = end
                }
                _ => changes.push(Change {
                    range: offset..end,
                    is_hole,
                }),
            }
        }
        offset = end;
    }
    changes
}

/// Returns the address of the byte at `offset`, or `None` in a hole, and where that run ends.
fn run_at(placements: &[Placement], offset: u64) -> (Option<u64>, u64) {
    let next = placements.partition_point(|data| data.range.end <= offset);
    match placements.get(next) {
        Some(data) if data.range.start <= offset => (
            Some(data.address + (offset - data.range.start)),
            data.range.end,
        ),
        Some(data) => (None, data.range.start),
        None => (None, u64::MAX),
    }
}

#[cfg(test)]
mod tests {
    use croft_model::testing::seeded;
    use proptest::{collection::vec, option, prelude::*};

    use super::*;

    /// Turns the address of each byte into runs.
    fn runs(addresses: &[Option<u64>]) -> Vec<Placement> {
        let mut runs: Vec<Placement> = Vec::new();
        for (offset, address) in (0..).zip(addresses) {
            match (runs.last_mut(), *address) {
                (_, None) => {}
                (Some(last), Some(address))
                    if last.range.end == offset
                        && last.address + (offset - last.range.start) == address =>
                {
                    last.range.end += 1;
                }
                (_, Some(address)) => runs.push(Placement {
                    range: offset..offset + 1,
                    address,
                }),
            }
        }
        runs
    }

    fn addresses() -> impl Strategy<Value = Vec<Option<u64>>> {
        let shifts = vec(option::of(0..2_u64), 0..24);
        shifts.prop_map(|shifts| {
            let located = (0..).zip(shifts);
            located
                .map(|(offset, shift)| Some(offset + 100 * shift?))
                .collect()
        })
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn exactly_the_moved_and_the_unknown_bytes_have_changed(before in addresses(), after in addresses()) {
            let changes = compare(&runs(&before), before.len() as u64, &runs(&after), after.len() as u64);
            for (index, address) in after.iter().enumerate() {
                let change = changes.iter().find(|change| change.range.contains(&(index as u64)));
                let expected = (before.get(index) != Some(address)).then_some(address.is_none());
                prop_assert_eq!(change.map(|change| change.is_hole), expected);
            }
        }
    }
}
