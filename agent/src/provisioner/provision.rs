//! From a waiting claim to a volume and its PV.

use anyhow::{Context, Result};
use k8s_openapi::api::{core::v1::PersistentVolumeClaim, storage::v1::StorageClass};
use kube::{
    Api, ResourceExt,
    api::{Patch, PatchParams, PostParams},
};
use serde_json::json;

use super::{
    Provisioner,
    claim::{self, Refusal, SELECTED_NODE},
    measured, pv,
};
use crate::{
    cluster::call,
    crash::Point,
    names::DRIVER,
    pool::{self, Fault},
    pools::{Hint, roomiest},
    supervisor::blocking,
    volume::{Claim, VolumeId},
};

impl Provisioner {
    pub(super) async fn provision(&self, id: &VolumeId, claim: &Claim) -> Result<()> {
        let Some(claim) = self.live_claim(claim).await?.filter(|live| claim::waits_on(live, &self.node)) else {
            return Ok(());
        };
        let outcome = measured("provision", self.watched(&claim, "ProvisioningFailed", self.create(id, &claim))).await;
        // The scheduler keeps no record of a refusal: only a lower capacity sends it elsewhere.
        self.pools.refresh();
        let Err(error) = outcome else { return Ok(()) };
        // The claim has come back to this node before the rollback of its first attempt was over.
        if let Some(pool::Error { fault: Fault::Deleting(_), .. }) = error.downcast_ref() {
            return self.settle_orphan(id).await.and(Err(error));
        }
        self.events.warning(&claim, "ProvisioningFailed", &error).await;
        match error.downcast_ref() {
            Some(pool::Error { fault, .. }) if fault.rules_out_node() => self.hand_back(&claim).await,
            // Only a new class could change the answer, and the watch reports that.
            _ if error.is::<Refusal>() => Ok(()),
            _ => Err(error),
        }
    }

    /// A crash leaves a record without a PV, which a repeat completes or `settle_orphan` rolls back.
    async fn create(&self, id: &VolumeId, claim: &PersistentVolumeClaim) -> Result<()> {
        let Some(name) = claim::class_name(claim) else { return Ok(()) };
        let class = call("read the StorageClass", Api::<StorageClass>::all(self.client.clone()).get_opt(name)).await?;
        let class = class.with_context(|| format!("StorageClass {name} does not exist; create it"))?;
        // A claim's author can write any annotation, so the class has the last word.
        if class.provisioner != DRIVER {
            return Ok(());
        }
        let pools: Vec<_> = self.pools.iter().collect();
        let names: Vec<_> = pools.iter().map(|pool| pool.name()).collect();
        let (named, request) = claim::plan(id, claim, &class, &self.node, &names)?;
        if call("read the PV", self.volume_api().get_opt(id.as_str())).await?.is_some() {
            return Ok(());
        }

        // An earlier attempt may have begun in another pool, under a class that has since been replaced.
        let begun = if pools.len() > 1 { self.locate(id, Hint::default()).await.ok().flatten() } else { None };
        let choices = begun.map_or_else(|| named.iter().map(|at| pools[*at].clone()).collect(), |(pool, _)| vec![pool]);
        let pool = blocking(move || roomiest(&choices).cloned()).await.context("the class names no pool")?;
        let stored = blocking({
            let pool = pool.clone();
            move || pool.create(&request)
        })
        .await?;

        let volume = pv::build(&stored, &self.node);
        let volume = call("create the PV", self.volume_api().create(&PostParams::default(), &volume)).await?;
        Point::CreatePvCreated.reach_async().await;
        let size = stored.record.limit.bytes;
        let message = format!("Created volume {id} of {size} in pool {} on node {}", stored.pool, self.node.name);
        // A volume that had an earlier PV may hold data, so this one must first be seen Bound.
        if !stored.record.exposed {
            let (id, uid) = (id.clone(), volume.uid().context("the new PV has no UID")?);
            blocking(move || pool.adopt(&id, &uid)).await?;
            Point::CreatePvRecorded.reach_async().await;
        }
        self.events.normal(claim, "ProvisioningSucceeded", &message).await;
        Ok(())
    }

    /// Makes the scheduler choose a node again.
    async fn hand_back(&self, claim: &PersistentVolumeClaim) -> Result<()> {
        let metadata = json!({ "resourceVersion": claim.resource_version(), "annotations": { SELECTED_NODE: null } });
        let (api, patch) =
            (self.claim_api(&claim::reference(claim).namespace), Patch::Merge(json!({ "metadata": metadata })));
        call("hand the claim back", api.patch(&claim.name_any(), &PatchParams::default(), &patch)).await.map(drop)
    }
}
