//! What a long-running task needs: backoff, blocking work and readiness.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use croft_model::sync::lock;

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
    pub fn status(&self, task: &str) -> Status {
        Status {
            board: self.clone(),
            task: task.into(),
        }
    }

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
    pub fn task(&self) -> &str {
        &self.task
    }

    pub fn up(&self) {
        if lock(&self.board.0).remove(&self.task).is_some() {
            tracing::info!(task = self.task, "up");
        }
    }

    pub fn down(&self, reason: String) {
        lock(&self.board.0).insert(self.task.clone(), reason);
    }
}
