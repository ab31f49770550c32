//! Detects that the host has started to use a device whose PV is still unclaimed.

use anyhow::Result;

use crate::{controller::Controller, disk::Disk, record::Record, scan::with_timeout, signature};

/// What a check finds on a device whose PV is Available.
struct DeviceCheck {
    /// Whether the PV must be deleted, whatever the sample is.
    is_used: bool,
    /// The device's sample, or `None` if the device was not read.
    sample: Option<String>,
}

impl DeviceCheck {
    /// Checks that nothing holds the device, and reads it if it was `written` since the last check.
    fn run(disk: &Disk, written: bool) -> Result<Self> {
        let is_claimed = disk.is_claimed();
        if is_claimed || !written {
            return Ok(Self {
                is_used: is_claimed,
                sample: None,
            });
        }

        let sample = disk.sample()?;
        // A signature at the start may be a cleaning command's, and a new one changes the sample.
        let is_used = match disk.signature() {
            Ok(found) => found.is_some_and(signature::is_kept_at_end),
            // The next attempt to publish the device reports the failure.
            Err(_) => true,
        };
        Ok(Self { is_used, sample })
    }
}

impl Controller {
    /// Returns true if the host has formatted, mounted or claimed a device since it was published.
    /// Otherwise, gives the record a sample for later checks if it has none.
    pub async fn check_host_use(&mut self, disk: &Disk, record: &Record) -> Result<bool> {
        if disk.is_filesystem() {
            return Ok(false);
        }

        // Reading only after a write lets an idle disk spin down.
        let write_count = disk.writes();
        let last_count = self.state.write_counts.get(&disk.identity);
        let written = write_count.is_none() || last_count != write_count.as_ref();

        let device = disk.clone();
        let check = with_timeout(&disk.path, move || DeviceCheck::run(&device, written)).await;
        let Ok(DeviceCheck { is_used, sample }) = check else {
            return Ok(false);
        };
        let sample_changed = sample.is_some() && record.sample.is_some() && sample != record.sample;
        if is_used || sample_changed {
            return Ok(true);
        }

        if record.sample.is_none() {
            let sampled = Record {
                sample,
                ..record.clone()
            };
            self.records.save(sampled).await?;
        }
        if let Some(count) = write_count {
            self.state.write_counts.insert(disk.identity.clone(), count);
        }
        Ok(false)
    }
}
