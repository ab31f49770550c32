//! Parses and checks a VolumeSnapshotClass's parameters.

use std::time::Duration;

use crate::parameters::{MAX_PAUSE, parse_max_pause};

/// The `maxPause` of a VolumeSnapshotClass that sets none.
pub const DEFAULT_MAX_PAUSE: Duration = Duration::from_secs(5);

/// Why a VolumeSnapshotClass's parameters cannot be used.
#[derive(Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum InvalidParameter {
    /// A parameter has this unknown key.
    #[error("unknown VolumeSnapshotClass parameter {0:?}; the only parameter is {MAX_PAUSE}")]
    Key(String),
    /// `maxPause` has this wrong value. Also holds what to use instead.
    #[error("VolumeSnapshotClass parameter {MAX_PAUSE} is {0:?}; use {1}")]
    Value(String, &'static str),
}

/// Checks all parameters, and returns for how long a snapshot may pause its source's pods.
pub fn max_pause<'a>(
    parameters: impl IntoIterator<Item = (&'a String, &'a String)>,
) -> Result<Duration, InvalidParameter> {
    let mut max_pause = DEFAULT_MAX_PAUSE;
    for (key, value) in parameters {
        if key != MAX_PAUSE {
            return Err(InvalidParameter::Key(key.clone()));
        }
        max_pause = parse_max_pause(value)
            .map_err(|advice| InvalidParameter::Value(value.clone(), advice))?;
    }
    Ok(max_pause)
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    #[rstest]
    #[case("maxPause", "0s", Ok(0))]
    #[case("maxPause", "250ms", Ok(250))]
    #[case("maxPause", "1h", Ok(3_600_000))]
    #[case("maxPause", "61m", Err("is \"61m\"; use a duration of up to 1h"))]
    #[case("maxPause", "5", Err("is \"5\"; use a duration"))]
    #[case("maxPause", "-1s", Err("is \"-1s\"; use a duration"))]
    #[case(
        "maxpause",
        "5s",
        Err("unknown VolumeSnapshotClass parameter \"maxpause\"")
    )]
    fn a_parameter_is_read_or_explained(
        #[case] key: String,
        #[case] value: String,
        #[case] expected: Result<u64, &str>,
    ) {
        let parsed = max_pause([(&key, &value)]);

        match expected {
            Ok(milliseconds) => assert_eq!(parsed, Ok(Duration::from_millis(milliseconds))),
            Err(text) => assert!(parsed.unwrap_err().to_string().contains(text)),
        }
    }

    #[test]
    fn a_class_without_parameters_pauses_for_five_seconds() {
        assert_eq!(max_pause([]), Ok(Duration::from_secs(5)));
    }
}
