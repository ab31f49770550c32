//! Work that can take hours: cleaning a disk, or reading one through. Each disk has one worker at most.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Instant,
};

use anyhow::{Context, Result, ensure};
use kube::{Api, Client};
use tokio::task::JoinHandle;

use super::{
    cleaner::{self, Cleaner},
    disk::Disk,
    job, metrics,
    plan::Phase,
    pv::Volume,
    record::Record,
    settings::{Class, Settings},
};
use crate::Options;
use croft_kube::{request::call, task::blocking};
use croft_sys::crash::Point;

pub enum Outcome {
    /// With the device's sample.
    Clean(Option<String>),
    DataAt(u64),
}

pub struct Worker {
    /// The result counts only if the record is still this.
    pub record: Record,
    pub cleans: bool,
    pub started: Instant,
    pub stop: Arc<AtomicBool>,
    pub task: JoinHandle<Result<Outcome>>,
}

pub fn read_through(disk: Disk, record: Record, hint: u64) -> Worker {
    let task = tokio::task::spawn_blocking(move || match disk.find_data(hint)? {
        Some(offset) => Ok(Outcome::DataAt(offset)),
        None => Ok(Outcome::Clean(disk.sample()?)),
    });
    Worker {
        record,
        cleans: false,
        started: Instant::now(),
        stop: Arc::default(),
        task,
    }
}

pub struct Cleaning {
    pub client: Client,
    pub agent: Arc<Options>,
    pub settings: Arc<Settings>,
    pub class: Class,
    pub disk: Disk,
    pub record: Record,
}

impl Cleaning {
    pub fn start(self) -> Worker {
        let (record, started, stop) = (
            self.record.clone(),
            Instant::now(),
            Arc::<AtomicBool>::default(),
        );
        let flag = stop.clone();
        let task = tokio::spawn(async move {
            let kind = if self.by_job() { "job" } else { "process" };
            let labels = vec![metrics::mode(self.class.block), ("type", kind.into())];
            metrics::RUNNING.inc();
            let outcome = self.run(flag).await;
            metrics::RUNNING.dec();
            if outcome.is_ok() {
                metrics::SUCCEEDED.inc();
                metrics::DELETED.get_or_create(&labels).inc();
                let capacity = (
                    "capacity",
                    format!("{}G", self.disk.size.div_ceil(500 << 30) * 500),
                );
                let command = (
                    "cleanup_command",
                    self.class.command.first().cloned().unwrap_or_default(),
                );
                let labels = [labels, vec![capacity, command]].concat();
                metrics::DELETE_SECONDS
                    .get_or_create(&labels)
                    .observe(started.elapsed().as_secs_f64());
            } else {
                metrics::FAILED.inc();
                metrics::DELETE_FAILED.get_or_create(&labels).inc();
            }
            outcome
        });
        Worker {
            record,
            cleans: true,
            started,
            stop,
            task,
        }
    }

    fn by_job(&self) -> bool {
        self.settings.jobs
            && (self.disk.root.is_none() || matches!(self.class.cleaner, Cleaner::Command(_)))
    }

    async fn run(&self, stop: Arc<AtomicBool>) -> Result<Outcome> {
        let jobs = Api::namespaced(self.client.clone(), &self.agent.namespace);
        let (by_job, timeout) = (self.by_job(), self.settings.cleaner_timeout);
        if !by_job {
            job::remove(&jobs, &job::name(&self.record)).await?;
        }
        let (disk, kubelet, name) = (
            self.disk.clone(),
            self.agent.config.kubelet_dir.clone(),
            self.record.volume.clone(),
        );
        blocking(move || disk.check_idle(&kubelet, &name)).await?;
        if let Some(live) = call(
            "read the PV",
            Api::all(self.client.clone()).get_opt(&self.record.volume),
        )
        .await?
        {
            let live = Volume::new(live, &self.agent.node.name, "")
                .context("its PV is no longer this node's")?;
            let same = Some(live.uid) == self.record.uid && live.claim == self.record.claim;
            ensure!(
                same && live.phase == Phase::Discarded,
                "its PV is no longer released"
            );
        }
        let Record {
            volume,
            claim,
            identity,
            ..
        } = &self.record;
        tracing::info!(audit = true, volume, claim, path = %self.disk.path.display(), "erasing the {identity}");
        Point::CleanConfirmed.reach_async().await;
        if by_job {
            let job = job::build(
                &self.agent,
                &self.settings,
                &self.class,
                &self.disk,
                &self.record,
            )?;
            job::run(&jobs, &job, timeout, &stop).await?;
        }
        let (disk, cleaner) = (self.disk.clone(), self.class.cleaner.clone());
        blocking(move || {
            ensure!(!stop.load(Ordering::Relaxed), "it was stopped");
            if by_job {
                cleaner::finish(&disk, &stop)
            } else {
                cleaner.clean(&disk, timeout, &stop)
            }?;
            Ok(Outcome::Clean(disk.sample()?))
        })
        .await
    }
}
