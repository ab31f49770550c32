//! Watches of claims and PVs, which are where every time comes from.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use futures::stream::{self, LocalBoxStream};
use futures::{StreamExt, TryStreamExt};
use kube::api::WatchEvent;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};
use serde_json::Value;
use tokio::time::{Instant, timeout, timeout_at};

use crate::api::{self, text};
use crate::process::PATIENCE;

pub struct Change {
    pub object: Value,
    pub gone: bool,
}

/// Every change since the watch was opened. It ends only with an error.
pub type Changes = LocalBoxStream<'static, Result<Change>>;

pub struct Watcher(Client);

impl Watcher {
    /// The file is one that [`api::Api::connect`] has accepted, so it has exactly one context.
    pub async fn connect(kubeconfig: &Path) -> Result<Self> {
        let mut file = Kubeconfig::read_from(kubeconfig)?;
        file.current_context = file.contexts.first().map(|context| context.name.clone());
        Ok(Self(Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await?.try_into()?))
    }

    pub async fn claims(&self, namespace: &str) -> Result<Changes> {
        self.open(&format!("/api/v1/namespaces/{namespace}/persistentvolumeclaims")).await
    }

    pub async fn volumes(&self) -> Result<Changes> {
        self.open("/api/v1/persistentvolumes").await
    }

    async fn open(&self, path: &str) -> Result<Changes> {
        let get = |query: &str| http::Request::get(format!("{path}?{query}")).body(Vec::new());
        let open = async {
            let list: Value = self.0.request(get("limit=1")?).await?;
            let version = text(&list, "/metadata/resourceVersion");
            let request = get(&format!("watch=true&timeoutSeconds=86400&resourceVersion={version}"))?;
            anyhow::Ok(self.0.request_events::<Value>(request).await?)
        };
        let events = timeout(PATIENCE, open).await.context("the API server is silent")??;
        let changes = events.filter_map(|event| {
            std::future::ready(match event {
                Ok(WatchEvent::Added(object) | WatchEvent::Modified(object)) => {
                    Some(Ok(Change { object, gone: false }))
                }
                Ok(WatchEvent::Deleted(object)) => Some(Ok(Change { object, gone: true })),
                Ok(WatchEvent::Bookmark(_)) => None,
                Ok(WatchEvent::Error(status)) => Some(Err(anyhow!("a watch failed: {}", status.message))),
                Err(error) => Some(Err(error.into())),
            })
        });
        Ok(changes.chain(stream::iter([Err(anyhow!("the API server ended a watch"))])).boxed_local())
    }
}

/// Starts the clock and `act`. Returns the milliseconds until each named object was `done`, and those objects.
pub async fn time(
    mut changes: Changes,
    mut names: BTreeSet<&str>,
    patience: Duration,
    act: impl Future<Output = Result<()>>,
    done: impl Fn(&Change) -> Result<bool>,
) -> Result<(f64, Vec<Value>)> {
    let started = Instant::now();
    let follow = async {
        let (mut last, mut objects) = (started, Vec::new());
        while let Some(name) = names.first().copied() {
            let next = timeout_at(last + patience, changes.try_next()).await.ok();
            let next = next.with_context(|| format!("no progress in {patience:?}, with {} left: {name}", names.len()));
            let change = next??.context("a watch ended")?;
            if names.contains(api::name(&change.object)) && done(&change)? {
                last = Instant::now();
                names.remove(api::name(&change.object));
                objects.push(change.object);
            }
        }
        anyhow::Ok(((last - started).as_secs_f64() * 1000.0, objects))
    };
    Ok(futures::future::try_join(act, follow).await?.1)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Times the going of `a` and `b`, with one change a second.
    async fn timed(changes: &'static [(&'static str, bool)]) -> Result<(f64, Vec<Value>)> {
        let changes = stream::iter(changes).then(|(name, gone)| async move {
            tokio::time::sleep(Duration::from_secs(1)).await;
            Ok(Change { object: json!({ "metadata": { "name": name } }), gone: *gone })
        });
        let (changes, patience) = (changes.chain(stream::pending()).boxed_local(), Duration::from_millis(3500));
        time(changes, ["a", "b"].into(), patience, async { Ok(()) }, |change| Ok(change.gone)).await
    }

    #[tokio::test(start_paused = true)]
    async fn the_clock_stops_at_the_last_named_object() {
        let (time, objects) = timed(&[("b", false), ("a", true), ("a", true), ("c", true), ("b", true)]).await.unwrap();
        assert!((5000.0..5100.0).contains(&time) && objects.len() == 2, "{time} {objects:?}");
    }

    #[tokio::test(start_paused = true)]
    async fn a_stall_names_what_is_left() {
        assert_eq!(timed(&[("a", true)]).await.unwrap_err().to_string(), "no progress in 3.5s, with 1 left: b");
    }
}
