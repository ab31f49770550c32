//! Looking at a disk that may never answer.

use std::{
    sync::{
        Arc,
        mpsc::{self, RecvTimeoutError},
    },
    thread,
    time::Duration,
};

use super::{Error, Fault, Pool, error::failed};
use crate::locks::lock;

/// Beyond what a saturated disk takes, and well within what kubelet waits for an answer.
const PATIENCE: Duration = Duration::from_secs(30);

impl Pool {
    /// Runs brief work on a thread of its own, since a call into a hung disk cannot be interrupted.
    /// Once such work is overdue, and until it returns, everything on this pool fails at once.
    pub fn probe<T: Send + 'static>(
        self: &Arc<Self>,
        look: impl FnOnce(&Self) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let (pool, (answer, answered)) = (self.clone(), mpsc::channel());
        let thread = thread::Builder::new().spawn(move || drop(answer.send(look(&pool))));
        let thread = thread.map_err(failed("start a thread")).map_err(|fault| self.error(fault))?;
        match answered.recv_timeout(PATIENCE) {
            Ok(outcome) => outcome,
            Err(RecvTimeoutError::Disconnected) => panic!("a look at pool {} panicked", self.name()),
            Err(RecvTimeoutError::Timeout) => {
                lock(&self.overdue).push(thread);
                Err(self.error(Fault::Hung(PATIENCE)))
            }
        }
    }

    pub(super) fn require_answers(&self) -> Result<(), Fault> {
        let mut overdue = lock(&self.overdue);
        overdue.retain(|thread| !thread.is_finished());
        if overdue.is_empty() { Ok(()) } else { Err(Fault::Hung(PATIENCE)) }
    }
}
