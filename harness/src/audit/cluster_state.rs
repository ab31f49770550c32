//! Reads the state of the nodes and the API, and finds the leaks and kernel errors in it.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use futures::future::try_join_all;
use serde_json::Value;

use super::attachments::Attachments;
use super::finding::Finding;
use crate::agent::Settings;
use crate::api::{self, Api, PV, PVC, SNAPSHOT_CONTENT, items, text};
use crate::cluster::Cluster;
use crate::driver::Driver;
use crate::node_state::{NodeState, Pool};
use crate::snapshot_api::name_in_pool;

/// Text in the kernel log that always means a bug or damage. `orrupt` matches either case of `c`.
const DAMAGE_PATTERNS: [&str; 6] = [
    "orrupt",
    "Internal error",
    "EXT4-fs error",
    "BUG:",
    "Oops",
    "WARNING: CPU",
];
/// Text in the kernel log that is expected after a disk is removed.
const DISK_OUTAGE_PATTERNS: [&str; 3] = ["I/O error", "Shutting down", "shut down"];

/// The nodes' storage, and the API objects that can account for it.
#[derive(Debug)]
pub struct ClusterState {
    nodes: BTreeMap<String, NodeState>,
    pvs: Vec<Value>,
    pvcs: Vec<Value>,
    pods: Vec<Value>,
    contents: Vec<Value>,
}

impl ClusterState {
    /// Reads the current state of every node, and lists all PVs, PVCs and pods.
    pub async fn read(cluster: &dyn Cluster, api: &Api, settings: &Settings) -> Result<Self> {
        // Read the nodes first. An API object is created before its data on a node, so the lists
        // that follow include the owner of any new volume or mount.
        let node_names = cluster.nodes();
        let node_reads = node_names
            .iter()
            .map(|node| NodeState::read(cluster, node, settings));
        let node_states = try_join_all(node_reads).await?;

        let (pvs, pvcs, pods) =
            futures::try_join!(api.list(PV, ""), api.list(PVC, ""), api.list("Pod", ""))?;
        // Only a cluster that has snapshots is asked, since its user may lack that right.
        let mut pools = node_states.iter().flat_map(|state| state.pools.values());
        let mut contents = Vec::new();
        if pools.any(|pool| !pool.snapshots.is_empty() || !pool.snapshot_records.is_empty()) {
            contents = api.list_if_served(SNAPSHOT_CONTENT, "").await?;
        }
        Ok(Self {
            nodes: node_names.into_iter().zip(node_states).collect(),
            pvs,
            pvcs,
            pods,
            contents,
        })
    }

    /// Returns every leak and kernel error in this state. No I/O.
    pub fn findings(&self, settings: &Settings) -> BTreeSet<Finding> {
        let pvc_uids = uids(&self.pvcs);
        let pod_uids = uids(&self.pods);
        let volume_handles: BTreeSet<_> = self
            .dynamic_pvs()
            .map(|pv| text(pv, "/spec/csi/volumeHandle"))
            .collect();
        // A volume that is still being provisioned has a PVC, but no PV yet.
        let has_pv_or_pvc = |volume: &str| {
            let pvc_uid = volume.strip_prefix("pvc-");
            volume_handles.contains(volume) || pvc_uid.is_some_and(|uid| pvc_uids.contains(uid))
        };

        let mut findings = BTreeSet::new();
        findings.extend(self.leaked_dynamic_pvs(&pvc_uids));
        findings.extend(self.uncleaned_static_pvs(&pvc_uids));
        for (node, state) in &self.nodes {
            for (path, pool) in &state.pools {
                findings.extend(pool_leaks(node, path, pool, has_pv_or_pvc));
                findings.extend(self.leaked_snapshots(node, path, pool));
            }

            let attachments = Attachments {
                node,
                state,
                pod_uids: &pod_uids,
            };
            findings.extend(attachments.leaked_mounts());
            findings.extend(attachments.leaked_loop_devices(settings));
            findings.extend(kernel_log_findings(node, state));
        }
        findings
    }

    /// Finds a pool's snapshots that no content names.
    fn leaked_snapshots(&self, node: &str, path: &str, pool: &Pool) -> Vec<Finding> {
        let named: BTreeSet<_> = self.contents.iter().map(name_in_pool).collect();
        let snapshots = pool.snapshots.keys().chain(&pool.snapshot_records);
        snapshots
            .filter(|name| !named.contains(*name))
            .map(|name| {
                Finding::for_volume(name, format!("leaked snapshot on {node}: {name} in {path}"))
            })
            .collect()
    }

    /// Returns the PVs of the driver under test.
    fn dynamic_pvs(&self) -> impl Iterator<Item = &Value> {
        self.pvs
            .iter()
            .filter(|pv| text(pv, "/spec/csi/driver") == Driver::current().name)
    }

    /// Finds the driver's PVs whose PVC no longer exists.
    fn leaked_dynamic_pvs(&self, pvc_uids: &BTreeSet<&str>) -> Vec<Finding> {
        let mut findings = Vec::new();
        for pv in self.dynamic_pvs() {
            if pvc_uids.contains(text(pv, "/spec/claimRef/uid")) {
                continue;
            }
            let name = api::name(pv);
            let message = if pv["metadata"]["deletionTimestamp"].is_null() {
                let phase = text(pv, "/status/phase");
                format!("leaked PV {name}, {phase}")
            } else {
                let finalizers = Value::from(items(pv, "/metadata/finalizers"));
                format!("leaked finalizer on PV {name}: {finalizers}")
            };
            findings.push(Finding::for_volume(name, message));
        }
        findings
    }

    /// Finds the static PVs with the reclaim policy Delete that still refer to a deleted PVC.
    fn uncleaned_static_pvs(&self, pvc_uids: &BTreeSet<&str>) -> Vec<Finding> {
        let mut findings = Vec::new();
        for pv in &self.pvs {
            let is_static = !text(pv, "/spec/local/path").is_empty();
            let policy = text(pv, "/spec/persistentVolumeReclaimPolicy");
            let pvc_uid = text(pv, "/spec/claimRef/uid");
            let pvc_was_deleted = !pvc_uid.is_empty() && !pvc_uids.contains(pvc_uid);

            if is_static && policy == "Delete" && pvc_was_deleted {
                let name = api::name(pv);
                let message = format!("static PV {name} was not cleaned");
                findings.push(Finding::for_volume(name, message));
            }
        }
        findings
    }
}

fn uids(objects: &[Value]) -> BTreeSet<&str> {
    objects
        .iter()
        .map(|object| text(object, "/metadata/uid"))
        .collect()
}

/// Finds a pool's directories and records that have no PV or PVC, and its project IDs that have no
/// directory.
fn pool_leaks(
    node: &str,
    path: &str,
    pool: &Pool,
    has_pv_or_pvc: impl Fn(&str) -> bool,
) -> Vec<Finding> {
    let mut findings = Vec::new();
    for volume in pool.volumes.keys() {
        if !has_pv_or_pvc(volume) {
            let directory = Driver::current().layout.volume_path(path, volume);
            let message = format!("leaked directory on {node}: {directory}");
            findings.push(Finding::for_volume(volume, message));
        }
    }
    for volume in &pool.records {
        if !has_pv_or_pvc(volume) {
            let message = format!("leaked record on {node}: {volume} in {path}/records");
            findings.push(Finding::for_volume(volume, message));
        }
    }

    let used_projects: BTreeSet<_> = pool
        .volumes
        .values()
        .chain(pool.snapshots.values())
        .flatten()
        .collect();
    for project in pool.quotas.keys() {
        // Project 0 is the default for files outside any volume.
        if *project != 0 && !used_projects.contains(project) {
            let message = format!("leaked project id on {node}: {project} in {path}");
            findings.push(Finding::new(message));
        }
    }
    findings
}

/// Finds the lines in a node's kernel log that show damage or a disk outage.
pub fn kernel_log_findings(node: &str, state: &NodeState) -> Vec<Finding> {
    let mut findings = Vec::new();
    for line in &state.kernel_log {
        let matches_any = |patterns: &[&str]| patterns.iter().any(|pattern| line.contains(pattern));
        let is_damage = matches_any(&DAMAGE_PATTERNS);

        if is_damage || matches_any(&DISK_OUTAGE_PATTERNS) {
            let mut finding = Finding::new(format!("kernel log of {node}: {line}"));
            finding.is_disk_outage = !is_damage;
            findings.push(finding);
        }
    }
    findings
}

#[cfg(test)]
mod tests {
    use rstest::rstest;
    use serde_json::json;

    use super::*;

    /// The report of a node with an image pool and one volume, which one pod has mounted.
    const CLEAN_REPORT: &str = "\
@pool /pool
@records
pvc-1.json
@volumes
pvc-1
@projects
7 -P- volumes/pvc-1
@quotas
#0 0 0 0 00 [-] 3 0 0 00 [-]
#7 0 4 4 00 [-] 1 9 9 00 [-]
@mounts
1 1 7:0 / /pool rw - xfs /dev/loop0 rw
2 1 7:0 /volumes/pvc-1 /k/pods/p1/volumes/x/mount rw - xfs /dev/loop0 rw
@loops
/sys/block/loop0/loop/backing_file:/state/pool.img
@kernel
[1] XFS (loop0): Ending clean mount
";

    /// Returns the findings' messages for a cluster that has the PVC `1`, the pod `p1`, `pv` if
    /// given, and one node whose report is [`CLEAN_REPORT`] followed by `extra_lines`.
    fn finding_messages(extra_lines: &str, pv: Option<Value>) -> Vec<String> {
        let report = format!("{CLEAN_REPORT}{extra_lines}\n@end\n");
        let state = ClusterState {
            contents: Vec::new(),
            nodes: [("n".into(), NodeState::parse(&report).unwrap())].into(),
            pvs: pv.into_iter().collect(),
            pvcs: vec![json!({ "metadata": { "uid": "1" } })],
            pods: vec![json!({ "metadata": { "uid": "p1" } })],
        };
        let settings = Settings {
            kubelet_dir: "/k".into(),
            state_dir: Some("/state".into()),
            pools: Vec::new(),
        };

        let findings = state.findings(&settings).into_iter();
        findings.map(|finding| finding.message).collect()
    }

    #[test]
    fn a_volume_in_use_is_not_a_leak() {
        assert_eq!(finding_messages("", None), Vec::<String>::new());
    }

    #[rstest]
    #[case("@volumes\npvc-2", "leaked directory on n: /pool/volumes/pvc-2")]
    #[case("@records\npvc-2.json", "leaked record on n: pvc-2 in /pool/records")]
    #[case(
        "@quotas\n#8 0 4 4 00 [-] 0 0 0 00 [-]",
        "leaked project id on n: 8 in /pool"
    )]
    #[case(
        "@mounts\n3 1 7:0 /volumes/pvc-1 /k/pods/p2/m rw - xfs d rw",
        "leaked mount on n: /volumes/pvc-1 at /k/pods/p2/m"
    )]
    #[case(
        "@mounts\n3 1 0:9 / /pool/x rw - tmpfs t rw",
        "leaked mount on n: / at /pool/x"
    )]
    #[case(
        "@loops\n/sys/block/loop1/loop/backing_file:/pool/f",
        "leaked loop device on n: loop1, backed by /pool/f"
    )]
    #[case(
        "@loops\n/sys/block/loop1/loop/backing_file:/state/pool.img",
        "leaked loop device on n: loop1, backed by /state/pool.img"
    )]
    #[case(
        "@kernel\nXFS (vdc): Corruption detected",
        "kernel log of n: XFS (vdc): Corruption detected"
    )]
    fn each_kind_of_leak_on_a_node_is_found(#[case] extra_lines: &str, #[case] expected: &str) {
        assert_eq!(finding_messages(extra_lines, None), [expected]);
    }

    #[rstest]
    #[case::pvc_deleted("Delete", "2", 1)]
    #[case::pvc_exists("Delete", "1", 0)]
    #[case::retained("Retain", "2", 0)]
    fn an_uncleaned_static_pv_is_found(
        #[case] policy: &str,
        #[case] pvc_uid: &str,
        #[case] expected_count: usize,
    ) {
        let pv = json!({
            "spec": {
                "local": { "path": "/d" },
                "persistentVolumeReclaimPolicy": policy,
                "claimRef": { "uid": pvc_uid },
            },
        });
        assert_eq!(finding_messages("", Some(pv)).len(), expected_count);
    }

    #[rstest]
    #[case(json!({ "name": "v" }), "leaked PV v, Released")]
    #[case(
        json!({ "name": "v", "deletionTimestamp": "now", "finalizers": ["f"] }),
        r#"leaked finalizer on PV v: ["f"]"#
    )]
    fn a_pv_without_a_pvc_is_found(#[case] metadata: Value, #[case] expected: &str) {
        let pv = json!({
            "metadata": metadata,
            "spec": { "csi": { "driver": Driver::current().name } },
            "status": { "phase": "Released" },
        });
        assert_eq!(finding_messages("", Some(pv)), [expected]);
    }
}
