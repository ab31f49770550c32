//! Shows the bytes, the rate and the time left of a copy, and keeps one to a rate.

use std::time::{Duration, Instant};

use croft_archive::Observer;
use croft_model::quantity::Bytes;
use croft_stream::Pace;

use crate::{
    console::{say, warn},
    table::{format_duration, format_size, usage_bar},
};

/// The time before the first line, and between two lines.
const FIRST_LINE_AFTER: Duration = Duration::from_secs(1);
const LINE_INTERVAL: Duration = Duration::from_secs(5);
/// Below this rate, a connection could be taken for dead.
const MIN_BANDWIDTH: Bytes = Bytes(64 << 10);

/// The flag of every command that sends data.
#[derive(Clone, Copy, clap::Args)]
pub struct Bandwidth {
    /// The most bytes to send in a second, such as 50Mi.
    #[arg(long, value_name = "SIZE", value_parser = parse_bandwidth)]
    pub bandwidth: Option<Bytes>,
}

/// Parses the value of `--bandwidth`.
pub fn parse_bandwidth(text: &str) -> Result<Bytes, String> {
    let rate: Bytes = text
        .strip_suffix("/s")
        .unwrap_or(text)
        .parse()
        .map_err(|error| format!("{error}"))?;
    if rate < MIN_BANDWIDTH {
        return Err(format!(
            "it is in bytes a second, and must be at least {MIN_BANDWIDTH}"
        ));
    }
    Ok(rate)
}

/// Prints the progress of one request.
pub struct Meter {
    /// Starts each line, to tell several copies apart.
    label: String,
    stage: String,
    stage_began: Instant,
    last_heard: Instant,
    next_line: Instant,
}

impl Meter {
    pub fn new(label: &str) -> Self {
        let now = Instant::now();
        Self {
            label: label.into(),
            stage: String::new(),
            stage_began: now,
            last_heard: now,
            next_line: now + FIRST_LINE_AFTER,
        }
    }

    /// Notes how far a stage has come. `total` is zero if that is not known.
    pub fn advance(&mut self, stage: &str, done: Bytes, total: Bytes) {
        if stage != self.stage {
            self.stage = stage.into();
            self.stage_began = self.last_heard;
        }
        let elapsed = self.stage_began.elapsed();
        self.show(|| format!("{stage} {}", format_progress(done, total, elapsed)));
    }

    /// Notes that work goes on which has no bytes to count.
    pub fn tick(&mut self, seconds: u64) {
        self.show(|| format!("working, for {seconds}s"));
    }

    fn show(&mut self, line: impl FnOnce() -> String) {
        self.last_heard = Instant::now();
        if self.last_heard >= self.next_line {
            self.next_line = self.last_heard + LINE_INTERVAL;
            say(format!("  {}{}", self.label, line()));
        }
    }
}

/// Follows an archive that the plugin itself writes or reads.
pub struct ArchiveMeter {
    meter: Meter,
    stage: &'static str,
    done: Bytes,
    total: Bytes,
    pace: Pace,
    started: Instant,
}

impl ArchiveMeter {
    pub fn new(stage: &'static str, total: Bytes, bandwidth: Option<Bytes>) -> Self {
        Self {
            meter: Meter::new(""),
            stage,
            done: Bytes(0),
            total,
            pace: Pace::new(bandwidth),
            started: Instant::now(),
        }
    }

    /// Says how much was done, and how fast.
    pub fn summary(&self) -> String {
        format_summary(self.done, self.started.elapsed())
    }
}

impl Observer for ArchiveMeter {
    fn advance(&mut self, bytes: u64) {
        self.done.0 += bytes;
        self.pace.advance(bytes);
        self.meter.advance(self.stage, self.done, self.total);
    }

    fn warn(&mut self, message: String) {
        warn(format!("warning: {message}"));
    }
}

/// Formats a finished copy.
pub fn format_summary(bytes: Bytes, elapsed: Duration) -> String {
    format!(
        "{} in {:.1}s, {}/s",
        format_size(bytes),
        elapsed.as_secs_f64(),
        format_size(rate(bytes, elapsed))
    )
}

fn format_progress(done: Bytes, total: Bytes, elapsed: Duration) -> String {
    let rate = rate(done, elapsed);
    if total == Bytes(0) {
        return format!("{}, {}/s", format_size(done), format_size(rate));
    }

    let total = total.max(done);
    let bar = usage_bar(done.0, total.0);
    let mut line = format!(
        "{bar} {} of {}, {}/s",
        format_size(done),
        format_size(total),
        format_size(rate)
    );
    if let Some(seconds) = (total.0 - done.0).checked_div(rate.0) {
        line += &format!(", {} left", format_duration(seconds));
    }
    line
}

fn rate(bytes: Bytes, elapsed: Duration) -> Bytes {
    let rate = u128::from(bytes.0) * 1000 / elapsed.as_millis().max(1);
    Bytes(rate.try_into().unwrap_or(u64::MAX))
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    #[rstest]
    #[case(20, 100, "[##........]  20% 20Mi of 100Mi, 2Mi/s, 40s left")]
    #[case(0, 100, "[..........]   0% 0 of 100Mi, 0/s")]
    #[case(20, 10, "[##########] 100% 20Mi of 20Mi, 2Mi/s, 0s left")]
    #[case(20, 0, "20Mi, 2Mi/s")]
    fn progress_has_the_bytes_the_rate_and_the_time_left(
        #[case] done: u64,
        #[case] total: u64,
        #[case] line: &str,
    ) {
        assert_eq!(
            format_progress(
                Bytes(done << 20),
                Bytes(total << 20),
                Duration::from_secs(10)
            ),
            line
        );
    }

    #[rstest]
    #[case("50Mi", Some(50 << 20))]
    #[case("1M/s", Some(1_000_000))]
    #[case("50", None)]
    #[case("fast", None)]
    fn a_bandwidth_is_a_size_that_is_not_tiny(#[case] text: &str, #[case] rate: Option<u64>) {
        assert_eq!(parse_bandwidth(text).ok(), rate.map(Bytes));
    }
}
