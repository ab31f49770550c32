//! Measures the usage and the condition of a published volume, for `NodeGetVolumeStats`.

use std::sync::Arc;

use croft_model::{
    location::PoolRef,
    volume::{Record, VolumeId},
};
use croft_monitor::Pools;
use croft_pool::{Error, Fault, Pool};
use croft_sys::mount::Target;
use tonic::Result;

use super::{
    proto::{NodeGetVolumeStatsResponse, VolumeCondition, VolumeUsage, volume_usage::Unit},
    request::to_i64,
};

/// What measuring a volume through its mount has found.
enum Reading {
    Usage(Vec<VolumeUsage>),
    /// The mount is unusable, for this reason.
    BadMount(String),
}

/// Measures the volume that is mounted at `target`. A figure that is not known is left out.
///
/// A fault does not fail the call: it is reported as an abnormal volume condition.
pub fn read(
    pools: &Pools,
    id: &VolumeId,
    pool_ref: &PoolRef,
    target: &Target,
) -> Result<NodeGetVolumeStatsResponse> {
    let (pool, volume) = match pools.locate(id, pool_ref) {
        Ok(Some(found)) => found,
        Ok(None) => {
            let problem =
                format!("volume {id} is gone from its pool; restore its directory and its record");
            return Ok(response(Vec::new(), Some(problem)));
        }
        Err(error) => return response_to_error(error, None),
    };

    let known_fault = pools.fault_of(pool.name(), id);
    let reading = if volume.record.mode.is_file_backed() {
        measure_file_backed(&pool, &volume.record, target)
    } else {
        measure_directory(&pool, id, target)
    };
    match reading {
        Ok(Reading::Usage(usage)) => Ok(response(usage, known_fault)),
        Ok(Reading::BadMount(problem)) => Ok(response(Vec::new(), Some(problem))),
        Err(error) => response_to_error(error, known_fault),
    }
}

/// Reports a pool's error as the volume's condition, except that uncounted usage is not abnormal.
/// In that case, the call fails unless the pool's monitor has a `known_fault` to report.
fn response_to_error(
    error: Error,
    known_fault: Option<String>,
) -> Result<NodeGetVolumeStatsResponse> {
    let problem = match error.fault {
        Fault::NotCounted => known_fault.ok_or(error)?,
        _ => error.to_string(),
    };
    Ok(response(Vec::new(), Some(problem)))
}

fn response(usage: Vec<VolumeUsage>, problem: Option<String>) -> NodeGetVolumeStatsResponse {
    let condition = VolumeCondition {
        abnormal: problem.is_some(),
        message: problem.unwrap_or("it is well".into()),
    };
    NodeGetVolumeStatsResponse {
        usage,
        volume_condition: Some(condition),
    }
}

/// Reads the usage of a directory volume from its project quota.
fn measure_directory(pool: &Arc<Pool>, id: &VolumeId, target: &Target) -> Result<Reading, Error> {
    let handle = id.clone();
    let stats = pool.probe(move |pool| pool.volume_stats(&handle))?;
    if !target.shows(stats.directory) {
        return Ok(stale_mount(id));
    }
    Ok(Reading::Usage(vec![
        usage(Unit::Bytes, stats.limit.bytes.0, stats.used.bytes.0),
        usage(Unit::Inodes, stats.limit.inodes, stats.used.inodes),
    ]))
}

/// Reads the usage of an isolated volume from its own filesystem, or the size of a block volume.
fn measure_file_backed(
    pool: &Arc<Pool>,
    record: &Record,
    target: &Target,
) -> Result<Reading, Error> {
    let id = &record.handle;
    let handle = id.clone();
    let devices = pool.probe(move |pool| pool.devices_of(&handle))?;
    let space = match target.space() {
        Ok(space) => space,
        Err(error) => {
            return Ok(Reading::BadMount(format!(
                "{error}; look in the kernel's log, and restart every pod that uses volume {id}"
            )));
        }
    };
    let mounted_device = target.device();
    if !mounted_device.is_some_and(|device| devices.contains(&device)) {
        return Ok(stale_mount(id));
    }

    // Only the pod knows how much of a block device it uses.
    if record.mode.is_block() {
        return Ok(Reading::Usage(vec![VolumeUsage {
            available: 0,
            ..usage(Unit::Bytes, record.limit.bytes.0, 0)
        }]));
    }

    let total_bytes = space.f_blocks * space.f_frsize;
    let used_bytes = total_bytes.saturating_sub(space.f_bavail * space.f_frsize);
    let used_inodes = space.f_files.saturating_sub(space.f_ffree);
    Ok(Reading::Usage(vec![
        usage(Unit::Bytes, total_bytes, used_bytes),
        usage(Unit::Inodes, space.f_files, used_inodes),
    ]))
}

/// Reports a mount that was made before the volume was lost and restored.
fn stale_mount(id: &VolumeId) -> Reading {
    Reading::BadMount(format!(
        "volume {id} is back, but this mount is of what was lost; restart the pod"
    ))
}

fn usage(unit: Unit, total: u64, used: u64) -> VolumeUsage {
    VolumeUsage {
        unit: unit.into(),
        total: to_i64(total),
        used: to_i64(used),
        available: to_i64(total.saturating_sub(used)),
    }
}
