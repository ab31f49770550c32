//! Reads and writes YAML, with errors that give a line and a remedy. No other module uses the YAML
//! library.

pub mod tree;

use std::ops::Deref;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};
use serde_saphyr::budget::BudgetBreach;
use serde_saphyr::{Error, Spanned, UserMessageFormatter};

use crate::suggest::unknown;

/// The size limit of a scenario file. The caller of [`parse`] enforces it.
pub const MAX_BYTES: usize = 256 * 1024;
/// The limit on the nesting of mappings and lists.
const MAX_DEPTH: usize = 32;
/// The limit on the parser events that all of a file's aliases expand to. A scalar is one event.
const MAX_ALIAS_EVENTS: usize = 20_000;

/// Comes with text pasted from a web page. It looks like a space, but YAML does not treat it so.
const NO_BREAK_SPACE: char = '\u{a0}';

/// A mistake in a file, and the line that it is on.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Problem {
    /// The line number, counted from 1.
    pub line: u64,
    pub message: String,
}

impl Problem {
    /// Adds a remark if the problem's line in `text` holds a no-break space.
    pub fn point_out_no_break_space(&mut self, text: &str) {
        let has_no_break_space = text
            .lines()
            .zip(1..)
            .any(|(content, number)| number == self.line && content.contains(NO_BREAK_SPACE));
        if has_no_break_space {
            self.message += " (this line holds a no-break space: retype its spaces)";
        }
    }
}

/// A value and the line on which it was written.
#[derive(Debug, Clone)]
pub struct Located<T> {
    pub value: T,
    /// The line number, counted from 1.
    pub line: u64,
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Located<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let spanned = Spanned::<T>::deserialize(deserializer)?;
        Ok(Self {
            value: spanned.value,
            line: spanned.referenced.line(),
        })
    }
}

impl<T> Deref for Located<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

/// Parses a YAML document, within the limits on nesting and on aliases.
pub fn parse<T: DeserializeOwned>(text: &str) -> Result<T, Problem> {
    let mut options = serde_saphyr::options! { with_snippet: false };
    options.alias_limits.max_total_replayed_events = MAX_ALIAS_EVENTS;
    if let Some(budget) = &mut options.budget {
        budget.max_depth = MAX_DEPTH;
        budget.enforce_alias_anchor_ratio = false;
    }

    serde_saphyr::from_str_with_options(text, options).map_err(|error| to_problem(&error))
}

/// Converts a parser error into a line number and a message.
fn to_problem(error: &Error) -> Problem {
    let line = match error.location() {
        Some(location) => location.line().max(1),
        None => 1,
    };
    let message = describe_error(error);
    Problem { line, message }
}

/// Describes a parser error in words for a scenario's author, without its location.
fn describe_error(error: &Error) -> String {
    match error {
        Error::AliasError { error, .. } => describe_error(error),
        Error::SerdeUnknownField {
            field, expected, ..
        } => unknown("field", field, expected.iter().copied()),
        Error::SerdeUnknownVariant {
            variant, expected, ..
        } => {
            // The error does not name the enum, so recognise `Step` by one of its variants.
            let is_step = expected.contains(&"expect-claim");
            let noun = if is_step { "verb" } else { "value" };
            unknown(noun, variant, expected.iter().copied())
        }
        Error::ExpectedMappingEndAfterEnumVariantValue { .. } => String::from(
            "a step has exactly one verb: start the next step with `- `, \
             or indent this line under the verb",
        ),
        Error::Budget {
            breach: BudgetBreach::Depth { .. },
            ..
        } => format!("nested deeper than {MAX_DEPTH} levels"),
        Error::AliasReplayLimitExceeded { .. } => {
            format!("aliases expand to more than {MAX_ALIAS_EVENTS} values")
        }
        other => {
            let rendered = other.render_with_formatter(&UserMessageFormatter);
            match rendered.rsplit_once(" at line ") {
                Some((message, _location)) => message.to_owned(),
                None => rendered,
            }
        }
    }
}

/// Formats `value` as YAML. Falls back to JSON, which is valid YAML too.
pub fn to_text(value: &serde_json::Value) -> String {
    serde_saphyr::to_string(value).unwrap_or_else(|_| format!("{value:#}\n"))
}
