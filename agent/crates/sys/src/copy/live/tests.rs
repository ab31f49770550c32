//! Changes a tree at random between and during passes, and compares it with its copy.

use std::{fs, sync::atomic::AtomicU64};

use croft_model::testing::seeded;
use proptest::prelude::*;

use super::*;
use crate::copy::{
    compare,
    testing::{Trees, any_path, change},
};

impl Trees {
    fn copy(&self) -> LiveCopy<'_> {
        LiveCopy::new(&self.source, &self.target, false)
    }

    fn finish_and_compare(&self, mut copy: LiveCopy) {
        copy.catch_up(None).unwrap();
        copy.finish().unwrap();
        compare(&self.source, &self.target, &AtomicU64::new(0)).unwrap();
    }
}

/// Waits until the next pass trusts its copies of all that has changed so far.
fn settle() {
    clock::wait_until_past(SystemTime::now() + SETTLE_TIME);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 96, ..seeded() })]

    #[test]
    fn the_copy_equals_the_tree_whatever_changes_between_passes(
        rounds in prop::collection::vec(prop::collection::vec((0..14_u8, any_path(), any_path()), 0..24), 2..5),
    ) {
        let trees = Trees::new();
        let mut copy = trees.copy();

        for (round, changes) in rounds.iter().enumerate() {
            if round > 0 {
                copy.run_pass(Stage::Live).unwrap();
            }
            for (index, one) in changes.iter().enumerate() {
                change(&trees.path, one, round * 100 + index);
            }
            settle();
        }

        trees.finish_and_compare(copy);
    }
}

#[test]
fn two_directories_that_swap_their_names_are_both_copied_again() {
    let trees = Trees::with_twin_directories();
    settle();
    let mut copy = trees.copy();
    copy.converge().unwrap();

    change(&trees.path, &(7, "a".into(), "b".into()), 0);

    trees.finish_and_compare(copy);
}

#[test]
fn passes_go_on_while_directories_are_moved_under_them() {
    let trees = Trees::new();
    for index in 0..200 {
        let directory = trees.path.join(format!("{}/{}", index % 4, index % 20));
        fs::create_dir_all(&directory).unwrap();
        fs::write(directory.join(format!("file{index}")), format!("{index}")).unwrap();
    }
    settle();
    let mut copy = trees.copy();

    thread::scope(|scope| {
        let passes = scope.spawn(|| (0..6).try_for_each(|_| copy.run_pass(Stage::Live).map(drop)));
        for turn in (0..).take_while(|_| !passes.is_finished()) {
            let from = format!("{}/{}", turn % 4, turn % 20);
            let to = format!("{}/{}", (turn + 1) % 4, (turn + 5) % 20);
            change(&trees.path, &(7, from, to), 0);
            change(&trees.path, &(7, "0".into(), "1".into()), 0);
            change(&trees.path, &(7, "1".into(), "0".into()), 0);
        }
        passes.join().unwrap().unwrap();
    });

    trees.finish_and_compare(copy);
}

#[test]
fn the_last_pass_copies_only_what_has_changed() {
    let trees = Trees::new();
    for name in ["changed", "kept"] {
        fs::write(trees.path.join(name), "old").unwrap();
    }
    settle();
    let mut copy = trees.copy();
    copy.converge().unwrap();
    let copied_at = |name| Entry::at(&trees.target, name).unwrap().changed_at();
    let before = [copied_at(c"changed"), copied_at(c"kept")];

    fs::write(trees.path.join("changed"), "new").unwrap();
    trees.finish_and_compare(copy);

    assert!(copied_at(c"changed") > before[0]);
    assert_eq!(copied_at(c"kept"), before[1]);
}

#[test]
fn a_change_after_the_pods_have_stopped_fails_the_last_pass() {
    let trees = Trees::new();
    let stage = Stage::Last {
        still_since: clock::wait_until_past(SystemTime::now()),
        deadline: None,
    };
    fs::write(trees.path.join("late"), "data").unwrap();

    let error = trees.copy().run_pass(stage).unwrap_err();

    assert_eq!(error.kind(), pass::CHANGED);
    assert_eq!(error.to_string(), "\"late\": it has changed");
}

#[test]
fn the_last_pass_ends_at_its_deadline() {
    let outcome = Trees::new().copy().catch_up(Some(Instant::now()));

    assert!(matches!(outcome, Err(CatchUpError::TimedOut)));
}
