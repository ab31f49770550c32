//! One pass over this node's disks and PVs, carrying out what [`plan`] decides.

use std::{collections::BTreeSet, path::Path, sync::atomic::Ordering, time::Instant};

use anyhow::{Result, anyhow};
use k8s_openapi::api::core::v1::PersistentVolume;
use kube::Api;

use super::{
    Discovery,
    disk::Disk,
    metrics,
    offer::REMEDY,
    plan::{self, Phase, Step},
    pv::Volume,
    record::{FORMAT, Record, State},
    scan::{self, Entry},
    settings::Class,
    work::{Cleaning, Outcome},
};
use croft_kube::request::{self, call};
use croft_kube::retry;
use croft_sys::crash::Point;

/// A disk that is present, and what is known of it.
struct Subject<'a> {
    path: &'a Path,
    class: &'a Class,
    disk: &'a Disk,
    volume: Option<Volume>,
    record: Option<Record>,
    rival: Option<String>,
}

impl Discovery<'_> {
    pub(super) async fn pass(&mut self) -> Result<()> {
        let paths = self
            .volumes
            .values()
            .map(|volume| (volume.path.clone(), volume.class.clone()))
            .collect();
        let entries = scan::entries(&self.settings, paths).await?;
        let pools = if entries.is_empty() {
            Vec::new()
        } else {
            scan::pools(&self.agent.config).await?
        };
        for volume in self.volumes.clone().values() {
            self.match_up(volume, &entries[&volume.path]).await?;
        }
        self.collect().await?;
        let mut unpublished = BTreeSet::new();
        let (mut cleaning, mut capacity) = (BTreeSet::new(), [0_u64; 2]);
        for (path, entry) in &entries {
            let volume = self
                .volumes
                .values()
                .find(|volume| volume.path == *path)
                .cloned();
            let (class, disk) = match (&entry.class, &entry.disk) {
                (Some(class), Ok(Some(disk))) => (class, disk),
                (_, Err(error)) => {
                    self.withhold(path, None, error).await;
                    continue;
                }
                _ => continue,
            };
            let record = self.records.all.get(&disk.identity).cloned();
            if !volume
                .as_ref()
                .map_or(entry.wanted, |volume| self.manages(volume))
            {
                continue;
            }
            match volume.as_ref().map(|volume| self.identity_of(volume)) {
                // `match_up` has dealt with a PV whose disk was swapped.
                Some(Some(identity)) if *identity != disk.identity => continue,
                Some(None) => {
                    let other = record.map_or("none".into(), |record| record.volume);
                    let error = anyhow!(
                        "its PV is not that of the {}, which is {other}",
                        disk.identity
                    );
                    self.withhold(path, Some(disk), &error).await;
                    continue;
                }
                _ => {}
            }
            capacity[usize::from(class.block)] += volume.as_ref().map_or(0, |_| disk.size);
            let rival = self.rival(disk, volume.as_ref(), &entries, &pools);
            let step = plan::step(
                record.as_ref().map(|it| it.state),
                volume.as_ref().map(|it| it.phase),
                rival.is_some(),
            );
            if step == Step::Clean {
                cleaning.insert(&disk.identity);
            }
            if step == Step::Offer {
                if self.take_order(path, class, disk).await {
                    continue;
                }
                unpublished.insert(&disk.identity);
            }
            self.carry_out(
                step,
                Subject {
                    path,
                    class,
                    disk,
                    volume,
                    record,
                    rival,
                },
            )
            .await?;
        }
        self.desk.retain(|identity| unpublished.contains(identity));
        for (identity, worker) in self
            .memory
            .workers
            .iter()
            .filter(|(_, worker)| worker.cleans)
        {
            let unchanged = self.records.all.get(identity) == Some(&worker.record);
            worker.stop.fetch_or(
                !unchanged || !cleaning.contains(identity),
                Ordering::Relaxed,
            );
        }
        for (block, bytes) in [false, true].into_iter().zip(capacity) {
            metrics::CAPACITY
                .get_or_create(&vec![metrics::mode(block)])
                .set(bytes.try_into().unwrap_or(i64::MAX));
        }
        Ok(())
    }

    async fn carry_out(&mut self, step: Step, subject: Subject<'_>) -> Result<()> {
        let Subject {
            path,
            class,
            disk,
            volume,
            record,
            rival,
        } = subject;
        let busy = self.memory.workers.contains_key(&disk.identity);
        let waits = |retries: &super::Retries, key: &str| {
            retries.get(key).is_some_and(|it| Instant::now() < it.1)
        };
        let key = format!("{} {}", path.display(), disk.identity);
        match (step, &volume, record) {
            (Step::Offer, ..) if !busy && !waits(&self.memory.retries, &key) => {
                match self.offer(path, class, disk).await {
                    Ok(()) => drop(self.memory.retries.remove(&key)),
                    Err(error) => {
                        self.postpone(key, retry::DEFAULT);
                        self.list_withheld(path, class, disk, &error);
                        self.withhold(path, Some(disk), &error).await;
                    }
                }
            }
            (Step::Clean, _, Some(record))
                if !busy && !waits(&self.memory.retries, &retry_key(&record)) =>
            {
                if let Some(volume) = &volume {
                    self.events
                        .normal(
                            &volume.object,
                            "VolumeDelete",
                            &format!("cleaning {}", path.display()),
                        )
                        .await;
                }
                let (client, agent, settings) = (
                    self.client.clone(),
                    self.agent.clone(),
                    self.settings.clone(),
                );
                let work = Cleaning {
                    client,
                    agent,
                    settings,
                    class: class.clone(),
                    disk: disk.clone(),
                    record,
                };
                self.memory
                    .workers
                    .insert(disk.identity.clone(), work.start());
            }
            (Step::DeleteVolume, Some(volume), _) => {
                self.delete(volume).await;
                Point::CleanPvDeleted.reach_async().await;
            }
            (Step::Guard, Some(volume), Some(record)) if self.is_taken(disk, &record).await? => {
                self.delete(volume).await
            }
            (Step::Doubt, Some(volume), _) => {
                let error = anyhow!(
                    "not cleaned, since croft never saw this PV bound; delete the PV, then {REMEDY}"
                );
                self.events
                    .warning(&volume.object, "VolumeFailedDelete", &error)
                    .await;
            }
            (Step::Contested, ..) => {
                let error = anyhow!("it is the same storage as {}", rival.unwrap_or_default());
                self.withhold(path, Some(disk), &error).await;
            }
            _ => {}
        }
        Ok(())
    }

    /// Ties a PV to the disk at its path, or deals with that disk being gone.
    async fn match_up(&mut self, volume: &Volume, entry: &Entry) -> Result<()> {
        self.follow(volume, false).await?;
        let expected = self
            .identity_of(volume)
            .or(volume.identity.as_ref())
            .cloned();
        let Ok(found) = &entry.disk else {
            return Ok(());
        };
        let found = found.as_ref().filter(|disk| {
            expected
                .as_ref()
                .is_none_or(|expected| *expected == disk.identity)
        });
        if let Some(disk) = found {
            let earlier = self.records.all.get(&disk.identity);
            if !earlier
                .and_then(|record| record.uid.as_ref())
                .is_some_and(|uid| self.volumes.contains_key(uid))
            {
                let state = if volume.ours {
                    plan::adopt(earlier, volume.phase)
                } else {
                    State::Unproven
                };
                let sample = earlier.and_then(|record| record.sample.clone());
                let (identity, name, uid) = (
                    disk.identity.clone(),
                    volume.name.clone(),
                    Some(volume.uid.clone()),
                );
                self.records
                    .save(Record {
                        format: FORMAT,
                        identity,
                        state,
                        volume: name,
                        uid,
                        claim: None,
                        sample,
                    })
                    .await?;
                self.follow(volume, false).await?;
            }
        }
        if !self.manages(volume) {
            return Ok(());
        }
        if volume.phase == Phase::Free
            && (found.is_none() || !self.settings.has_class(&volume.class))
        {
            self.delete(volume).await;
        } else if found.is_none() {
            let (path, expected) = (volume.path.display(), expected.unwrap_or("disk".into()));
            let error = anyhow!(
                "the {expected} is not at {path}, or no class covers that; restore it before using this PV"
            );
            self.events
                .warning(&volume.object, "VolumeDiskMissing", &error)
                .await;
        }
        Ok(())
    }

    /// A PV of a class that was never ours may belong to another provisioner on this node.
    fn manages(&self, volume: &Volume) -> bool {
        volume.ours && (volume.identity.is_some() || self.settings.has_class(&volume.class))
    }

    pub(super) fn identity_of(&self, volume: &Volume) -> Option<&String> {
        self.records
            .of_volume(&volume.uid)
            .map(|record| &record.identity)
    }

    /// Records what workers have finished.
    async fn collect(&mut self) -> Result<()> {
        for (identity, mut worker) in self
            .memory
            .workers
            .extract_if(.., |_, it| it.task.is_finished())
            .collect::<Vec<_>>()
        {
            let outcome = (&mut worker.task)
                .await
                .unwrap_or_else(|panic| Err(panic.into()));
            match outcome {
                _ if self.records.all.get(&identity) != Some(&worker.record) => {}
                Ok(Outcome::DataAt(offset)) => drop(self.memory.data.insert(identity, offset)),
                Ok(Outcome::Clean(sample)) => {
                    self.memory.data.remove(&identity);
                    self.memory.proven.insert(identity);
                    self.memory.retries.remove(&retry_key(&worker.record));
                    self.records
                        .save(Record {
                            state: State::Clean,
                            sample,
                            ..worker.record
                        })
                        .await?;
                    Point::CleanRecorded.reach_async().await;
                }
                Err(error) if worker.cleans => {
                    self.postpone(retry_key(&worker.record), retry::CLEANING);
                    self.failed(
                        &worker.record,
                        error.context("cleaning failed, and will be tried again"),
                    )
                    .await;
                }
                Err(_) => drop(self.memory.data.insert(identity, 0)),
            }
        }
        let timeout = self.settings.cleaner_timeout;
        for worker in self
            .memory
            .workers
            .values()
            .filter(|it| it.cleans && it.started.elapsed() > timeout)
        {
            self.failed(
                &worker.record,
                anyhow!("cleaning has taken over {timeout:?}; the disk stays withheld"),
            )
            .await;
        }
        Ok(())
    }

    async fn failed(&self, record: &Record, error: anyhow::Error) {
        match (
            record.uid.as_ref().and_then(|uid| self.volumes.get(uid)),
            &self.node,
        ) {
            (Some(volume), _) => {
                self.events
                    .warning(&volume.object, "VolumeFailedDelete", &error)
                    .await
            }
            (None, Some(node)) => {
                self.events
                    .warning(
                        node,
                        "VolumeFailedDelete",
                        &error.context(record.volume.clone()),
                    )
                    .await
            }
            (None, None) => tracing::warn!(volume = record.volume, "{error:#}"),
        }
    }

    /// The preconditions keep a PV that was bound a moment ago.
    async fn delete(&self, volume: &Volume) {
        if volume.object.metadata.deletion_timestamp.is_some() {
            return;
        }
        let (api, how) = (
            Api::<PersistentVolume>::all(self.client.clone()),
            croft_kube::objects::delete_params(
                &volume.object,
                croft_kube::objects::Precondition::Unchanged,
            ),
        );
        match call("delete the PV", api.delete(&volume.name, &how)).await {
            Ok(_) => tracing::info!(audit = true, volume = volume.name, "deleted static PV"),
            Err(error) if request::is_not_found(&error) => {}
            Err(error) => {
                self.events
                    .warning(&volume.object, "VolumeFailedDelete", &error)
                    .await
            }
        }
    }

    fn postpone(&mut self, key: String, policy: retry::Policy) {
        let failures = self
            .memory
            .retries
            .get(&key)
            .map_or(1, |(failures, _)| failures.saturating_add(1));
        self.memory
            .retries
            .insert(key, (failures, Instant::now() + policy.delay(failures)));
    }
}

/// A new release starts its backoff afresh.
fn retry_key(record: &Record) -> String {
    format!("{:?} {:?}", record.uid, record.claim)
}
