//! Carries volumes between agents.
//!
//! Data only ever leaves a node because that node's agent has decided to send it. The port accepts
//! data and serves none, and is open only while a volume is expected. Each agent makes a key when it
//! first needs one, and both ends of a connection must have the key that the other was told of.
//!
//! | Module | Job |
//! |---|---|
//! | `moves` | Does the steps of a move for the plugin, which passes the keys on |
//! | `copies` | Sends and expects a clone or a restore. The keys are in Leases |
//! | `inbox` | Listens, and receives the volumes that are expected |
//! | `outbox` | Connects, and keeps what a move remembers between its passes |
//! | `tls`, `socket` | The connection |

mod copies;
mod inbox;
mod moves;
mod outbox;
mod socket;
mod tls;

use std::{
    net::SocketAddr,
    sync::{Arc, OnceLock},
    time::Instant,
};

use croft_model::{names::Node, volume::VolumeId};
use croft_monitor::{Pools, operations};
use croft_pool::Error;
use tokio::sync::broadcast;

pub use self::copies::{Peers, SendError};
use self::{inbox::Inbox, outbox::Outbox, tls::Identity};

/// One agent's transfers.
pub struct Transfers {
    node: Node,
    pools: Arc<Pools>,
    identity: OnceLock<Arc<Identity>>,
    inbox: Arc<Inbox>,
    outbox: Arc<Outbox>,
}

impl Transfers {
    /// Sets up transfers for an agent whose health endpoints are at `health`. Volumes arrive at the
    /// next port. Nothing listens yet.
    pub fn new(node: Node, pools: Arc<Pools>, health: SocketAddr) -> Self {
        let port = match health.port() {
            0 => 0,
            port => port.wrapping_add(1),
        };
        Self {
            node,
            pools,
            identity: OnceLock::new(),
            inbox: Arc::new(Inbox::new(SocketAddr::new(health.ip(), port))),
            outbox: Arc::default(),
        }
    }

    /// Returns a receiver of the handle of each volume that a pass has arrived for.
    pub fn watch_arrivals(&self) -> broadcast::Receiver<VolumeId> {
        self.inbox.arrivals.subscribe()
    }

    /// Returns true if a pass is arriving for this volume.
    pub fn is_receiving(&self, id: &VolumeId) -> bool {
        self.inbox.is_receiving(id)
    }

    fn identity(&self) -> &Arc<Identity> {
        self.identity.get_or_init(|| Arc::new(Identity::generate()))
    }
}

/// Runs one pass, and counts it in the metrics as `operation`.
fn observe_pass(
    operation: &'static str,
    pass: impl FnOnce() -> Result<(), Error>,
) -> Result<(), Error> {
    let started = Instant::now();
    let outcome = pass();
    let failure = outcome.as_ref().err().map(|error| error.fault.reason());
    operations::observe(operation, started, failure);
    outcome
}
