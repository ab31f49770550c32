//! Lets blocking work read what follows a request, and write what follows its answer.

use std::{
    io::{self, Read, Write},
    time::Duration,
};

use tokio::{
    io::{AsyncReadExt, BufReader},
    net::unix::OwnedReadHalf,
    runtime::Handle,
    sync::mpsc,
    time::timeout,
};

/// Work gives up on a caller that has neither sent nor taken a byte for this long. Until then it
/// holds a volume or a snapshot.
const STALL_TIMEOUT: Duration = Duration::from_hours(1);

/// The rest of what the caller sends.
pub struct Input(pub BufReader<OwnedReadHalf>);

/// Bytes for the caller. Once there are any, no further line is sent.
#[derive(Clone)]
pub struct Output(pub mpsc::Sender<Vec<u8>>);

impl Read for Input {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        wait_for(self.0.read(bytes))?
    }
}

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        wait_for(self.0.send(bytes.to_vec()))?
            .map_err(|_| io::Error::other("the caller has gone"))?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn wait_for<T>(transfer: impl Future<Output = T>) -> io::Result<T> {
    let outcome = Handle::current().block_on(timeout(STALL_TIMEOUT, transfer));
    outcome.map_err(|_| io::Error::other("the caller has stalled for an hour"))
}
