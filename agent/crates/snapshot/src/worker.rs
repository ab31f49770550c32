//! Reconciles the contents of one snapshot, by carrying out the planned steps.

use std::sync::{Arc, Mutex};

use anyhow::{Result, anyhow, bail};
use croft_kube::{
    events::{self, Events},
    finalizer, objects,
    pacing::Pacer,
    retry,
    snapshot::{API_VERSION, CONTENT_FINALIZER, OWNER_ANNOTATION, VolumeSnapshotContent},
    store::Store,
    task::blocking,
};
use croft_model::{
    location::PoolRef,
    names::Node,
    snapshot::{Details, Snapshot},
    sync::lock,
    volume::VolumeId,
};
use croft_monitor::Pools;
use croft_pool::Pool;
use croft_sys::crash::LaterPoint;
use kube::{Api, Client, Resource};
use serde_json::json;
use tokio::sync::Semaphore;

use crate::plan::{self, OnDisk, Step};

/// The number of snapshots that are reconciled at once.
const WORKERS: usize = 8;

/// The most steps in a row for one content. It needs four at most: claim, take, report and note.
const MAX_STEPS: usize = 6;

/// The state that all workers share.
pub struct Snapshotter {
    pub client: Client,
    pub api: Api<VolumeSnapshotContent>,
    pub node: Node,
    pub pools: Arc<Pools>,
    /// The contents that are this node's, and those that no node has claimed.
    pub contents: Mutex<Store<VolumeSnapshotContent>>,
    /// The snapshots whose last attempt was costly, and failed.
    pub failed_attempts: Mutex<Pacer>,
    events: Events,
    permits: Semaphore,
}

/// The result of searching the pools for a snapshot.
pub struct Lookup {
    /// The pool that has any trace of the snapshot.
    pub pool: Option<Arc<Pool>>,
    found: Result<Option<Snapshot>, String>,
}

impl Lookup {
    pub fn on_disk(&self) -> OnDisk<'_> {
        match &self.found {
            Ok(Some(snapshot)) if snapshot.is_ready() => OnDisk::Ready(snapshot),
            Ok(_) => OnDisk::Absent,
            Err(problem) if self.pool.is_some() => OnDisk::Damaged(problem),
            Err(problem) => OnDisk::Unknown(problem),
        }
    }
}

impl Snapshotter {
    pub fn new(client: Client, node: Node, pools: Arc<Pools>) -> Self {
        Self {
            api: Api::all(client.clone()),
            events: Events::new(client.clone(), node.name.clone()),
            client,
            node,
            pools,
            contents: Mutex::default(),
            failed_attempts: Mutex::new(Pacer::new(retry::SNAPSHOTTING)),
            permits: Semaphore::new(WORKERS),
        }
    }

    /// Reconciles every content of a snapshot, even after one has failed.
    pub async fn work_on(self: Arc<Self>, id: VolumeId) -> Result<()> {
        self.claim_pre_provisioned(&id).await?;
        let _permit = self.permits.acquire().await?;
        let mut outcome = Ok(());
        for content in self.contents_of(&id)? {
            // The future is large, and is made only once the permit is held.
            outcome = outcome.and(Box::pin(self.reconcile(&id, content)).await);
        }
        outcome
    }

    /// Adds the finalizer to each new content that has a handle, without waiting for a worker.
    /// Velero deletes such a content after two seconds, and expects its snapshot to go with it.
    async fn claim_pre_provisioned(&self, id: &VolumeId) -> Result<()> {
        for content in self.contents_of(id)? {
            let step = plan::step(&content, OnDisk::Absent, &self.node);
            if content.handle_text().is_some() && step == Step::Claim {
                // If this fails, as with a stale cache, the reconcile does it and reports why.
                Box::pin(self.claim(&content)).await.ok();
            }
        }
        Ok(())
    }

    /// Returns the cached contents of a snapshot. Fails while the watch is down.
    pub fn contents_of(&self, id: &VolumeId) -> Result<Vec<VolumeSnapshotContent>> {
        let contents = lock(&self.contents);
        if let Some(problem) = contents.problem() {
            bail!("the cache is out of date: {problem}");
        }
        let is_of_id =
            |content: &&VolumeSnapshotContent| content.snapshot_id().as_ref() == Some(id);
        Ok(contents.iter().filter(is_of_id).cloned().collect())
    }

    async fn reconcile(&self, id: &VolumeId, cached: VolumeSnapshotContent) -> Result<()> {
        if plan::is_unclaimed(&cached) {
            // Its volume may be gone too, so any node lets it go. The write fails if the cache is
            // stale.
            if cached.is_released() {
                return self.remove_finalizer(&cached).await;
            }
            if !self.has_source_of(&cached).await {
                return Ok(());
            }
        }

        let mut lookup = self.look_up(id).await;
        if plan::step(&cached, lookup.on_disk(), &self.node) == Step::Nothing {
            return Ok(());
        }

        // The cache may be stale, so every step is planned from the live content.
        for _ in 0..MAX_STEPS {
            let live = objects::refresh(&self.api, &cached).await?;
            let Some(content) = live.filter(|live| plan::may_be_own(live, &self.node)) else {
                break;
            };
            match plan::step(&content, lookup.on_disk(), &self.node) {
                Step::Nothing => break,
                step => self.carry_out(id, &content, step, &lookup).await?,
            }
            lookup = self.look_up(id).await;
        }
        Ok(())
    }

    async fn carry_out(
        &self,
        id: &VolumeId,
        content: &VolumeSnapshotContent,
        step: Step,
        lookup: &Lookup,
    ) -> Result<()> {
        match step {
            Step::Nothing => {}
            Step::Claim => self.claim(content).await?,
            Step::Take => self.take(id, content).await?,
            Step::Report(status) => {
                objects::patch_status(&self.api, content, json!(status)).await?;
            }
            Step::Note => self.update_record(id, lookup, content, plan::note).await?,
            Step::Fail(problem) => {
                self.set_error(content, Some(&problem)).await?;
                self.warn(content, "SnapshotUnusable", &problem, &problem)
                    .await;
                return Err(anyhow!(problem));
            }
            Step::Retry(problem) => {
                self.warn(content, "SnapshotWaiting", &problem, &problem)
                    .await;
                return Err(anyhow!(problem));
            }
            Step::Release => self.release(id, content, lookup).await?,
        }
        Ok(())
    }

    /// Makes the content this node's before any data exists, so that some node releases it even if
    /// its volume goes first.
    async fn claim(&self, content: &VolumeSnapshotContent) -> Result<()> {
        let mut change = json!({});
        if content.handle_text().is_none() {
            change["metadata"]["annotations"][OWNER_ANNOTATION] = json!(self.node.name);
        }
        finalizer::add_to_custom(&self.api, content, CONTENT_FINALIZER, change).await?;
        LaterPoint::SnapshotClaimed.reach_async().await;
        Ok(())
    }

    pub async fn remove_finalizer(&self, content: &VolumeSnapshotContent) -> Result<()> {
        if !finalizer::has(content, CONTENT_FINALIZER) {
            return Ok(());
        }
        finalizer::remove_from_custom(&self.api, content, CONTENT_FINALIZER).await
    }

    /// Returns true if the content's volume has its PV on this node. Only a PV that names no node
    /// makes this read a disk.
    async fn has_source_of(&self, content: &VolumeSnapshotContent) -> bool {
        let Some(volume) = content.source_volume() else {
            return false;
        };
        if self.pools.is_bound(&volume) {
            return true;
        }
        if self.pools.claim_of(&volume).is_none() {
            return false;
        }

        let pools = self.pools.clone();
        let found = blocking(move || pools.locate(&volume, &PoolRef::default())).await;
        matches!(found, Ok(Some(_)))
    }

    async fn look_up(&self, id: &VolumeId) -> Lookup {
        let pools = self.pools.clone();
        let id = id.clone();
        let (pool, found) = match blocking(move || pools.locate_snapshot(&id)).await {
            Ok(Some((pool, found))) => (Some(pool), found.map(Some)),
            Ok(None) => (None, Ok(None)),
            Err(error) => (None, Err(error)),
        };
        let found = found.map_err(|error| error.to_string());
        Lookup { pool, found }
    }

    /// Changes the record of a snapshot, if that is whole.
    pub async fn update_record(
        &self,
        id: &VolumeId,
        lookup: &Lookup,
        content: &VolumeSnapshotContent,
        change: fn(&VolumeSnapshotContent, &mut Details),
    ) -> Result<()> {
        let (Some(pool), OnDisk::Ready(_)) = (lookup.pool.clone(), lookup.on_disk()) else {
            return Ok(());
        };
        let id = id.clone();
        let content = content.clone();
        blocking(move || pool.update_snapshot(&id, |details| change(&content, details))).await?;
        Ok(())
    }

    /// Marks the content as not ready, and shows or clears its error.
    pub async fn set_error(
        &self,
        content: &VolumeSnapshotContent,
        problem: Option<&str>,
    ) -> Result<()> {
        let shown = content
            .status
            .error
            .as_ref()
            .map(|error| error.message.as_str());
        if shown == problem && !content.is_ready() {
            return Ok(());
        }

        let error = problem.map(|message| json!({ "message": message, "time": events::now() }));
        let status = json!({ "readyToUse": false, "error": error });
        objects::patch_status(&self.api, content, status).await?;
        Ok(())
    }

    /// Records a Warning, once for each `cause`.
    pub async fn warn(
        &self,
        content: &VolumeSnapshotContent,
        reason: &str,
        cause: &str,
        problem: &str,
    ) {
        let message = format!("node {}: {problem}", self.node.name);
        self.send_event(content, "Warning", reason, cause, &message)
            .await;
    }

    /// Records a Normal event, once for each message.
    pub async fn inform(&self, content: &VolumeSnapshotContent, reason: &str, message: &str) {
        self.send_event(content, "Normal", reason, message, message)
            .await;
    }

    /// The event is also recorded on the VolumeSnapshot, since its owner may not read contents.
    async fn send_event(
        &self,
        content: &VolumeSnapshotContent,
        event_type: &str,
        reason: &str,
        cause: &str,
        message: &str,
    ) {
        let mut objects = vec![content.object_ref(&())];
        if content.is_bound() {
            let mut snapshot = content.spec.volume_snapshot_ref.clone();
            snapshot.api_version = Some(API_VERSION.into());
            snapshot.kind = Some("VolumeSnapshot".into());
            objects.push(snapshot);
        }
        for object in objects {
            self.events
                .send(object, event_type, reason, cause, message)
                .await;
        }
    }
}
