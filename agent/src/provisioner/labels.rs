//! Looks beyond the cache, where a PVC or a PV that lacks its label could otherwise cost data.
//! Without `watchByLabel` the cache shows every object, and nothing here waits.

use std::time::Duration;

use anyhow::Result;
use croft_kube::{events, objects, pv};
use croft_model::{names::WATCHED_BY_LABEL, volume::VolumeId};
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use kube::{Api, ResourceExt, api::ListParams};

use super::worker::Provisioner;

/// A release that has waited this long for the labeller gets an event. Another agent has normally
/// taken over by then.
const EXPLAIN_AFTER: Duration = Duration::from_secs(25);

impl Provisioner {
    /// Gives a new PV its label, which saves the labeller a write.
    pub fn label_new_pv(&self, pv: &mut PersistentVolume) {
        if self.labeller.is_some() {
            let node = self.node.topology.clone();
            pv.labels_mut().insert(WATCHED_BY_LABEL.into(), node);
        }
    }

    /// Waits until no PV that exists now is hidden from the cache.
    pub async fn all_pvs_labelled(&self) {
        if let Some(labeller) = &self.labeller {
            labeller.all_pvs_labelled().await;
        }
    }

    /// Returns true if the cache shows every PV that names the volume of this Released one.
    /// Otherwise the labeller's answer requeues the volume.
    pub async fn is_release_checked(&self, cached: &PersistentVolume) -> Result<bool> {
        let Some(labeller) = &self.labeller else {
            return Ok(true);
        };
        if labeller.check_release(&self.pv_api(), cached).await? {
            return Ok(true);
        }

        let status = cached.status.as_ref();
        let released_at = status.and_then(|status| status.last_phase_transition_time.as_ref());
        if released_at.is_none_or(|time| time.0 + EXPLAIN_AFTER <= events::now().0) {
            let message = "The volume is kept until the labeller has checked that nothing else \
                           needs it; see the agent that holds the Lease croft-labeller, and any \
                           LabellingFailed events";
            self.events.normal(cached, "VolumeDelete", message).await;
        }
        Ok(false)
    }

    /// Has the next attempt at this PV's deletion ask the labeller again.
    pub fn forget_release_check(&self, pv: &PersistentVolume) {
        if let Some(labeller) = &self.labeller {
            labeller.forget_check(pv);
        }
    }

    /// Returns true if any PV names the volume, even one that lacks its label.
    pub async fn has_pv(&self, id: &VolumeId) -> Result<bool> {
        if self.labeller.is_some() {
            let names_volume = |pv: &PersistentVolume| pv::handle(pv).as_ref() == Some(id);
            if objects::find(&self.pv_api(), names_volume).await?.is_some() {
                return Ok(true);
            }
        }
        Ok(!self.current_cache()?.pvs_of(id).is_empty())
    }

    /// Searches a namespace's live PVCs for a waiting clone that `is_wanted`.
    pub async fn find_clone(
        &self,
        namespace: &str,
        is_wanted: impl Fn(&PersistentVolumeClaim) -> bool,
    ) -> Result<Option<PersistentVolumeClaim>> {
        let api = Api::namespaced(self.client.clone(), namespace);
        // With a labeller every deletion comes here, so the PVCs of other nodes are left out.
        let params = ListParams {
            label_selector: (self.labeller.as_ref()).map(|_| croft_labeller::selector_for_clones()),
            ..ListParams::default()
        };
        objects::find_among(&api, params, is_wanted).await
    }
}
