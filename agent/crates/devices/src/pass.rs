//! Carries out the plan for every device, and tells each pool where its disk is.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    os::fd::AsFd,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use croft_discovery::{disk::Disk, with_timeout};
use croft_model::{
    config::PoolType,
    names::{device_pool, entry_of},
    sync::lock,
};
use croft_pool::{Standing, device};
use croft_sys::{block_device::BlockDevice, crash::LaterPoint, dir::Dir, kernel};
use rustix::mount::{UnmountFlags, unmount};
use uuid::Uuid;

use crate::{
    Devices,
    plan::{self, Content, Device, Step},
    record::{Record, Records, State},
    survey::{self, Depth},
};

/// What a pass has to tell.
#[derive(Default)]
pub struct Outcome {
    /// A blank disk has yet to be seen twice with no write in between.
    pub is_settling: bool,
    /// A message for each disk that was formatted.
    pub formatted: Vec<String>,
    /// Why each disk that an entry names has no pool.
    pub skipped: BTreeSet<String>,
}

/// The formatting of a slow disk goes on after its pass has given up waiting.
#[derive(Default)]
pub struct Formats {
    pub running: BTreeSet<BlockDevice>,
    /// A message for each disk that has been formatted since the last pass.
    finished: Vec<String>,
}

impl Devices {
    /// Brings the disks and the pools into line with each other.
    pub(crate) async fn run_pass(&self) -> Result<Outcome> {
        let mut probes = self.probes.lock().await;
        let records = Records::load(&self.config).await?;
        let mounted = self.unmount_vanished().await?;
        let is_missing = |record: &Record| {
            record.state == State::Formatted && !mounted.contains_key(&record.pool)
        };
        let depth = if records.all.iter().any(is_missing) {
            Depth::Everything
        } else {
            Depth::Named
        };
        let found = self.survey(&mut probes, &[], depth).await?;

        let context = self.context(&records, &found);
        let mut outcome = Outcome::default();
        let mut problems = BTreeMap::new();
        for device in &found {
            let step = plan::step(device, &context);
            let Err(error) = self.carry_out(device, step, &records, &mut outcome).await else {
                continue;
            };
            let problem = format!("{} is left alone: {error:#}", device.paths[0].display());
            for record in &records.all {
                if device.has_filesystem(record.filesystem) || device.identity == record.identity {
                    problems.insert(record.pool.clone(), problem.clone());
                }
            }
            let is_formatting = lock(&self.formats).running.contains(&device.number);
            if context.entry_for(device).is_some() && !is_formatting {
                outcome.skipped.insert(problem);
            }
        }
        self.update_pools(problems).await?;
        outcome.formatted = mem::take(&mut lock(&self.formats).finished);
        Ok(outcome)
    }

    /// An error says why the device has no pool.
    async fn carry_out(
        &self,
        device: &Device,
        step: Step,
        records: &Records,
        outcome: &mut Outcome,
    ) -> Result<()> {
        let key = device.path().to_owned();
        let device = device.clone();
        let records = records.clone();
        match step {
            Step::Free => Ok(()),
            Step::Skip(reason) => bail!(reason),
            Step::Serve(pool) if records.of_pool(&pool).is_some() => Ok(()),
            Step::Serve(pool) => {
                let target = self.target(&pool)?;
                with_timeout(&key, move || record_mounted(&device, &records, target)).await
            }
            Step::Mount {
                pool,
                filesystem,
                is_finished,
            } => {
                let target = self.target(&pool)?;
                let record =
                    Record::new(filesystem, pool, device.identity.clone(), State::Formatted);
                with_timeout(&key, move || {
                    let disk = confirm(&device)?;
                    if !records.all.contains(&record) {
                        records.save(&record)?;
                    }
                    target.mount(&disk.path, is_finished)
                })
                .await
            }
            Step::Format { .. } if !device.is_settled => {
                outcome.is_settling = true;
                Ok(())
            }
            Step::Format { entry, begun } => {
                let filesystem = begun.unwrap_or_else(Uuid::new_v4);
                let pool = device_pool(&entry, filesystem);
                ensure!(
                    self.pools.named(&pool).is_none(),
                    "the name {pool} is taken"
                );
                let message = format!(
                    "Formatted {}, of {}, as pool {pool}",
                    device.paths[0].display(),
                    device.size
                );
                let target = self.target(&pool)?;
                let formats = self.formats.clone();
                with_timeout(&key, move || {
                    lock(&formats).running.insert(device.number);
                    let mounted = format(&device, &records, filesystem, &target).and_then(|node| {
                        lock(&formats).finished.push(message);
                        target.mount(&node, false)
                    });
                    lock(&formats).running.remove(&device.number);
                    mounted
                })
                .await
            }
        }
    }

    /// Unmounts each pool whose disk was detached, so that it can be mounted again once that is
    /// back. Returns the pools that stay mounted.
    async fn unmount_vanished(&self) -> Result<BTreeMap<String, BlockDevice>> {
        let mut mounted = self.mounted_pools().await?;
        for (pool, _) in Vec::from_iter(mounted.extract_if(.., |_, device| device.size().0 == 0)) {
            let point = self.target(&pool)?.point;
            let key = point.clone();
            let detach = move || Ok(unmount(&point, UnmountFlags::DETACH)?);
            if let Err(error) = with_timeout(&key, detach).await {
                tracing::warn!(pool, "cannot unmount a pool whose disk is gone: {error:#}");
            }
        }
        Ok(mounted)
    }

    /// Gives the node a pool for each disk that a record or a PV names, and no other.
    async fn update_pools(&self, mut problems: BTreeMap<String, String>) -> Result<()> {
        let records = Records::load(&self.config).await?;
        let mounted = self.mounted_pools().await?;
        let formatted = records
            .all
            .iter()
            .filter(|record| record.state == State::Formatted);
        let mut names: BTreeSet<_> = formatted.map(|record| record.pool.clone()).collect();
        names.extend(self.pools.named_by_pvs());

        for name in &names {
            let problem = problems.remove(name).unwrap_or_else(|| {
                "no unused disk of this node has its filesystem; attach or unlock the disk, and see kubectl croft disks".into()
            });
            if let Some(pool) = self.pools.add_device_pool(name) {
                pool.set_disk_problem((!mounted.contains_key(name)).then_some(problem));
            }
        }
        for pool in self.pools.iter() {
            if pool.settings().pool_type == PoolType::Device && !names.contains(pool.name()) {
                pool.update_standing(|_| Standing::Removed);
            }
        }
        Ok(())
    }

    pub(crate) fn target(&self, pool: &str) -> Result<Target> {
        let entry = self
            .pools
            .entry(pool)
            .with_context(|| format!("pool {pool} is not configured"))?;
        Ok(Target {
            pool: pool.into(),
            point: self.config.on_host(&entry.for_disk(pool).path),
            enforce: entry.enforce,
        })
    }
}

/// Where and how a pool's disk is mounted.
pub struct Target {
    pool: String,
    /// As the agent's container sees it.
    pub point: PathBuf,
    enforce: bool,
}

impl Target {
    fn mount(&self, node: &Path, is_finished: bool) -> Result<()> {
        let mounted = device::mount(node, &self.point, self.enforce, is_finished);
        mounted.context("it cannot be mounted, and the kernel's log may say more")?;
        tracing::info!(pool = self.pool, device = %node.display(), "mounted a pool's disk");
        Ok(())
    }
}

/// Opens a device, and fails unless it is still unused and as the survey found it.
fn confirm(device: &Device) -> Result<Disk> {
    let disk = survey::open(device.number)?;
    let is_same = disk.identity == device.identity && survey::content_of(&disk)? == device.content;
    ensure!(is_same, "it has just changed");
    if let Some(user) = survey::user_of(&disk) {
        bail!(user);
    }
    Ok(disk)
}

/// Returns the path of the device's node.
fn format(
    device: &Device,
    records: &Records,
    filesystem: Uuid,
    target: &Target,
) -> Result<PathBuf> {
    let mut record = Record::new(
        filesystem,
        target.pool.clone(),
        device.identity.clone(),
        State::Formatting,
    );
    records.save(&record)?;
    LaterPoint::FormatRecordWritten.reach();

    let disk = confirm(device)?;
    tracing::info!(
        audit = true,
        pool = target.pool,
        disk = disk.identity,
        "formatting a disk"
    );
    let is_unfinished = device.content != Content::Blank;
    device::format(&disk.open()?, filesystem, is_unfinished).context("it cannot be formatted")?;

    record.state = State::Formatted;
    records.save(&record)?;
    LaterPoint::FormatRecordCompleted.reach();
    Ok(disk.path)
}

/// Writes the record of a pool that is mounted without one, as after its entry was renamed.
fn record_mounted(device: &Device, records: &Records, target: Target) -> Result<()> {
    let filesystem = kernel::xfs_uuid(Dir::open(&target.point)?.as_fd())?;
    let entry = entry_of(&target.pool);
    ensure!(
        device_pool(entry, filesystem) == target.pool,
        "it is mounted at the path of another disk's pool"
    );
    let identity = survey::open(device.number)?.identity;
    records.save(&Record::new(
        filesystem,
        target.pool,
        identity,
        State::Formatted,
    ))
}
