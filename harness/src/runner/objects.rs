//! Builds the Kubernetes objects that steps create, and has small helpers for handling them.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::agent::{self, DRIVER};
use crate::api::{self, Api, Id, PVC, text};
use crate::scenario::step::{Access, Claim, Class, Device, Mount, Pod, ReclaimPolicy};
use crate::scenario::value::{ShortOrLong, Size};
use crate::wait;

/// The annotation with which the scheduler places a PVC on a node.
pub const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";

/// The JSON pointer to the node in a PV that the agent created: the first value of its affinity.
pub const PV_NODE_POINTER: &str =
    "/spec/nodeAffinity/required/nodeSelectorTerms/0/matchExpressions/0/values/0";

/// Returns a namespace name that shows its `subject`, and that no earlier run has used.
pub fn unique_namespace_name(subject: &str) -> String {
    let to_label_character = |character: char| {
        if character.is_ascii_alphanumeric() {
            character.to_ascii_lowercase()
        } else {
            '-'
        }
    };
    let subject: String = subject.chars().map(to_label_character).take(40).collect();
    format!("lab-{subject}-{:06x}", fastrand::u32(..1 << 24))
}

/// Returns the name of the PV that the agent provisions for a PVC.
pub fn dynamic_pv_name(pvc: &Value) -> String {
    format!("pvc-{}", text(pvc, "/metadata/uid"))
}

/// Builds a Namespace that admits privileged pods.
pub fn namespace(name: &str) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Namespace",
        "metadata": {
            "name": name,
            "labels": {
                "app.kubernetes.io/managed-by": "croft-lab",
                "pod-security.kubernetes.io/enforce": "privileged",
            },
        },
    })
}

/// Builds the StorageClass of a `class` step.
pub fn storage_class(name: &str, class: &Class) -> Value {
    json!({
        "apiVersion": "storage.k8s.io/v1",
        "kind": "StorageClass",
        "metadata": { "name": name },
        "provisioner": DRIVER,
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

/// Builds a pod that does nothing until it is told to stop.
pub fn idle_pod(name: &str, image: &str) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": { "name": name },
        "spec": {
            "automountServiceAccountToken": false,
            "enableServiceLinks": false,
            "terminationGracePeriodSeconds": 2,
            "containers": [{
                "name": "main",
                "image": image,
                "imagePullPolicy": "IfNotPresent",
                "command": ["sh", "-c", "trap exit TERM; sleep 2147483647 & wait"],
            }],
        },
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
        return json!({
            "name": name,
            "ephemeral": { "volumeClaimTemplate": { "spec": pvc_spec("local", size, None) } },
        });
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

/// Waits for a namespace's default ServiceAccount, without which no pod can be created there.
pub async fn wait_for_service_account(api: &Api, namespace: &str) -> Result<()> {
    let account = Id::new("ServiceAccount", namespace, "default");
    wait::until(agent::STARTUP_TIMEOUT, || api.get(&account)).await?;
    Ok(())
}

/// Succeeds if the pod is Ready. The error gives its phase, and why its container is waiting.
pub async fn check_pod_ready(api: &Api, id: &Id) -> Result<()> {
    let pod = api.get(id).await?;
    let phase = text(&pod, "/status/phase");
    let reason = text(&pod, "/status/containerStatuses/0/state/waiting/reason");
    ensure!(
        api::is_ready(&pod),
        "pod       expected Ready, found {phase} {reason}"
    );
    Ok(())
}

/// Deletes an object and removes its finalizers.
pub async fn force_delete(api: &Api, id: &Id) -> Result<()> {
    api.delete(id).await?;

    // The patch fails if the object is gone already.
    let no_finalizers = json!({ "metadata": { "finalizers": null } });
    api.patch(id, &no_finalizers).await.ok();
    Ok(())
}
