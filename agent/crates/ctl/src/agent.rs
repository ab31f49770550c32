//! Sends requests to a node's agent, by running `croft admin` in its pod through `pods/exec`.

mod stream;

use std::{net::IpAddr, time::Duration};

use anyhow::{Context, Error, Result, bail};
use croft_kube::{objects::list, request::call};
use croft_model::protocol::{Failure, FullReport, Line, Request, Work};
use k8s_openapi::api::core::v1::Pod;
use kube::{
    ResourceExt,
    api::{AttachParams, AttachedProcess},
};
use serde::{Serialize, de::DeserializeOwned};
use tokio::{
    io::{AsyncBufRead, AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader, Lines},
    time::timeout,
};

use crate::{console::say, meter::Meter, session::Session};

/// How long to wait for the agent's next line. A working agent sends one every two seconds.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(45);
const MAX_STDOUT_BYTES: u64 = 256 << 20;
const MAX_STDERR_BYTES: u64 = 4096;

/// The error of an agent that runs, and has not answered in this time.
#[derive(Debug, thiserror::Error)]
#[error("its agent has not answered in {0:?}")]
pub struct Silent(Duration);

/// The agent's pod on one node.
pub struct Agent {
    pub node: String,
    pod: Pod,
}

impl Agent {
    /// Lists the agents' pods. During a rollout a node can have two, and the newer comes last.
    pub async fn list(session: &Session) -> Result<Vec<Self>> {
        let api = session.namespaced_api::<Pod>(session.croft_namespace());
        let mut pods = list(&api, "app.kubernetes.io/name=croft").await?;
        pods.retain(is_owned_by_daemon_set);
        // Terminating pods sort first.
        pods.sort_by_key(|pod| pod.metadata.deletion_timestamp.is_none());

        Ok(pods.into_iter().filter_map(Self::from_pod).collect())
    }

    /// Returns the newest agent on `node`, and fails if there is none.
    pub async fn on_node(session: &Session, node: &str) -> Result<Self> {
        let agents = Self::list(session).await?;
        let agent = agents.into_iter().rfind(|agent| agent.node == node);
        let namespace = session.croft_namespace();
        agent.with_context(|| format!("node {node} has no agent in the namespace {namespace}"))
    }

    /// Returns `None` for a pod that has not been scheduled.
    fn from_pod(pod: Pod) -> Option<Self> {
        let node = pod.spec.as_ref()?.node_name.clone()?;
        Some(Self { node, pod })
    }

    /// Returns the address at which other agents reach this one.
    pub fn address(&self) -> Result<IpAddr> {
        let address = self
            .pod
            .status
            .as_ref()
            .and_then(|status| status.pod_ip.as_ref()?.parse().ok());
        address.with_context(|| format!("the agent's pod on {} has no address", self.node))
    }

    /// Has the agent do `work` on a pool, and returns the result. Retries for as long as the volume
    /// is busy with work that an interrupted run left running.
    pub async fn run<T: DeserializeOwned>(&self, session: &Session, work: Work) -> Result<T> {
        self.send(session, &Request::Pool(work)).await
    }

    /// Like [`run`](Self::run), for a request of any type.
    pub async fn send<T: DeserializeOwned>(
        &self,
        session: &Session,
        request: &impl Serialize,
    ) -> Result<T> {
        self.send_labelled(session, request, "").await
    }

    /// Like [`send`](Self::send), with `label` at the start of each line of progress.
    pub async fn send_labelled<T: DeserializeOwned>(
        &self,
        session: &Session,
        request: &impl Serialize,
        label: &str,
    ) -> Result<T> {
        loop {
            match self
                .send_once(session, request, Some(Meter::new(label)))
                .await
            {
                Err(error) if is_busy(&error) => say(format!("{label}waiting: {error}")),
                outcome => return outcome.with_context(|| format!("node {}", self.node)),
            }
        }
    }

    /// Returns the agent's report. It prints nothing, since many nodes are asked at once, for
    /// output that may be JSON.
    pub async fn report(&self, session: &Session) -> Result<FullReport> {
        let deadline = session.options.request_timeout.unwrap_or(Duration::MAX);
        let request = self.send_once(session, &Request::Report, None);
        timeout(deadline, request)
            .await
            .map_err(|_| Silent(deadline))?
    }

    /// Like [`send`](Self::send), and prints nothing.
    pub async fn ask<T: DeserializeOwned>(
        &self,
        session: &Session,
        request: &impl Serialize,
    ) -> Result<T> {
        self.send_once(session, request, None).await
    }

    async fn send_once<T: DeserializeOwned>(
        &self,
        session: &Session,
        request: &impl Serialize,
        meter: Option<Meter>,
    ) -> Result<T> {
        let silence = silence_timeout(session);

        let mut process = self.exec(session, request, false).await?;
        let (Some(stdout), Some(stderr)) = (process.stdout(), process.stderr()) else {
            bail!("the exec has no output");
        };
        let stderr_task = tokio::spawn(read_stderr(stderr));

        let mut lines = BufReader::new(stdout.take(MAX_STDOUT_BYTES)).lines();
        if let Some(answer) = read_answer(&mut lines, meter, silence).await? {
            return Ok(answer);
        }

        // The process ended without an answer. Its standard error or exit status may say why.
        let stderr = fail_if_silent(silence, stderr_task).await??;
        let status = process.take_status().context("the exec has no status")?;
        let status = timeout(silence, status).await.ok().flatten();
        let cause = match stderr.trim() {
            "" => status.and_then(|status| status.message),
            text => Some(text.to_owned()),
        };
        match cause {
            Some(cause) => bail!("its agent stopped before it answered: {cause}"),
            None => bail!("its agent stopped before it answered"),
        }
    }

    /// Starts `croft admin REQUEST` in the agent's container.
    async fn exec(
        &self,
        session: &Session,
        request: &impl Serialize,
        has_input: bool,
    ) -> Result<AttachedProcess> {
        let namespace = session.croft_namespace();
        let pod_name = self.pod.name_any();
        if !has_running_container(&self.pod) {
            bail!("its agent is not running; see kubectl -n {namespace} describe pod {pod_name}");
        }

        let request = serde_json::to_string(request)?;
        let mut command = vec!["/usr/bin/croft", "admin", &request];
        let mut params = AttachParams::default().container("croft");
        if has_input {
            command.push("--stdin");
            params = params
                .stdin(true)
                .max_stdin_buf_size(stream::PIPE_BYTES)
                .max_stdout_buf_size(stream::PIPE_BYTES);
        }
        let pods = session.namespaced_api::<Pod>(namespace);
        let exec = pods.exec(&pod_name, command, &params);
        call("reach its agent by pods/exec", exec).await
    }
}

/// Returns true if the agent refused a size because the volume holds more than that.
pub fn is_too_small(error: &Error) -> bool {
    let failure = error.downcast_ref::<Failure>();
    failure.is_some_and(|failure| failure.too_small)
}

fn silence_timeout(session: &Session) -> Duration {
    SILENCE_TIMEOUT.max(session.options.request_timeout.unwrap_or_default())
}

fn is_busy(error: &Error) -> bool {
    let failure = error.downcast_ref::<Failure>();
    failure.is_some_and(|failure| failure.busy)
}

fn is_owned_by_daemon_set(pod: &Pod) -> bool {
    let owners = pod.owner_references();
    owners.iter().any(|owner| owner.kind == "DaemonSet")
}

fn has_running_container(pod: &Pod) -> bool {
    pod.status
        .iter()
        .flat_map(|status| status.container_statuses.iter().flatten())
        .filter_map(|container| container.state.as_ref())
        .any(|state| state.running.is_some())
}

/// Reads the agent's lines up to its answer. Returns `None` if the output ends without one.
async fn read_answer<T: DeserializeOwned>(
    lines: &mut Lines<impl AsyncBufRead + Unpin>,
    mut meter: Option<Meter>,
    silence: Duration,
) -> Result<Option<T>> {
    const NOT_UNDERSTOOD: &str =
        "its agent's answer is not understood; use the plugin of the agent's version";

    while let Some(line) = fail_if_silent(silence, lines.next_line()).await?? {
        match serde_json::from_str(&line).context(NOT_UNDERSTOOD)? {
            Line::Done(value) => {
                let answer = serde_json::from_value(value).context(NOT_UNDERSTOOD)?;
                return Ok(Some(answer));
            }
            Line::Failed(failure) => return Err(failure.into()),
            Line::Working { seconds, bytes } => match (&mut meter, bytes) {
                (Some(meter), Some((stage, done, total))) => meter.advance(&stage, done, total),
                (Some(meter), None) => meter.tick(seconds),
                (None, _) => {}
            },
        }
    }
    Ok(None)
}

async fn read_stderr(stderr: impl AsyncRead + Unpin) -> String {
    let mut text = String::new();
    let mut stderr = stderr.take(MAX_STDERR_BYTES);
    stderr.read_to_string(&mut text).await.ok();
    text
}

/// Waits for output from the agent, for at most `silence`.
async fn fail_if_silent<T>(silence: Duration, output: impl Future<Output = T>) -> Result<T> {
    Ok(timeout(silence, output)
        .await
        .map_err(|_| Silent(silence))?)
}
