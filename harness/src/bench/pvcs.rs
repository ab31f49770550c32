//! Binds, deletes and expands PVCs, and times those operations.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};
use tokio::time::sleep;

use super::context::BenchContext;
use super::results::Skip;
use super::watch::{self, Change, Timed};
use crate::api::{self, Id, PVC, text};
use crate::objects::SELECTED_NODE;
use crate::scenario::value::{Size, format_size};
use crate::wait;

/// The most requests that one API client has in flight.
pub const CONCURRENT_REQUESTS: usize = 16;
/// The annotation with which Kubernetes asks a provisioner to serve a PVC.
pub const PROVISIONER_ANNOTATION: &str = "volume.kubernetes.io/storage-provisioner";
/// The pause before each timed operation, so that work left from the previous one is not timed.
pub const QUIET_TIME: Duration = Duration::from_millis(800);

/// A driver's response to a PVC.
enum Provisioning {
    /// The PVC, once it is Bound.
    Bound(Value),
    /// The message of the driver's `ProvisioningFailed` event.
    Refused(String),
}

/// Returns the capacity in a PVC's status, in bytes.
fn capacity(pvc: &Value) -> Result<u128> {
    let size = text(pvc, "/status/capacity/storage")
        .parse::<Size>()
        .map_err(|problem| anyhow!(problem))?;
    Ok(size.value)
}

fn is_bound(pvc: &Value) -> bool {
    pvc["status"]["phase"] == "Bound"
}

impl BenchContext<'_> {
    /// Returns the manifest of a PVC with a unique name. Its node is already selected, so it binds
    /// without a pod.
    pub fn pvc_manifest(&self, class: &str, bytes: u64) -> Value {
        json!({
            "apiVersion": "v1",
            "kind": PVC,
            "metadata": {
                "name": self.unique_name("claim"),
                "annotations": { SELECTED_NODE: self.node },
            },
            "spec": {
                "storageClassName": class,
                "accessModes": ["ReadWriteOnce"],
                "resources": { "requests": { "storage": format_size(bytes.into()) } },
            },
        })
    }

    /// Returns the manifests of `count` PVCs of `--size` bytes.
    pub fn pvc_manifests(&self, class: &str, count: u16) -> Vec<Value> {
        (0..count)
            .map(|_| self.pvc_manifest(class, self.options.size))
            .collect()
    }

    /// Creates a PVC that the driver may not support, and returns it once it is Bound. This is not
    /// timed. Fails with [`Skip`] if the driver refuses the PVC.
    pub async fn bind_or_skip(&self, manifest: &Value) -> Result<Value> {
        self.api.create(&self.namespace, manifest).await?;

        let id = self.id(PVC, api::name(manifest));
        match wait::until(self.timeout(), || self.check_provisioning(&id)).await? {
            Provisioning::Bound(pvc) => Ok(pvc),
            Provisioning::Refused(message) => {
                Err(Skip(format!("the driver refuses: {message}")).into())
            }
        }
    }

    /// Returns the driver's response to a PVC. Fails if there is none yet.
    async fn check_provisioning(&self, id: &Id) -> Result<Provisioning> {
        let pvc = self.api.get(id).await?;
        if is_bound(&pvc) {
            return Ok(Provisioning::Bound(pvc));
        }

        let about_pvc = format!("involvedObject.name={}", id.name);
        let failures = self
            .warnings(&[&about_pvc, "reason=ProvisioningFailed"])
            .await?;
        let from_driver = failures
            .iter()
            .find(|event| event["source"]["component"] != "persistentvolume-controller");
        match from_driver {
            Some(event) => Ok(Provisioning::Refused(text(event, "/message").into())),
            None => bail!("{id} is not Bound"),
        }
    }

    /// Creates one PVC of `--size` bytes, and times it until it is Bound.
    pub async fn bind_new_pvc(&self, class: &str) -> Result<Timed> {
        let manifest = self.pvc_manifest(class, self.options.size);
        self.bind_pvcs(&[manifest]).await
    }

    /// Binds a PVC of the measured StorageClass with this capacity, and returns it.
    pub async fn bind_one(&self, bytes: u64) -> Result<Value> {
        let manifest = self.pvc_manifest(&self.class, bytes);
        let mut bound = self.bind_pvcs(&[manifest]).await?;
        bound.objects.pop().context("no PVC was bound")
    }

    /// Creates PVCs, and times them from the first request until the last PVC is Bound.
    pub async fn bind_pvcs(&self, manifests: &[Value]) -> Result<Timed> {
        let changes = self.watcher.watch_pvcs(&self.namespace).await?;
        let names = manifests.iter().map(api::name).collect();
        let create_all = stream::iter(manifests).map(Ok).try_for_each_concurrent(
            CONCURRENT_REQUESTS,
            |manifest| async move {
                self.api.create(&self.namespace, manifest).await?;
                Ok(())
            },
        );
        let is_done = |change: &Change| {
            let pvc = &change.object;
            if is_bound(pvc) {
                return Ok(true);
            }
            // A driver rejects a node by removing this annotation. With no pod, the scheduler
            // never selects another, so the PVC would stay Pending.
            let has_node = pvc["metadata"]["annotations"][SELECTED_NODE].is_string();
            ensure!(has_node, "{} turned down {}", self.node, api::name(pvc));
            Ok(false)
        };

        sleep(QUIET_TIME).await;
        watch::time_operation(changes, names, self.timeout(), create_all, is_done).await
    }

    /// Deletes bound PVCs. Returns the milliseconds from the first request until the last of their
    /// PVs is gone.
    pub async fn delete_pvcs(&self, pvcs: &[Value]) -> Result<f64> {
        let changes = self.watcher.watch_pvs().await?;
        let pv_names = pvcs
            .iter()
            .map(|pvc| text(pvc, "/spec/volumeName"))
            .collect();
        let delete_all = stream::iter(pvcs).map(Ok).try_for_each_concurrent(
            CONCURRENT_REQUESTS,
            |pvc| async move {
                self.api.delete(&self.id(PVC, api::name(pvc))).await?;
                Ok(())
            },
        );
        let is_done = |change: &Change| Ok(change.deleted);

        sleep(QUIET_TIME).await;
        let timed =
            watch::time_operation(changes, pv_names, self.timeout(), delete_all, is_done).await?;
        Ok(timed.millis)
    }

    /// Expands a PVC by `extra_bytes`. Returns the milliseconds from the request until the PVC's
    /// status shows the new capacity.
    pub async fn expand_pvc(&self, name: &str, extra_bytes: u64) -> Result<f64> {
        let id = self.id(PVC, name);
        let pvc = self.api.get(&id).await?;
        let new_size = capacity(&pvc)? + u128::from(extra_bytes);
        let patch = json!({
            "spec": { "resources": { "requests": { "storage": format_size(new_size) } } },
        });

        let changes = self.watcher.watch_pvcs(&self.namespace).await?;
        let expand = self.api.patch(&id, &patch);
        let is_done = |change: &Change| Ok(capacity(&change.object)? >= new_size);

        sleep(QUIET_TIME).await;
        let timed =
            watch::time_operation(changes, [name].into(), self.timeout(), expand, is_done).await?;
        Ok(timed.millis)
    }
}
