//! Counts the specs in the JSON report that e2e.test writes.

use std::fmt;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

/// The text at the start of each spec that e2e.test derives from a driver definition.
pub const PREFIX: &str = "External Storage";

/// Returns the text that the names of a suite's specs hold. The suite follows a bracketed tag.
pub fn suite_marker(suite: &str) -> String {
    format!("] {suite} ")
}

/// What became of some specs.
#[derive(Debug, Default)]
pub struct Tally {
    pub passed: usize,
    /// Two lines for each spec that failed: its name, and the start of its error.
    pub failures: Vec<String>,
    /// The specs that found that they do not apply to the driver.
    skipped: usize,
    /// The specs that were left out.
    not_run: usize,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Report {
    spec_reports: Option<Vec<Spec>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Spec {
    container_hierarchy_texts: Option<Vec<String>>,
    leaf_node_text: String,
    state: String,
    /// The error, or the reason that a spec gave for skipping itself.
    failure: Option<Failure>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Failure {
    message: String,
}

impl Spec {
    fn name(&self) -> String {
        let containers = self
            .container_hierarchy_texts
            .as_deref()
            .unwrap_or_default();
        format!("{} {}", containers.join(" "), self.leaf_node_text)
    }
}

impl Tally {
    /// Counts the specs of one suite. The report also lists all other specs, as skipped.
    pub fn of_suite(json: &[u8], suite: &str) -> Result<Self> {
        let reports: Vec<Report> =
            serde_json::from_slice(json).context("reading the report of e2e.test")?;
        let marker = suite_marker(suite);
        let specs: Vec<_> = reports
            .into_iter()
            .flat_map(|report| report.spec_reports.unwrap_or_default())
            .filter(|spec| spec.name().contains(PREFIX) && spec.name().contains(&marker))
            .collect();
        ensure!(!specs.is_empty(), "e2e.test has no storage suite `{suite}`");

        let mut tally = Self::default();
        for spec in specs {
            match (spec.state.as_str(), &spec.failure) {
                ("passed", _) => tally.passed += 1,
                ("skipped", Some(_)) => tally.skipped += 1,
                ("skipped" | "pending", _) => tally.not_run += 1,
                (state, failure) => {
                    let message = failure.as_ref().map_or(state, |failure| &failure.message);
                    let first_line = message.lines().next().unwrap_or(state);
                    let name = spec.name();
                    tally
                        .failures
                        .push(format!("spec      {name}\n          {first_line}"));
                }
            }
        }
        Ok(tally)
    }

    pub fn add(&mut self, other: Self) {
        self.passed += other.passed;
        self.failures.extend(other.failures);
        self.skipped += other.skipped;
        self.not_run += other.not_run;
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(
            formatter,
            "{} specs passed, {} failed, {} skipped, {} not run",
            self.passed,
            self.failures.len(),
            self.skipped,
            self.not_run
        )
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn spec(suite: &str, state: &str, message: Option<&str>) -> Value {
        json!({
            "ContainerHierarchyTexts": ["External Storage [Driver: d]", format!("[Testpattern: p] {suite}")],
            "LeafNodeText": "works",
            "State": state,
            "Failure": message.map(|message| json!({ "Message": message })),
        })
    }

    fn report() -> Vec<u8> {
        let specs = [
            spec("volumes", "passed", None),
            spec("volumes", "skipped", Some("the driver lacks it")),
            spec("volumes", "skipped", Some("the driver lacks it too")),
            spec("volumes", "skipped", None),
            spec("volumes", "timedout", Some("no pod\ndetails")),
            spec("volumes-too", "skipped", None),
            json!({ "ContainerHierarchyTexts": null, "LeafNodeText": "", "State": "passed" }),
        ];
        json!([{ "SpecReports": specs }]).to_string().into_bytes()
    }

    #[test]
    fn only_the_suites_own_specs_are_counted() {
        let tally = Tally::of_suite(&report(), "volumes").unwrap();

        assert_eq!(
            tally.to_string(),
            "1 specs passed, 1 failed, 2 skipped, 1 not run"
        );
        assert!(tally.failures[0].ends_with("volumes works\n          no pod"));
    }

    #[test]
    fn a_misspelt_suite_is_an_error() {
        let error = Tally::of_suite(&report(), "volume").unwrap_err();

        assert_eq!(error.to_string(), "e2e.test has no storage suite `volume`");
    }
}
