//! Ordinary objects for tests, each varied by a JSON merge patch.

pub use croft_model::testing::{class, patched};
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use serde_json::{Value, json};
use uuid::Uuid;

use super::{pv, pvc};
use croft_model::{
    location::LocatedVolume,
    names::Node,
    volume::{Amount, ProjectId, Record, VolumeId},
};

pub const TIME: &str = "2030-01-01T00:00:00Z";

pub fn node() -> Node {
    Node::new("node1".into())
}

pub fn id() -> VolumeId {
    VolumeId::new("pvc-c1").unwrap()
}

/// Waiting on `node()`.
pub fn claim(patch: &Value) -> PersistentVolumeClaim {
    let annotations = json!({ pvc::SELECTED_NODE: "node1", "volume.kubernetes.io/storage-provisioner": "croft.local" });
    let base = json!({
        "metadata": { "namespace": "db", "name": "data", "uid": "c1", "annotations": annotations },
        "spec": { "accessModes": ["ReadWriteOnce"], "resources": { "requests": { "storage": "2Gi" } } },
    });
    patched(base, patch)
}

/// The volume of `claim()`, which has adopted `volume()`.
pub fn record() -> Record {
    let (_, request) = pvc::plan(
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
        &LocatedVolume {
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
