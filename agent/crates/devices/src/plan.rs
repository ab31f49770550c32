//! Decides what to do with a block device. No I/O.

use std::path::{Path, PathBuf};

use croft_model::{
    config::{DevicePattern, MIN_IMAGE, PoolEntry},
    names::{device_pool, entry_of},
    protocol::{DiskReport, DiskState},
    quantity::Bytes,
};
use croft_sys::block_device::BlockDevice;
use uuid::Uuid;

use crate::record::{Record, State};

/// What a survey has found of one device.
#[derive(Clone, Debug)]
pub struct Device {
    pub number: BlockDevice,
    /// The host's links to it, and last the kernel's own path.
    pub paths: Vec<PathBuf>,
    pub size: Bytes,
    pub is_partition: bool,
    /// The pool at whose path it is mounted.
    pub mounted_as: Option<String>,
    /// What is using it.
    pub user: Option<String>,
    /// Empty if it was not read.
    pub identity: String,
    pub content: Content,
    /// Why no pool may take it, although it is unused.
    pub objection: Option<String>,
    /// Whether nothing was written to it since the survey before.
    pub is_settled: bool,
}

/// What libblkid finds on a device.
#[derive(Clone, Debug, PartialEq)]
pub enum Content {
    Unread,
    /// It cannot be read, for this reason.
    Unknown(String),
    Blank,
    /// No signature, and data that looks encrypted.
    Random,
    /// An XFS with the label of a device pool. An unfinished one has never held data.
    Pool {
        filesystem: Uuid,
        is_finished: bool,
    },
    Other(&'static str),
}

/// What the decisions depend on, besides the device itself.
pub struct Context<'a> {
    /// The entries of the type device, each with whether it is known to select this node.
    pub entries: Vec<(&'a PoolEntry, bool)>,
    pub records: &'a [Record],
    /// The pools that this node's PVs name.
    pub named_by_pvs: Vec<String>,
    pub devices: &'a [Device],
}

/// What to do with a device.
#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    /// It is mounted as the pool of this name.
    Serve(String),
    /// Record it as this pool, and mount it.
    Mount {
        pool: String,
        filesystem: Uuid,
        is_finished: bool,
    },
    /// Format it for this entry of `pools`, with the UUID of an attempt that was interrupted.
    Format { entry: String, begun: Option<Uuid> },
    /// It is blank, and no entry names it.
    Free,
    /// Leave it alone, for this reason.
    Skip(String),
}

impl Device {
    /// Returns the kernel's path for the device.
    pub fn path(&self) -> &Path {
        self.paths.last().expect("a device has the kernel's path")
    }

    pub fn is_named_by(&self, patterns: &[DevicePattern]) -> bool {
        let names = |pattern: &DevicePattern| {
            self.paths
                .iter()
                .any(|path| pattern.names(path, self.is_partition))
        };
        patterns.iter().any(names)
    }

    pub fn has_filesystem(&self, uuid: Uuid) -> bool {
        matches!(self.content, Content::Pool { filesystem, .. } if filesystem == uuid)
    }
}

impl Context<'_> {
    /// Returns the first entry that names the device on this node.
    pub fn entry_for(&self, device: &Device) -> Option<&PoolEntry> {
        let mut entries = self.entries.iter();
        let found =
            entries.find(|(entry, is_selected)| *is_selected && device.is_named_by(&entry.devices));
        found.map(|(entry, _)| *entry)
    }
}

/// Decides what to do with a device.
pub fn step(device: &Device, context: &Context) -> Step {
    if let Some(pool) = &device.mounted_as {
        return Step::Serve(pool.clone());
    }
    if let Some(user) = &device.user {
        return Step::Skip(user.clone());
    }
    match device.content {
        Content::Unread => Step::Skip("no pool names it".into()),
        Content::Unknown(ref problem) => Step::Skip(format!("it cannot be examined: {problem}")),
        Content::Other(name) => Step::Skip(format!(
            "it holds {name}; if that is not needed, erase it with wipefs --all"
        )),
        Content::Random => Step::Skip("its data looks encrypted; if that is not needed, overwrite its first mebibyte with zeros".into()),
        Content::Blank => step_for_blank(device, context),
        Content::Pool {
            filesystem,
            is_finished,
        } => step_for_pool(device, context, filesystem, is_finished),
    }
}

fn step_for_blank(device: &Device, context: &Context) -> Step {
    let record_in = |state| {
        let mut records = context.records.iter();
        records.find(|record| record.identity == device.identity && record.state == state)
    };
    // A disk that reads as blank may be failing, or behind a controller that has lost its setup.
    if let Some(Record { pool, .. }) = record_in(State::Formatted) {
        return Step::Skip(format!(
            "it held pool {pool}, and is now blank; to give that pool up, run kubectl croft replace-pool"
        ));
    }
    format_if_allowed(
        device,
        context,
        record_in(State::Formatting).map(|record| record.filesystem),
    )
}

fn format_if_allowed(device: &Device, context: &Context, begun: Option<Uuid>) -> Step {
    if let Some(objection) = &device.objection {
        return Step::Skip(objection.clone());
    }
    if device.size < MIN_IMAGE {
        return Step::Skip(format!("it is smaller than {MIN_IMAGE}"));
    }
    match context.entry_for(device) {
        Some(entry) if entry.retired => Step::Skip(format!("pool {} is retired", entry.name)),
        Some(entry) => Step::Format {
            entry: entry.name.clone(),
            begun,
        },
        None => Step::Free,
    }
}

fn step_for_pool(device: &Device, context: &Context, filesystem: Uuid, is_finished: bool) -> Step {
    let record = context
        .records
        .iter()
        .find(|record| record.filesystem == filesystem);
    // A copy that is alone, while the original is late or locked, would serve old data.
    let is_copy = |disk: &Device| {
        record.is_some_and(|record| {
            record.state == State::Formatted && !record.may_be_of(&disk.identity)
        })
    };
    if let Some(Record { pool, .. }) = record.filter(|_| is_copy(device)) {
        return Step::Skip(format!(
            "it holds pool {pool}, and is another drive than before; if it is no outdated copy, accept it with kubectl croft replace-pool"
        ));
    }
    let is_twin = |other: &&Device| {
        let is_mounted_twin =
            record.is_some_and(|record| other.mounted_as.as_ref() == Some(&record.pool));
        other.number != device.number
            && (is_mounted_twin
                || (other.has_filesystem(filesystem) && other.user.is_none() && !is_copy(other)))
    };
    if let Some(twin) = context.devices.iter().find(is_twin) {
        return Step::Skip(format!(
            "{} has a filesystem with the same UUID; detach or erase the one that is a copy",
            twin.path().display()
        ));
    }

    let mount_as = |pool| Step::Mount {
        pool,
        filesystem,
        is_finished,
    };
    let has_entry = |pool: &str| {
        context
            .entries
            .iter()
            .any(|(entry, _)| entry.name == entry_of(pool))
    };
    match record {
        Some(Record {
            state: State::Removed,
            pool,
            ..
        }) => Step::Skip(format!(
            "it held pool {pool}, which was removed; to use it afresh, erase it with wipefs --all"
        )),
        Some(Record {
            state: State::Formatting,
            ..
        }) if !is_finished => format_if_allowed(device, context, Some(filesystem)),
        Some(Record { pool, .. }) if has_entry(pool) => mount_as(pool.clone()),
        None if !is_finished => Step::Skip(
            "it holds a pool that another node began to format; erase it with wipefs --all".into(),
        ),
        // The disk comes from another node, or the node has lost its records or renamed the entry.
        _ => match (&device.objection, context.entry_for(device)) {
            (Some(objection), _) => Step::Skip(objection.clone()),
            (None, Some(entry)) => {
                let pool = device_pool(&entry.name, filesystem);
                if record.is_some() || context.named_by_pvs.contains(&pool) {
                    return mount_as(pool);
                }
                // XFS does not notice that another node has a shared disk mounted.
                Step::Skip(format!(
                    "it holds pool {pool} of another node; once no node has it mounted, accept it with kubectl croft replace-pool"
                ))
            }
            (None, None) => {
                Step::Skip("it holds a pool of croft's, and no entry of pools names it".into())
            }
        },
    }
}

/// Describes a device for `kubectl croft disks`, as if a further entry had the patterns `trial`.
pub fn report(device: &Device, context: &Context, trial: &[DevicePattern]) -> DiskReport {
    let mut report = DiskReport::default();
    report.device = device.path().into();
    report.paths = device.paths[..device.paths.len() - 1].into();
    report.size = device.size;
    report.pool = context.entry_for(device).map(|entry| entry.name.clone());
    let (state, reason) = match step(device, context) {
        Step::Serve(pool) => {
            report.pool = Some(pool);
            (DiskState::Pool, "it is mounted".into())
        }
        Step::Mount { pool, .. } => {
            report.pool = Some(pool);
            (DiskState::Pool, "it is yet to be mounted".into())
        }
        Step::Format { .. } => (
            DiskState::Format,
            "it is blank, and is about to be formatted".into(),
        ),
        Step::Free if device.is_named_by(trial) => (
            DiskState::Format,
            "it is blank, and --devices names it".into(),
        ),
        Step::Free => (DiskState::Blank, "no pool names it".into()),
        Step::Skip(reason) => (DiskState::Skip, reason),
    };
    report.state = state;
    report.reason = reason;
    report
}

#[cfg(test)]
mod tests;
