//! Creates a volume and its PV for a waiting PVC.

use std::{sync::Arc, time::Instant};

use anyhow::{Context, Result, anyhow};
use croft_kube::{
    objects, pv,
    pvc::{self, SELECTED_NODE},
    task::blocking,
};
use croft_model::{
    location::LocatedVolume,
    sync::lock,
    volume::{MIN_XFS, PvcMetadata, State, VolumeId},
};
use croft_monitor::{create_in_most_available, matching_pools};
use croft_pool::Pool;
use croft_sys::crash::Point;
use k8s_openapi::api::{core::v1::PersistentVolumeClaim, storage::v1::StorageClass};
use kube::{Api, ResourceExt};
use serde_json::json;

use super::{
    modify::set_limits,
    plan::{
        self,
        failure::AfterProvision,
        provision::{NewVolume, Objects, Step},
    },
    reclaim::note_pvc_metadata,
    worker::{Found, Provisioner, measured},
};

pub const PROVISIONING_FAILED: &str = "ProvisioningFailed";

impl Provisioner {
    /// Provisions a PVC that the cache shows as waiting for this node.
    ///
    /// A crash leaves a record without a PV. A repeat completes it, or it is rolled back as an
    /// orphan.
    pub async fn provision(&self, id: &VolumeId, cached: &PersistentVolumeClaim) -> Result<()> {
        if self.rests_after_failed_copy(id, cached).await {
            return Ok(());
        }

        let Some((pvc, step)) = self.plan_provision(id, cached).await? else {
            return Ok(());
        };
        let is_tied_to_node = matches!(&step, Step::Copy(new) if !new.follows_consumer);
        let outcome = match step {
            Step::Nothing => return Ok(()),
            Step::Fail(error) => measured("provision", async { Err(error) }).await,
            Step::Create(new) => {
                let work = measured("provision", self.provision_empty(&pvc, new));
                self.warn_if_slow(&pvc, PROVISIONING_FAILED, work).await
            }
            // A copy may rightly take hours, so there is no warning that it is slow.
            Step::Copy(new) => measured("provision", self.provision_copy(&pvc, new)).await,
        };

        // The scheduler does not remember a refusal. Only a lower capacity sends a pod elsewhere.
        self.pools.refresh();
        match outcome {
            Ok(()) => Ok(()),
            Err(error) => self.handle_failure(id, &pvc, error, is_tied_to_node).await,
        }
    }

    /// Returns the PVC with the step for it, unless the PVC is gone.
    async fn plan_provision(
        &self,
        id: &VolumeId,
        cached: &PersistentVolumeClaim,
    ) -> Result<Option<(PersistentVolumeClaim, Step)>> {
        let Some(class_name) = pvc::class_name(cached) else {
            return Ok(None);
        };
        let plan = |pvc, class, pv_exists| {
            let objects = Objects {
                pvc,
                class_name,
                class,
                pv_exists,
            };
            plan::provision::step(id, objects, &self.node, &self.pools.names())
        };

        // A first attempt at an empty volume trusts the cache. A stale PVC costs only an empty
        // volume, and a StorageClass that was replaced a moment ago applies as it was.
        let is_first_attempt = self.cache().note_attempt(cached);
        if is_first_attempt {
            let class = self.cache().class_of(cached).cloned();
            if let step @ Step::Create(_) = plan(cached, Ok(class), Ok(false)) {
                return Ok(Some((cached.clone(), step)));
            }
        }

        let claim = pvc::reference(cached);
        let classes = Api::<StorageClass>::all(self.client.clone());
        let pvs = self.pv_api();
        let (pvc, class, pv) = tokio::join!(
            self.live_pvc(&claim),
            objects::read(&classes, class_name),
            objects::read(&pvs, id.as_str())
        );
        let Some(pvc) = pvc? else {
            return Ok(None);
        };
        let step = plan(&pvc, class, pv.map(|pv| pv.is_some()));
        Ok(Some((pvc, step)))
    }

    async fn provision_empty(&self, pvc: &PersistentVolumeClaim, new: NewVolume) -> Result<()> {
        // A VolumeAttributesClass that cannot apply is refused before any space is taken.
        self.requested_limits(pvc, new.request.mode).await?;

        // An earlier attempt may have begun in another pool, under a StorageClass since replaced.
        let pools = if self.pools.iter().count() > 1
            && let Some((pool, _)) = self.earlier_attempt(&new).await
        {
            vec![pool]
        } else {
            self.suitable_pools(&new).await?
        };
        let create = move || {
            create_in_most_available(&pools, |pool| {
                pool.create_with(&new.request, new.sector_size)
            })
        };
        self.create_pv(pvc, blocking(create).await?).await
    }

    async fn provision_copy(&self, pvc: &PersistentVolumeClaim, new: NewVolume) -> Result<()> {
        self.requested_limits(pvc, new.request.mode).await?;
        let pools = match self.earlier_attempt(&new).await {
            // A finished copy no longer needs its source.
            Some((pool, volume)) if volume.record.state == State::Complete => {
                return self.create_pv(pvc, (pool, volume)).await;
            }
            Some((pool, _)) => vec![pool],
            None => self.suitable_pools(&new).await?,
        };
        if new.follows_consumer
            && let Some(source) = self.find_remote_source(pvc).await?
        {
            return self.expect_copy(pvc, new.request, pools, source).await;
        }

        let copy = match pvc::snapshot_name(pvc) {
            Some(_) => self.restore(pvc, new.request, pools).await?,
            None => self.copy_source(pvc, new, pools).await?,
        };
        match copy {
            Some(copy) => self.create_pv(pvc, copy).await,
            None => Ok(()),
        }
    }

    /// Returns the allowed pools that have the type of filesystem that the StorageClass asks for.
    async fn suitable_pools(&self, new: &NewVolume) -> Result<Vec<Arc<Pool>>> {
        let allowed = self.pools.allowed(&new.pools)?;
        let Some(wanted) = new.fs_type.clone() else {
            return Ok(allowed);
        };
        blocking(move || matching_pools(allowed, Some(&wanted))).await
    }

    async fn earlier_attempt(&self, new: &NewVolume) -> Option<Found> {
        let pools = self.pools.clone();
        let id = new.request.handle.clone();
        let allowed = self.pools.allowed(&new.pools).unwrap_or_default();
        blocking(move || pools.find_earlier_attempt(&id, &allowed)).await
    }

    /// Creates the volume's PV, and writes the PV's UID into the volume's record.
    async fn create_pv(
        &self,
        pvc: &PersistentVolumeClaim,
        (pool, mut volume): Found,
    ) -> Result<()> {
        if let Some((class, limits)) = self.requested_limits(pvc, volume.record.mode).await? {
            volume.record = set_limits(&pool, &volume.record.handle, class, limits).await?;
        }

        // The note is brought up to date when the PVC is deleted, if the agent is running then.
        if volume.record.outlives_its_pvc() {
            let metadata = PvcMetadata::of(pvc).bounded();
            note_pvc_metadata(&pool, &volume.record, metadata).await;
        }
        let mut pv = pv::build(&volume, &self.node);
        self.label_new_pv(&mut pv);
        let pv = objects::create(&self.pv_api(), &pv).await?;
        Point::CreatePvCreated.reach_async().await;

        // A volume that had an earlier PV may hold data, so this PV must first be seen Bound.
        if !volume.record.exposed {
            let id = volume.record.handle.clone();
            let uid = pv.uid().context("the new PV has no UID")?;
            blocking(move || pool.adopt_new(&id, &uid)).await?;
            Point::CreatePvRecorded.reach_async().await;
        }

        let message = self.success_message(pvc, &volume);
        self.events
            .normal(pvc, "ProvisioningSucceeded", &message)
            .await;
        Ok(())
    }

    fn success_message(&self, pvc: &PersistentVolumeClaim, volume: &LocatedVolume) -> String {
        let record = &volume.record;
        let mut message = format!(
            "Created volume {} of {} in pool {} on node {}",
            record.handle, record.limit.bytes, volume.pool, self.node.name
        );
        let requested = pvc::requested_size(pvc).parse();
        if record.mode.is_isolated() && requested.is_ok_and(|size| MIN_XFS > size) {
            message += ", rounded up to the smallest XFS";
        }
        message
    }

    pub async fn handle_failure(
        &self,
        id: &VolumeId,
        pvc: &PersistentVolumeClaim,
        error: anyhow::Error,
        is_tied_to_node: bool,
    ) -> Result<()> {
        let next = plan::failure::after_provision(&error, pvc::is_copy(pvc), is_tied_to_node);
        if ![AfterProvision::FinishRollback, AfterProvision::RetryRarely].contains(&next) {
            self.events.warning(pvc, PROVISIONING_FAILED, &error).await;
        }
        match next {
            AfterProvision::FinishRollback => self.reconcile_orphan(id).await.and(Err(error)),
            AfterProvision::Reschedule => self.hand_back(id, pvc, error).await,
            AfterProvision::Refuse => Ok(()),
            AfterProvision::RetryRarely => {
                let cause = format!("{error:#}");
                self.report_failed_copy(pvc, &cause).await;
                lock(&self.failed_copies).record(id, cause, Instant::now());
                Ok(())
            }
            AfterProvision::Retry => Err(error),
        }
    }

    /// Returns true if a copy has failed, and it is too early to try again.
    pub async fn rests_after_failed_copy(
        &self,
        id: &VolumeId,
        pvc: &PersistentVolumeClaim,
    ) -> bool {
        let failed_copy = lock(&self.failed_copies).paused_by(id, Instant::now());
        // Each resync comes back here, and sends the event again once that has expired.
        if let Some(cause) = &failed_copy {
            self.report_failed_copy(pvc, cause).await;
        }
        failed_copy.is_some()
    }

    async fn report_failed_copy(&self, clone: &PersistentVolumeClaim, cause: &str) {
        let error = anyhow!(
            "the copy failed, and is tried ever more rarely; to try at once, create this claim \
             again: {cause}"
        );
        self.events
            .warning(clone, PROVISIONING_FAILED, &error)
            .await;
    }

    /// Has the scheduler choose a node again. It remembers no refusal, so a PVC that keeps coming
    /// back stays here for longer each time, and `error` requeues it.
    async fn hand_back(
        &self,
        id: &VolumeId,
        pvc: &PersistentVolumeClaim,
        error: anyhow::Error,
    ) -> Result<()> {
        let is_paused = lock(&self.hand_backs)
            .paused_by(id, Instant::now())
            .is_some();
        if is_paused {
            return Err(error);
        }
        self.set_selected_node(pvc, None).await?;
        lock(&self.hand_backs).record(id, format!("{error:#}"), Instant::now());
        Ok(())
    }

    /// Assigns a PVC to a node, or with `None` has the scheduler choose again. Fails with a
    /// conflict if the PVC has changed since it was read.
    pub async fn set_selected_node(
        &self,
        pvc: &PersistentVolumeClaim,
        node: Option<&str>,
    ) -> Result<()> {
        let change = json!({ "metadata": { "annotations": { SELECTED_NODE: node } } });
        objects::patch(&self.pvc_api(pvc), pvc, change).await?;
        Ok(())
    }
}
