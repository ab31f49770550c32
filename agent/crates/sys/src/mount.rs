//! Mounts a volume at a target path in kubelet's directory, and unmounts it again.

mod error;
pub mod table;

use std::{
    ffi::OsString,
    io,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    path::{Component, Path, PathBuf},
};

use croft_model::{
    mount_options::Options,
    volume::{Ownership, VolumeId},
};
use rustix::{
    fs::{self, AtFlags, FileType, Mode, OFlags, ResolveFlags, Stat, StatVfs, StatVfsMountFlags},
    io::Errno,
    mount::{MoveMountFlags, OpenTreeFlags, UnmountFlags, move_mount, open_tree, unmount},
};

pub use self::error::Error;
use crate::{crash::Point, kernel, loop_device::Loop};

/// What a pool provides to be mounted, for each kind of volume.
#[derive(Clone, Copy)]
pub enum Source<'a> {
    /// The directory of a directory volume.
    Directory(BorrowedFd<'a>),
    /// The device that holds the XFS of an isolated volume.
    Filesystem(&'a Loop),
    /// The device of a block volume, which is published as a device node with this owner.
    Device(&'a Loop, Ownership),
}

/// A CSI target path that is known to be inside the kubelet directory.
pub struct Target {
    /// The kubelet directory, with symbolic links resolved.
    kubelet_dir: PathBuf,
    /// The target path, as the mount table spells it.
    path: PathBuf,
    /// The last component of `path`.
    name: OsString,
    /// The directory that holds `name`, or `None` if it does not exist.
    parent: Option<OwnedFd>,
}

impl Target {
    /// Checks that `path` is inside `kubelet_dir`, and opens its parent. The kubelet directory may
    /// itself be a symbolic link, but nothing below it may.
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
        let is_plain = relative
            .components()
            .all(|part| matches!(part, Component::Normal(_)));
        if !is_plain {
            return Err(outside());
        }
        let name = relative.file_name().ok_or_else(outside)?.to_owned();
        let real_path = real_dir.join(relative);

        let opened = fs::openat2(
            fs::CWD,
            real_path.parent().ok_or_else(outside)?,
            OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC,
            Mode::empty(),
            ResolveFlags::NO_SYMLINKS,
        );
        let parent = match opened {
            Ok(parent) => Some(parent),
            Err(Errno::NOENT) => None,
            Err(Errno::LOOP | Errno::NOTDIR | Errno::INVAL) => return Err(outside()),
            Err(error) => return Err(failed(error.into())),
        };
        Ok(Self {
            kubelet_dir: real_dir,
            path: real_path,
            name,
            parent,
        })
    }

    /// Returns the mount that is visible at the target, if any.
    pub fn mount(&self) -> Result<Option<table::Mount>, Error> {
        let mounts = self.read_mounts()?;
        Ok(mounts.into_iter().rfind(|mount| mount.point == self.path))
    }

    /// Returns true if the target exists and nothing is mounted on it, as after a reboot.
    pub fn is_left_over(&self) -> bool {
        self.stat().is_some() && matches!(self.mount(), Ok(None))
    }

    /// Returns true if another pod than the target's has the volume.
    pub fn is_shared(&self, id: &VolumeId) -> Result<bool, Error> {
        let mounts = self.read_mounts()?;
        let own_pod = table::at(&mounts, &self.path).and_then(table::Mount::pod);
        let mut published = mounts.iter().filter(|mount| mount.publishes(id));
        Ok(published.any(|mount| mount.pod().is_some_and(|pod| Some(pod) != own_pod)))
    }

    /// Returns true if the directory with these device and inode numbers is visible at the target.
    pub fn shows(&self, directory: (u64, u64)) -> bool {
        self.stat().is_some_and(|stat| identity(&stat) == directory)
    }

    /// Returns the number of the block device at the target, or else of the device whose filesystem
    /// is visible there.
    pub fn device(&self) -> Option<u64> {
        let (device, _inode) = identity(&self.stat()?);
        Some(device)
    }

    /// Returns the size and usage of the filesystem that is visible at the target.
    pub fn space(&self) -> Result<StatVfs, Error> {
        fs::stat(&self.path)
            .and_then(|_| fs::statvfs(&self.path))
            .map_err(self.io_error("read the filesystem at"))
    }

    /// Mounts `source` at the target. With `exclusive`, fails if another pod has the volume.
    ///
    /// The mount appears with all its flags or not at all, so a crash leaves at most an empty
    /// target, and a device for [`detach_loop_devices`].
    pub fn publish(
        &self,
        id: &VolumeId,
        source: Source,
        options: Options,
        exclusive: bool,
    ) -> Result<(), Error> {
        let result = match prepare_mount(id, source, options) {
            Ok(detached) => self.publish_detached(id, detached, options, exclusive),
            Err(cause) => Err(self.io_error("prepare a mount for")(cause)),
        };
        if result.is_err() && matches!(source, Source::Device(..)) {
            detach_loop_devices(id).ok();
        }
        result
    }

    /// Moves a detached mount to the target, unless the volume is already mounted there.
    fn publish_detached(
        &self,
        id: &VolumeId,
        detached: OwnedFd,
        options: Options,
        exclusive: bool,
    ) -> Result<(), Error> {
        let Some(parent) = &self.parent else {
            return Err(Error::NoParent(self.path.clone()));
        };
        let source = fs::fstat(&detached).map_err(self.io_error("inspect the source of"))?;

        let mounts = self.read_mounts()?;
        if let Some(existing) = table::at(&mounts, &self.path) {
            self.check_shows(&source)?;
            if !options.met_by(&existing.flags) {
                return Err(Error::DifferentOptions(self.path.clone()));
            }
            return Ok(());
        }

        let other_user = mounts
            .iter()
            .find(|mount| mount.publishes(id) && mount.point.starts_with(&self.kubelet_dir));
        if exclusive && let Some(mount) = other_user {
            return Err(Error::InUse(mount.point.clone()));
        }
        let filesystem = fs::fstatvfs(&detached).map_err(self.io_error("inspect the source of"))?;
        if filesystem.f_flag.contains(StatVfsMountFlags::RDONLY) && !options.read_only() {
            return Err(Error::ReadOnlyPool);
        }
        Point::PublishChecked.reach();

        let result = self
            .attach(parent, detached.as_fd(), &source, options)
            .map_err(self.io_error("mount"))
            .and_then(|()| self.check_shows(&source));
        if result.is_err() {
            // Kubelet takes a failure to mean that nothing is left behind.
            self.unpublish(id).ok();
        }
        result
    }

    /// Fails unless `source` is what is visible at the target.
    fn check_shows(&self, source: &Stat) -> Result<(), Error> {
        if self.shows(identity(source)) {
            Ok(())
        } else {
            Err(Error::Occupied(self.path.clone()))
        }
    }

    /// Creates the mount point, applies `options` to the detached mount and moves it there.
    fn attach(
        &self,
        parent: &OwnedFd,
        detached: BorrowedFd,
        source: &Stat,
        options: Options,
    ) -> io::Result<()> {
        let mut open_flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let created = if is_block_device(source) {
            // The mount point is a plain file. A device node here would outlast a reboot, and its
            // number would then be another device's.
            fs::mknodat(parent, &self.name, FileType::RegularFile, Mode::RUSR, 0)
        } else {
            open_flags |= OFlags::DIRECTORY;
            fs::mkdirat(parent, &self.name, Mode::RWXU)
        };
        match created {
            Ok(()) | Err(Errno::EXIST) => Point::PublishTargetMade.reach(),
            Err(error) => return Err(error.into()),
        }
        let mount_point = fs::openat(parent, &self.name, open_flags, Mode::empty())?;

        kernel::configure_mount(detached, options.flags_to_set(), options.flags_to_clear())?;
        Point::PublishMountPrepared.reach();

        let by_descriptor =
            MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
        move_mount(detached, "", &mount_point, "", by_descriptor)?;
        Point::PublishMounted.reach();
        Ok(())
    }

    /// Unmounts the volume and removes the target. Needs neither the pool nor a working disk.
    pub fn unpublish(&self, id: &VolumeId) -> Result<(), Error> {
        self.unpublish_from(id, &[])
    }

    /// Does the same as [`unpublish`](Self::unpublish). Given the pools' `devices`, it also
    /// unmounts a volume whose directory was moved while it was mounted.
    pub fn unpublish_from(&self, id: &VolumeId, devices: &[u64]) -> Result<(), Error> {
        while let Some(mount) = table::at(&self.read_mounts()?, &self.path) {
            if !mount.may_be_volume(id, devices) {
                return Err(Error::Occupied(self.path.clone()));
            }
            Point::UnpublishChecked.reach();
            unmount(&self.path, UnmountFlags::NOFOLLOW).map_err(self.io_error("unmount"))?;
            Point::UnpublishUnmounted.reach();
        }

        detach_loop_devices(id).map_err(self.io_error("detach the loop device of"))?;
        Point::UnpublishDeviceReleased.reach();

        self.remove_mount_point()
    }

    /// Removes the target, but only if it is an empty file or directory: anything in it is
    /// someone's data.
    fn remove_mount_point(&self) -> Result<(), Error> {
        let Some(parent) = &self.parent else {
            return Ok(());
        };

        let is_empty_file = self.stat().is_some_and(|stat| {
            FileType::from_raw_mode(stat.st_mode).is_file() && stat.st_size == 0
        });
        let flags = if is_empty_file {
            AtFlags::empty()
        } else {
            AtFlags::REMOVEDIR
        };
        match fs::unlinkat(parent, &self.name, flags) {
            Ok(()) => Point::UnpublishTargetRemoved.reach(),
            Err(Errno::NOENT) => {}
            Err(error) => return Err(self.io_error("remove")(error)),
        }
        Ok(())
    }

    fn stat(&self) -> Option<Stat> {
        fs::statat(self.parent.as_ref()?, &self.name, AtFlags::SYMLINK_NOFOLLOW).ok()
    }

    fn read_mounts(&self) -> Result<Vec<table::Mount>, Error> {
        table::read().map_err(self.io_error("read the mount table for"))
    }

    /// Returns a function that turns a system error into "cannot `action` this target".
    fn io_error<E: Into<io::Error>>(&self, action: &'static str) -> impl FnOnce(E) -> Error {
        move |cause| Error::Io {
            action,
            path: self.path.clone(),
            cause: cause.into(),
        }
    }
}

/// Returns a detached mount of `source`: one that is not yet attached to any path.
fn prepare_mount(id: &VolumeId, source: Source, options: Options) -> io::Result<OwnedFd> {
    match source {
        Source::Directory(directory) => detached_bind_mount(directory),
        Source::Filesystem(device) => {
            Point::PublishDeviceAttached.reach();
            device.mount_xfs()
        }
        Source::Device(device, ownership) => {
            let read_only_device = if options.read_only() {
                Some(device.read_only_device(id)?)
            } else {
                None
            };
            let published = read_only_device.as_ref().unwrap_or(device);
            // Keep the device attached before mounting its node. A node that outlived its device
            // would lead to the next volume that gets the same device number.
            published.keep_attached()?;
            published.refuse_discards();
            Point::PublishDeviceAttached.reach();

            let node = published.create_node(id, ownership)?;
            detached_bind_mount(node.as_fd())
        }
    }
}

pub(crate) fn detached_bind_mount(source: BorrowedFd) -> io::Result<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_EMPTY_PATH;
    Ok(open_tree(source, "", flags)?)
}

/// Detaches each of the volume's loop devices that is not published anywhere, as soon as nothing
/// has it open. The caller must make sure that nothing publishes the volume meanwhile.
pub fn detach_loop_devices(id: &VolumeId) -> io::Result<()> {
    let devices = Loop::serving(id)?;
    if devices.is_empty() {
        return Ok(());
    }

    let mounts = table::read()?;
    for device in devices {
        let is_published = mounts
            .iter()
            .any(|mount| mount.mounts_device(id, &device.name));
        if !is_published {
            device.detach_when_unused(id)?;
        }
    }
    Ok(())
}

fn is_block_device(stat: &Stat) -> bool {
    FileType::from_raw_mode(stat.st_mode).is_block_device()
}

/// Returns the device and inode numbers that identify a file. A block device is identified by its
/// own number and inode 0, because every container has its own nodes for a device.
fn identity(stat: &Stat) -> (u64, u64) {
    if is_block_device(stat) {
        (stat.st_rdev, 0)
    } else {
        (stat.st_dev, stat.st_ino)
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
