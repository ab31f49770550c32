//! What is wrong, and how to fix it. No I/O.

use croft_kube::{lost_volume::plan, pvc};
use croft_model::{
    names::{DRIVER, TOPOLOGY_LABEL},
    protocol::{PoolReport, Report},
};
use k8s_openapi::api::{
    core::v1::{Event, PersistentVolumeClaim},
    storage::v1::{CSIDriver, CSINode, CSIStorageCapacity, StorageClass},
};
use kube::ResourceExt;
use serde::Serialize;

use crate::{
    inventory::{Inventory, Item, State},
    rebind::Job,
    table::size,
};

/// How long a claim may wait on its node before that needs explaining.
const SLOW: u64 = 60;
/// Uninstalling k3s, RKE2, k0s or MicroK8s removes these.
const DISTRIBUTIONS: [&str; 3] = ["/var/lib/rancher", "/var/lib/k0s", "/var/snap/microk8s"];

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub enum Verdict {
    Ok,
    Warning,
    Fault,
}

#[derive(Debug, Serialize)]
pub struct Finding {
    pub node: Option<String>,
    pub check: &'static str,
    pub verdict: Verdict,
    pub detail: String,
    pub fix: Option<String>,
}

fn fine(check: &'static str, detail: impl Into<String>) -> Finding {
    Finding {
        node: None,
        check,
        verdict: Verdict::Ok,
        detail: detail.into(),
        fix: None,
    }
}

fn fault(check: &'static str, detail: impl Into<String>, fix: impl Into<String>) -> Finding {
    Finding {
        verdict: Verdict::Fault,
        fix: Some(fix.into()),
        ..fine(check, detail)
    }
}

fn warning(check: &'static str, detail: impl Into<String>, fix: impl Into<String>) -> Finding {
    Finding {
        verdict: Verdict::Warning,
        ..fault(check, detail, fix)
    }
}

/// The agent's messages give the cause, and then the remedy after a semicolon.
fn explained(check: &'static str, message: &str, otherwise: &str) -> Finding {
    let (cause, remedy) = message.split_once("; ").unwrap_or((message, otherwise));
    fault(check, cause, remedy)
}

pub struct Evidence<'a> {
    pub inventory: &'a Inventory,
    pub driver: Option<CSIDriver>,
    pub registrations: Vec<CSINode>,
    pub capacities: Vec<CSIStorageCapacity>,
    pub classes: Vec<StorageClass>,
    pub warnings: Vec<Event>,
    pub unfinished: Vec<Job>,
    pub now: u64,
}

impl Evidence<'_> {
    pub fn findings(&self) -> Vec<Finding> {
        let on = |node: &str, finding| Finding {
            node: Some(node.into()).filter(|it: &String| !it.is_empty()),
            ..finding
        };
        let (inventory, mut all) = (self.inventory, Vec::new());
        if self.driver.is_none() {
            all.push(fault(
                "install",
                format!("there is no CSIDriver {DRIVER}"),
                "install croft, or read its agents' logs",
            ));
        }
        for (node, reason) in &inventory.unreachable {
            let fix = format!(
                "bring it back; if it was renamed, kubectl croft recover; if it is gone, kubectl croft release-node {node}"
            );
            all.push(on(
                node,
                fault("agent", format!("unreachable: {reason}"), fix),
            ));
        }
        for node in &inventory.agentless {
            let fix = "if it should have one, check the chart's nodeSelector and tolerations";
            all.push(on(node, warning("agent", "it has no agent", fix)));
        }
        for (node, report) in &inventory.reports {
            all.extend(
                self.of_node(node, report)
                    .into_iter()
                    .map(|finding| on(node, finding)),
            );
        }
        all.extend(
            inventory
                .items()
                .iter()
                .filter_map(|item| Some(on(&item.node, of_item(item)?))),
        );
        for claim in &inventory.claims {
            all.extend(
                self.of_claim(claim)
                    .map(|finding| on(plan::selected_node(claim).unwrap_or_default(), finding)),
            );
        }
        for job in &self.unfinished {
            let detail = format!(
                "a change to claim {}/{} is unfinished",
                job.namespace, job.claim
            );
            all.push(on(
                &job.node,
                fault("claims", detail, format!("run {} again", job.command())),
            ));
        }
        if all.iter().all(|finding| finding.check != "claims") {
            all.push(fine("claims", "none is stuck"));
        }
        all.sort_by_key(|finding| (finding.node.is_none(), finding.node.clone()));
        all
    }

    fn of_node(&self, node: &str, report: &Report) -> Vec<Finding> {
        let logs = "read the agent's log";
        let mut all: Vec<_> = report
            .problems
            .iter()
            .map(|problem| explained("agent", problem, logs))
            .collect();
        if report.version != env!("CARGO_PKG_VERSION") {
            all.push(warning(
                "agent",
                format!("it is version {}", report.version),
                "use the plugin of that version",
            ));
        }
        let registration = self.registrations.iter().find(|it| it.name_any() == node);
        all.push(if registration.is_some_and(|it| it.spec.drivers.iter().any(|driver| driver.name == DRIVER)) {
            fine("registration", format!("kubelet has registered {DRIVER}"))
        } else {
            let fix = "set the chart's kubeletDir to kubelet's root directory, and check that kubelet runs";
            fault("registration", format!("kubelet has not registered {DRIVER}"), fix)
        });
        all.extend(report.pools.iter().flat_map(|pool| of_pool(node, pool)));

        let tracked = self
            .driver
            .as_ref()
            .is_some_and(|driver| driver.spec.storage_capacity == Some(true));
        let has_room = |pool: &PoolReport| {
            pool.problem.is_none() && pool.space.is_some_and(|space| space.room.0 >> 20 > 0)
        };
        let published = self
            .capacities
            .iter()
            .any(|it| it.labels().get(TOPOLOGY_LABEL) == Some(&plan::topology_value(node)));
        if tracked && !published && report.pools.iter().any(has_room) {
            let fix = format!("check that a StorageClass names one of its pools, and {logs}");
            all.push(fault(
                "capacity",
                "it publishes no capacity, so the scheduler places no claim on it",
                fix,
            ));
        }
        all
    }

    fn of_claim(&self, claim: &PersistentVolumeClaim) -> Option<Finding> {
        let class = pvc::class_name(claim)?;
        self.classes
            .iter()
            .find(|it| it.name_any() == class && it.provisioner == DRIVER)?;
        let (namespace, name) = (claim.namespace()?, claim.name_any());
        let said = |reason: &str| {
            let about = |event: &&Event| {
                event.involved_object.uid == claim.uid() && event.reason.as_deref() == Some(reason)
            };
            let latest = self
                .warnings
                .iter()
                .filter(about)
                .max_by_key(|event| event.last_timestamp.as_ref().map(|it| it.0));
            latest.and_then(|event| event.message.clone())
        };
        let age = self
            .now
            .saturating_sub(claim.creation_timestamp()?.0.as_second().cast_unsigned());
        let problem = match (
            claim.status.as_ref()?.phase.as_deref()?,
            plan::selected_node(claim),
        ) {
            ("Bound", _) if pvc::needs_expansion(claim) => said("VolumeResizeFailed")?,
            ("Bound", _) => return None,
            ("Lost", _) => "its PV is gone, or names another claim; kubectl croft recover".into(),
            (_, Some(node)) if self.inventory.node(node).is_none() => {
                format!(
                    "it waits on the node {node}, which does not exist; kubectl croft release-node {node}"
                )
            }
            (_, node) => {
                said("ProvisioningFailed").or_else(|| match (node, pvc::volume_name(claim)) {
                    (Some(node), _) if age > SLOW => {
                        Some(format!("it has waited on {node} for over a minute"))
                    }
                    (_, Some(volume)) if age > SLOW => Some(format!(
                        "it waits for the PV {volume}; kubectl croft recover"
                    )),
                    _ => None,
                })?
            }
        };
        let describe = format!("kubectl -n {namespace} describe pvc {name}");
        Some(explained(
            "claims",
            &format!("claim {namespace}/{name}: {problem}"),
            &describe,
        ))
    }
}

fn of_pool(node: &str, pool: &PoolReport) -> Vec<Finding> {
    let (name, mut all) = (&pool.name, Vec::new());
    let Some(space) = pool.space else {
        let mut finding = explained(
            "pool",
            pool.problem.as_deref().unwrap_or("it cannot be read"),
            "check the disk",
        );
        if pool.expected != pool.found {
            finding.fix = finding.fix.map(|fix| {
                format!("{fix}, or accept a new one: kubectl croft replace-pool {node} {name}")
            });
        }
        return vec![finding];
    };
    match &pool.problem {
        Some(problem) => all.push(explained("pool", problem, "check the disk")),
        None => {
            all.push(fine(
                "pool",
                format!("{name} is at {}", pool.path.display()),
            ));
            all.push(if pool.enforce {
                fine("enforcement", format!("{name} enforces project quotas"))
            } else {
                let fix = "mount it with prjquota, and remove enforce: false";
                warning("enforcement", format!("{name} may not enforce sizes"), fix)
            });
        }
    }
    if let Some(folder) = DISTRIBUTIONS
        .iter()
        .find(|folder| pool.path.starts_with(folder))
    {
        all.push(warning(
            "pool",
            format!("{name} is in {folder}, which goes with the distribution"),
            "move it elsewhere",
        ));
    }
    let figures = format!(
        "{name} can promise {} more of its {}",
        size(space.room),
        size(space.size)
    );
    all.push(if space.room.0 > space.size.0 / 20 {
        fine("capacity", figures)
    } else {
        warning(
            "capacity",
            figures,
            "grow its filesystem, or shrink or purge volumes",
        )
    });
    all
}

fn of_item(item: &Item) -> Option<Finding> {
    let (name, problem) = (&item.name, item.problem.as_deref().unwrap_or_default());
    let purge = format!("kubectl croft purge {name}");
    let full = item.stored.and_then(|it| Some((it.used?, it.record.limit)));
    Some(match item.state {
        State::Lost => {
            let fix = "put its disk back, or release its claim with kubectl croft replace-pool";
            fault("volumes", format!("{name} is lost: {problem}"), fix)
        }
        State::Damaged => explained("volumes", problem, "check the disk"),
        State::Moved => fault(
            "volumes",
            format!("{name} is here, but {problem}"),
            "kubectl croft recover",
        ),
        State::Orphaned => warning(
            "volumes",
            format!("{name} has no PV"),
            format!("kubectl croft recover, or {purge}"),
        ),
        State::Importing => warning(
            "volumes",
            format!("{name} is a partial import"),
            format!("finish it, or {purge}"),
        ),
        State::Withheld => {
            let cause = problem.split("; ").next()?;
            warning(
                "disks",
                format!("{} is withheld: {cause}", item.disk_path()?),
                format!("to erase it, {purge}"),
            )
        }
        State::Bound
            if full.is_some_and(|(used, limit)| {
                used.bytes >= limit.bytes || used.inodes >= limit.inodes
            }) =>
        {
            warning(
                "volumes",
                format!("{name} has used up its bytes or its inodes"),
                "raise its claim's request",
            )
        }
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use croft_model::{protocol::Space, quantity::Bytes};
    use rstest::rstest;
    use serde_json::{Value, json};

    use super::*;
    use crate::examples::{claim, cluster, patched};

    fn on(node: &str) -> Value {
        json!({pvc::SELECTED_NODE: node, "volume.kubernetes.io/storage-provisioner": DRIVER})
    }

    #[rstest]
    #[case::waiting_for_a_pod("Pending", json!({}), 999, None)]
    #[case::just_placed("Pending", on("a"), 5, None)]
    #[case::slow("Pending", on("a"), 999, Some("describe pvc data"))]
    #[case::on_a_deleted_node("Pending", on("x"), 5, Some("release-node x"))]
    #[case::lost("Lost", json!({}), 5, Some("croft recover"))]
    #[case::bound("Bound", on("x"), 999, None)]
    fn a_stuck_claim_gets_its_fix(
        #[case] phase: &str,
        #[case] notes: Value,
        #[case] now: u64,
        #[case] fix: Option<&str>,
    ) {
        let metadata = json!({"annotations": notes, "creationTimestamp": "1970-01-01T00:00:00Z"});
        let claim = claim(
            &json!({"metadata": metadata, "spec": {"storageClassName": "local"}, "status": {"phase": phase}}),
        );
        let classes = vec![patched(
            json!({"metadata": {"name": "local"}, "provisioner": DRIVER}),
            &json!({}),
        )];
        let (inventory, (driver, registrations, capacities, warnings, unfinished)) =
            (&cluster(&[], None, None), Default::default());
        let evidence = Evidence {
            inventory,
            driver,
            registrations,
            capacities,
            classes,
            warnings,
            unfinished,
            now,
        };
        let found = evidence.of_claim(&claim).and_then(|finding| finding.fix);
        assert!(
            found
                .as_ref()
                .map(|found| fix.is_some_and(|fix| found.contains(fix)))
                .unwrap_or(fix.is_none()),
            "{found:?}"
        );
    }

    /// What is not fine on the node `a`, whose pool of 100Mi has `room`, as "verdict check: fix".
    fn complaints(room: u64, pool: PoolReport, tracked: bool, published_by: &str) -> Vec<String> {
        let space = Some(Space {
            size: Bytes(100 << 20),
            room: Bytes(room << 20),
            ..Space::default()
        });
        let inventory = &cluster(&[], None, None);
        let pools = vec![PoolReport { space, ..pool }];
        let report = Report {
            version: env!("CARGO_PKG_VERSION").into(),
            pools,
            ..Report::default()
        };
        let registration = json!({"metadata": {"name": "a"}, "spec": {"drivers": [{"name": DRIVER, "nodeID": "a"}]}});
        let capacity = json!({"metadata": {"labels": {TOPOLOGY_LABEL: published_by}}, "storageClassName": "local"});
        let (classes, warnings, unfinished, now) = Default::default();
        let driver = Some(patched(
            json!({"spec": {"storageCapacity": tracked}}),
            &json!({}),
        ));
        let (registrations, capacities) = (
            vec![patched(registration, &json!({}))],
            vec![patched(capacity, &json!({}))],
        );
        let evidence = Evidence {
            inventory,
            driver,
            registrations,
            capacities,
            classes,
            warnings,
            unfinished,
            now,
        };
        let found = evidence
            .of_node("a", &report)
            .into_iter()
            .filter(|it| it.verdict != Verdict::Ok);
        found
            .map(|it| format!("{:?} {}: {}", it.verdict, it.check, it.fix.unwrap()))
            .collect()
    }

    #[rstest]
    #[case::enforced(true, None, &[])]
    #[case::waived(false, None, &["Warning enforcement: mount it with prjquota, and remove enforce: false"])]
    #[case::lost(true, Some("quotas are not enforced; remount it"), &["Fault pool: remount it"])]
    fn a_pool_that_enforces_nothing_is_named(
        #[case] enforce: bool,
        #[case] problem: Option<&str>,
        #[case] expected: &[&str],
    ) {
        let pool = PoolReport {
            enforce,
            problem: problem.map(String::from),
            ..PoolReport::default()
        };
        assert_eq!(complaints(50, pool, true, "a"), expected);
    }

    const NEARLY_FULL: &str = "Warning capacity: grow its filesystem, or shrink or purge volumes";
    const UNPUBLISHED: &str = "Fault capacity: check that a StorageClass names one of its pools, and read the agent's log";

    #[rstest]
    #[case::roomy(6, true, "a", &[])]
    #[case::a_twentieth_left(5, true, "a", &[NEARLY_FULL])]
    #[case::only_another_node_publishes(50, true, "b", &[UNPUBLISHED])]
    #[case::the_scheduler_does_not_ask(50, false, "b", &[])]
    #[case::nothing_to_publish(0, true, "b", &[NEARLY_FULL])]
    fn room_that_is_short_or_unpublished_is_named(
        #[case] room: u64,
        #[case] tracked: bool,
        #[case] published_by: &str,
        #[case] expected: &[&str],
    ) {
        let pool = PoolReport {
            enforce: true,
            ..PoolReport::default()
        };
        assert_eq!(complaints(room, pool, tracked, published_by), expected);
    }
}
