//! Tracks which of the agent's tasks are ready, for `/readyz` and for the plugin.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
};

use croft_model::sync::lock;

/// The tasks that are not ready, each with the reason.
#[derive(Clone, Default)]
pub struct Readiness(Arc<Mutex<BTreeMap<String, String>>>);

impl Readiness {
    /// Registers a task, which is not ready until it says so.
    pub fn register(&self, task: &str) -> TaskStatus {
        let status = TaskStatus {
            readiness: self.clone(),
            task: task.into(),
        };
        status.set_unready("starting".into());
        status
    }

    /// Returns one line for each task that is not ready.
    pub fn problems(&self) -> Vec<String> {
        lock(&self.0)
            .iter()
            .map(|(task, reason)| format!("{task}: {reason}"))
            .collect()
    }
}

/// The handle through which one task reports whether it is ready.
#[derive(Clone)]
pub struct TaskStatus {
    readiness: Readiness,
    task: String,
}

impl TaskStatus {
    /// Marks the task as ready.
    pub fn set_ready(&self) {
        let was_unready = lock(&self.readiness.0).remove(&self.task).is_some();
        if was_unready {
            tracing::info!(task = self.task, "up");
        }
    }

    /// Marks the task as not ready, for a reason that `/readyz` shows.
    pub fn set_unready(&self, reason: String) {
        lock(&self.readiness.0).insert(self.task.clone(), reason);
    }
}
