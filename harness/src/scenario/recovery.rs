//! Finds every mistake in a scenario file that does not parse. Does no I/O.
//!
//! The parser stops at its first error. So the file is read as a plain tree, the value that the
//! parser rejects is taken out, and the rest is parsed again, until it passes. What remains is then
//! linted. Each attempt writes the tree out with one value on a line, so that the line of an error
//! identifies the value.

mod fields;

use std::collections::BTreeSet;
use std::sync::LazyLock;

use serde_json::Value;

use self::fields::{PLACEHOLDER, Schema};
use super::Scenario;
use super::lint::{self, Omissions};
use crate::yaml::tree::{Child, Tree};
use crate::yaml::{self, Problem};

/// Each error costs another pass over the file, so the search ends after this many.
const MAX_ERRORS: usize = 100;

static SCHEMA: LazyLock<Value> = LazyLock::new(super::schema);

/// A file's tree, and the values that have been taken out of it.
pub struct Recovery {
    root: Child,
    /// The values taken out, each as the indexes of the children that lead to it.
    removed: BTreeSet<Vec<usize>>,
    problems: Vec<Problem>,
}

impl Recovery {
    /// Takes a file's tree, and takes the fields that have no value out of it.
    pub fn new(tree: Tree) -> Self {
        let root = Child {
            key: None,
            line: 1,
            value: tree,
        };
        let mut blanks = Vec::new();
        find_blanks(&root, Schema::new(&SCHEMA), &[], &mut blanks);

        let (removed, problems) = blanks.into_iter().unzip();
        Self {
            root,
            removed,
            problems,
        }
    }

    /// Returns true if a field has no value, which the parser itself would accept.
    pub fn has_blank_fields(&self) -> bool {
        !self.problems.is_empty()
    }

    /// Returns the file's problems, in the order of their lines.
    pub fn find_problems(mut self) -> Vec<Problem> {
        let missing = fields::find_missing(&self.root, Schema::new(&SCHEMA));
        self.problems.extend(missing);

        for _ in 0..MAX_ERRORS {
            if !self.parse_again() {
                break;
            }
        }
        self.problems.sort();
        self.problems.dedup();
        self.problems
    }

    /// Parses what is left of the tree. Returns true if that took another value out.
    fn parse_again(&mut self) -> bool {
        let mut draft = Draft::default();
        draft.omissions.words.insert(PLACEHOLDER.into());
        draft.write(&self.root, Some(Schema::new(&SCHEMA)), &[], &self.removed);

        let error = match yaml::parse::<Scenario>(&draft.text()) {
            Err(error) => error,
            Ok(scenario) => {
                let problems = lint::check(&scenario, &draft.omissions).err();
                let problems = problems.into_iter().flatten();
                self.problems
                    .extend(problems.map(|problem| draft.in_original_file(problem)));
                return false;
            }
        };

        let path = draft.line(error.line).path.clone();
        self.problems.push(draft.in_original_file(error));
        !path.is_empty() && self.removed.insert(path)
    }
}

/// Adds the path and the problem of each blank field below `node`, which is at `path`.
fn find_blanks(
    node: &Child,
    schema: Schema,
    path: &[usize],
    blanks: &mut Vec<(Vec<usize>, Problem)>,
) {
    for (index, child) in node.value.children().iter().enumerate() {
        let child_path = [path, &[index]].concat();
        if fields::is_blank(child, schema, &child_path) {
            let problem = Problem {
                line: child.line,
                message: format!("`{}` has no value", child.key.as_deref().unwrap_or("")),
            };
            blanks.push((child_path, problem));
        } else if let Some(schema) = schema.of_child(child) {
            find_blanks(child, schema, &child_path, blanks);
        }
    }
}

/// What is left of a tree, written in YAML's flow style with one value on each line.
#[derive(Default)]
struct Draft {
    lines: Vec<DraftLine>,
    omissions: Omissions,
}

struct DraftLine {
    text: String,
    /// The path of the value that starts on this line.
    path: Vec<usize>,
    /// The line of that value in the file.
    original: u64,
}

impl Draft {
    /// Writes `node`, which is at `path`, without the `removed` values and with a placeholder for
    /// each required field that it then lacks. Returns true if that changed anything.
    fn write(
        &mut self,
        node: &Child,
        schema: Option<Schema>,
        path: &[usize],
        removed: &BTreeSet<Vec<usize>>,
    ) -> bool {
        let (open, close) = match &node.value {
            Tree::Scalar(value) => (value.to_string(), ""),
            Tree::List(_) => ("[".into(), "]"),
            Tree::Mapping(_) => ("{".into(), "}"),
        };
        let key = node.key.as_deref().map(quoted_key).unwrap_or_default();
        self.lines.push(DraftLine {
            text: format!("{key}{open}"),
            path: path.into(),
            original: node.line,
        });
        let line_number = self.lines.len() as u64;

        let mut is_changed = false;
        let mut kept_keys = Vec::new();
        for (index, child) in node.value.children().iter().enumerate() {
            let child_path = [path, &[index]].concat();
            if is_gone(child, &child_path, removed) {
                self.omit(child);
                is_changed = true;
                continue;
            }
            let child_schema = schema.and_then(|schema| schema.of_child(child));
            is_changed |= self.write(child, child_schema, &child_path, removed);
            self.append(", ");
            kept_keys.extend(child.key.as_deref());
        }

        if let (Tree::Mapping(_), Some(schema)) = (&node.value, schema) {
            for (field, value) in fields::placeholders(&kept_keys, schema) {
                self.append(&format!("{}{value}, ", quoted_key(field)));
                is_changed = true;
            }
        }
        self.append(close);

        if is_changed {
            self.omissions.lines.insert(line_number);
        }
        is_changed
    }

    fn append(&mut self, text: &str) {
        if let Some(line) = self.lines.last_mut() {
            line.text += text;
        }
    }

    /// Records the words of a value that is left out, since it may have declared any of them.
    fn omit(&mut self, node: &Child) {
        let scalar = match &node.value {
            Tree::Scalar(Value::String(text)) => Some(text),
            _ => None,
        };
        for text in node.key.iter().chain(scalar) {
            // A file is declared by the last component of its path.
            let words = text.split('/').map(String::from);
            self.omissions.words.extend(words);
        }
        for child in node.value.children() {
            self.omit(child);
        }
    }

    fn text(&self) -> String {
        let lines: Vec<_> = self.lines.iter().map(|line| line.text.as_str()).collect();
        lines.join("\n ")
    }

    /// Returns the line with this number, counted from 1, or else the last.
    fn line(&self, number: u64) -> &DraftLine {
        let number = usize::try_from(number).unwrap_or(usize::MAX);
        &self.lines[number.clamp(1, self.lines.len()) - 1]
    }

    fn in_original_file(&self, problem: Problem) -> Problem {
        Problem {
            line: self.line(problem.line).original,
            ..problem
        }
    }
}

/// Returns true if the value at `path` was removed, or has lost all that it held. An emptied
/// mapping would only cause another error.
fn is_gone(node: &Child, path: &[usize], removed: &BTreeSet<Vec<usize>>) -> bool {
    let children = node.value.children();
    let child_is_gone = |(index, child)| is_gone(child, &[path, &[index]].concat(), removed);
    removed.contains(path) || !children.is_empty() && children.iter().enumerate().all(child_is_gone)
}

fn quoted_key(key: &str) -> String {
    format!("{}: ", Value::from(key))
}
