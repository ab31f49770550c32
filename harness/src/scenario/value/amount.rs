//! The numbers that expectations compare with: an exact value, or a range.

use std::fmt::{self, Display};

use schemars::JsonSchema;
use serde::Deserialize;

use super::{ShortOrLong, Size};

/// An exact count or size, or bounds on one.
pub type Amount = ShortOrLong<Size, Bounds>;

/// An inclusive range. At least one of its ends must be given.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(try_from = "UncheckedBounds")]
pub struct Bounds {
    at_least: Option<Size>,
    at_most: Option<Size>,
}

/// Bounds as the file gives them, before validation.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
struct UncheckedBounds {
    at_least: Option<Size>,
    at_most: Option<Size>,
}

impl TryFrom<UncheckedBounds> for Bounds {
    type Error = &'static str;

    fn try_from(bounds: UncheckedBounds) -> Result<Self, Self::Error> {
        let UncheckedBounds { at_least, at_most } = bounds;
        match (&at_least, &at_most) {
            (None, None) => Err("bounds need `at-least` or `at-most`"),
            (Some(min), Some(max)) if min.value > max.value => Err("`at-least` is above `at-most`"),
            _ => Ok(Self { at_least, at_most }),
        }
    }
}

impl Amount {
    /// Returns true if `found` equals the exact amount, or is within the bounds.
    pub fn matches(&self, found: u128) -> bool {
        match self {
            Self::Short(exact) => exact.value == found,
            Self::Long(Bounds { at_least, at_most }) => {
                at_least.as_ref().is_none_or(|min| found >= min.value)
                    && at_most.as_ref().is_none_or(|max| found <= max.value)
            }
        }
    }

    /// Returns true for bounds that no number is outside.
    pub fn matches_all(&self) -> bool {
        self.matches(0) && self.matches(u128::MAX)
    }
}

impl Display for Amount {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let bounds = match self {
            Self::Short(exact) => return formatter.write_str(&exact.text),
            Self::Long(bounds) => bounds,
        };

        let mut parts = Vec::new();
        if let Some(min) = &bounds.at_least {
            parts.push(format!("at least {}", min.text));
        }
        if let Some(max) = &bounds.at_most {
            parts.push(format!("at most {}", max.text));
        }
        formatter.write_str(&parts.join(" and "))
    }
}
