//! One look at the discovery folders. A disk that hangs holds up one look, and is then passed over.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::{Context, Result, ensure};

use super::{
    disk::Disk,
    pattern,
    settings::{Class, Settings},
};
use croft_kube::task::blocking;
use croft_model::{config::Config, sync::lock};
use croft_sys::{
    dir::{is_mount_point, optional},
    mount::table,
};

const PATIENCE: Duration = Duration::from_secs(10);
static WAITING: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());

pub struct Entry {
    /// `None` outside every discovery folder, where only a PV's path leads.
    pub class: Option<Class>,
    /// Whether the class's pattern admits it.
    pub wanted: bool,
    pub disk: Result<Option<Disk>>,
}

/// Runs work that touches `path`, unless earlier work there has yet to return.
pub async fn bounded<T: Send + 'static>(
    path: &Path,
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    ensure!(lock(&WAITING).insert(path.into()), "it does not answer");
    let path = path.to_owned();
    let work = tokio::task::spawn_blocking(move || {
        let outcome = work();
        lock(&WAITING).remove(&path);
        outcome
    });
    tokio::time::timeout(PATIENCE, work)
        .await
        .ok()
        .context("it does not answer")??
}

/// By path on the host: each entry that a class admits, and whatever is at the paths of PVs.
pub async fn entries(
    settings: &Settings,
    volumes: Vec<(PathBuf, String)>,
) -> Result<BTreeMap<PathBuf, Entry>> {
    let (mut places, mut entries) = (BTreeMap::new(), BTreeMap::new());
    for (path, name) in volumes {
        let around = || {
            settings
                .classes
                .iter()
                .filter(|class| path.parent() == Some(&class.host_dir))
        };
        let class = around()
            .find(|class| class.name == name)
            .or(around().next());
        places.insert(path.clone(), (class, false));
    }
    for class in &settings.classes {
        let folder = class.mount_dir.clone();
        let list = move || {
            Ok(optional(fs::read_dir(folder))?
                .into_iter()
                .flatten()
                .collect::<Result<Vec<_>, _>>()?)
        };
        let listed = bounded(&class.mount_dir, list)
            .await
            .unwrap_or_else(|error| {
                let disk = Err(error.context(format!("cannot list class {}", class.name)));
                entries.insert(
                    class.host_dir.clone(),
                    Entry {
                        class: None,
                        wanted: false,
                        disk,
                    },
                );
                Vec::new()
            });
        for name in listed.iter().map(fs::DirEntry::file_name) {
            if pattern::matches(&class.pattern, &name.to_string_lossy()) {
                places
                    .entry(class.host_dir.join(name))
                    .or_insert((Some(class), true))
                    .1 = true;
            }
        }
    }
    let mounts = Arc::new(if places.is_empty() {
        Vec::new()
    } else {
        blocking(table::read).await?
    });

    for (path, (class, wanted)) in places {
        let seen = class.map_or(path.clone(), |class| {
            class.mount_dir.join(path.file_name().unwrap_or_default())
        });
        let (mounts, place) = (mounts.clone(), seen.clone());
        let disk = if class.is_some() || path.starts_with("/dev") {
            bounded(&seen, move || Disk::at(&place, &mounts)).await
        } else {
            Ok(None)
        };
        entries.insert(
            path,
            Entry {
                class: class.cloned(),
                wanted,
                disk,
            },
        );
    }
    Ok(entries)
}

/// The device of each pool, from the mount table where the pool is a mount, since that answers for a failed disk too.
pub async fn pools(config: &Config) -> Result<Vec<(String, u64)>> {
    let (mounts, mut devices) = (blocking(table::read).await?, Vec::new());
    for pool in &config.pools {
        let point = config.on_host(pool.mount_point.as_ref().unwrap_or(&pool.path));
        let path = config.on_host(&pool.path);
        let device = match table::at(&mounts, &point) {
            Some(mount) => Some(mount.device),
            None => {
                let look = move || {
                    let is_pool = is_mount_point(&path)? || path.join("pool.json").exists();
                    Ok(if is_pool {
                        Some(fs::metadata(path)?.dev())
                    } else {
                        None
                    })
                };
                bounded(&point.join("pool.json"), look).await?
            }
        };
        devices.extend(device.map(|device| (pool.name.clone(), device)));
    }
    Ok(devices)
}
