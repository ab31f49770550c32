//! Whether the cluster serves the snapshot API, and which VolumeSnapshots are on this node.

use std::{collections::BTreeSet, pin::pin};

use anyhow::{Result, bail};
use croft_kube::{
    client::SharedClient,
    objects::Object,
    readiness::TaskStatus,
    request::{call, is_not_found},
    retry,
    snapshot::{VolumeSnapshotClass, VolumeSnapshotContent},
    store::Store,
    watch::follow,
};
use futures::StreamExt;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{
    Api, Client,
    api::{ListParams, PartialObjectMeta},
    runtime::watcher,
};
use tokio::{sync::watch, time::sleep};

/// The one CRD that is watched. The chart lets the agent read no other.
const CONTENTS_CRD: &str = "volumesnapshotcontents.snapshot.storage.k8s.io";

/// The namespaces and names of the VolumeSnapshots that are ready on this node.
pub type LocalSnapshots = BTreeSet<(String, String)>;

/// What the agent's tasks know about the snapshot API.
#[derive(Default)]
pub struct SnapshotApi {
    is_served: watch::Sender<bool>,
    pub(crate) local: watch::Sender<LocalSnapshots>,
}

impl SnapshotApi {
    /// Returns a receiver of the VolumeSnapshots that can be restored on this node.
    pub fn watch_local(&self) -> watch::Receiver<LocalSnapshots> {
        self.local.subscribe()
    }

    /// Runs a task whenever the API is served, and cancels it when the API goes. Without the API,
    /// the task has nothing to do, and so is ready.
    pub async fn while_served<F: Future<Output = Result<()>>>(
        &self,
        status: &TaskStatus,
        task: impl Fn() -> F,
    ) -> Result<()> {
        let mut is_served = self.is_served.subscribe();
        loop {
            if !*is_served.borrow() {
                status.set_ready();
            }
            is_served.wait_for(|is_served| *is_served).await?;

            let is_gone = async { is_served.wait_for(|is_served| !is_served).await.map(drop) };
            tokio::select! {
                outcome = task() => return outcome,
                outcome = is_gone => outcome?,
            }
        }
    }

    /// Watches for the CRDs to be installed or removed, for as long as the agent runs.
    pub async fn detect(&self, client: SharedClient, status: TaskStatus) -> Result<()> {
        let client = client.get().await?;
        let crds = Api::<PartialObjectMeta<CustomResourceDefinition>>::all(client.clone());
        let config = watcher::Config::default().fields(&format!("metadata.name={CONTENTS_CRD}"));
        let mut updates = pin!(follow(crds, config));
        let mut store = Store::default();

        // A CRD is served a moment after it exists, and that of the classes may come later still.
        let mut failed_probes = 0;
        loop {
            tokio::select! {
                update = updates.next() => {
                    let Some(update) = update else { bail!("the watch ended") };
                    store.observe(update, |_| Some(()));
                }
                () = sleep(retry::DEFAULT.delay(failed_probes)), if failed_probes > 0 => {}
            }
            if let Some(problem) = store.problem() {
                status.set_unready(problem.into());
                continue;
            }

            let has_crd = store.iter().next().is_some();
            let is_served = has_crd && (*self.is_served.borrow() || probe(&client).await?);
            failed_probes = if has_crd && !is_served {
                failed_probes + 1
            } else {
                0
            };
            if self.is_served.send_replace(is_served) != is_served {
                tracing::info!(is_served, "the VolumeSnapshot API has changed");
            }
            status.set_ready();
        }
    }
}

async fn probe(client: &Client) -> Result<bool> {
    Ok(can_list::<VolumeSnapshotContent>(client).await?
        && can_list::<VolumeSnapshotClass>(client).await?)
}

async fn can_list<K: Object>(client: &Client) -> Result<bool> {
    let api = Api::<K>::all(client.clone());
    let action = format!("list {}", K::plural(&()));
    match call(&action, api.list(&ListParams::default().limit(1))).await {
        Ok(_) => Ok(true),
        Err(error) if is_not_found(&error) => Ok(false),
        Err(error) => Err(error),
    }
}
