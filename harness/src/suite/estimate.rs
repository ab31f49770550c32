//! Estimates the time that a run has left. Does no I/O.

use std::time::Duration;

/// The measured pace is trusted by half once this much of the expected work is done.
const WARM_UP: Duration = Duration::from_secs(300);

/// How far a run has come.
#[derive(Default)]
pub struct Estimate {
    total: usize,
    done: usize,
    /// The time that the scenarios still to end were expected to take.
    expected_left: Duration,
    /// The time that the scenarios that ended in this run were expected to take.
    expected_done: Duration,
}

impl Estimate {
    /// Counts a scenario that an earlier run has passed.
    pub fn add_passed(&mut self) {
        self.total += 1;
        self.done += 1;
    }

    /// Counts a scenario that is expected to add `cost` to this run.
    pub fn add_pending(&mut self, cost: Duration) {
        self.total += 1;
        self.expected_left += cost;
    }

    /// Counts the end of a scenario that was added with this `cost`.
    pub fn finish(&mut self, cost: Duration) {
        self.done += 1;
        self.expected_left = self.expected_left.saturating_sub(cost);
        self.expected_done += cost;
    }

    /// Describes the progress of a run that has lasted `elapsed`. The expected times are scaled by
    /// the pace so far, since machines differ twofold.
    pub fn describe(&self, elapsed: Duration) -> String {
        let progress = format!("{} of {} done", self.done, self.total);
        if self.done == self.total {
            return progress;
        }

        let pace = (elapsed + WARM_UP).div_duration_f64(self.expected_done + WARM_UP);
        let minutes = self.expected_left.mul_f64(pace).as_secs().div_ceil(60);
        match minutes {
            0..60 => format!("{progress}, about {} min left", minutes.max(1)),
            _ => format!(
                "{progress}, about {} h {:02} min left",
                minutes / 60,
                minutes % 60
            ),
        }
    }
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    const TEN_MINUTES: Duration = Duration::from_secs(600);

    #[rstest]
    #[case::at_the_start(0, 0, "1 of 11 done, about 1 h 40 min left")]
    #[case::as_expected(5, 50, "6 of 11 done, about 50 min left")]
    #[case::twice_as_slow(5, 105, "6 of 11 done, about 1 h 40 min left")]
    #[case::at_the_end(10, 100, "11 of 11 done")]
    fn the_time_left_follows_the_pace(
        #[case] finished: usize,
        #[case] elapsed_minutes: u64,
        #[case] expected: &str,
    ) {
        let mut estimate = Estimate::default();
        estimate.add_passed();
        for _ in 0..10 {
            estimate.add_pending(TEN_MINUTES);
        }
        for _ in 0..finished {
            estimate.finish(TEN_MINUTES);
        }

        let elapsed = Duration::from_secs(60 * elapsed_minutes);
        assert_eq!(estimate.describe(elapsed), expected);
    }
}
