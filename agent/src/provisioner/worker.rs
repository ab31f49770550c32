//! Reconciles one volume handle: waits for a permit, plans the steps and carries them out.

use std::{
    collections::BTreeMap,
    env,
    pin::pin,
    sync::{Arc, Mutex, MutexGuard},
    time::{Duration, Instant},
};

use anyhow::{Result, anyhow};
use croft_kube::{
    events::Events,
    objects,
    pacing::Pacer,
    pv::{self, Placement},
    pvc,
    request::{call, is_conflict},
    retry,
    task::blocking,
};
use croft_labeller::Labeller;
use croft_model::{
    location::{LocatedVolume, PoolRef},
    names::Node,
    sync::lock,
    volume::{ClaimRef, VolumeId},
};
use croft_monitor::{Pools, operations};
use croft_pool::Pool;
use croft_transfer::{Peers, Transfers};
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use kube::{
    Api, Client, ResourceExt,
    api::{Patch, PatchParams},
};
use serde_json::Value;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::timeout,
};

use super::{
    cache::Cache,
    plan::{self, Permit, Step},
};
use crate::agent::Agent;

/// The number of volumes that are reconciled at once, apart from deletions.
const WORKERS: usize = 8;
/// The number of deletions at once in each pool. They can take hours, so they have own permits.
const DELETIONS_PER_POOL: usize = 4;
/// After this long a worker returns its permit and carries on, so a hung disk blocks no other.
pub const PERMIT_TIMEOUT: Duration = Duration::from_secs(5);
/// After this long an event says that the work is slow, since a write to a hung disk never fails.
pub const SLOW_AFTER: Duration = Duration::from_secs(35);

/// A volume that was found, and the pool that holds it.
pub type Found = (Arc<Pool>, LocatedVolume);

/// The state that all workers share.
pub struct Provisioner {
    pub client: Client,
    pub node: Node,
    pub pools: Arc<Pools>,
    pub events: Events,
    pub transfers: Arc<Transfers>,
    pub peers: Peers,
    pub max_keep_deleted_for: Duration,
    pub labeller: Option<Arc<Labeller>>,
    /// The clones and restores whose copy has failed.
    pub failed_copies: Mutex<Pacer>,
    /// The PVCs that were handed back to the scheduler, which may choose this node again.
    pub hand_backs: Mutex<Pacer>,
    cache: Mutex<Cache>,
    worker_permits: Semaphore,
    /// By the name of the pool.
    deletion_permits: Mutex<BTreeMap<Option<String>, Arc<Semaphore>>>,
}

impl Provisioner {
    pub fn new(agent: &Agent, client: Client) -> Self {
        let install = &agent.install;
        let pod_ip = env::var("MY_POD_IP")
            .ok()
            .and_then(|address| address.parse().ok());
        let cache = match agent.labeller {
            Some(_) => Cache::filtered(agent.node.clone()),
            None => Cache::new(agent.node.clone()),
        };
        Self {
            labeller: agent.labeller.clone(),
            transfers: agent.transfers.clone(),
            peers: Peers::new(
                client.clone(),
                &install.namespace,
                install.pod_as_owner(),
                pod_ip,
            ),
            events: Events::new(client.clone(), agent.node.name.clone()),
            client,
            node: agent.node.clone(),
            pools: agent.pools.clone(),
            failed_copies: Mutex::new(Pacer::new(retry::COPYING)),
            hand_backs: Mutex::new(Pacer::new(retry::DEFAULT)),
            cache: Mutex::new(cache),
            worker_permits: Semaphore::new(WORKERS),
            deletion_permits: Mutex::default(),
            max_keep_deleted_for: agent.max_keep_deleted_for,
        }
    }

    /// Reconciles a volume, once there is a permit for it.
    ///
    /// The reconcile's future is large, and thousands of volumes may be waiting. So that future is
    /// boxed, and is made only after the permit is held.
    pub async fn work_on(self: Arc<Self>, id: VolumeId) -> Result<()> {
        let released_in = self.cache().pool_of_released_pv(&id);
        if let Some(PoolRef { pool, .. }) = released_in {
            let _permit = self.deletion_permit(pool.as_deref()).await?;
            return Box::pin(self.reconcile(&id, Permit::Deletion)).await;
        }

        let permit = self.worker_permits.acquire().await?;
        let mut work = Box::pin(self.reconcile(&id, Permit::Worker));
        if let Ok(outcome) = timeout(PERMIT_TIMEOUT, &mut work).await {
            return outcome;
        }
        drop(permit);
        work.await
    }

    /// Carries out every planned step, even after one has failed, and returns the first failure.
    async fn reconcile(&self, id: &VolumeId, permit: Permit) -> Result<()> {
        let observed = self.current_cache()?.observed(id);
        let mut outcome = Ok(());
        for step in plan::steps(&observed, &self.node, permit) {
            let step_outcome = self.carry_out(id, step, &observed.pvs).await;
            outcome = outcome.and(step_outcome);
        }
        outcome
    }

    async fn carry_out(
        &self,
        id: &VolumeId,
        step: Step<'_>,
        pvs: &[PersistentVolume],
    ) -> Result<()> {
        match step {
            Step::Provision(pvc) => self.provision(id, pvc).await?,
            Step::SelectSourceNode(pvc) if pvc::snapshot_name(pvc).is_some() => {
                self.select_snapshots_node(pvc).await?;
            }
            Step::SelectSourceNode(clone) => self.select_source_node(clone).await?,
            Step::SendCopy(pvc) => self.send_copy(id, pvc).await?,
            Step::Expand(pv, pvc) => self.expand(id, pv, pvc).await?,
            Step::Modify(pv, pvc) => self.modify(id, pv, pvc).await?,
            Step::ReconcilePv(pv) => self.reconcile_pv(id, pv, pvs).await?,
            Step::ReconcileOrphan => self.reconcile_orphan(id).await?,
            Step::UnprotectSource(source) => self.unprotect_source(source).await?,
            Step::ReportProtectedSource(source, clone) => {
                self.report_protected_source(source, clone).await;
            }
            Step::RefuseImmediateBinding(pvc, class) => {
                self.refuse_immediate_binding(pvc, class).await;
            }
            Step::ReportStrandedPvcs(pvc, class) => self.report_stranded_pvcs(pvc, class).await,
        }
        Ok(())
    }

    /// Locks the cache, whether or not it is current.
    pub fn cache(&self) -> MutexGuard<'_, Cache> {
        lock(&self.cache)
    }

    /// Locks the cache for a decision, and fails while a watch is down.
    ///
    /// A worker can outlive a watch, and the cache then misses changes, such as a second PV for a
    /// volume that is about to be deleted. The failure requeues the volume.
    pub fn current_cache(&self) -> Result<MutexGuard<'_, Cache>> {
        let cache = self.cache();
        match cache.problem() {
            Some(problem) => Err(anyhow!("the cache is out of date: {problem}")),
            None => Ok(cache),
        }
    }

    /// Waits for one of a pool's deletion permits. The PVs that name no known pool share a set.
    pub async fn deletion_permit(&self, pool: Option<&str>) -> Result<OwnedSemaphorePermit> {
        let known = pool.filter(|pool| self.pools.named(pool).is_some());
        let permits = lock(&self.deletion_permits)
            .entry(known.map(String::from))
            .or_insert_with(|| Semaphore::new(DELETIONS_PER_POOL).into())
            .clone();
        Ok(permits.acquire_owned().await?)
    }

    /// Runs `work`, and warns on the PVC with this event reason if it is slow.
    pub async fn warn_if_slow<T>(
        &self,
        pvc: &PersistentVolumeClaim,
        reason: &str,
        work: impl Future<Output = T>,
    ) -> T {
        let slow = anyhow!(
            "the volume has waited {SLOW_AFTER:?}, and goes on waiting; \
             check that its pool's disk answers"
        );
        notify_if_slow(work, self.events.warning(pvc, reason, &slow)).await
    }

    /// Finds a volume. `None` means that every pool which could hold it is present and lacks it.
    pub async fn locate(&self, id: &VolumeId, pool: PoolRef) -> Result<Option<Found>> {
        let pools = self.pools.clone();
        let id = id.clone();
        Ok(blocking(move || pools.locate(&id, &pool)).await?)
    }

    /// Finds a PV's volume, on the disk that the PV names.
    pub async fn locate_pv(&self, id: &VolumeId, pv: &PersistentVolume) -> Result<Option<Found>> {
        let pool = pv::pool_ref(pv).map_err(anyhow::Error::msg)?;
        self.locate(id, pool).await
    }

    /// Returns true if the PV's volume is this node's. One that names no node belongs to the node
    /// that has its volume.
    pub async fn is_here(&self, id: &VolumeId, pv: &PersistentVolume) -> bool {
        pv::placement(pv, &self.node) == Placement::Here
            || matches!(self.locate_pv(id, pv).await, Ok(Some(_)))
    }

    /// Applies a merge patch, if there is one, to a PVC's status. Returns the PVC as it then is.
    pub async fn patch_pvc_status(
        &self,
        pvc: PersistentVolumeClaim,
        patch: Option<Value>,
    ) -> Result<PersistentVolumeClaim> {
        let Some(patch) = patch.map(Patch::Merge) else {
            return Ok(pvc);
        };
        let api = self.pvc_api(&pvc);
        call(
            "update the claim's status",
            api.patch_status(&pvc.name_any(), &PatchParams::default(), &patch),
        )
        .await
    }

    pub fn pv_api(&self) -> Api<PersistentVolume> {
        Api::all(self.client.clone())
    }

    /// Returns the API for the PVCs in this PVC's namespace.
    pub fn pvc_api(&self, pvc: &PersistentVolumeClaim) -> Api<PersistentVolumeClaim> {
        let namespace = pvc.metadata.namespace.as_deref().unwrap_or_default();
        Api::namespaced(self.client.clone(), namespace)
    }

    /// Reads the PV that a PVC names.
    pub async fn pv_of(&self, pvc: &PersistentVolumeClaim) -> Result<Option<PersistentVolume>> {
        match pvc::volume_name(pvc) {
            Some(name) => objects::read(&self.pv_api(), name).await,
            None => Ok(None),
        }
    }

    /// Reads a PVC from the API server, unless it is gone or another has taken its name.
    pub async fn live_pvc(&self, claim: &ClaimRef) -> Result<Option<PersistentVolumeClaim>> {
        let api = Api::namespaced(self.client.clone(), &claim.namespace);
        objects::read_with_uid(&api, &claim.name, &claim.uid).await
    }
}

/// Runs `work`, and records its duration and any failure in the metrics. A conflict is no failure.
pub async fn measured<T>(
    operation: &'static str,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    let started = Instant::now();
    let outcome = work.await;
    let failure = outcome.as_ref().err().filter(|error| !is_conflict(error));
    operations::observe(operation, started, failure.map(plan::failure::metric_label));
    outcome
}

/// Runs `work`, and runs `notice` beside it once it has taken [`SLOW_AFTER`].
pub async fn notify_if_slow<T>(work: impl Future<Output = T>, notice: impl Future) -> T {
    let mut work = pin!(work);
    if let Ok(outcome) = timeout(SLOW_AFTER, &mut work).await {
        return outcome;
    }
    let (outcome, _) = tokio::join!(work, notice);
    outcome
}

#[cfg(test)]
mod tests {
    use croft_kube::{
        classes::Classes,
        testing::{id, node},
        watch::Update,
    };
    use croft_model::config::Config;
    use kube::runtime::watcher::Event;

    use super::*;
    use crate::Install;

    #[tokio::test]
    async fn a_worker_that_outlives_a_watch_does_nothing() {
        let agent = Agent::new(Config::default(), node(), Install::default());
        let no_server = tower::service_fn(async |_| {
            Err::<http::Response<kube::client::Body>, _>(anyhow!("no request is expected"))
        });
        let provisioner = Provisioner::new(&agent, Client::new(no_server, "default"));
        let no_classes = Classes {
            own: Vec::new(),
            problem: None,
        };
        provisioner
            .cache()
            .observe_pvc(Update::Event(Event::InitDone));
        provisioner.cache().observe_classes(no_classes);
        provisioner
            .cache()
            .observe_pv(Update::Event(Event::InitDone), &agent.pools);
        provisioner
            .reconcile(&id(), Permit::Deletion)
            .await
            .unwrap();

        provisioner
            .cache()
            .observe_pv(Update::Failed(anyhow!("refused")), &agent.pools);
        let error = provisioner
            .reconcile(&id(), Permit::Deletion)
            .await
            .unwrap_err();
        assert_eq!(error.to_string(), "the cache is out of date: refused");
    }
}
