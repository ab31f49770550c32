//! Watches this node's Node and the static PVs, and knows whether both are up to date.

use anyhow::Result;
use croft_kube::watch::{watch, watch_trimmed};
use croft_model::names::DYNAMIC_LABEL;
use futures::{StreamExt, stream::BoxStream};
use k8s_openapi::api::core::v1::{Node, PersistentVolume};
use kube::{
    Api, Client,
    runtime::watcher::{self, Event},
};

type EventStream<K> = BoxStream<'static, Result<Event<K>>>;

/// What one of the watches has reported.
pub(crate) enum Change {
    /// The Node was listed, created or changed.
    NodeApplied(Box<Node>),
    /// The Node was deleted, or a complete list lacks it.
    NodeDeleted,
    /// An event about the static PVs of any node.
    Pv(Box<Event<PersistentVolume>>),
    /// A watch failed. Nothing is current until both watches have listed again.
    WatchFailed(anyhow::Error),
}

/// The two watches that discovery depends on.
pub(crate) struct Watches {
    node: Watch<Node>,
    pvs: Watch<PersistentVolume>,
    /// Whether the latest list has held the Node so far.
    list_has_node: bool,
}

impl Watches {
    /// Watches the named Node, and every PV that croft did not provision dynamically.
    pub fn start(client: &Client, node_name: &str) -> Self {
        let node_api = Api::all(client.clone());
        let this_node = watcher::Config::default().fields(&format!("metadata.name={node_name}"));
        let node = Watch::new(move || watch(node_api.clone(), this_node.clone()).boxed());

        let client = client.clone();
        let static_pvs = watcher::Config::default().labels(&format!("!{DYNAMIC_LABEL}"));
        let pvs = Watch::new(move || watch_trimmed(client.clone(), static_pvs.clone()).boxed());

        Self::new(node, pvs)
    }

    fn new(node: Watch<Node>, pvs: Watch<PersistentVolume>) -> Self {
        Self {
            node,
            pvs,
            list_has_node: false,
        }
    }

    /// Returns true if each watch has completed a list since the last failure of either.
    pub fn is_current(&self) -> bool {
        self.node.is_listed && self.pvs.is_listed
    }

    /// Waits for one event, and returns `None` if it affects only [`Self::is_current`].
    /// Cancelling the wait loses no event.
    pub async fn next_change(&mut self) -> Option<Change> {
        let change = tokio::select! {
            event = self.node.next_event() => event.map(|event| self.node_change(event)),
            event = self.pvs.next_event() => event.map(|event| Some(Change::Pv(event.into()))),
        };

        match change {
            Ok(change) => change,
            Err(error) => {
                // The cause may be a restored etcd, which leaves the other watch out of date too.
                self.node.list_again();
                self.pvs.list_again();
                Some(Change::WatchFailed(error))
            }
        }
    }

    fn node_change(&mut self, event: Event<Node>) -> Option<Change> {
        match event {
            Event::Init => {
                self.list_has_node = false;
                None
            }
            Event::InitApply(node) => {
                self.list_has_node = true;
                Some(Change::NodeApplied(node.into()))
            }
            Event::InitDone if self.list_has_node => None,
            // A deletion between two lists causes no event of its own.
            Event::InitDone | Event::Delete(_) => Some(Change::NodeDeleted),
            Event::Apply(node) => Some(Change::NodeApplied(node.into())),
        }
    }
}

/// One watch, which can be made to list again.
struct Watch<K> {
    open_stream: Box<dyn Fn() -> EventStream<K> + Send>,
    events: EventStream<K>,
    /// Whether the latest list is complete, and the watch has not failed since.
    is_listed: bool,
}

impl<K> Watch<K> {
    fn new(open_stream: impl Fn() -> EventStream<K> + Send + 'static) -> Self {
        Self {
            events: open_stream(),
            open_stream: Box::new(open_stream),
            is_listed: false,
        }
    }

    async fn next_event(&mut self) -> Result<Event<K>> {
        let event = self.events.next().await.expect("a watch never ends");
        match event {
            Ok(Event::InitDone) => self.is_listed = true,
            Ok(Event::Init) | Err(_) => self.is_listed = false,
            Ok(_) => {}
        }
        event
    }

    /// Starts a new list. A watch that has failed or is listing is left alone, since it completes
    /// a list by itself, and a new stream would lose its backoff.
    fn list_again(&mut self) {
        if self.is_listed {
            self.events = (self.open_stream)();
            self.is_listed = false;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::{Arc, Mutex};

    use anyhow::anyhow;
    use croft_model::sync::lock;
    use futures::{
        FutureExt,
        channel::mpsc::{UnboundedSender, unbounded},
    };
    use rstest::rstest;

    use super::*;

    /// Stands in for the API server. It holds a sender for each stream that a watch has opened.
    #[derive(Clone, Default)]
    struct Server<K>(Arc<Mutex<Vec<Sender<K>>>>);

    type Sender<K> = UnboundedSender<Result<Event<K>>>;

    impl<K: Clone + Send + 'static> Server<K> {
        fn watch(&self) -> Watch<K> {
            let server = self.clone();
            Watch::new(move || {
                let (sender, receiver) = unbounded();
                lock(&server.0).push(sender);
                receiver.boxed()
            })
        }

        fn send(&self, event: Result<Event<K>>) {
            let senders = lock(&self.0);
            senders.last().unwrap().unbounded_send(event).unwrap();
        }

        fn list(&self, objects: &[K]) {
            self.send(Ok(Event::Init));
            for object in objects {
                self.send(Ok(Event::InitApply(object.clone())));
            }
            self.send(Ok(Event::InitDone));
        }

        fn streams_opened(&self) -> usize {
            lock(&self.0).len()
        }
    }

    struct Fixture {
        node: Server<Node>,
        pvs: Server<PersistentVolume>,
        watches: Watches,
    }

    impl Fixture {
        /// Returns watches that are current, with a Node and no PVs.
        fn listed() -> Self {
            let node = Server::default();
            let pvs = Server::default();
            let watches = Watches::new(node.watch(), pvs.watch());
            let mut fixture = Self { node, pvs, watches };

            fixture.node.list(&[Node::default()]);
            fixture.pvs.list(&[]);
            fixture.changes();
            assert!(fixture.watches.is_current());
            fixture
        }

        /// Returns the changes from all the events that were sent.
        fn changes(&mut self) -> Vec<Change> {
            let mut changes = Vec::new();
            while let Some(change) = self.watches.next_change().now_or_never() {
                changes.extend(change);
            }
            changes
        }
    }

    #[rstest]
    fn after_a_failure_both_watches_must_list_again(
        #[values(true, false)] node_fails: bool,
        #[values(true, false)] node_lists_first: bool,
    ) {
        let mut fixture = Fixture::listed();
        if node_fails {
            fixture.node.send(Err(anyhow!("refused")));
        } else {
            fixture.pvs.send(Err(anyhow!("refused")));
        }
        assert!(matches!(fixture.changes()[..], [Change::WatchFailed(_)]));

        // The stream that failed is kept, for its backoff.
        let opened = [fixture.node.streams_opened(), fixture.pvs.streams_opened()];
        assert_eq!(opened, if node_fails { [1, 2] } else { [2, 1] });

        for node_lists in [node_lists_first, !node_lists_first] {
            assert!(!fixture.watches.is_current());
            if node_lists {
                fixture.node.list(&[Node::default()]);
            } else {
                fixture.pvs.list(&[]);
            }
            fixture.changes();
        }
        assert!(fixture.watches.is_current());
    }

    #[test]
    fn nothing_is_current_during_a_list() {
        let mut fixture = Fixture::listed();
        fixture.pvs.send(Ok(Event::Init));
        fixture.changes();
        assert!(!fixture.watches.is_current());
    }

    #[test]
    fn a_node_that_a_list_lacks_is_deleted() {
        let mut fixture = Fixture::listed();
        fixture.node.list(&[]);
        assert!(matches!(fixture.changes()[..], [Change::NodeDeleted]));

        fixture.node.list(&[Node::default()]);
        assert!(matches!(fixture.changes()[..], [Change::NodeApplied(_)]));
    }
}
