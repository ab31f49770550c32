//! A TCP connection that notices a dead peer, and keeps to a rate.

use std::{
    io::{self, BufReader, IoSlice, Read, Write},
    net::TcpStream,
    thread,
    time::{Duration, Instant},
};

use croft_model::quantity::Bytes;
use socket2::{SockRef, TcpKeepalive};

/// How long connecting and each step of the handshake may take.
pub const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(15);
/// After this long without an acknowledgement, the peer counts as dead. A peer that is only busy,
/// as with a sync, still answers keepalive probes.
const DEAD_AFTER: Duration = Duration::from_secs(60);
const PROBE_PERIOD: Duration = Duration::from_secs(10);
/// rustls asks for little at a time, which would take a system call each.
const READ_BUFFER_BYTES: usize = 120 << 10;
/// Under a limit on the rate, one write takes about this share of a second.
const WRITES_PER_SECOND: u64 = 20;

pub struct Socket {
    stream: BufReader<TcpStream>,
    bandwidth: Option<Bytes>,
    /// When all that was written so far would have left at exactly that rate.
    due: Instant,
}

impl Socket {
    pub fn new(stream: TcpStream, bandwidth: Option<Bytes>) -> io::Result<Self> {
        let socket = SockRef::from(&stream);
        socket.set_tcp_nodelay(true)?;
        socket.set_tcp_keepalive(
            &TcpKeepalive::new()
                .with_time(PROBE_PERIOD)
                .with_interval(PROBE_PERIOD),
        )?;
        socket.set_tcp_user_timeout(Some(DEAD_AFTER))?;
        socket.set_read_timeout(Some(HANDSHAKE_TIMEOUT))?;
        Ok(Self {
            stream: BufReader::with_capacity(READ_BUFFER_BYTES, stream),
            bandwidth,
            due: Instant::now(),
        })
    }
}

impl Read for Socket {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        self.stream.read(bytes)
    }
}

impl Write for Socket {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let Some(Bytes(rate)) = self.bandwidth else {
            return self.stream.get_mut().write(bytes);
        };
        let rate = rate.max(WRITES_PER_SECOND);
        let most = usize::try_from(rate / WRITES_PER_SECOND).unwrap_or(usize::MAX);
        thread::sleep(self.due.saturating_duration_since(Instant::now()));
        let written = self
            .stream
            .get_mut()
            .write(&bytes[..bytes.len().min(most)])?;

        // A sleep that was too long is made up for, but a long silence earns no burst.
        let slack = Duration::from_millis(1000 / WRITES_PER_SECOND);
        let earliest = Instant::now().checked_sub(slack).unwrap_or(self.due);
        self.due =
            self.due.max(earliest) + Duration::from_nanos(written as u64 * 1_000_000_000 / rate);
        Ok(written)
    }

    fn write_vectored(&mut self, slices: &[IoSlice]) -> io::Result<usize> {
        match slices.iter().find(|slice| !slice.is_empty()) {
            Some(first) if self.bandwidth.is_some() => self.write(first),
            _ => self.stream.get_mut().write_vectored(slices),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
