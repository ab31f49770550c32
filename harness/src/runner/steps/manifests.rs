//! Builds the Kubernetes objects of the `class`, `claim` and `pod` steps. Does no I/O.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::api::{self, PVC, SNAPSHOT};
use crate::driver::Driver;
use crate::objects::{SELECTED_NODE, idle_pod};
use crate::scenario::step::{Access, Claim, Class, Device, Mount, Pod, ReclaimPolicy};
use crate::scenario::value::{ShortOrLong, Size};

/// Builds the StorageClass of a `class` step.
pub fn storage_class(name: &str, class: &Class) -> Value {
    json!({
        "apiVersion": "storage.k8s.io/v1",
        "kind": "StorageClass",
        "metadata": { "name": name },
        "provisioner": Driver::current().name,
        "volumeBindingMode": "WaitForFirstConsumer",
        "allowVolumeExpansion": true,
        "reclaimPolicy": class.reclaim.unwrap_or(ReclaimPolicy::Delete),
        "parameters": class.parameters,
        "mountOptions": class.mount_options,
    })
}

/// Builds the PVC of a `claim` step. With a `node`, the PVC is placed as the scheduler would.
pub fn pvc(claim: &Claim, class: &str, node: Option<&str>) -> Value {
    let mut spec = pvc_spec(class, &claim.size, claim.access);
    if claim.block {
        spec["volumeMode"] = "Block".into();
    }
    if let Some(source) = &claim.from {
        spec["dataSource"] = json!({ "kind": PVC, "name": source.value });
    }
    if let Some(snapshot) = &claim.restore {
        let group = "snapshot.storage.k8s.io";
        spec["dataSource"] = json!({ "apiGroup": group, "kind": SNAPSHOT, "name": snapshot.value });
    }
    let extra_fields = claim.spec.clone().unwrap_or_default();
    api::merge(&mut spec, &extra_fields.into());

    let annotations = node.map(|node| json!({ SELECTED_NODE: node }));
    json!({
        "apiVersion": "v1",
        "kind": PVC,
        "metadata": { "name": *claim.name, "annotations": annotations },
        "spec": spec,
    })
}

fn pvc_spec(class: &str, size: &Size, access: Option<Access>) -> Value {
    json!({
        "storageClassName": class,
        "accessModes": [access.unwrap_or(Access::ReadWriteOnce)],
        "resources": { "requests": { "storage": size.text } },
    })
}

/// Builds the pod of a `pod` step. The scheduler places it, on one of `nodes`.
pub fn pod(pod: &Pod, image: &str, nodes: &[&str]) -> Value {
    // Keyed by name, since a PVC that is mounted at several paths is still one volume of the pod.
    let mut volumes = BTreeMap::new();

    let mut volume_mounts = Vec::new();
    for (path, mount) in &pod.mounts {
        let mount = mount.mount();
        let name = pod_volume_name(&mount.claim);
        volume_mounts.push(json!({
            "name": name,
            "mountPath": path,
            "subPath": mount.sub_path,
            "readOnly": mount.read_only,
        }));
        volumes.insert(name, mounted_volume(pod, &mount));
    }

    let mut volume_devices = Vec::new();
    for (path, device) in &pod.devices {
        let Device { claim, read_only } = device.device();
        let name = pod_volume_name(&claim);
        volume_devices.push(json!({ "name": name, "devicePath": path }));
        let volume = json!({
            "name": name,
            "persistentVolumeClaim": { "claimName": claim, "readOnly": read_only },
        });
        volumes.insert(name, volume);
    }

    let mut object = idle_pod(&pod.name, image);
    let spec = json!({
        "affinity": affinity_to_any_of(nodes),
        "securityContext": {
            "runAsUser": pod.user,
            "runAsGroup": pod.user,
            "fsGroup": pod.fs_group,
        },
        "volumes": Vec::from_iter(volumes.into_values()),
    });
    api::merge(&mut object["spec"], &spec);

    let container = &mut object["spec"]["containers"][0];
    container["volumeMounts"] = volume_mounts.into();
    container["volumeDevices"] = volume_devices.into();
    if pod.privileged {
        container["securityContext"] = json!({ "privileged": true });
    }
    object
}

/// Names a pod's volume after its PVC. A PVC's name may have dots, but a volume's may not.
fn pod_volume_name(claim: &str) -> String {
    claim.replace('.', "-")
}

/// Builds the entry of a pod's `spec.volumes` for one of its mounts.
fn mounted_volume(pod: &Pod, mount: &Mount) -> Value {
    let name = pod_volume_name(&mount.claim);
    if let Some(size) = &mount.ephemeral {
        let spec = pvc_spec(&Driver::current().storage_class, size, None);
        return json!({ "name": name, "ephemeral": { "volumeClaimTemplate": { "spec": spec } } });
    }

    let always_read_only = pod
        .mounts
        .values()
        .map(ShortOrLong::mount)
        .filter(|other| other.claim == mount.claim)
        .all(|other| other.read_only);
    json!({
        "name": name,
        "persistentVolumeClaim": { "claimName": mount.claim, "readOnly": always_read_only },
    })
}

fn affinity_to_any_of(nodes: &[&str]) -> Value {
    let mut terms = Vec::new();
    for node in nodes {
        let is_node = json!({ "key": "metadata.name", "operator": "In", "values": [node] });
        terms.push(json!({ "matchFields": [is_node] }));
    }
    json!({
        "nodeAffinity": {
            "requiredDuringSchedulingIgnoredDuringExecution": { "nodeSelectorTerms": terms },
        },
    })
}
