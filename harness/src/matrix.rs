//! `croft-lab matrix`: generates and runs a scenario for each crash point that the agent lists,
//! each kind of volume that reaches it, and each way of crashing there.
//!
//! The scenarios come from the templates in `matrix/`. A template carries out one operation and
//! checks its result. These markers in it are replaced:
//!
//! | Marker | Replaced with |
//! |---|---|
//! | `# ARM` | The step that arms the crash point |
//! | `# CRASH` | The steps that crash the agent there |
//! | `# directory: `, `# block: `, `# isolated: ` | Nothing for that kind, which enables the step |
//! | `CELL` | The name of the scenario |
//! | Other words in capitals | See [`VolumeKind::placeholders`] |

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use crate::lab::Lab;
use crate::process::{self, command};
use crate::scenario::is_valid_crash_point_name;
use crate::suite::{Part, Suite};

/// An entry in the output of `croft crash-points`.
#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct CrashPoint {
    name: String,
    operation: Operation,
    /// True if the point follows a write to disk, which a power cut could lose.
    after_write: bool,
    /// The kinds of volume for which the operation reaches this point.
    kinds: Vec<VolumeKind>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum VolumeKind {
    Directory,
    Block,
    #[serde(rename = "image")]
    Isolated,
}

impl VolumeKind {
    /// Returns the kind's name in templates, tags and scenario names.
    fn name(self) -> &'static str {
        match self {
            Self::Directory => "directory",
            Self::Block => "block",
            Self::Isolated => "isolated",
        }
    }

    /// Returns each placeholder of the templates that serve several kinds, with its value for this
    /// kind. `ON_NODE` and `IN_POD` locate the test data, and `USE` gives the volume to a pod.
    fn placeholders(self) -> [(&'static str, &'static str); 7] {
        match self {
            Self::Directory => [
                ("ISOLATION", "none"),
                ("BLOCK", "false"),
                ("SMALL", "4Mi"),
                ("LARGE", "8Mi"),
                (", ON_NODE", ", path: kept"),
                ("IN_POD", "path: /data/kept"),
                ("USE", "mounts: { /data: data }"),
            ],
            Self::Block => [
                ("ISOLATION", "none"),
                ("BLOCK", "true"),
                ("SMALL", "4Mi"),
                ("LARGE", "8Mi"),
                (", ON_NODE", ""),
                ("IN_POD", "path: /dev/data"),
                ("USE", "devices: { /dev/data: data }"),
            ],
            Self::Isolated => [
                ("ISOLATION", "image"),
                ("BLOCK", "false"),
                ("SMALL", "300Mi"),
                ("LARGE", "400Mi"),
                (", ON_NODE", ", path: kept"),
                ("IN_POD", "path: /data/kept"),
                ("USE", "mounts: { /data: data }"),
            ],
        }
    }
}

/// The operation that a crash point interrupts.
#[derive(Debug, Clone, Copy, Deserialize)]
#[cfg_attr(test, derive(clap::ValueEnum))]
#[serde(rename_all = "lowercase")]
enum Operation {
    Create,
    Expand,
    Publish,
    Unpublish,
    Delete,
    Clean,
    Clone,
    Snapshot,
    /// The part of a snapshot or a clone that copies a directory in use.
    Pause,
    Restore,
    /// The deletion of a snapshot.
    Discard,
    /// The part of a move that keeps new pods off a volume in use.
    Hold,
    /// The part of a move that the source's agent does before the switch.
    Send,
    /// The part of a move that the target's agent does before the switch.
    Receive,
    /// The switch of a move, on its target.
    Activate,
    /// The end of a move, on its source.
    Retire,
    /// A clone or a restore from another node, on the node that gets it.
    Fetch,
    /// The first use of a blank disk by a pool of the type device.
    Format,
}

impl Operation {
    /// Returns the operation's name in tags and errors.
    fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    /// Returns the scenario template for this operation on `kind`, if there is one.
    fn template(self, kind: VolumeKind) -> Option<&'static str> {
        use VolumeKind::{Block, Directory, Isolated};

        let template = match (self, kind) {
            (Self::Create, Directory) => include_str!("matrix/create.yaml"),
            (Self::Create, Block | Isolated) => include_str!("matrix/create-file.yaml"),
            (Self::Expand, Directory) => include_str!("matrix/expand.yaml"),
            (Self::Expand, Block | Isolated) => include_str!("matrix/expand-file.yaml"),
            (Self::Publish, Directory) => include_str!("matrix/publish.yaml"),
            (Self::Publish, Block | Isolated) => include_str!("matrix/publish-file.yaml"),
            (Self::Unpublish, Directory) => include_str!("matrix/unpublish.yaml"),
            (Self::Unpublish, Block | Isolated) => include_str!("matrix/unpublish-file.yaml"),
            (Self::Delete, Directory) => include_str!("matrix/delete.yaml"),
            (Self::Delete, Block | Isolated) => include_str!("matrix/delete-file.yaml"),
            (Self::Clean, Directory) => include_str!("matrix/clean.yaml"),
            (Self::Clean, Block) => include_str!("matrix/clean-device.yaml"),
            (Self::Clean, Isolated) => return None,
            (Self::Clone, _) => include_str!("matrix/clone.yaml"),
            (Self::Snapshot, _) => include_str!("matrix/snapshot.yaml"),
            (Self::Restore, _) => include_str!("matrix/restore.yaml"),
            (Self::Pause, Directory) => include_str!("matrix/pause.yaml"),
            (Self::Discard, Directory) => include_str!("matrix/discard.yaml"),
            (Self::Hold, _) => include_str!("matrix/move-in-use.yaml"),
            (Self::Send | Self::Retire, _) => include_str!("matrix/move-away.yaml"),
            (Self::Receive | Self::Activate, _) => include_str!("matrix/move-here.yaml"),
            (Self::Fetch, _) => include_str!("matrix/fetch.yaml"),
            (Self::Format, Directory) => include_str!("matrix/format.yaml"),
            (Self::Pause | Self::Discard | Self::Format, Block | Isolated) => return None,
        };
        Some(template)
    }
}

/// A way of crashing the agent.
#[derive(Clone, Copy)]
enum Crash {
    Kill,
    PowerCut,
}

impl Crash {
    /// Returns the crash's name in tags and scenario names.
    fn name(self) -> &'static str {
        match self {
            Self::Kill => "kill",
            Self::PowerCut => "power-cut",
        }
    }

    /// Returns the steps that replace a template's `# CRASH`.
    fn steps(self, point: &str) -> String {
        match self {
            Self::Kill => format!("- kill-agent: {{ node: a, at: '{point}' }}"),
            Self::PowerCut => {
                format!("- power-cut: {{ node: a, at: '{point}' }}\n  - power-on: {{ node: a }}")
            }
        }
    }
}

/// One generated scenario: a cell of the matrix.
#[derive(Debug)]
struct Cell {
    name: String,
    yaml: String,
}

/// Writes the scenarios of the matrix, and runs them.
pub async fn run(lab: &Lab, suite: &Suite) -> Result<ExitCode> {
    let part = Part::load(&generate(lab).await?)?.by_node();
    let summary = suite.run(lab, &[part], None).await?;
    Ok(summary.status)
}

/// Asks the agent's binary for its crash points, writes their scenarios, and returns the paths.
pub async fn generate(lab: &Lab) -> Result<Vec<PathBuf>> {
    let points_json = process::run(&mut command(&lab.agent_binary, ["crash-points"]))
        .await
        .context("asking the agent, which `just build` builds, for its crash points")?;

    let cells = generate_cells(&points_json)?;
    let files = cells.into_iter().map(|cell| (cell.name, cell.yaml));
    lab.generate("matrix", files)
}

/// Generates the scenarios for the output of `croft crash-points`. Fails if any point cannot be
/// covered, so that none goes untested.
fn generate_cells(points_json: &str) -> Result<Vec<Cell>> {
    let points: Vec<CrashPoint> =
        serde_json::from_str(points_json).context("reading the agent's crash points")?;
    ensure!(!points.is_empty(), "the agent lists no crash point");

    let mut cells = Vec::new();
    let mut seen_names = BTreeSet::new();
    for point in &points {
        let name = &point.name;
        ensure!(
            is_valid_crash_point_name(name),
            "the crash point {name:?} has a name that no file can have"
        );
        let is_new = seen_names.insert(name);
        ensure!(is_new, "the agent lists the crash point {name} twice");
        ensure!(
            !point.kinds.is_empty(),
            "the crash point {name} is for no kind of volume"
        );

        for &kind in &point.kinds {
            cells.push(point.cell(kind, Crash::Kill)?);
            if point.after_write {
                cells.push(point.cell(kind, Crash::PowerCut)?);
            }
        }
    }
    Ok(cells)
}

impl CrashPoint {
    /// Generates the scenario in which `crash` happens at this point, on a volume of `kind`.
    fn cell(&self, kind: VolumeKind, crash: Crash) -> Result<Cell> {
        let point = &self.name;
        let operation_name = self.operation.name();
        let kind_name = kind.name();
        let crash_name = crash.name();
        let name = match kind {
            VolumeKind::Directory => format!("{point}-{crash_name}"),
            VolumeKind::Block | VolumeKind::Isolated => format!("{point}-{kind_name}-{crash_name}"),
        };

        let template = self
            .operation
            .template(kind)
            .with_context(|| format!("no scenario can {operation_name} {kind_name} volumes"))?;
        let mut body = template.replace(&format!("# {kind_name}: "), "");
        for (placeholder, value) in kind.placeholders() {
            body = body.replace(placeholder, value);
        }
        let arm_step = format!("- arm-crash: {{ node: a, point: '{point}' }}");
        let body = body
            .replace("CELL", &name)
            .replace("# ARM", &arm_step)
            .replace("# CRASH", &crash.steps(point));

        let yaml = format!(
            "about: After a {crash_name} at {point}, \
             the operation completes and nothing is lost or leaked.\n\
             tags: [{operation_name}, {kind_name}, {crash_name}]\n\
             {body}"
        );
        Ok(Cell { name, yaml })
    }
}

#[cfg(test)]
mod tests {
    use clap::ValueEnum;
    use rstest::rstest;
    use serde_json::{Value, json};

    use super::*;
    use crate::scenario::load::ScenarioFile;
    use crate::scenario::step::Step;

    /// Returns a crash point for directory volumes that follows a write.
    fn point(name: &str, operation: &str) -> Value {
        json!({ "name": name, "operation": operation, "afterWrite": true, "kinds": ["directory"] })
    }

    /// Returns a crash point that follows no write.
    fn point_for_kinds(name: &str, operation: &str, kinds: &[&str]) -> Value {
        json!({ "name": name, "operation": operation, "afterWrite": false, "kinds": kinds })
    }

    fn parse(cell: &Cell) -> ScenarioFile {
        ScenarioFile::parse(cell.name.as_ref(), cell.yaml.as_bytes()).unwrap()
    }

    /// Describes the volume that a scenario tests.
    fn describe_volume(cell: &Cell) -> String {
        let scenario = parse(cell).scenario;
        let name = &cell.name;
        let kind_tag = &scenario.tags[1];
        let block = scenario
            .steps
            .iter()
            .any(|step| matches!(&step.value, Step::Claim(claim) if claim.block));
        let isolated = cell.yaml.contains("isolation: image");
        format!("{name} {kind_tag} block={block} isolated={isolated}")
    }

    /// Describes the steps of a scenario that crash the agent at a crash point.
    fn describe_crashes(cell: &Cell) -> String {
        let scenario = parse(cell).scenario;
        let crashes = scenario.steps.iter().filter_map(|step| match &step.value {
            Step::KillAgent(kill) => Some(format!("kill at {}", kill.at.as_deref()?)),
            Step::PowerCut(cut) => Some(format!("cut at {}", cut.at.as_deref()?)),
            _ => None,
        });
        crashes.collect()
    }

    #[rstest]
    fn each_volume_kind_gets_its_own_scenario(
        #[values("create", "expand", "publish", "unpublish", "delete", "clone")] operation: &str,
    ) {
        let kinds = ["directory", "block", "image"];
        let points = json!([point_for_kinds("clone-copied", operation, &kinds)]);
        let cells = generate_cells(&points.to_string()).unwrap();

        let volumes: Vec<_> = cells.iter().map(describe_volume).collect();
        let expected = [
            "clone-copied-kill directory block=false isolated=false",
            "clone-copied-block-kill block block=true isolated=false",
            "clone-copied-isolated-kill isolated block=false isolated=true",
        ];
        assert_eq!(volumes, expected);
    }

    #[rstest]
    fn each_point_gets_a_kill_and_each_write_a_power_cut(
        #[values("create", "expand", "publish", "unpublish", "delete", "clean", "clone")]
        operation: &str,
    ) {
        let points = json!([
            point_for_kinds("clone-steered", operation, &["directory"]),
            point("clone-copied", operation),
        ]);
        let cells = generate_cells(&points.to_string()).unwrap();

        let crashes: Vec<_> = cells.iter().map(describe_crashes).collect();
        assert_eq!(
            crashes,
            [
                "kill at clone-steered",
                "kill at clone-copied",
                "cut at clone-copied"
            ]
        );
    }

    /// `just test` runs no matrix, so a broken template would otherwise show only in the long run.
    #[test]
    fn every_template_is_a_valid_scenario_that_crashes_the_agent() {
        use VolumeKind::{Block, Directory, Isolated};

        for &operation in Operation::value_variants() {
            let mut kinds = vec![Directory, Block, Isolated];
            kinds.retain(|kind| operation.template(*kind).is_some());
            assert!(!kinds.is_empty(), "{operation:?}");

            let point = CrashPoint {
                name: "clone-copied".into(),
                operation,
                after_write: true,
                kinds,
            };
            for &kind in &point.kinds {
                for (crash, verb) in [(Crash::Kill, "kill"), (Crash::PowerCut, "cut")] {
                    let cell = point.cell(kind, crash).unwrap();
                    assert_eq!(describe_crashes(&cell), format!("{verb} at clone-copied"));
                }
            }
        }
    }

    #[rstest]
    #[case(json!([]), "lists no crash point")]
    #[case(json!([point("x", "shred")]), "unknown variant `shred`")]
    #[case(json!([point("../x", "create")]), "no file can have")]
    #[case(json!([point("x", "create"), point("x", "delete")]), "twice")]
    #[case(json!([point_for_kinds("x", "create", &[])]), "for no kind")]
    #[case(
        json!([point_for_kinds("x", "clean", &["image"])]),
        "no scenario can clean isolated volumes"
    )]
    fn a_list_that_cannot_be_covered_is_refused(#[case] points: Value, #[case] expected: &str) {
        let error = generate_cells(&points.to_string()).unwrap_err();
        let message = format!("{error:#}");
        assert!(message.contains(expected), "{message}");
    }
}
