//! A small cluster for tests: the nodes `a` and `b`, which answer, and `dead`, which does not.

use croft_kube::pv;
use croft_model::{
    names::Node,
    protocol::{PoolReport, Report, Space, Volume},
    quantity::Bytes,
};
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use uuid::Uuid;

use crate::inventory::Inventory;

pub fn patched<T: DeserializeOwned>(base: impl Serialize, patch: &Value) -> T {
    fn merge(base: &mut Value, patch: &Value) {
        let Some(fields) = patch.as_object() else {
            return patch.clone_into(base);
        };
        fields
            .iter()
            .for_each(|(key, value)| merge(&mut base[key], value));
    }
    let mut base = json!(base);
    merge(&mut base, patch);
    serde_json::from_value(base).unwrap()
}

/// A volume of 1Gi, made for the claim db/data.
pub fn stored(handle: &str, patch: &Value) -> Volume {
    let origin = json!({
        "claim": {"namespace": "db", "name": "data", "uid": "c1"}, "class": "local", "node": "a",
        "accessModes": ["ReadWriteOnce"], "reclaimPolicy": "Delete", "mountOptions": [],
    });
    let record = json!({
        "format": 1, "state": "complete", "handle": handle, "mode": "directory", "projectId": 1, "origin": origin,
        "limit": {"bytes": 1 << 30, "inodes": 1024}, "bytesPerInode": 2048, "pvUid": "v1", "exposed": true,
    });
    let record = patched(record, patch);
    Volume {
        pool: "default".into(),
        pool_uuid: Uuid::nil(),
        fs_type: None,
        record,
        used: None,
        mounted: false,
    }
}

pub fn volume(handle: &str, node: &str, phase: &str, uid: &str) -> PersistentVolume {
    let built = pv::build(
        &stored(handle, &json!({})).stored(),
        &Node::new(node.into()),
    );
    patched(
        built,
        &json!({"metadata": {"uid": uid}, "status": {"phase": phase}}),
    )
}

pub fn claim(patch: &Value) -> PersistentVolumeClaim {
    let spec =
        json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    patched(
        json!({"metadata": {"namespace": "db", "name": "data", "uid": "c1"}, "spec": spec}),
        patch,
    )
}

pub fn cluster(
    disks: &[(&str, Volume)],
    volume: Option<PersistentVolume>,
    claim: Option<PersistentVolumeClaim>,
) -> Inventory {
    let report = |node: &str| {
        let pool = PoolReport {
            name: "default".into(),
            enforce: true,
            found: Some(Uuid::nil()),
            space: Some(Space {
                room: Bytes(1 << 30),
                ..Space::default()
            }),
            volumes: disks
                .iter()
                .filter(|(on, _)| *on == node)
                .map(|(_, volume)| volume.clone())
                .collect(),
            ..PoolReport::default()
        };
        let version = env!("CARGO_PKG_VERSION").into();
        (
            node.to_owned(),
            Report {
                version,
                pools: vec![pool],
                ..Report::default()
            },
        )
    };
    Inventory {
        nodes: ["a", "b"]
            .map(|name| patched(json!({}), &json!({"metadata": {"name": name}})))
            .into(),
        reports: ["a", "b"].map(report).into(),
        unreachable: [("dead".into(), "its Node does not exist".into())].into(),
        volumes: volume.into_iter().collect(),
        claims: claim.into_iter().collect(),
        ..Inventory::default()
    }
}
