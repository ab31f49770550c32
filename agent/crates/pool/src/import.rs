//! Making a volume from a folder of the host.
//!
//! The volume stays in the state `creating`, so that it can be neither mounted nor recovered, until its
//! copy has been compared with a source that no pod can write to any more.

use std::{
    io,
    path::{Path, PathBuf},
    sync::{
        Mutex,
        atomic::{AtomicU64, Ordering},
    },
};

use anyhow::{anyhow, bail, ensure};
use rustix::fs::{Mode, OFlags, ResolveFlags, openat2};

use super::{
    Pool,
    admission::Admission,
    disk::Disk,
    error::{Error, Fault, failed},
};
use croft_model::location::LocatedVolume;
use croft_model::{
    config::Config,
    quantity::Bytes,
    sync::lock,
    volume::{Amount, Imported, Record, Request, State},
};
use croft_sys::copy;
use croft_sys::dir::Dir;

/// A folder to import, known to be one that the configuration allows.
pub struct Source {
    path: PathBuf,
    folder: Dir,
    inode: u64,
}

impl Source {
    pub fn open(config: &Config, path: &Path) -> anyhow::Result<Self> {
        let shown = path.display();
        let Some((listed, rest)) = config
            .import_folders
            .iter()
            .find_map(|it| Some((it, path.strip_prefix(it).ok()?)))
        else {
            bail!(
                "{shown} is in none of the chart's importFolders; add the folder that holds it, and upgrade"
            );
        };
        let own = config
            .pools
            .iter()
            .map(|pool| &pool.path)
            .chain([&config.state_dir, &config.kubelet_dir]);
        if let Some(own) = own
            .into_iter()
            .find(|own| own.starts_with(path) || path.starts_with(own))
        {
            bail!(
                "{shown} overlaps {}, which is never imported",
                own.display()
            );
        }
        ensure!(
            rest.iter().all(|part| part != ".."),
            "{shown} must not contain .."
        );
        let open = || -> io::Result<_> {
            let listed = Dir::open(
                &config
                    .import_root
                    .join(listed.strip_prefix("/").unwrap_or(listed)),
            )?;
            let (flags, resolve) = (
                OFlags::DIRECTORY | OFlags::CLOEXEC,
                ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS,
            );
            Ok(openat2(
                &listed,
                Path::new(".").join(rest),
                flags,
                Mode::empty(),
                resolve,
            )?
            .into())
        };
        let folder: Dir =
            open().map_err(|error| anyhow!("cannot open {shown}, following no link: {error}"))?;
        Ok(Self {
            path: path.into(),
            inode: rustix::fs::fstat(&folder)?.st_ino,
            folder,
        })
    }

    pub fn is_empty(&self) -> io::Result<bool> {
        self.folder.is_empty()
    }

    pub fn measure(&self) -> Result<copy::Measure, Fault> {
        copy::measure(&self.folder).map_err(failed(format!("read {}", self.path.display())))
    }
}

/// How far long work has come, for another thread to report.
#[derive(Default)]
pub struct Progress {
    stage: Mutex<Option<(&'static str, Bytes)>>,
    done: AtomicU64,
}

impl Progress {
    fn begin(&self, stage: &'static str, total: Bytes) -> &AtomicU64 {
        self.done.store(0, Ordering::Relaxed);
        *lock(&self.stage) = Some((stage, total));
        &self.done
    }

    /// The stage, and the bytes done out of about how many.
    pub fn read(&self) -> Option<(&'static str, Bytes, Bytes)> {
        lock(&self.stage).map(|(stage, total)| {
            (
                stage,
                Bytes(self.done.load(Ordering::Relaxed)).min(total),
                total,
            )
        })
    }
}

impl Pool {
    /// Brings the volume up to date with `source`, and with `seal` makes it fit for use. A sealed volume is
    /// never written again. A crash leaves an unsealed one, which a repeat copies afresh.
    pub fn import(
        &self,
        request: &Request,
        source: &Source,
        seal: bool,
        progress: &Progress,
    ) -> Result<LocatedVolume, Error> {
        let id = &request.handle;
        self.with_volume(id, |disk| {
            let found = disk.find(id)?;
            if found.as_ref().is_some_and(|it| it.imported.as_ref().is_none_or(|it| it.source != source.path)) {
                return Err(Fault::Kept(id.clone(), "it is not an import of this folder"));
            }
            if found.as_ref().is_none_or(|record| record.state == State::Creating) {
                self.require_fit_for_promises(disk.filesystem)?;
                let record = fill(disk, self.promise(disk, request, source, found)?, source, progress)?;
                if !seal {
                    return Ok(self.stored(disk, record));
                }
                disk.save(&Record { state: State::Complete, ..record })?;
                tracing::info!(audit = true, volume = %id, source = %source.path.display(), "imported volume");
            }
            Ok(self.stored(disk, disk.complete(id)?.0))
        })
    }

    /// Promises the space, or more of it if a repeat asks for more.
    fn promise(
        &self,
        disk: &Disk,
        request: &Request,
        source: &Source,
        found: Option<Record>,
    ) -> Result<Record, Fault> {
        let admission = Admission::open(self, disk)?;
        let current = found
            .as_ref()
            .map_or(Amount::default(), |record| record.limit);
        let limit = admission.admit(
            current,
            request.size.max(current.bytes),
            request.bytes_per_inode,
        )?;
        let record = match found {
            Some(record) => Record { limit, ..record },
            // Exposed from the start, since no waiting claim accounts for it and it must not be rolled back.
            None => Record {
                exposed: true,
                imported: Some(Imported {
                    source: source.path.clone(),
                    inode: source.inode,
                    verified: None,
                }),
                ..Record::new(request, admission.free_project()?, limit)
            },
        };
        disk.save(&record)?;
        Ok(record)
    }
}

/// Copies and compares, unless the source is as it was when that was last done.
fn fill(
    disk: &Disk,
    mut record: Record,
    source: &Source,
    progress: &Progress,
) -> Result<Record, Fault> {
    let (id, shown) = (record.handle.clone(), source.path.display());
    if record
        .imported
        .as_ref()
        .is_some_and(|begun| begun.inode != source.inode)
    {
        return Err(Fault::Kept(
            id,
            "its source is not the folder that it was; mount the original disk",
        ));
    }
    let before = source.measure()?;
    let with = |verified| {
        Some(Imported {
            source: source.path.clone(),
            inode: source.inode,
            verified,
        })
    };
    disk.apply_limit(record.project_id, record.limit)?;
    if record.imported == with(Some(before.fingerprint.clone())) && disk.directory(&id)?.is_some() {
        return Ok(record);
    }
    record.imported = with(None);
    disk.save(&record)?;
    if disk.directory(&id)?.is_some() {
        disk.remove_data(&record)?;
    }
    let target = disk.build(&record)?;
    let copied = copy::copy(
        &source.folder,
        &target,
        false,
        progress.begin("copying", before.used.bytes),
    );
    copied.map_err(failed(format!(
        "copy {shown} into a volume of {}",
        record.limit.bytes
    )))?;
    let compared = copy::compare(
        &source.folder,
        &target,
        progress.begin("verifying", before.used.bytes),
    );
    let unchanged = source.measure()?.fingerprint == before.fingerprint;
    let verdict = if unchanged {
        compared
    } else {
        Err(io::Error::other("something is writing to it; stop that"))
    };
    verdict.map_err(failed(format!("verify the copy of {shown}")))?;
    record.imported = with(Some(before.fingerprint));
    disk.save(&record)?;
    Ok(record)
}
