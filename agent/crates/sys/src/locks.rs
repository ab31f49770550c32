//! One lock for each volume, or for each of anything else, for blocking code.

use std::{
    collections::BTreeSet,
    sync::{Condvar, Mutex, PoisonError},
    time::Duration,
};

use croft_model::{sync::lock, volume::VolumeId};

/// How long to wait for a lock: enough for ordinary work to finish, and far less than kubelet waits
/// for an answer.
const LOCK_TIMEOUT: Duration = Duration::from_secs(20);

/// Keeps two operations from working on the same volume at once.
pub type VolumeLocks = Locks<VolumeId>;

/// The lock on one volume.
pub type VolumeGuard<'a> = Guard<'a, VolumeId>;

/// A lock for each value of `K`.
pub struct Locks<K> {
    locked: Mutex<BTreeSet<K>>,
    unlocked: Condvar,
}

/// The lock on one key. Dropping it unlocks the key.
pub struct Guard<'a, K: Ord> {
    locks: &'a Locks<K>,
    key: K,
}

impl<K> Default for Locks<K> {
    fn default() -> Self {
        Self {
            locked: Mutex::default(),
            unlocked: Condvar::new(),
        }
    }
}

impl<K: Clone + Ord> Locks<K> {
    /// Waits for a lock. Returns `None` if another operation holds it past the timeout.
    pub fn acquire(&self, key: &K) -> Option<Guard<'_, K>> {
        let (mut locked, _) = self
            .unlocked
            .wait_timeout_while(lock(&self.locked), LOCK_TIMEOUT, |locked| {
                locked.contains(key)
            })
            .unwrap_or_else(PoisonError::into_inner);

        let was_free = locked.insert(key.clone());
        if !was_free {
            return None;
        }
        Some(Guard {
            locks: self,
            key: key.clone(),
        })
    }

    /// Returns true if an operation holds the lock now.
    pub fn is_held(&self, key: &K) -> bool {
        lock(&self.locked).contains(key)
    }
}

impl<K: Ord> Drop for Guard<'_, K> {
    fn drop(&mut self) {
        lock(&self.locks.locked).remove(&self.key);
        self.locks.unlocked.notify_all();
    }
}
