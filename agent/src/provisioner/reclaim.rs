//! Carrying out what a PV's state calls for, and settling volumes that have no PV.

use std::sync::Arc;

use anyhow::{Result, anyhow};
use k8s_openapi::api::core::v1::PersistentVolume;
use kube::{
    ResourceExt,
    api::{Patch, PatchParams},
};
use serde_json::{Value, json};
use tokio::time::timeout;

use super::{Provisioner, SLOW, TURN, if_slow, measured};
use croft_kube::{
    claim,
    pv::{self, FINALIZER, Holding, Obstacle, Placement, Step},
};
use croft_kube::{
    cluster::{call, exactly, unless_gone},
    task::blocking,
};
use croft_model::{
    location::PoolRef,
    sync::lock,
    volume::{Record, State, VolumeId},
};
use croft_pool::{self as pool, DeleteReason, Fault, Pool};
use croft_sys::crash::Point;

const FAILED: &str = "VolumeFailedDelete";

impl Provisioner {
    pub(super) async fn tend(
        &self,
        id: &VolumeId,
        volume: &PersistentVolume,
        all: &[PersistentVolume],
    ) -> Result<()> {
        let mut found = self.locate_for(id, volume).await;
        let plan = |found: &Result<Option<(_, croft_model::location::LocatedVolume)>>| {
            let holding = match found {
                Ok(Some((_, stored))) => Holding::Present(&stored.record),
                Ok(None) => Holding::Gone,
                Err(_) => Holding::Unknown,
            };
            pv::plan(volume, all, holding, &self.node)
        };
        if let (Step::Adopt, Ok(Some((pool, stored)))) = (plan(&found), &found) {
            let (pool, handle, uid) = (pool.clone(), id.clone(), volume.uid().unwrap_or_default());
            // A PV made by hand may state more than the limit, and its claim would never ask for the difference.
            let stated = pv::capacity(volume).filter(|stated| *stated > stored.record.limit.bytes);
            let adopt = move || {
                stated.map(|size| pool.grow(&handle, size)).transpose()?;
                pool.adopt(&handle, &uid)
            };
            if let Err(error) = blocking(adopt).await.map_err(anyhow::Error::from) {
                if stated.is_some() {
                    self.events
                        .warning(volume, "VolumeResizeFailed", &error)
                        .await;
                }
                return Err(error);
            }
            found = self.locate_for(id, volume).await;
        }

        let (outcome, retry) = match (plan(&found), found) {
            (Step::Nothing, Ok(Some((pool, stored)))) => {
                if let (id, Some((claim, policy))) = (id.clone(), pv::news(volume, &stored.record))
                {
                    blocking(move || pool.update_claim(&id, claim, policy)).await?;
                }
                return self.undo_false_starts(&stored).await;
            }
            (Step::AddFinalizer, _) => return self.set_finalizer(volume, true).await,
            (Step::DropFinalizer, _) => return self.set_finalizer(volume, false).await,
            (Step::Retire, _) => (self.retire(volume).await, true),
            (Step::Destroy, Ok(Some((pool, stored)))) => (
                measured("delete", self.destroy(pool, &stored.record, volume)).await,
                true,
            ),
            (Step::Hold(Obstacle::Unreadable), Err(error)) => {
                (measured("delete", async { Err(error) }).await, true)
            }
            (Step::Hold(Obstacle::Stranger), _) => {
                let error = anyhow!(
                    "volume {id} is kept, because this PV was never seen Bound to it and may be a restored copy; \
                     to use the data, remove spec.claimRef.uid so that a claim can bind"
                );
                (Err(error), false)
            }
            (Step::Hold(Obstacle::Shared), _) => {
                let error = anyhow!(
                    "volume {id} is kept, because another PV names it too; set Retain on the PV to drop"
                );
                (Err(error), false)
            }
            // A PV seen Bound while its disk is away must still be adopted once the disk is back.
            (_, Err(error)) if pv::placement(volume, &self.node) == Placement::Here => {
                return Err(error);
            }
            _ => return Ok(()),
        };
        if let Err(error) = &outcome {
            self.events.warning(volume, FAILED, error).await;
        }
        if retry { outcome } else { Ok(()) }
    }

    async fn destroy(
        &self,
        pool: Arc<Pool>,
        record: &Record,
        cached: &PersistentVolume,
    ) -> Result<()> {
        let (api, name, owner) = (self.volume_api(), cached.name_any(), pv::claim(cached));
        let claim = async {
            if let Some(owner) = &owner {
                self.live_claim(owner).await
            } else {
                Ok(None)
            }
        };
        let (live, claim) = tokio::try_join!(call("read the PV", api.get_opt(&name)), claim)?;
        let all = lock(&self.cache).volumes(&record.handle);
        // If the live PV says otherwise, the watch is about to bring that news.
        let confirmed = |live: &_| {
            pv::claim(live) == owner
                && pv::plan(live, &all, Holding::Present(record), &self.node) == Step::Destroy
        };
        let Some(live) = live.filter(confirmed) else {
            return Ok(());
        };
        // The phase also lags when someone points a Released PV at a new claim.
        if claim
            .is_some_and(|claim| claim::volume_name(&claim).is_none_or(|bound_to| bound_to == name))
        {
            return Ok(());
        }
        Point::DeleteConfirmed.reach_async().await;
        let deletion = self.delete(
            pool,
            &record.handle,
            DeleteReason::Released(live.uid().unwrap_or_default()),
        );
        let slow = format!(
            "the deletion has run for {SLOW:?}; with few files, check that its pool's disk answers"
        );
        if_slow(deletion, self.events.normal(&live, "VolumeDelete", &slow)).await?;
        self.retire(&live).await
    }

    /// Deletes a PV whose data is gone.
    async fn retire(&self, volume: &PersistentVolume) -> Result<()> {
        if volume.metadata.deletion_timestamp.is_none() {
            let params = exactly(volume, true);
            unless_gone(
                call(
                    "delete the PV",
                    self.volume_api().delete(&volume.name_any(), &params),
                )
                .await,
            )?;
            Point::DeletePvDeleted.reach_async().await;
        }
        if pv::is_guarded(volume) {
            // On no condition but the UID, as Kubernetes takes its own finalizer off at the same moment.
            let metadata =
                json!({ "uid": volume.uid(), "$deleteFromPrimitiveList/finalizers": [FINALIZER] });
            self.patch_finalizers(volume, &Patch::Strategic(json!({ "metadata": metadata })))
                .await?;
        }
        lock(&self.cache).retire(volume);
        Ok(())
    }

    /// Fails if the PV has changed since it was read, so a stale cache can do no harm.
    async fn set_finalizer(&self, volume: &PersistentVolume, present: bool) -> Result<()> {
        let others = volume
            .finalizers()
            .iter()
            .map(String::as_str)
            .filter(|name| *name != FINALIZER);
        let finalizers: Vec<_> = others.chain(present.then_some(FINALIZER)).collect();
        let metadata =
            json!({ "resourceVersion": volume.resource_version(), "finalizers": finalizers });
        self.patch_finalizers(volume, &Patch::Merge(json!({ "metadata": metadata })))
            .await
    }

    async fn patch_finalizers(
        &self,
        volume: &PersistentVolume,
        patch: &Patch<Value>,
    ) -> Result<()> {
        let (api, name, params) = (self.volume_api(), volume.name_any(), PatchParams::default());
        unless_gone(
            call(
                "change the PV's finalizer",
                api.patch(&name, &params, patch),
            )
            .await,
        )
    }

    /// A volume with no PV is kept, unless its deletion had begun or is due, or nobody ever had it.
    pub(super) async fn settle_orphan(&self, id: &VolumeId) -> Result<()> {
        // The pool's monitor reports what cannot be read, and the next resync looks again.
        let Ok(Some((pool, stored))) = self.locate(id, PoolRef::default()).await else {
            return Ok(());
        };
        let (begun, now) = (
            stored.record.state == State::Deleting,
            croft_model::clock::now(),
        );
        if begun || stored.record.expires_at().is_some_and(|end| end <= now) {
            let _permit = self.deleters(Some(&stored.pool)).acquire().await?;
            return Ok(self
                .delete(
                    pool,
                    id,
                    if begun {
                        DeleteReason::Resumed
                    } else {
                        DeleteReason::Expired(now)
                    },
                )
                .await?);
        }
        if stored.record.exposed || stored.record.is_standalone() {
            return self.undo_false_starts(&stored).await;
        }
        let claim = self.live_claim(&stored.record.origin.claim).await?;
        let volume = call("read the PV", self.volume_api().get_opt(id.as_str())).await?;
        if claim.is_some_and(|claim| claim::waits_on(&claim, &self.node))
            || volume
                .is_some_and(|volume| pv::placement(&volume, &self.node) != Placement::Elsewhere)
        {
            return Ok(());
        }
        self.roll_back(pool, id).await
    }

    /// Rolls back the attempts in pools that were away when the volume was made.
    async fn undo_false_starts(&self, made: &croft_model::location::LocatedVolume) -> Result<()> {
        for pool in self.pools.abandoned_attempts(made) {
            // If that disk hangs, the roll-back goes on alone, and holds up no work on the volume itself.
            let late = anyhow!(
                "pool {} is slow to give up an earlier attempt at the volume",
                pool.name()
            );
            timeout(TURN, self.roll_back(pool, &made.record.handle))
                .await
                .map_err(|_| late)??;
        }
        Ok(())
    }

    async fn roll_back(&self, pool: Arc<Pool>, id: &VolumeId) -> Result<()> {
        match self.delete(pool, id, DeleteReason::Abandoned).await {
            Err(pool::Error {
                fault: Fault::Kept(..),
                ..
            }) => Ok(()),
            other => Ok(other?),
        }
    }

    async fn delete(
        &self,
        pool: Arc<Pool>,
        id: &VolumeId,
        warrant: DeleteReason,
    ) -> Result<(), pool::Error> {
        let id = id.clone();
        blocking(move || pool.delete(&id, &warrant))
            .await
            .inspect(|()| self.pools.refresh())
    }
}
