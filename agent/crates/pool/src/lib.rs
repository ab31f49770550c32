//! A pool: the only writer of volumes.
//!
//! ```text
//! <pool>/pool.json                 format and UUID
//! <pool>/records/<handle>.json     one record a volume
//! <pool>/volumes/<handle>/         the data; for a block or isolated volume, the one file `image`
//! <stateDir>/pools/<name>.json     the UUID again, to notice a missing or different disk
//! <stateDir>/images/<name>.img     the disk itself, for a pool of the type image
//! ```
//!
//! No descriptor on the disk outlives an operation. Each operation finds the disk by its path, checks its
//! identity and reads the volume's record, so a disk can go and come back at any time. Each is safe to
//! repeat after a crash at any point.

mod admission;
mod backing;
mod clone;
mod compat;
mod disk;
mod error;
mod format;
mod identity;
mod image;
mod import;
mod index;
mod ledger;
mod open;
mod probe;
mod rescue;
mod scan;
mod survey;
mod twins;

use croft_model::{clock::now, location::LocatedVolume};
use std::{
    collections::{BTreeMap, BTreeSet},
    os::fd::AsFd,
    path::PathBuf,
    sync::{Arc, Mutex},
};

use uuid::Uuid;

use self::{
    admission::Admission, backing::Backing, disk::Disk, error::failed, image::Image, index::Index,
    probe::Probers,
};
pub use self::{
    error::{Error, Fault},
    import::{Progress, Source},
    scan::{MAX_DEPTH, Scan},
    survey::{Damage, PoolStatus, VolumeStats},
};
use croft_model::{
    config::{Config, PoolConfig, PoolKind},
    quantity::Bytes,
    sync::lock,
    volume::{Amount, ClaimRef, Cloned, Record, Request, State, VolumeId, VolumeKind},
};
use croft_sys::{crash::Point, kernel::Quotas, locks::VolumeLocks, mount};

/// The device that each pool was last found on, shared between a node's pools.
pub type Devices = Arc<Mutex<BTreeMap<String, u64>>>;

pub struct Pool {
    config: PoolConfig,
    /// The pool and the folder of state files, as the agent sees them.
    root: PathBuf,
    state: PathBuf,
    mount_point: Option<PathBuf>,
    image: Option<Image>,
    /// The pool's state file, as the host sees it.
    state_shown: String,
    /// The UUIDs that this node's PVs give for the pool, once they have been listed.
    in_volumes: Mutex<Option<BTreeSet<Uuid>>>,
    identifying: Mutex<()>,
    devices: Devices,
    locks: VolumeLocks,
    index: Mutex<Index>,
    probers: Mutex<Probers>,
}

/// The grounds for deleting a volume. The pool checks them against the record, under the volume's lock.
#[derive(Clone, Debug)]
pub enum DeleteReason {
    /// The PV with this UID is Released, with the policy Delete.
    Released(String),
    /// Its claim went away before it had a PV.
    Abandoned,
    /// It was kept after its release, and the time is now this.
    Expired(u64),
    /// An administrator asked, when the record named this PV.
    Purged(Option<String>),
    /// An earlier deletion was interrupted.
    Resumed,
    /// A CSI client asked, and no PV names the volume.
    Requested,
}

impl Pool {
    pub fn new(agent: &Config, config: &PoolConfig, devices: Devices) -> Self {
        let state = agent.state_dir.join("pools");
        Self {
            config: config.clone(),
            root: agent.on_host(&config.path),
            state_shown: format!("{}/{}.json", state.display(), config.name),
            state: agent.on_host(&state),
            mount_point: config
                .mount_point
                .as_ref()
                .map(|point| agent.on_host(point)),
            image: (config.kind == PoolKind::Image).then(|| Image::new(agent, config)),
            in_volumes: Mutex::default(),
            identifying: Mutex::default(),
            devices,
            locks: VolumeLocks::default(),
            index: Mutex::default(),
            probers: Mutex::default(),
        }
    }

    pub fn name(&self) -> &str {
        &self.config.name
    }

    /// Tells the pool which UUIDs this node's PVs give for it. Until then a blank disk stays blank.
    pub fn set_expected_uuids(&self, uuids: BTreeSet<Uuid>) {
        *lock(&self.in_volumes) = Some(uuids);
    }

    /// Whether the pool could take a new volume, space aside.
    pub fn check(&self) -> Result<(), Error> {
        self.with_disk(|disk| {
            disk.read_from_device()
                .and_then(|()| self.require_fit_for_promises(disk.filesystem))
        })
    }

    /// Brings an image pool up to its configured size. A failure leaves the pool serving as it was.
    pub fn grow_image(&self) -> Result<(), Error> {
        self.image
            .as_ref()
            .map_or(Ok(()), |image| self.with_disk(|_| image.fit()))
    }

    /// What can still be promised, if the pool can take volumes.
    pub fn available(&self) -> Result<Bytes, Error> {
        self.check()?;
        self.with_disk(|disk| Ok(Bytes(Admission::open(self, disk)?.ledger()?.room())))
    }

    pub fn handles(&self) -> Result<BTreeSet<VolumeId>, Error> {
        self.with_disk(Disk::handles)
    }

    /// `None` means that the right disk is present and has no trace of the volume.
    pub fn find(
        &self,
        id: &VolumeId,
        expected: Option<Uuid>,
    ) -> Result<Option<LocatedVolume>, Error> {
        self.with_disk(|disk| match expected {
            Some(expected) if expected != disk.uuid => Err(Fault::Swapped {
                expected,
                found: disk.uuid,
            }),
            _ => Ok(disk.find(id)?.map(|record| self.stored(disk, record))),
        })
    }

    /// Reapplies a volume's limit, and mends what a crash can leave: an unfinished write of its record, a loop
    /// device that nothing uses, and a file that is short.
    pub fn repair(&self, id: &VolumeId) -> Result<(), Error> {
        self.with_volume(id, |disk| {
            disk.discard_unfinished(id)?;
            let Some(record) = disk
                .find(id)?
                .filter(|record| record.state == State::Complete)
            else {
                return Ok(());
            };
            self.reapply_limit(disk, &record)?;
            if record.mode == VolumeKind::Directory {
                return Ok(());
            }
            mount::detach_loop_devices(id)
                .map_err(failed(format!("detach the loop devices of {id}")))?;
            let file = Backing::open(&record, &disk.complete(id)?.1)?;
            if file.length()? < record.limit.bytes {
                file.grow(record.limit.bytes)?;
            }
            Ok(())
        })
    }

    /// Reapplies a volume's limit, and returns its size if the kernel had another.
    pub fn restore_limit(&self, id: &VolumeId) -> Result<Option<Bytes>, Error> {
        self.with_volume(id, |disk| {
            let record = disk.complete(id)?.0;
            let was_wrong = self.reapply_limit(disk, &record)?;
            lock(&self.index).doubt(id);
            Ok(was_wrong.then_some(record.limit.bytes))
        })
    }

    /// Returns whether the kernel had another.
    fn reapply_limit(&self, disk: &Disk, record: &Record) -> Result<bool, Fault> {
        let is_wrong = disk.filesystem.quotas != Quotas::Off
            && disk.quota(record.project_id)?.limit != record.quota();
        if is_wrong {
            self.require_own_project(disk, record)?;
            disk.apply_limit(record.project_id, record.quota())?;
        }
        Ok(is_wrong)
    }

    /// Allocates any holes in a volume's file. It may take long, and holds up nothing, as it changes no content.
    pub fn fill_holes(&self, id: &VolumeId) -> Result<(), Error> {
        self.with_disk(|disk| {
            let (record, directory) = disk.complete(id)?;
            Backing::open(&record, &directory)?.refill()
        })
    }

    /// Durable on return. A crash leaves a record that a repeat completes or [`DeleteReason::Abandoned`] removes.
    pub fn create(&self, request: &Request) -> Result<LocatedVolume, Error> {
        self.with_volume(&request.handle, |disk| {
            self.require_fit_for_promises(disk.filesystem)?;
            let record = self.begin(disk, request, None)?;
            if record.state == State::Creating {
                disk.finish(record, |record, directory| match record.mode {
                    VolumeKind::Directory => Ok(()),
                    VolumeKind::Block | VolumeKind::Image => Backing::create(record, directory),
                })?;
                Point::CreateRecordCompleted.reach();
            }
            Ok(self.stored(disk, disk.complete(&request.handle)?.0))
        })
    }

    /// The volume's record. If there is none yet, the space is promised and one is written.
    fn begin(
        &self,
        disk: &Disk,
        request: &Request,
        source: Option<&VolumeId>,
    ) -> Result<Record, Fault> {
        if let Some(record) = disk.find(&request.handle)? {
            return Ok(record);
        }
        let admission = Admission::open(self, disk)?;
        let size = request.size.max(request.mode.smallest());
        let limit = admission.admit(Amount::default(), size, request.bytes_per_inode)?;
        let mut record = Record::new(request, admission.free_project()?, limit);
        if let Some(source) = source {
            record.cloned = Some(Cloned {
                source: source.clone(),
                overhead: admission.ledger()?.measure_overhead(),
            });
        }
        Point::CreateAdmitted.reach();
        disk.save_via(&record, Some(Point::CreateRecordStaged))?;
        Point::CreateRecordWritten.reach();
        Ok(record)
    }

    /// Raises the limits to cover `size`, never lowers them, and returns the size now in force.
    /// A crash leaves the space promised, and the new limit is applied at the next start.
    pub fn grow(&self, id: &VolumeId, size: Bytes) -> Result<Bytes, Error> {
        self.with_volume(id, |disk| {
            let (mut record, directory) = disk.complete(id)?;
            self.require_own_project(disk, &record)?;
            let file = (record.mode != VolumeKind::Directory)
                .then(|| Backing::open(&record, &directory))
                .transpose()?;
            if size > record.limit.bytes {
                self.require_fit_for_promises(disk.filesystem)?;
                let admission = Admission::open(self, disk)?;
                record.limit = admission.admit(record.limit, size, record.bytes_per_inode)?;
                disk.save_via(&record, Some(Point::ExpandRecordStaged))?;
                Point::ExpandRecordWritten.reach();
            }
            disk.apply_limit(record.project_id, record.quota())?;
            Point::ExpandLimitSet.reach();
            let Some(file) = file else {
                return Ok(record.limit.bytes);
            };
            let grown = file.grow(record.limit.bytes);
            // The promise of space that cannot be had is taken back.
            if let Err(Fault::NotAllocated(_)) = grown {
                record.limit = Amount::for_size(file.length()?, record.bytes_per_inode);
                disk.save(&record)?;
                disk.apply_limit(record.project_id, record.quota())?;
            }
            grown.map(|()| record.limit.bytes)
        })
    }

    /// Notes which PV's release may delete the volume.
    pub fn adopt(&self, id: &VolumeId, pv_uid: &str) -> Result<(), Error> {
        self.with_volume(id, |disk| {
            let record = disk.find(id)?.ok_or_else(|| Fault::NoVolume(id.clone()))?;
            disk.save_via(
                &Record {
                    pv_uid: Some(pv_uid.into()),
                    exposed: true,
                    deleted_at: None,
                    ..record
                },
                Some(Point::CreatePvUidStaged),
            )
        })
    }

    /// Notes whom the volume serves now, so that a PV rebuilt from the record is the one that was lost.
    pub fn update_claim(
        &self,
        id: &VolumeId,
        claim: ClaimRef,
        reclaim_policy: String,
    ) -> Result<(), Error> {
        self.with_volume(id, |disk| {
            let mut record = Record {
                deleted_at: None,
                ..disk.complete(id)?.0
            };
            (record.origin.claim, record.origin.reclaim_policy) = (claim, reclaim_policy);
            disk.save(&record)
        })
    }

    /// Lends the volume for mounting. No deletion or copy can start until `publish` returns.
    pub fn with_mount_source<T>(
        &self,
        id: &VolumeId,
        publish: impl FnOnce(mount::Source) -> T,
    ) -> Result<T, Error> {
        self.with_volume(id, |disk| {
            let (record, directory) = disk.complete(id)?;
            self.require_own_project(disk, &record)?;
            disk.require_tag(&record, &directory)
                .inspect_err(|_| lock(&self.index).doubt(id))?;
            disk.apply_limit(record.project_id, record.quota())?;
            if !record.exposed || record.deleted_at.is_some() {
                disk.save(&Record {
                    exposed: true,
                    deleted_at: None,
                    ..record.clone()
                })?;
            }
            let device = || Backing::open(&record, &directory)?.device();
            Ok(match record.mode {
                VolumeKind::Directory => publish(mount::Source::Directory(directory.as_fd())),
                VolumeKind::Block => publish(mount::Source::Device(&device()?, record.ownership)),
                VolumeKind::Image => publish(mount::Source::Filesystem(&device()?)),
            })
        })
    }

    /// Removes the data, the quota and then the record. It may take long, and holds up only this volume.
    /// The release of a volume that is to be kept for a while only starts its clock.
    pub fn delete(&self, id: &VolumeId, warrant: &DeleteReason) -> Result<(), Error> {
        self.with_volume(id, |disk| {
            let Some(record) = disk.find(id)? else { return Ok(()) };
            let filled = || match disk.directory(id)? {
                Some(directory) => directory.is_empty().map(|empty| !empty).map_err(failed(format!("list {id}"))),
                None => Ok(false),
            };
            let objection = match warrant {
                DeleteReason::Released(uid) if record.pv_uid.as_ref() != Some(uid) => Some("it belongs to another PV"),
                DeleteReason::Purged(uid) if record.pv_uid != *uid => Some("it belongs to another PV now"),
                DeleteReason::Expired(now) if record.expires_at().is_none_or(|end| end > *now) => Some("its time is not up"),
                DeleteReason::Abandoned if record.exposed => Some("it has been in use"),
                DeleteReason::Abandoned if !record.has_content_from_croft() && filled()? => Some("it holds data"),
                DeleteReason::Resumed if record.state != State::Deleting => Some("it was never released"),
                DeleteReason::Requested if !record.is_standalone() => Some("it belongs to a claim or a PV"),
                _ => None,
            };
            if let Some(objection) = objection {
                return Err(Fault::Kept(id.clone(), objection));
            }
            if matches!(warrant, DeleteReason::Released(_))
                && record.keep_deleted_seconds.is_some()
                && record.state == State::Complete
            {
                disk.require_unmounted(&record)?;
                tracing::info!(audit = true, pool = self.name(), volume = %id, "keeping a deleted volume");
                return disk.save(&Record { deleted_at: record.deleted_at.or(Some(now())), ..record });
            }
            let has_twin = || matches!(self.require_own_project(disk, &record), Err(Fault::Twin { .. }));
            match disk.destroy(&record) {
                // What is still charged to the project is the twin's, and so is its limit.
                Err(Fault::Draining(..)) if has_twin() => disk.remove_record(id)?,
                destroyed => destroyed?,
            }
            Point::DeleteRecordRemoved.reach();
            let claim = format!("{}/{}", record.origin.claim.namespace, record.origin.claim.name);
            let size = record.limit.bytes;
            tracing::info!(audit = true, pool = self.name(), volume = %id, claim, %size, ?warrant, "deleted volume");
            Ok(())
        })
    }

    fn stored(&self, disk: &Disk, record: Record) -> LocatedVolume {
        let fs_type = match record.mode {
            VolumeKind::Directory => disk.filesystem.kind(),
            VolumeKind::Block => None,
            VolumeKind::Image => Some("xfs"),
        };
        LocatedVolume {
            pool: self.name().into(),
            pool_uuid: disk.uuid,
            fs_type,
            record,
        }
    }

    fn error(&self, fault: Fault) -> Error {
        Error {
            pool: self.name().into(),
            path: self.config.path.clone(),
            fault,
        }
    }

    fn with_volume<T>(
        &self,
        id: &VolumeId,
        work: impl FnOnce(&Disk) -> Result<T, Fault>,
    ) -> Result<T, Error> {
        let _held = self
            .locks
            .acquire(id)
            .ok_or_else(|| self.error(Fault::Busy(id.clone())))?;
        self.with_disk(work)
    }
}
