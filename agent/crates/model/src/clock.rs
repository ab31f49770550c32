//! The time, as records store it.

use std::time::SystemTime;

/// Returns the current time in seconds since 1970.
pub fn now() -> u64 {
    SystemTime::UNIX_EPOCH
        .elapsed()
        .unwrap_or_default()
        .as_secs()
}
