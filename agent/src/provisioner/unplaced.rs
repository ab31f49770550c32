//! Explaining the wait of a claim that no node has: it binds immediately, or it was handed back.

use std::time::Duration;

use k8s_openapi::{
    api::core::v1::{PersistentVolume, PersistentVolumeClaim},
    jiff::Timestamp,
};
use kube::{Resource, ResourceExt};

use super::Provisioner;
use croft_kube::pv;
use croft_kube::{
    cluster::events::{self, Events},
    task::blocking,
};
use croft_model::{
    sync::lock,
    volume::{ClaimRef, VolumeId},
};

/// By then a pod that got all its volumes has mounted them.
const SETTLED: Duration = Duration::from_secs(20);

/// Whether the volume may have been made for the same pod as the claim. The agent cannot read pods,
/// but a pod's claims all exist before the first of them is placed.
fn may_be_sibling(
    volume: &PersistentVolume,
    claim: &PersistentVolumeClaim,
    now: Timestamp,
) -> bool {
    let made = volume.creation_timestamp().map(|time| time.0);
    pv::in_phase(volume, "Bound")
        && pv::claim(volume).map(|other| other.namespace) == claim.namespace()
        && made >= claim.creation_timestamp().map(|time| time.0)
        && made.is_some_and(|made| made + SETTLED <= now)
}

impl Provisioner {
    pub(super) async fn explain_unplaced(&self, id: &VolumeId) {
        let Some((claim, class)) = lock(&self.cache).unplaced_claim(id) else {
            return;
        };
        if class.volume_binding_mode.as_deref() == Some("WaitForFirstConsumer") {
            return self.name_stranded(&claim).await;
        }
        let message = format!(
            "StorageClass {} binds immediately, and croft makes a volume only on the node that its pod is placed on; \
             use a class with volumeBindingMode: WaitForFirstConsumer",
            class.name_any()
        );
        self.events
            .send(
                claim.object_ref(&()),
                "Warning",
                "ProvisioningFailed",
                &message,
                &message,
            )
            .await;
    }

    /// The scheduler tries a pod's claims one by one, so some may be bound to a node that lacks room for the rest.
    async fn name_stranded(&self, claim: &PersistentVolumeClaim) {
        let now = events::now().0;
        let is_neighbour =
            |other: &ClaimRef| Some(&other.namespace) == claim.metadata.namespace.as_ref();
        let siblings = lock(&self.cache).volumes_where(|known| {
            known.claim.as_ref().is_some_and(is_neighbour)
                && may_be_sibling(&known.volume(), claim, now)
        });
        let mut stranded = Vec::new();
        for volume in &siblings {
            let Some((id, sibling)) = pv::handle(volume).zip(pv::claim(volume)) else {
                continue;
            };
            let Ok(Some((pool, _))) = self.locate_for(&id, volume).await else {
                continue;
            };
            if blocking(move || pool.probe(move |pool| pool.is_idle(&id)))
                .await
                .unwrap_or(false)
            {
                stranded.push(sibling);
            }
        }
        if stranded.is_empty() {
            return;
        }
        stranded.sort_by(|one, other| one.name.cmp(&other.name));
        let names = stranded
            .iter()
            .map(|claim| claim.name.as_str())
            .collect::<Vec<_>>()
            .join(", ");
        let message = format!(
            "claim {} is still without a node, while these are bound to node {}, empty and unmounted: {names}; \
             a pod that needs them together is tied to that node, so make room there, or delete the pod and those \
             claims and place it on a node that holds them all",
            claim.name_any(),
            self.node.name
        );
        for object in stranded
            .iter()
            .map(Events::about)
            .chain([claim.object_ref(&())])
        {
            self.events
                .send(object, "Warning", "VolumeStranded", &message, &message)
                .await;
        }
    }
}

#[cfg(test)]
mod tests {
    use rstest::rstest;
    use serde_json::json;

    use super::*;
    use croft_kube::examples::{claim, volume};

    #[rstest]
    #[case::made_just_after("Bound", "db", 11, true)]
    #[case::made_in_the_same_second("Bound", "db", 10, true)]
    #[case::older_than_the_claim("Bound", "db", 9, false)]
    #[case::its_pod_may_be_starting("Bound", "db", 45, false)]
    #[case::another_tenant("Bound", "web", 11, false)]
    #[case::released("Released", "db", 11, false)]
    fn suspects_only_what_the_same_pod_could_have_claimed(
        #[case] phase: &str,
        #[case] namespace: &str,
        #[case] made: u32,
        #[case] expected: bool,
    ) {
        let at = |second| format!("2030-01-01T00:00:{second:02}Z");
        let claim = claim(&json!({"metadata": {"creationTimestamp": at(10)}}));
        let patch = json!({"metadata": {"creationTimestamp": at(made)}, "spec": {"claimRef": {"namespace": namespace}}});
        assert_eq!(
            may_be_sibling(&volume(phase, &patch), &claim, at(59).parse().unwrap()),
            expected
        );
    }
}
