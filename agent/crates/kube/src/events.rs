//! Records one Kubernetes event for each cause, however often the work is retried.

use std::{
    collections::HashMap,
    sync::Mutex,
    time::{Duration, SystemTime},
};

use croft_model::{
    names::{DRIVER, hash, stem},
    pool_error,
    sync::lock,
    text,
    volume::ClaimRef,
};
use k8s_openapi::{
    api::core::v1::{Event, EventSource, ObjectReference},
    apimachinery::pkg::apis::meta::v1::Time,
    jiff::Timestamp,
};
use kube::{Api, Client, Resource, api::ObjectMeta};
use tokio::time::Instant;

use crate::{objects, request::is_conflict, retry};

/// Clusters keep an event for an hour. It is sent again just after that, if its cause remains.
const RESEND_AFTER: Duration = Duration::from_mins(61);
/// How soon to try again when the event exists already. An earlier agent or another node sent it,
/// so it may expire at any time.
const RESEND_EXISTING_AFTER: Duration = Duration::from_mins(5);
/// The most characters in an event's message.
const MAX_MESSAGE_CHARS: usize = 1024;
/// How much of an object's name goes into the name of an event about it.
const MAX_NAME_PREFIX: usize = 200;

/// Records events for one node, and remembers which it has sent.
///
/// A failure to record an event is only logged.
pub struct Events {
    client: Client,
    node: String,
    /// The last attempt to send each event, by its name.
    attempts: Mutex<HashMap<String, Attempt>>,
}

#[derive(Clone, Copy)]
struct Attempt {
    /// Until this time, the same event is not sent again.
    next_at: Instant,
    /// The number of failures in a row.
    failures: u32,
}

impl Attempt {
    /// An attempt outlasts its rest, so that a failure which comes back is still counted.
    fn counts_at(&self, now: Instant) -> bool {
        now < self.next_at + RESEND_EXISTING_AFTER
    }
}

/// Returns the current time, as API objects store it.
pub fn now() -> Time {
    Time(Timestamp::try_from(SystemTime::now()).unwrap_or_default())
}

impl Events {
    /// Makes a recorder whose events name this node as their source.
    pub fn new(client: Client, node: String) -> Self {
        Self {
            client,
            node,
            attempts: Mutex::default(),
        }
    }

    /// Returns the reference by which an event or a PV names a PVC.
    pub fn pvc_reference(claim: &ClaimRef) -> ObjectReference {
        ObjectReference {
            api_version: Some("v1".into()),
            kind: Some("PersistentVolumeClaim".into()),
            namespace: Some(claim.namespace.clone()),
            name: Some(claim.name.clone()),
            uid: Some(claim.uid.clone()),
            ..ObjectReference::default()
        }
    }

    /// Returns the reference by which an event names this node.
    pub fn node_reference(&self) -> ObjectReference {
        ObjectReference {
            kind: Some("Node".into()),
            name: Some(self.node.clone()),
            // kubelet's events give the name as the UID, so `kubectl describe` searches for that.
            uid: Some(self.node.clone()),
            ..ObjectReference::default()
        }
    }

    /// Records a Normal event, once for each message on this node.
    pub async fn normal(
        &self,
        object: &impl Resource<DynamicType = ()>,
        reason: &str,
        message: &str,
    ) {
        let cause = format!("{} {message}", self.node);
        self.send(object.object_ref(&()), "Normal", reason, &cause, message)
            .await;
    }

    /// Records a Warning for an error. A conflict gets none, as the work is simply done again.
    pub async fn warning(
        &self,
        object: &impl Resource<DynamicType = ()>,
        reason: &str,
        error: &anyhow::Error,
    ) {
        if is_conflict(error) {
            return;
        }
        let message = format!("node {}: {error:#}", self.node);
        // The figures in a pool's message change between retries, and its cause does not.
        let cause = match error.downcast_ref::<pool_error::Error>() {
            Some(error) => format!("{} {}", self.node, error.cause()),
            None => format!("{} {message}", self.node),
        };
        self.send(object.object_ref(&()), "Warning", reason, &cause, &message)
            .await;
    }

    /// Records one event for each object, reason and `cause`, however many nodes report it.
    pub async fn send(
        &self,
        object: ObjectReference,
        event_type: &str,
        reason: &str,
        cause: &str,
        message: &str,
    ) {
        // The event's name follows from its cause, so not even a restarted agent can repeat it.
        let uid = object.uid.as_deref().unwrap_or_default();
        let cause_hash = hash(&format!("{uid} {reason} {cause}"));
        let object_name = object.name.clone().unwrap_or_default();
        let name = format!("{}.{cause_hash}", stem(&object_name, MAX_NAME_PREFIX));
        let earlier = lock(&self.attempts).get(&name).copied();
        let earlier = earlier.filter(|attempt| attempt.counts_at(Instant::now()));
        if earlier.is_some_and(|attempt| Instant::now() < attempt.next_at) {
            return;
        }
        // A message can quote a user's text, of any length.
        let message = text::shorten(message, MAX_MESSAGE_CHARS);

        // Events about cluster-wide objects belong in the default namespace.
        let namespace = object.namespace.as_deref().unwrap_or("default");
        let api = Api::namespaced(self.client.clone(), namespace);
        let event = Event {
            metadata: ObjectMeta {
                name: Some(name.clone()),
                ..ObjectMeta::default()
            },
            involved_object: object,
            type_: Some(event_type.into()),
            reason: Some(reason.into()),
            message: Some(message.clone()),
            source: Some(EventSource {
                component: Some(DRIVER.into()),
                host: Some(self.node.clone()),
            }),
            first_timestamp: Some(now()),
            last_timestamp: Some(now()),
            count: Some(1),
            ..Event::default()
        };
        let mut failures = 0;
        let rest = match objects::create(&api, &event).await {
            Ok(_) => {
                tracing::info!(object = object_name, reason, "{message}");
                RESEND_AFTER
            }
            Err(error) if is_conflict(&error) => RESEND_EXISTING_AFTER,
            Err(error) => {
                tracing::warn!(reason, "{error:#}");
                failures = earlier.map_or(1, |attempt| attempt.failures.saturating_add(1));
                retry::DEFAULT.delay(failures)
            }
        };

        let now = Instant::now();
        let next_at = now + rest;
        let mut attempts = lock(&self.attempts);
        // Pruning only a full map keeps the cost of one event from following their number.
        if attempts.len() == attempts.capacity() {
            attempts.retain(|_, attempt| attempt.counts_at(now));
            let kept = attempts.len();
            attempts.shrink_to(2 * kept);
            attempts.reserve(kept);
        }
        attempts.insert(name, Attempt { next_at, failures });
    }
}

#[cfg(test)]
mod tests {
    use std::{convert::Infallible, ops::RangeInclusive, sync::Arc};

    use kube::client::Body;
    use rstest::rstest;
    use serde_json::json;

    use super::*;

    /// Returns a recorder whose server answers with this status, and the events that it is sent.
    fn recorder(code: u16) -> (Events, Arc<Mutex<Vec<Event>>>) {
        let received = Arc::new(Mutex::new(Vec::new()));
        let events = received.clone();
        let server = tower::service_fn(move |request: http::Request<Body>| {
            let events = events.clone();
            async move {
                let event = request.into_body().collect_bytes().await.unwrap();
                lock(&events).push(serde_json::from_slice(&event).unwrap());
                let body = match code {
                    201 => event.to_vec(),
                    _ => json!({ "code": code }).to_string().into_bytes(),
                };
                let response = http::Response::builder().status(code);
                Ok::<_, Infallible>(response.body(Body::from(body)).unwrap())
            }
        });
        let client = Client::new(server, "default");
        (Events::new(client, "node1".into()), received)
    }

    #[rstest]
    #[case::recorded(201, 1..=1)]
    #[case::sent_by_an_earlier_agent(409, 12..=12)]
    #[case::refused(403, 115..=250)]
    #[tokio::test(start_paused = true)]
    async fn a_cause_that_is_reported_every_second_for_an_hour(
        #[case] code: u16,
        #[case] expected_requests: RangeInclusive<usize>,
    ) {
        let (events, received) = recorder(code);
        for _ in 0..3600 {
            events.normal(&Event::default(), "Reason", "text").await;
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
        let requests = lock(&received).len();
        assert!(expected_requests.contains(&requests), "{requests}");
    }

    #[tokio::test]
    async fn a_long_message_keeps_its_cause_and_its_remedy() {
        let (events, received) = recorder(201);
        let message = format!("unknown parameter {}; use another", "x".repeat(100_000));
        events.normal(&Event::default(), "Reason", &message).await;

        let sent = lock(&received)[0].message.clone().unwrap();
        assert_eq!(sent.len(), MAX_MESSAGE_CHARS);
        assert!(sent.starts_with("unknown parameter x"), "{sent}");
        assert!(sent.ends_with("x; use another"), "{sent}");
    }
}
