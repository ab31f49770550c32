//! A published volume's usage and condition.

use std::sync::Arc;

use tonic::Result;

use super::{
    proto::{Stats, Usage, VolumeCondition, usage::Unit},
    request::signed,
};
use croft_model::{
    location::PoolRef,
    volume::{Record, VolumeId, VolumeKind},
};
use croft_monitor::Pools;
use croft_pool::{self as pool, Fault, Pool, VolumeStats};
use croft_sys::mount::Target;

/// Figures, or what is wrong with the mount.
type Reading = Result<Vec<Usage>, String>;

/// A fault is an answer, in the volume's condition. A figure that is not known is left out.
pub fn read(pools: &Pools, id: &VolumeId, hint: &PoolRef, target: &Target) -> Result<Stats> {
    let mut fault = None;
    let reading = pools.locate(id, hint).transpose().map(|found| {
        let (pool, stored) = found?;
        fault = pools.fault_of(pool.name(), id);
        measure(&pool, &stored.record, target)
    });
    let (usage, fault) = match reading {
        Some(Ok(Ok(usage))) => (usage, fault),
        Some(Ok(Err(problem))) => (Vec::new(), Some(problem)),
        Some(Err(error)) if matches!(error.fault, Fault::NotCounted) => {
            (Vec::new(), Some(fault.ok_or(error)?))
        }
        Some(Err(error)) => (Vec::new(), Some(error.to_string())),
        None => (
            Vec::new(),
            Some(format!(
                "volume {id} is gone from its pool; restore its directory and its record"
            )),
        ),
    };
    let condition = VolumeCondition {
        abnormal: fault.is_some(),
        message: fault.unwrap_or("it is well".into()),
    };
    Ok(Stats {
        usage,
        volume_condition: Some(condition),
    })
}

fn measure(pool: &Arc<Pool>, record: &Record, target: &Target) -> Result<Reading, pool::Error> {
    let (id, handle) = (&record.handle, record.handle.clone());
    let stale =
        || format!("volume {id} is back, but this mount is of what was lost; restart the pod");
    if record.mode == VolumeKind::Directory {
        let VolumeStats {
            used,
            limit,
            directory,
        } = pool.probe(move |pool| pool.volume_stats(&handle))?;
        let figures = || {
            let bytes = usage(Unit::Bytes, limit.bytes.0, used.bytes.0);
            vec![bytes, usage(Unit::Inodes, limit.inodes, used.inodes)]
        };
        return Ok(target.shows(directory).then(figures).ok_or_else(stale));
    }
    let devices = pool.probe(move |pool| pool.devices_of(&handle))?;
    Ok(match target.space() {
        Err(error) => Err(format!(
            "{error}; look in the kernel's log, and restart every pod that uses volume {id}"
        )),
        Ok(_)
            if !target
                .device()
                .is_some_and(|device| devices.contains(&device)) =>
        {
            Err(stale())
        }
        // Only the pod knows how much of a device it uses.
        Ok(_) if record.mode == VolumeKind::Block => Ok(vec![Usage {
            available: 0,
            ..usage(Unit::Bytes, record.limit.bytes.0, 0)
        }]),
        Ok(space) => {
            let (total, free) = (
                space.f_blocks * space.f_frsize,
                space.f_bavail * space.f_frsize,
            );
            let inodes = usage(
                Unit::Inodes,
                space.f_files,
                space.f_files.saturating_sub(space.f_ffree),
            );
            Ok(vec![
                usage(Unit::Bytes, total, total.saturating_sub(free)),
                inodes,
            ])
        }
    })
}

fn usage(unit: Unit, total: u64, used: u64) -> Usage {
    Usage {
        unit: unit.into(),
        total: signed(total),
        used: signed(used),
        available: signed(total.saturating_sub(used)),
    }
}
