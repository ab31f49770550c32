//! Finds the snapshot that a PVC names as its data source.

use anyhow::{Context, Result, ensure};
use croft_kube::{
    objects, pvc,
    snapshot::{VolumeSnapshot, VolumeSnapshotContent},
};
use croft_model::{names::DRIVER, snapshot::Handle};
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kube::{Api, Client, ResourceExt};

/// Reads the PVC's VolumeSnapshot and its content live, and returns the snapshot's handle. Fails,
/// with the text of an event, unless the snapshot is ready and is that VolumeSnapshot's own.
pub async fn resolve(client: &Client, pvc: &PersistentVolumeClaim) -> Result<Handle> {
    let name = pvc::snapshot_name(pvc).context("the claim names no VolumeSnapshot")?;
    let namespace = pvc.namespace().unwrap_or_default();
    let snapshots = Api::<VolumeSnapshot>::namespaced(client.clone(), &namespace);

    // A PVC's author can write any text as the name, and it becomes part of a URL.
    let is_name = |byte: u8| byte.is_ascii_alphanumeric() || b"-.".contains(&byte);
    let mut snapshot = None;
    if name.bytes().all(is_name) && !name.starts_with('.') {
        snapshot = objects::read(&snapshots, name).await?;
    }
    let snapshot = snapshot.with_context(|| {
        format!(
            "its source, VolumeSnapshot {name}, does not exist; create it in this namespace, as \
             one in another is not supported"
        )
    })?;

    let content = match &snapshot.status.bound_volume_snapshot_content_name {
        Some(content) => objects::read(&Api::all(client.clone()), content).await?,
        None => None,
    };
    handle_of(&snapshot, content.as_ref())
}

fn handle_of(snapshot: &VolumeSnapshot, content: Option<&VolumeSnapshotContent>) -> Result<Handle> {
    let name = snapshot.name_any();
    let not_ready =
        || format!("its source, VolumeSnapshot {name}, is not ready; see kubectl describe on that");

    // A VolumeSnapshot's author can name anyone's content, so the content has to name it too.
    let content = content.filter(|content| content.is_bound_to(snapshot));
    let content = content.with_context(not_ready)?;
    ensure!(
        content.spec.driver == DRIVER,
        "its source, VolumeSnapshot {name}, is of the driver {}; use a StorageClass of that driver",
        content.spec.driver
    );
    ensure!(
        !content.is_released(),
        "its source, VolumeSnapshot {name}, is being deleted; restore another"
    );

    let handle = content.handle().filter(|_| content.is_ready());
    handle.with_context(not_ready)
}

#[cfg(test)]
mod tests {
    use croft_kube::testing::{TIME, patched};
    use rstest::rstest;
    use serde_json::{Value, json};

    use super::*;
    use crate::testing::content;

    fn reference(change: &Value) -> Value {
        json!({"spec": {"volumeSnapshotRef": change}})
    }

    #[rstest]
    #[case::ready(json!({}), "snap-k1@node1")]
    #[case::unready(json!({"status": {"readyToUse": false}}), "is not ready")]
    #[case::of_another_namespace(reference(&json!({"namespace": "other"})), "is not ready")]
    #[case::of_another_name(reference(&json!({"name": "other"})), "is not ready")]
    #[case::of_an_earlier_namesake(reference(&json!({"uid": "s0"})), "is not ready")]
    #[case::unbound(reference(&json!({"uid": null})), "is not ready")]
    #[case::of_another_driver(json!({"spec": {"driver": "ebs"}}), "is of the driver ebs")]
    #[case::released(
        json!({"metadata": {
            "deletionTimestamp": TIME,
            "annotations": {"snapshot.storage.kubernetes.io/volumesnapshot-being-deleted": "yes"},
        }}),
        "is being deleted"
    )]
    fn only_a_volume_snapshots_own_ready_content_is_restored(
        #[case] patch: Value,
        #[case] expected: &str,
    ) {
        let metadata = json!({"namespace": "db", "name": "nightly", "uid": "s1"});
        let snapshot = patched(json!({}), &json!({"metadata": metadata}));

        let outcome = match handle_of(&snapshot, Some(&content(&patch))) {
            Ok(handle) => handle.to_string(),
            Err(error) => error.to_string(),
        };

        assert!(outcome.contains(expected), "{outcome}");
    }
}
