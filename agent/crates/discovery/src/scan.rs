//! Lists the discovery directories, and finds the disk behind each entry.
//!
//! A disk that hangs holds up one scan, and is then skipped until it answers.

use std::{
    collections::{BTreeMap, BTreeSet},
    ffi::OsString,
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::{Result, bail, ensure};
use croft_kube::task::blocking;
use croft_model::{config::Config, pattern, sync::lock};
use croft_sys::{
    dir::{is_mount_point, optional},
    mount::table::{self, Mount},
};
use tokio::{task::spawn_blocking, time::timeout};

use crate::{
    disk::Disk,
    pv::LocalPv,
    settings::{Class, Settings},
};

/// How long a pass waits for one operation on a disk.
const DISK_TIMEOUT: Duration = Duration::from_secs(10);

/// The paths on which work of [`with_timeout`] has yet to return.
static BUSY_PATHS: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());

/// The result of a scan, by path on the host.
pub(crate) type Entries = BTreeMap<PathBuf, Entry>;

/// What a scan finds at one path.
pub(crate) struct Entry {
    /// The class of the entry's directory. A PV's path can lead outside all of those.
    pub class: Option<Class>,
    /// Whether the entry's name matches a class's `namePattern`.
    pub matches_pattern: bool,
    /// The disk, or `None` if there is no disk at the path.
    pub disk: Result<Option<Disk>>,
}

impl Entry {
    /// Returns the disk, if there is one and it could be examined.
    pub fn present_disk(&self) -> Option<&Disk> {
        self.disk.as_ref().ok()?.as_ref()
    }
}

/// A disk in the directory of a class.
#[derive(Clone, Copy)]
pub(crate) struct FoundDisk<'a> {
    /// The path on the host, which the PV names. `disk.path` is the path in the agent's container.
    pub path: &'a Path,
    pub class: &'a Class,
    pub disk: &'a Disk,
}

impl FoundDisk<'_> {
    /// Returns false for a filesystem in a class of mode Block. A device fits either mode.
    pub fn fits_volume_mode(self) -> bool {
        !(self.class.block && self.disk.is_filesystem())
    }
}

/// The device that one of the agent's pools is on.
pub(crate) struct PoolDevice {
    /// The pool's name.
    pub name: String,
    pub device: u64,
}

/// A path that the scan will examine. The fields are as in [`Entry`].
struct Candidate<'a> {
    class: Option<&'a Class>,
    matches_pattern: bool,
}

/// Runs blocking work that touches `path`, and gives up waiting for it after a timeout.
///
/// Fails at once if earlier work on `path` has yet to return, so a hung disk holds one thread only.
pub async fn with_timeout<T: Send + 'static>(
    path: &Path,
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let was_idle = lock(&BUSY_PATHS).insert(path.into());
    ensure!(was_idle, "it does not answer");

    let path = path.to_owned();
    let task = spawn_blocking(move || {
        let outcome = work();
        lock(&BUSY_PATHS).remove(&path);
        outcome
    });
    match timeout(DISK_TIMEOUT, task).await {
        Ok(joined) => joined?,
        Err(_) => bail!("it does not answer"),
    }
}

/// Examines the path of each PV, and each directory entry that matches its class's pattern.
///
/// A directory that cannot be listed becomes an entry itself, which holds the error.
pub(crate) async fn entries(
    settings: &Settings,
    pvs: &BTreeMap<String, LocalPv>,
) -> Result<Entries> {
    let mut candidates = BTreeMap::new();
    for pv in pvs.values() {
        let candidate = Candidate {
            class: class_of_pv(settings, pv),
            matches_pattern: false,
        };
        candidates.insert(pv.path.clone(), candidate);
    }

    let mut entries = Entries::new();
    for class in &settings.classes {
        let listed = class.clone();
        let names = match with_timeout(&class.mount_dir, move || matching_names(&listed)).await {
            Ok(names) => names,
            Err(error) => {
                let entry = Entry {
                    class: None,
                    matches_pattern: false,
                    disk: Err(error.context(format!("cannot list class {}", class.name))),
                };
                entries.insert(class.host_dir.clone(), entry);
                continue;
            }
        };
        for name in names {
            // A path that a PV or an earlier class has added keeps its class.
            let path = class.host_dir.join(name);
            let candidate = candidates.entry(path).or_insert(Candidate {
                class: Some(class),
                matches_pattern: true,
            });
            candidate.matches_pattern = true;
        }
    }
    if candidates.is_empty() {
        return Ok(entries);
    }

    let mounts = Arc::new(blocking(table::read).await?);
    for (path, candidate) in candidates {
        let disk = find_disk(&path, candidate.class, mounts.clone()).await;
        let entry = Entry {
            class: candidate.class.cloned(),
            matches_pattern: candidate.matches_pattern,
            disk,
        };
        entries.insert(path, entry);
    }
    Ok(entries)
}

/// Returns a class whose directory holds the PV's path: the PV's own class, or else the first.
fn class_of_pv<'a>(settings: &'a Settings, pv: &LocalPv) -> Option<&'a Class> {
    let holds_pv = |class: &&Class| pv.path.parent() == Some(&class.host_dir);
    let mut classes = settings.classes.iter().filter(holds_pv);
    let own_class = classes.clone().find(|class| class.name == pv.class);
    own_class.or(classes.next())
}

/// Returns the names in a class's directory that match its pattern. A missing directory has none.
pub(crate) fn matching_names(class: &Class) -> Result<Vec<OsString>> {
    let mut names = Vec::new();
    for entry in optional(fs::read_dir(&class.mount_dir))?
        .into_iter()
        .flatten()
    {
        names.push(entry?.file_name());
    }
    names.retain(|name| pattern::matches(&class.pattern, &name.to_string_lossy()));
    Ok(names)
}

/// Examines a path on the host. The agent sees only `/dev` and the directories of its classes.
async fn find_disk(
    host_path: &Path,
    class: Option<&Class>,
    mounts: Arc<Vec<Mount>>,
) -> Result<Option<Disk>> {
    let name = host_path.file_name().unwrap_or_default();
    let path = match class {
        Some(class) => class.mount_dir.join(name),
        None if host_path.starts_with("/dev") => host_path.to_owned(),
        None => return Ok(None),
    };

    let examined = path.clone();
    with_timeout(&path, move || Disk::at(&examined, &mounts)).await
}

/// Returns the device of each pool that is present.
pub(crate) async fn pool_devices(config: &Config) -> Result<Vec<PoolDevice>> {
    let mounts = blocking(table::read).await?;

    let mut devices = Vec::new();
    for pool in &config.pools {
        let mount_point = config.on_host(pool.mount_point.as_ref().unwrap_or(&pool.path));
        // The mount table comes first, since it answers for a failed disk too.
        let device = match table::at(&mounts, &mount_point) {
            Some(mount) => Some(mount.device),
            None => {
                let path = config.on_host(&pool.path);
                let read_device = move || device_of_pool_at(&path);
                with_timeout(&mount_point.join("pool.json"), read_device).await?
            }
        };
        // The disks of a pool of the type device are mounted just below its path.
        let below = mounts
            .iter()
            .filter(|mount| mount.point.parent() == Some(&mount_point));
        for device in device.into_iter().chain(below.map(|mount| mount.device)) {
            let name = pool.name.clone();
            devices.push(PoolDevice { name, device });
        }
    }
    Ok(devices)
}

/// Returns the device that `path` is on, if `path` is a mount point or holds a pool.
fn device_of_pool_at(path: &Path) -> Result<Option<u64>> {
    let is_pool = is_mount_point(path)? || path.join("pool.json").exists();
    if !is_pool {
        return Ok(None);
    }
    Ok(Some(fs::metadata(path)?.dev()))
}
