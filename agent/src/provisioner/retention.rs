//! Follows the annotation in which a PVC says for how long its volume outlasts it.

use anyhow::{Result, anyhow};
use croft_kube::{events::Events, pv, pvc, task::blocking};
use croft_model::{
    names::KEEP_DELETED_FOR,
    volume::{PvcMetadata, Record, State, retention},
};
use k8s_openapi::{api::core::v1::PersistentVolume, jiff::Timestamp};
use kube::Resource;

use super::{
    reclaim::note_pvc_metadata,
    worker::{Found, Provisioner},
};

const SET: &str = "KeepDeletedForSet";

impl Provisioner {
    /// Brings a Bound volume's record into line with its PVC's annotation, and says so on the PVC.
    pub async fn follow_retention(&self, pv: &PersistentVolume, found: &Found) -> Result<()> {
        let record = &found.1.record;
        let cached = self.cache().pvc_of(pv).cloned();
        let is_annotated = cached.as_ref().and_then(pvc::keep_deleted_for).is_some();
        let claim = pv::claim_ref(pv).filter(|_| pv::in_phase(pv, "Bound"));
        let Some(claim) = claim.filter(|_| is_annotated || record.has_own_retention()) else {
            return Ok(());
        };

        let plan = |annotation| retention::plan(annotation, self.max_keep_deleted_for, record);
        let is_current = is_annotated
            && plan(cached.as_ref().and_then(pvc::keep_deleted_for)).seconds == seconds_of(record);
        // The cache also lacks a PVC that was deleted, which must not take its annotation back.
        let pvc = if is_current {
            cached.clone()
        } else {
            self.live_pvc(&claim).await?
        };
        let Some(pvc) = pvc else {
            return Ok(());
        };

        let wanted = plan(pvc::keep_deleted_for(&pvc));
        if wanted.seconds != seconds_of(record) {
            // `undelete` must bring the annotation back, or the new PVC would end its effect.
            note_pvc_metadata(&found.0, record, PvcMetadata::of(&pvc).bounded()).await;
            set_retention(found, wanted.seconds).await?;
        } else if wanted.problem.is_none() {
            if !record.has_own_retention() {
                self.events
                    .normal(&pvc, SET, &retention::describe(wanted.seconds))
                    .await;
            }
            return Ok(());
        }
        match wanted.problem {
            Some(problem) => {
                self.events
                    .warning(&pvc, "KeepDeletedForRefused", &anyhow!(problem))
                    .await
            }
            None => {
                // Going back to an earlier value is a change too, and gets an event of its own.
                let cause = pvc.metadata.resource_version.clone().unwrap_or_default();
                let message = retention::describe(wanted.seconds);
                self.events
                    .send(pvc.object_ref(&()), "Normal", SET, &cause, &message)
                    .await;
            }
        }
        Ok(())
    }

    /// Honours an annotation that was set just before its PVC was deleted, if that keeps more.
    pub async fn follow_last_retention(&self, metadata: &PvcMetadata, found: &Found) -> Result<()> {
        let record = &found.1.record;
        let Some(annotation) = metadata.annotations.get(KEEP_DELETED_FOR) else {
            return Ok(());
        };
        let wanted = retention::plan(Some(annotation), self.max_keep_deleted_for, record);
        if record.state == State::Complete && wanted.seconds > seconds_of(record) {
            set_retention(found, wanted.seconds).await?;
        }
        Ok(())
    }

    /// Says until when a volume is kept, if its PV's release has not erased it.
    pub async fn report_retention(&self, pv: &PersistentVolume, record: &Record) {
        let Ok(Some((_, volume))) = self.locate_pv(&record.handle, pv).await else {
            return;
        };
        let expiry = volume
            .record
            .expires_at()
            .and_then(|seconds| i64::try_from(seconds).ok());
        let Some(Ok(until)) = expiry.map(Timestamp::from_second) else {
            return;
        };
        let claim = pv::claim_ref(pv).unwrap_or_else(|| record.origin.claim.clone());
        let message = format!(
            "The data of claim {}/{} is kept on node {} until {until}; kubectl croft undelete {} brings it back",
            claim.namespace, claim.name, self.node.name, record.handle
        );
        // The PVC's namespace may be ending too, and then takes no event.
        for object in [pv.object_ref(&()), Events::pvc_reference(&claim)] {
            self.events
                .send(object, "Normal", "VolumeKept", &message, &message)
                .await;
        }
    }
}

fn seconds_of(record: &Record) -> u64 {
    record.keep_deleted_seconds.unwrap_or(0)
}

async fn set_retention((pool, volume): &Found, seconds: u64) -> Result<()> {
    let pool = pool.clone();
    let id = volume.record.handle.clone();
    blocking(move || pool.set_retention(&id, seconds)).await?;
    Ok(())
}
