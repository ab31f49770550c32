//! Tells whoever is waiting what the lab is doing.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};

const HEARTBEAT: Duration = Duration::from_secs(15);

/// Announces `work`, shows that it is still going, and names it in any error.
pub async fn step<T>(doing: &str, work: impl Future<Output = Result<T>>) -> Result<T> {
    let started = Instant::now();
    mention!("lab: {doing}");
    let mut work = std::pin::pin!(work);
    loop {
        match tokio::time::timeout(HEARTBEAT, &mut work).await {
            Ok(outcome) => return outcome.with_context(|| doing.to_owned()),
            Err(_) => mention!("lab: still {doing} ({})", span(started.elapsed())),
        }
    }
}

/// A duration as people say it.
pub fn span(duration: Duration) -> String {
    match duration.as_secs() {
        0..60 => format!("{:.1}s", duration.as_secs_f64()),
        seconds => format!("{}m{:02}s", seconds / 60, seconds % 60),
    }
}
