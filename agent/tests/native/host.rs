//! A node's folders in a temporary directory, with an XFS image as the pool's disk.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    path::{Path, PathBuf},
    process::Command,
    sync::Arc,
};

use croft_agent::{
    config::Config,
    mount::table,
    pool::Pool,
    pools::Pools,
    quantity::Bytes,
    volume::{Mode, Origin, Ownership, Request, VolumeId},
};
use loopdev::{LoopControl, LoopDevice};
use nix::mount::{MntFlags, MsFlags, mount, umount2};
use tempfile::TempDir;

pub struct Host {
    pub root: PathBuf,
    /// It stays attached while the disk is unmounted, and clears itself once closed.
    device: LoopDevice,
    folder: TempDir,
}

impl Host {
    pub fn new() -> Self {
        Self::with_disk(320, &[])
    }

    /// The disk has this size, and is formatted with these options.
    pub fn with_disk(mebibytes: u64, options: &[&str]) -> Self {
        assert!(
            nix::unistd::geteuid().is_root(),
            "these tests mount filesystems: run them as root"
        );
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap();
        for name in ["pool", "kubelet/pods"] {
            fs::create_dir_all(root.join(name)).unwrap();
        }
        let host = Self {
            device: formatted(&root.join("disk.img"), mebibytes, options),
            root,
            folder,
        };
        host.plug(&host.device);
        host
    }

    pub fn plug(&self, device: &LoopDevice) {
        mount(
            device.path().as_deref(),
            &self.path("pool"),
            Some("xfs"),
            MsFlags::empty(),
            None::<&str>,
        )
        .unwrap();
    }

    pub fn replug(&self) {
        self.plug(&self.device);
    }

    /// Not lazy, so it fails if the agent holds a descriptor.
    pub fn unplug(&self) {
        // A process that another test is starting holds copies of our descriptors until it executes.
        let unmounted = (0..500).any(|_| {
            let done = umount2(&self.path("pool"), MntFlags::empty()).is_ok();
            std::thread::sleep(std::time::Duration::from_millis(if done { 0 } else { 10 }));
            done
        });
        assert!(unmounted, "the pool is busy");
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.root.join(relative)
    }

    pub fn list(&self, relative: &str) -> Vec<String> {
        let names = fs::read_dir(self.path(relative))
            .unwrap()
            .map(|entry| entry.unwrap().file_name());
        names
            .map(|name| name.into_string().unwrap())
            .collect::<BTreeSet<_>>()
            .into_iter()
            .collect()
    }

    pub fn config(&self, enforce: bool) -> String {
        let root = self.root.display();
        format!(
            "{{hostRoot: '{root}', kubeletDir: '{root}/kubelet', stateDir: /state, listen: '127.0.0.1:0', \
             pools: [{{name: default, type: filesystem, path: /pool, enforce: {enforce}}}]}}"
        )
    }

    /// The pool as a newly started agent has it, before the API server has answered.
    pub fn unlisted_pool(&self, enforce: bool) -> Arc<Pool> {
        Pools::new(&Config::parse(&self.config(enforce)).unwrap())
            .named("default")
            .unwrap()
            .clone()
    }

    /// The pool, holding these volumes.
    pub fn pool(&self, volumes: &[&str]) -> Arc<Pool> {
        let pool = self.unlisted_pool(false);
        pool.witness(BTreeSet::new());
        for name in volumes {
            pool.create(&request(name, 8)).unwrap();
        }
        pool
    }
}

impl Drop for Host {
    /// The folder's own drop deletes recursively, so it must meet no mount.
    fn drop(&mut self) {
        let mounted = || {
            table::read()
                .unwrap()
                .into_iter()
                .rfind(|mount| mount.point.starts_with(&self.root))
        };
        self.folder.disable_cleanup(true);
        while let Some(mount) = mounted() {
            umount2(&mount.point, MntFlags::MNT_DETACH).unwrap();
        }
        self.folder.disable_cleanup(false);
    }
}

/// A blank XFS of about 256Mi, on a loop device.
pub fn disk(image: &Path) -> LoopDevice {
    formatted(image, 320, &[])
}

fn formatted(image: &Path, mebibytes: u64, options: &[&str]) -> LoopDevice {
    File::create(image)
        .unwrap()
        .set_len(mebibytes << 20)
        .unwrap();
    assert!(
        Command::new("mkfs.xfs")
            .arg("-q")
            .args(options)
            .arg(image)
            .status()
            .expect("install xfsprogs")
            .success()
    );
    let attach = || {
        let device = LoopControl::open()?.next_free()?;
        device.with().autoclear(true).attach(image).map(|()| device)
    };
    // Finding a free device and taking it are two steps, and other tests race for it.
    (0..100)
        .find_map(|_| attach().ok())
        .unwrap_or_else(|| attach().unwrap())
}

pub fn id(name: &str) -> VolumeId {
    VolumeId::new(name).unwrap()
}

pub fn request(name: &str, mebibytes: u64) -> Request {
    Request {
        handle: id(name),
        mode: Mode::Directory,
        size: Bytes(mebibytes << 20),
        bytes_per_inode: Bytes(2048),
        ownership: Ownership::default(),
        keep_deleted_for: None,
        origin: Origin::default(),
    }
}

#[track_caller]
pub fn fails<T>(result: Result<T, impl ToString>, words: &str) {
    let message = result.err().expect("it succeeded").to_string();
    assert!(message.contains(words), "expected {words:?} in: {message}");
}
