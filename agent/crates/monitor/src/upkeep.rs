//! The repairs that can take long, and so run beside a pool's checks.

use croft_model::{clock::now, volume::VolumeId};
use croft_pool::{Error, Pool, PoolStatus, SnapshotFigures, is_abandoned_archive, needs_unsharing};

/// One repair that the last check has found to be due.
pub enum Upkeep {
    /// Detach a volume's unused loop devices, and fill the holes in its file.
    BackingFile(VolumeId),
    /// Give a nearly full volume blocks of its own.
    SharedBlocks(VolumeId),
    /// Remove what a crash has left of a snapshot.
    UnfinishedSnapshot(VolumeId),
    /// Remove what an interrupted restore of an archive has left.
    AbandonedArchive(VolumeId),
}

impl Upkeep {
    /// Returns the repairs that a pool needs, with those first that pods may be waiting for.
    pub fn due(status: &PoolStatus, snapshots: &SnapshotFigures) -> Vec<Self> {
        let mut due = Vec::new();
        for (record, used) in &status.volumes {
            if used.is_some_and(|used| needs_unsharing(record, used)) {
                due.push(Self::SharedBlocks(record.handle.clone()));
            }
            if is_abandoned_archive(record, now()) {
                due.push(Self::AbandonedArchive(record.handle.clone()));
            }
        }
        due.extend(status.untidy.iter().cloned().map(Self::BackingFile));
        due.extend(
            snapshots
                .unfinished
                .iter()
                .cloned()
                .map(Self::UnfinishedSnapshot),
        );
        due
    }

    /// Does the repairs in order. This blocks.
    pub fn carry_out_all(repairs: &[Self], pool: &Pool) {
        for repair in repairs {
            if let Err(error) = repair.carry_out(pool) {
                // The repair is retried after every check, so a lasting failure would flood the log.
                tracing::debug!("{error}");
            }
        }
    }

    fn carry_out(&self, pool: &Pool) -> Result<(), Error> {
        match self {
            Self::BackingFile(id) => pool.repair(id).and_then(|()| pool.fill_holes(id)),
            Self::SharedBlocks(id) => pool.unshare(id),
            Self::UnfinishedSnapshot(id) => pool.delete_unfinished_snapshot(id),
            Self::AbandonedArchive(id) => pool.delete_abandoned_archive(id),
        }
    }
}
