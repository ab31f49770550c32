//! Has the two agents make passes. The plugin gives each the other's key, and carries no data.

use std::{net::SocketAddr, time::Instant};

use anyhow::{Context, Result, bail, ensure};
use croft_kube::{objects::read_with_uid, pv};
use croft_model::{
    protocol::{Failure, HoldLevel, Outgoing, Receiving, Route, TransferWork, Volume},
    quantity::Bytes,
};
use k8s_openapi::api::core::v1::PersistentVolumeClaim;

use super::{Move, Mover, Overtaken, Stage};
use crate::{
    agent::Agent,
    meter::format_summary,
    rebind::{Job, is_terminating, read_bound_pvc},
};

/// The most passes before the pods are stopped.
const MAX_LIVE_PASSES: u32 = 5;
/// After a pass this small, another would not shorten the last.
const SMALL_PASS_BYTES: u64 = 4 << 20;

impl Mover<'_> {
    /// Makes passes for as long as each sends under half of what the one before did.
    pub(super) async fn converge(&self) -> Result<()> {
        let mut previous = u64::MAX;
        for _ in 0..MAX_LIVE_PASSES {
            // A fenced volume keeps its pods waiting, and one that no pod uses does not change.
            let source = self.hold(HoldLevel::None).await?;
            if source.record.fenced_by().is_some()
                || (source.pods.is_empty() && previous < u64::MAX)
            {
                break;
            }
            let sent = self.pass(false).await?;
            if sent <= SMALL_PASS_BYTES || sent > previous / 2 {
                break;
            }
            previous = sent;
        }
        Ok(())
    }

    /// Makes the final pass from the fenced original, and saves all that the switch needs.
    pub(super) async fn seal(&mut self) -> Result<()> {
        self.pass(true).await?;
        let (_, receiving) = self.prepare_pass().await?;
        let mut copy = receiving.volume;
        ensure!(
            is_sealed(&copy),
            "node {} has not sealed the copy",
            self.job.node
        );
        copy.record.handle = self.details.source.handle.clone();

        // The PV's labels or its policy may have been changed since the plan was made.
        let session = self.session.in_namespace(self.job.namespace.clone());
        self.read_claim().await?;
        let (_, pv) = read_bound_pvc(&session, &self.job.pvc_name).await?;
        let job = Job {
            reclaim_policy: pv::reclaim_policy_or_default(&pv).into(),
            old_pv: Some(pv),
            ..self.job.clone()
        };
        self.advance(
            job,
            Move {
                stage: Stage::Switching,
                copy: Some(copy),
                ..self.details.clone()
            },
        )
        .await
    }

    /// Makes one pass, and returns the bytes sent. After a failure the agents know nothing of the
    /// copy, and compare all of it, which mends most causes. So that is tried once.
    pub(super) async fn pass(&self, is_final: bool) -> Result<u64> {
        match self.try_pass(is_final).await {
            Err(error) if error.is::<Failure>() => {
                self.say(format!("trying once more, after: {error:#}"));
                self.try_pass(is_final).await
            }
            outcome => outcome,
        }
    }

    async fn try_pass(&self, is_final: bool) -> Result<u64> {
        let (mut route, receiving) = self.prepare_pass().await?;
        if is_sealed(&receiving.volume) {
            return Ok(0);
        }
        route.bandwidth = self.options.rate.bandwidth;

        let started = Instant::now();
        let sent = self
            .ask_source(TransferWork::Send {
                moving: self.source(),
                route,
                is_final,
            })
            .await?;
        let summary = format_summary(Bytes(sent), started.elapsed());
        if is_final {
            self.say(format!(
                "sent the last changes, {summary}; the copy is verified and durable"
            ));
        } else {
            self.say(format!("sent {summary}"));
        }
        Ok(sent)
    }

    /// Has the target allocate the copy, and expect a pass from the source.
    async fn prepare_pass(&self) -> Result<(Route, Receiving)> {
        let source = self.hold(HoldLevel::None).await?;
        ensure!(
            source.record.handle == self.details.source.handle,
            "node {} answered about another volume",
            self.details.source_node
        );

        let is_fenced = source.record.fenced_by().is_some();
        let agent = Agent::on_node(self.session, &self.job.node).await?;
        let work = TransferWork::Receive {
            moving: self.target(),
            original: Box::new(source.record),
            sender_key: source.key,
        };
        let label = self.label();
        let mut receiving: Receiving = agent.send_labelled(self.session, &work, &label).await?;
        // The fence was lifted after this copy was sealed, so pods may have written since.
        if is_sealed(&receiving.volume) && !is_fenced {
            self.ask_target::<()>(TransferWork::Discard(self.target()))
                .await?;
            receiving = agent.send_labelled(self.session, &work, &label).await?;
        }
        let address = SocketAddr::new(agent.address()?, receiving.port);
        Ok((Route::new(address, receiving.key.clone()), receiving))
    }

    /// Holds the original, if the move is still wanted, and returns its state.
    pub(super) async fn hold(&self, level: HoldLevel) -> Result<Outgoing> {
        if self
            .read_saved()
            .await?
            .is_none_or(|saved| saved.stage != Stage::Copying)
        {
            bail!(Overtaken);
        }
        self.read_claim().await?;
        self.ask_source(TransferWork::Hold {
            moving: self.source(),
            level,
        })
        .await
    }

    /// Reads the PVC, and fails if it has been deleted.
    pub(super) async fn read_claim(&self) -> Result<PersistentVolumeClaim> {
        let api = self.session.namespaced_api(&self.job.namespace);
        let pvc = read_with_uid(&api, &self.job.pvc_name, &self.details.claim_uid).await?;
        pvc.filter(|pvc| !is_terminating(pvc)).with_context(|| {
            format!(
                "claim {} has been deleted, so there is nothing to finish",
                self.job.pvc()
            )
        })
    }
}

fn is_sealed(copy: &Volume) -> bool {
    copy.record
        .incoming()
        .is_some_and(|incoming| incoming.sealed_at.is_some())
}
