//! Saves manifests and unfinished commands in ConfigMaps, in a namespace that no tenant can write.

use anyhow::Result;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api, Client,
    api::{ObjectMeta, PostParams},
};
use serde_json::Value;

use crate::request::{call, is_conflict};

/// The label on every saved ConfigMap. Its value says what the ConfigMap is for.
pub const SAVED_LABEL: &str = "croft.local/saved";

/// Saves JSON documents in a new ConfigMap. Returns false if one of that name exists already.
pub async fn save(
    client: &Client,
    namespace: &str,
    name: &str,
    purpose: &str,
    content: impl IntoIterator<Item = (&str, Value)>,
) -> Result<bool> {
    let data = content
        .into_iter()
        .map(|(key, document)| (key.into(), format!("{document:#}")))
        .collect();
    let config_map = ConfigMap {
        metadata: ObjectMeta {
            name: Some(name.into()),
            labels: Some([(SAVED_LABEL.into(), purpose.into())].into()),
            ..ObjectMeta::default()
        },
        data: Some(data),
        ..ConfigMap::default()
    };

    let api = Api::namespaced(client.clone(), namespace);
    let action = format!("save ConfigMap {namespace}/{name}");
    match call(&action, api.create(&PostParams::default(), &config_map)).await {
        Ok(_) => Ok(true),
        Err(error) if is_conflict(&error) => Ok(false),
        Err(error) => Err(error),
    }
}
