//! One lock for each volume, for blocking code.

use croft_model::sync::lock;
use std::{
    collections::BTreeSet,
    sync::{Condvar, Mutex, PoisonError},
    time::Duration,
};

use croft_model::volume::VolumeId;

/// Long enough for ordinary work to finish, and far shorter than kubelet waits for an answer.
const PATIENCE: Duration = Duration::from_secs(20);

#[derive(Default)]
pub struct VolumeLocks {
    held: Mutex<BTreeSet<VolumeId>>,
    released: Condvar,
}

pub struct Held<'a>(&'a VolumeLocks, VolumeId);

impl VolumeLocks {
    /// `None` if other work on the volume goes on for too long.
    pub fn acquire(&self, id: &VolumeId) -> Option<Held<'_>> {
        let waited = self
            .released
            .wait_timeout_while(lock(&self.held), PATIENCE, |held| held.contains(id));
        let (mut held, _) = waited.unwrap_or_else(PoisonError::into_inner);
        held.insert(id.clone()).then(|| Held(self, id.clone()))
    }
}

impl Drop for Held<'_> {
    fn drop(&mut self) {
        lock(&self.0.held).remove(&self.1);
        self.0.released.notify_all();
    }
}
