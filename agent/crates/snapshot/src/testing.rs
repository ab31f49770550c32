//! Ordinary objects for tests. Each takes a JSON merge patch that varies it.

use croft_kube::{
    snapshot::{CONTENT_FINALIZER, VolumeSnapshotContent},
    testing::{patched, record},
};
use croft_model::{
    snapshot::Snapshot,
    volume::{State, VolumeId},
};
use serde_json::{Value, json};

/// Returns the content of the VolumeSnapshot `db/nightly`, which `node1` has reported as ready.
pub fn content(patch: &Value) -> VolumeSnapshotContent {
    let base = json!({
        "metadata": {
            "name": "snapcontent-s1",
            "uid": "k1",
            "annotations": {"croft.local/node": "node1"},
            "finalizers": [CONTENT_FINALIZER],
        },
        "spec": {
            "driver": "croft.local",
            "deletionPolicy": "Delete",
            "source": {"volumeHandle": "pvc-c1"},
            "volumeSnapshotRef": {"namespace": "db", "name": "nightly", "uid": "s1"},
        },
        "status": {
            "snapshotHandle": "snap-k1@node1",
            "creationTime": 0,
            "restoreSize": 2_u64 << 30,
            "readyToUse": true,
        },
    });
    patched(base, patch)
}

/// Returns the snapshot that [`content`] stands for.
pub fn snapshot() -> Snapshot {
    let mut storage = record();
    storage.handle = VolumeId::new("snap-k1").unwrap();
    storage.state = State::Complete;
    Snapshot::new(storage, &record(), Some(content(&json!({})).snapshot_ref()))
}
