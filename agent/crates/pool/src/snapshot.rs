//! Keeps snapshots. Each is stored like a directory volume, under `snapshots/`.
//!
//! No pod ever mounts a snapshot, and nothing writes to a complete one. Its limit is the space that
//! it takes up, and the pool allocates all of that, however much of it is shared. So its source can
//! overwrite every block, and no neighbour is left short.
//!
//! | Module | Job |
//! |---|---|
//! | `take` | Takes a snapshot |
//! | `restore` | Creates a volume from one |
//! | `instant` | Holds one instant of a volume, for as long as that is being sent |
//! | `discard` | Deletes one |
//!
//! This file reads snapshots, and changes their records.

mod discard;
mod instant;
mod restore;
mod take;

use std::collections::BTreeMap;

use croft_model::{
    quantity::Bytes,
    snapshot::{Details, Snapshot},
    sync::lock,
    volume::{State, VolumeId},
};
use croft_sys::dir::Dir;

pub use self::take::SnapshotRequest;
use crate::{
    Pool,
    disk::{Disk, SNAPSHOTS},
    error::{Error, Fault, FaultClass},
    kind::Kind,
};

/// A pool's snapshots in numbers.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct SnapshotFigures {
    pub ready: u64,
    /// The snapshots that are being taken or deleted, or were when the agent last stopped.
    pub unfinished: Vec<VolumeId>,
    pub damaged: u64,
    /// The space that is reserved for all of them, without their inodes.
    pub reserved: Bytes,
}

impl Pool {
    /// Finds a snapshot in any state. A damaged one gives a fault of the class `Damaged`.
    pub fn find_snapshot(&self, id: &VolumeId) -> Result<Option<Snapshot>, Error> {
        self.with_disk(|disk| match disk.snapshots()? {
            Some(store) => find_checked(&store, id),
            None => Ok(None),
        })
    }

    /// Returns every snapshot, or why it is damaged.
    pub fn snapshots(&self) -> Result<BTreeMap<VolumeId, Result<Snapshot, Error>>, Error> {
        self.with_disk(|disk| {
            let Some(store) = disk.snapshots()? else {
                return Ok(BTreeMap::new());
            };

            let mut snapshots = BTreeMap::new();
            for id in store.handles()? {
                if let Some(found) = find_checked(&store, &id).transpose() {
                    snapshots.insert(id, found.map_err(|fault| self.error(fault)));
                }
            }
            Ok(snapshots)
        })
    }

    /// Counts the snapshots that the last [`status`](Self::status) saw. Touches no disk.
    pub fn snapshot_figures(&self) -> SnapshotFigures {
        let mut figures = SnapshotFigures::default();
        for (id, entry) in lock(&self.snapshot_index).entries() {
            figures.reserved.0 += entry.quota.limit.bytes.0;
            match (&entry.record, &entry.damage) {
                (Some(record), None) if record.state == State::Complete => figures.ready += 1,
                (Some(_), None) => figures.unfinished.push(id.clone()),
                _ => figures.damaged += 1,
            }
        }
        figures
    }

    /// Durably changes what a complete snapshot's record says of its API objects.
    pub fn update_snapshot(
        &self,
        id: &VolumeId,
        change: impl FnOnce(&mut Details),
    ) -> Result<(), Error> {
        self.with_volume(id, |disk| {
            let (store, mut snapshot) = require_ready(disk, id)?;
            let before = snapshot.details.clone();
            change(&mut snapshot.details);
            if snapshot.details == before {
                return Ok(());
            }
            store.save(&snapshot.to_record())
        })
    }
}

/// Reads a snapshot's record. Returns `None` only if the snapshot has left no trace.
fn find(store: &Disk, id: &VolumeId) -> Result<Option<Snapshot>, Fault> {
    let bad_record = |problem| damaged(id, &format!("its record {problem}"));
    match store.find_record(id) {
        Ok(None) => Ok(None),
        Ok(Some(record)) => Snapshot::from_record(record)
            .map(Some)
            .map_err(|error| bad_record(format!("is corrupt ({error})"))),
        Err(Fault::SetAside(_, problem)) => Err(bad_record(problem)),
        Err(other) => Err(other),
    }
}

/// Like [`find`], and fails if a complete snapshot has lost its data.
fn find_checked(store: &Disk, id: &VolumeId) -> Result<Option<Snapshot>, Fault> {
    let found = find(store, id)?;
    if let Some(snapshot) = found.as_ref().filter(|snapshot| snapshot.is_ready()) {
        open_data(store, snapshot)?;
    }
    Ok(found)
}

/// Returns the pool's snapshots, and the record of one that is complete.
fn require_ready(disk: &Disk, id: &VolumeId) -> Result<(Disk, Snapshot), Fault> {
    if let Some(store) = disk.snapshots()?
        && let Some(snapshot) = find(&store, id)?.filter(Snapshot::is_ready)
    {
        return Ok((store, snapshot));
    }
    let message = "it does not exist, or is not complete".into();
    Err(Fault::other(
        FaultClass::NotFound,
        format!("use snapshot {id}"),
        message,
    ))
}

/// Opens a snapshot's directory. Fails if that is gone, or lacks a whole backing file.
fn open_data(store: &Disk, snapshot: &Snapshot) -> Result<Dir, Fault> {
    let id = snapshot.id();
    let opened = store.require_directory(id).and_then(|directory| {
        Kind::of(&snapshot.as_volume()).open_file(&directory)?;
        Ok(directory)
    });
    opened.map_err(|fault| match fault.class() {
        FaultClass::Damaged => damaged(id, "its data is gone or cut short"),
        _ => fault,
    })
}

fn damaged(id: &VolumeId, problem: &str) -> Fault {
    let message = format!(
        "{problem}; restore its files in {SNAPSHOTS}/, or erase it with kubectl croft purge {id}"
    );
    Fault::other(FaultClass::Damaged, format!("use snapshot {id}"), message)
}
