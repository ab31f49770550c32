//! Reads what was written back from the disk, and checks it against the sender's checksums.
//!
//! This runs on a thread of its own, in batches, so that the disk has many requests at a time.

use std::{
    collections::BTreeSet,
    fs::File,
    io, mem,
    num::NonZero,
    ops::Range,
    os::{
        fd::AsFd,
        unix::fs::{FileExt, MetadataExt},
    },
    sync::{
        Arc,
        mpsc::{self, Receiver, SyncSender},
    },
    thread,
};

use croft_stream::{Checksum, MAX_DATA_BYTES, Name};
use rustix::fs::{Advice, Mode, OFlags, fadvise, open};

use crate::{
    dir::proc_fd_path,
    kernel,
    mirror::buffer::{ALIGNMENT, AlignedBuffer},
};

/// The most ranges in a batch. Each may keep a file open.
const BATCH_RANGES: usize = 64;
/// How many whole ranges one direct read takes.
const RANGES_PER_READ: usize = 8;
/// How many batches may be unchecked.
const MAX_PENDING_BATCHES: usize = 2;
/// How many inodes are noted before all checks are awaited, which empties the list.
const MAX_NOTED_INODES: usize = 1 << 14;

pub struct NamedFile {
    pub file: File,
    pub name: Name,
    inode: u64,
}

impl NamedFile {
    pub fn new(file: File, name: Name) -> io::Result<Self> {
        let inode = file.metadata()?.ino();
        Ok(Self { file, name, inode })
    }
}

/// A range that has been written.
pub struct Written {
    pub file: Arc<NamedFile>,
    pub offset: u64,
    pub length: usize,
    pub checksum: Checksum,
}

impl Written {
    fn range(&self) -> Range<u64> {
        self.offset..self.offset + self.length as u64
    }

    fn require_equal(&self, data: &[u8]) -> io::Result<()> {
        if Checksum::of(data) == self.checksum {
            return Ok(());
        }
        Err(io::Error::other(format!(
            "{:?} does not read back as it was sent, at byte {}; check the disk and the memory",
            self.file.name, self.offset
        )))
    }
}

pub struct ReadBack {
    batch: Vec<Written>,
    /// Dropping this ends the thread.
    batches: SyncSender<Vec<Written>>,
    results: Receiver<io::Result<()>>,
    pending_batches: usize,
    /// The files that may have unchecked ranges.
    inodes: BTreeSet<u64>,
}

impl ReadBack {
    pub fn start() -> io::Result<Self> {
        let (batches, queue) = mpsc::sync_channel::<Vec<Written>>(MAX_PENDING_BATCHES);
        let (report, results) = mpsc::channel();
        thread::Builder::new().spawn(move || {
            let mut buffer = AlignedBuffer::default();
            for batch in queue {
                let result = check(&batch, &mut buffer);
                drop(batch);
                report.send(result).ok();
            }
        })?;
        Ok(Self {
            batch: Vec::new(),
            batches,
            results,
            pending_batches: 0,
            inodes: BTreeSet::new(),
        })
    }

    /// Queues a range. Fails if an earlier one has turned out wrong.
    pub fn add(&mut self, written: Written) -> io::Result<()> {
        self.inodes.insert(written.file.inode);
        self.batch.push(written);
        if self.inodes.len() >= MAX_NOTED_INODES {
            self.wait()
        } else if self.batch.len() >= BATCH_RANGES {
            self.submit(MAX_PENDING_BATCHES)
        } else {
            Ok(())
        }
    }

    /// Waits until a file has no unchecked range, so that it can be changed again.
    pub fn wait_for(&mut self, inode: u64) -> io::Result<()> {
        if self.inodes.contains(&inode) {
            self.wait()?;
        }
        Ok(())
    }

    /// Waits until every range has been checked.
    pub fn wait(&mut self) -> io::Result<()> {
        self.inodes.clear();
        self.submit(0)
    }

    /// Hands the batch to the thread, and waits until at most `most_pending` are unchecked.
    fn submit(&mut self, most_pending: usize) -> io::Result<()> {
        let stopped = || io::Error::other("the thread that verifies the copy has stopped");
        // The disk then writes this batch while the thread still reads the one before.
        if let [(file, span)] = &spans_of(&self.batch)[..] {
            kernel::start_writeback(file.as_fd(), span.clone()).map_err(io::Error::other)?;
        }
        self.batches
            .send(mem::take(&mut self.batch))
            .map_err(|_| stopped())?;
        self.pending_batches += 1;
        while self.pending_batches > most_pending {
            self.pending_batches -= 1;
            // No failure here may pass for a full quota, after which a frame is tried again.
            self.results
                .recv()
                .map_err(|_| stopped())?
                .map_err(io::Error::other)?;
        }
        Ok(())
    }
}

/// Returns each file of a batch, with the range from its first write to its last.
fn spans_of(batch: &[Written]) -> Vec<(&File, Range<u64>)> {
    let same_file = |one: &Written, next: &Written| Arc::ptr_eq(&one.file, &next.file);
    let span = |ranges: &[Written]| ranges[0].offset..ranges[ranges.len() - 1].range().end;
    batch
        .chunk_by(same_file)
        .map(|ranges| (&ranges[0].file.file, span(ranges)))
        .collect()
}

fn check(batch: &[Written], buffer: &mut AlignedBuffer) -> io::Result<()> {
    let spans = spans_of(batch);
    for (file, span) in &spans {
        kernel::start_writeback(file.as_fd(), span.clone())?;
    }
    for (file, span) in &spans {
        kernel::finish_writeback(file.as_fd(), span.clone())?;
        evict(file, span)?;
    }
    if let Some(file) = open_direct(batch) {
        for run in batch.chunks(RANGES_PER_READ) {
            let data = buffer.get(run.len() * MAX_DATA_BYTES);
            file.read_exact_at(data, run[0].offset)?;
            for (written, data) in run.iter().zip(data.chunks(MAX_DATA_BYTES)) {
                written.require_equal(data)?;
            }
        }
        return Ok(());
    }

    for written in batch {
        advise(&written.file.file, written.range(), Advice::WillNeed)?;
    }
    for written in batch {
        let data = buffer.get(written.length);
        written.file.file.read_exact_at(data, written.offset)?;
        written.require_equal(data)?;
    }
    spans.iter().try_for_each(|(file, span)| evict(file, span))
}

/// Opens a batch's file for direct I/O, if the batch is one run of whole ranges. That saves a copy.
/// Scattered ranges go through the page cache, whose readahead gives the disk many at a time.
fn open_direct(batch: &[Written]) -> Option<File> {
    let first = batch.first()?;
    let is_in_run = |(written, offset): (&Written, u64)| {
        Arc::ptr_eq(&written.file, &first.file)
            && written.offset == offset
            && written.length == MAX_DATA_BYTES
    };
    let offsets = (first.offset..).step_by(MAX_DATA_BYTES);
    if !first.offset.is_multiple_of(ALIGNMENT as u64) || !batch.iter().zip(offsets).all(is_in_run) {
        return None;
    }
    let flags = OFlags::RDONLY | OFlags::DIRECT | OFlags::NOATIME | OFlags::CLOEXEC;
    open(proc_fd_path(&first.file.file), flags, Mode::empty())
        .ok()
        .map(File::from)
}

/// Drops a range from the page cache. The kernel keeps a folio that is only partly in the range, so
/// that is widened to the size of the largest folio.
fn evict(file: &File, range: &Range<u64>) -> io::Result<()> {
    const FOLIO_BYTES: u64 = 2 << 20;
    let widened = range.start / FOLIO_BYTES * FOLIO_BYTES..range.end.next_multiple_of(FOLIO_BYTES);
    advise(file, widened, Advice::DontNeed)
}

fn advise(file: &File, range: Range<u64>, advice: Advice) -> io::Result<()> {
    Ok(fadvise(
        file,
        range.start,
        NonZero::new(range.end - range.start),
        advice,
    )?)
}
