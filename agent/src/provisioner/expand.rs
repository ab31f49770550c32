//! Expands a volume, in the role of Kubernetes' external resizer. kubelet has nothing to do.

use anyhow::{Context, Result, anyhow};
use croft_kube::{
    events, objects,
    pvc::{
        self,
        resize::{self, Progress},
    },
    task::blocking,
};
use croft_model::{quantity::Bytes, volume::VolumeId};
use croft_sys::crash::Point;
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use kube::{ResourceExt, api::Patch};
use serde_json::json;

use super::{
    plan::{self, failure::AfterExpand},
    worker::{Provisioner, measured},
};

pub const RESIZE_FAILED: &str = "VolumeResizeFailed";

impl Provisioner {
    /// Raises the volume's limit, then the PV's capacity, then the PVC's. In that order, neither
    /// object ever overstates the size.
    pub async fn expand(
        &self,
        id: &VolumeId,
        pv: &PersistentVolume,
        cached: &PersistentVolumeClaim,
    ) -> Result<()> {
        if !self.is_here(id, pv).await {
            return Ok(());
        }
        let started = self.start_resize(cached).await;
        if let Err(error) = &started {
            self.events.warning(cached, RESIZE_FAILED, error).await;
        }
        let Some(pvc) = started? else {
            return Ok(());
        };
        Point::ExpandAnnounced.reach_async().await;

        let requested = pvc::requested_size(&pvc);
        let message = format!("Growing volume {id} to {requested}");
        let work = self.warn_if_slow(&pvc, RESIZE_FAILED, self.grow(id, pv, &pvc));
        let (outcome, ()) = tokio::join!(
            measured("grow", work),
            self.events.normal(&pvc, "Resizing", &message)
        );
        let size = match outcome {
            Ok(size) => size,
            Err(error) => return self.handle_resize_failure(pvc, error).await,
        };

        let pvc = self.show_progress(pvc, Progress::Finished(size)).await?;
        Point::ExpandClaimFinished.reach_async().await;
        let message = format!("Volume {id} now has {size}");
        self.events
            .normal(&pvc, "VolumeResizeSuccessful", &message)
            .await;
        Ok(())
    }

    /// Shows on the PVC that it is being resized. Returns `None` if the live PVC needs no resize.
    async fn start_resize(
        &self,
        cached: &PersistentVolumeClaim,
    ) -> Result<Option<PersistentVolumeClaim>> {
        // The status patch for a new resize fails unless the cached PVC is current, which saves a
        // read. A retry patches nothing, and so has to read.
        let is_new = resize::status_patch(cached, &Progress::Started, events::now()).is_some();
        let pvc = if is_new {
            Some(cached.clone())
        } else {
            self.live_pvc(&pvc::reference(cached)).await?
        };
        match pvc.filter(pvc::needs_expansion) {
            Some(pvc) => Ok(Some(self.show_progress(pvc, Progress::Started).await?)),
            None => Ok(None),
        }
    }

    /// Grows the volume and then its PV, and returns the new size.
    async fn grow(
        &self,
        id: &VolumeId,
        pv: &PersistentVolume,
        pvc: &PersistentVolumeClaim,
    ) -> Result<Bytes> {
        let requested = pvc::requested_size(pvc).parse()?;
        let found = self.locate_pv(id, pv).await?;
        let (pool, volume) = found.with_context(|| format!("there is no volume {id}"))?;
        let grow = move || -> Result<_> {
            let id = &volume.record.handle;
            let size = pool.grow(id, requested)?;
            Ok((size, pool.excessive_groups_of(id).unwrap_or_default()))
        };
        let (size, excessive_groups) = blocking(grow).await?;
        self.pools.refresh();
        if let Some(groups) = excessive_groups {
            let warning = anyhow!(
                "volume {id} has grown to {groups} allocation groups, which slows its mount and \
                 its writes; copy its files into a new volume of this size"
            );
            self.events
                .warning(pvc, "ManyAllocationGroups", &warning)
                .await;
        }

        let patch = Patch::Merge(json!({
            "metadata": { "uid": pv.uid() },
            "spec": { "capacity": { "storage": size.to_string() } },
        }));
        objects::send_patch(&self.pv_api(), pv, &patch).await?;
        Point::ExpandPvPatched.reach_async().await;
        Ok(size)
    }

    async fn handle_resize_failure(
        &self,
        pvc: PersistentVolumeClaim,
        error: anyhow::Error,
    ) -> Result<()> {
        let message = format!("{error:#}");
        self.events.warning(&pvc, RESIZE_FAILED, &error).await;
        let (progress, outcome) = match plan::failure::after_expand(&error) {
            AfterExpand::RetryQuietly => return Err(error),
            AfterExpand::MarkInfeasible => (Progress::Infeasible(message), Ok(())),
            AfterExpand::Retry => (Progress::Failed(message), Err(error)),
        };
        self.show_progress(pvc, progress).await?;
        outcome
    }

    /// Shows `progress` in the PVC's status, and returns the PVC as it then is.
    async fn show_progress(
        &self,
        pvc: PersistentVolumeClaim,
        progress: Progress,
    ) -> Result<PersistentVolumeClaim> {
        let patch = resize::status_patch(&pvc, &progress, events::now());
        self.patch_pvc_status(pvc, patch).await
    }
}
