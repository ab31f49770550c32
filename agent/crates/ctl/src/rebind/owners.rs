//! Checks the owner references of a saved PVC.
//!
//! An owner may have been deleted since the PVC was saved, and the garbage collector would delete a
//! new PVC that names it.

use anyhow::{Error, Result};
use croft_kube::request::call;
use k8s_openapi::{
    api::core::v1::PersistentVolumeClaim, apimachinery::pkg::apis::meta::v1::OwnerReference,
};
use kube::{
    Api, ResourceExt,
    api::DynamicObject,
    core::GroupVersion,
    discovery::{Scope, pinned_kind},
};

use super::is_terminating;
use crate::session::{Session, parse_name};

/// Removes the PVC's owners that are gone, and returns a warning for each. An owner that cannot be
/// checked is removed too: that can only keep the PVC for longer.
pub async fn remove_missing(session: &Session, pvc: &mut PersistentVolumeClaim) -> Vec<String> {
    let namespace = pvc.namespace().unwrap_or_default();
    let owners = pvc.metadata.owner_references.take().unwrap_or_default();

    let mut warnings = Vec::new();
    for owner in owners {
        let dropping = format!("warning: dropping the owner {} {}", owner.kind, owner.name);
        match owner_exists(session, &namespace, &owner).await {
            Ok(true) => pvc.owner_references_mut().push(owner),
            Ok(false) => warnings.push(format!("{dropping}, which is gone")),
            Err(error) => warnings.push(format!("{dropping}: {error:#}")),
        }
    }
    warnings
}

/// Returns true if the owner exists with the same UID, and is not being deleted.
async fn owner_exists(session: &Session, namespace: &str, owner: &OwnerReference) -> Result<bool> {
    // A tenant wrote the API version and the name, and both become part of a URL.
    for part in owner.api_version.split('/') {
        parse_name(part).map_err(Error::msg)?;
    }
    parse_name(&owner.name).map_err(Error::msg)?;

    let group_version: GroupVersion = owner.api_version.parse()?;
    let kind = group_version.with_kind(&owner.kind);
    let discovery = pinned_kind(&session.client, &kind);
    let (resource, capabilities) = call("look up its kind", discovery).await?;
    let api: Api<DynamicObject> = match capabilities.scope {
        Scope::Namespaced => Api::namespaced_with(session.client.clone(), namespace, &resource),
        Scope::Cluster => Api::all_with(session.client.clone(), &resource),
    };

    let Some(live) = call("read it", api.get_metadata_opt(&owner.name)).await? else {
        return Ok(false);
    };
    Ok(live.metadata.uid.as_ref() == Some(&owner.uid) && !is_terminating(&live))
}
