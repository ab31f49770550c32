//! Keeps tasks running, and knows which of them are up.

use std::{panic::AssertUnwindSafe, time::Instant};

use futures::FutureExt;
use tokio::task::JoinSet;

use croft_kube::{
    readiness::{Readiness, TaskStatus},
    retry,
};

#[derive(Default)]
pub struct Supervisor {
    board: Readiness,
    tasks: JoinSet<()>,
}

impl Supervisor {
    pub fn board(&self) -> Readiness {
        self.board.clone()
    }

    /// Runs `task`, and runs it again whenever it returns or panics. It counts as down until it says otherwise.
    pub fn start<A, F>(&mut self, name: &str, arguments: A, task: fn(A, TaskStatus) -> F)
    where
        A: Clone + Send + 'static,
        F: Future<Output = anyhow::Result<()>> + Send + 'static,
    {
        let status = self.board.register(name);
        let name = name.to_owned();
        self.tasks.spawn(async move {
            let mut restarts = retry::Restarts::default();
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
                let delay = restarts.delay_after(started.elapsed());
                tracing::warn!(task = name, "restarting in {:?}: {reason}", delay);
                status.set_unready(reason);
                tokio::time::sleep(delay).await;
            }
        });
    }

    pub async fn stop(mut self) {
        self.tasks.shutdown().await;
    }
}
