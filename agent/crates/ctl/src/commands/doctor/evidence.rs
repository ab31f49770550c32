//! Reads all that `doctor`'s checks need, so that the checks themselves do no I/O.

use std::collections::{BTreeMap, btree_map::Entry};

use anyhow::Result;
use croft_kube::{
    objects::{list, list_with, read},
    pod::pod_uses,
};
use croft_model::{clock::now, names::DRIVER};
use k8s_openapi::{
    api::{
        core::v1::{Event, PersistentVolumeClaim, Pod},
        storage::v1::{CSIDriver, CSINode, CSIStorageCapacity, StorageClass},
    },
    apimachinery::pkg::apis::meta::v1::Time,
};
use kube::{Resource, ResourceExt, api::ListParams};

use crate::{
    console::warn,
    inventory::Inventory,
    rebind::{Job, is_terminating},
    session::Session,
};

/// How long Kubernetes or an agent may take over a step before that is a fault.
const MAX_WAIT_SECONDS: u64 = 60;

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
    pub warnings: Vec<Event>,
    /// The pods that can explain a wait, by namespace. `None` if the user may not list them.
    pub pods: Option<BTreeMap<String, Vec<Pod>>>,
    pub unfinished_jobs: Vec<Job>,
    /// The time in seconds since the Unix epoch.
    pub now: u64,
}

impl Evidence {
    /// Reads the API objects that the inventory lacks.
    pub async fn collect(session: &Session, inventory: Inventory) -> Result<Self> {
        let warnings = ListParams::default().fields("type=Warning");
        let pods = list_pods(session, &inventory).await;
        if let Err(error) = &pods {
            warn(format!(
                "warning: the waits that pods cause are not explained: {error:#}"
            ));
        }

        Ok(Self {
            inventory,
            driver: read(&session.cluster_api(), DRIVER).await?,
            csi_nodes: list(&session.cluster_api(), "").await?,
            capacities: list(&session.namespaced_api(session.croft_namespace()), "").await?,
            classes: list(&session.cluster_api(), "").await?,
            warnings: list_with(&session.cluster_api(), warnings).await?,
            pods: pods.ok(),
            unfinished_jobs: Job::list(session).await?,
            now: now(),
        })
    }

    /// Returns the StorageClass of this name.
    pub fn class(&self, name: &str) -> Option<&StorageClass> {
        self.classes.iter().find(|class| class.name_any() == name)
    }

    /// Returns the listed pods that use the PVC.
    pub fn pods_using(&self, pvc: &PersistentVolumeClaim) -> Vec<&Pod> {
        let namespace = pvc.namespace().unwrap_or_default();
        let pods = self.pods.iter().filter_map(|pods| pods.get(&namespace));
        pods.flatten()
            .filter(|pod| pod_uses(pod, &pvc.name_any()))
            .collect()
    }

    /// Returns the message of the object's latest Warning event with one of these reasons.
    pub fn latest_warning(&self, object: &impl Resource, reasons: &[&str]) -> Option<&str> {
        let latest = self
            .warnings
            .iter()
            .filter(|event| event.involved_object.uid == object.meta().uid)
            .filter(|event| reasons.contains(&event.reason.as_deref().unwrap_or_default()))
            .max_by_key(|event| event.last_timestamp.as_ref().map(|time| time.0))?;
        latest.message.as_deref()
    }

    /// Returns true if what began at this time should have ended.
    pub fn is_overdue(&self, since: Option<&Time>) -> bool {
        let since = since.map_or(0, |time| time.0.as_second().cast_unsigned());
        self.now.saturating_sub(since) > MAX_WAIT_SECONDS
    }
}

/// Lists the Pending pods, and every pod of the namespaces in which a PVC is being deleted.
async fn list_pods(session: &Session, inventory: &Inventory) -> Result<BTreeMap<String, Vec<Pod>>> {
    let mut by_namespace = BTreeMap::new();
    for pvc in inventory.pvcs.iter().filter(|pvc| is_terminating(*pvc)) {
        let namespace = pvc.namespace().unwrap_or_default();
        if let Entry::Vacant(entry) = by_namespace.entry(namespace) {
            let pods = list(&session.namespaced_api(entry.key()), "").await?;
            entry.insert(pods);
        }
    }

    let params = ListParams::default().fields("status.phase=Pending");
    let mut pending = BTreeMap::<_, Vec<Pod>>::new();
    for pod in list_with(&session.cluster_api::<Pod>(), params).await? {
        pending
            .entry(pod.namespace().unwrap_or_default())
            .or_default()
            .push(pod);
    }
    pending.extend(by_namespace);
    Ok(pending)
}
