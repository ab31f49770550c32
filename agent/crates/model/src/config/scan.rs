//! The settings of the scan for files that have left their quota.

use std::{num::NonZeroU32, time::Duration};

use k8s_openapi::jiff::SignedDuration;
use serde::{Deserialize, Deserializer, de::Error};

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct ScanConfig {
    /// The rest between one scan of a pool and the next. Zero turns scanning off.
    #[serde(deserialize_with = "duration")]
    pub every: Duration,
    pub files_per_second: NonZeroU32,
    /// Whether to put back what is found.
    pub repair: bool,
}

impl Default for ScanConfig {
    fn default() -> Self {
        let files_per_second = NonZeroU32::new(1000).expect("it is not zero");
        Self {
            every: Duration::from_hours(6),
            files_per_second,
            repair: false,
        }
    }
}

fn duration<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Duration, D::Error> {
    let text = String::deserialize(deserializer)?;
    let parsed = text
        .parse::<SignedDuration>()
        .ok()
        .and_then(|parsed| parsed.try_into().ok());
    parsed.ok_or_else(|| {
        D::Error::custom(format!("{text:?} is not a duration such as 0s, 30m or 6h"))
    })
}
