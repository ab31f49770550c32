//! Watches all PVCs and PVs, and writes their labels.
//!
//! Objects are labelled one at a time, in the order of their events. So when a request for a check
//! is reached, every earlier PV either has its label or is known to lack it. Only the names of the
//! latter are kept in memory, and a number for each PVC.

mod backlog;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet},
    hash::{DefaultHasher, Hash, Hasher},
    pin::pin,
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use anyhow::Result;
use croft_kube::{
    events::Events,
    objects::{self, Object},
    pv, pvc,
    request::{is_conflict, is_not_found},
    watch::{Update, follow_trimmed},
};
use croft_model::{
    names::{ALL_NODES, Node, RELEASE_CHECKED_LABEL, WATCHED_BY_LABEL},
    volume::VolumeId,
};
use futures::{Stream, StreamExt};
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use kube::{
    Api, Client, ResourceExt,
    runtime::watcher::{self, Event},
};
use serde_json::{Value, json};
use tokio::time::interval;

use self::backlog::{Backlog, Failed};
use crate::{
    plan::{self, Watchers, label},
    release,
};

/// The pause between the rounds in which failed writes are tried again.
const RETRY_PERIOD: Duration = Duration::from_secs(10);

/// The labeller's state while this node holds the Lease.
pub struct Work<'a> {
    client: Client,
    events: Events,
    /// A waiting clone needs the volume of the PVC with this namespace and name.
    pvcs: Backlog<(String, String)>,
    /// A PV with a missing or wrong label needs the volume that it names.
    pvs: Backlog<VolumeId>,
    /// The Released PVs whose request for a check is unanswered, by UID.
    releases: BTreeMap<String, Box<PersistentVolume>>,
    /// The [`fingerprint`] of each PVC, as the watch has last reported it.
    known_pvcs: BTreeSet<u64>,
    /// True while every PV that the watch has reported has its label.
    are_pvs_labelled: &'a AtomicBool,
}

impl<'a> Work<'a> {
    pub fn new(client: Client, node: &Node, are_pvs_labelled: &'a AtomicBool) -> Self {
        Self {
            events: Events::new(client.clone(), node.name.clone()),
            client,
            pvcs: Backlog::new(),
            pvs: Backlog::new(),
            releases: BTreeMap::new(),
            known_pvcs: BTreeSet::new(),
            are_pvs_labelled,
        }
    }

    /// Keeps every label as it should be. It returns only with an error.
    pub async fn run(self) -> Result<()> {
        let unfiltered = watcher::Config::default;
        let pvcs = pin!(follow_trimmed(self.client.clone(), unfiltered()));
        let pvs = pin!(follow_trimmed(self.client.clone(), unfiltered()));
        self.follow(pvcs, pvs).await
    }

    async fn follow(
        mut self,
        mut pvcs: impl Stream<Item = Update<PersistentVolumeClaim>> + Unpin,
        mut pvs: impl Stream<Item = Update<PersistentVolume>> + Unpin,
    ) -> Result<()> {
        let mut retries = interval(RETRY_PERIOD);

        loop {
            tokio::select! {
                // PVCs go first, since a release must not be checked while a clone is unread.
                biased;
                Some(update) = pvcs.next() => {
                    if let Some(pvc) = self.observe_pvc(update) {
                        self.reconcile_pvc(&pvc).await;
                    }
                }
                Some(update) = pvs.next() => {
                    if let Some(pv) = self.observe_pv(update) {
                        self.reconcile_pv(pv).await;
                    }
                }
                // A list that is kept waiting can expire, and would then start again.
                _ = retries.tick(), if self.is_current() => {
                    self.retry_failed().await;
                    retries.reset();
                }
            }
            self.check_releases().await;

            let is_done = self.pvs.is_current() && self.pvs.needs().next().is_none();
            self.are_pvs_labelled.store(is_done, Ordering::Relaxed);
        }
    }

    fn is_current(&self) -> bool {
        self.pvcs.is_current() && self.pvs.is_current()
    }

    fn observe_pvc(
        &mut self,
        update: Update<PersistentVolumeClaim>,
    ) -> Option<PersistentVolumeClaim> {
        match &update {
            Update::Event(Event::Init) => self.known_pvcs.clear(),
            Update::Event(Event::Apply(pvc) | Event::InitApply(pvc)) => {
                let uid = uid_of(pvc);
                self.known_pvcs.remove(&fingerprint(&uid, None));
                self.known_pvcs
                    .insert(fingerprint(&uid, pvc::volume_name(pvc)));
            }
            Update::Event(Event::Delete(pvc)) => {
                for pv_name in [None, pvc::volume_name(pvc)] {
                    self.known_pvcs.remove(&fingerprint(&uid_of(pvc), pv_name));
                }
            }
            _ => {}
        }
        self.pvcs.observe(update)
    }

    fn observe_pv(&mut self, update: Update<PersistentVolume>) -> Option<PersistentVolume> {
        match &update {
            Update::Event(Event::Init) => self.releases.clear(),
            Update::Event(Event::Apply(pv) | Event::Delete(pv)) => {
                self.releases.remove(&uid_of(pv));
            }
            _ => {}
        }
        self.pvs.observe(update)
    }

    async fn retry_failed(&mut self) {
        self.pvcs.start_round();
        while let Some(failed) = self.pvcs.next_to_retry() {
            if let Some(pvc) = read_unchanged(&self.pvc_api(&failed.namespace), &failed).await {
                self.pvcs.remove(&uid_of(&pvc));
                self.reconcile_pvc(&pvc).await;
            }
        }
        self.pvs.start_round();
        while let Some(failed) = self.pvs.next_to_retry() {
            if let Some(pv) = read_unchanged(&self.pv_api(), &failed).await {
                self.pvs.remove(&uid_of(&pv));
                self.reconcile_pv(pv).await;
            }
        }
    }

    async fn reconcile_pvc(&mut self, pvc: &PersistentVolumeClaim) {
        let outcome = self.label_pvc(pvc).await;
        if self.has_failed(pvc, outcome).await {
            let source = pvc::source_name(pvc).filter(|_| pvc::is_waiting_clone(pvc));
            let need = pvc.namespace().zip(source.map(String::from));
            self.pvcs.insert(pvc, need);
        }
    }

    async fn label_pvc(&self, pvc: &PersistentVolumeClaim) -> Result<()> {
        let wanted = match plan::watchers_of_pvc(pvc) {
            Watchers::Label(value) => value,
            Watchers::OfPv(name) => match objects::read(&self.pv_api(), name).await? {
                Some(pv) => plan::watchers_of_pv(&pv).map(String::from),
                // Some agent must see this PVC, to remove croft's finalizer.
                None if pvc::has_clone_finalizer(pvc) => {
                    Some(plan::selected_label(pvc).unwrap_or_else(|| ALL_NODES.into()))
                }
                // Kubernetes changes the PVC when the PV appears, and that brings it here again.
                None => return Ok(()),
            },
        };
        if label(pvc, WATCHED_BY_LABEL) != wanted.as_deref() {
            let api = self.pvc_api(&pvc.namespace().unwrap_or_default());
            write_labels(&api, pvc, json!({ WATCHED_BY_LABEL: wanted })).await?;
        }
        Ok(())
    }

    async fn reconcile_pv(&mut self, pv: PersistentVolume) {
        let Some(watchers) = plan::watchers_of_pv(&pv) else {
            return;
        };
        if is_mislabelled(&pv) {
            self.are_pvs_labelled.store(false, Ordering::Relaxed);
            let labels = json!({ WATCHED_BY_LABEL: watchers });
            self.label_pv(&pv, labels).await;
        } else if release::answer_for(&pv).is_some() {
            self.releases.insert(uid_of(&pv), Box::new(pv));
        }
    }

    /// Answers for each release to which no object with a missing label can matter.
    async fn check_releases(&mut self) {
        if !self.is_current() {
            return;
        }
        for (uid, pv) in std::mem::take(&mut self.releases) {
            if self.may_be_needed(&pv) {
                self.releases.insert(uid, pv);
            } else {
                let labels = json!({ RELEASE_CHECKED_LABEL: release::answer_for(&pv) });
                self.label_pv(&pv, labels).await;
            }
        }
    }

    /// Returns true if a PV or a clone that its node cannot see may need this PV's volume.
    fn may_be_needed(&self, pv: &PersistentVolume) -> bool {
        let handle = pv::handle(pv);
        let claim = pv::claim_ref(pv).unwrap_or_default();
        let is_its_pvc = |(namespace, name): &(String, String)| {
            *namespace == claim.namespace && *name == claim.name
        };
        // A clone is older than the deletion of its source, so it has been read once that has.
        let has_unread_pvcs = [None, pv.metadata.name.as_deref()]
            .into_iter()
            .any(|pv_name| self.known_pvcs.contains(&fingerprint(&claim.uid, pv_name)));
        has_unread_pvcs
            || self.pvs.needs().any(|id| Some(id) == handle.as_ref())
            || self.pvcs.needs().any(is_its_pvc)
    }

    async fn label_pv(&mut self, pv: &PersistentVolume, labels: Value) {
        let outcome = write_labels(&self.pv_api(), pv, labels).await;
        if self.has_failed(pv, outcome).await {
            let need = pv::handle(pv).filter(|_| is_mislabelled(pv));
            self.pvs.insert(pv, need);
        }
    }

    /// Returns true if the object may still lack its labels, and says why in an event.
    async fn has_failed(&self, object: &impl Object, outcome: Result<()>) -> bool {
        match outcome {
            Ok(()) => false,
            Err(error) if is_not_found(&error) => false,
            // The event of the change that came first is on its way.
            Err(error) if is_conflict(&error) => true,
            Err(error) => {
                let error = error.context("no agent works on it until it can be labelled");
                self.events.warning(object, "LabellingFailed", &error).await;
                true
            }
        }
    }

    fn pv_api(&self) -> Api<PersistentVolume> {
        Api::all(self.client.clone())
    }

    fn pvc_api(&self, namespace: &str) -> Api<PersistentVolumeClaim> {
        Api::namespaced(self.client.clone(), namespace)
    }
}

/// Reads an object again, if it is still as the watch has reported it. A later version must wait for
/// its event, or its request for a check could overtake the PVs that came before it.
async fn read_unchanged<K: Object, Need>(api: &Api<K>, failed: &Failed<Need>) -> Option<K> {
    let live = objects::read(api, &failed.name).await.ok()??;
    (live.resource_version() == failed.resource_version).then_some(live)
}

fn is_mislabelled(pv: &PersistentVolume) -> bool {
    label(pv, WATCHED_BY_LABEL) != plan::watchers_of_pv(pv)
}

async fn write_labels<K: Object>(api: &Api<K>, object: &K, labels: Value) -> Result<()> {
    objects::patch(api, object, json!({ "metadata": { "labels": labels } })).await?;
    Ok(())
}

fn uid_of(object: &impl Object) -> String {
    object.uid().unwrap_or_default()
}

/// Shortens a PVC's UID and the name of its PV, since a large cluster has very many.
fn fingerprint(uid: &str, pv_name: Option<&str>) -> u64 {
    let mut hasher = DefaultHasher::new();
    (uid, pv_name).hash(&mut hasher);
    hasher.finish()
}
