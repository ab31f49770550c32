//! The time, as records store it.

use std::time::SystemTime;

/// Seconds since 1970, as records count time.
pub fn now() -> u64 {
    SystemTime::UNIX_EPOCH
        .elapsed()
        .unwrap_or_default()
        .as_secs()
}
