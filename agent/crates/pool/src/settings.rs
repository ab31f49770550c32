//! Changes what a user can change of an existing volume, besides its size.

use croft_model::volume::{IoLimits, Record, VolumeId};

use crate::{Error, Pool, transfer::being_moved};

impl Pool {
    /// Records a volume's VolumeAttributesClass and its limits. Returns the new record.
    pub fn set_io_limits(
        &self,
        id: &VolumeId,
        class: &str,
        limits: IoLimits,
    ) -> Result<Record, Error> {
        self.change_settings(id, |record| record.set_io_limits(class, limits))
    }

    /// Records for how long a volume is kept once it is deleted. Returns the new record.
    pub fn set_retention(&self, id: &VolumeId, seconds: u64) -> Result<Record, Error> {
        self.change_settings(id, |record| record.set_retention(seconds))
    }

    /// Calls `work` with a volume's record, which cannot change until that returns.
    pub fn with_record<T>(
        &self,
        id: &VolumeId,
        work: impl FnOnce(&Record) -> T,
    ) -> Result<T, Error> {
        self.with_volume(id, |disk| Ok(work(&disk.require_record(id)?)))
    }

    fn change_settings(
        &self,
        id: &VolumeId,
        change: impl FnOnce(&mut Record),
    ) -> Result<Record, Error> {
        self.with_volume(id, |disk| {
            let old = disk.complete_record(id)?;
            let mut record = old.clone();
            change(&mut record);
            if record == old {
                return Ok(record);
            }
            // The copy that is about to take over would lack the change.
            if record.fenced_by().is_some() {
                return Err(being_moved(&record, "change"));
            }
            disk.save(&record)?;
            Ok(record)
        })
    }
}
