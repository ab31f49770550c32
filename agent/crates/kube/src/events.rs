//! Records one Kubernetes event for each cause, however often the work is retried.

use std::{
    collections::HashMap,
    sync::Mutex,
    time::{Duration, Instant, SystemTime},
};

use croft_model::{
    names::{DRIVER, hash, stem},
    pool_error,
    sync::lock,
    volume::ClaimRef,
};
use k8s_openapi::{
    api::core::v1::{Event, EventSource, ObjectReference},
    apimachinery::pkg::apis::meta::v1::Time,
    jiff::Timestamp,
};
use kube::{Api, Client, Resource, api::ObjectMeta};

use crate::{
    objects,
    request::{ignore_conflict, is_conflict},
};

/// Clusters keep an event for an hour. It is sent again just after that, if its cause remains.
const RESEND_AFTER: Duration = Duration::from_secs(61 * 60);
/// How much of an object's name goes into the name of an event about it.
const MAX_NAME_PREFIX: usize = 200;

/// Records events for one node, and remembers which it has sent.
///
/// A failure to record an event is only logged.
pub struct Events {
    client: Client,
    node: String,
    /// When each event was sent, by its name.
    sent: Mutex<HashMap<String, Instant>>,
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
            sent: Mutex::default(),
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
        if self.was_sent_recently(&name) {
            return;
        }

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
            message: Some(message.into()),
            source: Some(EventSource {
                component: Some(DRIVER.into()),
                host: Some(self.node.clone()),
            }),
            first_timestamp: Some(now()),
            last_timestamp: Some(now()),
            count: Some(1),
            ..Event::default()
        };
        // A conflict means that the event exists already.
        if let Err(error) = ignore_conflict(objects::create(&api, &event).await) {
            tracing::warn!(reason, "{error:#}");
            return;
        }

        tracing::info!(object = object_name, reason, "{message}");
        let mut sent = lock(&self.sent);
        sent.retain(|_, sent_at| sent_at.elapsed() < RESEND_AFTER);
        sent.insert(name, Instant::now());
    }

    fn was_sent_recently(&self, name: &str) -> bool {
        let sent_at = lock(&self.sent).get(name).copied();
        sent_at.is_some_and(|sent_at| sent_at.elapsed() < RESEND_AFTER)
    }
}
