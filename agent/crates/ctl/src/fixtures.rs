//! A small cluster for tests. The nodes `a` and `b` answer, and the node `dead` does not.

use croft_kube::pv;
use croft_model::{
    names::Node,
    protocol::{PoolReport, Report, Space, Volume},
    quantity::Bytes,
    testing::patched,
};
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use uuid::Uuid;

use crate::inventory::Inventory;

/// Parses an API object.
pub fn object<T: DeserializeOwned>(manifest: Value) -> T {
    serde_json::from_value(manifest).unwrap()
}

/// Returns a directory volume of 1Gi that was made for the PVC db/data, with `patch` applied to its
/// record.
pub fn volume(handle: &str, patch: &Value) -> Volume {
    let record = json!({
        "format": 1,
        "state": "complete",
        "handle": handle,
        "mode": "directory",
        "projectId": 1,
        "origin": {
            "claim": {"namespace": "db", "name": "data", "uid": "c1"},
            "class": "local",
            "node": "a",
            "accessModes": ["ReadWriteOnce"],
            "reclaimPolicy": "Delete",
            "mountOptions": [],
        },
        "limit": {"bytes": 1 << 30, "inodes": 1024},
        "bytesPerInode": 2048,
        "pvUid": "v1",
        "exposed": true,
    });

    Volume {
        pool: "default".into(),
        pool_uuid: Uuid::nil(),
        fs_type: None,
        record: patched(record, patch),
        used: None,
        mounted: false,
    }
}

/// Returns the PV of [`volume`] on `node`.
pub fn pv(handle: &str, node: &str, phase: &str, uid: &str) -> PersistentVolume {
    let volume = volume(handle, &json!({}));
    let pv = pv::build(&volume.stored(), &Node::new(node.into()));
    let patch = json!({"metadata": {"uid": uid}, "status": {"phase": phase}});
    patched(pv, &patch)
}

/// Returns the unbound PVC db/data of 1Gi, with `patch` applied.
pub fn pvc(patch: &Value) -> PersistentVolumeClaim {
    let pvc = json!({
        "metadata": {"namespace": "db", "name": "data", "uid": "c1"},
        "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}},
    });
    patched(pvc, patch)
}

/// Returns the cluster's inventory. `volumes` pairs each volume with the node that has it on disk.
pub fn inventory(
    volumes: &[(&str, Volume)],
    pv: Option<PersistentVolume>,
    pvc: Option<PersistentVolumeClaim>,
) -> Inventory {
    let mut inventory = Inventory {
        unreachable: [("dead".into(), "its Node does not exist".into())].into(),
        pvs: pv.into_iter().collect(),
        pvcs: pvc.into_iter().collect(),
        ..Inventory::default()
    };

    for name in ["a", "b"] {
        let on_node = volumes.iter().filter(|(node, _)| *node == name);
        let on_node = on_node.map(|(_, volume)| volume.clone()).collect();
        inventory.reports.insert(name.into(), report(on_node));

        let node = object(json!({"metadata": {"name": name}}));
        inventory.nodes.push(node);
    }
    inventory
}

/// Returns the report of a healthy node with one pool.
fn report(volumes: Vec<Volume>) -> Report {
    let space = Space {
        room: Bytes(1 << 30),
        ..Space::default()
    };
    let pool = PoolReport {
        name: "default".into(),
        enforce: true,
        found: Some(Uuid::nil()),
        space: Some(space),
        volumes,
        ..PoolReport::default()
    };

    Report {
        version: env!("CARGO_PKG_VERSION").into(),
        pools: vec![pool],
        ..Report::default()
    }
}
