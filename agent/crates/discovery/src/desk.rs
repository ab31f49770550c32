//! Where discovery lists the disks that it withholds, and takes an administrator's word to clean one.

use croft_model::protocol::Withheld;
use std::{collections::BTreeMap, path::Path, sync::Mutex, time::Duration};

use anyhow::{Context, Result, ensure};
use tokio::{sync::oneshot, time::timeout};

use super::{
    Discovery,
    disk::Disk,
    pv,
    record::{FORMAT, Record, State},
    scan::bounded,
    settings::Class,
};
use croft_model::{quantity::Bytes, sync::lock};

const PATIENCE: Duration = Duration::from_secs(30);

/// Both maps go by the disk's identity.
#[derive(Default)]
pub struct WithheldDisks {
    withheld: Mutex<BTreeMap<String, Withheld>>,
    orders: Mutex<BTreeMap<String, oneshot::Sender<Result<()>>>>,
}

impl WithheldDisks {
    pub fn withheld(&self) -> Vec<Withheld> {
        lock(&self.withheld).values().cloned().collect()
    }

    /// An order that discovery does not take up in time lapses, so that it cannot strike later.
    pub async fn clean(&self, identity: String) -> Result<()> {
        ensure!(
            lock(&self.withheld).contains_key(&identity),
            "the {identity} is not withheld"
        );
        let (order, answer) = oneshot::channel();
        lock(&self.orders).insert(identity.clone(), order);
        let answer = timeout(PATIENCE, answer).await.ok().and_then(Result::ok);
        answer.with_context(|| format!("discovery did not get to the {identity}; try again"))?
    }

    /// Forgets the disks that no longer wait for a PV.
    pub(super) fn retain(&self, waits: impl Fn(&String) -> bool) {
        lock(&self.withheld).retain(|identity, _| waits(identity));
    }
}

impl Discovery<'_> {
    pub(super) fn list_withheld(
        &self,
        path: &Path,
        class: &Class,
        disk: &Disk,
        error: &anyhow::Error,
    ) {
        let (volume, identity) = (
            pv::name(path, &self.agent.node.name, &class.name),
            disk.identity.clone(),
        );
        let listed = Withheld {
            volume,
            path: path.into(),
            identity,
            size: Bytes(disk.size),
            reason: format!("{error:#}"),
        };
        lock(&self.desk.withheld).insert(disk.identity.clone(), listed);
    }

    /// For a disk that has no PV and no rival. An order counts as a release, so cleaning survives a restart.
    /// Returns whether there was one.
    pub(super) async fn take_order(&mut self, path: &Path, class: &Class, disk: &Disk) -> bool {
        let order = lock(&self.desk.orders).remove(&disk.identity);
        let Some(order) = order.filter(|order| !order.is_closed()) else {
            return false;
        };
        let (volume, identity) = (
            pv::name(path, &self.agent.node.name, &class.name),
            disk.identity.clone(),
        );
        let (copy, kubelet, name) = (
            disk.clone(),
            self.agent.config.kubelet_dir.clone(),
            volume.clone(),
        );
        let release = async {
            ensure!(
                !class.block || disk.root.is_none(),
                "it is a filesystem, in a class for block devices"
            );
            bounded(&disk.path, move || copy.check_idle(&kubelet, &name)).await?;
            let state = State::Released;
            self.records
                .save(Record {
                    format: FORMAT,
                    identity,
                    state,
                    volume,
                    uid: None,
                    claim: None,
                    sample: None,
                })
                .await?;
            tracing::info!(audit = true, path = %path.display(), "purging the {}", disk.identity);
            Ok(())
        };
        order
            .send(
                release
                    .await
                    .with_context(|| format!("cannot clean {}", path.display())),
            )
            .ok();
        true
    }
}
