//! Lints the actions that run the kubectl plugin.

use super::Linter;
use crate::cluster::Capability;
use crate::scenario::step::{Croft, EndCroft, OnHost, StartCroft};

impl Linter {
    pub(super) fn check_croft(&mut self, croft: &Croft) {
        self.check_plugin_call(croft.call());

        if let Some(text) = &croft.interrupt_at {
            if croft.status.is_some() {
                self.report("give `status` or `interrupt-at`, not both");
            }
            self.check_search_text(text);
        }
    }

    pub(super) fn check_start_croft(&mut self, start: &StartCroft) {
        self.require_plugin();
        for arg in &start.args {
            self.check_variables(arg);
        }
        if let Some(text) = &start.until {
            self.check_search_text(text);
        }

        if self.running_plugin.replace(self.line).is_some() {
            self.report("the earlier `start-croft` has had no `end-croft`");
        }
    }

    pub(super) fn check_end_croft(&mut self, end: &EndCroft) {
        self.check_plugin_call(end.call());

        if end.kill && end.status.is_some() {
            self.report("give `status` or `kill`, not both");
        }
        // The `start-croft` may be in a part that did not parse.
        if self.running_plugin.take().is_none() && self.omissions.words.is_empty() {
            self.report("no `start-croft` comes before it");
        }
    }

    pub(super) fn check_on_host(&mut self, on_host: &OnHost) {
        self.require_plugin();
        self.check_script(on_host.command());
    }

    /// Records that the scenario runs the plugin, which sees the whole cluster and can change it.
    pub(super) fn require_plugin(&mut self) {
        self.require(Capability::Control);
        self.requirements.plugin = true;
    }
}
