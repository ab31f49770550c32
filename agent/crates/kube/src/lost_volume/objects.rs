//! Careful changes to claims and PVs. Every read is live, and every write names the object that was read.

use std::{
    fmt::Debug,
    time::{Duration, Instant},
};

use anyhow::{Result, bail, ensure};
use k8s_openapi::api::core::v1::{ConfigMap, PersistentVolume};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{DeleteParams, ListParams, ObjectMeta, Patch, PatchParams, PostParams},
};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

pub use crate::cluster::exactly;
use crate::{
    cluster::{self, call},
    pv::{FINALIZER, claim_uid},
};

/// Marks the ConfigMaps that hold saved manifests, and says what for.
pub const SAVED_LABEL: &str = "croft.local/saved";
const PROTECTION: &str = "kubernetes.io/pv-protection";
const PATIENCE: Duration = Duration::from_secs(120);

pub trait Object: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug {}
impl<K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug> Object for K {}

/// Paces a loop that waits for Kubernetes, and ends it when that takes too long.
pub struct Patience(Instant);

impl Default for Patience {
    fn default() -> Self {
        Self(Instant::now())
    }
}

impl Patience {
    pub async fn wait(&self, problem: &str) -> Result<()> {
        ensure!(self.0.elapsed() < PATIENCE, "after {PATIENCE:?}, {problem}");
        tokio::time::sleep(
            (self.0.elapsed() / 4).clamp(Duration::from_millis(50), Duration::from_secs(1)),
        )
        .await;
        Ok(())
    }
}

pub async fn read<K: Object>(api: &Api<K>, name: &str) -> Result<Option<K>> {
    call(&format!("read {} {name}", K::kind(&())), api.get_opt(name)).await
}

/// The same object as it is now, unless it is gone or another has taken its name.
pub async fn refresh<K: Object>(api: &Api<K>, object: &K) -> Result<Option<K>> {
    Ok(read(api, &object.name_any())
        .await?
        .filter(|live| live.uid() == object.uid()))
}

pub async fn list<K: Object>(api: &Api<K>, labels: &str) -> Result<Vec<K>> {
    let (mut all, mut page) = (Vec::new(), ListParams::default().limit(500));
    page.label_selector = Some(labels.to_owned()).filter(|labels| !labels.is_empty());
    loop {
        let listed = call(&format!("list {}", K::plural(&())), api.list(&page)).await?;
        all.extend(listed.items);
        page.continue_token = listed.metadata.continue_.filter(|token| !token.is_empty());
        if page.continue_token.is_none() {
            return Ok(all);
        }
    }
}

/// `None` if the object has changed or gone since it was read.
pub async fn patch<K: Object>(api: &Api<K>, object: &K, mut change: Value) -> Result<Option<K>> {
    change["metadata"]["resourceVersion"] = json!(object.resource_version());
    let (name, change) = (object.name_any(), Patch::Merge(change));
    match call(
        &format!("change {} {name}", K::kind(&())),
        api.patch(&name, &PatchParams::default(), &change),
    )
    .await
    {
        Err(error) if cluster::is_conflict(&error) || cluster::is_gone(&error) => Ok(None),
        other => other.map(Some),
    }
}

/// Does nothing if the object is gone or fails the preconditions.
pub async fn delete<K: Object>(api: &Api<K>, object: &K, how: DeleteParams) -> Result<()> {
    let name = object.name_any();
    match call(
        &format!("delete {} {name}", K::kind(&())),
        api.delete(&name, &how),
    )
    .await
    {
        Err(error) if !cluster::is_conflict(&error) && !cluster::is_gone(&error) => Err(error),
        _ => Ok(()),
    }
}

pub async fn await_gone<K: Object>(api: &Api<K>, object: &K) -> Result<()> {
    let patience = Patience::default();
    while let Some(live) = refresh(api, object).await? {
        let (kind, name, finalizers) =
            (K::kind(&()), live.name_any(), live.finalizers().join(", "));
        patience
            .wait(&format!(
                "{kind} {name} is still held by the finalizers {finalizers}"
            ))
            .await?;
    }
    Ok(())
}

pub fn policy(volume: &PersistentVolume) -> &str {
    volume
        .spec
        .as_ref()
        .and_then(|spec| spec.persistent_volume_reclaim_policy.as_deref())
        .unwrap_or("Retain")
}

pub fn phase(volume: &PersistentVolume) -> &str {
    volume
        .status
        .as_ref()
        .and_then(|status| status.phase.as_deref())
        .unwrap_or("Pending")
}

/// Returns the PV only after a read of its own has shown Retain, since a webhook may undo the change.
pub async fn retain(
    client: &Client,
    volume: &PersistentVolume,
) -> Result<Option<PersistentVolume>> {
    let (api, patience, mut set) = (Api::all(client.clone()), Patience::default(), false);
    loop {
        let Some(live) = refresh(&api, volume).await? else {
            return Ok(None);
        };
        if policy(&live) == "Retain" {
            return Ok(Some(live));
        }
        ensure!(
            !set,
            "PV {} was set to Retain, but something keeps it at {}",
            live.name_any(),
            policy(&live)
        );
        set = patch(
            &api,
            &live,
            json!({ "spec": { "persistentVolumeReclaimPolicy": "Retain" } }),
        )
        .await?
        .is_some();
        if !set {
            patience
                .wait(&format!("PV {} keeps changing", live.name_any()))
                .await?;
        }
    }
}

/// Deletes a PV, with Retain in force and without its node's help. Unless it may be `bound`, it must still
/// name the claim that it did when it was read.
pub async fn remove_volume(client: &Client, volume: &PersistentVolume, bound: bool) -> Result<()> {
    let (api, patience, name) = (
        Api::all(client.clone()),
        Patience::default(),
        volume.name_any(),
    );
    while let Some(live) = retain(client, volume).await? {
        if live.metadata.deletion_timestamp.is_none() {
            if !bound && claim_uid(&live) != claim_uid(volume) {
                bail!("PV {name} has just been given to another claim, so it is left alone");
            }
            delete(&api, &live, exactly(&live, true)).await?;
        } else {
            let stays = |finalizer: &&String| {
                *finalizer != FINALIZER && !(bound && *finalizer == PROTECTION)
            };
            let finalizers: Vec<_> = live.finalizers().iter().filter(stays).collect();
            if finalizers.len() < live.finalizers().len() {
                patch(
                    &api,
                    &live,
                    json!({ "metadata": { "finalizers": finalizers } }),
                )
                .await?;
            }
        }
        patience
            .wait(&format!(
                "PV {name} is still held by the finalizers {}",
                live.finalizers().join(", ")
            ))
            .await?;
    }
    Ok(())
}

/// Saves JSON in a new ConfigMap, where no tenant can write. Returns false if there is one of that name.
pub async fn save(
    client: &Client,
    namespace: &str,
    name: &str,
    purpose: &str,
    content: impl IntoIterator<Item = (&str, Value)>,
) -> Result<bool> {
    let labels = Some([(SAVED_LABEL.into(), purpose.into())].into());
    let saved = ConfigMap {
        metadata: ObjectMeta {
            name: Some(name.into()),
            labels,
            ..ObjectMeta::default()
        },
        data: Some(
            content
                .into_iter()
                .map(|(key, value)| (key.into(), format!("{value:#}")))
                .collect(),
        ),
        ..ConfigMap::default()
    };
    let api = Api::namespaced(client.clone(), namespace);
    match call(
        &format!("save ConfigMap {namespace}/{name}"),
        api.create(&PostParams::default(), &saved),
    )
    .await
    {
        Err(error) if cluster::is_conflict(&error) => Ok(false),
        other => other.map(|_| true),
    }
}
