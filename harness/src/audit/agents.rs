//! The audit of the agents themselves: restarts that no step caused, and panics.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;
use std::time::Duration;

use anyhow::Result;
use futures::future::try_join_all;
use serde_json::Value;

use crate::api::{Api, text};
use crate::{agent, wait};

/// Logs are read from a little earlier than need be, since a line is reported only once.
const OVERLAP: Duration = Duration::from_secs(10);

async fn running(api: &Api, nodes: &[String]) -> Result<Vec<Value>> {
    let mut pods = agent::pods(api).await?;
    pods.retain(|pod| {
        let here = nodes.iter().any(|node| pod["spec"]["nodeName"] == **node);
        here && !agent::incarnation(pod).is_empty()
            && pod["metadata"]["deletionTimestamp"].is_null()
    });
    Ok(pods)
}

/// The agents as a scenario found them, and the restarts that it has caused since.
pub struct Restarts {
    /// By pod UID.
    before: BTreeMap<String, u64>,
    /// By node.
    caused: BTreeMap<String, u64>,
}

impl Restarts {
    pub async fn note(api: &Api) -> Result<Self> {
        let pods = agent::pods(api).await?;
        let before = pods
            .iter()
            .map(|pod| (text(pod, "/metadata/uid").into(), agent::restarts(pod)))
            .collect();
        Ok(Self {
            before,
            caused: BTreeMap::new(),
        })
    }

    pub fn expect(&mut self, node: &str) {
        *self.caused.entry(node.into()).or_default() += 1;
    }

    pub async fn unasked(&self, api: &Api, nodes: &[String]) -> Result<Vec<String>> {
        let complaint = |pod: &Value| {
            let node = text(pod, "/spec/nodeName");
            let found = agent::restarts(pod)
                .saturating_sub(*self.before.get(text(pod, "/metadata/uid")).unwrap_or(&0));
            let caused = *self.caused.get(node).unwrap_or(&0);
            (found > caused)
                .then(|| format!("the agent on {node} restarted unasked: expected {caused} restarts, found {found}"))
        };
        Ok(running(api, nodes)
            .await?
            .iter()
            .filter_map(complaint)
            .collect())
    }
}

/// The panics that have been seen.
#[derive(Default)]
pub struct Panics(Mutex<BTreeSet<String>>);

impl Panics {
    /// Those in the last `period` of the agents' logs that were not seen before.
    pub async fn fresh(
        &self,
        api: &Api,
        nodes: &[String],
        period: Duration,
    ) -> Result<Vec<String>> {
        let query = &format!(
            "timestamps=true&sinceSeconds={}",
            (period + OVERLAP).as_secs()
        );
        let read = async |pod: &Value| {
            let mut log =
                wait::until(Duration::from_secs(30), || agent::log(api, pod, query)).await?;
            if agent::restarts(pod) > 0 {
                // Kubelet may have removed the dead container already.
                log += &agent::log(api, pod, &format!("{query}&previous=true"))
                    .await
                    .unwrap_or_default();
            }
            let panics = log.lines().filter(|line| line.contains("panicked at"));
            anyhow::Ok(
                panics
                    .map(|line| {
                        format!(
                            "the agent on {} panicked: {line}",
                            text(pod, "/spec/nodeName")
                        )
                    })
                    .collect::<Vec<_>>(),
            )
        };
        let mut found = try_join_all(running(api, nodes).await?.iter().map(read))
            .await?
            .concat();
        found.retain(|panic| self.0.lock().unwrap().insert(panic.clone()));
        Ok(found)
    }
}
