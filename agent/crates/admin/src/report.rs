//! Reports a node's pools and volumes. It reads the disks, not the monitors' last results.

use std::sync::Arc;

use croft_kube::task::blocking;
use croft_model::protocol::{
    Address, Diagnosis, FullReport, Notice, PoolReport, Report, ReportedSnapshot, Space, Topic,
    Volume,
};
use croft_pool::{Error, Pool};
use futures::future::join_all;

use crate::Admin;

/// What a pool holds beyond the fields of its [`PoolReport`].
#[derive(Default)]
struct Extras {
    diagnosis: Diagnosis,
    snapshots: Vec<ReportedSnapshot>,
}

/// Returns the node's report. Pools are read in parallel, so the timeouts of hung disks overlap.
pub async fn read(admin: &Admin) -> FullReport {
    let mut reads = Vec::new();
    let mut full = FullReport::default();
    full.layout.pool_entries = admin.pools.names().into_iter().map(String::from).collect();
    for pool in admin.pools.iter() {
        let config = pool.settings();
        if let Some(reason) = pool.retirement() {
            full.layout
                .retired_pools
                .insert(config.name.clone(), reason.into());
        }
        let settings = PoolReport {
            name: config.name.clone(),
            path: config.path.clone(),
            enforce: config.enforce,
            ..PoolReport::default()
        };
        let pool = pool.clone();
        reads.push(blocking(move || probe_pool(&pool, settings)));
    }
    let (pools, extras): (_, Vec<_>) = join_all(reads).await.into_iter().unzip();

    full.report = Report {
        version: env!("CARGO_PKG_VERSION").into(),
        pools,
        problems: admin.readiness.problems(),
        withheld: admin.withheld_disks.withheld(),
    };
    let diagnosis = &mut full.diagnosis;
    let snapshots = full.snapshots.get_or_insert_default();
    for of_pool in extras {
        diagnosis.notices.extend(of_pool.diagnosis.notices);
        diagnosis
            .unusable_records
            .extend(of_pool.diagnosis.unusable_records);
        snapshots.extend(of_pool.snapshots);
    }
    // Only the monitors know what a scan has found.
    for (pool, health) in admin.pools.watch_health().borrow().iter() {
        diagnosis.notices.extend(health.notices(pool));
    }
    diagnosis.notices.extend(admin.withheld_disks.notices());
    full
}

/// Completes a report that holds only the pool's settings, or says that the disk does not respond.
fn probe_pool(pool: &Arc<Pool>, mut settings: PoolReport) -> (PoolReport, Extras) {
    let report = settings.clone();
    let probed = pool.probe(move |pool| Ok(read_pool(pool, report)));
    probed.unwrap_or_else(|error| {
        settings.problem = Some(error.to_string());
        (settings, Extras::default())
    })
}

fn read_pool(pool: &Pool, mut report: PoolReport) -> (PoolReport, Extras) {
    report.problem = pool.check().err().map(|error| error.to_string());
    let (expected, found) = pool.identities().unwrap_or_default();
    report.expected = expected;
    report.found = found;

    let extras = read_contents(pool, &mut report).unwrap_or_else(|error| {
        // A partial list would make the remaining volumes look lost.
        report.problem = Some(error.to_string());
        report.space = None;
        report.volumes.clear();
        Extras::default()
    });
    (report, extras)
}

fn read_contents(pool: &Pool, report: &mut PoolReport) -> Result<Extras, Error> {
    let mut extras = Extras {
        diagnosis: add_space_and_volumes(pool, report)?,
        snapshots: Vec::new(),
    };

    for (handle, found) in pool.snapshots()? {
        let found = found.map_err(|error| error.to_string());
        if let Err(problem) = &found {
            let notice = Notice::warning(Topic::Pool, &handle, problem);
            extras.diagnosis.notices.push(notice);
        }
        let address = Address {
            pool: report.name.clone(),
            pool_uuid: report.found.unwrap_or_default(),
            handle,
        };
        extras.snapshots.push(ReportedSnapshot::new(address, found));
    }
    Ok(extras)
}

fn add_space_and_volumes(pool: &Pool, report: &mut PoolReport) -> Result<Diagnosis, Error> {
    let mounts = pool.mounts()?;
    let status = pool.status()?;
    report.space = Some(Space {
        size: status.size,
        used: status.used,
        promised: status.promised,
        room: status.room,
    });

    let mut diagnosis = Diagnosis::default();
    for (id, (_, message)) in &status.damaged {
        report.damaged.insert(id.clone(), message.clone());
        if let (None, Some(pool_uuid)) = (status.record(id), report.found) {
            diagnosis.unusable_records.push(Address {
                pool: report.name.clone(),
                pool_uuid,
                handle: id.clone(),
            });
        }
    }
    for stray in pool.stray_files()? {
        let path = report.path.join(stray);
        let path = path.display();
        let message = format!("{path} is a stray file, which no volume has; move it elsewhere");
        let notice = Notice::warning(Topic::Pool, path, message);
        diagnosis.notices.push(notice);
    }

    for (record, used) in status.volumes {
        if report.damaged.contains_key(&record.handle) {
            continue;
        }
        if let Some(volume) = pool.find(&record.handle, report.found)? {
            report.volumes.push(Volume {
                used,
                mounted: mounts.of(&record.handle).next().is_some(),
                ..volume.into()
            });
        }
    }
    Ok(diagnosis)
}
