//! Lints the fault verbs.

use super::Linter;
use super::names::NameKind;
use crate::cluster::Capability;
use crate::driver::Driver;
use crate::scenario::step::{ArmCrash, AttachDisk, DiskFault, KillAgent, PowerCut};
use crate::scenario::value::Name;
use crate::suggest::unknown;

impl Linter {
    /// Checks that `node` is declared, and records the capability that acting on it needs.
    pub(super) fn require_on_node(&mut self, node: &Name, need: Capability) {
        self.check_declared(NameKind::Node, node);
        self.require(need);
    }

    pub(super) fn check_arm_crash(&mut self, arm: &ArmCrash) {
        self.require_on_node(&arm.node, Capability::Control);

        let known_points = &Driver::croft().crash_points;
        if !is_valid_crash_point_name(&arm.point) {
            self.report("a crash point's name is made of letters, digits, `-`, `_` and `.`");
        } else if !known_points.contains(&arm.point.value)
            && !self.omissions.words.contains(&*arm.point)
        {
            let known_points = known_points.iter().map(String::as_str);
            self.report_at(
                arm.point.line,
                unknown("crash point", &arm.point, known_points),
            );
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
