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
}

impl Operation {
    /// Its plain path, with a line each for where the point is armed and where the crash comes. `CELL` is
    /// the name of the scenario.
    fn template(self) -> &'static str {
        match self {
            Self::Create => include_str!("matrix/create.yaml"),
            Self::Expand => include_str!("matrix/expand.yaml"),
            Self::Publish => include_str!("matrix/publish.yaml"),
            Self::Unpublish => include_str!("matrix/unpublish.yaml"),
            Self::Delete => include_str!("matrix/delete.yaml"),
            Self::Clean => include_str!("matrix/clean.yaml"),
        }
    }
}

pub async fn run(lab: &Lab, suite: &Suite) -> Result<ExitCode> {
    let list = process::run(&mut command(lab.agent_binary(), ["crash-points"])).await;
    let cells = cells(&list.context("asking the agent, which `just build` builds, for its crash points")?)?;
    Ok(suite.by_node().run(lab, &lab.generate("matrix", cells.into_iter())?).await?.status)
}

/// The name and the text of each scenario. Pure.
fn cells(list: &str) -> Result<Vec<(String, String)>> {
    let points: Vec<Point> = serde_json::from_str(list).context("reading the agent's crash points")?;
    ensure!(!points.is_empty(), "the agent lists no crash point");
    let (mut cells, mut names) = (Vec::new(), BTreeSet::new());
    for Point { name, operation, after_write } in &points {
        ensure!(is_point(name), "the crash point {name:?} has a name that no file can have");
        ensure!(names.insert(name), "the agent lists the crash point {name} twice");
        let kill = ("kill", format!("- kill-agent: {{ node: a, at: '{name}' }}"));
        let cut = ("power-cut", format!("- power-cut: {{ node: a, at: '{name}' }}\n  - power-on: {{ node: a }}"));
        for (crash, steps) in [kill].into_iter().chain(after_write.then_some(cut)) {
            let arm = format!("- arm-crash: {{ node: a, point: '{name}' }}");
            let cell = format!("{name}-{crash}");
            let body = operation.template().replace("CELL", &cell).replace("# ARM", &arm).replace("# CRASH", &steps);
            let operation = format!("{operation:?}").to_lowercase();
            let about = format!("After a {crash} at {name}, the operation completes and nothing is lost or leaked.");
            cells.push((cell, format!("about: {about}\ntags: [{operation}, {crash}]\n{body}")));
        }
    }
    Ok(cells)
}

#[cfg(test)]
mod tests {
    use rstest::rstest;
    use serde_json::{Value, json};

    use super::*;
    use crate::scenario::load::Checked;
    use crate::scenario::step::Step;

    fn point(name: &str, operation: &str, after_write: bool) -> Value {
        json!({ "name": name, "operation": operation, "afterWrite": after_write })
    }

    #[rstest]
    fn each_point_gets_a_kill_and_each_write_a_power_cut(
        #[values("create", "expand", "publish", "unpublish", "delete", "clean")] operation: &str,
    ) {
        let list = json!([point("read", operation, false), point("wrote", operation, true)]);
        let crash = |(name, text): &(String, String)| {
            let file = Checked::parse(name.as_ref(), text.as_bytes()).unwrap();
            let crashes = file.scenario.steps.iter().filter_map(|step| match &step.value {
                Step::KillAgent(kill) => Some(format!("kill at {}", kill.at.as_deref()?)),
                Step::PowerCut(cut) => Some(format!("cut at {}", cut.at.as_deref()?)),
                _ => None,
            });
            crashes.collect::<String>()
        };
        let crashes: Vec<_> = cells(&list.to_string()).unwrap().iter().map(crash).collect();
        assert_eq!(crashes, ["kill at read", "kill at wrote", "cut at wrote"]);
    }

    #[rstest]
    #[case(json!([]), "lists no crash point")]
    #[case(json!([point("x", "snapshot", true)]), "unknown variant `snapshot`")]
    #[case(json!([point("../x", "create", true)]), "no file can have")]
    #[case(json!([point("x", "create", true), point("x", "delete", true)]), "twice")]
    fn a_list_that_cannot_be_covered_is_refused(#[case] list: Value, #[case] expected: &str) {
        let error = format!("{:#}", cells(&list.to_string()).unwrap_err());
        assert!(error.contains(expected), "{error}");
    }
}
