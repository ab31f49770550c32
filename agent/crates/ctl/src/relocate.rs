//! Moves volumes to another node or pool, for `move` and `evacuate`.
//!
//! | Stage | Steps | Module |
//! |---|---|---|
//! | `Copying` | Copy while the pods run | `passes` |
//! | | Keep new pods off the volume, and wait until the others have stopped | `pods` |
//! | | Fence the original, copy the last changes, and seal the copy | `passes` |
//! | `Switching` | Replace the PV with one of the same name that names the copy | `switch` |
//! | `Activating` | Make the copy writable, and wait for the PVC to bind | `switch` |
//! | | Delete the pods that were scheduled to the original, and retire that | `pods`, `switch` |
//!
//! The stage is saved in the PVC's [`Job`], and each step can be repeated, so an interrupted move is
//! finished by running it again. `abort` goes back instead, until the copy has become writable.
//! `leftovers` clears what a move without a job has left.
//! `plan` and `placement` decide what can move, and where to. `workloads`, `constraints` and
//! `resources` say where its pods could follow.

pub mod abort;
mod constraints;
pub mod leftovers;
mod passes;
pub mod placement;
pub mod plan;
mod pods;
mod resources;
mod switch;
mod workloads;

use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use croft_kube::{node::ready_status, objects::read};
use croft_model::{
    duration,
    protocol::{Address, Moving, TransferWork, Volume},
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use uuid::Uuid;

pub use self::constraints::{Cluster, untolerated_taint};
use crate::{
    agent::Agent,
    console::say,
    meter::Bandwidth,
    rebind::{Job, Task},
    session::Session,
};

/// The flags that `move` and `evacuate` share.
#[derive(Clone, Copy, clap::Args)]
pub struct Options {
    /// Evict the pods that use a volume, as their disruption budgets allow. Without this, the
    /// command waits until someone else has stopped them.
    #[arg(long)]
    pub evict: bool,
    /// How long to keep the original after the switch. With 0s, it is erased at once. Without it:
    /// 24h, or what an interrupted move was given.
    #[arg(long, value_name = "TIME", value_parser = duration::parse)]
    keep: Option<Duration>,
    #[command(flatten)]
    pub rate: Bandwidth,
}

impl Options {
    /// Returns for how many seconds the original of a new move is kept, or of one that was `begun`.
    fn keep_seconds(self, begun: Option<&Move>) -> u64 {
        const DEFAULT_SECONDS: u64 = 24 * 3600;

        let given = self.keep.map(|keep| keep.as_secs());
        given
            .or(begun.map(|details| details.keep_seconds))
            .unwrap_or(DEFAULT_SECONDS)
    }
}

/// What a job holds of a move. The job's `node` is the target's. Another version of the plugin may
/// be the one to finish it, so the serialised names must not change.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Move {
    pub transfer: Uuid,
    pub claim_uid: String,
    pub source_node: String,
    pub source: Address,
    pub target: Address,
    pub keep_seconds: u64,
    pub stage: Stage,
    /// The sealed copy, under the volume's own handle, from the stage `Switching` on.
    pub copy: Option<Volume>,
    /// True if this run has planned the move. One that was read must never be saved anew, since
    /// another run may have ended it.
    #[serde(skip)]
    pub is_new: bool,
}

/// How far a move has come.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Stage {
    Copying,
    Switching,
    /// The copy may have become writable. Only its agent knows.
    Activating,
    Aborting {
        has_switched: bool,
    },
}

/// The error of a run whose job another run has changed.
#[derive(Debug, thiserror::Error)]
#[error("another run has taken over the move, or has aborted it")]
struct Overtaken;

/// A move that is being carried out. Each step is a method, in the module named above.
struct Mover<'a> {
    session: &'a Session,
    options: Options,
    /// As it is saved.
    job: Job,
    /// The job's task.
    details: Move,
}

/// Carries out the moves of volumes that pods use together, so that those pods stop only once.
pub async fn run(session: &Session, jobs: Vec<Job>, options: Options) -> Result<()> {
    let mut movers = Vec::new();
    for job in jobs {
        let mover = Mover::new(session, job, options)?;
        mover.save().await?;
        movers.push(mover);
    }

    let Err(error) = run_stages(&mut movers).await else {
        return Ok(());
    };
    let mut lines = vec![format!("{error:#}")];
    for mover in &movers {
        match mover.read_saved().await {
            Ok(None) => mover.clean_up_if_aborted().await,
            _ => lines.push(format!(
                "No data was lost. To finish, run this again: {}\nTo go back instead: {}",
                mover.job.command(),
                mover.job.abandon_command()
            )),
        }
    }
    bail!(lines.join("\n"))
}

async fn run_stages(movers: &mut [Mover<'_>]) -> Result<()> {
    let mut copying: Vec<_> = movers
        .iter_mut()
        .filter(|mover| mover.details.stage == Stage::Copying)
        .collect();
    for mover in &copying {
        mover.converge().await?;
    }
    pods::wait_until_fenced(&copying).await?;
    for mover in &mut copying {
        mover.seal().await?;
    }

    for mover in movers.iter_mut() {
        mover.switch().await?;
    }
    for mover in movers.iter() {
        mover.finish().await?;
    }
    Ok(())
}

impl<'a> Mover<'a> {
    fn new(session: &'a Session, job: Job, options: Options) -> Result<Self> {
        let details = job.as_move().ok_or_else(|| job.unfinished_error())?.clone();
        Ok(Self {
            session,
            options,
            job,
            details,
        })
    }

    /// Saves a new job. One that is being resumed is saved already.
    async fn save(&self) -> Result<()> {
        match Job::find(self.session, &self.job.namespace, &self.job.pvc_name).await? {
            Some(saved) if self.is_same_move(&saved) => Ok(()),
            Some(other) => Err(other.unfinished_error()),
            None if self.details.is_new => self.job.save(self.session).await,
            None => Err(anyhow!(Overtaken)),
        }
    }

    /// Returns this move as it is saved, unless it has ended or is being aborted.
    async fn read_saved(&self) -> Result<Option<Move>> {
        let saved = Job::find(self.session, &self.job.namespace, &self.job.pvc_name).await?;
        let details = saved
            .filter(|saved| self.is_same_move(saved))
            .and_then(|saved| saved.as_move().cloned());
        Ok(details.filter(|details| !matches!(details.stage, Stage::Aborting { .. })))
    }

    fn is_same_move(&self, job: &Job) -> bool {
        job.as_move()
            .is_some_and(|details| details.transfer == self.details.transfer)
    }

    /// Saves the next stage, with any other change in `next`. Of two runs, only one gets past this.
    async fn advance(&mut self, next: Job, details: Move) -> Result<()> {
        let next = Job {
            task: Task::Move(Box::new(details.clone())),
            ..next
        };
        if !self.job.replace(self.session, Some(&next)).await? {
            bail!(Overtaken);
        }
        self.job = next;
        self.details = details;
        Ok(())
    }

    async fn advance_to(&mut self, stage: Stage) -> Result<()> {
        self.advance(
            self.job.clone(),
            Move {
                stage,
                ..self.details.clone()
            },
        )
        .await
    }

    fn source(&self) -> Moving {
        Moving::new(self.details.source.clone(), self.details.transfer)
    }

    fn target(&self) -> Moving {
        Moving::new(self.details.target.clone(), self.details.transfer)
    }

    async fn ask_source<T: DeserializeOwned>(&self, work: TransferWork) -> Result<T> {
        self.ask(&self.details.source_node, work).await
    }

    async fn ask_target<T: DeserializeOwned>(&self, work: TransferWork) -> Result<T> {
        self.ask(&self.job.node, work).await
    }

    /// The agent is looked up each time, since its pod may be replaced during a long move.
    async fn ask<T: DeserializeOwned>(&self, node: &str, work: TransferWork) -> Result<T> {
        let agent = Agent::on_node(self.session, node).await?;
        agent
            .send_labelled(self.session, &work, &self.label())
            .await
    }

    /// Returns `None` if the Node is deleted, and otherwise whether its kubelet reports.
    async fn is_alive(&self, node: &str) -> Result<Option<bool>> {
        let node = read(&self.session.cluster_api(), node).await?;
        Ok(node.map(|node| ready_status(&node) != "Unknown"))
    }

    fn label(&self) -> String {
        format!("{}: ", self.job.pvc())
    }

    fn say(&self, text: impl std::fmt::Display) {
        say(format!("{}{text}", self.label()));
    }
}
