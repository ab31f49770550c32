//! Sends and receives volumes, as streams of `croft-stream`.
//!
//! | Module | Job |
//! |---|---|
//! | `hold` | Keeps new pods off a volume that is being moved |
//! | `send` | Sends a pass of a move, or one instant for a copy on another node |
//! | `receive` | Allocates the copy, receives passes into it, and seals it |
//! | `handover` | Makes a move's copy the volume, and its original a deleted one |
//! | `archive` | Exports a volume, and fills a new one from an archive |
//!
//! A pass starts with an [`Offer`], goes on with the tree's frames, and ends with a [`Commit`].
//!
//! A move never has two writable copies. The original is fenced before the final pass, and the copy
//! stays `creating` until it is activated. After that it can no longer be discarded.

mod archive;
mod handover;
mod hold;
mod receive;
mod send;

use croft_model::{
    quantity::Bytes,
    volume::{Record, SectorSize, VolumeKind},
};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

pub use self::{
    archive::is_abandoned_archive,
    hold::being_moved,
    receive::require_fits,
    send::{Departure, Original},
};

/// What a sender is about to send.
#[derive(Serialize, Deserialize)]
struct Offer {
    kind: VolumeKind,
    size: Bytes,
    sector_size: SectorSize,
    /// The pass whose result the sender would like to build on.
    last_pass: Option<Uuid>,
}

impl Offer {
    fn of(record: &Record, last_pass: Option<Uuid>) -> Self {
        Self {
            kind: record.mode,
            size: record.limit.bytes,
            sector_size: record.sector_size(),
            last_pass,
        }
    }
}

/// The sender's word that a pass has succeeded.
#[derive(Serialize, Deserialize)]
enum Commit {
    /// Further passes follow. The value names this one.
    Pass(Uuid),
    /// The copy equals a source that can no longer change.
    Seal,
}
