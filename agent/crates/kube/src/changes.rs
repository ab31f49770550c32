//! Merges several watches into one signal, for a task that reads the live objects on any change.

use anyhow::{Result, bail};
use futures::{
    Stream, StreamExt,
    future::ready,
    stream::{BoxStream, select_all},
};
use kube::runtime::watcher::Event;

use crate::readiness::TaskStatus;

/// The most notices that are taken at once. A burst of events then counts as a single change.
const BATCH_SIZE: usize = 256;

/// Reports that any of a set of watches has seen a change, and whether all of them are current.
pub struct Changes {
    /// Each notice comes with the index of its watch.
    batches: BoxStream<'static, Vec<(usize, Notice)>>,
    /// For each watch, whether it has completed a list since it started or last failed.
    has_listed: Vec<bool>,
}

/// An item of a watch, without its object.
enum Notice {
    Listed,
    Changed,
    Failed(anyhow::Error),
}

impl Changes {
    /// Takes streams that were made by [`watch`](crate::watch::watch).
    pub fn new<K, S>(watches: Vec<S>) -> Self
    where
        K: 'static,
        S: Stream<Item = Result<Event<K>>> + Send + 'static,
    {
        let has_listed = vec![false; watches.len()];
        let notices = watches.into_iter().enumerate().map(|(index, watch)| {
            let notices = watch.filter_map(|item| ready(Notice::of(item)));
            notices.map(move |notice| (index, notice)).boxed()
        });
        Self {
            batches: select_all(notices).ready_chunks(BATCH_SIZE).boxed(),
            has_listed,
        }
    }

    /// Waits until an object has changed or a watch has completed a list. It is safe to cancel.
    ///
    /// A failed watch marks the task as not ready, and the wait goes on while the watch recovers.
    pub async fn wait(&mut self, status: &TaskStatus) -> Result<()> {
        while let Some(batch) = self.batches.next().await {
            let mut has_changed = false;
            for (index, notice) in batch {
                match notice {
                    Notice::Listed => {
                        self.has_listed[index] = true;
                        has_changed = true;
                    }
                    Notice::Changed => has_changed = true,
                    Notice::Failed(error) => {
                        self.has_listed[index] = false;
                        status.set_unready(format!("{error:#}"));
                    }
                }
            }
            if has_changed {
                return Ok(());
            }
        }
        bail!("the watch ended")
    }

    /// Returns true if every watch has completed a list since it started or last failed.
    pub fn is_current(&self) -> bool {
        !self.has_listed.contains(&false)
    }
}

impl Notice {
    /// Returns `None` for the events of a list that is still in progress.
    fn of<K>(item: Result<Event<K>>) -> Option<Self> {
        match item {
            Ok(Event::Init | Event::InitApply(_)) => None,
            Ok(Event::InitDone) => Some(Self::Listed),
            Ok(Event::Apply(_) | Event::Delete(_)) => Some(Self::Changed),
            Err(error) => Some(Self::Failed(error)),
        }
    }
}

#[cfg(test)]
mod tests {
    use anyhow::anyhow;
    use futures::{FutureExt, channel::mpsc};

    use super::*;
    use crate::readiness::Readiness;

    /// Returns true if a change is waiting, without blocking.
    fn has_change(changes: &mut Changes, status: &TaskStatus) -> bool {
        let outcome = changes.wait(status).now_or_never();
        outcome.transpose().unwrap().is_some()
    }

    #[test]
    fn a_burst_of_events_is_one_change() {
        let status = Readiness::default().register("task");
        let (sender, watch) = mpsc::unbounded();
        let mut changes = Changes::new(vec![watch]);

        sender.unbounded_send(Ok(Event::Init)).unwrap();
        sender.unbounded_send(Ok(Event::InitApply(()))).unwrap();
        assert!(!has_change(&mut changes, &status));

        for event in [Event::InitDone, Event::Apply(()), Event::Delete(())] {
            sender.unbounded_send(Ok(event)).unwrap();
        }
        assert!(has_change(&mut changes, &status));
        assert!(!has_change(&mut changes, &status));
    }

    #[test]
    fn a_failed_watch_is_not_current_until_it_lists_again() {
        let readiness = Readiness::default();
        let status = readiness.register("task");
        let (failing, failing_watch) = mpsc::unbounded();
        let (healthy, healthy_watch) = mpsc::unbounded();
        let mut changes = Changes::new(vec![failing_watch, healthy_watch]);

        failing.unbounded_send(Ok(Event::InitDone)).unwrap();
        assert!(has_change(&mut changes, &status));
        assert!(!changes.is_current());
        healthy.unbounded_send(Ok(Event::InitDone)).unwrap();
        assert!(has_change(&mut changes, &status));
        assert!(changes.is_current());

        failing.unbounded_send(Err(anyhow!("refused"))).unwrap();
        assert!(!has_change(&mut changes, &status));
        assert_eq!(readiness.problems(), ["task: refused"]);

        healthy.unbounded_send(Ok(Event::InitDone)).unwrap();
        healthy.unbounded_send(Ok(Event::Apply(()))).unwrap();
        assert!(has_change(&mut changes, &status));
        assert!(!changes.is_current());

        failing.unbounded_send(Ok(Event::InitDone)).unwrap();
        assert!(has_change(&mut changes, &status));
        assert!(changes.is_current());
    }
}
