//! Takes snapshots.
//!
//! The record is written first, in the state `creating`, which reserves what the source holds and
//! some room for it to grow. Once the copy is durable, the record becomes `complete`, and reserves
//! only what the copy takes up. After a failure or a crash, the next attempt starts over.

use std::time::{Duration, SystemTime};

use croft_model::{
    quantity::Bytes,
    snapshot::{Snapshot, SnapshotRef},
    sync::lock,
    volume::{Amount, Cloned, Ownership, Record, Request, State, VolumeId, VolumeKind},
};
use croft_sys::{copy, crash::LaterPoint};

use super::{find, open_data};
use crate::{
    Pool,
    admission::Admission,
    copy_source::{Access, Copied, CopySource, Purpose},
    create::create_directory,
    delete::destroy_volume,
    disk::Disk,
    error::{Error, Fault, FaultClass, failed},
    kind::Kind,
    ledger::Ledger,
    project_ids,
};

const MIB: u64 = 1 << 20;

/// A limit reads back as it was set only if it is a whole number of blocks.
const LARGEST_BLOCK: u64 = 64 << 10;

/// Everything that a pool needs to take a snapshot.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct SnapshotRequest {
    /// The name that the snapshot will have in the pool.
    pub id: VolumeId,
    pub source: VolumeId,
    /// For how long the source's pods may be paused. Zero waits for an unmount instead.
    pub max_pause: Duration,
    /// The VolumeSnapshot that it is for.
    pub volume_snapshot: Option<SnapshotRef>,
}

impl SnapshotRequest {
    /// Asks for a snapshot that is for no VolumeSnapshot.
    pub fn new(id: VolumeId, source: VolumeId, max_pause: Duration) -> Self {
        Self {
            id,
            source,
            max_pause,
            volume_snapshot: None,
        }
    }
}

impl Pool {
    /// Takes a snapshot, which is durable on return. If it exists already, returns it as it is.
    pub fn take_snapshot(&self, request: &SnapshotRequest) -> Result<Snapshot, Error> {
        self.with_volume(&request.id, |disk| {
            if let Some(store) = disk.snapshots()?
                && let Some(earlier) = find(&store, &request.id)?
            {
                if earlier.is_ready() {
                    open_data(&store, &earlier)?;
                    return Ok(earlier);
                }
                destroy_volume(&store, &earlier.to_record())?;
            }

            self.require_can_allocate(disk.filesystem)?;
            let _source_lock = self.lock_volume(&request.source)?;
            let purpose = Purpose::Snapshot;
            let source = CopySource::open(disk, &request.source, disk, purpose, request.max_pause)?;
            self.snapshot_source(disk, request, &source)
        })
    }

    fn snapshot_source(
        &self,
        disk: &Disk,
        request: &SnapshotRequest,
        source: &CopySource,
    ) -> Result<Snapshot, Fault> {
        let used = Kind::of(&source.record).snapshot_size(source)?;
        let (store, mut snapshot) = self.reserve(disk, request, source, used)?;
        LaterPoint::SnapshotRecordWritten.reach();

        let filled = source
            .mark_as_sharing(disk)
            .and_then(|()| fill(&store, &snapshot.record, source, used));
        let (copied, size) = filled.map_err(|fault| {
            // If this fails too, the record stays, and the pool's monitor removes it.
            destroy_volume(&store, &snapshot.to_record()).ok();
            explain_growth(fault, source)
        })?;
        LaterPoint::SnapshotCopied.reach();

        mark_complete(&mut snapshot, &copied, size);
        store.apply_limit(snapshot.record.project_id, snapshot.record.limit)?;
        store.save(&snapshot.to_record())?;
        LaterPoint::SnapshotCompleted.reach();

        tracing::info!(
            pool = self.name(),
            snapshot = %request.id,
            volume = %request.source,
            paused_ms = snapshot.details.paused_milliseconds,
            "took snapshot"
        );
        Ok(snapshot)
    }

    /// Allocates the space for a snapshot, and writes its first record.
    pub(super) fn reserve(
        &self,
        disk: &Disk,
        request: &SnapshotRequest,
        source: &CopySource,
        used: Amount,
    ) -> Result<(Disk, Snapshot), Fault> {
        let can_grow_to = match source.access {
            Access::Unmounted => used,
            Access::Reflink | Access::Pause(..) => source.record.limit,
        };
        let admission = Admission::lock(self, disk)?;
        let ledger = admission.ledger()?;
        let limit = ledger
            .admit_snapshot(used, can_grow_to)
            .map_err(|needed| no_room(&request.source, needed, &ledger))?;

        let store = disk.make_snapshots()?;
        let mut index = lock(&self.snapshot_index);
        index.refresh(&store)?;
        let origin = &source.record.origin;
        let project = project_ids::find_free(&store, &mut index, &origin.claim.namespace)?;
        drop(index);

        let storage = Request {
            handle: request.id.clone(),
            mode: VolumeKind::Directory,
            size: limit.bytes,
            bytes_per_inode: source.record.bytes_per_inode,
            ownership: Ownership {
                permissions: 0o700,
                ..Ownership::default()
            },
            keep_deleted_for: None,
            origin: origin.clone(),
        };
        let mut record = Record::new(&storage, project, limit);
        record.cloned = Some(Cloned {
            source: request.source.clone(),
            overhead: ledger.measure_overhead(),
        });

        let snapshot = Snapshot::new(record, &source.record, request.volume_snapshot.clone());
        store.save(&snapshot.to_record())?;
        Ok((store, snapshot))
    }
}

/// Copies the source into the snapshot's new directory. Also returns what the copy takes up.
pub(super) fn fill(
    store: &Disk,
    record: &Record,
    source: &CopySource,
    used: Amount,
) -> Result<(Copied, Amount), Fault> {
    let directory = create_directory(store, record)?;
    let copied = Kind::of(&source.record).snapshot(source, used, &directory)?;
    let size = copy::usage(&directory).map_err(failed(format!("measure {}", record.handle)))?;
    Ok((copied, size))
}

fn mark_complete(snapshot: &mut Snapshot, copied: &Copied, size: Amount) {
    snapshot.record.state = State::Complete;
    snapshot.record.limit = Amount {
        // A limit of zero would mean no limit.
        bytes: size.bytes.max(Bytes(1)).round_up(LARGEST_BLOCK),
        inodes: size.inodes,
    };

    let since_1970 = copied.instant.duration_since(SystemTime::UNIX_EPOCH);
    let nanoseconds = since_1970.unwrap_or_default().as_nanos();
    let milliseconds = |pause: Duration| u64::try_from(pause.as_millis()).unwrap_or(u64::MAX);
    snapshot.details.taken_at = nanoseconds.try_into().unwrap_or(i64::MAX);
    snapshot.details.paused_milliseconds = copied.paused_for.map(milliseconds);
}

fn no_room(source: &VolumeId, needed: Bytes, ledger: &Ledger) -> Fault {
    let round_down = |bytes: u64| Bytes(bytes / MIB * MIB);
    let message = format!(
        "not enough space: the snapshot needs {needed}, and {} is available ({} in all, {} \
         promised to volumes and snapshots); delete snapshots or volumes, or grow the filesystem",
        round_down(ledger.available()),
        round_down(ledger.total.0),
        ledger.allocated().round_up(MIB),
    );
    Fault::other(
        FaultClass::NoSpace,
        format!("snapshot volume {source}"),
        message,
    )
}

/// Rewords the fault of a copy that ran out of its quota because its source was growing.
pub(super) fn explain_growth(fault: Fault, source: &CopySource) -> Fault {
    let is_live = !matches!(source.access, Access::Unmounted);
    match fault {
        Fault::Io { cause, .. } if is_live && copy::is_out_of_space(&cause) => Fault::other(
            FaultClass::Changing,
            format!("snapshot volume {} live", source.record.handle),
            "it outgrew the space that was reserved for the copy; if that goes on, make room in \
             the pool"
                .into(),
        ),
        other => other,
    }
}
