//! Step 6 of a rebind: creates or patches the PV, with a `claimRef` that names the job's PVC.

use anyhow::{Context, Result};
use croft_kube::{
    objects::{read, try_patch},
    pv::retain::delete_keeping_data,
    pvc,
    request::{call, is_conflict},
    retry::Waiter,
};
use k8s_openapi::api::core::v1::PersistentVolume;
use kube::{ResourceExt, api::PostParams};

use super::{Rebind, manifests, preflight};
use crate::console::say;

impl Rebind<'_> {
    /// Makes the job's PV match `wanted`, and reserves it for the job's PVC.
    ///
    /// A PV for the same data on another node is deleted and created again, because a PV's node
    /// affinity is immutable.
    pub(super) async fn reserve_pv(&self, wanted: &PersistentVolume) -> Result<()> {
        let job = &self.job;
        let name = &job.pv_name;
        let waiter = Waiter::default();
        loop {
            let pvc_uid = self.read_bindable_pvc_uid().await?;
            let reserved = manifests::reserved_pv(wanted, job, pvc_uid.as_deref());

            let Some(live) = read(&self.pvs, name).await? else {
                let params = PostParams::default();
                match call("create the PV", self.pvs.create(&params, &reserved)).await {
                    Ok(_) => break,
                    Err(error) if is_conflict(&error) => continue,
                    Err(error) => return Err(error),
                }
            };

            self.require_available(&live).await?;
            if manifests::is_reusable(&live, job) {
                let change = manifests::reservation_patch(wanted, job, pvc_uid.as_deref());
                if try_patch(&self.pvs, &live, change).await?.is_some() {
                    break;
                }
            } else {
                self.delete_old_pv(&live, &reserved).await?;
            }
            waiter.wait(&format!("PV {name} keeps changing")).await?;
        }

        say(format!("reserved PV {name} for claim {}", job.pvc()));
        Ok(())
    }

    /// Returns the UID of the PVC with the job's name, if that exists and names no other PV.
    async fn read_bindable_pvc_uid(&self) -> Result<Option<String>> {
        let Some(pvc) = read(&self.pvcs, &self.job.pvc_name).await? else {
            return Ok(None);
        };
        if pvc::volume_name(&pvc).is_some_and(|name| name != self.job.pv_name) {
            return Ok(None);
        }
        Ok(pvc.uid())
    }

    /// Deletes `old` and keeps its data, if a dry run shows that `replacement` will be admitted.
    async fn delete_old_pv(
        &self,
        old: &PersistentVolume,
        replacement: &PersistentVolume,
    ) -> Result<()> {
        preflight::check_pv_creation(self.session, replacement)
            .await
            .context("the old PV was not deleted, since it might not come back")?;

        let even_if_bound = true;
        delete_keeping_data(&self.session.client, old, even_if_bound).await?;
        say(format!("removed the old PV {}", self.job.pv_name));
        Ok(())
    }
}
