//! The requests that frames follow: from the agent for an export, and to it for a restore.

use std::{
    io::{self, Read},
    time::Duration,
};

use anyhow::{Context, Result, bail};
use croft_kube::task::blocking;
use croft_model::protocol::{Exported, Failure, TransferWork, Volume};
use croft_stream::Channel;
use kube::api::AttachedProcess;
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, BufReader},
    runtime::Handle,
    time::timeout,
};
use tokio_util::io::SyncIoBridge;

use super::{Agent, read_answer, read_stderr, silence_timeout};
use crate::{meter::Meter, session::Session};

/// How much is buffered in each direction.
pub const PIPE_BYTES: usize = 256 << 10;
/// How long an export may send nothing. It ends with a walk of all the volume's files.
const EXPORT_SILENCE: Duration = Duration::from_mins(15);

/// `croft admin --stdin`, which runs until its input is closed.
struct Pipes {
    process: AttachedProcess,
    input: Box<dyn AsyncWrite + Send + Unpin>,
    output: BufReader<Box<dyn AsyncRead + Send + Unpin>>,
}

impl Agent {
    /// Starts an export, and has `read` take its frames on another thread.
    pub async fn export<T: Send + 'static>(
        &self,
        session: &Session,
        request: &TransferWork,
        read: impl FnOnce(Exported, &mut Channel) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let Pipes {
            mut process,
            input: _open_input,
            output,
        } = self.open_pipes(session, request).await?;
        let mut lines = output.lines();
        let answer = read_answer(&mut lines, Some(Meter::new("")), silence_timeout(session)).await;
        let exported = self.require_answer(answer, &mut process).await?;

        let frames = TimeoutReader(lines.into_inner());
        blocking(move || read(exported, &mut Channel::reading(frames))).await
    }

    /// Has the agent fill a new volume with the frames that `write` sends from another thread.
    pub async fn unpack<T: Send + 'static>(
        &self,
        session: &Session,
        request: &TransferWork,
        write: impl FnOnce(&mut Channel) -> Result<T> + Send + 'static,
    ) -> Result<(Volume, T)> {
        let Pipes {
            mut process,
            input,
            output,
        } = self.open_pipes(session, request).await?;
        let mut input = SyncIoBridge::new(input);
        // A thread of the runtime's would keep the plugin from exiting while it waits for a pipe.
        let (report, mut written) = tokio::sync::oneshot::channel();
        std::thread::spawn(move || {
            let outcome = write(&mut Channel::writing(&mut input));
            report.send((outcome, input)).ok();
        });

        let mut lines = output.lines();
        let mut answer = std::pin::pin!(read_answer(&mut lines, None, silence_timeout(session)));
        let (outcome, mut input) = tokio::select! {
            written = &mut written => written?,
            answer = &mut answer => {
                let volume = self.require_answer(answer, &mut process).await?;
                return Ok((volume, written.await?.0?));
            }
        };

        let written = match outcome {
            Ok(written) => written,
            Err(error) => {
                // The agent answers this once it has removed what it had written.
                let ending = blocking(move || {
                    Channel::writing(&mut input)
                        .pose(&croft_stream::Frame::Failed("the plugin gave up".into()))
                        .ok();
                    input
                });
                let (_open_input, answer) = tokio::join!(ending, answer);
                let is_pipe_broken = error
                    .downcast_ref::<io::Error>()
                    .is_some_and(|cause| cause.kind() == io::ErrorKind::BrokenPipe);
                if is_pipe_broken && !answer.as_ref().is_err_and(anyhow::Error::is::<Failure>) {
                    self.require_answer::<Volume>(answer, &mut process).await?;
                }
                return Err(error);
            }
        };
        let volume = self.require_answer(answer.await, &mut process).await?;
        Ok((volume, written))
    }

    async fn open_pipes(&self, session: &Session, request: &TransferWork) -> Result<Pipes> {
        let mut process = self
            .exec(session, request, true)
            .await
            .with_context(|| format!("node {}", self.node))?;
        let (Some(input), Some(output)) = (process.stdin(), process.stdout()) else {
            bail!("the exec has no input or no output");
        };
        Ok(Pipes {
            process,
            input: Box::new(input),
            output: BufReader::new(Box::new(output)),
        })
    }

    async fn require_answer<T>(
        &self,
        answer: Result<Option<T>>,
        process: &mut AttachedProcess,
    ) -> Result<T> {
        if let Some(answer) = answer.with_context(|| format!("node {}", self.node))? {
            return Ok(answer);
        }
        let cause = match process.stderr() {
            Some(stderr) => timeout(Duration::from_secs(5), read_stderr(stderr))
                .await
                .unwrap_or_default(),
            None => String::new(),
        };
        bail!(
            "node {}: its agent stopped before it answered. {}",
            self.node,
            cause.trim()
        )
    }
}

/// Reads from a blocking thread, and fails if nothing comes for long.
struct TimeoutReader<R>(R);

impl<R: AsyncRead + Unpin> Read for TimeoutReader<R> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        let read = Handle::current().block_on(timeout(EXPORT_SILENCE, self.0.read(bytes)));
        read.map_err(|_| io::Error::other("it has sent nothing for 15 minutes"))?
    }
}
