//! The objects that steps create.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::agent::{self, DRIVER};
use crate::api::{self, Api, CLAIM, Id, text};
use crate::scenario::step::{Access, Claim, Class, Device, Pod, Reclaim};
use crate::scenario::value::{Either, Size};
use crate::wait;

pub const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";

/// A name for a namespace that says whose it is and that no earlier run has used.
pub fn fresh_name(subject: &str) -> String {
    let plain = |c: char| {
        if c.is_ascii_alphanumeric() {
            c.to_ascii_lowercase()
        } else {
            '-'
        }
    };
    let subject: String = subject.chars().map(plain).take(40).collect();
    format!("lab-{subject}-{:06x}", fastrand::u32(..1 << 24))
}

pub fn namespace(name: &str) -> Value {
    let labels = json!({ "app.kubernetes.io/managed-by": "croft-lab", "pod-security.kubernetes.io/enforce": "privileged" });
    json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": { "name": name, "labels": labels } })
}

pub fn class(name: &str, class: &Class) -> Value {
    json!({
        "apiVersion": "storage.k8s.io/v1",
        "kind": "StorageClass",
        "metadata": { "name": name },
        "provisioner": DRIVER,
        "volumeBindingMode": "WaitForFirstConsumer",
        "allowVolumeExpansion": true,
        "reclaimPolicy": class.reclaim.unwrap_or(Reclaim::Delete),
        "parameters": class.parameters,
        "mountOptions": class.mount_options,
    })
}

fn claim_spec(class: &str, size: &Size, access: Option<Access>) -> Value {
    json!({
        "storageClassName": class,
        "accessModes": [access.unwrap_or(Access::ReadWriteOnce)],
        "resources": { "requests": { "storage": size.text } },
    })
}

pub fn claim(claim: &Claim, class: &str, node: Option<&str>) -> Value {
    let mut spec = claim_spec(class, &claim.size, claim.access);
    if claim.block {
        spec["volumeMode"] = "Block".into();
    }
    if let Some(source) = &claim.from {
        spec["dataSource"] = json!({ "kind": CLAIM, "name": source.value });
    }
    api::merge(&mut spec, &claim.spec.clone().unwrap_or_default().into());
    let annotations = node.map(|node| json!({ SELECTED_NODE: node }));
    let metadata = json!({ "name": *claim.name, "annotations": annotations });
    json!({ "apiVersion": "v1", "kind": CLAIM, "metadata": metadata, "spec": spec })
}

/// A pod that does nothing until it is told to stop.
pub fn idle_pod(name: &str, image: &str) -> Value {
    let idle = "trap exit TERM; sleep 2147483647 & wait";
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": { "name": name },
        "spec": {
            "automountServiceAccountToken": false,
            "enableServiceLinks": false,
            "terminationGracePeriodSeconds": 2,
            "containers": [{ "name": "main", "image": image, "imagePullPolicy": "IfNotPresent", "command": ["sh", "-c", idle] }],
        },
    })
}

/// The scheduler places the pod, on one of `nodes`.
pub fn pod(pod: &Pod, image: &str, nodes: &[&str]) -> Value {
    let (mut volumes, mut mounts) = (BTreeMap::new(), Vec::new());
    for (path, mount) in &pod.mounts {
        let mount = mount.mount();
        let name = mount.claim.replace('.', "-");
        let read_only = pod
            .mounts
            .values()
            .map(Either::mount)
            .all(|other| other.claim != mount.claim || other.read_only);
        let volume = match &mount.ephemeral {
            Some(size) => {
                json!({ "name": name, "ephemeral": { "volumeClaimTemplate": { "spec": claim_spec("local", size, None) } } })
            }
            None => {
                json!({ "name": name, "persistentVolumeClaim": { "claimName": mount.claim, "readOnly": read_only } })
            }
        };
        mounts.push(json!({ "name": name, "mountPath": path, "subPath": mount.sub_path, "readOnly": mount.read_only }));
        volumes.insert(name, volume);
    }
    let mut devices = Vec::new();
    for (path, device) in &pod.devices {
        let Device { claim, read_only } = device.device();
        let name = claim.replace('.', "-");
        devices.push(json!({ "name": name, "devicePath": path }));
        let volume = json!({ "name": name, "persistentVolumeClaim": { "claimName": claim, "readOnly": read_only } });
        volumes.insert(name, volume);
    }
    let terms: Vec<_> = nodes
        .iter()
        .map(|node| json!({ "matchFields": [{ "key": "metadata.name", "operator": "In", "values": [node] }] }))
        .collect();
    let mut object = idle_pod(&pod.name, image);
    let spec = json!({
        "affinity": { "nodeAffinity": { "requiredDuringSchedulingIgnoredDuringExecution": { "nodeSelectorTerms": terms } } },
        "securityContext": { "runAsUser": pod.user, "runAsGroup": pod.user, "fsGroup": pod.fs_group },
        "volumes": Vec::from_iter(volumes.into_values()),
    });
    api::merge(&mut object["spec"], &spec);
    let container = &mut object["spec"]["containers"][0];
    container["volumeMounts"] = mounts.into();
    container["volumeDevices"] = devices.into();
    if pod.privileged {
        container["securityContext"] = json!({ "privileged": true });
    }
    object
}

/// No pod can be created in a namespace until its default account is there.
pub async fn await_account(api: &Api, namespace: &str) -> Result<()> {
    let account = Id::new("ServiceAccount", namespace, "default");
    wait::until(agent::START_UP, || api.get(&account))
        .await
        .map(drop)
}

pub async fn check_pod_ready(api: &Api, id: &Id) -> Result<()> {
    let pod = api.get(id).await?;
    let reason = text(&pod, "/status/containerStatuses/0/state/waiting/reason");
    ensure!(
        api::is_ready(&pod),
        "pod       expected Ready, found {} {reason}",
        text(&pod, "/status/phase")
    );
    Ok(())
}
