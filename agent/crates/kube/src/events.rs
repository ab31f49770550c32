//! Events: one for each cause, however often the work is retried.

use std::{
    collections::HashMap,
    sync::Mutex,
    time::{Duration, Instant, SystemTime},
};

use k8s_openapi::{
    api::core::v1::{Event, EventSource, ObjectReference},
    apimachinery::pkg::apis::meta::v1::Time,
    jiff::Timestamp,
};
use kube::{
    Api, Client, Resource,
    api::{ObjectMeta, PostParams},
};

use crate::request::{self, call};
use croft_model::pool_error;
use croft_model::{
    names::{DRIVER, hash, stem},
    sync::lock,
    volume::ClaimRef,
};

/// Just over the hour for which clusters keep events, so that a wait that goes on stays explained.
const REMEMBER: Duration = Duration::from_secs(61 * 60);

pub struct Events {
    client: Client,
    node: String,
    sent: Mutex<HashMap<String, Instant>>,
}

pub fn now() -> Time {
    Time(Timestamp::try_from(SystemTime::now()).unwrap_or_default())
}

impl Events {
    pub fn new(client: Client, node: String) -> Self {
        Self {
            client,
            node,
            sent: Mutex::default(),
        }
    }

    pub fn pvc_reference(claim: &ClaimRef) -> ObjectReference {
        let ClaimRef {
            namespace,
            name,
            uid,
        } = claim.clone();
        let (api_version, kind) = (Some("v1".into()), Some("PersistentVolumeClaim".into()));
        let (namespace, name, uid) = (Some(namespace), Some(name), Some(uid));
        ObjectReference {
            api_version,
            kind,
            namespace,
            name,
            uid,
            ..ObjectReference::default()
        }
    }

    pub async fn normal(
        &self,
        object: &impl Resource<DynamicType = ()>,
        reason: &str,
        message: &str,
    ) {
        self.send(
            object.object_ref(&()),
            "Normal",
            reason,
            &format!("{} {message}", self.node),
            message,
        )
        .await;
    }

    /// Losing a race for an object is not worth an event: the work is simply done again.
    pub async fn warning(
        &self,
        object: &impl Resource<DynamicType = ()>,
        reason: &str,
        error: &anyhow::Error,
    ) {
        if !request::is_conflict(error) {
            let message = format!("node {}: {error:#}", self.node);
            let cause = error
                .downcast_ref()
                .map_or_else(|| message.clone(), pool_error::Error::cause);
            self.send(
                object.object_ref(&()),
                "Warning",
                reason,
                &format!("{} {cause}", self.node),
                &message,
            )
            .await;
        }
    }

    /// Records one event for each `cause`, however many nodes report it.
    pub async fn send(
        &self,
        object: ObjectReference,
        kind: &str,
        reason: &str,
        cause: &str,
        message: &str,
    ) {
        // The name follows from the cause, so not even a restarted agent can repeat an event.
        let identity = format!(
            "{} {reason} {cause}",
            object.uid.as_deref().unwrap_or_default()
        );
        let subject = object.name.clone().unwrap_or_default();
        let name = format!("{}.{}", stem(&subject, 200), hash(&identity));
        if lock(&self.sent)
            .get(&name)
            .is_some_and(|sent| sent.elapsed() < REMEMBER)
        {
            return;
        }
        let event = Event {
            metadata: ObjectMeta {
                name: Some(name.clone()),
                ..ObjectMeta::default()
            },
            involved_object: object.clone(),
            type_: Some(kind.into()),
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
        // Events about cluster-wide objects belong in the default namespace.
        let api = Api::namespaced(
            self.client.clone(),
            object.namespace.as_deref().unwrap_or("default"),
        );
        match call(
            "record an event",
            api.create(&PostParams::default(), &event),
        )
        .await
        {
            Err(error) if !request::is_conflict(&error) => tracing::warn!(reason, "{error:#}"),
            _ => {
                tracing::info!(object = subject, reason, "{message}");
                let mut sent = lock(&self.sent);
                sent.retain(|_, sent| sent.elapsed() < REMEMBER);
                sent.insert(name, Instant::now());
            }
        }
    }
}
