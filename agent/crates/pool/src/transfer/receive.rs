//! Allocates a copy, receives passes into it, and seals it. The sender decides neither the copy's
//! kind nor its size.

use std::{
    io,
    sync::{Mutex, atomic::AtomicU64},
};

use croft_model::{
    clock::now,
    location::LocatedVolume,
    quantity::Bytes,
    sync::lock,
    volume::{
        Amount, Arrival, Incoming, Origin, Record, Request, SectorSize, State, VolumeId,
        incoming_handle,
    },
};
use croft_stream::{Channel, Reply};
use croft_sys::{
    copy,
    crash::LaterPoint,
    dir::Dir,
    mirror::{self, Budget},
};
use uuid::Uuid;

use super::{Commit, Offer};
use crate::{
    Error, Fault, Pool,
    admission::Admission,
    create::create_directory,
    delete::remove_data,
    disk::Disk,
    error::{FaultClass, failed},
    kind::Kind,
    ledger::{holds_copy, with_copy_margin},
};

impl Pool {
    /// Allocates the copy for a move of `original` to this pool of `node`, or more space for it if
    /// the original has grown.
    pub fn expect_move(
        &self,
        original: &Record,
        transfer: Uuid,
        node: &str,
    ) -> Result<LocatedVolume, Error> {
        let request = Request {
            handle: incoming_handle(transfer),
            mode: original.mode,
            size: original.limit.bytes,
            bytes_per_inode: original.bytes_per_inode,
            ownership: original.ownership,
            keep_deleted_for: None,
            origin: Origin {
                node: node.into(),
                ..original.origin.clone()
            },
        };
        self.with_volume(&request.handle, |disk| {
            self.require_can_allocate(disk.filesystem)?;
            if disk.find_record(&original.handle)?.is_some() {
                let problem = "this pool has an earlier copy of it; purge that first";
                return Err(Fault::Kept(original.handle.clone(), problem));
            }

            let admission = Admission::lock(self, disk)?;
            let existing = disk.find_record(&request.handle)?;
            let mut record = match existing.clone() {
                Some(record) if record.incoming().is_none() => {
                    return Err(Fault::Deleting(record.handle));
                }
                Some(record) if record.limit.bytes >= request.size => record,
                Some(record) => {
                    let limit =
                        admission.admit(record.limit, request.size, request.bytes_per_inode)?;
                    Record { limit, ..record }
                }
                None => {
                    let mut record = admission.admit_new(&request, request.size)?;
                    // No pending PVC accounts for a move, so it would otherwise be rolled back.
                    record.exposed = true;
                    record.set_pvc_metadata(&original.pvc_metadata());
                    record
                        .set_incoming(Some(&Incoming::new(Arrival::Move, original.handle.clone())));
                    record
                }
            };
            record.follow_settings_of(original);
            if existing.as_ref() == Some(&record) {
                return Ok(self.located(disk, record));
            }
            disk.save(&record)?;
            drop(admission);
            LaterPoint::ReceiveRecordWritten.reach();
            Ok(self.located(disk, record))
        })
    }

    /// Allocates a clone or a restore of `source`, which another node is to send.
    pub fn expect_copy(&self, request: &Request, source: &VolumeId) -> Result<(), Error> {
        self.with_volume(&request.handle, |disk| {
            self.require_can_allocate(disk.filesystem)?;
            let mut record =
                self.find_or_allocate(disk, request, SectorSize::default(), Some(source))?;
            if record.state == State::Deleting {
                return Err(Fault::Deleting(record.handle));
            }
            if record.state == State::Creating && record.incoming().is_none() {
                record.clear_sharing_mark();
                record.set_incoming(Some(&Incoming::new(Arrival::Copy, request.handle.clone())));
                disk.save(&record)?;
                LaterPoint::FetchRecordWritten.reach();
            }
            Ok(())
        })
    }

    /// Receives one pass into an expected volume. A clone or a restore is then complete.
    pub fn receive(&self, id: &VolumeId, channel: &mut Channel) -> Result<(), Error> {
        let receive_failed = || failed(format!("receive volume {id}"));
        // The sender may first need a while to take a snapshot, so the lock is not held for this.
        let offer: Offer = channel
            .receive()
            .map_err(|error| self.error(receive_failed()(error)))?;

        self.with_volume(id, |disk| {
            let mut record = disk.require_record(id)?;
            let incoming = record
                .incoming()
                .filter(|incoming| incoming.sealed_at.is_none());
            let mut incoming = incoming.ok_or(Fault::Kept(id.clone(), "it expects no data"))?;
            require_match(&record, &offer)?;

            // The record must stop naming a pass before that pass's result is touched.
            let last_pass = incoming.last_pass.take();
            record.set_incoming(Some(&incoming));
            disk.save(&record)?;
            let has_last_pass =
                last_pass.is_some() && last_pass == offer.last_pass && disk.has_directory(id)?;

            let received = self.with_target(disk, &record, has_last_pass, |target, budget| {
                channel.reply(&Reply::Ready { has_last_pass })?;
                let used = mirror::receive(
                    target,
                    channel,
                    mirror::Origin::Tree,
                    budget,
                    &AtomicU64::new(0),
                )?;
                Ok((used, channel.receive()?))
            })?;
            match received.map_err(receive_failed())? {
                (_, Commit::Pass(this_pass)) => {
                    incoming.last_pass = Some(this_pass);
                    record.set_incoming(Some(&incoming));
                    disk.save(&record)?;
                }
                (Some(used), Commit::Seal) => {
                    record.set_sector_size(offer.sector_size);
                    seal(disk, &mut record, incoming, used)?;
                }
                (None, Commit::Seal) => {
                    return Err(Fault::Kept(
                        id.clone(),
                        "it was not compared with its source",
                    ));
                }
            }
            channel.reply(&Reply::Ok).map_err(receive_failed())
        })
    }

    /// Runs a pass into a volume that is being created, under a quota that leaves it some margin.
    /// The outer error is about the pool, and the inner one about the pass.
    pub(crate) fn with_target<T>(
        &self,
        disk: &Disk,
        record: &Record,
        has_last_pass: bool,
        pass: impl FnOnce(&Dir, Budget) -> io::Result<T>,
    ) -> Result<io::Result<T>, Fault> {
        // Creating the directory sets its owner, which a pass that builds on another would miss.
        let target = if has_last_pass {
            disk.require_directory(&record.handle)?
        } else {
            create_directory(disk, record)?
        };

        // For a moment, the copy can hold a file under both its old name and its new one.
        let loan = Mutex::new(None);
        let quota = with_copy_margin(record.quota());
        let make_room = || {
            let Ok(borrowed) = self.borrow_space(disk, record.limit.bytes.0) else {
                return false;
            };
            let raised = Amount {
                bytes: Bytes(quota.bytes.0 + borrowed.bytes),
                inodes: 2 * quota.inodes,
            };
            *lock(&loan) = Some(borrowed);
            disk.apply_limit(record.project_id, raised).is_ok()
        };

        disk.apply_limit(record.project_id, quota)?;
        let outcome = pass(
            &target,
            Budget::new(most_written(record)).with_room(&make_room),
        );
        drop(target);
        disk.apply_limit(record.project_id, record.quota())?;

        // What is stale may be what takes up the space, and would fail every further pass too.
        if outcome.as_ref().is_err_and(copy::is_out_of_space) {
            remove_data(disk, record)?;
        }
        Ok(outcome)
    }
}

/// Returns the most that one pass may write. A live pass can meet a directory volume's files at
/// different times, and so find more than the volume ever holds at once.
fn most_written(record: &Record) -> Amount {
    let limit = record.limit;
    if record.mode.is_file_backed() {
        return Amount { inodes: 1, ..limit };
    }
    Amount {
        bytes: Bytes(limit.bytes.0.saturating_mul(2)),
        inodes: limit.inodes.saturating_mul(2),
    }
}

fn require_match(record: &Record, offer: &Offer) -> Result<(), Fault> {
    let message = if offer.kind != record.mode {
        format!(
            "its source is of the kind {}, and it is of the kind {}; use the source's volumeMode and isolation",
            offer.kind.kind(),
            record.mode.kind()
        )
    } else if offer.size > record.limit.bytes {
        format!(
            "its source has {}, which is more than its {}",
            offer.size, record.limit.bytes
        )
    } else {
        return Ok(());
    };
    Err(Fault::other(
        FaultClass::Refused,
        format!("receive volume {}", record.handle),
        message,
    ))
}

/// Fails unless a volume's limits cover a tree that takes up `used`.
pub fn require_fits(record: &Record, used: Amount) -> Result<(), Fault> {
    if record.mode.is_file_backed() || holds_copy(record.limit, used) {
        return Ok(());
    }
    Err(Fault::TooSmall(
        record.handle.clone(),
        used.smallest_size(record.bytes_per_inode),
    ))
}

/// Durably records that a volume's data is whole. No pass changes it after this.
pub(super) fn seal(
    disk: &Disk,
    record: &mut Record,
    mut incoming: Incoming,
    used: Amount,
) -> Result<(), Fault> {
    require_fits(record, used)?;
    Kind::of(record).complete_arrival(&disk.require_directory(&record.handle)?)?;
    record.note_file_is_whole();

    if incoming.arrival == Arrival::Copy {
        record.state = State::Complete;
        record.set_incoming(None);
        disk.save(record)?;
        LaterPoint::FetchCompleted.reach();
    } else {
        incoming.sealed_at = Some(now());
        record.set_incoming(Some(&incoming));
        disk.save(record)?;
        LaterPoint::ReceiveSealed.reach();
    }
    Ok(())
}
