//! Reads pods. No I/O.

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;

/// Returns true if the pod uses the PVC of this name, directly or as a generic ephemeral volume.
pub fn pod_uses(pod: &Pod, pvc_name: &str) -> bool {
    let mut volumes = pod
        .spec
        .iter()
        .flat_map(|spec| spec.volumes.iter().flatten());
    volumes.any(|volume| {
        let source = volume.persistent_volume_claim.as_ref();
        let is_named = source.is_some_and(|source| source.claim_name == pvc_name);
        let is_ephemeral =
            volume.ephemeral.is_some() && format!("{}-{}", pod.name_any(), volume.name) == pvc_name;
        is_named || is_ephemeral
    })
}

/// Returns the pod's phase, such as `Pending`.
pub fn phase(pod: &Pod) -> Option<&str> {
    pod.status.as_ref()?.phase.as_deref()
}

/// Returns true if the pod has a node.
pub fn is_scheduled(pod: &Pod) -> bool {
    let node = pod.spec.as_ref().and_then(|spec| spec.node_name.as_ref());
    node.is_some_and(|node| !node.is_empty())
}

/// Returns true if a controller owns the pod, and so will replace it.
pub fn has_controller(pod: &Pod) -> bool {
    let owners = pod.owner_references();
    owners.iter().any(|owner| owner.controller == Some(true))
}
