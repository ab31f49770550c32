//! Steps that install, uninstall, stop, start and kill the agent, and the waits that follow them.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::agent::{self, Installer, STARTUP_TIMEOUT, STOPPED_LABEL, Settings};
use crate::api::{self, Id};
use crate::audit::agents::Container;
use crate::runner::context::ScenarioContext;
use crate::scenario::step::{Install, KillAgent};
use crate::wait;

/// The reason for skipping a scenario that starts on an earlier release.
pub const EARLIER_RELEASE_MISSING: &str =
    "it starts on an earlier release: run `just test-upgrade`, or give --upgrade-from";

/// Kills the agent's process, and prints its PID.
const KILL_AGENT: &str = r#"old=$(pidof "$AGENT") && kill -KILL $old && printf %s "$old""#;

/// Waits for an agent process whose PID is not `$1`.
const WAIT_FOR_NEW_AGENT: &str =
    r#"while new=$(pidof "$AGENT"); [ -z "$new" ] || [ "$new" = "$1" ]; do sleep 0.3; done"#;

/// The state that a roll-out waits for the agents to reach.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum WaitUntil {
    /// Every agent runs with the new chart values.
    Started,
    /// The agents on the scenario's nodes are also Ready.
    Ready,
}

impl ScenarioContext<'_> {
    /// Returns the installer, or an error on a cluster where the harness does not install croft.
    pub fn installer(&self) -> Result<&Installer> {
        self.run
            .installer
            .as_ref()
            .context("this backend does not install the agent")
    }

    /// Installs or upgrades the chart, with the step's values over the scenario's.
    pub async fn install(&mut self, step: &Install) -> Result<()> {
        self.save_agent_findings().await;

        let mut values = self.chart_values.clone();
        api::merge(&mut values, &self.expand_object(&step.values)?);
        let wait_until = match step.wait {
            Some(false) => WaitUntil::Started,
            _ => WaitUntil::Ready,
        };
        self.roll_out(&values, wait_until).await
    }

    /// Installs the chart with the values that the scenario starts from, and waits until the agents
    /// on the scenario's nodes are Ready.
    pub async fn roll_out_scenario_values(&mut self) -> Result<()> {
        let values = self.chart_values.clone();
        self.roll_out(&values, WaitUntil::Ready).await
    }

    /// Installs the chart with `values` over the lab's, and waits for every agent that can run.
    pub async fn roll_out(&mut self, values: &Value, wait_until: WaitUntil) -> Result<()> {
        self.installer()?.install(values).await?;
        self.wait_for_roll_out(wait_until).await
    }

    /// Installs the release given as `--upgrade-from`, with the values that the scenario starts
    /// from, and waits until the agents on the scenario's nodes are Ready.
    pub async fn roll_out_earlier_release(&mut self) -> Result<()> {
        let release_dir = self.run.options.upgrade_from.as_ref();
        let release_dir = release_dir.context(EARLIER_RELEASE_MISSING)?;
        let binary = release_dir.join("croft");
        let installer = Installer {
            chart: release_dir.join("chart"),
            image: self.run.builder.agent_image(&binary, None).await?,
            ..self.installer()?.clone()
        };
        ensure!(
            installer.image.reference != self.installer()?.image.reference,
            "--upgrade-from names this same build"
        );

        self.cluster.load(&installer.image).await?;
        installer.install(&self.chart_values).await?;
        self.wait_for_roll_out(WaitUntil::Ready).await
    }

    async fn wait_for_roll_out(&mut self, wait_until: WaitUntil) -> Result<()> {
        self.uninstalled = false;
        self.settings = Settings::read(self.api).await?;

        for node in &self.powered_nodes() {
            if self.stopped_agents.contains(node) {
                continue;
            }
            wait::until(STARTUP_TIMEOUT, || agent::check_up_to_date(self.api, node)).await?;

            let used_by_scenario = self.nodes.values().any(|used| used == node);
            if wait_until == WaitUntil::Ready && used_by_scenario {
                self.wait_for_agent(node).await?;
            }
        }
        Ok(())
    }

    /// Uninstalls the chart, and waits until the agents' pods are gone.
    pub async fn uninstall(&mut self) -> Result<()> {
        self.save_agent_findings().await;
        self.uninstalled = true;
        self.installer()?.uninstall().await?;

        let pods_are_gone = || async {
            let pods = agent::pods(self.api).await?;
            ensure!(pods.is_empty(), "an agent is still running");
            Ok(())
        };
        wait::until(STARTUP_TIMEOUT, pods_are_gone).await
    }

    /// Labels a node so that the DaemonSet avoids it, and waits until the agent's pod is gone.
    pub async fn stop_agent(&mut self, node: &str) -> Result<()> {
        self.save_agent_findings().await;
        self.stopped_agents.insert(node.into());
        self.set_stopped_label(node, Some("true")).await?;

        let pod_is_gone = || async {
            let pod = agent::find_pod(self.api, node).await?;
            ensure!(pod.is_none(), "the agent on {node} has not stopped");
            Ok(())
        };
        wait::until(STARTUP_TIMEOUT, pod_is_gone).await
    }

    /// Starts a stopped agent, and waits until it is Ready.
    pub async fn start_agent(&mut self, node: &str) -> Result<()> {
        self.start_agent_without_waiting(node).await?;
        self.wait_for_agent(node).await
    }

    /// Removes the label that keeps the agent off a node.
    pub async fn start_agent_without_waiting(&mut self, node: &str) -> Result<()> {
        self.stopped_agents.remove(node);
        self.set_stopped_label(node, None).await
    }

    async fn set_stopped_label(&self, node: &str, value: Option<&str>) -> Result<()> {
        let patch = json!({ "metadata": { "labels": { STOPPED_LABEL: value } } });
        self.api.patch(&Id::new("Node", "", node), &patch).await
    }

    /// Kills the agent with SIGKILL and, unless the step says otherwise, waits for its restart.
    pub async fn kill_agent(&mut self, step: &KillAgent) -> Result<()> {
        let node = &self.node(&step.node);
        if let Some(point) = &step.at {
            self.wait_for_crash_point(node, point).await?;
        }

        let pod = self.visible_agent_pod(node).await?;
        self.save_panics(pod.as_ref(), Container::Previous).await;
        let old_container = self.expect_agent_restart(node, pod.as_ref());
        let old_pid = self
            .cluster
            .run(node, agent::script(KILL_AGENT))
            .await
            .context("killing the agent")?;
        self.count_overlap(Some(node)).await?;
        if step.wait == Some(false) {
            return Ok(());
        }

        self.cluster
            .run(node, agent::script(WAIT_FOR_NEW_AGENT).args([old_pid]))
            .await
            .context("awaiting a new agent")?;
        self.wait_for_agent_restart(node, old_container).await
    }

    /// Returns a node's agent pod, unless there is none, or no API server to read it from.
    pub async fn visible_agent_pod(&self, node: &str) -> Result<Option<Value>> {
        if self.api_stopped {
            return Ok(None);
        }
        agent::find_pod(self.api, node).await
    }

    /// Tells the audit that a node's agent is about to restart. Returns the ID of the agent's
    /// container, if its pod is known.
    pub fn expect_agent_restart(&mut self, node: &str, pod: Option<&Value>) -> Option<String> {
        self.restarts.expect(node, pod);
        pod.map(|pod| agent::container_id(pod).into())
    }

    /// Saves the panics of an agent's pod for the audit, before a fault destroys the log of
    /// `container`. The agent survives a panic, so its restart count would not show one.
    pub async fn save_panics(&mut self, pod: Option<&Value>, container: Container) {
        if let Some(pod) = pod {
            let panics = &self.run.auditor.panics;
            let found = panics.find_new_in(self.api, pod, container, self.started.elapsed());
            self.saved_findings.extend(found.await);
        }
    }

    /// Waits until the agent is Ready in a container other than `old_container`, if that is known.
    /// Readiness alone is not enough: until kubelet reports the new container, the pod's status is
    /// that of the old one.
    pub async fn wait_for_agent_restart(
        &self,
        node: &str,
        old_container: Option<String>,
    ) -> Result<()> {
        let Some(old_container) = old_container else {
            return Ok(());
        };

        let has_restarted = || async {
            let pod = agent::pod(self.api, node).await?;
            ensure!(
                agent::container_id(&pod) != old_container,
                "the agent has not restarted"
            );
            Ok(())
        };
        wait::until(STARTUP_TIMEOUT, has_restarted).await?;
        self.wait_for_agent(node).await
    }

    /// Waits until a node's agent is Ready, unless the agent or the API server is stopped.
    pub async fn wait_for_agent(&self, node: &str) -> Result<()> {
        if self.api_stopped || self.stopped_agents.contains(node) {
            return Ok(());
        }
        agent::await_ready(self.api, &[node.into()]).await
    }

    /// Describes the agents' restarts that no step caused, and their panics not yet reported.
    pub async fn agent_findings(&self) -> Result<Vec<String>> {
        let nodes = self.powered_nodes();
        let period = self.started.elapsed();
        let auditor = &self.run.auditor;

        let panics = auditor.panics.find_new(self.api, &nodes, period).await?;
        let restarts = self.restarts.find_unexpected(self.api, &nodes).await?;
        Ok([restarts, panics].concat())
    }

    /// Saves [`Self::agent_findings`] for the audit. Call this just before agents' pods are
    /// replaced, which destroys their logs and restart counts.
    pub async fn save_agent_findings(&mut self) {
        if let Ok(findings) = self.agent_findings().await {
            self.saved_findings.extend(findings);
        }
    }
}
