//! One lock for each volume, for blocking code.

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
#[derive(Default)]
pub struct VolumeLocks {
    locked: Mutex<BTreeSet<VolumeId>>,
    unlocked: Condvar,
}

/// The lock on one volume. Dropping it unlocks the volume.
pub struct VolumeGuard<'a> {
    locks: &'a VolumeLocks,
    id: VolumeId,
}

impl VolumeLocks {
    /// Waits for a volume's lock. Returns `None` if another operation holds it past the timeout.
    pub fn acquire(&self, id: &VolumeId) -> Option<VolumeGuard<'_>> {
        let (mut locked, _) = self
            .unlocked
            .wait_timeout_while(lock(&self.locked), LOCK_TIMEOUT, |locked| {
                locked.contains(id)
            })
            .unwrap_or_else(PoisonError::into_inner);

        let was_free = locked.insert(id.clone());
        if !was_free {
            return None;
        }
        Some(VolumeGuard {
            locks: self,
            id: id.clone(),
        })
    }
}

impl Drop for VolumeGuard<'_> {
    fn drop(&mut self) {
        lock(&self.locks.locked).remove(&self.id);
        self.locks.unlocked.notify_all();
    }
}
