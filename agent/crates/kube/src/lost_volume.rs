//! Letting go of volumes whose disk is out of reach, so that their owners can rebuild elsewhere.
//!
//! `kubectl croft` and the unattended Deployment share this; the agents never run it. It deletes objects
//! and no data. The PV goes last, so whatever an interruption leaves is found again through it.

pub mod plan;
pub mod unattended;

use anyhow::Result;
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim, Pod};
use kube::{Api, Client, ResourceExt, api::DeleteParams};
use serde_json::json;

use crate::{
    finalizer,
    objects::{self, Precondition, delete_params, list, read, try_delete, try_patch},
    request::ignore_conflict,
    retry::Waiter,
    saved,
};
use crate::{
    pv,
    pvc::{self, CLONE_FINALIZER, SELECTED_NODE},
};
use croft_model::names::hash;

pub struct Releaser<'a> {
    pub client: &'a Client,
    /// Where the manifests are saved.
    pub namespace: &'a str,
    /// A dead node never confirms that its pods have stopped.
    pub force_pods: bool,
    pub say: &'a (dyn Fn(String) + Sync),
}

impl Releaser<'_> {
    pub async fn release(&self, volume: &PersistentVolume) -> Result<()> {
        let name = volume.name_any();
        let Some(volume) = crate::pv::retain::set_retain(self.client, volume).await? else {
            return Ok(());
        };
        (self.say)(format!("set Retain on {name}"));
        let claim = self.claim_of(&volume).await?;
        let saved = format!("croft-released-{}", hash(&volume.uid().unwrap_or_default()));
        let manifests = [
            ("volume.json", Some(json!(volume))),
            ("claim.json", claim.as_ref().map(|it| json!(it))),
        ];
        let manifests = manifests
            .into_iter()
            .filter_map(|(key, manifest)| Some((key, manifest?)));
        saved::save(self.client, self.namespace, &saved, "released", manifests).await?;

        if let Some(claim) = &claim {
            let (namespace, name) = (claim.namespace().unwrap_or_default(), claim.name_any());
            (self.say)(format!(
                "saved the manifests as ConfigMap {}/{saved}",
                self.namespace
            ));
            try_delete(
                &Api::namespaced(self.client.clone(), &namespace),
                claim,
                delete_params(claim, Precondition::SameUid),
            )
            .await?;
            self.unprotect(claim).await?;
            (self.say)(format!("deleted claim {namespace}/{name}"));
        }
        if let Some(reference) = pv::claim_ref(&volume) {
            let pods = Api::<Pod>::namespaced(self.client.clone(), &reference.namespace);
            let claims =
                Api::<PersistentVolumeClaim>::namespaced(self.client.clone(), &reference.namespace);
            // Once for the pods that hold the claim, and again for any that was made while it was going.
            for last in [false, true] {
                // Pods first: if the old claim is still there afterwards, they cannot be using a successor.
                let listed = list(&pods, "").await?;
                let current = read(&claims, &reference.name).await?;
                let old = current
                    .as_ref()
                    .is_some_and(|it| claim.as_ref().is_some_and(|old| old.uid() == it.uid()));
                for pod in listed.iter().filter(|pod| {
                    plan::must_delete_pod(pod, &reference.name, old, current.is_some())
                }) {
                    let grace_period_seconds = self.force_pods.then_some(0);
                    try_delete(
                        &pods,
                        pod,
                        DeleteParams {
                            grace_period_seconds,
                            ..delete_params(pod, Precondition::SameUid)
                        },
                    )
                    .await?;
                    (self.say)(format!(
                        "deleted pod {}/{}",
                        reference.namespace,
                        pod.name_any()
                    ));
                }
                if let (Some(claim), false) = (&claim, last) {
                    objects::wait_until_gone(&claims, claim).await?;
                }
            }
        }
        crate::pv::retain::delete_keeping_data(self.client, &volume, false).await?;
        (self.say)(format!("deleted PV {name}"));
        Ok(())
    }

    /// Has the scheduler choose a node again.
    pub async fn unselect(&self, claim: &PersistentVolumeClaim) -> Result<()> {
        let namespace = claim.namespace().unwrap_or_default();
        let change = json!({ "metadata": { "annotations": { SELECTED_NODE: null } } });
        let (api, waiter) = (
            Api::namespaced(self.client.clone(), &namespace),
            Waiter::default(),
        );
        while let Some(live) = objects::refresh(&api, claim)
            .await?
            .filter(|it| plan::selected_node(it) == plan::selected_node(claim))
        {
            if try_patch(&api, &live, change.clone()).await?.is_some() {
                (self.say)(format!(
                    "cleared the node selection of claim {namespace}/{}",
                    claim.name_any()
                ));
                break;
            }
            waiter.wait("the claim keeps changing").await?;
        }
        Ok(())
    }

    /// No clone of a lost volume will ever be made, and its node may not be there to say so.
    async fn unprotect(&self, claim: &PersistentVolumeClaim) -> Result<()> {
        let api = Api::namespaced(self.client.clone(), &claim.namespace().unwrap_or_default());
        let waiter = Waiter::default();
        while let Some(live) = objects::refresh(&api, claim)
            .await?
            .filter(pvc::has_clone_finalizer)
        {
            let removal =
                finalizer::remove(&api, &live, &[CLONE_FINALIZER], Precondition::Unchanged);
            ignore_conflict(removal.await)?;
            waiter.wait("the claim keeps changing").await?;
        }
        Ok(())
    }

    async fn claim_of(&self, volume: &PersistentVolume) -> Result<Option<PersistentVolumeClaim>> {
        let Some(reference) = pv::claim_ref(volume) else {
            return Ok(None);
        };
        let claim = read(
            &Api::namespaced(self.client.clone(), &reference.namespace),
            &reference.name,
        )
        .await?;
        Ok(claim.filter(|claim| plan::name_each_other(volume, claim)))
    }
}
