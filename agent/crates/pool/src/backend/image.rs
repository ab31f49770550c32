//! A pool in an image file, which is created once, mounted through one loop device, and grown in
//! place.

use std::{
    ffi::CStr,
    fs::{self, File},
    io,
    os::{fd::AsFd, unix::fs::MetadataExt},
    path::PathBuf,
    sync::{
        Mutex,
        atomic::{AtomicBool, Ordering},
    },
};

use croft_model::{
    config::{Config, ImageSize, MIN_IMAGE, PoolEntry},
    quantity::Bytes,
    sync::lock,
    volume::SectorSize,
};
use croft_sys::{
    dir::{Dir, UNFINISHED, is_mount_point, make_durably, optional},
    kernel,
    loop_device::Loop,
};
use rustix::{
    fs::{
        FallocateFlags, FlockOperation, OFlags, RenameFlags, fallocate, flock, fstat, fstatvfs,
        renameat_with,
    },
    io::Errno,
    mount::{MountFlags, mount},
};

use crate::{
    error::{Fault, failed},
    filesystem::Space,
    loop_file, xfs,
};

const MIB: u64 = 1 << 20;
/// The largest image that is created for a pool with no configured size. It holds a PVC of 10Gi,
/// which many charts ask for, with its inodes.
const MAX_DEFAULT_SIZE: u64 = 16 << 30;
/// By default kubelet starts to evict pods when this percentage of the node's disk is left.
const EVICTION_PERCENT: u64 = 15;

/// A pool's image file, which need not exist yet.
pub struct Image {
    /// The directory of images, as the agent's container sees it.
    directory: PathBuf,
    file_name: String,
    /// The image's path on the host, for messages.
    host_path: PathBuf,
    /// The pool's path, as the agent's container sees it.
    mount_point: PathBuf,
    configured_size: Option<ImageSize>,
    /// The pool's `enforce` setting.
    enforce: bool,
    /// The number of the loop device that the image was last seen mounted from.
    mounted_device: Mutex<Option<u64>>,
    /// False at first, since an earlier agent may have been killed just after growing the image.
    is_size_persisted: AtomicBool,
}

impl Image {
    /// Describes the image of a configured pool.
    pub fn new(agent: &Config, pool: &PoolEntry) -> Self {
        let host_directory = agent.state_dir.join("images");
        let file_name = format!("{}.img", pool.name);
        Self {
            directory: agent.on_host(&host_directory),
            host_path: host_directory.join(&file_name),
            file_name,
            mount_point: agent.on_host(&pool.path),
            configured_size: pool.size,
            enforce: pool.enforce,
            mounted_device: Mutex::default(),
            is_size_persisted: AtomicBool::new(false),
        }
    }

    /// Makes sure that the image is what is mounted at the pool's path. A missing image is created
    /// only if `require_new_pool` succeeds. An existing image is never formatted.
    pub fn mount(&self, require_new_pool: impl FnOnce() -> Result<(), Fault>) -> Result<(), Fault> {
        let mut mounted_device = lock(&self.mounted_device);
        if mounted_device.is_some_and(|number| self.is_mounted_from(number)) {
            return Ok(());
        }
        *mounted_device = None;

        let directory = self.lock_directory()?;
        let file = self.open_file(&directory)?;
        let attached = match &file {
            Some(file) => {
                Loop::find(file, None).map_err(failed("look for the image's loop device"))?
            }
            None => None,
        };
        if let Some(device) = &attached
            && self.is_mounted_from(device.number)
        {
            *mounted_device = Some(device.number);
            return Ok(());
        }

        self.require_unused_mount_point()?;
        let file = match file {
            Some(file) => file,
            None => self.create(&directory, require_new_pool)?,
        };
        let device = loop_file::reuse_or_attach(attached, &file, SectorSize::Large)
            .map_err(failed("attach a loop device"))?;
        self.mount_device(&device)?;
        *mounted_device = Some(device.number);
        Ok(())
    }

    /// Grows the file, the loop device and then the filesystem, and fills any holes in the file.
    /// The next call finishes whatever a crash leaves undone. Nothing ever shrinks.
    pub fn grow(&self) -> Result<(), Fault> {
        let directory = self.lock_directory()?;
        let Some(file) = self.open_file(&directory)? else {
            return Err(self.fault("was deleted while mounted; copy the data out before a reboot"));
        };

        let metadata = file.metadata().map_err(failed("inspect the image"))?;
        let length = Bytes(metadata.len());
        let space = space_of(&directory)?;
        let size = self.size_on(space).unwrap_or_default().max(length);
        let unallocated = loop_file::unallocated_bytes(&metadata, size);
        if unallocated > 0 || size > length {
            // A failed allocation keeps the blocks that it got, which would leave the node's disk
            // full. So check the free space first.
            if unallocated > space.available {
                return Err(self.fault(format!(
                    "cannot take up {size}, as its filesystem lacks the space; free some"
                )));
            }
            allocate(&file, size).map_err(failed("allocate the image"))?;
        }

        self.grow_filesystem(&file, size)
            .map_err(failed("grow the image"))
    }

    /// Returns the number of the image's allocation groups, if that is too many.
    pub fn excessive_groups(&self) -> Result<Option<u32>, Fault> {
        File::open(self.directory.join(&self.file_name))
            .and_then(|file| xfs::excessive_groups(&file))
            .map_err(failed("read the image"))
    }

    fn grow_filesystem(&self, file: &File, size: Bytes) -> io::Result<()> {
        let root = Dir::open(&self.mount_point)?;
        if xfs::needs_growth(&root, size)? {
            self.is_size_persisted.store(false, Ordering::Relaxed);
            self.grow_device_and_xfs(&root, file, size)?;
        }
        if !self.is_size_persisted.load(Ordering::Relaxed) {
            xfs::persist_size(&root, file)?;
            self.is_size_persisted.store(true, Ordering::Relaxed);
        }
        Ok(())
    }

    fn grow_device_and_xfs(&self, root: &Dir, file: &File, size: Bytes) -> io::Result<()> {
        let mounted_device = fstat(root)?.st_dev;
        match Loop::find(file, None)? {
            Some(device) if device.number == mounted_device => device.refresh()?,
            _ => return Err(io::Error::other("it is not what is mounted")),
        }
        kernel::grow_xfs(root.as_fd(), size)?;
        tracing::info!(image = %self.host_path.display(), %size, "grew an image");
        Ok(())
    }

    /// Returns the configured size, on the filesystem that holds the image.
    fn size_on(&self, space: Space) -> Option<Bytes> {
        self.configured_size.map(|size| size.on(space.total))
    }

    fn is_mounted_from(&self, device_number: u64) -> bool {
        fs::metadata(&self.mount_point).is_ok_and(|metadata| metadata.dev() == device_number)
    }

    /// Opens the directory of images. No other agent can work in it until the result is dropped.
    fn lock_directory(&self) -> Result<Dir, Fault> {
        let directory =
            make_durably(&self.directory).map_err(failed("open the folder of images"))?;
        flock(&directory, FlockOperation::LockExclusive)
            .map_err(failed("lock the folder of images"))?;
        Ok(directory)
    }

    fn open_file(&self, directory: &Dir) -> Result<Option<File>, Fault> {
        optional(directory.file(&self.file_name, OFlags::RDWR)).map_err(failed("open the image"))
    }

    /// Fails unless the pool's path is an empty directory with nothing mounted on it. Mounting over
    /// anything else would hide someone's data behind an empty pool.
    fn require_unused_mount_point(&self) -> Result<(), Fault> {
        let directory = make_durably(&self.mount_point).map_err(failed("create the directory"))?;
        if is_mount_point(&self.mount_point).map_err(failed("inspect the directory"))? {
            return Err(self.fault(
                "is not mounted, because the path is already a mount point; \
                 to use that disk set type: filesystem, or else choose another path",
            ));
        }
        if !directory.is_empty().map_err(failed("list the directory"))? {
            return Err(self.fault(
                "is not mounted, because the directory is not empty; empty it or choose another",
            ));
        }
        Ok(())
    }

    /// Creates the image under a temporary name and renames it last, so a crash leaves only a file
    /// that never held data.
    fn create(
        &self,
        directory: &Dir,
        require_new_pool: impl FnOnce() -> Result<(), Fault>,
    ) -> Result<File, Fault> {
        require_new_pool().map_err(|fault| match fault {
            Fault::Missing(uuid) => self.fault(format!(
                "is missing, and pool {uuid} is not made afresh; restore it"
            )),
            other => other,
        })?;

        let temporary_name = format!("{}{UNFINISHED}", self.file_name);
        directory
            .remove(&temporary_name)
            .map_err(failed("remove an unfinished image"))?;

        let space = space_of(directory)?;
        let Some(size) = initial_size(self.size_on(space), space) else {
            return Err(self.fault(
                "is not made, as its filesystem lacks the space; \
                 free some, change size or move stateDir",
            ));
        };

        match self.format_and_rename(directory, &temporary_name, size) {
            Ok(file) => {
                tracing::info!(image = %self.host_path.display(), %size, "created an image");
                Ok(file)
            }
            Err(error) => {
                directory.remove(&temporary_name).ok();
                Err(failed("create the image")(error))
            }
        }
    }

    fn format_and_rename(
        &self,
        directory: &Dir,
        temporary_name: &str,
        size: Bytes,
    ) -> io::Result<File> {
        let file = directory.file(temporary_name, OFlags::RDWR | OFlags::CREATE | OFlags::EXCL)?;
        file.set_len(size.0)?;
        xfs::format(
            &self.directory.join(temporary_name),
            &file,
            SectorSize::Large,
        )?;
        allocate(&file, size)?;

        let flags = RenameFlags::NOREPLACE;
        renameat_with(directory, temporary_name, directory, &self.file_name, flags)?;
        directory.sync()?;

        // Reopen the file, because a loop device shows the name that its file was opened with.
        directory.file(&self.file_name, OFlags::RDWR)
    }

    fn mount_device(&self, device: &Loop) -> Result<(), Fault> {
        let mount_with = |options: &CStr| {
            let flags = MountFlags::empty();
            mount(&device.path, &self.mount_point, "xfs", flags, options)
        };

        let mounted = match mount_with(c"prjquota") {
            // A kernel without XFS quotas rejects the option.
            Err(Errno::INVAL) if !self.enforce => mount_with(c"noquota"),
            other => other,
        };
        mounted.map_err(|error| {
            self.fault(format!(
                "cannot be mounted: {error}; \
                 the kernel needs XFS with quotas, and its log says more"
            ))
        })
    }

    fn fault(&self, problem: impl Into<String>) -> Fault {
        Fault::Image(self.host_path.clone(), problem.into())
    }
}

/// Returns the size for a new image, or `None` if the filesystem that would hold it lacks the
/// space.
fn initial_size(configured: Option<Bytes>, space: Space) -> Option<Bytes> {
    let eviction_threshold = space.total / 100 * EVICTION_PERCENT;
    let spare = space.available.saturating_sub(eviction_threshold);
    let default = Bytes((spare / 2).min(MAX_DEFAULT_SIZE) / MIB * MIB);

    let size = configured.unwrap_or(default);
    (size >= MIN_IMAGE && size.0 <= space.available).then_some(size)
}

fn space_of(directory: &Dir) -> Result<Space, Fault> {
    let stats = fstatvfs(directory).map_err(failed("read the free space"))?;
    Ok(Space::from(&stats))
}

fn allocate(file: &File, size: Bytes) -> io::Result<()> {
    fallocate(file, FallocateFlags::empty(), 0, size.0)?;
    file.sync_all()
}

#[cfg(test)]
mod tests {
    use croft_model::{
        capacity::largest_volume, parameters::DEFAULT_BYTES_PER_INODE, testing::seeded,
    };
    use proptest::prelude::*;
    use rstest::rstest;

    use super::*;

    #[rstest]
    #[case::plenty_of_space(None, 90_000, Some(16_384))]
    #[case::half_of_what_is_spare(None, 19_000, Some(2000))]
    #[case::near_eviction(None, 15_500, None)]
    #[case::as_configured(Some(18_000), 19_000, Some(18_000))]
    #[case::never_less_than_configured(Some(20_000), 19_000, None)]
    fn sizes_a_new_image(
        #[case] configured_mib: Option<u64>,
        #[case] available_mib: u64,
        #[case] expected_mib: Option<u64>,
    ) {
        let bytes = |mebibytes| Bytes(mebibytes * MIB);
        let space = Space {
            total: 100_000 * MIB,
            available: available_mib * MIB,
        };

        let size = initial_size(configured_mib.map(bytes), space);
        assert_eq!(size, expected_mib.map(bytes));
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn the_default_size_never_causes_evictions(
            total in 0..100_u64 << 30,
            percent_available in 0..=100_u64,
        ) {
            let available = total / 100 * percent_available;
            if let Some(size) = initial_size(None, Space { total, available }) {
                prop_assert!(available - size.0 > total / 100 * 15);
            }
        }
    }

    #[test]
    fn the_default_size_holds_the_pvc_of_the_manual() {
        // The filesystem keeps up to 3% for itself.
        let available = Bytes(MAX_DEFAULT_SIZE / 100 * 97);
        assert!(largest_volume(available, DEFAULT_BYTES_PER_INODE) >= Bytes(10 << 30));
    }
}
