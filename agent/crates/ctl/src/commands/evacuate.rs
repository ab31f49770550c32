//! `evacuate`: moves every volume off a node or out of a pool, and names what has to stay.

use std::num::NonZeroU8;

use anyhow::{Context, Result, ensure};
use croft_kube::objects::{read, send_patch};
use croft_model::names::names_pool;
use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::Node;
use kube::{ResourceExt, api::Patch};
use serde_json::json;

use crate::{
    console::{Confirmation, say, warn},
    inventory::{Inventory, Item, State},
    rebind::Job,
    relocate::{
        self, Cluster, Options, Stage, abort,
        placement::{Placements, Planner},
        plan::{Movable, common_steps, owning_pod},
    },
    retirement,
    session::{Session, parse_name},
};

const EXAMPLES: &str = "Examples:
  # See where each volume would go, and what cannot move
  kubectl croft evacuate worker-3 --dry-run

  # Move them, and restart their pods
  kubectl croft evacuate worker-3 --evict --bandwidth 200Mi

  # Empty one pool, into another of the same node where that has the space
  kubectl croft evacuate worker-3 --pool default --to-pool nvme --evict";

/// The arguments of `evacuate`.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Evacuate {
    /// The node to empty. It is cordoned, and the PVCs of every namespace are moved.
    #[arg(value_parser = parse_name)]
    node: String,
    /// Move only to these nodes. It can be repeated.
    #[arg(long, value_name = "NODE", value_parser = parse_name, value_delimiter = ',')]
    to: Vec<String>,
    /// Empty only this pool. It is retired, and the node is not cordoned.
    #[arg(long)]
    pool: Option<String>,
    /// Move into pools of this name, in place of those that the StorageClasses name.
    #[arg(long, value_name = "POOL")]
    to_pool: Option<String>,
    /// How many volumes to move at a time. They share --bandwidth.
    #[arg(long, value_name = "N", default_value = "3")]
    parallel: NonZeroU8,
    /// Take the node's unfinished moves back. Those that are finished stay, as does the cordon.
    #[arg(long)]
    abort: bool,
    #[command(flatten)]
    options: Options,
    #[command(flatten)]
    confirmation: Confirmation,
}

impl Evacuate {
    /// Moves all that can move. Fails if any data that is still needed stays on the node.
    pub async fn run(self, session: &Session) -> Result<()> {
        let node = &self.node;
        let jobs = Job::list(session).await?;
        if self.abort {
            return self.abort(session, jobs).await;
        }

        let mut inventory = Inventory::collect(session).await?;
        for name in self.to.iter().chain([node]) {
            ensure!(inventory.node(name).is_some(), "there is no node {name}");
        }
        inventory
            .require_answer_of(node)
            .context("only a node that answers can be evacuated; see kubectl croft release-node")?;
        let retiring = self.close(&mut inventory)?;

        let mut cluster = Cluster::read(session, &inventory).await?;
        let (placements, staying) = self.plan(&inventory, &mut cluster, &jobs);

        if !staying.is_empty() {
            say("Cannot move:");
        }
        for line in &staying {
            say(format!("  - {line}"));
        }
        let moves = placements.groups.concat();
        let mut steps = Vec::from_iter(
            retiring
                .iter()
                .map(|pool| retirement::describe(node, pool, true)),
        );
        if self.pool.is_none() {
            steps.push(format!("cordon {node}"));
        }
        steps.extend(placements.steps);
        if !moves.is_empty() {
            steps.extend(common_steps(&moves, &cluster, self.options));
        }
        if !self.confirmation.confirm(&steps)? {
            return Ok(());
        }

        match self.pool {
            Some(_) => retirement::set(session, node, &retiring, true).await?,
            None => self.cordon(session).await?,
        }
        let failures = self.move_all(session, placements.groups).await;
        ensure!(
            failures == 0,
            "{failures} of the moves did not finish; run this again, or add --abort"
        );
        self.require_empty(session).await
    }

    /// Makes the inventory show the node as cordoned, or the pools as retired, as they are going to
    /// be. Returns the names of those pools.
    fn close(&self, inventory: &mut Inventory) -> Result<Vec<String>> {
        let Some(pool) = &self.pool else {
            for own in inventory
                .nodes
                .iter_mut()
                .filter(|own| own.name_any() == self.node)
            {
                own.spec.get_or_insert_default().unschedulable = Some(true);
            }
            return Ok(Vec::new());
        };
        let pools = retirement::find_pools(inventory, &self.node, pool)?;
        let retired = &mut inventory
            .layouts
            .entry(self.node.clone())
            .or_default()
            .retired_pools;
        retired.extend(
            pools
                .iter()
                .map(|pool| (pool.clone(), "it is being emptied".into())),
        );
        Ok(pools)
    }

    /// Returns true if what is in this pool of this node, or with `None` in no pool, is to go.
    fn covers(&self, node: &str, pool: Option<&str>) -> bool {
        let is_named = |wanted: &String| pool.is_some_and(|pool| names_pool(wanted, pool));
        node == self.node && self.pool.as_ref().is_none_or(is_named)
    }

    fn covers_job(&self, job: &Job) -> bool {
        job.as_move()
            .is_some_and(|details| self.covers(&details.source_node, Some(&details.source.pool)))
    }

    /// Returns where the volumes go, and a line for each thing that stays.
    fn plan(
        &self,
        inventory: &Inventory,
        cluster: &mut Cluster,
        jobs: &[Job],
    ) -> (Placements, Vec<String>) {
        let is_resumed = |job: &Job| {
            self.covers_job(job)
                && job
                    .as_move()
                    .is_some_and(|details| !matches!(details.stage, Stage::Aborting { .. }))
        };
        let mut staying = Vec::new();
        let mut volumes = Vec::new();
        let items = inventory.items();
        for item in items.iter().filter(|item| {
            self.covers(&item.node, item.pool().as_deref()) && holds_wanted_data(item)
        }) {
            let name = match item.pvc_name() {
                Some(claim) => format!("{} (claim {claim})", item.name),
                None => item.disk_path().unwrap_or(item.name.clone()),
            };
            match jobs.iter().find(|job| job.involves_volume(&item.name)) {
                Some(job) if is_resumed(job) => {}
                Some(job) => staying.push(format!("{name}: {}", job.unfinished_error())),
                None => match Movable::of(inventory, item) {
                    Ok(volume) => volumes.push(volume),
                    Err(reason) => staying.push(format!("{name}: {reason}")),
                },
            }
        }
        staying.extend(self.stuck_beside_volumes(inventory));

        let begun = jobs.iter().filter(|job| is_resumed(job)).cloned().collect();
        let planner = Planner {
            inventory,
            cluster,
            only: &self.to,
            may_stay: self.pool.is_some(),
            to_pool: self.to_pool.as_deref(),
            options: self.options,
        };
        let placements = planner.plan(volumes, begun);
        staying.extend(
            placements
                .unplaced
                .iter()
                .map(|(claim, reason)| format!("claim {claim}: {reason}")),
        );
        (placements, staying)
    }

    /// Returns a line for each snapshot of the node, and for each pool that cannot be read.
    fn stuck_beside_volumes(&self, inventory: &Inventory) -> Vec<String> {
        let mut lines = Vec::new();
        let snapshots = inventory.snapshots.get(&self.node).into_iter().flatten();
        for reported in
            snapshots.filter(|reported| self.covers(&self.node, Some(&reported.address.pool)))
        {
            let details = reported.snapshot.as_ref().map(|snapshot| &snapshot.details);
            let name = match details.and_then(|details| details.volume_snapshot.as_ref()) {
                Some(object) => format!(
                    "{} (VolumeSnapshot {}/{})",
                    reported.address.handle, object.namespace, object.name
                ),
                None => reported.address.handle.to_string(),
            };
            lines.push(format!(
                "{name}: a snapshot stays with its node; restore it elsewhere with placement: consumer, or delete it"
            ));
        }
        for (_, pool) in inventory
            .pools()
            .filter(|(node, pool)| self.covers(node, Some(&pool.name)) && pool.space.is_none())
        {
            if inventory.is_disk_unread_everywhere(pool) {
                lines.push(format!(
                    "whatever pool {} holds: {}",
                    pool.name,
                    pool.problem.as_deref().unwrap_or_default()
                ));
            }
        }
        lines
    }

    async fn cordon(&self, session: &Session) -> Result<()> {
        let api = session.cluster_api::<Node>();
        let node = read(&api, &self.node)
            .await?
            .context("the node has been deleted")?;
        let change =
            json!({ "metadata": { "uid": node.uid() }, "spec": { "unschedulable": true } });
        send_patch(&api, &node, &Patch::Merge(change)).await?;
        say(format!("cordoned {}", self.node));
        Ok(())
    }

    /// Moves a few groups at a time, and returns how many have failed.
    async fn move_all(&self, session: &Session, groups: Vec<Vec<Job>>) -> usize {
        let at_once = usize::from(self.parallel.get()).min(groups.len()).max(1);
        let mut options = self.options;
        if let Some(rate) = &mut options.rate.bandwidth {
            rate.0 /= at_once as u64;
        }

        let mut outcomes = stream::iter(groups)
            .map(|jobs| relocate::run(session, jobs, options))
            .buffer_unordered(at_once);
        let mut failures = 0;
        while let Some(outcome) = outcomes.next().await {
            if let Err(error) = outcome {
                warn(format!("error: {error:#}"));
                failures += 1;
            }
        }
        failures
    }

    /// Looks again, since a PVC may have been provisioned between the plan and the cordon.
    async fn require_empty(&self, session: &Session) -> Result<()> {
        let node = &self.node;
        let inventory = Inventory::collect_from(session, |other| other == node).await?;
        inventory.require_answer_of(node)?;
        let mut items = inventory.items();
        items.retain(|item| self.covers(&item.node, item.pool().as_deref()));
        let (subject, next_step) = match &self.pool {
            Some(pool) => (format!("pool {pool} on {node}"), "removed"),
            None => (node.clone(), "drained and removed"),
        };
        // A drain deletes an ephemeral volume with its pod. A pool cannot be removed before then.
        let goes_with_drain = |item: &Item| {
            let pvc = item.pv.and_then(|pv| inventory.bound_pvc(pv));
            self.pool.is_none() && pvc.and_then(owning_pod).is_some()
        };
        let left = items
            .iter()
            .filter(|item| holds_wanted_data(item) && !goes_with_drain(item))
            .count()
            + self.stuck_beside_volumes(&inventory).len();
        ensure!(
            left == 0,
            "{subject} is not empty: it still has {left} of the volumes, snapshots or disks; run this again to see why"
        );

        say(format!(
            "{subject} holds nothing that a claim needs, and can be {next_step}."
        ));
        let kept = items
            .iter()
            .filter(|item| item.state == State::Deleted)
            .count();
        if kept > 0 {
            say(format!(
                "It keeps {kept} original or deleted volumes until they expire; see kubectl croft volumes -A --node {node}."
            ));
        }
        Ok(())
    }

    async fn abort(&self, session: &Session, mut jobs: Vec<Job>) -> Result<()> {
        jobs.retain(|job| self.covers_job(job));
        if jobs.is_empty() {
            say(format!("No move from {} is unfinished.", self.node));
            return Ok(());
        }
        let steps = abort::describe(session, &jobs, self.options).await?;
        if !self.confirmation.confirm(&steps)? {
            return Ok(());
        }

        let mut failures = 0;
        for job in jobs {
            if let Err(error) = abort::run(session, job, self.options).await {
                warn(format!("error: {error:#}"));
                failures += 1;
            }
        }
        ensure!(failures == 0, "{failures} of the moves were not taken back");
        say(match &self.pool {
            Some(pool) => format!(
                "To use the pool again: kubectl croft retire {} {pool} --undo",
                self.node
            ),
            None => format!("To use the node again: kubectl uncordon {}", self.node),
        });
        Ok(())
    }
}

/// Returns false for what can go with its node: deleted data, and a static disk that nobody uses.
fn holds_wanted_data(item: &Item) -> bool {
    match item.state {
        State::Deleted | State::Deleting | State::Withheld => false,
        State::Available => item.disk_path().is_none(),
        _ => true,
    }
}
