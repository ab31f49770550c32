//! Makes a clone or a restore on the node that was chosen for its pod, for `placement: consumer`.
//!
//! That node allocates the volume and waits. The source's node checks the PVC against the live
//! objects, and sends the data. Any agent can select itself for a copy, so the data is sent only if
//! someone else has chosen the node.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use croft_kube::{affinity, objects, pvc, task::blocking};
use croft_model::{
    names::{DRIVER, Node},
    parameters,
    volume::{Request, VolumeId},
};
use croft_monitor::most_available;
use croft_pool::{Original, Pool};
use croft_transfer::SendError;
use k8s_openapi::api::{core::v1::PersistentVolumeClaim, storage::v1::StorageClass};
use kube::Api;

use super::{plan, provision::PROVISIONING_FAILED, worker::Provisioner};

/// A volume or a snapshot on another node.
pub struct RemoteSource {
    id: VolumeId,
    /// That node's value of the topology label.
    topology: String,
}

impl Provisioner {
    /// Returns a copy's source, if that is known to be on another node.
    pub async fn find_remote_source(
        &self,
        pvc: &PersistentVolumeClaim,
    ) -> Result<Option<RemoteSource>> {
        let source = match pvc::source_name(pvc) {
            None => {
                let handle = croft_snapshot::resolve(&self.client, pvc).await?;
                RemoteSource {
                    id: handle.id,
                    topology: handle.topology,
                }
            }
            Some(name) => {
                let Some(source) = objects::read(&self.pvc_api(pvc), name).await? else {
                    return Ok(None);
                };
                let pv = self.pv_of(&source).await?;
                let (id, pv) = plan::clone::source_volume(&source, pv)?;
                let [topology] = affinity::topology_values(&pv)[..] else {
                    return Ok(None);
                };
                RemoteSource {
                    id,
                    topology: topology.into(),
                }
            }
        };
        Ok(Some(source).filter(|source| source.topology != self.node.topology))
    }

    /// Allocates a copy in one of `pools`, and lets its source's node fill it. Its arrival requeues
    /// the PVC.
    pub async fn expect_copy(
        &self,
        pvc: &PersistentVolumeClaim,
        request: Request,
        pools: Vec<Arc<Pool>>,
        source: RemoteSource,
    ) -> Result<()> {
        let id = request.handle.clone();
        if self.transfers.is_receiving(&id) {
            return Ok(());
        }
        let allocate = move || -> Result<_> {
            let pool = most_available(&pools).context("the class names no pool")?;
            pool.expect_copy(&request, &source.id)?;
            Ok(pool.clone())
        };
        let pool = blocking(allocate).await?;

        let sender = source.topology;
        let message = format!(
            "The data is copied from node {sender} to node {}; if the claim stays Pending, check that \
             the agent on {sender} runs, and can reach this one's transfer port",
            self.node.name
        );
        self.events.normal(pvc, "Provisioning", &message).await;
        self.transfers
            .expect_copy(&self.peers, &pool, &id, &sender)
            .await
    }

    /// Sends a copy's source, which is on this node, to the node that the PVC has selected.
    pub async fn send_copy(&self, id: &VolumeId, cached: &PersistentVolumeClaim) -> Result<()> {
        if self.rests_after_failed_copy(id, cached).await {
            return Ok(());
        }
        let Some(pvc) = self.live_pvc(&pvc::reference(cached)).await? else {
            return Ok(());
        };
        let has_pv = objects::read(&self.pv_api(), id.as_str()).await?.is_some();
        if has_pv || !plan::clone::is_assigned_elsewhere(&pvc, &self.node) {
            return Ok(());
        }

        match self.check_and_send(id, &pvc).await {
            Ok(()) => Ok(()),
            Err(SendError::Failed(error)) => self.handle_failure(id, &pvc, error, true).await,
            Err(SendError::NotExpected(error)) => Err(error),
        }
    }

    async fn check_and_send(
        &self,
        id: &VolumeId,
        pvc: &PersistentVolumeClaim,
    ) -> Result<(), SendError> {
        let class_name = pvc::class_name(pvc).unwrap_or_default();
        let class =
            objects::read(&Api::<StorageClass>::all(self.client.clone()), class_name).await?;
        let class = class
            .filter(|class| class.provisioner == DRIVER && parameters::follows_consumer(class));
        let (Some(mut class), Some(receiver)) = (class, pvc::selected_node(pvc)) else {
            return Ok(());
        };

        // The class's pools are for the receiver to have.
        class.parameters.get_or_insert_default().remove("pool");
        let (_, request) =
            pvc::plan(id, pvc, &class, &self.node, &["any"]).map_err(anyhow::Error::from)?;
        let Some((pool, original, can_be_found)) =
            self.open_original(pvc, &request, &class).await?
        else {
            return Ok(());
        };

        if !pvc::has_trusted_node(pvc) || !can_be_found {
            return Ok(self.take_over(pvc, can_be_found).await?);
        }
        let receiver = Node::new(receiver.into());
        self.transfers
            .send_copy(&self.peers, pool, original, id, &receiver)
            .await
    }

    /// Returns the source if it is on this node, and whether another node can tell that it is.
    async fn open_original(
        &self,
        pvc: &PersistentVolumeClaim,
        request: &Request,
        class: &StorageClass,
    ) -> Result<Option<(Arc<Pool>, Original, bool)>> {
        if pvc::snapshot_name(pvc).is_some() {
            let handle = croft_snapshot::resolve(&self.client, pvc).await?;
            if !handle.is_on(&self.node) {
                return Ok(None);
            }
            let original = Original::Snapshot(handle.id.clone());
            return Ok(Some((self.pool_of_snapshot(handle).await?, original, true)));
        }

        let Some(source) = self.find_source(pvc).await? else {
            return Ok(None);
        };
        self.check_and_protect(pvc, request, &source).await?;
        let can_be_found = source.pvc.is_some() && self.pools.is_bound(&source.record.handle);
        let original = Original::Volume(source.record.handle, parameters::max_pause(class));
        Ok(Some((source.pool, original, can_be_found)))
    }

    /// Makes the copy on this node after all, as `placement: source` would.
    async fn take_over(&self, pvc: &PersistentVolumeClaim, can_be_found: bool) -> Result<()> {
        let cause = if can_be_found {
            "its selected node was set by no scheduler and by no named client"
        } else {
            "its source claim is gone, or has a PV that names no single node"
        };
        let warning = anyhow!("the copy is made on its source's node, because {cause}");
        self.events
            .warning(pvc, PROVISIONING_FAILED, &warning)
            .await;
        self.set_selected_node(pvc, Some(&self.node.name)).await
    }
}
