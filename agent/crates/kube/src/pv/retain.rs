//! Deletes a PV and keeps its data, whether or not the PV's node is there to help.

use anyhow::{Result, bail, ensure};
use k8s_openapi::api::core::v1::PersistentVolume;
use kube::{Api, Client, ResourceExt};
use serde_json::json;

use super::{FINALIZER, claim_uid, reclaim_policy_or_default};
use crate::{
    finalizer,
    objects::{self, Precondition},
    request::ignore_conflict,
    retry::Waiter,
};

/// Kubernetes' own finalizer, which keeps a deleted PV for as long as it is Bound.
const PV_PROTECTION: &str = "kubernetes.io/pv-protection";

/// Returns true for a PV's finalizer that croft or Kubernetes removes.
pub fn is_ordinary_finalizer(name: &str) -> bool {
    name == FINALIZER || name == PV_PROTECTION
}

/// Sets the PV's reclaim policy to Retain, and returns the PV, or `None` if it is gone.
///
/// The policy counts as set only once a separate read shows it, since a webhook may undo it.
pub async fn set_retain(
    client: &Client,
    pv: &PersistentVolume,
) -> Result<Option<PersistentVolume>> {
    let api = Api::all(client.clone());
    let name = pv.name_any();
    let waiter = Waiter::default();
    let mut was_patched = false;
    while let Some(live) = objects::refresh(&api, pv).await? {
        let policy = reclaim_policy_or_default(&live);
        if policy == "Retain" {
            return Ok(Some(live));
        }
        ensure!(
            !was_patched,
            "PV {name} was set to Retain, but something keeps it at {policy}"
        );

        let change = json!({ "spec": { "persistentVolumeReclaimPolicy": "Retain" } });
        was_patched = objects::try_patch(&api, &live, change).await?.is_some();
        if !was_patched {
            waiter.wait(&format!("PV {name} keeps changing")).await?;
        }
    }
    Ok(None)
}

/// Deletes a PV with Retain in force, and removes croft's finalizer in place of its node's agent.
///
/// With `even_if_bound`, Kubernetes' protection of a Bound PV is removed too. Without it, the PV
/// must still name the PVC that it named when it was read.
pub async fn delete_keeping_data(
    client: &Client,
    pv: &PersistentVolume,
    even_if_bound: bool,
) -> Result<()> {
    let api = Api::all(client.clone());
    let name = pv.name_any();
    let removable: &[&str] = if even_if_bound {
        &[FINALIZER, PV_PROTECTION]
    } else {
        &[FINALIZER]
    };

    let waiter = Waiter::default();
    while let Some(live) = set_retain(client, pv).await? {
        if live.metadata.deletion_timestamp.is_none() {
            if !even_if_bound && claim_uid(&live) != claim_uid(pv) {
                bail!("PV {name} has just been given to another claim, so it is left alone");
            }
            let params = objects::delete_params(&live, Precondition::Unchanged);
            objects::try_delete(&api, &live, params).await?;
        } else if removable.iter().any(|name| finalizer::has(&live, name)) {
            let removal = finalizer::remove(&api, &live, removable, Precondition::Unchanged);
            ignore_conflict(removal.await)?;
        }

        let finalizers = live.finalizers().join(", ");
        let problem = format!("PV {name} is still held by the finalizers {finalizers}");
        waiter.wait(&problem).await?;
    }
    Ok(())
}
