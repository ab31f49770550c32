//! Assigns a PVC to the node of the snapshot that it names, and restores that snapshot.
//!
//! As for a clone, the node that has the data selects itself. The snapshot controller keeps a
//! VolumeSnapshot for as long as a Pending PVC names it.

use std::sync::Arc;

use anyhow::{Context, Result, bail};
use croft_kube::{
    pvc::{self, SELECTED_NODE},
    task::blocking,
};
use croft_model::{snapshot::Handle, volume::Request};
use croft_monitor::pool_for_copy;
use croft_pool::Pool;
use croft_sys::crash::LaterPoint;
use k8s_openapi::api::core::v1::PersistentVolumeClaim;

use super::{
    plan,
    worker::{Found, Provisioner},
};

impl Provisioner {
    /// Assigns a PVC to this node if its snapshot is here, unless its author has chosen a node.
    pub async fn select_snapshots_node(&self, cached: &PersistentVolumeClaim) -> Result<()> {
        let Some(pvc) = self.live_pvc(&pvc::reference(cached)).await? else {
            return Ok(());
        };
        if !plan::clone::is_assigned_elsewhere(&pvc, &self.node) || pvc::has_node_from_author(&pvc)
        {
            return Ok(());
        }

        let handle = croft_snapshot::resolve(&self.client, &pvc).await?;
        if handle.is_on(&self.node) {
            self.set_selected_node(&pvc, Some(&self.node.name)).await?;
            LaterPoint::RestoreSteered.reach_async().await;
        }
        Ok(())
    }

    /// Restores a PVC's snapshot into one of `pools`.
    ///
    /// Returns `None` if the snapshot is on another node, whose agent is about to take the PVC.
    pub async fn restore(
        &self,
        pvc: &PersistentVolumeClaim,
        request: Request,
        pools: Vec<Arc<Pool>>,
    ) -> Result<Option<Found>> {
        let handle = croft_snapshot::resolve(&self.client, pvc).await?;
        let node = &handle.topology;
        if !handle.is_on(&self.node) && pvc::has_node_from_author(pvc) {
            bail!(
                "its snapshot is on node {node} and can be restored only there, but the claim was \
                 created for this node; use a StorageClass with placement: consumer, or to restore \
                 it there, remove its annotation {SELECTED_NODE}"
            );
        }

        let message = format!(
            "The claim is restored on node {node}, which has its snapshot. A pod that must run on \
             another node stays Pending; if the claim does, check that node's agent"
        );
        self.events.normal(pvc, "Provisioning", &message).await;
        if !handle.is_on(&self.node) {
            return Ok(None);
        }

        let snapshot_pool = self.pool_of_snapshot(handle.clone()).await?;
        blocking(move || {
            let pool = pool_for_copy(&pools, &snapshot_pool).context("the class names no pool")?;
            let volume = pool.restore_snapshot(&request, &snapshot_pool, &handle.id)?;
            Ok(Some((pool.clone(), volume)))
        })
        .await
    }

    /// Returns the pool that has one of this node's snapshots.
    pub async fn pool_of_snapshot(&self, handle: Handle) -> Result<Arc<Pool>> {
        let pools = self.pools.clone();
        let id = handle.id.clone();
        let found = blocking(move || pools.locate_snapshot(&id)).await?;
        let (pool, _) =
            found.with_context(|| format!("its snapshot {handle} is gone; restore another"))?;
        Ok(pool)
    }
}
