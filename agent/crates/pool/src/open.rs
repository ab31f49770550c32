//! Finding a pool's disk by its path, and making sure that it is the right one.

use rustix::fs::{FlockOperation, flock};
use uuid::Uuid;

use super::{
    Pool,
    disk::{Disk, Filesystem, RECORDS, VOLUMES},
    error::{Error, Fault, failed},
    identity::{self, Step},
};
use croft_model::sync::lock;
use croft_sys::dir::{self, Dir, make_durably, optional};

impl Pool {
    pub(super) fn with_disk<T>(
        &self,
        work: impl FnOnce(&Disk) -> Result<T, Fault>,
    ) -> Result<T, Error> {
        self.require_answers().map_err(|fault| self.error(fault))?;
        let disk = self.open();
        match &disk {
            Ok(disk) => lock(&self.devices).insert(self.name().into(), disk.filesystem.device),
            Err(_) => lock(&self.devices).remove(self.name()),
        };
        disk.and_then(|disk| work(&disk))
            .map_err(|fault| self.error(fault))
    }

    fn open(&self) -> Result<Disk, Fault> {
        if let Some(image) = &self.image {
            image.mount(|| {
                identity::plan(None, self.remembered()?, lock(&self.in_volumes).as_ref()).map(drop)
            })?;
        }
        if let (Some(point), Some(shown)) = (&self.mount_point, &self.config.mount_point)
            && !dir::is_mount_point(point).map_err(failed("inspect the mountPoint"))?
        {
            return Err(Fault::NotMounted(shown.clone()));
        }
        let root = optional(Dir::open(&self.root)).map_err(failed("open the directory"))?;
        let root = root.ok_or(Fault::NoDirectory)?;
        let filesystem = Filesystem::of(&root)?;

        let _alone = lock(&self.identifying);
        let mut on_disk = identity::read(&root, identity::FILE, identity::FILE)?;
        if on_disk.is_none() {
            // Two processes must not each give a blank pool an identity. Closing `root` unlocks it.
            flock(&root, FlockOperation::LockExclusive).map_err(failed("lock the pool"))?;
            on_disk = identity::read(&root, identity::FILE, identity::FILE)?;
        }
        let step = identity::plan(on_disk, self.remembered()?, lock(&self.in_volumes).as_ref())?;
        let uuid = match step {
            Step::Serve(uuid) => return Disk::open(&root, uuid, filesystem),
            Step::Remember(uuid) => uuid,
            Step::Initialise => self.initialise(&root, filesystem)?,
        };
        self.remember(uuid)?;
        Disk::open(&root, uuid, filesystem)
    }

    pub(super) fn remember(&self, uuid: Uuid) -> Result<(), Fault> {
        let name = format!("{}.json", self.name());
        let written =
            make_durably(&self.state).and_then(|state| identity::write(&state, &name, uuid));
        written.map_err(failed(format!("write {}", self.state_shown)))
    }

    pub(super) fn remembered(&self) -> Result<Option<Uuid>, Fault> {
        match optional(Dir::open(&self.state)).map_err(failed("open the state folder"))? {
            Some(state) => {
                identity::read(&state, &format!("{}.json", self.name()), &self.state_shown)
            }
            None => Ok(None),
        }
    }

    /// `pool.json` comes last, so a crash leaves a pool that is still blank.
    pub(super) fn initialise(&self, root: &Dir, filesystem: Filesystem) -> Result<Uuid, Fault> {
        // This is also what keeps a new pool off the filesystem underneath a disk that is not mounted yet.
        self.require_fit_for_promises(filesystem)?;
        for name in [RECORDS, VOLUMES] {
            if !root
                .make_child(name)
                .and_then(|child| child.is_empty())
                .map_err(failed(format!("create {name}/")))?
            {
                let problem = format!("is missing although {name}/ is not empty");
                return Err(Fault::BadIdentity {
                    file: identity::FILE.into(),
                    problem,
                });
            }
        }
        let uuid = Uuid::new_v4();
        identity::write(root, identity::FILE, uuid).map_err(failed("write pool.json"))?;
        tracing::info!(pool = self.name(), %uuid, "initialised a blank pool");
        Ok(uuid)
    }

    /// Existing volumes are served without this check; only new promises need it.
    pub(super) fn require_fit_for_promises(&self, filesystem: Filesystem) -> Result<(), Fault> {
        if filesystem.read_only {
            return Err(Fault::ReadOnly);
        }
        if self.config.enforce {
            filesystem.require_enforcement()?;
        }
        let mut devices = lock(&self.devices);
        if let Some((other, _)) = devices
            .iter()
            .find(|(name, on)| *name != self.name() && **on == filesystem.device)
        {
            return Err(Fault::SharedFilesystem(other.clone()));
        }
        devices.insert(self.name().into(), filesystem.device);
        Ok(())
    }
}
