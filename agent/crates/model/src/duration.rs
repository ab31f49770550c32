//! Durations in Go's spelling, such as `1h30m` or `1.5s`. jiff refuses some that Go takes, such as `0` and `1.5h30m`.

use std::time::Duration;

use anyhow::{Result, anyhow};

pub fn parse(text: &str) -> Result<Duration> {
    let malformed = || anyhow!("{text:?} is not a duration such as 5m or 1h30m");
    let is_digit = |c: char| c.is_ascii_digit() || c == '.';
    let (mut rest, mut seconds) = (
        if text == "0" {
            ""
        } else {
            text.trim_start_matches('+')
        },
        0.0,
    );
    while !rest.is_empty() {
        let (number, after) = rest.split_at(rest.find(|c| !is_digit(c)).ok_or_else(malformed)?);
        let (unit, after) = after.split_at(after.find(is_digit).unwrap_or(after.len()));
        let scale = match unit {
            "ns" => 1e-9,
            "us" | "µs" | "μs" => 1e-6,
            "ms" => 1e-3,
            "s" => 1.0,
            "m" => 60.0,
            "h" => 3600.0,
            _ => return Err(malformed()),
        };
        seconds += scale * number.parse::<f64>().map_err(|_| malformed())?;
        rest = after;
    }
    Duration::try_from_secs_f64(seconds).map_err(|_| malformed())
}

#[cfg(test)]
mod tests {
    use proptest::proptest;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn durations_add_up(hours in 0..99_u64, minutes in 0..99_u64, seconds in 0..99_u64) {
            let expected = Duration::from_millis((hours * 3600 + minutes * 60 + seconds) * 1000 + 500);
            assert_eq!(parse(&format!("{hours}h{minutes}m{seconds}.5s")).unwrap(), expected);
            assert!(parse(&format!("{hours}h{minutes}")).is_err());
        }
    }
}
