//! The floor: a provisioner with no storage behind it, which is the baseline for latencies.
//!
//! The floor creates a PV as soon as a PVC carries its provisioner annotation, and deletes the PV
//! once it is Released. What remains is Kubernetes' own time, which no real provisioner can beat.

use std::collections::HashSet;

use anyhow::{Context, Result, bail};
use futures::future::try_join_all;
use futures::{TryStreamExt, stream};
use serde_json::{Value, json};

use super::context::{BenchContext, FLOOR_PROVISIONER};
use super::pvcs::{CONCURRENT_REQUESTS, PROVISIONER_ANNOTATION};
use crate::api::{self, Id, PV, PVC, text};
use crate::objects::dynamic_pv_name;

/// The name of the floor as a baseline in the results.
pub const BASELINE_NAME: &str = "the floor";

/// Provisions and deletes the PVs of the floor's StorageClass for as long as `work` runs.
pub async fn serve_during<T>(
    bench: &BenchContext<'_>,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    open_connections(bench).await?;
    let pvc_changes = bench.watcher.watch_pvcs(&bench.namespace).await?;
    let pv_changes = bench.watcher.watch_pvs().await?;

    // An object can change several times while it needs action, so act on its first change only.
    let mut seen_uids = HashSet::new();
    let pending = stream::select(pvc_changes, pv_changes).try_filter(|change| {
        if change.deleted || !needs_action(&change.object, &bench.floor_class) {
            return std::future::ready(false);
        }
        let uid = text(&change.object, "/metadata/uid");
        let is_first_change = seen_uids.insert(uid.to_owned());
        std::future::ready(is_first_change)
    });
    let serve = pending.try_for_each_concurrent(CONCURRENT_REQUESTS, |change| {
        reconcile(bench, change.object)
    });

    tokio::select! {
        result = work => result,
        result = serve => {
            result.context("serving the floor's class")?;
            bail!("the floor stopped")
        }
    }
}

/// Opens the connections that a burst needs, so that no TLS handshake is timed.
async fn open_connections(bench: &BenchContext<'_>) -> Result<()> {
    let namespace = Id::new("Namespace", "", &bench.namespace);
    for api in [&bench.api, &bench.floor_api] {
        let requests = (0..CONCURRENT_REQUESTS).map(|_| api.get(&namespace));
        try_join_all(requests).await?;
    }
    Ok(())
}

/// Returns true for a PVC of `class` that needs a PV, and for a PV of `class` that is Released.
fn needs_action(object: &Value, class: &str) -> bool {
    if object["spec"]["storageClassName"] != class {
        return false;
    }
    if object["kind"] == PVC {
        object["metadata"]["annotations"][PROVISIONER_ANNOTATION] == FLOOR_PROVISIONER
    } else {
        object["status"]["phase"] == "Released"
    }
}

/// Creates the PV for a PVC, or deletes a Released PV.
async fn reconcile(bench: &BenchContext<'_>, object: Value) -> Result<()> {
    if object["kind"] == PVC {
        bench.floor_api.create("", &pv_manifest(&object)).await?;
    } else {
        bench.floor_api.delete(&Id::of(&object)).await?;
    }
    Ok(())
}

/// Returns the manifest of the PV that the floor provisions for `pvc`.
pub fn pv_manifest(pvc: &Value) -> Value {
    let metadata = &pvc["metadata"];
    let spec = &pvc["spec"];
    let name = dynamic_pv_name(pvc);
    json!({
        "apiVersion": "v1",
        "kind": PV,
        "metadata": {
            "name": name,
            // croft's own PVs have this label. Without it, disk discovery in every agent would
            // read the PV and slow the floor down.
            "labels": { "croft.local/dynamic": "true" },
            "annotations": { "pv.kubernetes.io/provisioned-by": FLOOR_PROVISIONER },
        },
        "spec": {
            "storageClassName": spec["storageClassName"],
            "accessModes": spec["accessModes"],
            "capacity": spec["resources"]["requests"],
            "persistentVolumeReclaimPolicy": "Delete",
            "csi": { "driver": FLOOR_PROVISIONER, "volumeHandle": name },
            "claimRef": {
                "apiVersion": "v1",
                "kind": PVC,
                "namespace": metadata["namespace"],
                "name": api::name(pvc),
                "uid": metadata["uid"],
            },
        },
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_annotated_pvc_and_a_released_pv_of_the_class_need_action() {
        let mut pvc = json!({
            "kind": PVC,
            "metadata": { "uid": "1" },
            "spec": { "storageClassName": "floor" },
        });
        let mut pv = pv_manifest(&pvc);
        assert!(!needs_action(&pvc, "floor"));
        assert!(!needs_action(&pv, "floor"));

        pvc["metadata"]["annotations"] = json!({ PROVISIONER_ANNOTATION: FLOOR_PROVISIONER });
        pv["status"] = json!({ "phase": "Released" });
        assert!(needs_action(&pvc, "floor"));
        assert!(needs_action(&pv, "floor"));
        assert!(!needs_action(&pvc, "other"));
        assert!(!needs_action(&pv, "other"));
    }
}
