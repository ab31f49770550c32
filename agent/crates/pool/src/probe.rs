//! Looking at a disk that may never answer.

use std::{
    io,
    sync::{
        Arc,
        mpsc::{self, RecvTimeoutError, Sender},
    },
    thread::{self, JoinHandle},
    time::Duration,
};

use super::{Error, Fault, Pool, error::failed};
use croft_model::sync::lock;

/// Beyond what a saturated disk takes, and well within what kubelet waits for an answer.
const PATIENCE: Duration = Duration::from_secs(30);
/// Starting a thread costs more than most looks do, so a few are kept.
const SPARE: usize = 4;

#[derive(Default)]
pub struct Probers {
    idle: Vec<Prober>,
    /// Those that the disk has yet to answer.
    overdue: Vec<JoinHandle<()>>,
}

/// Its thread ends once this is dropped and the work is done.
struct Prober {
    work: Sender<Box<dyn FnOnce() + Send>>,
    thread: JoinHandle<()>,
}

impl Prober {
    fn start() -> io::Result<Self> {
        let (work, queue) = mpsc::channel::<Box<dyn FnOnce() + Send>>();
        Ok(Self {
            work,
            thread: thread::Builder::new()
                .spawn(move || queue.into_iter().for_each(|look| look()))?,
        })
    }
}

impl Pool {
    /// Runs brief work on a thread of its own, since a call into a hung disk cannot be interrupted.
    /// Once such work is overdue, and until it returns, everything on this pool fails at once.
    pub fn probe<T: Send + 'static>(
        self: &Arc<Self>,
        look: impl FnOnce(&Self) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        // The look may wait for a lock that an overdue one holds, and would then cost one more thread.
        self.require_answers().map_err(|fault| self.error(fault))?;
        let (pool, (answer, answered)) = (self.clone(), mpsc::channel());
        let idle = lock(&self.probers).idle.pop();
        let prober = idle
            .map_or_else(Prober::start, Ok)
            .map_err(|error| self.error(failed("start a thread")(error)))?;
        prober
            .work
            .send(Box::new(move || drop(answer.send(look(&pool)))))
            .ok();
        let outcome = answered.recv_timeout(PATIENCE);
        let mut probers = lock(&self.probers);
        match outcome {
            Ok(outcome) => {
                probers.idle.push(prober);
                probers.idle.truncate(SPARE);
                outcome
            }
            Err(RecvTimeoutError::Disconnected) => {
                panic!("a look at pool {} panicked", self.name())
            }
            Err(RecvTimeoutError::Timeout) => {
                probers.overdue.push(prober.thread);
                Err(self.error(Fault::Hung(PATIENCE)))
            }
        }
    }

    pub(super) fn require_answers(&self) -> Result<(), Fault> {
        let overdue = &mut lock(&self.probers).overdue;
        overdue.retain(|thread| !thread.is_finished());
        if overdue.is_empty() {
            Ok(())
        } else {
            Err(Fault::Hung(PATIENCE))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use croft_model::config::Config;

    #[test]
    fn no_look_starts_while_one_is_overdue() {
        let config = Config::parse("pools: [{name: p, type: filesystem, path: /p}]").unwrap();
        let pool = Arc::new(Pool::new(&config, &config.pools[0], Default::default()));
        let (pool, (answer, hang)) = (&pool, mpsc::channel::<()>());
        lock(&pool.probers)
            .overdue
            .push(thread::spawn(move || hang.into_iter().for_each(drop)));
        assert!(matches!(
            pool.probe(|_| Ok(())),
            Err(Error {
                fault: Fault::Hung(_),
                ..
            })
        ));
        drop(answer);
        while !lock(&pool.probers).overdue[0].is_finished() {
            thread::yield_now();
        }
        assert!(pool.probe(|_| Ok(())).is_ok());
    }
}
