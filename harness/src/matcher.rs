//! Compares what was expected with what was found. Pure.

use std::fmt::{self, Display};

use anyhow::Result;
use serde_json::Value;

use crate::process::Output;
use crate::scenario::step::Command;
use crate::scenario::value::{Amount, spell};

const LONGEST_QUOTE: usize = 600;

/// The fields that differ. Each method ignores a field that the scenario did not mention.
#[derive(Debug, Default)]
pub struct Mismatches(Vec<(String, String, String)>);

impl Mismatches {
    pub fn add(&mut self, field: &str, expected: impl Display, found: impl Display) -> &mut Self {
        let mut found = found.to_string();
        if found.len() > LONGEST_QUOTE {
            found = format!(
                "...{}",
                &found[found.ceil_char_boundary(found.len() - LONGEST_QUOTE)..]
            );
        }
        self.0.push((
            field.into(),
            expected.to_string(),
            if found.is_empty() {
                "nothing".into()
            } else {
                found
            },
        ));
        self
    }

    pub fn equal(
        &mut self,
        field: &str,
        expected: Option<impl Display>,
        found: impl Display,
    ) -> &mut Self {
        match expected {
            Some(expected) if expected.to_string() != found.to_string() => {
                self.add(field, expected, found)
            }
            _ => self,
        }
    }

    /// For an enum whose variants are spelt as Kubernetes spells them.
    pub fn word(
        &mut self,
        field: &str,
        expected: Option<impl fmt::Debug>,
        found: &str,
    ) -> &mut Self {
        self.equal(field, expected.map(|word| format!("{word:?}")), found)
    }

    pub fn amount(
        &mut self,
        field: &str,
        expected: &Option<Amount>,
        found: Option<u128>,
    ) -> &mut Self {
        match (expected, found) {
            (Some(expected), None) => self.add(field, expected, ""),
            (Some(expected), Some(found)) if !expected.admits(found) => {
                self.add(field, expected, spell(found))
            }
            _ => self,
        }
    }

    pub fn contains(&mut self, field: &str, expected: Option<&str>, found: &str) -> &mut Self {
        match expected {
            Some(expected) if !found.contains(expected) => {
                self.add(field, format!("to hold {expected:?}"), found)
            }
            _ => self,
        }
    }

    pub fn ending(&mut self, command: Command, ended: &Output) -> &mut Self {
        let said = ended.text();
        let status = format!(
            "exit status {}{}{said}",
            ended.status,
            if said.is_empty() { "" } else { ": " }
        );
        match (command.fails, command.status.unwrap_or(0)) {
            (Some(errno), _) if ended.status == 0 || !said.contains(errno.message()) => {
                self.add("result", format!("{errno:?}").to_uppercase(), status)
            }
            (None, expected) if ended.status != expected => {
                self.add("result", format!("exit status {expected}"), status)
            }
            _ => self,
        }
        .equal(
            "output",
            command.output.as_deref().map(str::trim),
            said.trim(),
        )
        .contains("output", command.contains.as_deref(), &said)
    }

    /// Every field of `expected` must be in `found`. Each item of a list must match some item; null matches absence.
    pub fn partial(&mut self, path: &str, expected: &Value, found: &Value) -> &mut Self {
        let fits = |expected, found| Self::default().partial("", expected, found).0.is_empty();
        match (expected, found) {
            (Value::Object(fields), Value::Object(_) | Value::Null) if !fields.is_empty() => {
                for (key, expected) in fields {
                    self.partial(
                        format!("{path}.{key}").trim_start_matches('.'),
                        expected,
                        &found[key],
                    );
                }
            }
            (Value::Array(wanted), Value::Array(present)) if !wanted.is_empty() => {
                for item in wanted
                    .iter()
                    .filter(|item| !present.iter().any(|candidate| fits(item, candidate)))
                {
                    // Conditions are told apart by type, so the one of that type is the one that differs.
                    match present.iter().find(|candidate| {
                        item["type"].is_string() && candidate["type"] == item["type"]
                    }) {
                        Some(twin) => {
                            self.partial(&format!("{path}[{}]", plain(&item["type"])), item, twin)
                        }
                        None => self.add(path, format!("an item like {item}"), found),
                    };
                }
            }
            (Value::Array(wanted), Value::Null) if wanted.is_empty() => {}
            (Value::Object(_), Value::Object(_)) => {}
            _ if plain(expected) == plain(found) && expected.is_null() == found.is_null() => {}
            _ => _ = self.add(path, plain(expected), plain(found)),
        }
        self
    }

    pub fn verdict(&mut self) -> Result<()> {
        if self.0.is_empty() {
            Ok(())
        } else {
            Err(std::mem::take(self).into())
        }
    }
}

/// A value as it would be written in YAML without quotes, so that 1 and "1" are the same.
fn plain(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Null => "nothing".into(),
        other => other.to_string(),
    }
}

impl std::error::Error for Mismatches {}

impl Display for Mismatches {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let lines = self.0.iter().map(|(field, expected, found)| {
            format!("{field:<9} expected {expected}, found {found}")
        });
        out.write_str(&lines.collect::<Vec<_>>().join("\n"))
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
    #[case::missing(json!({"status": {"phase": "Bound"}}), "status.phase expected Bound, found nothing")]
    #[case::missing_map(json!({"status": {}}), "status    expected {}, found nothing")]
    #[case::present(json!({"spec": {"size": null}}), "spec.size expected nothing, found 1Gi")]
    #[case::by_type(json!({"conditions": [{"type": "A", "status": "False"}]}), "conditions[A].status expected False, found True")]
    #[case::no_such_item(json!({"finalizers": ["y"]}), r#"finalizers expected an item like "y", found ["x"]"#)]
    #[case::not_empty(json!({"finalizers": []}), r#"finalizers expected [], found ["x"]"#)]
    fn objects_match_in_part(#[case] expected: Value, #[case] difference: &str) {
        let found = json!({
            "spec": {"size": "1Gi", "count": 3},
            "finalizers": ["x"],
            "conditions": [{"type": "A", "status": "True"}, {"type": "B", "status": "False"}],
        });
        assert_eq!(
            Mismatches::default()
                .partial("", &expected, &found)
                .to_string(),
            difference
        );
    }
}
