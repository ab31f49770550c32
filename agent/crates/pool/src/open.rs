//! Finds a pool's disk by its path and checks that it is the right one. Every operation starts
//! here.

use croft_model::{sync::lock, volume::VolumeId};
use croft_sys::{
    dir::{Dir, is_mount_point, optional},
    locks::VolumeGuard,
};
use rustix::fs::{FlockOperation, flock};
use uuid::Uuid;

use crate::{
    Pool,
    disk::{Disk, RECORDS, VOLUMES},
    error::{Error, Fault, failed},
    filesystem::Filesystem,
    identity::{self, Step},
};

impl Pool {
    /// Runs `work` on the pool's disk, under the volume's lock.
    pub(crate) fn with_volume<T>(
        &self,
        id: &VolumeId,
        work: impl FnOnce(&Disk) -> Result<T, Fault>,
    ) -> Result<T, Error> {
        let _volume_lock = self.lock_volume(id).map_err(|fault| self.error(fault))?;
        self.with_disk(work)
    }

    pub(crate) fn lock_volume(&self, id: &VolumeId) -> Result<VolumeGuard<'_>, Fault> {
        let guard = self.volume_locks.acquire(id);
        guard.ok_or_else(|| Fault::Busy(id.clone()))
    }

    /// Opens the pool's disk, runs `work` on it and closes it again.
    pub(crate) fn with_disk<T>(
        &self,
        work: impl FnOnce(&Disk) -> Result<T, Fault>,
    ) -> Result<T, Error> {
        self.require_responsive()
            .map_err(|fault| self.error(fault))?;

        match self.open_disk() {
            Ok(disk) => {
                lock(&self.devices).insert(self.name().into(), disk.filesystem.device);
                work(&disk).map_err(|fault| self.error(fault))
            }
            Err(fault) => {
                lock(&self.devices).remove(self.name());
                Err(self.error(fault))
            }
        }
    }

    fn open_disk(&self) -> Result<Disk, Fault> {
        self.require_existence()?;
        self.backend.mount(|| self.require_never_existed())?;
        self.require_mount_point()?;
        let root = self.open_root()?.ok_or(Fault::NoDirectory)?;
        let filesystem = Filesystem::of(&root)?;

        let _identity_lock = lock(&self.identity_lock);
        let mut on_disk = identity::read_pool_file(&root)?;
        if on_disk.is_none() {
            // Two processes must not both initialise a blank pool. Closing `root` unlocks it.
            flock(&root, FlockOperation::LockExclusive).map_err(failed("lock the pool"))?;
            on_disk = identity::read_pool_file(&root)?;
        }

        let uuid = match self.plan_identity(on_disk)? {
            Step::Serve(uuid) => return Disk::open(&root, uuid, filesystem),
            Step::WriteStateFile(uuid) => uuid,
            Step::Initialise => self.initialise(&root, filesystem)?,
        };
        self.state_file.write(uuid)?;
        Disk::open(&root, uuid, filesystem)
    }

    /// Opens the pool's directory, if it exists, without checking which disk it is on.
    pub(crate) fn open_root(&self) -> Result<Option<Dir>, Fault> {
        optional(Dir::open(&self.root)).map_err(failed("open the directory"))
    }

    /// Fails if the pool has a `mountPoint` and nothing is mounted there.
    fn require_mount_point(&self) -> Result<(), Fault> {
        if let Some(path) = &self.mount_point
            && let Some(host_path) = &self.config.mount_point
            && !is_mount_point(path).map_err(failed("inspect the mountPoint"))?
        {
            return Err(Fault::NotMounted(host_path.clone()));
        }
        Ok(())
    }

    /// Fails unless both the state file and the node's PVs show that the pool is new.
    fn require_never_existed(&self) -> Result<(), Fault> {
        self.plan_identity(None)?;
        Ok(())
    }

    fn plan_identity(&self, on_disk: Option<Uuid>) -> Result<Step, Fault> {
        let in_state_file = self.state_file.read()?;
        identity::plan(on_disk, in_state_file, lock(&self.pv_uuids).as_ref())
    }

    /// Makes a blank disk a pool, and returns its new UUID. `pool.json` is written last, so a crash
    /// leaves a disk that is still blank.
    pub(crate) fn initialise(&self, root: &Dir, filesystem: Filesystem) -> Result<Uuid, Fault> {
        // This check also keeps a new pool off the filesystem underneath a disk that is not mounted
        // yet.
        self.require_can_allocate(filesystem)?;

        for name in [RECORDS, VOLUMES] {
            let is_empty = root
                .make_child(name)
                .and_then(|child| child.is_empty())
                .map_err(failed(format!("create {name}/")))?;
            if !is_empty {
                return Err(Fault::BadIdentity {
                    file: identity::POOL_FILE.into(),
                    problem: format!("is missing although {name}/ is not empty"),
                });
            }
        }

        let uuid = Uuid::new_v4();
        identity::write_pool_file(root, uuid)?;
        tracing::info!(pool = self.name(), %uuid, "initialised a blank pool");
        Ok(uuid)
    }

    /// Fails unless the filesystem is writable, enforces quotas if the pool asks for that, and
    /// holds no other pool. Only allocating space needs this: existing volumes are served anyway.
    pub(crate) fn require_can_allocate(&self, filesystem: Filesystem) -> Result<(), Fault> {
        if filesystem.read_only {
            return Err(Fault::ReadOnly);
        }
        if self.config.enforce {
            filesystem.require_enforcement()?;
        }

        let mut devices = lock(&self.devices);
        for (pool, device) in devices.iter() {
            if pool != self.name() && *device == filesystem.device {
                return Err(Fault::SharedFilesystem(pool.clone()));
            }
        }
        devices.insert(self.name().into(), filesystem.device);
        Ok(())
    }
}
