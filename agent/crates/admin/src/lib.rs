//! Serves an administrator's requests.
//!
//! `kubectl croft` runs `croft admin` in the agent's pod. That process passes one request to the
//! running agent, over a socket that only root can open, so the agent stays the only writer of its
//! pools. Work continues if the caller disconnects, and a request is safe to repeat. The exceptions
//! are writing and unpacking an archive, which need their caller's pipe.

mod node;
mod pipes;
mod relay;
mod repair;
mod report;
mod transfer;
mod work;

use std::{
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow, ensure};
use croft_devices::Devices;
use croft_discovery::WithheldDisks;
use croft_kube::{readiness::Readiness, task::blocking};
use croft_model::{
    config::Config,
    names::DRIVER,
    protocol::{Failure, Line, NodeWork, Repair, Request, SnapshotWork, TransferWork},
};
use croft_monitor::Pools;
use croft_pool::{Error, Fault, Progress};
use croft_transfer::Transfers;
use nix::unistd::geteuid;
use serde_json::{Value, to_value};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::{UnixStream, unix::OwnedWriteHalf},
    sync::mpsc,
    time::sleep,
};

use self::pipes::{Input, Output};
pub use self::relay::{relay, relay_with_input};

const MAX_REQUEST_BYTES: u64 = 1 << 20;
/// How often the caller is told that its request is still running.
const PROGRESS_PERIOD: Duration = Duration::from_secs(2);

/// The parts of the agent that requests read or change.
pub struct Admin {
    pub config: Config,
    pub pools: Arc<Pools>,
    pub devices: Arc<Devices>,
    pub transfers: Arc<Transfers>,
    pub readiness: Readiness,
    pub withheld_disks: Arc<WithheldDisks>,
}

/// A request of any type.
enum AnyRequest {
    Ordinary(Request),
    Node(NodeWork),
    Repair(Repair),
    Snapshot(SnapshotWork),
    Transfer(Box<TransferWork>),
}

/// Returns the path of the socket on which the agent takes requests.
pub fn socket_path(config: &Config) -> PathBuf {
    let plugin_dir = config.kubelet_dir.join("plugins").join(DRIVER);
    plugin_dir.join("admin.sock")
}

/// Reads one request, reports its progress while it runs, and sends its result.
pub async fn serve_connection(admin: Arc<Admin>, stream: UnixStream) {
    let progress = Arc::new(Progress::default());
    let started = Instant::now();
    let (reader, mut writer) = stream.into_split();
    let (output, mut chunks) = mpsc::channel(2);
    let response = tokio::spawn(execute(
        admin,
        Input(BufReader::new(reader)),
        Output(output),
        progress.clone(),
    ));

    // This ends when the work does, which drops its `Output`.
    let mut has_output = false;
    loop {
        tokio::select! {
            chunk = chunks.recv() => {
                let Some(chunk) = chunk else { break };
                has_output = true;
                if writer.write_all(&chunk).await.is_err() {
                    chunks.close();
                }
            }
            () = sleep(PROGRESS_PERIOD), if !has_output => {
                send_line(&mut writer, &progress_line(&progress, started)).await;
            }
        }
    }

    let last_line = match response.await.map_err(anyhow::Error::from).flatten() {
        Ok(value) => Line::Done(value),
        Err(error) => {
            tracing::warn!("an administrator's request failed: {error:#}");
            Line::Failed(failure_of(&error))
        }
    };
    if !has_output {
        send_line(&mut writer, &last_line).await;
    }
}

/// Reads a request, from a caller that runs as the same user as the agent.
async fn read_request(Input(reader): &mut Input) -> Result<AnyRequest> {
    let caller = reader.get_ref().as_ref().peer_cred()?.uid();
    let is_same_user = caller == geteuid().as_raw();
    ensure!(is_same_user, "user {caller} is not the agent's own");

    let mut line = String::new();
    reader
        .take(MAX_REQUEST_BYTES)
        .read_line(&mut line)
        .await
        .context("cannot read the request")?;

    if let Ok(work) = serde_json::from_str(&line) {
        return Ok(AnyRequest::Node(work));
    }
    if let Ok(repair) = serde_json::from_str(&line) {
        return Ok(AnyRequest::Repair(repair));
    }
    if let Ok(work) = serde_json::from_str(&line) {
        return Ok(AnyRequest::Snapshot(work));
    }
    if let Ok(work) = serde_json::from_str(&line) {
        return Ok(AnyRequest::Transfer(work));
    }
    let version = env!("CARGO_PKG_VERSION");
    serde_json::from_str(&line)
        .map(AnyRequest::Ordinary)
        .map_err(|error| anyhow!("the agent, version {version}, has no such request: {error}"))
}

async fn execute(
    admin: Arc<Admin>,
    mut input: Input,
    output: Output,
    progress: Arc<Progress>,
) -> Result<Value> {
    let request = match read_request(&mut input).await? {
        AnyRequest::Ordinary(request) => request,
        AnyRequest::Node(work) => return node::execute(&admin, work).await,
        AnyRequest::Transfer(work) => {
            return blocking(move || transfer::execute(&admin, *work, &progress, input, output))
                .await;
        }
        AnyRequest::Repair(request) => {
            blocking(move || repair::execute(&admin.pools, request)).await?;
            return Ok(Value::Null);
        }
        AnyRequest::Snapshot(work) => {
            blocking(move || repair::execute_on_snapshot(&admin.pools, work)).await?;
            return Ok(Value::Null);
        }
    };
    match request {
        Request::Report => Ok(to_value(report::read(&admin).await)?),
        Request::CleanDisk { identity } => {
            admin.withheld_disks.clean(identity).await?;
            Ok(Value::Null)
        }
        Request::Pool(work) => blocking(move || work::execute(&admin, work, &progress)).await,
    }
}

fn progress_line(progress: &Progress, started: Instant) -> Line {
    let bytes = progress.read();
    Line::Working {
        seconds: started.elapsed().as_secs(),
        bytes: bytes.map(|(stage, done, total)| (stage.into(), done, total)),
    }
}

fn failure_of(error: &anyhow::Error) -> Failure {
    let fault = error.downcast_ref::<Error>().map(|error| &error.fault);
    Failure {
        message: format!("{error:#}"),
        busy: matches!(fault, Some(Fault::Busy(_) | Fault::Draining(..))),
        too_small: matches!(fault, Some(Fault::TooSmall(..))),
    }
}

/// Sends one line of JSON. Errors are ignored, since work continues without its caller.
async fn send_line(stream: &mut OwnedWriteHalf, line: &Line) {
    if let Ok(json) = serde_json::to_string(line) {
        stream.write_all((json + "\n").as_bytes()).await.ok();
    }
}
