//! What a sender knows of the copy from its last pass.
//!
//! It is kept in memory alone. Without it a pass is slower, and just as right.

use std::time::Duration;

use croft_stream::Checksum;

use super::Shadow;
use crate::copy::live::clock::{self, Clock};

/// A write sets the `ctime` before it changes the data. So a copy of a file counts as current only
/// if its pass began this long after the file's `ctime`.
#[cfg(not(test))]
const SETTLE_TIME: Duration = Duration::from_secs(5);
/// The tests' writes have ended before each pass.
#[cfg(test)]
const SETTLE_TIME: Duration = Duration::ZERO;

/// The most directories that are remembered, which takes 4 MiB. The files in any others are
/// compared in each pass.
const MAX_DIRECTORIES: usize = 1 << 18;

/// A sender's knowledge of one copy.
pub struct Baseline {
    /// False for a source whose `ctime` may not follow every write.
    trusts_times: bool,
    pub(super) last_pass: Option<Finished>,
    pub(super) shadow: Option<Shadow>,
}

/// What a pass has covered.
pub(super) struct Finished {
    /// The copy is current for each entry with an earlier `ctime`, in one of `directories`.
    pub settled_before: i128,
    /// The checksum of each directory's path, and its inode. Renaming a directory leaves the `ctime`
    /// of its content alone, so an old `ctime` counts only in the same directory at the same path.
    directories: Vec<(u64, u64)>,
    clock: Clock,
}

impl Baseline {
    /// Returns a baseline that knows nothing yet. With `trusts_times`, later passes skip the files
    /// whose `ctime` is old. With a `shadow`, they find a large file's changes without reading it.
    pub fn new(trusts_times: bool, shadow: Option<Shadow>) -> Self {
        Self {
            trusts_times,
            last_pass: None,
            shadow,
        }
    }

    /// Drops all that is known, because the copy may have changed.
    pub fn forget(&mut self) {
        self.last_pass = None;
        if let Some(shadow) = &mut self.shadow {
            shadow.clear();
        }
    }

    /// Returns true if large files are reflinked.
    pub fn has_shadow(&self) -> bool {
        self.shadow.is_some()
    }

    /// Frees the reflinks, and makes no more.
    pub fn drop_shadow(&mut self) {
        self.shadow = None;
    }

    /// Takes the last pass, if its times can be relied on.
    pub(super) fn take_last_pass(&mut self) -> Option<Finished> {
        let mut last = self.last_pass.take()?;
        let is_reliable = self.trusts_times && last.clock.require_steady().is_ok();
        is_reliable.then_some(last)
    }

    pub(super) fn commit(&mut self, mut pass: Finished) {
        pass.directories.sort_unstable();
        // If pods have put two directories at one path during the walk, the copy has the later.
        if pass
            .directories
            .windows(2)
            .any(|pair| pair[0].0 == pair[1].0)
        {
            pass.directories.clear();
        }
        self.last_pass = Some(pass);
        if let Some(shadow) = &mut self.shadow {
            shadow.end_pass();
        }
    }
}

impl Finished {
    /// Describes a pass that begins now.
    pub fn begin() -> Self {
        Self {
            settled_before: clock::file_time() - SETTLE_TIME.as_nanos().cast_signed(),
            directories: Vec::new(),
            clock: Clock::start(),
        }
    }

    /// Notes a directory. One that the walk could not finish has no inode.
    pub fn add(&mut self, path: Checksum, inode: Option<u64>) {
        if self.directories.len() < MAX_DIRECTORIES {
            self.directories.push((path.short(), inode.unwrap_or(0)));
        }
    }

    pub fn has(&self, path: Checksum, inode: u64) -> bool {
        self.directories
            .binary_search(&(path.short(), inode))
            .is_ok()
    }
}
