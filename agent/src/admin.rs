//! Serves an administrator's requests.
//!
//! `kubectl croft` runs `croft admin` in the agent's pod. That process passes one request to the
//! running agent, over a socket that only root can open, so the agent stays the only writer of its
//! pools. Work continues if the caller disconnects, and every request is safe to repeat.

mod repair;
mod report;
mod work;

use std::{
    io::{self, Write},
    os::unix::net,
    path::PathBuf,
    pin::pin,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow, ensure};
use croft_kube::{readiness::TaskStatus, task::blocking};
pub use croft_model::protocol;
use croft_model::{config::Config, names::DRIVER};
use croft_pool::{Error, Fault, Progress};
use nix::unistd::geteuid;
use serde_json::{Value, to_value};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::UnixStream,
    time::timeout,
};

use self::protocol::{Failure, Line, Repair, Request, SnapshotWork};
use crate::{agent::Agent, csi::socket};

const MAX_REQUEST_BYTES: u64 = 1 << 20;
/// How often the caller is told that its request is still running.
const PROGRESS_PERIOD: Duration = Duration::from_secs(2);

/// A request of any type.
enum AnyRequest {
    Ordinary(Request),
    Repair(Repair),
    Snapshot(SnapshotWork),
}

fn socket_path(config: &Config) -> PathBuf {
    let plugin_dir = config.kubelet_dir.join("plugins").join(DRIVER);
    plugin_dir.join("admin.sock")
}

/// Sends a request to the agent on this node, and prints its response.
pub fn relay(config: &Config, request: &str) -> Result<()> {
    let path = socket_path(config);
    let mut stream = net::UnixStream::connect(&path)
        .with_context(|| format!("the agent is not listening on {}", path.display()))?;
    writeln!(stream, "{}", request.replace('\n', " ")).context("cannot send the request")?;
    io::copy(&mut stream, &mut io::stdout()).context("cannot pass the answer on")?;
    Ok(())
}

/// Serves the admin socket. Fails if someone removes it, so that a restart creates it again.
pub(crate) async fn serve(agent: Arc<Agent>, status: TaskStatus) -> Result<()> {
    let (listener, socket_file) = socket::listen(socket_path(&agent.config))?;
    status.set_ready();

    let mut removed = pin!(socket_file.removed());
    loop {
        let (stream, _) = tokio::select! {
            accepted = listener.accept() => accepted?,
            outcome = &mut removed => return outcome,
        };
        tokio::spawn(serve_connection(agent.clone(), stream));
    }
}

/// Reads one request, reports its progress while it runs, and sends its result.
async fn serve_connection(agent: Arc<Agent>, mut stream: UnixStream) {
    let progress = Arc::new(Progress::default());
    let started = Instant::now();
    let request = read_request(&mut stream).await;
    let mut response = pin!(async { execute(agent, request?, progress.clone()).await });

    let last_line = loop {
        match timeout(PROGRESS_PERIOD, &mut response).await {
            Ok(Ok(value)) => break Line::Done(value),
            Ok(Err(error)) => {
                tracing::warn!("an administrator's request failed: {error:#}");
                break Line::Failed(failure_of(&error));
            }
            Err(_) => send_line(&mut stream, &progress_line(&progress, started)).await,
        }
    };
    send_line(&mut stream, &last_line).await;
}

/// Reads a request, from a caller that runs as the same user as the agent.
async fn read_request(stream: &mut UnixStream) -> Result<AnyRequest> {
    let caller = stream.peer_cred()?.uid();
    let is_same_user = caller == geteuid().as_raw();
    ensure!(is_same_user, "user {caller} is not the agent's own");

    let mut line = String::new();
    BufReader::new(stream.take(MAX_REQUEST_BYTES))
        .read_line(&mut line)
        .await
        .context("cannot read the request")?;
    if let Ok(repair) = serde_json::from_str(&line) {
        return Ok(AnyRequest::Repair(repair));
    }
    if let Ok(work) = serde_json::from_str(&line) {
        return Ok(AnyRequest::Snapshot(work));
    }
    let version = env!("CARGO_PKG_VERSION");
    serde_json::from_str(&line)
        .map(AnyRequest::Ordinary)
        .map_err(|error| anyhow!("the agent, version {version}, has no such request: {error}"))
}

async fn execute(agent: Arc<Agent>, request: AnyRequest, progress: Arc<Progress>) -> Result<Value> {
    let request = match request {
        AnyRequest::Ordinary(request) => request,
        AnyRequest::Repair(request) => {
            blocking(move || repair::execute(&agent.pools, request)).await?;
            return Ok(Value::Null);
        }
        AnyRequest::Snapshot(work) => {
            blocking(move || repair::execute_on_snapshot(&agent.pools, work)).await?;
            return Ok(Value::Null);
        }
    };
    match request {
        Request::Report => Ok(to_value(report::read(&agent).await)?),
        Request::CleanDisk { identity } => {
            agent.withheld_disks.clean(identity).await?;
            Ok(Value::Null)
        }
        Request::Pool(work) => blocking(move || work::execute(&agent, work, &progress)).await,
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
async fn send_line(stream: &mut UnixStream, line: &Line) {
    if let Ok(json) = serde_json::to_string(line) {
        stream.write_all((json + "\n").as_bytes()).await.ok();
    }
}
