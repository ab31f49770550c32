//! A saved claim's owners may have gone since, and the garbage collector would delete a claim that names one.

use anyhow::Result;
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

use crate::session::Session;

/// Removes the PVC's owners that are gone, and returns a warning for each. An owner that cannot be
/// checked is dropped too: that can only keep the PVC for longer.
pub async fn drop_departed(session: &Session, claim: &mut PersistentVolumeClaim) -> Vec<String> {
    let namespace = claim.namespace().unwrap_or_default();
    let mut warnings = Vec::new();
    for owner in claim.metadata.owner_references.take().unwrap_or_default() {
        match stays(session, &namespace, &owner).await {
            Ok(true) => claim.owner_references_mut().push(owner),
            Ok(false) => warnings.push(format!(
                "warning: dropping the owner {} {}, which is gone",
                owner.kind, owner.name
            )),
            Err(error) => warnings.push(format!(
                "warning: dropping the owner {} {}: {error:#}",
                owner.kind, owner.name
            )),
        }
    }
    warnings
}

async fn stays(session: &Session, namespace: &str, owner: &OwnerReference) -> Result<bool> {
    // A tenant wrote these, and they become part of a URL.
    for part in owner.api_version.split('/').chain([owner.name.as_str()]) {
        crate::session::name(part).map_err(anyhow::Error::msg)?;
    }
    let kind = owner
        .api_version
        .parse::<GroupVersion>()?
        .with_kind(&owner.kind);
    let (resource, traits) = call("look up its kind", pinned_kind(&session.client, &kind)).await?;
    let api: Api<DynamicObject> = match traits.scope {
        Scope::Namespaced => Api::namespaced_with(session.client.clone(), namespace, &resource),
        Scope::Cluster => Api::all_with(session.client.clone(), &resource),
    };
    let live = call("read it", api.get_metadata_opt(&owner.name))
        .await?
        .map(|live| live.metadata);
    Ok(live.is_some_and(|live| {
        live.uid.as_ref() == Some(&owner.uid) && live.deletion_timestamp.is_none()
    }))
}
