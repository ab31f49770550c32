//! Tells the files that someone has left in `records/` and `volumes/` from damaged volumes.

use std::{
    ffi::{CStr, OsStr},
    io,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use croft_model::{
    snapshot,
    volume::{INCOMING_PREFIX, STANDALONE_PREFIX, VolumeId},
};
use croft_sys::dir::{Dir, UNFINISHED};
use rustix::{
    fs::{AtFlags, FileType, statat},
    io::Errno,
};

use crate::{
    disk::{Disk, RECORDS, VOLUMES, handle_of, record_file_name},
    error::{Fault, failed},
};

/// The handles that croft gives volumes and snapshots start with one of these.
const HANDLE_PREFIXES: [&str; 4] = ["pvc-", INCOMING_PREFIX, STANDALONE_PREFIX, snapshot::PREFIX];
/// The most stray files that are listed.
const MAX_LISTED: usize = 20;

/// Returns true if a name that has no usable record stands for no volume: it has no directory, and
/// nothing that croft could have written as its record.
pub fn is_stray(disk: &Disk, id: &VolumeId) -> bool {
    let lacks_directory = match type_of(&disk.volumes, id.as_str()) {
        Ok(file_type) => file_type != FileType::Directory,
        Err(error) => error == Errno::NOENT,
    };
    let lacks_record = type_of(&disk.records, &record_file_name(id)) == Err(Errno::NOENT);
    lacks_directory && (lacks_record || !has_croft_prefix(id))
}

/// Returns the paths, relative to the pool, of the first few stray files.
pub fn list(disk: &Disk) -> Result<Vec<PathBuf>, Fault> {
    let list = || -> io::Result<_> {
        let mut paths = Vec::new();
        for (name_of_directory, directory) in [(RECORDS, &disk.records), (VOLUMES, &disk.volumes)] {
            for name in directory.names()? {
                let name = name?;
                if paths.len() < MAX_LISTED && is_stray_entry(disk, directory, &name) {
                    paths.push(
                        Path::new(name_of_directory).join(OsStr::from_bytes(name.to_bytes())),
                    );
                }
            }
        }
        Ok(paths)
    };
    list().map_err(failed("list the volumes"))
}

fn is_stray_entry(disk: &Disk, directory: &Dir, name: &CStr) -> bool {
    let Some(id) = handle_of(name) else {
        return true;
    };
    // A volume that is being created has only an unfinished record, and one may just have gone.
    let is_unfinished = has_croft_prefix(&id) && name.to_bytes().ends_with(UNFINISHED.as_bytes());
    !is_unfinished
        && is_stray(disk, &id)
        && !matches!(disk.find_record(&id), Ok(Some(_)))
        && statat(directory, name, AtFlags::SYMLINK_NOFOLLOW).is_ok()
}

fn has_croft_prefix(id: &VolumeId) -> bool {
    let mut prefixes = HANDLE_PREFIXES.iter();
    prefixes.any(|prefix| id.as_str().starts_with(prefix))
}

fn type_of(directory: &Dir, name: &str) -> Result<FileType, Errno> {
    let stat = statat(directory, name, AtFlags::SYMLINK_NOFOLLOW)?;
    Ok(FileType::from_raw_mode(stat.st_mode))
}
