//! Retires a node's pools, for `retire` and `evacuate --pool`.

use anyhow::{Result, ensure};
use croft_model::{names::names_pool, protocol::NodeWork};

use crate::{agent::Agent, console::say, inventory::Inventory, session::Session};

/// Returns the pools of a node that `name` stands for: one, or all those of an entry of `pools`.
pub fn find_pools(inventory: &Inventory, node: &str, name: &str) -> Result<Vec<String>> {
    ensure!(inventory.node(node).is_some(), "there is no node {node}");
    inventory.require_answer_of(node)?;
    let names = inventory
        .pools_of(node)
        .all
        .iter()
        .map(|pool| pool.name.clone());
    let pools: Vec<_> = names.filter(|pool| names_pool(name, pool)).collect();
    ensure!(!pools.is_empty(), "node {node} has no pool {name:?}");
    Ok(pools)
}

/// Returns the step of a plan that retires a pool, or takes that back.
pub fn describe(node: &str, pool: &str, is_retired: bool) -> String {
    if is_retired {
        format!("retire pool {pool} on {node}, so that it takes no new volumes")
    } else {
        format!("let pool {pool} on {node} take new volumes again")
    }
}

/// Retires the pools, or takes that back.
pub async fn set(session: &Session, node: &str, pools: &[String], is_retired: bool) -> Result<()> {
    let agent = Agent::on_node(session, node).await?;
    for pool in pools {
        agent
            .send::<()>(
                session,
                &NodeWork::RetirePool {
                    pool: pool.clone(),
                    is_retired,
                },
            )
            .await?;
        say(format!(
            "pool {pool} on {node} is {}",
            if is_retired { "retired" } else { "in service" }
        ));
    }
    Ok(())
}
