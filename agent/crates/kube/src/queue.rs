//! Which volumes need work, and when. No I/O, and time is an input.

use std::{collections::BTreeMap, time::Instant};

use crate::retry;
use croft_model::volume::VolumeId;

#[derive(Default)]
struct Entry {
    running: bool,
    due: Option<Instant>,
    failures: u32,
}

/// A volume is never worked on twice at once, and a change during its work is never lost.
#[derive(Default)]
pub struct Queue(BTreeMap<VolumeId, Entry>);

impl Queue {
    /// News cuts a backoff short.
    pub fn add(&mut self, ids: impl IntoIterator<Item = VolumeId>, now: Instant) {
        for id in ids {
            self.0.entry(id).or_default().due = Some(now);
        }
    }

    pub fn start_due(&mut self, now: Instant) -> Vec<VolumeId> {
        let due = self
            .0
            .iter_mut()
            .filter(|(_, entry)| !entry.running && entry.due.is_some_and(|due| due <= now));
        due.map(|(id, entry)| {
            (entry.running, entry.due) = (true, None);
            id.clone()
        })
        .collect()
    }

    pub fn next_due(&self) -> Option<Instant> {
        self.0
            .values()
            .filter(|entry| !entry.running)
            .filter_map(|entry| entry.due)
            .min()
    }

    /// Returns how many times in a row the volume's work has now failed.
    pub fn finish(&mut self, id: &VolumeId, succeeded: bool, now: Instant) -> u32 {
        let entry = self.0.remove(id).unwrap_or_default();
        let failures = if succeeded {
            0
        } else {
            entry.failures.saturating_add(1)
        };
        let due = entry
            .due
            .or((!succeeded).then(|| now + retry::DEFAULT.delay(failures)));
        if due.is_some() {
            self.0.insert(
                id.clone(),
                Entry {
                    running: false,
                    due,
                    failures,
                },
            );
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
        let (mut queue, now) = (Queue::default(), Instant::now());
        queue.add([id("a"), id("a")], now);
        assert_eq!(queue.start_due(now), [id("a")]);
        queue.add([id("a"), id("b")], now);
        assert_eq!(
            (queue.start_due(now), queue.next_due()),
            (vec![id("b")], None)
        );
        queue.finish(&id("a"), true, now);
        queue.finish(&id("b"), true, now);
        assert_eq!(queue.start_due(now), [id("a")]);
    }

    #[test]
    fn failures_back_off_to_a_cap() {
        let (mut queue, mut now) = (Queue::default(), Instant::now());
        queue.add([id("a")], now);
        for expected in [250, 500, 1000, 2000, 4000, 8000, 8000] {
            assert_eq!(queue.start_due(now), [id("a")]);
            queue.finish(&id("a"), false, now);
            assert_eq!(queue.start_due(now), []);
            let due = queue.next_due().unwrap();
            assert!((expected / 2..=expected).contains(&(due - now).as_millis()));
            now = due;
        }
    }
}
