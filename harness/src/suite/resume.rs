//! A run that leaves out what has passed before, records each new pass, and shows its progress.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use super::estimate::Estimate;
use super::journal::Journal;
use crate::report::{Outcome, Verdict};
use crate::runner::plan::Entry;
use crate::scenario::load::ScenarioFile;

// How long a scenario takes on emulated nodes, for one that has never passed in this checkout.
const GUESS_FOR_SLOW: Duration = Duration::from_secs(75);
const GUESS_FOR_OTHERS: Duration = Duration::from_secs(30);
const GUESS_FOR_EACH_STEP: Duration = Duration::from_secs(1);

/// The state of a run that can be resumed.
pub struct Resumable<'a> {
    journal: Journal,
    estimate: Estimate,
    /// The scenarios to run, each with the time that it should add to the run.
    pending: BTreeMap<PathBuf, (&'a ScenarioFile, Duration)>,
    /// An outcome for each scenario that an earlier run has passed.
    pub earlier_passes: Vec<Outcome>,
    /// When the first scenario started. Starting the lab says nothing about the scenarios' pace.
    started: Option<Instant>,
}

impl<'a> Resumable<'a> {
    /// Starts a run with no scenario.
    pub fn new(journal: Journal) -> Self {
        Self {
            journal,
            estimate: Estimate::default(),
            pending: BTreeMap::new(),
            earlier_passes: Vec::new(),
            started: None,
        }
    }

    /// Adds a scenario that shares its time with others, `concurrency` in all. Returns false if it
    /// has passed, and so need not run.
    pub fn add(&mut self, entry: &Entry<'a>, concurrency: u32) -> bool {
        let file = entry.file;
        let duration = self
            .journal
            .duration_of(file)
            .unwrap_or(guess_duration(file));

        if let Some(pass) = self.journal.pass_of(file) {
            self.estimate.add_passed();
            self.earlier_passes.push(Outcome {
                label: entry.label.clone(),
                path: file.path.clone(),
                verdict: Verdict::Passed,
                duration,
                overlaps: pass.overlaps,
            });
            return false;
        }

        let cost = duration / concurrency;
        self.estimate.add_pending(cost);
        self.pending.insert(file.path.clone(), (file, cost));
        true
    }

    /// Notes that scenarios are about to run.
    pub fn start_clock(&mut self) {
        self.started.get_or_insert_with(Instant::now);
    }

    /// Saves a scenario's outcome, and prints the progress if the scenario ran.
    pub fn record(&mut self, outcome: &Outcome) {
        let Some((file, cost)) = self.pending.remove(&outcome.path) else {
            return;
        };
        if let Err(error) = self.journal.record(file, outcome) {
            errln!("lab: {} will run again next time: {error:#}", outcome.label);
        }

        self.estimate.finish(cost);
        if !matches!(outcome.verdict, Verdict::Skipped(_)) {
            self.print_progress();
        }
    }

    /// Prints how many scenarios are done, and the time left.
    pub fn print_progress(&self) {
        let elapsed = self.started.map(|started| started.elapsed());
        errln!(
            "lab: {}",
            self.estimate.describe(elapsed.unwrap_or_default())
        );
    }
}

fn guess_duration(file: &ScenarioFile) -> Duration {
    let scenario = &file.scenario;
    let by_tag = if scenario.tags.iter().any(|tag| tag == "slow") {
        GUESS_FOR_SLOW
    } else {
        GUESS_FOR_OTHERS
    };
    // A round of a soak has no tag, and hundreds of steps.
    let steps = u32::try_from(scenario.steps.len()).unwrap_or(u32::MAX);
    by_tag.max(GUESS_FOR_EACH_STEP * steps)
}
