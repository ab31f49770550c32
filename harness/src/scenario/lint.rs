//! Finds the mistakes in a parsed scenario, and works out from its steps what it needs in order to
//! run. Does no I/O.
//!
//! The linter reads the header and then the steps in order, so a step can refer only to names
//! that were declared above it.

mod action;
mod driver_features;
mod driver_names;
mod expectation;
mod fault;
mod groups;
mod header;
mod names;
mod plugin;
mod snapshots;

use std::collections::{BTreeMap, BTreeSet};

pub use self::driver_names::KUBELET_VOLUME_METRICS;
pub use self::fault::is_valid_crash_point_name;
pub use self::names::variable;
use super::Scenario;
use super::step::Step;
use crate::cluster::Capability;
use crate::driver::Feature;
use crate::yaml::Problem;

/// What a scenario needs in order to run.
#[derive(Debug, Default)]
pub struct Requirements {
    /// The capabilities that the backend must have.
    pub needs: BTreeSet<Capability>,
    /// The scenario disrupts or counts something that is shared, so no other may run beside it.
    pub alone: bool,
    /// The agent must be started with its crash points enabled.
    pub crash_points: bool,
    /// The scenario runs `kubectl croft`.
    pub plugin: bool,
    /// The scenario runs csi-sanity.
    pub csi_sanity: bool,
    /// The scenario runs Kubernetes' e2e.test.
    pub e2e_test: bool,
    /// The scenario needs the snapshot CRDs and a controller.
    pub snapshots: bool,
    /// Why the driver under test cannot serve the scenario, if it cannot.
    pub unserved: Option<String>,
}

/// What was taken out of a scenario so that the rest would parse. The linter stays silent about
/// whatever may follow from that alone.
#[derive(Debug, Clone, Default)]
pub struct Omissions {
    /// The lines of the steps, nodes and disks that have lost a field.
    pub lines: BTreeSet<u64>,
    /// The words that were taken out. Any of them may have declared a name.
    pub words: BTreeSet<String>,
}

/// Returns the scenario's requirements, or every problem found in it.
pub fn check(scenario: &Scenario, omissions: &Omissions) -> Result<Requirements, Vec<Problem>> {
    let mut linter = Linter {
        line: 1,
        omissions: omissions.clone(),
        ..Linter::default()
    };

    linter.check_header(scenario);
    linter.check_driver_serves_header(scenario);
    for step in &scenario.steps {
        linter.line = step.line;
        linter.check_step(step);
        linter.check_driver_serves_step(step);
    }
    linter.check_steps_that_must_follow(scenario);

    if linter.problems.is_empty() {
        Ok(linter.requirements)
    } else {
        Err(linter.problems)
    }
}

/// The state of one pass over a scenario.
#[derive(Default)]
struct Linter {
    /// The line of the step, node or disk that is being checked.
    line: u64,
    /// The names declared so far, keyed by the text of their [`names::NameKind`].
    declared: BTreeMap<String, BTreeSet<String>>,
    /// The line of the `start-croft` whose plugin is running, if one is.
    running_plugin: Option<u64>,
    omissions: Omissions,
    requirements: Requirements,
    problems: Vec<Problem>,
}

impl Linter {
    /// Checks a step, and records the names that it declares and what it needs.
    fn check_step(&mut self, step: &Step) {
        match step {
            Step::Class(class) => self.check_class(class),
            Step::Claim(claim) => self.check_claim(claim),
            Step::Pod(pod) => self.check_pod(pod),
            Step::Snapshot(snapshot) => self.check_snapshot(snapshot),
            Step::InstallSnapshotApi(_) | Step::RemoveSnapshotApi(_) => {
                self.require_snapshots();
                self.require(Capability::Control);
            }
            Step::Write(write) => self.check_write(write),
            Step::Verify(verify) => self.check_verify(verify),
            Step::Resize(resize) => self.check_resize(resize),
            Step::Delete(delete) => self.check_modified_target(delete.target()),
            Step::Apply(object) => self.check_apply(object),
            Step::Patch(patch) => self.check_patch(patch),
            Step::Exec(exec) => self.check_exec(exec),
            Step::OnNode(on_node) => self.check_on_node(on_node),
            Step::AsAgent(request) => self.check_as_agent(request),
            Step::Croft(croft) => self.check_croft(croft),
            Step::StartCroft(start) => self.check_start_croft(start),
            Step::EndCroft(end) => self.check_end_croft(end),
            Step::OnHost(on_host) => self.check_on_host(on_host),
            Step::CsiSanity(sanity) => self.check_csi_sanity(sanity),
            Step::StorageSuites(suites) => self.check_storage_suites(suites),
            Step::Install(install) => self.record_install(&install.values),
            Step::Uninstall(_) => self.require(Capability::Control),

            Step::ArmCrash(arm) => self.check_arm_crash(arm),
            Step::KillAgent(kill) => self.check_kill_agent(kill),
            Step::StartAgent(start) => self.require_on_node(&start.node, Capability::Control),
            Step::StopAgent(fault)
            | Step::RestartKubelet(fault)
            | Step::DeleteNode(fault)
            | Step::RegisterNode(fault) => self.require_on_node(&fault.node, Capability::Control),
            Step::StopApi(_) | Step::StartApi(_) | Step::WipeEtcd(_) => {
                self.require(Capability::Machines);
            }
            Step::CutNetwork(fault)
            | Step::RestoreNetwork(fault)
            | Step::DropConnections(fault)
            | Step::Reboot(fault)
            | Step::PowerOn(fault) => self.require_on_node(&fault.node, Capability::Machines),
            Step::HoldRequests(hold) => self.check_hold_requests(hold),
            Step::AnswerRequests(answer) => self.check_answer_requests(answer),
            Step::PowerCut(cut) => self.check_power_cut(cut),
            Step::AttachDisk(attach) => self.check_attach_disk(attach),
            Step::DetachDisk(fault) | Step::ReplaceDisk(fault) => self.check_disk_fault(fault),
            Step::SlowDisk(slow) => self.check_disk_trouble(&slow.disk()),
            Step::HangDisk(fault) | Step::FailDisk(fault) | Step::HealDisk(fault) => {
                self.check_disk_trouble(fault);
            }

            Step::ExpectClaim(expected) => self.check_expect_claim(expected),
            Step::ExpectPod(expected) => self.check_expect_pod(expected),
            Step::ExpectVolume(expected) => self.check_expect_volume(expected),
            Step::ExpectSnapshot(expected) => self.check_expect_snapshot(expected),
            Step::ExpectEvent(expected) => self.check_expect_event(expected),
            Step::ExpectQuota(expected) => self.check_expect_quota(expected),
            Step::ExpectPool(expected) => self.check_expect_pool(expected),
            Step::ExpectMetric(expected) => self.check_expect_metric(expected),
            Step::ExpectObject(expected) => self.check_expect_object(expected),
            Step::ExpectObjects(expected) => self.check_expect_objects(expected),
            Step::ExpectOutput(expected) => self.check_expect_output(expected),
            Step::ExpectAgent(expected) => self.check_expect_agent(expected),
            Step::ExpectCroft(expected) => self.check_expect_croft(expected),
        }
    }

    /// Reports what proves nothing unless a certain step comes after it.
    fn check_steps_that_must_follow(&mut self, scenario: &Scenario) {
        // The step may be in a part that did not parse.
        if !self.omissions.words.is_empty() {
            return;
        }

        if let Some(line) = self.running_plugin {
            let message = "an `end-croft` must follow, to say how the plugin ends";
            self.report_at(line, message.into());
        }

        let steps = &scenario.steps;
        if scenario.upgrade
            && !steps
                .iter()
                .any(|step| matches!(step.value, Step::Install(_)))
        {
            let message = "`upgrade: true` needs an `install` step, which upgrades";
            self.report_at(1, message.into());
        }

        for (index, step) in steps.iter().enumerate() {
            let Step::HoldRequests(hold) = &step.value else {
                continue;
            };
            let is_answered = steps[index..].iter().any(|later| {
                matches!(&later.value, Step::AnswerRequests(answer) if *answer.node == *hold.node)
            });
            if !is_answered {
                let message = "an `answer-requests` must follow, to show that a request was held";
                self.report_at(step.line, message.into());
            }
        }
    }

    /// Records that the scenario needs a capability of the backend. Every capability but quotas
    /// lets it affect other scenarios, so it must then run alone.
    fn require(&mut self, need: Capability) {
        self.require_shared(need);
        if need == Capability::Quotas {
            self.require_feature(Feature::Quotas);
        } else {
            self.requirements.alone = true;
        }
    }

    /// Records a need of a step that changes nothing, and so can run beside other scenarios.
    fn require_shared(&mut self, need: Capability) {
        self.requirements.needs.insert(need);
    }

    fn check_absolute_path(&mut self, path: &str) {
        if !path.starts_with('/') || path.contains(['\n', '\0']) {
            self.report(format!(
                "the path `{path}` must start with `/` and be one line"
            ));
        }
    }

    /// Records a problem on the line that is being checked, unless what is there has lost a field.
    fn report(&mut self, message: impl Into<String>) {
        if !self.omissions.lines.contains(&self.line) {
            self.report_at(self.line, message.into());
        }
    }

    fn report_at(&mut self, line: u64, message: String) {
        self.problems.push(Problem { line, message });
    }
}
