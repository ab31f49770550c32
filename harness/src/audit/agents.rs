//! Audits the agents themselves, for panics and for restarts that no step caused.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;
use std::time::Duration;

use anyhow::Result;
use futures::future::try_join_all;
use serde_json::Value;

use crate::api::{Api, text};
use crate::driver::Driver;
use crate::{agent, wait};

/// How much further back than necessary the logs are read, so that no line is missed. The overlap
/// is harmless, since each panic is reported only once.
const LOG_OVERLAP: Duration = Duration::from_secs(10);
/// How long to retry reading an agent's log.
const LOG_TIMEOUT: Duration = Duration::from_secs(30);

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
    /// The number of restarts that the scenario's steps have caused, by node.
    expected_counts: BTreeMap<String, u64>,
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
            expected_counts: BTreeMap::new(),
        })
    }

    /// Allows one more restart of the agent on `node`, for a step that causes it.
    pub fn expect(&mut self, node: &str) {
        *self.expected_counts.entry(node.into()).or_default() += 1;
    }

    /// Returns a message for each agent on `nodes` that has restarted more often than expected.
    pub async fn find_unexpected(&self, api: &Api, nodes: &[String]) -> Result<Vec<String>> {
        let mut messages = Vec::new();
        for pod in running_agent_pods(api, nodes).await? {
            let uid = text(&pod, "/metadata/uid");
            let node = text(&pod, "/spec/nodeName");
            let initial = self.initial_counts.get(uid).copied().unwrap_or(0);
            let expected = self.expected_counts.get(node).copied().unwrap_or(0);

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
        let messages = try_join_all(reads).await?.concat();

        let mut new_messages = Vec::new();
        for message in messages {
            let is_new = self.reported.lock().unwrap().insert(message.clone());
            if is_new {
                new_messages.push(message);
            }
        }
        Ok(new_messages)
    }
}

/// Returns a message for each panic that an agent pod's current or previous container logged in the
/// last `period`.
async fn read_panics(api: &Api, pod: &Value, period: Duration) -> Result<Vec<String>> {
    let since_seconds = (period + LOG_OVERLAP).as_secs();
    let query = format!("timestamps=true&sinceSeconds={since_seconds}");
    let mut log = wait::until(LOG_TIMEOUT, || agent::log(api, pod, &query)).await?;

    if agent::restarts(pod) > 0 {
        let previous_query = format!("{query}&previous=true");
        // An error is ignored, since kubelet may have removed the dead container already.
        if let Ok(previous_log) = agent::log(api, pod, &previous_query).await {
            log += &previous_log;
        }
    }

    let node = text(pod, "/spec/nodeName");
    let panic_text = &Driver::current().node_plugin.panic_text;
    let messages = log
        .lines()
        .filter(|line| line.contains(panic_text))
        .map(|line| format!("the agent on {node} panicked: {line}"));
    Ok(messages.collect())
}
