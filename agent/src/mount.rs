//! Binding a volume's directory into kubelet's, and taking it out again.

mod options;
pub mod table;

use std::{
    ffi::OsString,
    io,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    path::{Component, Path, PathBuf},
};

use rustix::{
    fs::{self, AtFlags, Mode, OFlags, ResolveFlags, StatVfsMountFlags},
    io::Errno,
    mount::{MoveMountFlags, OpenTreeFlags, UnmountFlags, move_mount, open_tree, unmount},
};

pub use self::options::{Options, Unsupported};
use crate::{crash::Point, kernel, volume::VolumeId};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0} is not a plain path inside the kubelet directory {1}; check the setting kubeletDir")]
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
    Io { action: &'static str, path: PathBuf, cause: io::Error },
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
        let failed = |cause| Error::Io { action: "resolve", path: path.into(), cause };
        let real_dir = kubelet_dir.canonicalize().map_err(failed)?;
        let relative = path.strip_prefix(kubelet_dir).or(path.strip_prefix(&real_dir)).map_err(|_| outside())?;
        let plain = relative.components().all(|part| matches!(part, Component::Normal(_)));
        let name = relative.file_name().filter(|_| plain).ok_or_else(outside)?.to_owned();
        let path = real_dir.join(relative);

        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        let parent = path.parent().ok_or_else(outside)?;
        let parent = match fs::openat2(fs::CWD, parent, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS) {
            Ok(parent) => Some(parent),
            Err(Errno::NOENT) => None,
            Err(Errno::LOOP | Errno::NOTDIR | Errno::INVAL) => return Err(outside()),
            Err(error) => return Err(failed(error.into())),
        };
        Ok(Self { kubelet_dir: real_dir, path, name, parent })
    }

    /// Whatever is mounted here.
    pub fn mount(&self) -> Result<Option<table::Mount>, Error> {
        Ok(self.mounts()?.into_iter().rfind(|mount| mount.point == self.path))
    }

    /// Whether the directory with these device and inode numbers is what is seen here.
    pub fn shows(&self, directory: (u64, u64)) -> bool {
        let found =
            self.parent.as_ref().and_then(|parent| fs::statat(parent, &self.name, AtFlags::SYMLINK_NOFOLLOW).ok());
        found.is_some_and(|found| (found.st_dev, found.st_ino) == directory)
    }

    /// Mounts `source` here. The mount appears with all its flags or not at all, so a crash leaves
    /// at most an empty directory. With `exclusive`, no other pod may have the volume.
    pub fn publish(&self, id: &VolumeId, source: BorrowedFd, options: Options, exclusive: bool) -> Result<(), Error> {
        let parent = self.parent.as_ref().ok_or_else(|| Error::NoParent(self.path.clone()))?;
        let wanted = fs::fstat(source).map_err(self.failed("inspect the source of"))?;
        let shows_source = || self.shows((wanted.st_dev, wanted.st_ino));

        let mounts = self.mounts()?;
        match table::at(&mounts, &self.path) {
            Some(_) if !shows_source() => return Err(Error::Occupied(self.path.clone())),
            Some(mount) if !options.met_by(&mount.flags) => return Err(Error::DifferentOptions(self.path.clone())),
            Some(_) => return Ok(()),
            None => {}
        }
        let mut users = mounts.iter().filter(|mount| mount.reaches(id) && mount.point.starts_with(&self.kubelet_dir));
        if let Some(user) = users.next().filter(|_| exclusive) {
            return Err(Error::InUse(user.point.clone()));
        }
        let pool = fs::fstatvfs(source).map_err(self.failed("inspect the source of"))?;
        if pool.f_flag.contains(StatVfsMountFlags::RDONLY) && !options.read_only() {
            return Err(Error::ReadOnlyPool);
        }

        Point::PublishChecked.reach();
        let attached = self.attach(parent, source, options).map_err(self.failed("mount"));
        let outcome = attached.and_then(|()| shows_source().then_some(()).ok_or(Error::Occupied(self.path.clone())));
        // Kubelet takes a failure to mean that nothing is left behind.
        outcome.inspect_err(|_| drop(self.unpublish(id)))
    }

    fn attach(&self, parent: &OwnedFd, source: BorrowedFd, options: Options) -> io::Result<()> {
        match fs::mkdirat(parent, &self.name, Mode::RWXU) {
            Ok(()) | Err(Errno::EXIST) => {}
            Err(error) => return Err(error.into()),
        }
        Point::PublishTargetMade.reach();
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let point = fs::openat(parent, &self.name, flags, Mode::empty())?;
        let clone = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC | OpenTreeFlags::AT_EMPTY_PATH;
        let tree = open_tree(source, "", clone)?;
        kernel::configure_mount(tree.as_fd(), options.bits, options.mask)?;
        Point::PublishMountPrepared.reach();
        let by_descriptor = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
        move_mount(&tree, "", &point, "", by_descriptor)?;
        Point::PublishMounted.reach();
        Ok(())
    }

    /// Unmounts the volume and removes the directory. It needs neither the pool nor a working disk.
    pub fn unpublish(&self, id: &VolumeId) -> Result<(), Error> {
        self.unpublish_from(id, &[])
    }

    /// Given the pools' `devices`, it also unmounts a directory that was moved away while it was mounted.
    pub fn unpublish_from(&self, id: &VolumeId, devices: &[u64]) -> Result<(), Error> {
        let Some(parent) = &self.parent else { return Ok(()) };
        while let Some(mount) = table::at(&self.mounts()?, &self.path) {
            if !mount.may_be(id, devices) {
                return Err(Error::Occupied(self.path.clone()));
            }
            Point::UnpublishChecked.reach();
            unmount(&self.path, UnmountFlags::NOFOLLOW).map_err(self.failed("unmount"))?;
            Point::UnpublishUnmounted.reach();
        }
        // Only ever rmdir: anything still in there is someone's data.
        match fs::unlinkat(parent, &self.name, AtFlags::REMOVEDIR) {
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
        move |cause| Error::Io { action, path: self.path.clone(), cause: cause.into() }
    }
}
