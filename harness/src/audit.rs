//! The audit that follows each scenario. It fails the scenario for leaks on the nodes or in the
//! API, and for errors in a node's kernel log.
//!
//! [`cluster_state`] decides what counts as a finding. This module decides which scenario a finding
//! belongs to, since several may run at once. [`agents`] checks the agents' restarts and panics.

pub mod agents;
mod attachments;
mod cluster_state;
mod finding;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;
use std::time::Duration;

use anyhow::{Result, ensure};

use self::cluster_state::{ClusterState, kernel_log_findings};
use self::finding::Finding;
use crate::agent::Settings;
use crate::api::Api;
use crate::cluster::Cluster;
use crate::node_state::NodeState;
use crate::wait;

/// Audits the scenarios of one run, and reports each finding only once.
pub struct Auditor {
    /// How long a finding must persist before it is reported, since deletion takes a moment.
    timeout: Duration,
    /// The findings that predate the run, were already reported, or were caused on purpose.
    ignored: Mutex<BTreeSet<Finding>>,
    /// The namespace of the running scenario that owns each volume, by volume name.
    owners: Mutex<BTreeMap<String, String>>,
    pub panics: agents::Panics,
}

/// The scenario that is being audited.
#[derive(Clone, Copy)]
pub struct Scope<'a> {
    pub namespace: &'a str,
    /// True if no other scenario is running, so that every new finding is this scenario's.
    pub alone: bool,
    /// True if the scenario pulled or failed a disk, so that the kernel logs I/O errors.
    pub expects_io_errors: bool,
}

impl Auditor {
    /// Records the findings and panics that exist before the run, so that no scenario fails for
    /// them. Later findings are reported if they persist for `timeout`.
    pub async fn new(cluster: &dyn Cluster, api: &Api, timeout: Duration) -> Result<Self> {
        let settings = Settings::read(api).await?;
        let nodes = cluster.nodes();
        let panics = agents::Panics::default();
        let (state, _earlier_panics) = futures::try_join!(
            ClusterState::read(cluster, api, &settings),
            panics.find_new(api, &nodes, Duration::ZERO),
        )?;

        let earlier_findings = state.findings(&settings);
        if let Some(first) = earlier_findings.first() {
            errln!(
                "lab: the audit will ignore {} earlier findings, such as: {}",
                earlier_findings.len(),
                first.message
            );
        }
        Ok(Self {
            timeout,
            ignored: Mutex::new(earlier_findings),
            owners: Mutex::default(),
            panics,
        })
    }

    /// Records that `volume` belongs to the scenario in `namespace`, so that the audits of other
    /// scenarios skip it.
    pub fn set_volume_owner(&self, volume: &str, namespace: &str) {
        let mut owners = self.owners.lock().unwrap();
        owners.insert(volume.into(), namespace.into());
    }

    /// Audits a scenario that has ended. Fails with the new findings that outlast the timeout.
    pub async fn check(&self, cluster: &dyn Cluster, api: &Api, scope: Scope<'_>) -> Result<()> {
        let outstanding = Mutex::new(OutstandingFindings::default());
        let check_once = || async {
            let settings = Settings::read(api).await?;
            let state = ClusterState::read(cluster, api, &settings).await?;
            self.check_findings(state.findings(&settings), scope, &outstanding)
        };
        let result = wait::until(self.timeout, check_once).await;

        let reported = outstanding.into_inner().unwrap().findings;
        self.ignored.lock().unwrap().extend(reported);

        let mut owners = self.owners.lock().unwrap();
        owners.retain(|_, owner| owner != scope.namespace);
        result
    }

    /// Updates `outstanding` with those of `findings` that the scenario may have caused. Fails if
    /// any remain.
    fn check_findings(
        &self,
        findings: BTreeSet<Finding>,
        scope: Scope<'_>,
        outstanding: &Mutex<OutstandingFindings>,
    ) -> Result<()> {
        let mut findings = self.remove_ignored(findings, scope.expects_io_errors);

        let owners = self.owners.lock().unwrap();
        findings.retain(|finding| {
            let owner = owners.get(&finding.volume);
            owner.is_none_or(|owner| owner == scope.namespace)
        });
        let own_volumes_remain = findings
            .iter()
            .any(|finding| owners.contains_key(&finding.volume));
        let cause = if scope.alone || own_volumes_remain {
            Cause::ThisScenario
        } else {
            Cause::Unknown
        };

        let mut outstanding = outstanding.lock().unwrap();
        outstanding.update(findings, cause);
        let messages = outstanding.messages();
        ensure!(messages.is_empty(), "{}", messages.join("\n"));
        Ok(())
    }

    /// Returns the new errors in a node's kernel log. Call this just before a reboot or a power
    /// cut, which loses that log.
    pub async fn new_kernel_errors(
        &self,
        cluster: &dyn Cluster,
        node: &str,
        expects_io_errors: bool,
    ) -> Result<Vec<String>> {
        let no_pools = Settings {
            kubelet_dir: String::new(),
            state_dir: None,
            pools: Vec::new(),
        };
        let state = NodeState::read(cluster, node, &no_pools).await?;

        let findings = kernel_log_findings(node, &state).into_iter().collect();
        let new_findings = self.remove_ignored(findings, expects_io_errors);
        let messages = new_findings.into_iter().map(|finding| finding.message);
        Ok(messages.collect())
    }

    /// Returns `findings` without the ignored ones. With `expects_io_errors`, the findings that a
    /// pulled or failed disk explains are ignored too, in this audit and all later ones.
    fn remove_ignored(
        &self,
        mut findings: BTreeSet<Finding>,
        expects_io_errors: bool,
    ) -> BTreeSet<Finding> {
        let mut ignored = self.ignored.lock().unwrap();
        if expects_io_errors {
            let expected = findings.iter().filter(|finding| finding.is_disk_outage);
            ignored.extend(expected.cloned());
        }
        findings.retain(|finding| !ignored.contains(finding));
        findings
    }
}

/// What may have caused the findings of one poll of the cluster.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Cause {
    /// The audited scenario runs alone, or its volumes are still changing and may yet leak.
    ThisScenario,
    /// The audited scenario's volumes are gone, and other scenarios may be running.
    Unknown,
}

/// The findings that count against a scenario so far, while its audit polls the cluster.
#[derive(Default)]
struct OutstandingFindings {
    findings: BTreeSet<Finding>,
    /// True if the scenario's volumes were already gone at the previous poll. A finding that first
    /// appears after that comes from another scenario.
    own_volumes_gone: bool,
}

impl OutstandingFindings {
    /// Replaces the findings with those of the latest poll, except for other scenarios' findings.
    fn update(&mut self, mut latest: BTreeSet<Finding>, cause: Cause) {
        if self.own_volumes_gone && cause == Cause::Unknown {
            latest.retain(|finding| self.findings.contains(finding));
        }
        self.findings = latest;
        self.own_volumes_gone = cause == Cause::Unknown;
    }

    fn messages(&self) -> Vec<&str> {
        self.findings
            .iter()
            .map(|finding| finding.message.as_str())
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::Cause::{ThisScenario, Unknown};
    use super::*;

    #[rstest]
    #[case::left_behind_by_the_pv(
        &[("pv", ThisScenario), ("id", Unknown), ("id", Unknown)],
        &["id"]
    )]
    #[case::message_changes(&[("bound", ThisScenario), ("released", ThisScenario)], &["released"])]
    #[case::caused_by_another_scenario(&[("one", Unknown), ("two", Unknown)], &[])]
    fn a_leak_that_shows_late_still_counts(
        #[case] polls: &[(&str, Cause)],
        #[case] expected: &[&str],
    ) {
        let mut outstanding = OutstandingFindings::default();
        for &(message, cause) in polls {
            let finding = Finding::new(message.into());
            outstanding.update([finding].into(), cause);
        }
        assert_eq!(outstanding.messages(), expected);
    }
}
