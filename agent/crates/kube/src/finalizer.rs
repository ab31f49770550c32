//! Adds and removes finalizers. No other code patches them.
//!
//! Both use a strategic merge patch, which names a finalizer by its value. A JSON Patch would name
//! it by its index, which changes when Kubernetes removes a finalizer of its own.

use anyhow::Result;
use kube::{Api, Resource, ResourceExt, api::Patch};
use serde_json::{Value, json};

use crate::{
    objects::{Object, Precondition, send_patch},
    request::ignore_not_found,
};

/// Returns true if the object has this finalizer.
pub fn has(object: &impl Resource, finalizer: &str) -> bool {
    object.finalizers().iter().any(|name| name == finalizer)
}

/// Adds a finalizer. Fails if the object is gone, since the finalizer then protects nothing.
pub async fn add<K: Object>(
    api: &Api<K>,
    object: &K,
    finalizer: &str,
    precondition: Precondition,
) -> Result<()> {
    let mut metadata = metadata_for(object, precondition);
    metadata["finalizers"] = json!([finalizer]);
    send(api, object, metadata).await
}

/// Removes finalizers, and leaves all others. Succeeds if the object is gone.
pub async fn remove<K: Object>(
    api: &Api<K>,
    object: &K,
    finalizers: &[&str],
    precondition: Precondition,
) -> Result<()> {
    let mut metadata = metadata_for(object, precondition);
    metadata["$deleteFromPrimitiveList/finalizers"] = json!(finalizers);
    ignore_not_found(send(api, object, metadata).await)
}

/// Returns the metadata that makes the API server check the precondition.
fn metadata_for(object: &impl Resource, precondition: Precondition) -> Value {
    match precondition {
        Precondition::SameUid => json!({ "uid": object.uid() }),
        Precondition::Unchanged => json!({ "resourceVersion": object.resource_version() }),
    }
}

async fn send<K: Object>(api: &Api<K>, object: &K, metadata: Value) -> Result<()> {
    let patch = Patch::Strategic(json!({ "metadata": metadata }));
    send_patch(api, object, &patch).await?;
    Ok(())
}
