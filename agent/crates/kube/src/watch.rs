//! Watches API objects, and recovers when a watch fails.

use std::{fmt::Debug, time::Duration};

use anyhow::{Result, anyhow};
use futures::{
    Stream, StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use kube::{
    Api, Client, Resource,
    runtime::watcher::{self, Event},
};
use serde::de::DeserializeOwned;
use tokio::time::Instant;

use crate::{
    retry::Restarts,
    trimmed::{Trimmable, TrimmedObject},
};

/// The number of objects in a page of a list. It bounds the memory that other nodes' objects take.
const PAGE_SIZE: u32 = 200;

/// Lists the objects in pages, then watches them. The stream never ends.
///
/// An error item means that the caller is out of date until the next [`Event::InitDone`]. The
/// caller shows that in its readiness and goes on polling: the stream backs off and lists again.
/// It lists instead of resuming, because a restored etcd may be behind the last version seen.
pub fn watch<K>(api: Api<K>, config: watcher::Config) -> impl Stream<Item = Result<Event<K>>> + Send
where
    K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
{
    let watch = Watch {
        api,
        config: config.page_size(PAGE_SIZE),
        running: None,
        restarts: Restarts::default(),
        restart_delay: Duration::ZERO,
    };
    stream::unfold(watch, async |mut watch| {
        let event = watch.next_event().await;
        Some((event, watch))
    })
}

/// As [`watch`], for the cluster's PVCs or PVs without their labels, owners and managed fields.
pub fn watch_trimmed<K: Trimmable>(
    client: Client,
    config: watcher::Config,
) -> impl Stream<Item = Result<Event<K>>> + Send {
    watch(Api::<TrimmedObject<K>>::all(client), config).map_ok(|event| match event {
        Event::Apply(object) => Event::Apply(*object.0),
        Event::Delete(object) => Event::Delete(*object.0),
        Event::InitApply(object) => Event::InitApply(*object.0),
        Event::Init => Event::Init,
        Event::InitDone => Event::InitDone,
    })
}

struct Watch<K> {
    api: Api<K>,
    config: watcher::Config,
    /// `None` before the first list, and after a failure.
    running: Option<Running<K>>,
    restarts: Restarts,
    restart_delay: Duration,
}

/// One list, and the watch that follows it.
struct Running<K> {
    events: BoxStream<'static, watcher::Result<Event<K>>>,
    started: Instant,
}

impl<K> Watch<K>
where
    K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
{
    async fn next_event(&mut self) -> Result<Event<K>> {
        let mut running = match self.running.take() {
            Some(running) => running,
            None => self.start().await,
        };
        let cause = loop {
            match running.events.next().await {
                Some(Ok(event)) => {
                    self.running = Some(running);
                    return Ok(event);
                }
                // An expired watch is routine, and kube lists again by itself.
                Some(Err(watcher::Error::WatchError(status))) if status.code == 410 => {}
                Some(Err(error)) => break error.to_string(),
                None => break "the watch ended".into(),
            }
        };

        self.restart_delay = self.restarts.delay_after(running.started.elapsed());
        let error = anyhow!("cannot watch {}: {cause}", self.api.resource_url());
        tracing::warn!("listing again in {:.1?}: {error}", self.restart_delay);
        Err(error)
    }

    async fn start(&mut self) -> Running<K> {
        tokio::time::sleep(self.restart_delay).await;
        Running {
            events: watcher::watcher(self.api.clone(), self.config.clone()).boxed(),
            started: Instant::now(),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::{convert::Infallible, pin::pin};

    use k8s_openapi::api::storage::v1::StorageClass;
    use kube::client::Body;
    use serde_json::json;

    use super::*;

    /// Returns a client whose lists are empty, and whose watches are refused.
    fn client_that_cannot_watch() -> Client {
        let server = tower::service_fn(async |request: http::Request<Body>| {
            let is_watch = request.uri().to_string().contains("watch=true");
            let (code, body) = if is_watch {
                (403, json!({"status": "Failure", "code": 403}))
            } else {
                (
                    200,
                    json!({"metadata": {"resourceVersion": "1"}, "items": []}),
                )
            };
            let body = Body::from(body.to_string().into_bytes());
            Ok::<_, Infallible>(http::Response::builder().status(code).body(body).unwrap())
        });
        Client::new(server, "default")
    }

    #[tokio::test(start_paused = true)]
    async fn a_failed_watch_is_reported_and_lists_again_after_a_growing_delay() {
        let api = Api::<StorageClass>::all(client_that_cannot_watch());
        let mut events = pin!(watch(api, watcher::Config::default()));
        for longest_millis in [0, 250, 500, 1000] {
            let failed_at = Instant::now();
            assert!(matches!(events.next().await, Some(Ok(Event::Init))));
            let waited = failed_at.elapsed().as_millis();
            // tokio rounds a sleep up to its next millisecond.
            let bounds = longest_millis / 2..=longest_millis + 1;
            assert!(bounds.contains(&waited), "{waited}");

            assert!(matches!(events.next().await, Some(Ok(Event::InitDone))));
            let error = events.next().await.unwrap().unwrap_err();
            assert!(error.to_string().contains("storageclasses"), "{error}");
        }
    }
}
