//! Loop devices. Nothing about them is remembered: the kernel says which file each one serves.

use std::{
    fs::{self, DirBuilder, File, Permissions},
    io,
    os::{
        fd::{AsFd, OwnedFd},
        unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, chown},
    },
    path::{Path, PathBuf},
};

use rustix::{
    fs::{CWD, FileType, Mode, OFlags, major, makedev, minor, mknodat},
    io::Errno,
    mount::{
        FsMountFlags, FsOpenFlags, MountAttrFlags, fsconfig_create, fsconfig_set_flag,
        fsconfig_set_string, fsmount, fsopen,
    },
};

use crate::kernel;
use croft_model::volume::{FILE, Ownership, VolumeId};

/// Direct I/O in blocks of this size works whatever disk the file is on.
pub const SECTOR: u32 = 4096;
const LOOP_MAJOR: u32 = 7;
const SYSFS: &str = "/sys/block";
/// A block volume is published from the node `<handle>/loopN` in here, so that the mount table names the volume.
const NODES: &str = "/dev/croft/volumes";

/// It stays attached at least while this is open. That is for reading only: some kernels refuse to
/// mount a device that is open for writing, and to open a mounted one so.
pub struct Loop {
    pub name: String,
    file: File,
    pub path: PathBuf,
    pub number: u64,
}

impl Loop {
    /// The device that `image` is attached to. It goes by inode: paths differ between containers. The devices
    /// of volumes other than `own` are not asked, since their disks may have failed.
    pub fn find(image: &File, own: Option<&VolumeId>) -> io::Result<Option<Self>> {
        let image = image.metadata()?;
        for name in attached()?
            .iter()
            .filter(|name| owner(name).is_none_or(|id| Some(&id) == own))
        {
            let asked = Self::open(name)
                .and_then(|device| Ok((kernel::loop_backing(device.file.as_fd())?, device)));
            if let Some((backing, device)) = unless_detached(asked)?
                && backing == (image.dev(), image.ino())
            {
                return Ok(Some(device));
            }
        }
        Ok(None)
    }

    /// The devices that serve a volume, its file's before the read-only view. It touches no disk.
    pub fn serving(id: &VolumeId) -> io::Result<Vec<Self>> {
        let (mut found, is_own) = (Vec::new(), |name: &str| owner(name).as_ref() == Some(id));
        for name in attached()?.iter().filter(|name| is_own(name)) {
            // Until it is open, it can be detached and given to someone else.
            found.extend(unless_detached(Self::open(name))?.filter(|device| is_own(&device.name)));
        }
        found.sort_by_key(Self::is_view);
        Ok(found)
    }

    /// The device is read-only if `image` was opened so.
    pub fn attach(image: &File) -> io::Result<Self> {
        let control = open_node(
            Path::new("/dev/loop-control"),
            FileType::CharacterDevice,
            makedev(10, 237),
        )?;
        let attempt = || {
            let device = Self::open(&format!("loop{}", kernel::free_loop(control.as_fd())?))?;
            let writable = File::options().read(true).write(true).open(&device.path)?;
            kernel::attach_loop(writable.as_fd(), image.as_fd(), SECTOR).map(|()| device)
        };
        // Someone else may take the free device first.
        (0..20)
            .find_map(|_| attempt().ok())
            .map_or_else(attempt, Ok)
    }

    /// A read-only device on top of this one, which it holds open. A read-only mount of a node stops no write.
    pub fn view(&self, id: &VolumeId) -> io::Result<Self> {
        match Self::serving(id)?.into_iter().find(|view| view.is_on(self)) {
            Some(view) => Ok(view),
            None => Self::attach(&File::open(self.make_node(id)?)?),
        }
    }

    /// A node to publish the device from.
    pub fn node(&self, id: &VolumeId, ownership: Ownership) -> io::Result<OwnedFd> {
        let path = self.make_node(id)?;
        chown(&path, Some(ownership.uid), Some(ownership.gid))?;
        fs::set_permissions(&path, Permissions::from_mode(ownership.permissions & 0o666))?;
        Ok(rustix::fs::open(
            path,
            OFlags::PATH | OFlags::CLOEXEC,
            Mode::empty(),
        )?)
    }

    /// Keeps it attached though nothing holds it open, as a node does not.
    pub fn keep(&self) -> io::Result<()> {
        if is_kept(&self.name) {
            Ok(())
        } else {
            kernel::set_loop_autoclear(self.file.as_fd(), false)
        }
    }

    /// Has it detach itself as soon as nothing holds it open.
    pub fn let_go(self, id: &VolumeId) -> io::Result<()> {
        if is_kept(&self.name) {
            kernel::set_loop_autoclear(self.file.as_fd(), true)?;
        }
        // The node was made by this container or by none, and the folder may hold another.
        let folder = Path::new(NODES).join(id.as_str());
        drop((
            fs::remove_file(folder.join(&self.name)),
            fs::remove_dir(folder),
        ));
        Ok(())
    }

    /// Mounts its XFS nowhere, so that the mount ends with the descriptor, or with the agent, unless it is moved
    /// into place. Every mount of one device shares one filesystem. A clone has its source's UUID.
    pub fn mount_xfs(&self) -> io::Result<OwnedFd> {
        let context = fsopen("xfs", FsOpenFlags::FSOPEN_CLOEXEC)?;
        fsconfig_set_string(&context, "source", &self.path)?;
        fsconfig_set_flag(&context, "nouuid")?;
        fsconfig_create(&context)?;
        Ok(fsmount(
            &context,
            FsMountFlags::FSMOUNT_CLOEXEC,
            MountAttrFlags::empty(),
        )?)
    }

    /// A discard punches a hole in the file, and hands back space that was promised.
    pub fn refuse_discards(&self) {
        if let Err(error) = fs::write(
            format!("{SYSFS}/{}/queue/discard_max_bytes", self.name),
            "0",
        ) {
            tracing::warn!(
                device = self.name,
                "cannot keep discards from making holes: {error}"
            );
        }
    }

    pub fn refresh(&self) -> io::Result<()> {
        kernel::refresh_loop(self.file.as_fd())
    }

    /// Passes on to the file whatever was written to the device.
    pub fn flush(&self) -> io::Result<()> {
        self.file.sync_all()
    }

    pub fn is_on(&self, other: &Self) -> bool {
        backing(&self.name).is_some_and(|path| path.ends_with(&other.name))
    }

    fn is_view(&self) -> bool {
        backing(&self.name).is_some_and(|path| !path.ends_with(FILE))
    }

    fn make_node(&self, id: &VolumeId) -> io::Result<PathBuf> {
        let folder = Path::new(NODES).join(id.as_str());
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&folder)?;
        let path = folder.join(&self.name);
        open_node(&path, FileType::BlockDevice, self.number).map(|_| path)
    }

    fn open(name: &str) -> io::Result<Self> {
        let text = fs::read_to_string(format!("{SYSFS}/{name}/dev"))?;
        let parse =
            |(major, minor): (&str, &str)| Some(makedev(major.parse().ok()?, minor.parse().ok()?));
        let number = text
            .trim()
            .split_once(':')
            .and_then(parse)
            .ok_or(io::ErrorKind::InvalidData)?;
        let path = Path::new("/dev").join(name);
        Ok(Self {
            name: name.into(),
            file: open_node(&path, FileType::BlockDevice, number)?,
            path,
            number,
        })
    }
}

/// The devices that stay attached until they are let go, each with its volume.
pub fn kept() -> io::Result<Vec<(VolumeId, String)>> {
    Ok(attached()?
        .into_iter()
        .filter(|name| is_kept(name))
        .filter_map(|name| Some((owner(&name)?, name)))
        .collect())
}

/// The file behind the device with this number, if that is a loop device on a file named as a volume's is.
pub fn image_behind(number: u64) -> Option<PathBuf> {
    let path = (major(number) == LOOP_MAJOR)
        .then(|| format!("../dev/block/{LOOP_MAJOR}:{}", minor(number)))?;
    backing(&path).filter(|path| path.ends_with(FILE))
}

fn attached() -> io::Result<Vec<String>> {
    let mut entries = fs::read_dir(SYSFS)?.collect::<io::Result<Vec<_>>>()?;
    entries.retain(|entry| entry.path().join("loop").exists());
    Ok(entries
        .iter()
        .map(|entry| entry.file_name().to_string_lossy().into_owned())
        .collect())
}

fn setting(device: &str, name: &str) -> Option<String> {
    let text = fs::read(format!("{SYSFS}/{device}/loop/{name}")).ok()?;
    Some(String::from_utf8_lossy(&text).trim_end().into())
}

fn is_kept(device: &str) -> bool {
    setting(device, "autoclear").as_deref() == Some("0")
}

/// Only its end means anything: it may start at a mount of a container that is gone.
fn backing(device: &str) -> Option<PathBuf> {
    Some(
        setting(device, "backing_file")?
            .trim_end_matches(" (deleted)")
            .into(),
    )
}

fn owner(device: &str) -> Option<VolumeId> {
    owner_of(&backing(device)?)
}

/// The volume whose file, or whose node, has this path.
fn owner_of(path: &Path) -> Option<VolumeId> {
    let mut parts = path.to_str()?.rsplit('/');
    let (name, id, folder) = (parts.next()?, parts.next()?, parts.next()?);
    let is_node = name
        .strip_prefix("loop")
        .is_some_and(|number| number.parse::<u32>().is_ok());
    VolumeId::new(id)
        .ok()
        .filter(|_| folder == "volumes" && (name == FILE || is_node))
}

/// Any device that cannot be asked, other than one just detached, could be the one that is sought.
fn unless_detached<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result.as_ref().err().and_then(Errno::from_io_error) {
        Some(Errno::NXIO | Errno::NOENT) => Ok(None),
        _ => result.map(Some),
    }
}

/// A container's `/dev` holds only the devices that existed when it started.
fn open_node(path: &Path, kind: FileType, number: u64) -> io::Result<File> {
    match mknodat(CWD, path, kind, Mode::RUSR | Mode::WUSR, number) {
        Ok(()) | Err(Errno::EXIST) => File::open(path),
        Err(error) => Err(error.into()),
    }
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    #[rstest]
    #[case::in_a_container("/host/var/lib/croft/volumes/a/image", Some("a"))]
    #[case::after_that_has_gone("/volumes/a/image", Some("a"))]
    #[case::a_view("/croft/volumes/a/loop12", Some("a"))]
    #[case::a_pool("/var/lib/croft-state/images/default.img", None)]
    #[case::a_tenants_file("/volumes/a/disk", None)]
    #[case::kubelets(
        "/var/lib/kubelet/plugins/kubernetes.io/csi/volumeDevices/a/dev/1234",
        None
    )]
    fn tells_whose_a_device_is(#[case] path: &str, #[case] expected: Option<&str>) {
        assert_eq!(
            owner_of(Path::new(path)).as_ref().map(VolumeId::as_str),
            expected
        );
    }
}
