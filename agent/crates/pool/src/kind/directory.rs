//! A directory volume: a directory on the pool's filesystem, limited by a project quota and bind
//! mounted into pods. Setting the quota is all that it takes to grow or repair one.

use std::{io, os::fd::AsFd};

use croft_model::volume::{Amount, Record};
use croft_sys::{copy, dir::Dir, mount};

use crate::{
    copy_source::{CopySource, Purpose},
    disk::Disk,
    error::{Fault, failed},
    ledger::{holds_copy, with_copy_margin},
};

const MIB: u64 = 1 << 20;

/// Gives a new volume's directory the owner and permissions in its record.
pub fn set_owner(record: &Record, directory: &Dir) -> io::Result<()> {
    directory.set_ownership(record.ownership)
}

/// Copies the source's tree into the empty `directory` of the clone that `record` describes.
pub fn copy(
    source: &CopySource,
    disk: &Disk,
    record: &Record,
    directory: &Dir,
) -> Result<(), Fault> {
    let limit = record.limit;
    let used = usage(source)?;

    if !holds_copy(limit, used) {
        let smallest = used.smallest_size(record.bytes_per_inode);
        return Err(Fault::TooSmall(source.record.handle.clone(), smallest));
    }
    disk.apply_limit(record.project_id, with_copy_margin(limit))?;

    // A clone is at least as large as its source, and nothing writes to a snapshot.
    let fullest = match source.purpose {
        Purpose::Restore => limit,
        _ => source.record.limit,
    };
    source.copy_tree(directory, can_share(source, used, fullest)?)?;
    disk.apply_limit(record.project_id, limit)
}

/// Returns what the source's tree takes up, whether or not its quota is charged for all of it.
pub fn usage(source: &CopySource) -> Result<Amount, Fault> {
    let id = &source.record.handle;
    copy::usage(&source.directory).map_err(failed(format!("read volume {id}")))
}

/// Returns true if a copy should share the blocks of a source that holds `used`.
///
/// Until it is written back, an overwritten block counts twice against the quota. `write` then
/// waits for that, but a write through a mapping gets `SIGBUS`. So all that is mapped must fit.
pub fn can_share(source: &CopySource, used: Amount, limit: Amount) -> Result<bool, Fault> {
    if !source.can_reflink || !has_spare_quota(used, limit) {
        return Ok(false);
    }
    let mapped = source.mapped_bytes()?.min(used.bytes.0);
    Ok(used.bytes.0 + mapped <= limit.bytes.0)
}

/// Returns true if a volume can afford to share its blocks. Overwriting a shared block needs spare
/// quota, which a nearly full volume does not have.
pub fn has_spare_quota(used: Amount, limit: Amount) -> bool {
    let spare = limit.bytes.0.saturating_sub(used.bytes.0);
    spare >= (limit.bytes.0 / 8).min(256 * MIB)
}

/// Calls `publish` with the directory to bind mount.
pub fn with_mount_source<T>(directory: &Dir, publish: impl FnOnce(mount::Source) -> T) -> T {
    publish(mount::Source::Directory(directory.as_fd()))
}
