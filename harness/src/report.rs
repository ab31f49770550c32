//! Reports the verdicts of scenarios: as text for a terminal, and as JUnit XML for a CI pipeline.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use quick_junit::{NonSuccessKind, Report, TestCase, TestCaseStatus, TestSuite};

use crate::progress::span;
use crate::scenario::load::ScenarioFile;

/// The result of one run of one scenario.
pub struct Outcome {
    /// The scenario's name in the report.
    pub label: String,
    /// The scenario's file.
    pub path: PathBuf,
    pub verdict: Verdict,
    pub duration: Duration,
    /// How many faults were injected while the agent had work left to do.
    pub overlaps: usize,
}

/// How a scenario ended.
pub enum Verdict {
    Passed,
    Failed(Box<Failure>),
    /// The scenario did not run to its end, for this reason.
    Skipped(String),
}

/// The part of a scenario in which an error occurred.
#[derive(Clone, Copy)]
pub enum FailedAt {
    SetUp,
    /// The step with this index, counting from 0.
    Step(usize),
    CleanUp,
    Audit,
}

/// Everything that the report says about a failed scenario.
#[derive(Default)]
pub struct Failure {
    /// When the scenario failed, such as "step 8 of 16".
    pub failed_at: String,
    /// The scenario's file. For a step, also its line and the step as it was written.
    pub location: String,
    /// The first error.
    pub cause: String,
    /// Descriptions of the most relevant Kubernetes events.
    pub events: Vec<String>,
    /// The cluster's node for each of the scenario's names, such as "a is node2".
    pub nodes: Vec<String>,
    /// What else went wrong after the first error, such as in clean-up.
    pub later_errors: Vec<String>,
    /// Where the logs and objects were saved.
    pub evidence_dir: Option<PathBuf>,
    /// The namespace that `--keep` left in place.
    pub kept_namespace: Option<String>,
}

impl Failure {
    /// Describes a scenario's first error. The caller adds the evidence.
    pub fn new(file: &ScenarioFile, failed_at: FailedAt, error: &anyhow::Error) -> Self {
        let steps = &file.scenario.steps;

        let mut location = file.path.display().to_string();
        if let FailedAt::Step(index) = failed_at {
            location += &format!(":{}\n{}", steps[index].line, file.source(index));
        }
        let failed_at = match failed_at {
            FailedAt::SetUp => "in set-up".into(),
            FailedAt::Step(index) => format!("step {} of {}", index + 1, steps.len()),
            FailedAt::CleanUp => "in clean-up".into(),
            FailedAt::Audit => "in the audit".into(),
        };

        Self {
            failed_at,
            location,
            cause: format!("{error:#}"),
            ..Self::default()
        }
    }

    /// Formats the location and the cause, followed by a table of everything else.
    fn details(&self, rerun_command: &str) -> String {
        let mut text = format!("{}\n\n{}\n", self.location, self.cause);
        let mut add_row = |name: &str, value: &str| {
            text += &format!("{name:<9} {}\n", indent_continuation_lines(value));
        };

        for event in &self.events {
            add_row("event", event);
        }
        for error in &self.later_errors {
            add_row("then", error);
        }
        if !self.nodes.is_empty() {
            add_row("nodes", &self.nodes.join(", "));
        }
        if let Some(dir) = &self.evidence_dir {
            let dir = relative_to_current_dir(dir);
            add_row("evidence", &format!("{}/", dir.display()));
        }
        if let Some(namespace) = &self.kept_namespace {
            add_row("kept", &format!("namespace {namespace}"));
        }
        add_row("rerun", rerun_command);
        text
    }
}

/// Shortens a path that is under the current directory, and returns any other as it is.
pub fn relative_to_current_dir(path: &Path) -> &Path {
    let Ok(current_dir) = std::env::current_dir() else {
        return path;
    };
    path.strip_prefix(current_dir).unwrap_or(path)
}

/// Formats outcomes, with a command to rerun each failed scenario.
pub struct Reporter {
    /// The command that reruns a scenario, up to the scenario's path.
    pub rerun_command: String,
}

impl Reporter {
    /// Prints one scenario's verdict, with the details if it failed.
    pub fn print(&self, outcome: &Outcome) {
        let label = &outcome.label;
        let duration = span(outcome.duration);
        match &outcome.verdict {
            Verdict::Passed => outln!("PASS {label} ({duration})"),
            Verdict::Skipped(reason) => outln!("SKIP {label}: {reason}"),
            Verdict::Failed(failure) => {
                let failed_at = &failure.failed_at;
                let details = indent(&self.failure_details(outcome, failure));
                outln!("FAIL {label}, {failed_at}, after {duration}\n{details}");
            }
        }
    }

    /// Writes the outcomes to `path` as one JUnit test suite.
    pub fn write_junit(&self, outcomes: &[Outcome], path: &Path) -> Result<()> {
        let mut suite = TestSuite::new("scenarios");
        for outcome in outcomes {
            let mut case = TestCase::new(&outcome.label, self.junit_status(outcome));
            case.set_classname("scenarios").set_time(outcome.duration);
            suite.add_test_case(case);
        }

        let mut report = Report::new("croft-lab");
        report.add_test_suite(suite);
        crate::caller::write(path, report.to_string()?, 0o644)
    }

    fn junit_status(&self, outcome: &Outcome) -> TestCaseStatus {
        match &outcome.verdict {
            Verdict::Passed => TestCaseStatus::success(),
            Verdict::Skipped(reason) => {
                let mut status = TestCaseStatus::skipped();
                status.set_message(reason);
                status
            }
            Verdict::Failed(failure) => {
                let mut status = TestCaseStatus::non_success(NonSuccessKind::Failure);
                status.set_message(&failure.cause);
                status.set_description(self.failure_details(outcome, failure));
                status
            }
        }
    }

    fn failure_details(&self, outcome: &Outcome, failure: &Failure) -> String {
        let path = outcome.path.display().to_string();
        let quoted_path = shlex::try_quote(&path).unwrap_or_default();
        failure.details(&format!("{} {quoted_path}", self.rerun_command))
    }
}

/// How many scenarios of a run did not pass.
pub struct Totals {
    pub failed: usize,
    pub skipped: usize,
}

/// Prints a run's closing lines: the failed scenarios, the reasons for skips, and the totals.
pub fn print_totals(outcomes: &[Outcome]) -> Totals {
    outln!("");

    let mut failed = 0;
    let mut skips_by_reason = BTreeMap::<_, usize>::new();
    for outcome in outcomes {
        match &outcome.verdict {
            Verdict::Passed => {}
            Verdict::Skipped(reason) => *skips_by_reason.entry(reason).or_default() += 1,
            Verdict::Failed(_) => {
                failed += 1;
                outln!("failed: {}", outcome.label);
            }
        }
    }
    for (reason, count) in &skips_by_reason {
        outln!("skipped {count}: {reason}");
    }

    let skipped: usize = skips_by_reason.values().sum();
    let passed = outcomes.len() - failed - skipped;
    outln!("{passed} passed, {failed} failed, {skipped} skipped");
    Totals { failed, skipped }
}

/// Narrates a step before it runs: prints its comment and its source. The first step is preceded by
/// the scenario's `about`.
pub fn print_step(file: &ScenarioFile, index: usize) {
    if index == 0 {
        outln!("\n{}", file.scenario.about);
    }
    let comment = file.comment(index);
    if !comment.is_empty() {
        outln!("\n{comment}");
    }
    outln!("{}", indent(&file.source(index)).trim_end());
}

/// Narrates a step after it ran: prints its output, and its duration if that is a second or more.
pub fn print_step_output(output: &str, duration: Duration) {
    for line in output.lines() {
        outln!("    | {line}");
    }
    if duration.as_secs() > 0 {
        outln!("    ({})", span(duration));
    }
}

/// Indents every line but the first, so that a value lines up in a failure's table.
pub fn indent_continuation_lines(value: &str) -> String {
    value.replace('\n', "\n          ")
}

/// Indents each line that is not empty, and ends every line with a newline.
fn indent(text: &str) -> String {
    let mut indented = String::new();
    for line in text.lines() {
        if !line.is_empty() {
            indented += "  ";
        }
        indented += line;
        indented += "\n";
    }
    indented
}
