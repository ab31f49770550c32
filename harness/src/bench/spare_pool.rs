//! A temporary pool on a sparse disk. The agent serves it in place of the lab's own pool while a
//! benchmark needs more space than that one has.

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::context::{BenchContext, LabAccess};
use crate::api::text;
use crate::cluster::{Capability, Fault};
use crate::disk::Disk;
use crate::process::Script;
use crate::{agent, progress, wait};

const POOL_NAME: &str = "bench";
const POOL_PATH: &str = "/mnt/bench";
/// Removes the state directory `$1`, and the mount point `$2` if that is empty.
const REMOVE_DIRS: &str = r#"rm -rf --one-file-system -- "$1"; rmdir -- "$2" 2>/dev/null || true"#;

/// Returns a state directory for this run alone. In the lab's usual one, the agent would record
/// the spare pool's UUID, and then refuse the blank pool of the next run.
fn state_dir(bench: &BenchContext<'_>) -> String {
    format!("/var/lib/{}", bench.namespace)
}

/// Installs the agent with these chart values, and waits until it is ready on `nodes`.
async fn roll_out_agent(
    bench: &BenchContext<'_>,
    access: &LabAccess,
    values: &Value,
    nodes: &[String],
) -> Result<()> {
    access.installer()?.install(values).await?;
    agent::await_ready(&bench.api, nodes).await
}

/// Switches the agent to a spare pool of `bytes`. Does nothing if the lab's own pool is large
/// enough, or if no disk can be added to the node.
pub async fn add_if_needed(bench: &BenchContext<'_>, bytes: u64) -> Result<()> {
    let Ok(access) = bench.require_croft_lab() else {
        return Ok(());
    };
    if bytes <= Disk::pool().bytes
        || access
            .cluster
            .why_unsupported(Capability::Machines)
            .is_some()
    {
        return Ok(());
    }

    // Set this first, so that `remove` also undoes an attempt that failed halfway.
    bench.has_spare_pool.set(true);
    let description = format!("giving {} a pool of {} GiB", bench.node, bytes >> 30);
    progress::step(&description, add(bench, access, bytes)).await
}

async fn add(bench: &BenchContext<'_>, access: &LabAccess, bytes: u64) -> Result<()> {
    // An earlier run that was killed may have left its disk attached.
    access.cluster.restore().await?;

    let add_disk = Fault::AddDisk(Disk {
        name: POOL_NAME.into(),
        bytes,
        path: POOL_PATH.into(),
        ..Disk::pool()
    });
    access.cluster.inject(&bench.node, add_disk).await?;

    let values = json!({
        "pools": [{ "name": POOL_NAME, "type": "filesystem", "path": POOL_PATH }],
        "stateDir": state_dir(bench),
    });
    roll_out_agent(bench, access, &values, std::slice::from_ref(&bench.node)).await
}

/// Creates a StorageClass for the spare pool, waits until the agent publishes capacity for it, and
/// returns its name. With no spare pool, returns the run's usual StorageClass.
pub async fn storage_class(bench: &BenchContext<'_>) -> Result<String> {
    if !bench.has_spare_pool.get() {
        return Ok(bench.class.clone());
    }
    let parameters = json!({ "pool": POOL_NAME });
    let class = bench.create_class_with(&parameters).await?;

    let check_capacity = || async {
        let capacities = bench.api.list("CSIStorageCapacity", "").await?;
        let has_space = capacities
            .iter()
            .filter(|capacity| capacity["storageClassName"] == class)
            .any(|capacity| !matches!(text(capacity, "/capacity"), "" | "0"));
        ensure!(
            has_space,
            "the agent offers no room in the pool at {POOL_PATH}"
        );
        Ok(())
    };
    wait::until(bench.timeout(), check_capacity).await?;
    Ok(class)
}

/// Restores the lab's own agent configuration and disks, if a spare pool was added.
pub async fn remove(bench: &BenchContext<'_>) -> Result<()> {
    let Some(access) = &bench.lab else {
        return Ok(());
    };
    let had_spare_pool = bench.has_spare_pool.take();
    if !had_spare_pool {
        return Ok(());
    }
    let restore = restore_lab(bench, access);
    progress::step("putting the lab's own pool back", restore).await
}

async fn restore_lab(bench: &BenchContext<'_>, access: &LabAccess) -> Result<()> {
    let cluster = &access.cluster;
    let rollout_result = roll_out_agent(bench, access, &json!({}), &cluster.nodes()).await;
    // Remove the disk even if the rollout failed.
    cluster.restore().await?;
    rollout_result?;

    for node in cluster.nodes() {
        let script = Script::new(REMOVE_DIRS).args([&state_dir(bench), POOL_PATH]);
        cluster.run(&node, script).await?;
    }
    Ok(())
}
