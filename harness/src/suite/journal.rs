//! Remembers on disk which scenarios have passed with a build, and how long each scenario takes.

use std::collections::BTreeMap;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::caller;
use crate::report::{Outcome, Verdict};
use crate::scenario::load::ScenarioFile;

/// The journal of one checkout.
pub struct Journal {
    path: PathBuf,
    content: Content,
    /// The hashes of the outside programs, each of which matters only to the scenarios that run it.
    pub programs: ProgramHashes,
}

/// The hash of each outside program, or an empty text for one that was not given.
#[derive(Default)]
pub struct ProgramHashes {
    pub csi_sanity: String,
    pub e2e_test: String,
    pub snapshot_controller: String,
}

#[derive(Default, Serialize, Deserialize)]
struct Content {
    /// The hash of everything that was under test when the scenarios in `passed` ran.
    build: String,
    /// The scenarios that have passed, by name.
    passed: BTreeMap<String, Pass>,
    /// How long each scenario took when it last passed with any build, by name.
    seconds: BTreeMap<String, u64>,
}

/// One scenario that has passed.
#[derive(Serialize, Deserialize)]
pub struct Pass {
    /// The hash of the scenario's file and programs. An edited scenario must run again.
    file_hash: String,
    /// How many of its faults were injected while the agent had work left to do.
    pub overlaps: usize,
}

impl Journal {
    /// Reads the journal at `path`, if there is one. What passed with another build is forgotten.
    pub fn open(path: &Path, build: String) -> Result<Self> {
        let mut content = match fs::read(path) {
            Ok(json) => serde_json::from_slice(&json)
                .with_context(|| format!("{} is damaged: delete it", path.display()))?,
            Err(error) if error.kind() == ErrorKind::NotFound => Content::default(),
            Err(error) => return Err(error).context(format!("reading {}", path.display())),
        };
        if content.build != build {
            content.build = build;
            content.passed.clear();
        }
        let path = path.into();
        let programs = ProgramHashes::default();
        Ok(Self {
            path,
            content,
            programs,
        })
    }

    /// Forgets every pass, and keeps the durations.
    pub fn forget_passes(&mut self) -> Result<()> {
        self.content.passed.clear();
        self.save()
    }

    /// Returns the pass of a scenario, if it has passed with this build as it is now written.
    pub fn pass_of(&self, file: &ScenarioFile) -> Option<&Pass> {
        let pass = self.content.passed.get(&file.name())?;
        (pass.file_hash == self.hash_of(file)).then_some(pass)
    }

    /// Returns how long a scenario took when it last passed.
    pub fn duration_of(&self, file: &ScenarioFile) -> Option<Duration> {
        let seconds = self.content.seconds.get(&file.name())?;
        Some(Duration::from_secs(*seconds))
    }

    /// Saves a scenario's outcome. Only a pass is remembered, so anything else runs again.
    pub fn record(&mut self, file: &ScenarioFile, outcome: &Outcome) -> Result<()> {
        if !matches!(outcome.verdict, Verdict::Passed) {
            return Ok(());
        }
        let pass = Pass {
            file_hash: self.hash_of(file),
            overlaps: outcome.overlaps,
        };
        self.content.passed.insert(file.name(), pass);
        let seconds = outcome.duration.as_secs();
        self.content.seconds.insert(file.name(), seconds);
        self.save()
    }

    /// Hashes a scenario's file, and the outside programs that the scenario runs.
    fn hash_of(&self, file: &ScenarioFile) -> String {
        let mut hash = file.hash();
        if file.requirements.csi_sanity {
            hash += &self.programs.csi_sanity;
        }
        if file.requirements.snapshots {
            hash += &self.programs.snapshot_controller;
        }
        if file.requirements.e2e_test {
            hash += &self.programs.e2e_test;
        }
        hash
    }

    /// Replaces the file in one step, so that a killed run leaves a whole journal.
    fn save(&self) -> Result<()> {
        let partial = self.path.with_extension("partial");
        caller::write(&partial, serde_json::to_vec_pretty(&self.content)?, 0o644)?;
        fs::rename(partial, &self.path)?;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    fn scenario(size: &str) -> ScenarioFile {
        let text = format!("about: x\nsteps: [claim: {{name: c, size: {size}}}]");
        ScenarioFile::parse("x.yaml".as_ref(), text.as_bytes()).unwrap()
    }

    fn outcome(verdict: Verdict) -> Outcome {
        Outcome {
            label: "x".into(),
            path: "x.yaml".into(),
            verdict,
            duration: Duration::from_secs(7),
            overlaps: 3,
        }
    }

    #[rstest]
    #[case::unchanged(Verdict::Passed, "build", "1Mi", Some(3))]
    #[case::another_build(Verdict::Passed, "other", "1Mi", None)]
    #[case::edited(Verdict::Passed, "build", "2Mi", None)]
    #[case::failed(Verdict::Failed(Box::default()), "build", "1Mi", None)]
    #[case::skipped(Verdict::Skipped("interrupted".into()), "build", "1Mi", None)]
    fn a_pass_counts_for_the_same_build_and_file(
        #[case] verdict: Verdict,
        #[case] build: &str,
        #[case] size: &str,
        #[case] expected_overlaps: Option<usize>,
    ) {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("journal.json");
        let mut journal = Journal::open(&path, "build".into()).unwrap();
        journal.record(&scenario("1Mi"), &outcome(verdict)).unwrap();

        let reopened = Journal::open(&path, build.into()).unwrap();

        let pass = reopened.pass_of(&scenario(size));
        assert_eq!(pass.map(|pass| pass.overlaps), expected_overlaps);
    }

    #[test]
    fn another_outside_program_undoes_only_the_passes_that_ran_it() {
        let dir = tempfile::tempdir().unwrap();
        let text = b"about: x\nsteps: [csi-sanity: {node: a}]";
        let with_program = ScenarioFile::parse("y.yaml".as_ref(), text).unwrap();
        let without = scenario("1Mi");
        let mut journal = Journal::open(&dir.path().join("journal.json"), "build".into()).unwrap();
        for file in [&with_program, &without] {
            journal.record(file, &outcome(Verdict::Passed)).unwrap();
        }

        journal.programs.csi_sanity = "other".into();

        assert!(journal.pass_of(&with_program).is_none());
        assert!(journal.pass_of(&without).is_some());
    }

    #[test]
    fn durations_outlast_the_build() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("journal.json");
        let file = scenario("1Mi");
        let mut journal = Journal::open(&path, "build".into()).unwrap();
        journal.record(&file, &outcome(Verdict::Passed)).unwrap();

        let reopened = Journal::open(&path, "other".into()).unwrap();

        assert_eq!(reopened.duration_of(&file), Some(Duration::from_secs(7)));
    }
}
