//! The `expect-*` steps. Each `check_*` method makes one observation and compares it with what the
//! step expects. [`poll`] repeats a check for as long as the step allows.

mod api_objects;
mod node;
mod output;

use std::sync::Mutex;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};

pub use self::api_objects::event_count;
use crate::progress::span;
use crate::scenario::step::Timing;
use crate::wait;

/// How long a check may take to pass, if its step gives neither `within` nor `for`.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(60);

/// Waits until `check` passes, then demands that it keep passing for the step's `for`.
pub async fn poll<F: Future<Output = Result<()>>>(
    timing: Timing,
    check: impl Fn() -> F,
) -> Result<()> {
    let timeout = match timing.within {
        Some(within) => within.0,
        None if timing.lasting.is_some() => Duration::ZERO,
        None => DEFAULT_TIMEOUT,
    };
    wait_until_passing(timeout, &check).await?;

    let period = timing.lasting.map_or(Duration::ZERO, |lasting| lasting.0);
    let first_passed = Instant::now();
    wait::throughout(period, check).await.map_err(|error| {
        let held_for = span(first_passed.elapsed());
        anyhow!("{error:#}, after it had held for {held_for}")
    })
}

/// The latest error of a check, and when the check first gave that error.
struct LatestError {
    message: String,
    since: Instant,
}

/// Waits until `check` passes. On a timeout, the error says for how long it has been the same,
/// which tells a stuck cluster from a slow one.
async fn wait_until_passing<F: Future<Output = Result<()>>>(
    timeout: Duration,
    check: impl Fn() -> F,
) -> Result<()> {
    let latest = Mutex::new(LatestError {
        message: String::new(),
        since: Instant::now(),
    });
    let check_and_record = || async {
        let result = check().await;
        if let Err(error) = &result {
            let message = format!("{error:#}");
            let mut latest = latest.lock().unwrap();
            if latest.message != message {
                latest.message = message;
                latest.since = Instant::now();
            }
        }
        result
    };
    let Err(error) = wait::until(timeout, check_and_record).await else {
        return Ok(());
    };

    let unchanged_for = latest.lock().unwrap().since.elapsed();
    if unchanged_for.as_secs() == 0 {
        return Err(error);
    }
    Err(anyhow!("{error:#}, unchanged for {}", span(unchanged_for)))
}
