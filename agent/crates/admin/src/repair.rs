//! Carries out the administrator's requests about a damaged volume or a snapshot. Every function
//! here blocks.

use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use croft_model::{
    parameters::{self, Parameters},
    protocol::{Address, Rebuild, Repair, SnapshotWork},
};
use croft_monitor::Pools;
use croft_pool::Pool;

/// Does the repair, and has the monitors check the pools again.
pub fn execute(pools: &Pools, repair: Repair) -> Result<()> {
    match repair {
        Repair::RebuildRecord(rebuild) => rebuild_record(pools, *rebuild)?,
        Repair::PurgeDamaged(volume) => pool_of(pools, &volume)?.purge_damaged(&volume.handle)?,
        Repair::CheckPurgeDamaged(volume) => {
            pool_of(pools, &volume)?.check_purge_damaged(&volume.handle)?;
        }
        other => bail!("this agent cannot do {other:?}"),
    }
    pools.refresh();
    Ok(())
}

/// Like [`execute`], for a snapshot.
pub fn execute_on_snapshot(pools: &Pools, work: SnapshotWork) -> Result<()> {
    match work {
        SnapshotWork::PurgeSnapshot(address) => {
            pool_of(pools, &address)?.purge_snapshot(&address.handle)?;
        }
        other => bail!("this agent cannot do {other:?}"),
    }
    pools.refresh();
    Ok(())
}

fn rebuild_record(pools: &Pools, mut rebuild: Rebuild) -> Result<()> {
    let pool = pool_of(pools, &rebuild.volume)?;

    // The volume stays where it is, whichever pools its StorageClass names now.
    rebuild.parameters.remove("pool");
    let class = parameters::class_with(rebuild.parameters);
    let parameters = Parameters::of(&class, &["any"])?;

    let handle = rebuild.volume.handle;
    let request = parameters.request(handle, rebuild.size, rebuild.is_block, rebuild.origin);
    Ok(pool.rebuild_record(&request, parameters::sector_size(&class))?)
}

/// Like `Pools::at`, without reading the volume's record, which may be damaged.
fn pool_of<'a>(pools: &'a Pools, volume: &Address) -> Result<&'a Arc<Pool>> {
    let pool = pools.require(&volume.pool)?;
    let (_, found) = pool.identities()?;
    ensure!(
        found == Some(volume.pool_uuid),
        "pool {} has another disk now; look again",
        volume.pool
    );
    Ok(pool)
}
