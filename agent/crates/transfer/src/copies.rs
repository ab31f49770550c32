//! Sends and expects a clone or a restore whose source is on another node.
//!
//! No plugin takes part, so each agent publishes its key in a Lease that the admission policy lets
//! only that node write. A key proves a node, and no right to any data. The sender decides that.

use std::{
    collections::BTreeMap,
    io,
    net::{IpAddr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, anyhow};
use croft_kube::{objects, request::ignore_conflict, task::blocking};
use croft_model::{names::Node, protocol::Route, volume::VolumeId};
use croft_pool::{Original, Pool};
use k8s_openapi::{
    api::coordination::v1::Lease, apimachinery::pkg::apis::meta::v1::OwnerReference,
};
use kube::{Api, Client, ResourceExt, api::ObjectMeta};
use serde_json::json;
use tokio::time::sleep;

use crate::{
    Transfers, observe_pass,
    outbox::{dial, greet},
};

/// A node's Lease has this prefix, and then the value of its topology label.
const LEASE_PREFIX: &str = "croft-transfer-";
const KEY_ANNOTATION: &str = "croft.local/key";
/// The policy checks this. A long name is shortened in the Lease's own, which it cannot check in full.
const NODE_ANNOTATION: &str = "croft.local/node";
const ADDRESS_ANNOTATION: &str = "croft.local/address";

/// The two agents learn of a PVC at the same time, so each looks for the other for a while.
const POLLS: u32 = 20;
const POLL_PERIOD: Duration = Duration::from_millis(500);

/// The Leases through which agents find each other.
pub struct Peers {
    leases: Api<Lease>,
    /// The agent's pod, with which its Lease goes.
    owner: Option<OwnerReference>,
    /// The address at which other agents reach this one.
    pod_ip: Option<IpAddr>,
}

/// Why a copy was not sent.
#[derive(Debug)]
pub enum SendError {
    /// The receiver is not ready. Nothing was read, so trying again costs little.
    NotExpected(anyhow::Error),
    Failed(anyhow::Error),
}

impl From<anyhow::Error> for SendError {
    fn from(error: anyhow::Error) -> Self {
        Self::Failed(error)
    }
}

impl Peers {
    /// Returns the peers whose Leases are in croft's namespace.
    pub fn new(
        client: Client,
        namespace: &str,
        owner: Option<OwnerReference>,
        pod_ip: Option<IpAddr>,
    ) -> Self {
        Self {
            leases: Api::namespaced(client, namespace),
            owner,
            pod_ip,
        }
    }

    /// Returns the annotations of a node's Lease, or none if it has no Lease yet.
    async fn read(&self, topology: &str) -> Result<BTreeMap<String, String>> {
        let lease = objects::read(&self.leases, &format!("{LEASE_PREFIX}{topology}")).await?;
        Ok(lease
            .and_then(|lease| lease.metadata.annotations)
            .unwrap_or_default())
    }

    async fn publish(&self, topology: &str, annotations: BTreeMap<String, String>) -> Result<()> {
        let name = format!("{LEASE_PREFIX}{topology}");
        let metadata = ObjectMeta {
            name: Some(name.clone()),
            annotations: Some(annotations.clone()),
            owner_references: self.owner.clone().map(|owner| vec![owner]),
            ..ObjectMeta::default()
        };
        let is_in = |lease: &Lease| {
            annotations
                .iter()
                .all(|(key, value)| lease.annotations().get(key) == Some(value))
        };

        // A conflict is with another of this agent's copies, and the caller polls.
        ignore_conflict(match objects::read(&self.leases, &name).await? {
            Some(lease) if is_in(&lease) => return Ok(()),
            Some(lease) => {
                objects::patch(&self.leases, &lease, json!({ "metadata": metadata })).await
            }
            None => {
                objects::create(
                    &self.leases,
                    &Lease {
                        metadata,
                        spec: None,
                    },
                )
                .await
            }
        })
    }
}

impl Transfers {
    /// Lets the node `sender` fill the volume `id`, which `pool` expects. This must be repeated at
    /// least once a minute until the volume has arrived.
    pub async fn expect_copy(
        &self,
        peers: &Peers,
        pool: &Arc<Pool>,
        id: &VolumeId,
        sender: &str,
    ) -> Result<()> {
        let pod_ip = peers
            .pod_ip
            .context("the agent does not know its pod's address; set MY_POD_IP")?;
        let mut has_granted = false;
        for _ in 0..POLLS {
            let key = peers.read(sender).await?.remove(KEY_ANNOTATION);
            if self.inbox.is_receiving(id) || (has_granted && !self.inbox.has_grant(id)) {
                break;
            }
            if let Some(key) = key {
                let port = self.inbox.grant(self.identity(), pool, id, &key)?;
                has_granted = true;
                let mut annotations = self.own_annotations();
                annotations.insert(
                    ADDRESS_ANNOTATION.into(),
                    SocketAddr::new(pod_ip, port).to_string(),
                );
                peers.publish(&self.node.topology, annotations).await?;
            }
            sleep(POLL_PERIOD).await;
        }
        Ok(())
    }

    /// Sends `original` into the volume `id` of the node `receiver`. The caller must have checked
    /// that this node is entitled to the data.
    pub async fn send_copy(
        &self,
        peers: &Peers,
        pool: Arc<Pool>,
        original: Original,
        id: &VolumeId,
        receiver: &Node,
    ) -> Result<(), SendError> {
        peers
            .publish(&self.node.topology, self.own_annotations())
            .await?;
        let mut annotations = peers.read(&receiver.topology).await?;
        let receiver = &receiver.name;
        if annotations.get(NODE_ANNOTATION) != Some(receiver) {
            annotations.clear();
        }
        let address = annotations
            .get(ADDRESS_ANNOTATION)
            .and_then(|address| address.parse().ok());
        let (Some(address), Some(key)) = (address, annotations.remove(KEY_ANNOTATION)) else {
            return Err(SendError::NotExpected(anyhow!(
                "node {receiver} has published no address"
            )));
        };

        let identity = self.identity().clone();
        let id = id.clone();
        let refused = format!("node {receiver} does not accept the copy at {address}");
        blocking(move || {
            let route = Route::new(address, key);
            let stream = dial(&route).map_err(|error| match error.kind() {
                io::ErrorKind::ConnectionRefused => SendError::NotExpected(anyhow!("{refused}")),
                _ => SendError::Failed(anyhow!(
                    "{refused} ({error}); check that no NetworkPolicy or firewall blocks that port"
                )),
            })?;
            let mut channel = greet(&stream, &identity, &route, &id)
                .context(refused)
                .map_err(SendError::NotExpected)?;

            let outcome = observe_pass("send", || pool.send_copy(&original, &mut channel));
            Ok(outcome.map_err(anyhow::Error::from)?)
        })
        .await
    }

    fn own_annotations(&self) -> BTreeMap<String, String> {
        [
            (KEY_ANNOTATION.into(), self.identity().public_key.clone()),
            (NODE_ANNOTATION.into(), self.node.name.clone()),
        ]
        .into()
    }
}
