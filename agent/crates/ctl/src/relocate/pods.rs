//! Gets a volume's pods off it, and frees those that were scheduled to a copy which is not used.

use std::time::{Duration, Instant};

use anyhow::Result;
use croft_kube::{
    finalizer,
    objects::{Precondition, delete_params, list, try_delete},
    pod::{self, has_controller, pod_uses},
    pvc,
    request::{call, is_conflict, is_not_found, is_too_early},
    snapshot::SOURCE_FINALIZER,
};
use croft_model::protocol::HoldLevel;
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, ResourceExt, api::PostParams};
use serde_json::{Value, json};
use tokio::time::sleep;

use super::Mover;
use crate::rebind::is_terminating;

/// Pods are looked at often while they stop, which is downtime, and seldom during a long wait.
const FIRST_POLL: Duration = Duration::from_millis(250);
const LAST_POLL: Duration = Duration::from_secs(3);
/// How often the copy is brought up to date during a long wait.
const PASS_PERIOD: Duration = Duration::from_mins(1);

/// Returns once every volume is fenced, and so can no longer change.
pub async fn wait_until_fenced(movers: &[&mut Mover<'_>]) -> Result<()> {
    let mut said = Vec::new();
    let mut changed_at = Instant::now();
    let mut next_pass = Instant::now() + PASS_PERIOD;
    loop {
        let obstacles = try_to_fence_all(movers).await?;
        if obstacles.is_empty() {
            return Ok(());
        }

        for (mover, obstacle) in &obstacles {
            let line = format!("{}waiting {obstacle}", mover.label());
            if !said.contains(&line) {
                crate::console::say(&line);
                said.push(line);
                changed_at = Instant::now();
            }
        }
        if Instant::now() >= next_pass {
            for (mover, _) in &obstacles {
                mover.pass(false).await?;
            }
            next_pass = Instant::now() + PASS_PERIOD;
        }
        sleep((changed_at.elapsed() / 10).clamp(FIRST_POLL, LAST_POLL)).await;
    }
}

/// Returns each move that has to wait, with what it waits for.
async fn try_to_fence_all<'a, 'b>(
    movers: &'a [&mut Mover<'b>],
) -> Result<Vec<(&'a Mover<'b>, String)>> {
    // The agent of a snapshot or a clone would find its source gone. No pod is stopped before all
    // those are done, since it may use several of the volumes.
    let mut obstacles = Vec::new();
    for mover in movers {
        let claim = mover.read_claim().await?;
        if finalizer::has(&claim, SOURCE_FINALIZER) || pvc::has_clone_finalizer(&claim) {
            let obstacle = "for a snapshot or a clone of it to be ready, or to be deleted";
            obstacles.push((&**mover, obstacle.into()));
        }
    }
    if !obstacles.is_empty() {
        return Ok(obstacles);
    }

    for mover in movers {
        if let Some(obstacle) = mover.try_to_fence().await? {
            obstacles.push((&**mover, obstacle));
        }
    }
    Ok(obstacles)
}

impl Mover<'_> {
    /// Returns what the move waits for, as the rest of a sentence, unless the volume is now fenced.
    async fn try_to_fence(&self) -> Result<Option<String>> {
        let mut pods = self.list_pods().await?;
        let is_running = |pod: &Pod| runs_on(pod, &self.details.source_node);
        let level = if pods.iter().any(is_running) {
            HoldLevel::Briefly
        } else {
            HoldLevel::Fenced
        };
        let source = self.hold(level).await?;
        if source.record.fenced_by().is_some() {
            return Ok(None);
        }

        let has_mounted = |pod: &Pod| {
            source
                .pods
                .iter()
                .any(|uid| Some(uid.to_string()) == pod.uid())
        };
        pods.retain(|pod| is_running(pod) || has_mounted(pod));
        let mut reasons = Vec::new();
        for pod in pods {
            reasons.push(self.stop(&pod).await?);
        }
        if reasons.is_empty() {
            reasons.push(format!("for {} to unmount it", self.details.source_node));
        }
        Ok(Some(reasons.join("; ")))
    }

    async fn list_pods(&self) -> Result<Vec<Pod>> {
        let mut pods = list(&self.session.namespaced_api(&self.job.namespace), "").await?;
        pods.retain(|pod| pod_uses(pod, &self.job.pvc_name));
        Ok(pods)
    }

    /// Evicts a pod if that was asked for, and returns what is waited for.
    async fn stop(&self, pod: &Pod) -> Result<String> {
        let name = pod.name_any();
        let stopping = format!("for pod {name} to stop");
        if is_terminating(pod) {
            return Ok(stopping);
        }
        if !self.options.evict {
            return Ok(format!(
                "{stopping}; delete it, scale its owner down, or pass --evict"
            ));
        }

        let eviction = json!({
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": { "name": name },
            "deleteOptions": { "preconditions": { "uid": pod.uid() } },
        });
        let api =
            Api::<Pod>::namespaced(self.session.client_without_retries()?, &self.job.namespace);
        let params = PostParams::default();
        let request = api.create_subresource::<_, Value>("eviction", &name, &params, &eviction);
        match call(&format!("evict pod {name}"), request).await {
            Ok(_) => self.say(format!("evicted pod {name}")),
            Err(error) if is_too_early(&error) => {
                return Ok(format!(
                    "for the disruption budget of pod {name} to allow its eviction"
                ));
            }
            Err(error) if is_not_found(&error) || is_conflict(&error) => {}
            Err(error) => return Err(error),
        }
        Ok(stopping)
    }

    /// Deletes the pods that wait on `node` for a copy which they will never get. Their controllers
    /// create them again, and the scheduler then follows the PV.
    pub(super) async fn free_waiting_pods(&self, node: &str) -> Result<()> {
        let api = self.session.namespaced_api(&self.job.namespace);
        for pod in self
            .list_pods()
            .await?
            .iter()
            .filter(|pod| waits_on(pod, node))
        {
            let name = pod.name_any();
            if has_controller(pod) {
                try_delete(&api, pod, delete_params(pod, Precondition::SameUid)).await?;
                self.say(format!(
                    "deleted pod {name}, which had not started, so that it is scheduled again"
                ));
            } else {
                self.say(format!(
                    "pod {name} was scheduled meanwhile, and has no controller; create it again"
                ));
            }
        }
        Ok(())
    }
}

/// Returns true if the pod has started on `node`, and has not ended.
///
/// That includes a pod whose node has rebooted, although it has yet to mount its volumes again.
/// kubelet reports such a pod as Pending if the runtime has lost the state of its containers.
fn runs_on(pod: &Pod, node: &str) -> bool {
    let status = pod.status.clone().unwrap_or_default();
    let has_container = [status.init_container_statuses, status.container_statuses]
        .iter()
        .flatten()
        .flatten()
        .any(|container| container.container_id.is_some());
    is_in_phase_on(pod, "Running", node) || (is_in_phase_on(pod, "Pending", node) && has_container)
}

/// Returns true if the pod is on `node`, and has not got its volumes. kubelet makes a pod's sandbox
/// only after it has mounted those.
fn waits_on(pod: &Pod, node: &str) -> bool {
    let status = pod.status.clone().unwrap_or_default();
    let mut conditions = status.conditions.iter().flatten();
    let has_sandbox = conditions.any(|condition| {
        condition.type_ == "PodReadyToStartContainers" && condition.status == "True"
    });
    is_in_phase_on(pod, "Pending", node) && !has_sandbox
}

/// Returns true if the pod is on `node`, has this phase, and is not being deleted.
fn is_in_phase_on(pod: &Pod, phase: &str, node: &str) -> bool {
    let own_node = pod.spec.as_ref().and_then(|spec| spec.node_name.as_deref());
    own_node == Some(node) && pod::phase(pod) == Some(phase) && !is_terminating(pod)
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    #[rstest]
    #[case::running("Running", "containerStatuses", Some("containerd://1"), true)]
    #[case::after_a_power_cut("Pending", "containerStatuses", Some("containerd://1"), true)]
    #[case::initialising("Pending", "initContainerStatuses", Some("containerd://1"), true)]
    #[case::never_started("Pending", "containerStatuses", None, false)]
    #[case::ended("Succeeded", "containerStatuses", Some("containerd://1"), false)]
    fn a_pod_runs_from_its_first_container_until_it_ends(
        #[case] phase: &str,
        #[case] list: &str,
        #[case] container_id: Option<&str>,
        #[case] expected: bool,
    ) {
        let pod = json!({
            "spec": { "nodeName": "source" },
            "status": { "phase": phase, list: [{ "containerID": container_id }] },
        });
        let pod: Pod = serde_json::from_value(pod).unwrap();

        assert_eq!(runs_on(&pod, "source"), expected);
        assert!(!runs_on(&pod, "target"));
    }
}
