//! Binds a PVC's name to data, for `recover`, `undelete`, `import`, `restore` and `shrink`.
//!
//! A bound PVC cannot be pointed at another PV or made smaller, so it is deleted and created again:
//!
//! 1. Save the job, with the PVC's manifest, in a ConfigMap ([`job`]).
//! 2. Set Retain on every PV involved, and read it back ([`retain`]).
//! 3. Have the node do what can fail while the old PVC still exists ([`data`]).
//! 4. Delete the old PVC, if there is one and a dry run shows that the new one will be admitted
//!    ([`delete`]). From here no pod can start on the data.
//! 5. Have the node finish ([`data`]).
//! 6. Reserve the PV for the PVC's name, so that no other PVC can take it ([`reserve`]).
//! 7. Create the PVC, and wait until it is bound ([`bind`]).
//! 8. Put the reclaim policy back, and delete the saved job.
//!
//! Each step first reads what exists, so an interrupted job is finished by running it from the top.
//! A job that cannot be finished is given up by [`abandon`].

pub mod abandon;
mod bind;
mod data;
mod delete;
mod idle;
mod job;
mod live;
pub mod manifests;
mod owners;
pub mod preflight;
mod quota;
mod reserve;
mod retain;

use anyhow::{Context, Result, bail, ensure};
use croft_kube::{
    lost_volume::plan::name_each_other,
    objects::{read, refresh},
    pvc,
};
use croft_model::protocol::Failure;
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use kube::{Api, Resource, ResourceExt};
use serde_json::json;

use self::delete::PreflightFailed;
pub use self::{
    idle::{PVC_PROTECTION, require_idle, waiting_clone_of, why_busy},
    job::{Job, Task},
    live::Waiting,
};
use crate::{
    agent::Agent,
    console::{Confirmation, say},
    session::Session,
};

/// A job, with the description of its steps that the user confirms.
pub struct Plan {
    pub job: Job,
    pub steps: Vec<String>,
}

impl Plan {
    /// Returns the plan to finish a job that an earlier run saved.
    pub fn resume(job: Job) -> Self {
        let step = format!(
            "finish what an earlier run began: bind claim {} to {}",
            job.pvc(),
            job.pv_name
        );
        Self {
            job,
            steps: vec![step],
        }
    }

    /// Prints the steps, and runs the job if the user confirms them.
    pub async fn confirm_and_run(
        self,
        session: &Session,
        confirmation: &Confirmation,
    ) -> Result<()> {
        if confirmation.confirm(&self.steps)? {
            run(session, self.job).await?;
        }
        Ok(())
    }
}

/// Reads a PVC in the user's namespace and its PV. Fails unless they are bound to each other, and
/// if either is being deleted.
pub async fn read_bound_pvc(
    session: &Session,
    name: &str,
) -> Result<(PersistentVolumeClaim, PersistentVolume)> {
    let namespace = &session.namespace;
    let Some(pvc) = read(&session.namespaced_api(namespace), name).await? else {
        bail!("there is no claim {namespace}/{name}");
    };
    ensure!(
        !is_terminating(&pvc),
        "claim {namespace}/{name} is being deleted"
    );

    let not_bound = || format!("claim {namespace}/{name} is not bound");
    let pv_name = pvc::volume_name(&pvc).with_context(not_bound)?;
    let pv = read(&session.cluster_api(), pv_name).await?;
    // A tenant can name any PV in a PVC. Only the PV's `claimRef` shows that the PV is theirs.
    let pv = pv.filter(|pv| name_each_other(pv, &pvc));
    let pv = pv.with_context(not_bound)?;
    ensure!(
        !is_terminating(&pv),
        "PV {} is being deleted",
        pv.name_any()
    );

    Ok((pvc, pv))
}

/// Explains a failure to plan by the PVC's job, if another run has saved one in the meantime.
pub async fn explain_race<T>(session: &Session, pvc_name: &str, planned: Result<T>) -> Result<T> {
    if planned.is_err()
        && let Ok(Some(job)) = Job::find(session, &session.namespace, pvc_name).await
    {
        bail!(
            "another run is at work on claim {}: {}",
            job.pvc(),
            job.command()
        );
    }
    planned
}

/// Returns true if the object has been deleted, and only its finalizers keep it.
pub fn is_terminating(object: &impl Resource) -> bool {
    object.meta().deletion_timestamp.is_some()
}

/// Saves the job, carries it out, and deletes the saved job once a rerun has nothing left to do.
pub async fn run(session: &Session, job: Job) -> Result<()> {
    let mut rebind = Rebind::new(session, job);
    rebind.require_current_plan().await?;
    rebind.job.save(session).await?;
    say(format!(
        "saved the job and its manifests as ConfigMap {}/{}",
        session.croft_namespace(),
        rebind.job.config_map_name()
    ));

    let outcome = match rebind.run_steps().await {
        Ok(outcome) => outcome,
        Err(error) => {
            let advice = if error.is::<PreflightFailed>() {
                let advice = rebind.back_out().await;
                advice.unwrap_or_else(|_| rebind.rerun_advice())
            } else if error.is::<Failure>()
                && abandon::has_lost_its_volume(session, &rebind.job).await
            {
                let left = abandon::give_up(session, &rebind.job).await?;
                format!("Volume {} is gone.\n{left}", rebind.job.pv_name)
            } else {
                rebind.rerun_advice()
            };
            bail!("{error:#}\n{advice}");
        }
    };

    rebind.job.delete(session).await?;
    match outcome {
        Outcome::Complete => Ok(()),
        Outcome::Incomplete(explanation) => bail!(explanation),
    }
}

/// How a job ended, when running it again would change nothing.
enum Outcome {
    Complete,
    /// The job did not achieve all that was asked. The text tells the user what is left.
    Incomplete(String),
}

/// A job that is being carried out. Each step is a method, in the module named after it.
struct Rebind<'a> {
    session: &'a Session,
    job: Job,
    /// The PVCs in the job's namespace.
    pvcs: Api<PersistentVolumeClaim>,
    pvs: Api<PersistentVolume>,
}

impl<'a> Rebind<'a> {
    fn new(session: &'a Session, job: Job) -> Self {
        Self {
            session,
            pvcs: session.namespaced_api(&job.namespace),
            pvs: session.cluster_api(),
            job,
        }
    }

    /// Fails if the PVC to delete has gone while the plan waited at its prompt. If the job is saved
    /// already, an earlier run may have deleted that PVC, and the job goes on.
    async fn require_current_plan(&self) -> Result<()> {
        let job = &self.job;
        if job.old_pvc.is_some() && self.read_old_pvc().await?.is_none() {
            let saved = Job::find(self.session, &job.namespace, &job.pvc_name).await?;
            ensure!(
                saved.is_some(),
                "the claim has been replaced since the plan was made; nothing was changed"
            );
        }
        Ok(())
    }

    /// Runs steps 2 to 8, except for the deletion of the saved job.
    async fn run_steps(&mut self) -> Result<Outcome> {
        // Pods may be using the data again, so the node must not touch it.
        if self.has_new_pvc().await? {
            return self.bind_pvc().await;
        }

        let agent = Agent::on_node(self.session, &self.job.node).await?;
        let old_pvc = self.read_old_pvc().await?;
        let is_import = matches!(self.job.task, Task::Import(_));
        if is_import && old_pvc.as_ref().is_none_or(is_terminating) {
            // Check this before Retain is set, which would hide a release under Delete.
            self.read_retained_original().await?;
        }

        self.retain_pvs(old_pvc.as_ref()).await?;
        let prepared = self.prepare_data(&agent, old_pvc.as_ref()).await?;
        self.delete_old_pvc(prepared.as_ref()).await?;
        let finished = self.finish_data(&agent, prepared).await?;

        let pv = manifests::new_pv(&self.job, finished.volume.as_ref())?;
        self.reserve_pv(&pv).await?;
        match self.bind_pvc().await? {
            Outcome::Complete => Ok(finished.outcome),
            incomplete => Ok(incomplete),
        }
    }

    /// Returns true if a PVC other than the old one has the job's PV, as it does once an earlier
    /// run has reached step 7.
    async fn has_new_pvc(&self) -> Result<bool> {
        let job = &self.job;
        let pvc = read(&self.pvcs, &job.pvc_name).await?;
        let pv = read(&self.pvs, &job.pv_name).await?;
        let (Some(pvc), Some(pv)) = (pvc, pv) else {
            return Ok(false);
        };

        let is_new = job
            .old_pvc
            .as_ref()
            .is_none_or(|old| old.uid() != pvc.uid());
        let is_about_to_bind = manifests::is_reserved_by_name(&pv, job)
            && pvc::volume_name(&pvc) == Some(&job.pv_name);
        let has_pv = is_about_to_bind || name_each_other(&pv, &pvc);
        Ok(is_new && manifests::is_reusable(&pv, job) && has_pv)
    }

    /// Reads the PVC that the job replaces. Returns `None` if the job replaces none, or it is gone.
    async fn read_old_pvc(&self) -> Result<Option<PersistentVolumeClaim>> {
        match &self.job.old_pvc {
            Some(old_pvc) => refresh(&self.pvcs, old_pvc).await,
            None => Ok(None),
        }
    }

    fn rerun_advice(&self) -> String {
        let command = self.job.command();
        let abandon = self.job.abandon_command();
        format!(
            "No data was deleted. To finish, run this again: {command}\n\
             To give up instead: {abandon}"
        )
    }

    /// Ends a run that stopped before deleting the old PVC. Returns a description of the state that
    /// is left, and of the ways to go on.
    ///
    /// Retain stays on the PVC's PV: another run may be about to delete the PVC, trusting it.
    async fn back_out(&self) -> Result<String> {
        let job = &self.job;
        let pvc = self.read_old_pvc().await?;
        let Some(pvc) = pvc.filter(|pvc| !is_terminating(pvc)) else {
            // Something else has deleted the PVC, so the job holds its only manifest.
            return Ok(self.rerun_advice());
        };

        let mut lines = vec![format!(
            "Claim {} and its data are as they were, and can be used.",
            job.pvc()
        )];
        if let Some(name) = pvc::volume_name(&pvc)
            && let Some(pv) = read(&self.pvs, name).await?
            && name_each_other(&pv, &pvc)
        {
            let change = json!({ "spec": { "persistentVolumeReclaimPolicy": "Delete" } });
            lines.push(format!(
                "Its PV is left with the policy Retain. If it had Delete, put that back with: \
                 kubectl patch pv {name} -p '{change}'"
            ));
        }

        // An import's job stays, as it may have taken hours to copy, and --undo can give it up.
        if matches!(job.task, Task::Import(_)) {
            lines.push(format!(
                "The copy is kept. Fix the cause and run {}, or add --undo to give the import up \
                 and be free to start another.",
                job.command()
            ));
            return Ok(lines.join("\n"));
        }

        job.delete(self.session).await?;
        if matches!(job.task, Task::Recover { .. } | Task::Undelete { .. }) {
            let name = &job.pv_name;
            lines.push(format!("Volume {name} is kept until it is purged."));
        }
        lines.push(
            "The job was given up. Fix the cause or change the arguments, and start again.".into(),
        );
        Ok(lines.join("\n"))
    }
}
