//! Keeps tasks running, and knows which of them are up.

use std::{
    collections::BTreeMap,
    panic::AssertUnwindSafe,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use futures::FutureExt;
use tokio::task::JoinSet;

use crate::locks::lock;

/// A task that ran this long before failing starts its backoff afresh.
const STABLE: Duration = Duration::from_secs(30);

/// The wait after so many failures in a row. It stays short because a pod is usually waiting.
pub fn backoff(failures: u32) -> Duration {
    Duration::from_millis(250 << failures.saturating_sub(1).min(5))
}

/// Runs disk work off the async threads. The work carries on even if the caller is cancelled.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work)
        .await
        .map_err(tokio::task::JoinError::try_into_panic)
    {
        Ok(value) => value,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and is about to drop the caller too.
        Err(Err(_)) => std::future::pending().await,
    }
}

/// The tasks that are not up, each with the reason.
#[derive(Clone, Default)]
pub struct Board(Arc<Mutex<BTreeMap<String, String>>>);

impl Board {
    pub fn problems(&self) -> Vec<String> {
        lock(&self.0)
            .iter()
            .map(|(task, reason)| format!("{task}: {reason}"))
            .collect()
    }
}

/// A task's line on the board.
#[derive(Clone)]
pub struct Status {
    board: Board,
    task: String,
}

impl Status {
    pub fn up(&self) {
        if lock(&self.board.0).remove(&self.task).is_some() {
            tracing::info!(task = self.task, "up");
        }
    }

    pub fn down(&self, reason: String) {
        lock(&self.board.0).insert(self.task.clone(), reason);
    }
}

#[derive(Default)]
pub struct Supervisor {
    board: Board,
    tasks: JoinSet<()>,
}

impl Supervisor {
    pub fn board(&self) -> Board {
        self.board.clone()
    }

    /// Runs `task`, and runs it again whenever it returns or panics. It counts as down until it says otherwise.
    pub fn start<A, F>(&mut self, name: &str, arguments: A, task: fn(A, Status) -> F)
    where
        A: Clone + Send + 'static,
        F: Future<Output = anyhow::Result<()>> + Send + 'static,
    {
        let status = Status {
            board: self.board(),
            task: name.into(),
        };
        status.down("starting".into());
        self.tasks.spawn(async move {
            let mut failures = 0_u32;
            loop {
                let started = Instant::now();
                let reason = match AssertUnwindSafe(task(arguments.clone(), status.clone()))
                    .catch_unwind()
                    .await
                {
                    Ok(Ok(())) => "stopped".into(),
                    Ok(Err(error)) => format!("{error:#}"),
                    Err(_) => "panicked".into(),
                };
                failures = if started.elapsed() < STABLE {
                    failures.saturating_add(1)
                } else {
                    1
                };
                tracing::warn!(
                    task = status.task,
                    "restarting in {:?}: {reason}",
                    backoff(failures)
                );
                status.down(reason);
                tokio::time::sleep(backoff(failures)).await;
            }
        });
    }

    pub async fn stop(mut self) {
        self.tasks.shutdown().await;
    }
}
