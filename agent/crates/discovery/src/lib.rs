//! Publishes disks that an administrator prepared as `local` PVs, and cleans them between tenants.
//!
//! A record on the node follows each disk's PV. Only a release that was recorded licenses cleaning,
//! and only a disk that was cleaned, or is found blank, is published.

pub mod cleaner;
mod desk;
pub mod disk;
mod job;
pub mod metrics;
mod offer;
mod pass;
mod pattern;
mod plan;
mod pv;
mod record;
mod scan;
pub mod settings;
mod signature;
mod work;

use std::{
    collections::{BTreeMap, BTreeSet},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    pin::pin,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use futures::TryStreamExt;
use k8s_openapi::api::core::v1::{Node, PersistentVolume};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{Patch, PatchParams},
    runtime::watcher::{self, Event},
};
use serde_json::json;

pub use self::desk::WithheldDisks;
use self::{
    disk::Disk,
    pv::Volume,
    record::{Record, Records},
    settings::{Files, Settings},
};

use croft_kube::{events::Events, readiness::TaskStatus, request::call, task::blocking};
use croft_model::names::DYNAMIC_LABEL;
use croft_sys::crash::Point;

const PERIOD: Duration = Duration::from_secs(1);

/// What discovery takes from the agent's settings.
pub struct Options {
    /// The directory where the static provisioner's ConfigMap is mounted.
    pub config_dir: PathBuf,
    pub config: croft_model::config::Config,
    pub node: croft_model::names::Node,
    pub client: croft_kube::client::SharedClient,
    /// The namespace for cleaning Jobs.
    pub namespace: String,
    /// The container image that the agent runs, and that cleaning Jobs run by default.
    pub image: Option<String>,
}

/// The parts of discovery that outlive a restart of [`run`]. Clones share them.
#[derive(Clone)]
pub struct Handle {
    options: Arc<Options>,
    withheld: Arc<WithheldDisks>,
    memory: Arc<tokio::sync::Mutex<Memory>>,
}

impl Handle {
    /// Prepares discovery, which will list the disks that it withholds in `withheld`.
    pub fn new(options: Options, withheld: Arc<WithheldDisks>) -> Self {
        Self {
            options: Arc::new(options),
            withheld,
            memory: Arc::default(),
        }
    }
}

/// Failures in a row, and when to try again.
type Retries = BTreeMap<String, (u32, Instant)>;

/// What outlives a restart of the task: above all the workers, which carry on meanwhile.
#[derive(Default)]
struct Memory {
    files: Option<Files>,
    settings: Option<Arc<Settings>>,
    workers: BTreeMap<String, work::Worker>,
    retries: Retries,
    /// Where data was last found on each withheld device.
    data: BTreeMap<String, u64>,
    /// Disks that were cleaned or read through, and have not been offered since.
    proven: BTreeSet<String>,
    /// Each offered device's count of writes when it was last looked at.
    writes: BTreeMap<String, String>,
    started: bool,
}

struct Discovery<'a> {
    agent: Arc<Options>,
    client: Client,
    desk: Arc<WithheldDisks>,
    events: Events,
    memory: &'a mut Memory,
    settings: Arc<Settings>,
    records: Records,
    /// `None` while the Node is deleted.
    node: Option<Node>,
    hostname: String,
    /// By UID.
    volumes: BTreeMap<String, Volume>,
}

pub async fn run(handle: Handle, status: TaskStatus) -> Result<()> {
    let agent = handle.options;
    let (client, name, state) = (
        agent.client.get().await?,
        agent.node.name.clone(),
        agent.config.on_host(&agent.config.state_dir),
    );
    let node: Node = call("read the Node", Api::all(client.clone()).get(&name)).await?;
    let only_ours = watcher::Config::default().fields(&format!("metadata.name={name}"));
    let mut nodes = pin!(croft_kube::watch::watch(
        Api::<Node>::all(client.clone()),
        only_ours
    ));
    let not_provisioned = watcher::Config::default().labels(&format!("!{DYNAMIC_LABEL}"));
    let mut volumes = pin!(croft_kube::watch::watch_trimmed(
        client.clone(),
        not_provisioned
    ));
    let mut this = Discovery {
        events: Events::new(client.clone(), name),
        memory: &mut *handle.memory.lock().await,
        settings: Arc::default(),
        records: blocking(move || Records::load(&state)).await?,
        hostname: node.labels().get(pv::HOSTNAME).cloned().unwrap_or_default(),
        node: Some(node),
        volumes: BTreeMap::new(),
        desk: handle.withheld,
        agent: agent.clone(),
        client,
    };
    let (mut listed, mut due) = (false, tokio::time::Instant::now());
    loop {
        tokio::select! {
            event = nodes.try_next() => match event?.context("the watch of the Node ended")? {
                Event::Apply(node) | Event::InitApply(node) => {
                    let same = node.labels().get(pv::HOSTNAME).is_none_or(|hostname| *hostname == this.hostname);
                    anyhow::ensure!(same, "the Node's hostname label changed");
                    this.node = Some(node);
                }
                Event::Delete(_) => this.node = None,
                Event::Init | Event::InitDone => {}
            },
            event = volumes.try_next() => {
                let event = event?.context("the watch of PVs ended")?;
                listed = matches!(event, Event::InitDone) || listed && !matches!(event, Event::Init);
                if this.observe(event).await? {
                    due = due.min(tokio::time::Instant::now() + PERIOD / 10);
                }
            }
            () = tokio::time::sleep_until(due), if listed => {
                this.reload(&agent.config_dir).await?;
                this.pass().await?;
                status.set_ready();
                this.remove_taint().await;
                due = tokio::time::Instant::now() + PERIOD;
            }
        }
    }
}

impl Discovery<'_> {
    fn recognise(&self, object: PersistentVolume) -> Option<Volume> {
        Volume::new(object, &self.agent.node.name, &self.hostname)
    }

    /// Returns whether the event concerns this node. A PV deleted by hand shows its release only here.
    async fn observe(&mut self, event: Event<PersistentVolume>) -> Result<bool> {
        let (object, gone) = match event {
            Event::Init => {
                self.volumes.clear();
                return Ok(false);
            }
            Event::InitDone => return Ok(true),
            Event::Apply(object) | Event::InitApply(object) => (object, false),
            Event::Delete(object) => (object, true),
        };
        self.volumes.remove(&object.uid().unwrap_or_default());
        let Some(volume) = self.recognise(object) else {
            return Ok(false);
        };
        self.follow(&volume, gone).await?;
        if !gone {
            self.volumes.insert(volume.uid.clone(), volume);
        }
        Ok(true)
    }

    async fn follow(&mut self, volume: &Volume, gone: bool) -> Result<()> {
        let Some(record) = self.records.of_volume(&volume.uid).cloned() else {
            return Ok(());
        };
        let state = plan::follow(
            record.state,
            volume.phase,
            record.claim == volume.claim,
            gone,
        );
        let state = if volume.ours {
            state
        } else {
            record::State::Unproven
        };
        let released = state == record::State::Released && record.state != state;
        self.records
            .save(Record {
                state,
                claim: volume.claim.clone(),
                ..record
            })
            .await?;
        if released {
            Point::CleanReleaseRecorded.reach_async().await;
        }
        Ok(())
    }

    /// Fails only if there has never been a good configuration.
    async fn reload(&mut self, folder: &Path) -> Result<()> {
        let folder = folder.to_owned();
        let loaded = match blocking(move || settings::read(&folder)).await {
            Ok(files) if self.memory.files.as_ref() == Some(&files) => Ok(()),
            Ok(files) => Settings::parse(&files).map(|settings| {
                tracing::info!(
                    classes = settings.classes.len(),
                    "loaded the discovery configuration"
                );
                settings
                    .warnings
                    .iter()
                    .for_each(|warning| tracing::warn!("discovery configuration: {warning}"));
                (self.memory.files, self.memory.settings) = (Some(files), Some(Arc::new(settings)));
            }),
            Err(error) => Err(error),
        };
        if let Err(error) = loaded.context("cannot use the discovery configuration") {
            if let Some(node) = &self.node {
                self.events
                    .warning(node, "DiscoveryMisconfigured", &error)
                    .await;
            }
            if self.memory.settings.is_none() {
                return Err(error);
            }
        }
        self.settings = self.memory.settings.clone().unwrap_or_default();
        Ok(())
    }

    /// Once for each start of the agent, so that a taint that is put back on purpose stays.
    async fn remove_taint(&mut self) {
        let (Some(key), Some(node), false) =
            (&self.settings.taint, &self.node, self.memory.started)
        else {
            return;
        };
        let taints = node
            .spec
            .iter()
            .flat_map(|spec| spec.taints.iter().flatten());
        let (ours, others): (Vec<_>, Vec<_>) = taints.partition(|taint| taint.key == *key);
        if !ours.is_empty() {
            let patch = json!({"metadata": {"resourceVersion": node.resource_version()}, "spec": {"taints": others}});
            let (api, how) = (
                Api::<Node>::all(self.client.clone()),
                PatchParams::default(),
            );
            let removed = call(
                "remove the start-up taint",
                api.patch(&self.agent.node.name, &how, &Patch::Merge(patch)),
            )
            .await;
            if let Err(error) = removed {
                return self
                    .events
                    .warning(node, "DiscoveryMisconfigured", &error)
                    .await;
            }
        }
        self.memory.started = true;
    }

    /// Says on the Node why a disk is not published: once for each cause, and again for a link that is made anew.
    async fn withhold(&self, path: &Path, disk: Option<&Disk>, error: &anyhow::Error) {
        let Some(node) = &self.node else { return };
        let link = disk
            .filter(|disk| disk.root.is_none())
            .and_then(|disk| disk.path.symlink_metadata().ok());
        let message = format!("{} is withheld: {error:#}", path.display());
        let cause = format!(
            "{message} {:?} {:?}",
            disk.map(|disk| &disk.identity),
            link.map(|link| link.ctime())
        );
        self.events
            .send(
                node.object_ref(&()),
                "Warning",
                "DiskWithheld",
                &cause,
                &message,
            )
            .await;
    }
}
