//! Keeps the built-in cluster objects present. Every node does so, with no leader.

use std::pin::pin;

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream::select_all};
use k8s_openapi::api::storage::v1::{CSIDriver, StorageClass};
use kube::{
    Api, ResourceExt,
    api::{ApiResource, DynamicObject, PostParams},
    runtime::watcher::{self, Event},
};
use serde_json::json;

use crate::{
    cluster::{self, call},
    names::{BUILTIN_LABEL, DRIVER},
    supervisor::Status,
};

struct Builtin {
    resource: ApiResource,
    object: DynamicObject,
}

#[derive(Debug, PartialEq)]
enum Step {
    Create,
    Keep,
    /// The name is taken by an object that is not croft's to touch.
    Clash,
}

fn desired() -> Vec<Builtin> {
    let builtin = |resource: ApiResource, name, content| {
        let mut object = DynamicObject::new(name, &resource).data(content);
        object.labels_mut().insert(BUILTIN_LABEL.into(), "true".into());
        Builtin { resource, object }
    };
    let driver = json!({ "spec": {
        "attachRequired": false,
        "podInfoOnMount": false,
        "volumeLifecycleModes": ["Persistent"],
        "fsGroupPolicy": "File",
    }});
    let class = json!({
        "provisioner": DRIVER,
        "volumeBindingMode": "WaitForFirstConsumer",
        "allowVolumeExpansion": true,
        "reclaimPolicy": "Delete",
    });
    vec![
        builtin(ApiResource::erase::<CSIDriver>(&()), DRIVER, driver),
        builtin(ApiResource::erase::<StorageClass>(&()), "local", class),
    ]
}

fn plan(live: Option<&DynamicObject>) -> Step {
    match live {
        None => Step::Create,
        Some(live) if live.labels().get(BUILTIN_LABEL).is_some_and(|value| value == "true") => Step::Keep,
        Some(_) => Step::Clash,
    }
}

async fn apply(api: &Api<DynamicObject>, builtin: &Builtin) -> Result<()> {
    let name = builtin.object.name_any();
    let what = format!("{} {name}", builtin.resource.kind);
    match plan(call(&format!("read {what}"), api.get_opt(&name)).await?.as_ref()) {
        Step::Keep => {}
        Step::Clash => tracing::warn!("{what} exists without the label {BUILTIN_LABEL}=true, and is left alone"),
        Step::Create => {
            match call(&format!("create {what}"), api.create(&PostParams::default(), &builtin.object)).await {
                Ok(_) => tracing::info!("created {what}"),
                Err(error) if cluster::is_conflict(&error) => {}
                Err(error) => return Err(error),
            }
        }
    }
    Ok(())
}

pub async fn run((): (), status: Status) -> Result<()> {
    let client = cluster::connect().await?;
    let builtins = desired();
    let apis: Vec<_> = builtins.iter().map(|builtin| Api::all_with(client.clone(), &builtin.resource)).collect();
    let mut watches = Vec::new();
    for (index, (builtin, api)) in builtins.iter().zip(&apis).enumerate() {
        let by_name = watcher::Config::default().fields(&format!("metadata.name={}", builtin.object.name_any()));
        watches.push(cluster::watch(api.clone(), by_name).map_ok(move |event| (index, event)).boxed());
    }
    let mut changes = pin!(select_all(watches));
    let mut applied = vec![false; builtins.len()];
    while let Some((index, event)) = changes.try_next().await? {
        if matches!(event, Event::InitDone | Event::Apply(_) | Event::Delete(_)) {
            apply(&apis[index], &builtins[index]).await?;
            applied[index] = true;
        }
        if !applied.contains(&false) {
            status.up();
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn creates_what_is_missing_and_leaves_what_is_not_labelled() {
        for Builtin { mut object, .. } in desired() {
            assert_eq!((plan(None), plan(Some(&object))), (Step::Create, Step::Keep));
            object.labels_mut().clear();
            assert_eq!(plan(Some(&object)), Step::Clash);
        }
    }

    #[test]
    fn declares_only_fields_that_kubernetes_knows() {
        let objects: Vec<_> = desired().iter().map(|builtin| json!(builtin.object)).collect();
        assert_eq!(json!(serde_json::from_value::<CSIDriver>(objects[0].clone()).unwrap()), objects[0]);
        assert_eq!(json!(serde_json::from_value::<StorageClass>(objects[1].clone()).unwrap()), objects[1]);
    }
}
