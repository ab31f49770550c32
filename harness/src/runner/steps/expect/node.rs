//! Checks of what is on a node or runs there: volumes, quotas, pools, the agent and metrics.

use std::path::Path;

use anyhow::{Context, Result, ensure};

use crate::api::{PV, text};
use crate::disk::{Disk, POOL};
use crate::driver::{DEFAULT_POOL, Driver};
use crate::matcher::Mismatches;
use crate::node_state::{Backing, NodeState, Pool};
use crate::prometheus::Series;
use crate::runner::context::{NodeDisk, ScenarioContext};
use crate::runner::volume::Volume;
use crate::scenario::KUBELET_VOLUME_METRICS;
use crate::scenario::step::{
    ExpectAgent, ExpectMetric, ExpectPool, ExpectQuota, ExpectVolume, Exporter,
};
use crate::{agent, api, prometheus};

impl ScenarioContext<'_> {
    /// Checks the `on-disk` and `loops` fields of an `expect-volume` step.
    pub async fn check_volume_on_node(
        &self,
        expected: &ExpectVolume,
        volume: &Volume,
    ) -> Result<()> {
        let handle = volume.handle();
        let mut mismatches = Mismatches::default();

        if expected.on_disk.is_some() {
            let nodes = match &volume.node {
                Some(node) => vec![node.clone()],
                None => self.cluster.nodes(),
            };
            let mut has_directory = false;
            let mut has_record = false;
            for node in nodes {
                let state = self.node_state(&node).await?;
                if expected.on_disk == Some(false) {
                    self.check_pools_of_volume(&node, &state, volume, expected.disk_away)?;
                }
                for handle in self.possible_handles(volume, &state).await? {
                    for pool in state.pools.values() {
                        has_directory |= pool.volumes.contains_key(&handle);
                        has_record |= pool.records.contains(&handle);
                    }
                }
            }
            mismatches.equal("directory", expected.on_disk, has_directory);
            if Driver::current().layout.records.is_some() {
                mismatches.equal("record", expected.on_disk, has_record);
            }
        }

        if expected.loops.is_some() {
            let state = self.node_state(volume.node()?).await?;
            let loop_devices = state
                .loops
                .values()
                .filter(|file| Backing::of(file) == Backing::Volume(handle))
                .count();
            mismatches.amount("loops", &expected.loops, Some(loop_devices as u128));
        }
        mismatches.finish()
    }

    /// Returns the handles that a volume may have on a node. Where a driver makes up its handles, a
    /// volume that has had no PV may be any that no PV names.
    async fn possible_handles(&self, volume: &Volume, state: &NodeState) -> Result<Vec<String>> {
        if !volume.pv.is_null() || Driver::current().layout.handle_is_pv_name {
            return Ok(vec![volume.handle().into()]);
        }

        let pvs = self.api.list(PV, "").await?;
        let has_pv = |handle: &str| {
            pvs.iter()
                .any(|pv| text(pv, "/spec/csi/volumeHandle") == handle)
        };
        let handles = state.pools.values().flat_map(|pool| pool.volumes.keys());
        Ok(handles.filter(|handle| !has_pv(handle)).cloned().collect())
    }

    /// Checks that the pools which could hold a volume can be read. Every volume is absent from the
    /// empty directory that an unmounted disk leaves.
    fn check_pools_of_volume(
        &self,
        node: &str,
        state: &NodeState,
        volume: &Volume,
        disk_away: bool,
    ) -> Result<()> {
        if volume.pool_name().is_some() {
            let path = &self.pool_path(volume)?;
            let is_there = pool_at(state, path)?.has_identity;
            return self.check_disk_presence(node, &[(path, is_there)], disk_away);
        }

        // With no PV, the volume could be in any pool. A disk that the agent refused as a pool has
        // no pool.json, so it is enough that it is mounted.
        let mut pools = Vec::new();
        for (path, pool) in &state.pools {
            if !self.settings.is_device_entry(path) && !self.is_on_other_nodes_only(node, path) {
                let is_there = pool.has_identity || state.is_mount_point(path);
                pools.push((path.as_str(), is_there));
            }
        }
        self.check_disk_presence(node, &pools, disk_away)
    }

    /// Returns true if the scenario gives a disk for the pool at `path` to some nodes, and not to
    /// `node`. Every agent has the same list of pools, whatever disks its node has.
    fn is_on_other_nodes_only(&self, node: &str, path: &str) -> bool {
        let mut owners = Vec::new();
        for (name, declared) in &self.scenario.nodes {
            let mut disks = declared.disks.iter();
            if disks.any(|(name, disk)| Path::new(path).starts_with(disk.mount_path(name))) {
                owners.push(self.node(name));
            }
        }
        !owners.is_empty() && !owners.iter().any(|owner| owner == node)
    }

    /// Returns true if `path` is on a disk that a step has moved from the scenario's node `name`.
    fn is_on_moved_disk(&self, name: &str, path: &str) -> bool {
        let holds_path = |disk: &str, mount_path: String| {
            let disk = NodeDisk {
                node: self.node(name),
                disk: disk.into(),
            };
            self.moved_disks.contains(&disk) && Path::new(path).starts_with(mount_path)
        };

        let nodes = self.scenario.nodes.iter();
        let mut extra_disks = nodes
            .filter(|(node, _)| node.value == name)
            .flat_map(|(_, node)| &node.disks);
        holds_path(POOL, Disk::pool().path)
            || extra_disks.any(|(disk, declared)| holds_path(disk, declared.mount_path(disk)))
    }

    /// Takes the path of each pool and whether its disk is there. Checks that all are there, or
    /// with `disk_away`, that one is not.
    fn check_disk_presence(
        &self,
        node: &str,
        pools: &[(&str, bool)],
        disk_away: bool,
    ) -> Result<()> {
        let missing = pools.iter().find(|(_, is_there)| !is_there);

        let mut mismatches = Mismatches::default();
        match missing {
            None if disk_away => {
                mismatches.add("disk", "away", "it in place");
            }
            Some((path, _)) if !disk_away => {
                mismatches.add(
                    "disk",
                    format!("the pool at {path} on {node}"),
                    "no pool.json",
                );
            }
            _ => {}
        }
        mismatches.finish()
    }

    /// Checks a volume's project quota, as `xfs_quota` reports it.
    pub async fn check_quota(&self, expected: &ExpectQuota) -> Result<()> {
        let volume = self.volume_of(&expected.claim).await?;
        let state = self.node_state(volume.node()?).await?;
        let pool = pool_at(&state, &self.pool_path(&volume)?)?;

        // Reading a file-backed volume's limit can fail, so it is read only if the step asks.
        let limit = if expected.limit.is_some() {
            pool.limit(volume.handle())?
        } else {
            None
        };
        let quota = pool.quota(volume.handle());
        let inode_limit = quota.map(|quota| quota.inode_limit);

        Mismatches::default()
            .amount("limit", &expected.limit, limit)
            .amount("used", &expected.used, quota.map(|quota| quota.used))
            .amount("inode-limit", &expected.inode_limit, inode_limit)
            .amount("inodes", &expected.inodes, quota.map(|quota| quota.inodes))
            .finish()
    }

    /// Checks how many volumes a pool has gained since the scenario began, and their total size.
    pub async fn check_pool(&self, expected: &ExpectPool) -> Result<()> {
        let node = self.node(&expected.node);
        let state = self.node_state(&node).await?;
        let pool_name = expected
            .pool
            .as_deref()
            .map_or(DEFAULT_POOL, String::as_str);
        let path = &self.settings.pool(pool_name)?.path;
        let pools = self.pools_of_entry(&state, path)?;
        let is_there = !pools.is_empty() && pools.iter().all(|pool| pool.has_identity);
        // A step that has moved the pool's disk has already said that it is away.
        let is_moved = !is_there && self.is_on_moved_disk(&expected.node, path);
        let disk_away = expected.disk_away || is_moved;
        self.check_disk_presence(&node, &[(path, is_there)], disk_away)?;

        let mut volumes = 0;
        let mut allocated = 0;
        for pool in pools {
            for handle in pool.volumes.keys() {
                if self.preexisting_volumes.contains(handle) {
                    continue;
                }
                volumes += 1;
                if expected.promised.is_some() {
                    let limit = pool.limit(handle)?;
                    allocated += limit.with_context(|| format!("{handle} has no quota"))?;
                }
            }
        }

        Mismatches::default()
            .amount("volumes", &expected.volumes, Some(volumes))
            .amount("promised", &expected.promised, Some(allocated))
            .finish()
    }

    /// Returns the pool at a configured path, or for a device entry, the pool of each of its disks.
    fn pools_of_entry<'a>(&self, state: &'a NodeState, path: &str) -> Result<Vec<&'a Pool>> {
        if !self.settings.is_device_entry(path) {
            return Ok(vec![pool_at(state, path)?]);
        }
        let is_below = |other: &str| Path::new(other).parent() == Some(Path::new(path));
        let disks = state.pools.iter().filter(|(other, _)| is_below(other));
        Ok(disks.map(|(_, pool)| pool).collect())
    }

    /// Checks the readiness of a node's agent, and what it has logged since the scenario began.
    pub async fn check_agent(&self, expected: &ExpectAgent) -> Result<()> {
        let pod = agent::pod(self.api, &self.node(&expected.node)).await?;

        let mut mismatches = Mismatches::default();
        if let Some(substring) = &expected.log {
            let query = format!("sinceSeconds={}", self.started.elapsed().as_secs() + 1);
            let log = agent::log(self.api, &pod, &query).await?;
            mismatches.contains("log", Some(&self.expand(substring)), log.trim_end());
        }
        mismatches.equal("ready", expected.ready, api::is_ready(&pod));
        mismatches.finish()
    }

    /// Checks the sum, rounded up, of the series of a metric that have the expected labels.
    pub async fn check_metric(&self, expected: &ExpectMetric) -> Result<()> {
        let node = self.node(&expected.node);
        let path = self.metrics_path(&node, expected.from).await?;
        let labels = self.expected_labels(expected);

        let exposition = self.api.text(&path).await?;
        let mut matching = prometheus::series(&exposition, &expected.name);
        if expected.absent {
            check_absence_is_observable(expected, &labels, &exposition, &matching)?;
        }
        for (key, value) in &labels {
            matching.retain(|series| series.labels.get(*key) == Some(value));
        }

        let values = matching.iter().map(|series| series.value);
        let sum = values.reduce(|sum, value| sum + value);
        let rounded_sum = sum.and_then(|sum| format!("{:.0}", sum.ceil()).parse().ok());
        Mismatches::default()
            .amount(&expected.name, &expected.value, rounded_sum)
            .equal("series", expected.absent.then_some(0), matching.len())
            .finish()
    }

    /// Returns the path at which the API server proxies the metrics of a node's kubelet or agent.
    async fn metrics_path(&self, node: &str, exporter: Exporter) -> Result<String> {
        match exporter {
            Exporter::Kubelet => Ok(format!("/api/v1/nodes/{node}/proxy/metrics")),
            Exporter::Agent => {
                let pod = agent::pod(self.api, node).await?;
                let name = api::name(&pod);
                let namespace = agent::namespace();
                let port = &agent::container(&pod, "/spec/containers")["ports"][0]["containerPort"];
                Ok(format!(
                    "/api/v1/namespaces/{namespace}/pods/{name}:{port}/proxy/metrics"
                ))
            }
        }
    }

    /// Returns the name and value of each label that a series must have to be counted.
    fn expected_labels<'e>(&self, expected: &'e ExpectMetric) -> Vec<(&'e str, String)> {
        let mut labels = Vec::new();
        for (key, value) in &expected.labels {
            labels.push((key.as_str(), self.expand(value)));
        }
        if let Some(claim) = &expected.claim {
            labels.push(("namespace", self.namespace.clone()));
            labels.push(("persistentvolumeclaim", claim.value.clone()));
        }
        labels
    }
}

/// Fails if `absent` would hold whatever the exporter did. `series` are all that have the metric's
/// name. The linter has checked the names and labels that it knows, and no others.
fn check_absence_is_observable(
    expected: &ExpectMetric,
    labels: &[(&str, String)],
    exposition: &str,
    series: &[Series],
) -> Result<()> {
    let name = expected.name.as_str();
    ensure!(
        exposition.contains("# TYPE "),
        "the page holds no metric at all"
    );
    if expected.from == Exporter::Agent || KUBELET_VOLUME_METRICS.contains(&name) {
        return Ok(());
    }

    ensure!(
        !series.is_empty(),
        "kubelet has no metric {name}, with any labels"
    );
    for (label, _) in labels {
        let is_known = series
            .iter()
            .any(|series| series.labels.contains_key(*label));
        ensure!(is_known, "no series of {name} has the label {label}");
    }
    Ok(())
}

fn pool_at<'a>(state: &'a NodeState, path: &str) -> Result<&'a Pool> {
    state.pools.get(path).context("the pool was not read")
}
