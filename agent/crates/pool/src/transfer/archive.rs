//! Exports one instant of a volume as frames, and fills a new volume from frames. The plugin turns
//! those into an archive, and back.

use std::{io, sync::atomic::AtomicU64, time::Duration};

use croft_model::{
    clock::now,
    location::LocatedVolume,
    protocol::Exported,
    volume::{Arrival, Incoming, Record, Request, SectorSize, State, VolumeId},
};
use croft_stream::Channel;
use croft_sys::{
    copy,
    dir::Dir,
    mirror::{self, Baseline, Budget, Origin, Pass},
};

use super::receive::seal;
use crate::{
    Error, Fault, Pool, admission::Admission, copy_source::Purpose, create::create_directory,
    delete::destroy_volume, disk::Disk, error::failed, kind::Kind, ledger::with_copy_margin,
};

/// For how long an unpacked volume waits for its plugin, which may have been interrupted.
const SEALED_SECONDS: u64 = 24 * 3600;

/// Returns true if nothing will complete this volume, unless it is being unpacked right now.
pub fn is_abandoned_archive(record: &Record, now: u64) -> bool {
    record.incoming().is_some_and(|incoming| {
        incoming.arrival == Arrival::Archive
            && incoming
                .sealed_at
                .is_none_or(|time| time + SEALED_SECONDS <= now)
    })
}

impl Pool {
    /// Takes one instant of a volume, tells `announce` what that is, and sends its files.
    pub fn export(
        &self,
        id: &VolumeId,
        max_pause: Duration,
        announce: &mut dyn FnMut(Exported) -> io::Result<()>,
        channel: &mut Channel,
    ) -> Result<(), Error> {
        let mut send = |record: &Record, directory: &Dir, used| {
            let files = Kind::of(record).open_files(directory)?;
            let mut baseline = Baseline::new(false, None);
            announce(Exported::new(record, used))
                .and_then(|()| {
                    mirror::send(
                        &files,
                        channel,
                        &mut baseline,
                        Pass::Export,
                        &AtomicU64::new(0),
                    )
                })
                .map_err(failed(format!("export volume {id}")))
        };
        self.with_instant(id, Purpose::Export, max_pause, &mut send)
    }

    /// Fills a new volume, which [`complete_unpacked`](Self::complete_unpacked) then makes usable.
    /// A failure leaves nothing.
    pub fn unpack(
        &self,
        request: &Request,
        sector_size: SectorSize,
        channel: &mut Channel,
    ) -> Result<LocatedVolume, Error> {
        self.with_volume(&request.handle, |disk| {
            self.require_can_allocate(disk.filesystem)?;
            if disk.find_record(&request.handle)?.is_some() {
                return Err(Fault::Kept(request.handle.clone(), "it exists already"));
            }

            let admission = Admission::lock(self, disk)?;
            let incoming = Incoming::new(Arrival::Archive, request.handle.clone());
            let mut record = admission.admit_new(request, request.size)?;
            // No pending PVC accounts for it, so it would otherwise be rolled back.
            record.exposed = true;
            record.set_sector_size(sector_size);
            record.set_incoming(Some(&incoming));
            disk.save(&record)?;
            drop(admission);

            if let Err(fault) = fill(disk, &mut record, incoming, channel) {
                // If this fails too, the record stays, and the pool's monitor removes it.
                destroy_volume(disk, &record).ok();
                return Err(fault);
            }
            Ok(self.located(disk, record))
        })
    }

    /// Makes a volume usable that [`unpack`](Self::unpack) has filled.
    pub fn complete_unpacked(&self, id: &VolumeId) -> Result<LocatedVolume, Error> {
        self.with_volume(id, |disk| {
            let mut record = disk.require_record(id)?;
            let is_unpacked = |incoming: Incoming| incoming.arrival == Arrival::Archive && incoming.sealed_at.is_some();
            if record.incoming().is_some_and(is_unpacked) {
                record.state = State::Complete;
                record.set_incoming(None);
                disk.save(&record)?;
                tracing::info!(audit = true, pool = self.name(), volume = %id, "restored an archive");
            }
            Ok(self.located(disk, disk.complete_record(id)?))
        })
    }

    /// Erases a volume if it [`is_abandoned_archive`].
    pub fn delete_abandoned_archive(&self, id: &VolumeId) -> Result<(), Error> {
        if self.volume_locks.is_held(id) {
            return Ok(());
        }
        self.with_volume(id, |disk| match disk.find_record(id)? {
            Some(record) if is_abandoned_archive(&record, now()) => destroy_volume(disk, &record),
            _ => Ok(()),
        })
    }
}

fn fill(
    disk: &Disk,
    record: &mut Record,
    incoming: Incoming,
    channel: &mut Channel,
) -> Result<(), Fault> {
    let directory = create_directory(disk, record)?;
    let mut budget = record.limit;
    if record.mode.is_isolated() {
        Kind::of(record).create(&directory)?;
        // Its own filesystem is what limits its files.
        budget.inodes = u64::MAX;
    }
    let files = Kind::of(record).open_files(&directory)?;

    disk.apply_limit(record.project_id, with_copy_margin(record.quota()))?;
    let used = mirror::receive(
        &files,
        channel,
        Origin::Archive,
        Budget::new(budget),
        &AtomicU64::new(0),
    )
    .and_then(|_| copy::usage(&directory))
    .map_err(failed(format!(
        "unpack the archive into a volume of {}",
        record.limit.bytes
    )))?;
    disk.apply_limit(record.project_id, record.quota())?;
    drop(files);

    seal(disk, record, incoming, used)
}
