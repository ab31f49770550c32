//! Gives data that is on a disk its PV and its PVC back, for `recover` and `undelete`.
//!
//! This module selects the volumes, [`plan`] turns each into a job, and [`rebind`] runs the jobs.
//! Before that, [`records`] gives a damaged volume its record back.

mod plan;
mod records;

use anyhow::{Result, bail, ensure};
use croft_kube::pvc;
use croft_model::protocol::PoolReport;

use crate::{
    console::{Confirmation, say, warn},
    inventory::{Inventory, Item, PvcName, State, name_a_few},
    rebind::{self, Job, Plan, Task, preflight},
    session::{Session, parse_name},
};

/// The flags of `recover` and `undelete`.
#[derive(Default, clap::Args)]
pub struct RecoveryOptions {
    /// Only the volumes on this node.
    #[arg(long, value_parser = parse_name)]
    pub node: Option<String>,
    /// For a PVC of this name, in place of that of the volume's last PVC.
    #[arg(long, value_parser = parse_name)]
    claim: Option<String>,
    /// Replace a PVC of the same name that has another volume. That volume is retained.
    #[arg(long)]
    pub replace: bool,
    /// Your word that the controller of the PVC to replace will not re-create it.
    #[arg(long)]
    controller_paused: bool,
}

/// The command that asks for a restore. Only `undelete` creates a PVC that is missing.
#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Recover,
    Undelete,
}

/// What the user has asked to restore.
pub struct Request {
    pub kind: Kind,
    /// The names or handles of the volumes. Without any, every volume that needs it is restored.
    pub names: Vec<String>,
    pub options: RecoveryOptions,
}

impl Request {
    /// Returns true if the user named no volumes.
    fn is_bulk(&self) -> bool {
        self.names.is_empty()
    }

    /// Returns true unless `--node` names another node.
    fn includes_node(&self, node: &str) -> bool {
        self.options.node.as_ref().is_none_or(|only| only == node)
    }
}

/// Plans a job for each volume, and runs the jobs if the user confirms them.
///
/// In a bulk restore, a volume that cannot be planned is skipped. A failed job never stops the
/// others. Either makes the command fail at the end, as does a disk that could not be searched.
pub async fn run(session: &Session, request: &Request, confirmation: &Confirmation) -> Result<()> {
    let mut recovery = Recovery::new(session, request).await?;
    recovery.inventory.warn_of_unreachable_nodes();

    let rebuilds = recovery.plan_rebuilds().await?;
    let mut failed = 0;
    if !rebuilds.is_empty() {
        let mut steps: Vec<_> = rebuilds.iter().map(records::Plan::describe).collect();
        steps.push("then plan whatever else there is to recover".into());
        if !confirmation.confirm(&steps)? {
            return Ok(());
        }
        failed += records::rebuild_all(session, &rebuilds).await;
        recovery = Recovery::new(session, request).await?;
    }

    let mut plans = recovery.resumed_plans()?;
    let items = recovery.select_items(&plans)?;
    let skipped = recovery.plan_items(&items, &mut plans).await?;

    let mut steps: Vec<_> = plans.iter().flat_map(|plan| plan.steps.clone()).collect();
    let mut unread = 0;
    if request.is_bulk() {
        unread = recovery.report_unread_disks();
        if items.iter().any(|item| item.pv.is_none()) {
            steps.extend(recovery.passed_over_nodes());
        }
    }

    if plans.is_empty() && rebuilds.is_empty() {
        // Snapshots are dealt with after the volumes.
        let has_snapshots = recovery.inventory.has_snapshots();
        say(if has_snapshots {
            "No volume to recover."
        } else {
            "Nothing to recover."
        });
    } else if !plans.is_empty() && confirmation.confirm(&steps)? {
        failed += run_jobs(session, plans).await;
    }

    ensure!(
        skipped + failed + unread == 0,
        "{skipped} skipped, {failed} failed, {unread} nodes or pools not read"
    );
    Ok(())
}

/// Runs each plan's job, and returns how many failed.
async fn run_jobs(session: &Session, plans: Vec<Plan>) -> usize {
    let mut failed = 0;
    for plan in plans {
        let pv_name = plan.job.pv_name.clone();
        if let Err(error) = rebind::run(session, plan.job).await {
            warn(format!("{pv_name}: {error:#}"));
            failed += 1;
        }
    }
    failed
}

/// A request, with the state of the cluster that it is planned against.
struct Recovery<'a> {
    session: &'a Session,
    request: &'a Request,
    inventory: Inventory,
    unfinished_jobs: Vec<Job>,
    /// The request's names, with that of a deleted PVC replaced by that of its volume.
    names: Vec<String>,
}

impl<'a> Recovery<'a> {
    async fn new(session: &'a Session, request: &'a Request) -> Result<Self> {
        let mut recovery = Self {
            session,
            request,
            inventory: Inventory::collect(session).await?,
            unfinished_jobs: Job::list(session).await?,
            names: request.names.clone(),
        };
        if request.kind == Kind::Undelete {
            let names = request.names.iter().map(|name| recovery.volume_name(name));
            recovery.names = names.collect::<Result<_>>()?;
        }
        Ok(recovery)
    }
}

impl Recovery<'_> {
    /// Returns the name of the volume that the user means by `name`, which may be that of a deleted
    /// PVC in the user's namespace.
    fn volume_name(&self, name: &str) -> Result<String> {
        let mut items = self.inventory.items();
        if items.iter().any(|item| item.has_name(name)) {
            return Ok(name.into());
        }

        let pvc = PvcName {
            namespace: self.session.namespace.clone(),
            name: name.into(),
        };
        if let Some(job) = self.unfinished_jobs.iter().find(|job| job.pvc() == pvc) {
            return Ok(job.pv_name.clone());
        }

        // A damaged volume with no PV may be that of any PVC.
        let has_doubt = items.iter().any(|item| {
            item.state == State::Damaged && item.pvc_name().is_none_or(|name| name == pvc)
        });
        items.retain(|item| {
            let has_no_pvc = matches!(
                item.state,
                State::Deleted | State::Retained | State::Orphaned
            );
            // That would silently give the PVC data from before its move.
            let is_stale = item
                .volume
                .is_some_and(|volume| volume.record.is_original_of_a_move());
            has_no_pvc
                && !is_stale
                && item.pvc_name().as_ref() == Some(&pvc)
                && self.request.includes_node(&item.node)
        });
        let names: Vec<_> = items.iter().map(|item| item.name.as_str()).collect();
        match names[..] {
            [] => Ok(name.into()),
            [only] => {
                let inventory = &self.inventory;
                let is_all_read = inventory.require_all_answered().is_ok()
                    && !inventory
                        .pools()
                        .any(|(_, pool)| inventory.is_disk_unread_everywhere(pool));
                ensure!(
                    is_all_read && !has_doubt,
                    "a node, pool or volume that cannot be read may hold newer data of claim \
                     {pvc}; name the volume {only}, if that is the one"
                );
                Ok(only.into())
            }
            _ => bail!(
                "claim {pvc} has had the volumes {}; name one",
                name_a_few(&names)
            ),
        }
    }

    /// Plans a new record for each volume of the request that has a PV and no usable record.
    async fn plan_rebuilds(&self) -> Result<Vec<records::Plan>> {
        let mut plans = Vec::new();
        for item in self.inventory.items() {
            let is_wanted = if self.request.is_bulk() {
                item.pvc_name()
                    .is_some_and(|pvc| self.is_in_scope(&pvc.namespace, &item.node))
            } else {
                self.names.iter().any(|name| item.has_name(name))
                    && self.request.includes_node(&item.node)
            };
            if is_wanted {
                plans.extend(records::plan(self.session, &self.inventory, &item).await?);
            }
        }
        Ok(plans)
    }

    /// Returns true if a bulk restore covers a volume of this namespace and node. Only an explicit
    /// `--namespace` narrows it: the namespace of the kubeconfig's context does not.
    fn is_in_scope(&self, namespace: &str, node: &str) -> bool {
        let flags = &self.session.options;
        let is_namespace_included = flags.all_namespaces
            || flags
                .namespace
                .as_ref()
                .is_none_or(|only| only == namespace);
        is_namespace_included && self.request.includes_node(node)
    }

    /// Returns a plan for each unfinished job that the request covers.
    fn resumed_plans(&self) -> Result<Vec<Plan>> {
        let mut plans = Vec::new();
        for job in &self.unfinished_jobs {
            if !self.should_resume(job) {
                continue;
            }
            if !self.request.is_bulk() && !self.would_satisfy(job) {
                return Err(job.unfinished_error());
            }
            let mut job = job.clone();
            job.controller_paused |= self.request.options.controller_paused;
            plans.push(Plan::resume(job));
        }
        Ok(plans)
    }

    /// Returns true if finishing the job would do what the request asks for.
    fn would_satisfy(&self, job: &Job) -> bool {
        let claim = self.request.options.claim.as_ref();
        let namespace = self.session.options.namespace.as_ref();
        claim.is_none_or(|claim| *claim == job.pvc_name)
            && namespace.is_none_or(|namespace| *namespace == job.namespace)
            && (self.request.kind == Kind::Recover || job.creates_pvc())
    }

    fn should_resume(&self, job: &Job) -> bool {
        match job.task {
            Task::Recover { .. } if self.request.is_bulk() => {
                self.is_in_scope(&job.namespace, &job.node)
            }
            Task::Recover { .. } | Task::Undelete { .. } => {
                self.names.iter().any(|name| job.binds_volume(name))
            }
            _ => false,
        }
    }

    /// Returns the volumes to restore, without those whose jobs are being resumed.
    fn select_items(&self, resumed: &[Plan]) -> Result<Vec<Item<'_>>> {
        let options = &self.request.options;
        let mut items = Vec::new();
        if self.request.is_bulk() {
            items = plan::candidates(&self.inventory);
            items.retain(|item| {
                let pvc_name = item.pvc_name();
                pvc_name.is_some_and(|pvc| self.is_in_scope(&pvc.namespace, &item.node))
            });
        } else {
            // The volume of a resumed job may be gone, which the job finds out for itself.
            let is_resumed = |name| resumed.iter().any(|plan| plan.job.binds_volume(name));
            for name in self.names.iter().filter(|name| !is_resumed(name.as_str())) {
                items.push(self.inventory.find_item(name, options.node.as_deref())?);
            }
        }

        items.retain(|item| resumed.iter().all(|plan| plan.job.pv_name != item.name));
        ensure!(
            items.len() < 2 || options.claim.is_none(),
            "--claim is for one volume; name it"
        );
        Ok(items)
    }

    /// Adds a plan for each item that is not bound yet, and returns how many were skipped.
    async fn plan_items(&self, items: &[Item<'_>], plans: &mut Vec<Plan>) -> Result<usize> {
        let competitors = self.possible_competitors(items);
        let mut skipped = 0;
        for item in items {
            let name = &item.name;
            if item.state == State::Bound {
                say(format!("{name} is bound already"));
                continue;
            }

            match self.plan_item(item, &competitors).await {
                Ok(plan) => plans.push(plan),
                Err(error) if self.request.is_bulk() => {
                    warn(format!("skipping {name} on {}: {error:#}", item.node));
                    skipped += 1;
                }
                Err(error) => return Err(error.context(name.clone())),
            }
        }
        Ok(skipped)
    }

    /// Returns the volumes that may compete with a `selected` one for its PVC.
    ///
    /// Naming a volume chooses it over those not named. A bulk restore compares with the volumes of
    /// every node, so that `--node` cannot choose between two without the user noticing.
    fn possible_competitors<'a>(&'a self, selected: &[Item<'a>]) -> Vec<Item<'a>> {
        if !self.request.is_bulk() {
            return selected.to_vec();
        }
        if self.request.options.claim.is_some() {
            return Vec::new();
        }
        let mut items = self.inventory.items();
        items.retain(|item| item.state != State::Deleting);
        items
    }

    /// Plans one volume's job. Fails if the old PVC must not be deleted, or the API server would
    /// refuse the new PV or PVC.
    async fn plan_item(&self, item: &Item<'_>, competitors: &[Item<'_>]) -> Result<Plan> {
        let request = self.request;
        let namespace = self.session.options.namespace.as_deref();
        let namespace = namespace.filter(|_| !request.is_bulk());
        let job = plan::new_job(
            &self.inventory,
            item,
            request.kind,
            &request.options,
            namespace,
        )?;

        for other in &self.unfinished_jobs {
            let is_same_pvc = other.config_map_name() == job.config_map_name();
            if is_same_pvc || other.involves_volume(&item.name) {
                return Err(other.unfinished_error());
            }
        }

        // A PVC that stays and names its PV has made the choice between volumes itself.
        let existing_pvc = self.inventory.pvc(&job.namespace, &job.pvc_name);
        let names_pv = existing_pvc.and_then(pvc::volume_name).is_some();
        if job.old_pvc.is_some() || !names_pv {
            plan::require_no_competitor(item, competitors)?;
        }

        if let Some(old_pvc) = &job.old_pvc {
            rebind::require_idle(self.session, old_pvc, job.controller_paused).await?;
        }
        preflight::check(self.session, &job, item.volume).await?;

        let steps = plan::describe(item, &job);
        Ok(Plan { job, steps })
    }

    /// Warns of the agentless nodes and unreadable pools that a bulk restore could not search.
    /// Returns how many nodes and pools may hold volumes that were missed.
    fn report_unread_disks(&self) -> usize {
        let inventory = &self.inventory;
        for node in &inventory.agentless {
            if self.request.includes_node(node) {
                warn(format!(
                    "warning: node {node} has no agent, so whatever it holds is not seen"
                ));
            }
        }

        let mut unread = inventory
            .unreachable
            .keys()
            .filter(|node| self.request.includes_node(node) && inventory.node(node).is_some())
            .count();

        for (node, pool) in inventory.pools() {
            if pool.space.is_none() && self.request.includes_node(node) {
                warn_of_unreadable_pool(node, pool);
                if inventory.is_disk_unread_everywhere(pool) {
                    unread += 1;
                }
            }
        }
        unread
    }

    /// Returns a step of the plan for each node that gave no report. Without a PV, nothing shows
    /// that a volume is the latest one of its PVC.
    fn passed_over_nodes(&self) -> Vec<String> {
        let unreachable = self.inventory.unreachable.keys();
        unreachable
            .chain(&self.inventory.agentless)
            .map(|node| format!("pass over {node}, which may have NEWER volumes for these claims"))
            .collect()
    }
}

fn warn_of_unreadable_pool(node: &str, pool: &PoolReport) {
    let problem = pool.problem.as_deref().unwrap_or_default();
    let has_foreign_disk = pool.found.is_some() && pool.found != pool.expected;
    let advice = if has_foreign_disk {
        let name = &pool.name;
        format!("; to accept it, kubectl croft replace-pool {node} {name}")
    } else {
        String::new()
    };
    warn(format!("warning: node {node}: {problem}{advice}"));
}
