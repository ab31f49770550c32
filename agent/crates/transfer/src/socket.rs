//! A TCP connection that notices a dead peer, and keeps to a rate.

use std::{
    io::{self, BufReader, IoSlice, Read, Write},
    net::TcpStream,
    time::Duration,
};

use croft_model::quantity::Bytes;
use croft_stream::Paced;
use socket2::{SockRef, TcpKeepalive};

/// How long connecting and each step of the handshake may take.
pub const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(15);
/// After this long without an acknowledgement, the peer counts as dead. A peer that is only busy,
/// as with a sync, still answers keepalive probes.
const DEAD_AFTER: Duration = Duration::from_secs(60);
const PROBE_PERIOD: Duration = Duration::from_secs(10);
/// rustls asks for little at a time, which would take a system call each.
const READ_BUFFER_BYTES: usize = 120 << 10;

pub struct Socket {
    stream: BufReader<Paced<TcpStream>>,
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
            stream: BufReader::with_capacity(READ_BUFFER_BYTES, Paced::new(stream, bandwidth)),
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
        self.stream.get_mut().write(bytes)
    }

    fn write_vectored(&mut self, slices: &[IoSlice]) -> io::Result<usize> {
        self.stream.get_mut().write_vectored(slices)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
