//! Explains the wait of a PVC that has no node: it binds immediately, or a node handed it back.

use std::{collections::BTreeMap, time::Duration};

use croft_kube::{
    events::{self, Events},
    pv, pvc,
    task::blocking,
};
use croft_model::{
    capacity::cost,
    location::LocatedVolume,
    parameters::PoolChoice,
    quantity::Bytes,
    volume::{Amount, ClaimRef},
};
use k8s_openapi::{
    api::{
        core::v1::{PersistentVolume, PersistentVolumeClaim},
        storage::v1::StorageClass,
    },
    jiff::Timestamp,
};
use kube::{Resource, ResourceExt};

use super::{provision::PROVISIONING_FAILED, worker::Provisioner};

/// By this time after a PV was created, a pod that got all its volumes has mounted them.
const MOUNTED_WITHIN: Duration = Duration::from_secs(20);

impl Provisioner {
    /// Warns that a PVC's StorageClass does not wait for a pod, so no node will ever provision it.
    pub async fn refuse_immediate_binding(
        &self,
        pvc: &PersistentVolumeClaim,
        class: &StorageClass,
    ) {
        let message = format!(
            "StorageClass {} binds immediately, and croft makes a volume only on the node that \
             its pod is placed on; use a class with volumeBindingMode: WaitForFirstConsumer",
            class.name_any()
        );
        let object = pvc.object_ref(&());
        self.events
            .send(object, "Warning", PROVISIONING_FAILED, &message, &message)
            .await;
    }

    /// Names the unused PVCs on this node that keep `pvc` from fitting, and may belong to its pod.
    ///
    /// The scheduler checks a pod's PVCs one by one, so some may be bound to a node that lacks the
    /// space for the rest.
    pub async fn report_stranded_pvcs(&self, pvc: &PersistentVolumeClaim, class: &StorageClass) {
        let mut stranded = self
            .find_stranded_pvcs(pvc, class)
            .await
            .unwrap_or_default();
        if stranded.is_empty() {
            return;
        }

        stranded.sort_by_key(|claim| claim.name.clone());
        let names: Vec<_> = stranded.iter().map(|claim| claim.name.as_str()).collect();
        let message = format!(
            "claim {} is still without a node, and does not fit beside these, which are \
             bound to node {}, empty and unmounted: {}; a pod that needs them together is tied to \
             that node, so make room there, or create that pod and its own claims again on a node \
             that holds them all",
            pvc.name_any(),
            self.node.name,
            names.join(", ")
        );
        let others = stranded.iter().map(Events::pvc_reference);
        for object in others.chain([pvc.object_ref(&())]) {
            self.events
                .send(object, "Warning", "VolumeStranded", &message, &message)
                .await;
        }
    }

    async fn find_stranded_pvcs(
        &self,
        pvc: &PersistentVolumeClaim,
        class: &StorageClass,
    ) -> Option<Vec<ClaimRef>> {
        let names = self.pools.names();
        let (_, request) = pvc::plan(&pvc::handle(pvc)?, pvc, class, &self.node, &names).ok()?;

        let health = self.pools.watch_health().borrow().clone();
        let mut pools = BTreeMap::new();
        for name in PoolChoice::of(class, &names).among(health.keys(), String::as_str) {
            if let Some(available) = health[name].available.filter(|_| !health[name].is_retired) {
                pools.insert(
                    name.as_str(),
                    PoolUse {
                        available,
                        unused: Vec::new(),
                    },
                );
            }
        }

        let now = events::now().0;
        let candidates: Vec<_> = self
            .cache()
            .pvs_claimed_from(&pvc.namespace()?)
            .filter(|pv| may_share_a_pod(pv, pvc, now))
            .collect();
        for pv in &candidates {
            if let Some(claim) = pv::claim_ref(pv)
                && let Some(volume) = self.find_if_empty_and_unmounted(pv).await
                && let Some(pool) = pools.get_mut(volume.pool.as_str())
            {
                pool.unused.push((claim, volume.record.limit));
            }
        }

        let needed = Amount::for_size(request.size, request.bytes_per_inode);
        Some(in_the_way(needed, pools.into_values().collect()))
    }

    async fn find_if_empty_and_unmounted(&self, pv: &PersistentVolume) -> Option<LocatedVolume> {
        let id = pv::handle(pv)?;
        let (pool, volume) = self.locate_pv(&id, pv).await.ok()??;
        let is_idle = blocking(move || pool.probe(move |pool| pool.is_idle(&id))).await;
        is_idle.ok()?.then_some(volume)
    }
}

/// A pool that a waiting PVC could use.
struct PoolUse {
    available: Bytes,
    /// The PVCs and limits of the pool's unused volumes that may belong to the same pod.
    unused: Vec<(ClaimRef, Amount)>,
}

/// Returns the unused PVCs of each pool in which `needed` would fit only without them. If it fits
/// in any pool as that is, none is in its way.
fn in_the_way(needed: Amount, mut pools: Vec<PoolUse>) -> Vec<ClaimRef> {
    let needed = cost(needed);
    if pools.iter().any(|pool| needed <= pool.available.0) {
        return Vec::new();
    }

    pools.retain(|pool| {
        let freed = pool.unused.iter().map(|(_, limit)| cost(*limit));
        needed <= freed.fold(pool.available.0, u64::saturating_add)
    });
    let unused = pools.into_iter().flat_map(|pool| pool.unused);
    unused.map(|(claim, _)| claim).collect()
}

/// Returns true if the PV may have been made for the same pod as the PVC.
///
/// The agent cannot read pods, but all of a pod's PVCs exist before the first of them gets a PV.
fn may_share_a_pod(pv: &PersistentVolume, pvc: &PersistentVolumeClaim, now: Timestamp) -> bool {
    let Some(pv_created) = pv.creation_timestamp() else {
        return false;
    };
    let pvc_created = pvc.creation_timestamp();
    pv::in_phase(pv, "Bound")
        && pv::claim_ref(pv).map(|claim| claim.namespace) == pvc.namespace()
        && pvc_created.is_none_or(|pvc_created| pvc_created.0 <= pv_created.0)
        && pv_created.0 + MOUNTED_WITHIN <= now
}

#[cfg(test)]
mod tests {
    use croft_kube::testing::{claim, volume};
    use rstest::rstest;
    use serde_json::json;

    use super::*;

    #[rstest]
    #[case::made_just_after("Bound", "db", 11, true)]
    #[case::made_in_the_same_second("Bound", "db", 10, true)]
    #[case::older_than_the_pvc("Bound", "db", 9, false)]
    #[case::its_pod_may_be_starting("Bound", "db", 45, false)]
    #[case::another_tenant("Bound", "web", 11, false)]
    #[case::released("Released", "db", 11, false)]
    fn suspects_only_what_the_same_pod_could_have_claimed(
        #[case] phase: &str,
        #[case] namespace: &str,
        #[case] pv_created: u32,
        #[case] expected: bool,
    ) {
        let at = |second| format!("2030-01-01T00:00:{second:02}Z");
        let pvc = claim(&json!({"metadata": {"creationTimestamp": at(10)}}));
        let patch = json!({
            "metadata": {"creationTimestamp": at(pv_created)},
            "spec": {"claimRef": {"namespace": namespace}},
        });
        let now = at(59).parse().unwrap();
        assert_eq!(may_share_a_pod(&volume(phase, &patch), &pvc, now), expected);
    }

    /// The pool has 10 bytes available, and one unused volume of 5.
    #[rstest]
    #[case::fits_beside_it(10, 0)]
    #[case::fits_only_without_it(15, 1)]
    #[case::too_large_anyway(16, 0)]
    fn names_a_pvc_only_if_its_space_would_help(#[case] needed: u64, #[case] named: usize) {
        let amount = |bytes| Amount {
            bytes: Bytes(bytes),
            inodes: 0,
        };
        let pool = PoolUse {
            available: Bytes(10),
            unused: vec![(ClaimRef::default(), amount(5))],
        };
        assert_eq!(in_the_way(amount(needed), vec![pool]).len(), named);
    }
}
