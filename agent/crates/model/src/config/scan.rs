//! The settings of the scan for files that have left their quota.

use std::{num::NonZeroU32, time::Duration};

use serde::Deserialize;

use crate::duration;

/// The `scan` section of the configuration.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct ScanConfig {
    /// The pause between one scan of a pool and the next. Zero turns scanning off.
    #[serde(deserialize_with = "duration::deserialize")]
    pub every: Duration,
    /// The most files that a scan checks in a second.
    pub files_per_second: NonZeroU32,
    /// Whether to put the files that a scan finds back into their volume's project.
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
