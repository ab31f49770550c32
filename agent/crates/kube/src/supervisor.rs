//! Runs tasks, and restarts one that fails without disturbing the others.

use std::{panic::AssertUnwindSafe, sync::Arc, time::Instant};

use anyhow::Result;
use futures::FutureExt;
use tokio::{task::JoinSet, time::sleep};

use crate::{
    readiness::{Readiness, TaskStatus},
    retry::Restarts,
};

/// Owns the running tasks.
pub struct Supervisor<Shared> {
    shared: Arc<Shared>,
    readiness: Readiness,
    tasks: JoinSet<()>,
}

impl<Shared: Send + Sync + 'static> Supervisor<Shared> {
    /// Returns a supervisor that gives `shared` to each of its tasks.
    pub fn new(shared: Arc<Shared>, readiness: Readiness) -> Self {
        Self {
            shared,
            readiness,
            tasks: JoinSet::new(),
        }
    }

    /// Runs `task`, and runs it again with backoff whenever it returns or panics.
    ///
    /// `/readyz` lists the task under `name` until the task marks itself as ready.
    pub fn start<F>(
        &mut self,
        name: &str,
        task: impl Fn(Arc<Shared>, TaskStatus) -> F + Send + 'static,
    ) where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        let shared = self.shared.clone();
        let status = self.readiness.register(name);
        let name = name.to_owned();

        self.tasks.spawn(async move {
            let mut restarts = Restarts::default();
            loop {
                let started = Instant::now();
                let attempt = AssertUnwindSafe(task(shared.clone(), status.clone()));
                let reason = match attempt.catch_unwind().await {
                    Ok(Ok(())) => "stopped".into(),
                    Ok(Err(error)) => format!("{error:#}"),
                    Err(_) => "panicked".into(),
                };

                let delay = restarts.delay_after(started.elapsed());
                tracing::warn!(task = name, "restarting in {delay:?}: {reason}");
                status.set_unready(reason);
                sleep(delay).await;
            }
        });
    }

    /// Cancels every task, and waits until each has been dropped.
    pub async fn stop(mut self) {
        self.tasks.shutdown().await;
    }
}
