//! What a record holds while its volume's data travels, and afterwards.
//!
//! All of it is in [`Record::later`], so no field or value may be renamed.

use serde::{Deserialize, Serialize};
use serde_json::json;
use uuid::Uuid;

use super::{Record, State, VolumeId, io_limits, retention};

/// Starts the handle under which a moving volume's copy is kept until it takes over.
pub const INCOMING_PREFIX: &str = "incoming-";

const HOLD_KEY: &str = "hold";
const INCOMING_KEY: &str = "incoming";
const RENAMED_FROM_KEY: &str = "renamedFrom";

/// Keeps new pods from mounting a volume that is being moved.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Hold {
    /// The move that has set it, and that alone can lift it.
    pub transfer: Uuid,
    /// When it lapses, in seconds since 1970. The hold for the final pass never does.
    pub until: Option<u64>,
}

impl Hold {
    /// Returns a hold for this move.
    pub fn new(transfer: Uuid, until: Option<u64>) -> Self {
        Self { transfer, until }
    }
}

/// The state of a volume whose data is arriving. It stays `creating`, and so cannot be mounted.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Incoming {
    pub arrival: Arrival,
    /// The handle that the volume has once it is complete.
    pub becomes: VolumeId,
    /// The pass that the data is exactly the result of, if there is one.
    pub last_pass: Option<Uuid>,
    /// When the data was found whole, verified and durable, in seconds since 1970.
    pub sealed_at: Option<u64>,
}

impl Incoming {
    /// Describes a volume of which nothing has arrived yet.
    pub fn new(arrival: Arrival, becomes: VolumeId) -> Self {
        Self {
            arrival,
            becomes,
            last_pass: None,
            sealed_at: None,
        }
    }
}

/// Why data arrives.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub enum Arrival {
    Move,
    /// A clone or a restore, whose source is on another node.
    Copy,
    Archive,
}

/// Returns the handle of a move's copy, until that takes over.
pub fn incoming_handle(transfer: Uuid) -> VolumeId {
    VolumeId::new(&format!("{INCOMING_PREFIX}{transfer}")).expect("a UUID makes a valid handle")
}

/// Returns the handle under which a move's original is kept.
pub fn original_handle(transfer: Uuid) -> VolumeId {
    VolumeId::new(&format!("pvc-{transfer}")).expect("a UUID makes a valid handle")
}

impl Record {
    /// Returns the volume's hold, even if it has lapsed. One that cannot be read is for good.
    pub fn hold(&self) -> Option<Hold> {
        let stored = self.later.get(HOLD_KEY)?;
        Some(Hold::deserialize(stored).unwrap_or_default())
    }

    /// Returns the move that holds the volume for good, because a copy may take its place.
    pub fn fenced_by(&self) -> Option<Uuid> {
        let hold = self.hold().filter(|hold| hold.until.is_none())?;
        Some(hold.transfer)
    }

    /// Returns true if no new pod may mount the volume at the time `now`.
    pub fn is_held(&self, now: u64) -> bool {
        self.hold()
            .is_some_and(|hold| hold.until.is_none_or(|until| now < until))
    }

    /// Sets or lifts the hold.
    pub fn set_hold(&mut self, hold: Option<Hold>) {
        self.set_later(HOLD_KEY, hold);
    }

    /// Returns the state of a volume whose data is arriving.
    pub fn incoming(&self) -> Option<Incoming> {
        let stored = self
            .later
            .get(INCOMING_KEY)
            .filter(|_| self.state == State::Creating)?;
        Incoming::deserialize(stored).ok()
    }

    /// Sets or removes the state of the data's arrival.
    pub fn set_incoming(&mut self, incoming: Option<&Incoming>) {
        self.set_later(INCOMING_KEY, incoming);
    }

    /// Returns the handle that the volume had in its pool before a move gave it this one.
    pub fn renamed_from(&self) -> Option<VolumeId> {
        VolumeId::deserialize(self.later.get(RENAMED_FROM_KEY)?).ok()
    }

    /// Gives the record another handle, and notes the one that it had.
    pub fn rename(&mut self, handle: VolumeId) {
        let old = std::mem::replace(&mut self.handle, handle);
        self.set_later(RENAMED_FROM_KEY, Some(old));
    }

    /// Returns true for what a move has left behind, which lacks all writes since.
    pub fn is_original_of_a_move(&self) -> bool {
        let had_own_handle = |old: VolumeId| !old.as_str().starts_with(INCOMING_PREFIX);
        self.deleted_at.is_some()
            && self.pv_uid.is_none()
            && self.renamed_from().is_some_and(had_own_handle)
    }

    /// Takes over the settings that can change while a move copies `original`.
    pub fn follow_settings_of(&mut self, original: &Self) {
        self.keep_deleted_seconds = original.keep_deleted_seconds;
        for key in [
            io_limits::CLASS_KEY,
            io_limits::LIMITS_KEY,
            retention::OF_CLASS_KEY,
        ] {
            self.set_later(key, original.later.get(key));
        }
    }

    pub(super) fn set_later(&mut self, key: &str, value: Option<impl Serialize>) {
        match value {
            Some(value) => self.later.insert(key.into(), json!(value)),
            None => self.later.remove(key),
        };
    }
}
