//! From a waiting claim to a volume and its PV.

use std::sync::Arc;

use anyhow::{Context, Result};
use k8s_openapi::api::{core::v1::PersistentVolumeClaim, storage::v1::StorageClass};
use kube::{
    Api, ResourceExt,
    api::{Patch, PatchParams, PostParams},
};
use serde_json::{Value, json};

use super::{Provisioner, measured};
use croft_kube::{
    claim::{self, Refusal, SELECTED_NODE},
    pv,
};
use croft_kube::{cluster::call, task::blocking};
use croft_model::{
    location::LocatedVolume,
    names::DRIVER,
    sync::lock,
    volume::{MIN_XFS, State, VolumeId, VolumeKind},
};
use croft_monitor::most_available;
use croft_pool::{self as pool, Fault, Pool};
use croft_sys::crash::Point;

impl Provisioner {
    pub(super) async fn provision(
        &self,
        id: &VolumeId,
        cached: &PersistentVolumeClaim,
    ) -> Result<()> {
        let Some((claim, class)) = self.confirm(id, cached).await? else {
            return Ok(());
        };
        // A copy may rightly take hours, and no other node could make it.
        let is_clone = claim::source_name(&claim).is_some();
        let work = measured("provision", self.create(id, &claim, class));
        let outcome = if is_clone {
            work.await
        } else {
            self.watched(&claim, "ProvisioningFailed", work).await
        };
        // The scheduler keeps no record of a refusal: only a lower capacity sends it elsewhere.
        self.pools.refresh();
        let Err(error) = outcome else { return Ok(()) };
        // The claim has come back to this node before the rollback of its first attempt was over.
        if let Some(pool::Error {
            fault: Fault::Deleting(_),
            ..
        }) = error.downcast_ref()
        {
            return self.settle_orphan(id).await.and(Err(error));
        }
        self.events
            .warning(&claim, "ProvisioningFailed", &error)
            .await;
        match error.downcast_ref() {
            Some(pool::Error { fault, .. }) if fault.rules_out_node() && !is_clone => {
                self.change_claim(
                    "hand the claim back",
                    &claim,
                    json!({ "annotations": { SELECTED_NODE: null } }),
                )
                .await
            }
            // Only a new class could change the answer, and the watch reports that.
            _ if error.is::<Refusal>() => Ok(()),
            _ => Err(error),
        }
    }

    /// The live claim, if it still waits for a volume here, with its class or what stands in the way.
    async fn confirm(
        &self,
        id: &VolumeId,
        cached: &PersistentVolumeClaim,
    ) -> Result<Option<(PersistentVolumeClaim, Result<StorageClass>)>> {
        let (Some(name), reference) = (claim::class_name(cached), claim::reference(cached)) else {
            return Ok(None);
        };
        // At a first attempt, a PV that the cache lacks costs only an empty volume, which is rolled back.
        let is_first = lock(&self.cache).attempt(cached) && claim::source_name(cached).is_none();
        let (classes, volumes) = (
            Api::<StorageClass>::all(self.client.clone()),
            self.volume_api(),
        );
        let has_volume = async {
            anyhow::Ok(
                !is_first
                    && call("read the PV", volumes.get_opt(id.as_str()))
                        .await?
                        .is_some(),
            )
        };
        let class = call("read the StorageClass", classes.get_opt(name));
        let (claim, class, has_volume) =
            tokio::join!(self.live_claim(&reference), class, has_volume);
        let class = class.and_then(|class| {
            class.with_context(|| format!("StorageClass {name} does not exist; create it"))
        });
        // A claim's author can write any annotation, so the class has the last word.
        if matches!(has_volume, Ok(true))
            || class
                .as_ref()
                .is_ok_and(|class| class.provisioner != DRIVER)
        {
            return Ok(None);
        }
        let waits = |claim: &_| {
            claim::waits_on(claim, &self.node) && claim::class_name(claim) == Some(name)
        };
        Ok(claim?
            .filter(waits)
            .map(|claim| (claim, has_volume.and(class))))
    }

    /// A crash leaves a record without a PV, which a repeat completes or `settle_orphan` rolls back.
    async fn create(
        &self,
        id: &VolumeId,
        claim: &PersistentVolumeClaim,
        class: Result<StorageClass>,
    ) -> Result<()> {
        match self.make(id, claim, &class?).await? {
            Some((pool, stored)) => self.announce(claim, pool, &stored).await,
            None => Ok(()),
        }
    }

    /// `None` for a clone that another node is to make.
    async fn make(
        &self,
        id: &VolumeId,
        claim: &PersistentVolumeClaim,
        class: &StorageClass,
    ) -> Result<Option<(Arc<Pool>, LocatedVolume)>> {
        let pools: Vec<_> = self.pools.iter().collect();
        let names: Vec<_> = pools.iter().map(|pool| pool.name()).collect();
        let (named, request) = claim::plan(id, claim, class, &self.node, &names)?;

        // An earlier attempt may have begun in another pool, under a class that has since been replaced.
        let is_clone = claim::source_name(claim).is_some();
        let named: Vec<_> = named.iter().map(|at| pools[*at].clone()).collect();
        let begun = if pools.len() > 1 || is_clone {
            let (all, id, likely) = (self.pools.clone(), id.clone(), named.clone());
            blocking(move || all.find_earlier_attempt(&id, &likely)).await
        } else {
            None
        };
        let choices = begun.as_ref().map_or(named, |(pool, _)| vec![pool.clone()]);
        match begun {
            // A finished copy has no more need of its source.
            Some((pool, stored)) if is_clone && stored.record.state == State::Complete => {
                Ok(Some((pool, stored)))
            }
            _ if is_clone => self.make_clone(claim, request, choices).await,
            _ => {
                let create = move || {
                    let pool = most_available(&choices).context("the class names no pool")?;
                    anyhow::Ok(Some((pool.clone(), pool.create(&request)?)))
                };
                blocking(create).await
            }
        }
    }

    /// Creates the volume's PV, and notes that in its record.
    async fn announce(
        &self,
        claim: &PersistentVolumeClaim,
        pool: Arc<Pool>,
        stored: &LocatedVolume,
    ) -> Result<()> {
        let (id, volume) = (&stored.record.handle, pv::build(stored, &self.node));
        let volume = call(
            "create the PV",
            self.volume_api().create(&PostParams::default(), &volume),
        )
        .await?;
        Point::CreatePvCreated.reach_async().await;
        let size = stored.record.limit.bytes;
        let mut message = format!(
            "Created volume {id} of {size} in pool {} on node {}",
            stored.pool, self.node.name
        );
        if stored.record.mode == VolumeKind::Image
            && claim::requested(claim)
                .parse()
                .is_ok_and(|asked| MIN_XFS > asked)
        {
            message += ", rounded up to the smallest XFS";
        }
        // A volume that had an earlier PV may hold data, so this one must first be seen Bound.
        if !stored.record.exposed {
            let (id, uid) = (id.clone(), volume.uid().context("the new PV has no UID")?);
            blocking(move || pool.adopt(&id, &uid)).await?;
            Point::CreatePvRecorded.reach_async().await;
        }
        self.events
            .normal(claim, "ProvisioningSucceeded", &message)
            .await;
        Ok(())
    }

    /// Changes its metadata, unless the claim has changed since it was read.
    pub(super) async fn change_claim(
        &self,
        what: &str,
        claim: &PersistentVolumeClaim,
        mut change: Value,
    ) -> Result<()> {
        change["resourceVersion"] = json!(claim.resource_version());
        let (api, patch) = (
            self.claim_api(&claim::reference(claim).namespace),
            Patch::Merge(json!({ "metadata": change })),
        );
        call(
            what,
            api.patch(&claim.name_any(), &PatchParams::default(), &patch),
        )
        .await
        .map(drop)
    }
}
