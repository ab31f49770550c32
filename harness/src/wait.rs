//! The harness's only polling loop.

use std::time::Duration;

use anyhow::Result;
use tokio::time::{Instant, sleep, timeout};

const FIRST_PAUSE: Duration = Duration::from_millis(25);
const LONGEST_PAUSE: Duration = Duration::from_millis(750);
/// One look may hang on a dead node. Past this it counts as a failed look.
const LONGEST_LOOK: Duration = Duration::from_secs(150);

/// Looks until `look` succeeds. When time runs out, the error is that of the last look.
pub async fn until<T, F: Future<Output = Result<T>>>(
    within: Duration,
    look: impl Fn() -> F,
) -> Result<T> {
    let deadline = Instant::now() + within;
    let mut pause = FIRST_PAUSE;
    loop {
        match bounded(look()).await {
            Err(_) if Instant::now() < deadline => sleep(pause).await,
            outcome => return outcome,
        }
        pause = LONGEST_PAUSE.min(pause * 3 / 2);
    }
}

/// Demands that `look` succeed every time for the whole of `period`.
pub async fn throughout<F: Future<Output = Result<()>>>(
    period: Duration,
    look: impl Fn() -> F,
) -> Result<()> {
    let end = Instant::now() + period;
    while Instant::now() < end {
        sleep(LONGEST_PAUSE.min(period / 10)).await;
        bounded(look()).await?;
    }
    Ok(())
}

async fn bounded<T>(look: impl Future<Output = Result<T>>) -> Result<T> {
    timeout(LONGEST_LOOK, look)
        .await
        .unwrap_or_else(|_| anyhow::bail!("no answer in {LONGEST_LOOK:?}"))
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use anyhow::ensure;

    use super::*;

    async fn count(looks: &Cell<u32>, good: impl Fn(u32) -> bool) -> Result<()> {
        looks.set(looks.get() + 1);
        ensure!(good(looks.get()), "look {}", looks.get());
        Ok(())
    }

    #[tokio::test(start_paused = true)]
    async fn until_stops_at_the_first_success() {
        let looks = Cell::new(0);
        until(Duration::from_secs(60), || count(&looks, |n| n == 5))
            .await
            .unwrap();
        assert_eq!(looks.get(), 5);
    }

    #[tokio::test(start_paused = true)]
    async fn until_reports_the_last_look() {
        let looks = Cell::new(0);
        let error = until(Duration::from_secs(5), || count(&looks, |_| false))
            .await
            .unwrap_err();
        assert_eq!(error.to_string(), format!("look {}", looks.get()));
    }

    #[tokio::test(start_paused = true)]
    async fn throughout_fails_on_a_single_lapse() {
        let looks = Cell::new(0);
        let error = throughout(Duration::from_secs(5), || count(&looks, |n| n != 4))
            .await
            .unwrap_err();
        assert_eq!(error.to_string(), "look 4");
    }
}
