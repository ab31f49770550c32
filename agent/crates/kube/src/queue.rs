//! The work queue: which volumes need a reconcile, and when. No I/O, and the time is an input.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Instant,
};

use croft_model::volume::VolumeId;

use crate::retry;

#[derive(Default)]
struct Entry {
    is_running: bool,
    /// When to reconcile next. It is set during a run if the volume was requeued meanwhile.
    due: Option<Instant>,
    /// The number of failures in a row.
    failures: u32,
}

/// A queue in which a volume is never reconciled twice at once, and no change is ever lost.
#[derive(Default)]
pub struct Queue {
    entries: BTreeMap<VolumeId, Entry>,
    /// The volumes that are not running, in the order in which they are due.
    waiting: BTreeSet<(Instant, VolumeId)>,
}

impl Queue {
    /// Makes these volumes due now, even those that are backing off.
    pub fn add(&mut self, ids: impl IntoIterator<Item = VolumeId>, now: Instant) {
        for id in ids {
            let entry = self.entries.entry(id.clone()).or_default();
            let earlier = entry.due.replace(now);
            if entry.is_running {
                continue;
            }
            if let Some(earlier) = earlier {
                self.waiting.remove(&(earlier, id.clone()));
            }
            self.waiting.insert((now, id));
        }
    }

    /// Marks the volumes that are due as running, and returns them.
    pub fn start_due(&mut self, now: Instant) -> Vec<VolumeId> {
        let mut started = Vec::new();
        while self.next_due().is_some_and(|due| due <= now)
            && let Some((_, id)) = self.waiting.pop_first()
        {
            let entry = self.entries.entry(id.clone()).or_default();
            entry.is_running = true;
            entry.due = None;
            started.push(id);
        }
        started
    }

    /// Returns the earliest time at which a volume that is not running is due.
    pub fn next_due(&self) -> Option<Instant> {
        self.waiting.first().map(|(due, _)| *due)
    }

    /// Ends a volume's run, and requeues it with backoff if it failed.
    ///
    /// Returns the number of its failures in a row.
    pub fn finish(&mut self, id: &VolumeId, succeeded: bool, now: Instant) -> u32 {
        let mut entry = self.entries.remove(id).unwrap_or_default();
        entry.is_running = false;
        if succeeded {
            entry.failures = 0;
        } else {
            entry.failures = entry.failures.saturating_add(1);
            let retry_at = now + retry::DEFAULT.delay(entry.failures);
            entry.due = entry.due.or(Some(retry_at));
        }

        let failures = entry.failures;
        if let Some(due) = entry.due {
            self.waiting.insert((due, id.clone()));
            self.entries.insert(id.clone(), entry);
        }
        failures
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn id(name: &str) -> VolumeId {
        VolumeId::new(name).unwrap()
    }

    #[test]
    fn a_change_during_work_waits_for_it_and_holds_up_no_other() {
        let mut queue = Queue::default();
        let now = Instant::now();
        queue.add([id("a"), id("a")], now);
        assert_eq!(queue.start_due(now), [id("a")]);

        queue.add([id("a"), id("b")], now);
        assert_eq!(queue.start_due(now), [id("b")]);
        assert_eq!(queue.next_due(), None);

        queue.finish(&id("a"), true, now);
        queue.finish(&id("b"), true, now);
        assert_eq!(queue.start_due(now), [id("a")]);
    }

    #[test]
    fn a_change_ends_a_backoff_and_leaves_no_second_run() {
        let mut queue = Queue::default();
        let now = Instant::now();
        queue.add([id("a")], now);
        queue.start_due(now);
        queue.finish(&id("a"), false, now);

        queue.add([id("a")], now);
        assert_eq!(queue.start_due(now), [id("a")]);
        assert_eq!(queue.next_due(), None);
    }

    #[test]
    fn failures_back_off_to_a_cap() {
        let mut queue = Queue::default();
        let mut now = Instant::now();
        queue.add([id("a")], now);
        for longest_millis in [250, 500, 1000, 2000, 4000, 8000, 16_000, 30_000, 30_000] {
            assert_eq!(queue.start_due(now), [id("a")]);
            queue.finish(&id("a"), false, now);
            assert_eq!(queue.start_due(now), []);

            let due = queue.next_due().unwrap();
            let with_jitter = longest_millis / 2..=longest_millis;
            assert!(with_jitter.contains(&(due - now).as_millis()));
            now = due;
        }
    }
}
