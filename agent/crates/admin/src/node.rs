//! Carries out the administrator's requests about the node's disks and pools.

use anyhow::{Result, bail};
use croft_kube::task::blocking;
use croft_model::protocol::NodeWork;
use serde_json::{Value, to_value};

use crate::Admin;

/// Does the work, and returns its answer.
pub async fn execute(admin: &Admin, work: NodeWork) -> Result<Value> {
    match work {
        NodeWork::ListDisks { devices } => {
            return Ok(to_value(admin.devices.list(&devices).await?)?);
        }
        NodeWork::SampleIo { interval } => {
            return Ok(to_value(
                croft_io::figures::sample(&admin.pools, interval).await?,
            )?);
        }
        NodeWork::RetirePool { pool, is_retired } => {
            let pool = admin.pools.require(&pool)?.clone();
            blocking(move || pool.set_retired(is_retired)).await?;
        }
        NodeWork::RemovePool { pool } => admin.devices.remove(&pool).await?,
        NodeWork::FindDisk { pool } => return Ok(to_value(admin.devices.find_disk(&pool).await?)?),
        NodeWork::ReplaceDisk { pool, seen } => admin.devices.replace(&pool, seen).await?,
        other => bail!("this agent cannot do {other:?}"),
    }
    admin.pools.refresh();
    Ok(Value::Null)
}
