//! Keeps, deletes or rolls back a volume that has no PV.

use std::sync::Arc;

use anyhow::{Result, anyhow};
use croft_kube::{objects, task::blocking};
use croft_model::{
    clock,
    location::{LocatedVolume, PoolRef},
    pool_error::Fault,
    volume::VolumeId,
};
use croft_pool::{DeleteReason, Pool};
use tokio::time::timeout;

use super::{
    plan::{self, failure::pool_fault, reclaim::OrphanStep},
    worker::{Found, PERMIT_TIMEOUT, Provisioner},
};

impl Provisioner {
    /// Reconciles whatever the pools hold for a handle that no cached PV names.
    pub async fn reconcile_orphan(&self, id: &VolumeId) -> Result<()> {
        // A pool that cannot be read is reported by its monitor, and the next resync tries again.
        let Ok(Some((pool, volume))) = self.locate(id, PoolRef::default()).await else {
            return Ok(());
        };
        let now = clock::now();
        let reason = match plan::reclaim::orphan_step(&volume.record, now) {
            OrphanStep::Keep => return self.roll_back_abandoned_attempts(&volume).await,
            OrphanStep::RollBackIfAbandoned => {
                return self.roll_back_if_abandoned((pool, volume)).await;
            }
            OrphanStep::ResumeDeletion => DeleteReason::Resumed,
            OrphanStep::DeleteExpired => DeleteReason::Expired(now),
        };
        let _permit = self.deletion_permit(Some(&volume.pool)).await?;
        // The wait for a permit can be long, and someone may have made a PV to get the volume back.
        if matches!(reason, DeleteReason::Expired(_)) && self.has_pv(id).await? {
            return Ok(());
        }
        self.delete_data(pool, id, reason).await
    }

    async fn roll_back_if_abandoned(&self, (pool, volume): Found) -> Result<()> {
        let id = &volume.record.handle;
        let pvc = self.live_pvc(&volume.record.origin.claim).await?;
        let pv = objects::read(&self.pv_api(), id.as_str()).await?;
        if plan::reclaim::is_abandoned(pvc.as_ref(), pv.as_ref(), &self.node) {
            self.roll_back(pool, id).await?;
        }
        Ok(())
    }

    /// Rolls back earlier attempts at this volume, in pools that were away when it was made.
    pub async fn roll_back_abandoned_attempts(&self, volume: &LocatedVolume) -> Result<()> {
        for pool in self.pools.abandoned_attempts(volume) {
            let slow = anyhow!(
                "pool {} is slow to give up an earlier attempt at the volume",
                pool.name()
            );
            // If that pool's disk hangs, the rollback goes on alone and blocks no other work.
            let rollback = self.roll_back(pool, &volume.record.handle);
            timeout(PERMIT_TIMEOUT, rollback)
                .await
                .unwrap_or(Err(slow))?;
        }
        Ok(())
    }

    /// Deletes a volume that never had a PV. The pool keeps one that was used or holds data.
    async fn roll_back(&self, pool: Arc<Pool>, id: &VolumeId) -> Result<()> {
        match self.delete_data(pool, id, DeleteReason::Abandoned).await {
            Err(error) if matches!(pool_fault(&error), Some(Fault::Kept(..))) => Ok(()),
            outcome => outcome,
        }
    }

    /// Deletes a volume from its pool, and has the freed capacity published.
    pub async fn delete_data(
        &self,
        pool: Arc<Pool>,
        id: &VolumeId,
        reason: DeleteReason,
    ) -> Result<()> {
        let id = id.clone();
        blocking(move || pool.delete(&id, &reason)).await?;
        self.pools.refresh();
        Ok(())
    }
}
