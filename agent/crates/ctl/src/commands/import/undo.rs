//! Plans `import --undo`: binds the PVC to the original PV again, and retains the copy.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use croft_kube::{
    lost_volume::plan::name_each_other,
    objects::{list, read},
    pv,
};
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use kube::ResourceExt;

use super::Import;
use crate::{
    console::say,
    import_source::{IMPORTED_AS, host_directory},
    rebind::{self, Job, Plan, Task, is_terminating, preflight},
    session::Session,
    table::format_size,
};

impl Import {
    /// Plans to undo an import. `unfinished` is the import's job, if it is still saved.
    ///
    /// If that job has not deleted the PVC yet, there is nothing to rebind. The job is then given
    /// up here, and no plan is returned.
    pub(super) async fn plan_undo(
        &self,
        session: &Session,
        claim: &str,
        unfinished: Option<&Job>,
    ) -> Result<Option<Plan>> {
        let pvc_name = format!("{}/{}", session.namespace, claim);
        let saved_pvc = unfinished.and_then(|job| job.old_pvc.clone());
        let live_pvc: Option<PersistentVolumeClaim> =
            read(&session.namespaced_api(&session.namespace), claim).await?;
        if let (Some(job), Some(saved), Some(live)) = (unfinished, &saved_pvc, &live_pvc)
            && !is_terminating(live)
            && live.uid() == saved.uid()
        {
            self.give_up(session, job).await?;
            return Ok(None);
        }

        let copy_name = match unfinished {
            Some(job) => job.pv_name.clone(),
            None => {
                let (_, copy) = rebind::read_bound_pvc(session, claim).await?;
                copy.name_any()
            }
        };
        let original = find_original(session, saved_pvc.as_ref(), &copy_name).await?;
        let original =
            original.with_context(|| format!("claim {pvc_name} has no original to go back to"))?;
        let original_name = original.name_any();
        let path = host_directory(&original).context("its original is no folder")?;
        ensure!(
            pv::reclaim_policy_or_default(&original) == "Retain" && !is_terminating(&original),
            "PV {original_name} is being deleted"
        );

        let copy = read(&session.cluster_api(), &copy_name).await?;
        let node = match unfinished {
            Some(job) => job.node.clone(),
            None => {
                let copy = copy.context("its PV is gone")?;
                self.find_node(session, &copy).await?.name_any()
            }
        };
        // Check that the data is still there: a hostPath volume whose directory is gone would be
        // given an empty one.
        let measured = self.measure(session, &node, &path, BTreeMap::new()).await?;
        let pvc = live_pvc.or(saved_pvc).context("the claim is gone")?;
        rebind::require_idle(session, &pvc, self.controller_paused).await?;

        let steps = vec![
            format!(
                "bind claim {pvc_name} to PV {original_name} again, with the policy Retain: \
                 {} on {node}, {}",
                path.display(),
                format_size(measured.used.bytes)
            ),
            format!("retain the copy {copy_name}, with whatever was written since the import"),
        ];
        let job = Job {
            task: Task::Undo,
            node,
            namespace: session.namespace.clone(),
            pvc_name: claim.into(),
            pv_name: original_name,
            reclaim_policy: "Retain".into(),
            old_pvc: Some(pvc),
            old_pv: Some(original),
            controller_paused: self.controller_paused,
            is_live: false,
            bandwidth: None,
            pvc_metadata: None,
        };
        preflight::check(session, &job, None).await?;
        Ok(Some(Plan { job, steps }))
    }

    /// Deletes the saved job of an import that has not touched the PVC, if the user confirms it.
    async fn give_up(&self, session: &Session, job: &Job) -> Result<()> {
        let step = format!(
            "give up the import; claim {} stays as it is, with Retain on its PV",
            job.pvc()
        );
        if self.confirmation.confirm(&[step])? {
            job.delete(session).await?;
            say(format!(
                "gave up the import; kubectl croft purge {} removes what was copied",
                job.pv_name
            ));
        }
        Ok(())
    }
}

/// Finds the original PV: by the PVC that an unfinished import saved, or else by the annotation
/// that a finished import left on it.
async fn find_original(
    session: &Session,
    saved_pvc: Option<&PersistentVolumeClaim>,
    copy_name: &str,
) -> Result<Option<PersistentVolume>> {
    let is_original = |pv: &PersistentVolume| match saved_pvc {
        Some(saved_pvc) => name_each_other(pv, saved_pvc),
        None => pv.annotations().get(IMPORTED_AS).map(String::as_str) == Some(copy_name),
    };
    let pvs = list(&session.cluster_api(), "").await?;
    Ok(pvs.into_iter().find(is_original))
}
