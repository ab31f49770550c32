//! Runs one task for each handle that is due in a [`Queue`].

use std::{collections::HashMap, time::Instant};

use anyhow::Result;
use croft_model::volume::VolumeId;
use tokio::task::{self, JoinSet};

use crate::{queue::Queue, request::is_conflict};

/// The handles that wait to be reconciled, and those that are being reconciled.
#[derive(Default)]
pub struct Workers {
    pub queue: Queue,
    running: JoinSet<Result<()>>,
    /// The handle that each running task works on.
    handles: HashMap<task::Id, VolumeId>,
}

impl Workers {
    /// Starts `work` for each handle that is due.
    pub fn start_due<F>(&mut self, work: impl Fn(VolumeId) -> F)
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        for id in self.queue.start_due(Instant::now()) {
            let task = self.running.spawn(work(id.clone()));
            self.handles.insert(task.id(), id);
        }
    }

    /// Waits for a task to end, and requeues its handle with backoff if it failed. Returns `None`
    /// at once if no task runs. It is safe to cancel.
    pub async fn finish_next(&mut self) -> Option<()> {
        let joined = self.running.join_next_with_id().await?;
        let (task, outcome) = joined.unwrap_or_else(|panic| (panic.id(), Err(panic.into())));
        let id = self.handles.remove(&task)?;
        let failures = self.queue.finish(&id, outcome.is_ok(), Instant::now());

        // A conflict is routine. Any other lasting failure is logged ever more rarely.
        if let Err(error) = outcome
            && !is_conflict(&error)
            && failures.is_power_of_two()
        {
            tracing::warn!(volume = %id, failures, "{error:#}");
        }
        Some(())
    }
}
