//! `move`: takes the volumes of PVCs to another node or pool.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use croft_kube::{affinity::is_allowed_by, node::may_be_on};
use croft_model::names::names_pool;
use kube::ResourceExt;

use crate::{
    capacity::Planned,
    console::{Confirmation, say, warn},
    inventory::{Inventory, PvcName},
    rebind::{self, Job, manifests, preflight},
    relocate::{
        self, Cluster, Options, Stage, abort, leftovers,
        placement::obstacles,
        plan::{Movable, common_steps, describe_resumed},
    },
    session::{Session, parse_name},
};

const EXAMPLES: &str = "Examples:
  # Move a database's two volumes, and restart its pod on the other node
  kubectl croft move data-db-0 wal-db-0 -n db --to worker-4 --evict

  # Move a volume to a new disk of the same node
  kubectl croft move data -n db --pool fast

  # Go back after an interruption
  kubectl croft move data -n db --abort";

/// The arguments of `move`.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Move {
    /// The PVC. Name all those of one pod together, so that it stops only once.
    #[arg(value_parser = parse_name, required = true)]
    claim: Vec<String>,
    /// The node to move to.
    #[arg(long = "to", value_name = "NODE", value_parser = parse_name, required_unless_present_any = ["pool", "abort"])]
    node: Option<String>,
    /// The pool to move to. Without it: one that the StorageClass names.
    #[arg(long)]
    pool: Option<String>,
    /// Take an unfinished move back, and erase its copy.
    #[arg(long)]
    abort: bool,
    #[command(flatten)]
    options: Options,
    #[command(flatten)]
    confirmation: Confirmation,
}

impl Move {
    /// Starts, finishes or aborts the moves.
    pub async fn run(self, session: &Session) -> Result<()> {
        let mut begun = Vec::new();
        let mut new = Vec::new();
        for name in BTreeSet::from_iter(&self.claim) {
            match Job::find(session, &session.namespace, name).await? {
                Some(job) if self.continues(&job) => begun.push(job),
                Some(job) => return Err(job.unfinished_error()),
                None => new.push(PvcName {
                    namespace: session.namespace.clone(),
                    name: name.clone(),
                }),
            }
        }
        if self.abort {
            return self.abort(session, begun, &new).await;
        }

        let mut steps: Vec<_> = begun.iter().map(describe_resumed).collect();
        let mut jobs = begun;
        self.plan(session, &new, &mut jobs, &mut steps).await?;
        if jobs.is_empty() || !self.confirmation.confirm(&steps)? {
            return Ok(());
        }
        relocate::run(session, jobs, self.options).await
    }

    /// Returns true if this command is the one that began the job, or aborts that.
    fn continues(&self, job: &Job) -> bool {
        job.as_move().is_some_and(|details| {
            let is_same = self.node.as_ref().is_none_or(|node| *node == job.node)
                && self
                    .pool
                    .as_ref()
                    .is_none_or(|pool| names_pool(pool, &details.target.pool));
            self.abort || (is_same && !matches!(details.stage, Stage::Aborting { .. }))
        })
    }

    async fn abort(&self, session: &Session, jobs: Vec<Job>, others: &[PvcName]) -> Result<()> {
        let steps = abort::describe(session, &jobs, self.options).await?;
        if !jobs.is_empty() && self.confirmation.confirm(&steps)? {
            for job in jobs {
                abort::run(session, job, self.options).await?;
            }
        }
        for claim in others {
            leftovers::clear(session, claim, &self.confirmation).await?;
        }
        Ok(())
    }

    /// Adds the jobs and the steps for the PVCs that are not yet where they are to go, and then the
    /// steps that all jobs share.
    async fn plan(
        &self,
        session: &Session,
        claims: &[PvcName],
        jobs: &mut Vec<Job>,
        steps: &mut Vec<String>,
    ) -> Result<()> {
        let inventory = self.collect_inventory(session, claims).await?;
        let cluster = Cluster::read(session, &inventory).await?;
        let items = inventory.items();
        let mut planned = Planned::default();
        for claim in claims {
            let is_of_claim = |pv| {
                inventory
                    .bound_pvc(pv)
                    .is_some_and(|pvc| PvcName::of(pvc) == *claim)
            };
            let item = items.iter().find(|item| item.pv.is_some_and(is_of_claim));
            let item = item.with_context(|| {
                format!("claim {claim} is not on a volume of croft's; see kubectl croft import")
            })?;
            inventory.require_answer_of(&item.node)?;
            let volume = Movable::of(&inventory, item)
                .with_context(|| format!("claim {claim} cannot move"))?;

            let node = self.node.as_deref().unwrap_or(volume.node);
            if node == volume.node
                && self
                    .pool
                    .as_ref()
                    .is_none_or(|pool| names_pool(pool, &volume.volume.pool))
            {
                say(format!(
                    "claim {claim} is in pool {} on {node} already.",
                    volume.volume.pool
                ));
                continue;
            }
            let target = inventory
                .node(node)
                .with_context(|| format!("there is no node {node}"))?;
            if let Some(class) = volume
                .class(&cluster.classes)
                .filter(|class| !is_allowed_by(class, target))
            {
                warn(format!(
                    "warning: {node} is outside the allowedTopologies of StorageClass {}",
                    class.name_any()
                ));
            }
            let pool = volume
                .choose_pool(
                    &inventory,
                    &cluster.classes,
                    node,
                    self.pool.as_deref(),
                    &mut planned,
                )
                .with_context(|| format!("claim {claim} cannot move to {node}"))?;

            let job = volume.job(node, pool, self.options);
            preflight::check_pv_creation(session, &manifests::new_pv(&job, Some(volume.volume))?)
                .await?;
            steps.push(volume.describe(node, pool));
            jobs.push(job);
        }

        let moving: Vec<_> = jobs.iter().map(Job::pvc).collect();
        if let Some(node) = self.node.as_deref().and_then(|node| inventory.node(node)) {
            for obstacle in obstacles(&inventory, &cluster, &moving, node) {
                warn(format!(
                    "warning: {obstacle}, so it could not start on {}",
                    node.name_any()
                ));
            }
        }
        steps.extend(common_steps(jobs, &cluster, self.options));
        Ok(())
    }

    /// Asks only the agents that take part. Fails unless each PVC is bound.
    async fn collect_inventory(&self, session: &Session, claims: &[PvcName]) -> Result<Inventory> {
        let mut sources = Vec::new();
        for claim in claims {
            let (_, pv) = rebind::read_bound_pvc(session, &claim.name).await?;
            sources.push(pv);
        }
        let takes_part = |node: &str| {
            let is_target = !claims.is_empty() && self.node.as_deref() == Some(node);
            is_target || sources.iter().any(|pv| may_be_on(pv, node))
        };
        Inventory::collect_from(session, takes_part).await
    }
}
