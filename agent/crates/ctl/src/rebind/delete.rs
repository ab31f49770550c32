//! Step 4 of a rebind: deletes the old PVC, once it is certain that the new one can be created.

use anyhow::{Context, Result};
use croft_kube::{
    objects::{Precondition, delete_params, try_delete, wait_until_gone},
    retry::Waiter,
};
use croft_model::protocol::Volume;
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kube::ResourceExt;

use super::{Rebind, is_terminating, preflight, require_idle};
use crate::console::say;

/// Marks the failure of the dry run that comes just before the old PVC's deletion.
#[derive(Debug, thiserror::Error)]
#[error("the claim was not deleted, since it might not come back")]
pub(super) struct PreflightFailed;

impl Rebind<'_> {
    /// Deletes the old PVC, if the job has one, and waits until it is gone.
    ///
    /// Only the version of the PVC that was checked and saved is deleted. If the PVC changes in the
    /// meantime, every check runs again.
    pub(super) async fn delete_old_pvc(&mut self, prepared: Option<&Volume>) -> Result<()> {
        let waiter = Waiter::default();
        while let Some(live) = self.read_old_pvc().await? {
            if is_terminating(&live) {
                return wait_until_gone(&self.pvcs, &live).await;
            }

            preflight::check(self.session, &self.job, prepared)
                .await
                .context(PreflightFailed)?;
            require_idle(self.session, &live, self.job.controller_paused).await?;
            self.retain_pvs(Some(&live)).await?;
            self.save_pvc_if_changed(&live).await?;

            let params = delete_params(&live, Precondition::Unchanged);
            try_delete(&self.pvcs, &live, params).await?;
            let remaining = self.read_old_pvc().await?;
            if remaining.as_ref().is_none_or(is_terminating) {
                say(format!("deleted claim {}", self.job.pvc()));
            }
            waiter.wait("the claim keeps changing").await?;
        }
        Ok(())
    }

    /// Updates the saved manifest, which the new PVC takes its labels and annotations from.
    async fn save_pvc_if_changed(&mut self, live: &PersistentVolumeClaim) -> Result<()> {
        let saved = self.job.old_pvc.as_ref();
        if saved.is_some_and(|saved| saved.resource_version() == live.resource_version()) {
            return Ok(());
        }
        self.job.old_pvc = Some(live.clone());
        self.job.save(self.session).await
    }
}
