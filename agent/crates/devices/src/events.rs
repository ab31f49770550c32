//! Reports on the Node which disks were formatted, and which were left alone.

use std::{collections::BTreeSet, mem};

use croft_kube::{client::SharedClient, events::Events};
use tokio::{sync::mpsc, task::JoinSet};

use crate::pass::Outcome;

/// How many events may wait for the API server. Further ones are dropped.
const MAX_WAITING: usize = 256;

struct Event {
    event_type: &'static str,
    reason: &'static str,
    message: String,
}

/// Sends events in the background, so that no disk waits for the API server.
pub struct Announcer {
    queue: mpsc::Sender<Event>,
    /// Dropping this ends the task that sends.
    _sender: JoinSet<()>,
    skipped_before: BTreeSet<String>,
}

impl Announcer {
    pub fn new(client: SharedClient, node: &str) -> Self {
        let (queue, mut waiting) = mpsc::channel::<Event>(MAX_WAITING);
        let node = node.to_owned();
        let mut sender = JoinSet::new();
        sender.spawn(async move {
            let mut events = None;
            while let Some(Event {
                event_type,
                reason,
                message,
            }) = waiting.recv().await
            {
                if events.is_none() {
                    events = client
                        .get()
                        .await
                        .ok()
                        .map(|client| Events::new(client, node.clone()));
                }
                if let Some(events) = &events {
                    events
                        .send(
                            events.node_reference(),
                            event_type,
                            reason,
                            &message,
                            &message,
                        )
                        .await;
                }
            }
        });
        Self {
            queue,
            _sender: sender,
            skipped_before: BTreeSet::new(),
        }
    }

    /// A disk is reported as left alone only if two passes agree, as udev opens a new one briefly.
    pub fn announce(&mut self, outcome: Outcome) {
        for message in outcome.formatted {
            self.send("Normal", "DiskFormatted", message);
        }
        let before = mem::replace(&mut self.skipped_before, outcome.skipped);
        for message in before.intersection(&self.skipped_before) {
            self.send("Warning", "DiskSkipped", message.clone());
        }
    }

    fn send(&self, event_type: &'static str, reason: &'static str, message: String) {
        self.queue
            .try_send(Event {
                event_type,
                reason,
                message,
            })
            .ok();
    }
}
