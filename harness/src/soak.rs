//! `croft-lab soak`: random operations and faults, written out as ordinary scenarios.
//!
//! The model works out what must hold from the seed alone, so the file that ran is the file that replays it.
//! A soak comes in rounds, each a scenario on one node that is small enough to read, and each followed by the audit.

mod model;
mod round;

use std::process::ExitCode;

use anyhow::{Result, ensure};

use self::round::{Deck, Fault, Round};
use crate::lab::Lab;
use crate::suite::Suite;

const OPERATIONS_IN_A_ROUND: usize = 225;
/// Those that a fault needs around it in order to interrupt anything.
const OPERATIONS_FOR_A_FAULT: usize = 10;
const FAULTS_SURE_TO_OVERLAP: usize = 20;

#[derive(clap::Args)]
pub struct Soak {
    /// The least number of operations
    #[arg(long, value_name = "N", default_value_t = 2000, value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    operations: u32,
    /// The number of faults among them
    #[arg(long, value_name = "N", default_value_t = 100)]
    faults: u32,
    #[command(flatten)]
    suite: Suite,
}

impl Soak {
    pub async fn run(&self, lab: &Lab) -> Result<ExitCode> {
        let seed = self.suite.seed();
        let rounds = rounds(seed, self.operations.try_into()?, self.faults.try_into()?)?;
        let width = rounds.len().to_string().len();
        let files = rounds
            .iter()
            .zip(1..)
            .map(|(round, number)| (format!("round-{number:0width$}"), round.text.clone()));
        let paths = lab.generate(&format!("soak/seed-{seed}"), files)?;
        let summary = self.suite.by_node().run(lab, &paths).await?;

        let passed = || {
            summary
                .passed
                .iter()
                .filter_map(|file| rounds.get(paths.iter().position(|path| path == file)?))
        };
        let (operations, faults): (usize, usize) = (
            passed().map(|round| round.operations).sum(),
            passed().map(|round| round.faults).sum(),
        );
        say!("The rounds that passed had {operations} operations and {faults} faults.");
        say!(
            "In all rounds, {} faults found a volume still to be made, grown or deleted.",
            summary.overlaps
        );
        if summary.overlaps == 0 && faults >= FAULTS_SURE_TO_OVERLAP {
            say!("No fault interrupted any work, so this soak proves little.");
            return Ok(ExitCode::FAILURE);
        }
        Ok(summary.status)
    }
}

/// Pure.
fn rounds(seed: u64, operations: usize, faults: usize) -> Result<Vec<Round>> {
    let most = operations / OPERATIONS_FOR_A_FAULT;
    ensure!(
        faults <= most,
        "{operations} operations have room for {most} faults: lower --faults or raise --operations"
    );
    let (mut random, mut deck) = (fastrand::Rng::with_seed(seed), Deck::default());
    let count = operations.div_ceil(OPERATIONS_IN_A_ROUND);
    let mut dealt: Vec<_> = (0..faults).map(|_| deck.draw(&mut random)).collect();
    // A round with one of these has the whole cluster to itself, so there should be few such rounds.
    dealt.sort_by_key(|fault| *fault == Fault::ApiOutage);
    let round = |index| {
        let faults: Vec<_> = dealt.drain(..share(faults, count, index)).collect();
        Round::new(random.fork(), share(operations, count, index), &faults)
    };
    Ok((0..count).map(round).collect())
}

/// One of `parts` nearly equal shares that add up to `total`.
fn share(total: usize, parts: usize, index: usize) -> usize {
    total * (index + 1) / parts - total * index / parts
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;
    use crate::scenario::load::Checked;

    fn text(seed: u64, operations: usize, faults: usize) -> String {
        rounds(seed, operations, faults)
            .unwrap()
            .into_iter()
            .map(|round| round.text)
            .collect()
    }

    #[rstest]
    fn every_round_is_a_sound_scenario_and_none_falls_short(
        #[values((1, 0), (10, 1), (225, 22), (501, 7))] size: (usize, usize),
    ) {
        for seed in 0..4 {
            let rounds = rounds(seed, size.0, size.1).unwrap();
            for round in &rounds {
                Checked::parse("round.yaml".as_ref(), round.text.as_bytes()).unwrap();
            }
            assert!(rounds.iter().map(|round| round.operations).sum::<usize>() >= size.0);
            assert_eq!(
                rounds.iter().map(|round| round.faults).sum::<usize>(),
                size.1
            );
        }
    }

    #[test]
    fn the_seed_alone_decides() {
        assert_eq!(text(7, 300, 10), text(7, 300, 10));
        assert_ne!(text(7, 300, 10), text(8, 300, 10));
    }

    #[test]
    fn a_full_soak_has_every_operation_and_every_fault() {
        let text = text(0, 2000, 100);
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
        ];
        let kinds = ["block: true", "class: isolated", "from:"];
        for words in operations.iter().chain(&faults).chain(&kinds) {
            assert!(text.matches(words).count() >= 5, "{words}");
        }
    }

    #[test]
    fn more_faults_than_fit_are_refused() {
        assert!(
            rounds(0, 50, 6).is_err_and(|error| error.to_string().contains("room for 5 faults"))
        );
    }
}
