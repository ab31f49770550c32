//! Whether a disk may be on offer, and putting it there.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    time::Instant,
};

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::api::storage::v1::StorageClass;
use kube::{Api, api::PostParams};

use super::{
    Discovery,
    disk::Disk,
    job, metrics,
    plan::{self, Admission},
    pv::{self, Volume},
    record::{FORMAT, Record, State},
    scan::{Entry, bounded},
    settings::Class,
    signature, work,
};
use croft_kube::request::{self, call};
use croft_sys::crash::Point;

type Entries = BTreeMap<PathBuf, Entry>;

pub(super) const REMEDY: &str =
    "erase it with kubectl croft purge to have it published, or make a PV for it by hand";

fn disk_at<'a>(entries: &'a Entries, path: &Path) -> Option<&'a Disk> {
    entries.get(path)?.disk.as_ref().ok()?.as_ref()
}

/// What a check finds on a device whose PV is Available.
struct OfferedDevice {
    /// Whether the PV must be withdrawn, whatever the sample is.
    taken: bool,
    /// `None` if the device was not read.
    sample: Option<String>,
}

impl OfferedDevice {
    /// Checks that nothing holds the device, and reads it if it was `written` since the last check.
    fn check(disk: &Disk, written: bool) -> Result<Self> {
        let claimed = disk.is_claimed();
        if claimed || !written {
            return Ok(Self {
                taken: claimed,
                sample: None,
            });
        }

        let sample = disk.sample()?;
        // A signature at the start may be a cleaning command's, and a new one changes the sample.
        let taken = match disk.signature() {
            Ok(found) => found.is_some_and(signature::is_kept_at_end),
            // The next attempt to offer the device reports the failure.
            Err(_) => true,
        };
        Ok(Self { taken, sample })
    }
}

impl Discovery<'_> {
    /// Whatever else has some of this disk's storage.
    pub(super) fn rival(
        &self,
        disk: &Disk,
        own: Option<&Volume>,
        entries: &Entries,
        pools: &[(String, u64)],
    ) -> Option<String> {
        if let Some((name, _)) = pools.iter().find(|(_, device)| disk.covers(*device)) {
            return Some(format!("the pool {name}"));
        }
        let mut others = self
            .volumes
            .values()
            .filter(|other| own.is_none_or(|own| own.uid != other.uid));
        let volume = others.find(|other| {
            self.identity_of(other).or(other.identity.as_ref()) == Some(&disk.identity)
                || disk_at(entries, &other.path).is_some_and(|theirs| theirs.overlaps(disk))
        });
        // A disk that waits to be cleaned may have no PV.
        let awaits_cleaning = |other: &&Disk| {
            let released = self
                .records
                .all
                .get(&other.identity)
                .is_some_and(|it| it.state == State::Released);
            own.is_none() && released && other.identity != disk.identity && other.overlaps(disk)
        };
        let unclean = || {
            entries
                .keys()
                .filter_map(|path| disk_at(entries, path))
                .find(awaits_cleaning)
        };
        volume
            .map(|other| format!("the PV {}", other.name))
            .or_else(|| unclean().map(|it| format!("the {}", it.identity)))
    }

    pub(super) async fn offer(&mut self, path: &Path, class: &Class, disk: &Disk) -> Result<()> {
        let (Some(node), started) = (self.node.clone(), Instant::now()) else {
            return Ok(());
        };
        ensure!(
            !class.block || disk.root.is_none(),
            "it is a filesystem, and class {} is for block devices",
            class.name
        );
        self.inherit_doubt(disk).await?;
        let (earlier, copy) = (self.records.all.get(&disk.identity).cloned(), disk.clone());
        let content = bounded(&disk.path, move || copy.content()).await?;
        match (plan::admit(earlier.as_ref(), &content), &earlier) {
            (Admission::Holds(what), _) => bail!("it holds {what} and has no PV; {REMEDY}"),
            (Admission::ReadThrough, Some(record)) => {
                let hint = self.memory.data.get(&disk.identity).copied();
                let worker = work::read_through(disk.clone(), record.clone(), hint.unwrap_or(0));
                self.memory.workers.insert(disk.identity.clone(), worker);
                ensure!(
                    hint.is_none(),
                    "it holds data from the time of the PV {}; {REMEDY}",
                    record.volume
                );
                return Ok(());
            }
            _ => {}
        }
        if let Some(record) = &earlier {
            // One can outlive its worker, if the release is taken back while the agent is down.
            let jobs = Api::namespaced(self.client.clone(), &self.agent.namespace);
            ensure!(
                job::dismiss(&jobs, &job::name(record)).await?,
                "a cleaning Job for it has yet to end"
            );
        }
        let name = pv::name(path, &self.agent.node.name, &class.name);
        let (copy, kubelet, volume) = (
            disk.clone(),
            self.agent.config.kubelet_dir.clone(),
            name.clone(),
        );
        bounded(&disk.path, move || copy.check_idle(&kubelet, &volume)).await?;
        let stored = call(
            "read its StorageClass",
            Api::<StorageClass>::all(self.client.clone()).get(&class.name),
        )
        .await?;
        let object = pv::build(path, disk, (class, &stored), &node, &self.settings)?;

        let (identity, sample) = (disk.identity.clone(), content.sample);
        let record = Record {
            format: FORMAT,
            identity,
            state: State::Offered,
            volume: name,
            uid: None,
            claim: None,
            sample,
        };
        self.records.save(record.clone()).await?;
        Point::CleanOfferRecorded.reach_async().await;
        self.memory.proven.remove(&disk.identity);
        let created = match call(
            "create its PV",
            Api::all(self.client.clone()).create(&PostParams::default(), &object),
        )
        .await
        {
            Ok(created) => created,
            // After any other failure the PV may exist, so the record must go on saying so.
            Err(error) if request::is_refusal(&error) => {
                self.records
                    .save(Record {
                        state: State::Clean,
                        ..record
                    })
                    .await?;
                bail!("{error:#}");
            }
            Err(error) => return Err(error),
        };
        Point::CleanPvCreated.reach_async().await;
        let volume = self
            .recognise(created)
            .context("the PV was changed as it was created")?;
        self.volumes.insert(volume.uid.clone(), volume.clone());
        self.records
            .save(Record {
                uid: Some(volume.uid),
                ..record
            })
            .await?;
        tracing::info!(volume = volume.name, path = %path.display(), "published the {}", disk.identity);
        let labels = vec![metrics::mode(class.block)];
        metrics::DISCOVERED.get_or_create(&labels).inc();
        metrics::DISCOVERY_SECONDS
            .get_or_create(&labels)
            .observe(started.elapsed().as_secs_f64());
        Ok(())
    }

    /// A device can come back resized or partitioned anew, and so under a new identity, with a tenant's data on it.
    async fn inherit_doubt(&mut self, disk: &Disk) -> Result<()> {
        let trusted = self
            .records
            .all
            .get(&disk.identity)
            .is_none_or(|record| record.state == State::Clean);
        let has_volume = |record: &Record| {
            record
                .uid
                .as_ref()
                .is_some_and(|uid| self.volumes.contains_key(uid))
        };
        let mut kin = self
            .records
            .all
            .values()
            .filter(|other| disk.shares_drive_with(&other.identity));
        match kin.find(|other| other.state != State::Clean && !has_volume(other)) {
            Some(used) if trusted && !self.memory.proven.contains(&disk.identity) => {
                let (identity, volume) = (disk.identity.clone(), used.volume.clone());
                let state = State::Used;
                let doubt = Record {
                    format: FORMAT,
                    identity,
                    state,
                    volume,
                    uid: None,
                    claim: None,
                    sample: None,
                };
                self.records.save(doubt).await
            }
            _ => Ok(()),
        }
    }

    /// Whether the host has formatted, mounted or claimed a device since it was offered.
    pub(super) async fn is_taken(&mut self, disk: &Disk, record: &Record) -> Result<bool> {
        if disk.root.is_some() {
            return Ok(false);
        }
        let (copy, writes) = (disk.clone(), disk.writes());
        // Reading only after a write lets an idle disk sleep.
        let written = writes.is_none() || self.memory.writes.get(&disk.identity) != writes.as_ref();
        let check = move || OfferedDevice::check(&copy, written);
        let Ok(OfferedDevice { taken, sample }) = bounded(&disk.path, check).await else {
            return Ok(false);
        };
        if taken || sample.is_some() && record.sample.is_some() && sample != record.sample {
            return Ok(true);
        }
        if record.sample.is_none() {
            self.records
                .save(Record {
                    sample,
                    ..record.clone()
                })
                .await?;
        }
        self.memory
            .writes
            .extend(writes.map(|writes| (disk.identity.clone(), writes)));
        Ok(false)
    }
}
