//! A pool's disk, open for the length of one operation: its records, directories and quotas.

use std::{
    collections::BTreeSet,
    ffi::CStr,
    io,
    os::{fd::AsFd, unix::fs::FileExt},
    thread,
    time::Duration,
};

use linux_raw_sys::general::{EXT4_SUPER_MAGIC, XFS_SUPER_MAGIC};
use rustix::fs::{self, OFlags};
use uuid::Uuid;

use super::{
    error::{Fault, failed},
    identity,
    ledger::PROJECT_IDS,
};
use croft_model::volume::{Amount, ProjectId, Record, State, VolumeId, VolumeKind};
use croft_sys::{
    crash::Point,
    dir::{Dir, UNFINISHED, decode, optional},
    kernel::{self, Quota, Quotas},
    loop_device::Loop,
    mount::{self, table},
    tree,
};

pub const RECORDS: &str = "records";
pub const VOLUMES: &str = "volumes";
const RECORD: &str = ".json";

#[derive(Clone, Copy)]
pub struct Filesystem {
    pub device: u64,
    xfs: bool,
    ext4: bool,
    pub quotas: Quotas,
    pub read_only: bool,
}

impl Filesystem {
    pub fn of(folder: &Dir) -> Result<Self, Fault> {
        let inspect = || -> io::Result<Self> {
            let magic = u32::try_from(fs::fstatfs(folder)?.f_type);
            let (xfs, ext4) = (magic == Ok(XFS_SUPER_MAGIC), magic == Ok(EXT4_SUPER_MAGIC));
            let quotas = if xfs || ext4 {
                kernel::quotas(folder.as_fd())?
            } else {
                Quotas::Off
            };
            let read_only = fs::fstatvfs(folder)?
                .f_flag
                .contains(fs::StatVfsMountFlags::RDONLY);
            Ok(Self {
                device: fs::fstat(folder)?.st_dev,
                xfs,
                ext4,
                quotas,
                read_only,
            })
        };
        inspect().map_err(failed("inspect the filesystem"))
    }

    /// The `fsType` of its volumes, if it is one that has project quotas.
    pub fn kind(self) -> Option<&'static str> {
        self.xfs.then_some("xfs").or(self.ext4.then_some("ext4"))
    }

    /// XFS keeps project ids even with quotas off. ext4 may lack the feature altogether.
    pub fn has_projects(self) -> bool {
        self.xfs || self.quotas != Quotas::Off
    }

    pub fn require_enforcement(self) -> Result<(), Fault> {
        Err(Fault::NotEnforced(match self.quotas {
            Quotas::Enforced => return Ok(()),
            Quotas::Counted => "they are only counted",
            Quotas::Off if self.xfs => "they are off",
            Quotas::Off if self.ext4 => {
                "the filesystem is ext4 without them, so the disk may not be mounted"
            }
            Quotas::Off => "the filesystem is neither XFS nor ext4, so the disk may not be mounted",
        }))
    }
}

pub struct Disk {
    pub uuid: Uuid,
    pub filesystem: Filesystem,
    pub records: Dir,
    pub volumes: Dir,
}

/// The volume that an entry of `records/` or `volumes/` belongs to.
pub fn handle_of(name: &CStr) -> Option<VolumeId> {
    VolumeId::new(
        name.to_str()
            .ok()?
            .trim_end_matches(UNFINISHED)
            .trim_end_matches(RECORD),
    )
    .ok()
}

impl Disk {
    pub fn open(root: &Dir, uuid: Uuid, filesystem: Filesystem) -> Result<Self, Fault> {
        let child = |name| root.child(name).map_err(failed(format!("open {name}/")));
        Ok(Self {
            uuid,
            filesystem,
            records: child(RECORDS)?,
            volumes: child(VOLUMES)?,
        })
    }

    /// Reads past the page cache, from which a dead or hung disk would seem well.
    pub fn read_from_device(&self) -> Result<(), Fault> {
        let mut buffer = [0_u8; 8192];
        let start = buffer.as_ptr().align_offset(4096);
        let file = self.records.file(
            format!("../{}", identity::FILE),
            OFlags::DIRECT | OFlags::NOATIME,
        );
        match file.and_then(|file| file.read_at(&mut buffer[start..start + 4096], 0)) {
            // Not every filesystem has direct I/O.
            Err(error) if error.kind() != io::ErrorKind::InvalidInput => {
                Err(failed("read from the disk")(error))
            }
            _ => Ok(()),
        }
    }

    pub fn space(&self) -> Result<fs::StatVfs, Fault> {
        fs::fstatvfs(&self.volumes).map_err(failed("read the free space"))
    }

    /// ext4 has a fixed number. Some filesystems give no figure.
    pub fn lacks_inodes(&self) -> Result<bool, Fault> {
        self.space()
            .map(|space| space.f_files > 0 && space.f_favail == 0)
    }

    pub fn has_reflinks(&self) -> Result<bool, Fault> {
        Ok(self.filesystem.xfs
            && kernel::xfs_has_reflinks(self.volumes.as_fd()).map_err(failed("inspect the XFS"))?)
    }

    /// Every handle that has a record, an unfinished one or a directory.
    pub fn handles(&self) -> Result<BTreeSet<VolumeId>, Fault> {
        let list = || -> io::Result<_> {
            let mut handles = BTreeSet::new();
            for name in self.records.names()?.chain(self.volumes.names()?) {
                handles.extend(handle_of(&name?));
            }
            Ok(handles)
        };
        list().map_err(failed("list the volumes"))
    }

    /// `None` only if the volume has neither a record nor a directory.
    pub fn find(&self, id: &VolumeId) -> Result<Option<Record>, Fault> {
        let set_aside = |problem| Fault::SetAside(id.clone(), problem);
        let content = self.records.read(&format!("{id}{RECORD}"));
        let Some(content) =
            content.map_err(|error| set_aside(format!("cannot be read ({error})")))?
        else {
            return if self.directory(id)?.is_some() {
                Err(set_aside("is missing".into()))
            } else {
                Ok(None)
            };
        };
        let record: Record = decode(&content, Record::FORMAT).map_err(set_aside)?;
        if record.handle != *id {
            return Err(set_aside(format!("describes {}", record.handle)));
        }
        // Either of these would lift the limit, and a foreign id would change someone else's.
        if record.limit.bytes.0 == 0
            || record.limit.inodes == 0
            || !PROJECT_IDS.contains(&record.project_id.0)
        {
            return Err(set_aside(
                "is corrupt (a limit or the project id is out of range)".into(),
            ));
        }
        Ok(Some(record))
    }

    /// The record and directory of a volume that is fit for use.
    pub fn complete(&self, id: &VolumeId) -> Result<(Record, Dir), Fault> {
        let record = self.find(id)?.ok_or_else(|| Fault::NoVolume(id.clone()))?;
        match record.state {
            State::Creating => Err(Fault::Incomplete(id.clone())),
            State::Deleting => Err(Fault::Deleting(id.clone())),
            State::Complete => Ok((
                record,
                self.directory(id)?
                    .ok_or_else(|| Fault::DataMissing(id.clone()))?,
            )),
        }
    }

    /// A directory that was restored by copying is in no project, and so would have no limit.
    pub fn require_tag(&self, record: &Record, directory: &Dir) -> Result<(), Fault> {
        let project = || {
            kernel::project(directory.as_fd()).map_err(failed(format!("inspect {}", record.handle)))
        };
        if self.filesystem.quotas == Quotas::Off || project()? == Some(record.project_id) {
            return Ok(());
        }
        Err(Fault::Untagged(record.handle.clone(), record.project_id.0))
    }

    pub fn save(&self, record: &Record) -> Result<(), Fault> {
        self.save_via(record, None)
    }

    pub fn save_via(&self, record: &Record, staged: Option<Point>) -> Result<(), Fault> {
        let name = format!("{}{RECORD}", record.handle);
        self.records
            .write_via(&name, record, staged)
            .map_err(failed(format!("write {RECORDS}/{name}")))
    }

    pub fn discard_unfinished(&self, id: &VolumeId) -> Result<(), Fault> {
        let name = format!("{id}{RECORD}{UNFINISHED}");
        self.records
            .remove(&name)
            .map_err(failed(format!("remove {RECORDS}/{name}")))
    }

    pub fn directory(&self, id: &VolumeId) -> Result<Option<Dir>, Fault> {
        optional(self.volumes.child(id.as_str())).map_err(failed(format!("open {VOLUMES}/{id}")))
    }

    /// All zeros where the filesystem does not count.
    pub fn quota(&self, project: ProjectId) -> Result<Quota, Fault> {
        if self.filesystem.quotas == Quotas::Off {
            return Ok(Quota::default());
        }
        kernel::quota(self.volumes.as_fd(), project)
            .map_err(failed(format!("read the quota of project {}", project.0)))
    }

    /// Sets a limit and reads it back. The record is what makes it durable: limits are reapplied from it.
    pub fn apply_limit(&self, project: ProjectId, limit: Amount) -> Result<(), Fault> {
        if self.filesystem.quotas == Quotas::Off || self.quota(project)?.limit == limit {
            return Ok(());
        }
        let set = kernel::set_limit(self.volumes.as_fd(), project, limit);
        set.map_err(failed(format!("set the limit of project {}", project.0)))?;
        match self.quota(project)?.limit {
            read if read == limit || limit == Amount::default() => Ok(()),
            read => Err(Fault::LimitIgnored { set: limit, read }),
        }
    }

    /// Takes a volume that is being created to the state `complete`. What an earlier attempt to `fill` its
    /// directory left is removed first, and a failed one gives back all its space.
    pub fn finish(
        &self,
        record: Record,
        fill: impl FnOnce(&Record, &Dir) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        if record.has_content_from_croft() && self.directory(&record.handle)?.is_some() {
            self.remove_data(&record)?;
        }
        let directory = self.build(&record)?;
        Point::CreateDirectorySynced.reach();
        let filled = fill(&record, &directory);
        drop(directory);
        // If that fails too, the record stays, and the next attempt or the rollback removes it.
        filled.inspect_err(|_| drop(self.destroy(&record)))?;
        self.save_via(
            &Record {
                state: State::Complete,
                ..record
            },
            Some(Point::CreateCompletionStaged),
        )
    }

    /// Makes the directory that a record describes. A crash leaves it absent or empty.
    pub fn build(&self, record: &Record) -> Result<Dir, Fault> {
        self.apply_limit(record.project_id, record.quota())?;
        Point::CreateLimitSet.reach();
        let build = || {
            let directory = self.volumes.make_child(record.handle.as_str())?;
            Point::CreateDirectoryMade.reach();
            // Tagged even with quotas off, so that turning them on later charges the right project.
            if self.filesystem.has_projects() {
                kernel::set_project(directory.as_fd(), record.project_id, true)?;
                if kernel::project(directory.as_fd())? != Some(record.project_id) {
                    return Err(io::Error::other("the project id did not stick"));
                }
            }
            Point::CreateDirectoryTagged.reach();
            if record.mode == VolumeKind::Directory {
                directory.give_to(record.ownership)?;
            }
            // XFS has one log, so this also makes the limit durable.
            directory.sync()?;
            self.volumes.sync().map(|()| directory)
        };
        build().map_err(failed(format!("create {VOLUMES}/{}", record.handle)))
    }

    /// Removes a volume that is mounted nowhere. A crash leaves its record, marked as being deleted.
    pub fn destroy(&self, record: &Record) -> Result<(), Fault> {
        let id = &record.handle;
        self.require_unmounted(record)?;
        if record.state != State::Deleting {
            self.mark_deleting(record)?;
        }
        Point::DeleteMarked.reach();
        self.remove_data(record)?;
        self.apply_limit(record.project_id, Amount::default())?;
        Point::DeleteLimitCleared.reach();
        self.remove_record(id)
    }

    pub fn remove_record(&self, id: &VolumeId) -> Result<(), Fault> {
        self.discard_unfinished(id)?;
        let removed = self
            .records
            .remove(&format!("{id}{RECORD}"))
            .and_then(|()| self.records.sync());
        removed.map_err(failed(format!("remove the record of {id}")))
    }

    /// A file-backed volume is in use for as long as it has a loop device.
    pub fn require_unmounted(
        &self,
        Record {
            handle: id, mode, ..
        }: &Record,
    ) -> Result<(), Fault> {
        let mut device = None;
        if *mode != VolumeKind::Directory {
            let held = mount::detach_loop_devices(id).and_then(|()| Loop::serving(id));
            device = held
                .map_err(failed(format!("detach the loop devices of {id}")))?
                .pop()
                .map(|device| device.path);
        }
        let mut mounts = table::read().map_err(failed("read the mount table"))?;
        mounts.retain(|mount| {
            mount.reaches(id) && (device.is_some() || mount.device == self.filesystem.device)
        });
        // A mount also shows under the host prefix; the shorter path is the one that the host knows.
        match mounts
            .into_iter()
            .map(|mount| mount.point)
            .min_by_key(|point| point.as_os_str().len())
            .or(device)
        {
            Some(place) => Err(Fault::Mounted(id.clone(), place)),
            None => Ok(()),
        }
    }

    /// Returns once nothing is charged to the volume.
    pub fn remove_data(&self, record: &Record) -> Result<(), Fault> {
        let id = &record.handle;
        let removed = tree::remove(&self.volumes, id.as_str()).and_then(|()| self.volumes.sync());
        removed.map_err(failed(format!("remove {VOLUMES}/{id}")))?;
        Point::DeleteTreeRemoved.reach();
        self.drain(record)
    }

    fn mark_deleting(&self, record: &Record) -> Result<(), Fault> {
        match self.save_via(
            &Record {
                state: State::Deleting,
                ..record.clone()
            },
            Some(Point::DeleteMarkStaged),
        ) {
            Err(Fault::Io { cause, .. }) if cause.kind() == io::ErrorKind::StorageFull => {}
            other => return other,
        }
        // Freeing space must not need any: overwrite the one word, which lies within the first sector.
        let name = format!("{}{RECORD}", record.handle);
        let overwrite = || {
            let (key, content) = (
                br#""state": ""#,
                self.records.read(&name)?.unwrap_or_default(),
            );
            let at = content
                .windows(key.len())
                .position(|window| window == key)
                .ok_or(io::ErrorKind::StorageFull)?;
            let file = self.records.file(&name, OFlags::WRONLY)?;
            file.write_all_at(b"deleting", (at + key.len()) as u64)?;
            file.sync_data()
        };
        overwrite().map_err(failed(format!("write {RECORDS}/{name}")))
    }

    /// XFS frees unlinked files in the background. The limit and the id are kept until it has.
    fn drain(&self, record: &Record) -> Result<(), Fault> {
        let mut used = Amount::default();
        for pause in 0..13 {
            // Asking for the free space hurries that work along.
            self.space()?;
            used = self.quota(record.project_id)?.used;
            if used == Amount::default() {
                return Ok(());
            }
            thread::sleep(Duration::from_millis(1 << pause));
        }
        Err(Fault::Draining(record.handle.clone(), used))
    }
}
