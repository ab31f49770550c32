//! Reads the records, and reads and writes the directories and quotas, on a pool's disk.

mod record_text;
mod save;

use std::{
    collections::BTreeSet,
    ffi::CStr,
    io,
    ops::Range,
    os::{fd::AsFd, unix::fs::FileExt},
};

use croft_model::volume::{Amount, ProjectId, Record, State, VolumeId};
use croft_sys::{
    dir::{Dir, UNFINISHED, decode, optional},
    kernel::{self, Quota},
    mount::table::PoolMounts,
};
use rustix::fs::{self, OFlags, StatVfs};
use uuid::Uuid;

use crate::{
    error::{Fault, failed},
    filesystem::Filesystem,
    identity::POOL_FILE,
    ledger::{PROJECT_IDS, SNAPSHOT_PROJECT_IDS},
};

/// The pool's directory of records.
pub const RECORDS: &str = "records";
/// The pool's directory of volumes.
pub const VOLUMES: &str = "volumes";
/// The pool's directory of snapshots. It has its own directories of records and of volumes.
pub const SNAPSHOTS: &str = "snapshots";

const RECORD_SUFFIX: &str = ".json";
/// The length and alignment of a direct read.
const DIRECT_IO_BYTES: usize = 4096;

/// A pool's disk, open for the length of one operation.
pub struct Disk {
    pub uuid: Uuid,
    pub filesystem: Filesystem,
    pub records: Dir,
    pub volumes: Dir,
    /// The project IDs that the records may have.
    pub project_ids: Range<u32>,
}

/// Returns the volume that an entry of `records/` or `volumes/` belongs to.
pub fn handle_of(entry_name: &CStr) -> Option<VolumeId> {
    let name = entry_name.to_str().ok()?;
    let handle = name
        .trim_end_matches(UNFINISHED)
        .trim_end_matches(RECORD_SUFFIX);
    VolumeId::new(handle).ok()
}

/// Returns the name of a volume's record in `records/`.
pub fn record_file_name(id: &VolumeId) -> String {
    format!("{id}{RECORD_SUFFIX}")
}

impl Disk {
    /// Opens the pool in `root`, whose identity the caller has checked.
    pub fn open(root: &Dir, uuid: Uuid, filesystem: Filesystem) -> Result<Self, Fault> {
        let open_child = |name| root.child(name).map_err(failed(format!("open {name}/")));
        Ok(Self {
            uuid,
            filesystem,
            records: open_child(RECORDS)?,
            volumes: open_child(VOLUMES)?,
            project_ids: PROJECT_IDS,
        })
    }

    /// Opens the pool's snapshots, as if they were the volumes of another disk. Returns `None` if
    /// the pool has never had one.
    pub fn snapshots(&self) -> Result<Option<Self>, Fault> {
        let open = |name| self.records.child(format!("../{SNAPSHOTS}/{name}"));
        let opened = open(RECORDS).and_then(|records| {
            Ok(Self {
                uuid: self.uuid,
                filesystem: self.filesystem,
                records,
                volumes: open(VOLUMES)?,
                project_ids: SNAPSHOT_PROJECT_IDS,
            })
        });
        optional(opened).map_err(failed(format!("open {SNAPSHOTS}/")))
    }

    /// Like [`snapshots`](Self::snapshots), and first creates their directories if need be.
    pub fn make_snapshots(&self) -> Result<Self, Fault> {
        if let Some(existing) = self.snapshots()? {
            return Ok(existing);
        }

        let create = || {
            let root = self.records.child("..")?;
            let snapshots = root.make_child(SNAPSHOTS)?;
            snapshots.make_child(VOLUMES)?;
            snapshots.make_child(RECORDS)?;
            snapshots.sync()?;
            root.sync()
        };
        create().map_err(failed(format!("create {SNAPSHOTS}/")))?;
        self.snapshots()?.ok_or(Fault::NoDirectory)
    }

    /// Reads `pool.json` with direct I/O, since the page cache would hide a failed or hung disk.
    pub fn check_readable(&self) -> Result<(), Fault> {
        let mut buffer = [0_u8; 2 * DIRECT_IO_BYTES];
        let start = buffer.as_ptr().align_offset(DIRECT_IO_BYTES);
        let aligned = &mut buffer[start..start + DIRECT_IO_BYTES];

        let read = self
            .records
            .file(format!("../{POOL_FILE}"), OFlags::DIRECT | OFlags::NOATIME)
            .and_then(|file| file.read_at(aligned, 0));
        match read {
            Ok(_) => Ok(()),
            // Not every filesystem has direct I/O.
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => Ok(()),
            Err(error) => Err(failed("read from the disk")(error)),
        }
    }

    /// Returns the filesystem's counts of blocks and inodes.
    pub fn statvfs(&self) -> Result<StatVfs, Fault> {
        fs::fstatvfs(&self.volumes).map_err(failed("read the free space"))
    }

    /// Reads which of the pool's volumes are mounted, and where.
    pub fn mounts(&self) -> Result<PoolMounts, Fault> {
        PoolMounts::read(&self.volumes).map_err(failed("read the mount table"))
    }

    /// Returns true if no inode is free. ext4 has a fixed number of them, and some filesystems
    /// report no number at all.
    pub fn is_out_of_inodes(&self) -> Result<bool, Fault> {
        let stats = self.statvfs()?;
        Ok(stats.f_files > 0 && stats.f_favail == 0)
    }

    /// Returns true if files on this disk can share blocks.
    pub fn has_reflinks(&self) -> Result<bool, Fault> {
        if !self.filesystem.is_xfs() {
            return Ok(false);
        }
        kernel::xfs_has_reflinks(self.volumes.as_fd()).map_err(failed("inspect the XFS"))
    }

    /// Returns every handle that has a record, an unfinished record or a directory.
    pub fn handles(&self) -> Result<BTreeSet<VolumeId>, Fault> {
        let list = || -> io::Result<_> {
            let mut handles = BTreeSet::new();
            for name in self.records.names()?.chain(self.volumes.names()?) {
                if let Some(handle) = handle_of(&name?) {
                    handles.insert(handle);
                }
            }
            Ok(handles)
        };
        list().map_err(failed("list the volumes"))
    }

    /// Reads and validates a volume's record. Returns `None` only if the volume has neither a
    /// record nor a directory.
    pub fn find_record(&self, id: &VolumeId) -> Result<Option<Record>, Fault> {
        let bad_record = |problem: String| Fault::SetAside(id.clone(), problem);

        let content = self
            .records
            .read(&record_file_name(id))
            .map_err(|error| bad_record(format!("cannot be read ({error})")))?;
        let Some(content) = content else {
            return match self.open_directory(id)? {
                Some(_) => Err(bad_record("is missing".into())),
                None => Ok(None),
            };
        };

        let record: Record = decode(&content, Record::FORMAT).map_err(bad_record)?;
        if record.handle != *id {
            return Err(bad_record(format!("describes {}", record.handle)));
        }

        // A limit of zero means no limit, and a foreign project ID would change someone else's.
        let is_unlimited = record.limit.bytes.0 == 0 || record.limit.inodes == 0;
        if is_unlimited || !self.project_ids.contains(&record.project_id.0) {
            let problem = "is corrupt (a limit or the project id is out of range)";
            return Err(bad_record(problem.into()));
        }
        Ok(Some(record))
    }

    /// Returns the record of a volume that must exist, in whatever state.
    pub fn require_record(&self, id: &VolumeId) -> Result<Record, Fault> {
        self.find_record(id)?
            .ok_or_else(|| Fault::NoVolume(id.clone()))
    }

    /// Returns a volume's record and directory. Fails unless the volume is complete.
    pub fn open_volume(&self, id: &VolumeId) -> Result<(Record, Dir), Fault> {
        let record = self.require_record(id)?;
        match record.state {
            State::Creating => Err(Fault::Incomplete(id.clone())),
            State::Deleting => Err(Fault::Deleting(id.clone())),
            State::Complete => Ok((record, self.require_directory(id)?)),
        }
    }

    /// Returns a volume's record. Fails unless the volume is complete and has its directory.
    pub fn complete_record(&self, id: &VolumeId) -> Result<Record, Fault> {
        let (record, _) = self.open_volume(id)?;
        Ok(record)
    }

    /// Opens a volume's directory, if it exists.
    pub fn open_directory(&self, id: &VolumeId) -> Result<Option<Dir>, Fault> {
        optional(self.volumes.child(id.as_str())).map_err(failed(format!("open {VOLUMES}/{id}")))
    }

    /// Opens a volume's directory, which must exist.
    pub fn require_directory(&self, id: &VolumeId) -> Result<Dir, Fault> {
        self.open_directory(id)?
            .ok_or_else(|| Fault::DataMissing(id.clone()))
    }

    /// Returns true if a volume's directory exists.
    pub fn has_directory(&self, id: &VolumeId) -> Result<bool, Fault> {
        Ok(self.open_directory(id)?.is_some())
    }

    /// Fails unless the directory has the record's project ID. A directory that was restored by
    /// copying is in no project, and so would have no limit.
    pub fn require_project_id(&self, record: &Record, directory: &Dir) -> Result<(), Fault> {
        if !self.filesystem.counts_usage() {
            return Ok(());
        }

        let id = &record.handle;
        let project =
            kernel::project(directory.as_fd()).map_err(failed(format!("inspect {id}")))?;
        if project != Some(record.project_id) {
            return Err(Fault::Untagged(id.clone(), record.project_id.0));
        }
        Ok(())
    }

    /// Returns a project's limit and usage, which are all zeros if quotas are off.
    pub fn quota(&self, project: ProjectId) -> Result<Quota, Fault> {
        if !self.filesystem.counts_usage() {
            return Ok(Quota::default());
        }
        kernel::quota(self.volumes.as_fd(), project)
            .map_err(failed(format!("read the quota of project {}", project.0)))
    }

    /// Sets a project's limit and reads it back. Zero clears the limit. Nothing is synced, because
    /// limits are reapplied from the records.
    pub fn apply_limit(&self, project: ProjectId, limit: Amount) -> Result<(), Fault> {
        if !self.filesystem.counts_usage() || self.quota(project)?.limit == limit {
            return Ok(());
        }
        kernel::set_limit(self.volumes.as_fd(), project, limit)
            .map_err(failed(format!("set the limit of project {}", project.0)))?;

        let read = self.quota(project)?.limit;
        let was_cleared = limit == Amount::default();
        if read != limit && !was_cleared {
            return Err(Fault::LimitIgnored { set: limit, read });
        }
        Ok(())
    }
}
