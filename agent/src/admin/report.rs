//! What a node holds, read from its disks at the time of asking.

use anyhow::{Context, Result};
use futures::future::join_all;

use super::Admin;
use croft_kube::task::blocking;
use croft_model::protocol::{PoolReport, Report, Space, Volume};
use croft_pool::{Pool, PoolStatus};
use croft_sys::mount::table::{self, Mount};

impl Admin {
    pub(super) async fn report(&self) -> Result<Report> {
        let mounts = std::sync::Arc::new(
            blocking(table::read)
                .await
                .context("cannot read the mount table")?,
        );
        let pools = self
            .pools
            .iter()
            .zip(&self.config.pools)
            .map(|(pool, config)| {
                let (name, path) = (config.name.clone(), config.path.clone());
                let bare = PoolReport {
                    name,
                    path,
                    enforce: config.enforce,
                    ..PoolReport::default()
                };
                let (pool, mounts, start) = (pool.clone(), mounts.clone(), bare.clone());
                blocking(move || {
                    let described = pool.probe(move |pool| Ok(describe(pool, &mounts, start)));
                    described.unwrap_or_else(|error| PoolReport {
                        problem: Some(error.to_string()),
                        ..bare
                    })
                })
            });
        Ok(Report {
            version: env!("CARGO_PKG_VERSION").into(),
            pools: join_all(pools).await,
            problems: self.board.problems(),
            withheld: self.desk.withheld(),
        })
    }
}

fn describe(pool: &Pool, mounts: &[Mount], mut report: PoolReport) -> PoolReport {
    report.problem = pool.check().err().map(|error| error.to_string());
    (report.expected, report.found) = pool.identities().unwrap_or_default();
    let PoolStatus {
        size,
        used,
        promised,
        room,
        volumes,
        damaged,
        ..
    } = match pool.status() {
        Ok(survey) => survey,
        Err(error) => {
            return PoolReport {
                problem: Some(error.to_string()),
                ..report
            };
        }
    };
    report.space = Some(Space {
        size,
        used,
        promised,
        room,
    });
    report.damaged = damaged
        .into_iter()
        .map(|(id, (_, message))| (id, message))
        .collect();
    for (record, used) in volumes
        .into_iter()
        .filter(|(record, _)| !report.damaged.contains_key(&record.handle))
    {
        let mounted = mounts.iter().any(|mount| mount.reaches(&record.handle));
        match pool.find(&record.handle, report.found) {
            Ok(stored) => report.volumes.extend(stored.map(|stored| Volume {
                used,
                mounted,
                ..stored.into()
            })),
            Err(error) => {
                return PoolReport {
                    problem: Some(error.to_string()),
                    space: None,
                    volumes: Vec::new(),
                    ..report
                };
            }
        }
    }
    report
}
