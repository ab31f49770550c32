//! Which scenarios run, in what order, and on which nodes. Pure.

use std::collections::BTreeMap;
use std::str::FromStr;

use crate::scenario::Scenario;
use crate::scenario::load::Checked;

#[derive(Debug, Clone, Default, clap::Args)]
pub struct Selection {
    /// Runs only scenarios with one of these tags
    #[arg(long = "tag", value_name = "TAG")]
    pub tags: Vec<String>,
    /// Leaves out scenarios with any of these tags
    #[arg(long = "skip-tag", value_name = "TAG")]
    pub skip_tags: Vec<String>,
    /// Runs one part of the scenarios, such as 2/3
    #[arg(long, value_name = "I/N")]
    pub shard: Option<Shard>,
    /// Runs them this many times [default: 1]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=10_000))]
    pub repeat: Option<u32>,
    /// Runs them in an order that --seed decides
    #[arg(long)]
    pub shuffle: bool,
}

#[derive(Debug, Clone, Copy)]
pub struct Shard {
    index: usize,
    of: usize,
}

impl FromStr for Shard {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let numbers = text
            .split_once('/')
            .and_then(|(index, of)| Some((index.parse().ok()?, of.parse().ok()?)));
        let shard = numbers
            .map(|(index, of)| Self { index, of })
            .filter(|shard| (1..=shard.of).contains(&shard.index));
        shard.ok_or("expected I/N with I from 1 to N, such as 2/3")
    }
}

#[derive(Debug)]
pub struct Entry<'a> {
    pub file: &'a Checked,
    /// Its name, with the round if there are several.
    pub label: String,
}

impl Selection {
    pub fn plan<'a>(&self, files: &'a [Checked], seed: u64) -> Vec<Entry<'a>> {
        let tagged = |file: &Checked, tags: &[String]| {
            file.scenario.tags.iter().any(|tag| tags.contains(tag))
        };
        let wanted = files.iter().filter(|file| {
            (self.tags.is_empty() || tagged(file, &self.tags)) && !tagged(file, &self.skip_tags)
        });
        let Shard { index, of } = self.shard.unwrap_or(Shard { index: 1, of: 1 });
        let mut chosen: Vec<_> = wanted.skip(index - 1).step_by(of).collect();

        let (rounds, mut random, mut plan) = (
            self.repeat.unwrap_or(1),
            fastrand::Rng::with_seed(seed),
            Vec::new(),
        );
        for round in 1..=rounds {
            if self.shuffle {
                random.shuffle(&mut chosen);
            }
            // Those that can share the cluster stay together, where the first of them fell.
            let (mut order, shared): (Vec<&Checked>, Vec<&Checked>) =
                chosen.iter().partition(|file| file.requirements.alone);
            let first = if self.shuffle {
                chosen
                    .iter()
                    .take_while(|file| file.requirements.alone)
                    .count()
            } else {
                0
            };
            order.splice(first..first, shared);
            let label = |file: &Checked| {
                if rounds > 1 {
                    format!("{} #{round}", file.name())
                } else {
                    file.name()
                }
            };
            plan.extend(order.into_iter().map(|file| Entry {
                file,
                label: label(file),
            }));
        }
        plan
    }
}

/// The cluster's node for each of a scenario's, if there are enough. A name that is a node's own
/// stands for that node. The rest take the other nodes in order, from the one at `turn` on.
pub fn cast(
    scenario: &Scenario,
    nodes: &[String],
    turn: usize,
) -> Option<BTreeMap<String, String>> {
    let names: Vec<_> = scenario.nodes.iter().map(|(name, _)| &name.value).collect();
    let mut free = nodes
        .iter()
        .cycle()
        .skip(turn % nodes.len().max(1))
        .take(nodes.len())
        .filter(|node| !names.contains(node));
    let part = |name: &&String| {
        Some((
            (*name).clone(),
            if nodes.contains(name) {
                *name
            } else {
                free.next()?
            }
            .clone(),
        ))
    };
    names.iter().map(part).collect()
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    fn file(name: &str, header: &str) -> Checked {
        let text = format!("about: x\n{header}\nsteps: [claim: {{name: c, size: 1}}]");
        Checked::parse(name.as_ref(), text.as_bytes()).unwrap()
    }

    fn labels(selection: &Selection, seed: u64) -> String {
        let files = [
            file("a", "alone: true"),
            file("b", "tags: [x]"),
            file("c", "tags: [x, slow]"),
            file("d", "alone: true"),
            file("e", ""),
        ];
        selection
            .plan(&files, seed)
            .iter()
            .map(|entry| entry.label.clone())
            .collect()
    }

    #[rstest]
    #[case(Selection::default(), "bcead")]
    #[case(Selection { tags: vec!["x".into()], skip_tags: vec!["slow".into()], ..Selection::default() }, "b")]
    #[case(Selection { shard: "1/2".parse().ok(), ..Selection::default() }, "cea")]
    #[case(Selection { shard: "2/2".parse().ok(), ..Selection::default() }, "bd")]
    #[case(Selection { tags: vec!["slow".into()], repeat: Some(2), ..Selection::default() }, "c #1c #2")]
    fn scenarios_are_selected(#[case] selection: Selection, #[case] expected: &str) {
        assert_eq!(labels(&selection, 0), expected);
    }

    #[test]
    fn the_seed_decides_the_shuffle() {
        let shuffled = Selection {
            shuffle: true,
            ..Selection::default()
        };
        let orders: std::collections::BTreeSet<_> =
            (0..50).map(|seed| labels(&shuffled, seed)).collect();
        assert!(
            orders.len() > 10
                && orders
                    .iter()
                    .all(|order| order.len() == 5 && "abcde".chars().all(|c| order.contains(c)))
        );
        assert_eq!(labels(&shuffled, 7), labels(&shuffled, 7));
    }

    #[rstest]
    #[case("", 1, Some("a=n2"))]
    #[case("nodes: {z: {}, a: {}}", 0, Some("a=n2 z=n1"))]
    #[case("nodes: {a: {}, n1: {}}", 0, Some("a=n2 n1=n1"))]
    #[case("nodes: {a: {}, b: {}, c: {}}", 0, None)]
    fn names_are_given_nodes(
        #[case] header: &str,
        #[case] turn: usize,
        #[case] expected: Option<&str>,
    ) {
        let cast = cast(
            &file("x", header).scenario,
            &["n1".into(), "n2".into()],
            turn,
        );
        let said = cast.map(|cast| {
            cast.iter()
                .map(|(name, node)| format!("{name}={node}"))
                .collect::<Vec<_>>()
                .join(" ")
        });
        assert_eq!(said.as_deref(), expected);
    }
}
