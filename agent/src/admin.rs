//! The administrator's way in: `kubectl croft` runs `croft admin` in the agent's pod, and that hands one
//! request to the running agent over a socket that only root can open. The pool stays the only writer.
//!
//! Work carries on if the caller goes away, and every request is safe to repeat.

mod report;

pub use croft_model::protocol;
use std::{
    collections::BTreeMap,
    io::Write,
    path::PathBuf,
    pin::pin,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow, ensure};
use k8s_openapi::api::storage::v1::StorageClass;
use serde_json::{Value, to_value};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::UnixStream,
    time::timeout,
};

use crate::csi::socket;
use croft_discovery::WithheldDisks;
use croft_kube::{
    readiness::{Readiness, TaskStatus},
    task::blocking,
};
use croft_model::protocol::{Address, Import, Line, Measured, Request, Volume};
use croft_model::{
    config::Config, location::PoolRef, mount_options::Options, names::DRIVER,
    parameters::Parameters,
};
use croft_monitor::{Pools, most_available};
use croft_pool::{self as pool, DeleteReason, Pool, Progress, Source};

const MAX_REQUEST: u64 = 1 << 20;
const HEARTBEAT: Duration = Duration::from_secs(2);

pub(crate) struct Admin {
    pub config: Config,
    pub pools: Arc<Pools>,
    pub board: Readiness,
    pub desk: Arc<WithheldDisks>,
}

fn socket_path(config: &Config) -> PathBuf {
    config
        .kubelet_dir
        .join("plugins")
        .join(DRIVER)
        .join("admin.sock")
}

/// Hands a request to the agent on this node, and prints its answer.
pub fn relay(config: &Config, request: &str) -> Result<()> {
    let path = socket_path(config);
    let stream = std::os::unix::net::UnixStream::connect(&path);
    let mut stream =
        stream.with_context(|| format!("the agent is not listening on {}", path.display()))?;
    writeln!(stream, "{}", request.replace('\n', " ")).context("cannot send the request")?;
    std::io::copy(&mut stream, &mut std::io::stdout())
        .map(drop)
        .context("cannot pass the answer on")
}

pub(crate) async fn serve(admin: Arc<Admin>, status: TaskStatus) -> Result<()> {
    let (listener, file) = socket::listen(socket_path(&admin.config))?;
    status.set_ready();
    let mut removed = pin!(file.removed());
    loop {
        tokio::select! {
            accepted = listener.accept() => drop(tokio::spawn(admin.clone().converse(accepted?.0))),
            outcome = &mut removed => return outcome,
        }
    }
}

impl Admin {
    async fn converse(self: Arc<Self>, mut stream: UnixStream) {
        let (progress, started) = (Arc::new(Progress::default()), Instant::now());
        let request = receive(&mut stream).await;
        let mut work = pin!(async { self.clone().answer(request?, progress.clone()).await });
        let outcome = loop {
            match timeout(HEARTBEAT, &mut work).await {
                Ok(outcome) => break outcome,
                Err(_) => {
                    let bytes = progress
                        .read()
                        .map(|(stage, done, total)| (stage.into(), done, total));
                    send(
                        &mut stream,
                        &Line::Working {
                            seconds: started.elapsed().as_secs(),
                            bytes,
                        },
                    )
                    .await;
                }
            }
        };
        let line = outcome.map_or_else(
            |error| {
                tracing::warn!("an administrator's request failed: {error:#}");
                let fault = error
                    .downcast_ref::<pool::Error>()
                    .map(|error| &error.fault);
                let busy = matches!(
                    fault,
                    Some(pool::Fault::Busy(_) | pool::Fault::Draining(..))
                );
                let too_small = matches!(fault, Some(pool::Fault::TooSmall(..)));
                Line::Failed(protocol::Failure {
                    message: format!("{error:#}"),
                    busy,
                    too_small,
                })
            },
            Line::Done,
        );
        send(&mut stream, &line).await;
    }

    async fn answer(self: Arc<Self>, request: Request, progress: Arc<Progress>) -> Result<Value> {
        match request {
            Request::Report => Ok(to_value(self.report().await?)?),
            Request::CleanDisk { identity } => {
                self.desk.clean(identity).await.map(|()| Value::Null)
            }
            Request::Pool(work) => {
                blocking(move || self.work(work, &progress).inspect(|_| self.pools.refresh())).await
            }
        }
    }

    fn work(&self, work: protocol::Work, progress: &Progress) -> Result<Value> {
        use protocol::Work;
        Ok(match work {
            Work::Measure { path, parameters } => {
                let used = Source::open(&self.config, &path)?.measure()?.used;
                let smallest = used.smallest_size(self.parameters(parameters)?.bytes_per_inode);
                to_value(Measured { used, smallest })?
            }
            Work::Import(import) => to_value(Volume::from(self.import(*import, progress)?))?,
            Work::Keep { volume } => to_value(Volume::from(
                self.pool(&volume)?.cancel_deletion(&volume.handle)?,
            ))?,
            Work::Shrink { volume, size } => to_value(Volume::from(
                self.pool(&volume)?.shrink(&volume.handle, size)?,
            ))?,
            Work::Purge { volume, pv_uid } => to_value(
                self.pool(&volume)?
                    .delete(&volume.handle, &DeleteReason::Purged(pv_uid))?,
            )?,
            Work::Accept { pool, found } => to_value(self.named(&pool)?.accept(found)?)?,
        })
    }

    fn import(
        &self,
        import: Import,
        progress: &Progress,
    ) -> Result<croft_model::location::LocatedVolume> {
        let Import {
            handle,
            path,
            size,
            parameters,
            origin,
            seal,
            allow_empty,
        } = import;
        let parameters = self.parameters(parameters)?;
        Options::parse(&origin.mount_options, false)?;
        let source = Source::open(&self.config, &path)?;
        ensure!(
            allow_empty || !source.is_empty()?,
            "{} is empty; mount its disk, or pass --allow-empty",
            path.display()
        );
        let choices: Vec<_> = parameters
            .pools
            .iter()
            .filter_map(|at| self.pools.iter().nth(*at).cloned())
            .collect();
        let begun = self
            .pools
            .locate(&handle, &PoolRef::default())
            .ok()
            .flatten();
        let pool = begun
            .map(|(pool, _)| pool)
            .or_else(|| most_available(&choices).cloned());
        let request = parameters.request(handle, size, false, origin);
        Ok(pool
            .context("the class names no pool")?
            .import(&request, &source, seal, progress)?)
    }

    /// Those of a class to import into.
    fn parameters(&self, parameters: BTreeMap<String, String>) -> Result<Parameters> {
        let names: Vec<_> = self.pools.iter().map(|pool| pool.name()).collect();
        let parsed = Parameters::of(
            &StorageClass {
                parameters: Some(parameters),
                ..StorageClass::default()
            },
            &names,
        )?;
        ensure!(
            !parsed.isolated,
            "a folder is imported only as a directory volume; name a class without isolation"
        );
        Ok(parsed)
    }

    fn named(&self, name: &str) -> Result<&Arc<Pool>> {
        self.pools
            .named(name)
            .with_context(|| format!("this node has no pool {name:?}"))
    }

    /// Fails if the disk is no longer the one that the caller looked at.
    fn pool(&self, volume: &Address) -> Result<&Arc<Pool>> {
        let pool = self.named(&volume.pool)?;
        pool.find(&volume.handle, Some(volume.pool_uuid))?;
        Ok(pool)
    }
}

async fn receive(stream: &mut UnixStream) -> Result<Request> {
    let caller = stream.peer_cred()?.uid();
    ensure!(
        caller == nix::unistd::geteuid().as_raw(),
        "user {caller} is not the agent's own"
    );
    let mut line = String::new();
    BufReader::new(stream.take(MAX_REQUEST))
        .read_line(&mut line)
        .await
        .context("cannot read the request")?;
    let version = env!("CARGO_PKG_VERSION");
    serde_json::from_str(&line)
        .map_err(|error| anyhow!("the agent, version {version}, has no such request: {error}"))
}

/// A caller that has gone away is no reason to stop.
async fn send(stream: &mut UnixStream, line: &Line) {
    if let Ok(line) = serde_json::to_string(line) {
        stream.write_all((line + "\n").as_bytes()).await.ok();
    }
}
