//! Keeps a copy to a rate, for `--bandwidth`.

use std::{
    io::{self, IoSlice, Read, Write},
    thread,
    time::{Duration, Instant},
};

use croft_model::quantity::Bytes;

/// Under a limit, one write takes about this share of a second.
const WRITES_PER_SECOND: u64 = 20;
/// A sleep that was too long is made up for, up to this. A longer silence earns no burst.
const SLACK: Duration = Duration::from_millis(100);

/// A limit on the bytes in a second, or none.
pub struct Pace {
    rate: Option<u64>,
    /// When all that was counted would have been done at exactly that rate.
    due: Instant,
}

/// A connection whose writes keep to a [`Pace`].
pub struct Paced<C> {
    connection: C,
    pace: Pace,
}

impl Pace {
    /// Starts counting now.
    pub fn new(bandwidth: Option<Bytes>) -> Self {
        Self {
            rate: bandwidth.map(|Bytes(rate)| rate.max(WRITES_PER_SECOND)),
            due: Instant::now(),
        }
    }

    /// Counts bytes that were just copied, and sleeps until the next are due.
    pub fn advance(&mut self, bytes: u64) {
        if self.rate.is_some() {
            thread::sleep(self.count(bytes, Instant::now()));
        }
    }

    /// Returns how long to wait after copying these bytes.
    fn count(&mut self, bytes: u64, now: Instant) -> Duration {
        let Some(rate) = self.rate else {
            return Duration::ZERO;
        };
        let nanos = u128::from(bytes) * 1_000_000_000 / u128::from(rate);
        let earliest = now.checked_sub(SLACK).unwrap_or(self.due);
        self.due =
            self.due.max(earliest) + Duration::from_nanos(nanos.try_into().unwrap_or(u64::MAX));
        self.due.saturating_duration_since(now)
    }
}

impl<C> Paced<C> {
    /// Limits what is written to `connection`.
    pub fn new(connection: C, bandwidth: Option<Bytes>) -> Self {
        Self {
            connection,
            pace: Pace::new(bandwidth),
        }
    }
}

impl<C: Read> Read for Paced<C> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        self.connection.read(bytes)
    }
}

impl<C: Write> Write for Paced<C> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let most = self
            .pace
            .rate
            .and_then(|rate| usize::try_from(rate / WRITES_PER_SECOND).ok());
        let length = bytes.len().min(most.unwrap_or(usize::MAX));
        let written = self.connection.write(&bytes[..length])?;
        self.pace.advance(written as u64);
        Ok(written)
    }

    fn write_vectored(&mut self, slices: &[IoSlice]) -> io::Result<usize> {
        match slices.iter().find(|slice| !slice.is_empty()) {
            Some(first) if self.pace.rate.is_some() => self.write(first),
            _ => self.connection.write_vectored(slices),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        self.connection.flush()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waits_add_up_to_the_rate_and_a_silence_earns_no_burst() {
        let mut pace = Pace::new(Some(Bytes(1000)));
        let start = pace.due;
        let millis = Duration::from_millis;

        assert_eq!(pace.count(500, start), millis(500));
        // The sleep took 20 ms too long.
        assert_eq!(pace.count(500, start + millis(520)), millis(480));
        assert_eq!(pace.count(500, start + millis(60_000)), millis(400));
    }
}
