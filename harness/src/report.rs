//! Verdicts, for a terminal and for a pipeline.

use std::fmt::Write as _;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use quick_junit::{NonSuccessKind, Report, TestCase, TestCaseStatus, TestSuite};

use crate::progress::span;
use crate::scenario::load::Checked;

pub struct Outcome {
    pub label: String,
    pub path: PathBuf,
    pub verdict: Verdict,
    pub took: Duration,
}

pub enum Verdict {
    Passed,
    Failed(Box<Failure>),
    Skipped(String),
}

#[derive(Clone, Copy)]
pub enum Moment {
    SetUp,
    Step(usize),
    CleanUp,
    Audit,
}

#[derive(Default)]
pub struct Failure {
    /// Such as "step 8 of 16".
    pub moment: String,
    /// The file and line, and the step as it was written.
    pub location: String,
    pub cause: String,
    pub events: Vec<String>,
    pub nodes: Vec<String>,
    /// What else went wrong while cleaning up.
    pub afterwards: Vec<String>,
    pub evidence: Option<PathBuf>,
    /// The namespace that was left in place.
    pub kept: Option<String>,
}

impl Failure {
    pub fn new(file: &Checked, moment: Moment, error: &anyhow::Error) -> Self {
        let (path, steps) = (file.path.display(), &file.scenario.steps);
        let (moment, location) = match moment {
            Moment::SetUp => ("in set-up".into(), path.to_string()),
            Moment::CleanUp => ("in clean-up".into(), path.to_string()),
            Moment::Audit => ("in the audit".into(), path.to_string()),
            Moment::Step(at) => (
                format!("step {} of {}", at + 1, steps.len()),
                format!("{path}:{}\n{}", steps[at].line, file.source(at)),
            ),
        };
        Self {
            moment,
            location,
            cause: format!("{error:#}"),
            ..Self::default()
        }
    }

    fn details(&self, rerun: &str) -> String {
        let mut text = format!("{}\n\n{}\n", self.location, self.cause);
        let mut row = |name: &str, value: &str| {
            _ = writeln!(text, "{name:<9} {}", value.replace('\n', "\n          "))
        };
        self.events.iter().for_each(|event| row("event", event));
        self.afterwards.iter().for_each(|error| row("then", error));
        if !self.nodes.is_empty() {
            row("nodes", &self.nodes.join(", "));
        }
        self.evidence
            .iter()
            .for_each(|folder| row("evidence", &format!("{}/", relative(folder).display())));
        self.kept
            .iter()
            .for_each(|namespace| row("kept", &format!("namespace {namespace}")));
        row("rerun", rerun);
        text
    }
}

fn relative(path: &Path) -> &Path {
    std::env::current_dir()
        .ok()
        .and_then(|here| path.strip_prefix(here).ok())
        .unwrap_or(path)
}

pub struct Reporter {
    /// The command that reruns a scenario, up to its path.
    pub rerun: String,
}

impl Reporter {
    fn details(&self, outcome: &Outcome, failure: &Failure) -> String {
        let path = outcome.path.display().to_string();
        failure.details(&format!(
            "{} {}",
            self.rerun,
            shlex::try_quote(&path).unwrap_or_default()
        ))
    }

    pub fn print(&self, outcome: &Outcome) {
        let (label, took) = (&outcome.label, span(outcome.took));
        match &outcome.verdict {
            Verdict::Passed => say!("PASS {label} ({took})"),
            Verdict::Skipped(reason) => say!("SKIP {label}: {reason}"),
            Verdict::Failed(failure) => {
                say!(
                    "FAIL {label}, {}, after {took}\n{}",
                    failure.moment,
                    indent(&self.details(outcome, failure))
                );
            }
        }
    }

    pub fn write_junit(&self, outcomes: &[Outcome], path: &Path) -> Result<()> {
        let mut suite = TestSuite::new("scenarios");
        for outcome in outcomes {
            let status = match &outcome.verdict {
                Verdict::Passed => TestCaseStatus::success(),
                Verdict::Skipped(reason) => {
                    let mut status = TestCaseStatus::skipped();
                    status.set_message(reason);
                    status
                }
                Verdict::Failed(failure) => {
                    let mut status = TestCaseStatus::non_success(NonSuccessKind::Failure);
                    status
                        .set_message(&failure.cause)
                        .set_description(self.details(outcome, failure));
                    status
                }
            };
            let mut case = TestCase::new(&outcome.label, status);
            case.set_classname("scenarios").set_time(outcome.took);
            suite.add_test_case(case);
        }
        let mut report = Report::new("croft-lab");
        report.add_test_suite(suite);
        crate::caller::write(path, report.to_string()?, 0o644)
    }
}

/// Prints the closing lines, and returns how many failed and how many were skipped.
pub fn summarise(outcomes: &[Outcome]) -> (usize, usize) {
    let (mut failed, mut reasons) = (0, std::collections::BTreeMap::<_, usize>::new());
    say!("");
    for outcome in outcomes {
        match &outcome.verdict {
            Verdict::Passed => {}
            Verdict::Skipped(reason) => *reasons.entry(reason).or_default() += 1,
            Verdict::Failed(_) => {
                failed += 1;
                say!("failed: {}", outcome.label);
            }
        }
    }
    reasons
        .iter()
        .for_each(|(reason, count)| say!("skipped {count}: {reason}"));
    let skipped: usize = reasons.values().sum();
    say!(
        "{} passed, {failed} failed, {skipped} skipped",
        outcomes.len() - failed - skipped
    );
    (failed, skipped)
}

pub fn announce_step(file: &Checked, index: usize) {
    if index == 0 {
        say!("\n{}", file.scenario.about);
    }
    let comment = file.comment(index);
    if !comment.is_empty() {
        say!("\n{comment}");
    }
    say!("{}", indent(&file.source(index)).trim_end());
}

pub fn step_done(said: &str, took: Duration) {
    said.lines().for_each(|line| say!("    | {line}"));
    if took.as_secs() > 0 {
        say!("    ({})", span(took));
    }
}

fn indent(text: &str) -> String {
    text.lines()
        .map(|line| {
            if line.is_empty() {
                "\n".into()
            } else {
                format!("  {line}\n")
            }
        })
        .collect()
}
