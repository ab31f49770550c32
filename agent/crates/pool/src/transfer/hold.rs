//! Keeps new pods off a volume that is being moved. Pods that have it mounted are not affected.

use std::collections::BTreeSet;

use croft_model::{
    clock::now,
    protocol::HoldLevel,
    volume::{Hold, Record, VolumeId},
};
use croft_sys::{crash::LaterPoint, mount::table::Mount};
use uuid::Uuid;

use crate::{Error, Fault, Pool, disk::Disk, error::FaultClass, kind::Kind};

/// A brief hold lasts for one to two times this many seconds, so that renewing it seldom writes.
const BRIEF_SECONDS: u64 = 30;

/// Returns the fault for an `action`, such as "mount", that a hold forbids.
pub fn being_moved(record: &Record, action: &str) -> Fault {
    let claim = &record.origin.claim;
    let message = format!(
        "it is being moved; if kubectl croft move has stopped, run it again, or go back with \
         kubectl croft move -n {} {} --abort",
        claim.namespace, claim.name
    );
    Fault::other(
        FaultClass::Busy,
        format!("{action} volume {}", record.handle),
        message,
    )
}

impl Pool {
    /// Holds a volume for the move `transfer`. Returns its record, and the UIDs of the pods that
    /// have it mounted.
    pub fn hold(
        &self,
        id: &VolumeId,
        transfer: Uuid,
        level: HoldLevel,
    ) -> Result<(Record, Vec<Uuid>), Error> {
        self.with_volume(id, |disk| {
            let mut record = disk.complete_record(id)?;
            match record.fenced_by() {
                Some(holder) if holder == transfer => return Ok((record, Vec::new())),
                Some(_) => return Err(being_moved(&record, "move")),
                None => {}
            }

            let lasts =
                |hold: Hold| hold.transfer == transfer && hold.until > Some(now() + BRIEF_SECONDS);
            if level == HoldLevel::Fenced && is_unmounted(disk, &record)? {
                record.set_hold(Some(Hold::new(transfer, None)));
                disk.save(&record)?;
                LaterPoint::SendFenced.reach();
            } else if level != HoldLevel::None && !record.hold().is_some_and(lasts) {
                record.set_hold(Some(Hold::new(transfer, Some(now() + 2 * BRIEF_SECONDS))));
                disk.save(&record)?;
                LaterPoint::HoldRecorded.reach();
            }

            let pods: BTreeSet<_> = disk.mounts()?.of(id).filter_map(Mount::pod).collect();
            Ok((record, pods.into_iter().collect()))
        })
    }

    /// Lifts the hold of the move `transfer`. The caller must know that its copy is not writable.
    pub fn release_hold(&self, id: &VolumeId, transfer: Uuid) -> Result<(), Error> {
        self.with_volume(id, |disk| match disk.find_record(id)? {
            Some(mut record) if record.hold().is_some_and(|hold| hold.transfer == transfer) => {
                record.set_hold(None);
                disk.save(&record)
            }
            _ => Ok(()),
        })
    }
}

fn is_unmounted(disk: &Disk, record: &Record) -> Result<bool, Fault> {
    match Kind::of(record).require_unmounted(disk) {
        Err(Fault::Mounted(..)) => Ok(false),
        other => other.map(|()| true),
    }
}
