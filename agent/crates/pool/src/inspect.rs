//! Answers questions about a pool or one of its volumes, without changing any volume.

use std::{collections::BTreeSet, path::PathBuf};

use croft_model::{
    location::LocatedVolume,
    quantity::Bytes,
    sync::lock,
    volume::{Amount, Record, VolumeId},
};
use croft_sys::mount::table::PoolMounts;
use rustix::fs;
use uuid::Uuid;

use crate::{
    Pool,
    admission::{Admission, Recount},
    disk::Disk,
    error::{Error, Fault, failed},
    kind::BackingFile,
    stray, xfs,
};

/// The usage of a complete volume.
pub struct VolumeStats {
    /// What the volume's project is charged.
    pub used: Amount,
    /// The limit in the volume's record.
    pub limit: Amount,
    /// The device and inode numbers of the volume's directory.
    pub directory: (u64, u64),
}

impl Pool {
    /// Fails if the pool could not take a new volume, for any reason other than lack of space.
    pub fn check(&self) -> Result<(), Error> {
        self.with_disk(|disk| {
            disk.check_readable()?;
            self.require_can_allocate(disk.filesystem)
        })
    }

    /// Returns the space that can still be allocated. Fails if the pool cannot take volumes.
    pub fn available(&self) -> Result<Bytes, Error> {
        self.read_available(Recount::Always)
    }

    /// Like [`available`](Self::available), and costs the same however many volumes there are. What
    /// they have written or deleted since the last [`status`](Self::status) counts as other data.
    pub fn estimate_available(&self) -> Result<Bytes, Error> {
        self.read_available(Recount::NeverWithLastUsage)
    }

    fn read_available(&self, recount: Recount) -> Result<Bytes, Error> {
        self.check()?;
        self.with_disk(|disk| {
            self.require_in_service()?;
            let ledger = Admission::lock(self, disk)?.read_ledger(recount)?;
            Ok(Bytes(ledger.available()))
        })
    }

    /// Returns the handle of every volume that has left any trace in the pool.
    pub fn handles(&self) -> Result<BTreeSet<VolumeId>, Error> {
        self.with_disk(Disk::handles)
    }

    /// Returns every readable record. Only those that have changed are read from the disk.
    pub fn records(&self) -> Result<Vec<Record>, Error> {
        self.with_disk(|disk| {
            let mut index = lock(&self.index);
            index.refresh(disk)?;
            Ok(index.records().cloned().collect())
        })
    }

    /// Finds a volume in any state, failing if the pool's UUID is not `expected_uuid`. `None` means
    /// that the right disk is present and has no trace of the volume.
    pub fn find(
        &self,
        id: &VolumeId,
        expected_uuid: Option<Uuid>,
    ) -> Result<Option<LocatedVolume>, Error> {
        self.with_disk(|disk| {
            if let Some(expected) = expected_uuid
                && expected != disk.uuid
            {
                let found = disk.uuid;
                return Err(Fault::Swapped { expected, found });
            }

            let record = disk.find_record(id)?;
            Ok(record.map(|record| self.located(disk, record)))
        })
    }

    /// Returns a volume's usage, from the counters of its project quota.
    pub fn volume_stats(&self, id: &VolumeId) -> Result<VolumeStats, Error> {
        self.with_disk(|disk| {
            let (record, directory) = disk.open_volume(id)?;
            self.require_in_project(disk, &record, &directory)?;
            if !disk.filesystem.counts_usage() {
                return Err(Fault::NotCounted);
            }

            let stat = fs::fstat(directory).map_err(failed(format!("inspect {id}")))?;
            Ok(VolumeStats {
                used: disk.quota(record.project_id)?.used,
                limit: record.limit,
                directory: (stat.st_dev, stat.st_ino),
            })
        })
    }

    /// Returns the numbers of the loop devices that serve a file-backed volume's current file.
    pub fn devices_of(&self, id: &VolumeId) -> Result<Vec<u64>, Error> {
        self.with_disk(|disk| {
            let (record, directory) = disk.open_volume(id)?;
            BackingFile::open(&record, &directory)?.device_numbers()
        })
    }

    /// Returns the number of an isolated volume's allocation groups, if growth has left it too many.
    pub fn excessive_groups_of(&self, id: &VolumeId) -> Result<Option<u32>, Error> {
        self.with_disk(|disk| {
            let (record, directory) = disk.open_volume(id)?;
            if !record.mode.is_isolated() {
                return Ok(None);
            }
            let file = BackingFile::open(&record, &directory)?;
            xfs::excessive_groups(file.as_file()).map_err(failed(format!("read the file of {id}")))
        })
    }

    /// Returns the paths in the pool of the files that belong to no volume.
    pub fn stray_files(&self) -> Result<Vec<PathBuf>, Error> {
        self.with_disk(stray::list)
    }

    /// Returns true if a volume is empty and mounted nowhere.
    pub fn is_idle(&self, id: &VolumeId) -> Result<bool, Error> {
        self.with_disk(|disk| {
            let (_, directory) = disk.open_volume(id)?;
            if !directory.is_empty().map_err(failed(format!("list {id}")))? {
                return Ok(false);
            }

            Ok(disk.mounts()?.of(id).next().is_none())
        })
    }

    /// Reads which of the pool's volumes are mounted, and where.
    pub fn mounts(&self) -> Result<PoolMounts, Error> {
        self.with_disk(Disk::mounts)
    }
}
