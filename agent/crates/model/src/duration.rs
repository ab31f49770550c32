//! Parses the durations in settings, flags and StorageClass parameters.

use std::time::Duration;

use anyhow::{Result, anyhow};
use k8s_openapi::jiff::SignedDuration;
use serde::{Deserialize, Deserializer, de::Error};

/// Parses a duration that is not negative, in units of up to a day.
///
/// Accepts Go's syntax (`1h30m`, `1.5s`) with `d` for 24 hours, and jiff's (`1h 30m`, `2 hours`,
/// `PT90M`). jiff alone would not do, because it refuses some texts that Go accepts, such as `0` and
/// `1.5h30m`.
pub fn parse(text: &str) -> Result<Duration> {
    parse_go(text)
        .or_else(|| parse_jiff(text))
        .ok_or_else(|| anyhow!("{text:?} is not a duration such as 5m or 1h30m"))
}

/// Reads a duration of the configuration file.
pub(crate) fn deserialize<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Duration, D::Error> {
    let text = String::deserialize(deserializer)?;
    parse(&text).map_err(|_| {
        let message = format!("{text:?} is not a duration such as 0s, 30m or 6h");
        D::Error::custom(message)
    })
}

/// Writes a number of seconds exactly, in the largest unit that divides it.
pub fn format_seconds(seconds: u64) -> String {
    for (length, unit) in [(86_400, 'd'), (3600, 'h'), (60, 'm')] {
        if seconds > 0 && seconds.is_multiple_of(length) {
            return format!("{}{unit}", seconds / length);
        }
    }
    format!("{seconds}s")
}

/// Parses a sequence of decimal numbers that each have a unit, and adds them up.
fn parse_go(text: &str) -> Option<Duration> {
    if text == "0" {
        return Some(Duration::ZERO);
    }

    let is_numeric = |c: char| c.is_ascii_digit() || c == '.';
    let mut rest = text.strip_prefix('+').unwrap_or(text);
    if rest.is_empty() {
        return None;
    }

    let mut seconds = 0.0;
    while !rest.is_empty() {
        let number_end = rest.find(|c| !is_numeric(c))?;
        let (number, after_number) = rest.split_at(number_end);
        let unit_end = after_number.find(is_numeric).unwrap_or(after_number.len());
        let (unit, after_unit) = after_number.split_at(unit_end);

        seconds += seconds_in(unit)? * number.parse::<f64>().ok()?;
        rest = after_unit;
    }
    Duration::try_from_secs_f64(seconds).ok()
}

/// Returns the length of a unit, in seconds.
fn seconds_in(unit: &str) -> Option<f64> {
    match unit {
        "ns" => Some(1e-9),
        // Go accepts both the micro sign and the Greek letter mu.
        "us" | "µs" | "μs" => Some(1e-6),
        "ms" => Some(1e-3),
        "s" => Some(1.0),
        "m" => Some(60.0),
        "h" => Some(3600.0),
        "d" => Some(86_400.0),
        _ => None,
    }
}

fn parse_jiff(text: &str) -> Option<Duration> {
    let signed: SignedDuration = text.parse().ok()?;
    signed.try_into().ok()
}

#[cfg(test)]
mod tests {
    use proptest::proptest;
    use rstest::rstest;

    use super::*;

    #[rstest]
    #[case("0s", 0)]
    #[case("250ms", 250)]
    #[case("2000us", 2)]
    #[case("3000000ns", 3)]
    #[case("1.5s", 1500)]
    #[case("+5m", 300_000)]
    #[case("0.1h", 360_000)]
    #[case("5h60m", 21_600_000)]
    #[case("168h", 604_800_000)]
    fn both_syntaxes_agree(#[case] text: &str, #[case] millis: u64) {
        let expected = Duration::from_millis(millis);
        assert_eq!(parse_go(text), Some(expected));
        assert_eq!(parse_jiff(text), Some(expected));
        assert_eq!(parse(text).unwrap(), expected);
    }

    #[rstest]
    #[case::days("7d", 604_800)]
    #[case::days("1d12h", 129_600)]
    #[case::go("0", 0)]
    #[case::go(".5m", 30)]
    #[case::go("1.5h30m", 7200)]
    #[case::go("30m1h", 5400)]
    #[case::jiff("1h 30m", 5400)]
    #[case::jiff("2 hours", 7200)]
    #[case::jiff("01:30:00", 5400)]
    #[case::jiff("PT90M", 5400)]
    fn accepts_either_syntax(#[case] text: &str, #[case] seconds: u64) {
        assert_eq!(parse(text).unwrap(), Duration::from_secs(seconds));
    }

    #[rstest]
    fn refuses(
        #[values(
            "", "+", "++5m", "5", "h", "1.2.3s", "1w", "P1D", "-1h", "1h ago", "soon"
        )]
        text: &str,
    ) {
        let message = parse(text).unwrap_err().to_string();
        assert!(message.contains("not a duration such as"), "{message}");
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn durations_add_up(hours in 0..99_u64, minutes in 0..99_u64, seconds in 0..99_u64) {
            let whole_seconds = hours * 3600 + minutes * 60 + seconds;
            let expected = Duration::from_millis(whole_seconds * 1000 + 500);
            let text = format!("{hours}h{minutes}m{seconds}.5s");
            assert_eq!(parse(&text).unwrap(), expected);
            assert_eq!(parse_jiff(&text), Some(expected));
            assert!(parse(&format!("{hours}h{minutes}")).is_err());
        }
    }
}
