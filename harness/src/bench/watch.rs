//! Watches of claims and PVs, which are where every time comes from.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail};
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
        Ok(Self(
            Config::from_custom_kubeconfig(file, &KubeConfigOptions::default())
                .await?
                .try_into()?,
        ))
    }

    pub async fn claims(&self, namespace: &str) -> Result<Changes> {
        self.open(&format!(
            "/api/v1/namespaces/{namespace}/persistentvolumeclaims"
        ))
        .await
    }

    pub async fn volumes(&self) -> Result<Changes> {
        self.open("/api/v1/persistentvolumes").await
    }

    async fn open(&self, path: &str) -> Result<Changes> {
        let list = self
            .0
            .request::<Value>(http::Request::get(format!("{path}?limit=1")).body(Vec::new())?);
        let list = timeout(PATIENCE, list)
            .await
            .context("the API server is silent")??;
        let version = text(&list, "/metadata/resourceVersion").to_owned();
        let mut watch = Watch {
            client: self.0.clone(),
            path: path.into(),
            version,
            events: stream::empty().boxed_local(),
        };
        watch.resume().await?;
        Ok(stream::try_unfold(watch, async |mut watch| {
            Ok(Some((watch.next().await?, watch)))
        })
        .boxed_local())
    }
}

struct Watch {
    client: Client,
    path: String,
    /// That of the last change seen.
    version: String,
    events: LocalBoxStream<'static, kube::Result<WatchEvent<Value>>>,
}

impl Watch {
    async fn resume(&mut self) -> Result<()> {
        let url = format!(
            "{}?watch=true&timeoutSeconds=86400&resourceVersion={}",
            self.path, self.version
        );
        let events = self
            .client
            .request_events::<Value>(http::Request::get(url).body(Vec::new())?);
        self.events = timeout(PATIENCE, events)
            .await
            .context("the API server is silent")??
            .boxed_local();
        Ok(())
    }

    async fn next(&mut self) -> Result<Change> {
        let change = loop {
            match self.events.try_next().await? {
                Some(WatchEvent::Added(object) | WatchEvent::Modified(object)) => {
                    break Change {
                        object,
                        gone: false,
                    };
                }
                Some(WatchEvent::Deleted(object)) => break Change { object, gone: true },
                Some(WatchEvent::Bookmark(_)) => {}
                Some(WatchEvent::Error(status)) => bail!("a watch failed: {}", status.message),
                // The API server ends a watch that falls behind in a burst.
                None => self.resume().await?,
            }
        };
        self.version = text(&change.object, "/metadata/resourceVersion").to_owned();
        Ok(change)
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
            let next = next.with_context(|| {
                format!(
                    "no progress in {patience:?}, with {} left: {name}",
                    names.len()
                )
            });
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
            Ok(Change {
                object: json!({ "metadata": { "name": name } }),
                gone: *gone,
            })
        });
        let (changes, patience) = (
            changes.chain(stream::pending()).boxed_local(),
            Duration::from_millis(3500),
        );
        time(
            changes,
            ["a", "b"].into(),
            patience,
            async { Ok(()) },
            |change| Ok(change.gone),
        )
        .await
    }

    #[tokio::test(start_paused = true)]
    async fn the_clock_stops_at_the_last_named_object() {
        let (time, objects) = timed(&[
            ("b", false),
            ("a", true),
            ("a", true),
            ("c", true),
            ("b", true),
        ])
        .await
        .unwrap();
        assert!(
            (5000.0..5100.0).contains(&time) && objects.len() == 2,
            "{time} {objects:?}"
        );
    }

    #[tokio::test(start_paused = true)]
    async fn a_stall_names_what_is_left() {
        assert_eq!(
            timed(&[("a", true)]).await.unwrap_err().to_string(),
            "no progress in 3.5s, with 1 left: b"
        );
    }
}
