//! Decides how long to wait before another attempt. Every retry in croft takes its delay from here.

use std::{
    sync::{
        OnceLock,
        atomic::{AtomicBool, AtomicU32, Ordering},
    },
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use backon::{BackoffBuilder, ExponentialBuilder};

/// For a failed task, watch, reconcile or event. The cap is the one that client-go has for watches.
pub const DEFAULT: Policy = Policy {
    first: Duration::from_millis(250),
    factor: 2.0,
    cap: Duration::from_secs(30),
};

/// For cleaning a static disk, where one attempt can take hours.
pub const CLEANING: Policy = Policy {
    first: Duration::from_secs(2),
    factor: 2.0,
    cap: Duration::from_secs(256),
};

/// For a clone or a restore whose copy has failed. Each attempt reads the source, and keeps pods
/// from mounting it.
pub const COPYING: Policy = Policy {
    first: Duration::from_mins(1),
    factor: 4.0,
    cap: Duration::from_hours(6),
};

/// For a snapshot whose attempt has read its source, or paused its pods.
pub const SNAPSHOTTING: Policy = Policy {
    first: Duration::from_secs(10),
    factor: 2.0,
    cap: Duration::from_mins(5),
};

/// For a built-in object that is not as declared. No watch reports the end of a name clash, of a
/// refusal or of a rollout, so every node polls. A delay is at most a quarter of the time so far,
/// plus the first.
pub const BUILT_IN_OBJECTS: Policy = Policy {
    first: Duration::from_secs(2),
    factor: 1.25,
    cap: Duration::from_mins(5),
};

/// For a [`Waiter`]. Kubernetes usually acts within a second, so the delay grows slowly.
const POLLING: Policy = Policy {
    first: Duration::from_millis(100),
    factor: 1.25,
    cap: Duration::from_secs(1),
};

/// Every policy has reached its cap after this many failures.
const MAX_FAILURES: u32 = 32;
/// A task or watch that ran this long before it failed starts again from the first delay.
pub(crate) const STABLE_AFTER: Duration = Duration::from_secs(30);
/// How long a [`Waiter`] waits in all.
const WAIT_TIMEOUT: Duration = Duration::from_secs(120);
/// How long a [`Waiter`] waits before it says what for.
const ANNOUNCE_AFTER: Duration = Duration::from_secs(3);

static ANNOUNCER: OnceLock<fn(&str)> = OnceLock::new();

/// Has every [`Waiter`] of this process call `announce` with its problem, once its wait is long.
pub fn announce_waits(announce: fn(&str)) {
    ANNOUNCER.get_or_init(|| announce);
}

/// An exponential backoff with jitter, so that nodes which failed together do not retry together.
#[derive(Clone, Copy, Debug)]
pub struct Policy {
    /// The longest delay after the first failure.
    first: Duration,
    factor: f32,
    /// The longest delay of all.
    cap: Duration,
}

impl Policy {
    /// Returns the delay after this many failures in a row: at random, from half of the longest
    /// delay for that count to all of it.
    pub fn delay(self, failures: u32) -> Duration {
        // backon's jitter adds up to the delay itself, so it is given half of each bound.
        let mut delays = ExponentialBuilder::new()
            .with_min_delay(self.first / 2)
            .with_max_delay(self.cap / 2)
            .with_factor(self.factor)
            .with_jitter()
            .without_max_times()
            .build();
        let earlier_failures = failures.clamp(1, MAX_FAILURES) - 1;
        delays.nth(earlier_failures as usize).unwrap_or(self.cap)
    }
}

/// Counts the failures in a row of something that should run for ever, such as a task or a watch.
#[derive(Default)]
pub struct Restarts {
    failures: u32,
}

impl Restarts {
    /// Records the failure of a run that lasted `uptime`, and returns the delay before the next.
    pub fn delay_after(&mut self, uptime: Duration) -> Duration {
        if uptime >= STABLE_AFTER {
            self.failures = 0;
        }
        self.failures = self.failures.saturating_add(1);
        DEFAULT.delay(self.failures)
    }
}

/// Paces a loop that polls for Kubernetes to do something, and ends it after two minutes.
pub struct Waiter {
    started: Instant,
    polls: AtomicU32,
    was_announced: AtomicBool,
}

impl Default for Waiter {
    fn default() -> Self {
        Self {
            started: Instant::now(),
            polls: AtomicU32::new(0),
            was_announced: AtomicBool::new(false),
        }
    }
}

impl Waiter {
    /// Sleeps until the next poll. Once the time is up, fails with `problem` as the cause.
    pub async fn wait(&self, problem: &str) -> Result<()> {
        ensure!(
            self.started.elapsed() < WAIT_TIMEOUT,
            "after {WAIT_TIMEOUT:?}, {problem}"
        );
        if self.started.elapsed() >= ANNOUNCE_AFTER
            && let Some(announce) = ANNOUNCER.get()
            && !self.was_announced.swap(true, Ordering::Relaxed)
        {
            announce(problem);
        }
        let polls = self.polls.fetch_add(1, Ordering::Relaxed) + 1;
        tokio::time::sleep(POLLING.delay(polls)).await;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use rstest::rstest;

    use super::*;

    #[rstest]
    #[case(DEFAULT, 1, 250)]
    #[case(DEFAULT, 2, 500)]
    #[case(DEFAULT, 6, 8000)]
    #[case(DEFAULT, u32::MAX, 30_000)]
    #[case(CLEANING, 1, 2000)]
    #[case(CLEANING, u32::MAX, 256_000)]
    #[case(COPYING, u32::MAX, 21_600_000)]
    #[case(BUILT_IN_OBJECTS, 2, 2500)]
    #[case(BUILT_IN_OBJECTS, u32::MAX, 300_000)]
    #[case(POLLING, u32::MAX, 1000)]
    fn a_delay_has_jitter_below_its_bound(
        #[case] policy: Policy,
        #[case] failures: u32,
        #[case] longest_millis: u128,
    ) {
        let delays: BTreeSet<_> = (0..100).map(|_| policy.delay(failures)).collect();
        assert!(delays.len() > 1, "there is no jitter");
        for delay in delays {
            let bounds = longest_millis / 2..=longest_millis;
            assert!(bounds.contains(&delay.as_millis()), "{delay:?}");
        }
    }

    #[test]
    fn a_stable_run_resets_the_backoff() {
        let mut restarts = Restarts::default();
        for _ in 0..7 {
            restarts.delay_after(Duration::ZERO);
        }
        assert!(restarts.delay_after(Duration::ZERO) >= DEFAULT.cap / 2);
        assert!(restarts.delay_after(STABLE_AFTER) <= DEFAULT.first);
    }
}
