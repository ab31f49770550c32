//! Lists and watches API objects. Every wait has a deadline, and a failed watch resumes.
//!
//! kube's own watcher has no deadline for a list, and does not say when it has resumed.

use std::{collections::VecDeque, convert::Infallible, fmt::Debug, ops::Range, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use futures::{
    Stream, StreamExt,
    future::ready,
    stream::{self, BoxStream},
};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{DynamicObject, ListParams, WatchEvent, WatchParams},
    runtime::watcher::{self, Event},
};
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep, timeout_at};

use crate::{
    request::{call, failed, is_expired},
    retry::{Restarts, STABLE_AFTER},
    trimmed::{Trimmable, TrimmedObject},
};

/// The number of objects in a page of a list. It bounds the memory that other nodes' objects take.
const PAGE_SIZE: u32 = 200;
/// After how many seconds the API server is to end a watch. Each watch draws its own time, so that
/// nodes do not renew theirs together. kube allows at most 294.
const WATCH_SECONDS: Range<u32> = 200..290;
/// How long past that time a watch may stay silent.
const GRACE: Duration = Duration::from_secs(10);
/// A watch counts as working once it has lasted this long, since a refusal comes only as its first
/// item. One that resumes has delivered what it missed once it is silent for this long.
const SETTLE_TIME: Duration = Duration::from_secs(1);
/// After failures for this long, the objects are listed again. etcd may have been restored, and
/// have passed the last version that was seen.
const RESUME_WITHIN: Duration = Duration::from_secs(60);

/// An item of [`follow`].
#[derive(Debug)]
#[non_exhaustive]
pub enum Update<K> {
    Event(Event<K>),
    /// The caller is out of date until [`Update::Resumed`] or [`Event::InitDone`]. It shows that in
    /// its readiness, and goes on polling.
    Failed(anyhow::Error),
    /// The watch works again, and has missed nothing.
    Resumed,
}

impl<K> Update<K> {
    /// Converts the update's object, if it has one.
    pub(crate) fn try_map<T, E>(
        self,
        convert: impl FnOnce(K) -> Result<T, E>,
    ) -> Result<Update<T>, E> {
        Ok(match self {
            Self::Event(event) => Update::Event(match event {
                Event::Apply(object) => Event::Apply(convert(object)?),
                Event::Delete(object) => Event::Delete(convert(object)?),
                Event::InitApply(object) => Event::InitApply(convert(object)?),
                Event::Init => Event::Init,
                Event::InitDone => Event::InitDone,
            }),
            Self::Failed(error) => Update::Failed(error),
            Self::Resumed => Update::Resumed,
        })
    }
}

/// Tracks whether the receiver of a watch's updates is up to date.
#[derive(Clone, Debug, PartialEq)]
pub struct Freshness {
    problem: Option<String>,
}

impl Default for Freshness {
    fn default() -> Self {
        let problem = Some("starting".into());
        Self { problem }
    }
}

impl Freshness {
    /// Takes note of an update.
    pub fn observe<K>(&mut self, update: &Update<K>) {
        match update {
            Update::Failed(error) => self.problem = Some(format!("{error:#}")),
            Update::Event(Event::Init) => {
                self.problem.get_or_insert_with(|| "listing again".into());
            }
            Update::Event(Event::InitDone) | Update::Resumed => self.problem = None,
            Update::Event(_) => {}
        }
    }

    /// Says why the receiver is out of date: a list is incomplete, or the watch has failed.
    pub fn problem(&self) -> Option<&str> {
        self.problem.as_deref()
    }
}

/// Lists the objects in pages, then watches them. The stream never ends.
///
/// Of `config`, only the selectors count.
pub fn follow<K>(api: Api<K>, config: watcher::Config) -> impl Stream<Item = Update<K>> + Send
where
    K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
{
    Watcher::new(api, config, RESUME_WITHIN).into_stream()
}

/// As [`follow`], for objects of any kind. All callers share its code, which saves memory.
pub fn follow_untyped(
    api: Api<DynamicObject>,
    config: watcher::Config,
) -> BoxStream<'static, Update<DynamicObject>> {
    follow(api, config).boxed()
}

/// As [`follow`], for the cluster's PVCs or PVs without their owners and managed fields.
pub fn follow_trimmed<K: Trimmable>(
    client: Client,
    config: watcher::Config,
) -> impl Stream<Item = Update<K>> + Send {
    follow(Api::<TrimmedObject<K>>::all(client), config).map(|update| {
        let Ok(update) = update.try_map(|object| Ok::<_, Infallible>(*object.0));
        update
    })
}

/// As [`follow`], but lists again after every failure. So an error item means that the caller is
/// out of date until the next [`Event::InitDone`].
pub fn watch<K>(api: Api<K>, config: watcher::Config) -> impl Stream<Item = Result<Event<K>>> + Send
where
    K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
{
    let updates = Watcher::new(api, config, Duration::ZERO).into_stream();
    updates.filter_map(|update| {
        ready(match update {
            Update::Event(event) => Some(Ok(event)),
            Update::Failed(error) => Some(Err(error)),
            Update::Resumed => None,
        })
    })
}

/// What a [`Watcher`] does next.
enum Stage<K> {
    /// Read the page that has this token, or else the first.
    List(Option<String>),
    /// Check that the API server is not behind the last version seen.
    CheckVersion,
    Open,
    Receive(OpenWatch<K>),
}

/// The answer to one watch request.
struct OpenWatch<K> {
    events: BoxStream<'static, kube::Result<WatchEvent<K>>>,
    opened: Instant,
    /// When the watch was opened, or last delivered something that it had missed.
    catching_up_at: Instant,
    /// When the API server must have ended the watch.
    deadline: Instant,
}

struct Watcher<K> {
    api: Api<K>,
    config: watcher::Config,
    resume_within: Duration,
    stage: Stage<K>,
    /// The updates that the caller has yet to take.
    pending: VecDeque<Update<K>>,
    /// The resource version to watch from. `None` until a list is complete.
    version: Option<String>,
    /// The API server's version when the watch last resumed. Older events were missed.
    resumed_at_version: Option<u128>,
    /// Whether the caller was told of a failure, and has yet to be told of the recovery.
    has_failed: bool,
    /// The first of the failures in a row, between which no watch has lasted.
    failing_since: Option<Instant>,
    /// When the last attempt to recover began.
    attempted_at: Instant,
    restarts: Restarts,
    /// How long to wait before the next stage.
    delay: Duration,
}

impl<K> Watcher<K>
where
    K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
{
    fn new(api: Api<K>, config: watcher::Config, resume_within: Duration) -> Self {
        Self {
            api,
            config,
            resume_within,
            stage: Stage::List(None),
            pending: [Update::Event(Event::Init)].into(),
            version: None,
            resumed_at_version: None,
            has_failed: false,
            failing_since: None,
            attempted_at: Instant::now(),
            restarts: Restarts::default(),
            delay: Duration::ZERO,
        }
    }

    fn into_stream(self) -> impl Stream<Item = Update<K>> + Send {
        stream::unfold(self, async |mut watcher| {
            let update = watcher.next_update().await;
            Some((update, watcher))
        })
    }

    async fn next_update(&mut self) -> Update<K> {
        loop {
            if let Some(update) = self.pending.pop_front() {
                return update;
            }
            if !self.delay.is_zero() {
                sleep(std::mem::take(&mut self.delay)).await;
                self.attempted_at = Instant::now();
            }

            let stage = std::mem::replace(&mut self.stage, Stage::Open);
            let was_watching = matches!(stage, Stage::Receive(_));
            let outcome = match stage {
                Stage::List(token) => self.list_page(token).await,
                Stage::CheckVersion => self.check_version().await,
                Stage::Open => self.open().await,
                Stage::Receive(watch) => self.receive(watch).await,
            };
            self.stage = match outcome {
                Ok(next) => next,
                Err(error) => self.recover(error, was_watching),
            };
        }
    }

    async fn list_page(&mut self, continue_token: Option<String>) -> Result<Stage<K>> {
        let params = ListParams {
            label_selector: self.config.label_selector.clone(),
            field_selector: self.config.field_selector.clone(),
            limit: Some(PAGE_SIZE),
            continue_token,
            ..ListParams::default()
        };
        let page = call(&self.action("list"), self.api.list(&params)).await?;
        let events = page.items.into_iter().map(Event::InitApply);
        self.pending.extend(events.map(Update::Event));

        if let Some(token) = page.metadata.continue_.filter(|token| !token.is_empty()) {
            return Ok(Stage::List(Some(token)));
        }
        let version = page.metadata.resource_version;
        self.version = Some(version.context("the list has no resource version")?);
        self.has_failed = false;
        self.pending.push_back(Update::Event(Event::InitDone));
        Ok(Stage::Open)
    }

    /// A watch from a version that a restored etcd has not reached is accepted, and stays silent.
    /// So the current version is read first, from a list of one object.
    async fn check_version(&mut self) -> Result<Stage<K>> {
        // With the label selector, the API server might have to search all objects for a match.
        let params = ListParams {
            field_selector: self.config.field_selector.clone(),
            limit: Some(1),
            ..ListParams::default()
        };
        let list = call(&self.action("watch"), self.api.list(&params)).await?;

        self.resumed_at_version = as_number(list.metadata.resource_version.as_deref());
        match (self.resumed_at_version, as_number(self.version.as_deref())) {
            (Some(current), Some(seen)) if current >= seen => Ok(Stage::Open),
            _ => Ok(self.start_list()),
        }
    }

    async fn open(&mut self) -> Result<Stage<K>> {
        let seconds = fastrand::u32(WATCH_SECONDS);
        let params = WatchParams {
            label_selector: self.config.label_selector.clone(),
            field_selector: self.config.field_selector.clone(),
            timeout: Some(seconds),
            ..WatchParams::default()
        };
        let version = self.version.as_deref().unwrap_or_default();
        let events = call(&self.action("watch"), self.api.watch(&params, version)).await?;

        let opened = Instant::now();
        Ok(Stage::Receive(OpenWatch {
            events: events.boxed(),
            opened,
            catching_up_at: opened,
            deadline: opened + Duration::from_secs(seconds.into()) + GRACE,
        }))
    }

    /// Waits for one event, for the end of the watch, or for a watch that resumes to settle.
    async fn receive(&mut self, mut watch: OpenWatch<K>) -> Result<Stage<K>> {
        let settled_at = watch.catching_up_at + SETTLE_TIME;
        if self.has_failed && Instant::now() >= settled_at {
            self.has_failed = false;
            self.pending.push_back(Update::Resumed);
            return Ok(Stage::Receive(watch));
        }

        let wait_until = if self.has_failed {
            settled_at
        } else {
            watch.deadline
        };
        match timeout_at(wait_until, watch.events.next()).await {
            Ok(Some(Ok(WatchEvent::Added(object) | WatchEvent::Modified(object)))) => {
                self.version = object.resource_version();
                self.pending.push_back(Update::Event(Event::Apply(object)));
            }
            Ok(Some(Ok(WatchEvent::Deleted(object)))) => {
                self.version = object.resource_version();
                self.pending.push_back(Update::Event(Event::Delete(object)));
            }
            Ok(Some(Ok(WatchEvent::Bookmark(bookmark)))) => {
                self.version = Some(bookmark.metadata.resource_version);
            }
            Ok(Some(Ok(WatchEvent::Error(status)))) => {
                let error = kube::Error::Api(status.boxed());
                return Err(failed(&self.action("watch"), error));
            }
            Ok(Some(Err(error))) => return Err(failed(&self.action("watch"), error)),
            Ok(None) => {
                let action = self.action("watch");
                let has_settled = watch.opened.elapsed() >= SETTLE_TIME;
                ensure!(has_settled, "cannot {action}: the watch ended at once");
                return Ok(Stage::Open);
            }
            Err(_) if self.has_failed => return Ok(Stage::Receive(watch)),
            Err(_) => {
                let action = self.action("watch");
                bail!("cannot {action}: the API server has stopped answering")
            }
        }

        if as_number(self.version.as_deref()) < self.resumed_at_version {
            watch.catching_up_at = Instant::now();
        }
        Ok(Stage::Receive(watch))
    }

    /// Reports a failure, sets the backoff, and returns the stage to try next.
    fn recover(&mut self, error: anyhow::Error, was_watching: bool) -> Stage<K> {
        // Time that was spent waiting for an answer is no sign of health.
        let has_lasted = self.attempted_at.elapsed() >= STABLE_AFTER;
        let was_healthy = has_lasted && (was_watching || self.is_renewal());
        let uptime = if was_healthy {
            self.failing_since = None;
            STABLE_AFTER
        } else {
            Duration::ZERO
        };
        self.delay = self.restarts.delay_after(uptime);
        let failing_since = *self.failing_since.get_or_insert_with(Instant::now);

        // An expired version is routine, and the list shows that the caller is out of date.
        if is_expired(&error) {
            return self.start_list();
        }
        tracing::warn!("trying again in {:.1?}: {error:#}", self.delay);
        self.has_failed = true;
        self.pending.push_back(Update::Failed(error));

        if self.version.is_some() && failing_since.elapsed() < self.resume_within {
            Stage::CheckVersion
        } else {
            self.start_list()
        }
    }

    /// Returns true if the request that failed was to follow a list or a watch that had worked.
    fn is_renewal(&self) -> bool {
        self.version.is_some() && !self.has_failed
    }

    fn start_list(&mut self) -> Stage<K> {
        self.version = None;
        self.pending.push_back(Update::Event(Event::Init));
        Stage::List(None)
    }

    fn action(&self, verb: &str) -> String {
        format!("{verb} {}", self.api.resource_url())
    }
}

fn as_number(version: Option<&str>) -> Option<u128> {
    version?.parse().ok()
}

#[cfg(test)]
mod tests;
