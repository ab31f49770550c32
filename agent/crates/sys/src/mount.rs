//! Mounting a volume in kubelet's directory, and taking it out again.

pub mod table;

use std::{
    ffi::OsString,
    io,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    path::{Component, Path, PathBuf},
};

use rustix::{
    fs::{self, AtFlags, FileType, Mode, OFlags, ResolveFlags, Stat, StatVfs, StatVfsMountFlags},
    io::Errno,
    mount::{MoveMountFlags, OpenTreeFlags, UnmountFlags, move_mount, open_tree, unmount},
};

use crate::{crash::Point, kernel, loop_device::Loop};
use croft_model::mount_options::Options;
use croft_model::volume::{Ownership, VolumeId};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "{0} is not a plain path inside the kubelet directory {1}; check the setting kubeletDir"
    )]
    Outside(PathBuf, PathBuf),
    #[error("the parent of {0} does not exist")]
    NoParent(PathBuf),
    #[error("something other than this volume is mounted at {0}")]
    Occupied(PathBuf),
    #[error("the volume is already mounted at {0} with different options")]
    DifferentOptions(PathBuf),
    #[error("the volume allows a single user, and is already mounted at {0}")]
    InUse(PathBuf),
    #[error("the pool's filesystem is read-only, so the volume cannot be mounted for writing")]
    ReadOnlyPool,
    #[error("cannot {action} {path}: {cause}")]
    Io {
        action: &'static str,
        path: PathBuf,
        cause: io::Error,
    },
}

/// What a pool lends to be mounted.
#[derive(Clone, Copy)]
pub enum Source<'a> {
    Directory(BorrowedFd<'a>),
    /// The XFS on a device.
    Filesystem(&'a Loop),
    /// A device itself, as a node with this owner.
    Device(&'a Loop, Ownership),
}

/// A place to mount a volume, known to be inside the kubelet directory.
pub struct Target {
    kubelet_dir: PathBuf,
    /// As the mount table spells it.
    path: PathBuf,
    name: OsString,
    parent: Option<OwnedFd>,
}

impl Target {
    /// The kubelet directory may itself be a link, but nothing below it may.
    pub fn resolve(kubelet_dir: &Path, path: &Path) -> Result<Self, Error> {
        let outside = || Error::Outside(path.into(), kubelet_dir.into());
        let failed = |cause| Error::Io {
            action: "resolve",
            path: path.into(),
            cause,
        };
        let real_dir = kubelet_dir.canonicalize().map_err(failed)?;
        let relative = path
            .strip_prefix(kubelet_dir)
            .or(path.strip_prefix(&real_dir))
            .map_err(|_| outside())?;
        let plain = relative
            .components()
            .all(|part| matches!(part, Component::Normal(_)));
        let name = relative
            .file_name()
            .filter(|_| plain)
            .ok_or_else(outside)?
            .to_owned();
        let path = real_dir.join(relative);

        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let parent = path.parent().ok_or_else(outside)?;
        let parent = match fs::openat2(
            fs::CWD,
            parent,
            flags,
            Mode::empty(),
            ResolveFlags::NO_SYMLINKS,
        ) {
            Ok(parent) => Some(parent),
            Err(Errno::NOENT) => None,
            Err(Errno::LOOP | Errno::NOTDIR | Errno::INVAL) => return Err(outside()),
            Err(error) => return Err(failed(error.into())),
        };
        Ok(Self {
            kubelet_dir: real_dir,
            path,
            name,
            parent,
        })
    }

    /// Whatever is mounted here.
    pub fn mount(&self) -> Result<Option<table::Mount>, Error> {
        Ok(self
            .mounts()?
            .into_iter()
            .rfind(|mount| mount.point == self.path))
    }

    /// Whether the directory with these device and inode numbers is what is seen here.
    pub fn shows(&self, directory: (u64, u64)) -> bool {
        self.stat()
            .is_some_and(|found| identity(&found) == directory)
    }

    /// The device that is seen here, or else the one whose filesystem is.
    pub fn device(&self) -> Option<u64> {
        self.stat().map(|found| identity(&found).0)
    }

    /// The figures of the filesystem that is seen here.
    pub fn space(&self) -> Result<StatVfs, Error> {
        let space = fs::stat(&self.path).and_then(|_| fs::statvfs(&self.path));
        space.map_err(self.failed("read the filesystem at"))
    }

    fn stat(&self) -> Option<Stat> {
        fs::statat(self.parent.as_ref()?, &self.name, AtFlags::SYMLINK_NOFOLLOW).ok()
    }

    /// Mounts `source` here. The mount appears with all its flags or not at all, so a crash leaves at most an
    /// empty target, and a device for [`detach_loop_devices`]. With `exclusive`, no other pod may have the volume.
    pub fn publish(
        &self,
        id: &VolumeId,
        source: Source,
        options: Options,
        exclusive: bool,
    ) -> Result<(), Error> {
        let copy_mount = |of: BorrowedFd| {
            let flags = OpenTreeFlags::OPEN_TREE_CLOEXEC | OpenTreeFlags::AT_EMPTY_PATH;
            Ok(open_tree(of, "", OpenTreeFlags::OPEN_TREE_CLONE | flags)?)
        };
        let place = |tree: io::Result<OwnedFd>| {
            self.place(
                id,
                tree.map_err(self.failed("prepare a mount for"))?.as_fd(),
                options,
                exclusive,
            )
        };
        match source {
            Source::Directory(directory) => place(copy_mount(directory)),
            Source::Filesystem(device) => {
                Point::PublishDeviceAttached.reach();
                place(device.mount_xfs())
            }
            Source::Device(device, ownership) => {
                let prepare = || {
                    let view = options.read_only().then(|| device.view(id)).transpose()?;
                    let served = view.as_ref().unwrap_or(device);
                    // Before the mount: a node that outlived its device would lead to the next tenant's.
                    served.keep()?;
                    served.refuse_discards();
                    Point::PublishDeviceAttached.reach();
                    copy_mount(served.node(id, ownership)?.as_fd())
                };
                place(prepare()).inspect_err(|_| drop(detach_loop_devices(id)))
            }
        }
    }

    /// `tree` is a mount that is attached nowhere yet.
    fn place(
        &self,
        id: &VolumeId,
        tree: BorrowedFd,
        options: Options,
        exclusive: bool,
    ) -> Result<(), Error> {
        let parent = self
            .parent
            .as_ref()
            .ok_or_else(|| Error::NoParent(self.path.clone()))?;
        let wanted = fs::fstat(tree).map_err(self.failed("inspect the source of"))?;
        let shows_source = || self.shows(identity(&wanted));

        let mounts = self.mounts()?;
        match table::at(&mounts, &self.path) {
            Some(_) if !shows_source() => return Err(Error::Occupied(self.path.clone())),
            Some(mount) if !options.met_by(&mount.flags) => {
                return Err(Error::DifferentOptions(self.path.clone()));
            }
            Some(_) => return Ok(()),
            None => {}
        }
        let mut users = mounts
            .iter()
            .filter(|mount| mount.reaches(id) && mount.point.starts_with(&self.kubelet_dir));
        if let Some(user) = users.next().filter(|_| exclusive) {
            return Err(Error::InUse(user.point.clone()));
        }
        let pool = fs::fstatvfs(tree).map_err(self.failed("inspect the source of"))?;
        if pool.f_flag.contains(StatVfsMountFlags::RDONLY) && !options.read_only() {
            return Err(Error::ReadOnlyPool);
        }

        Point::PublishChecked.reach();
        let attached = self
            .attach(parent, tree, is_device(&wanted), options)
            .map_err(self.failed("mount"));
        let outcome = attached.and_then(|()| {
            shows_source()
                .then_some(())
                .ok_or(Error::Occupied(self.path.clone()))
        });
        // Kubelet takes a failure to mean that nothing is left behind.
        outcome.inspect_err(|_| drop(self.unpublish(id)))
    }

    fn attach(
        &self,
        parent: &OwnedFd,
        tree: BorrowedFd,
        is_device: bool,
        options: Options,
    ) -> io::Result<()> {
        // A node made here would outlast a reboot, and its number would then be another device's.
        let made = if is_device {
            fs::mknodat(parent, &self.name, FileType::RegularFile, Mode::RUSR, 0)
        } else {
            fs::mkdirat(parent, &self.name, Mode::RWXU)
        };
        match made {
            Ok(()) | Err(Errno::EXIST) => Point::PublishTargetMade.reach(),
            Err(error) => return Err(error.into()),
        }
        let kind = if is_device {
            OFlags::empty()
        } else {
            OFlags::DIRECTORY
        };
        let point = fs::openat(
            parent,
            &self.name,
            OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC | kind,
            Mode::empty(),
        )?;
        kernel::configure_mount(tree, options.flags_to_set(), options.flags_to_clear())?;
        Point::PublishMountPrepared.reach();
        let by_descriptor =
            MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
        move_mount(tree, "", &point, "", by_descriptor)?;
        Point::PublishMounted.reach();
        Ok(())
    }

    /// Unmounts the volume and removes the target. It needs neither the pool nor a working disk.
    pub fn unpublish(&self, id: &VolumeId) -> Result<(), Error> {
        self.unpublish_from(id, &[])
    }

    /// Given the pools' `devices`, it also unmounts a directory that was moved away while it was mounted.
    pub fn unpublish_from(&self, id: &VolumeId, devices: &[u64]) -> Result<(), Error> {
        while let Some(mount) = table::at(&self.mounts()?, &self.path) {
            if !mount.may_be(id, devices) {
                return Err(Error::Occupied(self.path.clone()));
            }
            Point::UnpublishChecked.reach();
            unmount(&self.path, UnmountFlags::NOFOLLOW).map_err(self.failed("unmount"))?;
            Point::UnpublishUnmounted.reach();
        }
        detach_loop_devices(id).map_err(self.failed("detach the loop device of"))?;
        Point::UnpublishDeviceReleased.reach();
        let Some(parent) = &self.parent else {
            return Ok(());
        };
        // Only ever an empty file or directory: anything in it is someone's data.
        let is_blank =
            |found: Stat| FileType::from_raw_mode(found.st_mode).is_file() && found.st_size == 0;
        let how = if self.stat().is_some_and(is_blank) {
            AtFlags::empty()
        } else {
            AtFlags::REMOVEDIR
        };
        match fs::unlinkat(parent, &self.name, how) {
            Ok(()) => Point::UnpublishTargetRemoved.reach(),
            Err(Errno::NOENT) => {}
            Err(error) => return Err(self.failed("remove")(error)),
        }
        Ok(())
    }

    fn mounts(&self) -> Result<Vec<table::Mount>, Error> {
        table::read().map_err(self.failed("read the mount table for"))
    }

    fn failed<E: Into<io::Error>>(&self, action: &'static str) -> impl FnOnce(E) -> Error {
        move |cause| Error::Io {
            action,
            path: self.path.clone(),
            cause: cause.into(),
        }
    }
}

/// Lets go of each loop device of the volume that is published nowhere. Nothing may be publishing it meanwhile.
pub fn detach_loop_devices(id: &VolumeId) -> io::Result<()> {
    let devices = Loop::serving(id)?;
    let mounts = if devices.is_empty() {
        Vec::new()
    } else {
        table::read()?
    };
    let is_unused = |device: &Loop| !mounts.iter().any(|mount| mount.binds(id, &device.name));
    devices
        .into_iter()
        .filter(is_unused)
        .try_for_each(|device| device.let_go(id))
}

fn is_device(found: &Stat) -> bool {
    FileType::from_raw_mode(found.st_mode).is_block_device()
}

/// Every container has nodes of its own for a device.
fn identity(found: &Stat) -> (u64, u64) {
    if is_device(found) {
        (found.st_rdev, 0)
    } else {
        (found.st_dev, found.st_ino)
    }
}

#[cfg(feature = "tonic")]
impl From<Error> for tonic::Status {
    fn from(error: Error) -> Self {
        use Error::{DifferentOptions, InUse, Io, NoParent, Occupied, Outside, ReadOnlyPool};
        use tonic::Code;

        let code = match error {
            Outside(..) => Code::InvalidArgument,
            Occupied(_) | DifferentOptions(_) => Code::AlreadyExists,
            NoParent(_) | InUse(_) | ReadOnlyPool => Code::FailedPrecondition,
            Io { .. } => Code::Internal,
        };
        Self::new(code, error.to_string())
    }
}

#[cfg(test)]
mod tests {
    use linux_raw_sys::general::*;
    use rstest::rstest;

    use super::Options;

    #[rstest]
    #[case("ro", MOUNT_ATTR_RDONLY, MOUNT_ATTR_RDONLY)]
    #[case("nosuid", MOUNT_ATTR_NOSUID, MOUNT_ATTR_NOSUID)]
    #[case("nodev", MOUNT_ATTR_NODEV, MOUNT_ATTR_NODEV)]
    #[case("noexec", MOUNT_ATTR_NOEXEC, MOUNT_ATTR_NOEXEC)]
    #[case("relatime", MOUNT_ATTR_RELATIME, MOUNT_ATTR__ATIME)]
    #[case("noatime", MOUNT_ATTR_NOATIME, MOUNT_ATTR__ATIME)]
    #[case("strictatime", MOUNT_ATTR_STRICTATIME, MOUNT_ATTR__ATIME)]
    #[case("nodiratime", MOUNT_ATTR_NODIRATIME, MOUNT_ATTR_NODIRATIME)]
    #[case("nosymfollow", MOUNT_ATTR_NOSYMFOLLOW, MOUNT_ATTR_NOSYMFOLLOW)]
    fn options_have_the_kernels_flags(#[case] name: &str, #[case] set: u32, #[case] clear: u32) {
        let options = Options::parse(&[name.into()], false).unwrap();
        assert_eq!(options.flags_to_set(), set);
        assert_eq!(options.flags_to_clear(), clear);
    }
}
