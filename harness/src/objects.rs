//! The Kubernetes objects and waits that scenarios, backends and benchmarks all need.

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::api::{self, Api, Id, text};
use crate::{agent, wait};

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
