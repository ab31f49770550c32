//! Gives a volume the I/O limits of a VolumeAttributesClass, in the role of Kubernetes' external
//! resizer.

use std::sync::Arc;

use anyhow::{Context, Result};
use croft_io::limits;
use croft_kube::{
    attributes_class::{Missing, read_limits, refusal},
    events, objects, pv,
    pvc::{
        self, Refusal,
        modify::{self, Progress, Wanted},
    },
    request::is_conflict,
    task::blocking,
};
use croft_model::volume::{IoLimits, Record, VolumeId, VolumeKind};
use croft_pool::Pool;
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use kube::{ResourceExt, api::Patch};
use serde_json::json;

use super::worker::{Found, Provisioner, measured};

const MODIFY_FAILED: &str = "VolumeModifyFailed";

impl Provisioner {
    /// Changes the record and the kernel's limits, then the PV, then the PVC. In that order, neither
    /// object ever names a class that is not in force.
    pub async fn modify(
        &self,
        id: &VolumeId,
        pv: &PersistentVolume,
        cached: &PersistentVolumeClaim,
    ) -> Result<()> {
        if !self.is_here(id, pv).await {
            return Ok(());
        }
        let Some(mut pvc) = self.live_pvc(&pvc::reference(cached)).await? else {
            return Ok(());
        };
        let class = match modify::wanted(&pvc) {
            Some(Wanted::Class(class)) => class.to_owned(),
            Some(_) => return self.cancel_modification(pvc).await,
            None => return Ok(()),
        };

        let Err(error) = measured("modify", self.apply_class(id, pv, &mut pvc, &class)).await
        else {
            self.show_modification(&mut pvc, &class, Progress::Finished)
                .await?;
            let message = format!("Volume {id} now has VolumeAttributesClass {class}");
            self.events
                .normal(&pvc, "VolumeModifySuccessful", &message)
                .await;
            return Ok(());
        };
        self.events.warning(&pvc, MODIFY_FAILED, &error).await;

        // Each resync tries again, in case the class has been created or replaced.
        let message = format!("{error:#}");
        let (progress, outcome) = match &error {
            _ if is_conflict(&error) => return Err(error),
            _ if error.is::<Missing>() => (Progress::Pending, Ok(())),
            _ if error.is::<Refusal>() => (Progress::Infeasible(message), Ok(())),
            _ => (Progress::Failed(message), Err(error)),
        };
        self.show_modification(&mut pvc, &class, progress).await?;
        outcome
    }

    async fn apply_class(
        &self,
        id: &VolumeId,
        pv: &PersistentVolume,
        pvc: &mut PersistentVolumeClaim,
        class: &str,
    ) -> Result<()> {
        let found = self.locate_pv(id, pv).await?;
        let (pool, volume) = found.with_context(|| format!("there is no volume {id}"))?;
        let limits = self.limits_of(class, volume.record.mode).await;
        if !limits.as_ref().is_err_and(|error| error.is::<Missing>()) {
            self.show_modification(pvc, class, Progress::Started)
                .await?;
            let message = format!("Giving volume {id} VolumeAttributesClass {class}");
            self.events.normal(pvc, "VolumeModify", &message).await;
        }
        set_limits(&pool, id, class, limits?).await?;
        self.pools.refresh();

        let patch = json!({ "metadata": { "uid": pv.uid() }, "spec": { "volumeAttributesClassName": class } });
        objects::send_patch(&self.pv_api(), pv, &Patch::Merge(patch)).await?;
        Ok(())
    }

    async fn cancel_modification(&self, pvc: PersistentVolumeClaim) -> Result<()> {
        let patch = modify::cancellation_patch(&pvc);
        let pvc = self.patch_pvc_status(pvc, Some(patch)).await?;
        let message = "The claim no longer asks for a VolumeAttributesClass";
        self.events
            .normal(&pvc, "VolumeModifyCanceled", message)
            .await;
        Ok(())
    }

    async fn show_modification(
        &self,
        pvc: &mut PersistentVolumeClaim,
        class: &str,
        progress: Progress,
    ) -> Result<()> {
        let patch = modify::status_patch(pvc, class, &progress, events::now());
        *pvc = self.patch_pvc_status(pvc.clone(), patch).await?;
        Ok(())
    }

    /// Applies the class of a PV that was written by hand, or whose volume has lost its record.
    /// Kubernetes shows such a class on the PVC as the current one.
    pub async fn follow_class_of_pv(
        &self,
        pv: &PersistentVolume,
        (pool, volume): &Found,
    ) -> Result<()> {
        let record = &volume.record;
        let Some(class) =
            pv::attributes_class(pv).filter(|class| Some(*class) != record.attributes_class())
        else {
            return Ok(());
        };
        // A change of class reaches the record first, and the cache last.
        let is_changing = self
            .cache()
            .pvc_of(pv)
            .is_some_and(|pvc| modify::wanted(pvc).is_some());
        let live = objects::refresh(&self.pv_api(), pv).await?;
        if is_changing || live.as_ref().and_then(pv::attributes_class) != Some(class) {
            return Ok(());
        }

        let apply = async {
            set_limits(
                pool,
                &record.handle,
                class,
                self.limits_of(class, record.mode).await?,
            )
            .await
        };
        let outcome = apply.await;
        if let Err(error) = &outcome {
            self.events.warning(pv, MODIFY_FAILED, error).await;
        }
        outcome.map(drop)
    }

    /// Returns the class that a new volume's PVC names, and the limits that it gives.
    pub async fn requested_limits<'a>(
        &self,
        pvc: &'a PersistentVolumeClaim,
        kind: VolumeKind,
    ) -> Result<Option<(&'a str, IoLimits)>> {
        match pvc::attributes_class(pvc) {
            Some(class) => Ok(Some((class, self.limits_of(class, kind).await?))),
            None => Ok(None),
        }
    }

    async fn limits_of(&self, class: &str, kind: VolumeKind) -> Result<IoLimits> {
        let limits = read_limits(&self.client, class, kind).await?;
        let support = blocking(move || limits::require_support(limits)).await;
        support.map_err(|error| refusal(class, &format!("limits I/O, and {error:#}")))?;
        Ok(limits)
    }
}

/// Records a volume's limits, and puts them in force if a pod has it. Returns the new record.
pub async fn set_limits(
    pool: &Arc<Pool>,
    id: &VolumeId,
    class: &str,
    limits: IoLimits,
) -> Result<Record> {
    let pool = pool.clone();
    let id = id.clone();
    let class = class.to_owned();
    blocking(move || {
        let record = pool.set_io_limits(&id, &class, limits)?;
        limits::apply(&pool, &id)?;
        Ok(record)
    })
    .await
}
