//! Checks each node's agent, its registration with kubelet, and its pools. No I/O.

use croft_kube::node::topology_value;
use croft_model::{
    names::{DRIVER, TOPOLOGY_LABEL},
    protocol::{Notice, PoolReport, Report, Space, Topic},
};
use kube::ResourceExt;

use super::{Evidence, Finding};
use crate::{capacity::largest_default_pvc, table::format_size};

/// The directories that uninstalling k3s, RKE2, k0s or MicroK8s removes.
const DISTRIBUTION_DIRECTORIES: [&str; 3] =
    ["/var/lib/rancher", "/var/lib/k0s", "/var/snap/microk8s"];
const READ_THE_LOG: &str = "read the agent's log";
const CHECK_THE_DISK: &str = "check the disk";
const MEBIBYTE: u64 = 1 << 20;

/// Checks every node, whether or not it gave a report.
pub fn check_all(evidence: &Evidence) -> Vec<Finding> {
    let inventory = &evidence.inventory;
    let mut findings = Vec::new();

    for (node, reason) in &inventory.unreachable {
        let detail = format!("unreachable: {reason}");
        let fix = advise_on_unreachable(evidence, node);
        findings.push(Finding::fault("agent", detail, fix).on_node(node));
    }

    for node in &inventory.agentless {
        let fix = "if it should have one, check the chart's nodeSelector and tolerations";
        findings.push(Finding::warning("agent", "it has no agent", fix).on_node(node));
    }

    for (node, report) in &inventory.reports {
        for finding in check_node(evidence, node, report) {
            findings.push(finding.on_node(node));
        }
    }

    for (node, diagnosis) in &inventory.diagnoses {
        for notice in &diagnosis.notices {
            findings.push(from_notice(notice).on_node(node));
        }
    }
    findings
}

/// Offers to release a node only if its kubelet has stopped reporting too.
fn advise_on_unreachable(evidence: &Evidence, node: &str) -> String {
    if evidence.inventory.is_alive(node) {
        return "the node is up, so check its load and its agent's pod, \
                or ask again with a longer --request-timeout"
            .into();
    }
    format!(
        "bring it back; if it was renamed, kubectl croft recover; \
         if it is gone for good, kubectl croft release-node {node}"
    )
}

fn from_notice(notice: &Notice) -> Finding {
    let check = match notice.topic {
        Topic::Pool => "pool",
        Topic::Volume => "volumes",
        Topic::Disk => "disks",
        _ => "agent",
    };
    let finding = Finding::fault_from_message(check, &notice.message, "mend or remove it");
    finding.fault_if(notice.is_fault).about(&notice.subject)
}

/// Checks a node that gave a report.
fn check_node(evidence: &Evidence, node: &str, report: &Report) -> Vec<Finding> {
    let mut findings = Vec::new();

    for problem in &report.problems {
        findings.push(Finding::fault_from_message("agent", problem, READ_THE_LOG));
    }
    if report.version != env!("CARGO_PKG_VERSION") {
        let detail = format!("it is version {}", report.version);
        let fix = "use the plugin of that version";
        findings.push(Finding::warning("agent", detail, fix));
    }

    findings.push(check_registration(evidence, node));
    for pool in &report.pools {
        findings.extend(check_pool(node, pool));
        if let Some(reason) = evidence.inventory.pools_of(node).retirement(pool) {
            let name = &pool.name;
            let detail = format!("{name} takes no new volumes, as {reason}");
            let fix =
                format!("empty it with kubectl croft evacuate {node} --pool {name}, and remove it");
            findings.push(Finding::warning("pool", detail, fix));
        }
    }

    if lacks_published_capacity(evidence, node, report) {
        let detail = "it publishes no capacity, so the scheduler places no claim on it";
        let fix = format!("check that a StorageClass names one of its pools, and {READ_THE_LOG}");
        findings.push(Finding::fault("capacity", detail, fix));
    }
    findings
}

fn check_registration(evidence: &Evidence, node: &str) -> Finding {
    let mut csi_nodes = evidence.csi_nodes.iter();
    let csi_node = csi_nodes.find(|csi_node| csi_node.name_any() == node);
    let mut drivers = csi_node.iter().flat_map(|csi_node| &csi_node.spec.drivers);
    if drivers.any(|driver| driver.name == DRIVER) {
        return Finding::ok("registration", format!("kubelet has registered {DRIVER}"));
    }

    let detail = format!("kubelet has not registered {DRIVER}");
    let fix = "set the chart's kubeletDir to kubelet's root directory, and check that kubelet runs";
    Finding::fault("registration", detail, fix)
}

/// Returns true if the scheduler goes by CSIStorageCapacity objects, and the node has none although
/// one of its pools could take a volume.
fn lacks_published_capacity(evidence: &Evidence, node: &str, report: &Report) -> bool {
    let driver = evidence.driver.as_ref();
    let is_tracked = driver.is_some_and(|driver| driver.spec.storage_capacity == Some(true));

    let topology = topology_value(node);
    let is_published = evidence
        .capacities
        .iter()
        .any(|capacity| capacity.labels().get(TOPOLOGY_LABEL) == Some(&topology));

    let can_take_volume = |pool: &PoolReport| {
        let is_retired = evidence.inventory.pools_of(node).retirement(pool).is_some();
        !is_retired
            && pool.problem.is_none()
            && pool.space.is_some_and(|space| space.room.0 >= MEBIBYTE)
    };
    is_tracked && !is_published && report.pools.iter().any(can_take_volume)
}

fn check_pool(node: &str, pool: &PoolReport) -> Vec<Finding> {
    let Some(space) = pool.space else {
        return vec![unreadable_pool(node, pool)];
    };
    let name = &pool.name;
    let mut findings = Vec::new();

    if let Some(problem) = &pool.problem {
        findings.push(Finding::fault_from_message("pool", problem, CHECK_THE_DISK));
    } else {
        let detail = format!("{name} is at {}", pool.path.display());
        findings.push(Finding::ok("pool", detail));
        findings.push(check_enforcement(pool));
    }

    for directory in DISTRIBUTION_DIRECTORIES {
        if pool.path.starts_with(directory) {
            let detail = format!("{name} is in {directory}, which goes with the distribution");
            findings.push(Finding::warning("pool", detail, "move it elsewhere"));
        }
    }

    findings.push(check_available_space(pool, space));
    findings
}

fn unreadable_pool(node: &str, pool: &PoolReport) -> Finding {
    let problem = pool.problem.as_deref().unwrap_or("it cannot be read");
    let mut finding = Finding::fault_from_message("pool", problem, CHECK_THE_DISK);

    let is_disk_missing_or_swapped = pool.expected != pool.found;
    if is_disk_missing_or_swapped && let Some(fix) = &mut finding.fix {
        let name = &pool.name;
        *fix = format!("{fix}, or accept a new one: kubectl croft replace-pool {node} {name}");
    }
    finding
}

fn check_enforcement(pool: &PoolReport) -> Finding {
    let name = &pool.name;
    if pool.enforce {
        return Finding::ok("enforcement", format!("{name} enforces project quotas"));
    }
    let fix = "mount it with prjquota, and remove enforce: false";
    Finding::warning("enforcement", format!("{name} may not enforce sizes"), fix)
}

/// Warns if at most 5% of a pool can still be allocated.
fn check_available_space(pool: &PoolReport, space: Space) -> Finding {
    let detail = format!(
        "{} has room for a claim of {}, in its {}",
        pool.name,
        largest_default_pvc(pool).unwrap_or_default(),
        format_size(space.size)
    );
    if space.room.0 > space.size.0 / 20 {
        return Finding::ok("capacity", detail);
    }
    let fix = "grow its filesystem, or shrink or purge volumes";
    Finding::warning("capacity", detail, fix)
}

#[cfg(test)]
mod tests {
    use croft_model::quantity::Bytes;
    use rstest::rstest;
    use serde_json::json;

    use super::{super::Verdict, *};
    use crate::fixtures;

    const UNENFORCED: &str =
        "Warning enforcement: mount it with prjquota, and remove enforce: false";
    const NEARLY_FULL: &str = "Warning capacity: grow its filesystem, or shrink or purge volumes";
    const UNPUBLISHED: &str = "Fault capacity: check that a StorageClass names one of its pools, \
                               and read the agent's log";

    /// Returns a healthy pool of 100Mi.
    fn pool(available_mebibytes: u64) -> PoolReport {
        let space = Space {
            size: Bytes(100 * MEBIBYTE),
            room: Bytes(available_mebibytes * MEBIBYTE),
            ..Space::default()
        };
        PoolReport {
            enforce: true,
            space: Some(space),
            ..PoolReport::default()
        }
    }

    /// Returns a cluster in which the node `a` is registered, and one node publishes capacity.
    fn evidence(is_tracked: bool, publishing_node: &str) -> Evidence {
        let driver = json!({"spec": {"storageCapacity": is_tracked}});
        let csi_node = json!({
            "metadata": {"name": "a"},
            "spec": {"drivers": [{"name": DRIVER, "nodeID": "a"}]},
        });
        let capacity = json!({
            "metadata": {"labels": {TOPOLOGY_LABEL: publishing_node}},
            "storageClassName": "local",
        });

        Evidence {
            inventory: fixtures::inventory(&[], None, None),
            driver: Some(fixtures::object(driver)),
            csi_nodes: vec![fixtures::object(csi_node)],
            capacities: vec![fixtures::object(capacity)],
            ..Evidence::default()
        }
    }

    /// Returns the warnings and faults of the node `a` with this pool, as "verdict check: fix".
    fn problems(evidence: &Evidence, pool: PoolReport) -> Vec<String> {
        let report = Report {
            version: env!("CARGO_PKG_VERSION").into(),
            pools: vec![pool],
            ..Report::default()
        };

        let mut problems = Vec::new();
        for finding in check_node(evidence, "a", &report) {
            if finding.verdict != Verdict::Ok {
                let fix = finding.fix.unwrap();
                problems.push(format!("{:?} {}: {fix}", finding.verdict, finding.check));
            }
        }
        problems
    }

    #[rstest]
    #[case::enforced(true, None, &[])]
    #[case::waived(false, None, &[UNENFORCED])]
    #[case::lost(true, Some("quotas are not enforced; remount it"), &["Fault pool: remount it"])]
    fn a_pool_that_enforces_nothing_is_reported(
        #[case] enforce: bool,
        #[case] problem: Option<&str>,
        #[case] expected: &[&str],
    ) {
        let pool = PoolReport {
            enforce,
            problem: problem.map(String::from),
            ..pool(50)
        };
        assert_eq!(problems(&evidence(true, "a"), pool), expected);
    }

    #[rstest]
    #[case::enough_left(6, true, "a", &[])]
    #[case::a_twentieth_left(5, true, "a", &[NEARLY_FULL])]
    #[case::only_another_node_publishes(50, true, "b", &[UNPUBLISHED])]
    #[case::the_scheduler_does_not_ask(50, false, "b", &[])]
    #[case::nothing_to_publish(0, true, "b", &[NEARLY_FULL])]
    fn low_or_unpublished_capacity_is_reported(
        #[case] available_mebibytes: u64,
        #[case] is_tracked: bool,
        #[case] publishing_node: &str,
        #[case] expected: &[&str],
    ) {
        let evidence = evidence(is_tracked, publishing_node);
        assert_eq!(problems(&evidence, pool(available_mebibytes)), expected);
    }
}
