//! Carries out the administrator's requests about the node's disks and pools.

use anyhow::{Result, bail};
use croft_kube::task::blocking;
use croft_model::protocol::NodeWork;
use serde_json::{Value, to_value};

use crate::agent::Agent;

/// Does the work, and returns its answer.
pub async fn execute(agent: &Agent, work: NodeWork) -> Result<Value> {
    match work {
        NodeWork::ListDisks { devices } => {
            return Ok(to_value(agent.devices.list(&devices).await?)?);
        }
        NodeWork::SampleIo { interval } => {
            return Ok(to_value(
                croft_io::figures::sample(&agent.pools, interval).await?,
            )?);
        }
        NodeWork::RetirePool { pool, is_retired } => {
            let pool = agent.pools.require(&pool)?.clone();
            blocking(move || pool.set_retired(is_retired)).await?;
        }
        NodeWork::RemovePool { pool } => agent.devices.remove(&pool).await?,
        NodeWork::FindDisk { pool } => return Ok(to_value(agent.devices.find_disk(&pool).await?)?),
        NodeWork::ReplaceDisk { pool, seen } => agent.devices.replace(&pool, seen).await?,
        other => bail!("this agent cannot do {other:?}"),
    }
    agent.pools.refresh();
    Ok(Value::Null)
}
