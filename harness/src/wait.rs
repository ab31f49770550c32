//! Polling loops: wait until a check passes, or demand that it keep passing.

use std::sync::LazyLock;
use std::time::Duration;

use anyhow::{Result, bail};
use tokio::time::{Instant, sleep};

const FIRST_INTERVAL: Duration = Duration::from_millis(25);
const MAX_INTERVAL: Duration = Duration::from_millis(750);

/// One attempt at a check may hang on a dead node. After this long, the attempt counts as failed.
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(150);

/// Returns a timeout for this machine: multiplied by `CROFT_LAB_SLOWDOWN`, if that is set.
pub fn scaled(timeout: Duration) -> Duration {
    static FACTOR: LazyLock<u8> = LazyLock::new(|| {
        let text = std::env::var("CROFT_LAB_SLOWDOWN").unwrap_or("1".into());
        let factor = text.parse().ok().filter(|factor| *factor > 0);
        factor.unwrap_or_else(|| {
            errln!("lab: ignoring CROFT_LAB_SLOWDOWN={text}, which is no number from 1 to 255");
            1
        })
    });
    timeout.saturating_mul((*FACTOR).into())
}

/// Repeats `check`, at growing intervals, until it succeeds. It always runs at least once. When
/// `timeout` has passed, returns the error of the last attempt.
pub async fn until<T, F: Future<Output = Result<T>>>(
    timeout: Duration,
    check: impl Fn() -> F,
) -> Result<T> {
    until_with_slow_attempts(timeout, || with_attempt_timeout(check())).await
}

/// Does [`until`], but lets an attempt take any time. `check` must have a timeout of its own.
pub async fn until_with_slow_attempts<T, F: Future<Output = Result<T>>>(
    timeout: Duration,
    check: impl Fn() -> F,
) -> Result<T> {
    let deadline = Instant::now() + scaled(timeout);
    let mut interval = FIRST_INTERVAL;
    loop {
        let result = check().await;
        if result.is_ok() || Instant::now() >= deadline {
            return result;
        }
        sleep(interval).await;
        interval = MAX_INTERVAL.min(interval * 3 / 2);
    }
}

/// Repeats `check` for the whole of `period`, and fails as soon as one attempt does.
pub async fn throughout<F: Future<Output = Result<()>>>(
    period: Duration,
    check: impl Fn() -> F,
) -> Result<()> {
    let end = Instant::now() + period;
    let interval = MAX_INTERVAL.min(period / 10);
    while Instant::now() < end {
        sleep(interval).await;
        with_attempt_timeout(check()).await?;
    }
    Ok(())
}

async fn with_attempt_timeout<T>(attempt: impl Future<Output = Result<T>>) -> Result<T> {
    let timeout = scaled(ATTEMPT_TIMEOUT);
    match tokio::time::timeout(timeout, attempt).await {
        Ok(result) => result,
        Err(_) => bail!("no answer in {timeout:?}"),
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use anyhow::ensure;

    use super::*;

    /// Counts an attempt, which succeeds if `passes` accepts its number.
    async fn attempt(attempts: &Cell<u32>, passes: impl Fn(u32) -> bool) -> Result<()> {
        let number = attempts.get() + 1;
        attempts.set(number);
        ensure!(passes(number), "attempt {number}");
        Ok(())
    }

    #[tokio::test(start_paused = true)]
    async fn until_stops_at_the_first_success() {
        let attempts = Cell::new(0);
        let check = || attempt(&attempts, |number| number == 5);

        until(Duration::from_secs(60), check).await.unwrap();
        assert_eq!(attempts.get(), 5);
    }

    #[tokio::test(start_paused = true)]
    async fn until_reports_the_last_attempt() {
        let attempts = Cell::new(0);
        let check = || attempt(&attempts, |_| false);

        let error = until(Duration::from_secs(5), check).await.unwrap_err();
        assert_eq!(error.to_string(), format!("attempt {}", attempts.get()));
    }

    #[tokio::test(start_paused = true)]
    async fn throughout_fails_on_a_single_failed_attempt() {
        let attempts = Cell::new(0);
        let check = || attempt(&attempts, |number| number != 4);

        let error = throughout(Duration::from_secs(5), check).await.unwrap_err();
        assert_eq!(error.to_string(), "attempt 4");
    }
}
