//! Steps 3 and 5 of a rebind: the node's work on the data, before and after the old PVC is deleted.
//!
//! | Task | Before | After |
//! |---|---|---|
//! | Recover, undelete | Keep the volume from being erased | |
//! | Import | Copy the directory | Check that the copy still matches |
//! | Restore | Complete the unpacked volume | |
//! | Shrink | | Lower the limit |
//! | Undo | | |

use anyhow::{Context, Result};
use croft_kube::{
    objects::{read, try_patch},
    pv, pvc,
    retry::Waiter,
};
use croft_model::{
    protocol::{Address, Import, TransferWork, Volume, Work},
    quantity::Bytes,
};
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use serde_json::json;

use super::{Outcome, Rebind, Task, require_idle};
use crate::{
    agent::{Agent, is_too_small},
    console::say,
    import_source::IMPORTED_AS,
};

/// The result of the node's work.
pub(super) struct Finished {
    /// The volume to build the PV from. An undo has none, as its PV exists and is not croft's.
    pub volume: Option<Volume>,
    pub outcome: Outcome,
}

impl Rebind<'_> {
    /// Has the node keep or copy the data. Returns the volume if the node did either.
    pub(super) async fn prepare_data(
        &self,
        agent: &Agent,
        old_pvc: Option<&PersistentVolumeClaim>,
    ) -> Result<Option<Volume>> {
        let node = &agent.node;
        match (&self.job.task, old_pvc) {
            (Task::Recover { volume } | Task::Undelete { volume }, _) => {
                let work = Work::Keep {
                    volume: volume.clone(),
                };
                let kept = agent.run(self.session, work).await?;
                say(format!("secured the data of {} on {node}", volume.handle));
                Ok(Some(kept))
            }
            (Task::Restore { volume }, _) => {
                let work = TransferWork::CompleteUnpacked(volume.clone());
                Ok(Some(agent.send(self.session, &work).await?))
            }
            (Task::Import(import), Some(old_pvc)) => {
                if self.job.is_live {
                    self.copy_until_idle(import, old_pvc).await?;
                }
                require_idle(self.session, old_pvc, self.job.controller_paused).await?;

                say(format!("copying {} on {node}", import.path.display()));
                let work = Work::Import(import.clone());
                let copy = agent.run(self.session, work).await?;
                say("copied and verified");
                Ok(Some(copy))
            }
            _ => Ok(None),
        }
    }

    /// Has the node do the work that is safe only once no pod can start on the data. `prepared` is
    /// the result of [`Self::prepare_data`].
    pub(super) async fn finish_data(
        &self,
        agent: &Agent,
        prepared: Option<Volume>,
    ) -> Result<Finished> {
        let volume = match &self.job.task {
            Task::Shrink { volume, size } => return self.shrink(agent, volume, *size).await,
            Task::Import(import) => Some(self.seal_import(agent, import).await?),
            _ => prepared,
        };
        Ok(Finished {
            volume,
            outcome: Outcome::Complete,
        })
    }

    /// Lowers the volume's limit, or keeps the old limit if the data no longer fits.
    async fn shrink(&self, agent: &Agent, address: &Address, size: Bytes) -> Result<Finished> {
        let shrink_to = |size| {
            let volume = address.clone();
            agent.run(self.session, Work::Shrink { volume, size })
        };

        match shrink_to(size).await {
            Ok(volume) => {
                say(format!("lowered the limit to {size}"));
                Ok(Finished {
                    volume: Some(volume),
                    outcome: Outcome::Complete,
                })
            }
            // The volume was written to after the plan was made. A shrink never raises a limit, so
            // asking for the largest size returns the volume as it is, and the PVC comes back.
            Err(error) if is_too_small(&error) => {
                let explanation = format!("{error:#}; the claim is back, at its old size");
                Ok(Finished {
                    volume: Some(shrink_to(Bytes::MAX).await?),
                    outcome: Outcome::Incomplete(explanation),
                })
            }
            Err(error) => Err(error),
        }
    }

    /// Makes the copy final, and notes the name of its PV on the original PV.
    async fn seal_import(&self, agent: &Agent, import: &Import) -> Result<Volume> {
        self.read_retained_original().await?;
        let work = Work::Import(Box::new(Import {
            seal: true,
            ..import.clone()
        }));
        let sealed = agent.run(self.session, work).await?;
        say("checked that the copy still matches the original");

        let change = json!({ "metadata": { "annotations": { IMPORTED_AS: self.job.pv_name } } });
        let waiter = Waiter::default();
        loop {
            let original = self.read_retained_original().await?;
            let patched = try_patch(&self.pvs, &original, change.clone()).await?;
            if patched.is_some() {
                return Ok(sealed);
            }
            waiter.wait("the original PV keeps changing").await?;
        }
    }

    /// Reads the PV that is being imported, and fails unless its policy is Retain. If its PVC has
    /// gone under another policy, its provisioner may be emptying the directory.
    pub(super) async fn read_retained_original(&self) -> Result<PersistentVolume> {
        let name = self.job.old_pvc.as_ref().and_then(pvc::volume_name);
        let name = name.context("the saved claim names no PV")?;

        let original = read(&self.pvs, name).await?;
        let retained = original.filter(|pv| pv::reclaim_policy_or_default(pv) == "Retain");
        retained.with_context(|| {
            format!(
                "PV {name} is gone or was released under Delete, so its folder cannot be trusted"
            )
        })
    }
}
