//! Ordinary objects for tests, each varied by a JSON merge patch.

use k8s_openapi::api::{
    core::v1::{PersistentVolume, PersistentVolumeClaim},
    storage::v1::StorageClass,
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use uuid::Uuid;

use super::{claim, pv};
use crate::{
    names::Node,
    pool::Stored,
    volume::{Amount, ProjectId, Record, VolumeId},
};

pub const TIME: &str = "2030-01-01T00:00:00Z";

pub fn patched<T: DeserializeOwned>(base: impl Serialize, patch: &Value) -> T {
    fn merge(base: &mut Value, patch: &Value) {
        let Some(fields) = patch.as_object() else {
            return patch.clone_into(base);
        };
        for (key, value) in fields {
            merge(&mut base[key], value);
        }
        if let Some(merged) = base.as_object_mut() {
            merged.retain(|_, value| !value.is_null());
        }
    }
    let mut base = json!(base);
    merge(&mut base, patch);
    serde_json::from_value(base).unwrap()
}

pub fn node() -> Node {
    Node::new("node1".into())
}

pub fn id() -> VolumeId {
    VolumeId::new("pvc-c1").unwrap()
}

/// Waiting on `node()`.
pub fn claim(patch: &Value) -> PersistentVolumeClaim {
    let annotations = json!({ claim::SELECTED_NODE: "node1", "volume.kubernetes.io/storage-provisioner": "croft.local" });
    let base = json!({
        "metadata": { "namespace": "db", "name": "data", "uid": "c1", "annotations": annotations },
        "spec": { "accessModes": ["ReadWriteOnce"], "resources": { "requests": { "storage": "2Gi" } } },
    });
    patched(base, patch)
}

pub fn class(patch: &Value) -> StorageClass {
    patched(
        json!({ "metadata": { "name": "local" }, "provisioner": "croft.local" }),
        patch,
    )
}

/// The volume of `claim()`, which has adopted `volume()`.
pub fn record() -> Record {
    let (_, request) = claim::plan(
        &id(),
        &claim(&json!({})),
        &class(&json!({})),
        &node(),
        &["default"],
    )
    .unwrap();
    let record = Record::new(
        &request,
        ProjectId(1),
        Amount::for_size(request.size, request.bytes_per_inode),
    );
    Record {
        pv_uid: Some("v1".into()),
        exposed: true,
        ..record
    }
}

pub fn volume(phase: &str, patch: &Value) -> PersistentVolume {
    let built = pv::build(
        &Stored {
            pool: "default".into(),
            pool_uuid: Uuid::nil(),
            fs_type: Some("xfs"),
            record: record(),
        },
        &node(),
    );
    patched(
        patched::<Value>(
            built,
            &json!({ "metadata": { "uid": "v1" }, "status": { "phase": phase } }),
        ),
        patch,
    )
}

/// A patch that moves a PV to another node.
pub fn on_node(name: &str) -> Value {
    let rule = json!({ "key": "topology.croft.local/node", "operator": "In", "values": [name] });
    json!({ "spec": { "nodeAffinity": { "required": { "nodeSelectorTerms": [{ "matchExpressions": [rule] }] } } } })
}
