//! Step 2 of a rebind: sets Retain on the PVs involved, so that deleting a PVC deletes no data.

use anyhow::{Result, ensure};
use croft_kube::{
    lost_volume::plan::name_each_other,
    objects::read,
    pv::{self, retain::set_retain},
    pvc,
};
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use kube::ResourceExt;

use super::{Rebind, manifests};
use crate::console::say;

impl Rebind<'_> {
    /// Sets Retain on the PV of the old PVC, and then on the job's PV, where they exist.
    pub(super) async fn retain_pvs(&self, old_pvc: Option<&PersistentVolumeClaim>) -> Result<()> {
        // A tenant can name any PV in a PVC, so change only a PV that names the PVC in turn.
        if let Some(old_pvc) = old_pvc
            && let Some(name) = pvc::volume_name(old_pvc)
            && name != self.job.pv_name
            && let Some(pv) = read(&self.pvs, name).await?
            && name_each_other(&pv, old_pvc)
        {
            self.retain_pv(&pv).await?;
        }

        if let Some(pv) = read(&self.pvs, &self.job.pv_name).await? {
            self.require_available(&pv).await?;
            self.retain_pv(&pv).await?;
        }
        Ok(())
    }

    async fn retain_pv(&self, pv: &PersistentVolume) -> Result<()> {
        if pv::reclaim_policy_or_default(pv) != "Retain" {
            set_retain(&self.session.client, pv).await?;
            say(format!("set Retain on {}", pv.name_any()));
        }
        Ok(())
    }

    /// Fails if `pv`, which has the name of the job's PV, points at other data or is bound to a PVC
    /// other than the job's.
    pub(super) async fn require_available(&self, pv: &PersistentVolume) -> Result<()> {
        let job = &self.job;
        let name = &job.pv_name;
        ensure!(
            manifests::points_at_job_data(pv, job),
            "the name {name} is taken by a PV for other data"
        );

        let Some(claim_ref) = pv::claim_ref(pv) else {
            return Ok(());
        };
        if claim_ref.namespace == job.namespace && claim_ref.name == job.pvc_name {
            return Ok(());
        }

        let api = self.session.namespaced_api(&claim_ref.namespace);
        let other_pvc = read(&api, &claim_ref.name).await?;
        let is_taken = other_pvc.is_some_and(|other| name_each_other(pv, &other));
        ensure!(
            !is_taken,
            "PV {name} belongs to claim {}/{} now",
            claim_ref.namespace,
            claim_ref.name
        );
        Ok(())
    }
}
