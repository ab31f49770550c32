//! Carries out the step that `croft_kube::pv::plan` returns for a PV.

use std::sync::Arc;

use anyhow::{Result, anyhow};
use croft_kube::{
    finalizer,
    objects::{self, Precondition},
    pv::{self, FINALIZER, Holding, Obstacle, Placement, Step},
    request::ignore_not_found,
    task::blocking,
};
use croft_model::{
    names::KEEP_DELETED_FOR,
    volume::{PvcMetadata, Record, State, VolumeId},
};
use croft_pool::{DeleteReason, Pool};
use croft_sys::crash::Point;
use k8s_openapi::api::core::v1::PersistentVolume;
use kube::ResourceExt;

use super::{
    expand::RESIZE_FAILED,
    plan::{self, reclaim::Release},
    worker::{Found, Provisioner, SLOW_AFTER, measured, notify_if_slow},
};

const DELETE_FAILED: &str = "VolumeFailedDelete";

impl Provisioner {
    /// Reconciles one of `all_pvs`, which are the PVs that name the volume `id`.
    pub async fn reconcile_pv(
        &self,
        id: &VolumeId,
        pv: &PersistentVolume,
        all_pvs: &[PersistentVolume],
    ) -> Result<()> {
        let mut lookup = self.locate_pv(id, pv).await;
        let mut step = pv::plan(pv, all_pvs, holding(&lookup), &self.node);
        if step == Step::Adopt
            && let Ok(Some(found)) = lookup
        {
            self.adopt(pv, found).await?;
            lookup = self.locate_pv(id, pv).await;
            step = pv::plan(pv, all_pvs, holding(&lookup), &self.node);
        }

        if step != Step::Destroy {
            self.forget_release_check(pv);
        }

        let deleted_pvc = self.cache().metadata_of_deleted_pvc(pv);
        if let (Some(metadata), Ok(Some(found))) = (&deleted_pvc, &lookup)
            && metadata.annotations.contains_key(KEEP_DELETED_FOR)
        {
            self.follow_last_retention(metadata, found).await?;
            lookup = self.locate_pv(id, pv).await;
        }
        if let (Some(metadata), Ok(Some((pool, volume)))) = (deleted_pvc, &lookup)
            && (volume.record.outlives_its_pvc() || pv::reclaim_policy(pv) != Some("Delete"))
        {
            note_pvc_metadata(pool, &volume.record, metadata).await;
        }

        let api = self.pv_api();
        let deletion = match (step, lookup) {
            (Step::Destroy, _) if !self.is_release_checked(pv).await? => return Ok(()),
            (Step::Destroy, Ok(Some(found))) => measured("delete", self.reclaim(pv, found)).await,
            (Step::Retire, _) => self.delete_pv(pv).await,
            (Step::Hold(Obstacle::Unreadable), Err(error)) => {
                measured("delete", async { Err(error) }).await
            }
            (Step::Hold(obstacle), _) => {
                self.report_kept_volume(id, pv, obstacle).await;
                return Ok(());
            }
            // Both changes fail if the PV has changed, so a stale cache can do no harm.
            (Step::AddFinalizer, _) => {
                let added = finalizer::add(&api, pv, FINALIZER, Precondition::Unchanged).await;
                return ignore_not_found(added);
            }
            (Step::DropFinalizer, _) => {
                return finalizer::remove(&api, pv, &[FINALIZER], Precondition::Unchanged).await;
            }
            (Step::Nothing, Ok(Some(found))) => return self.update_record(pv, found).await,
            // Retry, because a PV that is Bound while its disk is away must be adopted later.
            (_, Err(error)) if pv::placement(pv, &self.node) == Placement::Here => {
                return Err(error);
            }
            _ => return Ok(()),
        };
        if let Err(error) = &deletion {
            self.events.warning(pv, DELETE_FAILED, error).await;
        }
        deletion
    }

    /// Records this PV as the one whose release deletes the data.
    async fn adopt(&self, pv: &PersistentVolume, (pool, volume): Found) -> Result<()> {
        let id = volume.record.handle;
        let uid = pv.uid().unwrap_or_default();
        // A PV made by hand may state more than the limit. Its PVC would never request the
        // difference, so the volume grows now.
        let larger_size = pv::capacity(pv).filter(|size| *size > volume.record.limit.bytes);
        let adopt = move || -> Result<()> {
            if let Some(size) = larger_size {
                pool.grow(&id, size)?;
            }
            Ok(pool.adopt(&id, &uid)?)
        };

        let outcome = blocking(adopt).await;
        if let Err(error) = &outcome
            && larger_size.is_some()
        {
            self.events.warning(pv, RESIZE_FAILED, error).await;
        }
        outcome
    }

    /// Copies what has changed of the PV and its PVC into the record, so that the PV can be rebuilt
    /// from the disk.
    async fn update_record(&self, pv: &PersistentVolume, found: Found) -> Result<()> {
        let (pool, volume) = &found;
        if let Some((claim, policy)) = pv::record_update(pv, &volume.record) {
            let pool = pool.clone();
            let id = volume.record.handle.clone();
            blocking(move || pool.update_claim(&id, claim, policy)).await?;
        }
        self.follow_retention(pv, &found).await?;
        self.follow_class_of_pv(pv, &found).await?;
        self.roll_back_abandoned_attempts(volume).await
    }

    /// Deletes a Released PV's data and then the PV, if the live objects confirm the release.
    async fn reclaim(&self, cached_pv: &PersistentVolume, (pool, volume): Found) -> Result<()> {
        let api = self.pv_api();
        let name = cached_pv.name_any();
        let read_pvc = async {
            match pv::claim_ref(cached_pv) {
                Some(claim) => self.live_pvc(&claim).await,
                None => Ok(None),
            }
        };
        let (live_pv, live_pvc) = tokio::try_join!(objects::read(&api, &name), read_pvc)?;
        // If the live objects differ from the cache, a watch is about to requeue the volume.
        let Some(live_pv) = live_pv else {
            return Ok(());
        };
        let id = &volume.record.handle;
        let all_pvs = self.current_cache()?.pvs_of(id);
        let release = Release {
            record: &volume.record,
            cached_pv,
            all_pvs: &all_pvs,
            live_pv: &live_pv,
            live_pvc: live_pvc.as_ref(),
        };
        if !plan::reclaim::is_confirmed(&release, &self.node) {
            return Ok(());
        }
        // The clone's next change requeues the volume.
        if let Some(clone) = self.clone_waiting_for(&live_pv).await? {
            self.forget_release_check(cached_pv);
            let message = format!("The volume is kept until its clone {clone} is bound or deleted");
            self.events
                .normal(&live_pv, "CloningProtection", &message)
                .await;
            return Ok(());
        }
        Point::DeleteConfirmed.reach_async().await;

        let reason = DeleteReason::Released(live_pv.uid().unwrap_or_default());
        let slow = format!(
            "the deletion has run for {SLOW_AFTER:?}; \
             with few files, check that its pool's disk answers"
        );
        let notice = self.events.normal(&live_pv, "VolumeDelete", &slow);
        notify_if_slow(self.delete_data(pool, id, reason), notice).await?;
        if volume.record.keep_deleted_seconds.is_some() {
            self.report_retention(&live_pv, &volume.record).await;
        }
        self.delete_pv(&live_pv).await
    }

    /// Deletes a PV whose data is gone.
    async fn delete_pv(&self, pv: &PersistentVolume) -> Result<()> {
        let api = self.pv_api();
        if pv.metadata.deletion_timestamp.is_none() {
            let params = objects::delete_params(pv, Precondition::Unchanged);
            objects::delete(&api, pv, &params).await?;
            Point::DeletePvDeleted.reach_async().await;
        }
        if finalizer::has(pv, FINALIZER) {
            // Only the UID is checked, as Kubernetes removes its own finalizer at the same moment.
            finalizer::remove(&api, pv, &[FINALIZER], Precondition::SameUid).await?;
        }
        self.cache().note_deleted(pv);
        self.forget_release_check(pv);
        Ok(())
    }

    /// Explains on a Released PV why its data stays. Only an administrator can change that.
    async fn report_kept_volume(&self, id: &VolumeId, pv: &PersistentVolume, obstacle: Obstacle) {
        let cause = match obstacle {
            Obstacle::Stranger => {
                "this PV was never seen Bound to it and may be a restored copy; \
                 to use the data, remove spec.claimRef.uid so that a claim can bind"
            }
            Obstacle::Shared => "another PV names it too; set Retain on the PV to drop",
            Obstacle::Unreadable => "its pool cannot be read",
        };
        let error = anyhow!("volume {id} is kept, because {cause}");
        self.events.warning(pv, DELETE_FAILED, &error).await;
    }
}

/// Notes a PVC's labels and annotations in its volume's record, for `undelete`. A failure is only
/// logged, because a full pool must still be able to delete volumes.
pub async fn note_pvc_metadata(pool: &Arc<Pool>, record: &Record, metadata: PvcMetadata) {
    if record.state != State::Complete || record.pvc_metadata() == metadata {
        return;
    }
    let pool = pool.clone();
    let id = record.handle.clone();
    if let Err(error) = blocking(move || pool.note_pvc_metadata(&id, &metadata)).await {
        tracing::warn!("cannot note the labels of a PVC: {error}");
    }
}

/// Converts the result of looking for a volume into the planner's input.
fn holding(lookup: &Result<Option<Found>>) -> Holding<'_> {
    match lookup {
        Ok(Some((_, volume))) => Holding::Present(&volume.record),
        Ok(None) => Holding::Gone,
        Err(_) => Holding::Unknown,
    }
}
