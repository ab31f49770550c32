//! The floor: a provisioner with no storage behind it, which none can beat.
//!
//! It creates each PV as soon as the claim carries its provisioner annotation, and deletes it once it is Released.

use std::collections::HashSet;

use anyhow::{Context, Result, bail};
use futures::future::try_join_all;
use futures::{TryStreamExt, stream};
use serde_json::{Value, json};

use super::claims::{AT_ONCE, PROVISIONER};
use super::site::{FLOOR, Site};
use super::watch::Change;
use crate::api::{self, CLAIM, Id, VOLUME, text};

/// Serves the floor's class for as long as `work` lasts.
pub async fn beside<T>(site: &Site<'_>, work: impl Future<Output = Result<T>>) -> Result<T> {
    // Opens the connections that a burst needs, so that no handshake is timed.
    let namespace = Id::new("Namespace", "", &site.namespace);
    for api in [&site.api, &site.floor_api] {
        try_join_all((0..AT_ONCE).map(|_| api.get(&namespace))).await?;
    }
    let changes = stream::select(
        site.watcher.claims(&site.namespace).await?,
        site.watcher.volumes().await?,
    );
    let mut served = HashSet::new();
    let due = changes.try_filter(|Change { object, gone }| {
        let due = !gone && is_due(object, &site.floor_class);
        std::future::ready(due && served.insert(text(object, "/metadata/uid").to_owned()))
    });
    let serve = due.try_for_each_concurrent(AT_ONCE, |Change { object, .. }| async move {
        if object["kind"] == CLAIM {
            site.floor_api
                .create("", &volume_for(&object))
                .await
                .map(drop)
        } else {
            site.floor_api.delete(&Id::of(&object)).await.map(drop)
        }
    });
    tokio::select! {
        done = work => done,
        ended = serve => {
            ended.context("serving the floor's class")?;
            bail!("the floor stopped")
        }
    }
}

/// Whether this is a claim of the class that waits for its PV, or a PV of it that waits to be deleted.
fn is_due(object: &Value, class: &str) -> bool {
    let asked = object["metadata"]["annotations"][PROVISIONER] == FLOOR;
    let waits = if object["kind"] == CLAIM {
        asked
    } else {
        object["status"]["phase"] == "Released"
    };
    waits && object["spec"]["storageClassName"] == class
}

pub fn volume_for(claim: &Value) -> Value {
    let (metadata, spec) = (&claim["metadata"], &claim["spec"]);
    let name = format!("pvc-{}", text(metadata, "/uid"));
    json!({
        "apiVersion": "v1",
        "kind": VOLUME,
        "metadata": {
            "name": name,
            // As on croft's own PVs. Without it every agent's discovery would read this one, and slow the floor.
            "labels": { "croft.local/dynamic": "true" },
            "annotations": { "pv.kubernetes.io/provisioned-by": FLOOR },
        },
        "spec": {
            "storageClassName": spec["storageClassName"],
            "accessModes": spec["accessModes"],
            "capacity": spec["resources"]["requests"],
            "persistentVolumeReclaimPolicy": "Delete",
            "csi": { "driver": FLOOR, "volumeHandle": name },
            "claimRef": {
                "apiVersion": "v1",
                "kind": CLAIM,
                "namespace": metadata["namespace"],
                "name": api::name(claim),
                "uid": metadata["uid"],
            },
        },
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_annotated_claim_and_a_released_volume_of_its_class_are_due() {
        let mut claim = json!({ "kind": CLAIM, "metadata": { "uid": "1" }, "spec": { "storageClassName": "floor" } });
        let mut volume = volume_for(&claim);
        assert!(!is_due(&claim, "floor") && !is_due(&volume, "floor"));
        claim["metadata"]["annotations"] = json!({ PROVISIONER: FLOOR });
        volume["status"] = json!({ "phase": "Released" });
        assert!(is_due(&claim, "floor") && is_due(&volume, "floor"));
        assert!(!is_due(&claim, "other") && !is_due(&volume, "other"));
    }
}
