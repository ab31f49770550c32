//! Prints progress messages for slow steps, such as building an image or booting the nodes.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};

/// How often a step reports that it is still running.
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(15);

/// Runs `work`, printing `description` at the start and at each heartbeat. An error gets the
/// description as its context.
pub async fn step<T>(description: &str, work: impl Future<Output = Result<T>>) -> Result<T> {
    let started = Instant::now();
    errln!("lab: {description}");

    let mut work = std::pin::pin!(work);
    loop {
        match tokio::time::timeout(HEARTBEAT_INTERVAL, &mut work).await {
            Ok(outcome) => return outcome.with_context(|| description.to_owned()),
            Err(_) => errln!("lab: still {description} ({})", span(started.elapsed())),
        }
    }
}

/// Formats a duration for people, such as `4.2s` or `3m07s`.
pub fn span(duration: Duration) -> String {
    match duration.as_secs() {
        0..60 => format!("{:.1}s", duration.as_secs_f64()),
        seconds => format!("{}m{:02}s", seconds / 60, seconds % 60),
    }
}
