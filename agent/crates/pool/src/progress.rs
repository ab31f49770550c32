//! Lets one thread report how far another has come with a copy.

use std::sync::{
    Mutex,
    atomic::{AtomicU64, Ordering},
};

use croft_model::{quantity::Bytes, sync::lock};

/// How far a copy has come, for another thread to report.
#[derive(Default)]
pub struct Progress {
    stage: Mutex<Option<Stage>>,
    bytes_done: AtomicU64,
}

#[derive(Clone, Copy)]
struct Stage {
    name: &'static str,
    total: Bytes,
}

impl Progress {
    /// Returns the name of the current stage, the bytes done, and about how many there are in all.
    pub fn read(&self) -> Option<(&'static str, Bytes, Bytes)> {
        let stage = lock(&self.stage);
        let Stage { name, total } = (*stage)?;
        let done = Bytes(self.bytes_done.load(Ordering::Relaxed));
        Some((name, done.min(total), total))
    }

    /// Starts a stage, and returns the counter of its bytes.
    pub(crate) fn start_stage(&self, name: &'static str, total: Bytes) -> &AtomicU64 {
        self.bytes_done.store(0, Ordering::Relaxed);
        *lock(&self.stage) = Some(Stage { name, total });
        &self.bytes_done
    }
}
