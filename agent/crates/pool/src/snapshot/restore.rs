//! Creates a volume from a snapshot.

use croft_model::{
    capacity::MIN_UNIT,
    location::LocatedVolume,
    snapshot::Details,
    volume::{Request, VolumeId, VolumeKind},
};

use super::{open_data, require_ready};
use crate::{
    Pool,
    copy_source::{Access, CopySource, Purpose, can_reflink},
    error::{Error, Fault, FaultClass},
};

impl Pool {
    /// Like [`create`](Self::create), with the content of the snapshot `id` in `snapshot_pool`.
    pub fn restore_snapshot(
        &self,
        request: &Request,
        snapshot_pool: &Self,
        id: &VolumeId,
    ) -> Result<LocatedVolume, Error> {
        self.create_copy(request, snapshot_pool, id, |source_disk, disk| {
            let (store, snapshot) = require_ready(source_disk, id)?;
            if let Some(message) = mismatch(request, &snapshot.details) {
                let action = format!("restore snapshot {id}");
                return Err(Fault::other(FaultClass::Refused, action, message));
            }

            Ok(CopySource {
                directory: open_data(&store, &snapshot)?,
                record: snapshot.as_volume(),
                can_reflink: can_reflink(source_disk, disk)?,
                access: Access::Unmounted,
                purpose: Purpose::Restore,
            })
        })
    }
}

/// Returns why the requested volume cannot hold a snapshot, if it cannot.
fn mismatch(request: &Request, snapshot: &Details) -> Option<String> {
    if request.mode != snapshot.kind {
        let remedy = match snapshot.kind {
            VolumeKind::Directory => "volumeMode Filesystem and a StorageClass without isolation",
            VolumeKind::Image => "volumeMode Filesystem and a StorageClass with isolation: image",
            VolumeKind::Block => "volumeMode Block",
        };
        return Some(format!(
            "it is of the kind {}, and this claim asks for {}; use {remedy}",
            snapshot.kind.kind(),
            request.mode.kind()
        ));
    }

    (request.size.round_up(MIN_UNIT) < snapshot.size).then(|| {
        format!(
            "a volume of {} would be smaller than its source was; ask for at least {}",
            request.size, snapshot.size
        )
    })
}
