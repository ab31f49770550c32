//! Sends the ranges of one regular file that the receiver lacks.

use std::{fs::File, io, mem, num::NonZero, ops::Range, os::unix::fs::FileExt};

use croft_stream::{
    BLOCK_BYTES, Base, Checksum, Frame, MAX_COMPARED_BYTES, MAX_DATA_BYTES, Name, Reply,
};
use rustix::fs::{self, Advice};

use super::{Pass, Sender};
use crate::{
    copy::{STAT_BLOCK_BYTES, entry::Entry, next_data, prepare_to_share},
    crash::LaterPoint,
    mirror::{
        attributes,
        shadow::{SEGMENT_BYTES, Shadow},
    },
};

/// A file up to this length is sent whole, which is quicker than asking for its checksums.
const SMALL_FILE_BYTES: u64 = 2 * BLOCK_BYTES as u64;
/// How far ahead of a read the disk is asked for data.
const READ_AHEAD_BYTES: u64 = 4 << 20;

/// The length of one read that bypasses the page cache. The kernel splits it into several requests.
const DIRECT_READ_BYTES: usize = 1 << 20;

/// Where a file's content is read from: the file itself, or a slot of the shadow.
#[derive(Clone, Copy)]
struct Content<'a> {
    file: &'a File,
    /// The byte at this offset of the file is at `start` in `file`.
    offset: u64,
    start: u64,
    /// Whether reads bypass the page cache, as those of the shadow do.
    is_direct: bool,
}

impl<'a> Content<'a> {
    fn of(file: &'a File) -> Self {
        Self {
            file,
            offset: 0,
            start: 0,
            is_direct: false,
        }
    }

    fn position(self, offset: u64) -> u64 {
        offset - self.offset + self.start
    }

    /// Returns the first run of data in `range`.
    fn next_data(self, range: Range<u64>) -> io::Result<Option<Range<u64>>> {
        let to_offset = |position: u64| (position - self.start + self.offset).min(range.end);
        let Some(start) = next_data(self.file, self.position(range.start))? else {
            return Ok(None);
        };
        let end = match fs::seek(self.file, fs::SeekFrom::Hole(start)) {
            // A pod has just truncated the file.
            Err(rustix::io::Errno::NXIO) => return Ok(None),
            // Or it has punched a hole here. That reads as zeros, and the next pass sends it.
            end => end?.max(start + 1),
        };
        Ok(Some(to_offset(start)..to_offset(end)).filter(|data| !data.is_empty()))
    }

    /// Fills `buffer` from `offset` on. Returns false if a pod has made the file too short for that.
    fn read(self, offset: u64, buffer: &mut [u8]) -> io::Result<bool> {
        match self.file.read_exact_at(buffer, self.position(offset)) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(false),
            read => read.map(|()| true),
        }
    }

    fn read_ahead(self, range: Range<u64>) {
        if let Some(length) =
            NonZero::new(range.end.saturating_sub(range.start)).filter(|_| !self.is_direct)
        {
            fs::fadvise(
                self.file,
                self.position(range.start),
                Some(length),
                Advice::WillNeed,
            )
            .ok();
        }
    }
}

impl Sender<'_, '_> {
    /// Returns false if a pod has changed the file so that it is left to the next pass.
    pub(super) fn send_file(&mut self, entry: &Entry, name: Name) -> io::Result<bool> {
        let opened = entry
            .open_file()
            .and_then(|file| Ok((file, attributes::read(entry)?)));
        let Some((file, attributes)) = self.unless_changed(entry, opened)? else {
            return Ok(false);
        };

        let length = entry.stat.stx_size;
        let path = self.path_of(entry.name);
        // The receiver changes no file in place that has other names.
        let has_slots = self.shadow.is_some() && Shadow::suits(length) && !entry.has_hard_links();
        let mut base = Base::Unknown;
        if self.level().is_new || length <= SMALL_FILE_BYTES {
            base = Base::Empty;
        }
        if let Some(shadow) = &mut self.shadow {
            if base == Base::Unknown && has_slots && shadow.knows(path) {
                base = Base::LastPass;
            } else {
                shadow.drop_file(path);
            }
        }
        self.send(&Frame::File {
            name,
            length,
            attributes,
            base,
        })?;

        let content = Content::of(&file);
        if length <= SMALL_FILE_BYTES && entry.stat.stx_blocks * STAT_BLOCK_BYTES >= length {
            self.announce(0..length)?;
            self.send_data(content, 0..length)?;
        } else {
            // Turn readahead off: preallocated space that was read ahead would count as data.
            fs::fadvise(&file, 0, None, Advice::Random)?;
            if has_slots {
                self.send_segments(&file, path, length, base)?;
            } else {
                self.announce_all(content, length)?;
                self.send_range(content, 0..length, base)?;
            }
        }
        self.channel.send(&Frame::Close)?;
        Ok(true)
    }

    fn announce_all(&mut self, content: Content, length: u64) -> io::Result<()> {
        let mut offset = 0;
        while self.pass == Pass::Export
            && let Some(data) = content.next_data(offset..length)?
        {
            offset = data.end;
            self.announce(data)?;
        }
        Ok(())
    }

    fn announce(&mut self, data: Range<u64>) -> io::Result<()> {
        if self.pass != Pass::Export || data.is_empty() {
            return Ok(());
        }
        self.channel.send(&Frame::Extent {
            offset: data.start,
            length: data.end - data.start,
        })
    }

    /// Sends a file by way of the shadow.
    fn send_segments(
        &mut self,
        file: &File,
        path: Checksum,
        length: u64,
        base: Base,
    ) -> io::Result<()> {
        // This changes the `ctime`, which the final pass must not do.
        if self.pass == Pass::Live {
            // An immutable file refuses it, and is never overwritten anyway.
            prepare_to_share(file).ok();
        }

        let shadow = self.shadow.take().expect("the caller has checked");
        let mut offset = 0;
        while offset < length {
            // A vast sparse file must not take a step for each segment.
            let data = Content::of(file).next_data(offset..length)?;
            let start = data.map_or(length, |data| data.start / SEGMENT_BYTES * SEGMENT_BYTES);
            self.send_hole(offset..start, base)?;
            offset = length.min(start + SEGMENT_BYTES);
            if start < offset {
                self.send_segment(shadow, file, path, start..offset, base)?;
            }
        }
        shadow.drop_previous(path);
        self.shadow = Some(shadow);
        Ok(())
    }

    fn send_segment(
        &mut self,
        shadow: &mut Shadow,
        file: &File,
        path: Checksum,
        segment: Range<u64>,
        base: Base,
    ) -> io::Result<()> {
        let id = (path, segment.start);
        let slot = shadow.capture(file, segment.clone());
        let mut sent_until = segment.start;
        if let Some(slot) = &slot {
            let content = Content {
                file: shadow.file(),
                offset: segment.start,
                start: slot.start,
                is_direct: true,
            };
            sent_until += slot.length;
            match shadow.changes(id, slot)? {
                None => self.send_range(content, segment.start..sent_until, base)?,
                Some(changes) => {
                    let mut unchanged = slot.data_bytes;
                    for change in changes {
                        let range =
                            segment.start + change.range.start..segment.start + change.range.end;
                        if change.is_hole {
                            self.send_hole(range, base)?;
                        } else {
                            unchanged -= range.end - range.start;
                            self.send_data(content, range)?;
                        }
                    }
                    self.count(unchanged);
                }
            }
        }
        shadow.replace(id, slot);
        self.send_range(Content::of(file), sent_until..segment.end, base)
    }

    /// Makes the receiver's `range` equal to the content's, knowing nothing but `base`.
    fn send_range(&mut self, content: Content, range: Range<u64>, base: Base) -> io::Result<()> {
        let mut offset = range.start;
        while offset < range.end
            && let Some(data) = content.next_data(offset..range.end)?
        {
            self.send_hole(offset..data.start, base)?;
            offset = data.end;
            match base {
                Base::Empty => self.send_data(content, data)?,
                _ => self.send_differences(content, data)?,
            }
        }
        self.send_hole(offset..range.end, base)
    }

    fn send_hole(&mut self, range: Range<u64>, base: Base) -> io::Result<()> {
        if base == Base::Empty || range.is_empty() {
            return Ok(());
        }
        self.channel.send(&Frame::Hole {
            offset: range.start,
            length: range.end - range.start,
        })
    }

    fn send_data(&mut self, content: Content, data: Range<u64>) -> io::Result<()> {
        let chunk_bytes = if content.is_direct {
            DIRECT_READ_BYTES
        } else {
            MAX_DATA_BYTES
        };
        self.for_each_chunk(
            content,
            data,
            chunk_bytes,
            false,
            |sender, offset, chunk| sender.channel.send_data(offset, chunk),
        )
    }

    /// Sends the blocks whose checksums differ from the receiver's.
    fn send_differences(&mut self, content: Content, data: Range<u64>) -> io::Result<()> {
        self.for_each_chunk(
            content,
            data,
            MAX_COMPARED_BYTES,
            true,
            |sender, offset, chunk| {
                let own: Vec<_> = chunk.chunks(BLOCK_BYTES).map(Checksum::of).collect();
                let theirs = match sender.channel.answer()? {
                    Reply::Checksums(theirs) if theirs.len() == own.len() => theirs,
                    _ => return Err(Reply::unexpected()),
                };

                let differs: Vec<_> = own
                    .iter()
                    .zip(theirs)
                    .map(|(own, theirs)| *own != theirs)
                    .collect();
                let mut start = 0;
                for run in differs.chunk_by(PartialEq::eq) {
                    let end = chunk.len().min(start + run.len() * BLOCK_BYTES);
                    if run[0] {
                        sender
                            .channel
                            .send_data(offset + start as u64, &chunk[start..end])?;
                    }
                    start = end;
                }
                Ok(())
            },
        )
    }

    /// Reads a run of data in chunks. With `asks`, the receiver works out its checksums of each
    /// chunk meanwhile, and `send` must read them.
    fn for_each_chunk(
        &mut self,
        content: Content,
        data: Range<u64>,
        chunk_bytes: usize,
        asks: bool,
        send: impl Fn(&mut Self, u64, &[u8]) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut buffer = mem::take(&mut self.buffer);
        let mut requested = data.start + chunk_bytes as u64;
        for offset in data.clone().step_by(chunk_bytes) {
            let count = usize::try_from(data.end - offset)
                .unwrap_or(chunk_bytes)
                .min(chunk_bytes);
            let length = count as u64;
            if asks {
                self.channel.pose(&Frame::Checksums { offset, length })?;
            }
            // The kernel reads ahead only so much for one call.
            while requested < data.end.min(offset + READ_AHEAD_BYTES) {
                let end = data.end.min(requested + MAX_DATA_BYTES as u64);
                content.read_ahead(requested..end);
                requested = end;
            }

            let chunk = buffer.get(count);
            if !content.read(offset, chunk)? {
                if asks {
                    self.channel.answer()?;
                }
                break;
            }
            send(self, offset, chunk)?;
            self.count(length);
            self.ping_if_due()?;
            LaterPoint::SendBegun.reach();
        }
        self.buffer = buffer;
        Ok(())
    }
}
