//! The result of one of `doctor`'s checks.

use serde::Serialize;

/// How serious a finding is. The variants' names are printed as they are.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub enum Verdict {
    Ok,
    Warning,
    /// Makes `doctor` exit with 1.
    Fault,
}

/// One row of `doctor`'s output.
#[derive(Debug, Serialize)]
pub struct Finding {
    /// The node that the finding is about, or `None` for the cluster as a whole.
    pub node: Option<String>,
    /// The name of the check.
    pub check: &'static str,
    pub verdict: Verdict,
    pub detail: String,
    /// What the user should do, for a warning or a fault.
    pub fix: Option<String>,
}

impl Finding {
    /// Returns the finding of a check that passed.
    pub fn ok(check: &'static str, detail: impl Into<String>) -> Self {
        Self {
            node: None,
            check,
            verdict: Verdict::Ok,
            detail: detail.into(),
            fix: None,
        }
    }

    /// Returns a finding that needs attention, and does not fail the command.
    pub fn warning(check: &'static str, detail: impl Into<String>, fix: impl Into<String>) -> Self {
        Self {
            verdict: Verdict::Warning,
            fix: Some(fix.into()),
            ..Self::ok(check, detail)
        }
    }

    /// Returns a finding that fails the command.
    pub fn fault(check: &'static str, detail: impl Into<String>, fix: impl Into<String>) -> Self {
        Self {
            verdict: Verdict::Fault,
            fix: Some(fix.into()),
            ..Self::ok(check, detail)
        }
    }

    /// Returns a fault from a message in the agent's form, which is "cause; remedy". If the message
    /// has no remedy, `default_fix` is used.
    pub fn fault_from_message(check: &'static str, message: &str, default_fix: &str) -> Self {
        match message.split_once("; ") {
            Some((cause, remedy)) => Self::fault(check, cause, remedy),
            None => Self::fault(check, message, default_fix),
        }
    }

    /// Attributes the finding to a node. An empty name stands for no node.
    pub fn on_node(mut self, node: &str) -> Self {
        if !node.is_empty() {
            self.node = Some(node.into());
        }
        self
    }
}
