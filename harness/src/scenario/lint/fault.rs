//! Lints the fault verbs.

use super::Linter;
use super::names::NameKind;
use crate::cluster::Capability;
use crate::scenario::step::{
    ArmCrash, AttachDisk, DiskFault, HoldRequests, KillAgent, NodeFault, PowerCut,
};
use crate::scenario::value::Name;

impl Linter {
    /// Checks that `node` is declared, and records the capability that acting on it needs.
    pub(super) fn require_on_node(&mut self, node: &Name, need: Capability) {
        self.check_declared(NameKind::Node, node);
        self.require(need);
    }

    pub(super) fn check_arm_crash(&mut self, arm: &ArmCrash) {
        self.require_on_node(&arm.node, Capability::Control);

        if is_valid_crash_point_name(&arm.point) {
            self.check_crash_point_exists(&arm.point);
        } else {
            self.report("a crash point's name is made of letters, digits, `-`, `_` and `.`");
        }
        self.declare(NameKind::ArmedCrashPoint { node: &arm.node }, &arm.point);
        self.requirements.crash_points = true;
    }

    pub(super) fn check_kill_agent(&mut self, kill: &KillAgent) {
        self.require_on_node(&kill.node, Capability::Control);
        self.check_declared_if_set(NameKind::ArmedCrashPoint { node: &kill.node }, &kill.at);
    }

    pub(super) fn check_power_cut(&mut self, cut: &PowerCut) {
        self.require_on_node(&cut.node, Capability::Machines);
        self.require(Capability::VolatileDisks);
        self.check_declared_if_set(NameKind::ArmedCrashPoint { node: &cut.node }, &cut.at);
    }

    pub(super) fn check_hold_requests(&mut self, hold: &HoldRequests) {
        self.require_on_node(&hold.node, Capability::Machines);
        for text in &hold.matching.0 {
            self.check_variables(text);
        }
        self.declare(NameKind::NodeWithHeldRequests, &hold.node);
    }

    pub(super) fn check_answer_requests(&mut self, answer: &NodeFault) {
        self.check_declared(NameKind::NodeWithHeldRequests, &answer.node);
    }

    pub(super) fn check_attach_disk(&mut self, attach: &AttachDisk) {
        self.require_on_node(&attach.node, Capability::Machines);

        if let Some(from) = &attach.from {
            self.check_declared(NameKind::Node, from);
            if from.value == attach.node.value {
                self.report("`from` must be another node");
            }
        }

        let owner = attach.from.as_ref().unwrap_or(&attach.node);
        self.check_declared_if_set(NameKind::Disk { node: owner }, &attach.disk);
    }

    /// Checks a `detach-disk` or a `replace-disk`.
    pub(super) fn check_disk_fault(&mut self, fault: &DiskFault) {
        self.require_on_node(&fault.node, Capability::Machines);
        self.check_declared_if_set(NameKind::Disk { node: &fault.node }, &fault.disk);
    }

    /// Checks a step that makes a disk slow, hung or failing, or that heals it.
    pub(super) fn check_disk_trouble(&mut self, fault: &DiskFault) {
        self.check_disk_fault(fault);
        self.require(Capability::VolatileDisks);
    }
}

/// Returns true if `name` is valid for a crash point. The name is used as a file name, so it must
/// not be a path.
pub fn is_valid_crash_point_name(name: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    name.starts_with(|c: char| c.is_ascii_alphanumeric()) && name.chars().all(is_allowed)
}
