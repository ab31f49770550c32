//! Asking a node's agent, through `pods/exec`.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use croft_kube::{objects::list, request::call};
use croft_model::protocol::{Failure, Line, Request, Work};
use k8s_openapi::api::core::v1::Pod;
use kube::{ResourceExt, api::AttachParams};
use serde::de::DeserializeOwned;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, BufReader},
    time::timeout,
};

use crate::{
    session::{Session, say},
    table::{bar, size},
};

/// A working agent speaks every two seconds.
const SILENCE: Duration = Duration::from_secs(45);
const PROGRESS_EVERY: Duration = Duration::from_secs(5);
const MAX_ANSWER: u64 = 256 << 20;

pub struct Agent {
    pub node: String,
    pod: Pod,
}

impl Agent {
    pub async fn all(session: &Session) -> Result<Vec<Self>> {
        let mut pods = list(
            &session.within::<Pod>(session.home()),
            "app.kubernetes.io/name=croft",
        )
        .await?;
        pods.retain(|pod| {
            pod.owner_references()
                .iter()
                .any(|owner| owner.kind == "DaemonSet")
        });
        // Of a pod and its successor, the successor comes last.
        pods.sort_by_key(|pod| pod.metadata.deletion_timestamp.is_none());
        let placed = |pod: Pod| {
            Some(Self {
                node: pod.spec.as_ref()?.node_name.clone()?,
                pod,
            })
        };
        Ok(pods.into_iter().filter_map(placed).collect())
    }

    pub async fn on(session: &Session, node: &str) -> Result<Self> {
        let found = Self::all(session)
            .await?
            .into_iter()
            .rfind(|agent| agent.node == node);
        found.with_context(|| {
            format!(
                "node {node} has no agent in the namespace {}",
                session.home()
            )
        })
    }

    /// Waits out whatever an interrupted run left running on the volume.
    pub async fn work<T: DeserializeOwned>(&self, session: &Session, work: Work) -> Result<T> {
        loop {
            match self.ask(session, &Request::Pool(work.clone())).await {
                Err(error) if matches!(error.downcast_ref(), Some(Failure { busy: true, .. })) => {
                    say(format!("waiting: {error}"));
                }
                outcome => return outcome.with_context(|| format!("node {}", self.node)),
            }
        }
    }

    pub async fn ask<T: DeserializeOwned>(
        &self,
        session: &Session,
        request: &Request,
    ) -> Result<T> {
        let statuses = self
            .pod
            .status
            .iter()
            .flat_map(|status| status.container_statuses.iter().flatten());
        if !statuses
            .filter_map(|status| status.state.as_ref())
            .any(|state| state.running.is_some())
        {
            let (home, pod) = (session.home(), self.pod.name_any());
            bail!("its agent is not running; see kubectl -n {home} describe pod {pod}");
        }
        let command =
            ["/usr/bin/croft", "admin", &serde_json::to_string(request)?].map(String::from);
        let (pods, how) = (
            session.within::<Pod>(session.home()),
            AttachParams::default().container("croft"),
        );
        let mut process = call(
            "reach its agent by pods/exec",
            pods.exec(&self.pod.name_any(), command, &how),
        )
        .await?;
        let (out, errors) = process
            .stdout()
            .zip(process.stderr())
            .context("the exec has no output")?;
        let complaint = tokio::spawn(async move {
            let mut text = String::new();
            errors.take(4096).read_to_string(&mut text).await.ok();
            text
        });

        let (mut lines, mut shown) = (
            BufReader::new(out.take(MAX_ANSWER)).lines(),
            None::<Instant>,
        );
        let silent = || anyhow!("its agent has said nothing for {SILENCE:?}");
        while let Some(line) = timeout(SILENCE, lines.next_line())
            .await
            .map_err(|_| silent())??
        {
            let unknown =
                "its agent's answer is not understood; use the plugin of the agent's version";
            match serde_json::from_str(&line).context(unknown)? {
                Line::Done(value) => return serde_json::from_value(value).context(unknown),
                Line::Failed(failure) => return Err(failure.into()),
                Line::Working { .. } if matches!(request, Request::Report) => {}
                Line::Working { .. }
                    if shown.is_some_and(|shown| shown.elapsed() < PROGRESS_EVERY) => {}
                Line::Working { seconds, bytes } => {
                    shown = Some(Instant::now());
                    say(bytes.map_or(
                        format!("  working, for {seconds}s"),
                        |(stage, done, total)| {
                            format!(
                                "  {stage} {} {} of {}",
                                bar(done.0, total.0),
                                size(done),
                                size(total)
                            )
                        },
                    ));
                }
            }
        }
        let complaint = timeout(SILENCE, complaint).await.map_err(|_| silent())??;
        let status = timeout(
            SILENCE,
            process.take_status().context("the exec has no status")?,
        )
        .await
        .ok()
        .flatten();
        let said = Some(complaint.trim().to_owned())
            .filter(|text| !text.is_empty())
            .or(status.and_then(|it| it.message));
        bail!(
            "its agent stopped before it answered{}",
            said.map(|text| format!(": {text}")).unwrap_or_default()
        )
    }
}
