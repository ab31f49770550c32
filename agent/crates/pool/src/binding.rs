//! Records which PV and PVC a volume belongs to.

use croft_model::volume::{ClaimRef, PvcMetadata, Record, VolumeId};
use croft_sys::crash::Point;

use crate::{Error, Pool, create::restore_completion};

impl Pool {
    /// Records the UID of the one PV whose release may delete the volume.
    pub fn adopt(&self, id: &VolumeId, pv_uid: &str) -> Result<(), Error> {
        self.with_volume(id, |disk| {
            restore_completion(disk, id)?;
            let record = with_pv(disk.require_record(id)?, pv_uid);
            disk.save_via(&record, Point::CreatePvUidStaged)
        })
    }

    /// Like [`adopt`](Self::adopt), for the PV that was just created for a new volume. Until the
    /// volume is published, a power cut may undo this, and the PV must then be adopted again.
    pub fn adopt_new(&self, id: &VolumeId, pv_uid: &str) -> Result<(), Error> {
        self.with_volume(id, |disk| {
            let record = with_pv(disk.require_record(id)?, pv_uid);
            disk.save_progress(&record, Point::CreatePvUidStaged)
        })
    }

    /// Records the labels and annotations of the volume's PVC, so that it can be undeleted.
    pub fn note_pvc_metadata(&self, id: &VolumeId, metadata: &PvcMetadata) -> Result<(), Error> {
        self.with_volume(id, |disk| {
            let mut record = disk.complete_record(id)?;
            record.set_pvc_metadata(metadata);
            disk.save(&record)
        })
    }

    /// Records the volume's current PVC and reclaim policy, so that a PV that is rebuilt from the
    /// record matches the PV that was lost.
    pub fn update_claim(
        &self,
        id: &VolumeId,
        claim: ClaimRef,
        reclaim_policy: String,
    ) -> Result<(), Error> {
        self.with_volume(id, |disk| {
            let mut record = disk.complete_record(id)?;
            record.origin.claim = claim;
            record.origin.reclaim_policy = reclaim_policy;
            record.deleted_at = None;
            disk.save(&record)
        })
    }
}

fn with_pv(record: Record, pv_uid: &str) -> Record {
    Record {
        pv_uid: Some(pv_uid.into()),
        exposed: true,
        deleted_at: None,
        ..record
    }
}
