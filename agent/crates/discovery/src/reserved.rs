//! Says which devices are static discovery's, so that no pool formats one.

use anyhow::{Context, Result};
use croft_kube::task::blocking;
use croft_model::config::Config;
use croft_sys::block_device::BlockDevice;

use crate::{
    disk::Disk,
    record::{Records, State},
    scan::{matching_names, with_timeout},
    settings::{self, Settings},
};

/// The devices that discovery publishes or would publish, and those that may hold a tenant's data.
#[derive(Default)]
pub struct Reserved {
    listed: Vec<BlockDevice>,
    /// The identities of the disks that have had a PV since they were last cleaned.
    uncleaned: Vec<String>,
}

impl Reserved {
    /// Reads discovery's directories and records. It needs no API server, and no running discovery.
    pub async fn read(config: &Config) -> Result<Self> {
        let state_dir = config.on_host(&config.state_dir);
        let records = blocking(move || Records::load(&state_dir)).await?;
        let uncleaned = records.all().filter(|record| record.state != State::Clean);
        let mut reserved = Self {
            listed: Vec::new(),
            uncleaned: uncleaned.map(|record| record.identity.clone()).collect(),
        };

        let Some(directory) = config.discovery_dir.clone() else {
            return Ok(reserved);
        };
        let settings = blocking(move || Settings::parse(&settings::read(&directory)?)).await;
        for class in settings.context("cannot read its ConfigMap")?.classes {
            // Discovery's own scan may be at work under the directory's path.
            let key = class.mount_dir.join("*");
            let list = move || {
                let names = matching_names(&class)?;
                let paths = names.iter().map(|name| class.mount_dir.join(name));
                Ok(Vec::from_iter(
                    paths.filter_map(|path| BlockDevice::at(&path)),
                ))
            };
            reserved.listed.extend(with_timeout(&key, list).await?);
        }
        Ok(reserved)
    }

    /// Returns true if writing to this device could change one of discovery's.
    pub fn includes(&self, disk: &Disk) -> bool {
        let overlaps = |listed: &BlockDevice| {
            disk.covers(listed.0) || listed.whole().is_some_and(|whole| whole.0 == disk.device)
        };
        let is_recorded = |identity: &String| {
            *identity == disk.identity || (disk.whole.is_none() && disk.shares_drive_with(identity))
        };
        self.listed.iter().any(overlaps) || self.uncleaned.iter().any(is_recorded)
    }
}
