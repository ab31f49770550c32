//! `croft-lab soak`: random operations and faults, written out and run as ordinary scenarios.
//!
//! A model derives every step and expectation from the seed alone, so rerunning a scenario's file
//! replays it. A soak is divided into rounds. Each round is one scenario on one node, small enough
//! to read, and is followed by the audit. The last rounds move volumes between two nodes.
//!
//! The order of random draws decides what a seed means: adding, removing or moving a draw in these
//! modules changes the scenarios of every seed.

mod fault;
mod model;
mod moves;
mod round;
mod snapshot;
mod volume;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};

use self::fault::{Fault, FaultPicker};
use self::round::Round;
use crate::lab::Lab;
use crate::report::Verdict;
use crate::suite::{Part, Suite, Summary};

/// A soak has as many rounds as it takes to plan at most this many operations for each.
const OPERATIONS_PER_ROUND: usize = 225;
/// The operations that a fault needs around it in order to interrupt anything.
const MIN_OPERATIONS_PER_FAULT: usize = 10;
/// With this many faults, at least one must interrupt the agent's work, or the soak fails.
const MIN_FAULTS_TO_REQUIRE_OVERLAP: usize = 20;

/// The options of `croft-lab soak`.
#[derive(clap::Args)]
pub struct Soak {
    /// The least number of operations
    #[arg(long, value_name = "N", default_value_t = 2000)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    operations: u32,
    /// The number of faults among them
    #[arg(long, value_name = "N", default_value_t = 100)]
    faults: u32,
    /// The number of moves between nodes, most with a fault [default: a tenth of --faults, rounded down]
    #[arg(long, value_name = "N")]
    #[arg(value_parser = clap::value_parser!(u32).range(..=100_000))]
    moves: Option<u32>,
    #[command(flatten)]
    pub suite: Suite,
}

/// The rounds of a soak, written out as scenarios.
pub struct Rounds {
    rounds: Vec<Round>,
    /// How many of `rounds`, from the first, mix operations. The others only move volumes.
    mixed_rounds: usize,
    /// The file of each round.
    pub paths: Vec<PathBuf>,
}

impl Soak {
    /// Generates the rounds, runs them, and prints how much they covered.
    pub async fn run(&self, lab: &Lab) -> Result<ExitCode> {
        let rounds = self.generate(lab)?;
        let part = Part::load(&rounds.paths)?.by_node();
        let summary = self.suite.run(lab, &[part], None).await?;
        Ok(rounds.report(&summary))
    }

    /// Generates the rounds, and writes their scenarios.
    pub fn generate(&self, lab: &Lab) -> Result<Rounds> {
        let seed = self.suite.seed();
        let mut rounds =
            generate_rounds(seed, self.operations.try_into()?, self.faults.try_into()?)?;
        let mixed_rounds = rounds.len();
        let move_count = self.moves.unwrap_or(self.faults / 10);
        rounds.extend(moves::generate_rounds(seed, move_count.try_into()?));

        let digits = rounds.len().to_string().len();
        let files = rounds
            .iter()
            .zip(1..)
            .map(|(round, number)| (format!("round-{number:0digits$}"), round.yaml.clone()));
        let paths = lab.generate(&format!("soak/seed-{seed}"), files)?;
        Ok(Rounds {
            rounds,
            mixed_rounds,
            paths,
        })
    }
}

impl Rounds {
    /// Prints how much the rounds covered in a run, and returns the exit status for that run.
    pub fn report(&self, summary: &Summary) -> ExitCode {
        let mut operations = 0;
        let mut faults = 0;
        let mut overlaps = 0;
        // A fault during a move always interrupts it, and is not counted as an overlap.
        let mut possible_overlaps = 0;
        for outcome in &summary.outcomes {
            let Some(index) = self.paths.iter().position(|path| *path == outcome.path) else {
                continue;
            };
            overlaps += outcome.overlaps;
            if matches!(outcome.verdict, Verdict::Passed) {
                operations += self.rounds[index].operations;
                faults += self.rounds[index].faults;
                if index < self.mixed_rounds {
                    possible_overlaps += self.rounds[index].faults;
                }
            }
        }
        // The run ended before any round had anything to show.
        if operations == 0 && overlaps == 0 {
            return summary.status;
        }
        outln!("The rounds that passed had {operations} operations and {faults} faults.");
        outln!(
            "In all rounds, {overlaps} faults found a volume still to be made, grown or deleted."
        );

        if overlaps == 0 && possible_overlaps >= MIN_FAULTS_TO_REQUIRE_OVERLAP {
            outln!("No fault interrupted any work, so this soak proves little.");
            return ExitCode::FAILURE;
        }
        summary.status
    }
}

/// Generates the rounds of a soak, which depend on the arguments alone.
fn generate_rounds(seed: u64, operations: usize, faults: usize) -> Result<Vec<Round>> {
    let max_faults = operations / MIN_OPERATIONS_PER_FAULT;
    ensure!(
        faults <= max_faults,
        "{operations} operations have room for {max_faults} faults: \
         lower --faults or raise --operations"
    );

    let mut rng = fastrand::Rng::with_seed(seed);
    let mut picker = FaultPicker::default();
    let mut unassigned_faults: Vec<_> = (0..faults).map(|_| picker.pick(&mut rng)).collect();
    // A round with an API outage needs the whole cluster to itself. Sorting the outages to the end
    // puts them in as few rounds as possible.
    unassigned_faults.sort_by_key(|fault| *fault == Fault::ApiOutage);

    let round_count = operations.div_ceil(OPERATIONS_PER_ROUND);
    let mut rounds = Vec::new();
    for index in 0..round_count {
        let round_operations = even_share(operations, round_count, index);
        let fault_count = even_share(faults, round_count, index);
        let round_faults: Vec<_> = unassigned_faults.drain(..fault_count).collect();
        rounds.push(Round::generate(rng.fork(), round_operations, &round_faults));
    }
    Ok(rounds)
}

/// Divides `total` into `parts` nearly equal shares, and returns the share at `index`.
fn even_share(total: usize, parts: usize, index: usize) -> usize {
    total * (index + 1) / parts - total * index / parts
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;
    use crate::scenario::load::ScenarioFile;

    /// Returns the scenario files of all rounds, concatenated.
    fn soak_yaml(seed: u64, operations: usize, faults: usize) -> String {
        let rounds = generate_rounds(seed, operations, faults).unwrap();
        rounds.into_iter().map(|round| round.yaml).collect()
    }

    #[rstest]
    #[case(1, 0)]
    #[case(10, 1)]
    #[case(225, 22)]
    #[case(501, 7)]
    fn rounds_are_valid_scenarios_with_the_requested_totals(
        #[case] operations: usize,
        #[case] faults: usize,
    ) {
        for seed in 0..4 {
            let rounds = generate_rounds(seed, operations, faults).unwrap();
            for round in &rounds {
                ScenarioFile::parse("round.yaml".as_ref(), round.yaml.as_bytes()).unwrap();
            }

            let total_operations: usize = rounds.iter().map(|round| round.operations).sum();
            let total_faults: usize = rounds.iter().map(|round| round.faults).sum();
            assert!(total_operations >= operations);
            assert_eq!(total_faults, faults);
        }
    }

    #[test]
    fn the_seed_determines_the_scenarios() {
        assert_eq!(soak_yaml(7, 300, 10), soak_yaml(7, 300, 10));
        assert_ne!(soak_yaml(7, 300, 10), soak_yaml(8, 300, 10));
    }

    #[test]
    fn a_full_soak_has_every_operation_and_every_fault() {
        let operations = [
            "- claim:",
            "- write:",
            "- verify:",
            "- resize:",
            "- delete:",
            "- pod:",
            "volume-of:",
            "ENOSPC",
        ];
        let faults = [
            "- kill-agent:",
            "- power-cut:",
            "- stop-api:",
            "- cut-network:",
            "- restart-kubelet:",
            "- drop-connections:",
            "- hold-requests:",
            "fallocate",
        ];
        let kinds = ["block: true", "class: isolated", "from:"];

        let yaml = soak_yaml(0, 2000, 100);
        for pattern in operations.iter().chain(&faults).chain(&kinds) {
            assert!(yaml.matches(pattern).count() >= 5, "{pattern}");
        }
    }

    #[test]
    fn more_faults_than_fit_are_refused() {
        let result = generate_rounds(0, 50, 6);
        assert!(result.is_err_and(|error| error.to_string().contains("room for 5 faults")));
    }
}
