//! Deletes the PVC, pods and PV of a volume whose disk is lost, so its owner can rebuild elsewhere.
//!
//! `kubectl croft` and the `autoRelease` Deployment run this, and a node's agent never does. It
//! deletes API objects and no data. The PV goes last, so whatever an interruption leaves behind is
//! found again through the PV.

pub mod plan;
pub mod unattended;

use anyhow::Result;
use croft_model::{names::hash, volume::ClaimRef};
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim, Pod};
use kube::{Api, Client, ResourceExt};
use serde_json::json;

use crate::{
    finalizer,
    objects::{self, Precondition},
    pv::{self, retain},
    pvc::{CLONE_FINALIZER, SELECTED_NODE},
    request::ignore_conflict,
    retry::Waiter,
    saved,
    snapshot::SOURCE_FINALIZER,
};

/// Carries out `release-node`, `replace-pool` and `auto-release`, one object at a time.
pub struct Releaser<'a> {
    pub client: &'a Client,
    /// The namespace in which the deleted manifests are saved.
    pub namespace: &'a str,
    /// Delete pods with no grace period. A dead node never confirms that its pods have stopped.
    pub force_pods: bool,
    /// Receives a line for each change that is made.
    pub say: &'a (dyn Fn(String) + Sync),
}

impl Releaser<'_> {
    /// Sets Retain on a PV, saves the manifests, and deletes its PVC, the PVC's pods and the PV.
    pub async fn release(&self, pv: &PersistentVolume) -> Result<()> {
        let name = pv.name_any();
        let Some(pv) = retain::set_retain(self.client, pv).await? else {
            return Ok(());
        };
        (self.say)(format!("set Retain on {name}"));

        let pvc = self.pvc_of(&pv).await?;
        let saved_as = self.save_manifests(&pv, pvc.as_ref()).await?;
        if let Some(pvc) = &pvc {
            (self.say)(format!("saved the manifests as ConfigMap {saved_as}"));
            self.delete_pvc(pvc).await?;
        }

        if let Some(claim) = pv::claim_ref(&pv) {
            self.delete_pods(&claim, pvc.as_ref()).await?;
            if let Some(pvc) = &pvc {
                objects::wait_until_gone(&self.api_of(pvc), pvc).await?;
            }
            // A controller may have made another pod while the PVC was terminating.
            self.delete_pods(&claim, pvc.as_ref()).await?;
        }

        retain::delete_keeping_data(self.client, &pv, false).await?;
        (self.say)(format!("deleted PV {name}"));
        Ok(())
    }

    /// Clears an unbound PVC's selected node, so that the scheduler chooses again.
    pub async fn unselect(&self, pvc: &PersistentVolumeClaim) -> Result<()> {
        let api = self.api_of(pvc);
        let waiter = Waiter::default();
        while let Some(live) = objects::refresh(&api, pvc).await?
            && plan::awaited_node(&live) == plan::awaited_node(pvc)
        {
            let change = json!({ "metadata": { "annotations": { SELECTED_NODE: null } } });
            if objects::try_patch(&api, &live, change).await?.is_some() {
                let name = full_name(pvc);
                (self.say)(format!("cleared the node selection of claim {name}"));
                break;
            }
            waiter.wait("the claim keeps changing").await?;
        }
        Ok(())
    }

    /// Reads the PV's PVC, unless that is gone or has turned to another PV.
    async fn pvc_of(&self, pv: &PersistentVolume) -> Result<Option<PersistentVolumeClaim>> {
        let Some(claim) = pv::claim_ref(pv) else {
            return Ok(None);
        };
        let api = Api::namespaced(self.client.clone(), &claim.namespace);
        let pvc = objects::read(&api, &claim.name).await?;
        Ok(pvc.filter(|pvc| plan::name_each_other(pv, pvc)))
    }

    /// Saves the manifests in a ConfigMap, and returns its namespace and name.
    async fn save_manifests(
        &self,
        pv: &PersistentVolume,
        pvc: Option<&PersistentVolumeClaim>,
    ) -> Result<String> {
        let name = format!("croft-released-{}", hash(&pv.uid().unwrap_or_default()));
        let mut manifests = vec![("volume.json", json!(pv))];
        if let Some(pvc) = pvc {
            manifests.push(("claim.json", json!(pvc)));
        }
        saved::save(self.client, self.namespace, &name, "released", manifests).await?;
        Ok(format!("{}/{name}", self.namespace))
    }

    async fn delete_pvc(&self, pvc: &PersistentVolumeClaim) -> Result<()> {
        let api = self.api_of(pvc);
        let params = objects::delete_params(pvc, Precondition::SameUid);
        objects::try_delete(&api, pvc, params).await?;

        // No clone or snapshot of a lost volume will ever be made, so nothing else may remove the
        // finalizers that wait for one.
        let names = [CLONE_FINALIZER, SOURCE_FINALIZER];
        let waiter = Waiter::default();
        while let Some(live) = objects::refresh(&api, pvc).await?
            && names.iter().any(|name| finalizer::has(&live, name))
        {
            let removal = finalizer::remove(&api, &live, &names, Precondition::Unchanged);
            ignore_conflict(removal.await)?;
            waiter.wait("the claim keeps changing").await?;
        }
        (self.say)(format!("deleted claim {}", full_name(pvc)));
        Ok(())
    }

    /// Deletes the pods that hold or wait for `old_pvc`, and spares those of its successor.
    async fn delete_pods(
        &self,
        claim: &ClaimRef,
        old_pvc: Option<&PersistentVolumeClaim>,
    ) -> Result<()> {
        let pod_api = Api::<Pod>::namespaced(self.client.clone(), &claim.namespace);
        let pvc_api =
            Api::<PersistentVolumeClaim>::namespaced(self.client.clone(), &claim.namespace);
        // List the pods first. If the old PVC still exists afterwards, none of them can be using a
        // new PVC of the same name.
        let pods = objects::list(&pod_api, "").await?;
        let live_pvc = objects::read(&pvc_api, &claim.name).await?;
        let old_pvc_exists = match (&live_pvc, old_pvc) {
            (Some(live), Some(old)) => live.uid() == old.uid(),
            _ => false,
        };

        for pod in &pods {
            if plan::must_delete_pod(pod, &claim.name, old_pvc_exists, live_pvc.is_some()) {
                let mut params = objects::delete_params(pod, Precondition::SameUid);
                params.grace_period_seconds = self.force_pods.then_some(0);
                objects::try_delete(&pod_api, pod, params).await?;
                (self.say)(format!("deleted pod {}", full_name(pod)));
            }
        }
        Ok(())
    }

    fn api_of(&self, pvc: &PersistentVolumeClaim) -> Api<PersistentVolumeClaim> {
        Api::namespaced(self.client.clone(), &pvc.namespace().unwrap_or_default())
    }
}

/// Returns `namespace/name`.
fn full_name(object: &impl ResourceExt) -> String {
    let namespace = object.namespace().unwrap_or_default();
    format!("{namespace}/{}", object.name_any())
}
