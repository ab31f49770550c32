//! Takes a disk up or gives a device pool up, at an administrator's request. Nothing here writes to
//! a disk.

use std::{fs, path::PathBuf, sync::Arc};

use anyhow::{Context, Result, bail, ensure};
use croft_kube::task::blocking;
use croft_model::{
    config::PoolType,
    names::{device_pool, entry_of},
};
use croft_pool::{Pool, Standing};
use rustix::mount::{UnmountFlags, unmount};
use uuid::Uuid;

use crate::{
    Devices,
    plan::{Content, Device},
    record::{Record, Records, State},
    survey::{self, Depth, Probes},
};

impl Devices {
    /// Unmounts and forgets a pool that is retired and empty.
    pub async fn remove(&self, name: &str) -> Result<()> {
        let _probes = self.probes.lock().await;
        let pool = self.device_pool(name)?;
        ensure!(
            pool.retirement().is_some(),
            "pool {name} is not retired; retire it first"
        );
        let has_pvs = self.pools.named_by_pvs().iter().any(|named| named == name);
        let records = Records::load(&self.config).await?;
        let record = records.of_pool(name).cloned();
        let point = self.target(name)?.point;

        let name = name.to_owned();
        blocking(move || {
            ensure!(
                !pool.probe(Pool::holds_data)? && !has_pvs,
                "pool {name} is not empty; kubectl croft volumes and kubectl croft snapshots list what it holds"
            );
            let record = record.with_context(|| format!("pool {name} has no disk"))?;
            // The next pass gives the pool its standing back, unless the record is changed.
            pool.update_standing(|_| Standing::Removed);
            unmount(&point, UnmountFlags::empty()).with_context(|| format!("cannot unmount pool {name}; try again"))?;
            records.save(&Record::new(record.filesystem, record.pool, record.identity, State::Removed))?;
            fs::remove_dir(&point).ok();
            tracing::info!(audit = true, pool = name, "removed a pool");
            Ok(pool.forget()?)
        })
        .await
    }

    /// Says what has become of the disk of a pool that is not mounted, and so what [`replace`] would
    /// do. Fails if that cannot be told, or if the disk may only be in use or locked.
    ///
    /// [`replace`]: Self::replace
    pub async fn find_disk(&self, name: &str) -> Result<Option<PathBuf>> {
        let mut probes = self.probes.lock().await;
        let found = self.search(&mut probes, name).await?;
        Ok(found.map(|(device, _)| device.paths[0].clone()))
    }

    /// Accepts the disk at `seen` as the pool's, or with `None` forgets a pool whose disk is gone.
    pub async fn replace(&self, name: &str, seen: Option<PathBuf>) -> Result<()> {
        let mut probes = self.probes.lock().await;
        let found = self.search(&mut probes, name).await?;
        ensure!(
            found.as_ref().map(|(device, _)| &device.paths[0]) == seen.as_ref(),
            "the node's disks have changed; look again"
        );
        let records = Records::load(&self.config).await?;
        if let Some((device, filesystem)) = found {
            tracing::info!(
                audit = true,
                pool = name,
                disk = device.identity,
                "accepted a disk"
            );
            let record = Record::new(filesystem, name.into(), device.identity, State::Formatted);
            return blocking(move || records.save(&record)).await;
        }

        let pool = self.device_pool(name)?;
        let record = records.of_pool(name).cloned();
        let point = self.target(name)?.point;
        blocking(move || {
            if let Some(record) = record {
                records.remove(&record)?;
            }
            fs::remove_dir(point).ok();
            tracing::info!(audit = true, pool = pool.name(), "forgot a pool");
            Ok(pool.forget()?)
        })
        .await
    }

    /// Returns the one unused disk that holds a pool, with the UUID of its filesystem.
    async fn search(&self, probes: &mut Probes, name: &str) -> Result<Option<(Device, Uuid)>> {
        self.target(name)?;
        let records = Records::load(&self.config).await?;
        let recorded = records
            .of_pool(name)
            .map(|record| record.identity.clone())
            .unwrap_or_default();
        let devices = self.survey(probes, &[], Depth::Everything).await?;

        let mut holders = Vec::new();
        let mut doubt = None;
        for device in devices {
            let path = device.paths[0].display().to_string();
            let number = device.number;
            let is_recorded = blocking(move || survey::open(number))
                .await
                .is_ok_and(|disk| disk.identity == recorded);
            ensure!(
                device.mounted_as.as_deref() != Some(name),
                "{path} is mounted as pool {name}; detach it first"
            );
            match device.content {
                Content::Pool {
                    filesystem,
                    is_finished: true,
                } if device_pool(entry_of(name), filesystem) == name => {
                    ensure!(
                        device.user.is_none() && device.objection.is_none(),
                        "{path} holds pool {name}, and is in use"
                    );
                    holders.push((device, filesystem));
                }
                Content::Unread | Content::Unknown(_) if is_recorded => {
                    doubt = Some(format!(
                        "{path} is the disk of pool {name}, and is in use or cannot be read; detach it first"
                    ));
                }
                Content::Other(layer @ ("LUKS" | "LVM")) if is_mapped(&recorded) => {
                    doubt = Some(format!(
                        "pool {name} may be on {path}, which holds {layer} and is not open; open, erase or detach that first"
                    ));
                }
                _ => {}
            }
        }
        ensure!(
            holders.len() <= 1,
            "several disks hold pool {name}; detach or erase the copies"
        );
        match (holders.pop(), doubt) {
            (None, Some(doubt)) => bail!(doubt),
            (holder, _) => Ok(holder),
        }
    }

    fn device_pool(&self, name: &str) -> Result<Arc<Pool>> {
        let pool = self.pools.require(name)?;
        ensure!(
            pool.settings().pool_type == PoolType::Device,
            "pool {name} is not of the type device; take it out of the chart's pools"
        );
        Ok(pool.clone())
    }
}

/// Returns true for the identity of a device that LUKS or LVM provides.
fn is_mapped(identity: &str) -> bool {
    identity.starts_with("device CRYPT-") || identity.starts_with("device LVM-")
}
