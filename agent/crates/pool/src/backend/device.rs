//! A pool on a disk of its own: formats, mounts and grows it. `croft-devices` decides which disks.

use std::{
    fs::File,
    io,
    os::fd::{AsFd, OwnedFd},
    path::Path,
    sync::{
        Mutex,
        atomic::{AtomicBool, Ordering},
    },
};

use croft_model::{
    names::{POOL_LABEL, UNFINISHED_POOL_LABEL},
    sync::lock,
};
use croft_sys::{
    block_device::BlockDevice,
    crash::LaterPoint,
    dir::{Dir, is_mount_point, make_durably},
    kernel,
};
use rustix::{
    io::Errno,
    mount::{
        FsMountFlags, FsOpenFlags, MountAttrFlags, MoveMountFlags, fsconfig_create,
        fsconfig_set_flag, fsconfig_set_string, fsmount, fsopen, move_mount,
    },
};
use uuid::Uuid;

use crate::{
    disk::Disk,
    error::{Fault, FaultClass, failed},
    xfs,
};

/// What a device pool knows of its disk.
#[derive(Default)]
pub struct Device {
    problem: Mutex<Option<String>>,
    /// False at first, since an earlier agent may have been killed just after growing the XFS.
    is_size_persisted: AtomicBool,
}

impl Device {
    pub(super) fn set_problem(&self, problem: Option<String>) {
        *lock(&self.problem) = problem;
    }

    pub(super) fn require_no_problem(&self) -> Result<(), Fault> {
        match lock(&self.problem).clone() {
            Some(problem) => Err(Fault::other(
                FaultClass::PoolUnavailable,
                "mount it".into(),
                problem,
            )),
            None => Ok(()),
        }
    }

    /// Grows the filesystem to the size of its device.
    pub(super) fn grow(&self, disk: &Disk) -> Result<(), Fault> {
        let device = BlockDevice(disk.filesystem.device);
        let grow = || -> io::Result<()> {
            let size = device.size();
            if xfs::needs_growth(&disk.volumes, size)? {
                self.is_size_persisted.store(false, Ordering::Relaxed);
                kernel::grow_xfs(disk.volumes.as_fd(), size)?;
                tracing::info!(%device, %size, "grew a pool to the size of its disk");
            }
            if !self.is_size_persisted.load(Ordering::Relaxed) {
                xfs::persist_size(&disk.volumes, &File::open(device.make_node()?)?)?;
                self.is_size_persisted.store(true, Ordering::Relaxed);
            }
            Ok(())
        };
        grow().map_err(failed("grow the filesystem"))
    }
}

/// Durably makes an XFS with this UUID, labelled as unfinished. `mkfs.xfs` opens the device
/// exclusively, and refuses one that has a signature, unless `overwrite` is set.
pub fn format(device: &File, uuid: Uuid, overwrite: bool) -> io::Result<()> {
    let uuid = format!("-muuid={uuid}");
    let mut options = vec![&uuid, "-L", UNFINISHED_POOL_LABEL];
    if overwrite {
        options.push("-f");
    }
    xfs::format_with(&xfs::path_of(device), device, &options)?;
    LaterPoint::FormatFilesystemMade.reach();
    device.sync_all()
}

/// Mounts the XFS of the device whose node is `node` at `mount_point`.
///
/// An unfinished filesystem gets a pool's label before anything can be written to it. So a label
/// that says "unfinished" proves that it holds no data.
pub fn mount(node: &Path, mount_point: &Path, enforce: bool, is_finished: bool) -> io::Result<()> {
    let target = make_durably(mount_point)?;
    if is_mount_point(mount_point)? || !target.is_empty()? {
        return Err(io::Error::other(
            "its directory is a mount point, or is not empty",
        ));
    }

    let detached = match mount_detached(node, "prjquota") {
        // A kernel without XFS quotas rejects the option.
        Err(Errno::INVAL) if !enforce => mount_detached(node, "noquota"),
        other => other,
    };
    let detached = Dir::from(detached?);
    if !is_finished {
        kernel::set_xfs_label(detached.child(".")?.as_fd(), POOL_LABEL)?;
        File::open(node)?.sync_data()?;
        LaterPoint::FormatLabelled.reach();
    }

    let by_descriptor =
        MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
    move_mount(&detached, "", &target, "", by_descriptor)?;
    LaterPoint::FormatMounted.reach();
    Ok(())
}

fn mount_detached(node: &Path, quota_option: &str) -> Result<OwnedFd, Errno> {
    let context = fsopen("xfs", FsOpenFlags::FSOPEN_CLOEXEC)?;
    fsconfig_set_string(&context, "source", node)?;
    fsconfig_set_flag(&context, quota_option)?;
    fsconfig_create(&context)?;
    fsmount(
        &context,
        FsMountFlags::FSMOUNT_CLOEXEC,
        MountAttrFlags::empty(),
    )
}
