//! Takes a move back. The original becomes writable again only once the copy never can, and the copy
//! is erased only once the original is known to be there.

use anyhow::{Context, Result, bail};
use croft_kube::objects::{read, read_with_uid};
use croft_model::{
    protocol::{HoldLevel, Outgoing, TransferWork},
    volume::incoming_handle,
};
use k8s_openapi::api::core::v1::PersistentVolumeClaim;

use super::{Mover, Options, Stage};
use crate::{
    inventory::Inventory,
    rebind::{Job, is_terminating, manifests},
    session::Session,
};

/// Returns the steps of the plan that aborts these jobs.
pub async fn describe(session: &Session, jobs: &[Job], options: Options) -> Result<Vec<String>> {
    let mut steps = Vec::new();
    for job in jobs {
        let mover = Mover::new(session, job.clone(), options)?;
        let (claim, target, source) = (job.pvc(), &job.node, &mover.details.source_node);
        let may_lose_writes =
            mover.details.stage == Stage::Activating && mover.is_alive(target).await?.is_none();
        steps.push(if may_lose_writes {
            format!(
                "put claim {claim} back on {source}, LOSING whatever pods wrote on {target}, whose Node is deleted"
            )
        } else {
            format!("erase the copy of claim {claim} on {target}, and leave the claim on {source}")
        });
    }
    Ok(steps)
}

/// Aborts a saved move.
pub async fn run(session: &Session, job: Job, options: Options) -> Result<()> {
    let mut mover = Mover::new(session, job, options)?;
    let has_switched = match mover.details.stage {
        Stage::Copying => false,
        Stage::Switching | Stage::Activating => true,
        Stage::Aborting { has_switched } => has_switched,
    };

    mover.require_not_taken_over().await?;
    mover.require_original(has_switched).await?;
    if mover.details.stage == Stage::Activating {
        mover.prevent_activation().await?;
    }
    mover.advance_to(Stage::Aborting { has_switched }).await?;
    mover.go_back(has_switched).await?;

    mover.job.replace(session, None).await?;
    mover.say(format!(
        "aborted the move; the claim stays on {}",
        mover.details.source_node
    ));
    Ok(())
}

impl Mover<'_> {
    /// Fails if the target reports that the copy has become writable. The job's stage does not
    /// settle that, since etcd may have been restored from a backup.
    async fn require_not_taken_over(&self) -> Result<()> {
        let node = &self.job.node;
        if self.is_alive(node).await? != Some(true) {
            return Ok(());
        }
        let inventory = Inventory::collect_from(self.session, |other| other == node).await?;
        let incoming = Some(incoming_handle(self.details.transfer));
        let mut volumes = inventory.pools().flat_map(|(_, pool)| &pool.volumes);
        if !volumes.any(|volume| volume.record.renamed_from() == incoming) {
            return Ok(());
        }

        if matches!(self.details.stage, Stage::Switching | Stage::Activating) {
            bail!(
                "it is too late to go back, since the copy on {node} has taken over. Finish with {}, and \
                 then move the claim again",
                self.job.command()
            );
        }
        self.job.replace(self.session, None).await?;
        bail!(
            "the copy on {node} has taken over, so this move has ended and its job was out of date; \
             kubectl croft doctor says what is left to do"
        )
    }

    /// Fails unless the source has the volume, or nobody wants that any more.
    async fn require_original(&self, has_switched: bool) -> Result<()> {
        let api = self
            .session
            .namespaced_api::<PersistentVolumeClaim>(&self.job.namespace);
        let claim = read_with_uid(&api, &self.job.pvc_name, &self.details.claim_uid).await?;
        if !has_switched && claim.is_none_or(|claim| is_terminating(&claim)) {
            return Ok(());
        }

        let source = &self.details.source_node;
        let if_gone = if has_switched && self.details.stage != (Stage::Aborting { has_switched }) {
            format!("finish the move with {}", self.job.command())
        } else {
            format!("run kubectl croft release-node {source} first")
        };
        let work = TransferWork::Hold {
            moving: self.source(),
            level: HoldLevel::None,
        };
        self.ask_source::<Outgoing>(work).await.with_context(|| {
            format!(
                "the copy was not erased, since it may be all that is left. Try again once {source} serves \
                 the original, or if that is gone for good, {if_gone}"
            )
        })?;
        Ok(())
    }

    /// Erases a copy that another run may be about to make writable.
    async fn prevent_activation(&self) -> Result<()> {
        let node = &self.job.node;
        if self.is_alive(node).await?.is_none() {
            return Ok(());
        }
        self.ask_target(TransferWork::Discard(self.target())).await.with_context(|| {
            format!(
                "it may be too late to go back. Finish with {}, and then move the claim again; or if \
                 {node} is gone for good, delete its Node first",
                self.job.command()
            )
        })
    }

    /// Puts the PV back, lets pods mount the original, and erases the copy.
    async fn go_back(&self, has_switched: bool) -> Result<()> {
        let source_node = &self.details.source_node;
        let target_node = &self.job.node;
        if has_switched {
            self.replace_pv(&manifests::new_pv(&self.job, None)?)
                .await?;
            self.bind(source_node).await?;
        }

        if self.is_alive(source_node).await? == Some(true) {
            self.ask_source::<()>(TransferWork::Release(self.source()))
                .await?;
        }
        if has_switched {
            self.free_waiting_pods(target_node).await?;
        }

        // A copy that stays only takes up space, so the claim need not wait for its node or disk.
        let problem = if self.is_alive(target_node).await? == Some(true) {
            let discarded = self
                .ask_target::<()>(TransferWork::Discard(self.target()))
                .await;
            discarded.err().map(|error| format!("{error:#}"))
        } else {
            Some("the node does not answer".into())
        };
        if let Some(problem) = problem {
            self.say(format!(
                "warning: the copy on {target_node} is not erased ({problem}); later, run {} again",
                self.job.abandon_command()
            ));
        }
        Ok(())
    }

    /// Undoes what this run has done since another aborted the move. If the other finished it
    /// instead, the copy cannot be discarded, and nothing changes.
    pub(super) async fn clean_up_if_aborted(&self) {
        let clean_up = async {
            self.require_original(false).await?;
            self.ask_target::<()>(TransferWork::Discard(self.target()))
                .await?;
            let has_later_job = Job::find(self.session, &self.job.namespace, &self.job.pvc_name)
                .await?
                .is_some_and(|job| !self.is_same_move(&job));
            let live = read(&self.session.cluster_api(), &self.job.pv_name).await?;
            let copy = self
                .details
                .copy
                .as_ref()
                .map(|copy| manifests::new_pv(&self.job, Some(copy)))
                .transpose()?;
            let names_copy = live
                .zip(copy)
                .is_some_and(|(live, copy)| super::switch::is_same_place(&live, &copy));
            self.go_back(names_copy && !has_later_job && self.details.stage == Stage::Switching)
                .await
        };
        clean_up.await.ok();
    }
}
