//! Checks that a scenario makes sense, and works out from its verbs what it needs. Pure.

mod steps;

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

pub use self::steps::is_point;
use super::step::Object;
use super::value::{Name, Size};
use super::{Extra, Scenario};
use crate::api::{items, text};
use crate::cluster::Need;
use crate::disk::{Format, POOL};
use crate::yaml::{Problem, unknown};

const SMALLEST_XFS: u128 = 300 << 20;
const LARGEST_DISK: u128 = 1 << 40;
/// A disk's name is its serial number, for which virtio has this much room.
const LONGEST_DISK_NAME: usize = 20;
const LONGEST_NAME: usize = 40;

#[derive(Debug, Default)]
pub struct Requirements {
    pub needs: BTreeSet<Need>,
    /// It disturbs or counts something that other scenarios share.
    pub alone: bool,
    /// The agent must be started with its crash points on.
    pub crash_points: bool,
    pub plugin: bool,
    pub csi_sanity: bool,
}

/// The variable that stands for a node or a volume in scripts and objects.
pub fn variable(prefix: &str, name: &str) -> String {
    format!("{prefix}_{}", name.replace(['-', '.'], "_"))
}

pub fn check(scenario: &Scenario) -> Result<Requirements, Vec<Problem>> {
    let mut lint = Lint {
        line: 1,
        ..Lint::default()
    };
    lint.header(scenario);
    for step in &scenario.steps {
        lint.line = step.line;
        lint.step(step);
    }
    if lint.problems.is_empty() {
        Ok(lint.requirements)
    } else {
        Err(lint.problems)
    }
}

#[derive(Default)]
struct Lint {
    line: u64,
    /// The names so far, by what they name.
    declared: BTreeMap<String, BTreeSet<String>>,
    requirements: Requirements,
    problems: Vec<Problem>,
}

impl Lint {
    fn header(&mut self, scenario: &Scenario) {
        self.demand(
            !scenario.steps.is_empty(),
            "a scenario needs at least one step",
        );
        self.demand(
            !scenario.nodes.is_empty(),
            "`nodes` needs at least one node",
        );
        self.requirements.alone = scenario.alone;
        for extra in &scenario.needs {
            self.need(match extra {
                Extra::Quotas => Need::Quotas,
                Extra::Machines => Need::Machines,
            });
        }
        scenario
            .images
            .iter()
            .for_each(|_| self.need(Need::Control));
        ["local", "local-disks", "local-blocks"]
            .into_iter()
            .for_each(|class| self.declare("class", class));
        self.declare("pool", "default");
        if let Some(values) = &scenario.agent {
            self.install(values);
        }
        for (name, node) in &scenario.nodes {
            self.line = name.line;
            self.introduce("node", name);
            let disks = format!("disk of {}", name.value);
            self.declare(&disks, POOL);
            if node.disk.is_some() || !node.disks.is_empty() || node.kubelet_dir.is_some() {
                self.need(Need::Machines);
            }
            self.absolute(&node.kubelet_dir);
            node.disk
                .iter()
                .for_each(|size| self.disk_size(size, Format::Xfs));
            for (name, disk) in &node.disks {
                self.line = disk.line;
                self.demand(
                    name != POOL,
                    "`pool` is the default pool's disk: give its size as `disk`",
                );
                self.demand(
                    name.len() <= LONGEST_DISK_NAME,
                    "a disk's name has at most 20 characters",
                );
                self.introduce(&disks, &self.here(name));
                self.disk_size(&disk.size, disk.format);
                self.absolute(&disk.path);
            }
        }
    }

    fn install(&mut self, values: &Object) {
        self.need(Need::Control);
        for pool in values
            .get("pools")
            .map_or(&[][..], |pools| items(pools, ""))
        {
            self.declare("pool", text(pool, "/name"));
        }
        for class in values
            .get("storageClasses")
            .map_or(&[][..], |classes| items(classes, ""))
        {
            self.declare("class", text(class, "/name"));
            self.declare("built-in class", text(class, "/name"));
        }
    }

    fn placeholders(&mut self, object: &Object) {
        self.placeholders_in(&Value::Object(object.clone()).to_string());
    }

    fn placeholders_in(&mut self, text: &str) {
        let word = |c: char| c.is_ascii_alphanumeric() || c == '_';
        for used in text.split('$').skip(1).filter_map(|rest| {
            rest.trim_start_matches(['(', '{'])
                .split(|c| !word(c))
                .next()
        }) {
            for (prefix, what) in [("NODE", "node"), ("VOLUME", "claim")] {
                let valid: Vec<_> = self
                    .names(what)
                    .map(|name| variable(prefix, name))
                    .collect();
                if used.starts_with(&format!("{prefix}_")) && !valid.iter().any(|name| name == used)
                {
                    self.demand(
                        false,
                        &unknown("variable", used, valid.iter().map(String::as_str)),
                    );
                }
            }
        }
    }

    fn disk_size(&mut self, size: &Size, format: Format) {
        let (smallest, words) = match format {
            Format::Ext4 | Format::Raw => (16 << 20, "a disk is from 16Mi to 1Ti, in whole Mi"),
            _ => (
                SMALLEST_XFS,
                "an XFS disk is from 300Mi to 1Ti, in whole Mi",
            ),
        };
        self.demand(
            (smallest..=LARGEST_DISK).contains(&size.value) && size.value.is_multiple_of(1 << 20),
            words,
        );
    }

    fn absolute<'a>(&mut self, paths: impl IntoIterator<Item = &'a String>) {
        for path in paths {
            let sound = path.starts_with('/') && !path.contains(['\n', '\0']);
            self.demand(
                sound,
                &format!("the path `{path}` must start with `/` and be one line"),
            );
        }
    }

    fn disturb(&mut self, node: &Name, need: Need) {
        self.known("node", [node]);
        self.need(need);
    }

    fn need(&mut self, need: Need) {
        self.requirements.needs.insert(need);
        self.requirements.alone |= need != Need::Quotas;
    }

    fn here(&self, name: &str) -> Name {
        Name {
            value: name.into(),
            line: self.line,
        }
    }

    fn names(&self, what: &str) -> impl Iterator<Item = &str> {
        self.declared
            .get(what)
            .into_iter()
            .flatten()
            .map(String::as_str)
    }

    fn has(&self, what: &str, name: &str) -> bool {
        self.declared
            .get(what)
            .is_some_and(|names| names.contains(name))
    }

    fn declare(&mut self, what: &str, name: &str) {
        self.declared
            .entry(what.into())
            .or_default()
            .insert(name.into());
    }

    /// Declares a name of the scenario's own choosing.
    fn introduce(&mut self, what: &str, name: &Name) {
        let sound = (1..=LONGEST_NAME).contains(&name.len())
            && name
                .bytes()
                .all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
            && name.trim_matches('-') == name.value;
        if !sound {
            let message = format!(
                "the name `{}` must be up to {LONGEST_NAME} of a-z, 0-9 and inner dashes",
                name.value
            );
            self.problems.push(Problem {
                line: name.line,
                message,
            });
        }
        self.declare(what, name);
    }

    fn known<'a>(&mut self, what: &str, names: impl IntoIterator<Item = &'a Name>) {
        for name in names {
            if !self.has(what, name) {
                self.problems.push(Problem {
                    line: name.line,
                    message: unknown(what, name, self.names(what)),
                });
            }
        }
    }

    fn demand(&mut self, holds: bool, otherwise: &str) {
        if !holds {
            self.problems.push(Problem {
                line: self.line,
                message: otherwise.into(),
            });
        }
    }
}
