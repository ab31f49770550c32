//! Assigns a clone to its source's node, copies the source, and keeps it until the clone is bound.
//!
//! The scheduler never reads a PVC's data source, but it respects a PVC's selected node. So the
//! source's node selects itself, and from then on the clone is provisioned like any other PVC.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use croft_kube::{
    finalizer,
    objects::{self, Precondition},
    pv::{self, Placement},
    pvc::{self, CLONE_FINALIZER, deleted_source},
    task::blocking,
};
use croft_model::volume::{Record, Request, VolumeId};
use croft_monitor::pool_for_copy;
use croft_pool::Pool;
use croft_sys::crash::Point;
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use kube::ResourceExt;

use super::{
    plan::{self, clone::Step, provision::NewVolume},
    worker::{Found, Provisioner},
};

/// A clone's source, on this node.
pub struct Source {
    /// `None` if the PVC was deleted while the clone waited.
    pub pvc: Option<PersistentVolumeClaim>,
    pub pool: Arc<Pool>,
    pub record: Record,
}

impl Provisioner {
    /// Assigns a clone to this node if its source is here, whichever node the scheduler chose.
    pub async fn select_source_node(&self, cached: &PersistentVolumeClaim) -> Result<()> {
        let Some(clone) = self.live_pvc(&pvc::reference(cached)).await? else {
            return Ok(());
        };
        if plan::clone::is_assigned_elsewhere(&clone, &self.node)
            && self.find_source(&clone).await?.is_some()
        {
            self.set_selected_node(&clone, Some(&self.node.name))
                .await?;
            Point::CloneSteered.reach_async().await;
        }
        Ok(())
    }

    /// Copies a clone's source into one of `pools`.
    ///
    /// Returns `None` if the source is on another node, whose agent is about to take the PVC.
    pub async fn copy_source(
        &self,
        clone: &PersistentVolumeClaim,
        new: NewVolume,
        pools: Vec<Arc<Pool>>,
    ) -> Result<Option<Found>> {
        let Some(source) = self.find_source(clone).await? else {
            let message = "The clone is made on its source's node; \
                           if it stays Pending, check that node's agent";
            self.events.normal(clone, "Provisioning", message).await;
            return Ok(None);
        };

        self.check_and_protect(clone, &new.request, &source).await?;

        let message = format!(
            "Cloning claim {}, which cannot be deleted, or mounted during a copy, until then",
            pvc::source_name(clone).unwrap_or_default()
        );
        self.events.normal(clone, "Provisioning", &message).await;

        blocking(move || {
            let pool = pool_for_copy(&pools, &source.pool).context("the class names no pool")?;
            let id = &source.record.handle;
            let copy = pool.create_from_live(&new.request, &source.pool, id, new.max_pause)?;
            Ok(Some((pool.clone(), copy)))
        })
        .await
    }

    /// Fails unless the clone can be made from this source, and keeps the source from being deleted.
    pub async fn check_and_protect(
        &self,
        clone: &PersistentVolumeClaim,
        request: &Request,
        source: &Source,
    ) -> Result<()> {
        let step = plan::clone::step(clone, request, source.pvc.as_ref(), &source.record)?;
        if let (Step::ProtectThenCopy, Some(pvc)) = (step, &source.pvc) {
            let api = self.pvc_api(pvc);
            finalizer::add(&api, pvc, CLONE_FINALIZER, Precondition::Unchanged).await?;
            Point::CloneSourceProtected.reach_async().await;
        }
        Ok(())
    }

    /// Removes the finalizer from a source that no clone waits for.
    pub async fn unprotect_source(&self, source: &PersistentVolumeClaim) -> Result<()> {
        let api = self.pvc_api(source);
        finalizer::remove(&api, source, &[CLONE_FINALIZER], Precondition::Unchanged).await?;
        Point::CloneSourceReleased.reach_async().await;
        Ok(())
    }

    /// Explains on a deleted source why it is still there.
    pub async fn report_protected_source(&self, source: &PersistentVolumeClaim, clone: &str) {
        let message = format!("The claim is kept until its clone {clone} is bound or deleted");
        self.events
            .normal(source, "CloningProtection", &message)
            .await;
    }

    /// Returns the name of a clone that still needs the volume of this Released PV.
    pub async fn clone_waiting_for(&self, pv: &PersistentVolume) -> Result<Option<String>> {
        if let Some(clones) = self.current_cache()?.clones_of_deleted_pvc(pv) {
            return Ok(clones.into_iter().next());
        }

        // The watch of PVCs may be behind that of PVs, or filtered, and so lack the clone too.
        let Some(claim) = pv::claim_ref(pv) else {
            return Ok(None);
        };
        let waits = |clone: &PersistentVolumeClaim| {
            pvc::is_waiting_clone(clone) && self.cache().is_source_by_timestamps(pv, clone)
        };
        let clone = self.find_clone(&claim.namespace, waits).await?;
        Ok(clone.map(|clone| clone.name_any()))
    }

    /// Reads a clone's source live, and returns `None` if it is on another node.
    pub async fn find_source(&self, clone: &PersistentVolumeClaim) -> Result<Option<Source>> {
        let name = pvc::source_name(clone).context("the claim names no source")?;
        let pvc = objects::read(&self.pvc_api(clone), name).await?;
        if let Some(pv) = self.deleted_source_here(clone, pvc.as_ref())? {
            let id = pv::handle(&pv).context("its source's PV has no valid volume handle")?;
            return self.open_source(None, &id, &pv).await;
        }

        let pvc = pvc
            .with_context(|| format!("its source, claim {name}, does not exist; check the name"))?;
        let pv = self.pv_of(&pvc).await?;
        let (id, pv) = plan::clone::source_volume(&pvc, pv)?;
        if pv::placement(&pv, &self.node) == Placement::Elsewhere
            || self.has_deleted_source_elsewhere(clone, &pvc).await?
        {
            return Ok(None);
        }
        self.open_source(Some(pvc), &id, &pv).await
    }

    /// Returns the PV on this node of the PVC that the clone was made from, if that was deleted.
    fn deleted_source_here(
        &self,
        clone: &PersistentVolumeClaim,
        namesake: Option<&PersistentVolumeClaim>,
    ) -> Result<Option<PersistentVolume>> {
        let namesake_uid = namesake.and_then(|pvc| pvc.metadata.uid.as_ref());
        for source in self.current_cache()?.deleted_sources(clone, namesake_uid) {
            if source.is_certain || deleted_source::means_deleted(clone, namesake)? {
                return Ok(Some(source.pv));
            }
        }
        Ok(None)
    }

    /// Returns true if the clone was made from an earlier PVC than `namesake`, on another node.
    async fn has_deleted_source_elsewhere(
        &self,
        clone: &PersistentVolumeClaim,
        namesake: &PersistentVolumeClaim,
    ) -> Result<bool> {
        // Most sources are older than their clones, which saves a search of all PVs.
        if deleted_source::predates(namesake, clone) {
            return Ok(false);
        }
        let is_earlier_source = |pv: &PersistentVolume| {
            pv::csi_source(pv).is_some()
                && pv::placement(pv, &self.node) == Placement::Elsewhere
                && pv::claim_uid(pv) != namesake.metadata.uid.as_deref()
                && deleted_source::was_bound_for(pv, clone)
        };
        match objects::find(&self.pv_api(), is_earlier_source).await? {
            Some(_) => deleted_source::means_deleted(clone, Some(namesake)),
            None => Ok(false),
        }
    }

    /// Finds the volume of a source's PV. Returns `None` if the PV names no node, and it is not here.
    async fn open_source(
        &self,
        pvc: Option<PersistentVolumeClaim>,
        id: &VolumeId,
        pv: &PersistentVolume,
    ) -> Result<Option<Source>> {
        let Some((pool, volume)) = self.locate_pv(id, pv).await? else {
            ensure!(
                pv::placement(pv, &self.node) != Placement::Here,
                "its source's volume {id} is gone; restore that"
            );
            return Ok(None);
        };
        let record = volume.record;
        Ok(Some(Source { pvc, pool, record }))
    }
}
