//! Connects to a receiver, and keeps what each move remembers between its passes.

use std::{
    collections::BTreeMap,
    io,
    net::TcpStream,
    sync::{Arc, Mutex, Weak},
    thread,
    time::{Duration, Instant},
};

use croft_model::{protocol::Route, sync::lock, volume::VolumeId};
use croft_pool::Departure;
use croft_stream::Channel;
use croft_sys::mirror::require_ok;
use uuid::Uuid;

use crate::{
    inbox::hang_up,
    socket::{HANDSHAKE_TIMEOUT, Socket},
    tls::Identity,
};

/// A move that has made no pass for this long has lost its plugin, and gives back its space.
const IDLE_TIME: Duration = Duration::from_mins(10);
const IDLE_CHECK_PERIOD: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Outbox {
    sessions: Mutex<BTreeMap<Uuid, Arc<Session>>>,
}

/// The source's side of one move.
pub struct Session {
    /// Locked for the length of a pass.
    pub departure: Mutex<Departure>,
    stream: Mutex<Option<Weak<TcpStream>>>,
    last_used: Mutex<Instant>,
}

impl Session {
    /// Ends any pass that is running, and notes the connection of the next.
    pub fn replace_stream(&self, stream: Option<&Arc<TcpStream>>) {
        hang_up(std::mem::replace(
            &mut lock(&self.stream),
            stream.map(Arc::downgrade),
        ));
    }

    pub fn note_use(&self) {
        *lock(&self.last_used) = Instant::now();
    }
}

impl Outbox {
    /// Returns a move's session, and starts one if there is none.
    pub fn session(self: &Arc<Self>, transfer: Uuid) -> io::Result<Arc<Session>> {
        let mut sessions = lock(&self.sessions);
        if let Some(session) = sessions.get(&transfer) {
            return Ok(session.clone());
        }

        let outbox = self.clone();
        thread::Builder::new().spawn(move || outbox.end_when_idle(transfer))?;
        let session = Arc::new(Session {
            departure: Mutex::default(),
            stream: Mutex::default(),
            last_used: Mutex::new(Instant::now()),
        });
        sessions.insert(transfer, session.clone());
        Ok(session)
    }

    /// Keeps a move's session, if it has one, from ending.
    pub fn note_use(&self, transfer: Uuid) {
        if let Some(session) = lock(&self.sessions).get(&transfer) {
            session.note_use();
        }
    }

    /// Ends a move's session, and any pass that is running.
    pub fn end(&self, transfer: Uuid) {
        let session = lock(&self.sessions).remove(&transfer);
        if let Some(session) = session {
            session.replace_stream(None);
        }
    }

    fn end_when_idle(&self, transfer: Uuid) {
        loop {
            thread::sleep(IDLE_CHECK_PERIOD);
            let Some(session) = lock(&self.sessions).get(&transfer).cloned() else {
                return;
            };
            let is_sending = session.departure.try_lock().is_err();
            if !is_sending && lock(&session.last_used).elapsed() >= IDLE_TIME {
                return self.end(transfer);
            }
        }
    }
}

/// Opens a TCP connection to the receiver.
pub fn dial(route: &Route) -> io::Result<Arc<TcpStream>> {
    TcpStream::connect_timeout(&route.address, HANDSHAKE_TIMEOUT).map(Arc::new)
}

/// Returns the channel for one pass into the receiver's volume `id`, once that has agreed.
pub fn greet(
    stream: &TcpStream,
    identity: &Identity,
    route: &Route,
    id: &VolumeId,
) -> io::Result<Channel<'static>> {
    let socket = Socket::new(stream.try_clone()?, route.bandwidth)?;
    let mut channel = Channel::new(identity.connect(socket, route.address.ip(), &route.key)?);
    require_ok(channel.ask(id)?)?;
    stream.set_read_timeout(None)?;
    Ok(channel)
}
