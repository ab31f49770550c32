//! Asks the agents for their reports, and says which of them keep the user waiting.

use std::{
    collections::{BTreeMap, BTreeSet},
    pin::pin,
    time::Duration,
};

use anyhow::{Result, bail};
use croft_kube::node::ready_status;
use croft_model::protocol::{FullReport, NodeWork};
use futures::{StreamExt, stream};
use serde::de::DeserializeOwned;
use tokio::time::{Instant, timeout_at};

use super::{Inventory, name_a_few};
use crate::{
    agent::{Agent, Silent},
    console::warn,
    session::Session,
};

/// The number of agents that are asked for their reports at the same time.
const MAX_CONCURRENT_REPORTS: usize = 32;
/// The time before, and between, the messages that name the agents which have yet to answer.
const ANNOUNCE_INTERVAL: Duration = Duration::from_secs(5);

impl Inventory {
    /// Records each node's report, or why it gave none.
    pub(super) async fn collect_reports(&mut self, session: &Session, agents: &[Agent]) {
        for (node, answer) in self.request_reports(session, agents).await {
            match answer {
                Ok(full) => {
                    self.reports.insert(node.clone(), full.report);
                    if let Some(snapshots) = full.snapshots {
                        self.snapshots.insert(node.clone(), snapshots);
                    }
                    self.layouts.insert(node.clone(), full.layout);
                    self.diagnoses.insert(node, full.diagnosis);
                }
                Err(error) => {
                    self.unreachable.insert(node, format!("{error:#}"));
                }
            }
        }
    }

    /// Asks every agent that gave a report. One that fails now counts as unreachable.
    pub async fn ask_agents<T: DeserializeOwned>(
        &mut self,
        session: &Session,
        work: &NodeWork,
    ) -> Result<BTreeMap<String, T>> {
        let agents = Agent::list(session).await?;
        let mut by_node: BTreeMap<_, _> = agents.iter().map(|agent| (&agent.node, agent)).collect();
        by_node.retain(|node, _| self.reports.contains_key(*node));
        let requests = stream::iter(by_node)
            .map(async |(node, agent)| (node.clone(), agent.ask(session, work).await));

        let mut answers = BTreeMap::new();
        for (node, answer) in requests
            .buffer_unordered(MAX_CONCURRENT_REPORTS)
            .collect::<Vec<_>>()
            .await
        {
            match answer {
                Ok(answer) => _ = answers.insert(node, answer),
                Err(error) => _ = self.unreachable.insert(node, format!("{error:#}")),
            }
        }
        Ok(answers)
    }

    async fn request_reports(
        &self,
        session: &Session,
        agents: &[Agent],
    ) -> Vec<(String, Result<FullReport>)> {
        // If a node has two agents, the newer comes last and replaces the older here.
        let by_node: BTreeMap<_, _> = agents
            .iter()
            .map(|agent| (agent.node.as_str(), agent))
            .collect();
        let mut awaited: BTreeSet<_> = by_node.keys().copied().collect();
        let mut requests = pin!(
            stream::iter(by_node)
                .map(async |(node, agent)| (node, self.request_report(session, agent).await))
                .buffer_unordered(MAX_CONCURRENT_REPORTS)
        );

        let mut answers = Vec::new();
        let mut announce_at = Instant::now() + ANNOUNCE_INTERVAL;
        loop {
            match timeout_at(announce_at, requests.next()).await {
                Ok(Some((node, answer))) => {
                    awaited.remove(node);
                    answers.push((node.to_owned(), answer));
                }
                Ok(None) => return answers,
                Err(_) => {
                    let names = name_a_few(&Vec::from_iter(awaited.iter().copied()));
                    warn(format!("waiting for the agent on {names}"));
                    announce_at += ANNOUNCE_INTERVAL;
                }
            }
        }
    }

    async fn request_report(&self, session: &Session, agent: &Agent) -> Result<FullReport> {
        let Some(node) = self.node(&agent.node) else {
            bail!("its Node does not exist");
        };
        let ready = ready_status(node);
        if ready == "Unknown" {
            bail!("its kubelet has stopped reporting");
        }
        match agent.report(session).await {
            Err(error) if ready == "True" && error.is::<Silent>() => {
                Err(error.context("it is Ready, but slow"))
            }
            outcome => outcome,
        }
    }
}
