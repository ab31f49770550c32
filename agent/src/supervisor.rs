//! Keeps tasks running, and knows which of them are up.

use std::{
    panic::AssertUnwindSafe,
    time::{Duration, Instant},
};

use futures::FutureExt;
use tokio::task::JoinSet;

use croft_kube::task::{Board, Status, backoff};

/// A task that ran this long before failing starts its backoff afresh.
const STABLE: Duration = Duration::from_secs(30);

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
        let status = self.board.status(name);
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
                    task = status.task(),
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
