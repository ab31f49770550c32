//! `replace-pool`: accepts the disk that is in a pool's place, and deletes the PVCs and PVs of the
//! volumes that were lost with the old disk. It touches no data.

use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use croft_kube::{lost_volume::Releaser, pv};
use croft_model::{
    names::entry_of,
    protocol::{NodeWork, PoolReport, Work},
};
use k8s_openapi::api::core::v1::PersistentVolume;
use uuid::Uuid;

use crate::{
    agent::Agent,
    console::{Confirmation, say},
    inventory::{Inventory, State},
    release,
    session::{Session, parse_name},
    snapshots,
};

const EXAMPLES: &str = "Examples:
  # Accept a new disk, which is mounted where the old one was
  kubectl croft replace-pool worker-3 default";

/// The arguments of `replace-pool`.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct ReplacePool {
    /// The node whose disk was replaced.
    #[arg(value_parser = parse_name)]
    node: String,
    /// The name of the pool, as `pools` lists it.
    pool: String,
    #[command(flatten)]
    confirmation: Confirmation,
}

/// The disk that is in a pool's place.
#[derive(Clone, Copy, PartialEq)]
enum Disk {
    /// The pool's own disk, which the agent can read. An earlier run may have accepted it.
    Accepted,
    /// A disk that holds another pool, with this UUID.
    Foreign(Uuid),
    /// A disk that holds no pool.
    Blank,
    /// No disk. A device pool is one disk, and another would make a pool of its own.
    Gone,
}

impl Disk {
    /// Fails for the pool's own disk if that cannot be read, since replacing it would not help.
    fn of_pool(pool: &PoolReport) -> Result<Self> {
        if pool.space.is_some() {
            return Ok(Self::Accepted);
        }
        match pool.found {
            Some(uuid) if pool.expected == Some(uuid) => {
                let problem = pool.problem.as_deref().unwrap_or_default();
                bail!("the disk is the pool's own, and needs repair: {problem}")
            }
            Some(uuid) => Ok(Self::Foreign(uuid)),
            None if entry_of(&pool.name) != pool.name => Ok(Self::Gone),
            None => Ok(Self::Blank),
        }
    }
}

impl ReplacePool {
    /// Accepts the disk if the agent has not yet, and releases the pool's lost volumes.
    pub async fn run(self, session: &Session) -> Result<()> {
        let inventory = Inventory::collect(session).await?;
        inventory.warn_of_unreachable_nodes();
        snapshots::warn_of_missing(session, &inventory, &self.node).await;
        let is_mounted = inventory
            .pool(&self.node, &self.pool)
            .is_some_and(|pool| pool.space.is_some());
        if entry_of(&self.pool) != self.pool && !is_mounted {
            let agent = Agent::on_node(session, &self.node).await?;
            let work = NodeWork::FindDisk {
                pool: self.pool.clone(),
            };
            if let Some(path) = agent.send(session, &work).await? {
                return self.accept_device(session, path).await;
            }
        }

        let pool = self.find_pool(&inventory)?;
        let disk = Disk::of_pool(pool)?;
        let lost_pvs = self.select_lost_pvs(&inventory, pool, disk);

        let mut steps = Vec::new();
        if let Some(step) = self.describe_acceptance(pool, disk) {
            steps.push(step);
        }
        steps.extend(release::plan_steps(session, &inventory, &lost_pvs).await?);
        if steps.is_empty() {
            say(format!(
                "Pool {} on {} has its own disk, and no volume of it is lost.",
                self.pool, self.node
            ));
            return Ok(());
        }
        if !self.confirmation.confirm(&steps)? {
            return Ok(());
        }

        // Accept the disk first, so that new PVCs can be provisioned on this node. If the run is
        // interrupted after that, the PVs still show which volumes are lost.
        if matches!(disk, Disk::Foreign(_) | Disk::Blank) {
            self.accept_disk(session, pool).await?;
        }

        let releaser = Releaser {
            client: &session.client,
            namespace: session.croft_namespace(),
            force_pods: false,
            say: &say,
        };
        for pv in lost_pvs {
            releaser.release(pv).await?;
        }

        match disk {
            Disk::Foreign(_) => say("Now kubectl croft recover binds the volumes on it."),
            Disk::Accepted | Disk::Blank => say("replaced"),
            Disk::Gone => {
                self.replace_device(session, None).await?;
                say(format!("forgot pool {}", self.pool));
            }
        }
        Ok(())
    }

    fn find_pool<'a>(&self, inventory: &'a Inventory) -> Result<&'a PoolReport> {
        let node = &self.node;
        if !inventory.reports.contains_key(node) {
            bail!("no agent on a node {node} answered");
        }
        let pool = inventory.pool(node, &self.pool);
        pool.with_context(|| format!("node {node} has no pool {:?}", self.pool))
    }

    /// Returns the pool's PVs that name another disk, or that its own disk has no trace of.
    fn select_lost_pvs<'a>(
        &self,
        inventory: &'a Inventory,
        pool: &PoolReport,
        disk: Disk,
    ) -> Vec<&'a PersistentVolume> {
        let is_lost = |pv: &PersistentVolume| {
            let Ok(pool_ref) = pv::pool_ref(pv) else {
                return false;
            };
            let is_in_pool = pool_ref.pool.as_ref() == Some(&self.pool)
                && inventory.pv_node(pv).as_ref() == Some(&self.node);
            is_in_pool && (disk == Disk::Accepted || pool_ref.uuid != pool.found)
        };
        let mut lost_pvs: Vec<_> = inventory
            .items()
            .iter()
            .filter(|item| matches!(item.state, State::Lost | State::Moved))
            .filter_map(|item| item.pv)
            .filter(|pv| is_lost(pv))
            .collect();

        // Two disks may have changed places, and one of them has to be accepted first. The volumes
        // on the other are not lost, and must not stop the command.
        if matches!(disk, Disk::Foreign(_)) {
            lost_pvs.retain(|pv| inventory.locate_disk(pv).is_none());
        }
        lost_pvs
    }

    /// Returns the step that accepts the disk, or `None` if it is accepted already.
    fn describe_acceptance(&self, pool: &PoolReport, disk: Disk) -> Option<String> {
        let mut place = format!("at {} on {}", pool.path.display(), self.node);
        if let Some(uuid) = pool.expected {
            place += &format!(" in place of {uuid}");
        }
        match disk {
            Disk::Accepted => None,
            Disk::Gone => Some(format!("forget the pool {}, whose disk is gone", self.pool)),
            Disk::Foreign(uuid) => Some(format!("accept the pool {uuid} that is {place}")),
            Disk::Blank => Some(format!("make a new pool on the blank disk {place}")),
        }
    }

    /// Has the agent mount a disk that holds the device pool, and that it does not know as its own.
    async fn accept_device(&self, session: &Session, path: PathBuf) -> Result<()> {
        let step = format!(
            "mount {} on {} as pool {}; it must be no outdated copy, and NO OTHER NODE may have it mounted",
            path.display(),
            self.node,
            self.pool
        );
        if self.confirmation.confirm(&[step])? {
            self.replace_device(session, Some(path)).await?;
            say(
                "Once kubectl croft pools shows it, kubectl croft recover binds the volumes on it.",
            );
        }
        Ok(())
    }

    async fn replace_device(&self, session: &Session, seen: Option<PathBuf>) -> Result<()> {
        let work = NodeWork::ReplaceDisk {
            pool: self.pool.clone(),
            seen,
        };
        Agent::on_node(session, &self.node)
            .await?
            .send(session, &work)
            .await
    }

    async fn accept_disk(&self, session: &Session, pool: &PoolReport) -> Result<()> {
        let agent = Agent::on_node(session, &self.node).await?;
        let work = Work::Accept {
            pool: self.pool.clone(),
            found: pool.found,
        };
        let uuid: Uuid = agent.run(session, work).await?;
        say(format!("accepted the disk as pool {uuid}"));
        Ok(())
    }
}
