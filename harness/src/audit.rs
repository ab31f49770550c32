//! After each scenario: whatever is on the nodes or in the API that nothing accounts for.

pub mod agents;
mod attachments;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;
use std::time::Duration;

use anyhow::{Result, ensure};
use futures::future::try_join_all;
use serde_json::Value;

use self::attachments::Attachments;
use crate::agent::{DRIVER, Settings};
use crate::api::{self, Api, CLAIM, VOLUME, items, text};
use crate::cluster::Cluster;
use crate::survey::NodeState;
use crate::wait;

/// In the kernel's log these are always a fault.
const DAMAGE: [&str; 6] = [
    "orrupt",
    "Internal error",
    "EXT4-fs error",
    "BUG:",
    "Oops",
    "WARNING: CPU",
];
/// These are what pulling a disk out looks like.
const OUTAGE: [&str; 3] = ["I/O error", "Shutting down", "shut down"];

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Finding {
    pub message: String,
    /// The volume concerned, if the finding names one.
    volume: String,
    /// A pulled disk explains it.
    outage: bool,
}

/// One look at the cluster.
#[derive(Debug, Default)]
pub struct Observation {
    pub nodes: BTreeMap<String, NodeState>,
    pub volumes: Vec<Value>,
    pub claims: Vec<Value>,
    pub pods: Vec<Value>,
}

impl Observation {
    async fn make(cluster: &dyn Cluster, api: &Api, settings: &Settings) -> Result<Self> {
        // Nodes first: whatever is on one had its object before, so the lists that follow have it.
        let nodes = cluster.nodes();
        let surveys = try_join_all(
            nodes
                .iter()
                .map(|node| NodeState::take(cluster, node, settings)),
        )
        .await?;
        let (volumes, claims, pods) = futures::try_join!(
            api.list(VOLUME, ""),
            api.list(CLAIM, ""),
            api.list("Pod", "")
        )?;
        Ok(Self {
            nodes: nodes.into_iter().zip(surveys).collect(),
            volumes,
            claims,
            pods,
        })
    }

    /// Pure.
    pub fn findings(&self, settings: &Settings) -> BTreeSet<Finding> {
        let mut findings = BTreeSet::new();
        let mut add = |message, volume: &str, outage| {
            _ = findings.insert(Finding {
                message,
                volume: volume.into(),
                outage,
            })
        };
        let claims: BTreeSet<_> = self
            .claims
            .iter()
            .map(|claim| text(claim, "/metadata/uid"))
            .collect();
        let pods: BTreeSet<_> = self
            .pods
            .iter()
            .map(|pod| text(pod, "/metadata/uid"))
            .collect();
        let ours = || {
            self.volumes
                .iter()
                .filter(|volume| text(volume, "/spec/csi/driver") == DRIVER)
        };
        let handles: BTreeSet<_> = ours()
            .map(|volume| text(volume, "/spec/csi/volumeHandle"))
            .collect();
        let accounted = |name: &str| {
            handles.contains(name)
                || name
                    .strip_prefix("pvc-")
                    .is_some_and(|uid| claims.contains(uid))
        };

        for volume in ours().filter(|volume| !claims.contains(text(volume, "/spec/claimRef/uid"))) {
            let (name, finalizers) = (api::name(volume), items(volume, "/metadata/finalizers"));
            if volume["metadata"]["deletionTimestamp"].is_null() {
                add(
                    format!("leaked PV {name}, {}", text(volume, "/status/phase")),
                    name,
                    false,
                );
            } else {
                add(
                    format!("leaked finalizer on PV {name}: {}", Value::from(finalizers)),
                    name,
                    false,
                );
            }
        }
        for volume in self
            .volumes
            .iter()
            .filter(|volume| !text(volume, "/spec/local/path").is_empty())
        {
            let (name, claim) = (api::name(volume), text(volume, "/spec/claimRef/uid"));
            let discarded = text(volume, "/spec/persistentVolumeReclaimPolicy") == "Delete";
            if discarded && !claim.is_empty() && !claims.contains(claim) {
                add(format!("static PV {name} was not cleaned"), name, false);
            }
        }
        for (node, survey) in &self.nodes {
            for (path, pool) in &survey.pools {
                for name in pool.volumes.keys().filter(|name| !accounted(name)) {
                    add(
                        format!("leaked directory on {node}: {path}/volumes/{name}"),
                        name,
                        false,
                    );
                }
                for name in pool.records.iter().filter(|name| !accounted(name)) {
                    add(
                        format!("leaked record on {node}: {name} in {path}/records"),
                        name,
                        false,
                    );
                }
                let in_use: BTreeSet<_> = pool.volumes.values().flatten().chain(&[0]).collect();
                for project in pool
                    .quotas
                    .keys()
                    .filter(|project| !in_use.contains(project))
                {
                    add(
                        format!("leaked project id on {node}: {project} in {path}"),
                        "",
                        false,
                    );
                }
            }
            let attachments = Attachments {
                node,
                survey,
                pods: &pods,
            };
            for (message, volume) in attachments
                .stray_mounts()
                .into_iter()
                .chain(attachments.stray_loops(settings))
            {
                add(message, volume, false);
            }
            for line in &survey.kernel {
                let says = |words: &[&str]| words.iter().any(|word| line.contains(word));
                if says(&DAMAGE) || says(&OUTAGE) {
                    add(format!("kernel log of {node}: {line}"), "", !says(&DAMAGE));
                }
            }
        }
        findings
    }
}

pub struct Auditor {
    /// How long a finding must last, since deletion takes a moment.
    patience: Duration,
    /// What was there before the run, or has been reported once.
    known: Mutex<BTreeSet<Finding>>,
    /// The namespace of the running scenario that each volume belongs to.
    owners: Mutex<BTreeMap<String, String>>,
    pub panics: agents::Panics,
}

impl Auditor {
    pub async fn new(cluster: &dyn Cluster, api: &Api, patience: Duration) -> Result<Self> {
        let settings = Settings::read(api).await?;
        let (panics, nodes) = (agents::Panics::default(), cluster.nodes());
        let earlier_panics = panics.fresh(api, &nodes, Duration::ZERO);
        let known = futures::try_join!(Observation::make(cluster, api, &settings), earlier_panics)?
            .0
            .findings(&settings);
        if let Some(first) = known.first() {
            mention!(
                "lab: the audit will ignore {} earlier findings, such as: {}",
                known.len(),
                first.message
            );
        }
        Ok(Self {
            patience,
            known: known.into(),
            owners: Mutex::default(),
            panics,
        })
    }

    /// Keeps another scenario's audit from being blamed for this volume.
    pub fn assign(&self, volume: &str, namespace: &str) {
        self.owners
            .lock()
            .unwrap()
            .insert(volume.into(), namespace.into());
    }

    /// The findings that are new and that last. With `alone`, no other scenario can be the cause of any.
    pub async fn check(&self, cluster: &dyn Cluster, api: &Api, scope: Scope<'_>) -> Result<()> {
        let suspects = Mutex::new(Suspects::default());
        let look = || async {
            let settings = Settings::read(api).await?;
            let found = Observation::make(cluster, api, &settings)
                .await?
                .findings(&settings);
            let (mut found, owners) = (
                self.fresh(found, scope.disks_pulled),
                self.owners.lock().unwrap(),
            );
            found.retain(|finding| {
                owners
                    .get(&finding.volume)
                    .is_none_or(|owner| owner == scope.namespace)
            });
            let ours = scope.alone
                || found
                    .iter()
                    .any(|finding| owners.contains_key(&finding.volume));
            let mut suspects = suspects.lock().unwrap();
            suspects.update(found, ours);
            let lines: Vec<_> = suspects
                .findings
                .iter()
                .map(|finding| finding.message.as_str())
                .collect();
            ensure!(lines.is_empty(), "{}", lines.join("\n"));
            Ok(())
        };
        let verdict = wait::until(self.patience, look).await;
        self.known
            .lock()
            .unwrap()
            .extend(suspects.into_inner().unwrap().findings);
        self.owners
            .lock()
            .unwrap()
            .retain(|_, owner| owner != scope.namespace);
        verdict
    }

    /// What a node's kernel has complained of, for just before its log is lost.
    pub async fn last_words(
        &self,
        cluster: &dyn Cluster,
        node: &str,
        disks_pulled: bool,
    ) -> Result<Vec<String>> {
        let no_pools = Settings {
            kubelet_dir: String::new(),
            state_dir: String::new(),
            pools: Vec::new(),
        };
        let survey = NodeState {
            kernel: NodeState::take(cluster, node, &no_pools).await?.kernel,
            ..NodeState::default()
        };
        let observation = Observation {
            nodes: [(node.into(), survey)].into(),
            ..Observation::default()
        };
        Ok(self
            .fresh(observation.findings(&no_pools), disks_pulled)
            .into_iter()
            .map(|found| found.message)
            .collect())
    }

    fn fresh(&self, mut found: BTreeSet<Finding>, disks_pulled: bool) -> BTreeSet<Finding> {
        let mut known = self.known.lock().unwrap();
        known.extend(
            found
                .iter()
                .filter(|finding| finding.outage && disks_pulled)
                .cloned(),
        );
        found.retain(|finding| !known.contains(finding));
        found
    }
}

/// The scenario that an audit is of.
#[derive(Clone, Copy)]
pub struct Scope<'a> {
    pub namespace: &'a str,
    pub alone: bool,
    pub disks_pulled: bool,
}

/// The findings that an audit still holds against its scenario. Pure.
#[derive(Default)]
struct Suspects {
    findings: BTreeSet<Finding>,
    /// The scenario's own volumes are gone, so a finding that is new from here on is another scenario at work.
    closed: bool,
}

impl Suspects {
    /// `ours` says that the scenario's own volumes are still changing, and may yet leave something behind.
    fn update(&mut self, mut found: BTreeSet<Finding>, ours: bool) {
        if self.closed && !ours {
            found.retain(|finding| self.findings.contains(finding));
        }
        (self.findings, self.closed) = (found, !ours);
    }
}

#[cfg(test)]
mod tests {
    use rstest::rstest;
    use serde_json::json;

    use super::*;

    /// A node with one volume, mounted by one pod, on an image pool.
    const CLEAN: &str = "@pool /pool\n@records\npvc-1.json\n@volumes\npvc-1\n@projects\n7 -P- volumes/pvc-1
@quotas\n#0 0 0 0 00 [-] 3 0 0 00 [-]\n#7 0 4 4 00 [-] 1 9 9 00 [-]
@mounts\n1 1 7:0 / /pool rw - xfs /dev/loop0 rw\n2 1 7:0 /volumes/pvc-1 /k/pods/p1/volumes/x/mount rw - xfs /dev/loop0 rw
@loops\n/sys/block/loop0/loop/backing_file:/state/pool.img\n@kernel\n[1] XFS (loop0): Ending clean mount\n";

    fn findings(planted: &str, volume: Option<Value>) -> Vec<String> {
        let survey = NodeState::parse(&format!("{CLEAN}{planted}\n@end\n")).unwrap();
        let observation = Observation {
            nodes: [("n".into(), survey)].into(),
            volumes: volume.into_iter().collect(),
            claims: vec![json!({ "metadata": { "uid": "1" } })],
            pods: vec![json!({ "metadata": { "uid": "p1" } })],
        };
        let settings = Settings {
            kubelet_dir: "/k".into(),
            state_dir: "/state".into(),
            pools: Vec::new(),
        };
        observation
            .findings(&settings)
            .into_iter()
            .map(|finding| finding.message)
            .collect()
    }

    #[rstest]
    #[case::left_behind_by_the_pv(&[("pv", true), ("id", false), ("id", false)], "id")]
    #[case::changing_its_words(&[("bound", true), ("released", true)], "released")]
    #[case::someone_else_at_work(&[("one", false), ("two", false)], "")]
    fn a_leak_that_shows_late_still_counts(#[case] looks: &[(&str, bool)], #[case] held: &str) {
        let mut suspects = Suspects::default();
        for (message, ours) in looks {
            suspects.update(
                [Finding {
                    message: (*message).into(),
                    volume: String::new(),
                    outage: false,
                }]
                .into(),
                *ours,
            );
        }
        assert_eq!(
            suspects
                .findings
                .into_iter()
                .map(|finding| finding.message)
                .collect::<String>(),
            held
        );
    }

    #[test]
    fn a_volume_in_use_is_no_leak() {
        assert_eq!(findings("", None), [""; 0]);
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
    fn each_kind_of_leak_on_a_node_is_found(#[case] planted: &str, #[case] finding: &str) {
        assert_eq!(findings(planted, None), [finding]);
    }

    #[rstest]
    #[case("Delete", "2", 1)]
    #[case("Delete", "1", 0)]
    #[case("Retain", "2", 0)]
    fn a_discarded_static_volume_is_found(
        #[case] policy: &str,
        #[case] claim: &str,
        #[case] count: usize,
    ) {
        let spec = json!({ "local": { "path": "/d" }, "persistentVolumeReclaimPolicy": policy, "claimRef": { "uid": claim } });
        assert_eq!(findings("", Some(json!({ "spec": spec }))).len(), count);
    }

    #[rstest]
    #[case(json!({ "name": "v" }), "leaked PV v, Released")]
    #[case(json!({ "name": "v", "deletionTimestamp": "now", "finalizers": ["f"] }), r#"leaked finalizer on PV v: ["f"]"#)]
    fn a_volume_without_a_claim_is_found(#[case] metadata: Value, #[case] finding: &str) {
        let volume = json!({ "metadata": metadata, "spec": { "csi": { "driver": DRIVER } }, "status": { "phase": "Released" } });
        assert_eq!(findings("", Some(volume)), [finding]);
    }
}
