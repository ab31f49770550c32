//! Adds and removes finalizers. No other code patches them.
//!
//! For a built-in kind, both use a strategic merge patch, which names a finalizer by its value. A
//! JSON Patch would name it by its index, which changes when Kubernetes removes a finalizer of its
//! own. A custom resource has no such patch, so its whole list is replaced if it is unchanged.

use anyhow::Result;
use kube::{Api, Resource, ResourceExt, api::Patch};
use serde_json::{Value, json};

use crate::{
    objects::{Object, Precondition, patch, send_patch},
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

/// Adds a finalizer to a custom resource, in one write with the merge patch `change`.
pub async fn add_to_custom<K: Object>(
    api: &Api<K>,
    object: &K,
    finalizer: &str,
    mut change: Value,
) -> Result<K> {
    let mut finalizers = all_but(object, finalizer);
    finalizers.push(finalizer);
    change["metadata"]["finalizers"] = json!(finalizers);
    patch(api, object, change).await
}

/// Removes a finalizer from a custom resource. Succeeds if the object is gone.
pub async fn remove_from_custom<K: Object>(
    api: &Api<K>,
    object: &K,
    finalizer: &str,
) -> Result<()> {
    let change = json!({ "metadata": { "finalizers": all_but(object, finalizer) } });
    ignore_not_found(patch(api, object, change).await)
}

fn all_but<'a>(object: &'a impl Resource, finalizer: &str) -> Vec<&'a str> {
    let names = object.finalizers().iter().map(String::as_str);
    names.filter(|name| *name != finalizer).collect()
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
