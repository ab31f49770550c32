//! A cache of each volume's record and condition, so that neither a new PVC nor a health check
//! reads every record.
//!
//! The disk stays the source of truth. The kernel queues an inotify event for each change to a
//! record or a volume's directory before the call that made it returns, whichever process made it.
//! So the index is current once those events are read. Without inotify the index is rebuilt at each
//! refresh, which is only slower.

mod entry;
mod totals;
mod watch;

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    ops::Bound::{Excluded, Unbounded},
};

use croft_model::volume::{ProjectId, Record, VolumeId};

pub use self::entry::project_of_directory;
use self::{
    entry::Entry,
    totals::Totals,
    watch::{DiskIdentity, VolumeWatch, Watch},
};
use crate::{
    disk::Disk,
    error::{Fault, failed},
    kind::should_have_file,
    project_ids::Sequences,
};

/// How many volumes one spot check rereads.
const SPOT_CHECK_BATCH: usize = 8;

/// What each volume in a pool was last found to be.
#[derive(Default)]
pub struct Index {
    watch: Option<Watch>,
    /// Every volume that has a record or is damaged.
    entries: BTreeMap<VolumeId, Box<Entry>>,
    totals: Totals,
    sequences: Sequences,
    /// The volumes to reread at the next refresh. A damaged volume stays in here, because no event
    /// reports its repair.
    stale: BTreeSet<VolumeId>,
    /// The filesystem's counters when usage was last counted.
    counters_at_last_count: Option<Counters>,
    /// The last volume of the last spot check, unless that reached the end of `entries`.
    spot_checked_to: Option<VolumeId>,
}

/// The figures of a filesystem that change when the usage of its volumes does.
#[derive(Clone, Copy, PartialEq)]
struct Counters {
    free_blocks: u64,
    used_inodes: u64,
}

impl Counters {
    fn read(disk: &Disk) -> Result<Self, Fault> {
        let stats = disk.statvfs()?;
        Ok(Self {
            free_blocks: stats.f_bfree,
            used_inodes: stats.f_files.saturating_sub(stats.f_ffree),
        })
    }
}

impl Index {
    /// Returns every volume that has a record or is damaged.
    pub fn entries(&self) -> &BTreeMap<VolumeId, Box<Entry>> {
        &self.entries
    }

    /// Returns what the entries add up to.
    pub fn totals(&self) -> &Totals {
        &self.totals
    }

    /// Returns the first ID in a namespace's sequence that is clear of all volumes' and `is_unused`.
    /// `id_at` gives the ID at each position of that sequence.
    pub fn next_project(
        &mut self,
        namespace: &str,
        id_at: impl Fn(usize) -> u32,
        is_unused: impl Fn(ProjectId) -> Result<bool, Fault>,
    ) -> Result<ProjectId, Fault> {
        let totals = &self.totals;
        let sequence = self.sequences.of(namespace);
        sequence.find(id_at, |id| totals.distance_from(id), is_unused)
    }

    /// Returns the readable records, sorted by handle.
    pub fn records(&self) -> impl Iterator<Item = &Record> {
        self.entries
            .values()
            .filter_map(|entry| entry.record.as_ref())
    }

    /// Rereads the volumes that have changed or were invalidated.
    pub fn refresh(&mut self, disk: &Disk) -> Result<(), Fault> {
        let identity = DiskIdentity::of(disk).map_err(failed("inspect the pool's folders"))?;

        // The watch is put back last, so that after a failure the next refresh rebuilds the index.
        let mut watch = self.watch.take().filter(|watch| watch.is_on(identity));
        match watch.as_mut().and_then(Watch::read_changes) {
            Some(changed) => self.stale.extend(changed),
            None => {
                watch = Watch::start(disk, identity);
                *self = Self {
                    stale: disk.handles()?,
                    ..Self::default()
                };
            }
        }

        for id in mem::take(&mut self.stale) {
            self.reread(disk, id, watch.as_mut())?;
        }
        self.watch = watch;
        Ok(())
    }

    fn reread(
        &mut self,
        disk: &Disk,
        id: VolumeId,
        watch: Option<&mut Watch>,
    ) -> Result<(), Fault> {
        let mut entry = Entry::read(disk, &id);
        if entry.damage.is_some() {
            // A volume that is being created or deleted can seem damaged once, but not twice.
            entry = Entry::read(disk, &id);
        }

        // A backing file could vanish just before the watch on its directory starts. So the entry
        // is trusted only if that watch was in place before the entry was read.
        let mut may_miss_changes = false;
        if entry.record.as_ref().is_some_and(should_have_file) {
            let volume_watch = watch.and_then(|watch| watch.add_volume(disk, &id));
            may_miss_changes = volume_watch != Some(VolumeWatch::Existing);
        }
        if entry.damage.is_some() || may_miss_changes {
            self.invalidate(&id);
        }

        entry.count_usage(disk)?;
        self.replace(id, entry);
        Ok(())
    }

    /// Stores a volume's entry, or drops it if it has neither a record nor damage.
    fn replace(&mut self, id: VolumeId, entry: Entry) {
        if let Some(old) = self.entries.remove(&id) {
            self.totals.remove(&id, &old);
            if let Some(record) = &old.record
                && old.project != entry.project
            {
                let namespace = &record.origin.claim.namespace;
                self.sequences.give_back(namespace, record.project_id);
            }
        }
        if entry.record.is_some() || entry.damage.is_some() {
            self.totals.add(&id, &entry);
            self.entries.insert(id, Box::new(entry));
        }
    }

    /// Makes the next refresh reread a volume. This is for changes that inotify does not report,
    /// such as that of a directory's project ID.
    pub fn invalidate(&mut self, id: &VolumeId) {
        self.stale.insert(id.clone());
    }

    /// Invalidates a few volumes. Repeated calls go round all the volumes in turn.
    pub fn invalidate_next_batch(&mut self) {
        let start = self.spot_checked_to.take().map_or(Unbounded, Excluded);
        let mut remaining = self.entries.range((start, Unbounded)).map(|(id, _)| id);
        let batch: Vec<_> = remaining.by_ref().take(SPOT_CHECK_BATCH).cloned().collect();

        if remaining.next().is_some() {
            self.spot_checked_to = batch.last().cloned();
        }
        self.stale.extend(batch);
    }

    /// Reads the usage of every volume.
    pub fn count_usage(&mut self, disk: &Disk) -> Result<(), Fault> {
        let counters = Counters::read(disk)?;
        for entry in self.entries.values_mut() {
            let old = entry.quota;
            entry.count_usage(disk)?;
            self.totals.change_quota(old, entry.quota);
        }
        self.counters_at_last_count = Some(counters);
        Ok(())
    }

    /// Reads the usage of every volume, unless the filesystem's free blocks and used inodes are as
    /// they were at the last count.
    pub fn count_usage_if_space_changed(&mut self, disk: &Disk) -> Result<(), Fault> {
        if self.counters_at_last_count == Some(Counters::read(disk)?) {
            return Ok(());
        }
        self.count_usage(disk)
    }
}
