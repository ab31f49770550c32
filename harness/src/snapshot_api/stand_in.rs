//! Plays the snapshot controller's part for the VolumeSnapshots of one namespace.
//!
//! It polls, and makes the writes that a driver can observe: it creates, binds and deletes
//! contents, copies their status, and keeps the finalizers. It records no events.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};
use tokio::task::JoinHandle;

use super::default_class;
use crate::api::{
    self, Api, Id, PV, PVC, SNAPSHOT, SNAPSHOT_API, SNAPSHOT_CLASS, SNAPSHOT_CONTENT, items, text,
};
use crate::scenario::value::format_size;

const POLL_INTERVAL: Duration = Duration::from_millis(300);

const SNAPSHOT_FINALIZER: &str =
    "snapshot.storage.kubernetes.io/volumesnapshot-as-source-protection";
const CONTENT_FINALIZER: &str =
    "snapshot.storage.kubernetes.io/volumesnapshotcontent-bound-protection";
const PVC_FINALIZER: &str = "snapshot.storage.kubernetes.io/pvc-as-source-protection";
const BEING_DELETED: &str = "snapshot.storage.kubernetes.io/volumesnapshot-being-deleted";

/// A running stand-in. Dropping it stops it.
pub struct StandIn(JoinHandle<()>);

impl StandIn {
    pub fn start(api: Arc<Api>, namespace: String) -> Self {
        Self(tokio::spawn(async move {
            loop {
                // A failure is a conflict, an outage that a step has caused, or an object that is
                // not there yet. The step that waits for the snapshot reports one that lasts.
                reconcile_all(&api, &namespace).await.ok();
                tokio::time::sleep(POLL_INTERVAL).await;
            }
        }))
    }
}

impl Drop for StandIn {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// The objects as one poll has read them.
struct Pass<'a> {
    api: &'a Api,
    snapshots: Vec<Value>,
    contents: Vec<Value>,
    pvcs: Vec<Value>,
}

async fn reconcile_all(api: &Api, namespace: &str) -> Result<()> {
    let snapshots = api.list(SNAPSHOT, namespace).await?;
    if snapshots.is_empty() {
        return Ok(());
    }
    let (contents, pvcs) =
        futures::try_join!(api.list(SNAPSHOT_CONTENT, ""), api.list(PVC, namespace))?;
    let pass = Pass {
        api,
        snapshots,
        contents,
        pvcs,
    };

    // A deleted VolumeSnapshot goes only after its PVC has been freed.
    for pvc in &pass.pvcs {
        pass.protect_while_in_use(pvc).await?;
    }
    for snapshot in &pass.snapshots {
        pass.reconcile(snapshot).await.ok();
    }
    Ok(())
}

impl Pass<'_> {
    /// Keeps a PVC for as long as a snapshot of it is wanted and not ready.
    async fn protect_while_in_use(&self, pvc: &Value) -> Result<()> {
        let is_needed = self.snapshots.iter().any(|snapshot| {
            text(snapshot, "/spec/source/persistentVolumeClaimName") == api::name(pvc)
                && snapshot["status"]["readyToUse"] != true
                && !is_deleted(snapshot)
        });
        if is_needed && is_deleted(pvc) {
            return Ok(());
        }
        self.set_finalizer(pvc, PVC_FINALIZER, is_needed).await?;
        Ok(())
    }

    async fn reconcile(&self, snapshot: &Value) -> Result<()> {
        let content_name = match text(snapshot, "/spec/source/volumeSnapshotContentName") {
            "" => format!("snapcontent-{}", text(snapshot, "/metadata/uid")),
            given => given.into(),
        };
        let content = self.contents.iter().find(|content| {
            let reference = &content["spec"]["volumeSnapshotRef"];
            let uid = text(reference, "/uid");
            api::name(content) == content_name
                && reference["name"] == snapshot["metadata"]["name"]
                && reference["namespace"] == snapshot["metadata"]["namespace"]
                && (uid.is_empty() || uid == text(snapshot, "/metadata/uid"))
        });

        if is_deleted(snapshot) {
            return self.delete(snapshot, content).await;
        }
        if self
            .set_finalizer(snapshot, SNAPSHOT_FINALIZER, true)
            .await?
        {
            return Ok(());
        }
        match content {
            Some(content) => self.bind(snapshot, content).await,
            None => self.create_content(snapshot, &content_name).await,
        }
    }

    async fn create_content(&self, snapshot: &Value, name: &str) -> Result<()> {
        let claim = text(snapshot, "/spec/source/persistentVolumeClaimName");
        let pvc = self.pvcs.iter().find(|pvc| api::name(pvc) == claim);
        let pvc = pvc.filter(|pvc| pvc["status"]["phase"] == "Bound");
        let pv_name = text(pvc.context("no bound PVC")?, "/spec/volumeName");
        let pv = self.api.get(&Id::new(PV, "", pv_name)).await?;
        let class = match text(snapshot, "/spec/volumeSnapshotClassName") {
            "" => default_class(self.api).await?,
            name => self.api.get(&Id::new(SNAPSHOT_CLASS, "", name)).await?,
        };

        let metadata = &snapshot["metadata"];
        let content = json!({
            "apiVersion": SNAPSHOT_API,
            "kind": SNAPSHOT_CONTENT,
            "metadata": { "name": name },
            "spec": {
                "driver": class["driver"],
                "deletionPolicy": class["deletionPolicy"],
                "volumeSnapshotClassName": api::name(&class),
                "source": { "volumeHandle": pv["spec"]["csi"]["volumeHandle"] },
                "sourceVolumeMode": pv["spec"]["volumeMode"],
                "volumeSnapshotRef": {
                    "apiVersion": SNAPSHOT_API,
                    "kind": SNAPSHOT,
                    "namespace": metadata["namespace"],
                    "name": metadata["name"],
                    "uid": metadata["uid"],
                },
            },
        });
        self.api.create("", &content).await?;
        Ok(())
    }

    /// Ties a content to its VolumeSnapshot, and copies its status.
    async fn bind(&self, snapshot: &Value, content: &Value) -> Result<()> {
        if text(content, "/spec/volumeSnapshotRef/uid").is_empty() {
            let reference = json!({ "uid": snapshot["metadata"]["uid"] });
            let patch = json!({ "spec": { "volumeSnapshotRef": reference } });
            return self.api.patch(&Id::of(content), &patch).await;
        }
        if !is_deleted(content) {
            self.set_finalizer(content, CONTENT_FINALIZER, true).await?;
        }

        let reported = &content["status"];
        let created = reported["creationTime"].as_i64().map(format_time);
        let status = json!({
            "boundVolumeSnapshotContentName": api::name(content),
            "readyToUse": reported["readyToUse"] == true,
            "restoreSize": reported["restoreSize"].as_u64().map(|size| format_size(size.into())),
            "creationTime": created.transpose()?,
            "error": reported["error"],
        });
        let mut fields = status.as_object().into_iter().flatten();
        if fields.all(|(key, value)| snapshot["status"][key] == *value) {
            return Ok(());
        }
        let patch = json!({ "status": status });
        self.api
            .patch_part(&Id::of(snapshot), Some("status"), &patch)
            .await
    }

    async fn delete(&self, snapshot: &Value, content: Option<&Value>) -> Result<()> {
        let is_bound = |content: &&Value| !text(content, "/spec/volumeSnapshotRef/uid").is_empty();
        if let Some(content) = content.filter(is_bound) {
            let is_being_restored = self.pvcs.iter().any(|pvc| {
                pvc["status"]["phase"] == "Pending"
                    && pvc["spec"]["dataSource"]["kind"] == SNAPSHOT
                    && pvc["spec"]["dataSource"]["name"] == snapshot["metadata"]["name"]
            });
            if is_being_restored {
                return Ok(());
            }

            let patch = json!({ "metadata": { "annotations": { BEING_DELETED: "yes" } } });
            self.api.patch(&Id::of(content), &patch).await?;
            if content["spec"]["deletionPolicy"] == "Delete" {
                self.api.delete(&Id::of(content)).await?;
                return Ok(());
            }
        }
        self.set_finalizer(snapshot, SNAPSHOT_FINALIZER, false)
            .await?;
        Ok(())
    }

    /// Adds or removes a finalizer. Returns true if that took a write.
    async fn set_finalizer(
        &self,
        object: &Value,
        finalizer: &str,
        is_wanted: bool,
    ) -> Result<bool> {
        let mut finalizers = items(object, "/metadata/finalizers").to_vec();
        if finalizers.iter().any(|name| name == finalizer) == is_wanted {
            return Ok(false);
        }

        finalizers.retain(|name| name != finalizer);
        if is_wanted {
            finalizers.push(finalizer.into());
        }
        let version = &object["metadata"]["resourceVersion"];
        let patch = json!({ "metadata": { "finalizers": finalizers, "resourceVersion": version } });
        self.api.patch(&Id::of(object), &patch).await?;
        Ok(true)
    }
}

fn is_deleted(object: &Value) -> bool {
    !object["metadata"]["deletionTimestamp"].is_null()
}

/// A VolumeSnapshot has its time in whole seconds.
fn format_time(nanoseconds: i64) -> Result<String> {
    Ok(Timestamp::from_second(nanoseconds / 1_000_000_000)?.to_string())
}
