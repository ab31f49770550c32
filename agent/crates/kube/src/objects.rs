//! Reads, lists, creates, patches and deletes API objects.
//!
//! Every read goes to the API server. Every change names the object that was read, so that it
//! cannot hit a newer object of the same name.

use std::fmt::Debug;

use anyhow::Result;
use kube::{
    Api, Resource, ResourceExt,
    api::{DeleteParams, ListParams, Patch, PatchParams, PostParams, Preconditions},
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use crate::{
    request::{call, ignore_conflict, is_conflict, is_not_found},
    retry::Waiter,
};

/// The number of objects in a page of [`list`].
const LIST_PAGE_SIZE: u32 = 500;
/// The number of objects in a page of [`find`]. It is smaller, as the agent has little memory.
const FIND_PAGE_SIZE: u32 = 200;

/// An API object whose kind is known at compile time.
pub trait Object: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug {}
impl<K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug> Object for K {}

/// What must still be true of an object for a write to take effect.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Precondition {
    /// The object has the UID that it was read with.
    SameUid,
    /// The object has not changed at all since it was read.
    Unchanged,
}

/// Reads an object, and returns `None` if it does not exist.
pub async fn read<K: Object>(api: &Api<K>, name: &str) -> Result<Option<K>> {
    let action = format!("read the {} {name}", K::kind(&()));
    call(&action, api.get_opt(name)).await
}

/// Reads an object, and returns `None` if it is gone or another UID has taken its name.
pub async fn read_with_uid<K: Object>(api: &Api<K>, name: &str, uid: &str) -> Result<Option<K>> {
    let live = read(api, name).await?;
    Ok(live.filter(|live| live.meta().uid.as_deref() == Some(uid)))
}

/// Reads `object` again, and returns `None` if it is gone or another UID has taken its name.
pub async fn refresh<K: Object>(api: &Api<K>, object: &K) -> Result<Option<K>> {
    let uid = object.uid().unwrap_or_default();
    read_with_uid(api, &object.name_any(), &uid).await
}

/// Lists the objects that match a label selector, which may be empty.
pub async fn list<K: Object>(api: &Api<K>, labels: &str) -> Result<Vec<K>> {
    let mut params = ListParams::default();
    if !labels.is_empty() {
        params = params.labels(labels);
    }
    list_with(api, params).await
}

/// Lists the objects of any kind that match `params`, following every page.
pub async fn list_with<K>(api: &Api<K>, params: ListParams) -> Result<Vec<K>>
where
    K: Clone + DeserializeOwned + Debug + Resource,
{
    let mut params = params.limit(LIST_PAGE_SIZE);
    let mut objects = Vec::new();
    loop {
        objects.extend(next_page(api, &mut params).await?);
        if params.continue_token.is_none() {
            return Ok(objects);
        }
    }
}

/// Returns the first object that `is_wanted`, holding only one page in memory at a time.
pub async fn find<K: Object>(api: &Api<K>, is_wanted: impl Fn(&K) -> bool) -> Result<Option<K>> {
    find_among(api, ListParams::default(), is_wanted).await
}

/// As [`find`], among the objects that match `params`.
pub async fn find_among<K: Object>(
    api: &Api<K>,
    params: ListParams,
    is_wanted: impl Fn(&K) -> bool,
) -> Result<Option<K>> {
    let mut params = params.limit(FIND_PAGE_SIZE);
    loop {
        let page = next_page(api, &mut params).await?;
        let found = page.into_iter().find(&is_wanted);
        if found.is_some() || params.continue_token.is_none() {
            return Ok(found);
        }
    }
}

/// Reads one page, and leaves the token for the next in `params`. The last page leaves none.
async fn next_page<K>(api: &Api<K>, params: &mut ListParams) -> Result<Vec<K>>
where
    K: Clone + DeserializeOwned + Debug + Resource,
{
    let plural = api.resource_url().rsplit('/').next().unwrap_or_default();
    let page = call(&format!("list {plural}"), api.list(params)).await?;
    params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
    Ok(page.items)
}

/// Creates an object, and returns it as the API server stored it.
pub async fn create<K: Object + Serialize>(api: &Api<K>, object: &K) -> Result<K> {
    let action = format!("create the {} {}", K::kind(&()), object.name_any());
    call(&action, api.create(&PostParams::default(), object)).await
}

/// Applies a JSON merge patch. Fails with a conflict if the object has changed since it was read.
pub async fn patch<K: Object>(api: &Api<K>, object: &K, mut change: Value) -> Result<K> {
    change["metadata"]["resourceVersion"] = json!(object.resource_version());
    send_patch(api, object, &Patch::Merge(change)).await
}

/// As [`patch`], but returns `None` if the object has changed or gone since it was read.
pub async fn try_patch<K: Object>(api: &Api<K>, object: &K, change: Value) -> Result<Option<K>> {
    match patch(api, object, change).await {
        Ok(patched) => Ok(Some(patched)),
        Err(error) if is_conflict(&error) || is_not_found(&error) => Ok(None),
        Err(error) => Err(error),
    }
}

/// As [`patch`], for the object's status.
pub async fn patch_status<K: Object>(api: &Api<K>, object: &K, status: Value) -> Result<K> {
    let metadata = json!({ "resourceVersion": object.resource_version() });
    let patch = Patch::Merge(json!({ "metadata": metadata, "status": status }));
    let name = object.name_any();
    let action = format!("change the status of the {} {name}", K::kind(&()));
    call(
        &action,
        api.patch_status(&name, &PatchParams::default(), &patch),
    )
    .await
}

/// Sends a patch that carries its own precondition: a UID or a resource version in its metadata.
pub async fn send_patch<K: Object>(api: &Api<K>, object: &K, patch: &Patch<Value>) -> Result<K> {
    let name = object.name_any();
    let action = format!("change the {} {name}", K::kind(&()));
    call(&action, api.patch(&name, &PatchParams::default(), patch)).await
}

/// Returns the parameters that confine a deletion to `object`.
pub fn delete_params<K: Resource>(object: &K, precondition: Precondition) -> DeleteParams {
    let resource_version = match precondition {
        Precondition::SameUid => None,
        Precondition::Unchanged => object.resource_version(),
    };
    DeleteParams::default().preconditions(Preconditions {
        uid: object.uid(),
        resource_version,
    })
}

/// Deletes an object, and returns false if it was gone. A failed precondition is a conflict.
pub async fn delete<K: Object>(api: &Api<K>, object: &K, params: &DeleteParams) -> Result<bool> {
    delete_named(api, &K::kind(&()), &object.name_any(), params).await
}

/// As [`delete`], for an object whose `kind` is known only at run time.
pub async fn delete_named<K>(
    api: &Api<K>,
    kind: &str,
    name: &str,
    params: &DeleteParams,
) -> Result<bool>
where
    K: Clone + DeserializeOwned + Debug,
{
    match call(&format!("delete {kind} {name}"), api.delete(name, params)).await {
        Ok(_) => Ok(true),
        Err(error) if is_not_found(&error) => Ok(false),
        Err(error) => Err(error),
    }
}

/// As [`delete`], but does nothing if the object fails the preconditions.
pub async fn try_delete<K: Object>(api: &Api<K>, object: &K, params: DeleteParams) -> Result<()> {
    ignore_conflict(delete(api, object, &params).await)
}

/// Waits until a deleted object is gone. On a timeout, the error names the finalizers that hold it.
pub async fn wait_until_gone<K: Object>(api: &Api<K>, object: &K) -> Result<()> {
    let waiter = Waiter::default();
    while let Some(live) = refresh(api, object).await? {
        let problem = format!(
            "{} {} is still held by the finalizers {}",
            K::kind(&()),
            live.name_any(),
            live.finalizers().join(", ")
        );
        waiter.wait(&problem).await?;
    }
    Ok(())
}
