//! Audits the agents themselves, for panics and for restarts that no step caused.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;
use std::time::Duration;

use anyhow::Result;
use futures::future::try_join_all;
use serde_json::Value;
use tokio::time::timeout;

use crate::api::{Api, text};
use crate::driver::Driver;
use crate::{agent, wait};

/// How much further back than necessary the logs are read, so that no line is missed. The overlap
/// is harmless, since each panic is reported only once.
const LOG_OVERLAP: Duration = Duration::from_secs(10);
/// How long to retry reading an agent's log.
const LOG_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a fault may be delayed by the reading of a log that it would destroy.
const SINGLE_READ_TIMEOUT: Duration = Duration::from_secs(3);

/// One of the two containers of an agent's pod whose logs kubelet keeps.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Container {
    Current,
    Previous,
}

/// Returns the agent pods on `nodes` that have started a container and are not being deleted.
async fn running_agent_pods(api: &Api, nodes: &[String]) -> Result<Vec<Value>> {
    let mut pods = agent::pods(api).await?;
    pods.retain(|pod| {
        let on_listed_node = nodes.iter().any(|node| pod["spec"]["nodeName"] == **node);
        let has_started = !agent::container_id(pod).is_empty();
        let is_terminating = !pod["metadata"]["deletionTimestamp"].is_null();
        on_listed_node && has_started && !is_terminating
    });
    Ok(pods)
}

/// Tracks the agents' restarts during one scenario.
pub struct Restarts {
    /// Each agent pod's restart count when the scenario started, by pod UID.
    initial_counts: BTreeMap<String, u64>,
    /// The restarts that the scenario's steps have caused.
    expected: Vec<ExpectedRestart>,
}

struct ExpectedRestart {
    node: String,
    /// The pod that restarts, so that its successor is allowed nothing. `None` stands for any pod,
    /// as when the API server is stopped.
    pod_uid: Option<String>,
}

impl Restarts {
    /// Records the agents' current restart counts.
    pub async fn note(api: &Api) -> Result<Self> {
        let pods = agent::pods(api).await?;
        let initial_counts = pods
            .iter()
            .map(|pod| (text(pod, "/metadata/uid").into(), agent::restarts(pod)))
            .collect();
        Ok(Self {
            initial_counts,
            expected: Vec::new(),
        })
    }

    /// Allows one more restart of the agent on `node`, for a step that causes it.
    pub fn expect(&mut self, node: &str, pod: Option<&Value>) {
        self.expected.push(ExpectedRestart {
            node: node.into(),
            pod_uid: pod.map(|pod| text(pod, "/metadata/uid").into()),
        });
    }

    fn expected_count(&self, node: &str, pod_uid: &str) -> u64 {
        let of_pod = self.expected.iter().filter(|restart| {
            restart.node == node && restart.pod_uid.as_ref().is_none_or(|uid| uid == pod_uid)
        });
        of_pod.count() as u64
    }

    /// Returns a message for each agent on `nodes` that has restarted more often than expected.
    pub async fn find_unexpected(&self, api: &Api, nodes: &[String]) -> Result<Vec<String>> {
        let mut messages = Vec::new();
        for pod in running_agent_pods(api, nodes).await? {
            let uid = text(&pod, "/metadata/uid");
            let node = text(&pod, "/spec/nodeName");
            let initial = self.initial_counts.get(uid).copied().unwrap_or(0);
            let expected = self.expected_count(node, uid);

            let found = agent::restarts(&pod).saturating_sub(initial);
            if found > expected {
                messages.push(format!(
                    "the agent on {node} restarted unasked: \
                     expected {expected} restarts, found {found}"
                ));
            }
        }
        Ok(messages)
    }
}

/// Finds panics in the agents' logs, and reports each only once in a run.
#[derive(Default)]
pub struct Panics {
    reported: Mutex<BTreeSet<String>>,
}

impl Panics {
    /// Returns a message for each new panic that an agent on `nodes` logged in the last `period`.
    pub async fn find_new(
        &self,
        api: &Api,
        nodes: &[String],
        period: Duration,
    ) -> Result<Vec<String>> {
        let pods = running_agent_pods(api, nodes).await?;
        let reads = pods.iter().map(|pod| read_panics(api, pod, period));
        Ok(self.keep_new(try_join_all(reads).await?.concat()))
    }

    /// Returns a message for each new panic of one of a pod's containers, for a step that is about
    /// to destroy that container's log. It asks once, since the node may be cut off on purpose.
    pub async fn find_new_in(
        &self,
        api: &Api,
        pod: &Value,
        container: Container,
        period: Duration,
    ) -> Vec<String> {
        let read = read_log(api, pod, container, period);
        match timeout(wait::scaled(SINGLE_READ_TIMEOUT), read).await {
            Ok(Ok(log)) => self.keep_new(panics_in(&log, pod)),
            Ok(Err(_)) | Err(_) => Vec::new(),
        }
    }

    fn keep_new(&self, messages: Vec<String>) -> Vec<String> {
        let mut new_messages = Vec::new();
        for message in messages {
            let is_new = self.reported.lock().unwrap().insert(message.clone());
            if is_new {
                new_messages.push(message);
            }
        }
        new_messages
    }
}

/// Returns a message for each panic that an agent pod's current or previous container logged in the
/// last `period`.
async fn read_panics(api: &Api, pod: &Value, period: Duration) -> Result<Vec<String>> {
    let read_current = || read_log(api, pod, Container::Current, period);
    let mut log = wait::until(LOG_TIMEOUT, read_current).await?;

    // An error is ignored, since kubelet may have removed the dead container already.
    if let Ok(previous_log) = read_log(api, pod, Container::Previous, period).await {
        log += &previous_log;
    }
    Ok(panics_in(&log, pod))
}

async fn read_log(
    api: &Api,
    pod: &Value,
    container: Container,
    period: Duration,
) -> Result<String> {
    let is_previous = container == Container::Previous;
    if is_previous && agent::restarts(pod) == 0 {
        return Ok(String::new());
    }
    let since_seconds = (period + LOG_OVERLAP).as_secs();
    let query = format!("timestamps=true&sinceSeconds={since_seconds}&previous={is_previous}");
    agent::log(api, pod, &query).await
}

fn panics_in(log: &str, pod: &Value) -> Vec<String> {
    let node = text(pod, "/spec/nodeName");
    let panic_text = &Driver::current().node_plugin.panic_text;
    let lines = log.lines().filter(|line| line.contains(panic_text));
    lines
        .map(|line| format!("the agent on {node} panicked: {line}"))
        .collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_restart_is_allowed_only_to_the_pod_that_it_struck() {
        let mut restarts = Restarts {
            initial_counts: BTreeMap::new(),
            expected: Vec::new(),
        };
        restarts.expect("node1", Some(&json!({ "metadata": { "uid": "old" } })));
        restarts.expect("node2", None);

        assert_eq!(restarts.expected_count("node1", "old"), 1);
        assert_eq!(restarts.expected_count("node1", "new"), 0);
        assert_eq!(restarts.expected_count("node2", "any"), 1);
    }
}
