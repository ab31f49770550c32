//! Lints the groups of fields that several verbs share.

use super::Linter;
use super::names::NameKind;
use crate::cluster::Capability;
use crate::driver::DEFAULT_CLASS;
use crate::scenario::step::{Command, PluginCall, Target, Timing};
use crate::scenario::value::Errno;

impl Linter {
    /// Checks that `target` names exactly one object, and that the name is declared.
    pub(super) fn check_target(&mut self, target: Target) {
        let names = [
            target.pod,
            target.claim,
            target.volume,
            target.class,
            target.node,
            target.name,
        ];
        let name_count = names.into_iter().flatten().count();
        let kind_and_name_differ = target.kind.is_some() != target.name.is_some();
        let namespace_without_kind = target.namespace.is_some() && target.kind.is_none();
        if name_count != 1 || kind_and_name_differ || namespace_without_kind {
            self.report(
                "name one object: by `pod`, `claim`, `volume`, `class`, `node`, \
                 or `kind` and `name`",
            );
        }

        self.check_declared_if_set(NameKind::Pod, target.pod);
        self.check_declared_if_set(NameKind::Claim, target.claim);
        self.check_declared_if_set(NameKind::Claim, target.volume);
        self.check_declared_if_set(NameKind::Class, target.class);
        self.check_declared_if_set(NameKind::Node, target.node);
        if let Some(name) = target.name {
            self.check_variables(name);
        }
    }

    /// Checks the target of a `patch` or a `delete`. Modifying an object that the scenario did not
    /// create affects the whole cluster.
    pub(super) fn check_modified_target(&mut self, target: Target) {
        self.check_target(target);
        if self.is_shared_object(target) || target.namespace.is_some() {
            self.require(Capability::Control);
        }
    }

    /// Returns true if `target` belongs to the cluster, and was not created by one of the steps.
    fn is_shared_object(&self, target: Target) -> bool {
        if let Some(kind) = target.kind
            && let Some(name) = target.name
        {
            // The content of one of the scenario's VolumeSnapshots is its own too.
            return !name.starts_with("$(CONTENT_")
                && !self.is_declared(NameKind::Object, &format!("{kind}/{}", name.value));
        }
        if let Some(class) = target.class {
            return class.value == DEFAULT_CLASS || self.is_declared(NameKind::BuiltInClass, class);
        }
        target.node.is_some()
    }

    pub(super) fn check_script(&mut self, script: Command) {
        if script.status.is_some() && script.fails.is_some() {
            self.report("give `status` or `fails`, not both");
        }
        self.require_quotas_if_out_of_space(script.fails);
        self.check_script_variables(script.run);
        if let Some(text) = script.contains {
            self.check_not_empty(text);
        }
    }

    /// Requires quotas if a step expects to run out of space: without them, no volume fills up.
    pub(super) fn require_quotas_if_out_of_space(&mut self, expected_error: Option<Errno>) {
        if matches!(expected_error, Some(Errno::Enospc | Errno::Edquot)) {
            self.require(Capability::Quotas);
        }
    }

    pub(super) fn check_plugin_call(&mut self, call: PluginCall) {
        self.require_plugin();

        for arg in call.args {
            self.check_variables(arg);
        }
        self.check_variables(call.input);
        for text in call.contains.0.iter().chain(&call.lacks.0) {
            self.check_search_text(text);
        }
    }

    /// Checks a text that a step searches for, after replacing its variables.
    pub(super) fn check_search_text(&mut self, text: &str) {
        self.check_not_empty(text);
        self.check_variables(text);
    }

    /// Reports a search for nothing, which cannot fail.
    pub(super) fn check_not_empty(&mut self, text: &str) {
        if text.is_empty() {
            self.report("an empty text is in every output");
        }
    }

    pub(super) fn check_timing(&mut self, timing: Timing) {
        if timing.lasting.is_some_and(|span| span.0.is_zero()) {
            self.report("`for` must be longer than no time");
        }
    }
}
