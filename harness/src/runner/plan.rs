//! Decides which scenarios run, in what order, and on which nodes. Does no I/O.

use std::collections::BTreeMap;
use std::str::FromStr;

use crate::scenario::Scenario;
use crate::scenario::load::ScenarioFile;

/// The command-line options that choose the scenarios and their order.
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

/// One of `count` equal parts of the selected scenarios.
#[derive(Debug, Clone, Copy)]
pub struct Shard {
    /// Which part, counting from 1.
    number: usize,
    count: usize,
}

impl Shard {
    const WHOLE: Self = Self {
        number: 1,
        count: 1,
    };
}

impl FromStr for Shard {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if let Some((number, count)) = text.split_once('/')
            && let Ok(number) = number.parse()
            && let Ok(count) = count.parse()
            && (1..=count).contains(&number)
        {
            return Ok(Self { number, count });
        }
        Err("expected I/N with I from 1 to N, such as 2/3")
    }
}

/// One run of one scenario.
#[derive(Debug)]
pub struct Entry<'a> {
    pub file: &'a ScenarioFile,
    /// The scenario's name in the report, with the round if there are several.
    pub label: String,
}

impl Selection {
    /// Returns the scenarios to run, in order, with an entry for each round of `--repeat`.
    pub fn plan<'a>(&self, files: &'a [ScenarioFile], seed: u64) -> Vec<Entry<'a>> {
        let shard = self.shard.unwrap_or(Shard::WHOLE);
        let mut selected: Vec<_> = files
            .iter()
            .filter(|file| self.matches_tags(&file.scenario))
            .skip(shard.number - 1)
            .step_by(shard.count)
            .collect();

        let rounds = self.repeat.unwrap_or(1);
        let mut random = fastrand::Rng::with_seed(seed);
        let mut plan = Vec::new();
        for round in 1..=rounds {
            if self.shuffle {
                random.shuffle(&mut selected);
            }
            for file in self.group_shared_scenarios(&selected) {
                let label = if rounds > 1 {
                    format!("{} #{round}", file.name())
                } else {
                    file.name()
                };
                plan.push(Entry { file, label });
            }
        }
        plan
    }

    fn matches_tags(&self, scenario: &Scenario) -> bool {
        let has_any_of = |tags: &[String]| scenario.tags.iter().any(|tag| tags.contains(tag));
        let wanted = self.tags.is_empty() || has_any_of(&self.tags);
        wanted && !has_any_of(&self.skip_tags)
    }

    /// Brings together the scenarios that can share the cluster, so that they run side by side. The
    /// group comes first, or with `--shuffle`, where the first of its members fell.
    fn group_shared_scenarios<'a>(&self, files: &[&'a ScenarioFile]) -> Vec<&'a ScenarioFile> {
        let (alone, shared): (Vec<&ScenarioFile>, Vec<&ScenarioFile>) =
            files.iter().partition(|file| file.requirements.alone);
        let position = if self.shuffle {
            let leading = files.iter().take_while(|file| file.requirements.alone);
            leading.count()
        } else {
            0
        };

        let (before, after) = alone.split_at(position);
        [before, &shared, after].concat()
    }
}

/// Maps each of a scenario's node names to one of the cluster's `nodes`, or returns `None` if there
/// are too few. A name that is a node's real name stands for that node. The other names take the
/// other nodes in order, starting at index `offset` and wrapping around.
pub fn assign_nodes(
    scenario: &Scenario,
    nodes: &[String],
    offset: usize,
) -> Option<BTreeMap<String, String>> {
    let names: Vec<_> = scenario.nodes.iter().map(|(name, _)| &name.value).collect();
    let mut free_nodes = nodes
        .iter()
        .cycle()
        .skip(offset % nodes.len().max(1))
        .take(nodes.len())
        .filter(|node| !names.contains(node));

    let mut assignment = BTreeMap::new();
    for &name in &names {
        let node = if nodes.contains(name) {
            name
        } else {
            free_nodes.next()?
        };
        assignment.insert(name.clone(), node.clone());
    }
    Some(assignment)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use rstest::rstest;

    use super::*;

    fn scenario_file(name: &str, header: &str) -> ScenarioFile {
        let text = format!("about: x\n{header}\nsteps: [claim: {{name: c, size: 1}}]");
        ScenarioFile::parse(name.as_ref(), text.as_bytes()).unwrap()
    }

    /// Plans five scenarios, `a` to `e`, and returns the labels of the plan joined together.
    fn planned_labels(selection: &Selection, seed: u64) -> String {
        let files = [
            scenario_file("a", "alone: true"),
            scenario_file("b", "tags: [x]"),
            scenario_file("c", "tags: [x, slow]"),
            scenario_file("d", "alone: true"),
            scenario_file("e", ""),
        ];
        let plan = selection.plan(&files, seed);
        plan.into_iter().map(|entry| entry.label).collect()
    }

    #[rstest]
    #[case::all(Selection::default(), "bcead")]
    #[case::by_tag(
        Selection {
            tags: vec!["x".into()],
            skip_tags: vec!["slow".into()],
            ..Selection::default()
        },
        "b"
    )]
    #[case::first_shard(Selection { shard: "1/2".parse().ok(), ..Selection::default() }, "cea")]
    #[case::second_shard(Selection { shard: "2/2".parse().ok(), ..Selection::default() }, "bd")]
    #[case::repeated(
        Selection { tags: vec!["slow".into()], repeat: Some(2), ..Selection::default() },
        "c #1c #2"
    )]
    fn scenarios_are_selected(#[case] selection: Selection, #[case] expected: &str) {
        assert_eq!(planned_labels(&selection, 0), expected);
    }

    #[test]
    fn the_seed_decides_the_shuffle() {
        let shuffled = Selection {
            shuffle: true,
            ..Selection::default()
        };
        let order_for = |seed| planned_labels(&shuffled, seed);

        let orders: BTreeSet<_> = (0..50).map(order_for).collect();
        assert!(orders.len() > 10);
        for order in &orders {
            assert_eq!(order.len(), 5);
            assert!("abcde".chars().all(|label| order.contains(label)));
        }
        assert_eq!(order_for(7), order_for(7));
    }

    #[rstest]
    #[case::from_the_offset("", 1, Some("a=n2"))]
    #[case::in_declared_order("nodes: {z: {}, a: {}}", 0, Some("a=n2 z=n1"))]
    #[case::real_name("nodes: {a: {}, n1: {}}", 0, Some("a=n2 n1=n1"))]
    #[case::too_few_nodes("nodes: {a: {}, b: {}, c: {}}", 0, None)]
    fn names_are_assigned_nodes(
        #[case] header: &str,
        #[case] offset: usize,
        #[case] expected: Option<&str>,
    ) {
        let scenario = scenario_file("x", header).scenario;
        let assignment = assign_nodes(&scenario, &["n1".into(), "n2".into()], offset);

        let description = assignment.map(|assignment| {
            let pairs: Vec<_> = assignment
                .iter()
                .map(|(name, node)| format!("{name}={node}"))
                .collect();
            pairs.join(" ")
        });
        assert_eq!(description.as_deref(), expected);
    }
}
