//! Lets a deleted content go, after deleting its snapshot if that is due.

use std::time::Instant;

use anyhow::{Result, bail};
use croft_kube::{snapshot::VolumeSnapshotContent, task::blocking};
use croft_model::volume::VolumeId;
use croft_monitor::operations;
use croft_sys::crash::LaterPoint;
use kube::ResourceExt;

use crate::{
    plan::{self, OnDisk},
    take::class_of,
    worker::{Lookup, Snapshotter},
};

impl Snapshotter {
    /// Releases a content that was just read from the API server, so that its policy is current.
    pub async fn release(
        &self,
        id: &VolumeId,
        content: &VolumeSnapshotContent,
        lookup: &Lookup,
    ) -> Result<()> {
        // One watch reports all contents in order. So once the cache has this deletion, it has each
        // content that is older. Until then nothing is done, and the watch requeues the snapshot.
        let mut others = self.contents_of(id)?;
        let is_this = |cached: &VolumeSnapshotContent| cached.uid() == content.uid();
        if !others.iter().any(|it| is_this(it) && it.is_released()) {
            return Ok(());
        }
        others.retain(|other| !other.is_released());

        let outcome = if plan::deletes_data(content, lookup.on_disk(), !others.is_empty()) {
            self.delete_data(id, lookup).await
        } else {
            self.keep_data(id, content, lookup, &others).await
        };
        if let Err(error) = &outcome {
            let problem = format!("{error:#}");
            self.warn(content, "SnapshotDeleteError", &problem, &problem)
                .await;
        }

        outcome?;
        self.remove_finalizer(content).await
    }

    async fn delete_data(&self, id: &VolumeId, lookup: &Lookup) -> Result<()> {
        require_pools_read(lookup)?;
        let Some(pool) = lookup.pool.clone() else {
            return Ok(());
        };
        LaterPoint::DiscardConfirmed.reach_async().await;

        let started = Instant::now();
        let id = id.clone();
        let outcome = blocking(move || Ok(pool.delete_snapshot(&id)?)).await;
        self.pools.refresh();
        let failure = outcome.as_ref().err().map(|error| class_of(error).label());
        operations::observe("delete_snapshot", started, failure);
        outcome
    }

    async fn keep_data(
        &self,
        id: &VolumeId,
        content: &VolumeSnapshotContent,
        lookup: &Lookup,
        others: &[VolumeSnapshotContent],
    ) -> Result<()> {
        let noted = self
            .update_record(id, lookup, content, plan::note_release)
            .await;
        if !content.deletes_data() {
            // Under Retain the note is only for listings, and must not hold up a backup.
            if let Err(error) = noted {
                tracing::warn!(snapshot = %id, "cannot note a released content: {error:#}");
            }
            return Ok(());
        }

        require_pools_read(lookup)?;
        noted?;
        let message = format!(
            "Content {} was deleted with the policy Delete, so snapshot {id} is erased once the \
             last content that names it is deleted",
            content.name_any()
        );
        for other in others {
            self.inform(other, "SnapshotDeletionDeferred", &message)
                .await;
        }
        Ok(())
    }
}

/// A deletion does not count as done while the snapshot may be on a disk that is away.
fn require_pools_read(lookup: &Lookup) -> Result<()> {
    if let OnDisk::Unknown(problem) = lookup.on_disk() {
        bail!("{problem}");
    }
    Ok(())
}
