//! Gives a device pool up, at an administrator's request. Neither way writes to its disk.

use std::{fs, sync::Arc};

use anyhow::{Context, Result, ensure};
use croft_kube::task::blocking;
use croft_model::config::PoolType;
use croft_pool::{Pool, Standing};
use rustix::mount::{UnmountFlags, unmount};

use crate::{
    Devices,
    record::{Record, Records, State},
    survey::Depth,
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

    /// Forgets a pool whose disk is gone or erased. With `check_only`, only fails if that would.
    pub async fn forget(&self, name: &str, check_only: bool) -> Result<()> {
        let mut probes = self.probes.lock().await;
        let pool = self.device_pool(name)?;
        let records = Records::load(&self.config).await?;
        let record = records.of_pool(name).cloned();
        for device in self.survey(&mut probes, &[], Depth::Everything).await? {
            let holds_pool = device.mounted_as.as_deref() == Some(name)
                || record
                    .as_ref()
                    .is_some_and(|record| device.has_filesystem(record.filesystem));
            ensure!(
                !holds_pool,
                "{} still holds pool {name}; detach or erase it first",
                device.path().display()
            );
        }
        if check_only {
            return Ok(());
        }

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

    fn device_pool(&self, name: &str) -> Result<Arc<Pool>> {
        let pool = self.pools.require(name)?;
        ensure!(
            pool.settings().pool_type == PoolType::Device,
            "pool {name} is not of the type device; take it out of the chart's pools"
        );
        Ok(pool.clone())
    }
}
