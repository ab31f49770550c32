//! Sends a volume: pass by pass for a move, and at once for a copy on another node.

use std::{io, sync::atomic::AtomicU64, time::Duration};

use croft_model::{
    quantity::Bytes,
    volume::{Amount, Record, VolumeId},
};
use croft_stream::{Channel, Reply};
use croft_sys::{
    copy,
    crash::LaterPoint,
    dir::Dir,
    mirror::{self, Baseline, Pass, SEGMENT_BYTES, Shadow, require_ok},
};
use uuid::Uuid;

use super::{Commit, Offer};
use crate::{
    Error, Fault, Pool, Progress,
    copy_source::{CopySource, Purpose},
    disk::Disk,
    error::failed,
    kind::{Kind, can_share},
    ledger::SCRATCH_PROJECT,
    loan::Loan,
};

/// What the source of a move remembers between its passes. Dropping it frees all that it holds.
#[derive(Default)]
pub struct Departure {
    last_pass: Option<Uuid>,
    baseline: Option<Baseline>,
    /// The space for the blocks that pods overwrite while the baseline shares them.
    loan: Option<Loan>,
    /// What the volume held at the last live pass.
    used: Option<Amount>,
}

/// What a copy on another node is made from.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Original {
    /// A volume, and for how long its pods may be paused.
    Volume(VolumeId, Duration),
    Snapshot(VolumeId),
}

impl Pool {
    /// Sends one pass of a move, while pods may use the volume.
    pub fn send_live(
        &self,
        id: &VolumeId,
        departure: &mut Departure,
        channel: &mut Channel,
        progress: &Progress,
    ) -> Result<(), Error> {
        self.with_disk(|disk| {
            let (record, directory) = disk.open_volume(id)?;
            let used = measure(&record, &directory)?;
            departure.used = Some(used);
            let mut baseline = self.live_baseline(disk, &record, used, departure)?;
            let is_sharing = baseline.has_shadow();

            let done = progress.start_stage("copying", used.bytes);
            let offer = Offer::of(&record, departure.last_pass.take());
            let this_pass = Uuid::new_v4();
            send_tree(&directory, channel, &offer, &mut baseline, Pass::Live, done)
                .and_then(|()| require_ok(channel.ask(&Commit::Pass(this_pass))?))
                .map_err(send_failed(id))?;

            // The pool's monitor may have unshared the volume meanwhile, and cleared its mark.
            if is_sharing {
                self.mark_as_sharing(disk, id)?;
            }
            departure.last_pass = Some(this_pass);
            departure.baseline = Some(baseline);
            Ok(())
        })
    }

    /// Sends the last pass of the move `transfer`, which must have fenced the volume.
    pub fn send_final(
        &self,
        id: &VolumeId,
        transfer: Uuid,
        departure: Departure,
        channel: &mut Channel,
        progress: &Progress,
    ) -> Result<(), Error> {
        self.with_disk(|disk| {
            let (record, directory) = disk.open_volume(id)?;
            self.require_fenced(disk, id, transfer)?;
            let used = departure
                .used
                .map_or_else(|| measure(&record, &directory), Ok)?;

            let done = progress.start_stage("copying the last changes", used.bytes);
            let offer = Offer::of(&record, departure.last_pass);
            let mut baseline = departure
                .baseline
                .unwrap_or_else(|| Baseline::new(false, None));
            send_tree(
                &directory,
                channel,
                &offer,
                &mut baseline,
                Pass::Final,
                done,
            )
            .map_err(send_failed(id))?;
            LaterPoint::SendFinished.reach();

            // The lock is not held during the pass, so a deletion or an abort may have come between.
            self.require_fenced(disk, id, transfer)?;
            channel
                .ask(&Commit::Seal)
                .and_then(require_ok)
                .map_err(send_failed(id))
        })
    }

    /// Sends one instant of a volume or a snapshot, for a clone or a restore on another node.
    pub fn send_copy(&self, original: &Original, channel: &mut Channel) -> Result<(), Error> {
        let (Original::Volume(id, _) | Original::Snapshot(id)) = original;
        let mut send = |record: &Record, directory: &Dir, _| {
            let offer = Offer::of(record, None);
            let mut baseline = Baseline::new(false, None);
            send_tree(
                directory,
                channel,
                &offer,
                &mut baseline,
                Pass::Final,
                &AtomicU64::new(0),
            )
            .and_then(|()| require_ok(channel.ask(&Commit::Seal)?))
            .map_err(send_failed(id))
        };
        match *original {
            Original::Volume(_, max_pause) => {
                self.with_instant(id, Purpose::Clone, max_pause, &mut send)
            }
            Original::Snapshot(_) => self.with_snapshot_data(id, &mut send),
        }
    }

    /// Returns the last pass's baseline, or a new one. It reflinks large files only while the
    /// volume can afford to share its blocks.
    fn live_baseline(
        &self,
        disk: &Disk,
        record: &Record,
        used: Amount,
        departure: &mut Departure,
    ) -> Result<Baseline, Fault> {
        let may_share = disk.has_reflinks()? && can_afford_sharing(disk, record, used);
        let mut baseline = match departure.baseline.take() {
            Some(baseline) => baseline,
            None => {
                departure.loan = None;
                let shadow = if may_share {
                    self.new_shadow(disk, used, departure)?
                } else {
                    None
                };
                // A loop device need not set its file's `ctime`, and nor need other filesystems
                // for a write through a mapping.
                let trusts_times =
                    !record.mode.is_file_backed() && disk.filesystem.type_name().is_some();
                Baseline::new(trusts_times, shadow)
            }
        };

        if may_share && baseline.has_shadow() {
            self.mark_as_sharing(disk, &record.handle)?;
        } else {
            baseline.drop_shadow();
            departure.loan = None;
        }
        Ok(baseline)
    }

    /// Returns `None` if the pool is too full for a scratch file. The passes then use checksums.
    fn new_shadow(
        &self,
        disk: &Disk,
        used: Amount,
        departure: &mut Departure,
    ) -> Result<Option<Shadow>, Fault> {
        let with_growth = used.bytes.0 + used.bytes.0 / 4 + 2 * SEGMENT_BYTES;
        let loan = self.borrow_space(disk, with_growth)?;
        let shadow = Shadow::new(&disk.records, SCRATCH_PROJECT, loan.bytes).ok();
        departure.loan = Some(loan);
        Ok(shadow)
    }

    fn mark_as_sharing(&self, disk: &Disk, id: &VolumeId) -> Result<(), Fault> {
        let _volume_lock = self.lock_volume(id)?;
        let mut record = disk.complete_record(id)?;
        if record.mode.is_file_backed() {
            return Ok(());
        }
        record.set_sharing_mark();
        disk.save(&record)
    }

    fn require_fenced(&self, disk: &Disk, id: &VolumeId, transfer: Uuid) -> Result<(), Fault> {
        let _volume_lock = self.lock_volume(id)?;
        let record = disk.complete_record(id)?;
        if record.fenced_by() != Some(transfer) {
            return Err(Fault::Kept(id.clone(), "this move has not fenced it"));
        }
        Kind::of(&record).require_unmounted(disk)
    }
}

/// A backing file's quota has room for overwriting shared blocks. A directory's may not.
fn can_afford_sharing(disk: &Disk, record: &Record, used: Amount) -> bool {
    if record.mode.is_file_backed() {
        return true;
    }
    // Allowing a pause has the pods looked up, whose mappings count. Nothing is paused.
    CopySource::open(disk, &record.handle, disk, Purpose::Clone, Duration::MAX)
        .and_then(|source| can_share(&source, used, record.limit))
        .unwrap_or(false)
}

/// Returns about how much data a volume holds.
fn measure(record: &Record, directory: &Dir) -> Result<Amount, Fault> {
    let measured = match Kind::of(record).open_file(directory)? {
        Some(file) => copy::data_bytes(file.as_file()).map(|bytes| Amount {
            bytes: Bytes(bytes),
            inodes: 1,
        }),
        None => copy::usage(directory),
    };
    measured.map_err(failed(format!("read volume {}", record.handle)))
}

fn send_tree(
    directory: &Dir,
    channel: &mut Channel,
    offer: &Offer,
    baseline: &mut Baseline,
    pass: Pass,
    done: &AtomicU64,
) -> io::Result<()> {
    let Reply::Ready { has_last_pass } = channel.ask(offer)? else {
        return Err(Reply::unexpected());
    };
    if !has_last_pass || offer.last_pass.is_none() {
        baseline.forget();
    }
    mirror::send(directory, channel, baseline, pass, done)
}

fn send_failed(id: &VolumeId) -> impl FnOnce(io::Error) -> Fault {
    failed(format!("send volume {id}"))
}
