//! Reads the kernel's I/O counters of pools, volumes and pods. Nothing here waits for a disk.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use croft_kube::task::blocking;
use croft_model::{
    protocol::{IoCounters, IoFigures, IoSample, IoSource, PoolIo, VolumeIo},
    sync::lock,
    volume::{IoLimits, VolumeId},
};
use croft_monitor::Pools;
use croft_sys::{block_device::BlockDevice, cgroup::Cgroup, loop_device, mount::table};

use crate::limits;

const LONGEST_SAMPLE: Duration = Duration::from_secs(60);

/// What each loop device had counted when it was first seen with its volume. The kernel's counters
/// go on from one attachment to the next.
static BASELINES: Mutex<BTreeMap<BlockDevice, (VolumeId, IoCounters)>> =
    Mutex::new(BTreeMap::new());

/// Returns the counters of the device from which the volume's own are counted.
pub(crate) fn start_counting(device: BlockDevice, id: &VolumeId) -> IoCounters {
    let mut baselines = lock(&BASELINES);
    match baselines.get(&device) {
        Some((volume, baseline)) if volume == id => *baseline,
        _ => {
            let baseline = device.counters().unwrap_or_default();
            baselines.insert(device, (id.clone(), baseline));
            baseline
        }
    }
}

pub(crate) fn stop_counting(device: BlockDevice, id: &VolumeId) {
    lock(&BASELINES).retain(|counted, (volume, _)| *counted != device || volume != id);
}

/// Reads the figures twice, this far apart.
pub async fn sample(pools: &Arc<Pools>, interval: Duration) -> Result<IoSample> {
    ensure!(
        interval <= LONGEST_SAMPLE,
        "the interval is over {LONGEST_SAMPLE:?}"
    );
    let read_now = || {
        let pools = pools.clone();
        blocking(move || read(&pools).map(|figures| (figures, Instant::now())))
    };
    let (before, started) = read_now().await?;
    tokio::time::sleep(interval).await;
    let (after, ended) = read_now().await?;

    let mut sample = IoSample::default();
    sample.before = before;
    sample.after = after;
    sample.elapsed = ended - started;
    Ok(sample)
}

/// Returns the counters of the pools, and of the volumes that pods have.
pub fn read(pools: &Pools) -> io::Result<IoFigures> {
    let device_of = |pool: &str| pools.device_of(pool).map(BlockDevice);
    let mut figures = IoFigures::default();
    for pool in pools.iter() {
        if let Some(counters) = device_of(pool.name()).and_then(BlockDevice::counters) {
            let mut of_pool = PoolIo::default();
            of_pool.pool = pool.name().into();
            of_pool.counters = counters;
            figures.pools.push(of_pool);
        }
    }

    let mut pods_by_volume = BTreeMap::<_, BTreeSet<_>>::new();
    for mount in table::read()? {
        if let Some(id) = mount.published_volume() {
            pods_by_volume.entry(id).or_default().extend(mount.pod());
        }
    }
    if pods_by_volume.is_empty() {
        return Ok(figures);
    }
    let served = loop_device::on_backing_files()?;
    let limits = limits::in_force();
    let cgroups = Cgroup::root().pods().unwrap_or_default();

    for (id, pods) in pods_by_volume {
        let Some((pool, record)) = pools.last_records(&id).pop() else {
            continue;
        };
        let claim = pools
            .claim_of(&id)
            .unwrap_or_else(|| record.origin.claim.clone());
        let mut add = |source, counters, limits| {
            let mut of_volume = VolumeIo::new(&pool, id.clone(), claim.clone(), source);
            of_volume.limits = limits;
            of_volume.counters = counters;
            figures.volumes.push(of_volume);
        };

        if record.mode.is_file_backed() {
            if let Some((device, _)) = served.iter().find(|(_, volume)| **volume == id) {
                let baseline = start_counting(*device, &id);
                add(
                    IoSource::Device,
                    device.counters().unwrap_or_default().since(baseline),
                    limits.get(device).copied().unwrap_or_default(),
                );
            }
        } else if let Some(device) = device_of(&pool) {
            // A cgroup counts by drive, and not by partition.
            let drive = device.whole().unwrap_or(device);
            for pod in pods {
                if let Some(Ok(counters)) =
                    cgroups.get(&pod).map(|cgroup| cgroup.io_counters(drive))
                {
                    add(IoSource::Pod(pod), counters, IoLimits::default());
                }
            }
        }
    }
    Ok(figures)
}
