//! The ways out for a damaged volume: a new record, or erasing what is left. Only an administrator
//! asks for either.

use croft_model::{
    quantity::Bytes,
    sync::lock,
    volume::{
        Amount, FILE, Origin, Ownership, ProjectId, Record, Request, SectorSize, State, VolumeId,
        VolumeKind,
    },
};
use croft_sys::dir::Dir;
use rustix::fs::{AtFlags, FileType, statat};
use serde_json::Value;

use crate::{
    DeleteReason, Pool,
    admission::Admission,
    disk::{Disk, record_file_name},
    error::{Error, Fault, failed},
    index::project_of_directory,
    kind::Kind,
    ledger::PROJECT_IDS,
    project_ids,
};

/// What the disk shows of a volume that has no usable record.
#[derive(Clone, Copy, Debug)]
struct Remains {
    /// The limit of the directory's project, or zero if that is unknown.
    limit: Amount,
    /// The length of the file that has the name of a backing file, if there is one.
    file_length: Option<Bytes>,
}

impl Pool {
    /// Writes a record for a volume whose record is missing or corrupt, from what its PV states in
    /// `request`. Does nothing if the record is usable. No release deletes the volume until a PV
    /// has been seen Bound to it.
    pub fn rebuild_record(&self, request: &Request, sector_size: SectorSize) -> Result<(), Error> {
        let id = &request.handle;
        self.with_volume(id, |disk| {
            if usable_record(disk, id)?.is_some() {
                return Ok(());
            }
            let directory = disk.require_directory(id)?;

            let admission = Admission::lock(self, disk)?;
            let project = self.choose_project(disk, id, &request.origin.claim.namespace)?;
            let remains = Remains {
                limit: disk.quota(project)?.limit,
                file_length: file_length(&directory),
            };
            let mut record = rebuilt_record(request, project, remains)?;
            record.set_sector_size(sector_size);
            disk.save(&record)?;
            drop(admission);

            tracing::info!(audit = true, pool = self.name(), volume = %id, "rebuilt a record");
            disk.apply_limit(project, record.quota())
        })
    }

    /// Erases a damaged volume and its quota. Fails if the volume has been repaired.
    pub fn purge_damaged(&self, id: &VolumeId) -> Result<(), Error> {
        self.with_damaged(id, |disk, record| {
            // With this record, a crash leaves a deletion that the agent resumes.
            if usable_record(disk, id)?.is_none() {
                disk.save(&record)?;
            }
            self.delete_now(disk, &record, &DeleteReason::Purged(record.pv_uid.clone()))
        })
    }

    /// Fails if [`purge_damaged`](Self::purge_damaged) would refuse. Changes nothing.
    pub fn check_purge_damaged(&self, id: &VolumeId) -> Result<(), Error> {
        self.with_damaged(id, |_, _| Ok(()))
    }

    /// Runs `work` on a volume that is damaged and unused, with its record or a stand-in for that.
    /// Does nothing if the volume is gone.
    fn with_damaged(
        &self,
        id: &VolumeId,
        work: impl FnOnce(&Disk, Record) -> Result<(), Fault>,
    ) -> Result<(), Error> {
        let is_damaged = self.status()?.damaged.contains_key(id);
        self.with_volume(id, |disk| {
            let record = match usable_record(disk, id)? {
                Some(record) if is_damaged || record.state == State::Deleting => record,
                Some(_) => return Err(Fault::Kept(id.clone(), "it is no longer damaged")),
                None if is_damaged => self.record_for_deletion(disk, id)?,
                None => return Ok(()),
            };
            Kind::of(&record).require_unmounted(disk)?;
            work(disk, record)
        })
    }

    /// Returns an unsaved record in the state `deleting`, for a volume that has no usable one.
    fn record_for_deletion(&self, disk: &Disk, id: &VolumeId) -> Result<Record, Fault> {
        let request = Request {
            handle: id.clone(),
            // The kind is unknown. The check that a block volume is unused covers every kind.
            mode: VolumeKind::Block,
            size: Bytes(1),
            bytes_per_inode: Bytes(1),
            ownership: Ownership::default(),
            keep_deleted_for: None,
            origin: Origin::default(),
        };

        // No PVC's namespace has this name, so no new volume can draw the same free project ID.
        let namespace = format!("/{id}");
        let _admission = Admission::lock(self, disk)?;
        let project = self.choose_project(disk, id, &namespace)?;
        let limit = Amount::for_size(request.size, request.bytes_per_inode);
        Ok(Record {
            state: State::Deleting,
            ..Record::new(&request, project, limit)
        })
    }

    /// Returns the project of the volume's directory, or a free one if that is not the volume's
    /// own. The caller holds the admission lock.
    fn choose_project(
        &self,
        disk: &Disk,
        id: &VolumeId,
        namespace: &str,
    ) -> Result<ProjectId, Fault> {
        let mut index = lock(&self.index);
        index.refresh(disk)?;
        let is_own = |project: &ProjectId| {
            let volumes = index.totals().in_project(*project);
            PROJECT_IDS.contains(&project.0) && volumes.iter().all(|volume| volume == id)
        };
        match project_of_directory(disk, id).filter(is_own) {
            Some(project) => Ok(project),
            None => project_ids::find_free(disk, &mut index, namespace),
        }
    }
}

/// Returns the volume's record, or `None` if that is missing or corrupt. Fails if it cannot be read
/// or is of a later format, since it may then be intact.
fn usable_record(disk: &Disk, id: &VolumeId) -> Result<Option<Record>, Fault> {
    match disk.find_record(id) {
        Err(Fault::SetAside(..)) => {}
        found => return found,
    }

    let content = disk.records.read(&record_file_name(id));
    let content = content.map_err(failed(format!("read the record of {id}")))?;
    let parsed = serde_json::from_slice::<Value>(&content.unwrap_or_default());
    if parsed.is_ok_and(|record| record["format"].as_u64() > Some(Record::FORMAT.into())) {
        let problem = "its record is of a later version of croft; upgrade the agent";
        return Err(Fault::Kept(id.clone(), problem));
    }
    Ok(None)
}

fn file_length(directory: &Dir) -> Option<Bytes> {
    let stat = statat(directory, FILE, AtFlags::SYMLINK_NOFOLLOW).ok()?;
    let is_file = FileType::from_raw_mode(stat.st_mode) == FileType::RegularFile;
    is_file.then_some(Bytes(stat.st_size.cast_unsigned()))
}

/// Builds the record of a complete volume. Fails if the disk shows another kind of volume than
/// `request`, which would hand a pod the wrong data.
fn rebuilt_record(
    request: &Request,
    project: ProjectId,
    remains: Remains,
) -> Result<Record, Fault> {
    // A tenant can make a file that looks like a backing file, but not the quota that goes with one.
    let is_file_backed = match remains.limit.bytes {
        Bytes(0) => remains.file_length.is_some(),
        quota => quota.0 > request.size.0.saturating_mul(2),
    };
    if is_file_backed != request.mode.is_file_backed() {
        let problem = "its quota or its files are not those of the kind of volume that its \
                       StorageClass makes; give that the parameter isolation as it was";
        return Err(Fault::Kept(request.handle.clone(), problem));
    }
    let file_length = remains.file_length.filter(|_| is_file_backed);
    if is_file_backed && file_length.is_none() {
        return Err(Fault::FileMissing(request.handle.clone()));
    }

    // A volume is expanded before its PV is, and a limit is never lowered here.
    let size = request.size.max(file_length.unwrap_or(remains.limit.bytes));
    let mut limit = Amount::for_size(size, request.bytes_per_inode);
    limit.inodes = limit.inodes.max(remains.limit.inodes);

    let mut record = Record {
        state: State::Complete,
        exposed: true,
        ..Record::new(request, project, limit)
    };
    record.note_file_is_whole();
    Ok(record)
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::{VolumeKind::*, *};

    /// The sizes are in mebibytes, and the PV states 8.
    #[rstest]
    #[case::directory(Directory, 8, None, Some(8))]
    #[case::expanded_before_its_pv(Directory, 12, None, Some(12))]
    #[case::restored_without_a_quota(Directory, 0, None, Some(8))]
    #[case::a_tenants_file_of_that_name(Directory, 8, Some(8), Some(8))]
    #[case::a_tenants_file_is_never_mounted(Image, 8, Some(8), None)]
    #[case::block(Block, 32, Some(8), Some(8))]
    #[case::a_short_file_stays_damaged(Block, 32, Some(1), Some(8))]
    #[case::the_class_has_lost_its_isolation(Directory, 32, Some(8), None)]
    #[case::without_its_file_it_is_no_directory(Directory, 32, None, None)]
    #[case::nor_is_the_file_made_anew(Image, 32, None, None)]
    #[case::the_class_has_gained_isolation(Image, 8, None, None)]
    fn the_disk_must_bear_out_the_pv(
        #[case] mode: VolumeKind,
        #[case] quota: u64,
        #[case] file_length: Option<u64>,
        #[case] expected_size: Option<u64>,
    ) {
        let bytes = |mebibytes: u64| Bytes(mebibytes << 20);
        let request = Request {
            handle: VolumeId::new("pvc-1").unwrap(),
            mode,
            size: bytes(8),
            bytes_per_inode: Bytes(2048),
            ownership: Ownership::default(),
            keep_deleted_for: None,
            origin: Origin::default(),
        };
        let remains = Remains {
            limit: Amount {
                bytes: bytes(quota),
                inodes: 0,
            },
            file_length: file_length.map(bytes),
        };

        let record = rebuilt_record(&request, ProjectId(1), remains).ok();
        let size = record.map(|record| record.limit.bytes);
        assert_eq!(size, expected_size.map(bytes));
    }
}
