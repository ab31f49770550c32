//! Binding a claim's name to data, for `recover`, `undelete`, `import` and `shrink`.
//!
//! 1. Save the job, with the claim's manifest, in a ConfigMap.
//! 2. Set Retain on every PV involved, and read it back.
//! 3. Have the node do what can fail while the old claim still stands.
//! 4. Delete the old claim, if there is one and a dry run shows that the new one will be admitted.
//!    From here no pod can start on the data.
//! 5. Have the node finish.
//! 6. Reserve the PV for the claim's name, so that no other claim can take it.
//! 7. Make the claim, and wait until it is bound.
//! 8. Put the reclaim policy back, and forget the job.
//!
//! Each step looks first at what is there, so a rerun starts from the top.

mod job;
mod owners;
pub mod plan;
pub mod preflight;
mod quota;

use anyhow::{Context, Result, anyhow, bail, ensure};
use croft_kube::{
    lost_volume::plan::name_each_other,
    objects::{
        Precondition, delete_params, list, read, refresh, try_delete, try_patch, wait_until_gone,
    },
    pv::{self, phase, retain::set_retain},
    pvc::{self, SELECTED_NODE},
    request::{self, call},
    retry::Waiter,
};
use croft_model::{
    names::hash,
    protocol::{Failure, Import, Volume, Work},
    quantity::Bytes,
};
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use kube::{Api, ResourceExt, api::PostParams};
use serde_json::json;

pub use self::job::{Job, Task};
use crate::{
    agent::Agent,
    session::{Session, say, warn},
};

/// On the original PV of an import: the PV that took its place.
pub const IMPORTED_AS: &str = "croft.local/imported-as";

/// Fails if anything uses the claim, or would make it anew once it is deleted.
pub async fn require_idle(
    session: &Session,
    claim: &PersistentVolumeClaim,
    paused: bool,
) -> Result<()> {
    let namespace = claim.namespace().unwrap_or_default();
    let (pods, sets) = (
        list(&session.within(&namespace), "").await?,
        list(&session.within(&namespace), "").await?,
    );
    match plan::obstacle(claim, &pods, &sets, paused) {
        Some(obstacle) => bail!("claim {namespace}/{} {obstacle}", claim.name_any()),
        None => Ok(()),
    }
}

/// The claim of this name in the caller's namespace, and the PV that it is bound to.
pub async fn bound_claim(
    session: &Session,
    name: &str,
) -> Result<(PersistentVolumeClaim, PersistentVolume)> {
    let shown = format!("claim {}/{name}", session.namespace);
    let claim: PersistentVolumeClaim = read(&session.within(&session.namespace), name)
        .await?
        .with_context(|| format!("there is no {shown}"))?;
    ensure!(
        claim.metadata.deletion_timestamp.is_none(),
        "{shown} is being deleted"
    );
    let volume = read(
        &session.all(),
        pvc::volume_name(&claim).with_context(|| format!("{shown} is not bound"))?,
    )
    .await?;
    // A tenant can name any PV in a claim. Only the PV's own word shows that it is theirs.
    let volume = volume.filter(|volume| name_each_other(volume, &claim));
    let volume = volume.with_context(|| format!("{shown} is not bound"))?;
    ensure!(
        volume.metadata.deletion_timestamp.is_none(),
        "PV {} is being deleted",
        volume.name_any()
    );
    Ok((claim, volume))
}

/// Marks the failure of the dry run that comes just before the old PVC's deletion.
#[derive(Debug, thiserror::Error)]
#[error("the claim was not deleted, since it might not come back")]
struct PreflightFailed;

struct Rebind<'a> {
    session: &'a Session,
    job: Job,
    claims: Api<PersistentVolumeClaim>,
    volumes: Api<PersistentVolume>,
}

pub async fn run(session: &Session, job: Job) -> Result<()> {
    let (claims, volumes) = (session.within(&job.namespace), session.all());
    let mut rebind = Rebind {
        session,
        job,
        claims,
        volumes,
    };
    // A plan can wait long at its prompt.
    if rebind.job.old_claim.is_some() && rebind.old_claim().await?.is_none() {
        let saved = Job::find(session, &rebind.job.namespace, &rebind.job.claim).await?;
        ensure!(
            saved.is_some(),
            "the claim has been replaced since the plan was made; nothing was changed"
        );
    }
    rebind.job.save(session).await?;
    say(format!(
        "saved the job and its manifests as ConfigMap {}/{}",
        session.home(),
        rebind.job.name()
    ));
    let shortfall = match rebind.carry_out().await {
        Ok(shortfall) => shortfall,
        Err(error) if error.is::<PreflightFailed>() => {
            let advice = rebind.back_out().await;
            let advice = advice.unwrap_or_else(|_| rebind.rerun_advice());
            return Err(anyhow!("{error:#}\n{advice}"));
        }
        Err(error) => return Err(anyhow!("{error:#}\n{}", rebind.rerun_advice())),
    };
    rebind.job.forget(session).await?;
    shortfall.map_or(Ok(()), |shortfall| bail!(shortfall))
}

impl Rebind<'_> {
    /// Returns how the outcome falls short, if it does and a rerun would not help.
    async fn carry_out(&mut self) -> Result<Option<String>> {
        let mut shortfall = None;
        if !self.is_rebound().await? {
            let agent = Agent::on(self.session, &self.job.node).await?;
            let old = self.old_claim().await?;
            if matches!(self.job.task, Task::Import(_))
                && old
                    .as_ref()
                    .is_none_or(|it| it.metadata.deletion_timestamp.is_some())
            {
                self.original().await?;
            }
            self.guard(old.as_ref()).await?;
            let prepared = self.prepare(&agent, old.as_ref()).await?;
            self.delete_old_claim(prepared.as_ref()).await?;
            let stored = match (prepared, &self.job.task) {
                (_, Task::Import(import)) => Some(self.seal(&agent, import).await?),
                (Some(stored), _) => Some(stored),
                (None, Task::Shrink { volume, size }) => {
                    let shrink = |size| {
                        agent.work(
                            self.session,
                            Work::Shrink {
                                volume: volume.clone(),
                                size,
                            },
                        )
                    };
                    Some(match shrink(*size).await {
                        // It was written to at the last moment. The claim comes back as it was.
                        Err(error)
                            if matches!(
                                error.downcast_ref(),
                                Some(Failure {
                                    too_small: true,
                                    ..
                                })
                            ) =>
                        {
                            shortfall =
                                Some(format!("{error:#}; the claim is back, at its old size"));
                            shrink(Bytes::MAX).await?
                        }
                        shrunk => {
                            shrunk.inspect(|_| say(format!("lowered the limit to {size}")))?
                        }
                    })
                }
                (None, _) => None,
            };
            self.reserve(&plan::volume(&self.job, stored.as_ref())?)
                .await?;
        }
        Ok(self.bind().await?.or(shortfall))
    }

    fn rerun_advice(&self) -> String {
        let command = self.job.command();
        format!("No data was deleted. To finish, run this again: {command}")
    }

    /// Ends a run that stopped before deleting the old PVC. Returns a description of the state that
    /// is left, and of the ways to go on.
    ///
    /// Retain stays on the PVC's PV: another run may be about to delete the PVC, trusting it.
    async fn back_out(&self) -> Result<String> {
        let job = &self.job;
        let pvc = self.old_claim().await?;
        let Some(pvc) = pvc.filter(|pvc| pvc.metadata.deletion_timestamp.is_none()) else {
            // Something else has deleted the PVC, so the job holds its only manifest.
            return Ok(self.rerun_advice());
        };

        let mut lines = vec![format!(
            "Claim {}/{} and its data are as they were, and can be used.",
            job.namespace, job.claim
        )];
        if let Some(name) = pvc::volume_name(&pvc)
            && let Some(volume) = read(&self.volumes, name).await?
            && name_each_other(&volume, &pvc)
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

        job.forget(self.session).await?;
        if matches!(job.task, Task::Recover { .. } | Task::Undelete { .. }) {
            lines.push(format!("Volume {} is kept until it is purged.", job.volume));
        }
        lines.push(
            "The job was given up. Fix the cause or change the arguments, and start again.".into(),
        );
        Ok(lines.join("\n"))
    }

    /// Whether an earlier run got as far as the new claim, so that the data may be in use again.
    async fn is_rebound(&self) -> Result<bool> {
        let (claim, volume) = (
            read(&self.claims, &self.job.claim).await?,
            read(&self.volumes, &self.job.volume).await?,
        );
        Ok(claim.zip(volume).is_some_and(|(claim, volume)| {
            let reserved = plan::reserves(&volume, &self.job, None)
                && pvc::volume_name(&claim) == Some(&self.job.volume);
            self.job
                .old_claim
                .as_ref()
                .is_none_or(|old| old.uid() != claim.uid())
                && plan::is_in_place(&volume, &self.job)
                && (reserved || name_each_other(&volume, &claim))
        }))
    }

    async fn old_claim(&self) -> Result<Option<PersistentVolumeClaim>> {
        let Some(old) = &self.job.old_claim else {
            return Ok(None);
        };
        refresh(&self.claims, old).await
    }

    async fn guard(&self, old: Option<&PersistentVolumeClaim>) -> Result<()> {
        let displaced = old
            .and_then(pvc::volume_name)
            .filter(|name| *name != self.job.volume);
        for name in displaced.into_iter().chain([self.job.volume.as_str()]) {
            let Some(volume) = read(&self.volumes, name).await? else {
                continue;
            };
            let is_own = if name == self.job.volume {
                self.require_available(&volume).await?;
                true
            } else {
                old.is_some_and(|old| name_each_other(&volume, old))
            };
            if is_own && croft_kube::pv::reclaim_policy_or_default(&volume) != "Retain" {
                set_retain(&self.session.client, &volume).await?;
                say(format!("set Retain on {name}"));
            }
        }
        Ok(())
    }

    /// Fails if the job's PV has come to mean other data, or to serve a claim of another name.
    async fn require_available(&self, volume: &PersistentVolume) -> Result<()> {
        let Job {
            volume: name,
            namespace,
            claim,
            ..
        } = &self.job;
        ensure!(
            plan::has_the_data(volume, &self.job),
            "the name {name} is taken by a PV for other data"
        );
        if let Some(holder) =
            pv::claim_ref(volume).filter(|it| (&it.namespace, &it.name) != (namespace, claim))
        {
            let rival = read(&self.session.within(&holder.namespace), &holder.name).await?;
            let taken = rival.is_some_and(|rival| name_each_other(volume, &rival));
            ensure!(
                !taken,
                "PV {name} belongs to claim {}/{} now",
                holder.namespace,
                holder.name
            );
        }
        Ok(())
    }

    /// Has the node secure or copy the data. Returns the volume if the node did either.
    async fn prepare(
        &self,
        agent: &Agent,
        old: Option<&PersistentVolumeClaim>,
    ) -> Result<Option<Volume>> {
        match (&self.job.task, old) {
            (Task::Recover { volume } | Task::Undelete { volume }, _) => {
                let kept = agent
                    .work(
                        self.session,
                        Work::Keep {
                            volume: volume.clone(),
                        },
                    )
                    .await?;
                say(format!(
                    "secured the data of {} on {}",
                    volume.handle, agent.node
                ));
                return Ok(Some(kept));
            }
            (Task::Import(import), Some(old)) => {
                require_idle(self.session, old, self.job.controller_paused).await?;
                say(format!(
                    "copying {} on {}",
                    import.path.display(),
                    agent.node
                ));
                let copy = agent
                    .work(self.session, Work::Import(import.clone()))
                    .await?;
                say("copied and verified");
                return Ok(Some(copy));
            }
            _ => {}
        }
        Ok(None)
    }

    async fn delete_old_claim(&mut self, prepared: Option<&Volume>) -> Result<()> {
        let waiter = Waiter::default();
        while let Some(live) = self.old_claim().await? {
            if live.metadata.deletion_timestamp.is_some() {
                return wait_until_gone(&self.claims, &live).await;
            }
            preflight::check(self.session, &self.job, prepared)
                .await
                .context(PreflightFailed)?;
            require_idle(self.session, &live, self.job.controller_paused).await?;
            self.guard(Some(&live)).await?;
            if self
                .job
                .old_claim
                .as_ref()
                .map(ResourceExt::resource_version)
                != Some(live.resource_version())
            {
                self.job.old_claim = Some(live.clone());
                self.job.save(self.session).await?;
            }
            try_delete(
                &self.claims,
                &live,
                delete_params(&live, Precondition::Unchanged),
            )
            .await?;
            if self
                .old_claim()
                .await?
                .is_none_or(|live| live.metadata.deletion_timestamp.is_some())
            {
                say(format!(
                    "deleted claim {}/{}",
                    self.job.namespace, self.job.claim
                ));
            }
            waiter.wait("the claim keeps changing").await?;
        }
        Ok(())
    }

    /// The PV that is being imported. Once its claim has gone without Retain, its provisioner may be emptying it.
    async fn original(&self) -> Result<PersistentVolume> {
        let name = self
            .job
            .old_claim
            .as_ref()
            .and_then(pvc::volume_name)
            .context("the saved claim names no PV")?;
        let original = read(&self.volumes, name)
            .await?
            .filter(|original| croft_kube::pv::reclaim_policy_or_default(original) == "Retain");
        original.with_context(|| {
            format!(
                "PV {name} is gone or was released under Delete, so its folder cannot be trusted"
            )
        })
    }

    async fn seal(&self, agent: &Agent, import: &Import) -> Result<Volume> {
        self.original().await?;
        let sealed = agent
            .work(
                self.session,
                Work::Import(Box::new(Import {
                    seal: true,
                    ..import.clone()
                })),
            )
            .await?;
        say("checked that the copy still matches the original");
        let (change, waiter) = (
            json!({ "metadata": { "annotations": { IMPORTED_AS: self.job.volume } } }),
            Waiter::default(),
        );
        while try_patch(&self.volumes, &self.original().await?, change.clone())
            .await?
            .is_none()
        {
            waiter.wait("the original PV keeps changing").await?;
        }
        Ok(sealed)
    }

    /// Makes the PV as `wanted`. One for the same data on another node is replaced, as affinity is immutable.
    async fn reserve(&self, wanted: &PersistentVolume) -> Result<()> {
        let (job, waiter) = (&self.job, Waiter::default());
        loop {
            let claim = read(&self.claims, &job.claim).await?;
            let uid = claim
                .filter(|it| pvc::volume_name(it).is_none_or(|name| name == job.volume))
                .and_then(|it| it.uid());
            let Some(live) = read(&self.volumes, &job.volume).await? else {
                let volume = plan::reserved(wanted, job, uid.as_deref());
                match call(
                    "create the PV",
                    self.volumes.create(&PostParams::default(), &volume),
                )
                .await
                {
                    Err(error) if request::is_conflict(&error) => continue,
                    created => break created.map(drop)?,
                }
            };
            self.require_available(&live).await?;
            if !plan::is_in_place(&live, job) {
                preflight::check_pv_creation(
                    self.session,
                    &plan::reserved(wanted, job, uid.as_deref()),
                )
                .await
                .context("the old PV was not deleted, since it might not come back")?;
                croft_kube::pv::retain::delete_keeping_data(&self.session.client, &live, true)
                    .await?;
                say(format!("removed the old PV {}", job.volume));
            } else if try_patch(
                &self.volumes,
                &live,
                plan::reservation(wanted, job, uid.as_deref()),
            )
            .await?
            .is_some()
            {
                break;
            }
            waiter
                .wait(&format!("PV {} keeps changing", job.volume))
                .await?;
        }
        say(format!(
            "reserved PV {} for claim {}/{}",
            job.volume, job.namespace, job.claim
        ));
        Ok(())
    }

    /// Creates the PVC for `volume`, unless one of its name has appeared.
    async fn create_claim(&self, volume: &PersistentVolume) -> Result<()> {
        let job = &self.job;
        let mut pvc = plan::claim(job, volume);
        for warning in owners::drop_departed(self.session, &mut pvc).await {
            warn(warning);
        }

        let params = PostParams::default();
        let retry = Waiter::default();
        loop {
            match call("create the claim", self.claims.create(&params, &pvc)).await {
                Ok(_) => {
                    say(format!("created claim {}/{}", job.namespace, job.claim));
                    return Ok(());
                }
                Err(error) if request::is_conflict(&error) => return Ok(()),
                // A quota counts the old PVC until the quota controller has seen its deletion.
                Err(error) if job.old_claim.is_some() && quota::exceeded_name(&error).is_some() => {
                    retry.wait(&error.to_string()).await?;
                }
                Err(error) => return Err(error),
            }
        }
    }

    async fn bind(&self) -> Result<Option<String>> {
        let (job, waiter) = (&self.job, Waiter::default());
        let shown = format!("claim {}/{}", job.namespace, job.claim);
        loop {
            let volume = read(&self.volumes, &job.volume)
                .await?
                .context("the PV was deleted meanwhile")?;
            let settled = match read(&self.claims, &job.claim).await? {
                None if job.makes_claim() => {
                    self.create_claim(&volume).await?;
                    false
                }
                None => phase(&volume) == "Available",
                Some(claim) if pvc::volume_name(&claim).is_some_and(|name| name != job.volume) => {
                    ensure!(
                        job.handle().is_some(),
                        "something else made {shown} and bound it; stop that, and delete the claim"
                    );
                    let saved =
                        format!("croft-released-{}", hash(&volume.uid().unwrap_or_default()));
                    let manifest = job.old_claim.iter().map(|old| ("claim.json", json!(old)));
                    croft_kube::saved::save(
                        &self.session.client,
                        self.session.home(),
                        &saved,
                        "released",
                        manifest,
                    )
                    .await?;
                    return Ok(Some(format!(
                        "something else made {shown} and bound it to another volume. The data is retained in PV {0}; \
                         stop whatever made the claim, and run kubectl croft recover {0} --replace. Its policy was {1}, \
                         and any earlier claim is saved in ConfigMap {saved}",
                        job.volume, job.policy
                    )));
                }
                // The admission policy lets only the selected node report on a claim's growth. The change also has
                // Kubernetes look at a Lost claim now, and not at its next round.
                Some(claim) if plan::has_stale_selection(&claim, &job.node) => {
                    let node = pvc::volume_name(&claim).map(|_| &job.node);
                    try_patch(
                        &self.claims,
                        &claim,
                        json!({ "metadata": { "annotations": { SELECTED_NODE: node } } }),
                    )
                    .await?;
                    false
                }
                Some(claim) => {
                    let bound = claim
                        .status
                        .as_ref()
                        .is_some_and(|status| status.phase.as_deref() == Some("Bound"));
                    claim.metadata.deletion_timestamp.is_none()
                        && bound
                        && phase(&volume) == "Bound"
                        && name_each_other(&volume, &claim)
                }
            };
            let policy = json!({ "spec": { "persistentVolumeReclaimPolicy": job.policy } });
            if settled && try_patch(&self.volumes, &volume, policy).await?.is_some() {
                say(match phase(&volume) {
                    "Bound" => format!("{shown} is bound to {} on {}", job.volume, job.node),
                    _ => format!("PV {} on {} waits for {shown}", job.volume, job.node),
                });
                return Ok(None);
            }
            waiter
                .wait(&format!("{shown} has not bound; kubectl describe says why"))
                .await?;
        }
    }
}
