//! A pool on a sparse disk, which the agent serves in place of the lab's own while that is too small.

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::site::{OwnLab, Site};
use crate::api::text;
use crate::cluster::{Fault, Need};
use crate::disk::Disk;
use crate::process::Script;
use crate::{agent, progress, wait};

const NAME: &str = "bench";
const PATH: &str = "/mnt/bench";

/// The lab's own state folder would remember the pool, and refuse the next run's blank one.
fn state_dir(site: &Site<'_>) -> String {
    format!("/var/lib/{}", site.namespace)
}

async fn roll_out(site: &Site<'_>, lab: &OwnLab, values: &Value, nodes: &[String]) -> Result<()> {
    lab.installer.install(values).await?;
    agent::await_ready(&site.api, nodes).await
}

/// Does nothing where the lab's pool has these `bytes`, or where no disk can be plugged in.
pub async fn lend(site: &Site<'_>, bytes: u64) -> Result<()> {
    let able =
        |lab: &&OwnLab| bytes > Disk::pool().bytes && lab.cluster.lacks(Need::Machines).is_none();
    let Some(lab) = site.croft_lab().ok().filter(able) else {
        return Ok(());
    };
    site.has_spare_pool.set(true);
    let lend = async {
        // A run that was killed may have left its disk.
        lab.cluster.restore().await?;
        let disk = Disk {
            name: NAME.into(),
            bytes,
            path: PATH.into(),
            ..Disk::pool()
        };
        lab.cluster.inject(&site.node, Fault::AddDisk(disk)).await?;
        let pools = json!([{ "name": NAME, "type": "filesystem", "path": PATH }]);
        let values = json!({ "pools": pools, "stateDir": state_dir(site) });
        roll_out(site, lab, &values, std::slice::from_ref(&site.node)).await
    };
    progress::step(
        &format!("giving {} a pool of {} GiB", site.node, bytes >> 30),
        lend,
    )
    .await
}

/// A class of the spare pool, once the agent offers room there. With no spare pool, the run's usual class.
pub async fn class(site: &Site<'_>) -> Result<String> {
    if !site.has_spare_pool.get() {
        return Ok(site.class.clone());
    }
    let class = site.class_with(&json!({ "pool": NAME })).await?;
    let offered = || async {
        let offers = site.api.list("CSIStorageCapacity", "").await?;
        let has_room = |offer: &Value| {
            offer["storageClassName"] == class && !matches!(text(offer, "/capacity"), "" | "0")
        };
        ensure!(
            offers.iter().any(has_room),
            "the agent offers no room in the pool at {PATH}"
        );
        Ok(())
    };
    wait::until(site.patience(), offered).await?;
    Ok(class)
}

/// Puts the lab's own agent and disks back. The disk goes even if the rollout fails.
pub async fn take_back(site: &Site<'_>) -> Result<()> {
    let Some(lab) = site.lab.as_ref().filter(|_| site.has_spare_pool.take()) else {
        return Ok(());
    };
    let restore = async {
        let rolled_out = roll_out(site, lab, &json!({}), &lab.cluster.nodes()).await;
        lab.cluster.restore().await.and(rolled_out)?;
        for node in lab.cluster.nodes() {
            let forget = Script::new(
                r#"rm -rf --one-file-system -- "$1"; rmdir -- "$2" 2>/dev/null || true"#,
            );
            lab.cluster
                .run(&node, forget.args([&state_dir(site), PATH]))
                .await?;
        }
        Ok(())
    };
    progress::step("putting the lab's own pool back", restore).await
}
