//! Attaches, finds and detaches loop devices.
//!
//! The agent stores nothing about them: the kernel says which file each one serves.
//!
//! A pod can send ioctls to its block volume's device. It can give a read-only device another file
//! of any name, and a writable one an offset, but it cannot change the file of a writable one.

mod sysfs;

use std::{
    fs::{self, DirBuilder, File, Permissions},
    io,
    os::{
        fd::{AsFd, OwnedFd},
        unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, chown},
    },
    path::{Path, PathBuf},
};

use croft_model::volume::{FILE, Ownership, SectorSize, VolumeId};
use rustix::{
    fs::{CWD, FileType, Mode, OFlags, makedev, mknodat},
    io::Errno,
    mount::{
        FsMountFlags, FsOpenFlags, MountAttrFlags, fsconfig_create, fsconfig_set_flag,
        fsconfig_set_string, fsmount, fsopen,
    },
};

pub(crate) use self::sysfs::parse_device_number;
use self::sysfs::{SYSFS, attached_names, backing_path, is_autoclear_off, volume_of};
pub use self::sysfs::{backing_file_of, is_loop, kept_attached, on_backing_files};
use crate::kernel;

/// The sector size of a loop device, unless its volume has chosen another.
pub const SECTOR: u32 = SectorSize::Large.bytes();
/// A block volume is published from the device node `<handle>/loopN` in this directory, so that the
/// mount table names the volume.
const NODES_DIR: &str = "/dev/croft/volumes";
/// How often to retry an attach, since another process may take the free device first.
const ATTACH_RETRIES: u32 = 20;

/// An open loop device, which stays attached at least until this is dropped.
pub struct Loop {
    /// The kernel's name for the device, such as `loop3`.
    pub name: String,
    /// Open for reading only: some kernels refuse to mount a device that is open for writing, and
    /// to open a mounted one for writing.
    file: File,
    /// The device's node in `/dev`.
    pub path: PathBuf,
    /// The device number, major and minor.
    pub number: u64,
}

impl Loop {
    /// Returns the device that `image` is attached to, if any.
    ///
    /// Files are compared by inode, because paths differ between containers. The devices of volumes
    /// other than `own` are not queried, because their disks may have failed.
    pub fn find(image: &File, own: Option<&VolumeId>) -> io::Result<Option<Self>> {
        let image = image.metadata()?;
        for name in attached_names()? {
            if volume_of(&name).is_some_and(|id| Some(&id) != own) {
                continue;
            }
            let Some(device) = unless_detached(Self::open(&name))? else {
                continue;
            };

            let backing = unless_detached(kernel::loop_backing(device.file.as_fd()))?;
            if backing.is_some_and(|backing| backing.inode == (image.dev(), image.ino())) {
                return Ok(Some(device));
            }
        }
        Ok(None)
    }

    /// Returns the devices that serve a volume: first the one on its backing file, then the
    /// read-only one on top of that. Does no I/O on the pool's disk.
    pub fn serving(id: &VolumeId) -> io::Result<Vec<Self>> {
        let serves_volume = |name: &str| volume_of(name).as_ref() == Some(id);

        let mut devices = Vec::new();
        for name in attached_names()? {
            if !serves_volume(&name) {
                continue;
            }
            let Some(device) = unless_detached(Self::open(&name))? else {
                continue;
            };
            // Check again: until the device was open, it could be detached and reused.
            if serves_volume(&name) {
                devices.push(device);
            }
        }
        devices.sort_by_key(Self::is_stacked);
        Ok(devices)
    }

    /// Attaches a free device to `image`. The device is read-only if `image` was opened read-only.
    pub fn attach(image: &File) -> io::Result<Self> {
        Self::attach_with(image, SectorSize::default())
    }

    /// Like [`attach`](Self::attach), with sectors of this size.
    pub fn attach_with(image: &File, sector_size: SectorSize) -> io::Result<Self> {
        let control = open_node(
            Path::new("/dev/loop-control"),
            FileType::CharacterDevice,
            makedev(10, 237),
        )?;

        for _ in 0..ATTACH_RETRIES {
            if let Ok(device) = Self::try_attach(&control, image, sector_size) {
                return Ok(device);
            }
        }
        Self::try_attach(&control, image, sector_size)
    }

    fn try_attach(control: &File, image: &File, sector_size: SectorSize) -> io::Result<Self> {
        let index = kernel::find_free_loop(control.as_fd())?;
        let device = Self::open(&format!("loop{index}"))?;
        let writable = File::options().read(true).write(true).open(&device.path)?;
        kernel::attach_loop(writable.as_fd(), image.as_fd(), sector_size.bytes())?;
        Ok(device)
    }

    /// Finds or attaches a read-only device on top of this one, which it holds open. A read-only
    /// block volume needs that, because a read-only mount of a device node stops no write.
    pub fn read_only_device(&self, id: &VolumeId) -> io::Result<Self> {
        let existing = Self::serving(id)?
            .into_iter()
            .find(|device| device.is_on(self));
        if let Some(device) = existing {
            return Ok(device);
        }

        let node = File::open(self.make_node(id)?)?;
        Self::attach_with(&node, self.sector_size()?)
    }

    /// Returns the size of the device's logical sectors.
    pub fn sector_size(&self) -> io::Result<SectorSize> {
        let bytes = rustix::fs::ioctl_blksszget(&self.file)?;
        SectorSize::from_bytes(bytes.into())
            .ok_or_else(|| io::Error::other(format!("{} has sectors of {bytes}", self.name)))
    }

    /// Creates the device node from which the volume is published, and returns an `O_PATH`
    /// descriptor of it.
    pub fn create_node(&self, id: &VolumeId, ownership: Ownership) -> io::Result<OwnedFd> {
        let path = self.make_node(id)?;
        chown(&path, Some(ownership.uid), Some(ownership.gid))?;
        fs::set_permissions(&path, Permissions::from_mode(ownership.permissions & 0o666))?;

        let node = rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
        Ok(node)
    }

    /// Turns autoclear off, so that the device stays attached while nothing has it open. A mounted
    /// device node does not hold its device open.
    pub fn keep_attached(&self) -> io::Result<()> {
        if is_autoclear_off(&self.name) {
            return Ok(());
        }
        kernel::set_loop_autoclear(self.file.as_fd(), false)
    }

    /// Turns autoclear on, so that the device detaches as soon as nothing has it open, and removes
    /// the node that the volume was published from.
    pub fn detach_when_unused(self, id: &VolumeId) -> io::Result<()> {
        if is_autoclear_off(&self.name) {
            kernel::set_loop_autoclear(self.file.as_fd(), true)?;
        }

        // Either removal may fail harmlessly: the node exists only if this container created it,
        // and the directory may hold the node of the volume's other device.
        let directory = Path::new(NODES_DIR).join(id.as_str());
        fs::remove_file(directory.join(&self.name)).ok();
        fs::remove_dir(directory).ok();
        Ok(())
    }

    /// Returns a detached mount of the XFS on this device. Unless it is moved into place, the mount
    /// ends with the descriptor, or with the agent. All mounts of one device share one filesystem.
    pub fn mount_xfs(&self) -> io::Result<OwnedFd> {
        let context = fsopen("xfs", FsOpenFlags::FSOPEN_CLOEXEC)?;
        fsconfig_set_string(&context, "source", &self.path)?;
        // A clone has the UUID of its source, and XFS would refuse to mount both.
        fsconfig_set_flag(&context, "nouuid")?;
        fsconfig_create(&context)?;

        let mount = fsmount(
            &context,
            FsMountFlags::FSMOUNT_CLOEXEC,
            MountAttrFlags::empty(),
        )?;
        Ok(mount)
    }

    /// Turns discards off, or logs a warning. A discard punches a hole in the backing file, which
    /// gives up space that is allocated to the volume.
    pub fn refuse_discards(&self) {
        let setting = format!("{SYSFS}/{}/queue/discard_max_bytes", self.name);
        if let Err(error) = fs::write(setting, "0") {
            tracing::warn!(
                device = self.name,
                "cannot keep discards from making holes: {error}"
            );
        }
    }

    /// Makes the device take on the current size of its backing file.
    pub fn refresh(&self) -> io::Result<()> {
        kernel::refresh_loop_size(self.file.as_fd())
    }

    /// Flushes whatever was written to the device to its backing file.
    pub fn flush(&self) -> io::Result<()> {
        self.file.sync_all()
    }

    /// Returns true if this device is stacked on `other`, as a read-only one is.
    pub fn is_on(&self, other: &Self) -> bool {
        let backing = kernel::loop_backing(self.file.as_fd());
        backing.is_ok_and(|backing| backing.device == other.number)
    }

    /// Fails if the device shows only a part of its file, so that no other pod is given that.
    pub fn require_whole_file(&self) -> io::Result<()> {
        if !kernel::loop_backing(self.file.as_fd())?.is_partial {
            return Ok(());
        }
        Err(io::Error::other(format!(
            "something gave {} an offset or a size limit; stop the pods that use the volume",
            self.name
        )))
    }

    /// Returns true if this device of a volume is on another device, and not on the backing file.
    fn is_stacked(&self) -> bool {
        backing_path(&self.name).is_some_and(|path| !path.ends_with(FILE))
    }

    /// Creates this device's node under [`NODES_DIR`], if need be, and returns its path.
    fn make_node(&self, id: &VolumeId) -> io::Result<PathBuf> {
        let directory = Path::new(NODES_DIR).join(id.as_str());
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&directory)?;

        let path = directory.join(&self.name);
        open_node(&path, FileType::BlockDevice, self.number)?;
        Ok(path)
    }

    fn open(name: &str) -> io::Result<Self> {
        let text = fs::read_to_string(format!("{SYSFS}/{name}/dev"))?;
        let number = parse_device_number(text.trim()).ok_or(io::ErrorKind::InvalidData)?;
        let path = Path::new("/dev").join(name);
        let file = open_node(&path, FileType::BlockDevice, number)?;
        Ok(Self {
            name: name.into(),
            file,
            path,
            number,
        })
    }
}

/// Turns the errors of a device that was just detached into `None`. Every other error stays one,
/// because a device that cannot be queried could be the one that the caller is looking for.
fn unless_detached<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Ok(value) => Ok(Some(value)),
        Err(error) => match Errno::from_io_error(&error) {
            Some(Errno::NXIO | Errno::NOENT) => Ok(None),
            _ => Err(error),
        },
    }
}

/// Opens a device node for reading, and first creates it if need be. A container's `/dev` holds
/// only the devices that existed when the container started.
fn open_node(path: &Path, kind: FileType, number: u64) -> io::Result<File> {
    match mknodat(CWD, path, kind, Mode::RUSR | Mode::WUSR, number) {
        Ok(()) | Err(Errno::EXIST) => File::open(path),
        Err(error) => Err(error.into()),
    }
}
