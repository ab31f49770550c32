//! Chooses the project IDs of new volumes.
//!
//! A file's owner can give it any project ID, and so use up the quota of a volume whose ID it knows.
//! IDs are therefore unguessable. But XFS keeps a block in its quota file for every ID that was ever
//! used, so they are also reused: each namespace draws from a secret sequence of its own. What a
//! tenant learns from its own volumes then never leads to another namespace's.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
};

use croft_model::volume::{Amount, ProjectId};
use croft_sys::{
    dir::{Dir, decode},
    kernel::Quota,
};
use ring::hmac;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::{
    disk::Disk,
    error::{Fault, failed},
    index::Index,
};

/// The file in a pool's directory that holds the secret.
const KEY_FILE: &str = "project-key.json";
const FORMAT: u32 = 1;
/// No two volumes get IDs within this distance, so that trying those near its own finds nothing.
const MIN_DISTANCE: u32 = 1000;
/// How many IDs that no volume has may prove unusable before a namespace gets none.
const MAX_UNUSABLE: usize = 10_000;

/// The content of [`KEY_FILE`].
#[derive(Serialize, Deserialize)]
struct KeyFile {
    format: u32,
    key: Uuid,
}

/// Returns an ID that no volume has, and for which the kernel has neither usage nor a limit. The
/// caller holds the admission lock.
pub fn find_free(disk: &Disk, index: &mut Index, namespace: &str) -> Result<ProjectId, Fault> {
    let root = disk.records.child("..").map_err(failed("open the pool"))?;
    let key = read_or_make_key(&root)?;

    // The limits of project 0 are defaults, which the kernel reports for every ID that it has
    // looked up.
    let default_quota = Quota {
        limit: disk.quota(ProjectId(0))?.limit,
        used: Amount::default(),
    };
    let is_unused = |project| {
        let quota = disk.quota(project)?;
        Ok(quota == Quota::default() || quota == default_quota)
    };
    let id_at = |position| id_at(&key, &disk.project_ids, namespace, position);
    index.next_project(namespace, id_at, is_unused)
}

/// Reads the pool's secret. No volume depends on it, so a missing or corrupt one is made anew.
fn read_or_make_key(root: &Dir) -> Result<hmac::Key, Fault> {
    let content = root
        .read(KEY_FILE)
        .map_err(failed(format!("read {KEY_FILE}")))?;
    let stored = content.and_then(|content| decode::<KeyFile>(&content, FORMAT).ok());

    let key = match stored {
        Some(file) => file.key,
        None => {
            let key = Uuid::new_v4();
            let file = KeyFile {
                format: FORMAT,
                key,
            };
            root.write(KEY_FILE, &file)
                .map_err(failed(format!("write {KEY_FILE}")))?;
            key
        }
    };
    Ok(hmac::Key::new(hmac::HMAC_SHA256, key.as_bytes()))
}

/// How far each namespace's sequence has been followed, so that no search starts it afresh. It only
/// saves time: every ID is checked again before it is used.
#[derive(Default)]
pub struct Sequences(BTreeMap<String, Sequence>);

/// The IDs that have been drawn from one namespace's sequence.
#[derive(Default)]
pub struct Sequence {
    next_position: usize,
    /// The IDs that a volume was seen to have.
    taken: BTreeSet<u32>,
    /// The others, which are tried again before the sequence is followed further.
    open: Vec<u32>,
}

impl Sequences {
    pub fn of(&mut self, namespace: &str) -> &mut Sequence {
        self.0.entry(namespace.into()).or_default()
    }

    /// Offers the ID of a volume that has gone to its namespace again, if it came from there.
    pub fn give_back(&mut self, namespace: &str, project: ProjectId) {
        let Some(sequence) = self.0.get_mut(namespace) else {
            return;
        };
        if sequence.taken.remove(&project.0) {
            sequence.open.push(project.0);
        }
        // Namespaces come and go.
        if sequence.taken.is_empty() {
            self.0.remove(namespace);
        }
    }
}

impl Sequence {
    /// Returns an ID that `is_unused`, and whose `distance` from every volume's is large enough.
    pub fn find(
        &mut self,
        id_at: impl Fn(usize) -> u32,
        distance: impl Fn(u32) -> u32,
        is_unused: impl Fn(ProjectId) -> Result<bool, Fault>,
    ) -> Result<ProjectId, Fault> {
        let mut unusable = 0;
        while unusable < MAX_UNUSABLE {
            if unusable == self.open.len() {
                self.open.push(id_at(self.next_position));
                self.next_position += 1;
            }

            let id = self.open[unusable];
            if distance(id) == 0 {
                self.taken.insert(self.open.swap_remove(unusable));
            } else if distance(id) > MIN_DISTANCE && is_unused(ProjectId(id))? {
                return Ok(ProjectId(id));
            } else {
                unusable += 1;
            }
        }
        Err(Fault::NoProjectId)
    }
}

fn id_at(key: &hmac::Key, range: &Range<u32>, namespace: &str, position: usize) -> u32 {
    let tag = hmac::sign(key, format!("{position} {namespace}").as_bytes());
    let bytes = tag.as_ref().first_chunk().expect("a tag has 32 bytes");
    range.start + u32::from_be_bytes(*bytes) % (range.end - range.start)
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use proptest::{collection::vec, option, proptest};

    use super::*;
    use crate::ledger::PROJECT_IDS;

    /// The volumes of one namespace.
    struct Volumes {
        key: hmac::Key,
        sequences: Sequences,
        taken: BTreeSet<u32>,
        /// How often an ID has been compared with those of the volumes.
        comparisons: Cell<usize>,
    }

    impl Volumes {
        fn new(secret: &[u8]) -> Self {
            Self {
                key: hmac::Key::new(hmac::HMAC_SHA256, secret),
                sequences: Sequences::default(),
                taken: BTreeSet::new(),
                comparisons: Cell::default(),
            }
        }

        fn create(&mut self) -> u32 {
            let id_at = |position| id_at(&self.key, &PROJECT_IDS, "db", position);
            let distance = |id: u32| {
                self.comparisons.update(|count| count + 1);
                let near = self.taken.range(id - MIN_DISTANCE..=id + MIN_DISTANCE);
                near.map(|other| other.abs_diff(id))
                    .min()
                    .unwrap_or(u32::MAX)
            };
            let sequence = self.sequences.of("db");
            let ProjectId(id) = sequence.find(id_at, distance, |_| Ok(true)).unwrap();
            assert!(self.taken.insert(id));
            id
        }

        fn delete(&mut self, id: u32) {
            self.taken.remove(&id);
            self.sequences.give_back("db", ProjectId(id));
        }
    }

    proptest! {
        #![proptest_config(croft_model::testing::seeded())]

        /// Each step deletes the volume at an index, or else creates one. Some follow a restart.
        #[test]
        fn ids_are_far_apart_and_as_few_as_the_most_volumes_at_once(
            secret: [u8; 16],
            steps in vec((option::weighted(0.4, 0..100_usize), 0..10), 0..40),
        ) {
            let mut volumes = Volumes::new(&secret);
            let mut ever_used = BTreeSet::new();
            let mut peak = 0;
            for (step, restart) in steps {
                if restart == 0 {
                    volumes.sequences = Sequences::default();
                }
                if let Some(index) = step {
                    let position = index % volumes.taken.len().max(1);
                    if let Some(id) = volumes.taken.iter().nth(position).copied() {
                        volumes.delete(id);
                    }
                    continue;
                }
                let id = volumes.create();
                assert!(PROJECT_IDS.contains(&id));
                let near = volumes.taken.range(id - MIN_DISTANCE..=id + MIN_DISTANCE);
                assert_eq!(near.count(), 1);
                ever_used.insert(id);
                peak = volumes.taken.len().max(peak);
            }
            assert_eq!(ever_used.len(), peak);
        }
    }

    #[test]
    fn an_id_near_a_taken_one_is_passed_over() {
        let mut volumes = Volumes::new(b"secret");
        let [first, second] = [0, 1].map(|at| id_at(&volumes.key, &PROJECT_IDS, "db", at));
        volumes.taken.insert(first + MIN_DISTANCE);
        assert_eq!(volumes.create(), second);
    }

    #[test]
    fn a_namespace_is_given_no_id_of_another() {
        let mut volumes = Volumes::new(b"secret");
        volumes.create();
        volumes.create();
        let moved_in = id_at(&volumes.key, &PROJECT_IDS, "web", 0);
        volumes.delete(moved_in);
        assert_ne!(volumes.create(), moved_in);
    }

    #[test]
    fn a_crowded_namespace_is_not_searched_from_its_start() {
        let mut volumes = Volumes::new(b"secret");
        let ids: Vec<_> = (0..3000).map(|_| volumes.create()).collect();

        volumes.comparisons.set(0);
        volumes.delete(ids[0]);
        assert_eq!(volumes.create(), ids[0]);
        volumes.create();
        assert!(volumes.comparisons.get() < 100);
    }
}
