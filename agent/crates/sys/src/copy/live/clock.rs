//! The times that a live copy compares each `ctime` with, in nanoseconds since 1970.

use std::{
    io, thread,
    time::{Duration, Instant, SystemTime},
};

use rustix::time::{ClockId, clock_gettime};

/// A write sets the `ctime` before it changes the data. So a copy of a file counts as current only
/// if it began this long after the file's `ctime`.
#[cfg(not(test))]
pub const SETTLE_TIME: Duration = Duration::from_secs(1);

/// The tests' writes have ended before each pass.
#[cfg(test)]
pub const SETTLE_TIME: Duration = Duration::from_millis(2);

/// How far the system's clock may fall behind during a copy.
const MAX_SETBACK: Duration = Duration::from_millis(500);

/// Notices if the system's clock is set back, after which a change could look old.
pub struct Clock {
    steady: Instant,
    system: SystemTime,
}

impl Clock {
    pub fn start() -> Self {
        Self {
            steady: Instant::now(),
            system: SystemTime::now(),
        }
    }

    /// Fails if the system's clock has been set back since the last call.
    pub fn require_steady(&mut self) -> io::Result<()> {
        let passed = self.steady.elapsed();
        let expected = self.system + passed;
        if SystemTime::now() + MAX_SETBACK < expected {
            return Err(io::Error::other("the node's clock was set back"));
        }
        *self = Self::start();
        Ok(())
    }
}

/// Returns the time before which every change that has begun has also ended.
pub fn settled_before() -> i128 {
    file_time() - SETTLE_TIME.as_nanos().cast_signed()
}

/// Waits until any new `ctime` is later than `instant`, and returns that. The clock of timestamps
/// moves only once in a few milliseconds.
pub fn wait_until_past(instant: SystemTime) -> i128 {
    let since_1970 = instant.duration_since(SystemTime::UNIX_EPOCH);
    let instant = since_1970.unwrap_or_default().as_nanos().cast_signed();

    // The limit is for a clock that has just been set back, which `Clock` then reports.
    let started = Instant::now();
    while file_time() <= instant && started.elapsed() < MAX_SETBACK {
        thread::sleep(Duration::from_micros(500));
    }
    instant
}

/// Returns the earliest `ctime` that a change could get now.
pub fn file_time() -> i128 {
    let time = clock_gettime(ClockId::RealtimeCoarse);
    i128::from(time.tv_sec) * 1_000_000_000 + i128::from(time.tv_nsec)
}
