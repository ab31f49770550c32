//! Takes a move back. The original becomes writable again only once the copy never can.

use anyhow::{Context, Result, bail};
use croft_kube::objects::read;
use croft_model::{
    protocol::{Moving, TransferWork},
    volume::{INCOMING_PREFIX, State},
};

use super::{Mover, Options, Stage};
use crate::{
    agent::Agent,
    console::{Confirmation, say},
    inventory::{Inventory, Item, PvcName},
    rebind::{Job, manifests},
    session::Session,
};

/// Returns the step of the plan that aborts a job.
pub fn describe(job: &Job) -> String {
    let source = job.as_move().map_or("", |details| &details.source_node);
    format!(
        "erase the copy of claim {} on {}, and leave the claim on {source}",
        job.pvc(),
        job.node
    )
}

/// Aborts a saved move.
pub async fn run(session: &Session, job: Job, options: Options) -> Result<()> {
    let mut mover = Mover::new(session, job, options)?;
    let has_switched = match mover.details.stage {
        Stage::Copying => false,
        Stage::Switching => true,
        Stage::Activating => {
            mover.require_never_activated().await?;
            true
        }
        Stage::Aborting { has_switched } => has_switched,
    };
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
    async fn require_never_activated(&self) -> Result<()> {
        let node = &self.job.node;
        if self.is_alive(node).await?.is_none() {
            self.say(format!(
                "warning: Node {node} is deleted, and whatever pods wrote there is lost"
            ));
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
        } else {
            self.say(format!(
                "{source_node} does not answer; if it returns, run {} again",
                self.job.abandon_command()
            ));
        }
        if has_switched {
            self.free_waiting_pods(target_node).await?;
        }
        if self.is_alive(target_node).await? == Some(true) {
            self.ask_target::<()>(TransferWork::Discard(self.target()))
                .await?;
        } else {
            self.say(format!(
                "{target_node} does not answer; if it returns, run {} again",
                self.job.abandon_command()
            ));
        }
        Ok(())
    }

    /// Undoes what this run has done since another aborted the move. If the other finished it
    /// instead, the copy cannot be discarded, and nothing changes.
    pub(super) async fn clean_up_if_aborted(&self) {
        let clean_up = async {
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

/// Clears what a move of this PVC has left on a node that was away when it was aborted, or after the
/// job was lost with etcd.
pub async fn without_job(
    session: &Session,
    claim: &PvcName,
    confirmation: &Confirmation,
) -> Result<()> {
    let inventory = Inventory::collect(session).await?;
    inventory.warn_of_unreachable_nodes();
    let items = inventory.items();

    let mut work = Vec::new();
    for item in items
        .iter()
        .filter(|item| item.pvc_name().as_ref() == Some(claim))
    {
        let Some(volume) = item.volume else { continue };
        let transfer = volume
            .record
            .handle
            .as_str()
            .strip_prefix(INCOMING_PREFIX)
            .and_then(|text| text.parse().ok());
        if let (Some(transfer), Some(incoming)) = (transfer, volume.record.incoming()) {
            let mut address = volume.address();
            address.handle = incoming.becomes;
            // Copies are erased first, so that none can become writable beside its original.
            let step = format!("erase the unfinished copy {} on {}", item.name, item.node);
            work.insert(
                0,
                (
                    step,
                    &item.node,
                    TransferWork::Discard(Moving::new(address, transfer)),
                ),
            );
        } else if let Some(transfer) = volume.record.fenced_by() {
            require_only_copy(&inventory, &items, item)?;
            let step = format!("let pods mount {} on {} again", item.name, item.node);
            work.push((
                step,
                &item.node,
                TransferWork::Release(Moving::new(volume.address(), transfer)),
            ));
        }
    }
    if work.is_empty() {
        say(format!("No move of claim {claim} is unfinished."));
        return Ok(());
    }

    let steps: Vec<_> = work.iter().map(|(step, ..)| step.clone()).collect();
    if !confirmation.confirm(&steps)? {
        return Ok(());
    }
    if let Some(job) = Job::find(session, &claim.namespace, &claim.name).await? {
        return Err(job.unfinished_error());
    }
    for (_, node, request) in work {
        Agent::on_node(session, node)
            .await?
            .send::<()>(session, &request)
            .await?;
    }
    say(format!(
        "{claim}: cleared what its move had left; kubectl croft doctor says what else to do"
    ));
    Ok(())
}

/// Fails unless it is certain that no copy has taken over from a fenced original.
fn require_only_copy(inventory: &Inventory, items: &[Item], original: &Item) -> Result<()> {
    // An abort has put the PV back.
    if original.pv.is_some() {
        return Ok(());
    }
    inventory.require_all_answered()?;
    inventory.require_disks_read()?;

    let address = original.address();
    let handle = address.as_ref().map(|address| &address.handle);
    let is_successor = |other: &&Item| {
        let is_complete = other
            .volume
            .is_none_or(|volume| volume.record.state == State::Complete);
        let own = other.address();
        is_complete && own != address && own.as_ref().map(|own| &own.handle) == handle
    };
    if let Some(successor) = items.iter().find(is_successor) {
        bail!(
            "the copy on {} has taken over, so the move has ended; erase the original with kubectl croft \
             purge {} --node {} --pool {}",
            successor.node,
            original.name,
            original.node,
            original.pool().unwrap_or_default()
        );
    }
    Ok(())
}
