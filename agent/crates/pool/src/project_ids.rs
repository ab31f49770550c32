//! Chooses the project IDs of new volumes.
//!
//! A file's owner can give it any project ID, and so use up the quota of a volume whose ID it knows.
//! IDs are therefore unguessable. But XFS keeps a block in its quota file for every ID that was ever
//! used, so they are also reused: each namespace draws from a secret sequence of its own. What a
//! tenant learns from its own volumes then never leads to another namespace's.

use std::{collections::BTreeSet, ops::Range};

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
/// How many unusable IDs are tried, beyond those that the namespace's volumes have.
const SPARE_POSITIONS: usize = 10_000;

/// The content of [`KEY_FILE`].
#[derive(Serialize, Deserialize)]
struct KeyFile {
    format: u32,
    key: Uuid,
}

/// Returns an ID that no volume has, and for which the kernel has neither usage nor a limit. The
/// caller holds the admission lock.
pub fn find_free(disk: &Disk, index: &Index, namespace: &str) -> Result<ProjectId, Fault> {
    let root = disk.records.child("..").map_err(failed("open the pool"))?;
    let key = read_or_make_key(&root)?;
    let taken: BTreeSet<_> = index.projects().map(|project| project.0).collect();
    let in_namespace = index
        .records()
        .filter(|record| record.origin.claim.namespace == namespace)
        .count();

    // The limits of project 0 are defaults, which the kernel reports for every ID that it has
    // looked up.
    let default_quota = Quota {
        limit: disk.quota(ProjectId(0))?.limit,
        used: Amount::default(),
    };
    for project in candidates(&key, &disk.project_ids, namespace, in_namespace, &taken) {
        let quota = disk.quota(project)?;
        if quota == Quota::default() || quota == default_quota {
            return Ok(project);
        }
    }
    Err(Fault::NoProjectId)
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

/// Returns the IDs to try for a namespace that has `count` volumes. One of the first `count + 1` in
/// its sequence is free, and while no volume has been deleted that is the last.
fn candidates<'a>(
    key: &'a hmac::Key,
    range: &'a Range<u32>,
    namespace: &'a str,
    count: usize,
    taken: &'a BTreeSet<u32>,
) -> impl Iterator<Item = ProjectId> + 'a {
    let positions = (0..=count).rev().chain(count + 1..count + SPARE_POSITIONS);
    positions
        .map(move |position| id_at(key, range, namespace, position))
        .filter(|id| {
            let mut near = taken.range(id - MIN_DISTANCE..=id + MIN_DISTANCE);
            near.next().is_none()
        })
        .map(ProjectId)
}

fn id_at(key: &hmac::Key, range: &Range<u32>, namespace: &str, position: usize) -> u32 {
    let tag = hmac::sign(key, format!("{position} {namespace}").as_bytes());
    let bytes = tag.as_ref().first_chunk().expect("a tag has 32 bytes");
    range.start + u32::from_be_bytes(*bytes) % (range.end - range.start)
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, option, proptest};

    use super::*;
    use crate::ledger::PROJECT_IDS;

    proptest! {
        #![proptest_config(croft_model::testing::seeded())]

        /// Each step deletes the volume at an index, or else creates one.
        #[test]
        fn ids_are_far_apart_and_as_few_as_the_most_volumes_at_once(
            secret: [u8; 16],
            steps in vec(option::weighted(0.4, 0..100_usize), 0..40),
        ) {
            let key = hmac::Key::new(hmac::HMAC_SHA256, &secret);
            let mut taken = BTreeSet::new();
            let mut ever_used = BTreeSet::new();
            let mut peak = 0;
            for step in steps {
                if let Some(index) = step {
                    let id = taken.iter().nth(index % taken.len().max(1)).copied();
                    taken.retain(|other| Some(*other) != id);
                    continue;
                }
                let ProjectId(id) = candidates(&key, &PROJECT_IDS, "db", taken.len(), &taken).next().unwrap();
                assert!(PROJECT_IDS.contains(&id));
                assert!(taken.iter().all(|other| other.abs_diff(id) > MIN_DISTANCE));
                taken.insert(id);
                ever_used.insert(id);
                peak = taken.len().max(peak);
            }
            assert_eq!(ever_used.len(), peak);
        }
    }

    #[test]
    fn an_id_near_a_taken_one_is_passed_over() {
        let key = hmac::Key::new(hmac::HMAC_SHA256, b"secret");
        let taken = [id_at(&key, &PROJECT_IDS, "db", 0) + MIN_DISTANCE].into();
        let chosen = candidates(&key, &PROJECT_IDS, "db", 0, &taken).next();
        assert_eq!(chosen, Some(ProjectId(id_at(&key, &PROJECT_IDS, "db", 1))));
    }
}
