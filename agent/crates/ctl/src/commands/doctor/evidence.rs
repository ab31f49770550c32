//! Reads all that `doctor`'s checks need, so that the checks themselves do no I/O.

use anyhow::Result;
use croft_kube::{
    objects::{list, read},
    request::call,
};
use croft_model::{clock::now, names::DRIVER};
use k8s_openapi::api::{
    core::v1::Event,
    storage::v1::{CSIDriver, CSINode, CSIStorageCapacity, StorageClass},
};
use kube::api::ListParams;

use crate::{inventory::Inventory, listing::Listing, rebind::Job, session::Session};

/// The state of the cluster that the checks judge.
#[derive(Default)]
pub struct Evidence {
    pub inventory: Inventory,
    /// croft's CSIDriver, if it is installed.
    pub driver: Option<CSIDriver>,
    pub csi_nodes: Vec<CSINode>,
    /// The capacity that the agents publish for the scheduler.
    pub capacities: Vec<CSIStorageCapacity>,
    pub classes: Vec<StorageClass>,
    /// The Warning events about PVCs.
    pub pvc_warnings: Vec<Event>,
    pub unfinished_jobs: Vec<Job>,
    /// The time in seconds since the Unix epoch.
    pub now: u64,
}

impl Evidence {
    /// Reads the API objects, and the reports of the nodes that `listing` includes.
    pub async fn collect(session: &Session, listing: &Listing) -> Result<Self> {
        Ok(Self {
            inventory: listing.collect_inventory(session).await?,
            driver: read(&session.cluster_api(), DRIVER).await?,
            csi_nodes: list(&session.cluster_api(), "").await?,
            capacities: list(&session.namespaced_api(session.croft_namespace()), "").await?,
            classes: list(&session.cluster_api(), "").await?,
            pvc_warnings: list_pvc_warnings(session).await?,
            unfinished_jobs: Job::list(session).await?,
            now: now(),
        })
    }
}

async fn list_pvc_warnings(session: &Session) -> Result<Vec<Event>> {
    let selector = "involvedObject.kind=PersistentVolumeClaim,type=Warning";
    let params = ListParams::default().fields(selector);
    let events = call("list events", session.cluster_api().list(&params)).await?;
    Ok(events.items)
}
