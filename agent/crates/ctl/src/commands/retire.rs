//! `retire`: has a pool take no new volumes, and removes a device pool once it is empty.

use anyhow::{Result, ensure};
use croft_model::protocol::NodeWork;

use crate::{
    agent::Agent,
    console::{Confirmation, say},
    inventory::Inventory,
    retirement,
    session::{Session, parse_name},
};

const EXAMPLES: &str = "Examples:
  # Have one disk take no new volumes
  kubectl croft retire worker-3 nvme.3f2a9c1e

  # Once evacuate has emptied it, unmount it, so that it can be pulled
  kubectl croft retire worker-3 nvme.3f2a9c1e --remove";

/// The arguments of `retire`.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Retire {
    /// The node that has the pool.
    #[arg(value_parser = parse_name)]
    node: String,
    /// The pool, as `pools` lists it. The name of an entry stands for all of its disks.
    pool: String,
    /// Have the pool take new volumes again.
    #[arg(long, conflicts_with = "remove")]
    undo: bool,
    /// Unmount and forget a device pool that is retired and empty. Its disk is not written to.
    #[arg(long)]
    remove: bool,
    #[command(flatten)]
    confirmation: Confirmation,
}

impl Retire {
    /// Changes each pool that the name stands for.
    pub async fn run(self, session: &Session) -> Result<()> {
        let node = &self.node;
        let inventory = Inventory::collect_from(session, |other| other == node).await?;
        let pools = retirement::find_pools(&inventory, node, &self.pool)?;
        if self.remove {
            return self.remove(session, pools).await;
        }

        let steps: Vec<_> = pools
            .iter()
            .map(|pool| retirement::describe(node, pool, !self.undo))
            .collect();
        if !self.confirmation.confirm(&steps)? {
            return Ok(());
        }
        retirement::set(session, node, &pools, !self.undo).await?;
        if self.undo {
            let report = Agent::on_node(session, node).await?.report(session).await?;
            for (pool, reason) in &report.layout.retired_pools {
                ensure!(
                    !pools.contains(pool),
                    "pool {pool} still takes no new volumes, as {reason}"
                );
            }
        }
        Ok(())
    }

    async fn remove(&self, session: &Session, pools: Vec<String>) -> Result<()> {
        let node = &self.node;
        let describe =
            |pool| format!("unmount and forget pool {pool} on {node}, if it is retired and empty");
        if !self
            .confirmation
            .confirm(&Vec::from_iter(pools.iter().map(describe)))?
        {
            return Ok(());
        }
        let agent = Agent::on_node(session, node).await?;
        for pool in pools {
            agent
                .send::<()>(session, &NodeWork::RemovePool { pool: pool.clone() })
                .await?;
            say(format!("removed pool {pool}; its disk can be detached"));
        }
        Ok(())
    }
}
