//! Gives a directory volume that is nearly full blocks of its own, in place of shared ones.
//!
//! Overwriting a shared block takes a new block before the old one is freed, and XFS charges both
//! to the quota. So a volume that fills up after a clone or a snapshot could no longer overwrite
//! its own files. The pool has the space for this, since it has allocated both copies in full.

use std::io;

use croft_model::{
    quantity::Bytes,
    volume::{Amount, Record, State, VolumeId},
};
use croft_sys::copy;

use crate::{Error, Fault, Pool, disk::Disk, error::failed, kind::has_spare_quota};

/// The quota that replacing a range of blocks reserves is a few blocks, and far less than this.
const SWAP_QUOTA: u64 = 1 << 20;

/// Returns true if a volume that holds `used` is too full to share blocks, and may share some.
pub fn needs_unsharing(record: &Record, used: Amount) -> bool {
    record.state == State::Complete
        && record.sharing_mark().is_some()
        && !has_spare_quota(used, record.limit)
}

impl Pool {
    /// Replaces a volume's shared blocks with copies. This may take long, and changes no content,
    /// so it holds the volume's lock only briefly. A repeat finishes whatever is left.
    pub fn unshare(&self, id: &VolumeId) -> Result<(), Error> {
        // The lock makes sure that the copy which set this mark has ended.
        let marked = self.with_volume(id, |disk| disk.complete_record(id))?;
        let is_done = self.with_disk(|disk| {
            let retry = |swap: &dyn Fn() -> io::Result<bool>| {
                self.with_spare_quota(disk, id, swap)
                    .map_err(io::Error::other)?
            };
            copy::unshare(&disk.require_directory(id)?, &disk.records, &retry)
                .map_err(failed(format!("unshare the blocks of {id}")))
        })?;

        self.with_volume(id, |disk| {
            let mut record = disk.complete_record(id)?;
            if !is_done || record.sharing_mark() != marked.sharing_mark() {
                return Ok(());
            }
            record.clear_sharing_mark();
            disk.save(&record)
        })
    }

    /// Runs `work` while the volume's quota is a little higher. After a crash, the repair at the
    /// agent's start puts the limit back.
    fn with_spare_quota<T>(
        &self,
        disk: &Disk,
        id: &VolumeId,
        work: impl FnOnce() -> T,
    ) -> Result<T, Fault> {
        let _volume_lock = self.lock_volume(id)?;
        let record = disk.complete_record(id)?;
        self.require_own_project(disk, &record)?;

        let raised = Amount {
            bytes: Bytes(record.limit.bytes.0 + SWAP_QUOTA),
            ..record.limit
        };
        disk.apply_limit(record.project_id, raised)?;
        let outcome = work();
        disk.apply_limit(record.project_id, record.quota())?;
        Ok(outcome)
    }
}
