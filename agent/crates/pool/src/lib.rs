//! Keeps volumes in a pool, as their only writer.
//!
//! ```text
//! <pool>/pool.json               the pool's format and UUID
//! <pool>/project-key.json        the secret from which project IDs are derived
//! <pool>/records/<handle>.json   one record for each volume
//! <pool>/volumes/<handle>/       the data; for a block or isolated volume, the one file `image`
//! <pool>/snapshots/              `records/` and `volumes/` again, once there has been a snapshot
//! <stateDir>/pools/<name>.json   the state file: the UUID again, to notice a missing or other disk
//! <stateDir>/pools/<name>.retired   present while an administrator has retired the pool
//! <stateDir>/images/<name>.img   the disk itself, for a pool of the type image
//! ```
//!
//! No file descriptor on the disk outlives an operation, except the scratch file of a move. Each
//! operation finds the disk by its path, checks its identity and reads the volume's record, so a
//! disk can go and come back at any time.
//! Each operation is safe to repeat after a crash at any point.
//!
//! - The operations of [`Pool`] are in `create`, `clone`, `snapshot`, `import`, `grow`, `publish`,
//!   `binding`, `settings`, `delete`, `repair`, `rebuild`, `unshare`, `scan` and `maintenance`. Those in
//!   `inspect`, `status` and `stray` only read.
//! - `transfer` sends and receives volumes, for moves, copies across nodes and archives.
//! - `copy_source` reads a volume at one instant, for a clone, a snapshot or an export.
//! - `kind` has what differs between the kinds of volume, and `backend` what differs between the
//!   types of pool. Both use `loop_file` and `xfs` for a filesystem in a file.
//! - `standing` says whether the node has the pool, and whether that takes new volumes.
//! - `open`, `identity` and `probe` reach the right disk. `disk` and `filesystem` work on it.
//! - `admission`, `ledger`, `loan` and `index` account for space, and `project_ids` and `project_conflict`
//!   for project IDs.

mod admission;
mod backend;
mod binding;
mod clone;
mod compat;
mod copy_source;
mod create;
mod delete;
mod disk;
mod error;
mod filesystem;
mod grow;
mod identity;
mod import;
mod index;
mod inspect;
mod kind;
mod ledger;
mod loan;
mod loop_file;
mod maintenance;
mod open;
mod probe;
mod progress;
mod project_conflict;
mod project_ids;
mod publish;
mod rebuild;
mod repair;
mod scan;
mod settings;
mod snapshot;
mod standing;
mod status;
mod stray;
#[cfg(test)]
mod testing;
mod transfer;
mod unshare;
mod xfs;

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
    sync::{Arc, Mutex, atomic::AtomicU64},
    time::Instant,
};

use croft_model::{
    config::{Config, PoolConfig, PoolEntry},
    location::LocatedVolume,
    sync::lock,
    volume::{Record, VolumeId},
};
use croft_sys::{locks::VolumeLocks, mirror::Baseline};
use uuid::Uuid;

use self::{
    backend::Backend, disk::Disk, identity::StateFile, index::Index, kind::Kind, probe::Workers,
};
pub use self::{
    backend::device,
    delete::DeleteReason,
    error::{Error, Fault},
    import::Source,
    inspect::VolumeStats,
    progress::Progress,
    scan::{MAX_DEPTH, Scan},
    snapshot::{SnapshotFigures, SnapshotRequest},
    standing::{Standing, absent},
    status::{Damage, PoolStatus},
    transfer::{Departure, Original, is_abandoned_archive},
    unshare::needs_unsharing,
};

/// The device number that each pool was last found on, by pool name. A node's pools share one such
/// map, to detect two pools on one filesystem.
pub type Devices = Arc<Mutex<BTreeMap<String, u64>>>;

/// One of a node's pools. Its methods block, and any number of threads may call them at once.
pub struct Pool {
    config: PoolEntry,
    standing: Mutex<Standing>,
    /// The pool's directory, as the agent's container sees it.
    root: PathBuf,
    /// The configured `mountPoint`, as the agent's container sees it.
    mount_point: Option<PathBuf>,
    backend: Backend,
    state_file: StateFile,
    /// The UUIDs that this node's PVs give for the pool, or `None` until the PVs have been listed.
    pv_uuids: Mutex<Option<BTreeSet<Uuid>>>,
    /// Held while the pool's identity is checked or written.
    identity_lock: Mutex<()>,
    devices: Devices,
    /// Snapshots are locked here too. No volume has the name of one.
    volume_locks: VolumeLocks,
    index: Mutex<Index>,
    /// Whoever needs both indexes locks `index` first.
    snapshot_index: Mutex<Index>,
    /// Since when each deleted volume's project has been charged for files that were not removed.
    draining_since: Mutex<BTreeMap<VolumeId, Instant>>,
    probe_workers: Mutex<Workers>,
    /// The bytes of all [loans](loan::Loan).
    lent: Arc<AtomicU64>,
    /// What each import's last pass has copied while its pods ran.
    import_baselines: Mutex<BTreeMap<VolumeId, Baseline>>,
}

impl Pool {
    /// Describes a configured pool, without touching its disk.
    pub fn new(agent: &Config, config: &PoolConfig, devices: Devices) -> Self {
        Self::of_entry(agent, &config.into(), devices)
    }

    /// Like [`new`](Self::new), with every setting that a pool can have.
    pub fn of_entry(agent: &Config, config: &PoolEntry, devices: Devices) -> Self {
        Self {
            config: config.clone(),
            standing: Mutex::new(Standing::Selected),
            root: agent.on_host(&config.path),
            mount_point: config.mount_point.as_ref().map(|path| agent.on_host(path)),
            backend: Backend::new(agent, config),
            state_file: StateFile::new(agent, &config.name),
            pv_uuids: Mutex::default(),
            identity_lock: Mutex::default(),
            devices,
            volume_locks: VolumeLocks::default(),
            index: Mutex::default(),
            snapshot_index: Mutex::default(),
            draining_since: Mutex::default(),
            probe_workers: Mutex::default(),
            lent: Arc::default(),
            import_baselines: Mutex::default(),
        }
    }

    /// Returns the pool's name in the configuration.
    pub fn name(&self) -> &str {
        &self.config.name
    }

    /// Returns the pool's settings.
    pub fn settings(&self) -> &PoolEntry {
        &self.config
    }

    /// Tells the pool which UUIDs this node's PVs give for it. A blank disk is not initialised
    /// before this call.
    pub fn set_expected_uuids(&self, uuids: BTreeSet<Uuid>) {
        *lock(&self.pv_uuids) = Some(uuids);
    }

    /// Adds to a record what a PV needs to know about the volume's location.
    fn located(&self, disk: &Disk, record: Record) -> LocatedVolume {
        LocatedVolume {
            pool: self.name().into(),
            pool_uuid: disk.uuid,
            fs_type: Kind::of(&record).fs_type(disk.filesystem),
            record,
        }
    }

    /// Adds the pool's name and path to a fault.
    fn error(&self, fault: Fault) -> Error {
        Error {
            pool: self.name().into(),
            path: self.config.path.clone(),
            fault,
        }
    }
}
