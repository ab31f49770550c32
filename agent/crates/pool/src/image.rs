//! A pool's disk as a file: made once, mounted through one loop device, and grown in place.

use std::{
    fs::{self, File},
    io,
    os::{fd::AsFd, unix::fs::MetadataExt},
    path::PathBuf,
    sync::Mutex,
};

use rustix::{
    fs::{
        FallocateFlags, FlockOperation, OFlags, RenameFlags, fallocate, flock, fstatvfs,
        renameat_with,
    },
    io::Errno,
    mount::{MountFlags, mount},
};

use super::{
    error::{Fault, failed},
    format,
};
use croft_model::{
    config::{Config, MIN_IMAGE, PoolConfig},
    quantity::Bytes,
    sync::lock,
};
use croft_sys::{
    dir::{Dir, UNFINISHED, is_mount_point, make_durably, optional},
    kernel,
    loop_device::Loop,
};

const MIB: u64 = 1 << 20;
const LARGEST_DEFAULT: u64 = 10 << 30;

pub struct Image {
    /// The folder of images and the pool's path, as the agent sees them.
    folder: PathBuf,
    point: PathBuf,
    name: String,
    /// The image, as the host sees it.
    shown: PathBuf,
    size: Option<Bytes>,
    enforce: bool,
    /// The device that the image was last seen mounted from.
    mounted: Mutex<Option<u64>>,
}

/// The size for a new image, on a filesystem of `total` bytes, if there is room for one.
fn first_size(wanted: Option<Bytes>, total: u64, free: u64) -> Option<Bytes> {
    // By default kubelet starts evicting pods when 15% is left.
    let spare = free.saturating_sub(total / 100 * 15);
    let size = wanted.unwrap_or(Bytes((spare / 2).min(LARGEST_DEFAULT) / MIB * MIB));
    (size >= MIN_IMAGE && size.0 <= free).then_some(size)
}

impl Image {
    pub fn new(agent: &Config, pool: &PoolConfig) -> Self {
        let (folder, name) = (agent.state_dir.join("images"), format!("{}.img", pool.name));
        Self {
            shown: folder.join(&name),
            folder: agent.on_host(&folder),
            point: agent.on_host(&pool.path),
            name,
            size: pool.size,
            enforce: pool.enforce,
            mounted: Mutex::default(),
        }
    }

    /// Makes sure that the image is what is mounted at the pool's path. A missing image is made only
    /// if `is_new` confirms that the pool never existed. One that is there is never formatted.
    pub fn mount(&self, is_new: impl FnOnce() -> Result<(), Fault>) -> Result<(), Fault> {
        let mut mounted = lock(&self.mounted);
        let at_point = || fs::metadata(&self.point).ok().map(|found| found.dev());
        if mounted.is_some() && *mounted == at_point() {
            return Ok(());
        }
        *mounted = None;
        let folder = self.lock()?;
        let file =
            optional(folder.file(&self.name, OFlags::RDWR)).map_err(failed("open the image"))?;
        let device = file
            .as_ref()
            .map_or(Ok(None), |file| Loop::find(file, None))
            .map_err(failed("look for the image's loop device"))?;
        *mounted = device
            .as_ref()
            .map(|device| device.number)
            .filter(|number| Some(*number) == at_point());
        if mounted.is_none() {
            self.require_vacancy()?;
            let file = match file {
                Some(file) => file,
                None => self.create(&folder, is_new)?,
            };
            let device = device
                .map_or_else(|| Loop::attach(&file), Ok)
                .map_err(failed("attach a loop device"))?;
            self.mount_from(&device)?;
            *mounted = Some(device.number);
        }
        Ok(())
    }

    /// Grows the file, the device and then the filesystem, and fills any holes in the file. Whatever a
    /// crash leaves undone is done the next time. Nothing ever shrinks.
    pub fn fit(&self) -> Result<(), Fault> {
        let folder = self.lock()?;
        let file =
            optional(folder.file(&self.name, OFlags::RDWR)).map_err(failed("open the image"))?;
        let file = file.ok_or_else(|| {
            self.fault("was deleted while mounted; copy the data out before a reboot")
        })?;
        let found = file.metadata().map_err(failed("inspect the image"))?;
        let size = self.size.unwrap_or_default().max(Bytes(found.len()));
        let lacking = size.0.saturating_sub(found.blocks() * 512);
        if lacking > 0 || size.0 > found.len() {
            // A failed allocation keeps what it got, and would leave the node's disk full.
            if lacking > space(&folder)?.1 {
                return Err(self.fault(format!(
                    "cannot take up {size}, as its filesystem lacks the space; free some"
                )));
            }
            allocate(&file, size).map_err(failed("allocate the image"))?;
        }
        let grow = || {
            let root = Dir::open(&self.point)?;
            if kernel::xfs_size(root.as_fd())?.0 + MIB <= size.0 {
                let on = rustix::fs::fstat(&root)?.st_dev;
                let device = Loop::find(&file, None)?.filter(|device| device.number == on);
                device
                    .ok_or_else(|| io::Error::other("it is not what is mounted"))?
                    .refresh()?;
                kernel::grow_xfs(root.as_fd(), size)?;
                tracing::info!(image = %self.shown.display(), %size, "grew an image");
            }
            io::Result::Ok(())
        };
        grow().map_err(failed("grow the image"))
    }

    fn fault(&self, problem: impl Into<String>) -> Fault {
        Fault::Image(self.shown.clone(), problem.into())
    }

    /// The folder of images, which no other agent can work in until it is closed.
    fn lock(&self) -> Result<Dir, Fault> {
        let folder = make_durably(&self.folder).map_err(failed("open the folder of images"))?;
        flock(&folder, FlockOperation::LockExclusive)
            .map_err(failed("lock the folder of images"))?;
        Ok(folder)
    }

    /// Mounting over anything would hide someone's data behind an empty stand-in.
    fn require_vacancy(&self) -> Result<(), Fault> {
        let point = make_durably(&self.point).map_err(failed("create the directory"))?;
        if is_mount_point(&self.point).map_err(failed("inspect the directory"))? {
            let advice = "to use that disk set type: filesystem, or else choose another path";
            return Err(self.fault(format!(
                "is not mounted, because the path is already a mount point; {advice}"
            )));
        }
        if !point.is_empty().map_err(failed("list the directory"))? {
            return Err(self.fault(
                "is not mounted, because the directory is not empty; empty it or choose another",
            ));
        }
        Ok(())
    }

    /// The image gets its name last, so a crash leaves only a file that never held data.
    fn create(
        &self,
        folder: &Dir,
        is_new: impl FnOnce() -> Result<(), Fault>,
    ) -> Result<File, Fault> {
        is_new().map_err(|fault| match fault {
            Fault::Missing(uuid) => self.fault(format!(
                "is missing, and pool {uuid} is not made afresh; restore it"
            )),
            other => other,
        })?;
        let unfinished = format!("{}{UNFINISHED}", self.name);
        folder
            .remove(&unfinished)
            .map_err(failed("remove an unfinished image"))?;
        let (total, free) = space(folder)?;
        let size = first_size(self.size, total, free).ok_or_else(|| {
            self.fault("is not made, as its filesystem lacks the space; free some, lower size or move stateDir")
        })?;
        let create = || {
            let file = folder.file(&unfinished, OFlags::RDWR | OFlags::CREATE | OFlags::EXCL)?;
            file.set_len(size.0)?;
            format::run(&self.folder.join(&unfinished), &file)?;
            allocate(&file, size)?;
            renameat_with(
                folder,
                &unfinished,
                folder,
                &self.name,
                RenameFlags::NOREPLACE,
            )?;
            folder.sync()?;
            // A loop device goes by the name that its file was opened with.
            folder.file(&self.name, OFlags::RDWR)
        };
        let file = create()
            .inspect_err(|_| drop(folder.remove(&unfinished)))
            .map_err(failed("create the image"))?;
        tracing::info!(image = %self.shown.display(), %size, "created an image");
        Ok(file)
    }

    fn mount_from(&self, device: &Loop) -> Result<(), Fault> {
        device.refuse_discards();
        let with = |options| {
            mount(
                &device.path,
                &self.point,
                "xfs",
                MountFlags::empty(),
                options,
            )
        };
        match with(c"prjquota") {
            Err(Errno::INVAL) if !self.enforce => with(c"noquota"),
            other => other,
        }
        .map_err(|error| {
            self.fault(format!("cannot be mounted: {error}; the kernel needs XFS with quotas, and its log says more"))
        })
    }
}

/// The size of a folder's filesystem, and its free space.
fn space(folder: &Dir) -> Result<(u64, u64), Fault> {
    let found = fstatvfs(folder).map_err(failed("read the free space"))?;
    Ok((
        found.f_blocks.saturating_mul(found.f_frsize),
        found.f_bavail.saturating_mul(found.f_frsize),
    ))
}

fn allocate(file: &File, size: Bytes) -> io::Result<()> {
    fallocate(file, FallocateFlags::empty(), 0, size.0)?;
    file.sync_all()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use rstest::rstest;

    use super::*;

    #[rstest]
    #[case::roomy(None, 90_000, Some(10_240))]
    #[case::half_of_what_is_spare(None, 19_000, Some(2000))]
    #[case::near_eviction(None, 15_500, None)]
    #[case::as_asked(Some(18_000), 19_000, Some(18_000))]
    #[case::never_less_than_asked(Some(20_000), 19_000, None)]
    fn sizes_a_new_image(
        #[case] wanted: Option<u64>,
        #[case] free: u64,
        #[case] expected: Option<u64>,
    ) {
        let bytes = |mebibytes| Bytes(mebibytes * MIB);
        assert_eq!(
            first_size(wanted.map(bytes), 100_000 * MIB, free * MIB),
            expected.map(bytes)
        );
    }

    proptest! {
        #![proptest_config(croft_model::testing::seeded())]

        #[test]
        fn the_default_never_brings_on_evictions(total in 0..100_u64 << 30, percent in 0..=100_u64) {
            let free = total / 100 * percent;
            if let Some(size) = first_size(None, total, free) {
                prop_assert!(free - size.0 > total / 100 * 15);
            }
        }
    }
}
