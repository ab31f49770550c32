//! Listens for as long as a volume is expected, and receives it.

use std::{
    collections::{BTreeMap, VecDeque},
    io,
    net::{Shutdown, SocketAddr, TcpListener, TcpStream},
    sync::{Arc, Mutex, Weak},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use croft_model::{sync::lock, volume::VolumeId};
use croft_pool::Pool;
use croft_stream::{Channel, Reply};
use socket2::SockRef;
use tokio::sync::broadcast;

use crate::{observe_pass, socket::Socket, tls::Identity};

/// For how long a sender can connect. The provisioner renews a grant more often than this.
const GRANT_TIME: Duration = Duration::from_secs(75);
/// How often the listener checks whether it is still needed.
const IDLE_CHECK_PERIOD: Duration = Duration::from_secs(1);
/// The most connections whose peer is not yet known. A further one ends the oldest.
const MAX_HANDSHAKES: usize = 16;

pub struct Inbox {
    address: SocketAddr,
    state: Mutex<State>,
    pub arrivals: broadcast::Sender<VolumeId>,
}

#[derive(Default)]
struct State {
    /// The port, while it is open.
    port: Option<u16>,
    /// Each is used up by its connection.
    grants: BTreeMap<VolumeId, Grant>,
    handshakes: VecDeque<Weak<TcpStream>>,
    receiving: BTreeMap<VolumeId, Weak<TcpStream>>,
}

/// Lets one agent send one pass into one volume.
struct Grant {
    pool: Arc<Pool>,
    sender_key: String,
    expires: Instant,
}

impl Inbox {
    pub fn new(address: SocketAddr) -> Self {
        Self {
            address,
            state: Mutex::default(),
            arrivals: broadcast::channel(64).0,
        }
    }

    /// Accepts a pass for a volume from the agent that has `sender_key`, and returns the port.
    pub fn grant(
        self: &Arc<Self>,
        identity: &Arc<Identity>,
        pool: &Arc<Pool>,
        id: &VolumeId,
        sender_key: &str,
    ) -> Result<u16> {
        let mut state = lock(&self.state);
        let port = match state.port {
            Some(port) => port,
            None => self
                .open_port(identity)
                .with_context(|| format!("cannot listen on {}", self.address))?,
        };
        state.port = Some(port);
        let grant = Grant {
            pool: pool.clone(),
            sender_key: sender_key.into(),
            expires: Instant::now() + GRANT_TIME,
        };
        state.grants.insert(id.clone(), grant);
        Ok(port)
    }

    /// Withdraws a volume's grant, and ends any pass that is arriving.
    pub fn cancel(&self, id: &VolumeId) {
        let mut state = lock(&self.state);
        state.grants.remove(id);
        hang_up(state.receiving.remove(id));
    }

    pub fn is_receiving(&self, id: &VolumeId) -> bool {
        let state = lock(&self.state);
        state
            .receiving
            .get(id)
            .is_some_and(|stream| stream.strong_count() > 0)
    }

    pub fn has_grant(&self, id: &VolumeId) -> bool {
        lock(&self.state).grants.contains_key(id)
    }

    fn open_port(self: &Arc<Self>, identity: &Arc<Identity>) -> io::Result<u16> {
        let listener = croft_sys::net::listen(self.address)?;
        SockRef::from(&listener).set_read_timeout(Some(IDLE_CHECK_PERIOD))?;
        let port = listener.local_addr()?.port();
        let inbox = self.clone();
        let identity = identity.clone();
        thread::Builder::new().spawn(move || inbox.listen(listener, &identity))?;
        Ok(port)
    }

    fn listen(self: Arc<Self>, listener: TcpListener, identity: &Arc<Identity>) {
        loop {
            let accepted = listener.accept();
            let mut state = lock(&self.state);
            state
                .grants
                .retain(|_, grant| Instant::now() < grant.expires);
            state
                .receiving
                .retain(|_, stream| stream.strong_count() > 0);
            state.handshakes.retain(|stream| stream.strong_count() > 0);
            if state.grants.is_empty() {
                // The port must be free before a new grant can find that it is not open.
                drop(listener);
                state.port = None;
                return;
            }

            let stream = match accepted {
                Ok((stream, _)) => Arc::new(stream),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => continue,
                Err(_) => {
                    drop(state);
                    thread::sleep(IDLE_CHECK_PERIOD);
                    continue;
                }
            };
            if state.handshakes.len() >= MAX_HANDSHAKES {
                hang_up(state.handshakes.pop_front());
            }
            state.handshakes.push_back(Arc::downgrade(&stream));
            let keys = state
                .grants
                .values()
                .map(|grant| grant.sender_key.clone())
                .collect();

            let inbox = self.clone();
            let identity = identity.clone();
            let serve = move || {
                if let Err(error) = inbox.serve(&stream, &identity, keys) {
                    // Anyone can connect, and must not be able to flood the log.
                    tracing::debug!("a connection to the transfer port was refused: {error}");
                }
            };
            thread::Builder::new().spawn(serve).ok();
        }
    }

    /// Fails if the peer has no grant. The outcome of a pass goes to its sender.
    fn serve(
        &self,
        stream: &Arc<TcpStream>,
        identity: &Identity,
        keys: Vec<String>,
    ) -> io::Result<()> {
        let (connection, key) = identity.accept(Socket::new(stream.try_clone()?, None)?, keys)?;
        let mut channel = Channel::new(connection);
        let id: VolumeId = channel.receive()?;
        let Some(pool) = self.use_grant(&id, &key, stream) else {
            return channel.reply(&Reply::Failed(format!("volume {id} is not expected")));
        };
        stream.set_read_timeout(None)?;
        channel.reply(&Reply::Ok)?;

        match observe_pass("receive", || pool.receive(&id, &mut channel)) {
            Ok(()) => drop(self.arrivals.send(id)),
            Err(error) => {
                tracing::warn!("{error}");
                channel.refuse(error.to_string());
            }
        }
        Ok(())
    }

    fn use_grant(&self, id: &VolumeId, key: &str, stream: &Arc<TcpStream>) -> Option<Arc<Pool>> {
        let mut state = lock(&self.state);
        state
            .grants
            .get(id)
            .filter(|grant| grant.sender_key == key)?;
        let stream = Arc::downgrade(stream);
        state.handshakes.retain(|other| !other.ptr_eq(&stream));
        hang_up(state.receiving.insert(id.clone(), stream));
        Some(state.grants.remove(id)?.pool)
    }
}

/// Ends a connection, if it is still open. The thread that uses it then fails.
pub fn hang_up(stream: Option<Weak<TcpStream>>) {
    if let Some(stream) = stream.and_then(|stream| stream.upgrade()) {
        stream.shutdown(Shutdown::Both).ok();
    }
}
