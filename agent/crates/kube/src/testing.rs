//! Ordinary objects for tests. Each takes a JSON merge patch that varies it.

pub use croft_model::testing::{class, patched};
use croft_model::{
    location::LocatedVolume,
    names::Node,
    volume::{Amount, ProjectId, Record, VolumeId},
};
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use serde_json::{Value, json};
use uuid::Uuid;

use crate::{pv, pvc};

/// A timestamp, for a test to which its value does not matter.
pub const TIME: &str = "2030-01-01T00:00:00Z";

/// Returns the node `node1`.
pub fn node() -> Node {
    Node::new("node1".into())
}

/// Returns the handle of the volume for [`claim`].
pub fn id() -> VolumeId {
    VolumeId::new("pvc-c1").unwrap()
}

/// Returns the PVC `db/data`, which requests 2Gi and waits for [`node`].
pub fn claim(patch: &Value) -> PersistentVolumeClaim {
    let annotations = json!({
        pvc::SELECTED_NODE: "node1",
        "volume.kubernetes.io/storage-provisioner": "croft.local",
    });
    let base = json!({
        "metadata": {"namespace": "db", "name": "data", "uid": "c1", "annotations": annotations},
        "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "2Gi"}}},
    });
    patched(base, patch)
}

/// Returns the record of the volume for [`claim`], which holds the UID of [`volume`].
pub fn record() -> Record {
    let unchanged = json!({});
    let planned = pvc::plan(
        &id(),
        &claim(&unchanged),
        &class(&unchanged),
        &node(),
        &["default"],
    );
    let (_, request) = planned.unwrap();
    let limit = Amount::for_size(request.size, request.bytes_per_inode);
    Record {
        pv_uid: Some("v1".into()),
        exposed: true,
        ..Record::new(&request, ProjectId(1), limit)
    }
}

/// Returns the PV for [`record`], in this phase.
pub fn volume(phase: &str, patch: &Value) -> PersistentVolume {
    let located = LocatedVolume {
        pool: "default".into(),
        pool_uuid: Uuid::nil(),
        fs_type: Some("xfs"),
        record: record(),
    };
    let from_api_server = json!({"metadata": {"uid": "v1"}, "status": {"phase": phase}});
    let base: Value = patched(pv::build(&located, &node()), &from_api_server);
    patched(base, patch)
}

/// Returns the patch that moves a PV to the node of this name.
pub fn on_node(name: &str) -> Value {
    let rule = json!({"key": "topology.croft.local/node", "operator": "In", "values": [name]});
    let required = json!({"nodeSelectorTerms": [{"matchExpressions": [rule]}]});
    json!({"spec": {"nodeAffinity": {"required": required}}})
}
