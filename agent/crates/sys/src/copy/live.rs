//! Copies a tree that pods are writing to, so that they need to stand still only briefly.
//!
//! Each pass brings the copy up to date, and skips what has not changed since the pass before. The
//! last pass runs while the pods are paused, and leaves the tree as it was at that instant.
//!
//! The kernel sets a file's `ctime` whenever its content, attributes or names change. For a write
//! through a mapping it does so only at the first write to a clean page, so each copy of a file
//! starts by writing its pages back. Renaming a directory leaves the `ctime` of its content alone,
//! so each directory of the copy remembers which directory it was made from.

pub mod clock;
pub mod file;
mod pass;

use std::{
    collections::BTreeMap,
    io, thread,
    time::{Instant, SystemTime},
};

use rustix::fs;

use self::{
    clock::{Clock, SETTLE_TIME},
    pass::{Pass, Stage, Synced},
};
use super::{entry::Entry, hard_links::new_links_name, live_walk::walk_live};
use crate::{dir::Dir, tree};

/// The most passes that are made while the pods run.
const MAX_LIVE_PASSES: u32 = 5;

/// A copy that is being made of a changing tree. The target must be out of every pod's reach.
pub struct LiveCopy<'a> {
    source: &'a Dir,
    target: &'a Dir,
    share: bool,
    clock: Clock,
    passes: u32,
    /// The directories of the copy that a pass has finished, by inode.
    synced: BTreeMap<u64, Synced>,
    /// The name of a temporary directory in the target, with a link to each hard-linked file.
    links_name: String,
}

/// Why the last pass did not give a copy of one instant.
#[derive(Debug, thiserror::Error)]
pub enum CatchUpError {
    /// The deadline passed.
    #[error("the time was up")]
    TimedOut,
    /// The tree changed during the pass. The error names the path.
    #[error(transparent)]
    Changed(io::Error),
    #[error(transparent)]
    Io(io::Error),
}

impl<'a> LiveCopy<'a> {
    /// Prepares to copy `source` into the empty directory `target`. With `share`, files are
    /// reflinked where XFS allows.
    pub fn new(source: &'a Dir, target: &'a Dir, share: bool) -> Self {
        Self {
            source,
            target,
            share,
            clock: Clock::start(),
            passes: 0,
            synced: BTreeMap::new(),
            links_name: new_links_name(),
        }
    }

    /// Makes passes for as long as each halves the number of files that remain to be copied.
    pub fn converge(&mut self) -> io::Result<()> {
        let mut previous = u64::MAX;
        loop {
            let remaining = self.run_pass(Stage::Live)?;
            if remaining == 0 || remaining > previous / 2 || self.passes >= MAX_LIVE_PASSES {
                return Ok(());
            }
            previous = remaining;
            thread::sleep(SETTLE_TIME);
        }
    }

    /// Makes the last pass, for which the writers must have stopped. Returns the instant that the
    /// copy holds.
    pub fn catch_up(&mut self, deadline: Option<Instant>) -> Result<SystemTime, CatchUpError> {
        let instant = SystemTime::now();
        let stage = Stage::Last {
            still_since: clock::wait_until_past(instant),
            deadline,
        };

        match self.run_pass(stage) {
            Ok(_) => Ok(instant),
            Err(error) => Err(match error.kind() {
                pass::TIMED_OUT => CatchUpError::TimedOut,
                pass::CHANGED => CatchUpError::Changed(error),
                _ => CatchUpError::Io(error),
            }),
        }
    }

    /// Tidies the copy after the last pass, and makes it durable. The pods may run again.
    pub fn finish(self) -> io::Result<()> {
        let root = Entry::at(self.target, c".")?;
        tree::remove(self.target, &self.links_name)?;
        root.copy_times_to(self.target)?;
        Ok(fs::syncfs(self.target)?)
    }

    /// Returns how many entries the next pass will have to copy, if no more of them change.
    fn run_pass(&mut self, stage: Stage) -> io::Result<u64> {
        self.passes += 1;
        let source = self.source;
        let mut pass = Pass::new(self, stage)?;
        let vanished = walk_live(source, &mut pass)?;
        let remaining = pass.unsettled + vanished;

        if vanished > 0 && stage != Stage::Live {
            return Err(io::Error::new(pass::CHANGED, "an entry was removed"));
        }
        self.clock.require_steady()?;
        Ok(remaining)
    }
}

#[cfg(test)]
mod tests;
