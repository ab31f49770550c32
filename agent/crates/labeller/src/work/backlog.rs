//! Remembers the objects of one watch whose labels could not be written. No I/O.
//!
//! A webhook can refuse the labels of any number of objects, so only a few words are kept of each.

use std::{
    collections::BTreeMap,
    ops::Bound::{Excluded, Unbounded},
    time::Duration,
};

use croft_kube::{
    objects::Object,
    watch::{Freshness, Update},
};
use kube::{ResourceExt, runtime::watcher::Event};
use tokio::time::Instant;

use super::uid_of;

/// For how long a round of retries starts new ones. The watches wait meanwhile.
const ROUND_TIME: Duration = Duration::from_secs(2);

/// The state of one watch. `Need` names the volume that one of its objects may need.
pub struct Backlog<Need> {
    freshness: Freshness,
    /// By UID. The next event of an object drops its entry.
    failed: BTreeMap<String, Failed<Need>>,
    /// The UID at which the last round of retries stopped, so that every object gets its turn.
    retried_to: String,
    /// How many objects have yet to be tried in this round.
    untried: usize,
    round_ends_at: Instant,
}

/// An object that may lack a label.
#[derive(Clone)]
pub struct Failed<Need> {
    pub namespace: String,
    pub name: String,
    /// The version that the watch has reported.
    pub resource_version: Option<String>,
    need: Option<Need>,
}

impl<Need: Clone> Backlog<Need> {
    pub fn new() -> Self {
        Self {
            freshness: Freshness::default(),
            failed: BTreeMap::new(),
            retried_to: String::new(),
            untried: 0,
            round_ends_at: Instant::now(),
        }
    }

    /// Takes note of an update, and returns the object that it adds or changes.
    pub fn observe<K: Object>(&mut self, update: Update<K>) -> Option<K> {
        self.freshness.observe(&update);
        match update {
            Update::Event(Event::Init) => self.failed.clear(),
            Update::Event(Event::Delete(object)) => self.remove(&uid_of(&object)),
            Update::Event(Event::Apply(object) | Event::InitApply(object)) => {
                self.remove(&uid_of(&object));
                return Some(object);
            }
            _ => {}
        }
        None
    }

    pub fn is_current(&self) -> bool {
        self.freshness.problem().is_none()
    }

    /// Takes note that an object's labels could not be written.
    pub fn insert(&mut self, object: &impl Object, need: Option<Need>) {
        let failed = Failed {
            namespace: object.namespace().unwrap_or_default(),
            name: object.name_any(),
            resource_version: object.resource_version(),
            need,
        };
        self.failed.insert(uid_of(object), failed);
    }

    pub fn remove(&mut self, uid: &str) {
        self.failed.remove(uid);
    }

    /// Returns what the objects that are hidden from their nodes may need.
    pub fn needs(&self) -> impl Iterator<Item = &Need> {
        self.failed
            .values()
            .filter_map(|failed| failed.need.as_ref())
    }

    pub fn start_round(&mut self) {
        self.untried = self.failed.len();
        self.round_ends_at = Instant::now() + ROUND_TIME;
    }

    /// Returns the object whose turn it is to be tried again, or `None` at the end of the round.
    pub fn next_to_retry(&mut self) -> Option<Failed<Need>> {
        if self.untried == 0 || Instant::now() >= self.round_ends_at {
            return None;
        }
        self.untried -= 1;

        let later = (Excluded(self.retried_to.as_str()), Unbounded);
        let next = self.failed.range::<str, _>(later).next();
        let (uid, failed) = next.or(self.failed.first_key_value())?;
        self.retried_to.clone_from(uid);
        Some(failed.clone())
    }
}
