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
    pvc::{self, CLONE_FINALIZER},
    task::blocking,
};
use croft_model::volume::{Record, Request};
use croft_monitor::most_available;
use croft_pool::Pool;
use croft_sys::crash::Point;
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kube::ResourceExt;

use super::{
    plan::{self, clone::Step},
    worker::{Found, Provisioner},
};

/// A clone's source, on this node.
struct Source {
    pvc: PersistentVolumeClaim,
    pool: Arc<Pool>,
    record: Record,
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
        request: Request,
        pools: Vec<Arc<Pool>>,
    ) -> Result<Option<Found>> {
        let Some(source) = self.find_source(clone).await? else {
            let message = "The clone is made on its source's node; \
                           if it stays Pending, check that node's agent";
            self.events.normal(clone, "Provisioning", message).await;
            return Ok(None);
        };

        let step = plan::clone::step(clone, &request, &source.pvc, &source.record)?;
        if step == Step::ProtectThenCopy {
            let api = self.pvc_api(&source.pvc);
            finalizer::add(&api, &source.pvc, CLONE_FINALIZER, Precondition::Unchanged).await?;
            Point::CloneSourceProtected.reach_async().await;
        }
        let message = format!(
            "Cloning claim {}, which cannot be deleted, or mounted during a copy, until then",
            source.pvc.name_any()
        );
        self.events.normal(clone, "Provisioning", &message).await;

        blocking(move || {
            // Prefer the source's pool, because reflinks work only within one filesystem.
            let same_pool = pools.iter().find(|pool| Arc::ptr_eq(pool, &source.pool));
            let pool = same_pool
                .or_else(|| most_available(&pools))
                .context("the class names no pool")?;
            let copy = pool.create_from(&request, &source.pool, &source.record.handle)?;
            Ok(Some((pool.clone(), copy)))
        })
        .await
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

    /// Reads a clone's source live, and returns `None` if it is on another node.
    async fn find_source(&self, clone: &PersistentVolumeClaim) -> Result<Option<Source>> {
        let name = pvc::source_name(clone).context("the claim names no source")?;
        let pvc = objects::read(&self.pvc_api(clone), name)
            .await?
            .with_context(|| format!("its source, claim {name}, does not exist; check the name"))?;
        let pv = match pvc::volume_name(&pvc) {
            Some(pv_name) => objects::read(&self.pv_api(), pv_name).await?,
            None => None,
        };
        let (id, pv) = plan::clone::source_volume(&pvc, pv)?;

        let placement = pv::placement(&pv, &self.node);
        if placement == Placement::Elsewhere {
            return Ok(None);
        }
        let Some((pool, volume)) = self.locate_pv(&id, &pv).await? else {
            ensure!(
                placement != Placement::Here,
                "its source's volume {id} is gone; restore that"
            );
            return Ok(None);
        };
        let record = volume.record;
        Ok(Some(Source { pvc, pool, record }))
    }
}
