//! The crash matrix: a scenario for each crash point that the agent lists, and for each way of crashing there.

use std::collections::BTreeSet;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use crate::lab::Lab;
use crate::process::{self, command};
use crate::scenario::is_point;
use crate::suite::Suite;

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Point {
    name: String,
    operation: Operation,
    /// It follows a write to disk, which a power cut could lose.
    after_write: bool,
    /// The kinds of volume whose operation passes it.
    kinds: Vec<Kind>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Kind {
    Directory,
    Block,
    #[serde(rename = "image")]
    Isolated,
}

impl Kind {
    /// What the words in capitals stand for in a template that serves several kinds.
    fn words(self) -> [(&'static str, &'static str); 7] {
        let (block, isolated) = (self == Self::Block, self == Self::Isolated);
        [
            ("ISOLATION", if isolated { "image" } else { "none" }),
            ("BLOCK", if block { "true" } else { "false" }),
            ("SMALL", if isolated { "300Mi" } else { "4Mi" }),
            ("LARGE", if isolated { "400Mi" } else { "8Mi" }),
            (", ON_NODE", if block { "" } else { ", path: kept" }),
            (
                "IN_POD",
                if block {
                    "path: /dev/data"
                } else {
                    "path: /data/kept"
                },
            ),
            (
                "USE",
                if block {
                    "devices: { /dev/data: data }"
                } else {
                    "mounts: { /data: data }"
                },
            ),
        ]
    }
}

#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Operation {
    Create,
    Expand,
    Publish,
    Unpublish,
    Delete,
    Clean,
    Clone,
}

impl Operation {
    /// Its plain path, with a line each for where the point is armed and where the crash comes. `CELL` is
    /// the name of the scenario. A comment that starts with the name of a kind is a step for that kind.
    fn template(self, kind: Kind) -> Option<&'static str> {
        Some(match (self, kind) {
            (Self::Create, Kind::Directory) => include_str!("matrix/create.yaml"),
            (Self::Create, _) => include_str!("matrix/create-file.yaml"),
            (Self::Expand, Kind::Directory) => include_str!("matrix/expand.yaml"),
            (Self::Expand, _) => include_str!("matrix/expand-file.yaml"),
            (Self::Publish, Kind::Directory) => include_str!("matrix/publish.yaml"),
            (Self::Publish, _) => include_str!("matrix/publish-file.yaml"),
            (Self::Unpublish, Kind::Directory) => include_str!("matrix/unpublish.yaml"),
            (Self::Unpublish, _) => include_str!("matrix/unpublish-file.yaml"),
            (Self::Delete, Kind::Directory) => include_str!("matrix/delete.yaml"),
            (Self::Delete, _) => include_str!("matrix/delete-file.yaml"),
            (Self::Clean, Kind::Directory) => include_str!("matrix/clean.yaml"),
            (Self::Clean, Kind::Block) => include_str!("matrix/clean-device.yaml"),
            (Self::Clean, Kind::Isolated) => return None,
            (Self::Clone, _) => include_str!("matrix/clone.yaml"),
        })
    }
}

pub async fn run(lab: &Lab, suite: &Suite) -> Result<ExitCode> {
    let list = process::run(&mut command(lab.agent_binary(), ["crash-points"])).await;
    let cells =
        cells(&list.context("asking the agent, which `just build` builds, for its crash points")?)?;
    Ok(suite
        .by_node()
        .run(lab, &lab.generate("matrix", cells.into_iter())?)
        .await?
        .status)
}

/// The name and the text of each scenario. Pure.
fn cells(list: &str) -> Result<Vec<(String, String)>> {
    let points: Vec<Point> =
        serde_json::from_str(list).context("reading the agent's crash points")?;
    ensure!(!points.is_empty(), "the agent lists no crash point");
    let (mut cells, mut names) = (Vec::new(), BTreeSet::new());
    for point @ Point { name, kinds, .. } in &points {
        ensure!(
            is_point(name),
            "the crash point {name:?} has a name that no file can have"
        );
        ensure!(
            names.insert(name),
            "the agent lists the crash point {name} twice"
        );
        ensure!(
            !kinds.is_empty(),
            "the crash point {name} is for no kind of volume"
        );
        for kind in kinds {
            cells.extend(point.cells(*kind)?);
        }
    }
    Ok(cells)
}

impl Point {
    fn cells(&self, kind: Kind) -> Result<Vec<(String, String)>> {
        let Self {
            name,
            operation,
            after_write,
            ..
        } = self;
        let (verb, noun) = (
            format!("{operation:?}").to_lowercase(),
            format!("{kind:?}").to_lowercase(),
        );
        let template = operation
            .template(kind)
            .with_context(|| format!("no scenario can {verb} {noun} volumes"))?;
        let template = template.replace(&format!("# {noun}: "), "");
        let template = kind.words().iter().fold(template, |text, (word, meaning)| {
            text.replace(word, meaning)
        });

        let arm = format!("- arm-crash: {{ node: a, point: '{name}' }}");
        let kill = ("kill", format!("- kill-agent: {{ node: a, at: '{name}' }}"));
        let cut = (
            "power-cut",
            format!("- power-cut: {{ node: a, at: '{name}' }}\n  - power-on: {{ node: a }}"),
        );
        let cell = |(crash, steps): (&str, String)| {
            let cell = if kind == Kind::Directory {
                format!("{name}-{crash}")
            } else {
                format!("{name}-{noun}-{crash}")
            };
            let body = template
                .replace("CELL", &cell)
                .replace("# ARM", &arm)
                .replace("# CRASH", &steps);
            let about = format!(
                "After a {crash} at {name}, the operation completes and nothing is lost or leaked."
            );
            (
                cell,
                format!("about: {about}\ntags: [{verb}, {noun}, {crash}]\n{body}"),
            )
        };
        Ok([kill]
            .into_iter()
            .chain(after_write.then_some(cut))
            .map(cell)
            .collect())
    }
}

#[cfg(test)]
mod tests {
    use rstest::rstest;
    use serde_json::{Value, json};

    use super::*;
    use crate::scenario::load::Checked;
    use crate::scenario::step::Step;

    fn point(name: &str, operation: &str, after_write: bool) -> Value {
        json!({ "name": name, "operation": operation, "afterWrite": after_write, "kinds": ["directory"] })
    }

    fn for_kinds(operation: &str, kinds: &[&str]) -> Value {
        json!([{ "name": "x", "operation": operation, "afterWrite": false, "kinds": kinds }])
    }

    #[rstest]
    fn each_kind_gets_a_cell_of_its_own(
        #[values("create", "expand", "publish", "unpublish", "delete", "clone")] operation: &str,
    ) {
        let describe = |(name, text): &(String, String)| {
            let scenario = Checked::parse(name.as_ref(), text.as_bytes())
                .unwrap()
                .scenario;
            let block = scenario
                .steps
                .iter()
                .any(|step| matches!(&step.value, Step::Claim(claim) if claim.block));
            format!(
                "{name} {} {block} {}",
                scenario.tags[1],
                text.contains("isolation: image")
            )
        };
        let cells =
            cells(&for_kinds(operation, &["directory", "block", "image"]).to_string()).unwrap();
        assert_eq!(
            cells.iter().map(describe).collect::<Vec<_>>(),
            [
                "x-kill directory false false",
                "x-block-kill block true false",
                "x-isolated-kill isolated false true"
            ]
        );
    }

    #[rstest]
    fn each_point_gets_a_kill_and_each_write_a_power_cut(
        #[values("create", "expand", "publish", "unpublish", "delete", "clean", "clone")] operation: &str,
    ) {
        let list = json!([
            point("read", operation, false),
            point("wrote", operation, true)
        ]);
        let crash = |(name, text): &(String, String)| {
            let file = Checked::parse(name.as_ref(), text.as_bytes()).unwrap();
            let crashes = file
                .scenario
                .steps
                .iter()
                .filter_map(|step| match &step.value {
                    Step::KillAgent(kill) => Some(format!("kill at {}", kill.at.as_deref()?)),
                    Step::PowerCut(cut) => Some(format!("cut at {}", cut.at.as_deref()?)),
                    _ => None,
                });
            crashes.collect::<String>()
        };
        let crashes: Vec<_> = cells(&list.to_string())
            .unwrap()
            .iter()
            .map(crash)
            .collect();
        assert_eq!(crashes, ["kill at read", "kill at wrote", "cut at wrote"]);
    }

    #[rstest]
    #[case(json!([]), "lists no crash point")]
    #[case(json!([point("x", "snapshot", true)]), "unknown variant `snapshot`")]
    #[case(json!([point("../x", "create", true)]), "no file can have")]
    #[case(json!([point("x", "create", true), point("x", "delete", true)]), "twice")]
    #[case(for_kinds("create", &[]), "for no kind")]
    #[case(for_kinds("clean", &["image"]), "no scenario can clean isolated volumes")]
    fn a_list_that_cannot_be_covered_is_refused(#[case] list: Value, #[case] expected: &str) {
        let error = format!("{:#}", cells(&list.to_string()).unwrap_err());
        assert!(error.contains(expected), "{error}");
    }
}
