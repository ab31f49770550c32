//! Lints the `expect-` verbs.

use super::Linter;
use super::names::NameKind;
use crate::cluster::Capability;
use crate::driver::Driver;
use crate::scenario::step::{
    ExpectAgent, ExpectClaim, ExpectCroft, ExpectEvent, ExpectMetric, ExpectObject, ExpectObjects,
    ExpectOutput, ExpectPod, ExpectPool, ExpectQuota, ExpectVolume,
};
use crate::scenario::value::Amount;

impl Linter {
    pub(super) fn check_expect_claim(&mut self, expected: &ExpectClaim) {
        self.check_declared(NameKind::Claim, &expected.name);
        self.check_declared_if_set(NameKind::Node, &expected.node);
        self.check_any_field_set(&[
            expected.phase.is_some(),
            expected.node.is_some(),
            expected.capacity.is_some(),
        ]);
        self.check_timing(expected.timing());
    }

    pub(super) fn check_expect_pod(&mut self, expected: &ExpectPod) {
        self.check_declared(NameKind::Pod, &expected.name);
        self.check_declared_if_set(NameKind::Node, &expected.node);
        self.check_any_field_set(&[
            expected.phase.is_some(),
            expected.ready.is_some(),
            expected.node.is_some(),
            expected.restarts.is_some(),
        ]);
        self.check_timing(expected.timing());
    }

    pub(super) fn check_expect_volume(&mut self, expected: &ExpectVolume) {
        self.check_declared(NameKind::Claim, &expected.claim);
        self.check_any_field_set(&[
            expected.has_pv_fields(),
            expected.on_disk.is_some(),
            expected.loops.is_some(),
        ]);
        self.check_count(&expected.loops);
        // With no known handle, a volume of a scenario beside this one could be taken for its own.
        if expected.on_disk.is_some() && !Driver::current().layout.handle_is_pv_name {
            self.requirements.alone = true;
        }
        if expected.disk_away && expected.on_disk != Some(false) {
            self.report("`disk-away` goes with `on-disk: false`");
        }
        self.check_timing(expected.timing());
    }

    pub(super) fn check_expect_event(&mut self, expected: &ExpectEvent) {
        if let Some(text) = &expected.contains {
            self.check_search_text(text);
        }
        self.check_reason(expected);
        self.check_count(&expected.count);
        self.check_target(expected.target());
        self.check_any_field_set(&[
            expected.reason.is_some(),
            expected.contains.is_some(),
            expected.count.is_some(),
        ]);
        self.check_timing(expected.timing());
    }

    pub(super) fn check_expect_quota(&mut self, expected: &ExpectQuota) {
        self.check_declared(NameKind::Claim, &expected.claim);
        self.require(Capability::Quotas);
        self.check_any_field_set(&[
            expected.limit.is_some(),
            expected.used.is_some(),
            expected.inode_limit.is_some(),
            expected.inodes.is_some(),
        ]);
        self.check_timing(expected.timing());
    }

    pub(super) fn check_expect_pool(&mut self, expected: &ExpectPool) {
        self.check_declared(NameKind::Node, &expected.node);
        self.check_declared_if_set(NameKind::Pool, &expected.pool);

        // The volumes of a scenario running beside this one would be counted too.
        self.requirements.alone = true;
        if expected.promised.is_some() {
            self.require(Capability::Quotas);
        }

        self.check_count(&expected.volumes);
        self.check_count(&expected.promised);
        self.check_any_field_set(&[expected.volumes.is_some(), expected.promised.is_some()]);
        self.check_timing(expected.timing());
    }

    pub(super) fn check_expect_metric(&mut self, expected: &ExpectMetric) {
        self.check_declared(NameKind::Node, &expected.node);
        self.check_declared_if_set(NameKind::Claim, &expected.claim);
        self.check_metric(expected);
        if expected.value.is_some() == expected.absent {
            self.report("give either `value` or `absent: true`");
        }
        for value in expected.labels.values() {
            self.check_variables(value);
        }
        self.check_timing(expected.timing());
    }

    pub(super) fn check_expect_object(&mut self, expected: &ExpectObject) {
        self.check_target(expected.target());
        if expected.absent && (expected.matches.is_some() || expected.unchanged) {
            self.report("an absent object has no fields");
        }
        if expected.unchanged && expected.lasting.is_none() {
            self.report("`unchanged` needs `for`");
        }
        if let Some(fields) = &expected.matches {
            self.check_variables_in_object(fields);
        }
        self.check_timing(expected.timing());
    }

    pub(super) fn check_expect_objects(&mut self, expected: &ExpectObjects) {
        self.check_variables_in_object(&expected.matches);
        self.check_count(&expected.count);
        self.check_timing(expected.timing());
    }

    pub(super) fn check_expect_output(&mut self, expected: &ExpectOutput) {
        if expected.pod.is_some() == expected.node.is_some() {
            self.report("give either `pod` or `node`");
        }
        self.check_declared_if_set(NameKind::Pod, &expected.pod);
        self.check_declared_if_set(NameKind::Node, &expected.node);

        // The script must change nothing, so it cannot affect other scenarios.
        if expected.node.is_some() {
            self.require_shared(Capability::Control);
        }

        self.check_script(expected.command());
        self.check_timing(expected.timing());
    }

    pub(super) fn check_expect_agent(&mut self, expected: &ExpectAgent) {
        self.check_declared(NameKind::Node, &expected.node);
        if let Some(text) = &expected.log {
            self.check_search_text(text);
        }
        self.check_any_field_set(&[expected.ready.is_some(), expected.log.is_some()]);
        self.check_timing(expected.timing());
    }

    pub(super) fn check_expect_croft(&mut self, expected: &ExpectCroft) {
        self.check_plugin_call(expected.call());
        self.check_timing(expected.timing());
    }

    /// Reports bounds on a count that every count is within.
    fn check_count(&mut self, count: &Option<Amount>) {
        if count.as_ref().is_some_and(Amount::matches_all) {
            self.report("every count is at least 0, so this checks nothing");
        }
    }

    /// Reports an expectation that sets none of the fields it could compare, and so cannot fail.
    pub(super) fn check_any_field_set(&mut self, is_set: &[bool]) {
        if !is_set.contains(&true) {
            self.report("this step checks nothing: give it a field to check");
        }
    }
}
