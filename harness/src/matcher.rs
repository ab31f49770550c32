//! Compares what a step expected with what was found, and describes the differences. Does no I/O.

use std::fmt::{self, Display};

use anyhow::Result;
use serde_json::Value;

use crate::process::Output;
use crate::scenario::step::Command;
use crate::scenario::value::{Amount, format_size};

/// A found value that is longer than this many bytes is quoted by its end only.
const MAX_QUOTE_BYTES: usize = 600;

/// The fields that differ from what was expected.
///
/// A comparison does nothing if its expected value is `None`, which means that the scenario did not
/// mention the field. Comparisons can be chained, and end with [`Self::finish`].
#[derive(Debug, Default)]
pub struct Mismatches(Vec<Mismatch>);

#[derive(Debug)]
struct Mismatch {
    field: String,
    expected: String,
    found: String,
}

impl Mismatches {
    /// Records a mismatch. An empty `found` is shown as "nothing".
    pub fn add(&mut self, field: &str, expected: impl Display, found: impl Display) -> &mut Self {
        let mut found = found.to_string();
        if found.is_empty() {
            found = "nothing".into();
        } else if found.len() > MAX_QUOTE_BYTES {
            let start = found.ceil_char_boundary(found.len() - MAX_QUOTE_BYTES);
            found = format!("...{}", &found[start..]);
        }

        self.0.push(Mismatch {
            field: field.into(),
            expected: expected.to_string(),
            found,
        });
        self
    }

    /// Compares two values as text.
    pub fn equal(
        &mut self,
        field: &str,
        expected: Option<impl Display>,
        found: impl Display,
    ) -> &mut Self {
        if let Some(expected) = expected
            && expected.to_string() != found.to_string()
        {
            self.add(field, expected, found);
        }
        self
    }

    /// Compares text with the name of an enum's variant, which must be spelt as in Kubernetes.
    pub fn variant(
        &mut self,
        field: &str,
        expected: Option<impl fmt::Debug>,
        found: &str,
    ) -> &mut Self {
        self.equal(field, expected.map(|variant| format!("{variant:?}")), found)
    }

    /// Compares a number with an exact amount or with bounds. A missing number never matches.
    pub fn amount(
        &mut self,
        field: &str,
        expected: &Option<Amount>,
        found: Option<u128>,
    ) -> &mut Self {
        let Some(expected) = expected else {
            return self;
        };
        match found {
            Some(found) if expected.matches(found) => self,
            Some(found) => self.add(field, expected, format_size(found)),
            None => self.add(field, expected, ""),
        }
    }

    /// Checks that `found` has `expected` as a substring.
    pub fn contains(&mut self, field: &str, expected: Option<&str>, found: &str) -> &mut Self {
        if let Some(expected) = expected
            && !found.contains(expected)
        {
            self.add(field, format!("to hold {expected:?}"), found);
        }
        self
    }

    /// Compares a script's exit status and output with what its step demands.
    pub fn command_result(&mut self, command: Command, output: &Output) -> &mut Self {
        let printed = output.text();
        let mut result = format!("exit status {}", output.status);
        if !printed.is_empty() {
            result += &format!(": {printed}");
        }

        let expected_status = command.status.unwrap_or(0);
        if let Some(errno) = command.fails {
            if output.status == 0 || !printed.contains(errno.message()) {
                self.add("result", format!("{errno:?}").to_uppercase(), result);
            }
        } else if output.status != expected_status {
            self.add("result", format!("exit status {expected_status}"), result);
        }

        let expected_output = command.output.as_deref().map(str::trim);
        self.equal("output", expected_output, printed.trim());
        self.contains("output", command.contains.as_deref(), &printed)
    }

    /// Checks that every field of `expected` is in `found`. Each item of an expected list must
    /// match some item found, and null matches absence. `path` names `found` in the messages.
    pub fn subset(&mut self, path: &str, expected: &Value, found: &Value) -> &mut Self {
        match (expected, found) {
            (Value::Object(fields), Value::Object(_) | Value::Null) if !fields.is_empty() => {
                for (key, value) in fields {
                    let field_path = format!("{path}.{key}");
                    self.subset(field_path.trim_start_matches('.'), value, &found[key]);
                }
            }
            (Value::Array(items), Value::Array(found_items)) if !items.is_empty() => {
                for item in items {
                    self.item_in_list(path, item, found_items);
                }
            }
            // An empty list matches an absent one, and an empty object matches any object.
            (Value::Array(items), Value::Null) if items.is_empty() => {}
            (Value::Object(_), Value::Object(_)) => {}
            _ => {
                let same_text = unquoted(expected) == unquoted(found);
                if !same_text || expected.is_null() != found.is_null() {
                    self.add(path, unquoted(expected), unquoted(found));
                }
            }
        }
        self
    }

    /// Checks that `item` is a subset of some item of `list`.
    fn item_in_list(&mut self, path: &str, item: &Value, list: &[Value]) {
        if list.iter().any(|candidate| is_subset(item, candidate)) {
            return;
        }

        // Conditions are identified by their type, so report how the one of that type differs.
        if let Some(item_type) = item["type"].as_str()
            && let Some(same_type) = list.iter().find(|other| other["type"] == item_type)
        {
            self.subset(&format!("{path}[{item_type}]"), item, same_type);
        } else {
            self.add(path, format!("an item like {item}"), Value::from(list));
        }
    }

    /// Succeeds if nothing differed. Otherwise, moves the mismatches into an error.
    pub fn finish(&mut self) -> Result<()> {
        if self.0.is_empty() {
            Ok(())
        } else {
            Err(std::mem::take(self).into())
        }
    }
}

fn is_subset(expected: &Value, found: &Value) -> bool {
    let mut mismatches = Mismatches::default();
    mismatches.subset("", expected, found);
    mismatches.0.is_empty()
}

/// Formats a value as YAML would have it without quotes, so that 1 and "1" compare equal.
fn unquoted(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Null => "nothing".into(),
        other => other.to_string(),
    }
}

impl std::error::Error for Mismatches {}

impl Display for Mismatches {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let lines: Vec<_> = self.0.iter().map(Mismatch::to_string).collect();
        formatter.write_str(&lines.join("\n"))
    }
}

impl Display for Mismatch {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let Self {
            field,
            expected,
            found,
        } = self;
        write!(formatter, "{field:<9} expected {expected}, found {found}")
    }
}

#[cfg(test)]
mod tests {
    use rstest::rstest;
    use serde_json::json;

    use super::*;

    #[rstest]
    #[case::subset(json!({"spec": {"size": "1Gi"}}), "")]
    #[case::quoted_number(json!({"spec": {"count": "3"}}), "")]
    #[case::absent(json!({"spec": {"other": null, "list": []}}), "")]
    #[case::any_order(json!({"conditions": [{"type": "B"}, {"type": "A"}]}), "")]
    #[case::wrong(json!({"spec": {"size": "2Gi"}}), "spec.size expected 2Gi, found 1Gi")]
    #[case::missing(
        json!({"status": {"phase": "Bound"}}),
        "status.phase expected Bound, found nothing"
    )]
    #[case::missing_map(json!({"status": {}}), "status    expected {}, found nothing")]
    #[case::present(json!({"spec": {"size": null}}), "spec.size expected nothing, found 1Gi")]
    #[case::by_type(
        json!({"conditions": [{"type": "A", "status": "False"}]}),
        "conditions[A].status expected False, found True"
    )]
    #[case::no_such_item(
        json!({"finalizers": ["y"]}),
        r#"finalizers expected an item like "y", found ["x"]"#
    )]
    #[case::not_empty(json!({"finalizers": []}), r#"finalizers expected [], found ["x"]"#)]
    fn objects_match_in_part(#[case] expected: Value, #[case] difference: &str) {
        let found = json!({
            "spec": {"size": "1Gi", "count": 3},
            "finalizers": ["x"],
            "conditions": [{"type": "A", "status": "True"}, {"type": "B", "status": "False"}],
        });

        let mut mismatches = Mismatches::default();
        mismatches.subset("", &expected, &found);
        assert_eq!(mismatches.to_string(), difference);
    }
}
