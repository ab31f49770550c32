//! Letting go of volumes whose disk is out of reach, so that their owners can rebuild elsewhere.
//!
//! `kubectl croft` and the unattended Deployment share this; the agents never run it. It deletes objects
//! and no data. The PV goes last, so whatever an interruption leaves is found again through it.

pub mod objects;
pub mod plan;
pub mod unattended;

use anyhow::Result;
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim, Pod};
use kube::{Api, Client, ResourceExt, api::DeleteParams};
use serde_json::json;

use self::objects::{delete, exactly, list, patch, read};
use crate::{
    claim::{self, CLONING, SELECTED_NODE},
    pv,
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
        let Some(volume) = objects::retain(self.client, volume).await? else {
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
        objects::save(self.client, self.namespace, &saved, "released", manifests).await?;

        if let Some(claim) = &claim {
            let (namespace, name) = (claim.namespace().unwrap_or_default(), claim.name_any());
            (self.say)(format!(
                "saved the manifests as ConfigMap {}/{saved}",
                self.namespace
            ));
            delete(
                &Api::namespaced(self.client.clone(), &namespace),
                claim,
                exactly(claim, false),
            )
            .await?;
            self.unprotect(claim).await?;
            (self.say)(format!("deleted claim {namespace}/{name}"));
        }
        if let Some(reference) = pv::claim(&volume) {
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
                for pod in listed
                    .iter()
                    .filter(|pod| plan::must_go(pod, &reference.name, old, current.is_some()))
                {
                    let grace_period_seconds = self.force_pods.then_some(0);
                    delete(
                        &pods,
                        pod,
                        DeleteParams {
                            grace_period_seconds,
                            ..exactly(pod, false)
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
                    objects::await_gone(&claims, claim).await?;
                }
            }
        }
        objects::remove_volume(self.client, &volume, false).await?;
        (self.say)(format!("deleted PV {name}"));
        Ok(())
    }

    /// Has the scheduler choose a node again.
    pub async fn unselect(&self, claim: &PersistentVolumeClaim) -> Result<()> {
        let namespace = claim.namespace().unwrap_or_default();
        let change = json!({ "metadata": { "annotations": { SELECTED_NODE: null } } });
        let (api, patience) = (
            Api::namespaced(self.client.clone(), &namespace),
            objects::Patience::default(),
        );
        while let Some(live) = objects::refresh(&api, claim)
            .await?
            .filter(|it| plan::selection(it) == plan::selection(claim))
        {
            if patch(&api, &live, change.clone()).await?.is_some() {
                (self.say)(format!(
                    "cleared the node selection of claim {namespace}/{}",
                    claim.name_any()
                ));
                break;
            }
            patience.wait("the claim keeps changing").await?;
        }
        Ok(())
    }

    /// No clone of a lost volume will ever be made, and its node may not be there to say so.
    async fn unprotect(&self, claim: &PersistentVolumeClaim) -> Result<()> {
        let api = Api::namespaced(self.client.clone(), &claim.namespace().unwrap_or_default());
        let patience = objects::Patience::default();
        while let Some(live) = objects::refresh(&api, claim)
            .await?
            .filter(claim::is_protected)
        {
            let finalizers: Vec<_> = live
                .finalizers()
                .iter()
                .filter(|name| *name != CLONING)
                .collect();
            if patch(
                &api,
                &live,
                json!({ "metadata": { "finalizers": finalizers } }),
            )
            .await?
            .is_none()
            {
                patience.wait("the claim keeps changing").await?;
            }
        }
        Ok(())
    }

    async fn claim_of(&self, volume: &PersistentVolume) -> Result<Option<PersistentVolumeClaim>> {
        let Some(reference) = pv::claim(volume) else {
            return Ok(None);
        };
        let claim = read(
            &Api::namespaced(self.client.clone(), &reference.namespace),
            &reference.name,
        )
        .await?;
        Ok(claim.filter(|claim| plan::belong_together(volume, claim)))
    }
}
