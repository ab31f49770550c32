//! Finds the fields that a scenario's tree lacks or leaves blank, by the format's JSON Schema.

use serde_json::Value;

use crate::suggest;
use crate::yaml::Problem;
use crate::yaml::tree::{Child, Tree};

/// Stands in for a required name, size or script that the file lacks. It is valid as any of them.
pub const PLACEHOLDER: &str = "1";

/// One part of the format's JSON Schema.
#[derive(Clone, Copy)]
pub struct Schema<'a> {
    root: &'a Value,
    part: &'a Value,
}

impl<'a> Schema<'a> {
    /// Returns the schema of a whole file.
    pub fn new(root: &'a Value) -> Self {
        Self { root, part: root }
    }

    /// Returns the schemas that this one stands for, following references and alternatives.
    fn alternatives(self) -> Vec<Self> {
        if let Some(reference) = self.part["$ref"].as_str() {
            let target = self.root.pointer(reference.trim_start_matches('#'));
            return self.with(target.unwrap_or(&Value::Null)).alternatives();
        }

        let lists = ["anyOf", "oneOf", "allOf"].map(|keyword| self.part[keyword].as_array());
        match lists.into_iter().flatten().next() {
            Some(parts) => parts
                .iter()
                .flat_map(|part| self.with(part).alternatives())
                .collect(),
            None => vec![self],
        }
    }

    fn with(self, part: &'a Value) -> Self {
        Self { part, ..self }
    }

    /// Returns the schema of an item or an entry, or `None` if it is unknown or free-form.
    pub fn of_child(self, child: &Child) -> Option<Self> {
        self.alternatives().into_iter().find_map(|schema| {
            let part = match &child.key {
                None => &schema.part["items"],
                Some(key) => schema.part["properties"]
                    .get(key)
                    .unwrap_or(&schema.part["additionalProperties"]),
            };
            part.is_object().then(|| self.with(part))
        })
    }

    /// Returns the schema of a mapping with fixed fields, if this is one. A step is not, since it
    /// has an alternative for each verb.
    fn as_struct(self) -> Option<Self> {
        let mut structs = self.alternatives();
        structs.retain(|schema| schema.part["properties"].is_object());
        match structs[..] {
            [only] => Some(only),
            _ => None,
        }
    }

    fn has_field(self, name: &str) -> bool {
        self.part["properties"].get(name).is_some()
    }

    /// Returns the required fields that are not among `keys`.
    fn missing_from(self, keys: &[&str]) -> Vec<&'a str> {
        let required = self.part["required"].as_array().into_iter().flatten();
        required
            .filter_map(Value::as_str)
            .filter(|name| !keys.contains(name))
            .collect()
    }

    fn placeholder_for(self, field: &str) -> &'static str {
        match self.part["properties"][field]["type"].as_str() {
            Some("array") => "[]",
            Some("object") => "{}",
            _ => PLACEHOLDER,
        }
    }
}

/// Returns a problem for each required field that is missing below `node`. A field that is there
/// under a misspelt name does not count, since the misspelling is reported.
pub fn find_missing(node: &Child, schema: Schema) -> Vec<Problem> {
    let mut problems = Vec::new();
    if let Tree::Mapping(entries) = &node.value
        && let Some(schema) = schema.as_struct()
    {
        let keys: Vec<_> = entries
            .iter()
            .filter_map(|entry| entry.key.as_deref())
            .collect();
        let unknown_keys = keys.iter().copied().filter(|key| !schema.has_field(key));

        for name in schema.missing_from(&keys) {
            if suggest::closest(name, unknown_keys.clone()).is_none() {
                problems.push(Problem {
                    line: node.line,
                    message: format!("missing field `{name}`"),
                });
            }
        }
    }

    for child in node.value.children() {
        if let Some(schema) = schema.of_child(child) {
            problems.extend(find_missing(child, schema));
        }
    }
    problems
}

/// Returns the required fields that a mapping with `keys` lacks, each with YAML for its value.
pub fn placeholders<'a>(keys: &[&str], schema: Schema<'a>) -> Vec<(&'a str, &'static str)> {
    let Some(schema) = schema.as_struct() else {
        return Vec::new();
    };
    let missing = schema.missing_from(keys).into_iter();
    missing
        .map(|name| (name, schema.placeholder_for(name)))
        .collect()
}

/// Returns true if `child`, at `path`, is a field of a step or an end of a range, and has no value.
/// Such a field would deserialize as if it were absent, and its check would be skipped silently.
pub fn is_blank(child: &Child, parent: Schema, path: &[usize]) -> bool {
    /// The path of a step's field leads through `steps`, the step and its verb.
    const STEP_FIELD_DEPTH: usize = 4;

    let Some(key) = child.key.as_deref().filter(|_| child.value.is_null()) else {
        return false;
    };
    let is_field = parent
        .as_struct()
        .is_some_and(|parent| parent.has_field(key));
    is_field && (path.len() == STEP_FIELD_DEPTH || matches!(key, "at-least" | "at-most"))
}
