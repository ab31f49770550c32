//! Deletes volumes, for a reason that the volume's record must bear out.
//!
//! The record is marked `deleting` first and removed last, so an interrupted deletion can always be
//! found and resumed.

use std::{
    thread,
    time::{Duration, Instant},
};

use croft_model::{
    clock::now,
    sync::lock,
    volume::{Amount, Record, State, VolumeId},
};
use croft_sys::{crash::Point, tree};

use crate::{
    Pool,
    disk::{Disk, VOLUMES},
    error::{Error, Fault, failed},
    kind::Kind,
};

/// How often a deleted volume's usage is read. The pauses double from 1 ms, and add up to 8 s.
const DRAIN_ATTEMPTS: u32 = 13;
/// How long a deletion waits for processes to close the volume's files. What is still charged after
/// that may be a neighbour's file with the volume's project ID, which would never go.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(60);

/// Why a volume is to be deleted. The pool checks the reason against the volume's record, under the
/// volume's lock.
#[derive(Clone, Debug)]
pub enum DeleteReason {
    /// The PV with this UID is Released, and its reclaim policy is Delete.
    Released(String),
    /// The PVC went away before the volume had a PV.
    Abandoned,
    /// The volume was kept for a time after its release, and that time is up. The value is the
    /// current time, in seconds since 1970.
    Expired(u64),
    /// An administrator asked. The value is the PV UID that the record had then.
    Purged(Option<String>),
    /// An earlier deletion was interrupted.
    Resumed,
    /// A CSI client asked, and no PV names the volume.
    Requested,
}

/// What to do about a request to delete a volume.
#[derive(Debug, PartialEq)]
enum Step {
    Delete,
    /// Delete the volume only if its directory is empty, since any file there is someone's data.
    DeleteIfEmpty,
    /// Keep the data, and start the time after which the volume expires.
    StartExpiry,
    /// Leave the volume alone. The text completes "volume X is kept, because".
    Refuse(&'static str),
}

/// Checks a reason for deletion against the volume's record.
fn plan(reason: &DeleteReason, record: &Record) -> Step {
    match reason {
        DeleteReason::Released(pv_uid) => {
            if record.pv_uid.as_ref() != Some(pv_uid) {
                Step::Refuse("it belongs to another PV")
            } else if record.keep_deleted_seconds.is_some() && record.state == State::Complete {
                Step::StartExpiry
            } else {
                Step::Delete
            }
        }
        DeleteReason::Abandoned => {
            if record.exposed {
                Step::Refuse("it has been in use")
            } else if record.has_content_from_croft() {
                Step::Delete
            } else {
                Step::DeleteIfEmpty
            }
        }
        DeleteReason::Expired(now) => match record.expires_at() {
            Some(expiry) if expiry <= *now => Step::Delete,
            _ => Step::Refuse("its time is not up"),
        },
        DeleteReason::Purged(pv_uid) if record.pv_uid == *pv_uid => Step::Delete,
        DeleteReason::Purged(_) => Step::Refuse("it belongs to another PV now"),
        DeleteReason::Resumed if record.state == State::Deleting => Step::Delete,
        DeleteReason::Resumed => Step::Refuse("it was never released"),
        DeleteReason::Requested if record.is_standalone() => Step::Delete,
        DeleteReason::Requested => Step::Refuse("it belongs to a claim or a PV"),
    }
}

impl Pool {
    /// Removes a volume's data, its quota and then its record. This may take long, and blocks only
    /// other work on this volume. If the volume is to be kept for a time after its release, the
    /// release only starts that time.
    pub fn delete(&self, id: &VolumeId, reason: &DeleteReason) -> Result<(), Error> {
        self.with_volume(id, |disk| {
            let Some(record) = disk.find_record(id)? else {
                return Ok(());
            };

            match plan(reason, &record) {
                Step::Delete => self.delete_now(disk, &record, reason),
                Step::DeleteIfEmpty => {
                    require_empty(disk, id)?;
                    self.delete_now(disk, &record, reason)
                }
                Step::StartExpiry => self.start_expiry(disk, record),
                Step::Refuse(problem) => Err(Fault::Kept(id.clone(), problem)),
            }
        })
    }

    fn start_expiry(&self, disk: &Disk, mut record: Record) -> Result<(), Fault> {
        Kind::of(&record).require_unmounted(disk)?;
        tracing::info!(
            audit = true,
            pool = self.name(),
            volume = %record.handle,
            "keeping a deleted volume"
        );

        // A repeated release must not put off the expiry.
        if record.deleted_at.is_none() {
            record.deleted_at = Some(now());
        }
        disk.save(&record)
    }

    /// Removes a volume whose deletion is decided. The caller holds the volume's lock.
    pub(crate) fn delete_now(
        &self,
        disk: &Disk,
        record: &Record,
        reason: &DeleteReason,
    ) -> Result<(), Fault> {
        let shares_project = || {
            let checked = self.require_own_project(disk, record);
            matches!(checked, Err(Fault::Twin { .. }))
        };
        match destroy_volume(disk, record) {
            // Another volume shares this project ID and owns the remaining usage. Keep its quota.
            Err(Fault::Draining(..)) if shares_project() => disk.remove_record(&record.handle)?,
            Err(Fault::Draining(id, used)) if self.has_drained_too_long(&record.handle) => {
                // The remains count as others' data, and no volume gets an ID that has any usage.
                tracing::warn!(
                    volume = %id,
                    project = record.project_id.0,
                    "{} and {} inodes elsewhere keep the project ID of this deleted volume",
                    used.bytes,
                    used.inodes
                );
                remove_limit_and_record(disk, record)?;
            }
            other => other?,
        }
        lock(&self.draining_since).remove(&record.handle);
        Point::DeleteRecordRemoved.reach();

        let pvc = &record.origin.claim;
        tracing::info!(
            audit = true,
            pool = self.name(),
            volume = %record.handle,
            claim = format!("{}/{}", pvc.namespace, pvc.name),
            size = %record.limit.bytes,
            warrant = ?reason,
            "deleted volume"
        );
        Ok(())
    }

    /// Returns true if the first call for this volume was [`DRAIN_TIMEOUT`] ago.
    fn has_drained_too_long(&self, id: &VolumeId) -> bool {
        let mut draining_since = lock(&self.draining_since);
        let since = draining_since.entry(id.clone());
        since.or_insert_with(Instant::now).elapsed() >= DRAIN_TIMEOUT
    }
}

/// Fails if the volume's directory exists and has anything in it.
fn require_empty(disk: &Disk, id: &VolumeId) -> Result<(), Fault> {
    if let Some(directory) = disk.open_directory(id)?
        && !directory.is_empty().map_err(failed(format!("list {id}")))?
    {
        return Err(Fault::Kept(id.clone(), "it holds data"));
    }
    Ok(())
}

/// Removes every trace of a volume, unless it is mounted. A crash leaves its record, in the state
/// `deleting`.
pub fn destroy_volume(disk: &Disk, record: &Record) -> Result<(), Fault> {
    Kind::of(record).require_unmounted(disk)?;
    // A record that reads as `deleting` is marked again, since a crash may have kept it unsynced.
    disk.mark_deleting(record)?;
    Point::DeleteMarked.reach();

    remove_data(disk, record)?;
    remove_limit_and_record(disk, record)
}

fn remove_limit_and_record(disk: &Disk, record: &Record) -> Result<(), Fault> {
    disk.apply_limit(record.project_id, Amount::default())?;
    Point::DeleteLimitCleared.reach();

    disk.remove_record(&record.handle)
}

/// Removes a volume's directory, and returns once nothing is charged to its project.
pub fn remove_data(disk: &Disk, record: &Record) -> Result<(), Fault> {
    let id = &record.handle;
    let remove_failed = || failed(format!("remove {VOLUMES}/{id}"));
    tree::remove(&disk.volumes, id.as_str()).map_err(remove_failed())?;
    // The directory must never outlast its record. On XFS, no later change can overtake this one.
    if !disk.filesystem.orders_metadata() {
        disk.volumes.sync().map_err(remove_failed())?;
    }
    Point::DeleteTreeRemoved.reach();

    wait_until_drained(disk, record)
}

/// Waits for the project's usage to reach zero. XFS frees unlinked files in the background, and the
/// volume keeps its limit and its project ID until then.
fn wait_until_drained(disk: &Disk, record: &Record) -> Result<(), Fault> {
    let mut used = Amount::default();
    for attempt in 0..DRAIN_ATTEMPTS {
        // Asking for the free space makes XFS start that background work.
        disk.statvfs()?;
        used = disk.quota(record.project_id)?.used;
        if used == Amount::default() {
            return Ok(());
        }
        thread::sleep(Duration::from_millis(1 << attempt));
    }
    Err(Fault::Draining(record.handle.clone(), used))
}

#[cfg(test)]
mod tests {
    use croft_model::{
        quantity::Bytes,
        volume::{Cloned, VolumeKind},
    };
    use rstest::rstest;

    use super::{DeleteReason::*, Step::*, *};
    use crate::testing::new_record;

    const PV_UID: &str = "pv-uid";

    /// Returns the record of a complete directory volume that has never had a PV.
    fn unused() -> Record {
        Record {
            state: State::Complete,
            ..new_record()
        }
    }

    fn unused_clone() -> Record {
        let cloned = Cloned {
            source: VolumeId::new("pvc-0").unwrap(),
            overhead: Bytes(0),
        };
        Record {
            cloned: Some(cloned),
            ..unused()
        }
    }

    fn bound() -> Record {
        Record {
            pv_uid: Some(PV_UID.into()),
            exposed: true,
            ..unused()
        }
    }

    /// Returns a bound volume that is to be kept for 60 seconds after its release.
    fn kept(deleted_at: Option<u64>) -> Record {
        Record {
            keep_deleted_seconds: Some(60),
            deleted_at,
            ..bound()
        }
    }

    fn deleting(record: Record) -> Record {
        Record {
            state: State::Deleting,
            ..record
        }
    }

    fn created_through_csi(record: Record) -> Record {
        Record {
            handle: VolumeId::new("csi-1").unwrap(),
            ..record
        }
    }

    #[rstest]
    #[case::own_pv(PV_UID, bound(), Delete)]
    #[case::other_pv("other", bound(), Refuse("it belongs to another PV"))]
    #[case::no_pv_recorded(PV_UID, unused(), Refuse("it belongs to another PV"))]
    #[case::to_be_kept(PV_UID, kept(None), StartExpiry)]
    #[case::already_being_kept(PV_UID, kept(Some(100)), StartExpiry)]
    #[case::to_be_kept_for_other_pv("other", kept(None), Refuse("it belongs to another PV"))]
    #[case::too_late_to_keep(PV_UID, deleting(kept(None)), Delete)]
    fn a_release_must_name_the_recorded_pv(
        #[case] pv_uid: &str,
        #[case] record: Record,
        #[case] expected: Step,
    ) {
        assert_eq!(plan(&Released(pv_uid.into()), &record), expected);
    }

    #[rstest]
    #[case::directory(unused(), DeleteIfEmpty)]
    #[case::block(Record { mode: VolumeKind::Block, ..unused() }, Delete)]
    #[case::isolated(Record { mode: VolumeKind::Image, ..unused() }, Delete)]
    #[case::clone(unused_clone(), Delete)]
    #[case::bound(bound(), Refuse("it has been in use"))]
    #[case::published(Record { exposed: true, ..unused_clone() }, Refuse("it has been in use"))]
    fn only_an_unused_volume_is_rolled_back(#[case] record: Record, #[case] expected: Step) {
        assert_eq!(plan(&Abandoned, &record), expected);
    }

    #[rstest]
    #[case::early(159, kept(Some(100)), Refuse("its time is not up"))]
    #[case::on_time(160, kept(Some(100)), Delete)]
    #[case::late(161, kept(Some(100)), Delete)]
    #[case::not_released(u64::MAX, kept(None), Refuse("its time is not up"))]
    #[case::not_to_be_kept(u64::MAX, bound(), Refuse("its time is not up"))]
    fn a_volume_expires_when_its_time_is_up(
        #[case] now: u64,
        #[case] record: Record,
        #[case] expected: Step,
    ) {
        assert_eq!(plan(&Expired(now), &record), expected);
    }

    #[rstest]
    #[case::same_pv(Some(PV_UID), bound(), Delete)]
    #[case::still_no_pv(None, unused(), Delete)]
    #[case::being_kept(Some(PV_UID), kept(Some(100)), Delete)]
    #[case::bound_since(None, bound(), Refuse("it belongs to another PV now"))]
    #[case::rebound_since(Some("other"), bound(), Refuse("it belongs to another PV now"))]
    #[case::unbound_since(Some(PV_UID), unused(), Refuse("it belongs to another PV now"))]
    fn a_purge_needs_the_pv_to_be_unchanged(
        #[case] pv_uid: Option<&str>,
        #[case] record: Record,
        #[case] expected: Step,
    ) {
        assert_eq!(plan(&Purged(pv_uid.map(Into::into)), &record), expected);
    }

    #[rstest]
    #[case::deleting(State::Deleting, Delete)]
    #[case::complete(State::Complete, Refuse("it was never released"))]
    #[case::creating(State::Creating, Refuse("it was never released"))]
    fn only_a_started_deletion_is_resumed(#[case] state: State, #[case] expected: Step) {
        assert_eq!(plan(&Resumed, &Record { state, ..bound() }), expected);
    }

    #[rstest]
    #[case::standalone(created_through_csi(unused()), Delete)]
    #[case::has_a_pv(created_through_csi(bound()), Refuse("it belongs to a claim or a PV"))]
    #[case::made_for_a_pvc(unused(), Refuse("it belongs to a claim or a PV"))]
    fn a_csi_client_deletes_only_its_own_volumes(#[case] record: Record, #[case] expected: Step) {
        assert_eq!(plan(&Requested, &record), expected);
    }
}
