//! Keeps the kernel's limits on loop devices as the volumes' records say.
//!
//! A limit is a line in `io.max` of the cgroup that holds all pods, so the pods of a volume share
//! it. That line outlasts the attachment of its loop device. So it is written at each publish, and
//! lifted before the last unmount.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    sync::{Arc, Mutex},
    time::Duration,
};

use anyhow::{Context, Result};
use croft_kube::{readiness::TaskStatus, task::blocking};
use croft_model::{
    sync::lock,
    volume::{IoLimits, Record, VolumeId},
};
use croft_monitor::Pools;
use croft_pool::Pool;
use croft_sys::{block_device::BlockDevice, cgroup::Cgroup, loop_device, mount::table};

use crate::figures;

/// How often the limits are compared with the records. systemd can reset a cgroup's settings.
const CHECK_PERIOD: Duration = Duration::from_secs(10);

/// Held from learning which volume a device serves until that device's limits are written.
static WRITING: Mutex<()> = Mutex::new(());

/// The cgroup that holds all pods, and the limits that it has.
struct Throttle {
    cgroup: Cgroup,
    current: BTreeMap<BlockDevice, IoLimits>,
}

impl Throttle {
    fn open() -> Result<Self> {
        let root = Cgroup::root();
        let cgroup = root.find_parent_of_pods()?.filter(|_| root.is_v2());
        let cgroup =
            cgroup.context("this node cannot limit I/O, as its pods are not in cgroup v2")?;
        let current = cgroup
            .io_limits()
            .context("this node cannot limit I/O, as the cgroup of its pods has no io.max")?;
        Ok(Self { cgroup, current })
    }

    fn has(&self, device: BlockDevice, limits: IoLimits) -> bool {
        self.current.get(&device).copied().unwrap_or_default() == limits
    }

    fn set(&self, device: BlockDevice, limits: IoLimits) -> Result<()> {
        if self.has(device, limits) {
            return Ok(());
        }
        let written = self.cgroup.set_io_limits(device, limits);
        written.with_context(|| format!("cannot set the I/O limits {limits} on device {device}"))
    }
}

/// Fails if this node could not enforce these limits.
pub fn require_support(limits: IoLimits) -> Result<()> {
    if !limits.is_unlimited() {
        Throttle::open()?;
    }
    Ok(())
}

/// Returns the limits that the kernel has for each device.
pub(crate) fn in_force() -> BTreeMap<BlockDevice, IoLimits> {
    Throttle::open()
        .map(|throttle| throttle.current)
        .unwrap_or_default()
}

/// Gives a volume's device the limits in its record, or none while no pod has the volume.
pub fn apply(pool: &Pool, id: &VolumeId) -> Result<()> {
    pool.with_record(id, apply_record)?
}

fn apply_record(record: &Record) -> Result<()> {
    let id = &record.handle;
    let _writing = lock(&WRITING);
    let is_published = published_volumes()?.contains(id);
    let limits = if is_published {
        record.io_limits()
    } else {
        IoLimits::default()
    };
    for device in devices_of(id)? {
        figures::start_counting(device, id);
        match Throttle::open() {
            Err(_) if limits.is_unlimited() => {}
            throttle => throttle?.set(device, limits)?,
        }
    }
    Ok(())
}

/// Runs `unmount`, which ends the last pod's use of a volume, and leaves its device unlimited.
pub fn lift_around<T>(id: &VolumeId, unmount: impl FnOnce() -> T) -> T {
    let devices = devices_of(id).unwrap_or_default();
    lift(id, &devices);
    let outcome = unmount();
    // The periodic check may have put the limits back meanwhile.
    lift(id, &devices);
    devices
        .into_iter()
        .for_each(|device| figures::stop_counting(device, id));
    outcome
}

/// A failure is only logged: it must not keep a pod from ending, and the next check tries again.
fn lift(id: &VolumeId, devices: &[BlockDevice]) {
    for device in devices {
        let _writing = lock(&WRITING);
        let (Ok(throttle), Ok(served)) = (Throttle::open(), loop_device::on_backing_files()) else {
            continue;
        };
        if served.get(device).is_none_or(|volume| volume == id)
            && let Err(error) = throttle.set(*device, IoLimits::default())
        {
            tracing::warn!(volume = %id, "{error:#}");
        }
    }
}

/// Puts right every limit that differs from its record, for as long as the agent runs.
pub async fn enforce(pools: Arc<Pools>, status: TaskStatus) -> Result<()> {
    status.set_ready();
    loop {
        let pools = pools.clone();
        if let Err(error) = blocking(move || check_all(&pools)).await {
            tracing::warn!("cannot check the I/O limits: {error:#}");
        }
        tokio::time::sleep(CHECK_PERIOD).await;
    }
}

fn check_all(pools: &Pools) -> Result<()> {
    let writing = lock(&WRITING);
    let served = loop_device::on_backing_files()?;
    let is_unlimited = |id| {
        pools
            .last_records(id)
            .iter()
            .all(|(_, record)| record.io_limits().is_unlimited())
    };
    let throttle = match Throttle::open() {
        Err(_) if served.values().all(is_unlimited) => return Ok(()),
        throttle => throttle?,
    };
    for device in throttle.current.keys() {
        let is_detached = loop_device::is_loop(*device) && device.size().0 == 0;
        if is_detached {
            throttle.set(*device, IoLimits::default())?;
        }
    }
    drop(writing);

    for (device, id) in served {
        for (pool, record) in pools.last_records(&id) {
            if let Some(pool) = pools
                .named(&pool)
                .filter(|_| !throttle.has(device, record.io_limits()))
            {
                let id = id.clone();
                // A volume that is busy, or whose disk hangs, must not hold up the others.
                if let Ok(Err(error)) = pool.probe(move |pool| pool.with_record(&id, apply_record))
                {
                    tracing::warn!(volume = %record.handle, "{error:#}");
                }
            }
        }
    }
    Ok(())
}

fn devices_of(id: &VolumeId) -> io::Result<Vec<BlockDevice>> {
    let served = loop_device::on_backing_files()?.into_iter();
    Ok(served
        .filter(|(_, volume)| volume == id)
        .map(|(device, _)| device)
        .collect())
}

fn published_volumes() -> io::Result<BTreeSet<VolumeId>> {
    Ok(table::read()?
        .iter()
        .filter_map(table::Mount::published_volume)
        .collect())
}
