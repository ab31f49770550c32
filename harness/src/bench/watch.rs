//! Watches API objects, and times operations by the watch events that complete them.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use futures::stream::{self, LocalBoxStream};
use futures::{StreamExt, TryStreamExt};
use kube::Client;
use kube::api::WatchEvent;
use serde_json::Value;
use tokio::time::{Instant, timeout, timeout_at};

use crate::api::{self, Api, text};
use crate::process::COMMAND_TIMEOUT;
use crate::wait;

/// The creation, modification or deletion of an object.
pub struct Change {
    pub object: Value,
    pub deleted: bool,
}

/// Every change since a watch was opened. The stream ends only with an error.
pub type Changes = LocalBoxStream<'static, Result<Change>>;

/// An API client that opens watches.
pub struct Watcher {
    client: Client,
}

impl Watcher {
    /// Opens a connection of its own, so that other requests do not delay a watch event.
    pub fn connect(api: &Api) -> Result<Self> {
        let client = api.new_client()?;
        Ok(Self { client })
    }

    /// Watches the PVCs in `namespace`.
    pub async fn watch_pvcs(&self, namespace: &str) -> Result<Changes> {
        let path = format!("/api/v1/namespaces/{namespace}/persistentvolumeclaims");
        self.watch(&path).await
    }

    /// Watches the pods in `namespace`.
    pub async fn watch_pods(&self, namespace: &str) -> Result<Changes> {
        self.watch(&format!("/api/v1/namespaces/{namespace}/pods"))
            .await
    }

    /// Watches all PVs.
    pub async fn watch_pvs(&self) -> Result<Changes> {
        self.watch("/api/v1/persistentvolumes").await
    }

    /// Watches all VolumeSnapshotContents.
    pub async fn watch_snapshot_contents(&self) -> Result<Changes> {
        self.watch(&format!(
            "/apis/{}/volumesnapshotcontents",
            api::SNAPSHOT_API
        ))
        .await
    }

    /// Watches the collection at `path`. The watch is open when this returns, so that opening it
    /// is never timed.
    async fn watch(&self, path: &str) -> Result<Changes> {
        let mut watch = Watch {
            client: self.client.clone(),
            path: path.into(),
            resource_version: self.current_resource_version(path).await?,
            events: stream::empty().boxed_local(),
        };
        watch.reconnect().await?;

        let changes = stream::try_unfold(watch, async |mut watch| {
            let change = watch.next_change().await?;
            Ok(Some((change, watch)))
        });
        Ok(changes.boxed_local())
    }

    async fn current_resource_version(&self, path: &str) -> Result<String> {
        let request = http::Request::get(format!("{path}?limit=1")).body(Vec::new())?;
        let list = timeout(COMMAND_TIMEOUT, self.client.request::<Value>(request))
            .await
            .context("the API server is silent")??;
        Ok(text(&list, "/metadata/resourceVersion").to_owned())
    }
}

/// A watch of one collection, which reconnects when the API server closes it.
struct Watch {
    client: Client,
    path: String,
    /// The resource version of the last change seen, from which a new connection resumes.
    resource_version: String,
    events: LocalBoxStream<'static, kube::Result<WatchEvent<Value>>>,
}

impl Watch {
    async fn reconnect(&mut self) -> Result<()> {
        let url = format!(
            "{}?watch=true&timeoutSeconds=86400&resourceVersion={}",
            self.path, self.resource_version
        );
        let request = http::Request::get(url).body(Vec::new())?;
        let events = timeout(
            COMMAND_TIMEOUT,
            self.client.request_events::<Value>(request),
        )
        .await
        .context("the API server is silent")??;
        self.events = events.boxed_local();
        Ok(())
    }

    async fn next_change(&mut self) -> Result<Change> {
        let change = loop {
            match self.events.try_next().await? {
                Some(WatchEvent::Added(object) | WatchEvent::Modified(object)) => {
                    break Change {
                        object,
                        deleted: false,
                    };
                }
                Some(WatchEvent::Deleted(object)) => {
                    break Change {
                        object,
                        deleted: true,
                    };
                }
                Some(WatchEvent::Bookmark(_)) => {}
                Some(WatchEvent::Error(status)) => bail!("a watch failed: {}", status.message),
                // The API server closes a watch that falls behind during a burst.
                None => self.reconnect().await?,
            }
        };
        self.resource_version = text(&change.object, "/metadata/resourceVersion").to_owned();
        Ok(change)
    }
}

/// The result of a timed operation.
#[derive(Debug)]
pub struct Timed {
    /// The milliseconds from the start of the operation until its last object was done.
    pub millis: f64,
    /// The objects as they were when they were done, in order of completion.
    pub objects: Vec<Value>,
}

/// Times `operation` from its start until each object in `pending_names` has had a change that
/// `is_done` accepts. Fails if `progress_timeout` passes without another object being done.
pub async fn time_operation(
    mut changes: Changes,
    mut pending_names: BTreeSet<&str>,
    progress_timeout: Duration,
    operation: impl Future<Output = Result<()>>,
    is_done: impl Fn(&Change) -> Result<bool>,
) -> Result<Timed> {
    let progress_timeout = wait::scaled(progress_timeout);
    let started = Instant::now();

    let wait_until_done = async {
        let mut last_done = started;
        let mut objects = Vec::new();
        while let Some(first_pending) = pending_names.first().copied() {
            let deadline = last_done + progress_timeout;
            let Ok(next) = timeout_at(deadline, changes.try_next()).await else {
                let count = pending_names.len();
                bail!("no progress in {progress_timeout:?}, with {count} left: {first_pending}");
            };
            let change = next?.context("a watch ended")?;

            let name = api::name(&change.object);
            if pending_names.contains(name) && is_done(&change)? {
                last_done = Instant::now();
                pending_names.remove(name);
                objects.push(change.object);
            }
        }
        let millis = (last_done - started).as_secs_f64() * 1000.0;
        Ok(Timed { millis, objects })
    };

    let ((), timed) = futures::future::try_join(operation, wait_until_done).await?;
    Ok(timed)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn modified(name: &str) -> Change {
        Change {
            object: json!({ "metadata": { "name": name } }),
            deleted: false,
        }
    }

    fn deleted(name: &str) -> Change {
        Change {
            deleted: true,
            ..modified(name)
        }
    }

    /// Times the deletion of the objects `a` and `b`, with one of `changes` arriving each second.
    async fn time_deletion(changes: Vec<Change>) -> Result<Timed> {
        let delayed = stream::iter(changes).then(|change| async move {
            tokio::time::sleep(Duration::from_secs(1)).await;
            Ok(change)
        });
        let changes = delayed.chain(stream::pending()).boxed_local();

        let names = ["a", "b"].into();
        let progress_timeout = Duration::from_millis(3500);
        let operation = async { Ok(()) };
        let is_deleted = |change: &Change| Ok(change.deleted);
        time_operation(changes, names, progress_timeout, operation, is_deleted).await
    }

    #[tokio::test(start_paused = true)]
    async fn the_clock_stops_at_the_last_named_object() {
        let changes = vec![
            modified("b"),
            deleted("a"),
            deleted("a"),
            deleted("c"),
            deleted("b"),
        ];
        let timed = time_deletion(changes).await.unwrap();
        assert!((5000.0..5100.0).contains(&timed.millis), "{timed:?}");
        assert_eq!(timed.objects.len(), 2, "{timed:?}");
    }

    #[tokio::test(start_paused = true)]
    async fn a_timeout_names_a_pending_object() {
        let error = time_deletion(vec![deleted("a")]).await.unwrap_err();
        assert_eq!(error.to_string(), "no progress in 3.5s, with 1 left: b");
    }
}
