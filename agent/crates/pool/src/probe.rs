//! Runs operations with a timeout, on a disk that may never answer.

use std::{
    io,
    sync::{
        Arc,
        mpsc::{self, RecvTimeoutError, Sender},
    },
    thread::{self, JoinHandle},
    time::Duration,
};

use croft_model::sync::lock;

use crate::{Error, Fault, Pool, error::failed};

/// Longer than a saturated disk takes, and well within what kubelet waits for an answer.
const PROBE_TIMEOUT: Duration = Duration::from_secs(30);
/// Starting a thread costs more than most probes do, so a few idle threads are kept.
const MAX_IDLE_WORKERS: usize = 4;

type Job = Box<dyn FnOnce() + Send>;

/// The threads that run a pool's probes.
#[derive(Default)]
pub struct Workers {
    idle: Vec<Worker>,
    /// The threads whose probe has timed out, and which may still be waiting for the disk.
    timed_out: Vec<JoinHandle<()>>,
}

/// A thread that runs jobs. It ends once `jobs` is dropped and its last job has returned.
struct Worker {
    jobs: Sender<Job>,
    thread: JoinHandle<()>,
}

impl Worker {
    fn start() -> io::Result<Self> {
        let (jobs, queue) = mpsc::channel::<Job>();
        let thread = thread::Builder::new().spawn(move || {
            for job in queue {
                job();
            }
        })?;
        Ok(Self { jobs, thread })
    }
}

impl Pool {
    /// Runs a brief operation on another thread, with a timeout, since a call into a hung disk
    /// cannot be interrupted. From a timeout until that operation returns, every operation on this
    /// pool fails at once.
    pub fn probe<T: Send + 'static>(
        self: &Arc<Self>,
        operation: impl FnOnce(&Self) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        // The operation may need a lock that a timed-out one holds, and would block another thread.
        self.require_responsive()
            .map_err(|fault| self.error(fault))?;

        let worker = self.take_worker().map_err(|fault| self.error(fault))?;
        let pool = self.clone();
        let (sender, receiver) = mpsc::channel();
        let job = move || {
            sender.send(operation(&pool)).ok();
        };
        worker.jobs.send(Box::new(job)).ok();
        let received = receiver.recv_timeout(PROBE_TIMEOUT);

        let mut workers = lock(&self.probe_workers);
        match received {
            Ok(result) => {
                workers.idle.push(worker);
                workers.idle.truncate(MAX_IDLE_WORKERS);
                result
            }
            Err(RecvTimeoutError::Disconnected) => {
                panic!("a probe of pool {} panicked", self.name())
            }
            Err(RecvTimeoutError::Timeout) => {
                workers.timed_out.push(worker.thread);
                Err(self.error(Fault::Hung(PROBE_TIMEOUT)))
            }
        }
    }

    /// Returns an idle worker, or starts a new one.
    fn take_worker(&self) -> Result<Worker, Fault> {
        let idle = lock(&self.probe_workers).idle.pop();
        match idle {
            Some(worker) => Ok(worker),
            None => Worker::start().map_err(failed("start a thread")),
        }
    }

    /// Fails while a probe that has timed out is still waiting for the disk.
    pub(crate) fn require_responsive(&self) -> Result<(), Fault> {
        let mut workers = lock(&self.probe_workers);
        workers.timed_out.retain(|thread| !thread.is_finished());
        if workers.timed_out.is_empty() {
            Ok(())
        } else {
            Err(Fault::Hung(PROBE_TIMEOUT))
        }
    }
}

#[cfg(test)]
mod tests {
    use croft_model::config::Config;

    use super::*;

    #[test]
    fn no_probe_starts_while_one_that_timed_out_is_running() {
        let config = Config::parse("pools: [{name: p, type: filesystem, path: /p}]").unwrap();
        let pool = Arc::new(Pool::new(&config, &config.pools[0], Default::default()));
        let (unblock, blocked) = mpsc::channel::<()>();
        let hung_thread = thread::spawn(move || {
            blocked.recv().ok();
        });
        lock(&pool.probe_workers).timed_out.push(hung_thread);

        let error = pool.probe(|_| Ok(())).unwrap_err();
        assert!(matches!(error.fault, Fault::Hung(_)));

        drop(unblock);
        while !lock(&pool.probe_workers).timed_out[0].is_finished() {
            thread::yield_now();
        }
        assert!(pool.probe(|_| Ok(())).is_ok());
    }
}
