//! Parses lengths of time.

use std::str::FromStr;
use std::time::Duration;

use super::{impl_scalar, split_number};

const MAX_SECONDS: f64 = 24.0 * 3600.0;

/// A length of time of up to 24 hours, such as `500ms`, `30s` or `1m30s`. A bare number is seconds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct TimeSpan(pub Duration);

impl_scalar!(TimeSpan, r"^([0-9]+(\.[0-9]+)?(ms|s|m|h)?)+$");

impl FromStr for TimeSpan {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match parse_seconds(text) {
            Some(seconds) if seconds <= MAX_SECONDS => Ok(Self(Duration::from_secs_f64(seconds))),
            _ => Err(format!(
                "`{text}` is not a time of up to 24h: write one such as `30s` or `2m`"
            )),
        }
    }
}

/// Adds up the terms of `text`, each a number and a unit. Returns `None` if a term is malformed.
fn parse_seconds(text: &str) -> Option<f64> {
    let mut seconds = 0.0;
    let mut rest = text;

    loop {
        let (number, after_number) = split_number(rest);
        let unit_end = after_number.find(|c: char| c.is_ascii_digit());
        let (unit, after_unit) = after_number.split_at(unit_end.unwrap_or(after_number.len()));

        let seconds_per_unit = match unit {
            "ms" => 0.001,
            "s" => 1.0,
            "m" => 60.0,
            "h" => 3600.0,
            // Only a number on its own may omit the unit: `1m30` is an error.
            "" if number == text => 1.0,
            _ => return None,
        };
        seconds += number.parse::<f64>().ok()? * seconds_per_unit;

        if after_unit.is_empty() {
            return Some(seconds);
        }
        rest = after_unit;
    }
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    #[rstest]
    #[case("3", Some(3000))]
    #[case("250ms", Some(250))]
    #[case("1m30s", Some(90_000))]
    #[case("1.5h", Some(5_400_000))]
    #[case("1m30", None)]
    #[case("3 days", None)]
    #[case("25h", None)]
    #[case("", None)]
    fn times_are_parsed(#[case] text: &str, #[case] millis: Option<u128>) {
        let parsed = text.parse::<TimeSpan>().ok();
        assert_eq!(parsed.map(|span| span.0.as_millis()), millis);
    }
}
