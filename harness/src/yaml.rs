//! The only module that knows the YAML library.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};
use serde_saphyr::budget::BudgetBreach;
use serde_saphyr::{Error, Spanned};

pub const MAX_BYTES: usize = 256 * 1024;
const MAX_DEPTH: usize = 32;
/// Parser events that aliases may stand for, in all. A scalar is one event.
const MAX_EXPANSION: usize = 20_000;

/// What is wrong with a file, and where.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Problem {
    pub line: u64,
    pub message: String,
}

/// A value and the line on which it was written.
#[derive(Debug, Clone)]
pub struct Located<T> {
    pub value: T,
    pub line: u64,
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Located<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Spanned::deserialize(deserializer).map(|spanned| Self {
            value: spanned.value,
            line: spanned.referenced.line(),
        })
    }
}

impl<T> std::ops::Deref for Located<T> {
    type Target = T;
    fn deref(&self) -> &T {
        &self.value
    }
}

pub fn parse<T: DeserializeOwned>(text: &str) -> Result<T, Problem> {
    let mut options = serde_saphyr::options! { with_snippet: false };
    options.alias_limits.max_total_replayed_events = MAX_EXPANSION;
    if let Some(budget) = &mut options.budget {
        budget.max_depth = MAX_DEPTH;
        budget.enforce_alias_anchor_ratio = false;
    }
    serde_saphyr::from_str_with_options(text, options).map_err(|error| {
        let (line, mut message) = (
            error.location().map_or(1, |at| at.line().max(1)),
            explain(&error),
        );
        // Pasted from a web page, it looks like a space and is not one to YAML.
        if text
            .lines()
            .zip(1..)
            .any(|(source, number)| number == line && source.contains('\u{a0}'))
        {
            message += " (this line holds a no-break space: retype its spaces)";
        }
        Problem { line, message }
    })
}

fn explain(error: &Error) -> String {
    match error {
        Error::AliasError { error, .. } => explain(error),
        Error::SerdeUnknownField { field, expected, .. } => unknown("field", field, expected.iter().copied()),
        Error::SerdeUnknownVariant { variant, expected, .. } => {
            let what = if expected.contains(&"expect-claim") { "verb" } else { "value" };
            unknown(what, variant, expected.iter().copied())
        }
        Error::ExpectedMappingEndAfterEnumVariantValue { .. } => {
            "a step has exactly one verb: start the next step with `- `, or indent this line under the verb".into()
        }
        Error::Budget { breach: BudgetBreach::Depth { .. }, .. } => format!("nested deeper than {MAX_DEPTH} levels"),
        Error::AliasReplayLimitExceeded { .. } => format!("aliases expand to more than {MAX_EXPANSION} values"),
        other => {
            let text = other.render_with_formatter(&serde_saphyr::UserMessageFormatter);
            text.rsplit_once(" at line ").map_or(&*text, |(message, _)| message).to_owned()
        }
    }
}

/// Says that `word` is not one of `valid`, and which of them is nearest.
pub fn unknown<'a>(what: &str, word: &str, valid: impl IntoIterator<Item = &'a str>) -> String {
    let likeness = |other: &&str| {
        strsim::normalized_damerau_levenshtein(&word.to_lowercase(), &other.to_lowercase())
    };
    match valid
        .into_iter()
        .max_by(|a, b| likeness(a).total_cmp(&likeness(b)))
    {
        Some(nearest) => format!("unknown {what} `{word}`; did you mean `{nearest}`?"),
        None => format!("unknown {what} `{word}`; there is none here"),
    }
}

pub fn to_text(value: &serde_json::Value) -> String {
    // JSON is YAML too.
    serde_saphyr::to_string(value).unwrap_or_else(|_| format!("{value:#}\n"))
}
