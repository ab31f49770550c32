//! Finds the steps that the driver under test cannot serve. Their scenario is skipped.

use super::Linter;
use crate::driver::{DEFAULT_CLASS, Driver, Feature};
use crate::scenario::Scenario;
use crate::scenario::step::{Claim, Class, ExpectEvent, Step};

/// The StorageClasses of the lab's static discovery.
pub const STATIC_CLASSES: [&str; 2] = ["local-disks", "local-blocks"];

impl Linter {
    /// Records what a scenario's header asks of the driver.
    pub(super) fn check_driver_serves_header(&mut self, scenario: &Scenario) {
        let mut nodes = scenario.nodes.iter();
        let changes_node = nodes.any(|(_, node)| node.disk.is_some() || node.kubelet_dir.is_some());
        if changes_node || scenario.agent.is_some() || scenario.upgrade {
            self.require_chart();
        }
    }

    /// Records what a step asks of the driver.
    pub(super) fn check_driver_serves_step(&mut self, step: &Step) {
        match step {
            Step::Class(class) => self.check_driver_serves_class(class),
            Step::Claim(claim) => self.check_driver_serves_claim(claim),
            Step::Resize(_) => self.require_feature(Feature::Expansion),
            Step::AsAgent(_) => self.require_feature(Feature::AdmissionPolicy),
            Step::ExpectEvent(expected) if expected.contains.is_some() => {
                self.require_feature(Feature::Messages);
            }
            Step::ExpectEvent(expected) if is_about_expansion(expected) => {
                self.require_feature(Feature::Expansion);
            }
            Step::ExpectAgent(expected) if expected.log.is_some() => {
                self.require_feature(Feature::Messages);
            }
            Step::ExpectVolume(expected) if expected.loops.is_some() => {
                self.require_feature(Feature::Block);
            }
            // The lab's chart values are what lets a label keep the agent off a node.
            Step::Install(_)
            | Step::Uninstall(_)
            | Step::WipeEtcd(_)
            | Step::StopAgent(_)
            | Step::StartAgent(_) => self.require_chart(),
            Step::StorageSuites(_) if Driver::current().chart.is_none() => {
                self.skip_for_lack_of("a driver definition for e2e.test");
            }
            Step::Croft(_) | Step::StartCroft(_) | Step::OnHost(_) | Step::ExpectCroft(_)
                if Driver::current().plugin.is_none() =>
            {
                self.skip_for_lack_of("a kubectl plugin");
            }
            _ => {}
        }
    }

    fn check_driver_serves_class(&mut self, class: &Class) {
        // A parameter that croft lacks too is there to be refused.
        for name in class.parameters.keys() {
            let is_crofts = Driver::croft().class_parameters.contains(name);
            if is_crofts && !Driver::current().class_parameters.contains(name) {
                self.skip_for_lack_of(format!("the class parameter {name}"));
            }
        }
    }

    fn check_driver_serves_claim(&mut self, claim: &Claim) {
        if claim.block {
            self.require_feature(Feature::Block);
        }
        if claim.from.is_some() {
            self.require_feature(Feature::Clones);
        }
        let class = claim.class.as_deref().map_or(DEFAULT_CLASS, String::as_str);
        if STATIC_CLASSES.contains(&class) {
            self.require_feature(Feature::StaticDisks);
        }
    }

    pub(super) fn require_feature(&mut self, feature: Feature) {
        if !Driver::current().features.contains(&feature) {
            self.skip_for_lack_of(feature);
        }
    }

    fn require_chart(&mut self) {
        if Driver::current().chart.is_none() {
            self.skip_for_lack_of("a chart that the lab installs");
        }
    }

    /// Has the scenario skipped. The first thing that the driver lacks is given as the reason.
    pub(super) fn skip_for_lack_of(&mut self, what: impl std::fmt::Display) {
        let reason = format!("{} lacks {what}", Driver::current().name);
        self.requirements.unserved.get_or_insert(reason);
    }
}

/// Returns true for a reason such as `FileSystemResizeSuccessful`.
fn is_about_expansion(expected: &ExpectEvent) -> bool {
    let reason = expected.reason.as_ref();
    reason.is_some_and(|reason| reason.contains("Resize"))
}
