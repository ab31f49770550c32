//! One pass over this node's disks and PVs, carrying out what [`plan`] decides.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
    sync::atomic::Ordering,
    time::Instant,
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use k8s_openapi::api::{core::v1::PersistentVolume, storage::v1::StorageClass};
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, PostParams, Preconditions},
};

use super::{
    Discovery,
    disk::Disk,
    job, metrics,
    plan::{self, Admission, Phase, Step},
    pv::{self, Volume},
    record::{FORMAT, Record, State},
    scan::{self, Entry, bounded},
    settings::Class,
    work::{self, Cleaning, Outcome},
};
use crate::{
    cluster::{self, call},
    supervisor,
};

type Entries = BTreeMap<PathBuf, Entry>;

const REMEDY: &str = "empty the filesystem or zero the device to have it published, or make a PV for it by hand";

fn disk_at<'a>(entries: &'a Entries, path: &Path) -> Option<&'a Disk> {
    entries.get(path)?.disk.as_ref().ok()?.as_ref()
}

impl Discovery<'_> {
    pub(super) async fn pass(&mut self) -> Result<()> {
        let paths = self.volumes.values().map(|volume| (volume.path.clone(), volume.class.clone())).collect();
        let entries = scan::entries(&self.settings, paths).await?;
        let pools = if entries.is_empty() { Vec::new() } else { scan::pools(&self.agent.config).await? };
        for volume in self.volumes.clone().values() {
            self.match_up(volume, &entries[&volume.path]).await?;
        }
        self.collect().await?;
        let (mut cleaning, mut capacity) = (BTreeSet::new(), [0_u64; 2]);
        for (path, entry) in &entries {
            let volume = self.volumes.values().find(|volume| volume.path == *path).cloned();
            let (class, disk) = match (&entry.class, &entry.disk) {
                (Some(class), Ok(Some(disk))) => (class, disk),
                (_, Err(error)) => {
                    self.withhold(path, None, error).await;
                    continue;
                }
                _ => continue,
            };
            let record = self.records.all.get(&disk.identity).cloned();
            let is_own = |volume: &Volume| volume.ours && self.identity_of(volume) == Some(&disk.identity);
            if !volume.as_ref().map_or(entry.wanted, is_own) {
                continue;
            }
            capacity[usize::from(class.block)] += volume.as_ref().map_or(0, |_| disk.size);
            let rival = self.rival(disk, volume.as_ref(), &entries, &pools);
            let step =
                plan::step(record.as_ref().map(|it| it.state), volume.as_ref().map(|it| it.phase), rival.is_some());
            if step == Step::Clean {
                cleaning.insert(&disk.identity);
            }
            let busy = self.memory.workers.contains_key(&disk.identity);
            let waits = |retries: &super::Retries, key: &str| retries.get(key).is_some_and(|it| Instant::now() < it.1);
            let key = format!("{} {}", path.display(), disk.identity);
            match (step, &volume, record) {
                (Step::Offer, ..) if !busy && !waits(&self.memory.retries, &key) => {
                    match self.offer(path, class, disk).await {
                        Ok(()) => drop(self.memory.retries.remove(&key)),
                        Err(error) => {
                            self.postpone(key, supervisor::backoff);
                            self.withhold(path, Some(disk), &error).await;
                        }
                    }
                }
                (Step::Clean, _, Some(record)) if !busy && !waits(&self.memory.retries, &retry_key(&record)) => {
                    if let Some(volume) = &volume {
                        self.events
                            .normal(&volume.object, "VolumeDelete", &format!("cleaning {}", path.display()))
                            .await;
                    }
                    let (client, agent, settings) = (self.client.clone(), self.agent.clone(), self.settings.clone());
                    let work = Cleaning { client, agent, settings, class: class.clone(), disk: disk.clone(), record };
                    self.memory.workers.insert(disk.identity.clone(), work.start());
                }
                (Step::DeleteVolume, Some(volume), _) => self.delete(volume).await,
                (Step::Doubt, Some(volume), _) => {
                    let error =
                        anyhow!("not cleaned, since croft never saw this PV bound; delete the PV, then {REMEDY}");
                    self.events.warning(&volume.object, "VolumeFailedDelete", &error).await;
                }
                (Step::Contested, ..) => {
                    let error = anyhow!("it is the same storage as {}", rival.unwrap_or_default());
                    self.withhold(path, Some(disk), &error).await;
                }
                _ => {}
            }
        }
        for (identity, worker) in self.memory.workers.iter().filter(|(_, worker)| worker.cleans) {
            let unchanged = self.records.all.get(identity) == Some(&worker.record);
            worker.stop.fetch_or(!unchanged || !cleaning.contains(identity), Ordering::Relaxed);
        }
        for (block, bytes) in [false, true].into_iter().zip(capacity) {
            metrics::CAPACITY.get_or_create(&vec![metrics::mode(block)]).set(bytes.try_into().unwrap_or(i64::MAX));
        }
        Ok(())
    }

    /// Ties a PV to the disk at its path, or deals with that disk being gone.
    async fn match_up(&mut self, volume: &Volume, entry: &Entry) -> Result<()> {
        self.follow(volume, false).await?;
        let expected = self.identity_of(volume).or(volume.identity.as_ref()).cloned();
        let Ok(found) = &entry.disk else { return Ok(()) };
        let found = found.as_ref().filter(|disk| expected.as_ref().is_none_or(|expected| *expected == disk.identity));
        if let Some(disk) = found {
            let earlier = self.records.all.get(&disk.identity);
            if !earlier.and_then(|record| record.uid.as_ref()).is_some_and(|uid| self.volumes.contains_key(uid)) {
                let state = if volume.ours { plan::adopt(earlier, volume.phase) } else { State::Unproven };
                let sample = earlier.and_then(|record| record.sample.clone());
                let (identity, name, uid) = (disk.identity.clone(), volume.name.clone(), Some(volume.uid.clone()));
                self.records
                    .save(Record { format: FORMAT, identity, state, volume: name, uid, claim: None, sample })
                    .await?;
                self.follow(volume, false).await?;
            }
        }
        // A PV of a class that was never ours may belong to another provisioner on this node.
        let configured = self.settings.classes.iter().any(|class| class.name == volume.class);
        if !volume.ours || !(configured || volume.identity.is_some()) {
            return Ok(());
        }
        if volume.phase == Phase::Free && (found.is_none() || !configured) {
            self.delete(volume).await;
        } else if found.is_none() {
            let (path, expected) = (volume.path.display(), expected.unwrap_or("disk".into()));
            let error =
                anyhow!("the {expected} is not at {path}, or no class covers that; restore it before using this PV");
            self.events.warning(&volume.object, "VolumeDiskMissing", &error).await;
        }
        Ok(())
    }

    fn identity_of(&self, volume: &Volume) -> Option<&String> {
        self.records.of_volume(&volume.uid).map(|record| &record.identity)
    }

    /// Whatever else has some of this disk's storage.
    fn rival(&self, disk: &Disk, own: Option<&Volume>, entries: &Entries, pools: &[(String, u64)]) -> Option<String> {
        if let Some((name, _)) = pools.iter().find(|(_, device)| disk.covers(*device)) {
            return Some(format!("the pool {name}"));
        }
        let mut others = self.volumes.values().filter(|other| own.is_none_or(|own| own.uid != other.uid));
        let volume = others.find(|other| {
            self.identity_of(other).or(other.identity.as_ref()) == Some(&disk.identity)
                || disk_at(entries, &other.path).is_some_and(|theirs| theirs.overlaps(disk))
        });
        // A disk that waits to be cleaned may have no PV.
        let awaits_cleaning = |other: &&Disk| {
            let released = self.records.all.get(&other.identity).is_some_and(|it| it.state == State::Released);
            own.is_none() && released && other.identity != disk.identity && other.overlaps(disk)
        };
        let unclean = || entries.keys().filter_map(|path| disk_at(entries, path)).find(awaits_cleaning);
        volume
            .map(|other| format!("the PV {}", other.name))
            .or_else(|| unclean().map(|it| format!("the {}", it.identity)))
    }

    async fn offer(&mut self, path: &Path, class: &Class, disk: &Disk) -> Result<()> {
        let (Some(node), started) = (self.node.clone(), Instant::now()) else { return Ok(()) };
        ensure!(
            !class.block || disk.root.is_none(),
            "it is a filesystem, and class {} is for block devices",
            class.name
        );
        let (earlier, copy) = (self.records.all.get(&disk.identity).cloned(), disk.clone());
        let content = bounded(&disk.path, move || copy.content()).await?;
        match (plan::admit(earlier.as_ref(), &content), &earlier) {
            (Admission::Holds(what), _) => bail!("it holds {what} and has no PV; {REMEDY}"),
            (Admission::ReadThrough, Some(record)) => {
                let hint = self.memory.data.get(&disk.identity).copied();
                let worker = work::read_through(disk.clone(), record.clone(), hint.unwrap_or(0));
                self.memory.workers.insert(disk.identity.clone(), worker);
                ensure!(hint.is_none(), "it holds data from the time of the PV {}; {REMEDY}", record.volume);
                return Ok(());
            }
            _ => {}
        }
        if let Some(record) = &earlier {
            // One can outlive its worker, if the release is taken back while the agent is down.
            let jobs = Api::namespaced(self.client.clone(), &self.agent.install.namespace);
            ensure!(job::dismiss(&jobs, &job::name(record)).await?, "a cleaning Job for it has yet to end");
        }
        let name = pv::name(path, &self.agent.node.name, &class.name);
        let (copy, kubelet, volume) = (disk.clone(), self.agent.config.kubelet_dir.clone(), name.clone());
        bounded(&disk.path, move || copy.check_idle(&kubelet, &volume)).await?;
        let stored =
            call("read its StorageClass", Api::<StorageClass>::all(self.client.clone()).get(&class.name)).await?;
        let object = pv::build(path, disk, (class, &stored), &node, &self.settings)?;

        let (identity, sample) = (disk.identity.clone(), content.sample);
        let record =
            Record { format: FORMAT, identity, state: State::Offered, volume: name, uid: None, claim: None, sample };
        self.records.save(record.clone()).await?;
        let created =
            match call("create its PV", Api::all(self.client.clone()).create(&PostParams::default(), &object)).await {
                Ok(created) => created,
                // After any other failure the PV may exist, so the record must go on saying so.
                Err(error) if cluster::is_refusal(&error) => {
                    self.records.save(Record { state: State::Clean, ..record }).await?;
                    bail!("{error:#}");
                }
                Err(error) => return Err(error),
            };
        let volume = self.recognise(created).context("the PV was changed as it was created")?;
        self.volumes.insert(volume.uid.clone(), volume.clone());
        self.records.save(Record { uid: Some(volume.uid), ..record }).await?;
        tracing::info!(volume = volume.name, path = %path.display(), "published the {}", disk.identity);
        let labels = vec![metrics::mode(class.block)];
        metrics::DISCOVERED.get_or_create(&labels).inc();
        metrics::DISCOVERY_SECONDS.get_or_create(&labels).observe(started.elapsed().as_secs_f64());
        Ok(())
    }

    /// Records what workers have finished.
    async fn collect(&mut self) -> Result<()> {
        for (identity, mut worker) in
            self.memory.workers.extract_if(.., |_, it| it.task.is_finished()).collect::<Vec<_>>()
        {
            let outcome = (&mut worker.task).await.unwrap_or_else(|panic| Err(panic.into()));
            match outcome {
                _ if self.records.all.get(&identity) != Some(&worker.record) => {}
                Ok(Outcome::DataAt(offset)) => drop(self.memory.data.insert(identity, offset)),
                Ok(Outcome::Clean(sample)) => {
                    self.memory.data.remove(&identity);
                    self.memory.retries.remove(&retry_key(&worker.record));
                    self.records.save(Record { state: State::Clean, sample, ..worker.record }).await?;
                }
                Err(error) if worker.cleans => {
                    self.postpone(retry_key(&worker.record), work::backoff);
                    self.failed(&worker.record, error.context("cleaning failed, and will be tried again")).await;
                }
                Err(_) => drop(self.memory.data.insert(identity, 0)),
            }
        }
        let timeout = self.settings.cleaner_timeout;
        for worker in self.memory.workers.values().filter(|it| it.cleans && it.started.elapsed() > timeout) {
            self.failed(&worker.record, anyhow!("cleaning has taken over {timeout:?}; the disk stays withheld")).await;
        }
        Ok(())
    }

    async fn failed(&self, record: &Record, error: anyhow::Error) {
        match (record.uid.as_ref().and_then(|uid| self.volumes.get(uid)), &self.node) {
            (Some(volume), _) => self.events.warning(&volume.object, "VolumeFailedDelete", &error).await,
            (None, Some(node)) => {
                self.events.warning(node, "VolumeFailedDelete", &error.context(record.volume.clone())).await
            }
            (None, None) => tracing::warn!(volume = record.volume, "{error:#}"),
        }
    }

    /// The preconditions keep a PV that was bound a moment ago.
    async fn delete(&self, volume: &Volume) {
        if volume.object.metadata.deletion_timestamp.is_some() {
            return;
        }
        let unchanged =
            Preconditions { uid: Some(volume.uid.clone()), resource_version: volume.object.resource_version() };
        let (api, how) =
            (Api::<PersistentVolume>::all(self.client.clone()), DeleteParams::default().preconditions(unchanged));
        match call("delete the PV", api.delete(&volume.name, &how)).await {
            Err(error) if !cluster::is_gone(&error) => {
                self.events.warning(&volume.object, "VolumeFailedDelete", &error).await
            }
            _ => {}
        }
    }

    fn postpone(&mut self, key: String, backoff: fn(u32) -> std::time::Duration) {
        let failures = self.memory.retries.get(&key).map_or(1, |(failures, _)| failures.saturating_add(1));
        self.memory.retries.insert(key, (failures, Instant::now() + backoff(failures)));
    }
}

/// A new release starts its backoff afresh.
fn retry_key(record: &Record) -> String {
    format!("{:?} {:?}", record.uid, record.claim)
}
